"""Joint confidence sets for the index test's (specificity, sensitivity), by test inversion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.identification.bounds import (
    build_moment_inequalities,
    compute_index_accuracy,
    compute_youden_bounds,
)
from dilstat.identification.identified_set import (
    IdentifiedSegments,
    select_boundary_references,
)
from dilstat.inference.constants import (
    BINDING_WEIGHT_RANGE,
    CONFIDENCE_SET_COEFFICIENTS,
    CUTOFF_MARGIN,
    compute_binding_weight,
    compute_small_count_factor,
)
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.deviance import AccuracyDeviance
from dilstat.inference.dilation.reference_sets import build_reference_grid
from dilstat.inference.dilation.rsw import compute_rsw_margin
from dilstat.inference.dilation.t_statistics import AntidiagonalMoments
from dilstat.messages.errors import check_choice
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, FLOAT32_TOLERANCE, SAFETY_MARGIN, TINY
from dilstat.tables.axes import AGREEMENT_DIRECTION, INDEX_INDICATOR, REFERENCE_INDICATOR

_SEARCH_OFFSETS = np.mgrid[-3:3:13j, -3:3:13j].reshape(2, -1).T  # in standard errors, roughly
_BLOCK_SIZE, _RSW_BLOCK_SIZE = 4096, 256  # points whose arrays fit in the CPU cache


class _Components(NamedTuple):
    """The sets whose union is the confidence set: each is that at one s and prevalence."""

    tables: Batch
    study_deviance: Array  # a validation study's at that s, which is subtracted from the cutoff
    min_cutoff: Array


@dataclass(frozen=True, eq=False)
class ConfidenceRegion:
    """The accuracies that one table's likelihood-ratio test does not reject, for some assumed s.

    docs/method.md, "Confidence sets", gives the cutoff.
    """

    table: Batch
    reference: Reference
    alpha: float
    identified_set: IdentifiedSegments  # at the sample's own shares
    dilator: Accuracy | None = None  # an s at which dilation was not rejected
    max_cutoff_ratio: float = 0.0  # that test's `Procedure.max_cutoff_ratio`
    name: ClassVar[str] = "lr"
    uses_validation_likelihood: ClassVar[bool] = True

    def __getstate__(self) -> dict[str, object]:
        """Return the attributes to pickle, without the cached closure."""
        return {name: value for name, value in vars(self).items() if name != "_margin"}

    def contains(self, specificity: float, sensitivity: float) -> bool:
        point, tables = np.array([specificity, sensitivity]), self._components.tables
        rows = np.flatnonzero((point <= tables.max_index_accuracy.T + EQUALITY_TOLERANCE).all(1))
        if len(rows) and (self._margin(rows, *point[:, None].repeat(len(rows), 1)) <= 0).any():
            return True
        if len(tables) == 1:
            return False
        # The point may lie between the components of the grid.
        is_estimate = (
            self.identified_set.compute_distance(specificity, sensitivity) <= FLOAT32_TOLERANCE
        )
        return is_estimate or bool(polygon.contains_points(self.outline, point))

    @cached_property
    def outline(self) -> Array:
        """Rows (specificity, sensitivity) around the set."""
        outlines = self._trace_components()
        if len(self._components.tables) > 1 and self.table.restriction:
            # A restriction can leave a feasible range of s so thin that the grid misses it.
            outlines.append(self.identified_set.outline)
        return polygon.merge_outlines(outlines)

    @cached_property
    def _components(self) -> _Components:
        """A component for each point of a grid over the assumed s and prevalence."""
        table, reference = self.table, self.reference
        max_quantile = float(_tabulate_mixture_quantiles(self._nominal_alpha)[1][-1])
        points, deviances = build_reference_grid(table, reference, max_quantile**0.5, edge_count=32)
        if table.restriction and len(points) > 1 and not table.known_prevalence:
            extremes = select_boundary_references(
                table.shares[0], reference.estimate_outline, table.restriction
            )
            points, deviances = np.vstack([points, extremes]), np.pad(deviances, (0, len(extremes)))
        tables = table.expand_grid(points, 5 if len(points) == 1 else 2)
        deviances = deviances.repeat(len(tables) // len(points))
        if not self.dilator:
            return _Components(tables, deviances, np.zeros(len(tables)))
        # The test did not reject, so the set must reach the antidiagonal.
        at_dilator = table.expand_grid(np.array([self.dilator]), 2)
        min_deviance = AccuracyDeviance(at_dilator).minimize_on_antidiagonal()
        min_cutoff = min(min_deviance + CUTOFF_MARGIN, self.max_cutoff_ratio * max_quantile)
        min_cutoffs = np.where(deviances == 0, min_cutoff, 0.0)
        if len(points) > 1:
            tables = table.expand_grid(np.vstack([points, self.dilator]), 2)
            # At a validation study's dilator, only the part that meets the antidiagonal counts.
            deviance = np.inf if reference.joined_counts else 0.0
            deviances = np.append(deviances, [deviance] * len(at_dilator))
            min_cutoffs = np.append(min_cutoffs, [min_cutoff] * len(at_dilator))
        return _Components(tables, deviances, min_cutoffs)

    @property
    def _nominal_alpha(self) -> float:
        """The level for the critical values. The deviance already allows for a design's df."""
        return self.alpha

    @cached_property
    def _margin(self) -> polygon.MarginFunction:
        """sqrt(deviance) - sqrt(cutoff), which is at most 0 inside a component."""
        tables, study_deviance, min_cutoff = self._components
        deviance, min_count = AccuracyDeviance(tables), tables.min_count
        compute_weight = _build_mixture_weight(tables)

        def compute_margin(rows: Array, specificity: Array, sensitivity: Array) -> Array:
            weight = compute_weight(rows, sensitivity)
            cutoff = np.interp(weight, *_tabulate_mixture_quantiles(self._nominal_alpha))
            # With more degrees of freedom the quantile is higher, and needs a smaller correction.
            coefficient = np.interp(
                weight, [0, max(BINDING_WEIGHT_RANGE)], CONFIDENCE_SET_COEFFICIENTS
            )
            cutoff *= compute_small_count_factor(min_count[rows], coefficient)
            cutoff = np.maximum(cutoff - study_deviance[rows], min_cutoff[rows])
            roots = np.sqrt(deviance.evaluate(rows, specificity, sensitivity))
            return np.asarray(roots - np.sqrt(cutoff))

        return _evaluate_in_blocks(compute_margin, _BLOCK_SIZE)

    def _trace_components(self) -> list[Array]:
        """Return the outline of each nonempty component, as rows (specificity, sensitivity).

        It is traced outward from the identified segment or, if that is rejected, from the nearby
        point with the lowest margin.
        """
        tables = self._components.tables
        s0, s1, rate = tables.s0, tables.s1, tables.positive_rate
        maxima = tables.max_index_accuracy.T
        # Reweight each table so that P(r = 1) is compatible with its s.
        clipped = np.clip(rate, 1 - s0, s1)
        shares = tables.shares * np.where(
            REFERENCE_INDICATOR, (clipped / rate)[:, None], ((1 - clipped) / (1 - rate))[:, None]
        )
        prevalence, lower, upper, is_feasible = compute_youden_bounds(
            shares, s0, s1, tables.restriction
        )
        segments = compute_index_accuracy(
            shares @ INDEX_INDICATOR, prevalence, np.array([lower, upper])
        ).T
        segments = np.minimum(segments, maxima[:, None])
        class_scale = (s0 + s1 - 1) * np.array([1 - prevalence, prevalence]) + TINY
        std = np.sqrt(np.array([1 - rate, rate]) / tables.effective_size) / class_scale / 2
        scales = np.minimum(std, 0.3).T

        def evaluate_grid(rows: Array, grid: Array) -> Array:
            """Return the margins (rows, points) at `grid`, of shape (rows, points, 2)."""
            margins = self._margin(rows.repeat(grid.shape[1]), *grid.reshape(-1, 2).T)
            return margins.reshape(grid.shape[:2])

        is_nonempty = np.ones(len(tables), bool)
        if len(rows := np.flatnonzero((clipped != rate) | ~is_feasible)):
            points = np.linspace(segments[rows, 0], segments[rows, 1], 9, axis=1)
            is_rejected = evaluate_grid(rows, points).max(1) > 0
            rows, centres = rows[is_rejected], points[is_rejected, ::2, None]
            grid = centres + _SEARCH_OFFSETS * scales[rows, None, None]
            grid = grid.reshape(-1, 5 * len(_SEARCH_OFFSETS), 2).clip(0, maxima[rows, None])
            margins = evaluate_grid(rows, grid)
            is_nonempty[rows] = margins.min(1) <= 0
            segments[rows] = grid[np.arange(len(rows)), margins.argmin(1), None]
        rows = np.flatnonzero(is_nonempty)
        return polygon.trace_outlines(
            lambda indices, x, y: self._margin(rows[indices], x, y),
            segments[rows],
            scales[rows],
            maxima[rows],
        )


class RswConfidenceRegion(ConfidenceRegion):
    """The confidence set that inverts Romano, Shaikh and Wolf's test of each accuracy."""

    name = "rsw"
    uses_validation_likelihood = False

    @property
    def _nominal_alpha(self) -> float:
        """The normal-theory level that gives `alpha` at the design's degrees of freedom."""
        return float(self.table.adjust_alpha(self.alpha)[0])

    @cached_property
    def _margin(self) -> polygon.MarginFunction:
        """Statistic - critical value, which is at most 0 inside a component."""
        tables, alpha = self._components.tables, self._nominal_alpha
        return _evaluate_in_blocks(
            lambda rows, x, y: compute_rsw_margin(tables.select(rows), alpha, x, y), _RSW_BLOCK_SIZE
        )


def get_region_class(parameter: str, method: object) -> type[ConfidenceRegion]:
    """Return the class that `method` names. If there is none, the ValueError names `parameter`."""
    classes = {each.name: each for each in (ConfidenceRegion, RswConfidenceRegion)}
    classes = {"auto": ConfidenceRegion, **classes}
    return classes[check_choice(parameter, method, tuple(classes))]


def _evaluate_in_blocks(margin: polygon.MarginFunction, size: int) -> polygon.MarginFunction:
    """Return `margin`, evaluated on at most `size` points at a time."""

    def evaluate_blocks(rows: Array, x: Array, y: Array) -> Array:
        margins = np.empty(len(rows))
        for start in range(0, len(rows), size):
            block = slice(start, start + size)
            margins[block] = margin(rows[block], x[block], y[block])
        return margins

    return evaluate_blocks


def _build_mixture_weight(tables: Batch) -> Callable[[Array, Array], Array]:
    """Return the weight of chi-squared(2) in the deviance's null, given (rows, sensitivities).

    At given margins, the inequalities bound P(t = 1, r = 1) from above or from below. Each side
    adds 1/2 while it may be binding, and less as its minimum t-statistic increases.
    """
    if tables.restriction.is_nonlinear:  # it has no moments, so assume that an inequality binds
        return lambda rows, _: np.ones(len(rows))
    # Add 1 to each cell, so that an empty cell does not make an inequality appear slack.
    smoothed = Batch.from_counts(tables.effective_counts + 1, tables.s0, tables.s1)
    inequalities = build_moment_inequalities(
        tables.restriction.build_moment_functions(tables.s0, tables.s1)
    )
    moments = AntidiagonalMoments.from_batch(smoothed, inequalities)
    side = (inequalities[0] @ AGREEMENT_DIRECTION).T
    is_on_side = np.array([side > SAFETY_MARGIN, side < -SAFETY_MARGIN])
    # No inequality depends on the specificity, so its t-statistic is that on the antidiagonal.
    coefficients = np.concatenate([moments.mean, moments.variance])[..., 0].swapaxes(1, 2).copy()
    min_u, max_u = moments.u_range

    def compute_weight(rows: Array, sensitivity: Array) -> Array:
        intercept, slope, min_variance, curvature, vertex = coefficients.take(rows, 2)
        u = min_u[rows] + sensitivity * (max_u - min_u)[rows]
        t = (intercept + slope * u) / np.sqrt(min_variance + curvature * (u - vertex) ** 2)
        slack = np.where(is_on_side.take(rows, 2), t, np.inf).min(1)
        slack += np.minimum(slack[::-1], 0)
        return np.asarray(compute_binding_weight(slack).sum(0))

    return compute_weight


@lru_cache(maxsize=64)
def _tabulate_mixture_quantiles(alpha: float) -> tuple[Array, Array]:
    """Return 33 weights w from 0 to 1, and the 1 - `alpha` quantile of each chi-squared mixture.

    The mixture is (1 - w) chi-squared(1) + w chi-squared(2).
    """
    from scipy.special import chdtrc, chdtri

    quantiles = np.linspace(chdtri(1, alpha), chdtri(2, alpha), 33)
    tail1, tail2 = chdtrc(1, quantiles), chdtrc(2, quantiles)
    return (alpha - tail1) / (tail2 - tail1), quantiles
