"""Count a 2 x 2 table for each group, and for each index test or threshold of a score."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dilstat.inputs.counting.levels import (
    OPPOSITE_DIRECTIONS,
    SCORED,
    UNSCORED,
    EncodedTest,
    Score,
    Thresholds,
    encode_test,
)
from dilstat.inputs.counting.rows import ColumnNames, EncodedRows, Key
from dilstat.inputs.frames.columns import RecodedScore, StateColumn
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import LabelEncoding
from dilstat.inputs.limits import check_table_count
from dilstat.inputs.text import normalize_value
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array
from dilstat.tables.axes import VERIFICATION_CLASS, VERIFIED_BY, State
from dilstat.tables.count_table import Axis
from dilstat.tables.missingness import find_classes_by_group
from dilstat.tables.sample import AnnotatedSample, KeyedTables
from dilstat.tables.two_by_two import TwoByTwoBuilder


def count_classifiers(
    tests: Iterable[tuple[EncodedRows, pd.Series | StateColumn]],
    names: ColumnNames,
    rule: LabelRule,
) -> KeyedTables:
    """Return the tables of each index test in `names`. `tests` yields one column at a time."""
    has_several = len(names.indexes) > 1
    tables: dict[Key, AnnotatedSample] = {}
    for name, (rows, column) in zip(names.indexes, tests, strict=True):
        check_table_count(len(names.indexes) * rows.group_count)
        test = column if isinstance(column, StateColumn) else rows.read_test(column, name, rule)
        for key, table in rows.count_two_by_two(test):
            tables[(name, *key) if has_several else key] = table
    rule.check_usage(names.indexes)
    key_names = ("classifier", *names.groups) if has_several else names.groups
    return KeyedTables(unpack_single_keys(tables), key_names)


def count_thresholds(
    rows: EncodedRows, levels: ArrayLike, thresholds: Thresholds, rule: LabelRule
) -> KeyedTables:
    """Return the tables of every threshold, from one pass over the rows.

    `levels` has shape (records,), and comes from `thresholds`.
    """
    name, direction = rows.names.indexes[0], thresholds.direction
    values = sorted(thresholds.values.tolist(), key=lambda x: thresholds.ranks.get(x, x))
    rule.check_usage()
    check_table_count(len(values) * rows.group_count)
    all_levels = np.arange(SCORED + len(values) + 1)
    table = rows.count_table(index=Axis(np.asarray(levels, np.int16), all_levels))
    level_counts = table.compute_margin("index")
    rule.check_missing(name, level_counts[UNSCORED.index(State.MISSING)])
    tables, class_counts, view = {}, set(), TwoByTwoBuilder(table, rows.whole)
    for index, value in enumerate(values):
        is_positive = (all_levels[SCORED:] > SCORED + index) == direction.startswith(">")
        states = np.append(UNSCORED, is_positive)
        observed = states[(states < State.ZERO_WEIGHT) & (level_counts > 0)]
        class_counts.add(len(np.unique(observed % 2)))
        text = normalize_value(value)
        labels = f"{direction} {text}", f"{OPPOSITE_DIRECTIONS[direction]} {text}"
        metadata = rows.build_metadata(name, LabelEncoding((), *labels))
        for key, annotated in view.iter_samples(metadata, states):
            tables[(value, *key)] = annotated
    if class_counts == {1}:
        code = choose_by_language("np.linspace(low, high, 20)", r="seq(low, high, length.out = 20)")
        raise ValueError(
            f"No threshold lies within the scores: at each, {name!r} gives every row the same "
            "result. thresholds are the cut-offs themselves, not their number; for 20 of them, "
            f"pass {code}."
        )
    return KeyedTables(unpack_single_keys(tables), ("threshold", *rows.names.groups))


def unpack_single_keys[T](tables: Mapping[Key, T]) -> dict[Hashable, T]:
    """Return `tables` with a scalar in place of each key of length 1. Raise if it is empty."""
    if not tables:
        raise ValueError("data has no rows that belong to a group: a grouping column is blank.")
    return {key[0] if len(key) == 1 else key: table for key, table in tables.items()}


def count_partly_verified_classifiers(
    rows: EncodedRows, columns: Sequence[pd.Series], rule: LabelRule
) -> KeyedTables:
    """Return `count_classifiers`, with verification classes from all the tests' joint results."""
    tests = read_tests(rows, columns, rule)
    rows = _add_verification_classes(rows, list(map(encode_test, tests)))
    return count_classifiers(((rows, test) for test in tests), rows.names, rule)


def count_partly_verified_thresholds(
    rows: EncodedRows, column: pd.Series | RecodedScore, thresholds: Thresholds, rule: LabelRule
) -> KeyedTables:
    """Return `count_thresholds`, with verification classes from the score's own values."""
    name = rows.names.indexes[0]
    score = Score.read(column, name, rule, thresholds.direction)
    column = column.column if isinstance(column, RecodedScore) else column
    levels = thresholds.compute_column_levels(column, name, rule)
    if score.statuses is not None:
        levels = np.where(score.statuses < SCORED, score.statuses, levels)
    rows = _add_verification_classes(rows, [score.encode()])
    return count_thresholds(rows, levels, thresholds, rule)


def read_tests(
    rows: EncodedRows, columns: Sequence[pd.Series], rule: LabelRule
) -> list[StateColumn]:
    """Return the states of each binary index test, whose `columns` follow `rows.names`."""
    pairs = zip(columns, rows.names.indexes, strict=True)
    return [rows.read_test(column, name, rule) for column, name in pairs]


def assign_verification_classes(rows: EncodedRows, tests: Sequence[EncodedTest]) -> Array:
    """Return each record's code on the axis VERIFICATION_CLASS: from 1, or 0 for no class."""
    states = rows.reference.states
    return 1 + find_classes_by_group(
        {test.name: test.levels[test.codes] for test in tests},
        states,
        rows.amounts["count"],
        rows.partition.get_record_codes("group", len(states)),
        rows.partition.get_record_codes(VERIFIED_BY, len(states)),
    )


def _add_verification_classes(rows: EncodedRows, tests: Sequence[EncodedTest]) -> EncodedRows:
    """Return `rows` with each block split by the verification classes that `tests` define."""
    classes = assign_verification_classes(rows, tests)
    axis = Axis(classes, range(classes.max() + 1))
    return replace(rows, partition=rows.partition.add_axis(VERIFICATION_CLASS, axis))
