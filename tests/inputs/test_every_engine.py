"""Random frames and expressions give the counts of a plain row-by-row evaluation, in any engine."""

import math
import operator
import random
import re
import warnings
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from operator import itemgetter

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dilstat import DilationModel, DilstatWarning

ROW_COUNT = 24
GRADES = ["low", "mid", "high"]
ORDERED = pa.dictionary(pa.int8(), pa.string(), ordered=True)
# Each column's Arrow type, and the values that it draws from.
COLUMNS = {
    "small": (pa.int8(), [-100, -7, 0, 1, 2, 3, 100, None]),
    "unsigned": (pa.uint8(), [0, 1, 2, 3, 200]),
    "long": (pa.int64(), [-3, 0, 2, 7, None]),
    "double": (pa.float64(), [0.0, -0.0, 0.3, 0.5, 0.7, 2.0, -1.5, math.inf, math.nan, None]),
    "single": (pa.float32(), [0.0, 0.3, 0.7, 2.0, math.nan, None]),
    "decimal": (pa.decimal128(5, 2), [*map(Decimal, ["0.00", "0.30", "0.70", "3.00"]), None]),
    "typed": (pa.string(), ["0.3", " 0.70", "2", "3.0", "", None]),
    "coded": (pa.dictionary(pa.int8(), pa.int64()), [10, 2, 0, None]),
    "flag": (pa.bool_(), [True, False, None]),
    "required": (pa.bool_(), [True, False]),
    "bit": (pa.int32(), [0, 1, None]),
    "answer": (pa.string(), ["yes", "YES ", "no", "No", " ", None]),
    "result": (pa.string(), ["pos", "Positive", "neg", "invalid", None]),
    "cycle": (pa.string(), ["0.5", "3", "Undetermined", None]),
    "score": (pa.float64(), [0.3, 2.0, 3.0, 999.0, None]),
    "site": (pa.string(), ["north", "north ", "south", "east", "", None]),
    "grade": (ORDERED, [*GRADES, None]),
    "day": (pa.date32(), [date(2020, 1, 1), date(2021, 3, 1), date(2022, 1, 1), None]),
    "r": (pa.int64(), [0, 1]),
}
NUMERIC_COLUMNS = ["small", "unsigned", "long", "double", "single", "decimal", "typed", "coded"]
BOOLEAN_COLUMNS = ["flag", "required", "bit", "answer"]
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}


def to_arrow(rows):
    def build_array(name, arrow_type):
        values = [row[name] for row in rows]
        if not pa.types.is_dictionary(arrow_type):
            return pa.array(values, arrow_type)
        levels = [value for value in COLUMNS[name][1] if value is not None]
        codes = pa.array([None if v is None else levels.index(v) for v in values], pa.int8())
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=arrow_type.ordered)

    return pa.table(
        {name: build_array(name, arrow_type) for name, (arrow_type, _) in COLUMNS.items()}
    )


def to_polars(table):
    grade = pl.selectors.by_name("grade", require_all=False)
    return pl.from_arrow(table).with_columns(grade.cast(pl.String).cast(pl.Enum(GRADES)))


def to_duckdb(table):
    relation = duckdb.from_arrow(table)
    if "grade" not in table.column_names:
        return relation
    return relation.project("* replace (grade::enum('low', 'mid', 'high') as grade)")


def to_arrow_backed_pandas(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "nullable pandas": lambda table: table.to_pandas(
        types_mapper={pa.int8(): pd.Int8Dtype(), pa.bool_(): pd.BooleanDtype()}.get
    ),
    "Arrow-backed pandas": to_arrow_backed_pandas,
    "arrow": lambda table: pa.concat_tables([table[:9], table[9:]]),
    "polars": to_polars,
    "lazy polars": lambda table: to_polars(table).lazy(),
    "duckdb": to_duckdb,
    "dask": lambda table: dd.from_pandas(table.to_pandas(), npartitions=2),
    "Arrow-backed dask": lambda table: dd.from_pandas(to_arrow_backed_pandas(table), npartitions=2),
}


# The oracle. An expression is its text and a function of a row; None is missing.


def normalize_value(value):
    value = value.strip().lower() if isinstance(value, str) else value
    return None if value == "" or value != value else value


def to_boolean(value):
    return (
        None
        if normalize_value(value) is None
        else normalize_value(value) in (1, "yes", "pos", "positive")
    )


def make_null_propagating(function, *operands):
    def evaluate_row(row):
        values = [operand(row) for operand in operands]
        return None if None in values else normalize_value(function(*values))

    return evaluate_row


def divide(a, b):
    return a / b if b else math.nan if a == 0 else math.copysign(math.inf, a) * math.copysign(1, b)


def divide_and_floor(a, b):
    return math.nan if b == 0 else float(np.floor(a / b))


ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": divide}
ARITHMETIC |= {"//": divide_and_floor, "%": lambda a, b: a - b * divide_and_floor(a, b)}


def build_column_expression(name):
    def evaluate_row(row):
        value = normalize_value(row[name])
        return value if value is None else float(np.float32(value) if name == "single" else value)

    return name, evaluate_row


def draw_numeric_expression(rng, depth):
    choice = rng.random() if depth else 0
    if choice < 0.4:
        return build_column_expression(rng.choice(NUMERIC_COLUMNS))
    if choice < 0.5:
        (a, f), (b, g) = draw_condition(rng, 0), draw_condition(rng, 0)
        return f"({a} + {b})", make_null_propagating(operator.add, f, g)
    text, evaluate_row = draw_numeric_expression(rng, depth - 1)
    if choice < 0.6:
        filler = rng.choice([0.5, 2])
        return (
            f"{text}.fillna({filler})",
            lambda r: filler if evaluate_row(r) is None else evaluate_row(r),
        )
    if choice < 0.65:
        return f"abs({text})", make_null_propagating(abs, evaluate_row)
    symbol, constant = rng.choice(list(ARITHMETIC)), rng.choice([2, -3, 0.5, 100])
    # The sign of a computed zero is no concern here, so a divisor is a plain column.
    other, evaluate_other = (
        (constant, lambda _: constant) if choice < 0.8 else draw_numeric_expression(rng, 0)
    )
    return f"({text} {symbol} {other})", make_null_propagating(
        ARITHMETIC[symbol], evaluate_row, evaluate_other
    )


def draw_comparison(rng, depth):
    (text, evaluate_row), symbol = (
        draw_numeric_expression(rng, depth),
        rng.choice(list(COMPARISONS)),
    )
    threshold = rng.choice([0, 0.3, 0.5, 0.7, 2, 3])
    other, evaluate_other = (
        (threshold, lambda _: threshold) if rng.random() < 0.7 else draw_numeric_expression(rng, 0)
    )
    float_type = np.float32 if "single" in f"{text}{other}" else float
    form = rng.choice(["sign", "sign", "between", "in"] if other is threshold else ["sign"])
    if form == "in":
        return f"({text} in [2, {threshold}])", make_null_propagating(
            lambda x: float_type(x) in (2, float_type(threshold)), evaluate_row
        )
    if form == "between":
        is_between = make_null_propagating(
            lambda x: bool(float_type(threshold) < float_type(x) < 3), evaluate_row
        )
        return f"{text}.between({threshold}, 3, 'neither')", is_between
    compare = make_null_propagating(
        lambda a, b: bool(COMPARISONS[symbol](float_type(a), float_type(b))),
        evaluate_row,
        evaluate_other,
    )
    return f"({text} {symbol} {other})", compare


def draw_condition(rng, depth):
    choice = rng.random() * (1 if depth else 0.5)
    if choice < 0.2:
        name = rng.choice(BOOLEAN_COLUMNS)
        return name, lambda row: to_boolean(row[name])
    if choice < 0.3:
        return draw_comparison(rng, 0)
    if choice < 0.5:
        symbol, name = rng.choice(list(COMPARISONS)), rng.choice(list(COLUMNS))
        return rng.choice(
            [
                ("(site == 'north')", make_null_propagating(lambda x: x == "north", get_site)),
                (
                    "(site not in ['East', 'south'])",
                    make_null_propagating(lambda x: x == "north", get_site),
                ),
                ("(answer == 'Yes')", lambda row: to_boolean(row["answer"])),
                (
                    "(answer == flag)",
                    make_null_propagating(operator.eq, get_answer, lambda row: row["flag"]),
                ),
                (f"{name}.isna()", lambda row: normalize_value(row[name]) is None),
                (
                    f"(grade {symbol} 'mid')",
                    make_null_propagating(
                        lambda x: COMPARISONS[symbol](GRADES.index(x), 1), lambda row: row["grade"]
                    ),
                ),
                (
                    f"(day {symbol} '2021-03-01')",
                    make_null_propagating(
                        lambda x: COMPARISONS[symbol](x, date(2021, 3, 1)), lambda row: row["day"]
                    ),
                ),
            ]
        )
    if choice < 0.75:
        return draw_comparison(rng, depth)
    (a, f), (b, g) = draw_condition(rng, depth - 1), draw_condition(rng, depth - 1)
    if choice < 0.8:
        return f"(~{a})", make_null_propagating(operator.not_, f)
    dominant_value = choice < 0.9

    def evaluate_logical_operator(row):
        values = f(row), g(row)
        return (
            dominant_value
            if dominant_value in values
            else None
            if None in values
            else not dominant_value
        )

    return f"({a} {'|' if dominant_value else '&'} {b})", evaluate_logical_operator


def get_site(row):
    return normalize_value(row["site"])


def get_answer(row):
    return to_boolean(row["answer"])


def add_indeterminate_term(rng, text, evaluate_row):
    """Add a column that has an indeterminate label, with a random action for that label."""
    name, label, term, predicate = rng.choice(
        [
            ("result", "invalid", "(result == 'pos')", to_boolean),
            ("result", "invalid", "result", to_boolean),
            ("cycle", "Undetermined", "(cycle < 2)", lambda x: float(x) < 2),
            ("score", 999, "(score > 1)", lambda x: x > 1),
        ]
    )
    action = rng.choice(["drop", "positive", "negative"])

    def evaluate_vote(row):
        if row[name] == label and action == "drop":
            return None
        evaluate_term = make_null_propagating(
            lambda x: action == "positive" if row[name] == label else predicate(x), itemgetter(name)
        )
        return make_null_propagating(lambda a, b: a + b == 1, evaluate_term, evaluate_row)(row)

    return f"{term} + {text} == 1", evaluate_vote, {label: action}


@cache
def draw_case(seed):
    """Return random rows, a formula, its options, and the expected counts by group."""
    rng = random.Random(seed)
    rows = [{} for _ in range(ROW_COUNT)]
    for name, (_, values) in COLUMNS.items():
        drawn = values + rng.choices(values, k=ROW_COUNT - len(values))
        for row, value in zip(rows, rng.sample(drawn, ROW_COUNT), strict=True):
            row[name] = value
    (text, evaluate_test), options, is_in_subset = draw_condition(rng, 2), {}, lambda _: True
    if seed % 4 == 1:
        text, evaluate_test, options["indeterminate"] = add_indeterminate_term(
            rng, text, evaluate_test
        )
    elif seed % 4 == 2:
        options["subset"], is_in_subset = draw_condition(rng, 1)
    group, get_group_key = rng.choice(
        [
            ("site", get_site),
            ("grade", itemgetter("grade")),
            ("I(site.fillna('none'))", lambda row: get_site(row) or "none"),
            (
                "I(small // 3)",
                make_null_propagating(operator.floordiv, itemgetter("small"), lambda _: 3),
            ),
            ("I(long % -3)", make_null_propagating(operator.mod, itemgetter("long"), lambda _: -3)),
            *(build_column_expression(name) for name in ("long", "double", "coded")),
        ]
    )
    cells = {}
    with np.errstate(all="ignore"):
        for row in rows:
            if is_in_subset(row) and get_group_key(row) is not None:
                cells.setdefault(get_group_key(row), Counter())[evaluate_test(row), row["r"]] += 1
    order = GRADES.index if group == "grade" else None
    expected = {
        label: [cells[label][t, r] for t in (True, False) for r in (1, 0)]
        for label in sorted(cells, key=order)
    }
    return rows, f"I({text}) ~ r | {group}", options, expected


@cache
def build_case_table(seed):
    """Return the columns that the case refers to. Dask's planning time grows with their count."""
    rows, formula, options, _ = draw_case(seed)
    words = re.findall(r"\w+", f"{formula} {options.get('subset')}")
    return to_arrow(rows).select([name for name in COLUMNS if name in words])


# An eager polars frame is made lazy before its first query, so the two kinds share the seeds.
SEEDS = dict.fromkeys(FRAMES, range(120)) | {
    "polars": range(60),
    "lazy polars": range(60, 120),
    "dask": range(20),
    "Arrow-backed dask": range(20),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_counts_and_keys_match_row_by_row_oracle(kind):
    errors = []
    for seed in SEEDS[kind]:
        _, formula, options, expected = draw_case(seed)
        frame = FRAMES[kind](build_case_table(seed))
        with (
            warnings.catch_warnings(action="ignore", category=DilstatWarning),
            dask.config.set(scheduler="synchronous"),
        ):
            try:
                counts = DilationModel.from_formula(formula, frame, (1, 1), **options).counts
            except ValueError as error:
                if expected or "no rows" not in str(error):
                    errors.append((seed, formula, str(error)))
                continue
        actual = dict(zip(counts.index, counts.to_numpy().tolist(), strict=True))
        assert actual == expected, (seed, formula, options)
        # Only some kinds of frame keep the order of integer categories.
        assert list(actual) == list(expected) or formula.endswith("coded"), (seed, formula)
    assert errors == []


@pytest.mark.parametrize("kind", FRAMES)
def test_scores_of_every_dtype_give_weighted_counts(kind):
    rows = draw_case(0)[0]
    table, thresholds = to_arrow(rows), [0.3, 0.7, 2]
    for name in ["long", "double", "single", "decimal", "typed", "coded"]:
        frame = FRAMES[kind](table.select([name, "r", "unsigned"]))
        model = DilationModel.from_scores(
            name, "r", (1, 1), data=frame, thresholds=thresholds, freq_weights="unsigned"
        )
        scored_rows = [row for row in rows if normalize_value(row[name]) is not None]
        expected = [
            [
                sum(
                    x["unsigned"]
                    for x in scored_rows
                    if (float(x[name]) >= threshold, x["r"]) == (t, r)
                )
                for t in (True, False)
                for r in (1, 0)
            ]
            for threshold in thresholds
        ]
        assert model.counts.to_numpy().tolist() == expected, name


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(site > 'east')", "no order"),
        ("I(grade > 'top')", "not a category"),
        ("I(site == 'nort')", "'nort' is not a value of 'site'"),
        ("I(result == 'pos')", "'invalid'.*indeterminate="),
        ("I(cycle < 2)", "'Undetermined': <value>"),
        ("I(flag | small)", "'small' holds -100"),
        ("I(long // 0 > 1)", "divides by zero"),
        ("I(day > 5)", "date|must hold numbers"),
        ("I(long > 'a')", "needs a number"),
    ],
)
def test_invalid_expression_raises_same_error_in_every_engine(kind, term, message):
    frame = FRAMES[kind](to_arrow(draw_case(0)[0]))
    with pytest.raises(ValueError, match=message):
        DilationModel.from_formula(f"{term} ~ r", frame, (1, 1))


def test_naive_datetime_uses_column_time_zone():
    times = pd.to_datetime(["2021-02-28 23:30", "2021-03-01 00:30"]).tz_localize("Asia/Tokyo")
    frame = pd.DataFrame({"at": times, "r": [0, 1]})
    start = datetime(2021, 3, 1)  # noqa: F841
    for data in (frame, pl.from_pandas(frame), pa.table(frame)):
        actual = DilationModel.from_formula("I(at >= start) ~ r", data, (1, 1)).counts
        assert actual.to_numpy().tolist() == [[1, 0, 0, 1]]
