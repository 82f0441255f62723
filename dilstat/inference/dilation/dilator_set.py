"""Confidence limits and sets for the dilators: the s under which the index test is a dilation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dilstat.identification.dilator import compute_breakdown_values
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.deviance import compute_restriction_pvalue
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.reference_sets import compute_min_accuracy, estimate_roots
from dilstat.inference.dilation.registry import Method, run_method
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.polygon import scan_outline
from dilstat.numerics.solvers import find_first_root, solve_increasing
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN

# Positions on a segment, from 0 to 1, at which the likelihood root is tabulated.
_POSITIONS = np.geomspace(SAFETY_MARGIN, 1, 160)
_DESIGN_POSITIONS = np.append(SAFETY_MARGIN, np.geomspace(FLOAT32_TOLERANCE, 1, 24))
_SCAN_LINE_COUNT, _SCAN_STEPS, _SCAN_BATCH_SIZE = 65, 48, 1024


def compute_breakdown(
    table: Batch, method: Method, alpha: float, *, rejected: bool | None
) -> Array:
    """Return the highest sensitivity, specificity and common value at which s is a dilator.

    Each is a row (estimate, upper confidence limit). An accuracy that does not vary is the
    table's own. `rejected` is the test's decision at the table's s, or None if there is none.
    """
    s0, s1 = table.s0[0], table.s1[0]
    estimate = compute_breakdown_values(
        table.shares[0], s0, s1, table.restriction, table.known_prevalence
    )
    fixed = np.array([[s0, np.nan], [np.nan, s1], [np.nan, np.nan]])
    is_varied, rows = np.isnan(fixed), np.isfinite(estimate)
    starts, stops = np.where(is_varied, estimate[:, None], fixed), np.where(is_varied, 1.0, fixed)
    limit = np.full(3, np.nan)
    if rows.any():
        points = _find_rejection_points(table, starts[rows], stops[rows], method, alpha)
        limit[rows] = np.where(is_varied[rows], points, 0).max(1)

    # The search is approximate, so move each limit to the side of s that the decision implies.
    assumed = np.array([s1, s0, s0 if s0 == s1 else np.nan])
    if rejected:
        limit = np.fmin(limit, np.where(assumed > estimate, assumed - SAFETY_MARGIN, np.nan))
    elif rejected is not None:
        limit = np.fmax(limit, assumed)
    return np.column_stack([estimate, np.maximum(limit, estimate)])


def _find_rejection_points(
    table: Batch, starts: Array, stops: Array, method: Method, alpha: float
) -> Array:
    """Return the s at which the p-value falls to `alpha`, on each segment from a dilator upward.

    `starts`, `stops` and the result have rows (s0, s1). Each segment is parametrised by the
    approximate likelihood root, in which every test's z-score has a slope near 1. The secant method
    then needs two or three tests per segment.
    """
    positions = _DESIGN_POSITIONS if table.design else _POSITIONS
    grid = starts[:, None] + positions[:, None] * (stops - starts)[:, None]
    root_grid = estimate_roots(table, grid.reshape(-1, 2)).reshape(len(grid), -1)
    root_grid = np.maximum.accumulate(root_grid, axis=1)
    target = to_z_score(alpha)

    def to_points(roots: Array) -> Array:
        """Return the s on each segment at which the approximate root has the value in `roots`."""
        fractions = [np.interp(*pair, positions) for pair in zip(roots, root_grid, strict=True)]
        return np.asarray(starts + np.array(fractions)[:, None] * (stops - starts))

    def compute_residuals(roots: Array, is_active: Array) -> Array:
        """Return the z-score of the p-value minus that of alpha, on the active segments."""
        residuals, tables = np.zeros(len(roots)), table.with_accuracy(to_points(roots)[is_active])
        pvalues = run_method(tables, method, alpha, None, Detail.PVALUE).pvalue
        residuals[is_active] = to_z_score(pvalues) - target
        return residuals

    start = np.full(len(starts), target * method.critical_root_ratio)
    max_root = root_grid[:, -1].clip(min=0)
    return to_points(
        solve_increasing(
            compute_residuals, start, tolerance=0.06, resolution=0.02, max_root=max_root
        )
    )


@dataclass(frozen=True, eq=False)
class DilatorRegion:
    """The confidence set for the dilator set: each s at which dilation is not rejected."""

    table: Batch
    method: Method
    alpha: float

    def contains(self, specificity: float, sensitivity: float) -> bool:
        table, s = self.table, np.array([[specificity, sensitivity]])
        if table.restriction.identifies_point:
            return False
        compute_margin = self.method.compute_dilator_margin
        if compute_margin and not (table.restriction or table.known_prevalence):
            return bool(compute_margin(table.with_accuracy(s), self.alpha)[0] <= 0)
        if (s[0] < compute_min_accuracy(table, self.alpha)).any():
            return False
        return bool(self._is_unrejected(s, self.method)[0])

    @cached_property
    def outline(self) -> Array:
        """Rows (s0, s1) around the set."""
        table = self.table
        if table.restriction.identifies_point:
            return np.empty((0, 2))
        if table.restriction or table.known_prevalence:  # the set can then have any shape
            return self._scan_outline()
        rate = table.positive_rate[0]
        corner = np.array([1 - rate, rate])  # the lowest s that is compatible with P(r = 1)
        # Segments run from that corner to the top and right sides of the unit square.
        steps = np.linspace(0, 1, 17)[1:] ** 2
        top = np.column_stack([1 - rate + rate * steps, np.ones(len(steps))])
        right = np.column_stack([np.ones(len(steps)), rate + (1 - rate) * steps])[-2::-1]
        stops = np.vstack([top, right])
        starts = corner + FLOAT32_TOLERANCE * (stops - corner)
        # Two more run along those sides, where the set's curved boundary ends.
        top_start, right_start = corner + SAFETY_MARGIN * corner[::-1]
        starts = np.vstack([[top_start, 1], starts, [1, right_start]])
        stops = np.vstack([[1, 1], stops, [1, 1]])
        if compute_margin := self.method.compute_dilator_margin:
            curve = self._find_margin_roots(compute_margin, starts, stops)
            far_corners = np.array([[FLOAT32_TOLERANCE, 1], [1, FLOAT32_TOLERANCE]])
            s0, s1 = self._find_margin_roots(
                compute_margin, starts[[0, -1]], far_corners
            ).diagonal()
        else:
            curve = _find_rejection_points(table, starts, stops, self.method, self.alpha)
            s0, s1 = compute_min_accuracy(table, self.alpha)
        curve = curve[np.argsort(-np.arctan2(*(curve - corner).T[::-1]), kind="stable")]
        return np.vstack([[1, s1], [1 - s1, s1], [s0, 1 - s0], [s0, 1], curve])

    def _is_unrejected(self, points: Array, method: Method) -> Array:
        """Return whether neither dilation nor the restriction is rejected, at each row (s0, s1)."""
        tables, alpha = self.table.with_accuracy(points), self.table.adjust_alpha(self.alpha)
        mask = np.full(len(points), not tables.restriction)
        for end in tables.split_prevalence_ends():  # the restriction need hold at only one
            if not mask.all():
                mask[~mask] = compute_restriction_pvalue(end.select(~mask)) > alpha
        if mask.any():
            result = run_method(tables.select(mask), method, self.alpha, None, Detail.DECISION)
            mask[mask] = result.pvalue > self.alpha
        return mask

    def _scan_outline(self) -> Array:
        """Return `outline` by a scan, with the method's fast approximation if it has one."""
        method = self.method.approximation or self.method

        def contains(specificity: Array, sensitivity: Array) -> Array:
            points = np.column_stack([specificity.ravel(), sensitivity.ravel()])
            mask = points.sum(1) > 1
            rows = np.flatnonzero(mask)
            for start in range(0, len(rows), _SCAN_BATCH_SIZE):
                batch = rows[start : start + _SCAN_BATCH_SIZE]
                mask[batch] = self._is_unrejected(points[batch], method)
                bar.update(len(batch))
            return np.asarray(mask.reshape(specificity.shape))

        minimum = np.array(compute_min_accuracy(self.table, self.alpha))
        # The total is an upper bound: the full grid, and the bisections.
        with create_progress_bar("Scanning", _SCAN_LINE_COUNT * (_SCAN_STEPS + 24), None) as bar:
            return scan_outline(contains, minimum, _SCAN_LINE_COUNT, _SCAN_STEPS, stride=8)

    def _find_margin_roots(
        self, compute_margin: Callable[[Batch, float], Array], starts: Array, stops: Array
    ) -> Array:
        """Return the first s on each segment at which `compute_margin` is 0, as rows (s0, s1)."""

        def to_points(positions: Array) -> Array:
            return np.asarray(starts + positions[..., None] * (stops - starts))

        def evaluate_margin(positions: Array) -> Array:
            tables = self.table.with_accuracy(to_points(positions).reshape(-1, 2))
            return compute_margin(tables, self.alpha).reshape(positions.shape)

        grid = np.linspace(0, 1, 9)[:, None].repeat(len(starts), axis=1)
        return to_points(find_first_root(evaluate_margin, grid, iterations=10))
