"""Bounds on a macro average of recall or F1, when a limited mass of reference labels is wrong.

Relabelling moves mass within a row (prediction) of the confusion matrix. For a bound, each class
has a mass `removed` from it and a mass `added` to it. The lower bound removes true positives and
adds false negatives. The upper bound removes false negatives and adds true positives.

The signed measure is convex in `removed` and concave in `added`. So over a range of `removed` it is
below the concave envelope of its two end curves, and each curve is below its tangents. A linear
programme maximises that relaxation, and branch and bound splits the ranges. Every step gives a
valid bound, so stopping early can only leave the bound too wide.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import count, starmap
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN

# A class's measure is (1 + w) tp / (tp + fn + w predicted), with this weight w.
PREDICTION_WEIGHTS = {"balanced_accuracy": 0.0, "macro_f1": 1.0}
GAP_TOLERANCE = 5e-4  # the search ends when the bound is this close to an attained value
_SPLIT_BUDGET = 400  # the search ends after this many splits, over the squared number of classes
_MAX_SCALED_BUDGET = 1000
_MIN_TANGENTS, _MAX_TANGENTS, _TOTAL_TANGENTS = 6, 32, 6000  # by curve, and over all classes


@dataclass(frozen=True, eq=False)
class ConfusionCells:
    """The occupied cells of a confusion matrix. Each array has the shape (cells,).

    The prediction `class_count` stands for every label that is not a class of the reference.
    """

    predicted: Array
    labels: Array
    masses: Array  # in units of a mean row
    class_count: int

    @cached_property
    def margins(self) -> Array:
        """Each class's true positives, false positives and false negatives: (3, classes)."""
        size, errors = self.class_count + 1, self.masses * (self.predicted != self.labels)
        parts = (self.labels, self.masses - errors), (self.predicted, errors), (self.labels, errors)
        return np.array([np.bincount(codes, masses, size)[:-1] for codes, masses in parts])


class MacroBound(NamedTuple):
    """One bound, and the best relabelling that was found."""

    value: float
    gap: float  # the sharp bound is at most this far inside `value`
    class_values: Array  # (classes,): each class's measure after the relabelling
    denominators: Array  # (classes,): of those values
    remaining: Array  # (cells,): the mass that the relabelling could still move out of each cell


class _Relaxation(NamedTuple):
    """The solution of one linear programme. The first three arrays have the shape (classes,)."""

    values: Array  # an upper limit on each class's signed measure
    removed: Array
    added: Array
    flows: Array  # (movable cells,): the mass that leaves each


class MacroProblem:
    """The lower (`sign` -1) or upper (`sign` 1) bound, if a mass of `budget` may be relabelled."""

    def __init__(self, cells: ConfusionCells, measure: str, budget: float, sign: int) -> None:
        self._cells, self._budget, self._sign = cells, budget, sign
        self._weight = PREDICTION_WEIGHTS[measure]
        tp, fp, fn = cells.margins
        self._tp, self._denominators = tp, tp + fn + self._weight * (tp + fp)
        self._is_movable = (cells.predicted == cells.labels) == (sign < 0)
        self._max_removed = np.minimum(tp if sign < 0 else fn, budget)
        self._max_added = np.maximum(cells.masses.sum() - tp - fp - fn, 0) if sign < 0 else fp

    def find_bound(self) -> MacroBound:
        """Return the bound, by best-first branch and bound on the ranges of `removed`."""
        class_count, order = self._cells.class_count, count()
        zeros = np.zeros(class_count)
        best = _Relaxation(zeros, zeros, zeros, np.zeros(self._is_movable.sum()))
        best_value = bound = float(self._evaluate(zeros, zeros)[0].mean())
        pending = [np.array([zeros, self._max_removed])] if self._budget > 0 else []
        heap: list[tuple[float, int, Array, int, float]] = []
        for _ in range(max(_SPLIT_BUDGET // class_count**2, 1) if pending else 0):
            for ranges in pending:
                if (solution := self._solve_relaxation(ranges)) is None:
                    continue
                values = self._evaluate(solution.removed, solution.added)[0]
                if values.mean() > best_value:
                    best, best_value = solution, float(values.mean())
                index = int((solution.values - values).argmax())
                node = -solution.values.mean(), next(order), ranges, index, solution.removed[index]
                heapq.heappush(heap, node)
            negated, _, ranges, index, removed = heapq.heappop(heap)
            if (bound := max(-float(negated), best_value)) - best_value < GAP_TOLERANCE:
                break
            pending = [ranges.copy(), ranges.copy()]
            pending[0][1, index] = pending[1][0, index] = (removed + ranges[:, index].mean()) / 2
        values, denominators = self._evaluate(best.removed, best.added)
        remaining = np.zeros(len(self._is_movable))
        remaining[self._is_movable] = self._cells.masses[self._is_movable] - best.flows
        value = min(max(0.0, self._sign * bound), 1.0)
        return MacroBound(value, bound - best_value, abs(values), denominators, remaining)

    def _evaluate(self, removed: Array, added: Array) -> tuple[Array, Array]:
        """Return each class's measure times `sign`, and its denominator. 0 / 0 is the extreme."""
        denominators = np.maximum(self._denominators - removed + added, SAFETY_MARGIN)
        limit, numerators = self._get_curve(removed)
        return limit - numerators / denominators, denominators

    def _get_curve(self, removed: Array) -> tuple[float, Array]:
        """Return (a, b) such that the signed measure is a - b / denominator, whatever is added."""
        scale = 1 + self._weight
        remaining = (self._tp if self._sign < 0 else self._denominators - self._tp) - removed
        # The solver's rounding error is not a remainder, as the denominator can be as small.
        return scale * (self._sign > 0), scale * np.where(remaining > SAFETY_MARGIN, remaining, 0)

    def _list_vertices(self, ranges: Array) -> tuple[Array, Array]:
        """Return the added mass and the signed measure where the end curves' tangents meet.

        `ranges` has the shape (2, classes), and both results (vertices, 2, classes). The tangents
        to 1 / d at d1 and d2 meet at their harmonic mean, with the value 2 / (d1 + d2).
        """
        tangent_count = np.clip(_TOTAL_TANGENTS // ranges.shape[1], _MIN_TANGENTS, _MAX_TANGENTS)
        start = np.maximum(self._denominators - ranges, SAFETY_MARGIN)
        max_added = np.minimum(self._max_added, self._budget - ranges[0])
        steps = np.linspace(0, 1, tangent_count)[:, None, None] ** 2  # dense where little is added
        grid = start * (1 + max_added / start) ** steps[np.r_[0, :tangent_count, -1]]
        reciprocals = 2 / (grid[:-1] + grid[1:])
        limit, numerators = self._get_curve(ranges)
        added = np.maximum(grid[:-1] * grid[1:] * reciprocals - start, 0)
        return added, limit - numerators * reciprocals

    def _solve_relaxation(self, ranges: Array) -> _Relaxation | None:
        """Return the maximum over mixtures of each class's vertices; None if it is infeasible."""
        from scipy import sparse
        from scipy.optimize import milp  # without integers it is linprog, with less setup

        cells, budget, size = self._cells, self._budget, self._cells.class_count
        unit = max(budget / _MAX_SCALED_BUDGET, 1)  # of mass: the solver's tolerances are absolute
        added, values = self._list_vertices(ranges)
        added, removed = added.ravel(), np.broadcast_to(ranges, values.shape).ravel()
        # The unknowns are the vertices' weights, then the flows out of the movable cells.
        capacities = cells.masses[self._is_movable] / unit
        vertices, flows = np.split(np.arange(values.size + len(capacities)), [values.size])
        classes, labels = vertices % size, cells.labels[self._is_movable]
        predicted = cells.predicted[self._is_movable]
        # Two rows keep the total masses within the budget. Then come blocks with a row by class.
        moved_rows, weight_rows, removed_rows, added_rows = 2 + size * np.arange(4)
        entries = [  # (rows, columns, coefficients)
            (0, flows, 1.0),
            (1, vertices, added / unit),
            (moved_rows + classes, vertices, added / unit + removed / unit),  # within the budget
            (weight_rows + classes, vertices, 1.0),  # these sum to 1, and the rest to 0
            (removed_rows + classes, vertices, removed / unit),
            (removed_rows + labels, flows, -1.0),
        ]
        if self._sign > 0:
            entries += [
                (added_rows + classes, vertices, added / unit),
                (added_rows + predicted[predicted < size], flows[predicted < size], -1.0),
            ]
        rows, columns, data = map(
            np.hstack, zip(*starmap(np.broadcast_arrays, entries), strict=True)
        )
        lengths = [size + 2, size, size * (1 + (self._sign > 0))]
        matrix = sparse.csc_array((data, (rows, columns)), (sum(lengths), values.size + len(flows)))
        result = milp(
            np.append(-values, 0 * capacities),
            bounds=(0, np.append(np.ones(values.size), capacities)),
            constraints=(
                matrix,
                np.repeat([-np.inf, 1, 0], lengths),
                np.repeat([budget / unit, 1, 0], lengths),
            ),
        )
        if result.status == 2:
            return None
        if not result.success:
            raise RuntimeError(f"The linear programme of a macro average failed: {result.message}")
        weights = result.x[vertices]
        totals = [np.bincount(classes, weights * x) for x in (values.ravel(), removed, added)]
        return _Relaxation._make([*totals, unit * result.x[flows]])
