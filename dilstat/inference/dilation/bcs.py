"""The paper's test, minimum resampling (Bugni, Canay and Shi 2017): `method="bcs"`.

It follows the paper's appendix A.1. The statistic T_n is the minimum over the antidiagonal of the
criterion Q_n, the sum of the t-statistics' squared violations. Its critical value is a quantile of
min(T_DR, T_PR), the discard and penalise resampling statistics.

Each moment is a function of the cell, so the multiplier process is a linear map of one standard
normal Z in three dimensions, whatever n is. The resampling distribution is therefore integrated
over rays of Z, not simulated. Along a ray, sqrt(T_DR) is linear in the radius. sqrt(T_PR) is nearly
so, and is interpolated between a few radii. float32 is accurate enough, and twice as fast.
"""

from typing import NamedTuple

import numpy as np

from dilstat.inference.constants import (
    BCS_MAX_CUTOFF_RATIO,
    BCS_MIN_COUNT,
    RARE_CELL_COUNT,
    RARE_CELL_SHARE,
)
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.inference.dilation.t_statistics import AntidiagonalMoments
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import (
    build_rotation,
    build_sphere_lattice,
    compute_radial_tail,
    draw_rotation,
    to_z_score,
)
from dilstat.numerics.solvers import minimize_on_grid, solve_increasing
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN, SUM_TOLERANCE, TINY

_CRITICAL_VALUE_OFFSET = 1e-6  # which the paper adds
_MINIMIZER_TOLERANCE = 1e-4  # the paper's, on the criterion
_REFINED_PVALUE_RANGE = 3e-7, 5e-4  # few rays contribute here, so three rotations are averaged
_BLOCK_SIZE = 64  # tables that are integrated together
_CACHE_BLOCK_SIZE = 4  # tables whose T_PR arrays fit in the CPU cache
_NEWTON_STEP_COUNT = 2
_MAX_VIOLATION_RADIUS = 4.5  # T_PR omits an inequality that only a larger |Z| can violate
_NEVER_VIOLATED = (1e9, 0, 0, 0)  # an inequality's coefficients on (1, Z)
_SENTINEL_ROOT = 1e30
_MAX_RADIUS = 37  # the normal's mass beyond it underflows
_QUANTILE_TOLERANCE, _QUANTILE_RESOLUTION = 0.02, 1e-3  # in the tail's z-score; in the root

_RAY_COUNT = 377
_RADII = np.array([0, 0.35, 0.85, 1.45, 2.1, 2.8, 3.7, 5.0, 7.0], dtype=np.float32)
_DIRECTIONS = build_sphere_lattice(_RAY_COUNT).astype(np.float32)
_POINTS = np.ones((4, len(_RADII) * _RAY_COUNT), dtype=np.float32)  # (1, Z) by radius and ray
_POINTS[1:] = (_DIRECTIONS[:, None] * _RADII[:, None]).reshape(3, -1)
# The intervals between the radii, with an empty one at each end.
_INTERVAL_STARTS = np.concatenate([_RADII[:1], _RADII])
_INTERVAL_LENGTHS = np.diff(_INTERVAL_STARTS, append=_RADII[-1])


def check_bcs_validity(batch: Batch) -> list[str]:
    """Return, for each table, why the test may exceed its size there, or "" if it does not.

    The reference's accuracy matters only if it is perfect, so that a better reference never
    selects a weaker test.
    """
    caveats = {
        "the assumptions identify a point, so the test is one of independence": (
            (batch.s0 + batch.s1 == 2) | batch.restriction.identifies_point
        ),
        f"a cell is under {BCS_MIN_COUNT}": batch.min_count < BCS_MIN_COUNT,
        f"a cell is under {RARE_CELL_COUNT} and under {RARE_CELL_SHARE:.0%} of the sample": (
            batch.min_count < np.minimum(RARE_CELL_COUNT, RARE_CELL_SHARE * batch.effective_size)
        ),
    }
    rows = range(len(batch))
    return [next((text for text, applies in caveats.items() if applies[i]), "") for i in rows]


def run_bcs_test(batch: Batch, alpha: Array, rng: Rng, detail: Detail) -> ProcedureResult:
    """Return T_n with its critical value and p-value. `rng` rotates the rays of integration."""
    moments, kappa = AntidiagonalMoments.from_batch(batch), _compute_kappa(batch)
    minimizer, statistic = _minimize_criterion(moments)
    rotation = draw_rotation(rng)

    def integrate(indices: Array, rotation: Array) -> Array:
        """Return the critical values and p-values of the tables at `indices`: shape (2, tables)."""
        outputs = np.full((2, len(indices)), np.nan)
        for start in range(0, len(indices), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            rows = indices[block] if len(batch) > 1 else block
            selected = moments.select(rows)
            t, loadings = selected.studentize(minimizer[rows])
            axes = _build_axes(selected, minimizer[rows], t, loadings) @ rotation
            distribution = _ResamplingDistribution(
                _compute_discard_roots(selected, t, loadings, kappa[rows], axes),
                _compute_penalized_roots(selected, kappa[rows], axes),
            )
            if detail == Detail.ALL:
                outputs[0, block] = distribution.compute_critical_value(
                    alpha[rows], statistic[rows]
                )
            outputs[1, block] = distribution.compute_pvalue(statistic[rows])
        return outputs

    outputs = np.array([[np.nan], [1.0]]).repeat(len(batch), axis=1)
    indices = np.flatnonzero((statistic > _CRITICAL_VALUE_OFFSET) | (detail == Detail.ALL))
    outputs[:, indices] = integrate(indices, rotation)
    min_pvalue, max_pvalue = _REFINED_PVALUE_RANGE
    floor = np.maximum(alpha / 3, min_pvalue) if detail == Detail.DECISION else min_pvalue
    if len(indices := np.flatnonzero((outputs[1] > floor) & (outputs[1] < max_pvalue))):
        rotated = [integrate(indices, rotation @ build_rotation(angle)) for angle in (1.0, 2.0)]
        outputs[:, indices] = np.mean([outputs[:, indices], *rotated], axis=0)
    return ProcedureResult(statistic, *outputs)


def run_joint_bcs_test(batch: Batch, alpha: Array, rng: Rng) -> tuple[int, ProcedureResult]:
    """Return the row with the minimum T_n, and the test that also minimises over s.

    `batch` is one table at several s.
    """
    moments, kappa = AntidiagonalMoments.from_batch(batch), _compute_kappa(batch)
    minimizer, statistic = _minimize_criterion(moments)
    row = int(statistic.argmin())
    t, loadings = moments.studentize(minimizer)
    axes = _build_axes(moments, minimizer, t, loadings)[[row] * len(batch)] @ draw_rotation(rng)
    is_minimum = statistic <= statistic[row] + _MINIMIZER_TOLERANCE
    distribution = _ResamplingDistribution(
        _compute_discard_roots(moments, t, loadings, kappa, axes)[is_minimum].min(0, keepdims=True),
        _compute_penalized_roots(moments, kappa, axes).min(0, keepdims=True),
    )
    minimum = statistic[[row]]
    critical_value = distribution.compute_critical_value(alpha, minimum)
    return row, ProcedureResult(minimum, critical_value, distribution.compute_pvalue(minimum))


def _compute_kappa(batch: Batch) -> Array:
    """Return the moment-selection threshold sqrt(log n), for each effective sample size n."""
    return np.asarray(np.sqrt(np.log(np.maximum(batch.effective_size, 2))))


def _minimize_criterion(moments: AntidiagonalMoments) -> tuple[Array, Array]:
    """Return the u that minimises Q_n(u) = u^2 + sum(min(t_j(u), 0)^2), and the minimum T_n."""

    def compute_criterion(u: Array) -> Array:
        return np.asarray(u**2 + (np.minimum(moments.compute_t_statistics(u), 0) ** 2).sum(1))

    max_u = np.sqrt((np.minimum(moments.mean[0], 0) ** 2).sum((1, 2)))  # u^2 <= Q_n(u) <= Q_n(0)
    if not max_u.any():
        return max_u, max_u
    minimizer = minimize_on_grid(compute_criterion, *moments.clip_range(max_u), rounds=2, steps=128)
    statistic = compute_criterion(minimizer[:, None])[:, 0]
    return minimizer, statistic * (statistic > SUM_TOLERANCE)


def _build_axes(moments: AntidiagonalMoments, minimizer: Array, t: Array, loadings: Array) -> Array:
    """Return orthonormal axes (tables, 3, 3) for Z, the first along the gradient of T_PR.

    The rays are stratified along the first axis, so this reduces the integration error. `t` and
    `loadings` are those of the inequalities at u = `minimizer`.
    """
    # The gradient weights each violated moment. With none violated it would be 0, so the moment
    # with the minimum t-statistic always gets a small weight.
    weight = np.minimum(t, 0) - SAFETY_MARGIN * (t == t.min(1, keepdims=True))
    equality_weight = np.where(minimizer == 0, -(weight * moments.mean[1]).sum((1, 2)), minimizer)
    normal = (weight * loadings).sum(1) - equality_weight[:, None] * moments.equality_loadings
    normal /= np.sqrt((normal**2).sum(1, keepdims=True)) + TINY
    normal[:, 0] += np.copysign(1, normal[:, 0])  # a Householder reflection
    outer = normal[:, :, None] * normal[:, None, :]
    return np.asarray(np.eye(3) - 2 * outer / (normal**2).sum(1)[:, None, None])


def _compute_discard_roots(
    moments: AntidiagonalMoments, t: Array, loadings: Array, kappa: Array, axes: Array
) -> Array:
    """Return sqrt(T_DR) at radius 1 on each ray, in shape (tables, rays).

    T_DR is the criterion of the sampling error alone, at the sample's minimiser, without the
    inequalities whose t-statistic `t` there exceeds `kappa`.
    """
    is_binding = t <= kappa[:, None, None]
    loadings = np.concatenate([moments.equality_loadings[:, None], loadings * is_binding], axis=1)
    process = (loadings @ axes).astype(np.float32) @ _DIRECTIONS
    process[:, 1:] = np.minimum(process[:, 1:], 0)
    return np.asarray(np.sqrt(_sum_products(process, process)[:, 0]))


class _PenalizedMoments(NamedTuple):
    """The moments of T_PR (sampling error + t-statistic / kappa), at w = u / kappa and each Z.

    The equality is `equality - w`. Each inequality is `(intercept + slope w) / std(w)`, where
    `std(w)^2 = min_variance + curvature (w - vertex)^2`.
    """

    equality: Array
    intercept: Array
    slope: Array
    min_variance: Array
    curvature: Array
    vertex: Array


def _compute_penalized_roots(moments: AntidiagonalMoments, kappa: Array, axes: Array) -> Array:
    """Return sqrt(T_PR), in shape (tables, radii, rays).

    It is extended to negative values inside the null, so that it has no kink at 0.
    """
    k = kappa[:, None, None]
    # The equality, intercept and slope are affine in Z, and are stored as coefficients on (1, Z).
    equality_loadings = moments.equality_loadings[:, None] @ axes
    equality = np.concatenate([0 * k, equality_loadings], axis=2, dtype=np.float32)
    mean, loadings = moments.mean, moments.loadings @ axes
    intercept = np.concatenate([mean[0] / k, loadings[0]], axis=2, dtype=np.float32)
    slope = np.concatenate([mean[1], loadings[1] * k], axis=2, dtype=np.float32)
    min_variance, curvature, vertex = moments.variance
    variance = np.array([min_variance, curvature * k**2, vertex / k], dtype=np.float32)
    lower, upper = (moments.u_range / kappa).astype(np.float32)[:, :, None, None]

    # The smallest |Z| that violates each inequality where the equality holds.
    on_equality = intercept[..., 1:] + slope[..., :1] * equality[..., 1:]
    radius = intercept[..., 0] / (np.sqrt((on_equality**2).sum(2)) + SAFETY_MARGIN)
    is_used = radius <= np.maximum(radius.min(1, keepdims=True), _MAX_VIOLATION_RADIUS)
    # Another table in the block may use the inequality, so it is disabled, not removed.
    intercept[~is_used], slope[~is_used] = _NEVER_VIOLATED, 0

    roots = np.empty((len(kappa), 1, _POINTS.shape[1]), dtype=np.float32)
    for start in range(0, len(kappa), _CACHE_BLOCK_SIZE):
        rows = slice(start, start + _CACHE_BLOCK_SIZE)
        mask = is_used[rows].any(0)
        values = (x @ _POINTS for x in (equality[rows], intercept[rows, mask], slope[rows, mask]))
        penalized = _PenalizedMoments(*values, *variance[:, rows, mask])
        roots[rows] = _minimize_penalized_criterion(penalized, lower[rows], upper[rows])
    return roots.reshape(-1, len(_RADII), _RAY_COUNT)


def _minimize_penalized_criterion(moments: _PenalizedMoments, lower: Array, upper: Array) -> Array:
    """Return the root of the minimum, over w in [`lower`, `upper`], of the squared violations.

    It takes Gauss-Newton steps from the w at which the equality holds. Where the minimum is 0, the
    result is minus the distance to the nearest inequality. The shape is (tables, 1, points).
    """
    w, minimum = moments.equality, np.float32(np.inf)
    for step in range(_NEWTON_STEP_COUNT + 1):
        w = np.minimum(np.maximum(w, lower), upper)
        offset = w - moments.vertex
        half_derivative = offset * moments.curvature  # of the variance
        std = np.sqrt(offset * half_derivative + moments.min_variance)
        inequality = (moments.slope * w + moments.intercept) / std
        equality, violation = moments.equality - w, np.minimum(inequality, 0)
        minimum = np.minimum(minimum, equality * equality + _sum_products(violation, violation))
        if step == _NEWTON_STEP_COUNT:
            break
        if step == 0:
            # Holding `std` fixed keeps the first step from overshooting a steep inequality's zero.
            gradient = moments.slope / std
            distance = inequality / np.sqrt(1 + gradient * gradient)
            slack = np.maximum(distance.min(1, keepdims=True), 0)
        else:
            gradient = (moments.slope - half_derivative / std * inequality) / std
        gradient = gradient * (inequality < 0)
        descent = equality - _sum_products(violation, gradient)
        w = w + descent / (1 + _sum_products(gradient, gradient))
    return np.asarray(np.sqrt(minimum) - slack * (minimum == 0))


def _sum_products(a: Array, b: Array) -> Array:
    """Return `(a * b).sum(1, keepdims=True)`, with a fast path for a single moment."""
    product = a * b
    return np.asarray(product if a.shape[1] == 1 else np.add.reduce(product, 1, keepdims=True))


class _ResamplingDistribution:
    """The distribution of min(T_DR, T_PR) for each of several tables, from their roots on rays."""

    def __init__(self, discard_roots: Array, penalized_roots: Array) -> None:
        self._discard_radius_per_root = 1 / np.maximum(discard_roots, FLOAT32_TOLERANCE)
        # Sentinels make every ray start below any threshold and end above it.
        self._roots = np.empty((len(discard_roots), len(_RADII) + 2, _RAY_COUNT), dtype=np.float32)
        self._roots[:, 1:-1] = penalized_roots
        self._roots[:, 0], self._roots[:, -1] = -_SENTINEL_ROOT, _SENTINEL_ROOT

    def _compute_tail(self, threshold: Array) -> Array:
        """Return P(sqrt(min(T_DR, T_PR)) > `threshold`), for one threshold per table.

        The null is a saddle, so T_PR may cross a threshold several times on a ray. Each crossing
        adds or subtracts the mass beyond it, of which only that beyond T_DR's crossing counts.
        """
        threshold = threshold.astype(np.float32)
        is_above = self._roots > threshold[:, None, None]
        crosses = is_above[:, 1:] != is_above[:, :-1]
        table, interval, ray = np.unravel_index(np.flatnonzero(crosses), crosses.shape)
        threshold, start = threshold[table], self._roots[table, interval, ray]
        change = self._roots[table, interval + 1, ray] - start
        offset = _INTERVAL_LENGTHS[interval] * (threshold - start) / change
        discard_radius = np.minimum(
            threshold * self._discard_radius_per_root[table, ray], _MAX_RADIUS
        )
        radius = np.maximum(_INTERVAL_STARTS[interval] + offset, discard_radius)
        mass = compute_radial_tail(radius.astype(float))
        return np.bincount(table, np.copysign(mass, change)) / _RAY_COUNT

    def compute_pvalue(self, statistic: Array) -> Array:
        """Return the level at which each `statistic` equals its critical value, or 1 if it is 0."""
        is_positive = statistic > _CRITICAL_VALUE_OFFSET
        if not is_positive.any():
            return np.ones(len(statistic))
        threshold = np.sqrt((statistic - _CRITICAL_VALUE_OFFSET) * is_positive)
        return np.where(is_positive, self._compute_tail(threshold), 1.0)

    def compute_critical_value(self, alpha: Array, statistic: Array) -> Array:
        """Return the 1 - `alpha` quantile plus the offset. `statistic` sets the starting value."""
        target = to_z_score(alpha)
        # The tail's z-score is nearly linear in the root.
        root = solve_increasing(
            lambda threshold, _: to_z_score(self._compute_tail(threshold)) - target,
            # The further the sample is from the null, the less T_PR lowers the quantile.
            start=target * np.minimum(0.65 + 0.16 * np.sqrt(statistic), 1.35),
            tolerance=_QUANTILE_TOLERANCE,
            resolution=_QUANTILE_RESOLUTION,
        )
        return np.asarray(root**2 + _CRITICAL_VALUE_OFFSET)


BCS = Procedure(
    name="bcs",
    short_name="BCS",
    title="Bugni-Canay-Shi minimum resampling",
    run=run_bcs_test,
    run_joint=run_joint_bcs_test,
    needs_dense_table=True,
    max_cutoff_ratio=BCS_MAX_CUTOFF_RATIO,
)
