"""Slow, literal implementations that share no code with the package.

Tables are (tp, fp, fn, tn), and s is (specificity, sensitivity).
"""

from itertools import product

import numpy as np
from scipy.optimize import linprog, minimize_scalar


def expand_rows(table):
    """The rows of a table, as columns t and r."""
    return np.repeat([[1.0, 1, 0, 0], [1, 0, 1, 0]], table, axis=1)


def compute_moments(t, r, specificity, sensitivity, s):
    """The paper's seven moments, one row each, at one accuracy."""
    s0, s1 = s
    y = (r + s0 - 1) / (s0 + s1 - 1)
    true_positives = sensitivity * y
    return np.array(
        [
            true_positives - s1 * y + r - t * r,
            true_positives - (1 - s1) * y + (1 - t) * (1 - r),
            true_positives - y + 1 - t,
            t - true_positives,
            s1 * y - true_positives + t - t * r,
            (1 - s1) * y - true_positives + t * r,
            t - true_positives - (1 - specificity) * (1 - y),
        ]
    )


def _standardize_moments(table, specificity, sensitivity, s, by_cell=False):
    """The t-statistics, and the moments centred and scaled row by row.

    With `by_cell`, a cell's rows are one: the sum of their multipliers is a single normal.
    """
    if by_cell:
        m, counts = (
            compute_moments(*expand_rows([1] * 4), specificity, sensitivity, s),
            np.array(table),
        )
        centred = m - (m @ counts / counts.sum())[:, None]
        scale = np.sqrt(centred**2 @ counts)
        return m @ counts / scale, centred * np.sqrt(counts) / scale[:, None]
    m = compute_moments(*expand_rows(table), specificity, sensitivity, s)
    scaled = m / m.std(axis=1, keepdims=True) / np.sqrt(m.shape[1])
    return scaled.sum(axis=1), scaled - scaled.mean(axis=1, keepdims=True)


def _sum_squared_violations(x):
    """Return the squared violations of six inequalities and one equality, summed over rows of x."""
    return (x[:6].clip(max=0) ** 2).sum(axis=0) + x[6] ** 2


def run_bcs_test(table, s, *, alpha=0.05, draws=1000, points=501, multipliers=None, by_cell=False):
    """Appendix A.1 with one multiplier a row and draw: (statistic, critical value, p-value)."""
    n = sum(table)
    kappa = np.sqrt(np.log(n))
    if multipliers is None:
        multipliers = np.random.default_rng(1).standard_normal((n, draws))
    # In a large sample, only the range within 8 standard errors of P(t=1) matters.
    rate, radius = (table[0] + table[1]) / n, 8 * kappa * 0.5 / n**0.5 if by_cell else 1
    grid = np.linspace(max(rate - radius, 0), min(rate + radius, 1), points)
    criteria, penalised = [], np.inf
    for x in grid:
        z, centred = _standardize_moments(table, 1 - x, x, s, by_cell)
        criteria.append(_sum_squared_violations(z))
        penalised = np.minimum(
            penalised, _sum_squared_violations(centred @ multipliers + z[:, None] / kappa)
        )
    start, step = grid[np.argmin(criteria)], grid[1] - grid[0]
    best = minimize_scalar(
        lambda x: _sum_squared_violations(_standardize_moments(table, 1 - x, x, s, by_cell)[0]),
        bounds=(max(start - step, 0), min(start + step, 1)),
        method="bounded",
        options={"xatol": 1e-13},
    )
    z, centred = _standardize_moments(table, 1 - best.x, best.x, s, by_cell)
    centred[:6][z[:6] > kappa] = 0
    resampled = np.minimum(_sum_squared_violations(centred @ multipliers), penalised) + 1e-6
    return best.fun, np.quantile(resampled, 1 - alpha), np.mean(resampled >= best.fun)


def run_rsw_test(table, s, specificity, sensitivity, *, alpha=0.05, draws=500):
    """The two-step test of one accuracy, resampling rows: (statistic, critical value)."""
    n, beta = sum(table), alpha / 10
    z, centred = _standardize_moments(table, specificity, sensitivity, s)
    resamples = np.random.default_rng(1).integers(n, size=(n, draws))
    process = centred[:, resamples].sum(axis=1)
    first_step = np.quantile(process[:6].max(axis=0), 1 - beta)
    shifted = process[:6] + (z[:6, None] - first_step).clip(min=0)
    resampled = np.maximum(-shifted.min(axis=0), abs(process[6]))
    return max(-z[:6].min(), abs(z[6])), np.quantile(resampled, 1 - alpha + beta)


def compute_linear_bounds(table, s, wrongly_agree=()):
    """Sharp (sensitivity, specificity) intervals over the eight P(t, r, y), or None if empty."""
    t, r, y = np.array(list(product((1, 0), repeat=3)), dtype=float).T
    shares = np.array(table) / sum(table)
    cells = [(t == a) * (r == b) * 1.0 for a, b in product((1, 0), repeat=2)]
    equalities = [*cells, y * (r - s[1]), (1 - y) * (1 - r - s[0])]
    restrictions = [(y == j) * (r != j) * (0.5 - (t != j)) for j in wrongly_agree]
    bounds = []
    for sign in (1, -1):
        solution = linprog(
            sign * t * y,
            A_eq=equalities,
            b_eq=[*shares, 0, 0],
            A_ub=restrictions or None,
            b_ub=[0] * len(restrictions) or None,
        )
        if not solution.success:
            return None
        p = solution.x
        bounds.append([p @ (t * y) / (p @ y), p @ ((1 - t) * (1 - y)) / (p @ (1 - y))])
    return np.array(bounds).T
