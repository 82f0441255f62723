"""The fit of a table in which some rows have a true label: its verdict, bounds and intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.reference import Reference
from dilstat.identification.audit import INDEX_RESULTS, REFERENCE_RESULTS, compute_polytope_bounds
from dilstat.identification.latent import (
    Targets,
    build_measure_targets,
    get_cell_coordinates,
    stack_targets,
)
from dilstat.identification.measures import (
    ALL_MEASURES,
    LOWER,
    MEASURE_INDEX,
    NULL_VALUES,
    compute_apparent_measures,
)
from dilstat.inference.audit.maximum import (
    build_assumptions,
    compute_compatibility_pvalues,
    find_maximum_tables,
    find_maximum_vertices,
    get_accuracy_ranges,
)
from dilstat.inference.constants import AUDIT_CONFLICT_ALPHA_SHARE
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.fit import Fit, compute_fit_intervals
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.dilation.verdicts import TestOutcome, run_dilation_tests
from dilstat.inference.estimability import explain_missing_estimate, explain_missing_sample_variance
from dilstat.inference.options import FitOptions
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.compatibility import find_rate_conflict
from dilstat.inference.profile.intervals import (
    ProfileSolver,
    align_measures,
    compute_intervals,
    enclose_bounds,
)
from dilstat.messages.errors import check_alpha
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.sampling.estimate import TableEstimate, TableEstimator
from dilstat.sampling.records import Records
from dilstat.tables.audit import AnnotatedAuditSample, AuditSample
from dilstat.tables.axes import ESTIMATE_ORDER, PATTERN_LEVELS, PATTERN_REFERENCE
from dilstat.tables.missingness import DesignLabels, explain_unresolved
from dilstat.tables.sample import AnnotatedSample, Sample, SurveyDesign, TableMetadata

REFERENCE_MEASURES = ("sensitivity", "specificity")
# Bounds and intervals have a row for each of the index test's measures, then of the reference's.
ROW_MEASURES = (*ALL_MEASURES, *REFERENCE_MEASURES)
REFERENCE_ROWS = list(range(len(ALL_MEASURES), len(ROW_MEASURES)))
_NO_ROWS_REASON = "No row has a result of the index test: every one was blank, or was dropped."
_NO_TRUTH_REASON = (
    "No row has a true label, so nothing can be estimated without the reference's accuracy. "
    "Audit some rows, or give s."
)
_NO_LABELS_REASON = "No row has a true label, and there is no reference. Audit some rows."
CONFLICT_REASON = "The data reject the assumed accuracy of the reference."
CONFLICT_REMEDY = " Leave out s to rely on the audit alone, or assume an accuracy that fits it."


class AuditOutcome(NamedTuple):
    """The outcome of an audit's test. Without a test, only the verdict and the reason are set."""

    verdict: str
    reason: str | None = None
    statistic: float = np.nan
    critical_value: float = np.nan
    pvalue: float = np.nan
    compatibility_pvalue: float = np.nan


@dataclass(frozen=True, eq=False)
class AuditBatch:
    """Audited tables with one signature, which are solved together when one is first needed."""

    tables: list[TableEstimate]
    assumptions: list[Assumptions]

    @cached_property
    def pvalues(self) -> Array:
        """The p-values for Youden's index being above 0, and below 0, of shape (tables, 2)."""
        targets = build_audit_targets((MEASURE_INDEX["youden"],), self.tables[0].shares.shape[1])
        return ProfileSolver(self.tables, self.assumptions, targets).compute_pvalues(0.0)[:, 0]

    @cached_property
    def maxima(self) -> Array:
        """A maximum-likelihood latent table for each table, of shape (tables, cells)."""
        return find_maximum_tables(self.tables, self.assumptions)


@dataclass(frozen=True, eq=False)
class AuditFit:
    """One audited table and its outcome. The test, bounds and intervals are lazy."""

    sample: AuditSample
    origin: TableMetadata
    truth: TableMetadata  # of the true labels, as if they were an index test
    s: Reference | None
    alpha: float
    known_outcome: AuditOutcome  # with a `batch`, it lacks the test of Youden's index
    has_estimate: bool = True
    batch: AuditBatch | None = None
    batch_index: int = 0
    _intervals: dict[tuple[float, int], Array] = field(default_factory=dict, init=False)

    @cached_property
    def outcome(self) -> AuditOutcome:
        """The `known_outcome`, completed by the two-sided test of Youden's index = 0."""
        if not self.batch:
            return self.known_outcome
        above, below = self.batch.pvalues[self.batch_index].tolist()
        if (pvalue := min(above, below)) <= self.alpha:
            verdict = Verdict.INFORMATIVE if pvalue == above else Verdict.INVERTED
        elif self.is_point:
            verdict = Verdict.INDEPENDENCE_NOT_REJECTED
        else:
            verdict = Verdict.DILATION_NOT_REJECTED
        statistic, critical = abs(to_z_score(np.array([pvalue, self.alpha]) / 2)).tolist()
        compatibility = self.known_outcome.compatibility_pvalue
        return AuditOutcome(verdict, None, statistic, critical, pvalue, compatibility)

    @property
    def reject(self) -> bool:
        return bool(self.outcome.pvalue <= self.alpha)

    @property
    def is_tested(self) -> bool:
        return bool(self.batch) or not np.isnan(self.known_outcome.pvalue)

    @property
    def has_no_data(self) -> bool:
        """Whether the sample has no estimate for a reason other than a conflict with s."""
        return self.known_outcome.verdict == Verdict.NOT_ESTIMABLE and not self.has_estimate

    @property
    def level_count(self) -> int:
        """The number of index levels: 2, or 4 if rows of unaudited strata have the level t + 2."""
        return int(self.sample.estimate.shares.shape[1])

    @cached_property
    def dilation_fit(self) -> Fit | None:
        """The dilation model's fit if there is an s but no true label, and otherwise None."""
        if self.s is None or self.sample.audited.any():
            return None
        return fit_dilation(self.sample, self.origin, self.s, self.alpha)

    @cached_property
    def _vertices(self) -> Array:
        """The vertices of the polytope of maximum-likelihood latent tables, of shape (k, 8)."""
        batch = self.batch
        get_maximum = (lambda: batch.maxima[self.batch_index]) if batch else None
        return find_maximum_vertices(self.sample.estimate, self.s, get_maximum)

    @cached_property
    def bounds(self) -> Array:
        """The range of each of ROW_MEASURES over the maximum-likelihood tables: (rows, 2)."""
        return self.compute_bounds(range(len(ROW_MEASURES)))

    def compute_bounds(self, rows: Sequence[int]) -> Array:
        """Return these `rows` of `bounds`, without computing the others."""
        if "bounds" in vars(self):
            return self.bounds[list(rows)]
        bounds = np.full((len(ROW_MEASURES), 2), np.nan)
        if self.has_estimate and (index_rows := [row for row in rows if row not in REFERENCE_ROWS]):
            bounds[index_rows] = (
                self.dilation_fit.bounds[index_rows]
                if self.dilation_fit
                else compute_polytope_bounds(self._vertices, INDEX_RESULTS, index_rows)
            )
        if self.has_estimate and max(rows) in REFERENCE_ROWS:
            measures = [MEASURE_INDEX[name] for name in REFERENCE_MEASURES]
            bounds[REFERENCE_ROWS] = compute_polytope_bounds(
                self._vertices, REFERENCE_RESULTS, measures
            )
        return bounds[list(rows)]

    @cached_property
    def estimates(self) -> Array:
        """The point estimate of each of ROW_MEASURES; NaN where its two bounds differ."""
        return np.where(_are_points(self.bounds), self.bounds[:, LOWER], np.nan)

    @cached_property
    def is_point(self) -> bool:
        """Whether the index test's table against the truth is identified."""
        rows = MEASURE_INDEX["accuracy"], MEASURE_INDEX["prevalence"]
        return bool(_are_points(self.compute_bounds(rows)).all())

    @property
    def apparent(self) -> Array:
        """The index test's measures, with the reference taken as the truth."""
        has_table = self.has_estimate or self.known_outcome.verdict == Verdict.INCOMPATIBLE
        has_table &= self.origin.has_reference
        return compute_apparent_measures(
            compute_cell_shares(self.sample) if has_table else np.full(4, np.nan)
        )

    @cached_property
    def audit_only_fit(self) -> AuditFit:
        """The fit that relies on the audit alone."""
        if self.s is None or self.has_no_data:
            return self
        return fit_audits(
            [AnnotatedAuditSample(self.sample, self.origin, self.truth)], [None], self.alpha
        )[0]

    def compute_intervals(self, rows: Sequence[int], alpha: float | None = None) -> Array:
        """Return the limits of those `rows` of ROW_MEASURES, in shape (rows, 2)."""
        return np.asarray(compute_cached_intervals([self], rows, alpha)[0])


def _are_points(bounds: Array) -> Array:
    """Return whether the two `bounds` in each row are equal, within rounding error."""
    lower, upper = bounds.T
    return np.asarray(np.isclose(lower, upper, rtol=SAFETY_MARGIN, atol=SAFETY_MARGIN))


def compute_cell_shares(sample: AuditSample) -> Array:
    """Return the shares of (tp, fp, fn, tn), with NaN for any that the rows do not identify."""
    table = sample.estimate
    shares = table.shares.reshape(2, -1, 2).sum(1)
    if (unresolved := table.unresolved_shares) is not None:
        is_unknown = unresolved[:2] + unresolved[2:, None] > 0
        shares = np.where(is_unknown, np.nan, shares * (1 - unresolved.sum()))
    return np.asarray(shares.ravel()[ESTIMATE_ORDER[:4]])


@cache
def build_audit_targets(rows: tuple[int, ...], level_count: int = 2) -> Targets:
    """Return the functions of the latent table to minimise for these `rows` of ROW_MEASURES."""
    _, reference, level = get_cell_coordinates(level_count)
    tests = (reference if row in REFERENCE_ROWS else level % 2 for row in rows)
    return stack_targets(
        [
            build_measure_targets((ROW_MEASURES[row],), tuple(results.tolist()))
            for row, results in zip(rows, tests, strict=True)
        ]
    )


def fit_audits(
    samples: Sequence[AnnotatedAuditSample], references: Sequence[Reference | None], alpha: float
) -> list[AuditFit]:
    """Return each table's fit. One that cannot be fitted has the verdict "not estimable"."""
    fits: list[AuditFit] = []
    batches = defaultdict(list)
    for (sample, origin, truth, problem), s in zip(samples, references, strict=True):
        problem = problem or _explain_no_estimate(sample, s, origin)
        reason = problem or (sample.design.variance_failure if sample.design else None)
        outcome = AuditOutcome(Verdict.NOT_ESTIMABLE, reason)
        fit = AuditFit(sample, origin, truth, s, alpha, outcome, not problem)
        if not problem and fit.dilation_fit:
            fit = _copy_dilation_outcome(fit, fit.dilation_fit)
        elif not reason:
            batches[fit.level_count, build_assumptions(s).signature].append(len(fits))
        fits.append(fit)
    for indices in batches.values():
        for index, fit in zip(indices, _build_batch([fits[i] for i in indices]), strict=True):
            fits[index] = fit
    return fits


def explain_no_plan(fit: AuditFit) -> str | None:
    """Return why no audit of these rows can be planned, or None if one can."""
    reason = fit.known_outcome.reason
    resolved_by_audit = (
        _NO_TRUTH_REASON,
        _NO_LABELS_REASON,
        fit.dilation_fit and fit.dilation_fit.outcome.reason,
    )
    if not fit.has_estimate and reason not in resolved_by_audit:
        return reason
    if fit.level_count > 2:
        return (
            "A plan assigns rows to cells, and this audit skipped whole strata, or classes of "
            "verified_by. Audit some of their rows first, or plan for them alone with subset."
        )
    if np.isnan(compute_cell_shares(fit.sample)).any():
        return (
            "A plan needs each cell's share of the rows, and these are unknown: some rows lack one "
            "test's result, and no row like them has both."
        )
    return None


def compute_cached_intervals(
    fits: Sequence[AuditFit], rows: Sequence[int], alpha: float | None
) -> Array:
    """Return `compute_audit_intervals`, cached on each fit. `alpha` defaults to each fit's own."""
    levels = [fit.alpha if alpha is None else check_alpha(alpha) for fit in fits]
    pending = defaultdict(list)
    for fit, level in zip(fits, levels, strict=True):
        if missing := tuple(row for row in rows if (level, row) not in fit._intervals):
            pending[level, missing].append(fit)
    for (level, missing), group in pending.items():
        for fit, limits in zip(group, compute_audit_intervals(group, missing, level), strict=True):
            fit._intervals.update(zip(product([level], missing), limits, strict=True))
    pairs = zip(fits, levels, strict=True)
    return np.array([[fit._intervals[level, row] for row in rows] for fit, level in pairs])


def compute_audit_intervals(
    fits: Sequence[AuditFit], rows: Sequence[int], alpha: float, side: int | None = None
) -> Array:
    """Return the limits of `rows` of ROW_MEASURES, in shape (fits, rows, 2); NaN without a test.

    With a `side`, only that side's limits are required, of measures that have no null value.
    """
    limits = np.full((len(fits), len(ROW_MEASURES), 2), np.nan)
    batches: dict[tuple[tuple[int, ...], int], list[int]] = defaultdict(list)
    dilation_fits: dict[int, Fit] = {}
    for index, fit in enumerate(fits):
        if not fit.is_tested:
            continue
        accuracy = get_accuracy_ranges(fit.s)[::-1]
        limits[index, REFERENCE_ROWS] = accuracy
        known_rows = {row for row in REFERENCE_ROWS if not np.ptp(limits[index, row])}
        if fit.dilation_fit:
            dilation_fits[index] = fit.dilation_fit
            known_rows.update(MEASURE_INDEX.values())
        batches[tuple(row for row in rows if row not in known_rows), fit.level_count].append(index)
    if dilation_fits and (index_rows := [row for row in rows if row not in REFERENCE_ROWS]):
        intervals = compute_fit_intervals(list(dilation_fits.values()), alpha, index_rows)
        limits[np.ix_(list(dilation_fits), index_rows)] = intervals
    for (unknown_rows, level_count), indices in batches.items():
        if not unknown_rows:
            continue
        batch = [fits[index] for index in indices]
        tables = [fit.sample.estimate for fit in batch]
        assumptions = [build_assumptions(fit.s) for fit in batch]
        targets = build_audit_targets(unknown_rows, level_count)
        intervals = compute_intervals(tables, assumptions, targets, alpha, side)
        for index, fit, unaligned in zip(indices, batch, intervals, strict=True):
            lowest, highest = limits[index, REFERENCE_ROWS].T[..., None]
            limits[index, unknown_rows] = _align_intervals(fit, unknown_rows, unaligned, alpha)
            limits[index, REFERENCE_ROWS] = limits[index, REFERENCE_ROWS].clip(lowest, highest)
    return limits[:, rows]


def _align_intervals(fit: AuditFit, rows: Sequence[int], intervals: Array, alpha: float) -> Array:
    """Return `intervals`, (rows, 2), widened to the fit's bounds and aligned with its test.

    An interval then contains an uninformative test's value exactly when the p-value exceeds
    `alpha`.
    """
    names = [ROW_MEASURES[row] for row in rows]
    if NULL_VALUES.keys().isdisjoint(names):
        return enclose_bounds(intervals, fit.compute_bounds(rows))
    verdict, youden = fit.outcome.verdict, fit.bounds[MEASURE_INDEX["youden"], LOWER]
    is_informative = verdict == Verdict.INFORMATIVE or (verdict != Verdict.INVERTED and youden > 0)
    pvalue = fit.outcome.pvalue
    return align_measures(intervals, fit.bounds[list(rows)], names, pvalue, is_informative, alpha)


def _explain_no_estimate(
    sample: AuditSample, s: Reference | None, origin: TableMetadata
) -> str | None:
    """Return why the sample has no estimate (no rows, or neither `s` nor labels), or None."""
    if not sample.rows[:6].any():
        return _NO_ROWS_REASON
    if s is not None or sample.audited.any():
        return None
    return _NO_TRUTH_REASON if origin.has_reference else _NO_LABELS_REASON


def _copy_dilation_outcome(fit: AuditFit, dilation_fit: Fit) -> AuditFit:
    """Return `fit` with the verdict and test of `dilation_fit`, for an audit with no labels."""
    test = dilation_fit.outcome
    outcome = AuditOutcome(
        test.verdict, test.reason, test.statistic, test.critical_value, test.pvalue
    )
    updated = replace(fit, known_outcome=outcome, has_estimate=dilation_fit.has_estimate)
    vars(updated)["dilation_fit"] = dilation_fit  # so that the test does not run again
    return updated


def _build_batch(fits: Sequence[AuditFit]) -> list[AuditFit]:
    """Return `fits` after the test of s: as "incompatible", or else in one `AuditBatch`.

    The fits must have equal level counts, and assumptions of one signature.
    """
    tables = [fit.sample.estimate for fit in fits]
    assumptions = [build_assumptions(fit.s) for fit in fits]
    pvalues = [np.nan] * len(fits)
    if fits[0].s:
        pvalues = compute_compatibility_pvalues(tables, assumptions).tolist()
    batch, tested = AuditBatch([], []), []
    for fit, table, assumed, pvalue in zip(fits, tables, assumptions, pvalues, strict=True):
        conflict = fit.s and find_rate_conflict(table, fit.s.joined, fit.alpha)
        if conflict or pvalue <= AUDIT_CONFLICT_ALPHA_SHARE * fit.alpha:
            reason = (conflict or CONFLICT_REASON) + CONFLICT_REMEDY
            outcome = AuditOutcome(Verdict.INCOMPATIBLE, reason, compatibility_pvalue=pvalue)
            tested.append(replace(fit, known_outcome=outcome, has_estimate=False))
            continue
        outcome = AuditOutcome(Verdict.DILATION_NOT_REJECTED, compatibility_pvalue=pvalue)
        tested.append(
            replace(fit, known_outcome=outcome, batch=batch, batch_index=len(batch.tables))
        )
        batch.tables.append(table)
        batch.assumptions.append(assumed)
    return tested


def fit_dilation(sample: AuditSample, origin: TableMetadata, s: Reference, alpha: float) -> Fit:
    """Return the default fit of the dilation model, which an audit with no true labels equals."""
    annotated, options = (
        _build_dilation_sample(sample),
        FitOptions(UNRESTRICTED, DEFAULT_METHOD, alpha),
    )
    table = annotated.sample
    if (
        problem := annotated.failure_reason
        or explain_missing_estimate(table)
        or explain_missing_sample_variance(table)
    ):
        outcome = TestOutcome(Verdict.NOT_ESTIMABLE, problem)
    else:
        (outcome,) = run_dilation_tests(
            Batch.from_sample(table, UNRESTRICTED), [options.resolve_reference(s)], options
        )
    return Fit(sample=table, origin=origin, s=s, options=options, outcome=outcome)


def remove_audit(table: TableEstimate) -> TableEstimate:
    """Return the estimate of the same rows without their true labels."""
    design = table.design
    if design:
        overlap = design.cluster_overlap
        design = replace(
            design,
            covariance=np.asarray(design.covariance)[:4, :4],
            cluster_overlap=None if overlap is None else overlap[:3, :3],
        )
    return replace(table, audited=None, case_rates=None, design=design)


def _build_dilation_sample(sample: AuditSample) -> AnnotatedSample:
    """Return the sample's 2 x 2 table and survey design, as `DilationModel` would count them."""
    rows, order = tuple(map(int, sample.rows)), ESTIMATE_ORDER[:4]
    unweighted = Sample(rows[:4], None, rows[4:6], rows[6:])
    table, units = remove_audit(sample.estimate), sum(rows)
    if table_design := table.design:
        covariance, df = np.asarray(table_design.covariance), table_design.df
        units = table_design.cluster_count or units
    elif unweighted.incomplete_count:
        records = Records(
            level_count=2,
            levels=PATTERN_LEVELS,
            reference=PATTERN_REFERENCE,
            counts=sample.rows,
            classes=PATTERN_LEVELS,
        )
        estimator = TableEstimator(records)
        if problem := explain_unresolved(estimator, DesignLabels()):
            return AnnotatedSample(unweighted, failure_reason=problem)
        covariance, df = estimator.covariances[0], np.inf
    else:
        return AnnotatedSample(unweighted)
    effective_share = table_design.effective_df / df if table_design and 0 < df < np.inf else 1
    design = SurveyDesign(
        shares=tuple(table.shares.ravel()[order].tolist()),
        covariance=tuple(map(tuple, covariance[np.ix_(order, order)].tolist())),
        unit_count=units,
        effective_unit_count=units * effective_share,
        stratum_count=sample.design.stratum_count if sample.design else 1,
        is_clustered=bool(table_design and table_design.cluster_count),
        is_weighted=not np.allclose(table.counts.ravel()[order], rows[:4]),
        design_df=df,
        estimate=table,
    )
    return AnnotatedSample(replace(unweighted, design=design))
