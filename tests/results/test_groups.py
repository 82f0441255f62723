"""The difference between two groups of a collection."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import dilstat
from dilstat import AuditModel, DilationModel, OddsRatio, Reference, ROCModel, datasets
from tests.results.examples import RANGES, S, fit_formula, get_example, simulate_rows

RACES = "African-American", "Caucasian"
Z = stats.norm.isf(0.025)


def fit_compas(first, second):
    rows = datasets.Compas.load_pandas().data
    s = dict(zip(RACES, (first, second), strict=True))
    formula = "I(decile_score >= 5) ~ two_year_recid | race"
    return DilationModel.from_formula(formula, rows[rows.race.isin(RACES)], s).fit()


def fit_tables(first, second, s):
    tables = pd.DataFrame([first, second], ["a", "b"], ["tp", "fp", "fn", "tn"])
    return DilationModel.from_studies(tables, s).fit("lr").difference("a", "b")


@pytest.mark.parametrize(
    ("sensitivities", "bounds", "interval", "verdict"),
    [
        ((0.9, 0.8), [0.081131, 0.411027], [0.0407, 0.4536], "higher in African-American"),
        ((0.85, 0.85), [0.036691, 0.404477], [-0.0058, 0.4468], "no order shown"),
    ],
)
def test_compas_reference_values(sensitivities, bounds, interval, verdict):
    gap = fit_compas(*((1, x) for x in sensitivities)).difference(*RACES)
    assert isinstance(gap, dilstat.Difference)
    np.testing.assert_allclose(gap.bounds("fpr").iloc[0, :2], bounds, atol=1e-6)
    np.testing.assert_allclose(gap.conf_int(measures="fpr").iloc[0], interval, atol=1e-4)
    assert gap.verdict("fpr") == verdict
    at_pvalue = gap.conf_int(gap.pvalue("fpr"), measures="fpr")
    assert at_pvalue["lower"].item() == pytest.approx(0, abs=1e-9)


def solve_accuracy_bounds(tables, build_constraints):
    """Return the extremes of the difference in accuracy, by LP on x[group, y, r, t]."""
    group, y, r, t = np.indices((2, 2, 2, 2)).reshape(4, -1)
    cells = [(1, 1), (1, 0), (0, 1), (0, 0)]
    margins = [(group == g) & (t == i) & (r == j) for g in (0, 1) for i, j in cells]
    shares = (tables / tables.sum(1, keepdims=True)).ravel()
    objective = (t == y) * (1 - 2 * group)
    matrix, limits = build_constraints(group, y, r)
    return [
        sign * optimize.linprog(sign * objective, matrix, limits, margins, shares).fun
        for sign in (1, -1)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_bounds_equal_linear_programme(seed):
    rng = np.random.default_rng(seed)
    tables, (s0, s1), error_rate = rng.integers(20, 200, (2, 4)), rng.uniform(0.9, 1, 2), 0.04

    def build_constraints(group, y, r):
        rows = [(group == 0) * (y == k) * (s - (r == y)) for k, s in enumerate((s0, s1))]
        return [*rows, (group == 1) & (r != y)], [0, 0, error_rate]

    ranges = Reference(specificity=(s0, 1), sensitivity=(s1, 1))
    gap = fit_tables(*tables, {"a": ranges, "b": Reference(error_rate=error_rate)})
    expected = solve_accuracy_bounds(tables, build_constraints)
    np.testing.assert_allclose(gap.bounds("accuracy").iloc[0, :2], expected, atol=1e-5)


def test_perfect_reference_gives_likelihood_ratio_test():
    gap = fit_tables((800, 50, 200, 900), (1500, 90, 500, 700), (1, 1))
    table = [[800, 200 + 1 / 3], [1500, 500]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").pvalue
    assert gap.pvalue("sensitivity") == pytest.approx(expected, rel=0.02)


def test_reversed_keys_negate_every_measure():
    results = fit_formula(DilationModel, "a ~ r | day", RANGES, cluster="village")
    forward, backward = results.difference(), results.difference(*list(results)[::-1])
    measures = ["youden", "lr_positive", "fnr"]
    limits = [x.conf_int(measures=measures).to_numpy() for x in (forward, backward)]
    np.testing.assert_allclose(limits[0], -limits[1][:, ::-1], atol=1e-6)
    assert "may have its own value" in " ".join(str(forward.summary()).split())


def simulate_survey(loading):
    """Return rows whose groups share 300 clusters, with effects in the ratio `loading`."""
    rng = np.random.default_rng(3)
    cluster, group = np.arange(12_000) // 40, rng.integers(2, size=12_000)
    effects = rng.normal(size=300)[cluster] * np.where(group, loading, 1)
    r = rng.random(12_000) < 0.5
    t = rng.random(12_000) < stats.norm.cdf(effects + r - 0.5)
    # Cluster labels repeat between strata, and a stratum's effect is that of its clusters.
    design = {"stratum": cluster // 100, "cluster": cluster % 100, "w": rng.uniform(1, 2, 12_000)}
    return pd.DataFrame({"t": t, "r": r, "group": group, **design})


def compute_jackknife_error(rows):
    """Return the stratified jackknife's standard error of the difference in sensitivity."""
    cases = rows[rows.r].assign(detected=lambda x: x.w * x.t)
    totals = cases.groupby(["stratum", "cluster", "group"])[["detected", "w"]].sum()
    totals = totals.unstack(fill_value=0).to_numpy().reshape(3, 100, 4)
    strata = totals.sum(1, keepdims=True)
    replicates = totals.sum((0, 1)) - strata + (strata - totals) * 100 / 99
    gaps = (replicates[..., :2] / replicates[..., 2:]) @ [1, -1]
    return np.sqrt(99 * gaps.var(1).sum())


@pytest.mark.parametrize("loading", [1, -1])
def test_shared_clusters_match_jackknife_and_survive_saving(loading, tmp_path):
    rows, design = simulate_survey(loading), {"cluster": "cluster", "strata": "stratum"}
    results = DilationModel(rows, (1, 1), by="group", weights="w", **design).fit()
    interval = results.difference(0, 1).conf_int(measures="sensitivity")
    expected = 2 * Z * compute_jackknife_error(rows)
    assert np.ptp(interval.to_numpy()) == pytest.approx(expected, rel=0.04)
    results.select(group=[0, 1]).save(tmp_path / "groups.json")
    loaded = dilstat.load(tmp_path / "groups.json").difference(0, 1)
    pd.testing.assert_frame_equal(loaded.conf_int(measures="sensitivity"), interval)


def test_strata_of_rows_correlate_groups():
    # With r fixed by design, the prevalences of two equal halves have a correlation of -1.
    rows = pd.DataFrame({"r": [0, 0, 1, 1] * 2, "t": [0, 1] * 4, "group": [0] * 4 + [1] * 4})
    model = DilationModel(rows.assign(n=500), (1, 1), by="group", freq_weights="n", strata="r")
    interval = model.fit().difference().conf_int(measures="prevalence")
    assert interval["upper"].item() == pytest.approx(Z * np.sqrt(2 * 0.25 / 2000), rel=0.03)


def test_unknown_correlation_takes_widest_interval():
    study = Reference.from_validation(tp=92, fp=6, fn=8, tn=194)
    shared = fit_formula(DilationModel, "a ~ r | day", study)
    clustered = fit_formula(DilationModel, "a ~ r | day", cluster="village")
    state = {key: x for key, x in clustered._to_state().items() if key != "unit_scores"}
    for results in shared, type(clustered)._from_state(state):
        first, second = (x.conf_int(measures="ppv").to_numpy() for x in results.values())
        gap = results.difference()
        np.testing.assert_allclose(gap.conf_int(measures="ppv"), first - second[:, ::-1], atol=0.01)
        assert "least favourable correlation" in gap.notes[-1]


@pytest.mark.parametrize(
    ("row", "build_reference"),
    [
        ("sensitivity", lambda x: Reference(sensitivity=(x, 1), specificity=1)),
        ("error_rate", lambda x: Reference(error_rate=x)),
    ],
)
def test_refit_at_breakdown_value_reaches_zero(row, build_reference):
    def fit_gap(value):
        return fit_compas(build_reference(value), build_reference(value)).difference()

    estimate, limit = fit_gap(0.02 if row == "error_rate" else 0.9).breakdown("fpr").loc[row]
    assert fit_gap(estimate).bounds("fpr")["lower"].item() == pytest.approx(0, abs=1e-3)
    assert fit_gap(limit).conf_int(measures="fpr")["lower"].item() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{"case_control_prevalence": 0.1}, {"dependence": OddsRatio(1, 10)}]
)
def test_precise_second_group_leaves_first_interval(options):
    rows = simulate_rows().assign(n=lambda x: np.where(x.index % 2, 10**7, 1))
    results = DilationModel(rows, S, t="a", by="day", freq_weights="n", **options).fit()
    first, second = results.values()
    expected = first.conf_int(measures="npv") - second.bounds("npv").to_numpy()[:, [1, 0]]
    np.testing.assert_allclose(results.difference().conf_int(measures="npv"), expected, atol=1e-3)


def test_group_without_test_gives_reason():
    gap = fit_tables((40, 5, 9, 60), (0, 3, 0, 20), S)
    assert gap.verdict() == "not estimable"
    assert gap.reason.startswith("b: The reference has only one class")
    assert gap.conf_int().isna().all(axis=None)
    assert gap.reason[:30] in str(gap.summary())


def test_invalid_comparison_raises_error_with_remedy():
    results = get_example("tables")
    keys = list(results)
    assert results["a"].difference(keys[1][1], keys[0][1]).names == (
        "a, 2020-03-02",
        "a, 2020-03-01",
    )
    with pytest.raises(ValueError, match="different classifiers.*PairedModel"):
        results.difference(keys[0], keys[2])
    for names in (), (keys[0], keys[0]), (keys[0], "absent"), ("a", "b"), (keys[0],):
        with pytest.raises(ValueError, match="two different groups"):
            results.difference(*names)
    with pytest.raises(ValueError, match="at one threshold"):
        get_example("thresholds").difference(1, 2)
    for model, options in (ROCModel, {}), (AuditModel, {"truth": "gold"}):
        with pytest.raises(AttributeError, match="needs a DilationModel"):
            fit_formula(model, "a ~ r | day", **options).difference(0, 1)


def test_methods_of_swept_difference_count_each_point_once():
    studies = DilationModel(datasets.BinaxNOW.load_pandas(), s=(1, 0.98)).fit()
    sweep = studies.difference("authorisation", "asymptomatic").sweep(sensitivity=[0.8, 0.9, 1])
    assert sweep.describe_methods().count("In 1 of the 3 analyses") == 3
