"""Sharp bounds on a contrast: one test's measure, or the difference between two tests' measures.

Each is  origin + (E[w y] - k E[w]) / d,  where k and d depend only on the prevalence. The weight w
may depend on the prevalence and on the tests' own margin, as a rank does.

A scenario is a row (specificity, sensitivity) of the reference, followed by the population's
prevalence in a case-control sample. `shares` has the shape (tables, 2, levels), and `scenarios`
(tables or 1, scenarios, 2 or 3).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from dilstat.identification.bounds import (
    PrevalenceRange,
    build_prevalence_grid,
    compute_implied_prevalence,
    compute_trimming_bounds,
)
from dilstat.identification.latent import (
    MAX_DENSE_LEVELS,
    compute_midrank_contrast,
    compute_midranks,
)
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array, Numbers, reorder_levels
from dilstat.numerics.tolerances import (
    EQUALITY_TOLERANCE,
    SAFETY_MARGIN,
    SUM_DECIMALS,
    SUM_TOLERANCE,
)

SIDE_SIGNS = np.array([1.0, -1.0])  # an upper bound is the lower bound on the negated contrast
# Each round of the search scales the set by one of these factors, about the best point so far.
_SEARCH_SCALES = (0.2, 0.05, 0.02, 0.005, 0.001, 0.0002, 0.00002)
_SEARCH_POINT_COUNT, _SEARCH_PREVALENCE_COUNT = 24, 5
_EDGE_SEARCH_ROUNDS = 18  # each halves the step along the outline
_MAX_BATCH_CELLS = 1 << 18  # over the tables and scenarios of one batch


class MeasureCoefficients(NamedTuple):
    """A measure of one test. Its k and d are polynomials in the prevalence, constant term first."""

    k: tuple[float, float]
    d: tuple[float, float, float]
    origin: float = 0.0
    minimum: float = 0.0  # of its values, whose maximum is 1
    # A test t has the weight (t - shift) / (divisor @ (1, P(t = 1), prevalence)).
    divisor: tuple[float, float, float] = (1, 0, 0)
    shift: float = 0.0


MEASURE_COEFFICIENTS = {
    "sensitivity": MeasureCoefficients(k=(0, 0), d=(0, 1, 0)),
    "specificity": MeasureCoefficients(k=(1, 0), d=(1, -1, 0), origin=1),
    "youden": MeasureCoefficients(k=(0, 1), d=(0, 1, -1), minimum=-1),
    "ppv": MeasureCoefficients(k=(0, 0), d=(1, 0, 0), divisor=(0, 1, 0)),
    "npv": MeasureCoefficients(k=(0, 0), d=(1, 0, 0), origin=1, divisor=(1, -1, 0), shift=1),
    "accuracy": MeasureCoefficients(k=(0.5, 0), d=(0.5, 0, 0), origin=0.5, shift=0.5),
    "f1": MeasureCoefficients(k=(0, 0), d=(1, 0, 0), divisor=(0, 0.5, 0.5)),
}
AUC_COEFFICIENTS = MeasureCoefficients(k=(0, 1), d=(0, 1, -1), origin=0.5)
# Each test's result at each level. The level of two tests is 2 * first + second.
ONE_TEST = (np.array([0, 1]),)
TWO_TESTS = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


@dataclass(frozen=True, eq=False)
class Contrast(ABC):
    """A measure of one test, or the first test's measure minus the second's."""

    coefficients: MeasureCoefficients
    results: tuple[Array, ...]  # each test's result, or each score's rank, at each level

    @property
    def origin(self) -> float:
        """The constant term, which cancels in a difference."""
        return self.coefficients.origin if len(self.results) == 1 else 0.0

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum over all latent tables."""
        minimum = self.coefficients.minimum
        return (minimum, 1.0) if len(self.results) == 1 else (minimum - 1, 1 - minimum)

    def compute_offset_coefficient(self, prevalence: Numbers) -> Numbers:
        """Return the coefficient k of E[w] in the numerator, at `prevalence`."""
        constant, linear = self.coefficients.k
        return constant + linear * prevalence

    def compute_denominator(self, prevalence: Numbers) -> Numbers:
        """Return the denominator d at `prevalence`."""
        constant, linear, quadratic = self.coefficients.d
        return constant + (linear + quadratic * prevalence) * prevalence

    @property
    def has_fixed_order(self) -> bool:
        """Whether trimming in one order of the levels attains the bounds at every prevalence."""
        return True

    @property
    def has_vertex_extremes(self) -> bool:
        """Whether its bounds over ranges of s are attained at one of `_list_vertex_scenarios`."""
        is_two_ratios = len(self.results) == 2 and self.coefficients.divisor[2] != 0
        return self.has_fixed_order and not is_two_ratios

    def to_solver_contrast(self) -> Contrast:
        """Return the contrast whose bounds the profile likelihood's limits extend."""
        return self

    def compute_bounds(self, shares: Array, prevalence: Array, s1: Array) -> Array:
        """Return the two bounds, in shape (..., 2), for `shares` of shape (..., 2, levels)."""
        margin = shares.sum(-2)
        weights = self.compute_weights(margin, prevalence[..., None])
        bounds = compute_trimming_bounds(weights, shares, prevalence, s1)
        offset = self.compute_offset_coefficient(prevalence) * np.einsum(
            "...l,...l->...", margin, weights
        )
        numerators = np.stack([bound - offset for bound in bounds], axis=-1)
        numerators[abs(numerators) < 10.0**-SUM_DECIMALS * prevalence[..., None]] = 0
        denominators = np.asarray(self.compute_denominator(prevalence))[..., None]
        return np.asarray(self.origin + numerators / denominators)

    @abstractmethod
    def compute_weights(self, margin: Array, prevalence: Array) -> Array:
        """Return w, in the shape (..., levels) of `margin`, which has each level's share.

        `prevalence` has the shape (..., 1).
        """


class RateContrast(Contrast):
    """A measure of binary tests. It is NaN if a test's divisor is 0."""

    def compute_weights(self, margin: Array, prevalence: Array) -> Array:
        """Return (t - shift) / divisor at each level, or the two tests' difference in it."""
        (constant, by_rate, by_prevalence), weights = self.coefficients.divisor, []
        for t in self.results:
            # In this order, a test with no negatives gets a divisor of exactly 0 for its NPV.
            divisor = (margin @ (constant + by_rate * t))[..., None]
            if by_prevalence:
                divisor = divisor + by_prevalence * prevalence
            weights.append((t - self.coefficients.shift) / np.where(divisor > 0, divisor, np.nan))
        return np.asarray(weights[0] if len(weights) == 1 else weights[0] - weights[1])


class AucContrast(Contrast):
    """The AUC, whose weight is a score's mid-rank. One score's levels are in its own order."""

    def compute_weights(self, margin: Array, prevalence: Array) -> Array:
        """Return each level's midrank as a share, or the two scores' difference in it."""
        if len(self.results) == 2:
            return compute_midrank_contrast(margin, self.results)
        midranks = margin.cumsum(-1)
        midranks -= margin / 2
        return midranks


class ScenarioSet(NamedTuple):
    """The scenarios that the user's assumptions allow."""

    outline: Array  # (vertices, 2): of the reference's accuracies
    prevalence: PrevalenceRange = None

    @property
    def is_point(self) -> bool:
        """Whether there is only one scenario."""
        return len(self.outline) == 1 and len(set(self.prevalence or [0])) == 1

    @property
    def is_box(self) -> bool:
        """Whether it is a rectangle of accuracies, with no known prevalence."""
        is_at_end = (self.outline == self.outline.min(0)) | (self.outline == self.outline.max(0))
        edges = self.outline - np.roll(self.outline, 1, axis=0)
        return not self.prevalence and bool(is_at_end.all()) and not edges.all(1).any()

    def restrict_to_rate(self, rate: float) -> ScenarioSet:
        """Return the part that fits the reference's `rate` of positives, or the nearest vertex."""
        if self.prevalence or len(self.outline) == 1:
            return self
        minimum = np.array([1 - rate, rate])
        part = polygon.clip_polygon(self.outline, minimum)
        nearest = self.outline[[(self.outline - minimum).min(1).argmax()]]
        return self._replace(outline=part if len(part) else nearest)

    def build_grid(self, edge_count: int, inside_count: int, prevalence_count: int) -> Array:
        """Return scenarios on and inside the outline, at `prevalence_count` prevalences."""
        points = polygon.sample_polygon(self.outline, edge_count, inside_count)
        if not self.prevalence:
            return points
        values = build_prevalence_grid(self.prevalence, prevalence_count)
        return np.column_stack([np.tile(points, (len(values), 1)), values.repeat(len(points))])

    def contains(self, scenarios: Array) -> Array:
        """Return whether each of `scenarios` is in the set, including its boundary."""
        points = scenarios[..., :2]
        if (edges := self._find_vertical_ranges()) is not None:
            (s0, s1), (knots, *ends) = np.moveaxis(points, -1, 0), edges
            low, high = (np.interp(s0, knots, each) for each in ends)
            distances = abs(s0 - s0.clip(knots[0], knots[-1])) + abs(s1 - s1.clip(low, high))
            is_inside = distances <= EQUALITY_TOLERANCE
        else:
            is_inside = polygon.contains_points(self.outline, points)
            is_inside |= polygon.is_on_boundary(self.outline, points)
        if self.prevalence:
            low, high = self.prevalence
            is_inside &= (low <= scenarios[..., 2]) & (scenarios[..., 2] <= high)
        return np.asarray(is_inside)

    def _find_vertical_ranges(self) -> Array | None:
        """Return the rows s0, lowest s1 and highest s1, with a column for each vertex's s0.

        The result is None unless the outline has an area, and fills the space between these.
        """
        s0, area = np.unique(self.outline[:, 0]), polygon.compute_area(self.outline)
        s1 = polygon.find_intersections(self.outline, np.outer(s0, [1, 0]), np.array([0.0, 1.0]))
        low, high = np.fmin.reduce(s1, axis=1), np.fmax.reduce(s1, axis=1)
        is_filled = abs(np.trapezoid(high - low, s0) - area) < SAFETY_MARGIN * area
        return np.array([s0, low, high]) if is_filled else None


def compute_scenario_bounds(contrast: Contrast, shares: Array, scenarios: Array) -> Array:
    """Return (lower, upper) at each scenario, in shape (tables, scenarios, 2).

    They are NaN where the scenario does not fit the table, or the contrast is undefined.
    """
    step = max(_MAX_BATCH_CELLS // shares.size, 1)
    has_own_arrays = scenarios.shape[2] == 3 or not contrast.has_fixed_order  # for each scenario
    if has_own_arrays and scenarios.shape[1] > step:
        parts = (scenarios[:, start : start + step] for start in range(0, scenarios.shape[1], step))
        return np.concatenate(
            [compute_scenario_bounds(contrast, shares, part) for part in parts], axis=1
        )
    shares, prevalence, is_feasible = _compute_populations(shares, scenarios)
    values = contrast.compute_bounds(shares, prevalence, scenarios[..., 1])
    values = np.where(is_feasible[..., None], values, np.nan)
    return np.asarray(np.sort(values, axis=-1).clip(*contrast.value_range))


def _compute_populations(shares: Array, scenarios: Array) -> tuple[Array, Array, Array]:
    """Return each scenario's population shares and prevalence, and whether it fits the table.

    Each starts with the axes (tables, scenarios or 1). The prevalence is clipped inside (0, 1),
    since a sensitivity or specificity is undefined at 0 or 1.
    """
    s0, s1, *known_prevalence = np.moveaxis(scenarios, -1, 0)
    shares = shares[:, None]
    rates = shares.sum(-1)
    if known_prevalence:
        rate = 1 - s0 + known_prevalence[0] * (s0 + s1 - 1)
        shares = shares * (np.stack([1 - rate, rate], axis=-1) / rates)[..., None]
        prevalence = known_prevalence[0] + 0 * rates[..., 0]
    else:
        prevalence = compute_implied_prevalence(rates[..., 1], s0, s1)
    is_feasible = abs(prevalence - 0.5) <= 0.5 + EQUALITY_TOLERANCE
    minimum = np.minimum(SAFETY_MARGIN, rates.min(-1))
    return shares, prevalence.clip(minimum, 1 - minimum), is_feasible


def find_extreme_scenarios(contrast: Contrast, shares: Array, scenario_set: ScenarioSet) -> Array:
    """Return the scenarios of the extreme lower and upper bound, in shape (tables, 2, 2 or 3).

    For few levels, a bound is attained on the outline or at a `_compute_kink_masses` point, and
    for ranges of s the candidates are finite. Otherwise the set is searched on a grid, which is
    then scaled down and mirrored about its best point.
    """
    grid = scenario_set.build_grid(_SEARCH_POINT_COUNT, 3, _SEARCH_PREVALENCE_COUNT)
    if scenario_set.is_point:
        return np.broadcast_to(grid, (len(shares), 2, grid.shape[1]))

    def select_best(points: Array) -> Array:
        """Return each side's best of `points`: from (tables, 2, k, 2 or 3) to k = 1."""
        indices = _find_first_minima(_evaluate_sides(contrast, shares, points))
        return np.take_along_axis(points, indices[..., None], 2)

    has_few_levels, outline = shares.shape[2] <= MAX_DENSE_LEVELS, scenario_set.outline
    if contrast.has_vertex_extremes and has_few_levels and not scenario_set.prevalence:
        if scenario_set.is_box:
            return select_best(_list_vertex_scenarios(contrast, shares, outline))[:, :, 0]
        best = _search_outline(contrast, shares, outline)
        fn, tp, tn, fp = _compute_kink_masses(contrast, shares)
        with np.errstate(all="ignore"):
            kinks = np.stack([tn / (tn + fp), tp / (tp + fn)], axis=-1)
        kinks = np.where(scenario_set.contains(kinks)[..., None], kinks, best[:, :, :1])
        return select_best(np.concatenate([best, kinks], axis=2))[:, :, 0]
    prevalences = set(scenario_set.prevalence or ())
    is_linear = isinstance(contrast, RateContrast) and contrast.coefficients.divisor == (1, 0, 0)
    is_box = ScenarioSet(scenario_set.outline).is_box
    if is_linear and is_box and len(prevalences) == 1 and shares.shape[2] == 2:
        vertices = _list_case_control_vertices(shares, scenario_set.outline, *prevalences)
        return select_best(vertices[:, None].repeat(2, axis=1))[:, :, 0]
    fine_grid = scenario_set.build_grid(8 * _SEARCH_POINT_COUNT, 8, _SEARCH_PREVALENCE_COUNT)
    best = select_best(np.broadcast_to(fine_grid, (len(shares), 2, *fine_grid.shape)))
    for scale in _SEARCH_SCALES:
        steps = scale * (grid - best)
        points = np.concatenate([best, best + steps, best - steps], axis=2)
        best = select_best(np.where(scenario_set.contains(points)[..., None], points, best))
    if has_few_levels and not (scenario_set.prevalence or scenario_set.is_box):
        # The scaled grids can stall beside a curved edge.
        best = select_best(np.concatenate([best, _search_outline(contrast, shares, outline)], 2))
    return best[:, :, 0]


def _evaluate_sides(contrast: Contrast, shares: Array, points: Array) -> Array:
    """Return the lower and the negated upper bound, (tables, 2, k), or inf where there is none.

    `points`, of shape (tables, 2, k, 2 or 3), has each side's scenarios.
    """
    scenarios = points.reshape(len(shares), -1, points.shape[3])
    bounds = compute_scenario_bounds(contrast, shares, scenarios).reshape(*points.shape[:3], 2)
    return np.asarray(np.fmin(np.einsum("tsps->tsp", bounds) * SIDE_SIGNS[:, None], np.inf))


def _find_first_minima(values: Array) -> Array:
    """Return the first index on the last axis that ties with the minimum, keeping that axis."""
    is_best = values <= values.min(-1, keepdims=True) + SUM_TOLERANCE
    return np.asarray(is_best.argmax(-1, keepdims=True))


def _search_outline(contrast: Contrast, shares: Array, outline: Array) -> Array:
    """Return the (s0, s1) on `outline` at local extremes of each bound: (tables, 2, k, 2).

    The best of its vertices and of evenly spaced points are refined by bisection in arc length.
    One binary test has few kinks, so on an outline with short edges the vertices are enough.
    """
    closed = np.vstack([outline, outline[:1]])
    knots = np.append(0, np.hypot(*np.diff(closed, axis=0).T).cumsum())

    def locate_points(positions: Array) -> Array:
        """Return the points at these arc lengths, along a new last axis."""
        return np.stack([np.interp(positions % knots[-1], knots, x) for x in closed.T], axis=-1)

    is_smooth = len(outline) >= 2 * _SEARCH_POINT_COUNT and shares.shape[2] == 2
    count, start_count = (0, 2) if is_smooth else (8 * _SEARCH_POINT_COUNT, 3)
    grid = np.union1d(knots[:-1], np.linspace(0, knots[-1], count, endpoint=False))
    bounds = compute_scenario_bounds(contrast, shares, locate_points(grid)[None])
    values = np.fmin(bounds * SIDE_SIGNS, np.inf).mT
    is_local = (values <= np.roll(values, 1, 2)) & (values <= np.roll(values, -1, 2))
    ranked = np.where(is_local, values.round(SUM_DECIMALS), np.inf)
    indices = ranked.argsort(kind="stable")[..., :start_count]
    best, minima = grid[indices], np.take_along_axis(values, indices, 2)
    step = np.diff(grid, append=knots[-1]).max()
    for _ in range(_EDGE_SEARCH_ROUNDS):
        step /= 2
        positions = np.concatenate([best - step, best + step], axis=2)
        values = _evaluate_sides(contrast, shares, locate_points(positions))
        for half in slice(start_count), slice(start_count, None):
            is_better = values[..., half] < minima - SUM_TOLERANCE
            best = np.where(is_better, positions[..., half], best)
            minima = np.where(is_better, values[..., half], minima)
    return locate_points(best)


def _compute_kink_masses(contrast: Contrast, shares: Array) -> tuple[Array, Array, Array, Array]:
    """Return the reference's fn, tp, tn and fp shares when cases fill the first levels exactly.

    Each has the shape (tables, sides, levels - 1). Along a line of constant prevalence, a trimmed
    E[w y] is least where both reference classes are filled up to the same level. It then depends
    only on the prevalence, so that these points are the only extremes inside a set of s.
    """
    totals = shares.sum(2)
    rate = totals[:, 1, None, None]
    ascending = contrast.compute_weights(shares.sum(1), totals[:, 1:]).argsort(kind="stable")
    orders = np.stack([ascending, ascending[:, ::-1]], axis=1)[None, ..., :-1]
    fn, tp = np.take_along_axis(shares.swapaxes(0, 1)[:, :, None], orders, 3).cumsum(3)
    return fn, tp, 1 - rate - fn, rate - tp


def _list_case_control_vertices(shares: Array, outline: Array, prevalence: float) -> Array:
    """Return the scenarios in the box `outline` that can attain a bound: (tables, k, 3).

    At a known prevalence pi, a bound with constant weights is piecewise linear in (s0, s1). It has
    a kink where a reference class's cases fill one of its two cells, whose share of the class is c:
    pi s1 = c P(r = 1), or pi (1 - s1) = c P(r = 0). So an extreme is where two kinks or edges meet.
    """
    pi, (low, high) = prevalence, np.sort(outline, axis=0)[[0, -1]]
    # A line is (a, b, c) for a s0 + b s1 + c = 0, so that a cross product is an intersection.
    rates = np.array([[1 - pi, -pi, pi], [pi - 1, pi, 1 - pi]])[:, None]
    cases = np.array([[0, -pi, pi], [0, pi, 0]])[:, None]
    kinks = cases - (shares / shares.sum(2, keepdims=True))[..., None] * rates
    edges = [[1, 0, -low[0]], [1, 0, -high[0]], [0, 1, -low[1]], [0, 1, -high[1]]]
    lines = np.hstack([np.tile(edges, (len(shares), 1, 1)), kinks.reshape(-1, 4, 3)])
    first, second = np.triu_indices(lines.shape[1], 1)
    points = np.cross(lines[:, first], lines[:, second])
    with np.errstate(all="ignore"):  # parallel lines give a point on the boundary
        points[..., :2] = np.fmin(np.fmax(points[..., :2] / points[..., 2:], low), high)
    points[..., 2] = pi
    return np.asarray(points)


def _list_vertex_scenarios(contrast: Contrast, shares: Array, outline: Array) -> Array:
    """Return the (s0, s1) in the box `outline` that can attain each bound: (tables, 2, k, 2).

    The trimmed E[w y] is convex and piecewise linear in the case masses P(y = 1, r), with a kink
    wherever one of them fills a level. The box's edges are straight in those masses too. So a bound
    is attained at a corner, where an edge meets a kink, or where both masses have just filled the
    same levels.
    """
    totals = shares.sum(2)
    rate = totals[:, 1, None, None]
    fn, tp, tn, fp = _compute_kink_masses(contrast, shares)
    highest = outline.max(0)
    lowest = np.minimum(np.maximum(outline.min(0), totals), highest)[:, None, None]
    s0_ends, s1_ends = zip(np.moveaxis(lowest, -1, 0), highest, strict=True)
    with np.errstate(all="ignore"):
        points = [(s0, s1) for s0 in s0_ends for s1 in s1_ends]
        for s0, s1 in zip(s0_ends, s1_ends, strict=True):
            points += [(s0, (rate - (1 - s0) * x) / (1 - x)) for x in (tn / s0, fp / (1 - s0))]
            points += [(1 - (rate - s1 * x) / (1 - x), s1) for x in (tp / s1, fn / (1 - s1))]
        points.append((tn / (tn + fp), tp / (tp + fn)))
    parts = [np.stack(np.broadcast_arrays(*point, tp)[:2], axis=-1) for point in points]
    return np.asarray(np.fmin(np.fmax(np.concatenate(parts, axis=2), lowest), highest))


def find_overlapping_aucs(ranks: Sequence[Array], shares: Array, scenario: Array) -> Array:
    """Return whether the bounds on each difference of two AUCs include 0: (scores, scores).

    `ranks` has each score's rank at each level of `shares`, (2, levels). Any one allocation of the
    cases under `scenario` gives every score a possible AUC. So the allocation that most favours one
    score over another also settles many other pairs, and these need no sort of their own.
    """
    population, prevalence, is_feasible = _compute_populations(shares[None], scenario[None, None])
    shares, masses = population[0, 0], prevalence[0] * np.array([[1 - scenario[1]], [scenario[1]]])
    midranks = np.array([compute_midranks(shares.sum(0), each) for each in ranks])
    can_match = np.zeros((len(ranks), len(ranks)), bool)  # whether a row's AUC can reach a column's
    for first, second in permutations(range(len(ranks)), 2) if is_feasible.all() else ():
        if not can_match[first, second]:
            totals = midranks @ allocate_cases(midranks[second] - midranks[first], shares, masses)
            can_match |= totals[:, None] >= totals
    return np.asarray(can_match & can_match.T)


def allocate_cases(costs: Array, shares: Array, masses: Array) -> Array:
    """Return the cases by level, when each class's `masses` fill the levels of lowest `costs`.

    The shapes are (..., levels), (..., 2, levels) and (..., 2, 1).
    """
    order = costs.argsort()
    ordered, cases = reorder_levels(shares, order[..., None, :]), np.empty(costs.shape)
    filled = (masses - ordered.cumsum(-1) + ordered).clip(0, ordered)
    np.put_along_axis(cases, order, filled.sum(-2), -1)
    return cases


def compute_sharp_bounds(contrast: Contrast, shares: Array, extremes: Array) -> Array:
    """Return (lower, upper, apparent) in shape (tables, 3), given `find_extreme_scenarios`.

    The apparent value is the bound for a perfect reference, so the three share one sort.
    """
    perfect = np.ones_like(extremes[:, :1])
    perfect[..., 2:] = extremes[..., 2:].mean(1, keepdims=True)
    bounds = compute_scenario_bounds(contrast, shares, np.concatenate([extremes, perfect], axis=1))
    return np.asarray(bounds[:, [0, 1, 2], [0, 1, 0]])
