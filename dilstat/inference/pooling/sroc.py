"""The apparent summary ROC curve of a pool, and the regions around its summary point.

Points are rows (false-positive rate, sensitivity), with the reference taken as the truth.
"""

import numpy as np

from dilstat.inference.pooling.estimates import Estimates, compute_matrix_root, convert_logits
from dilstat.inference.pooling.medians import compute_prediction_scale
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import TINY

_ANGLES = np.linspace(0, 2 * np.pi, 201)
_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_CURVE_LOGITS = np.linspace(-10, 10, 801)


def compute_summary_curve(estimates: Estimates) -> Array:
    """Return the curve of Rutter and Gatsonis, which is empty unless both logits vary.

    In the logits it is the line through the means with the slope sd(sensitivity) / sd(specificity).
    """
    sd = np.sqrt(
        _compute_study_covariance(estimates, np.array(estimates.between_covariance)).diagonal()
    )
    if not sd.round(2).all():
        return np.empty((0, 2))
    direction = sd * [1, -1] / np.linalg.norm(sd)
    return _to_roc_points(np.array(estimates.mean)[1:, None] + np.outer(direction, _CURVE_LOGITS))


def compute_summary_regions(estimates: Estimates, alpha: float) -> tuple[Array, Array]:
    """Return the outlines of the confidence region of the means, and of a new study's logits.

    Both have Hotelling's radius on v degrees of freedom: its square is 2 v F(2, v - 1) / (v - 1).
    The first is an ellipse in the profile likelihoods' t scores. The second adds the between-study
    standard deviations to its distances from the means, in quadrature.
    """
    from scipy.special import fdtri

    df, mean = estimates.df, np.array(estimates.mean)[1:, None]
    circle = np.sqrt(2 * df / (df - 1) * fdtri(2, df - 1, 1 - alpha)) * _CIRCLE

    def trace_outline(correlation: Array, sd: Array) -> Array:
        """Return the outline for t scores with this `correlation`, and these added `sd`."""
        t = compute_matrix_root(correlation) @ circle
        distances = estimates.interpolate_logits(np.vstack([0 * t[0], t]))[1:] - mean
        return _to_roc_points(mean + np.sign(t) * np.hypot(distances, sd[:, None] * t))

    correlation = np.array(estimates.correlation)[1:, 1:]
    residual, errors = compute_prediction_scale(estimates)
    between = _compute_study_covariance(estimates, residual)
    total = between + correlation * np.outer(errors[1:], errors[1:]) + TINY * np.eye(2)
    total /= np.outer(np.sqrt(total.diagonal()), np.sqrt(total.diagonal()))
    return trace_outline(correlation, np.zeros(2)), trace_outline(total, between.diagonal() ** 0.5)


def _compute_study_covariance(estimates: Estimates, residual: Array) -> Array:
    """Return the two accuracies' covariance: the 3 x 3 `residual`, plus that explained."""
    covariance = residual.copy()
    if regression := estimates.regression:
        covariance += np.cov((regression.offsets @ regression.slopes).T, bias=True)
    return covariance[1:, 1:]


def _to_roc_points(logits: Array) -> Array:
    """Return the points whose sensitivity and specificity have `logits`, of shape (2, points)."""
    return np.column_stack([convert_logits(-logits[1]), convert_logits(logits[0])])
