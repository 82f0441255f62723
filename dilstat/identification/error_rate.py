"""Sharp bounds under a limit on the reference's error rate.

At one prevalence, E[w y] is convex (for a minimum) in the mass of cases that the reference misses.
Without any limit, the cases would take the levels with the lowest weights. So the optimal mass is
that allocation's, clipped to the `ErrorRateSet`, and only the prevalence is searched.
"""

from collections.abc import Iterator

import numpy as np

from dilstat.assumptions.error_rate import ErrorRateSet, convert_to_accuracy
from dilstat.identification.bounds import compute_trimming_bounds
from dilstat.identification.contrasts import SIDE_SIGNS, Contrast, compute_scenario_bounds
from dilstat.identification.identified_set import IdentifiedSegments, find_extreme_endpoints
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN, TINY
from dilstat.tables.axes import INDEX_INDICATOR, REFERENCE_INDICATOR

_SEGMENT_COUNT = 257
_REFINEMENTS, _GRID_REFINEMENTS = 5, 12
_OFFSETS = np.linspace(-1, 1, 33)  # each refinement divides the step by 16


def compute_error_rate_set(
    shares: Array, error_set: ErrorRateSet, round_count: int = _REFINEMENTS
) -> IdentifiedSegments:
    """Return the identified set of the table `shares`, which is (tp, fp, fn, tn).

    Each round after the first refines the grid of prevalences around every measure's extremes.
    """
    tp, fp, fn, tn = shares
    tau, rate = float(shares @ INDEX_INDICATOR), float(shares @ REFERENCE_INDICATOR)
    if not error_set.allows_rate(rate):
        return IdentifiedSegments(tau, np.empty(0), np.empty((2, 0)))
    positions, step = np.linspace(0, 1, _SEGMENT_COUNT), 1 / (_SEGMENT_COUNT - 1)
    for round_number in range(1, round_count + 1):
        prevalence, limits = error_set.locate_point(rate, positions, np.array([[0.0], [1.0]]))
        s1 = 1 - np.clip([[tn], [fp]], *limits) / prevalence  # for the lower and the upper bound
        minima, maxima = compute_trimming_bounds(
            np.array([0.0, 1.0]), np.array([[tn, fp], [fn, tp]]), prevalence, s1
        )
        covariance = np.sort([minima[0], maxima[1]], axis=0) - tau * prevalence
        is_at_end = abs(prevalence - prevalence.round()) < 2 * SAFETY_MARGIN
        distinct, indices = np.unique(
            np.where(is_at_end, prevalence.round(), prevalence), return_index=True
        )
        youden = covariance / (prevalence * (1 - prevalence))
        segments = IdentifiedSegments(tau, distinct, youden[:, indices])
        if round_number == round_count:
            break
        extremes = positions[indices[np.unique(find_extreme_endpoints(segments)[1])]]
        positions = np.append(positions, extremes[:, None] + step * _OFFSETS).clip(0, 1)
        step *= _OFFSETS[1] - _OFFSETS[0]
    return segments


def iterate_extreme_accuracies(
    shares: Array, error_set: ErrorRateSet
) -> Iterator[tuple[Array, Array]]:
    """Yield the (s0, s1) at which each of many tables, of shape (..., 4), can attain a bound.

    They are at five evenly spaced prevalences, and at the kinks where an error fills a whole cell.
    A table whose P(r = 1) does not fit `error_set` takes those of the nearest rate that does.
    """
    tp, fp, fn, tn = np.moveaxis(shares, -1, 0)
    rate, limit = np.clip(tp + fn, *error_set.compute_rate_range()), error_set.limit
    minimum, maximum = error_set.compute_prevalence_range(rate)
    for b, a in (fp, fn), (tn, tp):  # the errors' masses if the index test is perfect, or inverted
        kinks = rate + np.array([b - a, b, -a, 2 * b - limit, limit - 2 * a])
        for values in *np.linspace(minimum, maximum, 5), *kinks.clip(minimum, maximum):
            prevalence = values.clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN)
            lower, upper = error_set.compute_mass_limits(rate, prevalence)
            yield convert_to_accuracy(rate, prevalence, b.clip(lower.max(0), upper.min(0)))


def find_extreme_positions(contrast: Contrast, shares: Array, error_set: ErrorRateSet) -> Array:
    """Return the (u, v) in `error_set` of each table's lower and upper bound: (tables, 2, 2).

    `shares` has the shape (tables, 2, levels). If the order of the contrast's weights does not
    depend on the prevalence, the best v for each u has a closed form.
    """
    if not contrast.has_fixed_order:
        return _search_positions(contrast, shares, error_set)
    margin, rates = shares.sum(1), shares[:, 1].sum(1)[:, None, None]
    ascending = contrast.compute_weights(margin, rates[:, 0]).argsort(kind="stable")
    # By table and side: the cumulative P(y = 1) and P(y = 1, r = 0) as the cases fill the levels.
    orders = np.stack([ascending, ascending[:, ::-1]], axis=1)[:, :, None]
    masses = np.take_along_axis(np.stack([margin, shares[:, 0]], axis=1)[:, None], orders, 3)
    knots = np.cumulative_sum(masses, axis=3, include_initial=True).reshape(2 * len(shares), 2, -1)
    centres, step = np.full((len(shares), 2, 1), 0.5), 0.5
    lowest, highest = error_set.compute_prevalence_range(rates)
    for _ in range(_REFINEMENTS):
        u = (centres + step * _OFFSETS).clip(0, 1)
        prevalence = (lowest + u * (highest - lowest)).clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN)
        lower, upper = error_set.compute_mass_limits(rates, prevalence)
        minimum, maximum = lower.max(0), upper.min(0)
        optimum = _interpolate_rows(prevalence.reshape(len(knots), -1), knots).reshape(u.shape)
        width = maximum - minimum
        v = np.minimum((optimum - minimum).clip(0), width) / (abs(width) + TINY)
        accuracies = convert_to_accuracy(rates, prevalence, (1 - v) * minimum + v * maximum)
        scenarios = np.stack(accuracies, -1).reshape(len(shares), -1, 2)
        bounds = compute_scenario_bounds(contrast, shares, scenarios).reshape(*u.shape, 2)
        values = np.einsum("tsps->tsp", bounds) * SIDE_SIGNS[:, None]
        best = np.nan_to_num(values, nan=np.inf).argmin(2, keepdims=True)
        centres, step = np.take_along_axis(u, best, 2), step * (_OFFSETS[1] - _OFFSETS[0])
    return np.concatenate([centres, np.take_along_axis(v, best, 2)], axis=2)


def _interpolate_rows(values: Array, knots: Array) -> Array:
    """Return `np.interp` of each row of `values`, on its row (x, y) of `knots`: (rows, 2, knots).

    The loop is over the rows or over the linear pieces, whichever are fewer.
    """
    if len(knots) < knots.shape[2]:
        return np.array([np.interp(row, *xy) for row, xy in zip(values, knots, strict=True)])
    (x, y), (widths, rises) = (a.transpose(1, 2, 0)[..., None] for a in (knots, np.diff(knots)))
    pieces = zip(x[:-1], widths, rises / (widths + TINY), strict=True)
    return np.asarray(y[0] + sum((values - at).clip(0, size) * slope for at, size, slope in pieces))


def compute_error_rate_bounds(contrast: Contrast, shares: Array, error_set: ErrorRateSet) -> Array:
    """Return each table's (lower, upper), or NaN, for limits of shape (tables, 1, 1)."""
    rates = shares[:, 1].sum(1)[:, None, None]
    u, v = np.moveaxis(find_extreme_positions(contrast, shares, error_set)[:, None], -1, 0)
    scenarios = error_set.compute_accuracy(
        np.where(error_set.allows_rate(rates), rates, np.nan), u, v
    )
    return np.asarray(compute_scenario_bounds(contrast, shares, scenarios[:, 0]).diagonal(0, 1, 2))


def _search_positions(contrast: Contrast, shares: Array, error_set: ErrorRateSet) -> Array:
    """Return `find_extreme_positions` from a grid in (u, v), halved about its best point."""
    rates = shares[:, 1].sum(1)[:, None, None]
    centres, offsets = np.full((len(shares), 2, 1, 2), 0.5), _build_offsets(17)
    for refinement in range(_GRID_REFINEMENTS):
        points = (centres + offsets).clip(0, 1)
        scenarios = error_set.compute_accuracy(rates, points[..., 0], points[..., 1])
        bounds = compute_scenario_bounds(contrast, shares, scenarios.reshape(len(shares), -1, 2))
        values = np.einsum("tsps->tsp", bounds.reshape(points.shape)) * SIDE_SIGNS[:, None]
        best = np.nan_to_num(values, nan=np.inf).argmin(2)[..., None, None]
        centres, offsets = (
            np.take_along_axis(points, best, 2),
            _build_offsets(7) / 2 ** (refinement + 2),
        )
    return centres[:, :, 0]


def _build_offsets(count: int) -> Array:
    """Return a square grid of side 1 about the origin, in shape (`count`^2, 2)."""
    return np.indices((count, count)).reshape(2, -1).T / (count - 1) - 0.5
