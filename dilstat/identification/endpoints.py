"""The two ends of the identified set, in closed form for many 2 x 2 tables at once.

Let e0 = 1 - specificity and e1 = 1 - sensitivity be the reference's error rates, and pi the
prevalence. The reference has the false positives a = e0 (1 - pi) and the false negatives b = e1 pi.
At the best end, those errors explain as much of the discordant cells fn and fp as they can:

    P(t = 0, y = 1) = (fn - a)+ + (b - fp)+,    P(t = 1, y = 0) = (fp - b)+ + (a - fn)+.

The worst end is the best end of the inverted index test. `cells` is (tp, fp, fn, tn) along the
first axis, and the other axes broadcast with the error rates.
"""

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.identification.measures import compute_range, evaluate_measures
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SUM_TOLERANCE, TINY_PROBABILITY


def clip_error_rates(cells: Array, e0: Array, e1: Array) -> tuple[Array, Array]:
    """Return the nearest error rates at which each table's prevalence is inside (0, 1)."""
    tp, fp, fn, tn = cells
    factor = 1 - FLOAT32_TOLERANCE
    return np.minimum(e0, factor * (tp + fn)), np.minimum(e1, factor * (fp + tn))


def compute_class_shares(cells: Array, e0: Array, e1: Array) -> tuple[Array, Array]:
    """Return pi and 1 - pi, each to full relative precision."""
    tp, fp, fn, tn = cells
    excess, deficit = tp + fn - e0, fp + tn - e1
    reference_youden = excess + deficit
    return excess / reference_youden, deficit / reference_youden


def compute_end_accuracy(
    cells: Array, e0: Array, e1: Array, restriction: Restriction, *, is_best: bool
) -> tuple[Array, Array, Array]:
    """Return the specificity, the sensitivity and the prevalence at one end of the identified set.

    A table that violates `restriction` takes the nearest accuracy that it allows.
    """
    tp, fp, fn, tn = cells
    cases, non_cases = compute_class_shares(cells, e0, e1)
    a, b = e0 * non_cases, e1 * cases
    if restriction.identifies_point or (restriction and is_best):
        missed, false_alarms = _compute_least_errors(fn - a, fp - b)
        if restriction.identifies_point:
            restricted = cases - (tp - e0 * (tp + fp)) / (1 - e0 - e1)
        else:
            unshared_fp = (1 - restriction.min_repeated_fp_share) * a
            shared_fn = restriction.min_repeated_fn_share * b
            restricted = np.maximum(fn - unshared_fp, 0) + np.maximum(b - fp, shared_fn)
        max_missed = cases - _compute_least_errors(tp - a, tn - b)[0]
        excess = np.maximum(np.minimum(restricted, max_missed) - missed, 0)
        accuracy = 1 - (false_alarms + excess) / non_cases, 1 - (missed + excess) / cases
    elif is_best:
        missed, false_alarms = _compute_least_errors(fn - a, fp - b)
        accuracy = 1 - false_alarms / non_cases, 1 - missed / cases
    else:
        detected, cleared = _compute_least_errors(tp - a, tn - b)
        accuracy = cleared / non_cases, detected / cases
    for values in accuracy:  # a ratio is infinite only at exactly 0 or 1
        np.putmask(values, values < SUM_TOLERANCE, 0)
        np.putmask(values, values > 1 - SUM_TOLERANCE, 1)
    if restriction.shifts_null_boundary:
        maxima = restriction.compute_max_accuracy(1 - e0, 1 - e1)
        return np.minimum(accuracy[0], maxima[0]), np.minimum(accuracy[1], maxima[1]), cases
    return *accuracy, cases


def _compute_least_errors(u: Array, v: Array) -> tuple[Array, Array]:
    """Return u+ + (-v)+ and v+ + (-u)+: the module's formulas, at u = fn - a and v = fp - b."""
    positive_u, positive_v = np.maximum(u, 0), np.maximum(v, 0)
    return positive_u + (positive_v - v), positive_v + (positive_u - u)


def list_extreme_error_rates(
    cells: Array, e0_range: Array, e1_range: Array, *, is_best: bool
) -> list[tuple[Array, Array]]:
    """Return four (e0, e1) of a rectangle, among which each measure's bound is most extreme.

    The ranges are (minimum, maximum) along the first axis, from `clip_error_rates`. This holds with
    no restriction, and for every measure but the prevalence. At the best end, a measure improves as
    a nears fn and as b nears fp. So its extreme is at the error rates that make the index test
    perfect, or else on a side of the rectangle that faces those. Along such a side it lies between
    the kinks a = fn and b = fp, where the measure is monotone or quasi-convex.
    """
    tp, fp, fn, tn = cells if is_best else cells[[2, 3, 0, 1]]
    e0 = _clip(fn / (fn + tn + TINY_PROBABILITY), e0_range)
    e1 = _clip(fp / (fp + tp + TINY_PROBABILITY), e1_range)
    return [
        *((e0, _clip(kink, e1_range)) for kink in _locate_kinks(e0, tp, fp, fn, tn)),
        *((_clip(kink, e0_range), e1) for kink in _locate_kinks(e1, tn, fn, fp, tp)),
    ]


def compute_rectangle_bounds(shares: Array, accuracy_ranges: Array) -> Array:
    """Return one table's unrestricted bounds on ALL_MEASURES, of shape (measures, 2).

    `accuracy_ranges` has rows (minimum, maximum) for the reference's specificity and sensitivity.
    Some accuracy in them must fit the table.
    """
    e0_range, e1_range = clip_error_rates(shares, *1 - accuracy_ranges[:, ::-1])
    candidates: list[Array] = [
        np.transpose(list_extreme_error_rates(shares, e0_range, e1_range, is_best=is_best))
        for is_best in (False, True)
    ]
    # The corners are added for the prevalence.
    e0, e1 = np.hstack([*candidates, [e0_range, e1_range[::-1]]])
    ends = [compute_end_accuracy(shares, e0, e1, UNRESTRICTED, is_best=x) for x in (False, True)]
    return compute_range(evaluate_measures(*np.hstack(ends)))


def _locate_kinks(e0: Array, tp: Array, fp: Array, fn: Array, tn: Array) -> tuple[Array, Array]:
    """Return the e1 at which a = fn, or a negative number if there is none, and at which b = fp."""
    return (
        ((fp + tn) * e0 - fn * (1 - e0)) / np.maximum(e0 - fn, TINY_PROBABILITY),
        fp * (1 - e0) / (tp + fn - e0 + fp),
    )


def _clip(values: Array, limits: Array) -> Array:
    """Return `values.clip(*limits)`, which takes several times as long for arrays of limits."""
    return np.asarray(np.minimum(np.maximum(values, limits[0]), limits[1]))
