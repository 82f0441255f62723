"""`Reference(error_rate=)` in every model, against linear programmes on the latent table."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import kl_div

import dilstat
from dilstat import AuditModel, DilationModel, PairedModel, Reference, ROCModel, datasets

AI2020 = {"tp": 580, "fp": 308, "fn": 21, "tn": 105}
RANGES = [{}, {"specificity": 1}, {"sensitivity": (0.7, 0.95), "specificity": (0.9, 1)}]


def solve_ratio_bounds(counts, s, numerator, denominator, case_rates=None):
    """Return the range of a ratio of linear forms in x[y, r, level] (Charnes and Cooper 1962)."""
    y, r, _ = np.indices((2, *counts.shape)).reshape(3, -1)
    cells = np.tile(np.eye(counts.size), 2)
    equalities = [*(cells - counts.reshape(-1, 1) / counts.sum())]
    equalities += [cells[cell] * (y - rate) for cell, rate in (case_rates or {}).items()]
    inequalities = [(y != r) - s.error_rate]
    for truth, extent in enumerate((s.specificity, s.sensitivity)):
        low, high = np.broadcast_to(extent, 2)
        inequalities += [(y == truth) * (low - (r == y)), (y == truth) * ((r == y) - high)]
    problem = inequalities, np.zeros(5), [*equalities, denominator], [0] * len(equalities) + [1]
    solutions = [linprog(sign * numerator, *problem) for sign in (1, -1)]
    return [solutions[0].fun, -solutions[1].fun] if solutions[0].success else [np.nan] * 2


def build_linear_ratios(t, y):
    """Return each measure's (numerator, denominator) for the results `t` by latent cell."""
    return {
        "sensitivity": (t * y, y),
        "specificity": ((1 - t) * (1 - y), 1 - y),
        "accuracy": (1.0 * (t == y), 1 + 0 * y),
        "ppv": (t * y, t),
        "f1": (2 * t * y, t + y),
    }


def draw_cases(level_count, count, seed):
    """Yield random counts[r, level] and references, with some error rates above P(r = 1)."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        shares = rng.dirichlet(np.ones(2 * level_count) * np.repeat([2, 0.6], level_count))
        counts = 1 + rng.multinomial(500, shares).reshape(2, -1)
        yield counts, Reference(error_rate=rng.uniform(0.005, 0.3), **RANGES[index % 3])


def to_rows(counts, **columns):
    """Return a frame with a row for each (r, level), its count n, and `columns` by level."""
    frame = pd.DataFrame({name: np.tile(values, 2) for name, values in columns.items()})
    return frame.assign(r=np.repeat([0, 1], counts.shape[1]), n=counts.ravel())


def test_ai2020_matches_published_linear_programme():
    result = DilationModel.from_counts(**AI2020, s={"error_rate": 0.03}).fit()
    bounds = result.bounds().loc[["sensitivity", "specificity"], ["lower", "upper"]]
    np.testing.assert_allclose(bounds, [[0.918565, 1], [0.194940, 0.296764]], atol=1e-6)
    np.testing.assert_allclose(result.conf_int().loc["sensitivity"], [0.9019, 1], atol=1e-4)
    estimate, limit = result.breakdown().loc["error_rate"]
    assert estimate == pytest.approx(0.060451, abs=1e-6)
    assert result.sweep(error_rate=limit).to_frame()["pvalue"].item() == pytest.approx(0.05, 0.01)
    assert "Reference error rate" in result.summary().as_text()
    assert "error rate of at most 0.03" in result.describe_methods()


@pytest.mark.filterwarnings("ignore:The data reject")
def test_table_bounds_match_linear_programme():
    y, _, t = np.indices((2, 2, 2)).reshape(3, -1)
    for counts, s in draw_cases(2, 6, seed=1):
        (tn, fp), (fn, tp) = counts.tolist()
        bounds = DilationModel.from_counts(tp=tp, fp=fp, fn=fn, tn=tn, s=s).fit().bounds()
        for name, forms in build_linear_ratios(t, y).items():
            expected = solve_ratio_bounds(counts, s, *forms)
            np.testing.assert_allclose(bounds.loc[name].iloc[:2], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The data reject")
def test_paired_bounds_match_linear_programme():
    y, _, level = np.indices((2, 2, 4)).reshape(3, -1)
    first, second = (build_linear_ratios(t, y) for t in divmod(level, 2))
    for counts, s in draw_cases(4, 3, seed=2):
        rows = to_rows(counts, a=[0, 0, 1, 1], b=[0, 1, 0, 1])
        bounds = PairedModel.from_formula("a + b ~ r", rows, s, freq_weights="n").fit().bounds()
        for name in "sensitivity", "specificity", "accuracy":
            numerator = first[name][0] - second[name][0]
            expected = solve_ratio_bounds(counts, s, numerator, first[name][1])
            np.testing.assert_allclose(bounds.loc[name].iloc[:2], expected, atol=1e-5)


def test_audit_bounds_match_linear_programme():
    s, (y, _, t) = Reference(error_rate=0.03), np.indices((2, 2, 2)).reshape(3, -1)
    audit = {"audited": (0, 30, 10, 0), "cases": (0, 1, 9, 0)}
    bounds = AuditModel.from_counts(**AI2020, **audit, s=s).fit().bounds()
    for name, forms in build_linear_ratios(t, y).items():
        expected = solve_ratio_bounds(
            np.array([[105, 308], [21, 580]]), s, *forms, {1: 1 / 30, 2: 0.9}
        )
        np.testing.assert_allclose(bounds.loc[name].iloc[:2], expected, atol=1e-8)


def test_statistic_is_the_root_of_the_nearer_null_boundary():
    # On the boundary, moving the whole error rate out of tp, or out of tn, leaves independence.
    counts, roots = np.array([24000, 16000, 14000, 26000]), []
    for shift in np.array([[1, -1, 0, 0], [0, 0, -1, 1]]) * 0.11:

        def compute_deviance(margins, shift=shift):
            table = np.outer(*([value, 1 - value] for value in margins)).ravel() + shift
            return 2 * kl_div(counts, counts.sum() * table).sum()

        roots.append(minimize(compute_deviance, [0.5, 0.5], method="Nelder-Mead").fun ** 0.5)
    cells = dict(zip(AI2020, counts.tolist(), strict=True))
    result = DilationModel.from_counts(**cells, s={"error_rate": 0.11}).fit()
    assert result.statistic == pytest.approx(min(roots), abs=0.02)


def test_long_score_agrees_with_the_dense_solver():
    counts, s = (
        10 * np.array([[300, 200, 90, 40, 20], [15, 30, 60, 110, 135]]),
        {"error_rate": 0.08},
    )
    # Splitting a level into neighbours that hold one row each barely moves the AUC.
    extra = np.tile([[1], [0]], 14)
    long_counts = np.hstack([extra, counts - np.eye(2, 5, dtype=int) * [[14], [0]]])
    dense, long = (
        ROCModel.from_formula(
            "x ~ r", to_rows(table, x=np.arange(table.shape[1])), s, freq_weights="n"
        ).fit()
        for table in (counts, long_counts)
    )
    dense_margins, long_margins = (
        result.conf_int().to_numpy() - result.bounds().to_numpy()[:, :2] for result in (dense, long)
    )
    np.testing.assert_allclose(long_margins, dense_margins, rtol=0.03)


def test_difference_states_the_error_rate_that_overturns_it():
    rows = to_rows(
        np.array([[300, 130, 20, 50], [40, 10, 120, 330]]), a=[0, 0, 1, 1], b=[0, 1, 0, 1]
    )
    result = PairedModel.from_formula(
        "b + a ~ r", rows, {"error_rate": 0.2}, freq_weights="n"
    ).fit()
    # The accuracies differ by 0.22, and each wrong label can close the gap by two rows.
    assert result.breakdown("accuracy").loc["error_rate", "estimate"] == pytest.approx(0.11, 1e-4)
    assert "it favours a unless more than 11% of" in result.summary().notes[0]


def test_pool_of_equal_studies_has_the_bounds_of_one():
    studies, s = pd.DataFrame([AI2020] * 6) * 100, {"error_rate": 0.03}
    pooled = DilationModel.from_studies(studies, s=s).fit().pool()
    expected = DilationModel.from_counts(**AI2020, s=s).fit().bounds()
    np.testing.assert_allclose(pooled.bounds(), expected, atol=2e-3)
    assert pooled.verdict == "informative"


def test_groups_mix_kinds_of_reference_and_survive_saving(tmp_path):
    rows = datasets.Mei2020.load_pandas().data
    rows = pd.concat([rows.assign(site=site) for site in "abc"])
    s = {"a": {"error_rate": 0.02}, "b": (1, 0.9), "c": {"error_rate": 0, "specificity": 1}}
    results = DilationModel.from_formula("t ~ r | site", rows, s).fit()
    results.save(tmp_path / "fit.json")
    loaded = dilstat.load(tmp_path / "fit.json")
    for site, reference in s.items():
        alone = DilationModel(rows[rows["site"] == site], reference).fit()
        assert loaded[site].s == alone.s
        assert loaded[site].pvalue == pytest.approx(alone.pvalue, 1e-3)


def test_ranges_that_the_rate_of_positives_contradicts_are_incompatible():
    s = Reference(error_rate=0.03, sensitivity=(0.8, 0.9))  # so P(r = 1) is at most 0.27
    with pytest.warns(dilstat.DilstatWarning, match="allow 0% to 27%"):
        assert DilationModel.from_counts(**AI2020, s=s).fit().verdict == "incompatible"


@pytest.mark.parametrize(
    ("model_options", "fit_options", "message"),
    [
        ({"dependence": "independent"}, {}, "restriction on dependence"),
        ({"case_control_prevalence": 0.1}, {}, "case_control_prevalence"),
        ({}, {"method": "exact"}, "method='exact'"),
        ({"s": {"error_rate": 5}}, {}, "For 5%, write 0.05"),
        ({"s": {"error_rate": 0.05, "sensitivity": 0.9, "specificity": 0.9}}, {}, "above 0.1"),
    ],
)
def test_unsupported_options_raise_value_error(model_options, fit_options, message):
    options = {"s": {"error_rate": 0.03}} | model_options
    with pytest.raises(ValueError, match=message):
        DilationModel.from_counts(**AI2020, **options).fit(**fit_options)
