"""The fit of several tests on the same rows, and the bounds and limits of their contrasts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.bounds import PrevalenceRange, compute_implied_prevalence
from dilstat.identification.contrasts import (
    AUC_COEFFICIENTS,
    SIDE_SIGNS,
    AucContrast,
    Contrast,
    ScenarioSet,
    compute_scenario_bounds,
    compute_sharp_bounds,
    find_extreme_scenarios,
)
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.error_rate import compute_error_rate_bounds, find_extreme_positions
from dilstat.identification.latent import (
    MAX_DENSE_LEVELS,
    MAX_RATIO_DIFFERENCE,
    Targets,
    build_auc_targets,
    build_measure_targets,
    get_cell_coordinates,
)
from dilstat.identification.measure_contrasts import build_binary_contrast
from dilstat.identification.measures import LOWER, UPPER
from dilstat.inference.estimability import explain_missing_estimate, explain_missing_variance
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.breakdown import find_breakdown_values, find_error_rate_breakdown
from dilstat.inference.profile.compatibility import describe_rate_conflict, find_rate_conflict
from dilstat.inference.profile.design_effect import compute_rate_trials
from dilstat.inference.profile.intervals import ProfileSolver, align_with_test, enclose_bounds
from dilstat.messages.errors import check_alpha
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.joint import CrossTable, JointCounts
from dilstat.tables.sample import Sample

# Points (u, v) along the edge of an `ErrorRateSet` at which the reference makes the most errors.
_ERROR_POSITIONS = np.column_stack([np.linspace(0, 1, 3), np.ones(3)])
_POSITION_STEPS = np.outer(np.linspace(-2, 2, 9), [1, 0])  # in standard errors


class EstimationFailure(NamedTuple):
    """Why there is no test. With too few clusters there are still bounds."""

    verdict: str
    reason: str
    has_bounds: bool = False


@dataclass(frozen=True, eq=False)
class JointFit:
    """One group's joint counts of several tests or scores, with the assumptions about them."""

    joint: JointCounts
    s: Reference
    known_prevalence: PrevalenceRange  # in a case-control sample
    alpha: float

    def __post_init__(self) -> None:
        if self.known_prevalence:
            self.s._check_no_error_rate("case_control_prevalence")

    @property
    def has_fixed_accuracies(self) -> bool:
        """Whether s is a known set of accuracies, and the sample has the population's rates."""
        return not (self.known_prevalence or self.s.validation or self.s.error_set)

    @cached_property
    def positive_rate(self) -> float:
        """The reference's rate of positives; NaN if it has only one class."""
        joint = self.joint
        if joint.blocks:
            return float(self._tabulate_reference().shares[1].sum())
        negatives, positives, _ = joint.reference_counts
        return positives / (negatives + positives) if negatives and positives else np.nan

    def _tabulate_reference(self) -> CrossTable:
        """Return a table from which to estimate P(r = 1) and its variance.

        It has one level, except that a single binary score gives its 2 x 2 table.
        """
        joint = self.joint
        is_binary_score = [len(values) for values in joint.score_values] == [2]
        if is_binary_score and (table := CrossTable(joint, joint.results[0], 2)).is_estimable:
            return table
        return CrossTable(joint, np.zeros(len(joint.reference), np.int8), 1)

    @cached_property
    def failure(self) -> EstimationFailure | None:
        """Why there is no test, or None if there is one."""
        negatives, positives, _ = self.joint.reference_counts
        if reason := self.joint.failure_reason or explain_missing_estimate(
            Sample((positives, 0, 0, negatives))
        ):
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason)
        if reason := explain_missing_variance(self.joint.unit_summary):
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason, has_bounds=True)
        if self.has_rate_conflict and (reason := self._find_rate_conflict()):
            return EstimationFailure(Verdict.INCOMPATIBLE, reason, has_bounds=True)
        return None

    def _find_rate_conflict(self) -> str | None:
        """Return a message if the reference's rate of positives rejects s, and otherwise None."""
        return find_rate_conflict(self._tabulate_reference().estimate, self.s.joined, self.alpha)

    @property
    def has_bounds(self) -> bool:
        """Whether there are bounds, which can exist without a test."""
        return not self.failure or self.failure.has_bounds

    def describe_rate_conflict(self) -> str:
        """Return a phrase with the accuracy that the reference's rate of positives requires."""
        return describe_rate_conflict(self.positive_rate, self.s.joined)

    @cached_property
    def assumptions(self) -> Assumptions:
        """The constraints on the latent table, for the profile likelihood."""
        return Assumptions.from_reference(self.s.joined, self.known_prevalence)

    @cached_property
    def scenario_set(self) -> ScenarioSet:
        """The reference accuracies and prevalences over which the bounds are taken."""
        rate = self.positive_rate
        scenarios = ScenarioSet(self.s.estimate_outline, self.known_prevalence)
        return scenarios if np.isnan(rate) else scenarios.restrict_to_rate(rate)

    @cached_property
    def _prevalences(self) -> Array:
        """The given prevalence range, or the unclipped prevalence at each vertex of s."""
        if self.known_prevalence:
            return np.array(self.known_prevalence)
        if error_set := self.s.error_set:
            rate = self.positive_rate
            is_infeasible = not (np.isnan(rate) or error_set.allows_rate(rate))
            return (
                np.where(is_infeasible, np.inf, error_set.compute_prevalence_range(rate)) + 0 * rate
            )
        return compute_implied_prevalence(self.positive_rate, *self.scenario_set.outline.T)

    @property
    def has_rate_conflict(self) -> bool:
        """Whether no assumed accuracy fits the sample's rate of positives."""
        return bool((abs(self._prevalences - 0.5) > 0.5).all())

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The true prevalence, or its range; NaN if no assumed accuracy fits the sample."""
        values = self._prevalences.clip(0, 1) * (np.nan if self.has_rate_conflict else 1)
        lower, upper = float(values.min()), float(values.max())
        return (lower, upper) if lower < upper else lower

    def resolve_alpha(self, alpha: float | None) -> float:
        """Return `alpha` after validation, or the fit's own if it is None."""
        return self.alpha if alpha is None else check_alpha(alpha)


class TableBatch(NamedTuple):
    """Tables with equally many levels, whose likelihood inputs are built on demand."""

    shares: Array  # (tables, 2, levels); NaN for one that is not estimable
    # By index. It is called only if limits are required, so a batch for bounds can leave it out.
    get_estimate: Callable[[int], TableEstimate] = list[TableEstimate]().__getitem__


class ContrastSummary(NamedTuple):
    """The results for differences, as plain arrays whose leading axes are (tables, contrasts)."""

    bounds: Array
    apparent: Array
    intervals: Array
    pvalues: Array  # of the null hypothesis that the true bounds on a difference include 0
    is_above: Array  # whether the evidence is for a positive difference
    df: Array  # of the Student distribution behind each p-value; infinite without clusters


class DifferenceTests(NamedTuple):
    """The fields of a `ContrastSummary` on which ranks depend, each of shape (tables,)."""

    apparent: Array
    pvalues: Array
    is_above: Array
    df: Array


@dataclass(frozen=True, eq=False)
class ContrastEstimates:
    """Sharp bounds, by trimming, and profile-likelihood limits of contrasts on a batch of tables.

    A contrast is a measure of one test, or its difference between two. Arrays have shape (tables,
    contrasts), with a last axis for any (lower, upper).
    """

    fit: JointFit
    contrasts: tuple[Contrast, ...]
    targets: Targets  # the same contrasts, as functions of the latent table
    tables: TableBatch
    # For a single table whose levels were merged: the contrast and shares before merging. They give
    # the bounds, and each limit keeps its distance from the bound on the merged table.
    unmerged: tuple[Contrast, Array] | None = None
    _solvers: dict[int | None, tuple[ProfileSolver, Array]] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def from_binary_tests(
        cls, fit: JointFit, measures: tuple[str, ...], tests: tuple[Array, ...], tables: TableBatch
    ) -> ContrastEstimates:
        """Return the estimates of `measures` for one binary test, or their differences for two.

        `tests` has each test's 0/1 result at each level of the tables.
        """
        levels = get_cell_coordinates(len(tests[0])).level
        targets = build_measure_targets(measures, *(tuple(t[levels].tolist()) for t in tests))
        contrasts = tuple(build_binary_contrast(name, tests) for name in measures)
        return cls(fit, contrasts, targets, tables)

    @classmethod
    def from_score_ranks(
        cls,
        fit: JointFit,
        ranks: tuple[Array, ...],
        tables: TableBatch,
        unmerged: tuple[Contrast, Array] | None,
    ) -> ContrastEstimates:
        """Return the estimates of one score's AUC, or of the difference between two scores' AUCs.

        `ranks` has each score's rank at each level of the tables.
        """
        return cls(
            fit,
            (AucContrast(AUC_COEFFICIENTS, ranks),),
            build_auc_targets(*ranks),
            tables,
            unmerged,
        )

    @cached_property
    def extreme_scenarios(self) -> list[Array]:
        """By contrast, the (s0, s1[, prevalence]) at which each table attains each bound."""
        if self.fit.s.error_set:
            return list(map(self._convert_positions, self._extreme_positions))
        shares, scenario_set = self.tables.shares, self.fit.scenario_set
        return [find_extreme_scenarios(each, shares, scenario_set) for each in self.contrasts]

    @cached_property
    def _extreme_positions(self) -> list[Array]:
        """By contrast, the (u, v) in the `ErrorRateSet` at which each table attains each bound."""
        shares, error_set = self.tables.shares, self.fit.s.error_set
        assert error_set
        return [find_extreme_positions(each, shares, error_set) for each in self.contrasts]

    def _convert_positions(self, positions: Array) -> Array:
        """Return the (s0, s1) at `positions`, (tables, k, 2); NaN if s does not fit a table."""
        rates, error_set = self.tables.shares[:, 1].sum(1, keepdims=True), self.fit.s.error_set
        assert error_set
        rates = np.where(error_set.allows_rate(rates), rates, np.nan)
        return error_set.compute_accuracy(rates, *np.moveaxis(positions, -1, 0))

    def _get_unmerged(self, index: int) -> tuple[Contrast, Array]:
        """Return the contrast at `index` and the tables' shares, before any merging of levels."""
        return self.unmerged or (self.contrasts[index], self.tables.shares)

    @cached_property
    def _sharp_bounds(self) -> Array:
        """Each (lower bound, upper bound, apparent value), of shape (tables, contrasts, 3)."""
        values = [
            compute_sharp_bounds(*self._get_unmerged(index), extremes)
            for index, extremes in enumerate(self.extreme_scenarios)
        ]
        return np.asarray(np.stack(values, axis=1) * (1 if self.fit.has_bounds else np.nan))

    @property
    def bounds(self) -> Array:
        return self._sharp_bounds[..., :2]

    @property
    def apparent(self) -> Array:
        return self._sharp_bounds[..., 2]

    def compute_intervals(self, alpha: float, side: int | None = None) -> Array:
        """Return the intervals at the level 1 - `alpha`, which contain the bounds.

        If `side` is LOWER or UPPER, the other limit is not solved, and is NaN.
        """
        intervals = np.full(self.bounds.shape, np.nan)
        if len(rows := self._estimable_indices):
            solver, shifts = self._get_solver(side)
            limits = solver.compute_intervals(alpha) + shifts
            limits = limits.reshape(len(rows), -1, *limits.shape[1:])
            intervals[rows] = np.stack([limits[..., LOWER].min(1), limits[..., UPPER].max(1)], -1)
        intervals[np.isnan(self.apparent)] = np.nan
        if self.targets.has_ratio_difference:
            intervals[abs(intervals) >= MAX_RATIO_DIFFERENCE] *= np.inf
        if self.unmerged:
            intervals = intervals.clip(*self.contrasts[0].value_range)
        return enclose_bounds(intervals, self.bounds)

    def compute_pvalues(self, lower: float, upper: float) -> Array:
        """Return the smallest alpha at which each interval is above `lower`, and below `upper`.

        If `upper` is NaN, only the lower side is solved.
        """
        pvalues = np.full(self.bounds.shape, np.nan)
        if len(rows := self._estimable_indices):
            solver, shifts = self._get_solver(LOWER if np.isnan(upper) else None)
            by_scenario = solver.compute_pvalues(np.array([lower, upper]) - shifts)
            pvalues[rows] = by_scenario.reshape(len(rows), -1, *by_scenario.shape[1:]).max(1)
        pvalues[np.isnan(self.apparent)] = np.nan
        return pvalues

    def summarize_differences(self, alpha: float) -> ContrastSummary:
        """Return the tests against 0, with intervals that exclude 0 exactly when those reject."""
        above, below = np.moveaxis(self.compute_pvalues(0.0, 0.0), -1, 0)
        pvalues, is_above = np.minimum(above, below), above < below
        limits, bounds = self.compute_intervals(alpha).reshape(-1, 2), self.bounds.reshape(-1, 2)
        intervals = align_with_test(limits, bounds, 0.0, pvalues.ravel(), is_above.ravel(), alpha)
        intervals = intervals.reshape(self.bounds.shape)
        df = np.full(pvalues.shape, np.inf)
        if self._is_clustered and len(rows := self._estimable_indices):
            by_side = self._get_solver()[0].compute_df(alpha).reshape(len(rows), -1, df.shape[1], 2)
            df[rows] = np.where(is_above[rows], *np.moveaxis(by_side.max(1), -1, 0))
        return ContrastSummary(self.bounds, self.apparent, intervals, pvalues, is_above, df)

    def test_differences(self) -> DifferenceTests:
        """Return the tests of `summarize_differences` for one contrast, without its intervals.

        An interval contains the bounds, so a side whose bound reaches 0 has a p-value of 1.
        """
        pvalues, df = np.full((2, len(self.bounds), 2), [[[np.nan]], [[np.inf]]])
        pvalues[indices := self._estimable_indices] = 1
        for side in LOWER, UPPER:
            if len(rows := indices[~(self.bounds[indices, 0, side] * SIDE_SIGNS[side] <= 0)]):
                solver, shifts = self._build_solver(rows, side)
                by_scenario = solver.compute_pvalues(0 - shifts)[:, 0, side]
                pvalues[rows, side] = by_scenario.reshape(len(rows), -1).max(1)
                if self._is_clustered:
                    by_scenario = solver.compute_df(self.fit.alpha)[:, 0, side]
                    df[rows, side] = by_scenario.reshape(len(rows), -1).max(1)
        is_above = pvalues[:, LOWER] < pvalues[:, UPPER]
        df = np.where(is_above, *df.T)
        return DifferenceTests(self.apparent[:, 0], pvalues.min(1), is_above, df)

    @property
    def _is_clustered(self) -> bool:
        units = self.fit.joint.unit_summary
        return bool(units and units.is_clustered)

    def find_breakdown_values(
        self, alpha: float | None, compute_pvalues: Callable[[Array], Array] | None = None
    ) -> Array:
        """Return, for each of BREAKDOWNS, the accuracy above which the bounds exclude the null.

        It applies to one table and contrast. With `alpha`, the interval replaces the bounds. A
        value is 1 if no accuracy is sufficient, and NaN if every one that fits the sample is. If
        the interval is aligned with a test, `compute_pvalues` must run that test at rows (s0, s1).
        """
        fit, origin = self.fit, self.contrasts[0].origin
        lower, upper, apparent = self._sharp_bounds[0, 0] - origin
        if np.isnan(apparent) or (alpha and fit.failure):
            return np.full(1 if fit.s.error_set else len(BREAKDOWN_PARAMETERS), np.nan)
        side = UPPER if upper < 0 or (not lower > 0 and apparent < 0) else LOWER
        if fit.s.error_set:
            return self._find_error_rate_breakdown(alpha, side)
        start = self.extreme_scenarios[0][0, side]

        def compute_margins(ranges: Array) -> Array:
            """Return, at each accuracy, a margin that is positive where the null is excluded."""
            if alpha and compute_pvalues:
                return to_z_score(compute_pvalues(ranges[..., 0])) - to_z_score(alpha)
            scenarios = np.tile(start, (len(ranges), 1))
            scenarios[:, :2] = ranges[..., 0]
            values = compute_scenario_bounds(*self._get_unmerged(0), scenarios[None])[0]
            if alpha:
                solver, shifts = self._build_scenario_solver(scenarios, None, values, side)
                values = enclose_bounds((solver.compute_intervals(alpha) + shifts)[:, 0], values)
            bar.update(len(ranges))
            return np.asarray((values[:, side] - origin) * SIDE_SIGNS[side] - EQUALITY_TOLERANCE)

        rate = None if fit.known_prevalence else fit.positive_rate
        with create_progress_bar("Searching", 0, None) as bar:  # the total is not known
            values = find_breakdown_values(compute_margins, start[:2, None].repeat(2, axis=1), rate)
        return np.where(values == -np.inf, np.nan, np.minimum(values, 1))

    def _find_error_rate_breakdown(self, alpha: float | None, side: int) -> Array:
        """Return the error rate below which this `side` of the result excludes the null."""
        is_batched = self.tables.shares.shape[2] <= MAX_DENSE_LEVELS

        def compute_margins(references: list[Reference]) -> Array:
            """Return the distance by which each reference excludes the null value."""
            if alpha and is_batched:
                tables = [self.tables.get_estimate(0)] * len(references)
                assumptions = list(map(Assumptions.from_reference, references))
                solver = ProfileSolver(tables, assumptions, self.targets, side)
                values = solver.compute_intervals(alpha)
            elif is_batched and (error_set := self.fit.s.error_set):
                limits = np.reshape([s.error_rate for s in references], (-1, 1, 1))
                shares, error_set = (
                    self.tables.shares[[0] * len(limits)],
                    error_set._replace(limit=limits),
                )
                values = compute_error_rate_bounds(self.contrasts[0], shares, error_set)[:, None]
            else:
                refits = (replace(self, fit=replace(self.fit, s=s)) for s in references)
                values = np.vstack(
                    [x.compute_intervals(alpha, side) if alpha else x.bounds for x in refits]
                )
            bar.update(len(references))
            distances = (values[:, 0, side] - self.contrasts[0].origin) * SIDE_SIGNS[side]
            return np.asarray(distances - EQUALITY_TOLERANCE)

        steps = (16, 8, 8) if is_batched else (2,) * (7 if alpha else 12)
        with create_progress_bar("Searching", 0, None) as bar:  # the total is not known
            return find_error_rate_breakdown(compute_margins, self.fit.s, steps)

    @cached_property
    def _estimable_indices(self) -> Array:
        """The indices of the tables that get intervals and tests."""
        is_estimable = ~np.isnan(self.apparent).all(1)
        return np.flatnonzero(is_estimable & (self.fit.failure is None))

    def _get_solver(self, side: int | None = None) -> tuple[ProfileSolver, Array]:
        """Return the cached `_build_solver` of all the estimable tables."""
        if side not in self._solvers:
            self._solvers[side] = self._build_solver(self._estimable_indices, side)
        return self._solvers[side]

    def _build_solver(self, rows: Array, side: int | None) -> tuple[ProfileSolver, Array]:
        """Return the solver for the tables in `rows`, and the offsets to add to its limits.

        The solver takes a table with many levels at one scenario only. So for a set of s, that
        table is repeated over its bounds' extreme scenarios and a grid, and its interval is the
        union.
        """
        fit = self.fit
        if self.tables.shares.shape[2] <= MAX_DENSE_LEVELS:
            tables = list(map(self.tables.get_estimate, rows.tolist()))
            solver = ProfileSolver(tables, [fit.assumptions] * len(rows), self.targets, side)
            return solver, np.zeros(2)
        if fit.s.error_set:
            # A bound's position moves with the table, by about this standard error in u.
            error_count = compute_rate_trials(self.tables.get_estimate(0)) * fit.s.error_set.limit
            steps = _POSITION_STEPS / np.sqrt(1 + error_count)
            nearby = (self._extreme_positions[0][0] + steps[:, None]).reshape(-1, 2).clip(0, 1)
            positions = np.unique(np.vstack([nearby, _ERROR_POSITIONS]), axis=0)
            scenarios = self._convert_positions(positions[None])[0]
            bounds = compute_scenario_bounds(*self._get_unmerged(0), scenarios[None])[0]
            assumptions = [replace(fit.assumptions, error_position=(*x,)) for x in positions]
            tables = [self.tables.get_estimate(0)] * len(positions)
            solver = ProfileSolver(tables, assumptions, self.targets, side)
            return solver, self._compute_shifts(scenarios, bounds)
        scenarios, bounds = self.extreme_scenarios[0][0, :1], self.bounds[0]
        if not fit.scenario_set.is_point:
            grid = fit.scenario_set.build_grid(8, 1, 2)
            scenarios = np.unique(np.vstack([self.extreme_scenarios[0][0], grid]), axis=0)
            bounds = compute_scenario_bounds(*self._get_unmerged(0), scenarios[None])[0]
        return self._build_scenario_solver(
            scenarios, fit.assumptions.validation_counts, bounds, side
        )

    def _build_scenario_solver(
        self, scenarios: Array, validation: tuple[int, ...] | None, bounds: Array, side: int | None
    ) -> tuple[ProfileSolver, Array]:
        """Return a solver for the single table at each of `scenarios`, and its limits' offsets.

        `bounds`, (scenarios, 2), are those before levels were merged. The offsets, of shape
        (scenarios, 1, 2), are those bounds minus the merged table's.
        """
        assumptions = []
        for s0, s1, *prevalence in scenarios.tolist():
            accuracy = None if validation else np.array([[[s0, s0], [s1, s1]]])
            assumptions.append(Assumptions(accuracy, validation, tuple(2 * prevalence) or None))
        tables = [self.tables.get_estimate(0)] * len(scenarios)
        solver = ProfileSolver(tables, assumptions, self.targets, side)
        return solver, self._compute_shifts(scenarios, bounds)

    def _compute_shifts(self, scenarios: Array, bounds: Array) -> Array:
        """Return `bounds` minus those of the merged table, in shape (scenarios, 1, 2)."""
        if not self.unmerged:
            return np.zeros((len(bounds), 1, 2))
        merged = compute_scenario_bounds(
            self.contrasts[0].to_solver_contrast(), self.tables.shares, scenarios[None]
        )
        return np.asarray(np.nan_to_num(bounds - merged[0])[:, None])


def build_table_batch(fit: JointFit, tabulations: Iterable[CrossTable]) -> TableBatch:
    """Return the tabulations' shares and estimates, keeping none of their row-level data."""
    shares, estimates = [], {}
    for index, table in enumerate(tabulations):
        shares.append(table.shares)
        if table.is_estimable and not fit.failure:
            estimates[index] = table.estimate
    return TableBatch(np.array(shares), estimates.__getitem__)
