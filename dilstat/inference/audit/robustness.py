"""An audit's test of minimum requirements, and how its conclusions depend on s."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.measures import LOWER, MEASURE_INDEX, UPPER
from dilstat.inference.audit.fit import (
    AuditFit,
    build_audit_targets,
    compute_audit_intervals,
    fit_audits,
)
from dilstat.inference.audit.maximum import build_assumptions
from dilstat.inference.dilation.fit import compute_minimum_pvalue, find_minimum_breakdown
from dilstat.inference.profile.breakdown import find_breakdown_values
from dilstat.inference.profile.intervals import ProfileSolver
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.tables.audit import AnnotatedAuditSample

type _ComputeMargins = Callable[[Sequence[AuditFit]], Array]


def refit_audit(fit: AuditFit, references: Sequence[Reference]) -> list[AuditFit]:
    """Return the fit of the same rows and true labels under each of `references`."""
    fit.origin.require_reference("A sweep")
    reason = fit.known_outcome.reason if fit.has_no_data else None
    annotated = AnnotatedAuditSample(fit.sample, fit.origin, fit.truth, reason)
    return fit_audits([annotated] * len(references), references, fit.alpha)


def compute_audit_minimum_pvalue(fit: AuditFit, minima: Mapping[str, float]) -> float:
    """Return the smallest alpha at which every interval lies above its value in `minima`."""
    if fit.dilation_fit:
        return compute_minimum_pvalue(fit.dilation_fit, minima)
    if not fit.is_tested:
        return math.nan
    targets = build_audit_targets(tuple(MEASURE_INDEX[name] for name in minima), fit.level_count)
    solver = ProfileSolver([fit.sample.estimate], [build_assumptions(fit.s)], targets, LOWER)
    pvalues = solver.compute_pvalues(np.outer(list(minima.values()), [1, np.nan]))
    return float(pvalues[..., LOWER].max())


def find_audit_breakdown(fit: AuditFit) -> Array:
    """Return rows (estimate, limit) by BREAKDOWNS: the accuracy above which dilation is excluded.

    A value is 1 if no accuracy is sufficient, and NaN if every one that fits the true labels is.
    """
    if fit.dilation_fit:
        return fit.dilation_fit.breakdown

    def compute_bound_margins(fits: Sequence[AuditFit]) -> Array:
        """Return each fit's distance from 0 to its Youden bounds; negative if 0 is inside."""
        youden = np.array([each.compute_bounds([MEASURE_INDEX["youden"]])[0] for each in fits])
        return np.asarray(np.maximum(youden[:, LOWER], -youden[:, UPPER]) - EQUALITY_TOLERANCE)

    def compute_test_margins(fits: Sequence[AuditFit]) -> Array:
        """Return the normal score of each fit's two-sided p-value, less that of alpha."""
        pvalues = np.array([each.outcome.pvalue for each in fits])
        return np.asarray(to_z_score(pvalues / 2) - to_z_score(fit.alpha / 2))

    values = _search_accuracies(fit, compute_bound_margins, compute_test_margins)
    return np.where(values == -np.inf, np.nan, np.minimum(values, 1))


def find_audit_minimum_breakdown(fit: AuditFit, minima: Mapping[str, float], alpha: float) -> Array:
    """Return rows (estimate, limit) by BREAKDOWNS: the lowest accuracy at which `minima` are met.

    A value is NaN if the answer is the same at every accuracy that fits the true labels.
    """
    if fit.dilation_fit:
        return find_minimum_breakdown(fit.dilation_fit, minima, alpha)
    rows, required = (
        [MEASURE_INDEX[name] for name in minima],
        np.array(list(minima.values())) - EQUALITY_TOLERANCE,
    )

    def compute_bound_margins(fits: Sequence[AuditFit]) -> Array:
        """Return each fit's smallest excess of a lower bound over its minimum."""
        return np.array([(each.compute_bounds(rows)[:, LOWER] - required).min() for each in fits])

    def compute_limit_margins(fits: Sequence[AuditFit]) -> Array:
        """Return each fit's smallest excess of a lower confidence limit over its minimum."""
        return np.asarray(
            (compute_audit_intervals(fits, rows, alpha, LOWER)[..., LOWER] - required).min(1)
        )

    values = _search_accuracies(fit, compute_bound_margins, compute_limit_margins)
    return np.where(np.isinf(values), np.nan, values)


def _search_accuracies(fit: AuditFit, *margin_functions: _ComputeMargins) -> Array:
    """Return `find_breakdown_values` for each margin of the refitted audit, in shape (3, margins).

    An accuracy that the true labels reject cannot change a conclusion, so it takes the margin of
    `fit` itself. Without s, or without a test, no result depends on an accuracy: all are NaN.
    """
    if fit.s is None or not fit.is_tested:
        return np.full((len(BREAKDOWN_PARAMETERS), len(margin_functions)), np.nan)
    outline = fit.s.estimate_outline
    fits_by_s: dict[Reference, AuditFit] = {}

    def get_cached_fits(ranges: Array) -> list[AuditFit]:
        """Return the audit's fit at each of `ranges`, (k, 2, 2), of the reference's accuracy."""
        references = [Reference(specificity=s0, sensitivity=s1) for s0, s1 in ranges]
        uncached = [s for s in dict.fromkeys(references) if s not in fits_by_s]
        fits_by_s.update(zip(uncached, refit_audit(fit, uncached), strict=True))
        return [fits_by_s[s] for s in references]

    def find_crossings(compute_margins: _ComputeMargins) -> Array:
        """Return the accuracy at which `compute_margins` crosses 0, by row of BREAKDOWNS."""
        assumed_margin = compute_margins([fit])[0]
        return find_breakdown_values(
            lambda ranges: np.nan_to_num(
                compute_margins(get_cached_fits(ranges)), nan=assumed_margin
            ),
            np.column_stack([outline.min(0), outline.max(0)]),
            rate=None,
        )

    return np.column_stack(list(map(find_crossings, margin_functions)))
