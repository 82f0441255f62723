"""Count several tests or scores jointly with the reference, as one table for each group."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from dilstat.inputs.counting.levels import EncodedTest, Score, encode_test, resolve_directions
from dilstat.inputs.counting.rows import EncodedRows
from dilstat.inputs.counting.two_by_two import unpack_single_keys
from dilstat.inputs.frames.columns import RecodedScore, take_by_code
from dilstat.inputs.labels.rule import LabelRule
from dilstat.messages.language import PLACEHOLDER, format_arguments
from dilstat.numerics.arrays import Array
from dilstat.sampling.records import EXCLUDED, MISSING, encode_pairs
from dilstat.sampling.verification import find_verification_classes
from dilstat.tables.axes import (
    CLUSTER,
    COUNTER_INCREMENTS,
    METADATA_COUNTERS,
    NO_REFERENCE,
    PATTERN_COUNT,
    S_BY,
    STATES,
    STRATUM,
    VERIFIED_BY,
    State,
)
from dilstat.tables.count_table import (
    CHUNK_SIZE,
    Axis,
    CountTable,
    count_stratum_units,
    has_survey_design,
)
from dilstat.tables.joint import DesignBlocks, JointCounts, JointTables
from dilstat.tables.missingness import (
    explain_joint_unresolved,
    find_dependent_missingness,
    get_design_labels,
)
from dilstat.tables.sample import TableMetadata

_MAX_PATTERN_CODE = 2**62  # keeps the code of a combination of results within int64


def count_tests(
    rows: EncodedRows, columns: Sequence[pd.Series], rule: LabelRule, *, truth_count: int = 0
) -> JointTables:
    """Return each group's joint table of binary tests.

    The last `truth_count` columns hold an audit's truth, which `missing` does not apply to.
    """
    required_count = len(columns) - truth_count
    arguments = zip(columns, rows.names.indexes[:required_count], strict=False)
    tests = [encode_test(rows.read_test(column, name, rule)) for column, name in arguments]
    tests += _read_truths(rows, columns[required_count:], rule)
    rule.check_usage(rows.names.indexes)
    for truth in tests[required_count:]:
        is_positive = tests[0].codes == State.POSITIVE
        _check_truth(truth.name, truth.codes, is_positive, rows, rule)
    return _GroupSplitter(rows, *_count_patterns(rows, tests), required_count).split_groups()


def count_encoded_tests(rows: EncodedRows, tests: list[EncodedTest]) -> JointTables:
    """Return each group's joint table of `tests`, which may have any number of levels."""
    return _GroupSplitter(rows, *_count_patterns(rows, tests), len(tests)).split_groups()


def count_scores(
    rows: EncodedRows,
    columns: Sequence[pd.Series | RecodedScore],
    rule: LabelRule,
    direction: object,
    *,
    truth_count: int = 0,
) -> JointTables:
    """Return each group's joint table of scores, with a level for each distinct value.

    The last `truth_count` columns are as in `count_tests`.
    """
    names = rows.names.indexes[: len(columns) - truth_count]
    arguments = zip(columns, names, resolve_directions(direction, names), strict=False)
    scores = [Score.read(column, name, rule, sign) for column, name, sign in arguments]
    truths = _read_truths(rows, cast("list[pd.Series]", columns[len(names) :]), rule)
    rule.check_usage()
    for truth in truths:
        _check_truth(truth.name, truth.codes, True, rows, rule)
    if len(columns) == 1 and rows.is_simple and rows.amounts["count"] is None:
        score, states, counts = scores[0].aggregate_by_class(rows.reference.states)
        group = Axis(np.zeros(len(states), np.int8), [()])
        table = CountTable({"group": group, "reference": Axis(states, STATES)}, {"count": counts})
        tests = [score.encode(has_sorted_runs=True)]
    else:
        table, tests = _count_patterns(rows, [score.encode() for score in scores] + truths)
    for test in tests[: len(names)] if rule.missing == "raise" else ():
        is_missing = test.levels[test.codes] == MISSING
        rule.check_missing(test.name, table.sums["count"] @ is_missing)
    return _GroupSplitter(rows, table, tests, len(names)).split_groups()


def _read_truths(
    rows: EncodedRows, columns: Sequence[pd.Series], rule: LabelRule
) -> list[EncodedTest]:
    """Return the true labels in `columns`, none or the last index term, which may be blank."""
    rule = copy(rule)
    rule.missing = "adjust"  # the shallow copy shares the record of what has been read
    return [encode_test(rows.read_test(column, rows.names.indexes[-1], rule)) for column in columns]


def _check_truth(
    name: str, truth: Array, is_positive: Array | bool, rows: EncodedRows, rule: LabelRule
) -> None:
    """Raise if a label or a blank in an audit's truth column could mean a class or "not audited".

    `truth` holds each record's State, and `is_positive` whether its index result is positive.
    """
    rule.check_truth_labels(name)
    is_audited = truth < State.ZERO_WEIGHT
    if is_audited.all() or len(classes := set((truth[is_audited] % 2).tolist())) != 1:
        return
    present, absent = ("positive", "negative") if classes == {1} else ("negative", "positive")
    # An audit of rows that a test calls negative commonly finds no case.
    if rows.names.reference != NO_REFERENCE:
        is_positive = is_positive & (rows.reference.states == State.POSITIVE)
    is_suspect = classes == {1} or (is_audited & is_positive).any()
    if is_suspect and not rule.is_named(name, absent):
        raise ValueError(
            f"Every label in the truth column {name!r} is {present}, so a blank may mean {absent} "
            f"or not audited. Fill in the {absent} label in the rows that were audited. If the "
            f"audit found no {absent} row, confirm that by naming the label for this column: "
            f"{format_arguments(**{absent: {name: PLACEHOLDER}})}."
        )


def _count_patterns(
    rows: EncodedRows, tests: list[EncodedTest]
) -> tuple[CountTable, list[EncodedTest]]:
    """Count the rows by block, reference and combination of the tests' codes.

    Return that table, and `tests` with one code for each of its records.
    """
    shape = [len(test.states) for test in tests]
    if math.prod(shape) <= CHUNK_SIZE or len(tests) == 1:
        axes = {f"t{i}": Axis(test.codes, range(shape[i])) for i, test in enumerate(tests)}
        table = rows.count_table(**axes)
        codes = [table.get_codes(name) for name in axes]
    else:  # too many combinations for an axis per test, so number those that occur
        patterns, size = np.zeros(len(tests[0].codes), np.int64), 1
        for test, width in zip(tests, shape, strict=True):
            if size * width > _MAX_PATTERN_CODE:
                patterns, distinct = pd.factorize(patterns, sort=True)
                size = len(distinct)
            patterns *= width
            patterns += test.codes
            size *= width
        patterns, distinct = pd.factorize(patterns, sort=True)
        table = rows.count_table(pattern=Axis(patterns, range(len(distinct))))
        indices = _find_representatives(patterns, len(distinct))[table.get_codes("pattern")]
        codes = [test.codes[indices] for test in tests]
    return table, [test._replace(codes=new) for test, new in zip(tests, codes, strict=True)]


def _find_representatives(codes: Array, size: int) -> Array:
    """Return, for each code in range(`size`), the index of one entry of `codes` that equals it."""
    indices = np.empty(size, np.intp)
    indices[codes] = np.arange(len(codes))
    return indices


def _remove_unused_levels(levels: Array, size: int) -> Array:
    """Renumber `levels` in [0, `size`) consecutively in place, and return their old numbers.

    Negative entries are unchanged.
    """
    mask = levels >= 0
    if 8 * len(levels) < size:  # a small group: avoid an array of length `size`
        levels[mask], old_levels = pd.factorize(levels[mask], sort=True)
        return np.asarray(old_levels)
    is_used = np.zeros(size, bool)
    is_used[levels[mask]] = True
    if not is_used.all():
        levels[mask] = is_used.cumsum(dtype=levels.dtype)[levels[mask]] - 1
    return np.flatnonzero(is_used)


class _GroupSplitter:
    """Splits a counted table into groups, and drops the records that no test can use.

    `tests` have a code for each record of `table`. Those after the first `required_count` are an
    audit's truth.
    """

    def __init__(
        self, rows: EncodedRows, table: CountTable, tests: list[EncodedTest], required_count: int
    ) -> None:
        self.rows, self.table, self.tests, self.required_count = rows, table, tests, required_count
        self.stratum_sizes = (
            count_stratum_units(table, rows.whole) if has_survey_design(table) else None
        )

    def split_groups(self) -> JointTables:
        """Return the joint table of each group that has a key and at least one record."""
        groups, names = self.table.axes["group"], self.rows.names.groups
        offsets = [0, len(groups.codes)]
        if names:
            offsets = groups.codes.searchsorted(np.arange(len(groups.levels) + 1)).tolist()
        tables = {
            key: self._build_group_table(slice(start, stop))
            for key, start, stop in zip(groups.levels, offsets, offsets[1:], strict=False)
            if key is not None and stop > start
        }
        return JointTables(unpack_single_keys(tables), names)

    def _build_group_table(self, group: slice) -> JointCounts:
        """Return the joint table of the records in `group`, with the reason if it is unusable."""
        states = self.table.get_codes("reference")[group].astype(np.int8, copy=False)
        metadata = tuple(self._build_metadata(test, group, states) for test in self.tests)
        records, reference = self._select_usable_records(group, states)
        results, values, covariates = [], [], self.table.axes.get(VERIFIED_BY)
        for index, test in enumerate(self.tests):
            levels = take_by_code(test.levels, test.codes[records])
            if not self.rows.whole.adjusts_missing and index < self.required_count:
                levels[levels == MISSING] = EXCLUDED
            if test.values is not None:
                # A level may be empty in one of several groups, or because of a frequency of 0.
                if len(levels) < len(test.codes) or self.rows.amounts["count"] is not None:
                    values.append(test.values[_remove_unused_levels(levels, len(test.values))])
                else:
                    values.append(test.values)
            results.append(levels)
        s_by = self.table.axes.get(S_BY.option)
        joint = JointCounts(
            metadata=metadata,
            results=tuple(results),
            score_values=tuple(values),
            reference=reference,
            sums={name: amount[records] for name, amount in self.table.sums.items()},
            verified_by=covariates and Axis(covariates.codes[records], covariates.levels),
            s_by=s_by and Axis(s_by.codes[records].astype(int), s_by.levels),
            stratum_sizes=self.stratum_sizes,
        )
        if reference.min(initial=0) == MISSING or self.stratum_sizes is not None or covariates:
            joint = self._add_blocks(joint, records)
        can_compare = self.required_count > 1 and not joint.failure_reason
        compared = replace(joint, results=joint.results[: self.required_count])
        if can_compare and (pair := find_dependent_missingness(compared)):
            incomplete, other = (self.tests[index].name for index in pair)
            problem = (
                f"Whether a row has a result of {incomplete!r} depends on that of {other!r}, so "
                "the rows that have both are unlike the rest. To compare the tests on those rows "
                "alone, pass missing='drop'."
            )
            return replace(joint, failure_reason=problem)
        return joint

    def _select_usable_records(self, group: slice, states: Array) -> tuple[slice | Array, Array]:
        """Return the usable records of `group`, and their reference results: 0, 1 or LACKING.

        `states` are the group's reference states. A record is usable if it has a reference result
        or, under missing="adjust", the result of any required test.
        """
        if states.max() <= State.POSITIVE:
            return group, states
        is_usable = states < State.ZERO_WEIGHT
        if self.rows.whole.adjusts_missing:
            unverified = np.flatnonzero(states == State.MISSING)
            for test in self.tests[: self.required_count]:
                is_usable[unverified] |= test.levels[test.codes[group][unverified]] >= 0
        states = states[is_usable]
        reference = np.where(states == State.MISSING, MISSING, states % 2).astype(np.int8)
        return group.start + np.flatnonzero(is_usable), reference

    def _build_metadata(self, test: EncodedTest, group: slice, reference: Array) -> TableMetadata:
        """Return the metadata of `test`, with its excluded and recoded row counts in `group`."""
        metadata, width = self.rows.build_metadata(test.name, test.encoding), len(STATES)
        states = take_by_code(test.states, test.codes[group])
        if max(states.max(), reference.max()) <= State.POSITIVE:
            return metadata
        counts = self.table.sums["count"][group]
        pair_counts = np.bincount(states * width + reference, counts, width**2)
        totals = pair_counts @ COUNTER_INCREMENTS[0].reshape(width**2, -1)[:, PATTERN_COUNT:]
        return replace(
            metadata, **dict(zip(METADATA_COUNTERS, totals.astype(int).tolist(), strict=True))
        )

    def _add_blocks(self, joint: JointCounts, records: slice | Array) -> JointCounts:
        """Return `joint` sorted into blocks by stratum, cluster, covariates and verification class.

        `records` locates its records in the whole table. The result's `problem` is set if its
        missing results cannot be adjusted for.
        """
        axes, size = self.table.axes, len(joint.reference)
        strata, clusters, covariates = (
            axes[name].codes[records].astype(int) if name in axes else np.zeros(size, int)
            for name in (STRATUM.option, CLUSTER.option, VERIFIED_BY)
        )
        classes, problem = np.zeros(size, int), None
        if (is_unverified := joint.reference == MISSING).any():
            classes, problem = find_verification_classes(
                dict(zip(joint.names, joint.results[: self.required_count], strict=False)),
                np.array([~is_unverified, is_unverified]) * joint.sums["count"],
                covariates,
            )
        units = (np.diff([strata, clusters], prepend=-1) != 0).any(0).cumsum() - 1
        blocks = encode_pairs(units, encode_pairs(covariates, classes - MISSING)[0])[0]
        order = np.argsort(blocks, kind="stable") if (np.diff(blocks) < 0).any() else slice(None)
        indices = _find_representatives(blocks, blocks.max(initial=-1) + 1)
        block_clusters = units[indices] if CLUSTER.option in axes else None
        joint = replace(
            joint,
            results=tuple(levels[order] for levels in joint.results),
            reference=joint.reference[order],
            sums={name: amount[order] for name, amount in joint.sums.items()},
            verified_by=joint.verified_by and joint.verified_by._replace(codes=covariates[order]),
            s_by=joint.s_by and joint.s_by._replace(codes=joint.s_by.codes[order]),
            blocks=DesignBlocks(blocks[order], strata[indices], block_clusters, classes[indices]),
        )
        labels = get_design_labels(self.table)
        problem = problem or explain_joint_unresolved(joint, self.required_count, labels)
        return replace(joint, failure_reason=problem, stratum_labels=labels.strata)
