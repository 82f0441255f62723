"""Inference that inverts a pool's intervals or test, over their level or over s.

Inverting over the level gives the tests of minimum requirements and of equal subgroups. Inverting
over the reference's accuracy gives the breakdown values.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.measures import LOWER, MEASURE_INDEX
from dilstat.inference.pooling.dilation import YOUDEN_ROWS
from dilstat.inference.pooling.estimates import MAX_RADIUS
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.profile.breakdown import (
    find_breakdown_values,
    find_error_rate_breakdown,
    get_lowest_accuracies,
)
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import MIN_PVALUE, compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, FLOAT32_TOLERANCE

COMPARED_MEASURES = ("sensitivity", "specificity", "youden")
_RADII = np.append(np.arange(0, 4, 0.25), [4, 5, 6, 8])  # a larger score counts as the last
_RADIUS_STAGES = [5, 11]  # the indices at which further radii are computed only if needed
_KNOT_FRACTIONS = np.linspace(0, 1, 8, endpoint=False)[:, None]
# Pools are not batched, so their searches bisect, for an accuracy after one coarse grid.
_BREAKDOWN_STEPS, _ERROR_RATE_STEPS = (8, 2, 2, 2, 2, 2), (2,) * 7


def compare_subgroups(pools: Sequence[Pool]) -> Array:
    """Test that independent pools share one median value, for each of COMPARED_MEASURES.

    Return rows (statistic, p-value). The statistic's null distribution is at most chi-squared with
    one degree of freedom fewer than the pools. They need not be equally heterogeneous.
    """
    from scipy.special import chdtrc

    rows = tuple(MEASURE_INDEX[name] for name in COMPARED_MEASURES)
    limits = np.empty((len(pools), 0, len(rows), 2))
    with create_progress_bar("Comparing", len(pools) * len(_RADII), None) as bar:
        for radii in np.split(_RADII, _RADIUS_STAGES):
            new_limits = []
            for pool in pools:
                new_limits.append(pool.compute_limits(radii, rows))
                bar.update(len(radii))
            limits = np.hstack([limits, new_limits])
            statistics = np.array(list(map(_minimize_squared_scores, np.moveaxis(limits, 2, 0))))
            if statistics.max() <= radii[-1] ** 2:  # no larger score can be part of a minimum
                break
    pvalues = np.maximum(chdtrc(len(pools) - 1, statistics), MIN_PVALUE)
    return np.column_stack([statistics, pvalues])


def _minimize_squared_scores(intervals: Array) -> float:
    """Return the minimum, over a measure's values, of the pools' summed squared normal scores.

    `intervals` has shape (pools, radii, 2), at the first few of _RADII. A pool's score at a value
    is the smallest radius at which its interval contains that value.
    """
    knots = np.unique(intervals)
    values = np.append(knots[:-1] + np.diff(knots) * _KNOT_FRACTIONS, knots[-1])
    total = np.zeros(len(values))
    for lower, upper in intervals.mT:
        scores = _interpolate_radii(values, upper), _interpolate_radii(-values, -lower)
        total += np.maximum(*scores) ** 2
    return float(total.min())


def _interpolate_radii(values: Array, upper_limits: Array) -> Array:
    """Return the smallest radius whose limit is at least each value, from the limits at _RADII."""
    limits, first_indices = np.unique(np.maximum.accumulate(upper_limits), return_index=True)
    return np.asarray(np.interp(values, limits, _RADII[first_indices], right=_RADII[-1]))


def compute_pooled_minimum_pvalue(pool: Pool, required: Mapping[str, float], alpha: float) -> float:
    """Return the p-value for the null hypothesis that some median is at most its `required` value.

    `required` maps "sensitivity" or "specificity" to its minimum. The p-value is the smallest level
    at which every two-sided interval lies above its minimum, or NaN if the pool has no test. The
    root is bracketed at `alpha`, so the test at that level agrees exactly with the intervals.
    """
    from scipy.optimize import brentq

    if not pool.is_tested:
        return np.nan
    rows, minima = tuple(MEASURE_INDEX[name] for name in required), list(required.values())

    @cache
    def compute_margin(radius: float) -> float:
        """Return the smallest excess of a lower limit at `radius` over its minimum."""
        margin = (pool.compute_limits(radius, rows)[:, LOWER] - minima).min()
        return float(np.nan_to_num(margin, nan=-1)) - EQUALITY_TOLERANCE

    critical_radius = float(to_z_score(alpha / 2))
    is_rejected = compute_margin(critical_radius) > 0
    start, stop = (critical_radius, MAX_RADIUS) if is_rejected else (0.0, critical_radius)
    if compute_margin(start) <= 0:
        return 1.0
    has_root = compute_margin(stop) <= 0
    radius = brentq(compute_margin, start, stop, xtol=FLOAT32_TOLERANCE) if has_root else stop
    pvalue = float(2 * compute_normal_tail(radius))
    return min(pvalue, alpha) if is_rejected else max(pvalue, math.nextafter(alpha, 1))


def find_pooled_breakdown(pool: Pool) -> Array:
    """Return rows (estimate, limit) of the reference's accuracy, in the order of BREAKDOWNS.

    Above `estimate`, the median bounds on Youden's index exclude 0. Above `limit`, the pooled test
    rejects. A value is 1 if no accuracy is sufficient. A row is NaN if no accuracy is a dilator.
    If s has an error rate, the only row is that of `find_error_rate_breakdown`.
    """
    if not pool.is_tested or pool.restriction.identifies_point:
        return _build_missing_breakdown(pool)

    def compute_bound_margin(s: Reference) -> float:
        """Return the distance from 0 to the bounds on Youden's index; negative if 0 is inside."""
        ((lower, upper),) = replace(pool, s=s).compute_bounds(YOUDEN_ROWS)
        return float(max(lower, -upper)) - EQUALITY_TOLERANCE

    def compute_test_margin(s: Reference) -> float:
        """Return the two-sided normal score of the test's p-value at `s`, less that of alpha."""
        return float(to_z_score(pool.refit(s).outcome.pvalue / 2) - to_z_score(pool.alpha / 2))

    margins = compute_bound_margin, compute_test_margin
    # An accuracy that does not fit the studies gives NaN. It is not a dilator, so its margin is 1.
    values = _search_references(pool, margins, missing_margin=1)
    if pool.s.error_set:
        return values
    values = np.maximum.accumulate(values, axis=1).clip(max=1)
    return np.where(values[:, :1] == -np.inf, np.nan, values)


def find_pooled_minimum_breakdown(pool: Pool, required: Mapping[str, float], alpha: float) -> Array:
    """Return rows (estimate, limit) of the reference's accuracy, in the order of BREAKDOWNS.

    These are the lowest accuracies at which the median lower bounds, and their confidence limits at
    `alpha`, meet the `required` minima. A value is NaN if no accuracy up to 1 is sufficient. If s
    has an error rate, the only row is that of `find_error_rate_breakdown`.
    """
    if not pool.is_tested:
        return _build_missing_breakdown(pool)
    rows, minima = tuple(MEASURE_INDEX[name] for name in required), list(required.values())
    get_pool = cache(lambda s: replace(pool, s=s))

    def compute_bound_margin(s: Reference) -> float:
        """Return the smallest excess of a lower bound at `s` over its minimum."""
        bounds = get_pool(s).compute_bounds(rows)
        return float((bounds[:, LOWER] - minima).min()) + EQUALITY_TOLERANCE

    def compute_limit_margin(s: Reference) -> float:
        """Return the smallest excess of a lower confidence limit at `s` over its minimum."""
        limits = get_pool(s).compute_limits(to_z_score(alpha / 2), rows)
        return float(np.minimum((limits[:, LOWER] - minima).min(), compute_bound_margin(s)))

    margins = compute_bound_margin, compute_limit_margin
    values = _search_references(pool, margins, missing_margin=-1)
    if pool.s.error_set:
        return values
    values = np.maximum(values, get_lowest_accuracies(*_get_assumed_ranges(pool))[:, None])
    return np.where(values == np.inf, np.nan, values)


def _build_missing_breakdown(pool: Pool) -> Array:
    """Return NaN in the shape of the pool's breakdown values."""
    return np.full((1 if pool.s.error_set else len(BREAKDOWN_PARAMETERS), 2), np.nan)


def _get_assumed_ranges(pool: Pool) -> tuple[Array, float | None]:
    """Return the arguments `assumed` and `rate` of `find_breakdown_values`."""
    assert pool.estimates
    outline = pool.s.estimate_outline
    rate = None if pool.prevalence else float(pool.estimates.proportions[0])
    return np.column_stack([outline.min(0), outline.max(0)]), rate


def _search_references(
    pool: Pool, margins: Sequence[Callable[[Reference], float]], missing_margin: float
) -> Array:
    """Return where each of the `margins` crosses 0, in shape (rows of the breakdown, margins).

    The accuracy that does not vary keeps its assumed range, or a validation study's estimate. A
    crossing is infinite if there is none, and an accuracy whose margin is NaN has `missing_margin`.
    """

    def find_crossing(compute_margin: Callable[[Reference], float]) -> Array:
        """Return the crossing of one margin, by row of the breakdown."""

        def compute_margins(references: Iterable[Reference]) -> Array:
            return np.array(list(map(compute_margin, references)))

        def compute_range_margins(ranges: Array) -> Array:
            """Return the margin at each of `ranges`, (k, 2, 2), of specificity and sensitivity."""
            values = compute_margins(Reference(specificity=s0, sensitivity=s1) for s0, s1 in ranges)
            return np.where(np.isnan(values), missing_margin, values)

        if pool.s.error_set:
            return find_error_rate_breakdown(compute_margins, pool.s, _ERROR_RATE_STEPS)
        assumed, rate = _get_assumed_ranges(pool)
        return find_breakdown_values(compute_range_margins, assumed, rate, _BREAKDOWN_STEPS)

    return np.column_stack(list(map(find_crossing, margins)))
