"""The test of dilation under a limit on the reference's error rate.

The limit is imposed on the latent table, because the accuracies that it allows depend on P(r = 1).
The root is that of the profile likelihood against a zero covariance of index test and truth.
"""

from collections.abc import Sequence

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.error_rate import compute_error_rate_set
from dilstat.identification.latent import build_covariance_targets
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.likelihood_root import LikelihoodRoots
from dilstat.inference.dilation.lr import evaluate_roots
from dilstat.inference.dilation.procedure import Detail, ProcedureResult
from dilstat.inference.dilation.registry import align_critical_values
from dilstat.inference.profile.intervals import ProfileSolver
from dilstat.numerics.arrays import Array, unpack_columns
from dilstat.numerics.distributions import to_z_score


def run_error_rate_test(
    batch: Batch, references: Sequence[Reference], alpha: float
) -> ProcedureResult:
    """Return the closed-form test of each table. The references must have one signature.

    The distance to the null's far boundary is the width of the bounds on the covariance, in the
    standard errors that the root implies. So the test is two-sided if the bounds are a point.
    """
    assumptions = list(map(Assumptions.from_reference, references))
    solver = ProfileSolver(list(batch.estimates), assumptions, build_covariance_targets())
    tp, fp, fn, tn = batch.shares.T
    is_inverted = tp * tn <= fp * fn
    goals = np.where(is_inverted[:, None, None], [np.nan, 0.0], [0.0, np.nan])
    root = to_z_score(solver.compute_pvalues(goals).min((1, 2)) / 2)
    ratios = np.array(list(map(_compute_bound_ratio, batch.shares, references, strict=True)))
    root = np.where(ratios > 0, root, 0.0)
    far_distance, zeros = np.where(ratios > 0, root * (ratios - 1), np.inf), np.zeros(len(batch))
    fields = root, is_inverted, zeros, zeros + 1, far_distance, batch.min_count, zeros + np.inf
    roots = LikelihoodRoots(*map(unpack_columns, fields))
    return align_critical_values(evaluate_roots(roots, zeros + alpha, Detail.ALL), alpha)


def _compute_bound_ratio(shares: Array, s: Reference) -> float:
    """Return the covariance's far bound over its near one: 0 for a dilation, 1 without bounds."""
    assert s.error_set
    segments = compute_error_rate_set(shares, s.error_set, round_count=1)
    if segments.is_empty:
        return 1.0
    covariances = abs(segments.youden) * segments.prevalence * (1 - segments.prevalence)
    if segments.meets_antidiagonal or not covariances.all():
        return 0.0
    return float(covariances.max() / covariances.min())
