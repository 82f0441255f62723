"""ROCModel and its results, through the public API."""

import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy.stats import mannwhitneyu

from dilstat import DilationModel, ROCModel, datasets
from dilstat.inference.comparisons import scores
from tests.results.helpers import assert_same_frame, save_and_load

MBITA = datasets.MbitaScores.load_pandas().data
S = (0.99, 0.9)
# Ratings of 109 CT images, from definitely normal to definitely abnormal (Hanley and McNeil 1982).
RATINGS = pd.DataFrame(
    {"score": [1, 2, 3, 4, 5] * 2, "r": [0] * 5 + [1] * 5, "n": [33, 6, 6, 11, 2, 3, 2, 2, 11, 33]}
)
ROWS = RATINGS.loc[RATINGS.index.repeat(RATINGS["n"]), ["score", "r"]].reset_index(drop=True)


def fit_roc(rows=ROWS, s=(0.97, 0.97), **options):
    return ROCModel(rows, s, **options).fit()


def test_auc_matches_hanley_mcneil():
    result = fit_roc(RATINGS, (1, 1), freq_weights="n")
    assert result.bounds().loc["auc"].tolist() == pytest.approx([0.893] * 3, abs=5e-4)
    assert np.ptp(result.conf_int().to_numpy()) / 3.92 == pytest.approx(0.032, rel=0.1)


def test_perfect_reference_intervals_match_proc_package():
    result = fit_roc(MBITA, (1, 1), score=["sea", "sm25"], missing="drop")
    assert result.bounds()["lower"][0] == pytest.approx(0.7999937)
    interval = result.conf_int().loc[0, ["lower", "upper"]].tolist()
    assert interval == pytest.approx([0.7834323, 0.8165552], abs=0.001)
    difference = result.difference("sea", "sm25").conf_int().loc["auc"].tolist()
    assert difference == pytest.approx([0.1122876, 0.1569032], abs=0.001)


def test_auc_is_invariant_to_direction_monotone_transform_and_engine():
    assert_same_frame(fit_roc(ROWS.assign(score=-ROWS["score"]), direction="<="), fit_roc())
    assert_same_frame(fit_roc(ROWS.assign(score=np.exp(ROWS["score"]).astype(str))), fit_roc())
    grades = ["sure no", "no", "unsure", "yes", "sure yes"]
    categorical_rows = ROWS.assign(
        score=pd.Categorical.from_codes(ROWS["score"] - 1, grades, ordered=True)
    )
    for rows in categorical_rows, duckdb.from_df(categorical_rows), pl.from_pandas(ROWS).lazy():
        assert_same_frame(fit_roc(rows), fit_roc())
    assert fit_roc(categorical_rows).best_threshold().threshold == "yes"
    assert fit_roc(direction=">").best_threshold().threshold == 3
    reversed_result = fit_roc(direction="<")
    assert reversed_result.bounds().loc["auc", "upper"] == pytest.approx(
        1 - fit_roc().bounds().loc["auc", "lower"]
    )
    assert "score >= threshold" in reversed_result.summary().notes[0]
    two_score_rows = ROWS.assign(low=-ROWS["score"])
    difference = fit_roc(
        two_score_rows, score=["score", "low"], direction={"low": "<="}
    ).difference()
    assert difference.bounds().loc["auc"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("to_frame", [lambda rows: rows, pl.from_pandas], ids=["pandas", "polars"])
def test_indeterminate_score_is_ranked_as_extreme_or_dropped(to_frame):
    cycles = (40 - ROWS["score"]).astype(str).replace("39", "Undetermined")
    options = {"direction": "<=", "indeterminate": {"Undetermined": "negative"}}
    assert_same_frame(fit_roc(to_frame(ROWS.assign(score=cycles)), **options), fit_roc())
    options["indeterminate"] = {"Undetermined": "drop"}
    assert_same_frame(
        fit_roc(to_frame(ROWS.assign(score=cycles)), **options), fit_roc(subset="score > 1")
    )


def test_missing_scores_do_not_change_prevalence():
    rows = ROWS.assign(score=ROWS["score"].mask((ROWS["r"] == 0) & (ROWS.index % 2 == 0)))
    assert fit_roc(rows).prevalence == fit_roc().prevalence
    assert fit_roc(rows).bounds().to_numpy() == pytest.approx(
        fit_roc().bounds().to_numpy(), abs=0.02
    )
    assert_same_frame(fit_roc(rows, missing="drop"), fit_roc(rows.dropna()))


def test_adjustment_corrects_score_dependent_verification():
    rng = np.random.default_rng(0)
    r = rng.random(100_000) < 0.2
    score = rng.normal(size=len(r)) + 1.2 * r
    partial_reference = np.where(rng.random(len(r)) < 1 / (1 + np.exp(1 - 1.5 * score)), r, np.nan)
    complete, adjusted, dropped = (
        ROCModel(score=score, r=reference, s=(1, 1), missing=missing)
        .fit()
        .bounds()
        .loc["auc", "lower"]
        for reference, missing in (
            (r, "drop"),
            (partial_reference, "adjust"),
            (partial_reference, "drop"),
        )
    )
    assert abs(adjusted - complete) < 0.01 < 0.03 < abs(dropped - complete)


@pytest.mark.parametrize("prevalence", [0.3, 0.002])
def test_merging_levels_preserves_bounds_and_limits(monkeypatch, prevalence):
    rng = np.random.default_rng(0)
    r = rng.random(40_000) < prevalence
    score = np.maximum(rng.normal(size=len(r)) + 1.5 * r, -0.5)
    summaries = []
    for max_levels in scores.MAX_LEVELS, 10**6:
        monkeypatch.setattr(scores, "MAX_LEVELS", max_levels)
        summaries.append(ROCModel(score=score, r=r, s=(0.9999, 0.9)).fit().to_frame().iloc[0])
    u_statistic = mannwhitneyu(score[r], score[~r]).statistic
    assert summaries[0]["apparent"] == pytest.approx(u_statistic / r.sum() / (~r).sum(), abs=1e-10)
    for column, tolerance in (("lower", 1e-12), ("upper", 1e-12), ("conf_lower", 1e-4)):
        assert summaries[0][column] == pytest.approx(summaries[1][column], abs=tolerance)


@pytest.mark.parametrize("options", [{}, {"case_control_prevalence": 0.1}, {"cluster": "village"}])
def test_curve_bounds_match_per_threshold_fits(options):
    rows = MBITA.dropna()
    curve = fit_roc(rows, S, score="sea", **options).curve()
    expected = (
        DilationModel.from_scores(
            "sea", "r", S, thresholds=curve["threshold"], data=rows, **options
        )
        .fit()
        .to_frame()
    )
    for measure in "sensitivity", "specificity":
        suffixes = ["conf_lower", "band_lower", "lower", "upper", "band_upper", "conf_upper"]
        assert (np.diff(curve[[f"{measure}_{suffix}" for suffix in suffixes]]) > -1e-12).all()
        for column in f"{measure}_lower", f"{measure}_upper":
            assert curve[column].tolist() == pytest.approx(expected[column].tolist())


def test_best_threshold_is_adjusted_for_multiplicity():
    result = fit_roc(s=(0.8, 0.8))
    best, curve = result.best_threshold(), result.curve()
    assert best.youden[0] == curve["youden_lower"].max()
    assert result.pvalue == curve["pvalue"].min()
    assert ((curve["youden_limit"] > 0) == (curve["pvalue"] <= 0.05)).all()
    assert set(curve["verdict"]) == {"informative", "not shown informative"}
    single_threshold = fit_roc(ROWS.assign(score=ROWS["score"] >= best.threshold), (0.8, 0.8))
    assert 1 < best.pvalue / single_threshold.pvalue < len(curve)
    assert best.youden_limit < single_threshold.best_threshold().youden_limit


def test_from_scores_adjustment_is_less_conservative_than_holm():
    rng = np.random.default_rng(1)
    r = rng.random(2000) < 0.4
    model = DilationModel.from_scores(
        rng.normal(0.17 * r), r, (1, 1), thresholds=np.linspace(-1, 1, 60)
    )
    search, holm = (model.fit("lr", adjust=name).to_frame() for name in ("auto", "holm"))
    assert (search["pvalue"] <= search["pvalue_adjusted"]).all()
    assert (search["pvalue_adjusted"] <= holm["pvalue_adjusted"] + 1e-12).all()
    assert search["pvalue_adjusted"].min() < 0.4 * holm["pvalue_adjusted"].min()
    with pytest.raises(ValueError, match="is for the thresholds of a score"):
        DilationModel(MBITA, S, t="r", by="arm").fit(adjust="search")


def test_constant_or_entirely_missing_score():
    constant = fit_roc(ROWS.assign(score=1), (1, 1))
    assert constant.bounds().loc["auc"].tolist() == [0.5] * 3
    assert constant.verdict == "not shown informative"
    rows = MBITA.assign(sea=MBITA["sea"].where(MBITA["arm"] == "CWT"))
    results = fit_roc(rows, S, score="sea", by="arm")
    assert results.to_frame()["verdict"].tolist() == ["informative", "not estimable"]
    assert "n/a" in str(results.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_roc(direction="up"), "direction must be one of"),
        (lambda: fit_roc(direction={"other": "<"}), "but the scores are 'score'"),
        (lambda: fit_roc(ROWS.assign(score="high")), "must hold numbers"),
        (lambda: fit_roc().difference(), "two or more scores"),
        (lambda: fit_roc(MBITA, S, score=["sea", "sm25"]).best_threshold(), "score='sea'"),
        (lambda: fit_roc().best_threshold("f1"), r"best_threshold\(measure='f1'\)"),
    ],
)
def test_invalid_argument_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_loaded_result_has_same_summary_and_plots():
    result = fit_roc(MBITA, S, score=["sea", "sm25"], cluster="village", direction={"sm25": ">"})
    loaded = save_and_load(result)
    assert str(loaded.summary()) == str(result.summary())
    for options, label in (
        ({}, "sm25"),
        ({"score": "sea"}, "95% confidence band"),
        ({"kind": "ranks"}, "Not shown to be beaten"),
    ):
        ax = loaded.plot(**options)
        assert label in [text.get_text() for text in ax.get_legend().get_texts()]
        pyplot.close(ax.figure)


def test_blank_and_zero_weight_rows_do_not_affect_result():
    assert_same_frame(fit_roc(ROWS.reindex(range(len(ROWS) + 3))), fit_roc())
    padded_ratings = pd.concat([RATINGS, pd.DataFrame({"score": [0, 2.5], "r": 1, "n": 0})])
    pd.testing.assert_frame_equal(
        fit_roc(padded_ratings, freq_weights="n").curve(), fit_roc().curve(), check_dtype=False
    )


@pytest.mark.parametrize("to_frame", [pd.DataFrame, pl.from_pandas, duckdb.from_df])
def test_indeterminate_labels_apply_inside_score_expression(to_frame):
    def compute_bounds(score, rows, **options):
        return ROCModel.from_formula(f"{score} ~ r", rows, S, **options).fit().bounds()

    rows, is_indeterminate = ROWS.assign(age=ROWS.index % 3), ROWS.index % 7 == 0
    coded_rows = to_frame(rows.assign(score=rows["score"].mask(is_indeterminate, 999)))
    actual = compute_bounds("I(score + age)", coded_rows, indeterminate={999: "drop"})
    pd.testing.assert_frame_equal(actual, compute_bounds("I(score + age)", rows[~is_indeterminate]))
    cycles = to_frame(
        rows.assign(ct=(40 - rows["score"]).astype(str).mask(is_indeterminate, "Undetermined"))
    )
    options = {"indeterminate": {"Undetermined": "negative"}}
    expected = compute_bounds("score", rows.assign(score=rows["score"].mask(is_indeterminate, 0)))
    pd.testing.assert_frame_equal(compute_bounds("I(-ct)", cycles, **options), expected)
    with pytest.raises(ValueError, match="no number to combine"):
        compute_bounds("I(age - ct)", cycles, **options)


def test_unordered_or_date_score_raises_value_error():
    with pytest.raises(ValueError, match=r"'low'.*ordered=True"):
        fit_roc(ROWS.assign(score=np.where(ROWS["score"] > 2, "high", "low")))
    with pytest.raises(ValueError, match="'score' holds dates"):
        fit_roc(ROWS.assign(score=pd.to_datetime(ROWS["score"], unit="D")))


def test_unnamed_arrays_get_default_names_and_direction_note():
    score, r = ROWS["score"].to_numpy(), ROWS["r"].to_numpy()
    assert ROCModel(score=score, r=r, s=S).fit().names == ("score",)
    notes = ROCModel(score=[score, -score], r=r, s=S).fit().summary().notes
    assert "score2 <= threshold" in notes[0]
    with pytest.raises(TypeError, match="by keyword"):
        ROCModel(score, r)


@pytest.mark.parametrize("direction", [">=", ">", "<=", "<"])
@pytest.mark.parametrize(
    "score", [ROWS["score"] / 6, 1 - 1e-8 / ROWS["score"], (0.3 * ROWS["score"]).astype("float32")]
)
def test_printed_threshold_reproduces_classification(score, direction):
    rows = ROWS.assign(score=score if ">" in direction else -score)
    result = fit_roc(rows, direction=direction)
    best = result.best_threshold()
    for text in result.summary().as_csv(), repr(best):
        rule = re.search(r"score [<>]=? [-\d.e]+", text)[0]
        counts = DilationModel.from_formula(f"I({rule}) ~ r", rows, S).counts
        assert counts[["tp", "fp"]].to_numpy().tolist() == [[44, 13]]


def test_thousands_separator_error_suggests_option():
    with pytest.raises(ValueError, match="thousands=','"):
        fit_roc(ROWS.assign(score="1,961.4"))
