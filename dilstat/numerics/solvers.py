"""Root finders and minimisers for a batch of small, independent problems.

SciPy's solvers take one problem per call or need a millisecond of setup, which is longer than a
whole fit. Here no problem's solution depends on the others in its batch. `minimize_on_grid` and
`find_first_root` run a fixed number of iterations; the others raise if they do not converge.
"""

from collections.abc import Callable

import numpy as np

from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import TINY

# Maps points of shape (problems, points, unknowns) to their values and gradients, one row a point.
Objective = Callable[[Array], tuple[Array, Array]]

MAX_ITERATIONS = 200
_MIN_SECANT_SLOPE = 0.3  # a flatter secant is noise, and would overshoot
_THREE_POINTS = np.arange(3)[:, None]
_DIFFERENCE_STEP = 1e-5  # of the finite differences for the Hessian
_MIN_CURVATURE = 1e-4
_MAX_NEWTON_STEP = 1.5


def minimize_on_grid(
    function: Callable[[Array], Array], lower: Array, upper: Array, rounds: int = 3, steps: int = 32
) -> Array:
    """Return each problem's minimiser in [`lower`, `upper`], in shape (problems,).

    `function` maps shape (problems, points) to the same shape. Each round evaluates a grid of
    `steps` intervals and keeps the two around its minimum. Parabolic interpolation ends the search.
    """
    grid, step = np.arange(steps + 1.0), (upper - lower) / 2
    for _ in range(rounds):
        step = step * (2 / steps)
        values = function(lower[:, None] + step[:, None] * grid)
        left_index = np.minimum(np.maximum(values.argmin(1) - 1, 0), steps - 2)
        lower = lower + left_index * step
    left, middle, right = values[np.arange(len(lower)), left_index + _THREE_POINTS]
    decrease = left - right
    shift = decrease / np.maximum(2 * (left + right) - 4 * middle, TINY + abs(decrease))
    return np.asarray(lower + (1 + shift) * step)


def find_first_root(function: Callable[[Array], Array], grid: Array, iterations: int) -> Array:
    """Return where each problem first becomes positive, by Anderson-Bjorck false position.

    `grid` has shape (points, problems), increases along its first axis, and gives the initial
    bracket. `function` is elementwise, with the problems on its last axis. A problem that is
    positive at its first grid point gets that point, and one that is never positive gets its last.
    """
    grid, values = grid.T, function(grid).T
    rows, is_positive = np.arange(len(grid)), values > 0
    after = np.where(is_positive.any(1), is_positive.argmax(1), grid.shape[1] - 1)
    before = np.where(is_positive[rows, after], np.maximum(after - 1, 0), after)
    retained, latest = grid[rows, before], grid[rows, after]
    retained_value, latest_value = values[rows, before], values[rows, after]
    for iteration in range(iterations + 1):
        change = latest_value - retained_value
        x = latest - (latest - retained) * latest_value / (change + (change == 0))
        if iteration == iterations:
            break
        value = function(x)
        has_crossed = (value > 0) != (latest_value > 0)
        # Scaling down the value at a retained endpoint keeps the convergence superlinear.
        scale = 1 - value / (latest_value + (latest_value == 0))
        scaled_value = retained_value * np.where(scale > 0, scale, 0.5)
        retained = np.where(has_crossed, latest, retained)
        retained_value = np.where(has_crossed, latest_value, scaled_value)
        latest, latest_value = x, value
    return np.asarray(x)


def solve_increasing(
    function: Callable[[Array, Array], Array],
    start: Array,
    tolerance: float,
    resolution: float,
    max_root: Array | float = np.inf,
) -> Array:
    """Return roots in [0, `max_root`] of increasing functions whose slope is near 1.

    The method is the secant's, safeguarded by bisection. `function(x, is_active)` may skip the
    inactive problems. A problem converges one step after its value is within `tolerance` of 0, or
    when its bracket is narrower than `resolution`.
    """
    x = roots = np.minimum(start, max_root)
    is_active = np.ones(len(x), dtype=bool)
    lower: Numbers = -1.0
    upper: Numbers = np.inf
    value = function(x, is_active)
    step, threshold = value, tolerance / 4  # stricter until a slope has been measured
    for _ in range(MAX_ITERATIONS):
        is_below = value < 0
        lower, upper = np.where(is_below, x, lower), np.where(is_below, upper, x)
        next_x = np.minimum(np.maximum(x - step, 0), max_root)
        if (is_outside := (next_x < lower) | (next_x > upper)).any():
            next_x = np.where(is_outside, (lower + upper) / 2, next_x)
        roots, change = np.where(is_active, next_x, roots), next_x - x
        is_wide = upper - lower >= resolution
        is_active = is_active & (abs(value) >= threshold) & is_wide & (change != 0)
        if not is_active.any():
            return np.asarray(roots)
        x, previous_value, value = next_x, value, function(next_x, is_active)
        slope = (value - previous_value) / (change + (change == 0))
        step, threshold = value / np.maximum(slope, _MIN_SECANT_SLOPE), tolerance
    raise build_convergence_error("a root")


def minimize_newton(
    objective: Objective, start: Array, is_free: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return the minimisers (problems, unknowns) and minima (problems,), by damped Newton steps.

    Only the unknowns where `is_free` is true vary. A problem converges when its predicted decrease
    is at most `tolerance`. A step that does not descend is retried at a third of its length.
    """
    points = start.copy()
    values, steps, decreases = _compute_newton_steps(objective, points, is_free)
    for _ in range(MAX_ITERATIONS):
        if not len(rows := np.flatnonzero(decreases > tolerance)):
            return points, values
        trial = points[rows] + steps[rows]
        value, step, decrease = _compute_newton_steps(objective, trial, is_free[rows])
        is_better = value < values[rows]
        accepted, rejected = rows[is_better], rows[~is_better]
        points[accepted], values[accepted] = trial[is_better], value[is_better]
        steps[accepted], decreases[accepted] = step[is_better], decrease[is_better]
        steps[rejected], decreases[rejected] = steps[rejected] / 3, decreases[rejected] / 3
    raise build_convergence_error("a minimum")


def _compute_newton_steps(
    objective: Objective, points: Array, is_free: Array
) -> tuple[Array, Array, Array]:
    """Return the objective's values at `points`, the Newton steps, and their predicted decreases.

    `points` and the steps have shape (problems, unknowns). The Hessian is a forward difference of
    the gradient.
    """
    problem_count, size = points.shape
    values, gradients = objective(points[:, None] + _DIFFERENCE_STEP * np.eye(size + 1, size, -1))
    gradients = gradients.reshape(problem_count, size + 1, size) * is_free[:, None]
    gradient = gradients[:, 0]
    hessian = (gradients[:, 1:] - gradient[:, None]) * is_free[:, :, None] / _DIFFERENCE_STEP
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.mT) / 2)
    slopes = np.einsum("nij,ni->nj", eigenvectors, gradient)
    # Absolute eigenvalues give a descent direction at a saddle point too.
    components = -slopes / np.maximum(abs(eigenvalues), _MIN_CURVATURE)
    components = components.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    steps = np.einsum("nij,nj->ni", eigenvectors, components) * is_free
    return values[:: size + 1], steps, -(slopes * components).sum(1) / 2


def build_convergence_error(target: str) -> RuntimeError:
    """Return the error for a search for `target` that used up MAX_ITERATIONS."""
    return RuntimeError(
        f"The search for {target} did not converge in {MAX_ITERATIONS} iterations. This is a bug "
        "in dilstat: please report it, with the table and the assumptions."
    )
