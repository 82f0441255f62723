"""The tables of several tests or scores whose rows partly have true labels.

A row's chance of being audited may depend on every test, while a table shows only one or two. So
the audited rows are weighted up within audit classes, which are found as verification classes are.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.estimate import TableEstimate, TableEstimator
from dilstat.sampling.records import MISSING, encode_pairs
from dilstat.sampling.verification import find_verification_classes
from dilstat.tables.audit import split_unaudited_rows
from dilstat.tables.count_table import Axis
from dilstat.tables.joint import DesignBlocks, JointCounts
from dilstat.tables.missingness import DesignLabels, explain_joint_unresolved

_UNSCORED_REASON = (
    "Whether a row was audited depends on a result that many rows lack. Pass missing='drop', with "
    "a subset of the rows that have every result."
)
_SKIPPED_REASON = (
    "The AUC cannot be estimated, because the audit has no row from some reference result, range "
    "of scores, stratum or class of verified_by. Audit some of those rows, or leave them out with "
    "subset."
)
_ONE_CLASS_REASON = (
    "The AUC needs true labels of both classes, and these have one. Audit more rows."
)


class JointAudit:
    """The true labels of `joint`, with each entry's audit class."""

    def __init__(self, joint: JointCounts) -> None:
        assert joint.truth is not None
        self.joint, self.truth = joint, joint.truth.clip(MISSING)
        self.is_audited = self.truth >= 0
        covariates = joint.verified_by.codes if joint.verified_by else 0 * joint.reference
        self._covariates = encode_pairs(covariates, joint.reference - MISSING)[0]
        # Audits often favour rows on which tests disagree. As a further predictor, the size of the
        # minority finds that in one split. It also gives a class to rows with no index result.
        minority = np.zeros(len(self.truth), int)
        if not joint.score_values:
            votes = [sum(levels == result for levels in joint.results) for result in (0, 1)]
            minority += np.min(votes, axis=0)
        self._classes, failure = find_verification_classes(
            {**dict(zip(joint.names, joint.results, strict=True)), "": minority},
            np.array([self.is_audited, ~self.is_audited]) * joint.sums["count"],
            self._covariates,
        )
        self.failure_reason = failure and _UNSCORED_REASON

    def estimate_tables(
        self, level_arrays: Sequence[Array], level_count: int
    ) -> list[TableEstimate | None]:
        """Return the audited table of the reference by each array of levels; None if it has none.

        If the audit skipped a class in any table, all have 2 * `level_count` levels, as in
        `split_unaudited_rows`.
        """
        estimators = [self._build_estimator(levels, level_count) for levels in level_arrays]
        width = max((each.records.level_count for each in estimators if each), default=0)
        return [
            TableEstimator(replace(each.records, level_count=width), each.units).estimate
            if each
            else None
            for each in estimators
        ]

    def _build_estimator(self, levels: Array, level_count: int) -> TableEstimator | None:
        """Return one table's estimator, which uses the true labels of its complete rows only."""
        joint = self.joint
        is_complete = (levels >= 0) & (joint.reference >= 0)
        truth = np.where(is_complete, self.truth, MISSING)
        estimator = joint.build_estimator(joint.get_entries(levels), level_count, truth)
        adjustment = estimator.adjustment
        if not is_complete.any() or (adjustment and adjustment.is_unresolved.any()):
            return None
        cells = encode_pairs(self._covariates[is_complete], levels[is_complete])[0]
        if np.bincount(encode_pairs(cells, self._classes[is_complete])[1]).max() > 1:
            records = replace(estimator.records, audit_classes=self._classes)
            estimator = TableEstimator(records, estimator.units)
        return split_unaudited_rows(estimator)

    def replace_reference(self) -> JointCounts:
        """Return the counts whose reference is the truth, verified at random within audit classes.

        The model's own reference becomes one of the `verified_by` columns.
        """
        joint, zeros = self.joint, np.zeros(len(self.truth), int)
        old = joint.blocks or DesignBlocks(zeros, zeros[:1], None, zeros[:1])
        entry_blocks, parents, classes = encode_pairs(old.entry_blocks, self._classes)
        clusters = None if old.clusters is None else old.clusters[parents]
        verified = replace(
            joint,
            truth=None,
            reference=self.truth,
            blocks=DesignBlocks(entry_blocks, old.strata[parents], clusters, classes),
            verified_by=Axis(self._covariates, range(self._covariates.max(initial=0) + 1)),
        )
        if not all(verified.reference_counts[:2]):
            return replace(verified, failure_reason=_ONE_CLASS_REASON)
        is_skipped = explain_joint_unresolved(verified, len(joint.results), DesignLabels())
        return replace(
            verified, failure_reason=joint.failure_reason or (is_skipped and _SKIPPED_REASON)
        )
