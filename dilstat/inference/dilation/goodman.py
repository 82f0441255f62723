"""The test of the paper's appendix A.2: `method="goodman"`.

It rejects when no table inside Goodman's (1965) simultaneous intervals is a dilation.
"""

from functools import partial
from itertools import combinations, product

import numpy as np

from dilstat.identification.bounds import compute_youden_bounds
from dilstat.identification.dilator import flip_if_negative
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.boundary import evaluate_null_constraint
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.numerics.arrays import Array
from dilstat.numerics.polygon import sample_polygon

_MAX_STATISTIC = 50.0  # p = 6e-12: statsmodels resolves no smaller level
_MIN_ROOT = 1.1504  # of the statistic: below it, the p-value is 1
_ROOT_TOLERANCE = 1e-8
# One row per edge: two cells that vary, two that are fixed, and the limit that fixes each of those.
_EDGES = np.array(
    [
        [*pair, *sorted({0, 1, 2, 3} - {*pair}), *limits]
        for pair in combinations(range(4), 2)
        for limits in product((0, 1), repeat=2)
    ]
)


def run_goodman_test(batch: Batch, alpha: Array, rng: Rng, detail: Detail) -> ProcedureResult:
    """Return as the statistic the chi-squared quantile at which the intervals reach a dilation."""
    from scipy.optimize import brentq
    from scipy.special import chdtrc, chdtri

    counts, critical = flip_if_negative(batch.effective_counts), chdtri(1, alpha / 4)
    statistic, e0, e1 = np.zeros(len(batch)), 1 - batch.s0, 1 - batch.s1
    for row in np.flatnonzero(
        evaluate_null_constraint(flip_if_negative(batch.shares).T, e0, e1) > 0
    ):
        constraint = partial(_minimize_constraint, counts[row], e0[row], e1[row])
        if detail == Detail.DECISION:
            statistic[row] = _MAX_STATISTIC * (constraint(critical[row] ** 0.5) > 0)
        elif constraint(_MAX_STATISTIC**0.5) > 0:
            statistic[row] = _MAX_STATISTIC
        elif constraint(_MIN_ROOT) > 0:
            root = brentq(constraint, _MIN_ROOT, _MAX_STATISTIC**0.5, xtol=_ROOT_TOLERANCE)
            statistic[row] = root**2
    return ProcedureResult(statistic, critical, np.minimum(4 * chdtrc(1, statistic), 1))


def _minimize_constraint(counts: Array, e0: float, e1: float, z: float) -> float:
    """Return the null constraint's minimum within Goodman's intervals at the critical value z^2.

    It is positive exactly when every table in the intervals is informative.
    """
    from scipy.special import chdtrc

    tables = _build_edge_tables(counts, 4 * chdtrc(1, z**2))
    return float(evaluate_null_constraint(tables.T, e0, e1).min())


def _compute_youden_interval(table: Batch, outline: Array, alpha: float) -> tuple[float, float]:
    """Return the range of Youden's index over Goodman's intervals and over s in `outline`."""
    start, _, stop = _build_edge_tables(table.effective_counts[0], alpha).swapaxes(0, 1)
    tables = start + np.linspace(0, 1, 257)[:, None, None] * (stop - start)
    s0, s1 = sample_polygon(outline, 24).T[:, :, None, None]
    _, lower, upper, is_feasible = compute_youden_bounds(tables, s0, s1, table.restriction)
    if not is_feasible.any():
        return np.nan, np.nan
    return float(lower[is_feasible].min()), float(upper[is_feasible].max())


def _build_edge_tables(counts: Array, alpha: float) -> Array:
    """Return three tables on each edge of the polytope of Goodman's intervals: (edges, 3, 4).

    They are one endpoint, the point where the two varying cells are nearest to equal, and the other
    endpoint. The null constraint attains its minimum over the edge at one of them.
    """
    from statsmodels.stats.proportion import multinomial_proportions_confint

    limits = multinomial_proportions_confint(counts, alpha, method="goodman")
    first, second, third, fourth, third_limit, fourth_limit = _EDGES.T
    tables, edge = np.empty((len(_EDGES), 3, 4)), np.arange(len(_EDGES))
    third_share, fourth_share = limits[third, third_limit], limits[fourth, fourth_limit]
    tables[edge, :, third], tables[edge, :, fourth] = third_share[:, None], fourth_share[:, None]
    remainder = 1 - third_share - fourth_share
    lower = np.maximum(limits[first, 0], remainder - limits[second, 1])
    upper = np.minimum(limits[first, 1], remainder - limits[second, 0])
    shares = np.column_stack([lower, np.clip(remainder / 2, lower, upper), upper])
    tables[edge, :, first], tables[edge, :, second] = shares, remainder[:, None] - shares
    return np.asarray(tables[lower <= upper])


GOODMAN = Procedure(
    name="goodman",
    short_name="Goodman",
    title="Goodman simultaneous intervals",
    run=run_goodman_test,
    compute_youden_interval=_compute_youden_interval,
    supports_design=False,
    supports_dilator_set=False,
)
