"""Collections of DilationResults: keys, multiplicity adjustment, summaries and plots."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dilstat import DilationModel, Reference
from tests.report.labels import SPECIAL_LABELS
from tests.report.pdf import compile_latex

S = Reference(sensitivity=0.9, specificity=0.9)
STUDIES = pd.DataFrame(
    [
        (113, 25, 21, 120),
        (38, 14, 12, 36),
        (25, 25, 25, 25),
        (10, 40, 40, 10),
        (8, 3, 3, 21769),
        (0, 0, 0, 3),
    ],
    columns=["tp", "fp", "fn", "tn"],
    index=pd.Index(["good", "close", "flat", "flipped", "rare", "tiny"], name="site"),
)


@pytest.fixture(scope="module")
def results():
    return DilationModel.from_studies(STUDIES, s=S).fit()


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    truth = rng.random(800) < 0.5
    columns = {name: truth ^ (rng.random(800) < 0.1) for name in "abr"}
    score = rng.normal(2 * truth)
    return pd.DataFrame({**columns, "score": score, "method": rng.choice(["x", "y"], 800)})


def test_lookup_by_key(results):
    assert list(results) == list(STUDIES.index)
    assert results["flipped"].verdict == "inverted"
    assert "west" not in results
    with pytest.raises(KeyError, match="No result for 'west'.*site.*'good'"):
        results["west"]


def test_batched_results_match_separate_fits():
    counts = np.random.default_rng(1).integers(30, 90, (40, 4))
    studies = pd.DataFrame(counts, columns=STUDIES.columns)
    references = [Reference(sensitivity=0.9 + index / 500, specificity=0.95) for index in range(40)]
    results = DilationModel.from_studies(studies, s=references).fit()
    for index in (0, 31, 32, 39):
        expected = DilationModel.from_counts(**studies.loc[index], s=references[index]).fit()
        assert results[index].s == expected.s
        assert results[index].pvalue == pytest.approx(expected.pvalue)


def test_holm_adjustment_excludes_untested_tables(results):
    frame = results.to_frame().set_index("site")
    unadjusted = frame["pvalue"].dropna().sort_values()
    assert len(unadjusted) == 4
    expected = (unadjusted * [4, 3, 2, 1]).cummax().clip(upper=1)
    np.testing.assert_allclose(frame["pvalue_adjusted"][expected.index], expected)
    assert frame.loc[["rare", "tiny"], "pvalue_adjusted"].isna().all()
    assert frame["reject_adjusted"].equals(frame["pvalue_adjusted"] <= 0.05)


@pytest.mark.parametrize(
    ("counts", "s", "null_name"),
    [((38, 14, 12, 36), S, "dilation"), ((30, 20, 20, 30), (1, 1), "independence")],
)
def test_adjustment_can_remove_a_rejection(counts, s, null_name):
    studies = pd.DataFrame([counts, (25, 25, 25, 25)], columns=STUDIES.columns)
    model = DilationModel.from_studies(studies, s=s)
    results = model.fit("exact", alpha=1.5 * model.fit("exact")[0].pvalue)
    row = results.to_frame().loc[0]
    assert (row["verdict"], row["verdict_adjusted"]) == ("informative", f"{null_name} not rejected")
    assert results.summary().to_frame()["Verdict"].iloc[0] == "not rejected"


def test_bonferroni_none_and_invalid_adjustments():
    model = DilationModel.from_studies(STUDIES[:3], s=S)
    frame = model.fit(adjust="bonferroni").to_frame()
    np.testing.assert_allclose(frame["pvalue_adjusted"], np.minimum(3 * frame["pvalue"], 1))
    assert model.fit(adjust="none").to_frame()["pvalue_adjusted"].equals(frame["pvalue"])
    with pytest.raises(ValueError, match="adjust must be one of.*'holms'"):
        model.fit(adjust="holms")


def test_collection_without_testable_tables():
    untested = DilationModel.from_studies(STUDIES[-2:], s=S).fit()
    assert not untested.to_frame()["reject_adjusted"].any()
    assert untested.summary().to_frame()["P-value"].tolist() == ["n/a", "n/a"]
    texts = untested.plot(ax=Figure().subplots()).texts
    assert [text.get_text() for text in texts] == ["incompatible", "not estimable"]


def test_key_columns_come_first_and_do_not_overwrite_columns(rows):
    results = DilationModel.from_formula("a + b ~ r | method", rows, s=S).fit()
    frame = results.to_frame()
    assert list(frame)[:2] == ["classifier", "method_key"]
    assert list(zip(frame["classifier"], frame["method_key"], strict=True)) == list(results)
    assert frame["method"].tolist() == [result.method for result in results.values()]


def test_frame_is_a_copy_and_survives_pickling(results):
    frame = results.to_frame()
    frame.loc[:, "pvalue"] = 7.0
    assert results.to_frame()["pvalue"].max() <= 1
    assert pickle.loads(pickle.dumps(results)).to_frame().equals(results.to_frame())


def test_conf_int_has_a_row_per_key_and_measure(results):
    stacked = results.conf_int().set_index(["site", "measure"])
    np.testing.assert_array_equal(stacked.loc["close"], results["close"].conf_int())


def test_summary_notes_state_why_a_table_is_untested(results):
    summary = results.summary(sort=True)
    for key in ("rare", "tiny"):
        assert any(note.startswith(key) and results[key].reason in note for note in summary.notes)
    assert list(summary.to_frame().index[:4]) == ["good", "close", "flat", "flipped"]


def test_summary_formats_date_keys_and_missing_counts():
    studies = STUDIES[:2].astype(float).set_axis(pd.date_range("2020-01-01", periods=2))
    studies.iloc[1, 0] = np.nan
    frame = DilationModel.from_studies(studies, s=S).fit().summary().to_frame()
    assert frame["N"].to_dict() == {"2020-01-01": "279", "2020-01-02": "n/a"}


def test_summary_with_special_characters_and_per_study_references(tmp_path):
    studies = STUDIES.iloc[np.arange(len(SPECIAL_LABELS)) % 6].set_axis(SPECIAL_LABELS)
    references = [(0.9, 0.9 + index / 200) for index in range(len(SPECIAL_LABELS))]
    summary = DilationModel.from_studies(studies, s=references).fit().summary()
    assert list(summary.to_frame().index) == SPECIAL_LABELS
    assert "0.955" in summary.as_text()
    assert max(map(len, summary.as_text().splitlines())) <= 80
    compile_latex(summary.as_latex(), tmp_path)


def test_forest_plot_shows_selected_measure(results):
    ax = results.plot("sensitivity", ax=Figure().subplots())
    intervals, informative, *_ = ax.collections
    result = results["good"]
    assert intervals.get_segments()[0][:, 0] == pytest.approx(result.conf_int().loc["sensitivity"])
    assert informative.get_paths()[0].vertices[:2, 0] == pytest.approx(
        result.identified_set.sensitivity
    )
    with pytest.raises(ValueError, match="measure must be one of"):
        results.plot("auc")


def test_threshold_lookup_summary_and_plots(rows):
    thresholds = [0.1 + 0.2, 1.0, 1.7]
    results = DilationModel.from_scores(rows["score"], rows["r"], s=S, thresholds=thresholds).fit()
    assert ">= threshold" in results.summary().as_text()
    assert results[0.3] is results[0.1 + 0.2]
    curve = results.plot(ax=Figure().subplots()).lines[0].get_xydata()
    for point, threshold in zip(curve, thresholds, strict=True):
        assert point == pytest.approx((rows["score"] >= threshold).groupby(rows["r"]).mean())
    forest_ax = results.plot(kind="forest", conf_int=False, ax=Figure().subplots())
    assert [label.get_text() for label in forest_ax.get_yticklabels()] == ["0.3", "1", "1.7"]


def test_grouped_threshold_plot_matches_subset_fit(rows):
    options = {"s": S, "thresholds": [0.5, 1.5]}
    results = DilationModel.from_scores("score", "r", data=rows, by="method", **options).fit()
    subset_model = DilationModel.from_scores(
        "score", "r", data=rows, subset="method == 'y'", **options
    )
    np.testing.assert_allclose(
        results.plot(group="y", ax=Figure().subplots()).patches[0].get_xy(),
        subset_model.fit().plot(ax=Figure().subplots()).patches[0].get_xy(),
    )
    with pytest.raises(ValueError, match="group must be one of 'x'; 'y'"):
        results.plot(kind="roc")


@pytest.mark.parametrize("progress", [True, False])
def test_progress_option_controls_progress_bar(capsys, progress):
    DilationModel.from_studies(STUDIES[:2], s=S).fit(progress=progress)
    assert ("2/2" in capsys.readouterr().err) == progress


def test_validation_gamma_is_not_multiplied_by_adjustment():
    reference = Reference.from_validation(tp=90, fn=10, tn=368, fp=3)
    tables = pd.DataFrame({"tp": [4000] * 51, "fp": 200, "fn": 200, "tn": 4000})
    adjusted = (
        DilationModel.from_studies(tables, reference).fit("bcs").to_frame()["pvalue_adjusted"]
    )
    assert adjusted.tolist() == pytest.approx([0.001] * 51)


def test_stacked_frames_and_partial_keys():
    rng = np.random.default_rng(0)
    r = rng.random(600) < 0.4
    rows = pd.DataFrame(
        {"r": r, "a": r ^ (rng.random(600) < 0.2), "b": r ^ (rng.random(600) < 0.35)}
    )
    rows = rows.assign(site=["north", "south", "a"] * 200, year=[2020, 2021] * 300)
    results = DilationModel.from_formula("a + b ~ r | site + year", rows, S).fit()
    member = results["b", "south", 2021]
    for name, options in (("bounds", {"measures": ["mcc", "youden"]}), ("breakdown", {})):
        stacked = getattr(results, name)(**options).set_index(list(results.key_names))
        expected = getattr(member, name)(**options).reset_index()
        assert stacked.loc[[("b", "south", 2021)]].reset_index(drop=True).equals(expected)

    north, full_frame = results["north"], results.to_frame()
    assert north.to_frame().equals(full_frame[full_frame.site == "north"].reset_index(drop=True))
    assert "adjusted over 12 tests" in str(north.summary())
    assert list(results["b", 2020]) == [("b", site, 2020) for site in ("a", "north", "south")]
    assert len(results.select(site="a", year=[2020, 2021])) == 4
    assert len(results.select(year=range(2020, 2022))) == len(
        results.select(year=rows.year.unique())
    )
    assert results["b"]["south"][2021] is member
    with pytest.raises(KeyError, match="No result for 1999"):
        results.select(year=[2020, 1999])
    with pytest.raises(KeyError, match="more than one"):
        results["a"]
    with pytest.raises(KeyError, match="No result for"):
        results.select(site="west")


def test_reasons_differing_only_in_numbers_share_one_note():
    rare_studies = pd.DataFrame({"tp": range(1, 7), "fp": 9, "fn": 1, "tn": 500})
    results = DilationModel.from_studies(pd.concat([rare_studies, STUDIES[:1]]), s=S).fit()
    (note,) = [note for note in results.summary().notes if "reject the assumed" in note]
    assert note.startswith("0; 1; 2; 3; 4; 5: ")
