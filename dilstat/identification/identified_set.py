"""The sharp identified set for the index test's (specificity, sensitivity).

One reference accuracy gives a segment on a line through (1 - tau, tau), as in `bounds`. A set of
accuracies, a range of prevalences or a range of tables gives a union of such segments. An `outline`
is the polygon of reference accuracies, with rows (specificity, sensitivity).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.identification.bounds import (
    PrevalenceRange,
    build_prevalence_grid,
    compute_implied_prevalence,
    compute_index_accuracy,
    compute_population_shares,
    compute_youden_bounds,
)
from dilstat.identification.measures import ALL_MEASURES, compute_range, evaluate_measures
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import (
    EQUALITY_TOLERANCE,
    ROUNDING_ERROR,
    SAFETY_MARGIN,
    SUM_TOLERANCE,
    TINY,
)
from dilstat.tables.axes import AGREEMENT_DIRECTION, INDEX_INDICATOR, REFERENCE_INDICATOR

_SEGMENT_COUNT = 513  # the size of the grid of prevalences
_EDGE_POINT_COUNT = 96  # of a set of accuracies, for a box of tables
_RAY_ROUND_COUNT, _RAY_STEPS = 6, 4  # each round divides the step along a ray by _RAY_STEPS
_REFINEMENT_STEPS = 16  # into which each round divides the grid steps next to an extreme


@dataclass(frozen=True, eq=False)
class IdentifiedSegments:
    """The identified set: an interval for Youden's index at each prevalence, in ascending order."""

    index_positive_rate: Numbers  # P(t = 1); in a case-control sample, one for each segment
    prevalence: Array  # (segments,), with none if the set is empty
    youden: Array  # (2, segments): the lower and upper bounds

    @property
    def is_empty(self) -> bool:
        """Whether the assumptions are incompatible with the table."""
        return not len(self.prevalence)

    @property
    def meets_antidiagonal(self) -> bool:
        """Whether the range of Youden's index includes 0."""
        return not self.is_empty and self.youden.min() <= EQUALITY_TOLERANCE >= -self.youden.max()

    @property
    def endpoints(self) -> Array:
        """Shape (2, 2, segments): specificity and sensitivity, at the lower and upper endpoint."""
        return compute_index_accuracy(self.index_positive_rate, self.prevalence, self.youden)

    @property
    def outline(self) -> Array:
        """The vertices (specificity, sensitivity) around the set, without consecutive repeats."""
        lower, upper = self.endpoints.transpose(1, 2, 0)
        vertices = np.vstack([lower, upper[::-1]])
        is_distinct = (
            abs(np.diff(vertices, axis=0, prepend=np.inf)).max(1, initial=0) > EQUALITY_TOLERANCE
        )
        return np.asarray(vertices[is_distinct])

    def evaluate_endpoints(self) -> Array:
        """Return ALL_MEASURES at the lower, then the upper endpoints: (measures, 2 * segments)."""
        specificity, sensitivity = self.endpoints
        values = evaluate_measures(specificity, sensitivity, self.prevalence)
        return values.reshape(len(ALL_MEASURES), -1)

    def compute_bounds(self) -> Array:
        """Return (lower, upper) for each of ALL_MEASURES, which are monotone along a segment."""
        return compute_range(self.evaluate_endpoints())

    def compute_distance(self, specificity: float, sensitivity: float) -> float:
        """Return the maximum-norm distance from a point to the segment nearest it; inf if none."""
        if self.is_empty:
            return np.inf
        point, youden = np.array([specificity, sensitivity]), specificity + sensitivity - 1
        if np.ndim(self.index_positive_rate):
            if polygon.contains_points(self.outline, point):
                return 0.0
            nearest = compute_index_accuracy(
                self.index_positive_rate, self.prevalence, np.clip(youden, *self.youden)
            )
            return float(abs(nearest.T - point).max(1).min())
        if abs(youden) <= SAFETY_MARGIN and self.meets_antidiagonal:
            return float(abs(sensitivity - self.index_positive_rate))
        implied = 1 - (sensitivity - self.index_positive_rate) / youden if youden else 0.5
        prevalence = np.clip(implied, self.prevalence[0], self.prevalence[-1])
        lower, upper = (np.interp(prevalence, self.prevalence, bound) for bound in self.youden)
        nearest = compute_index_accuracy(
            self.index_positive_rate, prevalence, np.clip(youden, lower, upper)
        )
        return float(abs(nearest - point).max())

    def compute_screened_prevalence(self, rate: float) -> list[tuple[float, float]]:
        """Return the prevalences at which the index test is positive at `rate`: 0 to 2 intervals.

        They are (rate + specificity - 1) / J = pi + (rate - tau) / J, which is monotone in Youden's
        index J on each side of 0.
        """
        lower, upper = self.youden
        excess = rate - self.index_positive_rate + 0 * lower
        null_excess = excess[(lower <= EQUALITY_TOLERANCE) & (upper >= -EQUALITY_TOLERANCE)]
        if len(null_excess) and null_excess.min() <= ROUNDING_ERROR >= -null_excess.max():
            return [(0.0, 1.0)]  # a test with J = 0 has this rate at every prevalence
        intervals = []
        for inner, outer, mask in (
            (np.maximum(lower, TINY), upper, upper > EQUALITY_TOLERANCE),
            (np.minimum(upper, -TINY), lower, lower < -EQUALITY_TOLERANCE),
        ):
            if mask.any():
                values = self.prevalence[mask] + excess[mask] / np.array([inner[mask], outer[mask]])
                intervals.append((max(float(values.min()), 0.0), min(float(values.max()), 1.0)))
        intervals = sorted((start, stop) for start, stop in intervals if start <= stop)
        if len(intervals) == 2 and intervals[1][0] <= intervals[0][1]:
            return [(intervals[0][0], max(intervals[0][1], intervals[1][1]))]
        return intervals


class _OverlappingSegments(IdentifiedSegments):
    """The set of a case-control sample in which each reference accuracy has its own P(t = 1)."""

    @property
    def outline(self) -> Array:
        """The envelope of the segments, from the range of sensitivity at each Youden's index."""
        if self.is_empty:
            return np.empty((0, 2))
        grid = np.linspace(self.youden.min(), self.youden.max(), 201)
        minima, maxima = np.array(list(map(self._compute_sensitivity_range, grid))).T
        sensitivity, youden = np.append(minima, maxima[::-1]), np.append(grid, grid[::-1])
        points = np.column_stack([1 + youden - sensitivity, sensitivity])
        return np.asarray(points[np.isfinite(sensitivity)].clip(0, 1))

    def _compute_sensitivity_range(self, youden: float) -> tuple[float, float]:
        """Return the (minimum, maximum) sensitivity at this Youden's index; (inf, -inf) if none."""
        is_covered = (self.youden[0] <= youden) & (youden <= self.youden[1])
        values = compute_index_accuracy(self.index_positive_rate, self.prevalence, youden)[1][
            is_covered
        ]
        return values.min(initial=np.inf), values.max(initial=-np.inf)


def compute_identified_set(
    shares: Array,
    outline: Array,
    restriction: Restriction = UNRESTRICTED,
    prevalence: PrevalenceRange = None,
) -> IdentifiedSegments:
    """Return the identified set of the table `shares`, over the compatible part of `outline`.

    `prevalence` is the population's range, if the reference's classes were sampled separately.
    """
    if prevalence is not None:
        return _compute_case_control_set(shares, outline, restriction, prevalence)
    s0, s1 = _build_reference_grid(shares, outline, restriction).T
    implied, lower, upper, is_feasible = compute_youden_bounds(shares, s0, s1, restriction)
    segments = np.array(
        [
            np.where(is_feasible, implied, np.inf).min(0),
            np.where(is_feasible, lower, np.inf).min(0),
            np.where(is_feasible, np.maximum(lower, upper), -np.inf).max(0),
        ]
    )[:, is_feasible.any(0)]
    return IdentifiedSegments(float(shares @ INDEX_INDICATOR), segments[0], segments[1:])


def _compute_case_control_set(
    shares: Array, outline: Array, restriction: Restriction, prevalence: tuple[float, ...]
) -> IdentifiedSegments:
    """Return the identified set of a case-control sample, on a grid of prevalence and accuracy.

    Each point of the grid has its own population table, and so its own segment.
    """
    grid = build_prevalence_grid(prevalence, _SEGMENT_COUNT if len(outline) == 1 else 33)
    s0, s1 = polygon.sample_polygon(outline, 256 if len(grid) > 1 else 2048, 24).T
    tables = compute_population_shares(shares, s0, s1, grid[:, None])
    _, lower, upper, is_feasible = compute_youden_bounds(tables, s0, s1, restriction)
    youden = np.array([lower, np.maximum(lower, upper)])[:, is_feasible]
    prevalences = grid.repeat(len(s0))[is_feasible.ravel()]
    set_type = IdentifiedSegments if len(outline) == 1 else _OverlappingSegments
    return set_type((tables @ INDEX_INDICATOR)[is_feasible], prevalences, youden)


def compute_batch_identified_sets(
    shares: Array, s: Array, restriction: Restriction
) -> list[tuple[IdentifiedSegments, Array]]:
    """Return each table's identified set and its bounds on ALL_MEASURES, at one accuracy each.

    `shares` has the shape (tables, 4), and `s` (tables, 2).
    """
    prevalence, lower, upper, is_feasible = compute_youden_bounds(
        shares, s[:, 0], s[:, 1], restriction
    )
    tau = shares @ INDEX_INDICATOR
    youden = np.where(is_feasible, [lower, np.maximum(lower, upper)], np.nan)
    specificity, sensitivity = compute_index_accuracy(tau, prevalence, youden)
    bounds = compute_range(evaluate_measures(specificity, sensitivity, prevalence))
    slices = (slice(row, row + count) for row, count in enumerate(is_feasible.tolist()))
    return [
        (IdentifiedSegments(tau[row], prevalence[segment], youden[:, segment]), bounds[..., row])
        for row, segment in enumerate(slices)
    ]


def select_boundary_references(shares: Array, outline: Array, restriction: Restriction) -> Array:
    """Return up to 14 accuracies in `outline`, as (k, 2), that attain the identified set's edge."""
    points = _build_reference_grid(shares, outline, restriction)
    s0, s1 = np.moveaxis(points, -1, 0)
    _, lower, upper, is_feasible = compute_youden_bounds(shares, s0, s1, restriction)
    rows = np.flatnonzero(is_feasible.any(1))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), 7)).astype(int)]
    columns = [np.where(is_feasible, bound, np.inf)[rows].argmin(1) for bound in (lower, -upper)]
    return np.unique(np.vstack([points[rows, column] for column in columns]), axis=0)


def _build_reference_grid(shares: Array, outline: Array, restriction: Restriction) -> Array:
    """Return the accuracies in `outline` at which the bounds can be extreme, by prevalence.

    The shape is (prevalences, candidates, 2), on a grid of all prevalences that `outline` implies.
    """
    if len(outline) == 1:
        return outline[None]
    at_vertices = compute_implied_prevalence(shares @ REFERENCE_INDICATOR, *outline.T)
    if at_vertices.max() < 0 or at_vertices.min() > 1:
        return np.empty((0, 1, 2))
    prevalence = np.unique(_fill_prevalence_grid(at_vertices))
    return _find_extreme_references(shares, outline, restriction, prevalence, meets_outline=True)


def _fill_prevalence_grid(values: Array) -> Array:
    """Return an even grid over the range of `values` clipped to [0, 1], and then those values."""
    values = values.clip(0, 1)
    return np.append(np.linspace(values.min(), values.max(), _SEGMENT_COUNT), values)


def _find_extreme_references(
    shares: Array,
    outline: Array,
    restriction: Restriction,
    prevalence: Array,
    *,
    meets_outline: bool = False,
) -> Array:
    """Return the accuracies in `outline` at which the bounds can be extreme at each `prevalence`.

    The shape is (prevalences, candidates, 2), padded with NaN. The accuracies with one prevalence
    lie on a ray from (P(r = 0), P(r = 1)), along which every moment is linear. So the candidates
    are where the ray crosses `outline`, and where two moments are equal. `meets_outline` asserts
    that the rays meet `outline`, so that no crossing means it is a segment along one ray.
    """
    rate = shares @ REFERENCE_INDICATOR
    origin, direction = np.array([1 - rate, rate]), np.column_stack([prevalence, 1 - prevalence])
    crossings = np.sort(polygon.find_intersections(outline, origin, direction), axis=1)
    crossings = crossings[:, : max(1, int(np.isfinite(crossings).sum(1).max()))]
    if meets_outline and np.isnan(crossings).all():
        at_vertices = outline.sum(1) - 1
        samples = np.linspace(at_vertices.min(), at_vertices.max(), 65)
        crossings = np.tile(samples, (len(prevalence), 1))

    if restriction.is_nonlinear:
        return _search_rays(shares, outline, restriction, origin, direction, crossings)

    def compute_moment_means(distance: float) -> Array:
        """Return all limits on P(t = 1, y = 1) at `distance` along each ray, as (rays, limits)."""
        _, *functions = restriction.build_moment_functions(*(origin + distance * direction).T)
        means = np.concatenate(functions, axis=1) @ shares
        return np.column_stack([means, 0 * prevalence, prevalence])

    means = compute_moment_means(0.5)
    changes = compute_moment_means(1.0) - means
    i, j = np.triu_indices(means.shape[1], 1)
    gap, gap_change = means[:, i] - means[:, j], changes[:, i] - changes[:, j]
    kinks = 0.5 - 0.5 * gap / np.where(abs(gap_change) > EQUALITY_TOLERANCE, gap_change, np.nan)
    nearest, farthest = (ufunc.reduce(crossings, axis=1)[:, None] for ufunc in (np.fmin, np.fmax))
    is_inside = (nearest <= kinks) & (kinks <= farthest)
    points = origin + kinks[..., None] * direction[:, None]
    is_inside[is_inside] = polygon.contains_points(outline, points[is_inside])
    kinks, is_inside = kinks[:, is_inside.any(0)], is_inside[:, is_inside.any(0)]
    distances = np.hstack([crossings, np.where(is_inside, kinks, np.nan)])
    return np.asarray((origin + distances[..., None] * direction[:, None]).clip(0, 1))


def _search_rays(
    shares: Array,
    outline: Array,
    restriction: Restriction,
    origin: Array,
    direction: Array,
    crossings: Array,
) -> Array:
    """Return `_find_extreme_references` for a restriction that has no linear moments.

    `crossings`, (rays, k), has the distances along `direction` at which each ray meets `outline`.
    Between them, a grid is refined around the least lower and the greatest upper bound, unless
    that is at an end of the ray and gets worse from there at the finest step.
    """

    def locate_points(rays: Array, distances: Array) -> Array:
        """Return the accuracies at `distances`, (rays, k), along these `rays`."""
        return np.asarray((origin + distances[..., None] * direction[rays, None]).clip(0, 1))

    def select_best(rays: Array, distances: Array) -> Array:
        """Return each bound's best of `distances` and `crossings`, (rays, 2); NaN if none fits."""
        is_inside = polygon.contains_points(outline, locate_points(rays, distances))
        distances = np.hstack([crossings[rays], np.where(is_inside, distances, np.nan)])
        s0, s1 = locate_points(rays, distances).T
        _, lower, upper, is_valid = compute_youden_bounds(shares, s0, s1, restriction)
        indices = np.where(is_valid, [lower, -upper], np.inf).argmin(1).T
        return np.where(is_valid.any(0)[:, None], np.take_along_axis(distances, indices, 1), np.nan)

    all_rays = np.arange(len(direction))
    if len(outline) <= 2:
        return locate_points(all_rays, crossings)
    low, high = (ufunc.reduce(crossings, axis=1)[:, None] for ufunc in (np.fmin, np.fmax))
    step, offsets = (high - low) / (2 * _RAY_STEPS), np.arange(-_RAY_STEPS, _RAY_STEPS + 1)
    finest = step / _RAY_STEPS ** (_RAY_ROUND_COUNT - 1)
    grid = np.hstack([low + finest, (low + high) / 2 + step * offsets[1:-1], high - finest])
    best = select_best(all_rays, grid)
    rays = np.flatnonzero(~((best == low) | (best == high)).all(1))
    for _ in range(_RAY_ROUND_COUNT - 1 if len(rays) else 0):
        step = step / _RAY_STEPS
        centres = np.where(np.isnan(best), np.hstack([low, high]), best)[rays, :, None]
        distances = (centres + step[rays, None] * offsets).reshape(len(rays), -1)
        best[rays] = select_best(rays, distances.clip(low[rays], high[rays]))
    return locate_points(all_rays, np.hstack([crossings, best]))


class BoxBounds(NamedTuple):
    """The identified set over a box of tables."""

    segments: IdentifiedSegments
    tables: Array  # (k, 4): the tables in the box that attain some measure's bound


def compute_box_bounds(corners: Array, outline: Array, restriction: Restriction) -> BoxBounds:
    """Return the identified set over the box of tables with these `corners`, of shape (k, 4).

    If some rows' reference results are unrestricted, P(t = 1) is known, and tp and fn each have a
    range. The grid of prevalences is refined around each measure's extremes.
    """
    tau, rates = float(corners[0] @ INDEX_INDICATOR), corners @ REFERENCE_INDICATOR
    grid = _fill_prevalence_grid(compute_implied_prevalence(rates[:, None], *outline.T))
    prevalence, youden, tables = np.empty(0), np.empty((2, 0)), np.empty((2, 0, 4))
    for _ in range(5 if len(outline) == 1 else 2):
        new_youden, new_tables = _compute_box_segments(corners, outline, restriction, grid)
        prevalence, order = np.unique(np.append(prevalence, grid), return_index=True)
        youden = np.hstack([youden, new_youden])[:, order]
        tables = np.hstack([tables, new_tables])[:, order]
        if np.isnan(youden).all():
            return BoxBounds(
                IdentifiedSegments(tau, np.empty(0), np.empty((2, 0))), np.empty((0, 4))
            )
        sides, indices = find_extreme_endpoints(IdentifiedSegments(tau, prevalence, youden))
        before, after = (
            prevalence.take(np.unique(indices) + step, mode="clip") for step in (-1, 1)
        )
        grid = np.linspace(before, after, 2 * _REFINEMENT_STEPS + 1).ravel()
    is_feasible = ~np.isnan(youden[0])
    segments = IdentifiedSegments(tau, prevalence[is_feasible], youden[:, is_feasible])
    return BoxBounds(segments, tables[sides, indices])


def find_extreme_endpoints(segments: IdentifiedSegments) -> tuple[Array, Array]:
    """Return the side (0 lower, 1 upper) and the segment of each measure's minimum and maximum."""
    values = segments.evaluate_endpoints()
    values = values[~np.isnan(values).all(1)]
    objectives = np.nan_to_num(np.vstack([values, -values]), nan=np.inf)
    return np.divmod(objectives.argmin(1), len(segments.prevalence))


def _compute_box_segments(
    corners: Array, outline: Array, restriction: Restriction, prevalence: Array
) -> tuple[Array, Array]:
    """Return the bounds on Youden's index at each prevalence, and the tables that attain them.

    The shapes are (2, prevalences) and (2, prevalences, 4). A bound is NaN if no table in the box
    with these `corners` has that prevalence. A prevalence and an accuracy fix tp + fn; each bound
    on P(t = 1, y = 1) is then convex or concave in tp, with its optimum at a known point.
    """
    points = polygon.sample_polygon(outline, _EDGE_POINT_COUNT)
    points = np.broadcast_to(points, (len(prevalence), *points.shape))
    if len(outline) > 1:
        at_corners = (
            _find_extreme_references(x, outline, restriction, prevalence) for x in corners
        )
        points = np.hstack([points, *at_corners])
    s0, s1 = np.moveaxis(points, -1, 0)
    reference_tp, reference_fp = s1 * prevalence[:, None], (1 - s0) * (1 - prevalence[:, None])
    tau, rate = corners[0] @ INDEX_INDICATOR, reference_tp + reference_fp
    base = np.stack([0 * rate, tau + 0 * rate, rate, 1 - tau - rate], -1)  # the table with tp = 0
    minima, maxima = corners.min(0), corners.max(0)
    min_tp, max_tp = (
        np.maximum(minima[0], rate - maxima[2]),
        np.minimum(maxima[0], rate - minima[2]),
    )
    for moment in np.moveaxis(restriction.build_moment_functions(s0, s1).testable, -2, 0):
        slope = moment @ AGREEMENT_DIRECTION
        root = -np.vecdot(moment, base) / slope
        min_tp = np.where(slope > 0, np.fmax(min_tp, root), min_tp)
        max_tp = np.where(slope > 0, max_tp, np.fmin(max_tp, root))
    optima = [reference_fp, reference_tp + restriction.min_repeated_fp_share * reference_fp]
    tp = np.clip([min_tp, max_tp] if restriction.identifies_point else optima, min_tp, max_tp)
    tables = base + tp[..., None] * AGREEMENT_DIRECTION
    tables[tables < SUM_TOLERANCE] = 0
    bounds = compute_youden_bounds(tables, s0, s1, restriction)
    is_feasible = min_tp <= max_tp + SUM_TOLERANCE
    objectives = np.where(is_feasible, [bounds.lower[0], -bounds.upper[1]], np.inf)
    best = np.array([[0], [1]]), np.arange(len(prevalence)), objectives.argmin(2)
    lower, upper = np.where(is_feasible.any(1), objectives[best] * [[1], [-1]], np.nan)
    return np.array([lower, np.maximum(lower, upper)]), tables[best]
