"""The fit of several tests or scores on the same rows, some of which have a true label."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.audit_trimming import compute_trimmed_bounds
from dilstat.identification.bounds import PrevalenceRange
from dilstat.identification.latent import MAX_DENSE_LEVELS, Targets, build_measure_targets
from dilstat.inference.audit.fit import CONFLICT_REASON, CONFLICT_REMEDY
from dilstat.inference.audit.maximum import (
    build_assumptions,
    compute_compatibility_pvalues,
    find_maximum_tables,
    find_maximum_vertices,
)
from dilstat.inference.comparisons.fit import EstimationFailure, JointFit
from dilstat.inference.constants import AUDIT_CONFLICT_ALPHA_SHARE
from dilstat.inference.estimability import explain_missing_audit_variance
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.compatibility import find_rate_conflict
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.sampling.estimate import TableEstimate
from dilstat.sampling.records import divide_or_zero
from dilstat.tables.joint import JointCounts
from dilstat.tables.joint_audit import JointAudit

_PERFECT = Reference(sensitivity=1, specificity=1)


def create_joint_fit(
    joint: JointCounts, s: Reference, known_prevalence: PrevalenceRange, alpha: float
) -> JointFit:
    """Return the fit of `joint`, which uses its true labels if it has any."""
    return (JointFit if joint.truth is None else AuditedJointFit)(joint, s, known_prevalence, alpha)


def check_level_count(level_count: int) -> None:
    """Raise ValueError if an audited table of scores has more levels than the solver takes."""
    if level_count > MAX_DENSE_LEVELS:
        raise ValueError(
            f"With both truth and s, a score or a pair of scores can have at most "
            f"{MAX_DENSE_LEVELS} combinations of values, or half that if the audit skipped a "
            f"stratum; this needs {level_count:,}. Leave out s to rely on the audit alone, or bin "
            "the scores."
        )


@dataclass(frozen=True, eq=False)
class AuditedJointFit(JointFit):
    """A `JointFit` with true labels. Its `s` is None if no accuracy is assumed."""

    def __post_init__(self) -> None:
        if self.s:
            self.joint.metadata[0].require_reference("s")
            sizes = sorted(map(len, self.joint.score_values))
            check_level_count(math.prod(sizes[-2:]))

    @cached_property
    def audit(self) -> JointAudit:
        return JointAudit(self.joint)

    @cached_property
    def apparent_fit(self) -> JointFit:
        """The fit that ignores the true labels, and takes the reference as the truth."""
        return JointFit(replace(self.joint, truth=None), _PERFECT, None, self.alpha)

    @cached_property
    def verified_fit(self) -> JointFit | None:
        """For scores without s, the fit whose partly missing reference is the truth; else None."""
        if self.s or not self.joint.score_values:
            return None
        joint = self.audit.replace_reference()
        return VerifiedFit(joint, _PERFECT, None, self.alpha, self)

    @cached_property
    def _margin(self) -> TableEstimate | None:
        """The audited table of the reference alone, which has all the information on s."""
        return self.audit.estimate_tables([np.zeros_like(self.joint.reference)], 1)[0]

    @cached_property
    def failure(self) -> EstimationFailure | None:
        """Why there is no test, or None if there is one."""
        joint = self.verified_fit.joint if self.verified_fit else self.joint
        reason = joint.failure_reason or self.audit.failure_reason
        if not (self.s or self.audit.is_audited.any()):
            reason = "No row has a true label, and no accuracy is assumed. Audit some rows."
        if self.s and joint.score_values and not all(joint.reference_counts[:2]):
            reason = "The reference has only one class. Leave out s to rely on the audit alone."
        if reason or not self._margin:
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason or "No row has every result.")
        labels = np.zeros_like(joint.reference), self.audit.truth
        if reason := explain_missing_audit_variance(replace(self.joint, results=labels)):
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason, has_bounds=True)
        if self.s:
            conflict = find_rate_conflict(self._margin, self.s.joined, self.alpha)
            (pvalue,) = compute_compatibility_pvalues([self._margin], [self.assumptions])
            if conflict or pvalue <= AUDIT_CONFLICT_ALPHA_SHARE * self.alpha:
                reason = (conflict or CONFLICT_REASON) + CONFLICT_REMEDY
                return EstimationFailure(Verdict.INCOMPATIBLE, reason, has_bounds=True)
        return None

    @property
    def has_bounds(self) -> bool:
        """Whether there are bounds. A rejected s gives a result whose bounds are all NaN."""
        return super().has_bounds and not (
            self.failure and self.failure.verdict == Verdict.INCOMPATIBLE
        )

    @cached_property
    def assumptions(self) -> Assumptions:
        """The constraints on the latent table, for the profile likelihood."""
        return build_assumptions(self.s)

    @property
    def has_rate_conflict(self) -> bool:
        """False: the bounds are those of the likeliest table that s allows."""
        return False

    @cached_property
    def prevalence(self) -> float | tuple[float, float]:
        """The true prevalence, or its bounds; NaN if there is no estimate."""
        if not (self.has_bounds and self._margin):
            return np.nan
        if self.verified_fit:
            return self.verified_fit.prevalence
        targets = build_measure_targets(("prevalence",), (0,) * 2 * self._margin.shares.size)
        lower, upper = self.compute_bounds(self._margin, targets)[0].tolist()
        return (lower, upper) if upper - lower > SAFETY_MARGIN else lower

    def compute_bounds(self, table: TableEstimate, targets: Targets) -> Array:
        """Return the range of each measure over the likeliest latent tables: (measures, 2)."""
        assert table.audited is not None and table.case_rates is not None
        is_audited, rates = (
            each[: table.shares.size].reshape(2, -1)
            for each in (table.audited > 0, table.case_rates)
        )
        x = np.array([1 - rates, rates]) * table.shares
        if self.s:
            x = find_maximum_tables([table], [self.assumptions]).reshape(x.shape)
        known, free = x * is_audited, x.sum(0) * ~is_audited
        vertices = np.zeros((1, 2))
        if free.any():  # s restricts only the totals of a table with the levels (known, free)
            shares = np.column_stack([known.sum((0, 2)), free.sum(1)])
            counts = shares * table.counts.sum()
            totals = replace(
                TableEstimate.from_counts(counts),
                audited=np.append(counts * [1, 0], np.zeros(4)),
                case_rates=np.append(
                    divide_or_zero(known[1].sum(1, keepdims=True), shares) * [1, 0], np.zeros(4)
                ),
            )
            vertices = find_maximum_vertices(totals, self.s).reshape(-1, 2, 2, 2)[:, 1, :, 1]
        return compute_trimmed_bounds(targets, known, free, vertices)


@dataclass(frozen=True, eq=False)
class VerifiedFit(JointFit):
    """The fit of `JointAudit.replace_reference`, which fails exactly when its `audit_fit` does."""

    audit_fit: AuditedJointFit

    @cached_property
    def failure(self) -> EstimationFailure | None:
        """Why there is no test, or None if there is one."""
        return self.audit_fit.failure
