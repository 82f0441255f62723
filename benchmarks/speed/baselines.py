"""The paper's procedures on rows, as fast as plain NumPy makes them.

tests/reference/literal.py loops over the grid for clarity, which would inflate every speedup. So
its test of dilation is vectorized here over the whole grid.
"""

from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar

from benchmarks.speed.timing import measure_seconds
from tests.reference import literal

GERMAN_CREDIT = (203, 43, 97, 657)  # tp, fp, fn, tn
S = (0.9, 0.9)
GRID_POINTS = 316**2  # the paper's grid for a confidence set


def run_vectorized_bcs(table, s, *, alpha=0.05, draws=1000, points=501):
    """Return (statistic, critical value) of Appendix A.1, with one multiplier per row and draw."""
    t, r = literal.expand_rows(table)
    kappa = np.sqrt(np.log(len(t)))

    def standardize_moments(x):
        m = literal.compute_moments(t, r, 1 - x, x, s)
        m /= m.std(axis=-1, keepdims=True) * np.sqrt(len(t))
        z = m.sum(axis=-1, keepdims=True)
        m -= z / len(t)
        return z, m

    def compute_violation(x):
        return (np.minimum(x[:6], 0) ** 2).sum(axis=0) + x[6] ** 2

    multipliers = np.random.default_rng(1).standard_normal((len(t), draws))
    grid = np.linspace(0, 1, points)
    z, centred = standardize_moments(grid[:, None])
    process = (centred.reshape(-1, len(t)) @ multipliers).reshape(7, points, draws)
    process += z / kappa
    penalised = compute_violation(process).min(axis=0)
    start = grid[compute_violation(z).argmin()]
    best = minimize_scalar(
        lambda x: compute_violation(standardize_moments(x)[0]).item(),
        bounds=(max(start - grid[1], 0), min(start + grid[1], 1)),
        method="bounded",
        options={"xatol": 1e-13},
    )
    z, centred = standardize_moments(best.x)
    centred[:6][z[:6, 0] > kappa] = 0
    resampled = np.minimum(compute_violation(centred @ multipliers), penalised) + 1e-6
    return best.fun, np.quantile(resampled, 1 - alpha)


@cache
def time_literal_bcs():
    """Return the seconds of one BCS test on rows, after checking it against the reference."""
    np.testing.assert_allclose(
        run_vectorized_bcs(GERMAN_CREDIT, S), literal.run_bcs_test(GERMAN_CREDIT, S)[:2], rtol=1e-6
    )
    return measure_seconds(lambda _: run_vectorized_bcs(GERMAN_CREDIT, S), budget=2)


@cache
def time_literal_rsw():
    """Return the seconds of an RSW confidence set, extrapolated from one grid point."""
    return GRID_POINTS * measure_seconds(
        lambda _: literal.run_rsw_test(GERMAN_CREDIT, S, 0.85, 0.8)
    )
