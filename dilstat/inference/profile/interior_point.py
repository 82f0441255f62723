"""A primal-dual interior-point method for a batch of small profile-likelihood problems.

Each problem minimises  D(x) / 2 + t f(x) - mu (sum of the logarithms of its inequalities)  over
latent tables x, where D is the deviance and f the target. The barrier weight mu falls to a
tolerance. The multiplier t is reset at each step so that D reaches a cutoff, or f a goal. A step d
moves x to x (1 + d), so every derivative is relative and a cell of any size keeps its digits.
SciPy's constrained solvers take one problem a call, and stop at wrong points if a cell is empty.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.odds_ratio import LogOddsConstraints
from dilstat.identification.latent import evaluate_targets
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SUM_TOLERANCE, TINY

START_BARRIER = 0.1
MAX_ITERATIONS = 100
_BARRIER_RATE = 0.03  # the factor on mu after a nearly full step
_MIN_SLACK_RATIO = 0.005  # the minimum factor on an inequality's slack or multiplier in one step
_MIN_RATE_RATIO = 0.2  # the same, on the rate of an outcome that has a count
_MAX_GROWTH = 30.0  # of t in one step
# f is at its minimum if the remaining relative gain, and t over the required t, are below this.
_SATURATION_TOLERANCE = 1e-6
_PROBE_STEP = 1e-3  # the step in the prevalence's log odds from which f's curvature is found
_UNDAMPED_ITERATIONS = 10
_MAX_SHORTFALL = 0.5  # t does not grow while x exceeds a limit on a log odds ratio by more
_MAX_CORRECTION_DEVIANCE = 1.0  # see `_correct_step`


class ProblemLayout(NamedTuple):
    """The structure that all problems of a batch share."""

    blocks: Array  # (outcomes,): the multinomial of each, from 0
    inequality_count: int  # besides x >= 0
    log_equalities: Array  # as in `Constraints`
    truth: Array  # (cells,): y
    log_odds: LogOddsConstraints | None = None  # their slacks follow the linear inequalities'


class ProblemBatch(NamedTuple):
    """The data of each problem. Every array has one row per problem."""

    # (problems, rows, cells): the outcomes' exposed cells, the blocks' totals of those, the
    # inequalities, and the equalities
    forms: Array
    counts: Array  # (problems, outcomes)
    matrices: Array  # as in `Targets`; if there are none, D itself is minimised
    cutoff: Array  # D / 2 at the solution, unless f reaches `goal` or `floor` first
    goal: Array  # the value of f whose deviance is required; -inf for a confidence limit
    floor: Array  # a value of f that counts as its minimum over all latent tables


class Iterate(NamedTuple):
    """The solver's state, from which a nearby problem can start."""

    x: Array  # (problems, cells): the latent table
    products: Array  # (problems, cells + inequalities): each slack times its multiplier
    multiplier: Array  # t; 0 before the first step
    barrier: Array  # mu
    log_slacks: Array  # of `ProblemLayout.log_odds`: positive even while x violates a limit


class Solution(NamedTuple):
    """The solved problems. Every array has one row per problem."""

    state: tuple[Array, ...]  # an `Iterate`, or the fast path's state: a warm start
    value: Array  # of f; -inf at the floor, or if the steps neither converge nor meet the cutoff
    half_deviance: Array
    expected: Array  # (problems, outcomes): the fitted counts
    is_active: Array  # (problems, cells + inequalities): whether each holds with equality
    is_binding: Array  # False where f reaches its minimum before D reaches the cutoff


class _NewtonStep(NamedTuple):
    """The solution of Newton's system at one iterate, and the function values there."""

    expected: Array  # (problems, outcomes): the fitted counts
    half_deviance: Array
    value: Array  # of f
    gradient: Array  # of f
    # (3, problems, outcomes + cells + inequalities): their relative changes in a step are
    # changes[0] + mu changes[1] + t changes[2]
    changes: Array
    value_changes: Array  # (3, problems): the same for f, to first order


def build_initial_iterate(layout: ProblemLayout, x: Array, barrier: Array) -> Iterate:
    """Return an iterate at the latent tables `x`, with each slack times multiplier at `barrier`."""
    log_slacks = layout.log_odds.compute_slacks(x) if layout.log_odds else np.empty((len(x), 0))
    slack_count = x.shape[1] + layout.inequality_count + log_slacks.shape[1]
    products = barrier[:, None].repeat(slack_count, axis=1)
    return Iterate(x, products, np.zeros(len(x)), barrier, log_slacks)


def solve_problems(
    layout: ProblemLayout, problems: ProblemBatch, iterate: Iterate, tolerance: float
) -> Solution:
    """Solve each problem from `iterate`, until mu and the error in D / 2 are near `tolerance`."""
    outcome_count, (problem_count, cell_count) = len(layout.blocks), iterate.x.shape
    slacks, has_target = slice(outcome_count, None), bool(problems.matrices.size)
    rows, finished, all_problems = np.arange(problem_count), [], problems
    system = _NewtonSystem(layout, problems, iterate.products.shape[1])
    min_changes = np.full((problem_count, system.term_count), _MIN_SLACK_RATIO - 1)
    min_changes[:, :outcome_count][problems.counts > START_BARRIER] = _MIN_RATE_RATIO - 1
    last_change, damping = min_changes, np.ones(problem_count)
    best_values, last_values, last_deviances = np.full((3, problem_count), np.inf)
    x, products, t, mu, log_slacks = iterate
    for iteration in range(MAX_ITERATIONS):
        # 1. The relative change of each rate and slack in a full Newton step.
        weights = np.concatenate([problems.counts, products], axis=1)
        step = system.solve(problems, x, weights, t, log_slacks)
        shortfall = -layout.log_odds.compute_slacks(x).min(1) if layout.log_odds else 0.0
        column_mu, duality_gap = mu[:, None], products.max(1)
        centring = column_mu * step.changes[1]
        change = step.changes[0] + centring
        if has_target:
            if not iteration:
                t = np.where(t > 0, t, 1 / (abs(step.gradient).sum(1) + SUM_TOLERANCE))
            excess = step.half_deviance - problems.cutoff
            required_t = _compute_required_multiplier(problems, step, change, excess, mu)
            # Far above the cutoff, or far outside a limit on a log odds ratio, the models are poor,
            # and a greater t would drive x to the boundary.
            is_far = (excess > problems.cutoff + 2) | (shortfall > _MAX_SHORTFALL)
            np.minimum(required_t, t, out=required_t, where=is_far)
            growth = _MAX_GROWTH**damping
            t = np.minimum(np.maximum(required_t, t / growth), t * growth)
            change += t[:, None] * step.changes[2]
        weighted_change = weights * change
        decrement = np.vecdot(weighted_change, change)
        length = 1 / (change / min_changes).max(1, initial=1)

        # 2. The stopping rules.
        is_stationary = (np.maximum(decrement / 8, duality_gap) < 3 * tolerance) & (length == 1)
        if has_target:
            is_feasible, precision = excess <= 0, _SATURATION_TOLERANCE * abs(step.value)
            if t.max() * _SATURATION_TOLERANCE > 1:
                # Where rounding error dominates required_t, the remaining gain is under cutoff / t.
                is_constant = is_feasible & (abs(step.value - last_values) < precision)
                is_constant &= problems.cutoff < t * _SATURATION_TOLERANCE**0.5 * precision
                required_t[is_constant] = np.inf
            is_binding, is_at_floor = required_t <= t, is_feasible & (step.value <= problems.floor)
            is_saturated = (required_t * _SATURATION_TOLERANCE > t) & (duality_gap < t * precision)
            is_done = is_at_floor | is_saturated | (is_binding & is_stationary)
            # x can be stationary above the cutoff while an excessive t is still decreasing.
            is_done &= is_feasible | (excess > t) | (required_t * _MAX_GROWTH > t)
            if iteration >= _UNDAMPED_ITERATIONS:
                excess = np.maximum(excess, 0)
                violation = abs(np.log(x) @ layout.log_equalities.T).sum(1) + excess + shortfall
                values = np.where(violation < START_BARRIER, step.value + excess / t, np.inf)
                best_values[rows] = np.minimum(best_values[rows], values)
        else:
            is_done = is_stationary | (step.half_deviance < tolerance)
            is_binding, is_at_floor = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        if layout.log_odds:
            is_done &= shortfall < tolerance
        if iteration == MAX_ITERATIONS - 1:
            # A limit that has not converged takes its best value so far within the cutoff.
            has_best = ~is_done & np.isfinite(best_values[rows]) & np.isneginf(problems.goal)
            step = step._replace(
                value=np.where(has_best, best_values[rows], step.value),
                half_deviance=np.where(has_best, problems.cutoff, step.half_deviance),
            )
            is_at_floor, is_done = is_at_floor | ~(is_done | has_best), np.ones(len(rows), bool)

        # 3. The next iterate.
        mu = np.maximum(mu * np.where(length > 0.5, _BARRIER_RATE, 1 - length), tolerance)
        if iteration >= _UNDAMPED_ITERATIONS:  # f's curvature can make the steps oscillate
            is_oscillating = np.vecdot(weighted_change, last_change) < -decrement / 2
            # A cycle between two constraints is visible only as a rise in D / 2 + t f. That must
            # rise, however, while x returns inside a limit on a log odds ratio.
            rise = step.half_deviance - last_deviances + t * (step.value - last_values)
            is_oscillating |= (rise > cell_count * duality_gap) & (shortfall < tolerance)
            damping = np.where(is_oscillating, damping / 2, np.minimum(1.5 * damping, 1))
            length *= damping
        ratios = 1 + length[:, None] * change[:, slacks]
        products = np.maximum(column_mu - weighted_change[:, slacks], _MIN_SLACK_RATIO * products)
        products = np.maximum(products * ratios, column_mu / 10)
        x = x * ratios[:, :cell_count]
        if layout.log_odds:
            min_slacks = log_slacks * np.minimum(ratios[:, -log_slacks.shape[1] :], 1)
            x, log_slacks = _correct_step(layout.log_odds, x, min_slacks, problems.counts)
        last_change, last_values, last_deviances = change, step.value, step.half_deviance

        # 4. Remove the solved problems from the batch.
        if solved_count := np.count_nonzero(is_done):
            state = x, products, t, mu, log_slacks
            results = rows, *state, *step[:3], change - centring, is_binding, is_at_floor
            if solved_count == len(rows):
                break
            finished.append(_take_rows(results, is_done.nonzero()[0]))
            unsolved = (~is_done).nonzero()[0]
            problems = ProblemBatch(*_take_rows(problems, unsolved))
            system.keep_rows(unsolved)
            x, products, t, mu, log_slacks = _take_rows(state, unsolved)
            rows, damping, min_changes, last_change, last_values, last_deviances = _take_rows(
                (rows, damping, min_changes, last_change, last_values, last_deviances), unsolved
            )
    fields = list(results[1:])
    if finished:
        rows, *fields = map(np.concatenate, zip(*finished, results, strict=True))
        fields = _take_rows(fields, rows.argsort())
    return _build_solution(all_problems, *fields)


def _take_rows(arrays: Iterable[Array], rows: Array) -> list[Array]:
    """Return each of `arrays` at these `rows` of its first axis."""
    return [array.take(rows, 0) for array in arrays]


def _correct_step(
    constraints: LogOddsConstraints, x: Array, min_slacks: Array, counts: Array
) -> tuple[Array, Array]:
    """Return the next x and `Iterate.log_slacks`, which are at least `min_slacks`.

    A constraint's curvature can take a step outside it. x is moved back if that changes the
    deviance little. Otherwise the next Newton step, which allows for the deviance, does so.
    """
    corrected = constraints.move_inside(x, min_slacks)
    deviance = counts.sum(1) * ((corrected - x) ** 2 / x).sum(1)
    x = np.where(deviance[:, None] < _MAX_CORRECTION_DEVIANCE, corrected, x)
    return x, np.maximum(constraints.compute_slacks(x), min_slacks)


def _build_solution(problems: ProblemBatch, *fields: Array) -> Solution:
    """Return the `Solution` from the last iteration, corrected for the barrier's bias.

    `fields` has the five arrays of the `Iterate`, then the fitted counts, D / 2, f, the Newton step
    to mu = 0, and the masks of problems whose cutoff is binding and whose f is at its floor.
    """
    iterate, outcome_count = Iterate(*fields[:5]), problems.counts.shape[1]
    expected, half_deviance, value, affine_step, is_binding, is_at_floor = fields[5:]
    # Newton's step to mu = 0 removes all of an active inequality's slack (Tapia's indicator). It
    # also removes the barrier's bias from the fitted counts.
    rate_steps, slack_steps = affine_step[:, :outcome_count], affine_step[:, outcome_count:]
    is_active, is_binding = slack_steps < -0.5, is_binding & ~is_at_floor
    expected = expected * np.maximum(1 + rate_steps * is_binding[:, None], _MIN_RATE_RATIO)
    half_deviance = half_deviance - iterate.barrier * is_active.sum(1)
    if problems.matrices.size:
        # Along the solutions d(D / 2) = -t df, which removes the remaining error to first order.
        t = iterate.multiplier
        shift = np.maximum((half_deviance - problems.cutoff) / t, problems.goal - value)
        shift *= is_binding
        value = np.where(is_at_floor, -np.inf, value + shift)
        half_deviance -= t * shift
    return Solution(iterate, value, half_deviance, expected, is_active, is_binding)


def compute_rates(layout: ProblemLayout, forms: Array, x: Array) -> Array:
    """Return each outcome's probability within its block, in shape (problems, outcomes)."""
    sums, outcome_count = np.matvec(forms, x), len(layout.blocks)
    return np.asarray(sums[:, :outcome_count] / sums[:, outcome_count + layout.blocks])


class _NewtonSystem:
    """Newton's linear systems for a batch of problems, with the arrays that its iterations share.

    The Hessian is the Gauss-Newton one, T' W T. The rows of T, the terms, are the gradients of the
    logarithms of the outcomes' rates, the cells and the slacks, then those of the prevalence's log
    odds and of f. The weight of the prevalence is f's curvature along it, from a finite difference.
    The system's other rows are the linear equalities, those in logarithms, and one that fixes the
    scale of x. Its right-hand sides are for the likelihood, the barrier, f, and the prevalence.
    """

    def __init__(self, layout: ProblemLayout, problems: ProblemBatch, slack_count: int) -> None:
        from scipy.special import kl_div

        blocks, (problem_count, form_count, cell_count) = layout.blocks, problems.forms.shape
        outcome_count, self._layout, self._kl_div = len(blocks), layout, kl_div
        self.term_count = outcome_count + slack_count
        first_inequality = outcome_count + int(blocks[-1]) + 1
        first_equality = first_inequality + layout.inequality_count
        self._totals = (
            outcome_count + blocks if blocks[-1] else slice(outcome_count, outcome_count + 1)
        )
        self._inequalities = slice(first_inequality, first_equality)
        self._equalities = slice(first_equality, form_count)
        self._equality_rows = slice(cell_count, cell_count + form_count - first_equality)
        self._log_rows = slice(self._equality_rows.stop, -1)
        self._classes = np.array([layout.truth, 1 - layout.truth]).T
        self._signed_classes = np.array([layout.truth, layout.truth - 1])

        self._block_sizes = problems.counts @ (blocks[:, None] == blocks)
        # An equality, or a slack within rounding error of 0, is scaled by the size of its terms.
        self._min_divisors = abs(problems.forms)
        self._min_divisors[:, :first_equality] *= EQUALITY_TOLERANCE
        # The step that moves the prevalence by _PROBE_STEP at least cost.
        self._probe = np.zeros((problem_count, cell_count))

        size = self._equality_rows.stop + len(layout.log_equalities) + 1
        self._matrix = np.zeros((problem_count, size, size))
        self._matrix[:, self._log_rows, :cell_count] = layout.log_equalities
        self._rhs = np.zeros((problem_count, 4, size))
        self._terms = np.zeros((problem_count, self.term_count + 2, cell_count))
        self._terms[:, outcome_count : outcome_count + cell_count] = np.eye(cell_count)
        # The right-hand sides' coefficients on the terms, and the terms' weights in the Hessian.
        self._coefficients = np.zeros((problem_count, 5, self.term_count + 2))
        self._coefficients[:, 1, outcome_count:-2] = self._coefficients[:, 3, -2] = 1
        self._coefficients[:, 2, -1] = -1

    def keep_rows(self, rows: Array) -> None:
        """Reduce the batch to the problems at `rows`."""
        self._block_sizes, self._min_divisors, self._probe = _take_rows(
            (self._block_sizes, self._min_divisors, self._probe), rows
        )
        self._matrix, self._rhs, self._terms, self._coefficients = (
            array[: len(rows)]
            for array in (self._matrix, self._rhs, self._terms, self._coefficients)
        )

    def solve(
        self, problems: ProblemBatch, x: Array, weights: Array, t: Array, log_slacks: Array
    ) -> _NewtonStep:
        """Return D / 2 and f at `x`, and Newton's step as a linear function of mu and t.

        `weights` has the outcomes' counts and then `Iterate.products`.
        """
        layout, (forms, counts, matrices, *_) = self._layout, problems
        matrix, rhs, terms, coefficients = self._matrix, self._rhs, self._terms, self._coefficients
        (problem_count, cell_count), outcome_count = x.shape, counts.shape[1]
        outcomes, cells = slice(outcome_count), slice(cell_count)

        sums = np.matvec(forms, x)
        divisors = np.maximum(sums, np.matvec(self._min_divisors, x) + TINY)
        scaled = forms * x[:, None]
        scaled /= divisors[:, :, None]
        expected = self._block_sizes * sums[:, outcomes] / sums[:, self._totals]
        np.subtract(scaled[:, outcomes], scaled[:, self._totals], out=terms[:, outcomes])
        np.subtract(counts, expected, out=coefficients[:, 0, outcomes])
        coefficients[:, 4, :-2] = weights
        first_log = outcome_count + cell_count + layout.inequality_count
        if layout.inequality_count:
            terms[:, outcome_count + cell_count : first_log] = scaled[:, self._inequalities]
        if layout.log_odds:
            # A slack's step includes its distance from the slack of x.
            logs = slice(first_log, self.term_count)
            terms[:, logs] = layout.log_odds.gradients / log_slacks[..., None]
            residuals = layout.log_odds.compute_slacks(x) / log_slacks - 1
            coefficients[:, 0, logs] = -weights[:, logs] * residuals
        value = t
        if matrices.size:
            np.multiply(x, 1 / (x @ self._classes) @ self._signed_classes, out=terms[:, -2])
            points = x[:, None].repeat(2, axis=1)
            points[:, 1] += x * self._probe
            values, gradients = evaluate_targets(matrices, points)
            value, gradient = values[:, 0], np.multiply(gradients[:, 0], x, out=terms[:, -1])
            curvature = values[:, 1] - value - np.vecdot(gradient, self._probe)
            coefficients[:, 4, -2] = np.maximum(curvature, 0) * t * (2 / _PROBE_STEP**2)

        np.matmul((terms * coefficients[:, 4, :, None]).mT, terms, out=matrix[:, cells, cells])
        np.matmul(coefficients[:, :4], terms, out=rhs[:, :, cells])
        diagonal = matrix.reshape(problem_count, -1)[:, :: matrix.shape[1] + 1][:, cells]
        if layout.log_odds:  # the convex part of these constraints' curvature
            diagonal += np.maximum(np.vecmat(weights[:, logs], terms[:, logs]), 0)
        diagonal *= 1 + SUM_TOLERANCE
        if self._equalities.start < self._equalities.stop:
            matrix[:, self._equality_rows, cells] = scaled[:, self._equalities]
            rhs[:, 0, self._equality_rows] = (-sums / divisors)[:, self._equalities]
        if len(layout.log_equalities):
            rhs[:, 0, self._log_rows] = -np.log(x) @ layout.log_equalities.T
        matrix[:, -1, cells] = scaled[:, outcome_count]
        matrix[:, cells, cell_count:] = matrix[:, cell_count:, cells].mT

        steps = np.linalg.solve(matrix, rhs.mT)[:, cells]
        changes = (steps.mT @ terms.mT).swapaxes(0, 1)
        if matrices.size:
            response = changes[3, :, -2, None]
            scale = _PROBE_STEP * response / (response * response + SUM_TOLERANCE**2)
            self._probe = steps[..., 3] * scale
        if layout.log_odds:
            changes[0, :, logs] += residuals
        half_deviance = self._kl_div(counts, expected).sum(1)
        return _NewtonStep(
            expected, half_deviance, value, terms[:, -1], changes[:3, :, :-2], changes[:3, :, -1]
        )


def _compute_required_multiplier(
    problems: ProblemBatch, step: _NewtonStep, base: Array, excess: Array, mu: Array
) -> Array:
    """Return the Lagrange multiplier t that each problem's own moves toward.

    After the step `base` + t `step.changes[2]`, a quadratic model of D reaches the cutoff or a
    linear model of f reaches the goal. `excess` is D / 2 less the cutoff.
    """
    counts, outcomes = problems.counts, slice(problems.counts.shape[1])
    base_change, change_per_t = base[:, outcomes], step.changes[2, :, outcomes]
    curvature = counts * base_change
    slope = curvature + (step.expected - counts)
    a = np.vecdot(counts * change_per_t, change_per_t) + TINY**0.5
    b = np.vecdot(slope, change_per_t)
    c = 2 * excess + np.vecdot(slope + slope - curvature, base_change)
    discriminant = b * b - a * c
    # If no t reaches the cutoff, t must fall: along the solutions D rises with it.
    to_cutoff = (np.sqrt(abs(discriminant)) - b) / a * (discriminant >= 0)
    constant, per_mu, per_t = step.value_changes
    to_goal = (step.value - problems.goal + constant + mu * per_mu) / np.maximum(-per_t, TINY**0.5)
    return np.asarray(np.minimum(to_cutoff, to_goal))
