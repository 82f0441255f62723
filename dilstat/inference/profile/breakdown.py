"""The breakdown search: the reference accuracy at which a conclusion starts to hold."""

from collections.abc import Callable, Sequence

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN

# Whether each row of `dilator.BREAKDOWNS` varies the (specificity, sensitivity).
_IS_VARIED = np.array([[False, True], [True, False], [True, True]])


def find_breakdown_values(
    compute_margins: Callable[[Array], Array],
    assumed: Array,
    rate: float | None,
    grid_steps: tuple[int, ...] = (16, 8, 8),
) -> Array:
    """Return, for each row of BREAKDOWNS, the accuracy nearest `assumed` where a margin crosses 0.

    `compute_margins` maps ranges of (specificity, sensitivity), in shape (k, 2, 2), to k numbers
    that are positive where the conclusion holds. An accuracy that does not vary keeps its range in
    `assumed`. A margin need not rise with the accuracy, so the search goes down from `assumed` if
    the conclusion holds there, and otherwise up. The result is -inf or inf if it finds no crossing.
    `rate` is the reference's rate of positives, or None in a case-control sample. Each round
    divides the bracket into the next of `grid_steps`, and the last bracket is interpolated.
    """
    lowest = get_lowest_accuracies(assumed, rate)
    start = np.maximum(np.where(_IS_VARIED, assumed[:, 0], 1).min(1), lowest)

    def evaluate_paths(paths: Array, values: Array) -> Array:
        """Return the margins at accuracies `values`, (paths, points), on these BREAKDOWNS rows."""
        ranges = np.where(_IS_VARIED[paths, None, :, None], values[..., None, None], assumed)
        margins = compute_margins(ranges.reshape(-1, 2, 2)).reshape(values.shape)
        return np.nan_to_num(margins, nan=-1, posinf=1, neginf=-1)

    return find_crossings(evaluate_paths, start, lowest, grid_steps)


def find_error_rate_breakdown(
    compute_margins: Callable[[list[Reference]], Array],
    s: Reference,
    grid_steps: tuple[int, ...] = (16, 8, 8),
) -> Array:
    """Return `find_error_rate_breakdowns` for the one reference `s`, in shape (1,)."""
    return find_error_rate_breakdowns(lambda _, trials: compute_margins(trials), [s], grid_steps)


def find_error_rate_breakdowns(
    compute_margins: Callable[[Array, list[Reference]], Array],
    references: Sequence[Reference],
    grid_steps: tuple[int, ...] = (16, 8, 8),
) -> Array:
    """Return, for each of `references`, the error rate below which its margin is positive.

    `compute_margins` takes k indices into `references`, and those references at trial error rates.
    Their ranges stay as they are. The result is 0 if no error rate is low enough, and NaN if every
    one is. A margin of NaN, at an error rate too low to fit the data, is no crossing.
    """
    minima = 1 - np.array([max(map(max, s.vertices)) for s in references]) + 2 * SAFETY_MARGIN
    start = 1 - np.array([s.error_rate for s in references], float) ** 0.5

    def evaluate_path(paths: Array, values: Array) -> Array:
        """Return the margins at `values` of 1 - sqrt(error rate), which resolves low rates."""
        error_rates = np.maximum((1 - values) ** 2, minima[paths, None]).ravel().tolist()
        indices = paths.repeat(values.shape[1])
        pairs = zip(indices, error_rates, strict=True)
        trials = [references[index]._replace_error_rate(rate) for index, rate in pairs]
        margins = compute_margins(indices, trials).reshape(values.shape)
        margins = np.where(np.isnan(margins), np.where(values > start[paths, None], -1, 1), margins)
        return np.nan_to_num(margins, posinf=1, neginf=-1)

    crossing = find_crossings(evaluate_path, start, np.zeros(len(start)), grid_steps)
    return np.where(crossing == -np.inf, np.nan, (1 - np.minimum(crossing, 1)) ** 2)


def find_crossings(
    evaluate_paths: Callable[[Array, Array], Array],
    start: Array,
    lowest: Array,
    grid_steps: tuple[int, ...],
) -> Array:
    """Return, by path, the value nearest `start` in [`lowest`, 1] at which a margin crosses 0.

    `evaluate_paths` maps the paths' indices, and values of shape (paths, points), to margins. The
    search goes down where the margin is positive at `start`, and otherwise up, to -inf or inf if it
    finds no crossing.
    """
    paths = np.arange(len(start))
    near_margins = evaluate_paths(paths, start[:, None])[:, 0]
    holds_at_start = near_margins > 0
    crossings = np.where(holds_at_start, -np.inf, np.inf)
    near, far, far_margins = start, np.where(holds_at_start, lowest, 1.0), None
    with create_progress_bar("Searching", len(start) * sum(grid_steps), None) as bar:
        for steps in grid_steps:
            values = np.linspace(near, far, steps + 1, axis=1)
            if far_margins is None:
                margins = np.column_stack([near_margins, evaluate_paths(paths, values[:, 1:])])
            else:
                margins = _evaluate_brackets(
                    evaluate_paths, paths, values, near_margins, far_margins
                )
            has_crossed = (margins > 0) != holds_at_start[paths, None]
            if not len(rows := np.flatnonzero(has_crossed.any(1))):
                break
            paths, after = paths[rows], has_crossed[rows].argmax(1)
            near, far = values[rows, after - 1], values[rows, after]
            near_margins, far_margins = margins[rows, after - 1], margins[rows, after]
            crossings[paths] = near + (far - near) * near_margins / (near_margins - far_margins)
            bar.update(len(start) * steps)
    return crossings


def _evaluate_brackets(
    evaluate_paths: Callable[[Array, Array], Array],
    paths: Array,
    values: Array,
    near_margins: Array,
    far_margins: Array,
) -> Array:
    """Return the margins on grids `values`, (paths, points), whose end margins differ in sign.

    The three points nearest the secant's root are evaluated first. If they locate the crossing, the
    other points take the margin of their own end.
    """
    rows, steps = np.arange(len(paths)), values.shape[1] - 1
    centres = np.rint(steps * near_margins / (near_margins - far_margins))[:, None]
    centres = centres.astype(int).clip(1 + (steps > 4), steps - 1 - (steps > 4))
    margins = np.where(np.arange(steps + 1) < centres, near_margins[:, None], far_margins[:, None])
    if steps > 4:
        window = rows[:, None], centres + np.arange(-1, 2)
        margins[window] = evaluate_paths(paths, values[window])
        is_known = np.tile(np.arange(steps + 1) % steps == 0, (len(rows), 1))
        is_known[window] = True
        after = ((margins > 0) != (margins[:, :1] > 0)).argmax(1)
        rows = rows[~(is_known[rows, after - 1] & is_known[rows, after])]
    if len(rows):
        margins[rows, 1:-1] = evaluate_paths(paths[rows], values[rows, 1:-1])
    return margins


def get_lowest_accuracies(assumed: Array, rate: float | None) -> Array:
    """Return, for each row of BREAKDOWNS, the lowest valid value of the accuracy that varies.

    That is the lowest with sensitivity + specificity > 1 and a prevalence in (0, 1). The arguments
    are as in `find_breakdown_values`.
    """
    lowest = np.append(1 - assumed[:, 0], 0.5)
    if rate is not None:
        lowest = np.maximum(lowest, [rate, 1 - rate, max(rate, 1 - rate)])
    return np.asarray(np.minimum(lowest + FLOAT32_TOLERANCE, 1))
