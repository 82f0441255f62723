"""Latent class alternatives to the pooled normal model, which measure that model's error."""

from dataclasses import dataclass

import numpy as np

from dilstat.inference.pooling.estimates import compute_matrix_root, convert_logits
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import TINY

_EM_STEPS = 20
_MIN_LOG_TERM = -600.0


@dataclass(frozen=True)
class LatentModel:
    """A latent class alternative to the normal distribution of the observed logits.

    The reference's errors make those logits non-normal, most of all where the index test's accuracy
    is at a bound: it repeats every error of the reference, or none. Here three latent logits are
    normal instead: those of the true prevalence, and of the test's accuracy in each true class
    where the reference is right. At s = (1, 1) they equal the observed logits.
    """

    s0: Numbers
    s1: Numbers
    repeats_errors: Array | bool

    def compute_observed(self, latent: Array) -> Array:
        """Return the observed PROPORTIONS from the `latent` ones. Both have shape (3, ...)."""
        correct, repeated, totals = self._split_reference_classes(latent[0])
        return np.vstack([totals[:1], (correct * latent[1:] + repeated) / (totals + TINY)])

    def compute_latent(self, observed: Array, min_share: float) -> Array:
        """Return the inverse of `compute_observed`, clipped to `min_share` from 0 and 1."""
        limits = min_share, 1 - min_share
        prevalence = ((observed[0] + self.s0 - 1) / (self.s0 + self.s1 - 1)).clip(*limits)
        correct, repeated, totals = self._split_reference_classes(prevalence)
        return np.vstack([[prevalence], (observed[1:] * totals - repeated) / correct]).clip(*limits)

    def _split_reference_classes(self, prevalence: Array) -> tuple[Array, Array, Array]:
        """Return P(r, y = r), P(r, y != r, t = r) and P(r). Each has rows for r = 1 and r = 0."""
        correct = np.array([self.s1 * prevalence, self.s0 * (1 - prevalence)])
        errors = np.array([(1 - self.s0) * (1 - prevalence), (1 - self.s1) * prevalence])
        return correct, errors * self.repeats_errors, correct + errors


def fit_latent_models(
    outcomes: Array, start: Array, nodes: Array, s0: float, s1: float
) -> tuple[Array, Array]:
    """Return the three models' proportions at `nodes`, (3, models, nodes), and Akaike weights.

    `outcomes` has rows of successes and then of failures, of shape (6, studies). `start` has the
    fitted normal model's proportions at `nodes`. That model is the first, and is refitted by the
    same quadrature, so that the comparison is of models and not of numerical methods. The other two
    are the `LatentModel`s at (`s0`, `s1`). All three have nine parameters.
    """
    from scipy.special import logit, softmax

    # Each EM step would compound any error in the nodes' covariance, so make it the identity.
    nodes = np.linalg.solve(compute_matrix_root(np.cov(nodes, bias=True)), nodes)
    # The three models are fitted together by the EM algorithm, as a batch along one axis.
    s0_values, s1_values = np.array([[1, s0, s0], [1, s1, s1]])[..., None]
    models = LatentModel(s0_values, s1_values, repeats_errors=np.array([[True], [True], [False]]))
    logits = logit(models.compute_latent(start[:, None], 0.5 / outcomes.sum())).swapaxes(0, 1)
    weights = np.full((len(logits), 1, nodes.shape[1]), 1 / nodes.shape[1])
    for _ in range(_EM_STEPS):
        mean = logits @ weights.mT
        deviations = logits - mean
        logits = mean + compute_matrix_root(deviations * weights @ deviations.mT) @ nodes
        observed = models.compute_observed(convert_logits(logits).swapaxes(0, 1))
        log_shares = np.log(np.maximum(np.vstack([observed, 1 - observed]), TINY))
        log_terms = outcomes.T @ log_shares.swapaxes(0, 1)  # (models, studies, nodes)
        log_maxima = log_terms.max(2, keepdims=True)
        # The exponential is slow where it underflows.
        terms = np.exp(np.maximum(log_terms - log_maxima, _MIN_LOG_TERM))
        totals = terms.sum(2, keepdims=True)
        weights = 1 / (len(outcomes.T) * totals.mT) @ terms
    return observed, softmax((log_maxima + np.log(totals)).sum((1, 2)))
