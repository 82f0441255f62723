"""Sharp bounds, and the boundary of the dilation null, under limits on the odds ratio.

Given s, P(t = 1) and Youden's index J, the margins of (t, r) are known in each true class. The
upper limit on the odds ratio then gives a maximum for the share tp, which is concave in J. The
lower limit is an upper limit for the flipped index test. So the identified set is one interval.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.odds_ratio import OddsRatio, compute_max_joint
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.solvers import MAX_ITERATIONS, build_convergence_error
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SUM_TOLERANCE, TINY_PROBABILITY
from dilstat.tables.axes import FLIPPED_CELL_ORDER

type _Cells = Array | Sequence[Numbers]  # (tp, fp, fn, tn) along the first axis


class OddsRatioBoundary(NamedTuple):
    """The tables whose tp is the maximum that an odds ratio of 1 / `inverse_ratio` allows."""

    e0: Numbers
    e1: Numbers
    inverse_ratio: Numbers

    def compute_excess(self, shares: _Cells, youden: Numbers) -> tuple[Array, ...]:
        """Return tp minus its maximum at `youden`, and that maximum's derivative in `youden`.

        The third and fourth values are its derivatives in P(t = 1) and P(r = 1) if `youden` is 0.
        """
        (e0, e1, k), (tp, fp, fn, _) = self, shares
        prevalence = (tp + fn - e0) / (1 - e0 - e1)
        fpr = tp + fp - prevalence * youden
        cases, case_slope = compute_max_joint(np.clip(fpr + youden, 0, 1), 1 - e1, k)
        non_cases, non_case_slope = compute_max_joint(np.clip(fpr, 0, 1), e0, k)
        return (
            tp - non_cases - prevalence * (cases - non_cases),
            prevalence * (1 - prevalence) * (case_slope - non_case_slope),
            non_case_slope + prevalence * (case_slope - non_case_slope),
            (cases - non_cases) / (1 - e0 - e1),
        )

    def evaluate_constraint(self, shares: _Cells) -> Numbers:
        """Return a value that is positive exactly if the limit excludes a Youden's index of 0."""
        return self.compute_excess(shares, 0.0)[0]

    def compute_gradient(self, shares: _Cells) -> tuple[Numbers, ...]:
        """Return the constraint's gradient in the four shares, centred to mean 0 under `shares`."""
        _, _, index_slope, reference_slope = self.compute_excess(shares, 0.0)
        gradient = 1 - index_slope - reference_slope, -index_slope, -reference_slope, 0.0
        mean = sum(share * slope for share, slope in zip(shares, gradient, strict=True))
        return tuple(slope - mean for slope in gradient)


def restrict_youden_bounds(
    shares: Array, s0: Numbers, s1: Numbers, bounds: Array, is_feasible: Array, limits: OddsRatio
) -> tuple[Array, Array]:
    """Return the unrestricted `bounds`, (2, ...), and `is_feasible`, (...), under `limits`.

    `shares` has the shape (..., 4). Each bound moves inward by Newton's method on the constraint
    that it violates more. The constraints are convex, so no step passes a feasible value.
    """
    cells = np.moveaxis(shares, -1, 0)
    columns = np.array(np.broadcast_arrays(bounds, bounds[::-1], 1 - s0, 1 - s1, *cells))
    youden, opposite, e0, e1 = columns[:4].reshape(4, -1)
    cells, directions = columns[4:].reshape(4, -1), np.repeat([1, -1], len(youden) // 2)
    is_valid = np.broadcast_to(is_feasible, bounds.shape).flatten()
    rows = np.flatnonzero(is_valid)
    for _ in range(MAX_ITERATIONS):
        if not len(rows):
            return youden.reshape(bounds.shape), is_valid.reshape(bounds.shape).all(0)
        upper = OddsRatioBoundary(e0[rows], e1[rows], 1 / limits.high)
        lower = upper._replace(inverse_ratio=limits.low)
        above = upper.compute_excess(cells[:, rows], youden[rows])
        below = lower.compute_excess(cells[:, rows][FLIPPED_CELL_ORDER], -youden[rows])
        excess = np.maximum(above[0], below[0])
        slope = directions[rows] * np.where(above[0] > below[0], above[1], -below[1])
        is_violated = excess > SUM_TOLERANCE
        rows, step = rows[is_violated], (excess / np.maximum(slope, TINY_PROBABILITY))[is_violated]
        youden[rows] += directions[rows] * np.minimum(step, 3)
        is_valid[rows] = directions[rows] * (youden[rows] - opposite[rows]) <= EQUALITY_TOLERANCE
        rows = rows[is_valid[rows]]
    raise build_convergence_error("a bound under limits on the odds ratio")
