"""A reference that differs by row: `s_by`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.optimize import linprog

import dilstat
from dilstat import DilationModel, DilstatWarning, Reference
from tests.results.examples import simulate_rows

BIOPSY, FOLLOW_UP = (Reference(sensitivity=x, specificity=1) for x in (0.98, 0.6))
COUNTS = {"tp": 275, "fp": 165, "fn": 72, "tn": 1488}
BY_RESULT = {"positive": BIOPSY, "negative": FOLLOW_UP}
BY_ARM = {
    "x": Reference(sensitivity=(0.85, 0.95), specificity=0.98),
    "y": Reference(sensitivity=0.9, specificity=0.95),
}
ROWS = simulate_rows().assign(arm=lambda d: np.where(d.village % 2, "x", "y"))


def build_frame(counts):
    """Return a row for each cell of `counts`, whose shape is (arm, r, t)."""
    arm, r, t = np.indices(np.shape(counts)).reshape(3, -1)
    return pd.DataFrame({"arm": arm, "r": r, "t": t, "n": np.ravel(counts)})


def fit_counts(counts, references):
    s = dict(enumerate(references))
    return DilationModel(build_frame(counts), s, s_by="arm", freq_weights="n").fit()


def fit_rows(formula="a ~ r", rows=ROWS, s=BY_ARM, **options):
    return DilationModel.from_formula(formula, rows, s, **{"s_by": "arm"} | options).fit()


def solve_ratio(counts, references, numerator, denominator, prevalence=None):
    """Return the range of a ratio of linear forms in (y, t), by Charnes and Cooper's programme."""
    y, arm, r, t = np.indices((2, *counts.shape)).reshape(4, -1)
    shares, inequalities = counts / counts.sum(), []
    equalities = [
        ((arm == i) & (r == j) & (t == k)) - share for (i, j, k), share in np.ndenumerate(shares)
    ]
    equalities += [] if prevalence is None else [y - prevalence]
    for index, s in enumerate(references):
        for truth, extent in enumerate((s.specificity, s.sensitivity)):
            low, high = np.broadcast_to(extent, 2)
            mask = (arm == index) & (y == truth)
            inequalities += [mask * (low - (r == y)), mask * ((r == y) - high)]
        if s.error_rate:
            inequalities.append((arm == index) * ((r != y) - s.error_rate))
    rhs = [0] * len(equalities) + [1]
    problem = inequalities, [0] * len(inequalities), [*equalities, denominator(y, t)], rhs
    return [sign * linprog(sign * numerator(y, t), *problem).fun for sign in (1, -1)]


RATIOS = {
    "sensitivity": (lambda y, t: y * t, lambda y, t: y),
    "specificity": (lambda y, t: (1 - y) * (1 - t), lambda y, t: 1 - y),
    "ppv": (lambda y, t: y * t, lambda y, t: t),
    "f1": (lambda y, t: 2 * y * t, lambda y, t: y + t),
    "prevalence": (lambda y, t: y, lambda y, t: 1 + 0 * y),
}


def draw_case(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(20, 70, (rng.integers(2, 5), 2, 2))
    counts[0, rng.integers(2), rng.integers(2)] *= seed % 2
    references = []
    for kind in rng.integers(4, size=len(counts)):
        low, high = np.sort(rng.uniform(0.88, 1, (2, 2)), axis=0)
        references.append(
            [
                Reference(sensitivity=low[0], specificity=1),
                Reference(sensitivity=low[0], specificity=low[1]),
                Reference(sensitivity=(low[0], high[0]), specificity=(low[1], high[1])),
                Reference(error_rate=1 - low[0]),
            ][kind]
        )
    return counts, references


@pytest.mark.parametrize("seed", range(8))
def test_bounds_match_linear_programme(seed):
    counts, references = draw_case(seed)
    bounds = fit_counts(counts, references).bounds("all")[["lower", "upper"]]
    for name, forms in RATIOS.items():
        np.testing.assert_allclose(bounds.loc[name], solve_ratio(counts, references, *forms), 1e-6)
    if seed < 3:  # Youden's index is linear at each prevalence
        prevalences = np.linspace(*bounds.loc["prevalence"], 25)[:, None]
        ranges = np.array(
            [solve_ratio(counts, references, *RATIOS["sensitivity"], x) for x in prevalences[:, 0]]
        )
        youden = (ranges - counts[..., 1].sum() / counts.sum()) / (1 - prevalences)
        excess = (bounds.loc["youden"].to_numpy() - [youden.min(), youden.max()]) * [-1, 1]
        assert excess.min() > -1e-6
        assert excess.max() < 0.005


def test_differential_verification_matches_reference_values():
    rows = build_frame([[[1488, 165], [72, 275]]])
    options = {"s": {1: BIOPSY, 0: FOLLOW_UP}, "freq_weights": "n"}
    for model in (
        DilationModel.from_counts(**COUNTS, s=BY_RESULT, s_by="t"),
        DilationModel(rows, s_by="t", **options),
        DilationModel(rows.assign(arm=rows.t), s_by="arm", **options),
        DilationModel.from_formula("t ~ r", pl.from_pandas(rows).lazy(), s_by="t", **options),
    ):
        result = model.fit()
        assert result.bounds().loc["sensitivity"][:2].round(6).tolist() == [0.700458] * 2
        assert result.conf_int().loc["sensitivity"].round(4).tolist() == [0.6438, 0.7535]
        assert (result.verdict, result.nobs) == ("informative", 2000)
        assert model.counts.iloc[0].to_dict() == COUNTS


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "village"}])
@pytest.mark.parametrize("formula", ["a ~ r", "a ~ partial", "a + b ~ partial | day"])
def test_single_value_equals_plain_fit(formula, options):
    result = fit_rows(formula, ROWS.assign(arm="x"), **options)
    expected = DilationModel.from_formula(formula, ROWS, BY_ARM["x"], **options).fit()
    frames = (each.to_frame().filter(regex="^(?!sampling)") for each in (result, expected))
    pd.testing.assert_frame_equal(*frames)
    pd.testing.assert_frame_equal(result.conf_int(), expected.conf_int())


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "village"}])
def test_group_with_single_value_has_plain_bounds_and_intervals(options):
    result = fit_rows("a ~ r | arm", **options)
    expected = DilationModel.from_formula("a ~ r | arm", ROWS, BY_ARM, **options).fit()
    for key in BY_ARM:
        np.testing.assert_allclose(result[key].bounds("all"), expected[key].bounds("all"), 1e-5)
        np.testing.assert_allclose(result[key].conf_int(), expected[key].conf_int(), 1e-3)


@pytest.mark.parametrize("split", ["village", "row"])
def test_splitting_a_perfect_reference_keeps_clustered_intervals(split):
    rows = dilstat.datasets.Mbita.load_pandas().data.dropna()
    rows["half"] = (rows.village if split == "village" else np.arange(len(rows))) % 2
    plain = DilationModel.from_formula("t ~ r", rows, (1, 1), cluster="village").fit()
    by_half = DilationModel.from_formula(
        "t ~ r", rows, {0: (1, 1), 1: (1, 1)}, s_by="half", cluster="village"
    ).fit()
    measures = ["sensitivity", "specificity"]
    np.testing.assert_allclose(
        by_half.conf_int(measures=measures), plain.conf_int(measures=measures), atol=1e-4
    )


def test_weights_and_missing_results_are_applied_within_each_value():
    counts = np.array([[[300, 40], [20, 90]], [[100, 30], [45, 60]]])
    expected = fit_counts(counts, BY_ARM.values()).bounds()
    s, rows = dict(enumerate(BY_ARM.values())), build_frame(counts)
    halved = rows.assign(n=np.where((rows.arm == 0) & (rows.t == 0), rows.n // 2, rows.n))
    unverified = pd.concat([halved, pd.DataFrame([{"arm": 0, "t": 0, "n": 160}])])
    for frame, weights in (unverified, None), (halved.assign(w=rows.n / halved.n), "w"):
        model = DilationModel(frame, s, s_by="arm", freq_weights="n", weights=weights)
        np.testing.assert_allclose(model.fit().bounds(), expected)


def test_duplicated_rows_in_one_cluster_add_no_information():
    rows = pd.concat([ROWS] * 4).reset_index(names="patient")
    limits = [x.conf_int()[:3] for x in (fit_rows(rows=rows, cluster="patient"), fit_rows())]
    np.testing.assert_allclose(*limits, atol=0.01)


def test_value_with_one_reference_result():
    counts = [[[200, 0], [0, 0]], [[50, 30], [20, 100]]]
    result = fit_counts(counts, [FOLLOW_UP, Reference(sensitivity=1, specificity=1)])
    assert result.bounds().loc["sensitivity"].tolist() == pytest.approx([100 / 120] * 3)
    assert "negative in every row where arm is 0" in result.notes[0]
    assert np.isfinite(result.conf_int()).all(axis=None)

    result = fit_counts(counts, [Reference(sensitivity=0.6, specificity=0.999), BIOPSY])
    assert result.bounds()["lower"].isna().all()
    assert result.verdict == "informative"
    assert "no bounds" in result.notes[0]
    with pytest.warns(DilstatWarning, match="reject .* where arm is 0"):
        result = fit_counts(counts, [Reference(sensitivity=0.6, specificity=0.9), BIOPSY])
    assert result.verdict == "incompatible"
    assert "n/a" in str(result.summary())


def test_breakdown_is_where_sweep_changes():
    result = DilationModel.from_counts(**COUNTS, s=BY_RESULT, s_by="t").fit()
    estimate, limit = result.breakdown("negative").loc["sensitivity"]
    assert estimate == pytest.approx(72 / 1560 / (275 / 0.98 / 440), abs=1e-4)  # 1 - NPV = PPV
    grid = result.sweep("negative", sensitivity=[limit - 0.001, limit + 0.001])
    assert [each.verdict for each in grid.values()] == ["dilation not rejected", "informative"]
    assert all(each.s["positive"] == BIOPSY for each in grid.values())
    with pytest.raises(ValueError, match="one of 'positive', 'negative'"):
        result.breakdown()


def test_error_rate_breakdown_is_where_sweep_changes():
    result = fit_rows("b ~ r", s=BY_ARM | {"y": Reference(error_rate=0.05)})
    estimate, limit = result.breakdown("y").loc["error_rate"]
    grid = result.sweep("y", error_rate=[limit - 0.001, limit + 0.001, estimate])
    assert [each.pvalue < 0.05 for each in grid.values()] == [True, False, False]
    assert grid[estimate].bounds().loc["youden", "lower"] == pytest.approx(0, abs=1e-4)


def test_inverted_test_and_interval_agree():
    result = fit_rows("I(~b) ~ r")
    assert result.verdict == "inverted"
    result = fit_rows("b ~ r", ROWS[:150])
    limits = [result.conf_int(result.pvalue * x).loc["youden", "lower"] for x in (0.9, 1.1)]
    assert limits[0] <= 0 < limits[1]


def test_reports_and_storage(tmp_path):
    s = BY_ARM | {"y": Reference(error_rate=0.05)}
    result = fit_rows("a ~ partial", s=s, cluster="village")
    assert result.s == s
    for text in result.summary(), dilstat.compare(result), result.describe_methods():
        assert "error rate at most 0.05" in " ".join(str(text).split())
    assert result.plot(Figure().subplots()).has_data()
    plain = DilationModel.from_formula("a ~ r", ROWS, (1, 1)).fit()
    np.testing.assert_allclose(fit_rows().conf_int(apparent=True), plain.conf_int())
    result.save(tmp_path / "fit.json")
    assert dilstat.load(tmp_path / "fit.json").to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"s": (0.9, 0.9)}, "an accuracy for each value of 'arm'"),
        ({"s": {"x": BIOPSY}}, "no entry for the value 'y'"),
        ({"s": BY_ARM | {"x": Reference.disk((0.9, 0.9), 0.02)}}, "values, ranges or an error"),
        ({"s": BY_ARM | {"x": Reference.from_validation(tp=9, fn=1, tn=9, fp=1)}}, "values, rang"),
        ({"s_by": "village"}, "from 1 to 8 values"),
        ({"dependence": "independent"}, "dependence is not available"),
        ({"case_control_prevalence": 0.1}, "case_control_prevalence is not available"),
        ({"rows": ROWS.assign(arm=ROWS.arm.mask(ROWS.partial.isna()))}, "Fill in the reference"),
        ({"rows": ROWS.assign(r=ROWS.r.mask(ROWS.arm == "x"))}, "arm is 'x'"),
    ],
)
def test_invalid_input_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit_rows(**options)


def test_other_methods_and_models_reject_s_by():
    with pytest.raises(ValueError, match="Leave out method"):
        DilationModel(ROWS, BY_ARM, t="a", s_by="arm").fit("bcs")
    for model in dilstat.PairedModel, dilstat.ROCModel, dilstat.AuditModel:
        with pytest.raises(TypeError, match="s_by is for a binary test"):
            model.from_formula("a + b ~ r", ROWS, BY_ARM, s_by="arm")
