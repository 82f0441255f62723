"""Missing results in count tables: verification classes, diagnostics and unresolved rows.

A row is unresolved if it lacks a result and no complete row can represent it. If it lacks the
reference result, the population's table is known up to the fraction of reference positives among
such rows, which is one unknown for each index result. A completion is the sample for one choice of
these fractions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from dilstat.messages.errors import NotEstimableError
from dilstat.messages.language import format_literal
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, TINY
from dilstat.sampling.estimate import TableEstimator
from dilstat.sampling.records import MISSING, Records
from dilstat.sampling.verification import (
    compute_critical_deviance,
    compute_split_deviances,
    find_verification_classes,
    partition_indices,
)
from dilstat.tables.axes import REFERENCE_INDICATOR, STRATUM, VERIFIED_BY, State
from dilstat.tables.count_table import CountTable
from dilstat.tables.joint import JointCounts
from dilstat.tables.sample import Sample

# The deviance times the share of missing results is about the squared bias in standard errors.
_MAX_SQUARED_BIAS = 1
_NOT_ESTIMABLE = "Accuracy cannot be estimated, because"


class DesignLabels(NamedTuple):
    """The labels of the records' codes, for the columns that the design has."""

    strata: Sequence[object] | Array | None = None
    verified_by: Sequence[object] | Array | None = None


def get_design_labels(table: CountTable) -> DesignLabels:
    """Return the levels of the table's stratum and `verified_by` axes."""
    axes = (table.axes.get(name) for name in (STRATUM.option, VERIFIED_BY))
    return DesignLabels(*(axis.levels if axis else None for axis in axes))


def find_classes_by_group(
    results: Mapping[str, Array],
    states: Array,
    counts: Array | None,
    groups: Array,
    verified_by: Array,
) -> Array:
    """Return each entry's verification class within its group, or MISSING if it has none.

    `results` has the levels by test name, `states` the reference's `State`, and `counts` the rows,
    or None for one row per entry. Raise NotEstimableError if a group's classes cannot be used.
    """
    masks = np.array([states < State.ZERO_WEIGHT, states == State.MISSING])  # verified or not
    counts = masks * (1.0 if counts is None else counts)
    used, classes = np.flatnonzero(counts.any(0)), np.full(len(states), MISSING)
    for entries in partition_indices(used, groups[used]):
        group_results = {name: levels[entries] for name, levels in results.items()}
        classes[entries], failure_reason = find_verification_classes(
            group_results, counts[:, entries], verified_by[entries]
        )
        if failure_reason:
            raise NotEstimableError(failure_reason)
    return classes


def find_dependent_missingness(joint: JointCounts) -> tuple[int, int] | None:
    """Return the indices of a test whose missingness depends on another's results, and that other.

    A pair is compared on the rows that have both results, which represent all the rows of their
    reference class. That is biased if, say, one test is run only on the other's negatives. The
    dependence must be significant and material; return None if it is not for any pair.
    """
    is_verified = joint.reference != MISSING
    missing_entries = [np.flatnonzero((x == MISSING) & is_verified) for x in joint.results]
    pair_count = len(joint.results) * (len(joint.results) - 1)
    if not pair_count or not any(map(len, missing_entries)):
        return None
    effective_rows = _compute_effective_rows(joint)
    for other, levels in enumerate(joint.results):
        level_count = max(levels.max(), 0) + 1
        critical_value = compute_critical_deviance(pair_count * (level_count - 1), df=2)
        cells = np.maximum(levels, 0) + level_count * (joint.reference == 1)
        weights = effective_rows * (levels >= 0)
        totals = np.bincount(cells, weights, 2 * level_count)
        for test, entries in enumerate(missing_entries):
            if test == other or not weights[entries].any():
                continue
            missing = np.bincount(cells[entries], weights[entries], 2 * level_count)
            counts = np.array([(totals - missing).clip(0), missing]).reshape(2, 2, level_count)
            deviances = np.sum([compute_split_deviances(counts[:, r]) for r in (0, 1)], axis=0)
            threshold = max(critical_value, _MAX_SQUARED_BIAS * totals.sum() / missing.sum())
            if deviances.max(initial=0) > threshold:
                masks = joint.results[test] == MISSING, levels > deviances.argmax()
                if deviances.max() > threshold * _compute_design_effect(joint, weights, masks):
                    return test, other
    return None


def _compute_design_effect(joint: JointCounts, weights: Array, masks: tuple[Array, Array]) -> float:
    """Return the cluster design effect, at least 1, of the covariance of two boolean `masks`.

    The covariance is taken over the entries of `joint`, with `weights`, within reference classes.
    """
    if not joint.blocks or joint.blocks.clusters is None:
        return 1.0
    clusters, classes = joint.blocks.clusters[joint.blocks.entry_blocks], joint.reference.clip(0)
    totals = np.bincount(classes, weights) + TINY
    products = np.ones(len(weights))
    for mask in masks:
        products *= mask - (np.bincount(classes, weights * mask) / totals)[classes]
    scores = np.bincount(clusters, weights * (products - np.average(products, weights=weights)))
    return max(float(scores @ scores / (weights @ products**2 + TINY)), 1.0)


def _compute_effective_rows(joint: JointCounts) -> Array:
    """Return each entry's verification-adjusted weight, scaled to sum to Kish's effective rows."""
    weights = joint.weights * (joint.reference != MISSING)
    if joint.reference_counts[MISSING] and (
        adjustment := joint.build_margin_estimator().adjustment
    ):
        weights = weights * adjustment.factors
    squares = weights**2 / joint.sums["count"]
    if "squares" in joint.sums:
        squares = joint.sums["squares"] * (weights / joint.weights) ** 2
    return np.asarray(weights * weights.sum() / squares.sum())


def explain_unresolved(
    estimator: TableEstimator, labels: DesignLabels, index_name: str | None = None
) -> str | None:
    """Return why the missing results cannot be adjusted for, with the remedy, or None if they can.

    `index_name` names the test, if the table is one of several.
    """
    adjustment, records = estimator.adjustment, estimator.records
    if not adjustment or not adjustment.is_unresolved.any():
        return None
    is_unindexed = adjustment.is_unresolved & (records.levels == MISSING)
    index = int((is_unindexed if is_unindexed.any() else adjustment.is_unresolved).argmax())
    if adjustment.is_stratum_gap[index]:
        remedy = (
            "That is too many rows for chance to explain, so other strata cannot stand in for "
            "them. Test some of them, or exclude that stratum with subset to describe the others "
            "alone."
        )
    elif labels.verified_by is not None:
        remedy = (
            "Test some of them. Use coarser classes in verified_by only if the rows of this "
            "class are like the others."
        )
    else:
        remedy = "Nothing in the data says what theirs would be, so some of them must be tested."
    return f"{_NOT_ESTIMABLE} {describe_gap(estimator, index, labels, index_name)}. {remedy}"


def explain_joint_unresolved(
    joint: JointCounts, test_count: int, labels: DesignLabels
) -> str | None:
    """Return why the first `test_count` tests cannot be adjusted for missing results, or None.

    A test with no result in a whole reference class is left to that test's own tables.
    """
    if not joint.has_incomplete_rows:
        return None
    if joint.reference_counts[MISSING]:
        if not sum(joint.reference_counts[:2]):
            return f"{_NOT_ESTIMABLE} no row has a reference result."
        if test_count == 1 and not joint.score_values:
            estimator = joint.build_estimator(joint.get_entries(joint.results[0]), 2)
        else:
            estimator = joint.build_margin_estimator(range(test_count))
        adjustment = estimator.adjustment
        if adjustment and (adjustment.is_unresolved & (joint.reference == MISSING)).any():
            return explain_unresolved(estimator, labels)
    if labels.strata is None and labels.verified_by is None:
        return None
    for test in range(test_count):
        if all(joint.count_complete_rows([test])) and (joint.results[test] == MISSING).any():
            estimator = joint.build_margin_estimator([test])
            if reason := explain_unresolved(estimator, labels, joint.names[test]):
                return reason
    return None


def describe_gap(
    estimator: TableEstimator, index: int, labels: DesignLabels, index_name: str | None = None
) -> str:
    """Return a clause that says which results are missing in the class of record `index`."""
    assert estimator.adjustment
    records, scopes = estimator.records, []
    result, level = records.reference[index], records.levels[index]
    if result != MISSING:
        subject = f"a result of {format_literal(index_name)}" if index_name else "an index result"
        gap = f"none of the reference {('negatives', 'positives')[result]} has {subject}"
    elif _is_class_of_binary_level(records, index):
        gap = f"none of the index {('negatives', 'positives')[level]} has a reference result"
    else:
        gap = "at some index results no row has a reference result"
    if estimator.adjustment.is_stratum_gap[index] and labels.strata is not None:
        stratum = labels.strata[records.get_codes(records.strata)[index]]
        scopes.append(f"in the stratum {format_literal(stratum)}")
    if labels.verified_by is not None:
        scopes.append(f"where {labels.verified_by[records.get_codes(records.verified_by)[index]]}")
    return ", ".join([*scopes, gap])


def _is_class_of_binary_level(records: Records, index: int) -> bool:
    """Return whether the verification class of record `index` is one level of a binary test."""
    classes, covariates = records.get_codes(records.classes), records.get_codes(records.verified_by)
    in_scope = (records.counts > 0) & (covariates == covariates[index])
    in_level, in_class = records.levels == records.levels[index], classes == classes[index]
    return records.level_count == 2 and np.array_equal(in_level[in_scope], in_class[in_scope])


def build_completions(estimator: TableEstimator) -> tuple[Sample, ...]:
    """Return the samples in which unresolved rows are all reference negative or all positive.

    There is one for each choice by index result, in lexicographic order. Return () if an unresolved
    row lacks its index result, or an index result is never verified.
    """
    records, completed = estimator.records, estimator
    is_imputed = np.zeros(len(records.counts), bool)
    verified_by = records.get_codes(records.verified_by)

    def impute_reference(results: Sequence[int]) -> TableEstimator:
        """Return the estimator in which the `is_imputed` records at level t have r = results[t]."""
        reference = np.where(
            is_imputed, np.take(results, records.levels.clip(0)), records.reference
        )
        # A separate `verified_by` code keeps other rows from being matched to the imputed ones.
        codes = np.where(is_imputed, verified_by.max() + 1, verified_by)
        imputed = replace(records, reference=reference, verified_by=codes)
        return TableEstimator(imputed, estimator.units)

    if not estimator.totals.any(0).all():
        return ()
    # Without the imputed rows the verification rate is higher, which can leave more unresolved.
    while completed.adjustment:
        is_unresolved = completed.adjustment.is_unresolved
        if (is_unresolved & (records.levels == MISSING)).any():
            return ()
        if not (is_unresolved := is_unresolved & (records.levels >= 0)).any():
            break
        is_imputed |= is_unresolved
        completed = impute_reference((0, 0))
    if not is_imputed.any():
        return ()
    choices = [range(1 + is_imputed[records.levels == level].any()) for level in (0, 1)]
    return tuple(Sample.from_estimator(impute_reference(results)) for results in product(*choices))


def interpolate_completions(completions: Sequence[Sample], shares: Array) -> Sample:
    """Return the completion that has `shares`, as a convex combination of the extreme ones.

    A variance is convex in the fractions, so the combined covariance is an upper bound.
    """
    corners = np.array([sample.shares for sample in completions])
    weights = np.ones(len(corners))
    for cell in np.flatnonzero(REFERENCE_INDICATOR * np.ptp(corners, axis=0) > EQUALITY_TOLERANCE):
        is_high = corners[:, cell] > corners[:, cell].mean()
        fraction = np.clip((shares - corners.min(0))[cell] / np.ptp(corners[:, cell]), 0, 1)
        weights *= np.where(is_high, fraction, 1 - fraction)

    def compute_mean(values: Sequence[object]) -> Array:
        """Return the weighted mean of `values`, which has one array-like for each completion."""
        return np.tensordot(weights, np.array(values), 1)

    estimates = [sample.estimate for sample in completions]
    if variance := estimates[0].design:
        variances = [estimate.design for estimate in estimates if estimate.design]
        variance = replace(variance, covariance=compute_mean([x.covariance for x in variances]))
        if variance.cluster_overlap is not None:
            overlap = compute_mean([x.cluster_overlap for x in variances])
            variance = replace(variance, cluster_overlap=overlap)
    estimate = replace(
        estimates[0],
        shares=compute_mean([x.shares for x in estimates]),
        counts=compute_mean([x.counts for x in estimates]),
        row_shares=compute_mean([x.row_shares for x in estimates]),
        design=variance,
    )
    designs = [sample.design for sample in completions if sample.design]
    design = replace(
        designs[0],
        shares=tuple((weights @ corners).tolist()),
        covariance=tuple(map(tuple, compute_mean([x.covariance for x in designs]).tolist())),
        estimate=estimate,
    )
    counts = np.array([sample.counts for sample in completions])
    tp, _, fn, _ = np.rint(weights @ counts).astype(int).tolist()
    positives, negatives = counts[0].reshape(2, 2).sum(1).tolist()
    return replace(completions[0], counts=(tp, positives - tp, fn, negatives - fn), design=design)
