"""PairedModel and its results, through the public API."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy.stats import power_divergence

from dilstat import (
    DilationModel,
    DilstatWarning,
    NotEstimableError,
    PairedModel,
    Reference,
    datasets,
)
from tests.reference.comparisons import (
    compute_linear_bounds,
    compute_tango_interval,
    compute_trinomial_interval,
)
from tests.results.helpers import assert_same_frame, save_and_load

CASS = datasets.CASS.load_pandas().data
SLIDES = datasets.Carcinoma.load_pandas().data
MBITA = datasets.MbitaScores.load_pandas().data
MBITA = MBITA.assign(a=MBITA["sea"] >= 1000, b=MBITA["sm25"] >= 30, w=1 + MBITA["village"] % 3)
S = (0.98, 0.98)


def fit_cass(s=S, rows=CASS, **options):
    return PairedModel.from_formula("history + exercise ~ r", rows, s, **options).fit()


@pytest.mark.parametrize(
    ("s", "measure", "expected"),
    [
        ((1, 0.9), "sensitivity", [0.008882, 0.142105]),
        ((1, 0.9), "accuracy", [-0.043628, 0.163031]),
        (S, "sensitivity", [0.056211, 0.112844]),
        (S, "youden", [-0.004068, 0.188759]),
    ],
)
def test_bounds_match_reference_values(s, measure, expected):
    actual = fit_cass(s).difference("history", "exercise").bounds().loc[measure, ["lower", "upper"]]
    assert actual.tolist() == pytest.approx(expected, abs=1e-6)


def test_swapping_tests_negates_difference():
    forward, backward = (
        fit_cass().difference(*pair) for pair in (CASS.columns[:2], CASS.columns[1::-1])
    )
    assert forward.conf_int().to_numpy() == pytest.approx(
        -backward.conf_int().to_numpy()[:, ::-1], abs=1e-6
    )
    assert forward.pvalue("npv") == pytest.approx(backward.pvalue("npv"))
    assert forward.verdict("npv") == backward.verdict("npv") == "history is better"


def test_perfect_reference_matches_trinomial_profile_interval_and_test():
    difference = fit_cass((1, 1)).difference()
    for measure, counts in ("sensitivity", (81, 29, 608)), ("specificity", (46, 44, 263)):
        interval = difference.conf_int().loc[measure].tolist()
        assert interval == pytest.approx(compute_trinomial_interval(*counts), abs=1e-5)
    assert difference.conf_int().loc["sensitivity"].tolist() == pytest.approx(
        compute_tango_interval(81, 29, 608), abs=0.001
    )
    # McNemar's likelihood-ratio test, with a pseudocount of 1/3 on the smaller discordant count.
    expected = power_divergence([81, 29 + 1 / 3], lambda_="log-likelihood").pvalue
    assert difference.pvalue("sensitivity") == pytest.approx(expected, rel=0.005)


def test_identical_tests_match_rule_of_three():
    result = fit_cass((1, 1), CASS.assign(exercise=CASS["history"]))
    interval = result.conf_int().loc["sensitivity"].tolist()
    assert interval == pytest.approx([-3 / 608, 3 / 608], rel=0.01)


def test_survey_interval_matches_r_survey_package():
    options = {"weights": "w", "cluster": "village", "strata": "arm", "missing": "drop"}
    result = PairedModel(MBITA, (1, 1), t=["a", "b"], **options).fit()
    assert result.bounds().loc["sensitivity", "lower"] == pytest.approx(0.4768704)
    lower, upper = result.conf_int().loc["sensitivity"]
    assert lower < 0.4011607 < 0.5525800 < upper + 0.005
    assert upper - lower < 1.25 * (0.5525800 - 0.4011607)


@pytest.mark.parametrize("s", [(1, 0.9), ((0.97, 1), (0.85, 0.95))])
@pytest.mark.parametrize("prevalence", [None, 0.1, (0.05, 0.2)])
def test_per_test_bounds_match_dilation_model(s, prevalence):
    expected = (
        DilationModel(CASS, s, t="history", case_control_prevalence=prevalence).fit().bounds()
    )
    result = fit_cass(s, case_control_prevalence=prevalence)
    for measure in result.bounds().index:
        actual = result.ranking(measure).loc["history", ["lower", "upper"]].tolist()
        assert actual == pytest.approx(expected.loc[measure, ["lower", "upper"]].tolist(), abs=2e-4)


def test_adjustment_corrects_verification_that_depends_on_any_test():
    rng = np.random.default_rng(0)
    rows = SLIDES.sample(200_000, replace=True, random_state=0, ignore_index=True)
    complete = PairedModel(rows, S, t=["B", "C", "D"], r="A").fit().bounds()
    is_verified = rng.random(len(rows)) < np.where(rows["D"] | rows["C"], 0.9, 0.15)
    rows = rows.assign(A=rows["A"].where(is_verified))
    adjusted, dropped = (
        PairedModel(rows, S, t=["B", "C", "D"], r="A", missing=missing).fit().bounds()
        for missing in ("adjust", "drop")
    )
    assert (
        abs(adjusted["lower"] - complete["lower"]).max()
        < 0.02
        < 0.1
        < abs(dropped["lower"] - complete["lower"]).max()
    )


def test_unverified_double_negatives_raise_not_estimable_error():
    rows = CASS.assign(r=CASS["r"].where(CASS["history"] | CASS["exercise"] > 0))
    with pytest.raises(NotEstimableError, match="at some index results no row has a reference"):
        fit_cass(rows=rows)


def test_missing_values_in_third_test_do_not_affect_pair():
    rows = CASS.assign(third=CASS["history"].where(CASS.index % 2 > 0))
    result = PairedModel(rows, S, t=["history", "exercise", "third"]).fit()
    assert_same_frame(result.difference("history", "exercise"), fit_cass().difference())
    assert result.difference("third", "exercise").nobs == 435
    with pytest.raises(ValueError, match="'third' is missing in 436 rows"):
        PairedModel(rows, S, t=["history", "third"], missing="raise")


def test_labels_frequency_tables_and_engines_give_same_result():
    labelled_rows = CASS.replace({0: " Neg", 1: "POS "})
    assert_same_frame(fit_cass(rows=labelled_rows), fit_cass())
    assert_same_frame(
        fit_cass(rows=datasets.CASS.load_pandas().tables, freq_weights="count"), fit_cass()
    )
    assert_same_frame(fit_cass(rows=pl.from_pandas(labelled_rows).lazy()), fit_cass())
    options = {
        "t": ["a", "b"],
        "by": "arm",
        "weights": "w",
        "cluster": "village",
        "subset": "sea > 0",
    }
    assert_same_frame(
        *(PairedModel(rows, S, **options).fit() for rows in (MBITA, pl.from_pandas(MBITA)))
    )


def test_group_results_match_separate_fits():
    results = PairedModel.from_formula("a + b ~ r | arm", MBITA, {"CWT": (1, 0.9), "SBT": S}).fit()
    assert_same_frame(
        results["SBT"], PairedModel(MBITA[MBITA["arm"] == "SBT"], S, t=["a", "b"]).fit()
    )
    assert results.conf_int(measures="ppv")["arm"].tolist() == ["CWT", "SBT"]
    assert "SBT" in results.summary().as_text()
    with pytest.raises(AttributeError, match=r"results\['CWT'\].ranking"):
        results.ranking()


def test_order_is_lost_at_breakdown_values():
    difference = fit_cass().difference()
    estimate, limit = difference.breakdown("accuracy").loc["specificity"]
    cells = CASS.value_counts(normalize=True).reset_index().to_numpy().T
    first, second, r, shares = cells
    lower = compute_linear_bounds(
        "accuracy", shares, r.astype(int), (estimate, 0.98), first, second
    )[0]
    assert lower == pytest.approx(0, abs=1e-6)
    assert fit_cass((limit, 0.98)).difference().pvalue("accuracy") == pytest.approx(0.05, abs=1e-4)
    assert difference.breakdown("specificity").loc["both", "limit"] == 1


def test_uncertain_reference_widens_intervals():
    point_intervals = fit_cass().conf_int()
    for s in ((0.97, 0.99), (0.97, 0.99)), Reference.from_validation(tp=49, fn=1, tn=49, fp=1):
        intervals = fit_cass(s).conf_int()
        assert (
            (intervals["lower"] < point_intervals["lower"])
            & (intervals["upper"] > point_intervals["upper"])
        ).all()
    precise_reference = Reference.from_validation(tp=98e7, fn=2e7, tn=98e7, fp=2e7)
    assert fit_cass(precise_reference).conf_int().to_numpy() == pytest.approx(
        point_intervals.to_numpy(), abs=1e-4
    )


def test_rank_limits_follow_adjusted_pairwise_verdicts():
    result = PairedModel(SLIDES, (0.97, 0.97), t=list("BCDEFG"), r="A").fit()
    pairs, ranking = result.differences("sensitivity"), result.ranking("sensitivity")
    for name, (best, worst, unbeaten, *_) in ranking.iterrows():
        verdicts = pairs["verdict_adjusted"][(pairs["first"] == name) | (pairs["second"] == name)]
        wins = (verdicts == f"{name} is better").sum()
        losses = verdicts.str.endswith("better").sum() - wins
        assert (best, worst, unbeaten) == (1 + losses, 6 - wins, not losses)
    assert set(ranking.index[ranking["unbeaten"]]) == set("BEG")


def test_reference_accuracy_incompatible_with_sample():
    with pytest.warns(DilstatWarning, match="reject the assumed reference accuracy"):
        assert fit_cass((1, 0.6)).difference().verdict() == "incompatible"
    marginal_result = fit_cass((1, 0.69))
    assert marginal_result.bounds()["lower"].isna().all()
    assert marginal_result.conf_int().loc["specificity"].tolist() == [-1, 1]
    assert "does not fit the sample" in " ".join(marginal_result.summary().notes)


def test_too_few_clusters_give_bounds_without_inference():
    with pytest.warns(DilstatWarning, match="Too few clusters"):
        result = fit_cass(cluster=CASS.index % 4)
    pd.testing.assert_frame_equal(result.bounds(), fit_cass().bounds())
    assert result.difference().verdict() == "not estimable"
    assert result.conf_int().isna().all(axis=None)


def test_constant_test_has_no_estimable_npv():
    verdicts = fit_cass(rows=CASS.assign(exercise=1)).to_frame().set_index("measure")["verdict"]
    assert (verdicts["npv"], verdicts["specificity"]) == ("not estimable", "history is better")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PairedModel(CASS, S, t="history"), "two or more tests"),
        (lambda: fit_cass(dependence="independent"), "Leave it out"),
        (
            lambda: fit_cass().difference("history", "ecg"),
            "No test is named 'ecg'. They are: 'history'",
        ),
        (lambda: fit_cass().difference("history", "history"), "two different tests"),
        (lambda: fit_cass().ranking("auc"), "measure must be one of"),
        (lambda: PairedModel(CASS, S, t=[f"c{i}" for i in range(501)]), "limit is 500"),
    ],
)
def test_invalid_argument_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_result_stores_no_rows_and_survives_save_and_load():
    assert len(pickle.dumps(fit_cass(rows=pd.concat([CASS] * 100)))) < 3000
    result = PairedModel(MBITA, (1, (0.8, 0.9)), t=["a", "b"], cluster="village").fit()
    assert str(save_and_load(result).summary()) == str(result.summary())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["nobs"] == 3426


def test_special_characters_in_names_are_escaped():
    names = ["<b>&", "=50%_$x$"]
    result = PairedModel(CASS.set_axis([*names, "r"], axis=1), S, t=names).fit()
    for table in result.summary(), result.summary(measure="npv"):
        assert "<b>&" not in table.as_html()
        assert r"=50\%" in table.as_latex()
        assert ",=50" not in table.as_csv()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == " − ".join(names)
    pyplot.close(ax.figure)


def test_row_with_all_values_missing_is_dropped():
    padded = fit_cass(rows=CASS.reindex(range(len(CASS) + 30)))
    assert_same_frame(padded, fit_cass())
    assert re.search(r"Dropped, missing: +30", str(padded.summary()))


def simulate_verification(verification_probabilities):
    """Return resampled rows, a mask of the verified ones, and an independent uniform per row.

    A row is verified with probability ``verification_probabilities[2 * B + C]``.
    """
    rows = SLIDES.sample(200_000, replace=True, random_state=0, ignore_index=True)
    draws = np.random.default_rng(0).random((2, len(rows)))
    return (
        rows,
        draws[0] < np.array(verification_probabilities)[2 * rows["B"] + rows["C"]],
        draws[1],
    )


@pytest.mark.parametrize("missing_rate", [0, 0.001])
def test_second_phase_test_does_not_affect_verification_adjustment(missing_rate):
    rows, is_verified, draws = simulate_verification([0.1, 0.1, 0.8, 0.8])
    second_phase = rows.assign(
        A=rows["A"].where(is_verified), C=rows["C"].where(is_verified & (draws >= missing_rate))
    )
    actual, expected = (PairedModel(x, S, t=["B", "C"], r="A").fit() for x in (second_phase, rows))
    assert actual.bounds().to_numpy() == pytest.approx(expected.bounds().to_numpy(), abs=0.01)


def test_rows_missing_both_reference_and_screening_test():
    rows, is_verified, draws = simulate_verification([0.2, 0.9, 0.2, 0.9])

    def compute_bounds(missing_rate):
        incomplete_rows = rows.assign(A=rows["A"].where(is_verified))
        incomplete_rows.loc[draws < missing_rate, ["A", "C"]] = np.nan
        return PairedModel(incomplete_rows, S, t=["B", "C"], r="A").fit().bounds().to_numpy()

    assert compute_bounds(1e-4) == pytest.approx(compute_bounds(0), abs=0.001)
    with pytest.raises(NotEstimableError, match="Leave out the rows that lack 'C'"):
        compute_bounds(0.2)


def test_tests_argument_accepts_arrays_dict_or_frame():
    frame = CASS[["history", "exercise"]]
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    for tests in arrays, frame:
        assert_same_frame(PairedModel(t=tests, r=CASS["r"], s=S).fit(), fit_cass())
    unnamed = PairedModel(t=list(arrays.values()), r=CASS["r"].to_numpy(), s=S).fit()
    assert unnamed.difference().verdict("npv") == "t1 is better"


def test_difference_accepts_names_as_written_in_formula():
    result = PairedModel.from_formula("HISTORY + I(exercise>0) ~ r", CASS, S).fit()
    assert result.difference("I(exercise>0)", "HISTORY").names == ("I(exercise > 0)", "history")


def test_two_test_result_delegates_to_its_difference():
    result = fit_cass()
    difference = result.difference()
    assert result.verdict("npv") == difference.verdict("npv") == "history is better"
    assert result.pvalue("npv") == difference.pvalue("npv")
    pd.testing.assert_frame_equal(result.breakdown("accuracy"), difference.breakdown("accuracy"))


@pytest.mark.parametrize("method", ["verdict", "pvalue", "breakdown"])
def test_single_pair_method_raises_value_error_for_three_tests(method):
    result = PairedModel(SLIDES, S, t=["B", "C", "D"], r="A").fit()
    with pytest.raises(ValueError, match=rf"difference\(first, second\)\.{method}"):
        getattr(result, method)()


def test_pair_without_reference_negatives_reports_reason():
    rows = CASS.assign(third=CASS["history"].where(CASS["r"] == 1))
    with pytest.raises(NotEstimableError, match="both their results and a negative reference"):
        PairedModel(rows, S, t=["history", "third"]).fit()
    with pytest.warns(DilstatWarning, match="no estimate for 'third'"):
        result = PairedModel(rows, S, t=["history", "exercise", "third"]).fit()
    assert "no estimate for 'third'" in " ".join(result.summary().notes)
    difference = result.difference("history", "third")
    assert difference.reason in difference.summary().notes
    assert result.difference("history", "exercise").reason is None


def test_nobs_matches_summary():
    result = fit_cass(rows=CASS.assign(history=CASS["history"].where(CASS.index % 2 > 0)))
    assert result.nobs == 435
    assert re.search(r"No. observations: +435", str(result.summary()))


def test_group_summary_accepts_measure():
    results = PairedModel.from_formula("a + b ~ r | arm", MBITA, (1, 0.9)).fit()
    assert re.search("Measure: +F1 score", str(results.summary(measure="f1")))


def test_plot_includes_apparent_values_and_distinguishes_long_names():
    names = [f"an-organisation/a-model-{size}b-instruct-2024-08-06" for size in (8, 70)]
    with pytest.warns(DilstatWarning):
        result = PairedModel(CASS.set_axis([*names, "r"], axis=1), (1, 0.6), t=names).fit()
    ax = result.plot()
    assert ax.get_xlim()[1] > result.bounds()["apparent"].max()
    assert "No test: incompatible" in result._build_plot().marks[0].label
    assert re.search("-8b.* − .*-70b", ax.get_xlabel())
    pyplot.close(ax.figure)


@pytest.mark.parametrize("design", [{}, {"weights": 0.1 + CASS.index % 7 / 3}])
def test_missingness_dependent_on_another_test_raises_not_estimable_error(design):
    rows = CASS.assign(exercise=CASS["exercise"].where(CASS["history"] == 0))
    with pytest.raises(
        NotEstimableError, match="result of 'exercise' depends on that of 'history'"
    ):
        fit_cass(rows=rows, **design)
    assert_same_frame(fit_cass(rows=rows, missing="drop"), fit_cass(rows=rows.dropna()))


def test_adjustment_corrects_random_or_reference_dependent_missingness():
    rows, _, draws = simulate_verification([0] * 4)
    expected = PairedModel(rows, S, t=["B", "C"], r="A").fit().bounds().to_numpy()
    by_reference = rows.assign(C=rows["C"].mask(draws < 0.6 * rows["A"]))
    at_random = rows.assign(C=rows["C"].mask(draws < 0.3))
    probabilities = np.where(at_random["C"] == 1, 0.9, 0.2)
    at_random["A"] = rows["A"].where(np.random.default_rng(1).random(len(rows)) < probabilities)
    for incomplete_rows in by_reference, at_random:
        actual = PairedModel(incomplete_rows, S, t=["B", "C"], r="A").fit().bounds()
        assert actual.to_numpy() == pytest.approx(expected, abs=0.015)


def test_clustered_missingness_is_checked_within_clusters():
    def fit_with_missing(is_missing):
        rows = MBITA.assign(b=MBITA["b"].mask(is_missing))
        return PairedModel(rows, (1, 0.9), t=["a", "b"], cluster="village").fit()

    rates = MBITA.groupby("village")["a"].transform("mean")
    assert fit_with_missing(MBITA["village"] == MBITA["village"][rates.idxmax()]).reason is None
    with pytest.raises(NotEstimableError, match="unlike the rest"):
        fit_with_missing(np.random.default_rng(0).random(len(MBITA)) < 0.3 + 0.3 * MBITA["a"])
