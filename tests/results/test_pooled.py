"""Pooling a collection of studies, overall and by subgroup."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, NotEstimableError, PooledCollection, PooledResults, datasets

S = (0.95, 0.9)
CELLS = ["tp", "fp", "fn", "tn"]
STUDIES = datasets.Harrison2015.load_pandas().tables
ROWS = datasets.Harrison2015.load_pandas().data


def fit_studies(frame=STUDIES, s=S, **options):
    return DilationModel.from_studies(frame, s, **options).fit("lr")


def assert_same_intervals(actual, expected):
    assert actual.conf_int().to_numpy() == pytest.approx(expected.conf_int().to_numpy(), abs=1e-3)


@pytest.fixture(scope="module")
def overall():
    return fit_studies().pool()


@pytest.fixture(scope="module")
def subgroups():
    return fit_studies(by="items").pool()


def test_pooled_result_attributes_export_and_summary(overall):
    assert isinstance(overall, PooledResults)
    assert (overall.n_studies, overall.nobs, overall.verdict) == (13, 2745, "informative")
    assert overall.counts.values.tolist() == STUDIES[CELLS].values.tolist()
    record = json.loads(json.dumps(overall.to_dict(), allow_nan=False))
    assert record["youden_lower"] == overall.bounds().loc["youden", "lower"]
    assert record["apparent_sensitivity_sd"] == overall.heterogeneity["sd"].iloc[1]
    assert list(overall.prediction_interval(measures="kappa").index) == ["kappa"]
    assert_same_intervals(pickle.loads(pickle.dumps(overall)), overall)
    text = overall.summary(index_name="IQCODE").as_text()
    lower, upper = overall.prediction_interval().loc["youden"]
    assert f"({lower:.3f}, {upper:.3f})" in text
    assert "IQCODE" in text
    with pytest.raises(ValueError, match="at least 0.001"):
        overall.prediction_interval(1e-6)


def test_returned_frames_are_copies(overall):
    before = overall.summary().as_text()
    for frame in (
        overall.heterogeneity,
        overall.conf_int(),
        overall.bounds(),
        overall.prediction_interval(),
    ):
        frame.iloc[:, 1] = 0.0
    assert overall.summary().as_text() == before


def test_subgroups_match_separate_pools(overall, subgroups):
    assert isinstance(subgroups, PooledCollection)
    assert_same_intervals(subgroups[26], fit_studies(STUDIES.query("items == 26")).pool())
    assert_same_intervals(subgroups.overall, overall)
    assert_same_intervals(fit_studies(by="items").pool(by=[]), overall)
    assert subgroups[32].verdict == "not estimable"
    assert subgroups.test_subgroups()["df"].tolist() == [1, 1, 1]
    for frame in (
        subgroups.to_frame(),
        subgroups.bounds(),
        subgroups.conf_int(),
        subgroups.prediction_interval(),
        subgroups.heterogeneity,
    ):
        assert frame["items"].unique().tolist() == [16, 26, 32]
    assert json.loads(json.dumps(subgroups.to_dict(), allow_nan=False))["32"]["pvalue"] is None
    assert "32: Pooling needs at least 3 studies" in subgroups.summary().as_text()
    assert "not estimable" in subgroups[32].summary().as_text()


def test_plots_show_studies_and_intervals(overall, subgroups):
    marks = {mark.label: mark for mark in overall._build_plot().marks}
    assert marks["Studies, apparent"].y == pytest.approx(STUDIES.tp / (STUDIES.tp + STUDIES.fn))
    box = marks["95% confidence intervals"]
    assert [1 - max(box.x), 1 - min(box.x)] == pytest.approx(overall.conf_int().iloc[1].tolist())
    labels = subgroups.plot().get_legend_handles_labels()[1]
    assert {"16: bounds", "26: 95% intervals", "32: studies"} <= set(labels)


def test_too_few_studies_raise_and_invalid_rows_can_be_dropped():
    with pytest.raises(NotEstimableError, match="at least 3 studies, and has 2"):
        fit_studies(STUDIES[:2]).pool()
    with pytest.raises(NotEstimableError, match="with a negative reference result, and has 0"):
        fit_studies(STUDIES.assign(fp=0, tn=0)).pool()
    pooled = fit_studies(STUDIES[:4].assign(tp=["NR", 109, 73, 43])).pool(invalid="drop")
    assert pooled.n_studies == 3
    assert pooled.notes == ("Left out, with no usable counts: Garcia 2002.",)


def test_per_study_reference_is_kept_unless_pool_has_s(overall):
    s = {"sensitivity": "own", "specificity": 0.95}
    frame = STUDIES.assign(own=np.where(STUDIES["items"] == 16, 0.9, 0.95))
    assert_same_intervals(fit_studies(frame, s).pool(s=S), overall)
    pooled = fit_studies(frame, s, by="version").pool()
    assert [subgroup.s.sensitivity for subgroup in pooled.values()] == [0.9, 0.95]
    assert pooled.overall.s.sensitivity == (0.9, 0.95)


@pytest.mark.parametrize("study", ["study", ["study", "arm"]])
def test_repeats_option_handles_several_tables_per_article(overall, study):
    first_arm = STUDIES.assign(**STUDIES[CELLS] // 2, arm="a")
    second_arm = STUDIES.assign(
        **STUDIES[CELLS] - first_arm[CELLS], arm="b", study=STUDIES.study.str.upper()
    )
    results = fit_studies(pd.concat([first_arm, second_arm]), study=study)
    with pytest.raises(ValueError, match="More than one table comes from Garcia 2002;"):
        results.pool()
    assert_same_intervals(results.pool(repeats="sum"), overall)
    assert results.pool(repeats="separate").n_studies == 26


def test_repeated_articles_are_detected_by_full_study_key():
    duplicated = pd.concat([STUDIES[:3].assign(arm="a"), STUDIES[:3].assign(arm="b")])
    with pytest.raises(ValueError, match="More than one table"):
        fit_studies(duplicated).pool()
    pooled = fit_studies(duplicated, by="arm").pool()
    assert (pooled["a"].n_studies, pooled.overall) == (3, None)
    with pytest.raises(NotEstimableError, match="cannot be compared. More than one table"):
        pooled.test_subgroups()
    same_author = STUDIES[:3].assign(author="Jorm", year=[1989, 1991, 1996])
    assert fit_studies(same_author, study=["author", "year"]).pool().n_studies == 3


def test_pooling_tables_with_shared_rows_raises_value_error(overall):
    rows = ROWS.assign(other=ROWS.t * (ROWS.index % 5 > 0))
    with pytest.raises(ValueError, match="same rows"):
        DilationModel.from_formula("t + other ~ r", rows, S).fit().pool()
    by_test = DilationModel.from_formula("t + other ~ r | study", rows, S).fit("lr")
    by_threshold = DilationModel.from_scores(
        "t", "r", S, thresholds=[0.5, 0.7], data=rows, by="study"
    )
    for results, first_key in (by_test, "t"), (by_threshold.fit("lr"), 0.5):
        with pytest.raises(ValueError, match="same rows"):
            results.pool()
        pooled = results.pool(by=results.key_names[0])
        assert_same_intervals(pooled[first_key], overall)
        assert "no overall result and no test between subgroups" in pooled.notes[0]
    assert_same_intervals(by_test["t"].pool(), overall)


def test_non_binomial_counts_raise_value_error():
    with pytest.raises(ValueError, match="Garcia 2002 has rows that lack a result"):
        fit_studies(STUDIES.assign(unverified_negative=30)).pool()
    weighted = DilationModel(ROWS.assign(w=1 + ROWS.index % 3), S, by="study", weights="w")
    with pytest.raises(ValueError, match="has weights, clusters or strata"):
        weighted.fit("lr").pool()


def test_case_control_studies_are_excluded_from_pooled_prevalence():
    pooled = fit_studies(case_control_prevalence=0.3).pool()
    assert pooled.conf_int(measures="prevalence").iloc[0].tolist() == pytest.approx([0.3, 0.3])
    assert pooled.heterogeneity["studies"].tolist() == [0, 13, 13]
    prevalences = dict.fromkeys(STUDIES.study) | {"Siri 2006": 0.3}
    mixed = fit_studies(case_control_prevalence=prevalences).pool()
    assert mixed.heterogeneity["studies"].tolist() == [12, 13, 13]
    assert "Siri 2006" in mixed.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "setting"}, "Name a sheet's column"),
        ({"by": "study"}, "each pool would hold one table"),
        ({"repeats": True}, "repeats must be"),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit_studies().pool(**options)
