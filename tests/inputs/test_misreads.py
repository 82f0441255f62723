"""Inputs that are prone to miscounting. Unless a test says otherwise, the true table is COUNTS."""

from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dilstat import DilationModel, DilstatWarning
from tests.inputs.tables import ENGINES, S, count_columns, tabulate_columns, tabulate_formula

COUNTS = (40, 10, 8, 60)
T, R = np.repeat([1, 1, 0, 0], COUNTS), np.repeat([1, 0, 1, 0], COUNTS)
LAST_EIGHT = np.arange(len(T)) >= len(T) - 8
WORDS = np.where(LAST_EIGHT, "invalid", np.where(T, ["pos", "POS"] * 59, "neg"))


@pytest.fixture(params=["pandas", *ENGINES])
def make_frame(request):
    """Return a function that builds a frame of each library from keyword columns, plus r."""
    convert = ENGINES.get(request.param, lambda frame: frame)
    return lambda **columns: convert(pd.DataFrame({"r": R} | columns))


def count_term(term, data, **options):
    return tabulate_formula(f"{term} ~ r", data, **options)[()].sample.counts


def count_by_threshold(data, thresholds, **options):
    model = DilationModel.from_scores("x", "r", S, data=data, thresholds=thresholds, **options)
    return dict(zip(model.counts.index, map(tuple, model.counts.to_numpy()), strict=True))


def test_applied_threshold_equals_displayed_threshold(make_frame):
    data = make_frame(x=np.where(T, 0.7, 0.1))
    assert count_by_threshold(data, np.linspace(0, 1, 11))[0.7] == COUNTS
    assert (
        count_by_threshold(
            make_frame(x=np.where(T, 0.5, 0.0)), np.arange(-1, 1, 0.1), direction=">"
        )[0]
        == COUNTS
    )


@pytest.mark.parametrize("direction", [">=", ">", "<=", "<"])
def test_scores_tie_with_thresholds_taken_from_them(direction):
    x = np.append(np.arange(11) * 0.1, np.random.default_rng(0).random(107))
    actual = count_by_threshold({"x": x, "r": R}, np.unique(x), direction=direction)
    positives = [eval(f"(x {direction} cut).sum()", {"x": x, "cut": cut}) for cut in np.unique(x)]
    assert [tp + fp for tp, fp, _, _ in actual.values()] == positives


def test_result_is_indexed_by_unrounded_threshold():
    thresholds, data = np.linspace(0, 1, 11), {"x": np.where(T, 0.7, 0.1), "r": R, "g": "a"}
    results = DilationModel.from_scores("x", "r", S, data=data, thresholds=thresholds, by="g").fit()
    assert results[thresholds[7], "a"].sample.counts == COUNTS


@pytest.mark.parametrize(
    ("action", "expected"),
    [("drop", (40, 10, 8, 52)), ("negative", COUNTS), ("positive", (40, 18, 8, 52))],
)
def test_indeterminate_applies_to_scores_and_expressions(make_frame, action, expected):
    data = make_frame(x=np.where(LAST_EIGHT, 999, 5 * T), t=WORDS)
    assert count_by_threshold(data, [3], indeterminate={999: action})[3] == expected
    assert count_term("I(x > 3)", data, indeterminate={999: action}) == expected
    for term in ('I(t == "pos")', 'I(t != "neg")', 'I(t in ["Positive"])', 'I(~(t == "neg"))'):
        actual = tabulate_formula(f"{term} ~ r", data, indeterminate={"invalid": action})[()]
        assert actual.sample.counts == expected
        assert (
            actual.metadata.indeterminate_count + actual.metadata.recoded_count,
            actual.metadata.missing_count,
        ) == (
            8,
            0,
        )


@pytest.mark.parametrize(
    "term",
    [
        "np.where(t == 'pos', 1, 0)",
        "t.str.lower()",
        "t.str.contains('[pP]')",
        "I(np.log(x + 1) > 1)",
    ],
)
def test_indeterminate_propagates_through_function_calls(term):
    data = {"t": WORDS, "x": np.where(LAST_EIGHT, 999, 5 * T), "r": R}
    for action, expected in [("drop", (40, 10, 8, 52)), ("positive", (40, 18, 8, 52))]:
        assert count_term(term, data, indeterminate={"invalid": action, 999: action}) == expected


def test_a_retest_replaces_an_indeterminate_result():
    data = {"first": WORDS, "again": np.where(LAST_EIGHT, "neg", None), "r": R}
    with pytest.raises(ValueError, match="applies to nothing"):
        count_term("again.fillna(first)", data, indeterminate={"invalid": "drop"})
    assert (
        count_term("I((first == 'pos') | ((first == 'invalid') & (again == 'pos')))", data)
        == COUNTS
    )


def test_ambiguous_indeterminate_code_requires_column_key():
    data = {"x": np.arange(len(T)) % 5, "r": np.where(LAST_EIGHT, 2, R)}
    with pytest.raises(ValueError, match=r"indeterminate=\{'r': \{2: 'drop'\}\}"):
        count_by_threshold(data, [3], indeterminate={2: "drop"})
    assert sum(count_by_threshold(data, [3], indeterminate={"r": {2: "drop"}})[3]) == 110


def test_subset_ignores_label_case_and_whitespace(make_frame):
    data = make_frame(t=T, site=np.where(LAST_EIGHT, "south", ["north", "north "] * 59))
    assert count_columns(data, subset='site == "North"') == (40, 10, 8, 52)
    with pytest.raises(ValueError, match="'AA', 'Aa'.*differ only in case"):
        count_columns(make_frame(t=T, gene=["AA", "Aa"] * 59), subset="gene == 'Aa'")
    assert (
        sum(
            count_columns(
                make_frame(t=T, sex=["F", "N", "M", "M"] * 29 + ["M"] * 2), subset="sex == 'f'"
            )
        )
        == 29
    )


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("t", {"indeterminate": {"invalid": "drop"}}),
        ("I(x > 0.5)", {"indeterminate": {999: "drop"}}),
        ("t", {"indeterminate": {"x": {9: "drop"}}}),
        ("I(x > 0.5)", {"positive": "high"}),
        ("I(x > 0.5)", {"positive": {"x": 1}}),
        ("t", {"negative": "low"}),
    ],
)
def test_unused_label_option_raises_value_error(make_frame, term, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        count_term(term, make_frame(t=T, x=T / 1.5), **options)


def test_inapplicable_option_raises_value_error():
    with pytest.raises(ValueError, match="adjust applies to several"):
        DilationModel({"t": T, "r": R}, S).fit(adjust="fdr_bh")
    with pytest.raises(ValueError, match="an array has none"):
        DilationModel([[1, 2], [3, 4]], S, layout="paper", t="ct")


def test_inferred_negative_label_must_be_unique(make_frame):
    data = make_frame(a=np.where(T, "pass", "fail"), b=np.where(T, "pass", "error"), c="Passed")
    with pytest.raises(ValueError, match=r"'error' \(68 rows\) in 'b', 'Passed' \(118 rows\)"):
        tabulate_formula("a + b + c ~ r", data, positive="pass")
    with pytest.raises(ValueError, match="'Passed'"):
        tabulate_formula("c ~ r", data, positive="pass")
    actual = tabulate_formula(
        "a + b + c ~ r", data, positive=["pass", "passed"], negative=["fail", "error"]
    )
    assert [table.sample.counts for table in actual.values()] == [COUNTS, COUNTS, (48, 70, 0, 0)]


def test_summaries_print_both_labels():
    data = {"a": np.where(T, "Poor", "Good"), "b": T, "r": np.where(R, "yes", "no")}
    single = DilationModel(data, S, t="a", positive="Poor").fit().summary().as_csv()
    assert '"Index negative","Good"' in single and '"Reference negative","no"' in single
    both = DilationModel(data, S, t=["a", "b"], positive="Poor").fit().summary().as_csv()
    assert '"Index negative"' in both and '"Good"' in both


@pytest.mark.parametrize(
    "options",
    [
        {"positive": [2, 3], "negative": "rest"},
        {"positive": (2, 3), "negative": [0, 1]},
        {"positive": {"grade": [2, 3]}, "negative": "rest"},
    ],
)
def test_grades_are_dichotomized_by_label_lists(make_frame, options):
    data = make_frame(grade=2 * T + np.arange(len(T)) % 2)
    with pytest.raises(ValueError) as error:
        count_columns(data, t="grade")
    assert "0 (34 rows), 1 (34 rows), 2 (25 rows), 3 (25 rows)" in str(error.value)
    assert "I(grade >= 2), or positive=[2, 3], negative='rest'" in str(error.value)
    assert "indeterminate" not in str(error.value)
    assert count_columns(data, t="grade", **options) == count_term("I(grade >= 2)", data) == COUNTS


@pytest.mark.parametrize(
    ("t", "options"),
    [
        (np.where(T, "Poor", "Good"), {"negative": "good"}),
        (2 - T, {"positive": 1, "negative": 2}),
        (T + 1, {"positive": 2, "negative": 1}),
        (np.where(T, "pos", ["neg", "weak"] * 59), {"negative": ["neg", "weak"]}),
        (np.where(T, "pos", ["a", "b"] * 59), {"negative": "rest"}),
        (np.where(T, "work", "rest"), {"negative": ["rest"]}),
    ],
)
def test_the_negative_label_may_be_named(t, options):
    assert count_columns({"t": t, "r": R}, **options) == COUNTS


@pytest.mark.parametrize(
    ("t", "options", "message"),
    [
        (["a", "b", "c"], {"positive": ["a", "bb"], "negative": "rest"}, "'bb' is not a value"),
        (["a", "b", "n/a"], {"positive": "a", "negative": "rest"}, "indeterminate="),
        (["a", "b", "c"], {"positive": "a", "negative": "b"}, r"'c' \(1 row\)"),
        (["a", "b", "b"], {"positive": "a", "negative": "a"}, "both as positive and as negative"),
        ([0, 1, 2], {"negative": "rest"}, "where to cut"),
        (["strong", "pos", "pos"], {"positive": "strong"}, "negative="),
    ],
)
def test_ambiguous_negative_label_raises_value_error(t, options, message):
    with pytest.raises(ValueError, match=message):
        count_columns({"t": t, "r": [1, 0, 1]}, **options)


def test_zero_one_column_among_grades_raises_value_error():
    data = {"a": 2 * T + np.arange(len(T)) % 2, "b": T, "r": R}
    with pytest.raises(ValueError, match="1 is negative in 'a'"):
        tabulate_formula("a + b ~ r", data, positive=[2, 3], negative="rest")


def test_error_suggests_dropping_rarest_label():
    t = np.append(np.where(T, "C", "I")[:-1], "N")
    with pytest.raises(ValueError) as error:
        count_columns({"t": t, "r": R}, positive="C")
    assert "'C' (50 rows), 'I' (67 rows), 'N' (1 row)" in str(error.value)
    assert "indeterminate={'N': 'drop'}" in str(error.value)


@pytest.mark.parametrize("name", ["n", "Freq", "freq", "count"])
@pytest.mark.parametrize("convert", [pd.DataFrame, *ENGINES.values()])
def test_frequency_table_requires_freq_weights(convert, name):
    patterns = pd.DataFrame({"t": [1, 1, 0, 0], "r": [1, 0, 1, 0], name: COUNTS})
    patterns["percent"] = patterns[name] / 1.18
    with pytest.raises(ValueError, match=f"freq_weights='{name}'.*drop '{name}'"):
        count_columns(convert(patterns))
    assert count_columns(convert(patterns), freq_weights=name) == COUNTS


def test_unrelated_count_column_is_ignored(make_frame):
    assert (
        count_columns(make_frame(t=T, id=np.arange(len(T)), count=np.arange(len(T)) % 7)) == COUNTS
    )


@pytest.mark.parametrize("name", ["Total", " TOTAL ", "Overall"])
def test_total_row_is_excluded_with_warning(name):
    frame = pd.DataFrame({"study": ["a", "b", name], "se": [0.9, 0.8, None]})
    frame = frame.assign(tp=[5, 6, 11], fp=[1, 2, 3], fn=[1, 1, 2], tn=[9, 8, 17])
    with pytest.warns(DilstatWarning, match="Set aside as a total"):
        model = DilationModel.from_studies(frame, {"sensitivity": "se", "specificity": 1})
    assert list(model.counts.index) == ["a", "b"]


def test_threshold_outside_score_range_raises_value_error(make_frame):
    with pytest.raises(ValueError, match="No threshold lies within the scores"):
        count_by_threshold(make_frame(x=np.where(T, 0.7, 0.1)), 20)


def test_nan_in_an_arrow_backed_column_is_missing():
    x = pd.arrays.ArrowExtensionArray(pa.array(np.where(LAST_EIGHT, np.nan, T)))
    data = pd.DataFrame({"x": x, "t": T, "r": R})
    assert count_term("I(x > 0.5)", data) == count_columns(data, cluster="x") == (40, 10, 8, 52)
    with pytest.warns(DilstatWarning, match="missing in 8 rows"):
        assert list(tabulate_formula("t ~ r | x", data)) == [0, 1]


def test_zero_over_zero_is_missing(make_frame):
    actual = tabulate_formula("I(a / b > 0.5) ~ r", make_frame(a=T, b=1 - LAST_EIGHT))[()]
    assert (actual.sample.counts, actual.metadata.missing_count) == ((40, 10, 8, 52), 8)


@pytest.mark.parametrize(
    "encode",
    [
        lambda x: x == 1,
        lambda x: np.where(x, "yes", "no"),
        lambda x: pd.Series(x == 1, dtype=object),
    ],
)
def test_binary_columns_support_sums_and_logic(make_frame, encode):
    data = make_frame(a=encode(T), b=encode(T | R), never=encode(0 * T))
    assert count_term("I(a + b >= 2)", data) == count_term("I(a | never)", data) == COUNTS


def test_codes_in_logic_follow_the_label_rule(make_frame):
    data = make_frame(a=T + 1, b=(T & R) + 1)
    with pytest.raises(ValueError, match="positive="):
        count_term("I(a | b)", data)
    assert count_term("I(a | b)", data, positive=2) == COUNTS


def test_none_among_booleans_in_dask():
    frame = pd.DataFrame({"a": np.where(LAST_EIGHT, None, T == 1), "b": False, "r": R})
    assert count_term("I(a | b)", dd.from_pandas(frame, npartitions=2)) == (40, 10, 8, 52)


def test_ties_and_interval_endpoints_compare_exactly(make_frame):
    data = make_frame(
        x=[Decimal("0.3") if t else Decimal("0.1") for t in T],
        single=np.where(T, 0.7, 0.1).astype("float32"),
        k=np.where(T, 1, [0, 3] * 59),
        gap=pd.Series(0 * T, dtype="Int64").mask(T == 1),
    )
    assert count_by_threshold(data, [0.3])[0.3] == COUNTS
    for term in (
        "single >= 0.7",
        "x >= 0.3",
        "k.between(0, 3, 'neither')",
        "gap.fillna(0.5) > 0.2",
    ):
        assert count_term(f"I({term})", data) == COUNTS


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, duckdb.from_df])
def test_ordered_categories_compare_and_sort_by_rank(convert):
    x = pd.Categorical(np.where(T, ["mid", "high"] * 59, "low"), ["low", "mid", "high"], True)
    data = convert(pd.DataFrame({"x": x, "k": pd.Categorical(2 + 8 * T), "r": R}))
    assert count_term('I(x >= "mid")', data) == COUNTS
    assert list(tabulate_formula("r ~ r | x", data)) == ["low", "mid", "high"]
    assert list(tabulate_formula("r ~ r | k", data)) == [2, 10]


@pytest.mark.parametrize(("label", "direction"), [("Undetermined", "<"), ("<0.5", ">=")])
def test_text_in_score_column_requires_indeterminate(make_frame, label, direction):
    data, threshold = make_frame(x=np.where(T, "24.5", label)), 35 if direction == "<" else 1
    with pytest.raises(ValueError, match=f"indeterminate={{'{label}': <value>}}") as error:
        count_by_threshold(data, [threshold], direction=direction)
    assert "blank" not in str(error.value)
    options = {"indeterminate": {label: "negative"}}
    assert (
        count_by_threshold(data, [threshold], direction=direction, **options)[threshold] == COUNTS
    )
    assert count_term(f"I(x {direction} {threshold})", data, **options) == COUNTS
    for reversed_term in ("I(~(x >= 35))", "I(1 - (x >= 35))", "I((x >= 35) == False)"):
        assert count_term(reversed_term, data, **options) == COUNTS
        with pytest.raises(ValueError, match="negates"):
            count_term(f"I({reversed_term} & r)", data, **options)


@pytest.mark.parametrize(
    "headers",
    [
        ["True Positive (TP)", "False Positive (FP)", "False Negative (FN)", "True Negative (TN)"],
        ["tpos", "fpos", "fneg", "tneg"],
        ["True.Positive..TP.", "FP (n)", "n_fn", "true_neg"],
    ],
)
def test_count_column_headers_are_recognized(headers):
    frame = pd.DataFrame(
        [[0.8, 34, *COUNTS]], columns=["Sensitivity (TP/(TP+FN))", "TP (%)", *headers]
    )
    assert tuple(DilationModel.from_studies(frame, S).counts.iloc[0]) == COUNTS
    with pytest.raises(ValueError, match="0 for tn. Name its column with tn="):
        DilationModel.from_studies(frame.rename(columns={headers[3]: "TNx"}), S)


def test_studies_are_keyed_by_distinguishing_column():
    frame = pd.DataFrame(
        {"Test": "CT", "StudyID": ["Ai", "Mei"], "TP": 1, "FP": 2, "FN": 3, "TN": 4}
    )
    assert list(DilationModel.from_studies(frame, S).counts.index) == ["Ai", "Mei"]
    results = DilationModel.from_studies(frame, S, study=["StudyID", "Test"]).fit()
    assert (list(results), results.key_names) == (
        [("Ai", "CT"), ("Mei", "CT")],
        ("StudyID", "Test"),
    )


@pytest.mark.parametrize(
    ("columns", "cause"),
    [(["study;tp;fp;fn;tn"], "sep=';'"), (["Table 1", "Unnamed: 1", "Unnamed: 2"], "header=")],
)
@pytest.mark.parametrize("length", [2, 9])
def test_error_identifies_misparsed_csv(columns, cause, length):
    frame = pd.DataFrame("x", range(length), columns)
    for constructor in (DilationModel.from_studies, DilationModel):
        with pytest.raises(ValueError, match=cause):
            constructor(frame, S)


def test_score_matrix_must_have_one_column():
    def build_model(score):
        return DilationModel.from_scores(score, R, S, thresholds=[0.5])

    for score in (T[:, None], T[:, None].tolist(), pd.DataFrame({"p": T})):
        assert tuple(build_model(score).counts.iloc[0]) == COUNTS
    with pytest.raises(ValueError, match=r"\[:, <its index>\]"):
        build_model(np.c_[1 - T, T] / 2)


def test_bytes_are_decoded_as_text():
    frame = pd.DataFrame({"t": [b"Y" if t else b"N" for t in T], "g": b"north ", "r": R})
    for data in (frame, pl.from_pandas(frame), pa.table(frame), duckdb.from_df(frame)):
        assert tabulate_formula("t ~ r | g", data)["north"].sample.counts == COUNTS
        assert count_term("I(t == 'y')", data) == COUNTS


def test_stata_missing_values_are_missing(tmp_path):
    pd.DataFrame({"t": np.where(LAST_EIGHT, np.nan, T), "r": R}).to_stata(tmp_path / "a.dta")
    data = pd.read_stata(tmp_path / "a.dta", convert_missing=True)
    assert count_columns(data) == count_term("I(t > 0)", data) == (40, 10, 8, 52)
    assert count_columns(data, t="r", cluster="t") == (48, 0, 0, 62)


def test_options_accept_arrays_and_index_levels():
    labels = np.where(LAST_EIGHT, "b", "a").tolist()
    frame = pd.DataFrame({"t": T, "r": R}, pd.Index(labels, name="site"))
    for by in (labels, "site", ["site"], frame.index):
        assert tuple(DilationModel(frame, S, by=by).counts.loc["a"]) == (40, 10, 8, 52)
    assert list(tabulate_formula("t ~ r | site", frame, subset="site == 'b'")) == ["b"]
    assert tuple(DilationModel(t=T.tolist(), r=R, s=S).counts.iloc[0]) == COUNTS
    assert list(DilationModel(t=T, r=R, s=S, by=labels).counts.index) == ["a", "b"]


def test_integer_choices_match_float_column(make_frame):
    assert count_term("I(x in [1, 2])", make_frame(x=T * 2.0)) == COUNTS


@pytest.mark.parametrize("engine", ENGINES)
def test_function_call_in_query_engine_raises_value_error(engine):
    data = ENGINES[engine](pd.DataFrame({"x": T, "r": R}))
    with pytest.raises(ValueError, match=r"only pandas can compute np.log\(x\)"):
        count_term("I(np.log(x) > 0)", data)


def test_grouping_by_continuous_column_warns():
    age = np.linspace(1, 80, 1956).repeat(2)
    data = {"t": np.resize(T, len(age)), "r": np.resize(R, len(age)), "age": age}
    with pytest.warns(DilstatWarning, match=r"1,956 distinct.*bins.*I\(age // 10\)"):
        tabulate_formula("t ~ r | age", data)


@pytest.mark.parametrize("scale", [1e155, 1e-170, 1e307])
def test_table_is_invariant_to_weight_scale(make_frame, scale, assert_same):
    w = 1 + np.arange(len(T)) % 3
    assert_same(
        tabulate_columns(make_frame(t=T, w=w * scale), weights="w"),
        tabulate_columns(make_frame(t=T, w=w), weights="w"),
    )


@pytest.mark.parametrize("labels", [["A", "B"], ["Test+", "Test-"]])
def test_a_table_with_unnamed_axes_takes_a_layout(labels):
    table = pd.DataFrame([[40, 10], [8, 60]], labels, labels)
    assert (
        count_columns(table, layout="textbook")
        == count_columns(list(COUNTS), layout="textbook")
        == COUNTS
    )
    with pytest.raises(ValueError, match="does not fit the order"):
        count_columns(pd.crosstab(T, R), layout="textbook")
    assert count_columns(pd.crosstab(T, R, margins=True), layout="paper") == COUNTS


def test_ambiguous_sum_of_codes_raises_value_error(make_frame):
    data = make_frame(a=T + 1, b=(T | R) + 1)
    with pytest.raises(ValueError, match=r"as numbers or as votes.*\(a == <positive code>\)"):
        count_term("I(a + b >= 2)", data, positive=2)
    assert count_term("I(a + b >= 2)", data, positive={"a": 2, "b": 2}) == COUNTS
    assert count_term("I(a + b >= 4)", data) == COUNTS


@pytest.mark.parametrize(
    "term",
    [
        "np.where(ct >= 35, 'neg', 'pos')",
        "np.where(answer, 1, 0)",
        "np.logical_or(answer, answer)",
        "I(answer.add(answer) >= 2)",
        "I((flags & 4) > 0)",
        "I(note != '')",
        "I(note not in ['', None])",
        "I(answer & (answer not in []))",
        "I(day >= '2021/02/01')",
        "I(day >= 'Feb 1 2021')",
        "I(day - start > '3 days')",
        "I(month >= '2021-03')",
        "I(month == '2021-03')",
    ],
)
def test_common_pandas_idioms_are_supported(term):
    day = pd.Series(pd.to_datetime(np.where(T, "2021-03-01", "2021-01-02")))
    data = pd.DataFrame({"day": day, "month": day.dt.to_period("M"), "flags": 1 + 4 * T, "r": R})
    data = data.assign(
        start=day.min(), note=np.where(T, "seen", ""), answer=np.where(T, "yes", "no")
    )
    data["ct"] = np.where(T, "24.5", "Undetermined")
    options = {"indeterminate": {"Undetermined": "negative"}} if "ct" in term else {}
    assert count_term(term, data, **options) == COUNTS


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("I(result == 'pos')", {}, "'error'.*indeterminate="),
        ("I(level == 'Hihg')", {"subset": "r >= 0"}, "'Hihg' is not a value"),
        ("r", {"subset": "level != ['High']"}, "use 'in'"),
        ("r", {"subset": "r > 0 & r < 2"}, "parentheses"),
        ("grade + level", {"positive": [2, 3], "negative": "rest"}, "'High'.*'Low'"),
    ],
)
def test_invalid_expression_or_option_raises_value_error(term, options, message):
    data = {"result": np.where(LAST_EIGHT, "error", np.where(T, "pos", "neg")), "r": R}
    data |= {"level": np.where(T, "High", "Low"), "grade": 3 * T}
    with pytest.raises(ValueError, match=message):
        tabulate_formula(f"{term} ~ r", data, **options)


def test_pandas_aggregates_are_detected_as_frequency_tables():
    frame = pd.DataFrame({"t": T, "r": R})
    frequencies = frame.value_counts()
    for patterns in (
        frequencies.to_frame(),
        frequencies.reset_index().reindex(range(6)),
        frame.groupby(["t", "r"], as_index=False).size(),
        frame.groupby(["t", "r"]).size().reset_index(),
    ):
        with pytest.raises(ValueError, match="freq_weights="):
            tabulate_formula("t ~ r", patterns)
    with pytest.raises(ValueError, match="freq_weights="):
        count_columns(frequencies.reset_index(), subset="count > 0")


def test_total_rows_are_excluded_at_any_position():
    names = ["Overall", "a", "b", "Subtotal adults", "Total IgE", "* see the text"]
    frame = pd.DataFrame({"study": names, "tp": [11, 5, 6, 11, 2, None]}).assign(fp=0, fn=0, tn=0)
    for indices, expected in [([1, 2, 3, 4, 5], names[1:3] + names[4:]), ([0, 1, 2], names[1:3])]:
        with pytest.warns(DilstatWarning, match="Set aside"):
            assert list(DilationModel.from_studies(frame.loc[indices], S).counts.index) == expected
