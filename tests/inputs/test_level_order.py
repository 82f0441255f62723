"""Ordered categories as scores: missing codes, alphabetical order, and levels as thresholds."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dilstat import AuditModel, DilationModel, PairedModel, ROCModel
from tests.inputs.remedies import (
    AUC,
    COUNTS_FROM_GRADE_4,
    GRADES,
    PERFECT,
    STATUS,
    WORDS,
    capture_error,
    count_cells,
    fit_auc,
    make_ratings,
    parse_options,
    run_code,
)

ORDER_REMEDY = r"pandas\.Categorical\(.*?ordered=True\)"
CONFIRM_REMEDY = r"data\['grade'\]\.astype\(object\)\.map\(.*?\}\)"
TITRES = ["1:20", "1:40", "1:80", "1:160", "1:320"]


def make_ordered(labels, levels=None):
    data = make_ratings(labels)
    return data.assign(grade=pd.Categorical(data.grade, levels or labels, ordered=True))


def count_thresholds(data, thresholds, **options):
    options |= {"data": data, "thresholds": thresholds}
    return DilationModel.from_scores("grade", "r", PERFECT, **options)


def test_ratings_have_the_published_auc():
    assert round(AUC, 3) == 0.874 and fit_auc(make_ordered(WORDS)) == pytest.approx(AUC)


@pytest.mark.parametrize(
    ("labels", "code", "label"),
    [(WORDS, 9, "Missing"), (WORDS, -1, "Refused"), ([], 9, "Missing"), ([], 9, "Fehlend")],
)
def test_stata_missing_label_is_not_ranked(tmp_path, labels, code, label):
    rows = pd.concat([make_ratings(), pd.DataFrame({"grade": code, "r": [0] * 15 + [1] * 5})])
    value_labels = {"grade": dict(enumerate(labels, 1)) | {code: label}}
    rows.to_stata(tmp_path / "ratings.dta", value_labels=value_labels, write_index=False)
    data, cut = pd.read_stata(tmp_path / "ratings.dta"), labels[3] if labels else 4
    for fit, expected in [
        (lambda **options: fit_auc(data, **options), pytest.approx(AUC)),
        (lambda **x: count_cells(f"I(grade >= {cut!r}) ~ r", data, **x), COUNTS_FROM_GRADE_4),
        (
            lambda **x: count_thresholds(data, [cut], **x).counts.loc[cut].tolist(),
            COUNTS_FROM_GRADE_4,
        ),
    ]:
        assert (
            fit(**parse_options(capture_error(fit), r"indeterminate=\{.*?\}", "drop")) == expected
        )
    message = capture_error(count_cells, "r ~ r", data, subset=f"grade <= {cut!r}")
    assert "recode it as missing" in message


@pytest.mark.parametrize(
    "label",
    ["Not known", "Not stated", "Missing data", "9. Missing", "Non-evaluable", "Don\u2019t know"],
)
def test_nonresponse_label_in_free_text_is_not_ranked(label):
    rows = pd.concat([make_ratings(WORDS), pd.DataFrame({"grade": label, "r": [0] * 20})])
    data = rows.assign(grade=pd.Categorical(rows.grade, [*WORDS, label], ordered=True))
    remedy = parse_options(capture_error(fit_auc, data), r"indeterminate=\{.*?\}")
    assert fit_auc(data, **remedy) == pytest.approx(AUC)


@pytest.mark.parametrize("label", ["none", "not at all", "unlikely", "not detected"])
def test_negated_lowest_grade_is_ranked(label):
    assert fit_auc(make_ordered([label, *WORDS[1:]])) == pytest.approx(AUC)


def test_indeterminate_word_inside_the_scale_is_a_grade():
    labels = ["normal", "benign", "equivocal", "suspicious", "malignant"]
    assert fit_auc(make_ordered(labels)) == pytest.approx(AUC)


def test_indeterminate_word_at_an_end_can_be_confirmed_as_a_grade():
    data = make_ordered(["equivocal", *WORDS[1:]])
    grade = run_code(capture_error(fit_auc, data), CONFIRM_REMEDY, data)
    assert fit_auc(data.assign(grade=grade)) == pytest.approx(AUC)


@pytest.mark.parametrize(
    ("labels", "key"),
    [
        (WORDS, str),
        (["Normal", "benign", "Uncertain", "suspicious", "Malignant"], str.lower),
        (["5", "10", "15", "20", "25"], str),
        (["neg", "trace", "1+", "2+", "3+"], str),
        (TITRES, str),
    ],
)
def test_alphabetical_order_raises_and_the_remedy_orders_it(labels, key):
    levels = sorted(labels, key=key)
    data, formula = make_ordered(labels, levels), f"I(grade >= {labels[3]!r}) ~ r"
    message = capture_error(fit_auc, data)
    assert " < ".join(levels) in message
    assert message in capture_error(count_cells, formula, data)
    assert message in capture_error(count_cells, "I(grade > b) ~ r", data.assign(b=data.grade))
    data["grade"] = run_code(message, ORDER_REMEDY, data, labels)
    assert fit_auc(data) == pytest.approx(AUC)
    assert count_cells(formula, data) == COUNTS_FROM_GRADE_4


def test_duckdb_enum_from_an_unordered_category_is_not_ranked():
    data = duckdb.from_df(make_ratings(WORDS).astype({"grade": "category"}))
    assert "alphabetical order" in capture_error(fit_auc, data)


def test_correct_alphabetical_order_can_be_confirmed():
    data = make_ordered(["absent", "mild", "moderate", "severe", "very severe"])
    data.loc[len(data)] = None, 1
    grade = run_code(capture_error(fit_auc, data), CONFIRM_REMEDY, data)
    assert fit_auc(data.assign(grade=grade)) == pytest.approx(AUC)


@pytest.mark.parametrize(
    "labels",
    [
        list("12345"),
        list("ABCDE"),
        [f"stage {numeral}" for numeral in ("I", "II", "III", "IV", "V")],
        [f"{rank} {word}" for rank, word in enumerate(WORDS, 1)],
        ["(0,10]", "(10,20]", "(20,30]", "(30,40]", "(40,50]"],
    ],
)
def test_numbered_levels_need_no_confirmation(labels):
    assert fit_auc(make_ordered(labels)) == pytest.approx(AUC)


def test_summaries_print_the_level_order():
    data = make_ordered(WORDS).assign(site=np.arange(len(GRADES)) % 2)
    tests = "I(grade >= 'suspicious') + I(grade >= 'uncertain') ~ r"
    for model in (
        ROCModel.from_formula("grade ~ r", data, PERFECT),
        ROCModel.from_formula("grade ~ r | site", data, PERFECT),
        DilationModel.from_formula("I(grade >= 'suspicious') ~ r", data, PERFECT),
        PairedModel.from_formula(tests, data, PERFECT),
        count_thresholds(data, WORDS[2:]),
    ):
        assert f'"Level order","grade: {" < ".join(WORDS)}"' in model.fit().summary().as_csv()


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, duckdb.from_df])
def test_levels_serve_as_thresholds(convert):
    data = convert(make_ordered(WORDS))
    for direction in (">=", ">", "<=", "<"):
        counts = count_thresholds(data, ["suspicious", "benign"], direction=direction).counts
        expected = count_thresholds(make_ratings(), [2, 4], direction=direction).counts
        assert counts.index.tolist() == ["benign", "suspicious"]
        assert counts.to_numpy().tolist() == expected.to_numpy().tolist()
    assert "The levels are 'normal', 'benign'" in capture_error(count_thresholds, data, ["high"])


def test_level_thresholds_are_plotted_in_rank_order():
    results = count_thresholds(make_ordered(WORDS), WORDS[1:]).fit()
    expected = count_thresholds(make_ratings(), [2, 3, 4, 5]).fit()
    assert results.to_frame().pvalue_adjusted.equals(expected.to_frame().pvalue_adjusted)
    curves = [[x.get_xydata().tolist() for x in each.plot().lines] for each in (results, expected)]
    assert curves[0] == curves[1] != []


def test_text_grades_as_reference_get_the_swap_remedy():
    assert "swap the sides: grade ~" in capture_error(fit_auc, make_ordered(WORDS), "r ~ grade")


def test_numeral_among_text_levels_is_a_threshold():
    counts = count_thresholds(make_ordered(["0", "1", "2", "3", "4+"]), [3]).counts
    assert counts.iloc[0].tolist() == COUNTS_FROM_GRADE_4


@pytest.mark.parametrize(
    "labels",
    [
        TITRES,
        ["neg", "trace", "1+", "2+", "3+"],
        WORDS,
        ["(0,1]", "(1,2]", "(2,3]", "(3,4]", "(4,5]"],
    ],
)
def test_unordered_grades_get_the_ordering_remedy(labels):
    data = make_ratings(labels)
    for message in (
        capture_error(fit_auc, data),
        capture_error(count_thresholds, data, [3]),
        capture_error(count_thresholds, data, [labels[3]]),
    ):
        assert "indeterminate" not in message
        ordered = data.assign(grade=run_code(message, ORDER_REMEDY, data, labels))
        assert fit_auc(ordered) == pytest.approx(AUC)
        assert count_thresholds(ordered, [labels[3]]).counts.iloc[0].tolist() == COUNTS_FROM_GRADE_4


def test_percentages_get_the_conversion_remedy():
    data = make_ratings(["5%", "10%", "20 %", "50%", "100%"])
    grade = run_code(capture_error(fit_auc, data), r"data\['grade'\]\.str.*?\)", data)
    assert fit_auc(data.assign(grade=grade)) == pytest.approx(AUC)


@pytest.mark.parametrize(
    "score",
    [
        pl.Series(make_ratings(WORDS).grade.tolist(), dtype=pl.Enum(WORDS)),
        pa.array(make_ordered(WORDS).grade),
        [np.array(grade) for grade in GRADES],
        tuple(np.array(grade, np.float32) for grade in GRADES),
    ],
    ids=["polars Enum", "Arrow dictionary", "list of 0-d arrays", "tuple of 0-d arrays"],
)
def test_score_containers_keep_their_order(score):
    result = ROCModel(score=score, r=[np.array(x) for x in STATUS], s=PERFECT).fit()
    assert result.bounds().loc["auc", "apparent"] == pytest.approx(AUC)


def test_audit_summary_prints_the_level_order():
    data = make_ordered(WORDS).assign(gold=np.where(np.arange(len(STATUS)) % 2, STATUS, np.nan))
    result = AuditModel.from_formula("I(grade >= 'suspicious') ~ r", data, truth="gold").fit()
    assert " < ".join(WORDS) in " ".join(str(result.summary()).split())
