"""Maximum-likelihood fit of a table on the boundary between dilations and informative tests.

On that boundary the index test is independent of the truth, and the two tests' errors are as
extreme as the assumptions allow. A table is then four offsets plus a scaled independent table with
margins (u, v), where v is the prevalence. Without a restriction the offsets are (e0, 0, 0, e1).

Every `Numbers` here is a float for one table, or an array for many.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import (
    Array,
    Numbers,
    compute_exp,
    compute_log,
    select_max,
    select_min,
    select_where,
    unpack_columns,
)
from dilstat.numerics.solvers import MAX_ITERATIONS, build_convergence_error
from dilstat.numerics.tolerances import (
    ROUNDING_ERROR,
    SUM_TOLERANCE,
    TINY,
    TINY_PROBABILITY,
)

Cells = Array | Sequence[Numbers]  # (tp, fp, fn, tn) along the first axis

# Each row is a starting value, as weights on a margin's log odds and on its two conditional ones.
_STEPS = np.linspace(0, 1, 6)[1:]
_START_WEIGHTS = np.array(
    [[1, *(1 - _STEPS), *(1 - _STEPS)], [0, *_STEPS, *0 * _STEPS], [0, *0 * _STEPS, *_STEPS]]
).T
_MAX_STEP = 2.0  # in log odds
_MAX_CORRELATION = 0.995
_RELATIVE_TOLERANCE = 1e-7  # on the predicted decrease of the deviance


class Boundary(NamedTuple):
    """One boundary of the null hypothesis, given by the offset of each cell."""

    tp: Numbers
    fp: Numbers
    fn: Numbers
    tn: Numbers

    def subtract_offsets(self, shares: Cells) -> tuple[Numbers, ...]:
        """Return each of the four `shares` minus its offset."""
        return shares[0] - self.tp, shares[1] - self.fp, shares[2] - self.fn, shares[3] - self.tn

    def evaluate_constraint(self, shares: Cells) -> Numbers:
        """Return tp tn - fp fn of `shares` minus the offsets, which docs/method.md calls surplus.

        If s is compatible with the table, it is positive exactly beyond the boundary.
        """
        tp, fp, fn, tn = self.subtract_offsets(shares)
        return select_where(tp + tn > 0, tp * tn, 0.0) - fp * fn

    def compute_gradient(self, shares: Cells) -> tuple[Numbers, ...]:
        """Return the constraint's gradient in the four shares, centred to mean 0 under `shares`."""
        tp, fp, fn, tn = self.subtract_offsets(shares)
        mean = shares[0] * tn - shares[1] * fn - shares[2] * fp + shares[3] * tp
        return tn - mean, -fn - mean, -fp - mean, tp - mean

    def fit(self, shares: Cells, n: Numbers) -> tuple[tuple[Numbers, ...], Numbers]:
        """Return the maximum-likelihood boundary table for `n` rows, and its signed root deviance.

        The root has the sign of the constraint at `shares`.
        """
        # Where both cells of a row have an offset, the model extends beyond the null's own corner.
        # Ending it there would let a sample be far from the boundary in two directions.
        positive, negative = 2 * select_min(self.tp, self.fp), 2 * select_min(self.fn, self.tn)
        model = _BoundaryModel(self, positive, negative, 1 - sum(self) + positive + negative)
        table, divergence = model.maximize_likelihood(shares, n)
        root = (2 * n * select_max(divergence, 0.0)) ** 0.5
        return table, select_where(self.evaluate_constraint(shares) > 0, root, -root)


class _BoundaryModel(NamedTuple):
    """The tables on a boundary, parametrised by the odds of the margins u and v."""

    offsets: Boundary
    positive_extension: Numbers  # how far below 0 the independent table's row t = 1 may go
    negative_extension: Numbers  # likewise for t = 0
    scale: Numbers  # the range of each row's total

    def build_table(self, u_odds: Numbers, v_odds: Numbers) -> tuple[Numbers, ...]:
        """Return the four cells, the independent table's totals for t = 1 and 0, v, and 1 - v."""
        tp, fp, fn, tn = self.offsets
        not_u, not_v = self.scale / (1 + u_odds), 1 / (1 + v_odds)
        row1, row0 = not_u * u_odds - self.positive_extension, not_u - self.negative_extension
        v = not_v * v_odds
        cells = tp + row1 * v, fp + row1 * not_v, fn + row0 * v, tn + row0 * not_v
        return *cells, row1, row0, v, not_v

    def find_start(self, shares: Cells, n: Numbers) -> tuple[Numbers, Numbers]:
        """Return the odds of (u, v) with the highest likelihood on an 11 x 11 grid.

        A sparse table's likelihood can have two local maxima. Each odds ranges between the two
        conditional odds in the rows, or the columns, of `shares` minus the offsets.
        """
        extensions = (self.positive_extension,) * 2 + (self.negative_extension,) * 2
        pairs = zip(self.offsets.subtract_offsets(shares), extensions, strict=True)
        a, b, c, d = (select_max(cell + extension, 0.1 / n) for cell, extension in pairs)
        odds = [[(a + b) / (c + d), a / c, b / d], [(a + c) / (b + d), a / b, c / d]]
        u, v = np.exp(_START_WEIGHTS @ np.log(odds).reshape(2, 3, -1))
        tables = np.array(self.build_table(u[:, None], v)[:4]).reshape(4, len(u) ** 2, -1)
        log_tables = np.log(np.maximum(tables, TINY_PROBABILITY))
        best = (log_tables * np.reshape(shares, (4, 1, -1))).sum(0).argmax(0)
        index = np.arange(len(best))
        u, v = unpack_columns(np.array([u[best // len(u), index], v[best % len(u), index]]).T)
        return u, v

    def maximize_likelihood(self, shares: Cells, n: Numbers) -> tuple[tuple[Numbers, ...], Numbers]:
        """Return the boundary table p that minimises KL(`shares` || p), and that divergence.

        It takes Newton steps in the two log odds, and quarters any step that does not descend.
        """
        u, v = self.find_start(shares, n)
        minimum, step_u, step_v, is_active = np.inf, 0 * u, 0 * v, u > 0
        absolute_tolerance = SUM_TOLERANCE * _RELATIVE_TOLERANCE / n + ROUNDING_ERROR**2
        for _ in range(MAX_ITERATIONS):
            new_u, new_v = u * compute_exp(step_u), v * compute_exp(step_v)
            divergence, next_u, next_v, decrease = self._compute_newton_step(shares, new_u, new_v)
            is_better = is_active & (divergence < minimum)
            u, v = select_where(is_better, new_u, u), select_where(is_better, new_v, v)
            step_u = select_where(is_better, next_u, step_u / 4)
            step_v = select_where(is_better, next_v, step_v / 4)
            minimum = select_where(is_better, divergence, minimum)
            can_improve = decrease > _RELATIVE_TOLERANCE * minimum + absolute_tolerance
            can_move = abs(step_u) + abs(step_v) > _RELATIVE_TOLERANCE
            is_active = is_active & select_where(is_better, can_improve, can_move)
            if not np.count_nonzero(is_active):
                return self.build_table(u, v)[:4], minimum
        raise build_convergence_error("the maximum-likelihood dilation")

    def _compute_newton_step(
        self, shares: Cells, u_odds: Numbers, v_odds: Numbers
    ) -> tuple[Numbers, ...]:
        """Return KL(`shares` || table), the Newton step in each log odds, and score @ step."""
        *table, row1, row0, v, not_v = self.build_table(u_odds, v_odds)
        du, dv = self.scale * u_odds / (1 + u_odds) ** 2, v * not_v  # per unit of log odds
        # Each cell's derivatives: in u, in v, and mixed.
        derivatives = (v, row1, 1), (not_v, -row1, -1), (-v, row0, -1), (-not_v, -row0, 1)
        divergence = score_u = score_v = uu = vv = uv = 0.0
        for share, cell, (by_u, by_v, by_uv) in zip(shares, table, derivatives, strict=True):
            ratio = select_max(cell, TINY_PROBABILITY) / share
            divergence += share * (ratio - 1 - compute_log(ratio))  # no term is negative
            slope_u, slope_v, weight = by_u * du / ratio, by_v * dv / ratio, 1 / share
            score_u, score_v = score_u + slope_u, score_v + slope_v
            uu, vv = uu + slope_u * slope_u * weight, vv + slope_v * slope_v * weight
            uv += slope_u * slope_v * weight - by_uv * du * dv / ratio
        # The likelihood is concave in u and in v, but not always jointly, so clip the mixed term.
        uu, vv = uu + TINY**0.5, vv + TINY**0.5
        max_uv = _MAX_CORRELATION * (uu * vv) ** 0.5
        uv = select_min(select_max(uv, -max_uv), max_uv)
        determinant = uu * vv - uv * uv
        step_u = (vv * score_u - uv * score_v) / determinant
        step_v = (uu * score_v - uv * score_u) / determinant
        damping = select_max((abs(step_u) + abs(step_v)) / _MAX_STEP, 1.0)
        return divergence, step_u / damping, step_v / damping, step_u * score_u + step_v * score_v


def build_boundary_table(u: Numbers, v: Numbers, e0: Numbers, e1: Numbers) -> tuple[Array, ...]:
    """Return the cells (e0, 0, 0, e1) + (1 - e0 - e1) outer((u, 1 - u), (v, 1 - v))."""
    scale = 1 - e0 - e1
    positive, negative = scale * u, scale * (1 - u)
    return e0 + positive * v, positive * (1 - v), negative * v, e1 + negative * (1 - v)


def evaluate_null_constraint(shares: Cells, e0: Numbers, e1: Numbers) -> Array:
    """Return max(tp - e0, 0) max(tn - e1, 0) - fp fn: positive exactly for an informative test."""
    tp, fp, fn, tn = shares
    return np.asarray(np.maximum(tp - e0, 0) * np.maximum(tn - e1, 0) - fp * fn)


def fit_boundary_one_step(shares: Cells, e0: Numbers, e1: Numbers) -> tuple[Array, ...]:
    """Return the cells of a one-step approximation to the unrestricted `Boundary.fit`.

    It projects `shares` onto the boundary, and takes one step of Fisher scoring in (u, v). With q
    the projection and g the null constraint's centred gradient there, that step moves the table by
    (shares - q) - q g (g @ shares) / (q @ g^2). Each margin's complement is carried separately, so
    that float32 resolves a rare cell.
    """
    p11, p10, p01, p00 = shares
    u, not_u, v, not_v = _project_to_boundary(shares, e0, e1)
    scale = 1 - e0 - e1
    g11, g00 = not_u * not_v, u * v  # the other two are -not_u v and -u not_v
    first, second = e0 * g11, e1 * g00
    mean = first + second
    variance = (first + scale * g00) * g11 + second * g00 - mean * mean
    multiplier = (not_u * (p11 * not_v - p10 * v) + u * (p00 * v - p01 * not_v) - mean) / variance
    # The step in u is (not_u (P(t = 1) - e0) - u (P(t = 0) - e1)) / scale, and likewise in v.
    shift = multiplier * mean
    tp, tn = p11 - e0 + e0 * shift - first * multiplier, p00 - e1 + e1 * shift - second * multiplier
    u, not_u = _add_clipped_step(u, not_u, ((tp + p10) * not_u - (tn + p01) * u) / scale)
    v, not_v = _add_clipped_step(v, not_v, ((tp + p01) * not_v - (tn + p10) * v) / scale)
    positive, negative = scale * u, scale * not_u
    return e0 + positive * v, positive * not_v, negative * v, e1 + negative * not_v


def _project_to_boundary(shares: Cells, e0: Numbers, e1: Numbers) -> tuple[Array, ...]:
    """Return (u, 1 - u, v, 1 - v) after one weighted least-squares step onto the boundary.

    Each share moves in proportion to itself and to the centred gradient of the null constraint, by
    the amount that makes the linearised constraint 0.
    """
    p11, p10, p01, p00 = shares
    a, b = p11 - e0, p00 - e1
    zero = a - a  # np.maximum is several times slower with a scalar
    a, b, min_factor = np.maximum(a, zero), np.maximum(b, zero), zero + 0.1
    first, second, discordant = p11 * b, p00 * a, p10 * p01
    mean = first + second - discordant - discordant
    variance = first * b + second * a + discordant * (p10 + p01) - mean * mean
    multiplier = (a * b - discordant) / (variance + TINY)
    factor = 1 + multiplier * mean
    tp = np.maximum(a - multiplier * (first - p11 * mean), zero)
    tn = np.maximum(b - multiplier * (second - p00 * mean), zero)
    fp = p10 * np.maximum(factor + multiplier * p01, min_factor)
    fn = p01 * np.maximum(factor + multiplier * p10, min_factor)
    positive, negative = tp + fp, fn + tn
    total = positive + negative
    return positive / total, negative / total, (tp + fn) / total, (fp + tn) / total


def _add_clipped_step(probability: Array, complement: Array, step: Array) -> tuple[Array, Array]:
    """Return `probability + step` and its complement, with at most 80% of the step to 0 or 1."""
    step = np.minimum(np.maximum(step, -0.8 * probability), 0.8 * complement)
    return probability + step, complement - step
