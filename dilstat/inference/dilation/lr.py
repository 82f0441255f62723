"""The likelihood-ratio test of dilation with a closed-form tail: `method="lr"`.

The signed root is nearly normal. A sample can cross either boundary of the null, so the p-value is
the sum of two normal tails.
"""

from functools import lru_cache

import numpy as np

from dilstat.inference.constants import DISTANCE_SHRINKAGE, TAIL_INFLATION, compute_sparsity_weight
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.likelihood_root import LikelihoodRoots
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.inference.dilation.sampling_design import build_roots, find_nearest_boundary, fit_null
from dilstat.numerics.arrays import (
    Array,
    Numbers,
    select_max,
    select_min,
    select_where,
    unpack_columns,
)
from dilstat.numerics.distributions import (
    MIN_PVALUE,
    to_normal_alpha,
    to_student_pvalue,
    to_z_score,
)
from dilstat.numerics.solvers import find_first_root
from dilstat.numerics.tolerances import SAFETY_MARGIN

TAIL_BOUND_ALPHA = 2e-6  # up to here, `compute_tail_bound` is the exact test's p-value
PVALUE_OFFSET = 2e-5  # otherwise the exact test adds this to its tail probability
_ROOT_GRID = np.linspace(0, 40, 161)


def run_lr_test(batch: Batch, alpha: Array, rng: Rng, detail: Detail) -> ProcedureResult:
    """Return the closed-form test of the batch's likelihood roots. It does not use `rng`."""
    return evaluate_roots(batch.roots, alpha, detail)


def run_validation_test(
    batch: Batch, validation_counts: Array, alpha: Array, detail: Detail
) -> tuple[Array, ProcedureResult]:
    """Return the fitted s under the null, and the test, with validation studies in the likelihood.

    `batch` is at the studies' estimates of s, and `validation_counts` has rows (tp, fp, fn, tn).
    """
    tables, restriction = batch.profile_inputs, batch.restriction
    is_inverted = find_nearest_boundary(tables, restriction).is_inverted
    fit = fit_null(tables, restriction, is_inverted, validation_counts)
    is_valid = (fit.root > 0) & (fit.accuracy.sum(1) > 1 + SAFETY_MARGIN)
    accuracy = np.where(is_valid[:, None], fit.accuracy, tables.accuracy)
    if batch.prevalence_ranges is not None:  # the null distribution is that at the midpoint
        midpoints = batch.prevalence_ranges.mean(1, keepdims=True).repeat(2, axis=1)
        tables = batch.with_prevalence(midpoints).profile_inputs
    nearest = find_nearest_boundary(tables._replace(accuracy=accuracy), restriction)
    roots = build_roots(nearest, fit.root, fit.shares)
    # The small-sample corrections apply only to the table's fraction of the deviance.
    fraction = fit.sample_fraction
    roots = roots._replace(mean=roots.mean * np.sqrt(fraction), std=1 + (roots.std - 1) * fraction)
    roots = LikelihoodRoots(*map(unpack_columns, roots))
    result = evaluate_roots(roots, to_normal_alpha(alpha, fit.df), detail)
    return accuracy, result._replace(pvalue=to_student_pvalue(result.pvalue, fit.df))


def compute_tail_bound(root: Numbers) -> Numbers:
    """Return an upper bound on P(deviance >= root^2) for four cells and any n (Agrawal 2020)."""
    half_deviance = select_max(root**2 / 2, 3.0)
    return np.exp(3 - half_deviance) * (half_deviance / 3) ** 3


@lru_cache
def invert_tail_bound(probability: float) -> float:
    """Return the root at which `compute_tail_bound` equals `probability`."""
    from scipy.special import lambertw

    return float(np.sqrt(-6 * lambertw(-(probability ** (1 / 3)) / np.e, -1).real))


def evaluate_roots(roots: LikelihoodRoots, alpha: Array, detail: Detail) -> ProcedureResult:
    """Return the statistic max(root, 0), with its closed-form critical value and p-value."""
    pvalue = select_where(roots.root > 0, _compute_tail(roots, roots.root), 1.0)
    critical = _compute_critical_value(roots, alpha) if detail == Detail.ALL else np.nan * pvalue
    outputs = np.array([select_max(roots.root, 0.0), critical, pvalue])
    return ProcedureResult(*outputs.reshape(3, -1))


def _compute_tail(roots: LikelihoodRoots, threshold: Numbers) -> Numbers:
    """Return the closed-form approximation to P(root >= `threshold`) under the null.

    It is one normal tail for each boundary. The normal approximation fails in a sparse table's far
    tail, so the exact test's allowance is added there (docs/method.md, "The closed-form tail").
    """
    from scipy.special import ndtr

    z, bound = (threshold - roots.mean) / roots.std, compute_tail_bound(threshold)
    tail = TAIL_INFLATION * (ndtr(-z) + ndtr(-z - DISTANCE_SHRINKAGE * roots.far_distance))
    weight = compute_sparsity_weight(roots.min_count)
    bounded_tail = select_min(tail + weight * bound, bound)
    return select_where(bound <= TAIL_BOUND_ALPHA, bounded_tail, tail + weight * PVALUE_OFFSET)


def _compute_critical_value(roots: LikelihoodRoots, alpha: Array) -> Numbers:
    """Return the threshold at which `_compute_tail` equals `alpha`, for each table."""
    from scipy.special import ndtr, ndtri

    if alpha.min() <= 2 * PVALUE_OFFSET:  # the tail bound matters, so search numerically
        target = to_z_score(alpha)

        def compute_residual(threshold: Array) -> Array:
            return np.asarray(to_z_score(_compute_tail(roots, threshold) + MIN_PVALUE) - target)

        grid = _ROOT_GRID[:, None].repeat(len(alpha), axis=1)
        return unpack_columns(find_first_root(compute_residual, grid, iterations=12))
    allowance = PVALUE_OFFSET * compute_sparsity_weight(roots.min_count)
    tail = (unpack_columns(alpha) - allowance) / TAIL_INFLATION
    z = -ndtri(tail)
    for _ in range(4):  # a fixed-point iteration: the two tails' ratio barely depends on z
        z = -ndtri(tail / (1 + ndtr(-z - DISTANCE_SHRINKAGE * roots.far_distance) / ndtr(-z)))
    return select_max(roots.mean + roots.std * z, 0.0)


LR = Procedure(
    name="lr",
    statistic_name="likelihood root",
    short_name="LR",
    title="likelihood ratio (closed-form tail)",
    run=run_lr_test,
    supports_prevalence_range=True,
    uses_validation_likelihood=True,
    needs_feasible_restriction=False,
    max_cutoff_ratio=np.inf,
    critical_root_ratio=1.0,
)
