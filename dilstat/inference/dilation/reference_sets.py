"""Points in a set of reference accuracies: a covering grid, and the least favourable point."""

from dataclasses import replace

import numpy as np

from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.identification.dilator import flip_if_negative
from dilstat.inference.constants import SMALL_COUNT_COEFFICIENT, compute_small_count_factor
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.exact import EXACT
from dilstat.inference.dilation.likelihood_root import compute_one_step_root
from dilstat.inference.dilation.procedure import Detail, ProcedureResult, Rng
from dilstat.inference.dilation.registry import align_critical_values, run_method
from dilstat.inference.dilation.sampling_design import find_nearest_boundary
from dilstat.inference.options import FitOptions
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array, select_rows
from dilstat.numerics.distributions import (
    compute_clopper_pearson,
    tabulate_binomial_roots,
    to_normal_alpha,
    to_student_pvalue,
)
from dilstat.numerics.tolerances import (
    EQUALITY_TOLERANCE,
    FLOAT32_TOLERANCE,
    SUM_DECIMALS,
    SUM_TOLERANCE,
)

_EXCLUSION_ALPHA = 1e-3  # an s that P(r = 1) rejects at this level gets no grid point
# A validation study's grid is polar. Its radii are these fractions of the largest.
_RELATIVE_RADII = np.sin(np.arange(6) * np.pi / 10)
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)


def compute_min_accuracy(table: Batch, alpha: float) -> Accuracy:
    """Return the one-sided lower confidence limits for s that 1 - s0 <= P(r = 1) <= s1 implies.

    They are 0 for a case-control sample, whose P(r = 1) is set by design.
    """
    if table.known_prevalence:
        return Accuracy(0.0, 0.0)
    trials = (table.design.rate_trials if table.design else table.nobs)[0]
    level = 2 * table.adjust_alpha(alpha)[0]
    lower, upper = compute_clopper_pearson(table.positive_rate[0] * trials, trials, level)
    return Accuracy(specificity=1 - upper, sensitivity=lower)


def build_reference_grid(
    table: Batch, reference: Reference, max_root: float, edge_count: int = 24
) -> tuple[Array, Array]:
    """Return rows (s0, s1) that cover `reference`, and a validation study's deviance at each.

    A study is covered up to a root deviance of `max_root`. Any other set has deviance 0, and gets
    `edge_count` points on the perimeter of the part that P(r = 1) does not reject.
    """
    if counts := reference.joined_counts:
        return _build_validation_grid(table, counts, max_root)
    outline = reference.outline
    if len(outline) == 1 or table.known_prevalence:
        points = polygon.sample_polygon(outline, edge_count)
        return points, np.zeros(len(points))
    confidence_limits = np.array(compute_min_accuracy(table, _EXCLUSION_ALPHA))
    unrejected = polygon.clip_polygon(outline, confidence_limits)
    points = polygon.sample_polygon(unrejected if len(unrejected) else outline, edge_count)
    # Where s0 = 1 - P(r = 1) or s1 = P(r = 1), the prevalence is 0 or 1 and the bounds are widest.
    rate_limits = np.array([1 - table.positive_rate[0], table.positive_rate[0]])
    compatible = polygon.clip_polygon(outline, rate_limits)
    is_on_limit = (abs(compatible - rate_limits) < SUM_TOLERANCE).any(1)
    points = np.vstack([points, compatible[is_on_limit]])
    return points, np.zeros(len(points))


def _build_validation_grid(
    table: Batch, counts: tuple[int, ...], max_root: float
) -> tuple[Array, Array]:
    """Return rows (s0, s1) around a validation study's estimate, and its deviance at each.

    The grid is polar in the two binomials' signed root deviances, out to the radius `max_root`.
    `counts` is the study's (tp, fp, fn, tn).
    """
    tp, fp, fn, tn = counts
    (s0_grid, s0_roots), (s1_grid, s1_roots) = (
        tabulate_binomial_roots(
            *pair, compute_small_count_factor(min(pair), SMALL_COUNT_COEFFICIENT), max_root + 6
        )
        for pair in ((tn, fp), (tp, fn))
    )
    radii = max_root * _RELATIVE_RADII[:, None]
    s0 = np.interp(radii * np.cos(_ANGLES), s0_roots, s0_grid)
    s1 = np.interp(radii * np.sin(_ANGLES), s1_roots, s1_grid)
    points = np.column_stack([s0.ravel(), s1.ravel()])
    if not table.known_prevalence:  # add points at a prevalence of 0 or 1, where bounds are widest
        rates = np.array([1 - table.positive_rate[0], table.positive_rate[0]])
        points = np.vstack([points, np.maximum(points, rates + FLOAT32_TOLERANCE * rates[::-1])])
    points = np.unique(points, axis=0)
    points = points[points.sum(1) > 1 + FLOAT32_TOLERANCE]
    s0, s1 = points.T
    return points, np.interp(s0, s0_grid, s0_roots) ** 2 + np.interp(s1, s1_grid, s1_roots) ** 2


def estimate_roots(table: Batch, points: Array) -> Array:
    """Return a fast approximation to one table's signed likelihood root at each s in `points`."""
    if table.restriction.is_nonlinear:
        inputs = table.with_accuracy(points).profile_inputs
        return find_nearest_boundary(inputs, table.restriction).wald_statistic
    if table.design:  # use a simple random sample with the same shares and precision
        tables = table.with_accuracy(points)
        sizes = find_nearest_boundary(tables.profile_inputs, table.restriction).effective_size
        counts = tables.shares * sizes[:, None]
        simple = replace(tables, complete_counts=counts, design=None, prevalence_ranges=None)
        return np.ravel(simple.roots.root)
    if table.restriction:
        return np.ravel(table.with_accuracy(points).roots.root)
    return compute_one_step_root(flip_if_negative(table.effective_counts)[0], *(1 - points).T)


def find_least_favourable(
    table: Batch, outline: Array, options: FitOptions, alpha: float, rng: Rng, detail: Detail
) -> tuple[Array, ProcedureResult | None]:
    """Return the s in `outline` with the maximum p-value, and the test there if it is known."""
    # From 0.5 on, the implied prevalence is outside (0, 1), and the p-value is 1.
    distances = abs(table.with_accuracy(outline).prevalence - 0.5)
    if table.restriction.identifies_point:  # the test is then the same at every s
        return outline[distances.argmin()], None
    if distances.max() >= 0.5:
        return outline[np.where(distances >= 0.5, distances, np.inf).argmin()], None
    method, include_interior = options.method, options.joint or bool(table.restriction)
    candidates = _select_candidates(table, outline, include_interior=include_interior)
    if options.joint and (run_joint := method.candidates[0].run_joint):
        df = table.with_accuracy(candidates[:1]).df
        row, result = run_joint(table.with_accuracy(candidates), to_normal_alpha(alpha, df), rng)
        result = result._replace(pvalue=to_student_pvalue(result.pvalue, df))
        return candidates[row], align_critical_values(result, alpha)
    # The first candidate suffices if it is a dilator or, for a decision, if it is not rejected.
    sufficient_pvalue = alpha if detail == Detail.DECISION else 1 - EQUALITY_TOLERANCE
    search_detail, first = min(detail, Detail.PVALUE), table.with_accuracy(candidates[:1])
    # An exact critical value costs less with the p-value than in a second run.
    is_exact = method.choose(first)[0] is EXACT
    result = run_method(first, method, alpha, rng, detail if is_exact else search_detail)
    point, others, is_complete = candidates[0], candidates[1:], is_exact or detail < Detail.ALL
    if len(others) and not (pvalue := result.pvalue[0]) > sufficient_pvalue:
        if is_exact and detail > Detail.DECISION and not table.design:
            # Only a candidate that is not rejected at the level `pvalue` can have a larger one.
            tests = run_method(table.with_accuracy(others), method, pvalue, rng, Detail.DECISION)
            others = others[tests.pvalue > pvalue]
        if len(others):
            tests = run_method(table.with_accuracy(others), method, alpha, rng, search_detail)
            if tests.pvalue[row := int(tests.pvalue.argmax())] > pvalue:
                point, result = others[row], select_rows(tests, [row])
                is_complete = detail < Detail.ALL
    return point, result if is_complete else None


def _select_candidates(table: Batch, outline: Array, *, include_interior: bool) -> Array:
    """Return the rows (s0, s1) in `outline` to test, the one with the smallest root first.

    Any s below a dilator is a dilator too. So if the set contains one, its lower-left edge does,
    which for ranges is a single corner. Other corners are included because near a perfect reference
    the test becomes two-sided.
    """
    edge = polygon.sample_perimeter(outline, 512)
    if not (table.restriction or table.known_prevalence):  # else a higher s can be a dilator too
        edge = polygon.find_pareto_minima(np.vstack([outline, edge]))
    best = int(estimate_roots(table, edge).argmin())
    indices = best + np.array([0, -8, 8, -24, 24, -64, 64, -len(edge), len(edge)])
    if include_interior:
        others = polygon.sample_polygon(outline, 12)
    else:
        others = outline if len(outline) <= 8 else outline[[outline.sum(1).argmax()]]
    points = np.vstack([edge[indices.clip(0, len(edge) - 1)], others]).round(SUM_DECIMALS)
    return np.array(list(dict.fromkeys(map(tuple, points))))
