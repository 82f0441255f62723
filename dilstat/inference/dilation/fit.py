"""One fitted table: its test, bounds, confidence intervals and tests of minimum requirements."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, product

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.assumptions.error_rate import ErrorRateSet
from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.identification.bounds import compute_population_shares
from dilstat.identification.contrasts import MEASURE_COEFFICIENTS, ONE_TEST, RateContrast
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS, compute_breakdown_values
from dilstat.identification.error_rate import compute_error_rate_bounds, compute_error_rate_set
from dilstat.identification.identified_set import (
    IdentifiedSegments,
    compute_box_bounds,
    compute_identified_set,
)
from dilstat.identification.latent import build_test_targets
from dilstat.identification.measures import (
    ALL_MEASURES,
    LOWER,
    MEASURE_INDEX,
    NULL_VALUES,
    compute_apparent_measures,
)
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.bcs import BCS, check_bcs_validity
from dilstat.inference.dilation.confidence_set import ConfidenceRegion
from dilstat.inference.dilation.dilator_set import compute_breakdown
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.dilation.sampling_design import compute_max_design_effect
from dilstat.inference.dilation.verdicts import (
    TestOutcome,
    explain_missing_test,
    run_dilation_tests,
    select_completions,
)
from dilstat.inference.estimability import explain_missing_estimate
from dilstat.inference.options import FitOptions
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.breakdown import (
    find_breakdown_values,
    find_error_rate_breakdowns,
    get_lowest_accuracies,
)
from dilstat.inference.profile.intervals import ProfileSolver, align_measures, compute_intervals
from dilstat.messages.errors import check_alpha
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.tables.axes import ESTIMATE_ORDER
from dilstat.tables.sample import Sample, TableMetadata

ALL_ROWS = range(len(ALL_MEASURES))
_BATCH_SIZE = 64
_BREAKDOWN_BATCH_SIZE = 16  # each search tries up to 16 error rates at once


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSpecification:
    """A table with its assumptions and options, before any test has run."""

    sample: Sample
    origin: TableMetadata
    s: Reference
    options: FitOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(FitSpecification):
    """A table with the outcome of its test. Everything else is computed lazily."""

    outcome: TestOutcome
    precomputed_bounds: tuple[IdentifiedSegments, Array] | None = (
        None  # the identified set and bounds, if precomputed
    )
    detail: Detail = Detail.ALL  # of `outcome`; a decision suffices for intervals at `alpha`
    # Confidence intervals by (alpha, row of the measure).
    _interval_cache: dict[tuple[float, int], Array] = field(default_factory=dict, init=False)

    @property
    def alpha(self) -> float:
        return self.options.alpha

    @property
    def restriction(self) -> Restriction:
        return self.options.restriction

    @property
    def reject(self) -> bool:
        return self.outcome.pvalue <= self.alpha

    @property
    def resolved_reference(self) -> Reference:
        """`s` as the test used it: see `FitOptions.resolve_reference`."""
        return self.options.resolve_reference(self.s)

    @cached_property
    def assumptions(self) -> Assumptions:
        return Assumptions.from_reference(
            self.resolved_reference, self.sample.prevalence, self.restriction
        )

    @cached_property
    def table(self) -> Batch:
        return Batch.from_sample(self.sample, self.restriction)

    @cached_property
    def samples(self) -> list[Sample]:
        """The sample or, if it has unresolved rows, the completions that inference ranges over."""
        if self.sample.completions:
            return select_completions(self.sample, self.s, self.restriction)
        return [self.sample]

    @property
    def has_estimate(self) -> bool:
        """Whether the fit has bounds. With too few clusters it has bounds but no test."""
        if self.outcome.procedure or self.outcome.verdict != Verdict.NOT_ESTIMABLE:
            return bool(self.outcome.procedure)
        if explain_missing_estimate(self.sample):
            return False
        return bool(explain_missing_test(self.sample, self.restriction))

    @cached_property
    def identified_set(self) -> IdentifiedSegments:
        """The estimated identified set, which is empty without an estimate."""
        if self.precomputed_bounds:
            return self.precomputed_bounds[0]
        if not self.has_estimate:
            return IdentifiedSegments(math.nan, np.empty(0), np.empty((2, 0)))
        return self._compute_identified_set(self.restriction)

    def _compute_identified_set(self, restriction: Restriction) -> IdentifiedSegments:
        """Return the estimated identified set under `restriction`, over all completions if any."""
        if self.s.error_set:
            return compute_error_rate_set(self.sample.shares, self.s.error_set)
        sample, outline = self.sample, self.s.estimate_outline
        if sample.completions:
            corners = np.array([each.shares for each in sample.completions])
            return compute_box_bounds(corners, outline, restriction).segments
        return compute_identified_set(sample.shares, outline, restriction, sample.prevalence)

    @cached_property
    def bounds(self) -> Array:
        """Rows (lower, upper), in the order of ALL_MEASURES."""
        return (
            self.precomputed_bounds[1]
            if self.precomputed_bounds
            else self.identified_set.compute_bounds()
        )

    @property
    def apparent(self) -> Array:
        """Each measure with the reference taken as the truth, or NaN without a single table."""
        sample = self.sample
        if not sample.nobs or sample.completions or (not sample.design and sample.incomplete_count):
            return np.full(len(MEASURE_INDEX), np.nan)
        if sample.prevalence and not explain_missing_estimate(sample):
            s0, s1 = self.s.estimate_outline.mean(0)
            return compute_apparent_measures(
                compute_population_shares(sample.shares, s0, s1, np.mean(sample.prevalence))
            )
        return compute_apparent_measures(sample.shares)

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The known or implied prevalence: a number, a range (lower, upper), or NaN."""
        if known := self.sample.prevalence:
            return known[0] if known[0] == known[1] else (known[0], known[1])
        values = self.identified_set.prevalence
        if not len(values) and self.has_estimate and self.restriction:
            values = self._compute_identified_set(UNRESTRICTED).prevalence
        if len(values) > 1:
            return float(values[0]), float(values[-1])
        return float(values[0]) if len(values) else math.nan

    @property
    def least_favourable(self) -> Reference | None:
        """The point of a set of s with the maximum p-value, or None if `s` is a point."""
        point = self.outcome.tested_accuracy
        return Reference(**point._asdict()) if point and not self.s.is_point else None

    @property
    def fixed_accuracy(self) -> Accuracy | None:
        """The point of s at which a breakdown or a sweep holds the accuracy that it does not vary.

        It is the tested point, except that of rejected ranges it is the lowest corner: that is the
        nearest to a dilation, although under a design another can have the largest p-value.
        """
        if self.reject and self.s.is_plain and not (self.restriction or self.sample.prevalence):
            return Accuracy(*self.s.estimate_outline.min(0).tolist())
        return self.outcome.tested_accuracy

    @property
    def design_effect(self) -> float:
        """The maximum design effect, or NaN if the sample's variance is not estimated."""
        sample = self.sample
        if sample.completions or (
            sample.survey_design and self.outcome.verdict == Verdict.NOT_ESTIMABLE
        ):
            return math.nan
        return compute_max_design_effect(sample)

    @cached_property
    def bcs_caveat(self) -> str:
        """Why the paper's test may exceed its size on this table, or "" if it does not."""
        if not (point := self.outcome.tested_accuracy):
            return ""
        completions = (Batch.from_sample(each, self.restriction) for each in self.samples)
        tables = completions if self.sample.completions else [self.table]
        caveats = (
            check_bcs_validity(table.with_accuracy(np.array([point])))[0] for table in tables
        )
        return next(filter(None, caveats), "")

    @cached_property
    def bcs_outcome(self) -> TestOutcome | None:
        """The outcome of the paper's test beside the default's, or None where it is not valid."""
        is_default = self.options.method is DEFAULT_METHOD and self.outcome.procedure
        if not is_default or self.sample.completions or self.bcs_caveat:
            return None
        try:
            options = replace(self.options, method=BCS)
            reference = options.resolve_reference(self.s)
            options.check_design(self.sample)
        except ValueError:  # it does not support this restriction, validation study or design
            return None
        (outcome,) = run_dilation_tests(self.table, [reference], options)
        return outcome if outcome.procedure else None

    @cached_property
    def breakdown(self) -> Array:
        """Rows (estimate, upper confidence limit), in the order of BREAKDOWNS."""
        if self.s.error_set:
            if not self.has_estimate:
                return np.full((1, 2), np.nan)
            return _find_error_rate_breakdowns([self], self.table)
        sample, procedure, point = self.sample, self.outcome.procedure, self.fixed_accuracy
        if sample.completions or not (procedure and point) or self.restriction.identifies_point:
            values = np.full((len(BREAKDOWN_PARAMETERS), 2), np.nan)
            if self.has_estimate and not sample.completions:
                s0, s1 = min(self.s.estimate_outline, key=sum)
                shares, prevalence = sample.shares, sample.prevalence
                values[:, 0] = compute_breakdown_values(
                    shares, s0, s1, self.restriction, prevalence
                )
            return values
        s = self.resolved_reference
        if s.joined_counts:  # failing to reject over the study does not imply it at the estimate
            table = self.table.with_accuracy(s.estimate_outline)
            return compute_breakdown(table, procedure, self.alpha, rejected=self.reject or None)
        table = self.table.with_accuracy(np.array([point]))
        return compute_breakdown(table, procedure, self.alpha - s.gamma, rejected=self.reject)

    def resolve_alpha(self, alpha: float | None) -> float:
        """Return `alpha`, or the fit's own for None. Raise ValueError if it is invalid for `s`."""
        alpha = self.alpha if alpha is None else check_alpha(alpha)
        self.options.resolve_reference(self.s, alpha)
        return alpha

    def compute_intervals(
        self, alpha: float | None = None, rows: Sequence[int] = ALL_ROWS
    ) -> Array:
        """Return the confidence interval (lower, upper) of each measure in `rows`."""
        return np.asarray(compute_fit_intervals([self], alpha, rows)[0])

    def compute_implied_prevalences(self) -> Array:
        """Return the unclipped prevalence at each vertex of s, in each extreme completion."""
        tables = [Batch.from_sample(sample) for sample in self.sample.completions] or [self.table]
        return np.concatenate([x.with_accuracy(self.s.estimate_outline).prevalence for x in tables])

    def build_confidence_region(
        self, alpha: float, region_class: type[ConfidenceRegion]
    ) -> ConfidenceRegion | None:
        """Return the joint confidence set, or None without a test or with unresolved rows."""
        outcome = self.outcome
        self.s._check_no_error_rate("A joint confidence set, unlike conf_int(),")
        if self.restriction.is_nonlinear and region_class is not ConfidenceRegion:
            raise ValueError(
                f"method={region_class.name!r} cannot honour limits on the odds ratio. Use 'lr'."
            )
        if not outcome.procedure or self.sample.completions:
            return None
        ratio = outcome.procedure.max_cutoff_ratio if outcome.pvalue > alpha else 0.0
        s = (
            self.resolved_reference
            if region_class.uses_validation_likelihood
            else self.s._check_confidence_box(alpha)
        )
        dilator = outcome.tested_accuracy if ratio else None
        return region_class(self.table, s, alpha - s.gamma, self.identified_set, dilator, ratio)

    def _align_intervals(self, limits: Array, rows: Sequence[int], alpha: float) -> Array:
        """Return the profile-likelihood `limits` (rows, 2), adjusted to agree with the verdict.

        A procedure's own interval for Youden's index replaces the likelihood's.
        """
        outcome, s, names = (
            self.outcome,
            self.resolved_reference,
            [ALL_MEASURES[row] for row in rows],
        )
        compute_youden = outcome.procedure and outcome.procedure.compute_youden_interval
        if compute_youden and not self.sample.completions:
            youden = compute_youden(self.table, s.outline, alpha - s.gamma)
            if np.isfinite(youden).all():
                overrides = {"youden": youden, "balanced_accuracy": np.add(youden, 1) / 2}
                limits = np.array(list(map(overrides.get, names, limits, strict=True)))
        bounds = self.bounds[list(rows)]
        if self.detail == Detail.DECISION and self.reject:
            # The p-value itself matters only to an interval that contains its null value.
            ends, nulls = np.hstack([limits, bounds]), [NULL_VALUES.get(x, np.nan) for x in names]
            if ((np.fmin.reduce(ends, 1) <= nulls) & (np.fmax.reduce(ends, 1) >= nulls)).any():
                (outcome,) = run_dilation_tests(self.table, [s], self.options, None, Detail.PVALUE)
        return align_measures(limits, bounds, names, outcome.pvalue, outcome.is_above_chance, alpha)


def compute_fit_intervals(
    fits: Sequence[Fit], alpha: float | None, rows: Sequence[int], progress: bool | None = False
) -> Array:
    """Return the fits' confidence intervals for the measures in `rows`, in shape (fits, rows, 2).

    They are computed in batches, which is much faster than one by one, and cached on each fit. A
    fit without a test has NaN.
    """
    levels = [fit.resolve_alpha(alpha) for fit in fits]
    pending: dict[tuple[float, float, tuple[int, ...]], list[Fit]] = {}
    for fit, level in zip(fits, levels, strict=True):
        if missing := tuple(row for row in rows if (level, row) not in fit._interval_cache):
            if fit.outcome.procedure:
                pending.setdefault((level, fit.resolved_reference.gamma, missing), []).append(fit)
            else:
                fit._interval_cache.update({(level, row): np.full(2, np.nan) for row in missing})
    total = sum(map(len, pending.values()))
    with create_progress_bar("Computing", total, progress) if total > 1 else nullcontext() as bar:
        for (level, gamma, missing), group in pending.items():
            for batch in batched(group, _BATCH_SIZE, strict=False):
                hulls = _compute_interval_hulls(batch, missing, level - gamma)
                for fit, hull in zip(batch, hulls, strict=True):
                    aligned = fit._align_intervals(hull, missing, level)
                    fit._interval_cache.update(zip(product([level], missing), aligned, strict=True))
                if bar is not None:
                    bar.update(len(batch))
    pairs = zip(fits, levels, strict=True)
    return np.array([[fit._interval_cache[level, row] for row in rows] for fit, level in pairs])


def _compute_interval_hulls(fits: Sequence[Fit], rows: Sequence[int], alpha: float) -> Array:
    """Return each fit's profile-likelihood intervals for the measures in `rows`: (fits, rows, 2).

    With unresolved rows, an interval is the convex hull of those of the fit's completions.
    """
    targets = build_test_targets(tuple(ALL_MEASURES[row] for row in rows))
    estimates = [sample.estimate for fit in fits for sample in fit.samples]
    assumptions = [fit.assumptions for fit in fits for _ in fit.samples]
    lower, upper = np.moveaxis(compute_intervals(estimates, assumptions, targets, alpha), -1, 0)
    starts = np.cumsum([0, *(len(fit.samples) for fit in fits[:-1])])
    return np.stack([np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)], -1)


def cache_error_rate_breakdowns(fits: Sequence[Fit], progress: bool | None) -> None:
    """Set the `breakdown` of the fits with an error rate, in batches. They share `options`."""
    fits = [x for x in fits if x.s.error_set and x.outcome.procedure and "breakdown" not in vars(x)]
    with create_progress_bar("Searching", len(fits), progress if fits else False) as bar:
        for chunk in batched(fits, _BREAKDOWN_BATCH_SIZE, strict=False):
            for rows, tables in Batch.group_samples([x.sample for x in chunk], UNRESTRICTED):
                group = [chunk[row] for row in rows]
                for fit, row in zip(group, _find_error_rate_breakdowns(group, tables), strict=True):
                    vars(fit)["breakdown"] = row[None]
            bar.update(len(chunk))


def _find_error_rate_breakdowns(fits: Sequence[Fit], tables: Batch) -> Array:
    """Return each fit's lowest dilating error rate, as a row (estimate, lower confidence limit).

    `tables` has the fits' tables. Either all of the fits have a test, or there is only one fit.
    """
    first, youden = fits[0], RateContrast(MEASURE_COEFFICIENTS["youden"], ONE_TEST)

    def compute_bound_margins(indices: Array, references: list[Reference]) -> Array:
        """Return the distance from 0 to the bounds on Youden's index; negative if inside."""
        limits, ranges = zip(*(s.error_set or () for s in references), strict=True)
        error_set = ErrorRateSet(np.array(limits)[:, None, None], np.array(ranges)[:, None, None])
        shares = tables.shares[indices][:, ESTIMATE_ORDER[:4]].reshape(-1, 2, 2)
        bounds = compute_error_rate_bounds(youden, shares, error_set)
        return np.asarray((bounds * [1, -1]).max(1) - EQUALITY_TOLERANCE)

    def compute_test_margins(indices: Array, references: list[Reference]) -> Array:
        """Return the test's statistic minus its critical value."""
        outcomes = run_dilation_tests(tables.select(indices), references, first.options)
        return np.array([each.statistic - each.critical_value for each in outcomes])

    values, assumed = np.full((len(fits), 2), np.nan), [fit.s for fit in fits]
    values[:, 0] = find_error_rate_breakdowns(compute_bound_margins, assumed)
    if first.outcome.procedure:
        values[:, 1] = find_error_rate_breakdowns(compute_test_margins, assumed)
    return values


def compute_minimum_pvalue(fit: Fit, required: Mapping[str, float]) -> float:
    """Return the p-value for the null that some identified accuracy is below a `required` minimum.

    It is the largest of the measures' p-values: an intersection-union test, which needs no
    multiplicity adjustment.
    """
    if not fit.outcome.procedure:
        return math.nan
    tables = [sample.estimate for sample in fit.samples]
    profile = ProfileSolver(
        tables, [fit.assumptions] * len(tables), build_test_targets(tuple(required)), LOWER
    )
    pvalues = profile.compute_pvalues(np.outer(list(required.values()), [1, np.nan]))
    return min(float(pvalues[..., LOWER].max()) + fit.resolved_reference.gamma, 1)


def find_minimum_breakdown(fit: Fit, required: Mapping[str, float], alpha: float) -> Array:
    """Return the lowest reference accuracy at which the `required` minima are met.

    The rows, in the order of BREAKDOWNS, are (for the bounds, for the confidence limits). The
    accuracy that does not vary stays as assumed, over its whole range if it has one.
    """
    if not fit.outcome.procedure or fit.sample.completions:
        return np.full((len(BREAKDOWN_PARAMETERS), 2), np.nan)
    sample, minima = fit.sample, np.array(list(required.values()))
    rows, targets = [MEASURE_INDEX[name] for name in required], build_test_targets(tuple(required))

    def compute_bound_margins(ranges: Array) -> Array:
        """Return the minimum of lower bound - requirement, at each range of s in `ranges`."""
        outlines = (Reference(specificity=s0, sensitivity=s1).outline for s0, s1 in ranges)
        sets = (
            compute_identified_set(sample.shares, x, fit.restriction, sample.prevalence)
            for x in outlines
        )
        lower_bounds = np.array([each.compute_bounds()[rows, LOWER] for each in sets])
        return np.asarray((lower_bounds - minima).min(1) + EQUALITY_TOLERANCE)

    def compute_limit_margins(ranges: Array) -> Array:
        """Return `compute_bound_margins`, lowered to the margin of the lower confidence limits."""
        assumptions = list(map(fit.assumptions.replace_accuracy, ranges))
        limits = compute_intervals(
            [sample.estimate] * len(ranges), assumptions, targets, alpha, LOWER
        )
        margins = (limits[..., LOWER] - minima).min(1) + EQUALITY_TOLERANCE
        return np.asarray(np.minimum(margins, compute_bound_margins(ranges)))

    outline = fit.s.estimate_outline
    assumed = np.column_stack([outline.min(0), outline.max(0)])
    rate = None if sample.prevalence else float(fit.table.positive_rate[0])
    functions = compute_bound_margins, compute_limit_margins
    values = np.column_stack([find_breakdown_values(each, assumed, rate) for each in functions])
    lowest = get_lowest_accuracies(assumed, rate)[:, None]
    return np.where(values == np.inf, np.nan, np.maximum(values, lowest))
