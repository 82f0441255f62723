"""The fast path to the same limits: the bound by trimming, linearised in the observed table.

At one accuracy of the reference, the minimum of a target on an observed table has a closed
form, and so has its gradient a. Over the tables within a deviance, the linear function is minimal
at the counts n / (1 + t a), as in empirical likelihood. Repeating the two steps converges to the
profile limit unless that is at a kink. The cost is linear in the number of levels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.error_rate import ErrorRateSet
from dilstat.identification.latent import MAX_DENSE_LEVELS, Targets
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.profile.interior_point import Solution
from dilstat.inference.profile.likelihood import LikelihoodMaximum, StoppingRule
from dilstat.inference.profile.outcomes import Outcomes
from dilstat.numerics.arrays import Array, reorder_levels, select_rows
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, TINY

_MAX_ITERATIONS = 8
_MAX_ITERATED_LEVELS = 50_000  # with more, counts are large and one linearisation is enough
_EMPTY_COUNT = 1e-7
# A converged step's squared length in standard errors, over the tolerance on D / 2. A table with
# few levels takes 1, since its limit may be near a kink.
_LONG_STEP_TOLERANCE = 30
_RATE_STEP = 1e-4  # of a finite difference in the log odds of P(r = 1)
_MAX_FLOOR = 1e-3  # a higher floor is that of a ratio near its pole, where it is far from linear
_MAX_ROOT_STEPS = 60
_ROOT_TOLERANCE = 1e-3  # of the last Newton step in the log odds of the tilt; it leaves about 1e-6


class Linearization(NamedTuple):
    """The first-order approximation of each row's bound. It is this path's solver state."""

    expected: Array  # (rows, outcomes): the counts at which the bound is linearised
    value: Array  # the bound there
    slopes: Array  # its gradient in those counts
    is_interior: Array  # whether the prevalence is strictly between 0 and 1


class LinearizedLikelihood:
    """The methods of `LatentLikelihood`, for complete tables and scenarios that are points.

    On a table with few levels, a limit that does not converge is NaN, and the caller falls back to
    `LatentLikelihood`.
    """

    def __init__(
        self, outcomes: Outcomes, assumptions: Sequence[Assumptions], targets: Targets
    ) -> None:
        self._outcomes, self._targets = outcomes, targets
        self._level_count = outcomes.level_count
        self._error_rates = self._prevalence = None
        if not assumptions[0].validation_counts:
            self._error_rates = 1 - np.concatenate([each.accuracy for each in assumptions])[..., 0]
        self._assumptions = assumptions
        self._table_indices = np.arange(len(assumptions)).repeat(assumptions[0].scenario_count)
        if assumptions[0].error_rate and not assumptions[0].error_position:
            raise ValueError(
                f"error_rate in s is not available here for more than {MAX_DENSE_LEVELS} levels. "
                "Round the score, or give s as ranges of sensitivity and specificity."
            )
        if assumptions[0].prevalence:
            self._prevalence = np.array([each.prevalence for each in assumptions])[
                self._table_indices, 0
            ]

    def maximize(self, models: Array, counts: Array) -> LikelihoodMaximum:
        """Return the saturated fit, because this path does not constrain the observed table."""
        return LikelihoodMaximum(np.zeros(len(counts)), counts)

    def initialize(
        self, models: Array, counts: Array, indices: Array
    ) -> tuple[Linearization, Array]:
        """Return each row's linearisation at the observed counts, and its bound there."""
        observed = self._outcomes.counts[self._table_indices[models]]
        state = self._linearize(models, observed + _EMPTY_COUNT, indices)
        return state, state.value

    def approximate_root(self, index: int, maximum: float) -> float:
        """Return the first-order likelihood root, up to `maximum`, for a target above 0.

        It is from the first model's linearisation at its observed counts, with the
        pseudo-observation.
        """
        state, value = self.initialize(np.zeros(1, int), np.empty(0), np.array([index]))
        state.expected[0, state.slopes.argmin()] += PSEUDO_COUNT
        cutoff = np.array([maximum**2 / 2])
        half_deviance = _compute_tilted_counts(state.expected, state.slopes, cutoff, -value)[1]
        return float(np.sqrt(2 * abs(half_deviance[0])))

    def count_restrictions(self, models: Array, counts: Array, solution: Solution) -> Array:
        """Return 1 degree of freedom for each row: this path does not detect kinks."""
        return np.ones(len(models))

    def minimize(
        self,
        models: Array,
        counts: Array,
        indices: Array,
        stops: StoppingRule,
        start: tuple[Array, ...],
        tolerance: float,
    ) -> Solution:
        """Minimise each row's target, by tilting and linearising in turn, until its `stops`."""
        (cutoff, goal, floor), counts = stops, counts + _EMPTY_COUNT
        is_long = self._level_count > MAX_DENSE_LEVELS
        is_iterated = self._level_count <= _MAX_ITERATED_LEVELS
        state = Linearization(*(map(np.copy, start) if is_iterated else start))
        (value, half_deviance), expected = np.empty((2, len(models))), np.empty(counts.shape)
        rows = np.arange(len(models))
        for iteration in range(_MAX_ITERATIONS):
            current = select_rows(state, rows) if iteration else state
            tilted, half_deviance[rows] = _compute_tilted_counts(
                counts[rows], current.slopes, cutoff[rows], goal[rows] - current.value
            )
            value[rows], expected[rows] = current.value + np.vecdot(current.slopes, tilted), tilted
            if not is_iterated:
                break
            step = tilted - current.expected
            length = np.vecdot(step, step / (tilted + current.expected)) * 2
            scale = np.maximum(half_deviance[rows] / 2, 1)
            is_moving = length > (_LONG_STEP_TOLERANCE if is_long else 1) * tolerance * scale
            if not len(rows := rows[is_moving]) or iteration == _MAX_ITERATIONS - 1:
                break
            # Averaging, as in Frank and Wolfe's method, ends an oscillation between two pieces.
            weight = 1 / max(iteration - 1, 1) if is_long else 1
            moved = current.expected[is_moving] + weight * step[is_moving]
            updated = self._linearize(models[rows], moved, indices[rows])
            for field, new_values in zip(state, updated, strict=True):
                field[rows] = new_values
        value[value <= floor + TINY**0.25] = -np.inf
        if not is_long:
            value[rows] = value[~state.is_interior | (floor > _MAX_FLOOR)] = np.nan
        return Solution(
            state, value, half_deviance, expected, np.empty((len(models), 0)), value > -np.inf
        )

    def _linearize(self, models: Array, expected: Array, indices: Array) -> Linearization:
        """Return each row's lower bound on its target at the `expected` counts, with gradient."""
        cell_count = 2 * self._level_count
        exposures = self._outcomes.exposures[self._table_indices[models]]
        amounts = expected / exposures
        shares = amounts[:, :cell_count].reshape(len(models), 2, -1)
        totals = shares.sum(2)
        if self._error_rates is None:
            study = amounts[:, cell_count:].reshape(-1, 2, 2)
            errors = study[:, [0, 1], [1, 0]] / study.sum(2)
        else:
            errors = self._error_rates[models]
        (e0, e1), youden = errors.T, np.maximum(1 - errors.sum(1), SAFETY_MARGIN)
        if self._prevalence is None:
            rate, scale = totals[:, 1] / totals.sum(1), 1 / totals.sum(1, keepdims=True)
            prevalence = ((rate - e0) / youden).clip(
                SAFETY_MARGIN * rate, 1 - SAFETY_MARGIN * (1 - rate)
            )
            is_interior = (e0 < rate) & (rate < 1 - e1)
        else:
            prevalence, is_interior = self._prevalence[models], np.ones(len(models), bool)
            rate = e0 + prevalence * youden
            scale = np.column_stack([1 - rate, rate]) / totals
        shares = shares * scale[..., None]
        case_results = np.column_stack([e1, 1 - e1])
        cases, case_derivatives = prevalence[:, None] * case_results, case_results / youden[:, None]
        if self._assumptions[0].error_rate:
            cases, case_derivatives = self._locate_cases(models, rate)
            is_interior = np.ones(len(models), bool)
        value, slopes, case_slopes = self._compute_trimming_bound(shares, cases, indices)

        # The cases' masses depend on the reference's rate of positives, and on its error rates.
        means = np.vecdot(slopes, shares) / shares.sum(2)
        if self._prevalence is None:
            rate_slope = np.vecdot(case_slopes, case_derivatives) * is_interior
            slopes[:, 1] += rate_slope[:, None]
            slopes -= (np.vecdot(means, shares.sum(2)) + rate_slope * rate)[:, None, None]
        else:
            rate_slope = means[:, 0] - means[:, 1]
            slopes -= means[..., None]
        slopes = (slopes * scale[..., None]).reshape(len(models), -1)
        if self._error_rates is None:
            e0_slope = rate_slope * (prevalence - 1)
            e1_slope = prevalence * (rate_slope + case_slopes[:, 0] - case_slopes[:, 1])
            scaled_slopes = np.column_stack([e0_slope, e1_slope]) / study.sum(2)
            study_slopes = (1 - np.eye(2) - errors[..., None]) * scaled_slopes[..., None]
            slopes = np.hstack([slopes, study_slopes.reshape(-1, 4)])
        return Linearization(expected, value, slopes / exposures, is_interior)

    def _locate_cases(self, models: Array, rate: Array) -> tuple[Array, Array]:
        """Return P(y = 1, r) at each model's `error_position`, and its derivative in P(r = 1).

        `rate` has the shape (rows,), and both results (rows, 2).
        """
        rows = [self._assumptions[model] for model in models]
        accuracy = np.concatenate([each.accuracy for each in rows])
        error_set = ErrorRateSet(np.array([each.error_rate for each in rows]), accuracy)
        u, v = np.array([each.error_position for each in rows]).T
        step = _RATE_STEP * rate * (1 - rate)
        rates = np.clip([rate, rate + step], *error_set.compute_rate_range())
        prevalence, false_negatives = error_set.locate_point(rates, u, v)
        cases, shifted = np.stack([false_negatives, prevalence - false_negatives], -1).clip(0)
        return cases, (shifted - cases) / step[:, None]

    def _compute_trimming_bound(
        self, shares: Array, cases: Array, indices: Array
    ) -> tuple[Array, Array, Array]:
        """Return each target's lower bound, and its gradients in `shares` and in `cases`.

        `shares`, (rows, 2, levels), is P(r, level), and `cases`, (rows, 2), is P(y = 1, r). Cases
        are assigned to the levels where they increase the target least (Horowitz and Manski 1995).
        """
        totals, margin = shares.sum(2), shares.sum(1)

        def build_classes(case_shares: Array) -> Array:
            """Return P(y, level), of shape (rows, 2, levels), from P(y = 1, level)."""
            return np.stack([np.maximum(margin - case_shares, 0), case_shares], axis=1)

        spread = np.vecmat(np.minimum(cases / totals, 1), shares)
        order = self._targets.compute_case_costs(indices, build_classes(spread)).argsort()
        rows, positions = np.arange(len(order))[:, None], np.empty_like(order)
        positions[rows, order] = np.arange(self._level_count)
        ordered = reorder_levels(shares, order[:, None])
        unfilled = cases[..., None] - ordered.cumsum(2) + ordered  # on reaching each level
        case_shares = reorder_levels(unfilled.clip(0, ordered).sum(1), positions)
        value, gradients = self._targets.evaluate_classes(indices, build_classes(case_shares))
        costs = gradients[:, 1] - gradients[:, 0]
        # If a reference class has only cases, an additional row at any level is a case too.
        has_non_cases = cases < totals * (1 - EQUALITY_TOLERANCE)
        used_count = np.where(has_non_cases, (unfilled > 0).sum(2), self._level_count)
        marginal_costs = costs[rows, order[rows, (used_count - 1).clip(0)]]
        slopes = costs[:, None] - marginal_costs[..., None]
        slopes *= positions[:, None] < used_count[..., None]
        slopes += gradients[:, :1]
        return value, slopes, marginal_costs


def _compute_tilted_counts(
    counts: Array, slopes: Array, cutoff: Array, goal: Array
) -> tuple[Array, Array]:
    """Return the empirical-likelihood counts `counts` / (1 + t `slopes`), and each row's D / 2.

    Each row's t is the smallest at which D / 2 reaches `cutoff`, or the result's dot product with
    `slopes` falls to `goal`. Both are nearly powers of the odds of t / max t, so Newton's method is
    applied on the log scale.
    """
    steepest = np.maximum(-slopes.min(1, keepdims=True), TINY**0.25)
    slopes, goal_decrease = slopes / steepest, (np.vecdot(slopes, counts) - goal) / steepest[:, 0]
    weighted, is_solved = counts * slopes**2, goal_decrease <= 0
    goal_decrease, variance = (
        np.maximum(goal_decrease, TINY**0.25),
        weighted.sum(1) + TINY**0.25,
    )
    normal_tilt = np.minimum(np.sqrt(2 * cutoff / variance), goal_decrease / variance)
    log_odds = np.log(np.minimum(normal_tilt, 1) / np.maximum(1 - normal_tilt, 0.5) + TINY)
    for _ in range(_MAX_ROOT_STEPS):
        t = 1 / (1 + np.exp(-log_odds))
        tilts = t[:, None] * slopes
        factors = 1 / (1 + tilts)
        half_deviance = np.vecdot(counts, np.log1p(tilts) - tilts * factors) + TINY
        decrease = t * np.vecdot(weighted, factors) + TINY
        derivative = t * (1 - t) * np.vecdot(weighted, factors**2) + TINY
        elasticity = (t * derivative + TINY) / abs(half_deviance)  # of D in the odds
        step = np.minimum(
            np.log(cutoff / abs(half_deviance)) / elasticity,
            np.log(goal_decrease / decrease) * decrease / derivative,
        )
        step = ((log_odds + step.clip(-3, 3)).clip(max=25) - log_odds) * ~is_solved
        is_last = abs(step) < _ROOT_TOLERANCE
        # A row that has converged keeps its values, so that it does not depend on its batch.
        log_odds += step * ~is_last
        if is_last.all():
            break
    step *= is_last
    t = 1 / (1 + np.exp(-log_odds - step))
    return counts / (1 + t[:, None] * slopes), half_deviance * np.exp(elasticity * step)
