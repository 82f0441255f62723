"""Profile-likelihood confidence intervals and tests for a batch of tables: see docs/method.md.

A limit is its target's minimum over the latent tables whose deviance is within a critical value of
the minimum deviance. Its pseudo-observation, degrees of freedom and design effect are those of the
95% limit at every level, so that intervals nest and agree with their p-values. The last three
functions make an interval agree with its bounds and with a separate test.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.partition import PartitionedAssumptions
from dilstat.identification.latent import MAX_DENSE_LEVELS, Targets
from dilstat.identification.measures import LOWER, NULL_VALUES, UPPER
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.profile.design_effect import (
    compute_class_roots,
    compute_scalings,
    compute_unit_counts,
)
from dilstat.inference.profile.interior_point import Solution
from dilstat.inference.profile.likelihood import (
    TOLERANCE,
    LatentLikelihood,
    StartingPoint,
    StoppingRule,
)
from dilstat.inference.profile.linearized import LinearizedLikelihood
from dilstat.inference.profile.outcomes import build_outcomes
from dilstat.inference.profile.partition import PartitionedLikelihood
from dilstat.inference.profile.screening import ScenarioScreen
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import (
    MIN_PVALUE,
    to_normal_alpha,
    to_student_pvalue,
    to_z_score,
)
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, TINY
from dilstat.sampling.estimate import TableEstimate

CALIBRATION_ALPHA = 0.05
PILOT_COUNT = 0.01  # only gives an empty outcome a score in the pilot solution
PILOT_TOLERANCE = 2e-3
MAX_HALF_DEVIANCE = 700.0  # beyond it a p-value is under SMALLEST_PVALUE
NEGLIGIBLE_EXCESS = 20 * TOLERANCE  # the most that the barrier alone adds to D / 2
# A target counts as at its minimum once this fraction of its initial distance from it remains.
_FLOOR_FRACTION = 1e-5
_MIN_LINEARIZED_TABLES = 16  # in a smaller batch, the general solver is as fast
_MAX_BATCH_SIZE = 1 << 18  # rows times their arrays' size: this keeps a batch in the cache
_ROOT_MARGIN = 1.5  # allows for a kink's larger critical value, and for a pseudo-observation
_MAX_ROOT = 8.0
_RATIO_TOLERANCE = 3e-3  # of the fast path's relative error in a likelihood ratio
_SCREENING_ROOTS = (0.0, 3.5)  # the ends of the range of levels that share one batch of scenarios
_MIN_CLASS_SHARE = 0.01  # above it in both classes, s does not constrain the fitted P(r = 1)

# The middle, then each end of the prevalence: with one class nearly empty, and within its range.
_STARTS = StartingPoint(np.array([0, 1, 1, -1, -1]), np.array([False, True, False, True, False]))
_IS_CENTRAL = _STARTS.prevalence_end == 0

# From a search and its tables' indices, to an array (tables, scenarios, starts, targets).
type _SearchMethod = Callable[[LimitSearch, Array], Array]


class LimitSearch:
    """The confidence limits of a batch of tables, from some of `_STARTS`.

    Results have shape (tables, scenarios, starts, targets), and a row is one entry that is solved.
    A target with no second minimum has only the central start.
    """

    def __init__(
        self,
        tables: Sequence[TableEstimate],
        assumptions: Sequence[Assumptions],
        targets: Targets,
        mask: Array,
        is_linearized: bool = False,
    ) -> None:
        """Calibrate the 95% limits of `mask`, which broadcasts to the shape of the results.

        The fast path, `is_linearized`, takes only the central start, and can give NaN.
        """
        from scipy.special import chdtri

        first, scenario_count = assumptions[0], assumptions[0].scenario_count
        self._is_row = mask & (_IS_CENTRAL[:, None] | ~targets.is_quasilinear)
        self._constrains_only_rate = _constrains_only_rate(tables, first) and not first.prevalence
        row_tables, scenarios, row_starts, self._indices = self._is_row.nonzero()
        models = self._models = row_tables * scenario_count + scenarios
        self._row_tables, self._minimum = row_tables, targets.minimum[self._indices]

        start = StartingPoint(*(field[row_starts] for field in _STARTS))
        outcomes = build_outcomes(tables, assumptions, complete_only=is_linearized)
        is_partitioned = isinstance(assumptions[0], PartitionedAssumptions)
        likelihood_class = PartitionedLikelihood if is_partitioned else LatentLikelihood
        self._likelihood = (
            LinearizedLikelihood(outcomes, assumptions, targets)
            if is_linearized
            else likelihood_class(outcomes, assumptions, targets, start)
        )
        unit_counts = compute_unit_counts(tables, assumptions, outcomes)

        # The pilot fit gives each outcome's score at each 95% limit.
        counts = outcomes.counts + PILOT_COUNT * (unit_counts > 0)
        distinct, inverse = np.unique(models, return_inverse=True)
        maximum = self._likelihood.maximize(distinct, counts[distinct // scenario_count])
        counts = counts[row_tables]
        initial, value = self._likelihood.initialize(models, counts, self._indices)
        self._floor = (
            self._minimum
            + _FLOOR_FRACTION * (value - self._minimum)
            + EQUALITY_TOLERANCE * abs(self._minimum)
        )
        cutoff = maximum.half_deviance[inverse] + chdtri(1, CALIBRATION_ALPHA) / 2
        stops = cutoff, np.full(len(models), -np.inf), self._floor
        pilot = self._likelihood.minimize(
            models, counts, self._indices, stops, initial, PILOT_TOLERANCE
        )
        is_at_floor = pilot.value == -np.inf
        # Later searches start from the pilot solution, unless it ended or began on the boundary.
        self._start = pilot.state
        if len(restarts := (~pilot.is_binding | start.is_class_empty).nonzero()[0]):
            for field, initial_values in zip(self._start, initial, strict=True):
                field[restarts] = initial_values[restarts]

        # Small counts: the outcome with the lowest score moves a limit outward most, so pad it.
        scores = (maximum.expected[inverse] + TINY) / (pilot.expected + TINY) - 1

        row_units = unit_counts[row_tables]
        padded = np.where(row_units > 0, scores * row_units, np.inf).argmin(1)
        self._counts = outcomes.counts[row_tables]
        self._counts[np.arange(len(models)), padded] += (
            PSEUDO_COUNT * unit_counts[row_tables, padded]
        )
        self._min_deviance = self._compute_min_deviance(row_tables * unit_counts.shape[1] + padded)

        # Designs: a limit at the end of its range has no score, so its effect is at least 1.
        effect, self._df = compute_scalings(
            tables, outcomes, scores, pilot.expected, unit_counts, row_tables
        )
        self._effect = np.where(is_at_floor, np.maximum(effect, 1), effect)

        # Kinks: solve again wherever active constraints add degrees of freedom.
        self._restriction_counts, limits = np.ones(len(models)), pilot.value.copy()
        if len(rows := np.flatnonzero(pilot.value > -np.inf)):
            solution = self._solve_limits(rows, CALIBRATION_ALPHA)
            limits[rows] = solution.value
            self._restriction_counts[rows] = self._likelihood.count_restrictions(
                models[rows], self._counts[rows], solution
            )
        if len(rows := np.flatnonzero(self._restriction_counts > 1)):
            limits[rows] = self._solve_limits(rows, CALIBRATION_ALPHA).value
        self._calibrated_limits = limits

    def compute_limits(self, alpha: float) -> Array:
        """Return each target's two-sided lower limit at the level 1 - `alpha`."""
        limits = self._calibrated_limits
        if alpha != CALIBRATION_ALPHA:
            # A limit at the end of its range stays there at a smaller alpha.
            can_change = limits > -np.inf if alpha < CALIBRATION_ALPHA else ~np.isnan(limits)
            limits = limits.copy()
            if len(rows := np.flatnonzero(can_change)):
                limits[rows] = self._solve_limits(rows, alpha).value
        return self._scatter_rows(np.maximum(limits, self._minimum), np.inf)

    def trace_limits(self, alpha: float) -> tuple[Array, Array]:
        """Return the limits without the rule for kinks, and the restrictions active at each."""
        limits, counts = np.full((2, len(self._models)), np.nan)
        if len(rows := np.flatnonzero(~np.isnan(self._calibrated_limits))):
            solution = self._solve_limits(rows, alpha, allow_kinks=False)
            limits[rows] = np.maximum(solution.value, self._minimum[rows])
            problem = self._models[rows], self._counts[rows]
            counts[rows] = self._likelihood.count_restrictions(*problem, solution)
        return self._scatter_rows(limits, np.inf), self._scatter_rows(counts, 0)

    def compute_pvalues(self, goals: Array) -> Array:
        """Return the smallest alpha at which each target's lower limit is above its goal.

        `goals` has shape (tables, targets). A goal that is NaN is not tested, and gets 1.
        """
        from scipy.special import chdtrc

        goals = np.maximum(goals[self._row_tables, self._indices], self._floor)
        has_failed = np.isnan(self._calibrated_limits)
        pvalues = np.where(has_failed & ~np.isnan(goals), np.nan, 1.0)
        if len(rows := np.flatnonzero(~np.isnan(goals) & ~has_failed)):
            min_deviance, effect = self._min_deviance[rows], self._effect[rows]
            stops = (
                min_deviance + effect * MAX_HALF_DEVIANCE,
                goals[rows],
                np.full(len(rows), -np.inf),
            )
            solution = self._solve(rows, stops)
            excess = solution.half_deviance - min_deviance
            deviance = 2 * np.where(excess > NEGLIGIBLE_EXCESS, excess, 0) / effect
            # A goal may be infeasible: a test that must repeat some errors cannot be perfect.
            deviance[~solution.is_binding & (solution.value > goals[rows])] = np.inf
            tail = to_student_pvalue(
                chdtrc(self._restriction_counts[rows], deviance), self._df[rows]
            )
            pvalues[rows] = np.where(np.isnan(solution.value), np.nan, tail.clip(MIN_PVALUE))
        return self._scatter_rows(pvalues, 0)

    def get_df(self) -> Array:
        """Return the degrees of freedom of each limit's Student quantile; NaN if it failed."""
        df = np.where(np.isnan(self._calibrated_limits), np.nan, self._df)
        return self._scatter_rows(df, 0)

    def _scatter_rows(self, values: Array, fill_value: float) -> Array:
        """Return the rows' `values` in shape (tables, scenarios, starts, targets)."""
        scattered = np.full(self._is_row.shape, fill_value, float)
        scattered[self._is_row] = values
        return scattered

    def _compute_min_deviance(self, keys: Array) -> Array:
        """Return each row's minimum D / 2 over all its table's scenarios, of shape (rows,).

        Rows with equal `keys` have equal counts, and are fitted once. If a row's own scenario does
        not constrain the fit, no other scenario fits better.
        """
        _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        own = self._likelihood.maximize(self._models[rows], self._counts[rows])
        minima, scenario_count = own.half_deviance, self._is_row.shape[1]
        is_constrained = (minima > 0) & (scenario_count > 1)
        if self._constrains_only_rate and own.x is not None:
            classes = own.x.reshape(len(rows), 2, -1).sum(2)
            is_constrained &= classes.min(1) < _MIN_CLASS_SHARE * classes.sum(1)
        if len(rows := rows[is_constrained]):
            models = self._row_tables[rows, None] * scenario_count + np.arange(scenario_count)
            counts = self._counts[rows.repeat(scenario_count)]
            maximum = self._likelihood.maximize(models.ravel(), counts)
            minima[is_constrained] = maximum.half_deviance.reshape(models.shape).min(1)
        return np.asarray(minima[inverse])

    def _solve_limits(self, rows: Array, alpha: float, allow_kinks: bool = True) -> Solution:
        """Return the solutions whose values are these `rows`' lower limits at level 1 - `alpha`."""
        from scipy.special import chdtri

        counts = self._restriction_counts[rows] if allow_kinks else 1
        critical = chdtri(counts, to_normal_alpha(alpha, self._df[rows]))
        cutoff = self._min_deviance[rows] + self._effect[rows] * critical / 2
        solution = self._solve(rows, (cutoff, np.full(len(rows), -np.inf), self._floor[rows]))
        is_near_minimum = solution.value < self._minimum[rows] + _FLOOR_FRACTION
        solution.value[~solution.is_binding & is_near_minimum] = -np.inf
        return solution

    def _solve(self, rows: Array, stops: StoppingRule) -> Solution:
        """Minimise the targets of these `rows` until their `stops`, from the stored warm start."""
        problem = self._models[rows], self._counts[rows], self._indices[rows]
        start = tuple(field[rows] for field in self._start)
        return self._likelihood.minimize(*problem, stops, start, TOLERANCE)


class ProfileSolver:
    """Intervals and tests for tables with equally many levels and one signature of assumptions.

    Results have shape (tables, measures, 2), for the lower and the upper limit. A measure such as
    Youden's index can have a second local extreme at either end of the prevalence. So wherever the
    assumptions or the data allow such an end, a search starts from there too.

    If `side` is LOWER or UPPER, only that side is solved, and the other side's results are NaN.
    """

    def __init__(
        self,
        tables: Sequence[TableEstimate],
        assumptions: Sequence[Assumptions],
        targets: Targets,
        side: int | None = None,
    ) -> None:
        self._convert_limits, self._shape = (
            targets.convert_limits,
            (len(tables), len(targets) // 2, 2),
        )
        self._columns = slice(None) if side is None else slice(side, None, 2)
        self._is_ratio = targets.is_reciprocal[1::2].repeat(2)[self._columns]
        if side is not None:
            targets = targets.take(np.arange(len(targets))[self._columns])
        if assumptions[0].restriction.is_nonlinear:  # the feasible set is then not convex
            targets = replace(targets, is_quasilinear=np.zeros(len(targets), bool))
        self._tables, self._assumptions, self._targets = tables, assumptions, targets
        self._searches: dict[tuple[object, ...], LimitSearch] = {}
        first, level_count = assumptions[0], tables[0].shares.shape[1]
        self._has_many_levels = level_count > MAX_DENSE_LEVELS
        has_closed_form = (
            _constrains_only_rate(tables, first)
            and not targets.has_ratio_difference
            and not first.has_prevalence_range
        )
        is_union = first.scenario_count > 1
        is_large = len(tables) >= _MIN_LINEARIZED_TABLES and self._shape[1] == 1
        is_large |= is_union and len(tables) > 1
        self._can_screen = has_closed_form and is_union and not self._has_many_levels
        self._can_linearize = self._has_many_levels or (
            has_closed_form and is_large and all(map(_is_complete, tables))
        )
        self._is_multimodal = not (self._has_many_levels or targets.is_quasilinear.all())

    def compute_intervals(self, alpha: float) -> Array:
        """Return the limits at the level 1 - `alpha`."""
        values = self._run_searches(
            lambda search, _: search.compute_limits(alpha),
            np.minimum,
            alpha,
            lambda limits: (limits, to_z_score(alpha / 2)),
        )
        return self._convert_limits(self._split_sides(values))

    def trace_intervals(self, alpha: float) -> tuple[Array, Array]:
        """Return the limits without the rule for kinks, and the restrictions active at each.

        They serve a sum over independent tables, whose restrictions must be counted together.
        """
        traces = []

        def trace_search(search: LimitSearch, rows: Array) -> Array:
            """Return the search's limits, and keep them with their counts in `traces`."""
            limits, counts = search.trace_limits(alpha)
            traces.append((rows, limits, counts))
            return limits

        root = to_z_score(alpha / 2)
        values = self._run_searches(trace_search, np.minimum, alpha, lambda limits: (limits, root))
        counts = np.where(np.isnan(values), np.nan, 0)
        for rows, limits, own_counts in traces:
            at_limits = np.where(limits == values[rows, None, None], own_counts, 0)
            counts[rows] = np.maximum(counts[rows], at_limits.max((1, 2)))
        return self._convert_limits(self._split_sides(values)), self._split_sides(counts)

    def compute_pvalues(self, values: Numbers) -> Array:
        """Return the smallest alpha at which each limit excludes its entry of `values`.

        That is, a lower limit is above it, or an upper limit below it. `values` broadcasts to the
        shape of the result. An entry that is NaN is not tested, and gets 1.
        """
        goals = self._convert_limits(np.broadcast_to(values, self._shape))
        goals = goals.reshape(len(goals), -1)[:, self._columns]

        pvalues = self._run_searches(
            lambda search, rows: search.compute_pvalues(goals[rows]),
            np.maximum,
            None,
            lambda pvalues: (np.nan_to_num(goals, nan=-np.inf), to_z_score(pvalues / 2)),
        )
        return self._split_sides(pvalues)

    def compute_df(self, alpha: float) -> Array:
        """Return each limit's highest degrees of freedom over the searches at the level `alpha`."""
        values = self._run_searches(lambda search, _: search.get_df(), np.maximum, alpha)
        return self._split_sides(values)

    def _split_sides(self, values: Array) -> Array:
        """Return `values`, of shape (tables, solved targets), as (tables, measures, 2)."""
        by_side = np.full(self._shape, np.nan)
        by_side.reshape(len(values), -1)[:, self._columns] = values
        return by_side

    def _run_searches(
        self,
        compute: _SearchMethod,
        select: np.ufunc,
        alpha: float | None,
        locate_limits: Callable[[Array], tuple[Array, Numbers]] | None = None,
    ) -> Array:
        """Apply `compute` to the search from each starting point, and reduce with `select`.

        The result has shape (tables, targets). `alpha` decides which ends of the prevalence the
        data allow. If it is None, the results are p-values, and the central search's are used for
        that. `locate_limits` converts a result to the arguments of `select_scenarios`. Without it,
        every scenario is solved.
        """
        # The starts that the 95% limits need share one batch, which serves every level.
        starts = self._select_starts(CALIBRATION_ALPHA)
        fill_value = np.inf if select is np.minimum else 0
        results = np.full(starts.shape, fill_value, float)

        def run(mask: Array, is_linearized: bool = False) -> None:
            """Store the results of `mask`, (tables, scenarios, starts, targets)."""
            for rows, search in self._get_searches(mask, is_linearized):
                results[rows] = np.where(mask[rows], compute(search, rows), results[rows])

        def find_open_targets() -> Array:
            """Return where no limit is at its minimum, nor a p-value at 1: (tables, targets)."""
            final = self._targets.minimum if select is np.minimum else 1
            return np.asarray(~(results == final).any((1, 2)) | (not locate_limits))

        def run_scenarios(scenarios: Array) -> None:
            """Store the results of the mask `scenarios`, (tables, scenarios, targets)."""
            mask, is_central = starts & scenarios[:, :, None], _IS_CENTRAL[:, None]
            if self._can_linearize:
                run(mask & is_central, is_linearized=True)
                # The general solver takes the limits that the fast path left as NaN.
                is_pending = ~is_central | np.isnan(results)
                if self._can_screen and self._is_ratio.any():
                    # A ratio's curvature costs the fast path a digit, so refine the extreme one.
                    known = np.where(np.isnan(results), fill_value, results)
                    extremes = select.reduce(known, axis=(1, 2), keepdims=True)
                    is_near = np.isclose(results, extremes, _RATIO_TOLERANCE, 0) & (results > 0)
                    is_pending |= self._is_ratio & (is_near if locate_limits else True)
                mask &= is_pending & (not self._has_many_levels)
                if self._can_screen:
                    is_open = find_open_targets()[:, None, None]
                    results[np.isnan(results) & ~is_open] = fill_value
                    mask &= is_open
            run(mask)

        run_scenarios(self._candidates)
        if self._can_screen:
            # Check the other scenarios against the solved limits.
            remaining = ~self._candidates & find_open_targets()[:, None]
            if locate_limits:
                limits = locate_limits(select.reduce(results, axis=(1, 2)))
                remaining &= self._screen.select_scenarios(*limits)
            run_scenarios(remaining)
        if self._is_multimodal and alpha != CALIBRATION_ALPHA:
            pvalues = results[:, :, 0, ~self._targets.is_quasilinear].max(1)
            required = self._select_starts(alpha or pvalues.min(1, keepdims=True))
            run(required & ~starts)
            results[~required] = fill_value
        return np.asarray(select.reduce(results, axis=(1, 2)))

    @cached_property
    def _screen(self) -> ScenarioScreen:
        return ScenarioScreen(self._tables, self._assumptions, self._targets)

    @cached_property
    def _candidates(self) -> Array:
        """The mask (tables, scenarios, targets) of the scenarios that are solved at every level."""
        if not self._can_screen:
            return np.ones((1, 1, 1), bool)
        screen = self._screen
        masks = [screen.select_scenarios(screen.compute_limits(z), z) for z in _SCREENING_ROOTS]
        return np.asarray(np.any(masks, axis=0))

    def _select_starts(self, alpha: Numbers) -> Array:
        """Return the mask (tables, scenarios, starts, targets) of the starts that `alpha` needs."""
        starts = _IS_CENTRAL[None].repeat(len(self._tables), axis=0)
        if self._is_multimodal:
            radius = np.minimum(to_z_score(alpha / 2), _MAX_ROOT) + _ROOT_MARGIN
            starts[:, 1::2] = self._class_roots < radius
            if self._assumptions[0].has_prevalence_range:
                starts[:, 2::2] = ~starts[:, 1::2]
        mask = starts[:, None, :, None] & (_IS_CENTRAL[:, None] | ~self._targets.is_quasilinear)
        return np.asarray(mask.repeat(self._assumptions[0].scenario_count, axis=1))

    @cached_property
    def _class_roots(self) -> Array:
        """Each table's likelihood roots against a prevalence of 1 and of 0: (tables, 2)."""
        return np.array(
            list(map(compute_class_roots, self._tables, self._assumptions, strict=True))
        )

    def _get_searches(self, mask: Array, is_linearized: bool) -> list[tuple[Array, LimitSearch]]:
        """Return (table indices, cached search) for each batch of the tables in `mask`."""
        row_counts, cell_count = mask.any(2).sum((1, 2)), 2 * self._tables[0].shares.size
        row_size = cell_count * (1 if is_linearized else cell_count)
        indices, searches = row_counts.nonzero()[0], []
        batches = row_counts[indices].cumsum() * row_size // _MAX_BATCH_SIZE
        for rows in (indices[batches == batch] for batch in np.unique(batches)):
            if (key := (rows.tobytes(), mask[rows].tobytes(), is_linearized)) not in self._searches:
                self._searches[key] = LimitSearch(
                    [self._tables[row] for row in rows],
                    [self._assumptions[row] for row in rows],
                    self._targets,
                    mask[rows],
                    is_linearized,
                )
            searches.append((rows, self._searches[key]))
        return searches


def iter_solvers(
    tables: Sequence[TableEstimate],
    assumptions: Sequence[Assumptions],
    targets: Targets,
    side: int | None = None,
) -> Iterator[tuple[list[int], ProfileSolver]]:
    """Yield the indices of the tables that share each signature, with their solver."""
    groups: dict[Hashable, list[int]] = {}
    for index, each in enumerate(assumptions):
        groups.setdefault(each.signature, []).append(index)
    for rows in groups.values():
        yield (
            rows,
            ProfileSolver(
                [tables[row] for row in rows], [assumptions[row] for row in rows], targets, side
            ),
        )


def compute_intervals(
    tables: Sequence[TableEstimate],
    assumptions: Sequence[Assumptions],
    targets: Targets,
    alpha: float,
    side: int | None = None,
) -> Array:
    """Return `ProfileSolver`'s limits, (tables, measures, 2), for tables with any assumptions."""
    intervals = np.empty((len(tables), len(targets) // 2, 2))
    for rows, solver in iter_solvers(tables, assumptions, targets, side):
        intervals[rows] = solver.compute_intervals(alpha)
    return intervals


def _constrains_only_rate(tables: Sequence[TableEstimate], assumptions: Assumptions) -> bool:
    """Return whether each scenario allows every observed table within a range of P(r = 1)."""
    return (
        assumptions.accuracy is not None
        and assumptions.index_accuracy is None
        and not assumptions.restriction
        and all(table.audited is None for table in tables)
    )


def _is_complete(table: TableEstimate) -> bool:
    """Return whether every row has both test results."""
    return not (table.unverified.any() or table.unindexed.any())


def enclose_bounds(intervals: Array, bounds: Array) -> Array:
    """Return `intervals`, widened to contain `bounds`. Both have shape (..., 2). NaN stays NaN."""
    lower, upper = np.fmin(intervals, bounds)[..., LOWER], np.fmax(intervals, bounds)[..., UPPER]
    return np.where(np.isnan(intervals), np.nan, np.stack([lower, upper], axis=-1))


def align_with_test(
    intervals: Array, bounds: Array, null: Numbers, pvalue: Numbers, is_above: Numbers, alpha: float
) -> Array:
    """Return intervals that contain `bounds`, and contain `null` exactly when `pvalue` > `alpha`.

    `intervals` and `bounds` have shape (k, 2). `null`, `pvalue` and `is_above` (whether the
    evidence is for a value above `null`) broadcast to (k,). A `null` of NaN is ignored. A one-sided
    test can reject where a two-sided interval contains `null`. The nearer limit is then computed
    from the standard error that the p-value implies.
    """
    intervals = enclose_bounds(intervals, bounds)
    sign = np.where(is_above, 1.0, -1.0) + np.zeros(len(intervals))
    near = np.where(sign > 0, LOWER, UPPER)
    rows = np.arange(len(intervals))
    contains_null = (intervals[:, LOWER] <= null) & (null <= intervals[:, UPPER])

    # For a ratio, whose null is 1, distances are taken on a scale that keeps them finite.
    is_ratio = null == 1
    ends = np.array([bounds[rows, near], intervals[rows, 1 - near]])
    with np.errstate(divide="ignore", invalid="ignore"):
        bound, far = np.where(is_ratio, 1 - 2 / (1 + ends), ends - null)
        fraction = np.maximum(1 - to_z_score(alpha) / to_z_score(pvalue), SAFETY_MARGIN)
        distance = np.where(bound * sign > 0, bound, far / 2) * fraction
        limit = np.where(is_ratio, (1 + distance) / (1 - distance), null + distance)
    intervals[rows, near] = np.where(
        contains_null & (pvalue <= alpha), limit, intervals[rows, near]
    )
    required = np.where(pvalue > alpha, null, np.nan) + np.zeros(len(intervals))
    return enclose_bounds(intervals, required[:, None])


def align_measures(
    intervals: Array,
    bounds: Array,
    names: Sequence[str],
    pvalue: float,
    is_informative: bool,
    alpha: float,
) -> Array:
    """Return `align_with_test` for the measures in `names`, given the test of dilation.

    Each measure's null value is its value for an uninformative index test, if that is constant.
    """
    null = np.array([NULL_VALUES.get(name, np.nan) for name in names])
    is_above = np.array([name != "lr_negative" for name in names]) == is_informative
    return align_with_test(intervals, bounds, null, pvalue, is_above, alpha)
