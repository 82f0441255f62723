import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.contingency_tables import Table2x2

from dilstat.models.dilation import DilationModel
from tests.inputs.tables import S, count_columns, tabulate_columns

AI_COUNTS = (580, 308, 21, 105)
ROWS = pd.DataFrame(
    {"t": np.repeat([1, 1, 0, 0], AI_COUNTS), "r": np.repeat([1, 0, 1, 0], AI_COUNTS)}
)
TABLE = pd.crosstab(ROWS.t, ROWS.r)


def test_each_layout_gives_the_same_counts():
    assert count_columns([[105, 21], [308, 580]], layout="paper") == AI_COUNTS
    assert count_columns(np.array([[580.0, 308], [21, 105]]), layout="textbook") == AI_COUNTS
    assert count_columns(pd.DataFrame([[105, 308], [21, 580]]), layout="sklearn") == AI_COUNTS
    assert count_columns(Table2x2([[6, 0], [1, 8]]), layout="textbook") == (6, 0, 1, 8)


@pytest.mark.parametrize("container", [list, np.array, pd.DataFrame])
def test_array_without_layout_raises_value_error(container):
    with pytest.raises(ValueError, match=r"'textbook' +\[\[tp, fp\], \[fn, tn\]\]"):
        count_columns(container([[580, 308], [21, 105]]))


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.T,
        TABLE.iloc[::-1],
        TABLE.iloc[::-1, ::-1].T,
        TABLE.rename(index={0: "Neg", 1: "Pos"}).rename_axis(columns=None),
        pd.crosstab(ROWS.t, ROWS.r, margins=True),
        pd.crosstab(ROWS.r, ROWS.t, margins=True, margins_name="Gesamt"),
        pd.crosstab(ROWS.t, ROWS.r, margins=True).iloc[:2],
        pd.DataFrame([[105, 308], [21, 580]], ["r = 0", "r = 1"], ["t = 0", "t = 1"]),
        ROWS.value_counts(),
    ],
)
def test_crosstab_is_read_by_its_labels(table):
    assert count_columns(table) == AI_COUNTS


def test_label_options_apply_to_crosstab():
    table = pd.DataFrame([[5, 1], [2, 7], [3, 4]], ["pos", "neg", "void"], ["Poor", "Good"])
    table = table.rename_axis(index="ct", columns="pcr")
    actual = tabulate_columns(
        table.T, t="ct", r="pcr", positive="Poor", indeterminate={"void": "drop"}
    )
    assert (actual.sample.counts, actual.metadata.indeterminate_count) == ((5, 1, 2, 7), 7)
    assert (actual.metadata.index_name, actual.metadata.reference_name) == ("ct", "pcr")
    assert count_columns(TABLE.iloc[:, 1:]) == (580, 0, 21, 0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE.rename_axis(index="ct", columns="pcr"), {}, "t='ct', r='pcr'"),
        (pd.DataFrame([[1, 2], [3, 4]], ["+", "-"], ["+", "-"]), {}, "name its axes"),
        (pd.DataFrame({"a": ["x", "y", "x"], "b": ["x", "x", "y"]}), {}, "t= and r="),
        (TABLE / 1014, {}, "whole number"),
        (pd.crosstab(ROWS.t, ROWS.r, margins=True) + 1, {}, "margin 'All'"),
        (TABLE, {"layout": "paper"}, "read by their labels"),
        (TABLE, {"cluster": "site"}, "cluster needs a frame of rows"),
        ([[1, 2], [3, 4]], {"layout": "paper", "positive": 0}, "need labels"),
        ([[1, 2], [3, 4]], {"layout": "R"}, "layout='R'"),
        ([[1, 2], [3, -4]], {"layout": "paper"}, "tp must.*-4"),
        ([1, 2, 3, 4], {}, "from_counts"),
        (ROWS.iloc[:0], {}, "no rows"),
        (pd.concat([ROWS, ROWS.t], axis=1), {}, "2 columns named 't'"),
    ],
)
def test_ambiguous_or_invalid_table_raises_value_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        count_columns(data, **options)


@pytest.mark.parametrize("data", ["rows.csv", {"tp": 1, "fp": 2, "fn": 3, "tn": 4}, 3.5])
def test_unsupported_data_type_raises_type_error(data):
    with pytest.raises(TypeError, match="data"):
        count_columns(data)


@pytest.mark.parametrize("value", [-1, 2.5, np.nan, np.inf, 10**400, True, "3", None, pd.NA])
def test_invalid_count_error_names_the_cell(value):
    with pytest.raises(ValueError, match="fn must be a whole number.*got"):
        DilationModel.from_counts(tp=1, fp=1, fn=value, tn=1, s=S)


def test_counts_become_python_integers():
    actual = count_columns(np.full((2, 2), 2**31 - 1, np.int32), layout="paper")
    assert sum(actual) == 4 * (2**31 - 1)
