"""Breakdown values of the odds ratio: the limit at which a conclusion stops holding.

If t and r are positively associated, it is the upper limit that can admit a dilation, and otherwise
the lower limit. A `distance` is the absolute value of that limit's logarithm.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from dilstat.assumptions.dependence import as_restriction, get_odds_ratio_limits
from dilstat.assumptions.reference import Reference
from dilstat.identification.dilator import flip_if_negative
from dilstat.identification.odds_ratio import OddsRatioBoundary
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.dilation.verdicts import maximize_pvalues
from dilstat.inference.options import FitOptions
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.solvers import find_first_root
from dilstat.numerics.tolerances import SAFETY_MARGIN

MAX_FRONTIER_RATIO = 1000.0
_DISTANCES = np.append(np.arange(8.0), [12, 18, 27])  # a root beyond the last counts as infinite

_POSITION_TOLERANCE = 1e-4  # of the root search along the limits of the odds ratio


def find_odds_ratio_breakdown(fit: Fit) -> Array:
    """Return the estimate and the confidence limit of the breakdown value, over all of `fit.s`.

    Either is inf (0 for a negative association) if the conclusion needs no limit. The confidence
    limit is NaN if the test does not reject even at a limit of 1.
    """
    from scipy.optimize import brentq

    if fit.sample.completions or not fit.has_estimate:
        return np.full(2, np.nan)
    estimates = _estimate_distances(fit, polygon.sample_polygon(fit.s.estimate_outline, 512))

    @cache
    def compute_margin(position: float) -> float:
        """Return the test's margin at the distance position / (1 - position)."""
        distance = min(position / (1 - position), _DISTANCES[-1])
        return float(_compute_margins(fit, [fit.s.joined], distance)[0])

    limit, end = np.nan, _DISTANCES[-1] / (1 + _DISTANCES[-1])
    if fit.outcome.procedure and compute_margin(end) > 0:
        limit = np.inf
    elif fit.outcome.procedure and compute_margin(0.0) > 0:
        position = brentq(compute_margin, 0, end, xtol=_POSITION_TOLERANCE)
        limit = position / (1 - position)
    return _to_ratios(fit, np.array([np.fmin.reduce(estimates), limit]))


def compute_frontier(fit: Fit, points: Array) -> Array:
    """Return `find_odds_ratio_breakdown` at each row (s0, s1) of `points`, in shape (points, 2).

    The confidence limits are interpolated on a grid, and are infinite from MAX_FRONTIER_RATIO on.
    """
    estimates, limits = _estimate_distances(fit, points), np.full(len(points), np.nan)
    if fit.outcome.procedure:
        references = [Reference(specificity=s0, sensitivity=s1) for s0, s1 in points]
        grid = np.linspace(0, np.log(MAX_FRONTIER_RATIO), 21)
        margins = np.empty((len(points), len(grid)))

        def bisect_grid(rows: Array, start: int, stop: int) -> None:
            """Fill `margins[rows, start:stop]`, exactly on each side of where it falls to 0."""
            if len(rows) and start < stop:
                middle = (start + stop) // 2
                values = _compute_margins(fit, [references[row] for row in rows], grid[middle])
                margins[rows, start:stop] = values[:, None]
                bisect_grid(rows[values > 0], middle + 1, stop)
                bisect_grid(rows[values <= 0], start, middle)

        bisect_grid(np.arange(len(points)), 0, len(grid))
        # The margin is constant beyond the estimate, so that point ends the grid.
        pairs = zip(
            -np.minimum.accumulate(margins, 1), np.fmin(grid, estimates[:, None]), strict=True
        )
        limits = np.array([np.interp(0, *pair, np.nan, np.inf) for pair in pairs])
    return _to_ratios(fit, np.column_stack([estimates, limits]))


def _to_ratios(fit: Fit, distances: Array) -> Array:
    """Return the odds ratios at `distances` from 1, on the side of the table's own odds ratio."""
    tp, fp, fn, tn = fit.sample.shares
    return np.asarray(np.exp(distances if tp * tn >= fp * fn else -distances))


def _estimate_distances(fit: Fit, points: Array) -> Array:
    """Return the least distance that admits a Youden's index of 0, at each row (s0, s1).

    It is NaN where the accuracy is incompatible with P(r = 1).
    """
    tables = [table.with_accuracy(points) for table in fit.table.expand_prevalence(9)]
    cells = flip_if_negative(np.vstack([table.shares for table in tables])).T
    e0, e1 = np.tile(1 - points.T, len(tables))

    def compute_slack(distances: Array) -> Array:
        """Return values that are positive where the limit admits a Youden's index of 0."""
        return -np.asarray(OddsRatioBoundary(e0, e1, np.exp(-distances)).evaluate_constraint(cells))

    roots = find_first_root(compute_slack, _DISTANCES[:, None] + 0 * e0, iterations=10)
    roots = np.where(roots < _DISTANCES[-1], roots, np.inf).reshape(len(tables), -1).min(0)
    return np.where(abs(tables[0].prevalence - 0.5) <= 0.5, roots, np.nan)


def _compute_margins(fit: Fit, references: list[Reference], distance: float) -> Array:
    """Return the z-score of the default test's p-value minus that of alpha, for each reference."""
    ratio = float(_to_ratios(fit, np.array(distance + SAFETY_MARGIN)))  # never exactly 1
    restriction = as_restriction(get_odds_ratio_limits(fit.restriction).replace_limit(ratio))
    tables = replace(fit.table, restriction=restriction).select([0] * len(references))
    options = FitOptions(restriction, DEFAULT_METHOD, fit.alpha)
    pvalues = maximize_pvalues(tables, references, options, None, Detail.PVALUE)[1].pvalue
    return np.asarray(to_z_score(np.minimum(pvalues, 0.5)) - to_z_score(fit.alpha))
