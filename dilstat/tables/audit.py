"""A 2 x 2 table in which some rows have true labels. Arrays are in the order of PATTERN_NAMES."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.estimate import TableEstimate, TableEstimator
from dilstat.sampling.records import MISSING
from dilstat.tables.axes import ESTIMATE_ORDER
from dilstat.tables.joint import JointCounts
from dilstat.tables.missingness import DesignLabels, explain_unresolved
from dilstat.tables.sample import TableMetadata, estimate_from_counts


@dataclass(frozen=True, eq=False)
class AuditDesign:
    """The estimate for rows that are weighted, clustered, stratified or selected by covariates."""

    estimate: TableEstimate  # with four levels if the audit skipped a stratum: t + 2 for its rows
    cluster_count: int | None = None
    stratum_count: int = 1
    borrowed_count: int = 0  # rows whose stratum has no audited row in their cell
    unused_count: int = 0  # audited rows that lack a result, and cannot be weighted to their class
    variance_failure: str | None = None  # why the sampling error is unknown


@dataclass(frozen=True, eq=False)
class AuditSample:
    """By pattern: the rows, those of them that were audited, and the true cases among those."""

    rows: Array
    audited: Array
    cases: Array
    design: AuditDesign | None = None

    @cached_property
    def estimate(self) -> TableEstimate:
        """The input of the likelihood."""
        if self.design:
            return self.design.estimate
        return estimate_from_counts(self.rows, (self.audited, self.cases))


class AnnotatedAuditSample(NamedTuple):
    """One audited table with its metadata, as a fit takes it."""

    sample: AuditSample
    metadata: TableMetadata
    truth_metadata: TableMetadata  # of the true labels, as if they were an index test
    failure_reason: str | None = None  # why the rows cannot represent the population


def build_audit_sample(joint: JointCounts, variance_failure: str | None) -> AnnotatedAuditSample:
    """Return the audit of the first test in `joint`, whose second test is any true labels.

    `variance_failure` says why the design leaves the sampling error unknown, if it does.
    """
    index, truth, *_ = *joint.results, np.full(len(joint.reference), MISSING)
    metadata, truth_metadata, *_ = *joint.metadata, TableMetadata()
    estimator = joint.build_estimator(joint.get_entries(index), 2, truth)
    records = estimator.records
    rows, audited, cases = (
        records.sum_by_pattern(records.counts * mask)[ESTIMATE_ORDER]
        for mask in (True, truth >= 0, truth == 1)
    )
    design = failure_reason = None
    if rows.any() and (joint.stratum_sizes is not None or joint.verified_by):
        labels = DesignLabels(joint.stratum_labels, joint.verified_by and joint.verified_by.levels)
        failure_reason = explain_unresolved(estimator, labels)
        if not failure_reason:
            estimator = split_unaudited_rows(estimator)
            assert estimator.audit
            summary = estimator.unit_summary
            design = AuditDesign(
                estimate=estimator.estimate,
                cluster_count=summary.unit_count if summary.is_clustered else None,
                stratum_count=summary.stratum_count,
                borrowed_count=estimator.audit.borrowed_count,
                unused_count=int(audited.sum() - records.counts @ (estimator.audit.factors > 0)),
                variance_failure=variance_failure,
            )
    sample = AuditSample(rows, audited, cases, design)
    return AnnotatedAuditSample(sample, metadata, truth_metadata, failure_reason)


def split_unaudited_rows(estimator: TableEstimator) -> TableEstimator:
    """Return the estimator in which rows that no audited row represents have further levels.

    Their level is raised by the number of levels. Those levels have no audit, so their truth is
    unrestricted. An incomplete row could then be at either of two levels, so its label is not used.
    """
    level_count = estimator.records.level_count
    while estimator.audit and (is_skipped := estimator.audit.is_unresolved).any():
        records = estimator.records
        assert records.truth is not None
        truth = np.where(records.is_complete, records.truth, MISSING)
        levels = records.levels + level_count * is_skipped
        records = replace(records, level_count=2 * level_count, levels=levels, truth=truth)
        estimator = TableEstimator(records, estimator.units)
    return estimator
