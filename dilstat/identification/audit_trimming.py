"""Sharp bounds on a difference or an AUC, where an audit leaves the truth of some cells free.

At a fixed prevalence each target is linear in the free cells' cases. So its minimum gives them to
the cheapest levels (Horowitz and Manski 1995), and only the prevalence needs a search.
"""

import numpy as np

from dilstat.identification.latent import Targets
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN
from dilstat.sampling.records import divide_or_zero

_REFINEMENTS, _GRID_SIZE = 6, 33  # these locate the prevalence to within 1e-7 of its range


def compute_trimmed_bounds(targets: Targets, known: Array, free: Array, vertices: Array) -> Array:
    """Return each measure's (lower, upper), in shape (measures, 2); NaN where it is always 0/0.

    `known`, of shape (2, 2, levels), is the latent table of the audited cells. `free`, of shape
    (2, levels), has the shares of the other cells. `vertices`, of shape (k, 2), are those of the
    polygon in which the assumptions put the free cells' total cases with r = 0 and with r = 1.
    """
    totals = vertices.sum(1)
    lowest, highest = totals.min(), totals.max()
    margin = SAFETY_MARGIN * (highest - lowest)  # a measure can be 0/0 at a prevalence of 0 or 1

    def build_tables(cases: Array) -> Array:
        """Return the flattened latent tables with these free `cases`, (tables, 2, levels)."""
        return np.asarray(known + np.stack([free - cases, cases], 1)).reshape(len(cases), -1)

    def spread_cases(grid: Array) -> Array:
        """Return the latent tables in which all free cells share each total of `grid` evenly."""
        return build_tables(divide_or_zero(grid, free.sum())[:, None, None] * free)

    def compute_minima(index: int, grid: Array) -> Array:
        """Return the minimum of the target `index` at each total of free cases in `grid`."""
        gradients = targets.evaluate(index, spread_cases(grid))[1].reshape(len(grid), 2, 2, -1)
        order = (gradients[:, 1, 0] - gradients[:, 0, 0]).argsort()
        ordered = free[:, order].swapaxes(0, 1)
        pooled = _fill_in_order(ordered.sum(1), grid)
        positives = np.vecdot(divide_or_zero(pooled, ordered.sum(1)), ordered[:, 1])
        positives = positives.clip(*_slice_polygon(vertices, grid))  # the minimum is convex in it
        cases = _fill_in_order(ordered, np.column_stack([grid - positives, positives]))
        cases = np.take_along_axis(cases, order.argsort()[:, None], 2)
        return targets.evaluate(index, build_tables(cases))[0]

    (middle,) = spread_cases(np.array([(lowest + highest) / 2]))
    minima = np.full(len(targets), np.nan)
    for index in np.flatnonzero((targets.matrices[:, :, 1:] @ middle @ middle).all((1, 2))):
        start, stop = (
            lowest + margin * (not known[1].any()),
            highest - margin * (not known[0].any()),
        )
        for _ in range(_REFINEMENTS if margin else 1):
            grid = np.linspace(start, stop, _GRID_SIZE if margin else 1)
            best = (values := compute_minima(int(index), grid)).argmin()
            start, stop = grid.take([best - 1, best + 1], mode="clip")
        minima[index] = values[best]
    minima[abs(minima) < EQUALITY_TOLERANCE] = 0
    return np.sort(targets.convert_limits(minima.reshape(-1, 2)))


def _fill_in_order(capacities: Array, totals: Array) -> Array:
    """Return `totals`, shape (...), allotted to `capacities`, (..., levels), from the first on."""
    preceding = capacities.cumsum(-1) - capacities
    return np.asarray((totals[..., None] - preceding).clip(0, capacities))


def _slice_polygon(vertices: Array, totals: Array) -> tuple[Array, Array]:
    """Return the range of the second coordinate, where a polygon's two sum to each of `totals`."""
    sums, heights = vertices.sum(1), vertices[:, 1]
    offsets, spans = totals[:, None, None] - sums[:, None], sums - sums[:, None]
    crossings = heights[:, None] + divide_or_zero(offsets, spans).clip(0, 1) * (
        heights - heights[:, None]
    )
    is_crossed = (offsets >= -EQUALITY_TOLERANCE) & (offsets <= spans + EQUALITY_TOLERANCE)
    return (
        crossings.min((1, 2), where=is_crossed, initial=np.inf),
        crossings.max((1, 2), where=is_crossed, initial=-np.inf),
    )
