"""PairedModel, ROCModel and DilationModel agree wherever they estimate the same quantity."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dilstat import DilationModel, DilstatWarning, PairedModel, Reference, ROCModel, datasets
from dilstat.inference.comparisons import scores

REFERENCES = {
    "perfect": (1, 1),
    "point": (0.97, 0.93),
    "ranges": ((0.95, 1), (0.9, 0.97)),
    "segment": Reference.segment((0.95, 1), (1, 0.9)),
    "validation": Reference.from_validation(tp=93, fn=7, tn=97, fp=3),
}
DESIGNS = {
    "random": {},
    "clusters": {"cluster": "unit"},
    "survey": {"cluster": "unit", "weights": "w", "strata": "stratum"},
    "weights": {"weights": "w"},
    "case-control": {"case_control_prevalence": 0.2},
    "prevalence range": {"case_control_prevalence": (0.1, 0.3)},
    "unverified": {"r": "partial"},
}


def simulate_rows(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    unit = rng.integers(24, size=row_count)
    r = rng.random(row_count) < rng.uniform(0.2, 0.6, 24)[unit]
    x, z = rng.normal(size=(2, row_count)) + rng.normal(size=row_count) + np.outer([2, 1.2], r)
    is_verified = rng.random(row_count) < np.where(x > 1, 0.9, 0.5)
    columns = {"x": x, "z": z, "a": 1 * (x > 1), "b": 1 * (z > 1), "r": 1 * r, "unit": unit}
    columns |= {"w": rng.uniform(1, 4, row_count), "stratum": unit % 2}
    return pd.DataFrame(columns | {"partial": np.where(is_verified, r, np.nan)})


ROWS = simulate_rows()


def build_binary_rows(counts, unverified_negatives=0):
    """Return a frequency table from (tp, fp, fn, tn)."""
    rows = {"t": [1, 1, 0, 0, 0], "r": [1, 0, 1, 0, np.nan], "n": [*counts, unverified_negatives]}
    return pd.DataFrame(rows).query("n > 0")


def fit_binary_score(rows, s, **options):
    """Return the ROCResults and the DilationResults of the binary column "t"."""
    with warnings.catch_warnings(action="ignore", category=DilstatWarning):
        score = ROCModel(rows, s, score="t", **options).fit()
        return score, DilationModel(rows, s, **options).fit()


def assert_auc_matches_youden(score, test, alpha=None):
    expected = (1 + test.conf_int(alpha).loc["youden"].to_numpy()) / 2
    np.testing.assert_allclose(score.conf_int(alpha).loc["auc"], expected, atol=0.001)


def test_intervals_match_reference_values():
    rows = datasets.CASS.load_pandas().data
    paired = PairedModel(rows, (0.98, 0.98), t=["history", "exercise"]).fit()
    np.testing.assert_allclose(paired.conf_int().loc["sensitivity"], [0.0231, 0.1467], atol=1e-4)
    # Counts of the wfns grade by outcome in pROC's aSAH data.
    counts = [37, 20, 3, 8, 4, 2, 12, 1, 8, 18]
    rows = pd.DataFrame({"score": np.arange(10) % 5, "r": np.arange(10) // 5, "n": counts})
    roc = ROCModel(rows, (0.95, 0.95), freq_weights="n").fit()
    np.testing.assert_allclose(roc.conf_int().loc["auc"], [0.6538, 0.9416], atol=1e-4)


@pytest.mark.parametrize("prevalence", [0.001, 0.5, 0.999, (0.001, 0.3)])
def test_case_control_auc_does_not_depend_on_prevalence(prevalence):
    rows, options = build_binary_rows((160, 40, 40, 160)), {"case_control_prevalence": prevalence}
    result = ROCModel(rows, (1, 1), score="t", freq_weights="n", **options).fit()
    np.testing.assert_allclose(result.conf_int().loc["auc"], [0.758, 0.837], atol=0.001)
    assert result.verdict == "informative"


def test_case_control_auc_of_continuous_score_does_not_depend_on_prevalence():
    rare, common = (
        ROCModel(ROWS, (1, 1), score="x", case_control_prevalence=prevalence).fit().conf_int()
        for prevalence in (0.001, 0.5)
    )
    np.testing.assert_allclose(rare, common, atol=1e-4)


def test_auc_accounts_for_unverified_negatives():
    first, second = (
        ROCModel(build_binary_rows(*counts), (1, 1), score="t", freq_weights="n").fit()
        for counts in (((20, 80, 0, 4), 896), ((90, 10, 0, 5), 895))
    )
    assert first.bounds().loc["auc", "lower"] == pytest.approx(0.959, abs=0.001)
    np.testing.assert_allclose(second.conf_int().loc["auc"], [0.578, 0.997], atol=0.02)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("reference", REFERENCES)
def test_binary_score_auc_matches_youden_index(design, reference):
    rows = ROWS.assign(t=ROWS["a"])
    assert_auc_matches_youden(*fit_binary_score(rows, REFERENCES[reference], **DESIGNS[design]))


@pytest.mark.parametrize("is_inverted", [False, True])
def test_binary_score_auc_interval_agrees_with_dilation_test(is_inverted):
    """The one-sided test rejects from p = 0.05, where a two-sided interval still contains 1/2."""
    pvalues = []
    for true_positives in range(32, 46, 2):
        rows = build_binary_rows((true_positives, 30, 30, 100))
        rows = rows.assign(t=rows["t"] ^ is_inverted)
        score, test = fit_binary_score(rows, (0.93, 0.93), freq_weights="n")
        for alpha in 0.01, 0.05:
            assert_auc_matches_youden(score, test, alpha)
            lower, upper = score.conf_int(alpha).loc["auc"]
            assert (lower <= 0.5 <= upper) == (test.pvalue > alpha)
        pvalues.append(test.pvalue)
    assert any(0.025 < pvalue < 0.05 for pvalue in pvalues)


@pytest.mark.parametrize("design", ["random", "clusters"])
def test_binary_score_breakdown_matches_dilation_model(design):
    score, test = fit_binary_score(ROWS.assign(t=ROWS["a"]), (0.97, 0.93), **DESIGNS[design])
    np.testing.assert_allclose(score.breakdown(), test.breakdown(), atol=0.001)


def test_auc_interval_reaches_one_half_at_breakdown_limit():
    estimate, limit = ROCModel(ROWS, (0.97, 0.93), score="x").fit().breakdown().loc["both"]
    at_estimate, at_limit = (ROCModel(ROWS, (s, s), score="x").fit() for s in (estimate, limit))
    assert at_estimate.bounds().loc["auc", "lower"] == pytest.approx(0.5, abs=1e-5)
    assert at_limit.conf_int().loc["auc", "lower"] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("s", [(0.93, 0.93), ((0.93, 1), (0.93, 0.97))])
def test_threshold_pvalue_matches_dilation_test(s):
    rows = build_binary_rows((290, 300, 300, 1000))
    score = ROCModel(rows, s, score="t", freq_weights="n").fit()
    expected = DilationModel(rows, s, freq_weights="n").fit("lr").pvalue
    assert 1e-4 < expected < 0.4
    assert score.pvalue == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("s", [(0.9, 0.9), Reference.from_validation(tp=90, fn=10, tn=90, fp=10)])
def test_models_agree_on_incompatible_reference(s):
    verdicts = set()
    for positive_count in range(2, 20):
        rows = build_binary_rows((positive_count - 1, 40, 1, 160 - positive_count))
        score, test = fit_binary_score(rows, s, freq_weights="n")
        with warnings.catch_warnings(action="ignore", category=DilstatWarning):
            paired = PairedModel(rows.assign(u=1), s, t=["t", "u"], freq_weights="n").fit()
        model_verdicts = score.verdict, test.verdict, paired.difference().verdict()
        verdicts.add(tuple(verdict == "incompatible" for verdict in model_verdicts))
    assert verdicts == {(True,) * 3, (False,) * 3}


@pytest.mark.parametrize("seed", range(4))
def test_limits_at_tied_cuts_do_not_depend_on_order_or_engine(seed):
    """At s = (0.9, 0.9) there are 10 cases among 100 reference negatives, and 90 among the rest."""
    rng = np.random.default_rng(seed)
    counts = np.ravel([rng.permutation([10, *rng.multinomial(90, [1 / 3] * 3)]) for _ in range(2)])
    rows = pd.DataFrame({"a": np.arange(8) // 2 % 2, "b": np.arange(8) % 2, "r": np.arange(8) // 4})
    rows = rows.assign(n=counts)

    def compute_intervals(frame, formula):
        model = PairedModel.from_formula(formula, frame, (0.9, 0.9), freq_weights="n")
        return model.fit().conf_int().to_numpy()

    expected = compute_intervals(rows, "a + b ~ r")
    np.testing.assert_allclose(-compute_intervals(rows, "b + a ~ r")[:, ::-1], expected, atol=1e-4)
    for frame in pl.from_pandas(rows[::-1]), pl.from_pandas(rows).lazy():
        np.testing.assert_allclose(compute_intervals(frame, "a + b ~ r"), expected, atol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("reference", ["point", "ranges", "validation"])
def test_swapping_two_scores_negates_their_interval(design, reference):
    result = ROCModel(ROWS, REFERENCES[reference], score=["x", "z"], **DESIGNS[design]).fit()
    forward, backward = result.difference("x", "z"), result.difference("z", "x")
    expected = -backward.conf_int().to_numpy()[:, ::-1]
    np.testing.assert_allclose(forward.conf_int(), expected, atol=1e-4)
    assert forward.pvalue() == pytest.approx(backward.pvalue(), rel=0.01)


@pytest.mark.parametrize("design", DESIGNS)
def test_binary_score_auc_difference_is_half_of_youden_difference(design):
    s, options = REFERENCES["point"], DESIGNS[design]
    as_tests = PairedModel(ROWS, s, t=["a", "b"], **options).fit().difference()
    as_scores = ROCModel(ROWS, s, score=["a", "b"], **options).fit().difference()
    expected = as_tests.conf_int().loc["youden"] / 2
    np.testing.assert_allclose(as_scores.conf_int().loc["auc"], expected, atol=0.001)


@pytest.mark.parametrize(
    ("design", "reference"), [("random", "point"), ("clusters", "point"), ("random", "segment")]
)
def test_batched_pair_matches_separate_difference(design, reference):
    tests = {f"t{index}": ROWS["xz"[index % 2]] > index / 4 for index in range(7)}
    s, measures = REFERENCES[reference], None if reference == "point" else ["youden", "ppv"]
    result = PairedModel(ROWS.assign(**tests), s, t=list(tests), **DESIGNS[design]).fit()
    batch = result.differences(measures).set_index(["first", "second"]).sort_index()
    columns = ["lower", "upper", "conf_lower", "conf_upper"]
    for pair in ("t0", "t1"), ("t2", "t4"), ("t3", "t6"):
        expected = result.difference(*pair)._build_rows(measures)
        np.testing.assert_allclose(batch.loc[pair, columns], expected[columns], atol=0.001)
        np.testing.assert_allclose(batch.loc[pair, "pvalue"], expected["pvalue"], rtol=0.02)


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("model", ["paired", "scores"])
def test_intervals_nest_and_agree_with_pvalues(model, reference):
    rows, s = simulate_rows(1500), REFERENCES[reference]
    if model == "paired":
        difference = PairedModel(rows, s, t=["a", "b"]).fit().difference()
    else:
        difference = ROCModel(rows, s, score=["x", "z"]).fit().difference()
    summary = difference.to_frame()
    inner = summary[["lower", "upper"]].to_numpy()
    for alpha in 0.4, 0.05, 0.001:
        outer = difference.conf_int(alpha).to_numpy()
        assert ((outer[:, 0] < inner[:, 0]) & (inner[:, 1] < outer[:, 1])).all()
        assert ((outer.prod(1) > 0) == (summary["pvalue"] <= alpha)).all()
        inner = outer


@pytest.mark.parametrize("design", DESIGNS)
def test_threshold_limits_match_two_by_two_fit(design):
    s, options = REFERENCES["point"], DESIGNS[design]
    rows = ROWS.assign(x=ROWS["x"].round(1))
    result = ROCModel(rows, s, score="x", **options).fit()
    best, curve = result.best_threshold().to_frame().iloc[0], result.curve().set_index("threshold")
    columns = [name for name in curve.select_dtypes("number") if name in best]
    expected = curve.loc[best["threshold"], columns].astype(float)
    np.testing.assert_allclose(best[columns].astype(float), expected, atol=1e-4)

    pointwise = result.curve(pointwise=True).set_index("threshold")
    for threshold in (0.0, 1.5) if design != "unverified" else ():
        table_intervals = (
            DilationModel(rows.assign(t=rows["x"] >= threshold), s, **options).fit().conf_int()
        )
        for measure in "sensitivity", "specificity":
            limits = pointwise.loc[threshold, [f"{measure}_conf_lower", f"{measure}_conf_upper"]]
            np.testing.assert_allclose(
                limits.astype(float), table_intervals.loc[measure], atol=0.001
            )


def test_unverified_rows_at_level_without_verified_rows():
    rows = pd.DataFrame(
        {"x": 0, "z": [0, 1, 2, 3, 4, 5, 6, 6], "r": [0, 0, 1, 0, 1, None, 1, None]}
    )
    difference = ROCModel(rows, (1, 1), score=["x", "z"]).fit().difference()
    (row,) = difference.to_frame().itertuples()
    assert -1 < row.conf_lower < row.apparent < 0
    assert row.apparent < row.conf_upper < 1
    assert row.verdict != "x is better"


@pytest.mark.parametrize("level_count", [1, 5, 100])
def test_identical_scores_have_interval_around_zero(level_count):
    score = np.arange(len(ROWS)) % level_count
    result = ROCModel(score={"a": score, "b": score}, r=ROWS["r"], s=(1, 1)).fit()
    lower, upper = result.difference().conf_int().loc["auc"]
    assert -0.05 < lower < -1e-5 < 1e-5 < upper < 0.05
    assert result.difference().pvalue() == 1


def test_merging_levels_of_score_pair_preserves_bounds_and_limits(monkeypatch):
    rows, summaries = simulate_rows(20_000), []
    for max_levels in scores.MAX_PAIR_LEVELS, 10**6:
        monkeypatch.setattr(scores, "MAX_PAIR_LEVELS", max_levels)
        summaries.append(ROCModel(rows, (0.97, 0.93), score=["x", "z"]).fit().differences())
    merged, exact = summaries
    np.testing.assert_allclose(merged[["lower", "upper"]], exact[["lower", "upper"]], atol=1e-12)
    columns = ["conf_lower", "conf_upper"]
    np.testing.assert_allclose(merged[columns], exact[columns], atol=1e-4)


def test_memory_is_linear_in_score_count():
    def measure_retained_bytes(score_count):
        rng = np.random.default_rng(0)
        r = rng.random(1000) < 0.4
        columns = list(rng.normal(size=(score_count, len(r))) + r)
        tracemalloc.start()
        result = ROCModel(score=columns, r=r, s=(1, 1)).fit()
        result.ranking()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    measure_retained_bytes(2)  # warm up lazy imports and caches
    assert measure_retained_bytes(12) < 3.5 * measure_retained_bytes(4)


@pytest.mark.parametrize("design", ["random", "clusters", "case-control"])
@pytest.mark.parametrize("is_score", [False, True])
def test_ranking_alone_matches_adjusted_differences(design, is_score):
    """`ranking` solves only the pairs whose bounds exclude 0, and `differences` solves all."""
    noise = np.random.default_rng(1).normal(size=(5, len(ROWS)))
    columns = {f"c{index}": noise[index] + 0.5 * index * ROWS["r"] for index in range(5)}
    rows = ROWS.assign(**{name: x if is_score else x > 0.6 for name, x in columns.items()})
    model_class, formula = ROCModel if is_score else PairedModel, " + ".join(columns) + " ~ r"
    model = model_class.from_formula(formula, rows, (0.99, 0.98), **DESIGNS[design])
    pairs = model.fit().differences("auc" if is_score else "youden")
    win_counts = [(pairs["verdict_adjusted"] == f"{name} is better").sum() for name in columns]
    assert 0 < sum(win_counts) < len(pairs)
    assert (5 - model.fit().ranking()["worst"][list(columns)]).tolist() == win_counts


@pytest.mark.parametrize(("row_count", "s"), [(60, (1, 1)), (400, (1, 1)), (400, (0.99, 0.99))])
def test_screened_ranking_matches_ranking_from_all_pairs(row_count, s):
    r = ROWS["r"][:row_count].to_numpy()
    noise = np.random.default_rng(2).normal(size=(7, row_count))
    model = ROCModel(score=list(noise + np.outer(np.linspace(0, 2.5, 7), r)), r=r, s=s)
    screened, solved = model.fit(), model.fit()
    solved.differences()
    for alpha in 0.05, 0.3:
        pd.testing.assert_frame_equal(screened.ranking(alpha=alpha), solved.ranking(alpha=alpha))
    assert 0 < (screened.ranking()["best"] - 1).sum() < 21  # of the pairs, some are ordered
