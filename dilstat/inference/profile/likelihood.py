"""The likelihood of small tables in the latent table, and its constrained extremes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions, build_constraints
from dilstat.assumptions.error_rate import ErrorRateSet
from dilstat.identification.latent import Targets, evaluate_targets, get_cell_coordinates
from dilstat.inference.profile import interior_point
from dilstat.inference.profile.interior_point import (
    START_BARRIER,
    Iterate,
    ProblemBatch,
    ProblemLayout,
    Solution,
    build_initial_iterate,
)
from dilstat.inference.profile.outcomes import VALIDATION_ROWS, Outcomes
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import TINY, TINY_PROBABILITY

TOLERANCE = 1e-4  # in log likelihood
_EMPTY_COUNT = 1e-6  # keeps an empty outcome's cells off 0 in the starting value for the maximum
_EMPTY_CLASS_SHARE = 1e-3
_SIGNS = np.array([-1.0, 1.0])
_IS_CORRECT = np.eye(2, dtype=bool)  # by (y, r)
_RANK_WEIGHT = 1e6  # a singular value under the root of its reciprocal counts as 0


type StoppingRule = tuple[Array, Array, Array]  # the cutoff, goal and floor of `ProblemBatch`


class StartingPoint(NamedTuple):
    """The prevalence from which a search starts."""

    # -1 or 1 for the minimum or the maximum assumed prevalence, and 0 for the middle. In both
    # fields, an array has one value for each row of `LatentLikelihood.initialize`.
    prevalence_end: Numbers
    is_class_empty: Numbers  # whether the prevalence is then moved to nearly 0 (for -1) or 1


CENTRAL_START = StartingPoint(0, False)


class LikelihoodMaximum(NamedTuple):
    """The maximum-likelihood fit of each row of counts."""

    half_deviance: Array
    expected: Array  # the outcomes' fitted counts
    x: Array | None = None  # a latent table that gives them; None on the linearised path


class LatentLikelihood:
    """The likelihood of tables with equally many levels, whose assumptions have one signature.

    A model is one table under one of its scenarios, and models are ordered by table. In each method
    a row is one problem: `models` has its model's index, `counts` its outcomes' counts, and
    `indices` its target's index.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        assumptions: Sequence[Assumptions],
        targets: Targets,
        start: StartingPoint,
    ) -> None:
        first = self._assumptions = assumptions[0]
        self._targets, self._start = targets, start
        self._outcomes, axes = outcomes, get_cell_coordinates(outcomes.level_count)
        self._table_indices = np.arange(len(assumptions)).repeat(first.scenario_count)
        self._accuracy = self._prevalence = self._error_rate = None
        if first.error_rate:
            self._error_rate = np.array([each.error_rate for each in assumptions])
        if first.accuracy is not None:
            self._accuracy = np.concatenate([each.accuracy for each in assumptions])
        if first.prevalence:
            self._prevalence = np.array([each.prevalence for each in assumptions])[
                self._table_indices
            ]
        self._constraints = constraints = build_constraints(
            axes,
            self._accuracy,
            self._prevalence,
            first.restriction,
            len(self._table_indices),
            first.index_accuracy,
            self._error_rate,
        )
        self._cells = outcomes.cell_mask
        self._cell_shares = self._cells / self._cells.sum(1, keepdims=True)
        self._is_finest = (outcomes.unit_counts > 0) & (outcomes.row_classes != VALIDATION_ROWS)
        rates = outcomes.exposures[self._table_indices, :, None] * self._cells
        totals = (np.arange(outcomes.blocks[-1] + 1)[:, None] == outcomes.blocks) @ rates
        self._forms = np.hstack([rates, totals, constraints.inequalities, constraints.equalities])
        self._layout = ProblemLayout(
            outcomes.blocks,
            constraints.inequalities.shape[1],
            constraints.log_equalities,
            axes.truth.astype(float),
            constraints.log_odds,
        )

    def maximize(self, models: Array, counts: Array) -> LikelihoodMaximum:
        """Return the maximum-likelihood fit of each row of `counts`, (rows, outcomes)."""
        from scipy.special import kl_div

        x = self._build_initial_table(models, counts, _EMPTY_COUNT)
        rates = interior_point.compute_rates(self._layout, self._forms[models], x)
        expected = self._outcomes.sum_by_block(counts) * rates
        half_deviance = kl_div(counts, expected).sum(1)
        if len(rows := (half_deviance > TOLERANCE).nonzero()[0]):
            # A starting value with a small deviance needs only a small barrier weight.
            barrier = np.minimum(half_deviance[rows] / 100, START_BARRIER).clip(TOLERANCE)
            models, counts = models[rows], counts[rows]
            start = build_initial_iterate(
                self._layout, self._build_initial_table(models, counts, barrier[:, None]), barrier
            )
            solution = self.minimize(models, counts, None, (barrier,) * 3, start, TOLERANCE)
            expected[rows], half_deviance[rows] = solution.expected, solution.half_deviance
            x[rows] = Iterate(*solution.state).x
        return LikelihoodMaximum(np.maximum(half_deviance, 0), expected, x)

    def initialize(self, models: Array, counts: Array, indices: Array) -> tuple[Iterate, Array]:
        """Return the solver's initial iterate for each row, and its target's value there."""
        x = self._build_initial_table(models, counts, START_BARRIER, self._start)
        values = evaluate_targets(self._targets.matrices[indices], x[:, None])[0]
        return build_initial_iterate(self._layout, x, np.full(len(x), START_BARRIER)), values[:, 0]

    def minimize(
        self,
        models: Array,
        counts: Array,
        indices: Array | None,
        stops: StoppingRule,
        start: tuple[Array, ...],
        tolerance: float,
    ) -> Solution:
        """Minimise each row's target from the iterate `start`, until it meets one of its `stops`.

        If `indices` is None, the deviance itself is minimised.
        """
        matrices = (
            np.empty((len(models), 0)) if indices is None else self._targets.matrices[indices]
        )
        problems = ProblemBatch(self._forms[models], counts, matrices, *stops)
        return interior_point.solve_problems(self._layout, problems, Iterate(*start), tolerance)

    def count_restrictions(self, models: Array, counts: Array, solution: Solution) -> Array:
        """Return each solution's chi-squared degrees of freedom (Cox and Shi 2023): (rows,).

        That is the number of restrictions on the observed rates: 1 for the target, plus the
        dimensions that the active inequalities remove. An outcome with no count and no probability
        has no sampling error, so it does not count.
        """
        if not solution.is_active.any():
            return np.ones(len(models))
        x, forms, constraints = Iterate(*solution.state).x, self._forms[models], self._constraints
        blocks, cell_count = self._outcomes.blocks, x.shape[1]
        rates = interior_point.compute_rates(self._layout, forms, x)
        jacobian = forms[:, : len(blocks)] - rates[..., None] * forms[:, len(blocks) + blocks]
        information = _compute_normalized_gram(jacobian * (counts > 0)[..., None])
        is_active, is_zero = solution.is_active[:, :cell_count], constraints.is_zero[models]
        equalities = np.hstack(
            [constraints.equalities[models], constraints.log_equalities / x[:, None]]
        )
        inequalities = constraints.inequalities[models]
        if log_odds := constraints.log_odds:
            inequalities = np.hstack([inequalities, log_odds.gradients / x[:, None]])
        active = inequalities * solution.is_active[:, cell_count:, None]
        is_empty = (counts == 0) & (self._outcomes.exposures[self._table_indices[models]] > 0)
        fixed = np.array([is_active & (is_empty @ self._cells), is_active]) | is_zero
        penalty = _compute_normalized_gram(equalities) + fixed[..., None] * np.eye(cell_count)
        penalty[1] += _compute_normalized_gram(active)
        matrix = information + _RANK_WEIGHT * penalty + np.eye(cell_count) / _RANK_WEIGHT
        # Each trace is the dimension of the free rates: without, then with, the active constraints.
        free_rank, active_rank = np.linalg.trace(np.linalg.solve(matrix, information))
        return np.asarray(1 + np.rint(free_rank - active_rank).clip(0) * solution.is_binding)

    def _build_initial_table(
        self,
        models: Array,
        counts: Array,
        empty_count: Numbers,
        start: StartingPoint = CENTRAL_START,
    ) -> Array:
        """Return a strictly feasible latent table for each row of `counts`: (rows, cells).

        Counts are raised to at least `empty_count`. If the sample is complete and s fits it, the
        result is a maximum-likelihood table.
        """
        tables, restriction = self._table_indices[models], self._assumptions.restriction
        is_finest, exposures = self._is_finest[tables], self._outcomes.exposures[tables]
        x = (is_finest * np.maximum(counts, empty_count) / (exposures + TINY)) @ self._cell_shares
        x = (x / x.sum(1)[:, None]).reshape(len(models), 2, 2, -1)
        classes = x.sum(3)  # P(y, r)
        levels = x / classes[..., None]  # P(level | y, r)
        ends = (start.prevalence_end + np.zeros(len(models)))[:, None]
        if self._error_rate is not None:
            distance = 0.5 - np.where(start.is_class_empty, _EMPTY_CLASS_SHARE, 0.05)
            positions = 0.5 + distance * ends[:, 0]
            classes = self._initialize_error_table(models, classes[:, :, 1].sum(1), positions)
        elif self._accuracy is not None or self._assumptions.validation_counts:
            classes = self._initialize_reference_table(
                models, counts, classes.sum(1), empty_count, ends
            )
        if np.count_nonzero(start.is_class_empty) and self._prevalence is self._error_rate is None:
            classes[(ends.T * start.is_class_empty).T == -_SIGNS] *= _EMPTY_CLASS_SHARE
        if restriction.identifies_point:
            levels = levels[:, [[0, 0], [1, 1]], [[0, 0], [1, 1]]]
        for truth, share in enumerate(
            (restriction.min_repeated_fp_share, restriction.min_repeated_fn_share)
        ):
            if share:
                levels[:, truth, 1 - truth] = (1 - share) / 2 + share * np.eye(2)[1 - truth]
        if self._assumptions.index_accuracy is not None:
            levels = self._initialize_index_results(
                self._assumptions.index_accuracy[models], classes
            )
        x = (classes[..., None] * levels).reshape(len(models), -1)
        if log_odds := self._constraints.log_odds:
            min_slacks = np.minimum(np.ptp(log_odds.limits, axis=0) / 3, 1)
            x = log_odds.move_inside(x, np.tile(min_slacks, 2))
        return np.asarray(x)

    def _initialize_index_results(self, index_accuracy: Array, classes: Array) -> Array:
        """Return a feasible P(t | y, r), of shape (rows, 2, 2, 2), for a given `index_accuracy`.

        That has rows (specificity, sensitivity) of the index test. `classes`, (rows, 2, 2), is P(y,
        r).
        """
        restriction = self._assumptions.restriction
        errors = classes[:, [0, 1], [1, 0]] / classes.sum(2)
        highest = 1 - np.array(
            [restriction.min_repeated_fp_share, restriction.min_repeated_fn_share]
        )
        # The index test's accuracy where the reference is wrong, and where it is right.
        lowest = np.maximum(1 - (1 - index_accuracy) / errors, 0)
        if_wrong = (lowest + np.minimum(index_accuracy / errors, highest)) / 2
        if_wrong = index_accuracy if restriction.identifies_point else if_wrong
        if_right = (index_accuracy - errors * if_wrong) / (1 - errors)
        accuracy = np.where(_IS_CORRECT, if_right[..., None], if_wrong[..., None])[..., None]
        return np.where(_IS_CORRECT[:, None], accuracy, 1 - accuracy)

    def _initialize_error_table(self, models: Array, rates: Array, positions: Array) -> Array:
        """Return a P(y, r) within the limit on the error rate, of shape (rows, 2, 2).

        It matches `rates`, which is P(r = 1), where s allows. `positions` has each row's prevalence
        as a fraction of its range.
        """
        assert self._accuracy is not None and self._error_rate is not None
        error_set = ErrorRateSet(self._error_rate[models], self._accuracy[models])
        minimum, maximum = error_set.compute_rate_range()
        margin = _EMPTY_CLASS_SHARE * (maximum - minimum)
        is_feasible = (minimum < rates) & (rates < maximum)
        rates = np.where(is_feasible, rates, rates.clip(minimum + margin, maximum - margin))
        prevalence, false_negatives = error_set.locate_point(rates, positions, 0.5)
        truth = np.column_stack([1 - prevalence, prevalence])
        masses = np.column_stack([false_negatives + rates - prevalence, false_negatives])
        high, low = np.maximum(1 - error_set.accuracy, TINY_PROBABILITY).transpose(2, 0, 1)
        errors = (masses / truth).clip(low, high)[:, :, None]
        return np.asarray(truth[:, :, None] * np.where(_IS_CORRECT, 1 - errors, errors))

    def _initialize_reference_table(
        self, models: Array, counts: Array, rates: Array, empty_count: Numbers, ends: Array
    ) -> Array:
        """Return a P(y, r) that satisfies the assumptions, of shape (rows, 2, 2).

        It matches `rates`, which is P(r) of shape (rows, 2), where s allows. `ends` has each row's
        `StartingPoint.prevalence_end`, which selects the error rates or prevalence within their
        ranges.
        """
        max_errors = rates[
            :, ::-1
        ]  # an error rate cannot exceed the rate of the result that it gives
        if self._accuracy is None:
            thinning = self._outcomes.thinning[self._table_indices[models], -4:]
            study = np.maximum(counts[:, -4:], empty_count) / thinning
            errors = study[:, 1:3] / (study[:, 1:3] + study[:, ::3])
            errors += (ends == _SIGNS) * np.maximum(max_errors - errors, 0) * 0.8
        else:
            high, low = np.maximum(1 - self._accuracy[models], TINY_PROBABILITY).transpose(2, 0, 1)
            high = np.where(max_errors > low, np.minimum(high, max_errors), high)
            errors = low + (high - low) * (0.5 + 0.45 * ends * _SIGNS)
        if self._prevalence is None:
            truth = rates - errors[:, ::-1]
            truth = np.where(truth > 0, truth, rates / 100)
        else:
            cases = np.vecdot(self._prevalence[models], 0.5 + 0.45 * ends * _SIGNS)
            truth = np.column_stack([1 - cases, cases])
        conditional = np.where(_IS_CORRECT, 1 - errors[:, :, None], errors[:, :, None])
        return np.asarray((truth / truth.sum(1)[:, None])[:, :, None] * conditional)


def _compute_normalized_gram(rows: Array) -> Array:
    """Return R'R for each matrix R, after scaling its rows to unit length."""
    return np.asarray(rows.mT @ (rows / (np.vecdot(rows, rows)[..., None] + TINY)))
