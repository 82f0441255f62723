"""The fit of one test against a reference that differs by row (differential verification)."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.partition import PartitionedAssumptions, ReferenceMap
from dilstat.identification.contrasts import SIDE_SIGNS
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.latent import Targets, build_measure_targets, get_cell_coordinates
from dilstat.identification.measures import LOWER, MEASURE_INDEX, UPPER
from dilstat.identification.partition import compute_pooled_bounds, find_extreme_tables
from dilstat.inference.comparisons.fit import EstimationFailure, JointFit
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.inference.profile.breakdown import find_breakdown_values, find_error_rate_breakdown
from dilstat.inference.profile.compatibility import describe_rate_conflict, find_rate_conflict
from dilstat.inference.profile.intervals import (
    ProfileSolver,
    align_measures,
    compute_intervals,
    enclose_bounds,
)
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.sampling.records import EXCLUDED
from dilstat.tables.joint import CrossTable

_YOUDEN = MEASURE_INDEX["youden"]


@dataclass(frozen=True, eq=False)
class DifferentialFit(JointFit):
    """One test's counts, in a block for each value of `s_by` that has a complete row."""

    s: ReferenceMap

    @cached_property
    def _cell_indices(self) -> Array:
        """The cells 2 * (code of `s_by`) + t that are the table's levels, in ascending order.

        If `s_by` determines t, the other cell of each block is a structural zero, and is omitted.
        """
        joint, (results,) = self.joint, self.joint.results
        assert joint.s_by
        is_used = (results >= 0) & (joint.reference >= 0) & (joint.sums["count"] > 0)
        cells = np.unique((2 * joint.s_by.codes + results)[is_used])
        if len(np.unique(cells // 2)) == len(cells) and len(np.unique(cells % 2)) == 2:
            return cells
        return np.union1d(cells, cells ^ 1)

    @cached_property
    def _codes(self) -> Array:
        """Each block's code on the axis `s_by`."""
        return np.unique(self._cell_indices // 2)

    @cached_property
    def values(self) -> list[Hashable]:
        """Each block's value of `s_by`."""
        assert self.joint.s_by
        return [self.joint.s_by.levels[code] for code in self._codes]

    @cached_property
    def table(self) -> CrossTable:
        """The table of the reference's result by the levels in `_cell_indices`."""
        assert self.joint.s_by
        (results,), cells = self.joint.results, self._cell_indices
        levels = cells.searchsorted(2 * self.joint.s_by.codes + results).clip(max=len(cells) - 1)
        return CrossTable(self.joint, np.where(results < 0, results, levels), len(cells))

    @cached_property
    def block_shares(self) -> Array:
        """P(block, r, t), of shape (blocks, 2, 2)."""
        shares = np.zeros((len(self._codes), 2, 2))
        blocks, results = np.divmod(self._cell_indices, 2)
        shares[self._codes.searchsorted(blocks), :, results] = self.table.shares.T
        return shares

    @cached_property
    def block_rates(self) -> Array:
        """P(r = 1 | block), of shape (blocks,)."""
        return np.asarray(self.block_shares[:, 1].sum(1) / self.block_shares.sum((1, 2)))

    def _partition(self, blocks: Sequence[Assumptions]) -> PartitionedAssumptions:
        """Return the table's assumptions, given those of each block."""
        level_counts = [len(self._cell_indices) // len(blocks)] * len(blocks)
        return PartitionedAssumptions.from_blocks(blocks, level_counts, is_pooled=True)

    @cached_property
    def assumptions(self) -> PartitionedAssumptions:
        references = self.s.references
        return self._partition([Assumptions.from_reference(references[x]) for x in self.values])

    @cached_property
    def _extreme_tables(self) -> list[Array]:
        """Each block's `find_extreme_tables`."""
        return list(
            map(find_extreme_tables, self.block_shares, self.assumptions.blocks, strict=True)
        )

    @cached_property
    def _conflicts(self) -> list[int]:
        """The indices of the blocks whose rate of positives does not fit their accuracy."""
        if not self.has_estimate:
            return []
        return [index for index, tables in enumerate(self._extreme_tables) if not len(tables)]

    @property
    def has_estimate(self) -> bool:
        """Whether the table's shares can be estimated."""
        return not self.joint.failure_reason and all(self.joint.count_complete_rows([0]))

    @property
    def has_rate_conflict(self) -> bool:
        return bool(self._conflicts)

    def describe_rate_conflict(self) -> str:
        return "; ".join(
            f"where {self.s.describe_value(self.values[index])}, "
            + describe_rate_conflict(
                self.block_rates[index], self.s.references[self.values[index]]
            ).replace("the sample", "the rows")
            for index in self._conflicts
        )

    def _find_rate_conflict(self) -> str | None:
        """Test each block's rate of positives, with Bonferroni's correction."""
        assert self.joint.s_by
        for index in self._conflicts:
            is_inside = self.joint.s_by.codes == self._codes[index]
            levels = np.where(is_inside, self.joint.results[0].clip(max=0), EXCLUDED)
            estimate = CrossTable(self.joint, levels, 1).estimate
            s = self.s.references[self.values[index]]
            if find_rate_conflict(estimate, s, self.alpha / len(self.values)):
                details = self.describe_rate_conflict()
                return f"The data reject the assumed reference accuracy: {details}."
        return None

    @cached_property
    def failure(self) -> EstimationFailure | None:
        failure = super().failure
        if self.has_estimate or failure:
            return failure
        reason = "Accuracy cannot be estimated: a reference class has no row with an index result."
        return EstimationFailure(Verdict.NOT_ESTIMABLE, reason)

    @cached_property
    def bounds(self) -> Array:
        """The sharp bounds on ALL_MEASURES, of shape (measures, 2)."""
        return compute_pooled_bounds(self._extreme_tables if self.has_estimate else [np.empty(0)])

    @property
    def prevalence(self) -> float | tuple[float, float]:
        lower, upper = self.bounds[MEASURE_INDEX["prevalence"]].tolist()
        return (lower, upper) if upper - lower > EQUALITY_TOLERANCE else lower

    def _build_targets(self, measures: Sequence[str]) -> Targets:
        """Return the targets of these `measures` of the index test, over all blocks."""
        cells = self._cell_indices[get_cell_coordinates(len(self._cell_indices)).level]
        return build_measure_targets(tuple(measures), tuple((cells % 2).tolist()))

    def _build_solver(self, measures: Sequence[str]) -> ProfileSolver:
        """Return the profile-likelihood solver of these `measures` on its one table."""
        return ProfileSolver(
            [self.table.estimate], [self.assumptions], self._build_targets(measures)
        )

    @cached_property
    def _pvalues(self) -> Array:
        """The p-values for a positive and for a negative Youden's index, of shape (2,)."""
        return np.asarray(self._build_solver(["youden"]).compute_pvalues(0.0)[0, 0])

    @property
    def outcome(self) -> Outcome:
        """The test of the null hypothesis that the true bounds on Youden's index include 0."""
        if self.failure:
            return Outcome(self.failure.verdict, np.nan)
        above, below = self._pvalues.tolist()
        if (pvalue := min(above, below)) > self.alpha:
            return Outcome(Verdict.DILATION_NOT_REJECTED, pvalue)
        return Outcome(Verdict.INFORMATIVE if above < below else Verdict.INVERTED, pvalue)

    def compute_intervals(self, measures: Sequence[str], alpha: float) -> Array:
        """Return limits at the level 1 - `alpha` that agree with the test: (measures, 2)."""
        if self.failure:
            return np.full((len(measures), 2), np.nan)
        limits = self._build_solver(measures).compute_intervals(alpha)[0]
        bounds, (above, below) = self.bounds[[MEASURE_INDEX[x] for x in measures]], self._pvalues
        return align_measures(limits, bounds, measures, min(above, below), above < below, alpha)

    def find_breakdown(self, value: Hashable, alpha: float | None) -> Array:
        """Return the accuracies of the reference for `value` above which Youden's index is not 0.

        The result is as in `ContrastEstimates.find_breakdown_values`, with or without `alpha`.
        """
        s = self.s.references[value]
        if not self.has_bounds or (alpha and self.failure) or value not in self.values:
            return np.full(1 if s.error_set else len(BREAKDOWN_PARAMETERS), np.nan)
        index, blocks = self.values.index(value), list(self.assumptions.blocks)
        tables, assumed = list(self._extreme_tables), blocks[index]
        side = UPPER if self.bounds[_YOUDEN].sum() < 0 else LOWER

        def compute_margins(alternatives: Iterable[Assumptions]) -> Array:
            """Return the distance by which 0 is excluded, under each of the block's assumptions."""
            bounds, assumptions = [], []
            for block in alternatives:
                blocks[index] = block
                tables[index] = find_extreme_tables(self.block_shares[index], block)
                bounds.append(compute_pooled_bounds(tables)[_YOUDEN])
                assumptions.append(self._partition(blocks))
            limits = np.array(bounds)
            if alpha:
                estimates, targets = (
                    [self.table.estimate] * len(limits),
                    self._build_targets(["youden"]),
                )
                intervals = compute_intervals(estimates, assumptions, targets, alpha)
                limits = enclose_bounds(intervals[:, 0], limits)
            return np.asarray(SIDE_SIGNS[side] * limits[:, side] - EQUALITY_TOLERANCE)

        if s.error_set:
            return find_error_rate_breakdown(
                lambda references: compute_margins(map(Assumptions.from_reference, references)), s
            )
        values = find_breakdown_values(
            lambda ranges: compute_margins(map(assumed.replace_accuracy, ranges)),
            np.array(assumed.accuracy)[0],
            self.block_rates[index],
        )
        return np.where(values == -np.inf, np.nan, np.minimum(values, 1))
