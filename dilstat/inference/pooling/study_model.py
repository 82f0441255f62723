"""The assumptions about one study's population table, and its statistics under them.

The pooled estimands are medians of a table's statistics. Each study may have its own s within the
assumed set, so a statistic is minimised and maximised over the set before any median is taken.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from dilstat.assumptions.dependence import Restriction
from dilstat.assumptions.mixture import ReferenceMixture
from dilstat.assumptions.reference import Reference
from dilstat.identification.bounds import PrevalenceRange
from dilstat.identification.endpoints import (
    clip_error_rates,
    compute_class_shares,
    compute_end_accuracy,
    list_extreme_error_rates,
)
from dilstat.identification.error_rate import iterate_extreme_accuracies
from dilstat.identification.measures import (
    ALL_MEASURES,
    LOWER,
    LOWER_IS_BETTER,
    MEASURE_INDEX,
    UPPER,
    evaluate_measures,
)
from dilstat.inference.pooling.studies import compute_table_shares
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SUM_TOLERANCE, TINY_PROBABILITY

# A statistic's row, and LOWER for its minimum over s or UPPER for its maximum.
type Target = tuple[int, int]
# The cells (tp, fp, fn, tn) along the first axis, and the error rates 1 - s0 and 1 - s1. Each of
# the six broadcasts to the shape (candidates, points, studies).
type Tables = tuple[Array, Array, Array]

_PERIMETER_POINTS, _COARSE_VERTICES = 24, 8
BLOCK_SIZE = 2**13  # tables in one array operation, so that its temporaries stay in the CPU cache
_EXTREMA = np.fmin, np.fmax  # by side
_PREVALENCE_ROW = MEASURE_INDEX["prevalence"]


class Statistic(NamedTuple):
    """Functions of a table and s, whose extremes over s are taken for each study."""

    # From proportions (3, points, studies), `get_references` and targets to the extremes, which
    # have the shape (targets, points, studies).
    compute_extremes: Callable[[Array, Array, Sequence[Target]], Array]
    rows: Sequence[int]

    def compute_ranges(self, proportions: Array, references: Array) -> Array:
        """Return every row's minimum and maximum, of shape (rows, 2, points, studies)."""
        targets = [(row, side) for row in self.rows for side in (LOWER, UPPER)]
        extremes = self.compute_extremes(proportions, references, targets)
        return extremes.reshape(-1, 2, *extremes.shape[1:])


@dataclass(frozen=True, eq=False)
class StudyModel:
    """The assumptions about every study, and the statistics of a table under them."""

    s: Reference
    restriction: Restriction
    prevalence: PrevalenceRange = None  # if every study is a case-control sample

    def __post_init__(self) -> None:
        if self.restriction or self.prevalence:
            self.s._check_no_error_rate("Pooling with dependence or case_control_prevalence")

    @property
    def validation_axis_count(self) -> int:
        """The number of parameters of s that have sampling error."""
        return 2 if self.s.validation else 0

    @cached_property
    def _is_rectangle(self) -> bool:
        """Whether each study's s is a point or a rectangle."""
        return self.s.is_plain or isinstance(self.s, ReferenceMixture)

    @cached_property
    def _has_exact_extremes(self) -> bool:
        """Whether the corners of s determine every statistic's extremes, with no grid."""
        return self._is_rectangle and not (self.restriction or self.prevalence)

    @cached_property
    def component_models(self) -> dict[Reference, StudyModel]:
        """The model of each distinct reference in a mixture."""
        assert isinstance(self.s, ReferenceMixture)
        return {s: replace(self, s=s) for s in self.s.components}

    @cached_property
    def _mixture_references(self) -> dict[bool, Array]:
        """`get_references` for every study of a mixture, by the value of `coarse`."""
        assert isinstance(self.s, ReferenceMixture)
        references = {}
        for coarse in False, True:
            grids = {
                s: model.get_references(np.empty((1, 0)), coarse=coarse)[..., 0]
                for s, model in self.component_models.items()
            }
            shape = max(map(len, grids.values())), 2, 1  # a shorter grid is repeated
            references[coarse] = np.stack(
                [np.resize(grids[s], shape) for s in self.s.components], -1
            )
        return references

    @cached_property
    def reference_grid(self) -> Array:
        """Rows (s0, s1) that discretise the assumed set, or hold a validation study's estimate."""
        if isinstance(self.s, ReferenceMixture):
            return np.vstack([model.reference_grid for model in self.component_models.values()])
        return polygon.sample_polygon(self.s.estimate_outline, _PERIMETER_POINTS)

    def get_references(
        self, validation_scores: Array, studies: Array | None = None, *, coarse: bool = False
    ) -> Array:
        """Return the (s0, s1) that a study ranges over, of shape (references, 2, points, 1).

        `validation_scores` has shape (points, validation_axis_count), and selects Wilson's limits
        for a validation study. With `coarse`, or if they suffice, a set is represented by a few
        vertices. For a mixture, the last axis has an entry for each of the indices `studies`.
        """
        if isinstance(self.s, ReferenceMixture):
            return self._mixture_references[coarse][..., studies]
        if self.s.error_set:  # each table has its own accuracies, from `_iterate_tables`
            return np.ones((1, 2, 1, 1))
        if counts := self.s.validation:
            tp, fp, fn, tn = counts
            successes, trials = np.array([tn, tp]), np.array([tn + fp, tp + fn])
            z = validation_scores
            margin = z * np.sqrt(successes * (1 - successes / trials) + z**2 / 4)
            limits = ((successes + z**2 / 2 + margin) / (trials + z**2)).clip(0, 1)
            # The bounds are defined only for a reference with s0 + s1 > 1.
            deficit = (1 + FLOAT32_TOLERANCE - limits.sum(1, keepdims=True)).clip(min=0)
            return np.asarray(np.minimum(limits + deficit, 1).T[None, ..., None])
        if not (coarse or self._has_exact_extremes):
            return self.reference_grid[..., None, None]
        outline = self.s.outline
        return outline[:: 1 + len(outline) // (_COARSE_VERTICES + 1), :, None, None]

    def _iterate_tables(self, proportions: Array, references: Array) -> Iterator[Tables]:
        """Yield the candidates at which a statistic's extreme is sought, in blocks.

        These are every reference, with every candidate prevalence in a case-control sample.
        """
        size = _get_block_length(proportions)
        blocks = (references[i : i + size].swapaxes(0, 1) for i in range(0, len(references), size))
        if self.prevalence:
            for s0, s1 in blocks:
                for prevalence in self._select_prevalences(proportions, s0, s1):
                    rate = 1 - s0 + prevalence * (s0 + s1 - 1)
                    yield _build_cells(rate, *proportions[1:]), 1 - s0, 1 - s1
            return
        cells = _build_cells(*proportions)
        if self.s.error_set:
            accuracies = iterate_extreme_accuracies(np.moveaxis(cells, 0, -1), self.s.error_set)
            yield from _stack_blocks(cells, [(1 - s0, 1 - s1) for s0, s1 in accuracies])
            return
        yield from ((cells, 1 - s0, 1 - s1) for s0, s1 in blocks)
        if len(references) > 1 and self._is_rectangle and self.restriction:
            # The bounds peak between grid points, at the s nearest to one that makes the index test
            # always right or always wrong.
            tp, fp, fn, tn = cells + TINY_PROBABILITY
            e0_range, e1_range = _compute_error_ranges(references)
            peaks = (fn / (tn + fn), fp / (tp + fp)), (tp / (tp + fp), tn / (tn + fn))
            yield from _stack_blocks(
                cells, [(e0.clip(*e0_range), e1.clip(*e1_range)) for e0, e1 in peaks]
            )

    def _select_prevalences(self, proportions: Array, s0: Array, s1: Array) -> list[Numbers]:
        """Return the case-control prevalences at which a bound can be extreme.

        These are the ends and middle of the assumed range, and the bounds' kinks clipped to it.
        """
        assert self.prevalence
        minimum, maximum = self.prevalence
        if minimum == maximum:
            return [minimum]
        _, sensitivity, specificity = proportions
        youden = s0 + s1 - 1
        # At a kink, the cases in one reference class exactly fill one of that class's two cells.
        kinks = [
            *((p * (1 - s0), s1 - p * youden) for p in (sensitivity, 1 - sensitivity)),
            *((p * s0, 1 - s1 + p * youden) for p in (specificity, 1 - specificity)),
        ]
        clipped = [
            (numerator / (denominator + TINY_PROBABILITY)).clip(minimum, maximum)
            for numerator, denominator in kinks
        ]
        interior = [each for each in clipped if ((minimum < each) & (each < maximum)).any()]
        return [minimum, (minimum + maximum) / 2, maximum, *interior]

    def make_measure_statistic(self, rows: Sequence[int]) -> Statistic:
        """Return the statistic whose extremes are the bounds on these rows of ALL_MEASURES."""
        return Statistic(self._compute_bounds, rows)

    def _compute_bounds(
        self, proportions: Array, references: Array, targets: Sequence[Target]
    ) -> Array:
        """Return `Statistic.compute_extremes` for rows of ALL_MEASURES.

        A normal distribution has tables whose prevalence at s is outside (0, 1). They take the
        nearest s that fits, and so count as studies with a prevalence near 0 or 1.
        """
        bounds = np.full((len(targets), *proportions.shape[1:]), np.nan)
        # A measure is monotone along the identified set, so each of its bounds needs one end.
        indices_by_end: dict[bool, list[int]] = {}
        for index, (row, side) in enumerate(targets):
            is_best = (side == UPPER) != (ALL_MEASURES[row] in LOWER_IS_BETTER)
            indices_by_end.setdefault(is_best, []).append(index)

        def update_bounds(tables: Tables, *, is_best: bool) -> None:
            """Extend `bounds` by the measures at one end of these tables' identified sets."""
            specificity, sensitivity, prevalence = compute_end_accuracy(
                *tables, self.restriction, is_best=is_best
            )
            indices = indices_by_end[is_best]
            rows = [targets[index][0] for index in indices]
            if rows == [MEASURE_INDEX["youden"]]:  # the test of dilation needs no other
                measures = (sensitivity + specificity - 1)[None]
            else:
                measures = evaluate_measures(specificity, sensitivity, prevalence, rows)
            for index, values in zip(indices, measures, strict=True):
                _update_extreme(bounds[index], values, targets[index][1])

        if not (self._has_exact_extremes and len(references) > 1):
            for cells, e0, e1 in self._iterate_tables(proportions, references):
                rates = clip_error_rates(cells, e0, e1)
                if self.s.error_set:  # a reference that is worse than chance needs no move
                    is_inverted = e0 + e1 > 1
                    rates = np.where(is_inverted, e0, rates[0]), np.where(is_inverted, e1, rates[1])
                for is_best in indices_by_end:
                    update_bounds((cells, *rates), is_best=is_best)
            return bounds
        cells = _build_cells(*proportions)
        e0_range, e1_range = clip_error_rates(cells, *_compute_error_ranges(references))
        for is_best in indices_by_end:
            candidates = list_extreme_error_rates(cells, e0_range, e1_range, is_best=is_best)
            for tables in _stack_blocks(cells, candidates):
                update_bounds(tables, is_best=is_best)
        for index, (row, side) in enumerate(targets):
            if row == _PREVALENCE_ROW:  # it falls with e0, and rises with e1
                bounds[index] = compute_class_shares(cells, e0_range[1 - side], e1_range[side])[0]
        return bounds

    def _compute_extremes(
        self,
        function: Callable[[Array, Array, Array], Sequence[Array]],
        proportions: Array,
        references: Array,
        targets: Sequence[Target],
    ) -> Array:
        """Return `Statistic.compute_extremes` for the rows of `function(cells, s0, s1)`."""
        extremes = np.full((len(targets), *proportions.shape[1:]), np.nan)
        for cells, e0, e1 in self._iterate_tables(proportions, references):
            values = function(cells, 1 - e0, 1 - e1)
            for extreme, (row, side) in zip(extremes, targets, strict=True):
                _update_extreme(extreme, values[row], side)
        return extremes

    @property
    def slack(self) -> Statistic:
        """The quantities that are nonnegative if s and the restriction fit a table."""
        row_count = 2 + len(self.restriction.build_moment_functions(1.0, 1.0).testable)
        if not (error_set := self.s.error_set):
            return Statistic(partial(self._compute_extremes, self._compute_slack), range(row_count))
        minimum, maximum = error_set.compute_rate_range()

        def compute_rate_slack(proportions: Array, _: Array, targets: Sequence[Target]) -> Array:
            """Return the distances of P(r = 1) from the ends of its feasible range."""
            slack = np.array([proportions[0] - minimum, maximum - proportions[0]])
            return slack[[row for row, _ in targets]]

        return Statistic(compute_rate_slack, range(row_count))

    def _compute_slack(self, cells: Array, s0: Array, s1: Array) -> list[Array]:
        """Return the rows of `slack` at one s."""
        rate = cells[0] + cells[2]
        slack = [rate - (1 - s0), s1 - rate]
        if self.restriction:
            testable = self.restriction.build_moment_functions(s0, s1).testable
            slack += list(np.einsum("...jc,c...->j...", testable, cells))
        return slack

    def get_extreme_accuracies(self, s0: Numbers, s1: Numbers) -> Array:
        """Return (specificity, sensitivity) of the worst, then the best, possible index test."""
        maximum = self.restriction.compute_max_accuracy(*np.broadcast_arrays(s0, s1))
        return np.array([0 * maximum, maximum])

    @property
    def extreme_residuals(self) -> Statistic:
        """The residuals of fp and fn for the worst, then the best, possible index test."""
        return Statistic(partial(self._compute_extremes, self._compute_residuals), range(4))

    def _compute_residuals(self, cells: Array, s0: Any, s1: Any) -> list[Array]:
        """Return the rows of `extreme_residuals` at one s.

        Either test determines the table but for the prevalence, which P(t = 1) then gives.
        """
        index_rate, residuals = cells[0] + cells[1], []
        for specificity, sensitivity in self.get_extreme_accuracies(s0, s1):
            prevalence = (index_rate + specificity - 1) / (sensitivity + specificity - 1)
            cases, controls = self.restriction.compute_joint_positive_ranges(
                s0, s1, 1 - specificity, sensitivity
            )
            tp = prevalence * cases[1] + (1 - prevalence) * controls[1]
            fn = 1 - s0 + prevalence * (s0 + s1 - 1) - tp
            residuals += [tp - cells[0], cells[2] - fn]
        return residuals


def _build_cells(rate: Array, sensitivity: Array, specificity: Array) -> Array:
    """Return (tp, fp, fn, tn) along a new first axis. Neither reference class is quite empty."""
    rate = np.minimum(np.maximum(rate, SUM_TOLERANCE), 1 - SUM_TOLERANCE)
    return np.moveaxis(compute_table_shares(rate, sensitivity, specificity), -1, 0)


def _compute_error_ranges(references: Array) -> Array:
    """Return the (minimum, maximum) of 1 - s0 and of 1 - s1: (2, 2, points, studies)."""
    return np.stack([1 - references.max(0), 1 - references.min(0)], axis=1)


def _get_block_length(tables: Array) -> int:
    """Return the number of candidates in a block, for `tables` of shape (_, points, studies)."""
    return max(BLOCK_SIZE // tables[0].size, 1)


def _stack_blocks(cells: Array, candidates: Iterable[tuple[Array, Array]]) -> Iterator[Tables]:
    """Yield `cells` with blocks of the `candidates`, each of which has an (e0, e1) by table."""
    for block in batched(candidates, _get_block_length(cells), strict=False):
        e0, e1 = zip(*block, strict=True)
        yield cells, np.array(e0), np.array(e1)


def _update_extreme(extreme: Array, values: Array, side: int) -> None:
    """Extend the minimum or maximum `extreme`, in place, by `values` for several candidates."""
    function = _EXTREMA[side]
    function(extreme, function.reduce(values) if len(values) > 1 else values[0], out=extreme)
