"""Sharp bounds on a test's accuracy over blocks of rows that each have their own reference."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dilstat.assumptions.constraints import Assumptions, build_constraints
from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.identification.latent import get_cell_coordinates
from dilstat.identification.measures import compute_range, evaluate_measures
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, SUM_DECIMALS

# Fractions of an edge. They are densest at its ends, where a measure can be 0 / 0.
_EDGE_FRACTIONS = np.union1d(
    np.sin(np.linspace(0, np.pi / 2, 513)) ** 2, [SAFETY_MARGIN, 1 - SAFETY_MARGIN]
)[:, None, None]


def find_extreme_tables(shares: Array, assumptions: Assumptions) -> Array:
    """Return the vertices of one block's feasible tables (tp, fp, fn, tn) against the truth.

    `shares`, of shape (2, 2), is P(r, t, block). The unknowns are its four parts with y = 1, and a
    vertex is where four constraints on them are active. The result has the shape (vertices, 4),
    with no vertex if the assumptions do not fit `shares`.
    """
    error_rate = np.array([assumptions.error_rate]) if assumptions.error_rate else None
    constraints = build_constraints(
        get_cell_coordinates(2), assumptions.accuracy, None, UNRESTRICTED, 1, error_rate=error_rate
    )
    equalities, cells = constraints.equalities[0], shares.ravel() / shares.sum()
    rows = np.vstack([np.eye(8), constraints.inequalities[0], equalities, -equalities])
    # With x = (cells - cases, cases), rows @ x >= 0 becomes slopes @ cases >= limits.
    slopes, limits = rows[:, 4:] - rows[:, :4], -rows[:, :4] @ cells
    active = np.array(list(combinations(range(len(rows)), 4)))
    active = active[abs(np.linalg.det(slopes[active])) > EQUALITY_TOLERANCE]
    cases = np.linalg.solve(slopes[active], limits[active, None])[..., 0]
    cases = cases[(cases @ slopes.T >= limits - EQUALITY_TOLERANCE).all(1)]
    by_level = np.stack([cases, cells - cases], 1).reshape(-1, 2, 2, 2).sum(2)
    tables = by_level[..., ::-1].mT.reshape(-1, 4)
    tables = tables.round(SUM_DECIMALS) * (tables > EQUALITY_TOLERANCE)
    return np.asarray(np.unique(tables, axis=0) * shares.sum())


def compute_pooled_bounds(blocks: Sequence[Array]) -> Array:
    """Return the bounds on ALL_MEASURES, (measures, 2), from each block's `find_extreme_tables`.

    The pooled tables form the Minkowski sum of the blocks' polygons in (tp, fn). Every measure is
    monotone in tp at a fixed prevalence, so its extremes lie on the edges of that sum. The bounds
    are NaN if a block has no feasible table.
    """
    tables = np.full((1, 4), np.nan)
    if all(map(len, blocks)):
        # The vertex that is extreme in a direction changes only at the normal of a block's chord.
        chords = np.vstack([(each[:, None] - each).reshape(-1, 4) for each in blocks])
        normals = np.unique(np.arctan2(chords[:, 0], -chords[:, 2]).round(9))
        angles = normals + np.diff(normals, append=normals[0] + 2 * np.pi) / 2
        directions = np.array([np.cos(angles), np.sin(angles)])
        tables = np.sum([each[(each[:, ::2] @ directions).argmax(0)] for each in blocks], axis=0)
        tables = tables[np.append(True, np.diff(tables, axis=0).any(1))]
    points = (1 - _EDGE_FRACTIONS) * tables + _EDGE_FRACTIONS * np.roll(tables, 1, axis=0)
    tp, fp, fn, tn = points.reshape(-1, 4).T
    with np.errstate(invalid="ignore"):
        return compute_range(evaluate_measures(tn / (tn + fp), tp / (tp + fn), tp + fn))
