"""The slopes of the mean logits on a `StudyDesign`, their sampling error, and the coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dilstat.inference.pooling.design import StudyDesign, has_full_rank
from dilstat.inference.pooling.studies import Binomials
from dilstat.numerics.arrays import Array

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Regression:
    """A study's mean logits are those at the design's centre, plus its regressors times `slopes`.

    The parameters are ordered by column of the design matrix, and then by proportion.
    """

    design: StudyDesign
    slopes: Array  # (columns, 3); 0 for a proportion without `has_slopes`
    has_slopes: Array  # (3,)
    covariance: Array  # the inverse information of the three means, and then of the slopes
    df: Array  # (3,): each proportion's studies, less its coefficients
    study_counts: Array  # (3,)

    @cached_property
    def offsets(self) -> Array:
        """The regressors over which medians are taken: the studies' own, or 0 for a prediction."""
        return self.design.regressors * (self.design.target_reference is None)

    @property
    def axis_count(self) -> int:
        """The axes that the slopes add to the confidence ellipsoid."""
        return self.slopes.size if self.offsets.any() else 0

    @cached_property
    def adjusted_covariance(self) -> Array:
        """`covariance` times studies / df, which removes the maximum-likelihood bias."""
        ratios = self.study_counts.clip(min=1) / self.df.clip(min=1)
        factors = np.tile(np.sqrt(ratios), len(self.slopes) + 1)
        return np.asarray(self.covariance * np.outer(factors, factors))

    @cached_property
    def offset_error_covariance(self) -> Array:
        """The 3 x 3 sampling covariance of `offsets` times `slopes`, averaged over the studies."""
        blocks = self.adjusted_covariance[3:, 3:].reshape(*self.slopes.shape, *self.slopes.shape)
        moments = self.offsets.T @ self.offsets / len(self.offsets)
        return np.asarray(np.einsum("cd,cidj->ij", moments, blocks))

    @cached_property
    def relative_leverage(self) -> float:
        """The variance of a least-squares fit at the centre, over that at the studies' mean row."""
        weights = compute_intercept_weights(self.design.regressors)
        return float(len(weights) * weights @ weights)

    def assign_studies(self, count: int) -> Array:
        """Return a study's index for each of `count` quasi-random points, in equal shares."""
        ranks = (np.arange(count) * _GOLDEN_RATIO % 1).argsort().argsort()
        order = self.design.study_order
        return np.asarray(order[(2 * ranks + 1) * len(order) // (2 * count)])

    def compute_coefficients(self, mean: Array) -> tuple[Array, Array]:
        """Return the coefficients of the design matrix and their standard errors: (columns, 3).

        `mean` has the logits at the design's centre.
        """
        transform = np.diag(np.append(1, 1 / self.design.scale))
        transform[0, 1:] = -self.design.centre[1:] / self.design.scale
        jacobian = np.kron(transform, np.eye(3))
        variances = (jacobian @ self.covariance @ jacobian.T).diagonal().reshape(-1, 3)
        return transform @ np.vstack([mean, self.slopes]), np.sqrt(variances)


def compute_intercept_weights(regressors: Array) -> Array:
    """Return the weights, (studies,), of a least-squares fit's value where `regressors` are 0."""
    return np.asarray(np.linalg.pinv(np.c_[np.ones(len(regressors)), regressors])[0])


def describe_inestimable_design(binomials: Binomials, design: StudyDesign | None) -> str | None:
    """Return why covariates or a prediction cannot be estimated, or None if they can."""
    if not design or not (design.formula or design.target_reference):
        return None
    successes, failures, _ = binomials
    is_finite = successes.any(1) & failures.any(1)
    lacks_slopes = is_finite & ~find_estimable_slopes(successes, failures, design.regressors)
    for index, measure in ((1, "sensitivity"), (2, "specificity")):
        if lacks_slopes[index]:
            count = design.matrix.shape[1]
            return (
                f"The studies do not determine the {count} coefficients of the apparent {measure}. "
                f"That needs {count + 2} studies, and at each level of a covariate a study whose "
                f"{measure} is neither 0 nor 1. Remove a term from covariates, or merge levels."
            )
    return None


def find_estimable_slopes(successes: Array, failures: Array, regressors: Array) -> Array:
    """Return, for each of the three proportions, whether the data determine finite slopes.

    That holds if the studies with both outcomes have a design of full rank, which rules out
    separation, and if the studies with trials leave two degrees of freedom.
    """
    matrix = np.c_[np.ones(len(regressors)), regressors]
    has_rank = [has_full_rank(matrix[mask]) for mask in (successes > 0) & (failures > 0)]
    return np.asarray(has_rank & ((successes + failures > 0).sum(1) >= matrix.shape[1] + 2))
