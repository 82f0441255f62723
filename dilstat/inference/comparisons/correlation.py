"""The joint sampling errors of several apparent measures, for multiplicity adjustments."""

from collections.abc import Iterable

import numpy as np

from dilstat.identification.latent import Targets
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.step_down import MAX_BOOTSTRAP_CLUSTERS, JointErrors
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import TINY_PROBABILITY
from dilstat.sampling.variance import compute_row_covariance


def compute_apparent_gradients(fit: JointFit, targets: Targets, shares: Array) -> Array:
    """Return the first target's gradient in `shares`, with the reference as the truth.

    Both have the shape (tables, 2, levels). A gradient has mean 0 under its table's shares.
    """
    factors = np.ones((len(shares), 2, 1))
    if fit.known_prevalence:
        prevalence = np.mean(fit.known_prevalence)
        factors = np.array([[1 - prevalence], [prevalence]]) / shares.sum(2, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):
        gradients = targets.evaluate_classes(np.zeros(len(shares), int), shares * factors)[1]
    gradients *= factors
    if fit.known_prevalence:
        gradients -= (np.vecdot(gradients, shares) / shares.sum(2))[..., None]
    return np.asarray(gradients)


def can_estimate_joint_errors(fit: JointFit) -> bool:
    """Return whether the apparent values' errors describe the correlation of the estimates.

    They do not with true labels, or with few clusters in strata, whose scores are dependent.
    """
    units, sizes = fit.joint.unit_summary, fit.joint.stratum_sizes
    is_stratified = sizes is not None and len(sizes) > 1
    has_few_clusters = units and units.is_clustered and units.design_df < MAX_BOOTSTRAP_CLUSTERS
    return fit.joint.truth is None and not (has_few_clusters and is_stratified)


def is_directly_observed(fit: JointFit) -> bool:
    """Return whether each difference is that of two apparent values, on the same rows."""
    is_perfect = fit.has_fixed_accuracies and bool((fit.s.outline == 1).all())
    return is_perfect and not fit.joint.has_incomplete_rows


def estimate_joint_errors(fit: JointFit, targets: Iterable[Targets]) -> JointErrors | None:
    """Return the joint errors of each test's apparent measure, which is its entry of `targets`.

    The result is None if a value is infinite, or unless `can_estimate_joint_errors`.
    """
    if not can_estimate_joint_errors(fit):
        return None
    joint, rows = fit.joint, []
    for index, (levels, target) in enumerate(zip(joint.results, targets, strict=True)):
        level_count = max(len(joint.score_values[index]), 1) if joint.score_values else 2
        estimator = joint.build_estimator(joint.get_entries(levels), level_count)
        gradient = np.zeros(2 * level_count)
        if estimator.shares.any(1).all():
            gradient = compute_apparent_gradients(fit, target, estimator.shares[None]).ravel()
        if (units := estimator.units) and units.clusters:
            rows.append(estimator.compute_jackknife_deviations(gradient))
        else:
            rows.append(estimator.compute_influence(gradient[None])[0])
    values = np.array(rows)
    if not abs(values).max() < 1 / TINY_PROBABILITY:  # a ratio is infinite
        return None
    if not (units and units.clusters):
        return JointErrors.from_covariance(compute_row_covariance(values, estimator.records, units))
    weights = units.clusters.sum_by_cluster(np.ones((1, len(joint.reference))))[0]
    if len(units.stratum_sizes) == 1:  # the last column is of the clusters with no row here
        return JointErrors.from_clusters(values[:, :-1], weights / weights.sum())
    return JointErrors.from_covariance(values @ values.T)
