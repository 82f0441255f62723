"""Encode the reference, group and design columns, against which any index test is then counted.

A record is one row of the data or several identical rows, so raw and aggregated data share this
code. A block is a distinct combination of group, stratum, cluster and verification covariates.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.frames.columns import (
    RecodedScore,
    StateColumn,
    compute_weight_scale,
    read_keys,
    read_states,
    read_weights,
)
from dilstat.inputs.labels.column import wrap_reference_errors
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import LabelEncoding
from dilstat.inputs.limits import MAX_TABLES, check_limit, check_table_count
from dilstat.inputs.text import format_row_count, normalize_value
from dilstat.messages.errors import warn_user
from dilstat.messages.language import choose_by_language, format_formula_term
from dilstat.numerics.arrays import Array
from dilstat.tables.axes import (
    CLUSTER,
    FREQUENCY,
    NO_REFERENCE,
    ROLES,
    ROW_TYPE,
    S_BY,
    STATES,
    STRATUM,
    VERIFICATION_CLASS,
    VERIFIED_BY,
    WEIGHT,
    State,
)
from dilstat.tables.count_table import Axis, CountTable, SampleMetadata
from dilstat.tables.sample import AnnotatedSample, TableMetadata
from dilstat.tables.two_by_two import TwoByTwoBuilder

Key = tuple[Hashable, ...]
MARKS_SUFFIX = " marks"  # follows a score's name in the column for the marks of a RecodedScore
# A numeric grouping column with more levels, and fewer rows per level, may be continuous.
_MAX_NUMERIC_GROUPS = 30
_MIN_MEAN_GROUP_SIZE = 10


@dataclass(frozen=True)
class ColumnNames:
    """The user's name for each column."""

    indexes: tuple[str, ...] = ("t",)
    reference: str = "r"
    groups: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)  # by the role's option
    verified_by: tuple[str, ...] = ()
    computed: frozenset[str] = field(default_factory=frozenset)  # expressions, not columns
    has_classes: bool = False  # as in `Request`


@dataclass(frozen=True)
class Partition:
    """The assignment of records to blocks, which are numbered in the order of their axes."""

    codes: Array | None  # each record's block, or None if there is only one
    axes: Mapping[str, Axis]  # each block's level on the axis "group" and on each design axis

    def add_axis(self, name: str, axis: Axis) -> Partition:
        """Return the partition with each block split by `axis`, which has a code per record."""
        codes, parents, children = _combine_codes(self.codes, axis.codes)
        axes = {key: Axis(old.codes[parents], old.levels) for key, old in self.axes.items()}
        return Partition(codes, axes | {name: Axis(children, axis.levels)})

    def get_record_codes(self, name: str, record_count: int) -> Array:
        """Return each record's code on the axis `name`, or zeros if there is no such axis."""
        if self.codes is None or name not in self.axes:
            return np.zeros(record_count, int)
        return np.asarray(self.axes[name].codes[self.codes])


@dataclass(frozen=True, kw_only=True)
class EncodedRows:
    """Every column but the index tests, encoded for counting."""

    names: ColumnNames
    reference: StateColumn  # UNPLACED where a design column is missing
    partition: Partition
    amounts: Mapping[str, Array | None]  # as in CountedTable; a "count" of None is 1 per record
    whole: SampleMetadata
    level_orders: Mapping[str, str]  # by column; the label rule adds to it as it reads each test
    reference_labels: pd.Series | None = None  # if they are classes; `reference` is then POSITIVE

    @property
    def group_count(self) -> int:
        return sum(key is not None for key in self.partition.axes["group"].levels)

    @property
    def is_simple(self) -> bool:
        """Whether there is one block, and no frequencies, weights or other design columns."""
        return self.partition.codes is None and not self.names.roles

    @property
    def has_unverified(self) -> bool:
        """Whether some rows lack a reference result, and will be adjusted for."""
        return self.whole.adjusts_missing and bool((self.reference.states == State.MISSING).any())

    def read_test(self, column: pd.Series, name: str, rule: LabelRule) -> StateColumn:
        """Return the state of the binary test `name` in each record."""
        is_computed = name in self.names.computed
        return read_states(column, name, rule, self.amounts["count"], is_computed=is_computed)

    def count_table(self, **tests: Axis) -> CountTable:
        """Return the table with the partition's axes, then "reference", then those of `tests`."""
        axes = {"reference": _build_state_axis(self.reference.states), **tests}
        if self.partition.codes is None:
            table = CountTable.from_rows(axes, self.amounts)
            group = Axis(np.zeros_like(table.axes["reference"].codes), [()])
            return CountTable({"group": group, **table.axes}, table.sums)
        blocks = Axis(self.partition.codes, range(len(self.partition.axes["group"].codes)))
        table = CountTable.from_rows({"block": blocks, **axes}, self.amounts)
        return table.replace_axis("block", **self.partition.axes)

    def count_two_by_two(self, test: StateColumn) -> Iterator[tuple[Key, AnnotatedSample]]:
        """Return each group's key and its 2 x 2 table of `test` against the reference."""
        if test.binary and self.is_simple:
            table = self._bit_counter.count_table(test.states)
        else:
            table = self.count_table(index=_build_state_axis(test.states))
        return TwoByTwoBuilder(table, self.whole).iter_samples(
            self.build_metadata(test.name, test.reading)
        )

    def build_metadata(self, name: str, encoding: LabelEncoding) -> TableMetadata:
        """Return the column names and class labels to report with the index test `name`."""
        names, verified_by = self.names, self.names.verified_by
        if VERIFICATION_CLASS in self.partition.axes:
            first, *others = names.indexes
            verified_by += ("the other tests' results" if others else f"bands of {first}",)
        return TableMetadata(
            level_orders=tuple(
                f"{column}: {order}"
                for column, order in self.level_orders.items()
                if re.search(rf"(?<!\w){re.escape(column)}(?!\w)", f"{name} {names.reference}")
            ),
            index_name=name,
            index_positive=encoding.positive,
            index_negative=encoding.negative,
            reference_name=names.reference,
            reference_positive=self.reference.reading.positive,
            reference_negative=self.reference.reading.negative,
            verified_by=verified_by,
            role_columns={
                r.option: n for r in ROLES if r.title and (n := names.roles.get(r.option))
            },
        )

    @cached_property
    def _bit_counter(self) -> _BitCounter:
        return _BitCounter(self.reference)


def _build_state_axis(states: Array) -> Axis:
    """Return an axis over `states` whose levels end at the highest state that occurs."""
    return Axis(states, STATES[: states.max() + 1])


class _BitCounter:
    """Counts binary tests against one reference on packed bits, reading each column once."""

    def __init__(self, reference: StateColumn) -> None:
        if reference.binary:
            masks = {State.POSITIVE: _pack_bits(reference.states)}
        else:
            masks = {state: _pack_bits(reference.states == state.value) for state in STATES[1:]}
        # The mask and row count of each state that occurs. NEGATIVE is counted by subtraction.
        self._masks = {
            state: (mask, total) for state, mask in masks.items() if (total := _count_bits(mask))
        }

    def count_table(self, results: Array) -> CountTable:
        """Return the table of a test whose `results` are bytes that are all 0 or 1."""
        bits = _pack_bits(results)
        positives = _count_bits(bits)
        pairs = [[len(results) - positives, positives]]
        for mask, total in self._masks.values():
            positives = _count_bits(bits & mask)
            pairs.append([total - positives, positives])
        counts = np.array(pairs, float)
        counts[0] -= counts[1:].sum(0)
        axes = {
            "group": Axis(np.zeros(counts.size, int), [()]),
            "reference": Axis(np.repeat([State.NEGATIVE, *self._masks], 2), STATES),
            "index": Axis(np.arange(counts.size) % 2, STATES),
        }
        return CountTable(axes, {"count": counts.ravel()})


def _pack_bits(flags: Array) -> Array:
    """Pack bytes that are 0 or 1 into the bits of a zero-padded uint64 array."""
    packed = np.packbits(flags.view(np.bool_), bitorder="little")  # twice as fast as "big"
    packed.resize(-(-len(packed) // 8) * 8, refcheck=False)
    return packed.view(np.uint64)


def _count_bits(words: Array) -> int:
    """Return the number of set bits in a uint64 array."""
    return int(np.bitwise_count(words).sum(dtype=np.min_scalar_type(64 * len(words))))


def read_rows(
    columns: Mapping[str, pd.Series], names: ColumnNames, rule: LabelRule, whole: SampleMetadata
) -> EncodedRows:
    """Encode the columns "r", "group0", ..., "verified0", ... and each role's, by its option.

    Aggregated records have a "count" in place of frequencies, and the sums of the weights' powers
    in "weights", "squares" and "cubes". "unplaced" may mask those that lack a design value.
    """
    missing_masks: list[tuple[str, Array]] = []  # with the name of each design column
    counts = weights = None
    if (frequencies := columns.get("count", columns.get(FREQUENCY.option))) is not None:
        name = names.roles.get(FREQUENCY.option, "count")
        counts = read_weights(frequencies, name, is_frequency=True)
        missing_masks.append((name, np.isnan(counts)))
        counts = np.nan_to_num(counts, nan=1)
    amounts = {"count": counts}
    is_computed = names.reference in names.computed
    if names.reference == NO_REFERENCE:
        negatives = np.zeros(len(columns["r"]), np.uint8)
        reference = StateColumn(NO_REFERENCE, negatives, False, LabelEncoding((), None, None))
    elif names.has_classes:
        positives = np.ones(len(columns["r"]), np.uint8)
        reference = StateColumn(names.reference, positives, False, LabelEncoding((), None, None))
    else:
        with wrap_reference_errors(names.reference):
            reference = read_states(
                columns["r"], names.reference, rule, counts, is_computed=is_computed
            )
    if WEIGHT.option in names.roles:
        weights = read_weights(
            columns[WEIGHT.option], names.roles[WEIGHT.option], is_frequency=False
        )
        missing_masks.append((names.roles[WEIGHT.option], np.isnan(weights)))
        amounts |= _compute_weight_sums(weights, counts, columns)

    partition = _read_groups(columns, names, rule, counts)
    for role in ROLES:
        if role.option in names.roles and not role.is_weight:
            codes, labels = read_keys(columns[role.option], names.roles[role.option])
            missing_masks.append((names.roles[role.option], codes < 0))
            levels: Sequence[object] = range(len(labels) + 1)
            if role is not CLUSTER:  # clusters need no labels, and there may be millions
                levels = [None, *map(normalize_value, labels)]
            partition = partition.add_axis(role.option, Axis(codes := codes + 1, levels))
            del codes  # lowers the peak memory
    if (s_by := names.roles.get(S_BY.option)) and rule.missing == "adjust":
        if blank_count := _count_rows(dict(missing_masks)[s_by], counts):
            raise ValueError(
                f"s_by ({s_by!r}) is missing in {format_row_count(blank_count)}. Fill in the "
                "reference that each row had or would have had, or pass missing='drop'."
            )
        # An incomplete row must be matched to complete rows that have the same reference.
        columns = {**columns, f"verified{len(names.verified_by)}": columns[S_BY.option]}
        names = replace(names, verified_by=(*names.verified_by, s_by))
    if names.verified_by:
        partition = partition.add_axis(VERIFIED_BY, _read_verified_by(columns, names))
    for name in VERIFICATION_CLASS, ROW_TYPE:
        if name in columns:
            codes = np.asarray(columns[name], int)
            partition = partition.add_axis(name, Axis(codes, np.arange(codes.max() + 1)))

    if missing_masks:
        states = reference.states.copy()
        if weights is not None and (has_zero_weight := weights == 0).any():
            states[has_zero_weight & (states == State.MISSING)] = State.MISSING_DESIGN
            states[has_zero_weight & (states < State.ZERO_WEIGHT)] = State.ZERO_WEIGHT
        for name, mask in missing_masks:
            rule.check_missing(name, _count_rows(mask, counts))
            states[mask] = State.MISSING_DESIGN
        if "unplaced" in columns:
            states[np.asarray(columns["unplaced"], bool)] = State.MISSING_DESIGN
        reference = replace(reference, states=states, binary=False)
    return EncodedRows(
        names=names,
        reference=reference,
        partition=partition,
        amounts=amounts,
        whole=replace(whole, adjusts_missing=rule.missing == "adjust"),
        level_orders=rule.level_orders,
        reference_labels=columns["r"] if names.has_classes else None,
    )


def read_totals(
    totals: Iterable[Mapping[str, Any]],
    names: ColumnNames,
    rule: LabelRule,
    whole: SampleMetadata | None = None,
) -> Iterator[tuple[EncodedRows, pd.Series]]:
    """Yield the rows and the test's column from the aggregated records of each index test.

    Each item of `totals` has the columns of `read_rows` and "t", with a record for each
    combination of labels. Rows whose weight is zero or missing need separate records.
    """
    for records in totals:
        columns = _to_series(records)
        yield read_rows(columns, names, rule, whole or SampleMetadata()), columns["t"]


def read_joint_totals(
    records: Mapping[str, Any], names: ColumnNames, rule: LabelRule, whole: SampleMetadata
) -> tuple[EncodedRows, list[Any]]:
    """Return the rows and the columns "t0", "t1", ... of records aggregated over all the tests."""
    columns, tests = _to_series(records), []
    for index in range(len(names.indexes)):
        column, marks = columns[f"t{index}"], columns.get(f"t{index}{MARKS_SUFFIX}")
        tests.append(column if marks is None else RecodedScore(column, marks))
    return read_rows(columns, names, rule, whole), tests


def count_units(columns: Mapping[str, pd.Series], names: ColumnNames) -> dict[Hashable, float]:
    """Return each stratum's number of sampling units (clusters, or else rows), by its label.

    `columns` are the design columns of all rows, including those outside a subset, so an invalid
    weight excludes its row and does not raise.
    """
    size = len(next(iter(columns.values())))
    counts, strata = np.ones(size), np.zeros(size, int)
    labels: list[Hashable] = [None]
    for name in {"count", FREQUENCY.option, WEIGHT.option} & columns.keys():
        numbers = pd.to_numeric(pd.Series(columns[name]), errors="coerce")
        values = numbers.to_numpy(float, na_value=0)
        counts *= values > 0 if name == WEIGHT.option else values.clip(0)
    if STRATUM.option in columns:
        strata, levels = read_keys(columns[STRATUM.option], names.roles[STRATUM.option])
        labels = [str(normalize_value(level)) for level in levels]
    mask = (strata >= 0) & (counts > 0)
    if CLUSTER.option in columns:
        clusters, levels = read_keys(columns[CLUSTER.option], names.roles[CLUSTER.option])
        units = pd.unique((strata * len(levels) + clusters)[mask & (clusters >= 0)])
        totals: Array = np.bincount(units // max(len(levels), 1), minlength=len(labels))
    else:
        totals = np.bincount(strata[mask], counts[mask], minlength=len(labels))
    return dict(zip(labels, totals, strict=True))


def _to_series(records: Mapping[str, Any]) -> dict[str, pd.Series]:
    """Return each column of aggregated `records` as a Series. Raise if there is no record."""
    columns = {str(name): pd.Series(records[name], copy=False) for name in records}
    if not len(columns["r"]):
        raise ValueError("data has no rows, or subset leaves none.")
    return columns


def _count_rows(mask: Array, counts: Array | None) -> float:
    """Return the number of rows in the records that `mask` selects, which have `counts` each."""
    return float(np.count_nonzero(mask) if counts is None else counts[mask].sum())


def _combine_codes(outer: Array | None, inner: Array) -> tuple[Array, Array, Array]:
    """Return each record's index among the sorted (outer, inner) pairs, and each pair's codes.

    An `outer` of None is all zeros, and then pairs that do not occur are numbered too.
    """
    width = int(inner.max(initial=0)) + 1
    if outer is None:
        return inner, np.zeros(width, int), np.arange(width)
    codes, pairs = pd.factorize(outer * width + inner, sort=True)
    return codes, pairs // width, pairs % width


def _compute_weight_sums(
    weights: Array, counts: Array | None, columns: Mapping[str, pd.Series]
) -> dict[str, Array | None]:
    """Return each record's sums of w, w**2 and w**3, as "weights", "squares" and "cubes"."""
    if "squares" in columns:
        powers = {name: np.asarray(columns[name], float) for name in ("squares", "cubes")}
        return {"weights": weights, **powers}
    if (scale := compute_weight_scale(np.fmax.reduce(weights))) != 1:
        weights = weights * scale
    sums = weights if counts is None else weights * counts
    return {"weights": sums, "squares": (squares := sums * weights), "cubes": squares * weights}


def _read_groups(
    columns: Mapping[str, pd.Series], names: ColumnNames, rule: LabelRule, counts: Array | None
) -> Partition:
    """Return the partition by group. A group's key is None if any of its labels is blank."""
    groups: Array | None = None
    keys: list[Key | None] = [()]
    for index, name in enumerate(names.groups):
        codes, labels = read_keys(columns[f"group{index}"], name, sort=True)
        check_table_count(len(labels))
        _warn_if_continuous(name, labels, _count_rows(codes >= 0, counts))
        if missing_count := _count_rows(codes < 0, counts):
            rule.check_missing(name, missing_count)
            warn_user(
                f"{name!r} is missing in {format_row_count(missing_count)}, which no group "
                "includes. To keep them as a group, fill in a label such as 'unknown'."
            )
        groups, parents, children = _combine_codes(groups, codes + 1)
        check_table_count(int(np.count_nonzero(children)))
        values = [None, *map(normalize_value, labels)]
        keys = [
            None if (key := keys[parent]) is None or not child else (*key, values[child])
            for parent, child in zip(parents.tolist(), children.tolist(), strict=True)
        ]
    return Partition(groups, {"group": Axis(np.arange(len(keys)), keys)})


def _read_verified_by(columns: Mapping[str, pd.Series], names: ColumnNames) -> Axis:
    """Return the axis that crosses the `verified_by` columns, with levels like "sex is 'F'".

    Blank is a level: dropping its rows would reintroduce verification bias.
    """
    classes, descriptions = None, [""]
    for index, name in enumerate(names.verified_by):
        codes, labels = read_keys(columns[f"verified{index}"], name, sort=True)
        classes, parents, children = _combine_codes(classes, codes + 1)
        remedy = "Use bins of a measurement."
        check_limit(len(parents), MAX_TABLES, "classes in verified_by", remedy)
        values = ["blank", *(repr(normalize_value(label)) for label in labels)]
        descriptions = [
            f"{descriptions[parent]}{' and ' if index else ''}{name} is {values[child]}"
            for parent, child in zip(parents.tolist(), children.tolist(), strict=True)
        ]
    assert classes is not None
    return Axis(classes, descriptions)


def _warn_if_continuous(name: str, labels: Sequence[object], row_count: float) -> None:
    """Warn if a grouping column has many numeric `labels` that are fractions or have few rows."""
    if len(labels) <= _MAX_NUMERIC_GROUPS or not all(isinstance(x, Real | Decimal) for x in labels):
        return
    if row_count < _MIN_MEAN_GROUP_SIZE * len(labels) or (np.array(labels, float) % 1).any():
        bins = f"I({format_formula_term(name)} {choose_by_language('//', r='%/%')} 10)"
        warn_user(
            f"{name!r} has {len(labels):,} distinct values, and each gets a table. If it is a "
            f"measurement, group by bins of it, as in | {bins}."
        )
