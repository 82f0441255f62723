"""The sharp bounds that an audit identifies, without sampling error.

The observed probabilities and the limits on the reference's accuracy are both linear in the latent
table x[y, r, t]. So the tables that fit form a polytope, and each measure's sharp bounds lie on its
edges. A table may have the further levels t + 2, for the rows of strata that the audit skipped.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from dilstat.identification.latent import compute_measure_matrices, get_cell_coordinates
from dilstat.identification.measures import (
    ALL_MEASURES,
    LINEAR_RATIOS,
    compute_range,
    evaluate_measures,
)
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, SUM_DECIMALS

TRUTH, REFERENCE_RESULTS, INDEX_RESULTS = get_cell_coordinates(2)  # by latent cell
_ALL_ROWS = range(len(ALL_MEASURES))
_REFINEMENTS, _GRID_SIZE = 4, 33  # these locate an edge's extreme to within 1e-5 of its length


def compute_latent_rates(x: Array, results: Array) -> Array:
    """Return a test's specificity and sensitivity, and the prevalence, along a new first axis.

    `x` has the shape (..., 8), and `results` is the test's result in each latent cell. A rate
    whose denominator is 0 is NaN.
    """
    tn, fp, fn, tp = np.moveaxis(_sum_confusion_cells(x, results), -1, 0)
    with np.errstate(invalid="ignore"):
        return np.array([tn / (tn + fp), tp / (tp + fn), (tp + fn) / (tp + fn + tn + fp)])


def compute_latent_measures(
    x: Array, results: Array = INDEX_RESULTS, rows: Sequence[int] = _ALL_ROWS
) -> Array:
    """Return these `rows` of ALL_MEASURES along a new first axis, like `compute_latent_rates`."""
    specificity, sensitivity, prevalence = rates = compute_latent_rates(x, results)
    values = evaluate_measures(specificity, sensitivity, prevalence, rows)
    if np.isnan(rates).any():
        # Without cases or non-cases, a measure is still defined if their rate does not move it.
        specificity, sensitivity, prevalence = np.where(
            np.isnan(rates[:, None]),
            np.reshape([0.25, 0.5], (2,) + (1,) * (x.ndim - 1)),
            rates[:, None],
        )
        low, high = evaluate_measures(specificity, sensitivity, prevalence, rows).swapaxes(0, 1)
        values = np.where(np.isclose(low, high, rtol=EQUALITY_TOLERANCE, atol=0), low, values)
    return values


def find_vertices(equalities: Array, accuracy: Array, error_rate: float | None = None) -> Array:
    """Return the vertices of the latent tables with `equalities` @ x == 0, in shape (k, 8).

    `accuracy`, of shape (2, 2), has the ranges of the reference's specificity and sensitivity, and
    `error_rate` limits P(r != y). There is no vertex if the constraints contradict each other.
    Further levels are merged.
    """
    cell_count = equalities.shape[1]
    truth, reference, _ = get_cell_coordinates(cell_count // 4)
    equations = np.vstack([equalities, np.ones(cell_count)])
    totals = np.arange(len(equations)) == len(equalities)
    point, _, rank, _ = np.linalg.lstsq(equations, totals.astype(float), rcond=EQUALITY_TOLERANCE)
    if abs(equations @ point - totals).max() > EQUALITY_TOLERANCE:
        return np.empty((0, 8))
    classes = np.arange(2)[:, None] == truth
    correct, (low, high) = classes & (reference == truth), accuracy.T[:, :, None]
    inequalities = np.vstack(
        [np.eye(cell_count), correct - low * classes, high * classes - correct]
    )
    if error_rate is not None:
        inequalities = np.vstack([inequalities, error_rate - (reference != truth)])
    points = point[None]
    if rank < cell_count:
        # At a vertex, as many inequalities are active as there are free directions.
        null_basis = np.linalg.svd(equations)[2][rank:]
        candidates = inequalities[abs(inequalities @ null_basis.T).max(1) > EQUALITY_TOLERANCE]
        active = candidates[_list_subsets(len(candidates), len(null_basis))]
        active = active[abs(np.linalg.det(active @ null_basis.T)) > EQUALITY_TOLERANCE]
        steps = np.linalg.solve(active @ null_basis.T, (active @ point)[..., None])
        points = point - steps[..., 0] @ null_basis
    points = points[(points @ inequalities.T >= -EQUALITY_TOLERANCE).all(1)]
    points = merge_levels(np.where(points < EQUALITY_TOLERANCE, 0, points))
    return _drop_duplicates(points, points)


def merge_levels(x: Array) -> Array:
    """Return tables of shape (k, cells) summed over the levels with the same t, in shape (k, 8)."""
    return np.asarray(x.reshape(len(x), 4, x.shape[1] // 8, 2).sum(2).reshape(len(x), 8))


def compute_polytope_bounds(
    vertices: Array, results: Array, rows: Sequence[int] = _ALL_ROWS
) -> Array:
    """Return the range of these `rows` of ALL_MEASURES over the polytope, in shape (rows, 2).

    At a fixed prevalence every measure is monotone, so its extremes are on the edges. Most are at
    a vertex. Those that weigh cases against non-cases, like Youden's index, can be between two.
    `results` is the test's result in each latent cell.
    """
    bounds = compute_range(compute_latent_measures(vertices, results, rows))
    corners = _drop_duplicates(*[_sum_confusion_cells(vertices, results)] * 2)
    if len(corners) < 2:
        return bounds[:, [0, 0]]
    curved = [index for index, row in enumerate(rows) if ALL_MEASURES[row] not in LINEAR_RATIOS]
    if curved:
        values = _search_edges(corners[:, [3, 1, 2, 0]], [ALL_MEASURES[rows[i]] for i in curved])
        refined = compute_range(np.hstack([bounds[curved], values]))
        is_vertex = np.isclose(refined, bounds[curved], EQUALITY_TOLERANCE, EQUALITY_TOLERANCE)
        bounds[curved] = np.where(is_vertex, bounds[curved], refined)
    return bounds


def _search_edges(corners: Array, names: Sequence[str]) -> Array:
    """Return the values of each measure around its extremes between `corners`: (names, values).

    A corner is (tp, fp, fn, tn). At (1 - w) p + w q, each of the measure's three quadratic forms A
    is (1 - w)^2 p'Ap + 2 w (1 - w) p'Aq + w^2 q'Aq.
    """
    forms = corners @ np.array([compute_measure_matrices()[name] for name in names]) @ corners.T
    p, q = _list_subsets(len(corners), 2).T
    # Axes: (power of w, form, measure, minimum or maximum, edge, grid point).
    start, middle, end = forms[..., [p, p, q], [p, q, q]].transpose(2, 1, 0, 3)[..., None, :, None]
    centre, offsets = np.full((len(names), 2, len(p), 1), 0.5), np.linspace(-0.5, 0.5, _GRID_SIZE)
    for _ in range(_REFINEMENTS):
        # Exclude the endpoints: a measure that is 0/0 there has its limit next to them.
        w = (centre + offsets).clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN)
        a, b, c = (1 - w) ** 2 * start + 2 * w * (1 - w) * middle + w**2 * end
        with np.errstate(divide="ignore", invalid="ignore"):
            values = a / np.sqrt(b * c)
        best = np.fmin(values * [[[1]], [[-1]]], np.inf).argmin(-1, keepdims=True)
        centre, offsets = np.take_along_axis(w, best, -1), offsets * 2 / (_GRID_SIZE - 1)
    return np.asarray(values.reshape(len(names), -1))


def _sum_confusion_cells(x: Array, results: Array) -> Array:
    """Return the test's (tn, fp, fn, tp) against the truth, along the last axis."""
    return np.asarray(x @ np.eye(4)[2 * TRUTH + results])


def _drop_duplicates(points: Array, keys: Array) -> Array:
    """Return one row of `points` for each distinct row of `keys`, after rounding."""
    if len(points) < 2:
        return points
    return np.asarray(points[np.unique(keys.round(SUM_DECIMALS - 2), axis=0, return_index=True)[1]])


@cache
def _list_subsets(count: int, size: int) -> Array:
    """Return every subset of range(`count`) with `size` members, in shape (subsets, size)."""
    return np.array(list(combinations(range(count), size)))
