"""The difference of a measure between two groups of rows: see docs/groups.md.

The groups share no parameter, so the difference's profile deviance is the least sum of the groups'
own. Each group is therefore solved on its own latent table, under any assumptions and design.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.endpoints import compute_rectangle_bounds
from dilstat.identification.latent import build_test_targets
from dilstat.identification.measures import LOWER, MEASURE_INDEX, UPPER
from dilstat.inference.comparisons.fit import EstimationFailure
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.profile.breakdown import find_breakdown_values, find_error_rate_breakdown
from dilstat.inference.profile.intervals import CALIBRATION_ALPHA, enclose_bounds, iter_solvers
from dilstat.messages.errors import check_alpha
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, TINY

# The signed likelihood roots at which a group's limits are solved, and those to which they are
# interpolated. The last sets the smallest p-value, 1.2e-15.
_SOLVED_ROOTS = np.array([0.2, 0.7, 1.3, 1.96, 2.8, 4, 5.7, 8])
_ROOTS = np.linspace(0, 8, 161)
_ARC_FRACTIONS = np.linspace(0, 1, 65)
_SHARE_STEP = 1e-4  # of the finite differences of a bound
_SIGNS = np.array([1, -1])  # by side: they make both limits lower limits
_MAX_FINITE_LIMIT = 1e12  # tan(pi / 2) exceeds it


@dataclass(frozen=True, eq=False)
class GroupPair:
    """The fits of two groups that share no row, with the covariance of their shares."""

    fits: tuple[Fit, ...]
    names: tuple[str, ...]
    # (2, 2, 4, 4): by pair of groups, the linearised covariance of the shares (tp, fp, fn, tn).
    # None if the groups are independent, or if `is_design_known` is false.
    covariance: Array | None = None
    is_design_known: bool = True
    _limit_cache: dict[str, Array] = field(default_factory=dict, init=False)
    _scenarios: dict[tuple[Reference, ...], GroupPair] = field(default_factory=dict, init=False)

    @property
    def alpha(self) -> float:
        return self.fits[0].alpha

    @property
    def s(self) -> Reference | None:
        """The accuracy that is assumed for both groups, or None if they differ in it."""
        return self.fits[0].s if self.fits[0].s == self.fits[1].s else None

    @property
    def shares_validation_study(self) -> bool:
        """Whether the same validation counts enter both groups' likelihoods."""
        return bool(self.fits[0].s.validation) and len({x.s.validation for x in self.fits}) == 1

    @cached_property
    def failure(self) -> EstimationFailure | None:
        """Why there is no test: the reason of the first group that has none."""
        for name, fit in zip(self.names, self.fits, strict=True):
            if not fit.outcome.procedure:
                return EstimationFailure(fit.outcome.verdict, f"{name}: {fit.outcome.reason}")
        return None

    def resolve_alpha(self, alpha: float | None) -> float:
        """Return `alpha` after validation, or the fits' own if it is None."""
        return self.alpha if alpha is None else check_alpha(alpha)

    @staticmethod
    def _compute_group_bounds(fit: Fit) -> Array:
        """Return one group's bounds on ALL_MEASURES, of shape (measures, 2)."""
        return fit.bounds

    @cached_property
    def group_bounds(self) -> Array:
        """Each group's own bounds, of shape (2, ALL_MEASURES, 2)."""
        return np.array(list(map(self._compute_group_bounds, self.fits)))

    def compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return the differences' (lower, upper, apparent), of shape (measures, 3)."""
        rows = [MEASURE_INDEX[name] for name in measures]
        first, second = np.dstack([self.group_bounds, [x.apparent for x in self.fits]])[:, rows]
        with np.errstate(invalid="ignore"):  # two infinite ratios have no difference
            return np.asarray(first - second[:, [UPPER, LOWER, 2]])

    def compute_intervals(self, measures: Sequence[str], alpha: float) -> Array:
        """Return the confidence limits at the level 1 - `alpha`, of shape (measures, 2)."""
        return _interpolate_limits(self._get_limit_curves(measures), alpha)

    def compute_pvalues(self, measure: str) -> Array:
        """Return the smallest alpha at which the interval is above 0, and below 0: shape (2,)."""
        curves = self._get_limit_curves([measure])[0]
        roots = [np.interp(-EQUALITY_TOLERANCE, -curve, _ROOTS) for curve in curves]
        return np.where(np.isnan(curves).any(), np.nan, 2 * compute_normal_tail(np.array(roots)))

    def find_breakdown_values(self, measure: str, alpha: float | None) -> Array:
        """Return, for each of BREAKDOWNS, the accuracy v above which the bounds exclude 0.

        Each group's accuracy may be anywhere from v to 1. With `alpha`, the interval replaces the
        bounds. A value is 1 if no v is sufficient, and NaN if every one is. If a group has an error
        rate, the only value is that of `find_error_rate_breakdown`, for each group that has one.
        """
        lower, upper, apparent = self.compute_bounds([measure])[0]
        references = [fit.s for fit in self.fits]
        limited = [s for s in references if s.error_set]
        if np.isnan([lower, upper]).any() or (alpha and self.failure):
            return np.full(1 if limited else len(BREAKDOWN_PARAMETERS), np.nan)
        side = UPPER if upper < 0 or (not lower > 0 and apparent < 0) else LOWER
        # The margins are monotone, as the sets of s are nested. Intervals are solved in batches.
        grid_steps = (3, 3, 2, 2) if alpha else (2,) * 8
        limits: dict[GroupPair, float] = {}

        def compute_margins(scenarios: Iterable[Sequence[Reference]]) -> Array:
            """Return, for each pair of references, a margin that is positive if 0 is excluded."""
            pairs = [self._get_scenario(tuple(references)) for references in scenarios]
            if new := [pair for pair in dict.fromkeys(pairs) if pair not in limits]:
                if alpha:
                    values = compute_pair_intervals(new, [measure], alpha, side)[:, 0, side]
                else:
                    values = np.array([pair.compute_bounds([measure])[0, side] for pair in new])
                limits.update(zip(new, values, strict=True))
            margins = np.arctan([limits[pair] for pair in pairs]) * _SIGNS[side]
            return np.asarray(margins - EQUALITY_TOLERANCE)

        def vary_error_rate(varied: Reference) -> list[Reference]:
            """Return the references, with the error rate of `varied` in place of their own."""
            assert varied.error_rate is not None
            return [
                s._replace_error_rate(varied.error_rate) if s.error_set else s for s in references
            ]

        def vary_accuracy(ranges: Array) -> list[Reference]:
            """Return the references, with [v, 1] for each accuracy whose row of `ranges` is v."""
            own = np.where(np.isinf(ranges[:, 1:]), assumed, np.maximum(ranges, [0, 1]))
            return [Reference(specificity=s0, sensitivity=s1) for s0, s1 in own.tolist()]

        if limited:  # the search must stay within the narrowest ranges
            start = min(limited, key=lambda s: max(map(max, s.vertices)))
            return find_error_rate_breakdown(
                lambda x: compute_margins(map(vary_error_rate, x)), start, grid_steps
            )
        outlines = [s.estimate_outline for s in references]
        assumed = np.array([np.column_stack([x.min(0), x.max(0)]) for x in outlines])
        # An upper end of inf marks an accuracy that the search does not vary.
        lowest = np.column_stack([assumed[..., 0].min(0), np.full(2, np.inf)])
        values = find_breakdown_values(
            lambda x: compute_margins(map(vary_accuracy, x)), lowest, None, grid_steps
        )
        return np.where(values == -np.inf, np.nan, np.minimum(values, 1))

    def _get_scenario(self, references: tuple[Reference, ...]) -> GroupPair:
        """Return the cached pair under other `references`, without testing either group again."""
        if references not in self._scenarios:
            pairs = zip(self.fits, references, strict=True)
            fits = tuple(replace(fit, s=s, precomputed_bounds=None) for fit, s in pairs)
            scenario = _Scenario(fits, self.names, self.covariance, self.is_design_known)
            self._scenarios[references] = scenario
        return self._scenarios[references]

    def _get_limit_curves(self, measures: Sequence[str]) -> Array:
        """Return this pair's cached `_solve_limit_curves`; NaN if it has no test."""
        if self.failure:
            return np.full((len(measures), 2, len(_ROOTS)), np.nan)
        if missing := [name for name in measures if name not in self._limit_cache]:
            curves = _solve_limit_curves([self], missing, _SOLVED_ROOTS)[0]
            self._limit_cache.update(zip(missing, curves, strict=True))
        return np.array([self._limit_cache[name] for name in measures])

    @cached_property
    def correlations(self) -> Array:
        """The correlation of the two terms of each bound of a difference: (ALL_MEASURES, 2).

        Where it is unknown it is 1, which gives the widest interval.
        """
        is_unknown = self.shares_validation_study or not self.is_design_known
        if is_unknown or self.covariance is None:
            return np.full((len(MEASURE_INDEX), 2), float(is_unknown))
        first, second = (_compute_bound_gradients(x, self._compute_group_bounds) for x in self.fits)
        gradients = np.array([first, -second[..., ::-1]])
        terms = np.einsum("aims,abij,bjms->abms", gradients, self.covariance, gradients)
        own = [fit.sample.design.covariance for fit in self.fits if fit.sample.design]
        variances = np.einsum("aims,aij,ajms->ams", gradients, own, gradients)
        # Survey software's `variances` can be below the linearised ones, as after calibration. That
        # gain may be at the cost of a correlation, so the difference keeps its linearised variance.
        linearised = terms[0, 1] / np.sqrt(abs(terms[0, 0] * terms[1, 1]) + TINY)
        implied = (
            (terms.sum((0, 1)) - variances.sum(0)) / 2 / np.sqrt(abs(variances.prod(0)) + TINY)
        )
        is_constant = (variances < EQUALITY_TOLERANCE**2).any(0)
        correlations = np.where(is_constant, 0, np.maximum(linearised, implied))
        return np.nan_to_num(correlations, nan=1).clip(-1, 1)


class _Scenario(GroupPair):
    """A pair at one step of a breakdown search, where the assumed accuracies fit both groups."""

    @staticmethod
    def _compute_group_bounds(fit: Fit) -> Array:
        """Return one group's bounds, in closed form where that needs no identified set."""
        sample = fit.sample
        if fit.restriction or sample.prevalence or sample.completions or not fit.s.is_plain:
            return fit.bounds
        outline = fit.s.outline
        return compute_rectangle_bounds(
            sample.shares, np.transpose([outline.min(0), outline.max(0)])
        )


def compute_pair_intervals(
    pairs: Sequence[GroupPair], measures: Sequence[str], alpha: float, side: int | None = None
) -> Array:
    """Return the intervals of many pairs that have tests, in one batch: (pairs, measures, 2).

    If `side` is LOWER or UPPER, the other side is NaN.
    """
    # The interpolation is local, so larger roots have no effect, even at a kink.
    roots = _SOLVED_ROOTS[: _SOLVED_ROOTS.searchsorted(to_z_score(alpha / 2)) + 3]
    return _interpolate_limits(_solve_limit_curves(pairs, measures, roots, side), alpha)


def _interpolate_limits(curves: Array, alpha: float) -> Array:
    """Return the limits (..., 2) at the level 1 - `alpha`, from `_solve_limit_curves`."""
    root = to_z_score(alpha / 2)
    limits = np.apply_along_axis(lambda x: np.interp(root, _ROOTS, x, right=-np.inf), -1, curves)
    return np.asarray(np.where(limits < -_MAX_FINITE_LIMIT, -np.inf, limits) * _SIGNS)


def _compute_bound_gradients(fit: Fit, compute_bounds: Callable[[Fit], Array]) -> Array:
    """Return the derivatives of the bounds in the design's shares: (4, ALL_MEASURES, 2)."""
    sample, bounds = fit.sample, []
    assert sample.design
    for shares in sample.shares + _SHARE_STEP * (np.eye(4) - sample.shares):
        moved = replace(sample, design=replace(sample.design, shares=tuple(shares)))
        bounds.append(compute_bounds(replace(fit, sample=moved, precomputed_bounds=None)))
    with np.errstate(invalid="ignore"):
        gradients = (np.array(bounds) - compute_bounds(fit)) / _SHARE_STEP
    return np.where(np.isinf(gradients), np.nan, gradients)


def _solve_limit_curves(
    pairs: Sequence[GroupPair], measures: Sequence[str], roots: Array, side: int | None = None
) -> Array:
    """Return each difference's lower limit, and its negated upper limit, at each of _ROOTS.

    The shape is (pairs, measures, 2, len(_ROOTS)). The groups' own limits are solved at `roots`.
    If `side` is LOWER or UPPER, the other side is NaN.
    """
    # Whichever method tested for dilation, a validation study enters the likelihood.
    fits = [
        replace(fit, options=replace(fit.options, method=DEFAULT_METHOD))
        for pair in pairs
        for fit in pair.fits
    ]
    estimates = [sample.estimate for fit in fits for sample in fit.samples]
    assumptions = [fit.assumptions for fit in fits for _ in fit.samples]
    limits, counts = np.empty((2, len(roots), len(estimates), len(measures), 2))
    sizes, targets = [len(fit.samples) for fit in fits], build_test_targets(tuple(measures))
    groups = np.repeat(np.arange(len(fits)) % 2, sizes)
    # One side of a difference needs that side of the first group, and the other of the second.
    masks = {None: groups >= 0} if side is None else {side: groups == 0, 1 - side: groups == 1}
    for own_side, mask in masks.items():
        problems = list(compress(estimates, mask)), list(compress(assumptions, mask))
        for indices, solver in iter_solvers(*problems, targets, own_side):
            tables = np.flatnonzero(mask)[indices]
            for index, alpha in enumerate(2 * compute_normal_tail(roots)):
                limits[index, tables], counts[index, tables] = solver.trace_intervals(alpha)
    # A fit with unresolved rows has several tables, and takes the hull of their intervals.
    starts = np.cumsum([0, *sizes[:-1]])
    limits = np.minimum.reduceat(limits * _SIGNS, starts, axis=1) * _SIGNS
    counts = np.maximum.reduceat(counts, starts, axis=1)
    rows = [MEASURE_INDEX[name] for name in measures]
    bounds = np.vstack([pair.group_bounds[:, rows] for pair in pairs])
    limits = enclose_bounds(limits, bounds) * _SIGNS
    curves = np.empty((len(pairs), len(measures), 2, len(_ROOTS)))
    for pair, measure, end in np.ndindex(curves.shape[:3]):
        # A lower limit adds the first group's lower limit to the second's negated upper limit.
        terms = np.s_[..., [2 * pair, 2 * pair + 1], measure, [end, 1 - end]]
        correlation = pairs[pair].correlations[rows[measure], end]
        curves[pair, measure, end] = _combine_limits(
            roots, limits[terms], counts[terms], (bounds * _SIGNS)[terms], correlation
        )
    return curves


def _combine_limits(
    roots: Array, limits: Array, counts: Array, bounds: Array, correlation: float
) -> Array:
    """Return the lower limit of a sum of two terms at each root z of _ROOTS.

    `limits`, (roots, 2), has the terms' own lower limits L(z), `counts` the restrictions active
    there, and `bounds` their lower bounds. The result is the least L1(u) + L2(v) on the ellipse
    u^2 - 2 c u v + v^2 = (1 - c^2) z^2, where c is `correlation`. L is interpolated in its
    arctangent, which is finite, and is odd about L(0).
    """
    from scipy.interpolate import PchipInterpolator
    from scipy.special import chdtrc

    if np.isnan(limits).any():
        return np.full(len(_ROOTS), np.nan)
    angles = np.arccos(correlation) * _ARC_FRACTIONS
    coordinates = _ROOTS[:, None] * np.cos([angles, angles[::-1]])[:, None]  # (2, roots, angles)
    total, paddings = np.zeros(coordinates.shape[1:]), []
    for own, bound, points in zip(limits.T, bounds, coordinates, strict=True):
        curve = PchipInterpolator(roots, np.arctan(own))
        values = curve(0) + np.sign(points) * (curve(abs(points)) - curve(0))
        total += np.tan(values.clip(-np.pi / 2, np.pi / 2))
        paddings.append(np.nan_to_num(bound - np.tan(curve(0)), posinf=0, neginf=0))
    # Small counts: of the terms' two pseudo-observations, only the more influential is kept.
    sums = np.minimum.accumulate(total.min(1)) + max(min(paddings), 0)
    # Kinks: the terms' further restrictions, on either side of the 95% solution, add up.
    row, df = _ROOTS.searchsorted(to_z_score(CALIBRATION_ALPHA / 2)), 1
    for own, index in zip(
        counts.T, roots.searchsorted(coordinates[:, row, total[row].argmin()]), strict=True
    ):
        df += own[max(index - 1, 0) : index + 1].max() - 1
    scores = to_z_score(chdtrc(df, _ROOTS**2) / 2) if df > 1 else _ROOTS
    return np.asarray(np.interp(_ROOTS, scores, sums, right=-2 * _MAX_FINITE_LIMIT))
