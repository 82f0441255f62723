"""Plane geometry of polygons, and the polygonal outline of an implicitly defined region.

A polygon is an array of vertices of shape (k, 2). Its last vertex joins its first.
"""

from collections.abc import Callable

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import (
    FLOAT32_TOLERANCE,
    ROUNDING_ERROR,
    SAFETY_MARGIN,
    SUM_DECIMALS,
    SUM_TOLERANCE,
    TINY,
)

PlaneFunction = Callable[[Array, Array], Array]  # elementwise in (x, y)
MarginFunction = Callable[[Array, Array, Array], Array]  # elementwise in (region's index, x, y)

_SLICE_COUNT = 200
_POSITIONS = (1 - np.cos(np.linspace(0, np.pi, 22))) / 2  # on a segment, denser near its endpoints
_END_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 25)
_MARGIN_TOLERANCE = 3e-3  # before the last secant step, which leaves an error near its square
_BRACKET_TOLERANCE = 1e-3  # relative to the distance, for a margin that is discontinuous
_MAX_GROWTH = 3  # of the distance in one step, so that a ray stops at its first root
_MAX_RAY_ITERATIONS = 24
_REFINED_EDGE_COUNT = 32
_DIRECTION_DECIMALS = 12  # so that a ray along an axis stays on it


def _compute_cross_product(a: Array, b: Array) -> Array:
    """Return the scalar cross product of the plane vectors on the last axes of `a` and `b`."""
    return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def _compute_edges(vertices: Array) -> Array:
    """Return the vector from each vertex to the next, in shape (k, 2)."""
    return np.asarray(np.roll(vertices, -1, axis=0) - vertices)


def compute_area(vertices: Array) -> float:
    """Return the area of a simple polygon, by the shoelace formula."""
    doubled = _compute_cross_product(vertices - vertices[:1], _compute_edges(vertices)).sum()
    return abs(float(doubled)) / 2


def find_intersections(vertices: Array, origins: Array, directions: Array) -> Array:
    """Return d such that `origin + d * direction` is on each edge, or NaN: shape (lines, edges)."""
    edges, offsets = _compute_edges(vertices), vertices - origins[..., None, :]
    directions = directions[..., None, :]
    determinant = _compute_cross_product(directions, edges)
    determinant = np.where(abs(determinant) > ROUNDING_ERROR, determinant, np.nan)
    edge_position = _compute_cross_product(offsets, directions) / determinant
    is_on_edge = abs(edge_position - 0.5) <= 0.5 + SAFETY_MARGIN
    return np.where(is_on_edge, _compute_cross_product(offsets, edges) / determinant, np.nan)


def is_self_intersecting(vertices: Array) -> bool:
    """Return whether any two non-adjacent edges intersect."""
    positions = find_intersections(vertices, vertices, _compute_edges(vertices))
    intersects = abs(positions - 0.5) <= 0.5 + SAFETY_MARGIN
    index = np.arange(len(vertices))
    separation = (index[:, None] - index) % len(vertices)
    return bool((intersects & (separation > 1) & (separation < len(vertices) - 1)).any())


def contains_points(vertices: Array, points: Array) -> Array:
    """Return whether each point is inside, by the even-odd rule. On an edge it is unspecified."""
    edges, offsets = _compute_edges(vertices), points[..., None, :] - vertices
    spans_height = (offsets[..., 1] < 0) != np.roll(offsets[..., 1] < 0, -1, axis=-1)
    is_left = _compute_cross_product(edges, offsets) * edges[:, 1] > 0
    return np.asarray((spans_height & is_left).sum(-1) % 2 == 1)


def is_on_boundary(vertices: Array, points: Array) -> Array:
    """Return whether each point lies on an edge, up to rounding error."""
    edges, offsets = _compute_edges(vertices), points[..., None, :] - vertices
    projection, squared_length = (offsets * edges).sum(-1), (edges**2).sum(-1)
    is_between = (projection >= 0) & (projection <= squared_length)
    is_between &= (squared_length > 0) | ~offsets.any(-1)
    is_collinear = abs(_compute_cross_product(edges, offsets)) <= SUM_TOLERANCE
    return np.asarray((is_between & is_collinear).any(-1))


def sample_perimeter(vertices: Array, count: int) -> Array:
    """Return `count` points evenly spaced by arc length, in shape (count, 2)."""
    closed = np.vstack([vertices, vertices[:1]])
    arc_lengths = np.append(0, np.hypot(*_compute_edges(vertices).T).cumsum())
    positions = np.linspace(0, arc_lengths[-1], count, endpoint=False)
    return np.column_stack([np.interp(positions, arc_lengths, axis) for axis in closed.T])


def sample_polygon(vertices: Array, count: int, grid_size: int = 3) -> Array:
    """Return distinct points that represent a polygon.

    They are up to `count` of its vertices, `count` points on its perimeter, and the interior
    points of a square grid with `grid_size` points on a side.
    """
    if len(vertices) == 1:
        return vertices
    lower, upper = vertices.min(0), vertices.max(0)
    indices = np.indices((grid_size, grid_size)).reshape(2, -1).T
    grid = lower + (upper - lower) * (indices + 1) / (grid_size + 1)
    corners = vertices[:: 1 + len(vertices) // (count + 1)]
    points = [corners, sample_perimeter(vertices, count), grid[contains_points(vertices, grid)]]
    return np.unique(np.vstack(points).round(SUM_DECIMALS), axis=0)


def find_pareto_minima(points: Array) -> Array:
    """Return the points that no other point is below and left of, sorted by x."""
    ordered = np.unique(points.round(SUM_DECIMALS), axis=0)
    running_minimum = np.append(np.inf, np.minimum.accumulate(ordered[:-1, 1]))
    return np.asarray(ordered[ordered[:, 1] < running_minimum])


def clip_polygon(vertices: Array, minimum: Array) -> Array:
    """Return the part of a polygon where (x, y) >= `minimum` (Sutherland-Hodgman)."""
    for axis in range(2):
        edges, heights = _compute_edges(vertices), vertices[:, axis] - minimum[axis]
        crosses = (heights >= 0) != np.roll(heights >= 0, -1)
        fractions = heights / np.where(crosses, edges[:, axis], np.inf)
        candidates = np.stack([vertices, vertices - edges * fractions[:, None]], axis=1)
        vertices = candidates[np.column_stack([heights >= 0, crosses])]
    return vertices


def merge_outlines(outlines: list[Array]) -> Array:
    """Return a polygon around `outlines` that is convex along each line x + y = constant."""
    outlines = [outline for outline in outlines if len(outline)]
    if len(outlines) < 2:
        return outlines[0] if outlines else np.empty((0, 2))
    starts = np.concatenate(outlines)
    stops = np.concatenate([part for each in outlines for part in (each[1:], each[:1])])
    sums, stop_sums = starts.sum(1), stops.sum(1)
    steps = (1 - np.cos(np.linspace(0, np.pi, _SLICE_COUNT))) / 2
    levels = sums.min() + np.ptp(sums) * steps.clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN)
    # Slices through each outline's extreme points preserve the bounding box of the union.
    extremes = [each[[*each.argmin(0), *each.argmax(0)]].sum(1) for each in outlines]
    levels = np.unique(np.concatenate([levels, *extremes]))
    # Each edge crosses a consecutive run of the levels.
    first = levels.searchsorted(np.minimum(sums, stop_sums) - ROUNDING_ERROR)
    counts = levels.searchsorted(np.maximum(sums, stop_sums) + ROUNDING_ERROR, "right") - first
    edges = np.arange(len(sums)).repeat(counts)
    indices = np.arange(len(edges)) + (first + counts - counts.cumsum())[edges]
    change = (stop_sums - sums)[edges]
    fractions = (levels[indices] - sums[edges]) / np.where(abs(change) > SUM_TOLERANCE, change, 1)
    heights = starts[edges, 1] + fractions.clip(0, 1) * (stops - starts)[edges, 1]
    lower, upper = np.full((2, len(levels)), [[np.inf], [-np.inf]])
    np.minimum.at(lower, indices, heights)
    np.maximum.at(upper, indices, heights)
    heights, levels = np.append(lower, upper[::-1]), np.append(levels, levels[::-1])
    return np.asarray(np.column_stack([levels - heights, heights])[np.isfinite(heights)].clip(0, 1))


def trace_outlines(
    margin: MarginFunction, segments: Array, scales: Array, maxima: Array
) -> list[Array]:
    """Return the outline of each region `margin <= 0`, in its box from (0, 0) to its `maxima`.

    Each of `segments`, of shape (regions, 2, 2), lies in its region, and `margin` increases away
    from it like a z-score. `scales`, (regions, 2), has the approximate thickness along each axis.
    Rays are cast from a segment's sides and around its endpoints, and then two more through each
    edge where the outline curves most.
    """
    if not (count := len(segments)):
        return []
    regions, changes = np.arange(count)[:, None], segments[:, 1] - segments[:, 0]
    extents = changes / scales
    # A ray is a position on the segment and an angle. In order, the rays wind once around it.
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * maxima[:, None]
    axes = np.broadcast_to(np.vstack([np.eye(2), -np.eye(2)]), corners.shape)
    indices, angles = [], []
    for end in (1, 0):
        outward = np.arctan2(extents[:, 1:], extents[:, :1]) + np.pi * (1 - end)
        x, y = np.hstack([(corners - segments[:, [end]]) / scales[:, None], axes]).transpose(
            2, 0, 1
        )
        offsets = (np.arctan2(y, x) - outward + np.pi) % (2 * np.pi) - np.pi
        offsets = np.where(abs(offsets) < np.pi / 2, offsets, np.pi / 2)
        offsets = np.sort(np.hstack([np.tile(_END_ANGLES, (count, 1)), offsets]))
        side = np.arange(1, len(_POSITIONS) - 1)[:: 1 - 2 * end]
        indices += [np.full(offsets.shape[1], -end), side]
        angles += [outward + offsets, np.tile(outward + np.pi / 2, len(side))]
    origins = segments[:, :1] + _POSITIONS[:, None] * changes[:, None]
    at_origins = margin(regions.repeat(len(_POSITIONS)), *origins.reshape(-1, 2).T)
    order = np.concatenate(indices)
    fields = _POSITIONS[order], np.hstack(angles), at_origins.reshape(count, -1)[:, order], 2.0
    rays = np.stack(np.broadcast_arrays(*fields), axis=-1)
    is_repeat = ~np.diff(rays[..., 0] * extents.any(1)[:, None], prepend=np.nan).astype(bool)
    is_repeat &= np.diff(rays[..., 1], prepend=np.nan) == 0
    regions, rays = (~is_repeat).nonzero()[0], rays[~is_repeat]
    points, rays[:, 3] = _cast_rays(margin, regions, rays, segments, scales, maxima)

    # The triangle that a vertex makes with its neighbours measures the curvature there.
    starts = np.searchsorted(regions, np.arange(count))
    following = np.arange(1, len(points) + 1)
    following[starts - 1] = np.roll(starts, 1)
    edges = points[following] - points
    areas = np.empty(len(points))
    areas[following] = abs(_compute_cross_product(edges, edges[following]))
    areas += areas[following]
    areas[starts - 1] = -np.inf  # the edge that closes an outline
    ranked = np.lexsort([-areas, regions])
    refined = np.sort(ranked[starts[:, None] + np.arange(_REFINED_EDGE_COUNT)], axis=None).repeat(2)
    thirds = np.tile([1 / 3, 2 / 3], len(refined) // 2)[:, None]
    extra_rays = rays[refined] + thirds * (rays[refined + 1] - rays[refined])
    extra_points, _ = _cast_rays(margin, regions[refined], extra_rays, segments, scales, maxima)
    points = np.insert(points, refined + 1, extra_points, axis=0)
    outlines = np.split(points, (starts + 2 * _REFINED_EDGE_COUNT * np.arange(count))[1:])
    return [each[np.append(True, np.diff(each, axis=0).any(1))] for each in outlines]


def _cast_rays(
    margin: MarginFunction,
    regions: Array,
    rays: Array,
    segments: Array,
    scales: Array,
    maxima: Array,
) -> tuple[Array, Array]:
    """Return where each ray leaves its region or its box: the points (rays, 2) and the distances.

    `regions` has each ray's index into the last three arguments, which are as in `trace_outlines`.
    `rays` has rows (position on the segment from 0 to 1, angle, margin there, starting distance).
    The search is the secant method, safeguarded by bisection.
    """
    positions, angles, previous_value, start = rays.T
    first, last = segments[regions].transpose(1, 2, 0)
    origins, maximum = first + positions * (last - first), maxima[regions].T
    directions = np.array([np.cos(angles), np.sin(angles)]).round(_DIRECTION_DECIMALS)
    steps = scales[regions].T * directions
    axis_limits = np.where(steps > 0, maximum - origins, origins) / np.maximum(abs(steps), TINY)
    max_distances = np.where(steps == 0, np.inf, axis_limits).min(0).clip(min=0)

    def to_points(distances: Array, rows: Array) -> Array:
        """Return the points (2, rows) at `distances`, snapped to the sides of the box."""
        points, limits = origins[:, rows] + distances * steps[:, rows], maximum[:, rows]
        snapped = np.where(points < SUM_TOLERANCE, 0.0, points)
        return np.where(points > limits - SUM_TOLERANCE, limits, snapped)

    distances = np.zeros(len(rays))
    active = np.flatnonzero((previous_value < 0) & (max_distances > 0))
    x = np.minimum(np.where(start > 0, start, 1), max_distances)[active]
    previous, previous_value, lower, upper = 0 * x, previous_value[active], 0 * x, x + np.inf
    for _ in range(_MAX_RAY_ITERATIONS):
        if not len(active):
            break
        value = margin(regions[active], *to_points(x, active))
        lower, upper = np.where(value > 0, lower, x), np.where(value > 0, x, upper)
        change = value - previous_value
        secant = x - value * (x - previous) / np.where(change == 0, np.nan, change)
        is_bracketed = (lower <= secant) & (secant <= np.minimum(upper, _MAX_GROWTH * x))
        next_x = np.where(is_bracketed, secant, np.minimum((lower + upper) / 2, _MAX_GROWTH * x))
        next_x = distances[active] = np.minimum(next_x, max_distances[active])
        has_converged = is_bracketed & (abs(value) <= _MARGIN_TOLERANCE)
        has_converged &= abs(next_x - x) <= _MARGIN_TOLERANCE * x
        mask = ~has_converged & (next_x != x) & (lower < upper * (1 - _BRACKET_TOLERANCE))
        active, previous, previous_value, x, lower, upper = (
            each[mask] for each in (active, x, value, next_x, lower, upper)
        )
    return to_points(distances, np.arange(len(rays))).T, distances


def find_last_inside(
    contains: PlaneFunction, starts: Array, stops: Array, steps: int = 512, rounds: int = 4
) -> Array:
    """Return the last point at which `contains` is true on each segment, or NaN if there is none.

    `starts`, `stops` and the result have shape (segments, 2). Each of `rounds` searches a grid of
    `steps` intervals within the last round's interval.
    """
    grid, lower, width = np.linspace(0, 1, steps + 1), np.zeros(len(starts)), 1.0
    has_point = np.ones(len(starts), dtype=bool)
    for _ in range(rounds):
        positions = np.minimum(lower[:, None] + width * grid, 1)
        is_inside = contains(*(starts.T[:, :, None] + positions * (stops - starts).T[:, :, None]))
        lower, width = np.where(is_inside, positions, 0).max(1), width / steps
        has_point &= is_inside.any(1)
    return np.where(has_point[:, None], starts + lower[:, None] * (stops - starts), np.nan)


def scan_outline(
    contains: PlaneFunction, minimum: Array, line_count: int, steps: int = 128, stride: int = 1
) -> Array:
    """Return the outline of a region of any shape between `minimum` and (1, 1), with x + y > 1.

    It joins the region's first and last points on `line_count` lines x - y = constant. A line is
    searched at every `stride`-th point of a grid of `steps` intervals or, if that finds nothing, at
    all of them. Bisection then locates each end to 1 / `steps`^2 of the line's length.
    """
    min_x, min_y = minimum
    offsets = np.union1d(np.linspace(min_x - 1, 1 - min_y, line_count), [0, min_x - min_y])
    lower = np.maximum(np.maximum(min_x - offsets, min_y), (1 - offsets) / 2 + FLOAT32_TOLERANCE)
    upper = np.minimum(1 - offsets, 1)
    starts, stops = (np.array([y + offsets, y]).clip(0, 1) for y in (lower, upper))

    def to_points(lines: Array, indices: Array) -> Array:
        """Return (x, y) along a new first axis, at the fractional grid `indices` on `lines`."""
        return np.asarray(starts[:, lines] + indices / steps * (stops - starts)[:, lines])

    lines, grid = np.arange(len(offsets)), np.arange(steps + 1)
    is_inside = np.zeros((len(lines), len(grid)), bool)
    is_inside[:, ::stride] = contains(*to_points(lines[:, None], grid[::stride]))
    is_missed = ~is_inside.any(1)
    if stride > 1 and is_missed.any():
        is_inside[is_missed] = contains(*to_points(lines[is_missed, None], grid))
    lines = lines[is_inside.any(1)]
    ends = np.append(steps - is_inside[lines, ::-1].argmax(1), is_inside[lines[::-1]].argmax(1))
    signs, lines = np.repeat([1, -1], len(lines)), np.append(lines, lines[::-1])
    widths = signs * np.where(is_missed[lines], 1.0, stride)
    rows, ends = np.flatnonzero(ends != steps * (signs > 0)), ends.astype(float)
    while len(rows := rows[abs(widths[rows]) * steps > 1]):
        widths[rows] /= 2
        ends[rows] += widths[rows] * contains(*to_points(lines[rows], ends[rows] + widths[rows]))
    return to_points(lines, ends).T
