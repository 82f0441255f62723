"""The finite-sample test of dilation, after Berger and Boos (1994): `method="exact"`.

The p-value is the maximum exact tail probability over the null tables in a confidence set for the
margins, plus that set's non-coverage probability. That gives it a positive minimum, so very strong
evidence is measured by a tail bound on the likelihood ratio instead. Each of the two has its own
part of alpha: their plain minimum would not be a valid p-value.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.identification.dilator import flip_if_negative
from dilstat.inference.constants import (
    MAX_SCREENING_ROOT,
    MAX_TAIL_RATIO,
    NULL_GRID_INFLATION,
    NULL_GRID_SIZE,
    compute_screening_margin,
)
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.boundary import build_boundary_table, fit_boundary_one_step
from dilstat.inference.dilation.exact_tails import TRUNCATION_ERROR, ExactTails
from dilstat.inference.dilation.likelihood_root import add_pseudo_counts, compute_one_step_root
from dilstat.inference.dilation.lr import (
    LR,
    PVALUE_OFFSET,
    TAIL_BOUND_ALPHA,
    compute_tail_bound,
    evaluate_roots,
    invert_tail_bound,
    run_lr_test,
)
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.numerics.arrays import Array, unpack_columns
from dilstat.numerics.distributions import compute_clopper_pearson, compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import TINY
from dilstat.tables.axes import FLIPPED_CELL_ORDER

# The non-coverage probability of the confidence set for the margins: 1e-5.
_NUISANCE_ALPHA = PVALUE_OFFSET - TAIL_BOUND_ALPHA - TRUNCATION_ERROR
_MAX_BOUNDARY_DISTANCE = 7.0  # the tail bound excludes a boundary this many standard errors away
_SCREENING_ALPHA_RANGE = 1e-3, 0.11  # where `compute_screening_margin` was calibrated
_MAX_ORDERING_RATIO = 1.002  # of the one-step root to the likelihood root
_MIN_SIZE_FOR_CELL_LIMITS = 200
_MAX_SHARED_SIZE = 127  # up to this n no sum has a stride, and both boxes share one sum
# The first bracket for a critical value, as offsets from the closed form's: below and above a size.
_SMALL_BRACKET, _LARGE_BRACKET, _BRACKET_SIZE = (-0.16, 0.1), (-0.04, 0.1), 500
# The same, as offsets from the critical value of the same table at an s within a distance.
_MAX_NEIGHBOUR_DISTANCE, _NEIGHBOUR_BRACKET = 0.025, (-0.03, 0.03)

MarginBox = tuple[float, ...]  # (minimum u, maximum u, minimum v, maximum v)


class _NullSet(NamedTuple):
    """The boundary tables in a sample's confidence set for the nuisance parameters (u, v)."""

    n: int
    e0: float
    e1: float
    boxes: tuple[MarginBox, ...]  # one for each boundary within _MAX_BOUNDARY_DISTANCE


def run_exact_test(batch: Batch, alpha: Array, rng: Rng, detail: Detail) -> ProcedureResult:
    """Return the exact test of each table, without its restriction. It does not use `rng`."""
    if batch.restriction:
        batch = replace(batch, restriction=UNRESTRICTED)
    if batch.design:
        return _run_under_design(batch, batch.design.similarity, alpha, detail)
    root, lr_critical, lr_pvalue = run_lr_test(batch, alpha, None, Detail.ALL)
    bound = compute_tail_bound(root)
    # NaN marks a p-value that needs the exact sum.
    pvalue = np.where(root > 0, np.where(bound <= TAIL_BOUND_ALPHA, bound, np.nan), 1.0)
    counts, e0, e1 = _canonicalize_tables(batch)
    cells, errors = unpack_columns(counts), (unpack_columns(e0), unpack_columns(e1))
    # A lower statistic only raises the p-value, so clipping removes the one-step root's error.
    statistic = np.minimum(compute_one_step_root(cells, *errors), _MAX_ORDERING_RATIO * root)
    if detail == Detail.DECISION:
        # The closed form decides tables far from its critical value, and two bounds cap the sum.
        margin = lr_critical * compute_screening_margin(batch.roots.min_count, root > lr_critical)
        is_calibrated = (alpha >= _SCREENING_ALPHA_RANGE[0]) & (alpha <= _SCREENING_ALPHA_RANGE[1])
        pvalue = np.where((abs(root - lr_critical) > margin) & is_calibrated, lr_pvalue, pvalue)
        normal_tail = 2 * compute_normal_tail(np.minimum(statistic, MAX_SCREENING_ROOT))
        max_tail = np.minimum(bound, MAX_TAIL_RATIO * normal_tail)
        max_pvalue = PVALUE_OFFSET + NULL_GRID_INFLATION * max_tail
        pvalue = np.where(max_pvalue <= alpha, max_pvalue, pvalue)

    flipped_root = compute_one_step_root([cells[i] for i in FLIPPED_CELL_ORDER], *errors)
    is_two_sided = np.ravel(flipped_root > -_MAX_BOUNDARY_DISTANCE)
    groups: dict[tuple[_NullSet, float], list[int]] = defaultdict(list)
    for row in np.flatnonzero(np.isnan(pvalue) | (detail == Detail.ALL)).tolist():
        table, error_rates = counts[row].tolist(), (float(e0[row]), float(e1[row]))
        sides = [table, table[2:] + table[:2]] if is_two_sided[row] else [table]
        boxes = tuple(sorted({_compute_margin_box(side, *error_rates) for side in sides}))
        null_set = _NullSet(max(round(sum(table)), 1), *error_rates, boxes)
        groups[null_set, float(alpha[row])].append(row)

    critical = np.full(len(batch), np.nan)
    if detail == Detail.ALL:
        # The exact critical value is near that of a standard normal root, in sparse tables too.
        normal_roots = batch.roots._replace(mean=0.0, std=1.0)
        normal_critical = evaluate_roots(normal_roots, alpha, detail).critical_value
        centres = np.minimum(lr_critical, normal_critical + 0.02)
    previous = None  # the first row of the previous null set
    for (null_set, level), members in groups.items():
        rows = [row for row in members if np.isnan(pvalue[row])]
        if detail == Detail.DECISION:
            pvalue[rows] = _compute_decision_pvalues(null_set, statistic[rows], level)
        elif detail == Detail.PVALUE:
            pvalue[rows] = _NullDistribution(null_set).compute_pvalues(statistic[rows].tolist())
        else:
            first, neighbour = members[0], None
            if previous is not None and _are_neighbours(batch, first, previous):
                neighbour = float(critical[previous])
            arguments = statistic[rows].tolist(), level, float(centres[first]), neighbour
            pvalue[rows], critical[members] = _NullDistribution(null_set).run_test(*arguments)
            previous = first
    return ProcedureResult(root, critical, pvalue)


def _are_neighbours(batch: Batch, row: int, other: int) -> bool:
    """Return whether two rows have the same counts at nearly the same s, as in a sweep."""
    distance = abs(batch.s0[row] - batch.s0[other]) + abs(batch.s1[row] - batch.s1[other])
    counts = batch.effective_counts
    return bool(distance <= _MAX_NEIGHBOUR_DISTANCE and (counts[row] == counts[other]).all())


def _run_under_design(
    batch: Batch, similarity: Array, alpha: Array, detail: Detail
) -> ProcedureResult:
    """Return the closed-form test under a design, with a finite-sample correction.

    The correction is `similarity` times the difference between the exact and closed-form tests of
    the complete rows, in the critical value and in the p-value's z-score.
    """
    statistic, critical, pvalue = run_lr_test(batch, alpha, None, detail)
    simple = batch.drop_design()
    if len(rows := np.flatnonzero(similarity * simple.is_testable > 0)):
        arguments = simple.select(rows), alpha[rows], None, max(detail, Detail.PVALUE)
        exact, closed_form = run_exact_test(*arguments), run_lr_test(*arguments)
        critical[rows] += similarity[rows] * (exact.critical_value - closed_form.critical_value)
        shift = similarity[rows] * (to_z_score(exact.pvalue) - to_z_score(closed_form.pvalue))
        corrected = compute_normal_tail(to_z_score(pvalue[rows]) + shift)
        pvalue[rows] = np.where(statistic[rows] > 0, corrected, 1.0)
    return ProcedureResult(statistic, critical, pvalue)


def _compute_decision_pvalues(null_set: _NullSet, statistics: Array, alpha: float) -> Array:
    """Return values on the same side of `alpha` as the exact p-values, from few exact sums."""
    if statistics.max() < 1.35:
        # The grid's centre alone gives a lower bound, at a small fraction of the cost.
        centre = _NullDistribution(null_set, grid_size=1)
        lower_bound = centre.compute_pvalues([statistics.max()])[0]
        if lower_bound > 1.2 * alpha:
            return np.full(len(statistics), lower_bound)
    distribution, pvalues = _NullDistribution(null_set), np.full(len(statistics), np.nan)
    for row in np.argsort(abs(statistics - to_z_score(alpha))):
        if np.isnan(pvalues[row]):
            # The p-value is decreasing in the statistic, so one table decides all on one side.
            pvalue = distribution.compute_pvalues([statistics[row]])[0]
            offsets = statistics - statistics[row]
            pvalues[offsets >= 0 if pvalue <= alpha else offsets <= 0] = pvalue
    return pvalues


class _NullDistribution:
    """The statistic's maximum tail probability over a grid of the tables in a `_NullSet`."""

    def __init__(self, null_set: _NullSet, grid_size: int = NULL_GRID_SIZE) -> None:
        n, e0, e1, boxes = null_set
        self._bracket = _SMALL_BRACKET if n < _BRACKET_SIZE else _LARGE_BRACKET
        steps = np.linspace(0, 1, grid_size) if grid_size > 1 else np.array([0.5])
        # Even steps on the arcsine scale are even steps in standard errors.
        lower, upper = np.arcsin(np.sqrt(boxes)).reshape(-1, 2, 2, 1).transpose(2, 1, 0, 3)
        u, v = np.sin(lower + (upper - lower) * steps) ** 2
        cells = build_boundary_table(u[:, :, None], v[:, None], e0, e1)
        tables = np.maximum(cells, 0).reshape(4, len(boxes), -1)
        if n <= _MAX_SHARED_SIZE and len(boxes) > 1:
            # Flipping t changes no tail, and gives the second box the margins of the first, so they
            # have nearly the same terms. The first box goes in the middle.
            before, after = np.array_split(tables[list(FLIPPED_CELL_ORDER), 1], 2, axis=1)
            self._box_tails = [ExactTails(n, np.hstack([before, tables[:, 0], after]), e0, e1)]
        else:
            self._box_tails = [ExactTails(n, each, e0, e1) for each in tables.swapaxes(0, 1)]

    def compute_pvalues(self, statistics: Sequence[float]) -> Array:
        """Return the Berger-Boos p-value of each one-step root in `statistics`."""
        return _to_pvalues([tails.compute_max_tails(statistics) for tails in self._box_tails])

    def run_test(
        self, statistics: Sequence[float], alpha: float, start: float, neighbour: float | None
    ) -> tuple[Array, float]:
        """Return the p-values, and the critical value at `alpha`, searched for from `start`.

        `neighbour`, the critical value at a nearby s, gives a narrower bracket. It is not used with
        a stride, whose allowance depends on the bracket.
        """
        max_critical = invert_tail_bound(min(alpha, TAIL_BOUND_ALPHA))
        if alpha <= PVALUE_OFFSET:
            return self.compute_pvalues(statistics), max_critical
        target, box_tails = (alpha - PVALUE_OFFSET) / NULL_GRID_INFLATION, []
        bracket = self._bracket
        if neighbour is not None and not any(tails.is_strided for tails in self._box_tails):
            start, bracket = neighbour, _NEIGHBOUR_BRACKET
        lower, upper = (max(start + offset, 0) for offset in bracket)
        critical = 0.0  # the maximum so far, below which a later box need not search
        for tails in self._box_tails:
            max_tails, critical = tails.compute_tails_and_quantile(
                statistics, target, lower, upper, critical
            )
            box_tails.append(max_tails)
        return _to_pvalues(box_tails), min(critical, max_critical)


def _to_pvalues(box_tails: Sequence[Sequence[float]]) -> Array:
    """Return p-values from each box's tail probabilities: their maximum, plus the allowances."""
    max_tails = np.max(box_tails, axis=0)
    return np.asarray(np.minimum(PVALUE_OFFSET + NULL_GRID_INFLATION * max_tails, 1.0))


def _canonicalize_tables(batch: Batch) -> tuple[Array, Array, Array]:
    """Return (counts, e0, e1), relabelled so that equivalent tables become identical.

    t is flipped to make the association positive. Positive and negative are then swapped if
    (e0, tp, fp) is lexicographically greater than (e1, tn, fn).
    """
    counts, e0, e1 = flip_if_negative(batch.effective_counts), 1 - batch.s0, 1 - batch.s1
    differences = np.column_stack([e0 - e1, (counts - counts[:, ::-1])[:, :2]])
    should_swap = differences[np.arange(len(batch)), (differences != 0).argmax(1)] > 0
    counts = np.where(should_swap[:, None], counts[:, ::-1], counts)
    return counts, np.where(should_swap, e1, e0), np.where(should_swap, e0, e1)


def _compute_margin_box(counts: Sequence[float], e0: float, e1: float) -> MarginBox:
    """Return confidence limits for a boundary table's margins (u, v), at level _NUISANCE_ALPHA.

    They combine Clopper-Pearson intervals for P(t = 1), P(r = 1) and, in a large sample, the two
    discordant cells, by Bonferroni's inequality.
    """
    n, scale, alpha = sum(counts), 1 - e0 - e1, _NUISANCE_ALPHA / 4
    margins = [compute_clopper_pearson(counts[0] + counts[cell], n, alpha) for cell in (1, 2)]
    box = ((np.array(margins) - e0) / scale).clip(0, 1)
    if n >= _MIN_SIZE_FOR_CELL_LIMITS:
        # A small discordant count is far more informative than the margins, through p10 = scale u
        # (1 - v) and p01 = scale v (1 - u). Including the fitted count only widens its interval.
        fitted = fit_boundary_one_step(add_pseudo_counts(counts)[1], e0, e1)
        for axis, cell in ((0, 1), (1, 2)):
            min_count, max_count = sorted([counts[cell], min(n * float(fitted[cell]), n)])
            lower = compute_clopper_pearson(min_count, n, alpha)[0]
            upper = compute_clopper_pearson(max_count, n, alpha)[1]
            product, other = np.array([lower, upper]) / scale, 1 - axis
            box[axis] = _clip_interval(box[axis], product / (1 - box[other] + TINY))
            box[other] = _clip_interval(box[other], 1 - product[::-1] / (box[axis] + TINY))
    return tuple(box.ravel().tolist())


def _clip_interval(interval: Array, limits: Array) -> Array:
    """Return the intersection of two (lower, upper) pairs, or `interval` if they are disjoint."""
    lower, upper = max(interval[0], limits[0]), min(interval[1], limits[1])
    return np.array([lower, upper]) if lower <= upper else interval


EXACT = Procedure(
    name="exact",
    statistic_name="likelihood root",
    short_name="exact",
    title="exact likelihood ratio (Berger-Boos)",
    title_under_design="likelihood ratio, matched to the exact tail",
    run=run_exact_test,
    max_cutoff_ratio=np.inf,
    approximation=LR,
    critical_root_ratio=0.98,
)
