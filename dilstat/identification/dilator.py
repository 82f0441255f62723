"""The dilator set: the reference accuracies (s0, s1) that make a table a dilation.

For an accuracy compatible with the table, the identified set is wholly above the antidiagonal
exactly when (tp - e0)(tn - e1) > fp fn, where e0 = 1 - s0 and e1 = 1 - s1. It is wholly below
exactly when the same holds with t flipped. Under a restriction on dependence, or in a case-control
sample, the set is found by search instead.
"""

from functools import partial

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.identification.bounds import (
    PrevalenceRange,
    compute_population_shares,
    compute_youden_bounds,
)
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.polygon import find_last_inside, scan_outline
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, ROUNDING_ERROR, SAFETY_MARGIN, TINY
from dilstat.tables.axes import FLIPPED_CELL_ORDER, INDEX_INDICATOR, REFERENCE_INDICATOR

BREAKDOWN_PARAMETERS = ("sensitivity", "specificity", "both")  # of the reference
_OUTLINE_POINT_COUNT = 200


def flip_if_negative(shares: Array) -> Array:
    """Return tables of shape (..., 4), with t flipped where t and r are negatively associated."""
    tp, fp, fn, tn = np.moveaxis(shares, -1, 0)
    return np.where((tp * tn < fp * fn)[..., None], shares[..., FLIPPED_CELL_ORDER], shares)


def is_dilator(
    shares: Array,
    s0: Numbers,
    s1: Numbers,
    restriction: Restriction,
    prevalence: PrevalenceRange = None,
) -> Array:
    """Return whether the identified set at (s0, s1) meets the antidiagonal, and is no point."""
    is_valid = np.asarray(s0 + s1 > 1)
    s0, s1 = np.where(is_valid, s0, 1.0), np.where(is_valid, s1, 1.0)
    if prevalence:  # the null constraint is concave in the prevalence, so its endpoints decide
        tables = (compute_population_shares(shares, s0, s1, value) for value in set(prevalence))
        by_table = [is_dilator(table, s0, s1, restriction) for table in tables]
        return np.asarray(is_valid & np.any(by_table, 0))
    _, lower, upper, is_feasible = compute_youden_bounds(shares, s0, s1, restriction)
    is_dilation = (
        (lower <= EQUALITY_TOLERANCE)
        & (upper >= -EQUALITY_TOLERANCE)
        & (upper - lower > SAFETY_MARGIN)
    )
    return np.asarray(is_valid & is_feasible & is_dilation)


def compute_breakdown_values(
    shares: Array,
    s0: float,
    s1: float,
    restriction: Restriction = UNRESTRICTED,
    prevalence: PrevalenceRange = None,
) -> Array:
    """Return the highest dilating sensitivity at `s0`, specificity at `s1`, and common value.

    A value is NaN if no such accuracy dilates.
    """
    if _has_no_dilator(shares, restriction):
        return np.full(len(BREAKDOWN_PARAMETERS), np.nan)
    if restriction or prevalence:
        predicate = partial(is_dilator, shares, restriction=restriction, prevalence=prevalence)
        starts, stops = np.array([[[s0, x], [x, s1], [x, x]] for x in (0.0, 1.0)])
        return np.asarray(find_last_inside(predicate, starts, stops)[range(3), [1, 0, 0]])
    tp, fp, fn, tn = flip_if_negative(shares)
    rate = tp + fn
    common = 1 - (tp + tn - np.sqrt((tp - tn) ** 2 + 4 * fp * fn)) / 2
    sensitivity = (
        _solve_boundary(tn, tp - (1 - s0), fp * fn) if rate >= 1 - s0 - ROUNDING_ERROR else np.nan
    )
    specificity = (
        _solve_boundary(tp, tn - (1 - s1), fp * fn) if rate <= s1 + ROUNDING_ERROR else np.nan
    )
    return np.array([sensitivity, specificity, min(common, 1.0)])


def compute_dilator_outline(
    shares: Array, restriction: Restriction = UNRESTRICTED, prevalence: PrevalenceRange = None
) -> Array:
    """Return the vertices (specificity, sensitivity) around the dilator set, in shape (k, 2)."""
    if _has_no_dilator(shares, restriction):
        return np.empty((0, 2))
    rate = shares @ REFERENCE_INDICATOR
    if restriction or prevalence:
        predicate = partial(is_dilator, shares, restriction=restriction, prevalence=prevalence)
        corner = np.zeros(2) if prevalence else np.array([1 - rate, rate])
        return scan_outline(predicate, corner, _OUTLINE_POINT_COUNT)
    tp, fp, fn, tn = flip_if_negative(shares)
    if fp * fn > 0:  # even steps in log(tp - e0) resolve the vertex of the hyperbola
        factors = np.geomspace(fp * fn / tn, tp, _OUTLINE_POINT_COUNT)
        curve = np.column_stack([1 - tp + factors, 1 - tn + fp * fn / factors])
    else:
        s0, s1 = _solve_boundary(tp, tn, 0.0), _solve_boundary(tn, tp, 0.0)
        curve = np.array([[s0, 1], [s0, s1], [1, s1]])
    return np.asarray(np.vstack([[1, rate], [1 - rate, rate], [1 - rate, 1], curve]).clip(0, 1))


def _solve_boundary(share: float, other_factor: float, discordant_product: float) -> float:
    """Return the accuracy s at the dilation boundary, at most 1, or 1 if `other_factor` <= 0.

    It solves (share - (1 - s)) * other_factor = discordant_product, which is fp * fn.
    """
    if other_factor > 0:
        return min(1 - share + discordant_product / max(other_factor, TINY), 1.0)
    return 1.0


def _has_no_dilator(shares: Array, restriction: Restriction) -> bool:
    """Return whether the identified set must be a point: for independence or constant t."""
    return restriction.identifies_point or not 0 < shares @ INDEX_INDICATOR < 1 - ROUNDING_ERROR
