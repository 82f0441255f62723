"""The default test's statistic in a simple random sample: the signed likelihood-ratio root.

The null has two boundaries, toward informative tests and toward inverted ones. The second is the
first with t flipped, and a restriction on dependence moves it.
"""

from typing import NamedTuple

import numpy as np

from dilstat.assumptions.dependence import Restriction
from dilstat.identification.odds_ratio import OddsRatioBoundary
from dilstat.inference.constants import PSEUDO_COUNT, RARE_RATE_PENALTY, calibrate_root_moments
from dilstat.inference.dilation.boundary import (
    Boundary,
    Cells,
    fit_boundary_one_step,
)
from dilstat.numerics.arrays import Array, Numbers, select_max, select_min, select_where
from dilstat.numerics.distributions import compute_binomial_root
from dilstat.numerics.tolerances import SAFETY_MARGIN, TINY


class LikelihoodRoots(NamedTuple):
    """The statistic, and its distribution at the fitted null table. Floats for one table."""

    root: Numbers  # against the nearer boundary; negative for a dilation
    is_inverted: Numbers  # whether the nearer boundary is the one toward inverted tests
    mean: Numbers
    std: Numbers
    far_distance: Numbers  # from the null table to the other boundary, in standard errors
    min_count: Numbers  # the null table's minimum expected count
    df: Numbers  # of the variance estimate; infinite without a design


def compute_likelihood_roots(
    counts: Cells, s0: Numbers, s1: Numbers, restriction: Restriction
) -> LikelihoodRoots:
    """Return the signed root of the likelihood ratio against a dilation, with pseudo-counts."""
    informative, inverted = (
        Boundary(*side) for side in restriction.compute_boundary_offsets(1 - s0, 1 - s1)
    )
    total = counts[0] + counts[1] + counts[2] + counts[3]
    observed = [count / total for count in counts]
    inverted_excess = inverted.evaluate_constraint(_flip_index_test(observed))
    is_inverted = inverted_excess > informative.evaluate_constraint(observed)
    near, far, cells = _canonicalize_labels(
        _select_cells(is_inverted, inverted, informative),
        _select_cells(is_inverted, informative, inverted),
        _select_cells(is_inverted, _flip_index_test(counts), counts),
    )
    n, shares = add_pseudo_counts(cells)
    table, root = near.fit(shares, n)
    roots = LikelihoodRoots(root, is_inverted, *compute_null_parameters(near, far, table, n))
    return (
        _include_rate_test(roots, counts, inverted) if restriction.shifts_null_boundary else roots
    )


def compute_one_step_root(counts: Cells, e0: Numbers, e1: Numbers) -> Array:
    """Return an approximate signed likelihood root against the informative side's boundary.

    Near the boundary it is within 0.2% of the root on nine tables in ten, and several times faster.
    It orders the tables in the exact test, which is valid for any ordering.
    """
    n, shares = add_pseudo_counts(counts)
    fitted = fit_boundary_one_step(shares, e0, e1)
    # The terms p (r - 1 - log r) are all positive, so none cancel.
    ratios = (q / p for p, q in zip(shares, fitted, strict=True))
    tp, fp, fn, tn = (p * (r - 1 - np.log(r)) for p, r in zip(shares, ratios, strict=True))
    root = np.sqrt(abs((n + n) * (tp + fp + fn + tn)))
    is_informative = (shares[0] > e0) & (
        (shares[0] - e0) * (shares[3] - e1) >= shares[1] * shares[2]
    )
    return np.asarray(np.where(is_informative, root, -root))


def add_pseudo_counts(counts: Cells) -> tuple[Array, tuple[Array, ...]]:
    """Return the total and the four shares, after adding PSEUDO_COUNT to each discordant cell."""
    tp, tn = counts[0] + SAFETY_MARGIN, counts[3] + SAFETY_MARGIN
    fp, fn = counts[1] + PSEUDO_COUNT, counts[2] + PSEUDO_COUNT
    n = tp + fp + fn + tn
    return n, (tp / n, fp / n, fn / n, tn / n)


def compute_null_parameters(
    near: Boundary | OddsRatioBoundary, far: Boundary | OddsRatioBoundary, table: Cells, n: Numbers
) -> tuple[Numbers, ...]:
    """Return the fields of `LikelihoodRoots` from `mean` on, for `n` rows of a `table` on `near`.

    The mean is mu_0 of docs/method.md, a first-order expansion in the moments of the constraint's
    standardised gradient.
    """
    gradient = near.compute_gradient(table)
    gradient_std = (_compute_moment(table, gradient, 2) + TINY) ** 0.5
    score = [value / gradient_std for value in gradient]
    tp, fp, fn, tn = table
    curvature = fp * fn * (1 + score[1] * score[2]) - tp * tn * (1 + score[0] * score[3])
    skewness, kurtosis = _compute_moment(table, score, 3), _compute_moment(table, score, 4)
    bias = PSEUDO_COUNT * (score[1] + score[2]) - skewness / 6 + curvature / gradient_std
    mean, std = calibrate_root_moments(bias / n**0.5, n / (kurtosis + TINY**0.5), n)

    flipped = _flip_index_test(table)
    far_variance = _compute_moment(flipped, far.compute_gradient(flipped), 2) / n + TINY
    far_distance = select_max(-far.evaluate_constraint(flipped) / far_variance**0.5, 0.0)
    min_count = n * select_min(select_min(tp, fp), select_min(fn, tn))
    return mean, std, far_distance, min_count, np.inf + 0 * n


def _include_rate_test(
    roots: LikelihoodRoots, counts: Cells, inverted: Boundary
) -> LikelihoodRoots:
    """Return `roots` raised to the root of a binomial test of P(t = 1), where that is larger.

    Under a restriction, a test is also inverted if P(t = 1) < `inverted.fn` or P(t = 0) <
    `inverted.fp`: the errors of the reference that it must repeat. That root is reduced by
    RARE_RATE_PENALTY.
    """
    positives, negatives = counts[0] + counts[1], counts[2] + counts[3]
    rate_root = -RARE_RATE_PENALTY + select_max(
        compute_binomial_root(positives + 2 * PSEUDO_COUNT, negatives, inverted.fn),
        compute_binomial_root(negatives + 2 * PSEUDO_COUNT, positives, inverted.fp),
    )
    return roots._replace(
        root=select_max(roots.root, rate_root),
        is_inverted=roots.is_inverted | (rate_root > roots.root),
    )


def _canonicalize_labels(
    near: Cells, far: Cells, counts: Cells
) -> tuple[Boundary, Boundary, Cells]:
    """Return two boundaries' offsets and the counts, with positive and negative swapped or not.

    The choice makes a table and its relabelling identical, so they get bitwise equal results.
    """
    should_swap = counts[1] > counts[2]
    for first, second in ((counts[0], counts[3]), (near[0], near[3])):
        should_swap = select_where(first == second, should_swap, first > second)
    near, far, counts = (_select_cells(should_swap, x[::-1], x) for x in (near, far, counts))
    return Boundary(*near), Boundary(*far), counts


def _compute_moment(shares: Cells, values: Cells, order: int) -> Numbers:
    """Return the raw moment sum(shares * values ** order) over the four cells."""
    return sum(share * value**order for share, value in zip(shares, values, strict=True))


def _flip_index_test(cells: Cells) -> Cells:
    """Return the cells (fn, tn, tp, fp): the table with t replaced by 1 - t."""
    return cells[2], cells[3], cells[0], cells[1]


def _select_cells(condition: Numbers, if_true: Cells, if_false: Cells) -> list[Numbers]:
    """Return `select_where(condition, ...)` for each of the four cells."""
    return [select_where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
