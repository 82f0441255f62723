import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel
from dilstat.inputs.labels.rule import LabelRule
from dilstat.tables.axes import State
from tests.inputs.tables import count_columns, tabulate_columns, tabulate_formula

T = np.repeat([1, 1, 0, 0], [4, 3, 2, 1])
R = np.repeat([1, 0, 1, 0], [4, 3, 2, 1])


@pytest.mark.parametrize(
    "dtype",
    [
        *("int8", "uint16", "int64", "float32", "float64", "bool", "boolean", "Int8", "Float64"),
        *("object", "str", "string", "bool[pyarrow]", "int32[pyarrow]", "string[pyarrow]"),
        pd.CategoricalDtype([0, 1]),
        pd.CategoricalDtype([1, 0]),
        pd.CategoricalDtype([9, 1, 0]),
        pd.SparseDtype(int),
    ],
    ids=str,
)
def test_every_dtype_gives_the_same_table(dtype):
    frame = pd.DataFrame({"t": T, "r": R}).astype(dtype)
    assert count_columns(frame) == (4, 3, 2, 1)
    assert count_columns(frame, positive=0) == (1, 2, 3, 4)


@pytest.mark.parametrize("dtype", ["float", "boolean", "Int8", "bool[pyarrow]", "category", "O"])
def test_every_dtype_keeps_its_missing_values(dtype):
    frame = pd.DataFrame({"t": pd.array([True, False, None, True]), "r": [1, 0, 1, 0]})
    table = tabulate_columns(frame.astype({"t": dtype}))
    assert (table.sample.counts, table.metadata.missing_count) == ((1, 1, 0, 1), 1)


def test_standard_words_ignore_case_and_whitespace():
    positives = [" Positive", "POS", "yes", "TRUE", "+", "1", "1.0", "Detected\u00a0", True]
    negatives = ["neg", "Not  detected", "NO", "false", "-", "0", "Non-reactive"]
    table = tabulate_columns({"t": [*positives, *negatives, "", "  ", None], "r": [1] * 19})
    assert (table.sample.counts, table.metadata.missing_count) == ((9, 0, 7, 0), 3)
    assert (
        tabulate_columns({"t": [" Positive", "neg"], "r": [1, 0]}).metadata.index_positive
        == "Positive"
    )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["Good", "Poor", "Poor"], {}, r"'Good' \(1 row\), 'Poor' \(2 rows\).*positive="),
        ([1, 2, 2], {}, r"1 \(1 row\), 2 \(2 rows\).*positive="),
        ([-1, 1, 1], {}, "positive="),
        (["not positive", "positive"], {}, "positive="),
        (["pos", "neg", "invalid", "invalid"], {}, r"'invalid' \(2 rows\).*indeterminate="),
        ([0, 1, 9], {}, r"9 \(1 row\).*indeterminate="),
        ([0, 1, 256], {}, r"256 \(1 row\).*indeterminate="),
        ([0, 1, 9], {"positive": 1}, r"9 \(1 row\).*indeterminate="),
        (["Good", "Poor", "?"], {"positive": "Poor"}, r"'\?' \(1 row\).*indeterminate="),
        (["a", "c", "b"], {"positive": "a"}, r"indeterminate=\{'b': 'drop'\}"),
        (["yes", "no", "-"], {}, r"'-' \(1 row\).*indeterminate="),
        (["Good", "Poor"], {"positive": "Por"}, "'Por' is not among"),
        ([0, 1], {"positive": "Poor"}, "'Poor' is not a value of any"),
        ([1, 1], {"positive": 2}, "label for each column"),
        (["yes", "no"], {"positive": "no"}, "unclear.*'r'"),
        ([0, 1], {"positive": {"x": 1}}, "'x'"),
        ([0, 1], {"positive": [[0, 1]]}, "a label or several"),
        ([0, 1], {"indeterminate": {9: "skip"}}, "indeterminate must map"),
        ([0, 1], {"indeterminate": "drop"}, "indeterminate must map"),
        ([0, 1], {"missing": "none"}, "missing must be.*'none'"),
        ([0, 1, None], {"missing": "raise"}, "'t' is missing in 1 row"),
        (np.linspace(0, 1, 50), {}, "from_scores"),
        (np.linspace(0, 1, 5000), {}, "over 1,000 distinct.*from_scores"),
    ],
)
def test_ambiguous_labels_raise_value_error(values, options, message):
    with pytest.raises(ValueError, match=message):
        tabulate_columns({"t": values, "r": np.arange(len(values)) % 2}, **options)


def test_shared_positive_label_applies_only_to_nonstandard_columns():
    assert count_columns({"t": T + 1, "r": R + 1}, positive=2) == (4, 3, 2, 1)
    frame = {"t": T, "r": np.where(R, "Poor", "Good")}
    assert count_columns(frame, positive=" poor") == (4, 3, 2, 1)
    assert count_columns(frame, positive={"t": 0, "r": "Poor"}) == (2, 1, 4, 3)
    assert count_columns({"t": [1, 1], "r": [1, 2]}, positive={"t": 2, "r": 2}) == (0, 0, 1, 1)


def test_shared_positive_label_does_not_reverse_a_condition():
    tables = tabulate_formula("I(t > 0.5) ~ r", {"t": T, "r": 1 - R}, positive=0)
    assert tables[()].sample.counts == (4, 3, 2, 1)


@pytest.mark.parametrize(
    ("action", "expected", "dropped", "recoded"),
    [
        ("drop", (1, 0, 0, 1), 2, 0),
        ("positive", (2, 1, 0, 1), 0, 2),
        ("negative", (1, 0, 1, 2), 0, 2),
    ],
)
def test_indeterminate_action_sets_counts_and_metadata(action, expected, dropped, recoded):
    frame = {"t": ["pos", "neg", "Invalid", "invalid ", "invalid"], "r": [1, 0, 1, 0, None]}
    table = tabulate_columns(frame, indeterminate={"invalid": action})
    assert table.sample.counts == expected
    origin = table.metadata
    assert (origin.indeterminate_count, origin.recoded_count, origin.missing_count) == (
        dropped,
        recoded,
        1,
    )


def test_labels_first_seen_in_the_last_chunk_are_counted():
    t = np.tile([0.0, 1.0], 100_000)
    t[-3:] = np.nan, 9, 9
    table = tabulate_columns({"t": t, "r": np.ones(len(t), bool)}, indeterminate={9: "drop"})
    assert table.sample.counts == (99_998, 0, 99_999, 0)
    assert (table.metadata.missing_count, table.metadata.indeterminate_count) == (1, 2)


def test_label_rule_ignores_values_with_zero_count():
    encoding = LabelRule("b").read("x", ["a", "b", None, "unused"], [5, 3, 1, 0])
    assert encoding.states[:3] == (State.NEGATIVE, State.POSITIVE, State.MISSING)
    assert encoding.positive == "b"


@pytest.mark.parametrize("word", ["invalid", " N/A"])
def test_indeterminate_word_is_not_inferred_as_negative(word):
    frame = pd.DataFrame({"t": ["pos", "pos", word], "r": [1, 0, 0]})
    with pytest.raises(ValueError, match="indeterminate="):
        DilationModel(frame, s=(1, 0.9), positive="pos")
