import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, PairedModel, Reference, compare, datasets
from tests.report.labels import SPECIAL_LABELS
from tests.report.pdf import compile_latex
from tests.results.examples import EXAMPLES, get_example, simulate_rows


@pytest.fixture(scope="module")
def fits():
    data = datasets.Ai2020.load_pandas()
    assumptions = {"low": 0.9, "high": 0.99, "range": (0.9, 0.99)}
    return {
        label: DilationModel(data, s=Reference(sensitivity=value, specificity=1.0)).fit()
        for label, value in assumptions.items()
    }


def test_default_table(fits):
    frame = compare(fits).to_frame()
    assert list(frame) == ["low", "high", "range"]
    assert frame.loc["Reference sensitivity"].tolist() == ["0.9", "0.99", "[0.9, 0.99]"]
    assert frame.loc["Sensitivity", "low"] == "[0.869, 0.969]"
    low, high = fits["high"].conf_int().loc["specificity"]
    assert frame.loc["Specificity CI", "high"] == f"({low:.3f}, {high:.3f})"
    assert frame.loc["P-value", "high"] == "<0.001"
    assert frame.loc["Verdict"].tolist() == ["not rejected", "informative", "not rejected"]


def test_notes_state_settings_omitted_from_rows(fits):
    table = compare(fits, rows="sensitivity", notes="Source: Ai et al.", caption="CT")
    notes = " ".join(table.notes)
    assert "high: sensitivity 0.99, specificity 1." in notes
    assert fits["low"].method_title in notes
    assert "n = 1014" in notes
    assert (table.title, table.notes[-1]) == ("CT", "Source: Ai et al.")


def test_layout_and_label_options(fits):
    table = compare(
        list(fits.values()), rows=["nobs", "sensitivity"], digits=2, conf_int=False, transpose=True
    )
    assert table.to_frame().loc["(1)"].to_dict() == {
        "Observations": "1014",
        "Sensitivity": "[0.87, 0.97]",
    }
    assert list(compare(fits["low"], labels=["only"]).to_frame()) == ["only"]


def test_stars_are_off_by_default(fits):
    assert "*" not in compare(fits).as_text()
    starred = compare(fits, stars=True)
    assert starred.to_frame().loc["P-value"].tolist() == ["1.000", "<0.001***", "1.000"]
    assert "*** p ≤ 0.01" in " ".join(starred.notes)


def test_collection_shows_adjusted_pvalues_and_reasons():
    counts = [(38, 14, 12, 36), (25, 25, 25, 25), (0, 0, 0, 3)]
    studies = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"], index=list("abc"))
    results = DilationModel.from_studies(studies, s=(0.9, 0.9)).fit()
    table = compare(results, digits=5)
    assert table.to_frame().loc["Adjusted p-value", "a"] == f"{2 * results['a'].pvalue:.5f}"
    assert f"c: {results['c'].reason}" in table.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["auc"]}, "rows must be chosen from.*auc"),
        ({"rows": []}, "rows must"),
        ({"rows": ["pvalue_adjusted"]}, "rows must"),
        ({"labels": ["one"]}, "all 3 results"),
        ({"digits": -1}, "digits.*-1"),
    ],
)
def test_invalid_option_raises_value_error(fits, options, message):
    with pytest.raises(ValueError, match=message):
        compare(fits, **options)


def test_empty_or_unfitted_input_raises():
    with pytest.raises(ValueError, match="empty"):
        compare({})
    with pytest.raises(TypeError, match="DilationModel.*Fit a model first"):
        compare({"a": DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9))})


def test_latex_compiles_with_special_characters(fits, tmp_path):
    labelled = dict(zip(SPECIAL_LABELS, 4 * list(fits.values()), strict=True))
    tables = [
        compare(labelled, stars=True, caption=SPECIAL_LABELS[0], notes=SPECIAL_LABELS),
        compare(labelled, transpose=True, rows=["youden", "pvalue"]),
        compare(fits),
    ]
    compile_latex("".join(table.as_latex() for table in tables), tmp_path)
    assert tables[2].as_latex().count(r"\toprule") == 1


def test_row_titles_test_names_and_notes_options(fits):
    table = compare(fits, rows={"youden": "J", "nobs": None}, index_name="CT", reference_name="PCR")
    assert list(table.to_frame().index) == ["J", "J CI", "Observations"]
    assert table.notes[0] == "Index test: CT. Reference test: PCR."
    assert compare(fits, notes=False).notes == ()


def test_constant_column_is_omitted_only_if_notes_state_it(fits):
    same = [fits["low"]] * 2
    assert "Reference sensitivity" not in compare(same, transpose=True).as_html()
    assert "Reference sensitivity" in compare(same, transpose=True, notes=False).as_html()
    assert "Reference sensitivity" in compare(fits, transpose=True).as_html()


def test_unbounded_ratio_prints_inf():
    perfect = DilationModel.from_counts(tp=40, fp=0, fn=10, tn=50, s=(1, 1)).fit()
    assert compare(perfect, rows="lr_positive").to_frame().iloc[0, 0] == "inf"


def test_scale_note_appears_only_for_different_statistics():
    model = DilationModel.from_counts(tp=580, fp=308, fn=21, tn=105, s=(1, 0.93))
    lr, exact, bcs = map(model.fit, ("lr", "exact", "bcs"))
    assert lr.statistic == pytest.approx(exact.statistic)
    assert "different scales" not in " ".join(compare([lr, exact]).notes)
    assert "different scales" in " ".join(compare([lr, bcs]).notes)


@pytest.fixture(scope="module")
def mixed():
    names = {
        "Test": "table",
        "Audit": "audit",
        "Pool": "pooled",
        "Score": "roc",
        "Gain": "difference",
    }
    return {label: get_example(name) for label, name in names.items()}


def parse_range(cell):
    values = [float(text) for text in cell.strip("[]()").split(", ")]
    return [values[0], values[-1]]


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind_of_result_shows_its_own_estimates(name):
    result = get_example(name)
    measure = next(x for x in ("auc", "specificity", "macro_f1") if x in result._measures)
    frame = compare(result, rows=[measure], digits=6).to_frame()
    for row, expected in enumerate([result.bounds(measure), result.conf_int(measures=measure)]):
        actual = np.array([parse_range(cell) for cell in frame.iloc[row]])
        assert actual == pytest.approx(expected[["lower", "upper"]].to_numpy(), abs=1e-6)


def test_mixed_table_has_union_of_rows_and_blank_cells(mixed):
    frame = compare(mixed).to_frame()
    assert list(frame) == ["Test", "Audit", "Pool", "Score", "Gain (c − a)"]
    assert (frame.loc["AUC"] != "").tolist() == [False, False, False, True, False]
    assert (frame.loc["Sensitivity CI"] != "").tolist() == [True, True, True, False, True]
    assert (frame.loc["Statistic"] != "").tolist() == [True, True, True, False, False]
    assert frame.loc["Verdict", "Gain (c − a)"] == mixed["Gain"].verdict()
    assert frame.loc["Observations"].tolist() == [str(result.nobs) for result in mixed.values()]
    assert not {"Sensitivity", "Statistic"} & set(compare(mixed["Score"]).to_frame().index)


def test_mixed_table_notes_state_each_null_hypothesis_and_method(mixed):
    notes = " ".join(compare(mixed).notes)
    for expected in (
        "Score: no threshold of the score is informative",
        "Gain (c − a): the true bounds on the difference in Youden's index include 0",
        "Others: a dilation",
        f"Test: {mixed['Test'].method_title}",
        "Pool: random-effects test",
        "n = 2745 in 13 studies",
        "196 audited",
    ):
        assert expected in notes


def test_scores_and_pairs_get_one_column_each():
    scores, pairs = get_example("scores"), get_example("ranks")
    assert list(compare(scores).to_frame()) == ["x", "z"]
    table = compare({"S": scores, "P": pairs})
    assert list(table.to_frame()) == ["S (x)", "S (z)", "P (a − b)", "P (a − c)", "P (b − c)"]
    assert "not adjusted for the number of pairs" in " ".join(table.notes)
    with pytest.raises(ValueError, match="all 2 results"):
        compare(scores, labels=["only"])


def test_relabelled_difference_is_identified_in_notes():
    notes = compare(get_example("difference"), labels=["Gain"], rows="f1").notes
    assert any(note.endswith("Gain is c − a.") for note in notes)


def test_pair_column_counts_only_rows_with_both_results():
    rows = simulate_rows().astype({"c": float})
    rows.loc[:49, "c"] = np.nan
    result = PairedModel.from_formula("a + b + c ~ r", rows, (0.98, 0.9)).fit()
    assert compare(result, rows="nobs").to_frame().iloc[0].tolist() == ["600", "550", "550"]


def test_adjustment_applies_only_to_columns_of_its_collection():
    table = compare({"All": get_example("tables"), "Score": get_example("roc")}, stars=True)
    frame = table.to_frame()
    assert [cell.endswith("*") for cell in frame.loc["P-value"]] == [False] * 4 + [True]
    assert [cell.endswith("*") for cell in frame.loc["Adjusted p-value"]] == [True] * 4 + [False]
    (note,) = (note for note in table.notes if "Holm" in note)
    assert note.startswith("All (a, 2020-03-01);") and "Score" not in note


def test_mixed_table_compiles_in_latex(mixed, tmp_path):
    tables = compare(mixed, stars=True), compare(mixed, transpose=True, rows=["youden", "auc"])
    compile_latex("".join(table.as_latex() for table in tables), tmp_path)
