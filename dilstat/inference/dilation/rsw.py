"""The two-step test of Romano, Shaikh and Wolf (2014), with normal multipliers: `method="rsw"`.

The statistic is the maximum violation among the t-statistics. Step one bounds each inequality's
slack at the level beta = alpha / 10, and step two takes the 1 - alpha + beta quantile.
"""

from collections.abc import Callable

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.identification.bounds import M1, M6, build_moment_inequalities
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.inference.dilation.t_statistics import AntidiagonalMoments, studentize_moments
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import (
    build_sphere_lattice,
    compute_radial_tail,
    draw_rotation,
    to_z_score,
)
from dilstat.numerics.solvers import minimize_on_grid
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.tables.axes import REFERENCE_INDICATOR

_BETA_FRACTION = 0.1  # beta / alpha
_RAY_COUNT = 144
_MAX_RADIUS = 30
_BLOCK_SIZE = 256  # tables that are integrated together
_MIN_ALPHA = 1e-100
_STATISTIC_TOLERANCE = 1e-7  # the minimiser's error on a statistic of 0


def run_rsw_test(
    batch: Batch,
    alpha: Array,
    rng: Rng,
    detail: Detail,
    inequality_moments: tuple[Array, Array] | None = None,
) -> ProcedureResult:
    """Return the two-step test at the point of the antidiagonal with the minimum statistic.

    `inequality_moments`, as (intercept, slope), replaces the model's inequalities.
    """
    moments = AntidiagonalMoments.from_batch(batch, inequality_moments)

    def compute_max_violation(u: Array) -> Array:
        return np.asarray(np.maximum(abs(u), -moments.compute_t_statistics(u).min(1)))

    limits = moments.clip_range(np.maximum(-moments.mean[0].min((1, 2)), 0))
    minimizer = minimize_on_grid(compute_max_violation, *limits, rounds=4, steps=64)
    statistic = compute_max_violation(minimizer[:, None])[:, 0]
    critical, pvalue = np.full(len(batch), np.nan), np.ones(len(batch))
    # The equality alone makes the critical value exceed the two-sided normal quantile.
    indices = np.flatnonzero((statistic > to_z_score(alpha / 2)) | (detail > Detail.DECISION))
    t, loadings = moments.studentize(minimizer)
    rays = draw_rotation(rng) @ build_sphere_lattice(_RAY_COUNT)
    for start in range(0, len(indices), _BLOCK_SIZE):
        rows = indices[start : start + _BLOCK_SIZE]
        test = _TwoStepTest(t[rows, :, 0], loadings[rows], moments.equality_loadings[rows], rays)
        if detail == Detail.ALL:
            critical[rows] = test.compute_critical_value(alpha[rows])
        # Beta depends on the level, so the p-value is a fixed point.
        level = alpha[rows]
        for _ in range(1 if detail == Detail.DECISION else 5):
            tail = test.compute_tail(statistic[rows], test.compute_slack(level))
            level = (tail / (1 - _BETA_FRACTION)).clip(_MIN_ALPHA, 1)
        pvalue[rows] = np.where(statistic[rows] > _STATISTIC_TOLERANCE, level, 1.0)
    return ProcedureResult(statistic, critical, pvalue)


def compute_rsw_margin(table: Batch, alpha: float, specificity: Array, sensitivity: Array) -> Array:
    """Return statistic - critical value at each table's accuracy: <= 0 in the set."""
    t, loadings = studentize_moments(table, specificity, sensitivity)
    statistic = np.maximum(abs(t[:, 0]), -t[:, 1:].min(1))
    test = _TwoStepTest(t[:, 1:], loadings[:, 1:], loadings[:, 0], build_sphere_lattice(_RAY_COUNT))
    return np.asarray(statistic - test.compute_critical_value(np.full(len(t), alpha)))


def _compute_dilator_margin(batch: Batch, alpha: float) -> Array:
    """Return statistic - critical value for the null that s is a dilator, for one table at many s.

    By the paper's Proposition 3, the inequalities are m1, m6, and 1 - s0 <= P(r = 1) <= s1.
    """
    intercept, slope = build_moment_inequalities(
        UNRESTRICTED.build_moment_functions(batch.s0, batch.s1)
    )
    rate_limits = np.stack(
        [batch.s1[:, None] - REFERENCE_INDICATOR, REFERENCE_INDICATOR - (1 - batch.s0[:, None])],
        axis=1,
    )
    intercept = np.concatenate([intercept[:, [M1, M6]], rate_limits], axis=1)
    slope = np.concatenate([slope[:, [M1, M6]], 0 * rate_limits], axis=1)
    result = run_rsw_test(batch, batch.adjust_alpha(alpha), None, Detail.ALL, (intercept, slope))
    return np.asarray(result.statistic - result.critical_value)


class _TwoStepTest:
    """Both steps, integrated along `rays` (3, rays) of the normal Z that drives every moment.

    `t` (tables, moments) and `loadings` (tables, moments, 3) are those of the inequalities.
    """

    def __init__(self, t: Array, loadings: Array, equality_loadings: Array, rays: Array) -> None:
        self._t = t
        # Reflecting the equality onto the lattice's first axis makes its tail almost exact.
        normal = equality_loadings.copy()
        normal[:, 0] += np.copysign(1, normal[:, 0])
        projection = (loadings * normal[:, None]).sum(2) / (normal**2).sum(1, keepdims=True)
        reflected = loadings - 2 * projection[..., None] * normal[:, None]
        process = (reflected @ rays).astype(np.float32)
        # The radius on each ray at which each statistic reaches 1.
        self._first_step_radius = 1 / np.maximum(process.max(1), FLOAT32_TOLERANCE)
        self._inequality_radius = 1 / np.maximum(-process, FLOAT32_TOLERANCE)
        self._equality_radius = (1 / np.maximum(abs(rays[0]), FLOAT32_TOLERANCE)).astype(np.float32)

    def compute_slack(self, alpha: Array) -> Array:
        """Return step one's simultaneous lower bounds on the inequalities' means, at least 0."""
        quantile = _invert_tail(
            lambda threshold: _integrate_rays(threshold[:, None] * self._first_step_radius),
            _BETA_FRACTION * alpha,
        )
        return np.asarray(np.maximum(self._t - quantile[:, None], 0), dtype=np.float32)

    def compute_tail(self, threshold: Array, slack: Array) -> Array:
        """Return P(maximum violation > `threshold`) when the inequalities' means are `slack`."""
        threshold = threshold.astype(np.float32)[:, None]
        radius = ((threshold + slack)[:, :, None] * self._inequality_radius).min(1)
        return _integrate_rays(np.minimum(radius, threshold * self._equality_radius))

    def compute_critical_value(self, alpha: Array) -> Array:
        """Return step two's 1 - alpha + beta quantile of the maximum violation."""
        slack = self.compute_slack(alpha)
        return _invert_tail(lambda x: self.compute_tail(x, slack), (1 - _BETA_FRACTION) * alpha)


def _integrate_rays(radius: Array) -> Array:
    """Return the probability that Z is beyond its ray's `radius` (tables, rays), for each table."""
    return np.asarray(compute_radial_tail(np.minimum(radius, _MAX_RADIUS, dtype=float)).mean(1))


def _invert_tail(compute_tail: Callable[[Array], Array], probability: Array) -> Array:
    """Return x with `compute_tail(x) = probability`, by three fixed-point iterations.

    They converge fast because the tail of a maximum of normals is nearly a shifted normal tail.
    """
    quantile = target = to_z_score(probability / 2)
    for _ in range(3):
        quantile = quantile + target - to_z_score(compute_tail(quantile) / 2)
    return np.asarray(quantile)


RSW = Procedure(
    name="rsw",
    short_name="RSW",
    title="Romano-Shaikh-Wolf two-step",
    run=run_rsw_test,
    compute_dilator_margin=_compute_dilator_margin,
)
