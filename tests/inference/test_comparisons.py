"""The coverage of intervals on differences and the AUC, and the search over thresholds."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.validity.contrasts import Design, measure_coverage
from dilstat import PairedModel, ROCModel
from dilstat.identification.contrasts import MEASURE_COEFFICIENTS, TWO_TESTS
from dilstat.inference.multiplicity import MaxStatisticDistribution, adjust_holm

CONTRASTS = {name: (name, TWO_TESTS) for name in MEASURE_COEFFICIENTS} | {
    "auc": ("auc", (np.arange(4),)),
    "auc difference": ("auc", (np.array([0, 1, 1, 2]), np.array([1, 0, 2, 1]))),
}
SHARES = np.array([[0.33, 0.07, 0.12, 0.05], [0.04, 0.06, 0.14, 0.19]])


@pytest.mark.parametrize("name", CONTRASTS)
def test_simulated_batch_matches_public_models(name):
    design = Design(*CONTRASTS[name], SHARES, (0.97, 0.9), 200)
    counts = design.draw_counts(20, np.random.default_rng(0))
    columns = {f"x{index}": np.tile(each, 2) for index, each in enumerate(design.results)}
    rows = pd.DataFrame(columns | {"r": np.arange(8) // 4})
    model_class = ROCModel if design.measure == "auc" else PairedModel
    for sample, expected in zip(counts[:3], design.compute_intervals(counts), strict=False):
        formula = f"{' + '.join(columns)} ~ r"
        result = model_class.from_formula(
            formula, rows, design.s, freq_weights=sample.ravel()
        ).fit()
        result = result.difference() if len(columns) == 2 else result
        assert result.conf_int().loc[design.measure].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "s", "counts"),
    [
        ("accuracy", (0.85, 0.8), [[1154, 300, 116, 5], [14, 262, 225, 924]]),
        ("sensitivity", (1, 1), [[70, 0, 0, 0], [3, 0.1, 3, 24]]),
        ("auc difference", (1, 1), [[30, 20, 20, 10], [2, 5, 3, 10]]),
        ("specificity", (1, 0.9), [[214.5, 19.7, 600, 5.8], [287.2, 226.1, 102.4, 1544.3]]),
        ("auc", (1, 1), [[70, 0, 0, 0], [28.5, 0, 0, 1.5]]),
    ],
    ids=["opposite pieces", "sparse", "few cases", "a bound of -1", "one tie"],
)
def test_coverage_at_kinks_and_small_counts(name, s, counts):
    counts, rng = np.array(counts), np.random.default_rng(0)
    design = Design(*CONTRASTS[name], counts / counts.sum(), s, round(counts.sum()))
    assert measure_coverage(design, 3000, rng) > 93


@pytest.mark.parametrize("count", [2, 10, 300])
def test_threshold_adjustment_matches_brownian_bridge_maximum(count):
    rates, rng = np.linspace(0, 1, count + 2)[1:-1], np.random.default_rng(0)
    walk = rng.normal(size=(20_000, count + 1)).cumsum(1) / np.sqrt(count + 1)
    largest = ((walk[:, :-1] - rates * walk[:, -1:]) / np.sqrt(rates * (1 - rates))).max(1)
    assert (
        0.04
        < np.mean(largest > MaxStatisticDistribution(rates).compute_critical_value(0.05))
        < 0.053
    )


def test_holm_matches_statsmodels():
    from statsmodels.stats.multitest import multipletests

    pvalues = np.array([0.04, np.nan, 0.001, 0.03, 0.6])
    adjusted = adjust_holm(pvalues)
    assert np.isnan(adjusted[1])
    assert np.delete(adjusted, 1) == pytest.approx(
        multipletests(np.delete(pvalues, 1), method="holm")[1]
    )
