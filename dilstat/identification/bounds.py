"""The sharp bounds at one reference accuracy: specificity s0 and sensitivity s1.

With y the truth, that accuracy fixes the prevalence pi and the mass of cases in each of the
reference's classes, but not which rows they are. Trimming then bounds E[w y] for any observed
weight w (Horowitz and Manski 1995). For a binary test, with tau = P(t = 1) and Youden's index J,

    sensitivity = tau + (1 - pi) J,    specificity = 1 - tau + pi J,

and the bounds on P(t = 1, y = 1) give an interval for J. They can also be written as moment
inequalities: functions of (t, r) whose means are nonnegative.
"""

from typing import NamedTuple

import numpy as np

from dilstat.assumptions.dependence import (
    UNRESTRICTED,
    MomentFunctions,
    OddsRatioRestriction,
    Restriction,
)
from dilstat.identification.odds_ratio import restrict_youden_bounds
from dilstat.numerics.arrays import Array, Numbers, reorder_levels
from dilstat.numerics.tolerances import ROUNDING_ERROR, SUM_TOLERANCE
from dilstat.tables.axes import INDEX_INDICATOR, REFERENCE_INDICATOR

type PrevalenceRange = tuple[float, ...] | None  # (minimum, maximum), in a case-control sample

M1, M6 = 0, 5  # the indices of the paper's m1 and m6 among the unrestricted inequalities
_MAX_LOOP_LEVELS = 32  # a single table with more is trimmed by binary search in cumulative sums
_BINARY_WEIGHTS = np.array([0.0, 1.0])
_CELLS_BY_RESULTS = np.array([[3, 1], [2, 0]])  # indexed by [r, t]


def compute_implied_prevalence(positive_rate: Numbers, s0: Numbers, s1: Numbers) -> Array:
    """Return P(y = 1) = (P(r = 1) + s0 - 1) / (s0 + s1 - 1), with rounding at 0 and 1 removed.

    A value outside [0, 1] means that (s0, s1) is incompatible with `positive_rate`, P(r = 1).
    """
    excess, deficit = positive_rate - (1 - s0), s1 - positive_rate
    # An accuracy of 1 is exact, so there even one row in 1e15 is no rounding error.
    ratio = np.where(abs(deficit) <= ROUNDING_ERROR * (s1 < 1), 1.0, excess / (s0 + s1 - 1))
    return np.where(abs(excess) <= ROUNDING_ERROR * (s0 < 1), 0.0, ratio)


def has_both_classes(positive_rate: Numbers, s0: Numbers, s1: Numbers) -> Numbers:
    """Return whether `compute_implied_prevalence` is strictly between 0 and 1."""
    has_cases = positive_rate - (1 - s0) > ROUNDING_ERROR * (s0 < 1)
    return has_cases & (s1 - positive_rate > ROUNDING_ERROR * (s1 < 1))


def compute_population_shares(
    shares: Array, s0: Numbers, s1: Numbers, prevalence: Numbers
) -> Array:
    """Return the population's table, in shape (..., 4), from the `shares` of a case-control sample.

    The sample gives only P(t | r). It is reweighted to P(r = 1) = 1 - s0 + pi (s0 + s1 - 1).
    """
    rate = np.asarray(1 - s0 + prevalence * (s0 + s1 - 1))[..., None]
    sample_rate = (shares @ REFERENCE_INDICATOR)[..., None]
    factors = np.where(REFERENCE_INDICATOR, rate / sample_rate, (1 - rate) / (1 - sample_rate))
    return np.asarray(shares * factors)


def build_prevalence_grid(prevalence: tuple[float, ...], count: int) -> Array:
    """Return `count` evenly spaced values in the range `prevalence`, or one if it is a point."""
    return np.unique(np.linspace(prevalence[0], prevalence[1], count))


def compute_trimming_bounds(
    weights: Array, shares: Array, prevalence: Numbers, s1: Numbers
) -> tuple[Array, Array]:
    """Return the minimum and the maximum of E[w y].

    For the minimum, the cases of each reference class take its levels with the lowest weights.
    `weights` has the shape (..., levels), `shares` (..., 2, levels), and `prevalence` and `s1`
    (...). The leading axes broadcast; unless `weights` is sorted, they must be equal in number.
    """
    case_masses = np.empty((*np.broadcast(prevalence, s1).shape, 2))  # P(y = 1, r)
    case_masses[..., 0], case_masses[..., 1] = (1 - s1) * prevalence, s1 * prevalence
    weights = weights[..., None, :]
    if not (weights[..., 1:] >= weights[..., :-1]).all():
        order = weights.argsort(-1)
        weights, shares = reorder_levels(weights, order), reorder_levels(shares, order)
    if shares.size > 2 * shares.shape[-1] or shares.shape[-1] <= _MAX_LOOP_LEVELS:
        minimum = _allocate_by_loop(weights, shares, case_masses)
        return minimum, _allocate_by_loop(weights[..., ::-1], shares[..., ::-1], case_masses)
    weights = weights.ravel()
    minimum = maximum = 0 * case_masses[..., 0]
    for r, class_shares in enumerate(shares.reshape(2, -1)):
        # At the maximum, it is the non-cases that take the lowest weights.
        masses = np.array([case_masses[..., r], class_shares.sum() - case_masses[..., r]])
        case_total, non_case_total = _allocate_by_search(weights, class_shares, masses)
        minimum = minimum + case_total
        maximum = maximum + (class_shares @ weights - non_case_total)
    return minimum, maximum


def _allocate_by_loop(weights: Array, shares: Array, case_masses: Array) -> Array:
    """Return E[w y] when each reference class's case mass fills its levels from the first on.

    `weights` has the shape (..., 1, levels), `shares` (..., 2, levels), `case_masses` (..., 2).
    """
    totals, remaining = 0 * case_masses, case_masses
    for level in range(shares.shape[-1]):
        allocated = np.minimum(remaining, shares[..., level])
        totals, remaining = totals + weights[..., level] * allocated, remaining - allocated
    return np.asarray(totals[..., 0] + totals[..., 1])


def _allocate_by_search(weights: Array, shares: Array, masses: Array) -> Array:
    """Return the sum of weight * allocated mass when each of `masses` fills the levels in order.

    `weights` and `shares`, each level's capacity, have the shape (levels,).
    """
    cumulative = shares.cumsum()
    last_level = cumulative[:-1].searchsorted(masses)
    unfilled = weights[last_level] * (cumulative[last_level] - masses)
    np.multiply(weights, shares, out=cumulative).cumsum(out=cumulative)
    return np.asarray(cumulative[last_level] - unfilled)


class YoudenBounds(NamedTuple):
    """Identified sets, each at one reference accuracy. An empty set has numbers too."""

    prevalence: Array
    lower: Array  # of Youden's index
    upper: Array
    is_feasible: Array  # whether the accuracy and the restriction are compatible with the table


def compute_youden_bounds(
    shares: Array, s0: Numbers, s1: Numbers, restriction: Restriction = UNRESTRICTED
) -> YoudenBounds:
    """Return the sharp bounds on Youden's index for `shares` of shape (..., 4).

    J = (P(t = 1, y = 1) - tau pi) / (pi (1 - pi)). At a prevalence of 0 or 1, its limit is used.
    """
    tau = shares @ INDEX_INDICATOR
    prevalence = compute_implied_prevalence(shares @ REFERENCE_INDICATOR, s0, s1)
    is_feasible = (prevalence >= 0) & (prevalence <= 1)
    if restriction and not restriction.is_nonlinear:
        _, *functions = restriction.build_moment_functions(s0, s1)
        lowers, uppers, slacks = (np.einsum("...jc,...c->j...", f, shares) for f in functions)
        min_tp, max_tp = lowers.max(0), uppers.min(0)
        is_feasible &= (slacks >= -SUM_TOLERANCE).all(0)
    else:
        table = shares[..., _CELLS_BY_RESULTS]
        min_tp, max_tp = compute_trimming_bounds(_BINARY_WEIGHTS, table, prevalence, s1)
    min_tp = np.maximum(min_tp, np.maximum(0, tau + prevalence - 1))
    max_tp = np.minimum(max_tp, np.minimum(prevalence, tau))
    variance = prevalence * (1 - prevalence)
    bounds = (np.array([min_tp, max_tp]) - tau * prevalence) / np.where(variance > 0, variance, 1)
    if (variance <= 0).any():
        limits = _compute_empty_class_limits(shares, s0, s1, prevalence <= 0, restriction)
        bounds = np.where(variance > 0, bounds, limits - np.where(prevalence <= 0, tau, 1 - tau))
    if isinstance(restriction, OddsRatioRestriction):
        bounds, is_feasible = restrict_youden_bounds(
            shares, s0, s1, bounds, is_feasible, restriction.odds_ratio
        )
    return YoudenBounds(prevalence, bounds[0], bounds[1], is_feasible)


def _compute_empty_class_limits(
    shares: Array, s0: Numbers, s1: Numbers, has_no_cases: Array, restriction: Restriction
) -> Array:
    """Return the limiting (lower, upper) bounds on the accuracy within a true class that vanishes.

    That accuracy is the sensitivity where `has_no_cases`, and otherwise the specificity. The last
    members of the class can be in any cell with a positive share.
    """
    tp, fp, fn, tn = np.moveaxis(shares > 0, -1, 0)
    accuracy = np.asarray(np.where(has_no_cases, s1, s0))
    shared = np.where(
        has_no_cases, restriction.min_repeated_fn_share, restriction.min_repeated_fp_share
    )
    unshared_errors = (1 - accuracy) * (1 - shared)
    # Each is a pair: where the reference is correct, and where it is wrong.
    can_be_wrong = np.where(has_no_cases, fn, fp), np.where(has_no_cases, tn, tp)
    can_be_correct = np.where(has_no_cases, tp, tn), np.where(has_no_cases, fp, fn)
    lower = accuracy * ~can_be_wrong[0] + unshared_errors * ~can_be_wrong[1]
    return np.array([lower, accuracy * can_be_correct[0] + unshared_errors * can_be_correct[1]])


def compute_index_accuracy(tau: Numbers, prevalence: Numbers, youden: Numbers) -> Array:
    """Return specificity and sensitivity along a new first axis, for `tau` = P(t = 1).

    Values within rounding error of 0 or 1 are set to it.
    """
    values = np.array([1 - tau + prevalence * youden, tau + (1 - prevalence) * youden])
    return np.where(values < SUM_TOLERANCE, 0.0, np.where(values > 1 - SUM_TOLERANCE, 1.0, values))


def build_moment_inequalities(moments: MomentFunctions) -> tuple[Array, Array]:
    """Return (intercept, slope), such that `intercept + sensitivity * slope` has means >= 0.

    Both have the shape (..., inequalities, 4). Without a restriction they are the paper's m1 to m6.
    """
    intercept = np.concatenate([-moments.lower, moments.upper, moments.testable], axis=-2)
    counts = [pieces.shape[-2] for pieces in (moments.lower, moments.upper, moments.testable)]
    signs = np.array([1.0, -1.0, 0.0]).repeat(counts)
    return intercept, signs[:, None] * moments.prevalence[..., None, :]


def build_moment_equality(
    moments: MomentFunctions, specificity: Array, sensitivity: Array
) -> Array:
    """Return the paper's m7 in shape (..., 4). Its mean is 0 if the accuracy implies P(t = 1)."""
    false_positives = (1 - specificity[..., None]) * (1 - moments.prevalence)
    return np.asarray(
        INDEX_INDICATOR - false_positives - sensitivity[..., None] * moments.prevalence
    )


def build_table_from_margins(tp: Array, index_rate: Array, reference_rate: Numbers) -> Array:
    """Return (tp, fp, fn, tn) along a new first axis, given tp, P(t = 1) and P(r = 1)."""
    tn = 1 - index_rate - reference_rate + tp
    return np.array([tp, index_rate - tp, reference_rate - tp, tn])
