"""Unverified rows that no verified row can represent have unrestricted reference results."""

import json
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

from dilstat import DilationModel, NotEstimableError, Reference, dilator_set
from dilstat.results.dilation import DilationResults
from dilstat.results.storage.schemas import FIT

PERFECT = (1, 1)
# Rows by stratum, as (tp, fp, fn, tn, unverified positives, unverified negatives).
ONE_GAP = {"A": (45, 5, 5, 945, 0, 0), "B": (300, 5, 0, 0, 0, 695)}
TWO_GAPS = {"A": (300, 80, 60, 560, 0, 0), "B": (0, 0, 0, 0, 70, 130)}
SMALL_GAP = {"A": (400, 30, 30, 500, 0, 0), "B": (60, 5, 0, 0, 0, 60)}
RANGES = Reference(sensitivity=(0.8, 0.95), specificity=(0.9, 0.97))
Y, R, T = np.indices((2, 2, 2)).reshape(3, -1)
RATIOS = {
    "sensitivity": (T * Y, Y),
    "specificity": ((1 - T) * (1 - Y), 1 - Y),
    "ppv": (T * Y, T),
    "npv": ((1 - T) * (1 - Y), 1 - T),
    "accuracy": (T == Y, 1 + 0 * Y),
    "f1": (2 * T * Y, T + Y),
    "prevalence": (Y, 1 + 0 * Y),
}


def build_rows(strata):
    patterns = pd.DataFrame({"t": [1, 1, 0, 0, 1, 0], "r": [1, 0, 1, 0, np.nan, np.nan]})
    parts = [patterns.loc[patterns.index.repeat(n)].assign(site=k) for k, n in strata.items()]
    return pd.concat(parts, ignore_index=True)


def fit_strata(strata, s=PERFECT, **options):
    return DilationModel(build_rows(strata), s, strata="site", **options).fit()


def solve_ratio_bounds(strata, s, measure, repeated=0.0):
    """Return the bounds from a Charnes-Cooper linear programme in the latent table."""
    counts = np.sum(list(strata.values()), axis=0)
    shares = counts / counts.sum()
    equalities = [T - shares[[0, 1, 4]].sum()]
    cells = product((1, 0), repeat=2)
    inequalities = [x - (t == T) * (r == R) for (t, r), x in zip(cells, shares, strict=False)]
    for y, accuracy in enumerate(s):
        low, high = np.broadcast_to(accuracy, 2)
        inequalities += [(y == Y) * (low - (y == R)), (y == Y) * ((y == R) - high)]
        inequalities.append((y == Y) * (y != R) * (repeated - (T == R)))
    numerator, denominator = RATIOS[measure]
    constraints = inequalities, np.zeros(len(inequalities)), [*equalities, denominator], [0, 1]
    return [sign * linprog(sign * numerator, *constraints).fun for sign in (1.0, -1.0)]


def test_bounds_contain_sensitivity_with_unverified_stratum():
    result = fit_strata(ONE_GAP)
    lower, upper, apparent = result.bounds().loc["sensitivity"]
    assert (lower, upper) == pytest.approx((345 / 1045, 345 / 350))
    assert lower < 0.531 < upper
    assert np.isnan(apparent)
    assert result.prevalence == pytest.approx((350 / 2000, 1045 / 2000))
    assert result.identified_set.contains(sensitivity=345 / 650, specificity=1340 / 1350)
    assert not result.identified_set.contains(sensitivity=345 / 650, specificity=0.9)
    assert "695 unverified rows" in result.notes[0]
    assert "stratum 'B'" in result.notes[0]


@pytest.mark.parametrize("strata", [ONE_GAP, TWO_GAPS, SMALL_GAP])
@pytest.mark.parametrize("s", [PERFECT, (0.97, 0.9), (0.85, 0.5), ((0.9, 0.97), (0.8, 0.95))])
@pytest.mark.parametrize("dependence", [None, "wrongly_agree_both"])
@pytest.mark.filterwarnings("ignore:There is no test or interval under a restriction")
def test_bounds_match_a_linear_programme(strata, s, dependence):
    reference = Reference(specificity=s[0], sensitivity=s[1])
    bounds = fit_strata(strata, reference, dependence=dependence).bounds("all")
    expected = [solve_ratio_bounds(strata, s, name, 0.5 * bool(dependence)) for name in RATIOS]
    tolerance = 1e-6 if reference.is_point else 1e-3
    np.testing.assert_allclose(bounds.loc[list(RATIOS)].iloc[:, :2], expected, atol=tolerance)


@pytest.mark.parametrize("dependence", [None, "independent"])
@pytest.mark.filterwarnings("ignore:There is no test or interval under a restriction")
def test_bounds_are_hull_over_all_completions(dependence):
    strata = {"A": (300, 80, 60, 560, 0, 0), "B": (0, 0, 0, 0, 12, 14)}
    tables = [(300 + a, 92 - a, 60 + b, 574 - b) for a, b in product(range(13), range(15))]
    studies = pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"])
    fits = DilationModel.from_studies(studies, s=(0.95, 0.9), dependence=dependence).fit()
    bounds = np.array([fits[key].bounds("all").to_numpy() for key in fits])
    actual = fit_strata(strata, (0.95, 0.9), dependence=dependence).bounds("all")
    np.testing.assert_allclose(actual.lower, bounds[..., 0].min(0), rtol=1e-6)
    np.testing.assert_allclose(actual.upper, bounds[..., 1].max(0), rtol=1e-6)


@pytest.mark.parametrize("design", [{}, {"weights": "w"}, {"cluster": "village", "weights": "w"}])
def test_inference_matches_least_favourable_completion(design):
    rows, rng = build_rows(SMALL_GAP), np.random.default_rng(1)
    rows = rows.assign(w=rng.uniform(1, 3, len(rows)), village=rng.integers(12, size=len(rows)))
    result, *completed = (
        DilationModel(data, (0.98, 0.95), strata="site", **design).fit()
        for data in (rows, rows.fillna(0), rows.fillna(1))
    )
    assert result.verdict == "informative"
    assert result.statistic == pytest.approx(completed[1].statistic, rel=1e-6)
    intervals = np.array([each.conf_int(measures=list(RATIOS)) for each in completed])
    expected = np.column_stack([intervals[..., 0].min(0), intervals[..., 1].max(0)])
    np.testing.assert_allclose(result.conf_int(measures=list(RATIOS)), expected, atol=1e-3)
    pvalue = completed[1].test_minimum(sensitivity=0.78).pvalue
    assert result.test_minimum(sensitivity=0.78).pvalue == pytest.approx(pvalue, rel=1e-2)


def test_completions_on_both_sides_of_chance_do_not_reject():
    result = fit_strata({"A": (300, 30, 30, 300, 0, 0), "B": (0, 0, 0, 0, 900, 900)})
    assert not result.reject
    assert result.conf_int().loc["youden"].prod() < 0


def test_verified_by_gives_the_bounds_of_strata_in_any_frame():
    rows = pl.from_pandas(build_rows(ONE_GAP))
    result = DilationModel(rows, RANGES, verified_by="site").fit()
    pd.testing.assert_frame_equal(result.bounds(), fit_strata(ONE_GAP, RANGES).bounds(), atol=1e-6)


def test_accuracy_incompatible_with_all_completions_warns():
    with pytest.warns(UserWarning, match="positive in 52.25%.*fit best"):
        assert fit_strata(ONE_GAP, (0.4, 0.9)).verdict == "incompatible"
    assert fit_strata(ONE_GAP, (0.7, 0.9)).verdict == "dilation not rejected"


def test_restriction_gives_bounds_without_test():
    with pytest.warns(UserWarning, match="Omit dependence"):
        result = fit_strata(SMALL_GAP, (0.98, 0.95), dependence="independent")
    assert result.verdict == "not estimable"
    assert result.conf_int().isna().all(axis=None)
    assert "Bounds" in result.summary().as_text()


def test_single_table_outputs_are_unavailable():
    result = fit_strata(ONE_GAP)
    assert result.breakdown().isna().all(axis=None)
    assert np.isnan(result.design_effect)
    assert "Breakdown  " not in result.summary().as_text()
    assert result.sweep(sensitivity=[1.0]).to_frame().sensitivity_lower[0] == pytest.approx(
        69 / 209
    )
    assert result.post_test(0.5).negative[1] > 0.4
    assert np.isnan(result.screened_prevalence(0.2).conf_int()).all()
    for compute in (result.conf_set, result.dilator_set, lambda: result.sample.shares):
        with pytest.raises(NotEstimableError, match="one table"):
            compute()
    with pytest.raises(NotEstimableError, match="one table"):
        dilator_set(build_rows(ONE_GAP), strata="site")


def test_serialized_result_preserves_completions():
    result = fit_strata(TWO_GAPS, (0.97, 0.9))
    restored = DilationResults(FIT.read(json.loads(json.dumps(FIT.write(result._fit)))))
    assert restored.summary().as_text() == result.summary().as_text()
    pd.testing.assert_frame_equal(restored.conf_int(0.2), result.conf_int(0.2))


def test_unresolved_rows_without_index_result_raise_error():
    rows = build_rows(ONE_GAP)
    rows = pd.concat([rows, pd.DataFrame({"t": np.nan, "r": [1] * 200, "site": "C"})])
    with pytest.raises(NotEstimableError, match="stratum 'C'.*an index result"):
        DilationModel(rows, PERFECT, strata="site").fit()


def test_groups_and_thresholds_match_single_tables():
    rows = build_rows(SMALL_GAP)
    rows = rows.assign(group=rows.index % 2, score=2 * rows.t + rows.index % 3 // 2)
    groups = DilationModel(rows, PERFECT, strata="site", by="group").fit()
    expected = DilationModel(rows, PERFECT, strata="site", subset="group == 1").fit()
    pd.testing.assert_frame_equal(groups[1].conf_int(), expected.conf_int(), atol=1e-3)
    thresholds = DilationModel.from_scores(
        "score", "r", PERFECT, data=rows, thresholds=[1, 2], strata="site"
    ).fit()
    pd.testing.assert_frame_equal(thresholds[2].bounds(), fit_strata(SMALL_GAP).bounds())
    for results in (groups, thresholds):
        assert "informative" in results.summary().as_text()
