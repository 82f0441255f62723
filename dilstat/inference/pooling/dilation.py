"""The pooled test of dilation: that the median bounds on Youden's index contain 0.

A rejection needs both the random-effects model and a t test across studies. The model alone cannot
control the size, because the boundary of the null hypothesis is curved in the logits. The t test
assumes no distribution: Youden's lower bound has the sign of (p11 - e0)(p00 - e1) - p10 p01, where
e = 1 - s, and each study gives an unbiased estimate of that determinant.
"""

from collections.abc import Sequence

import numpy as np

from dilstat.assumptions.error_rate import ErrorRateSet
from dilstat.assumptions.mixture import ReferenceMixture
from dilstat.identification.measures import MEASURE_INDEX, UPPER
from dilstat.inference.dilation.verdicts import TestOutcome, get_null_verdict
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.estimates import MAX_RADIUS
from dilstat.inference.pooling.medians import MedianEstimator
from dilstat.inference.pooling.regression import compute_intercept_weights
from dilstat.inference.pooling.studies import build_binomials, compute_table_shares
from dilstat.inference.pooling.study_model import StudyModel
from dilstat.inference.profile.compatibility import describe_rate_conflict
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_normal_tail, compute_student_tail, to_z_score
from dilstat.numerics.tolerances import SUM_TOLERANCE, TINY_PROBABILITY
from dilstat.tables.sample import Sample

YOUDEN_ROWS = (MEASURE_INDEX["youden"],)
_COARSE_RADII = np.array([1, 2, 3, 4, 5.5, 8, 11, MAX_RADIUS])
_FINE_RATIOS = np.array([0.8, 0.9, 0.97, 1.03, 1.1, 1.25])
_VALIDATION_SCORES = np.sinh(np.linspace(-3.5, 3.5, 71))


def run_pooled_test(
    estimator: MedianEstimator, samples: Sequence[Sample], alpha: float
) -> TestOutcome:
    """Test the null hypothesis of dilation at level `alpha`. `estimator` has YOUDEN_ROWS.

    Let z and z' be the radii at which the nearer and the further median bound reach 0. The model's
    p-value is Phi(-z) + Phi(-z'): one-sided for wide bounds, and two-sided for a point. The test
    takes the larger of that and the within-study p-value.
    """
    model, reason = estimator.model, None
    s, restriction = model.s, model.restriction
    rate = float(estimator.estimates.proportions[0])
    if s.error_set:
        rate_fits = bool(s.error_set.allows_rate(rate))
    else:
        s0, s1 = s.estimate_outline.max(0)
        rate_fits = bool(model.prevalence) or 1 - s0 < rate < s1
    if not rate_fits:
        reason = describe_rate_conflict(rate, s).replace("the sample", "the typical study")
    if not estimator.fits_assumptions:
        slack = estimator.compute_limits(model.slack, np.array([to_z_score(alpha)]))[0]
        if slack[:, UPPER].min() < -SUM_TOLERANCE:
            cause = reason or f"the restriction that the {restriction.title} does not fit them"
            return TestOutcome(
                Verdict.INCOMPATIBLE, f"The pooled studies reject the assumptions: {cause}."
            )
    (youden_bounds,) = estimator.bounds
    reason = reason and f"The assumed accuracy allows a prevalence of 0 or 1: {reason}."
    above = bool(youden_bounds.sum() >= 0)

    # A null hypothesis of independence is linear in the logits, so it needs no second test.
    is_linear = restriction.identifies_point or s.is_perfect
    regression, within_score = estimator.estimates.regression, np.inf
    if not is_linear:
        # A prediction is about one value of the regressors, and a pool about all its studies.
        x = regression.design.regressors if regression and not regression.axis_count else None
        within_score = compute_within_score(samples, model, x, above=above)
    if np.isnan(within_score):
        reason = "Fewer than two studies compare the two reference classes within the study."
    score, pvalue = 0.0, 1.0
    if within_score > 0 and (rate_fits or restriction.identifies_point):
        near_score, far_score = _find_zero_radii(estimator, youden_bounds, above=above)
        if near_score > 0:
            score = min(near_score, within_score)
            model_pvalue = compute_normal_tail(near_score) + compute_normal_tail(far_score)
            pvalue = min(float(max(model_pvalue, compute_normal_tail(within_score))), 1.0)
    rejection_verdict = Verdict.INFORMATIVE if above else Verdict.INVERTED
    return TestOutcome(
        rejection_verdict if pvalue <= alpha else get_null_verdict(s, restriction),
        reason,
        statistic=score,
        pvalue=pvalue,
        is_above_chance=above,
    )


def _find_zero_radii(
    estimator: MedianEstimator, youden_bounds: Array, *, above: bool
) -> tuple[float, float]:
    """Return the radii at which the nearer and the further median bound on Youden's index reach 0.

    The optimal directions depend on the radius, so a coarse pass finds where to search for them.
    """
    sign = 1 if above else -1

    def trace_distances(search_radius: float, radii: Array) -> Array:
        """Return both bounds' signed distances from 0, at radius 0 and at each of `radii`."""
        limits = estimator.trace_limits(
            estimator.measures, np.array([search_radius]), radii[None], np.full(2, sign)
        )[0, :, 0]
        return np.asarray(sign * np.column_stack([youden_bounds, limits])[::sign])

    if (sign * youden_bounds).min() <= 0:
        return 0.0, 0.0
    coarse = trace_distances(_COARSE_RADII[1], _COARSE_RADII)
    coarse_root = _interpolate_root(np.append(0, _COARSE_RADII), coarse[0])
    radii = coarse_root * _FINE_RATIOS
    fine = trace_distances(coarse_root, radii.clip(max=MAX_RADIUS))
    is_beyond = np.append(0, _COARSE_RADII) > radii[-1]
    radii = np.concatenate([[0], radii, _COARSE_RADII[is_beyond[1:]]])
    near, far = (_interpolate_root(radii, row) for row in np.hstack([fine, coarse[:, is_beyond]]))
    return near, far


def _interpolate_root(radii: Array, distances: Array) -> float:
    """Return the radius at which `distances` first falls to 0, by linear interpolation.

    The first distance must be positive. The result is at most MAX_RADIUS.
    """
    if not (distances <= 0).any():
        return MAX_RADIUS
    index = int((distances <= 0).argmax())
    pair = [index, index - 1]
    return min(float(np.interp(0, distances[pair], radii[pair])), MAX_RADIUS)


def compute_within_score(
    samples: Sequence[Sample], model: StudyModel, regressors: Array | None = None, *, above: bool
) -> float:
    """Return the t statistic of the studies' determinants, as a one-sided normal score.

    It tests their mean or, with `regressors`, their least-squares fit where those are 0. It is NaN
    with no degree of freedom. The alternative is an informative index test if `above`, and
    otherwise an inverted one. A validation study's scores add to it in quadrature.
    """
    scores = np.zeros((1, 0))
    if model.validation_axis_count:
        scores = np.stack(np.meshgrid(_VALIDATION_SCORES, _VALIDATION_SCORES), -1).reshape(-1, 2)
    rows = np.flatnonzero(
        list(map(_has_enough_rows, samples)) & ~build_binomials(samples).by_design
    )
    x = np.empty((len(rows), 0)) if regressors is None else regressors[rows]
    if (df := len(rows) - 1 - x.shape[1]) < 1:
        return np.nan
    if error_set := model.s.error_set:
        used = [samples[row] for row in rows.tolist()]
        determinants = _estimate_covariance_bounds(used, error_set, above=above)
    else:
        references = model.get_references(scores, rows)
        determinants = np.empty((len(rows), len(scores)))
        for index, row in enumerate(rows.tolist()):
            s0, s1 = references[..., index * isinstance(model.s, ReferenceMixture)].swapaxes(0, 1)
            offsets = model.restriction.compute_boundary_offsets(1 - s0, 1 - s1)[not above]
            determinants[index] = _estimate_determinant(samples[row], s0, s1, offsets, above=above)
    weights, centred = compute_intercept_weights(x), x - x.mean(0)
    residuals = determinants - np.mean(determinants, axis=0)
    residuals -= centred @ np.linalg.pinv(centred) @ residuals
    sd = np.sqrt((residuals**2).sum(0) / df) + TINY_PROBABILITY
    t = weights @ determinants / (sd * np.linalg.norm(weights))
    z = to_z_score(compute_student_tail(t, df)).clip(min=0)
    return float(np.sqrt((z**2 + (scores**2).sum(1)).min()))


def _has_enough_rows(sample: Sample) -> bool:
    """Return whether the study has enough rows for an unbiased estimate of its determinant."""
    tp, fp, fn, tn = sample.counts
    return min(tp + fn, fp + tn) > 0 if sample.prevalence else tp + fp + fn + tn > 1


def _estimate_covariance_bounds(
    samples: Sequence[Sample], error_set: ErrorRateSet, *, above: bool
) -> Array:
    """Return each study's estimate of the least covariance of index test and truth: (studies, 1).

    It is cov(t, r) - a P(t = 0) - b P(t = 1), minimised over the errors' masses (a, b). Unless
    `above`, the index test's results are swapped first.
    """
    shares = np.array([sample.shares for sample in samples]).T[..., None]
    sizes = np.array([[sample.nobs] for sample in samples], float)
    tp, fp, fn, tn = shares[[0, 1, 2, 3] if above else [2, 3, 0, 1]]
    rate = np.clip(tp + fn, *error_set.compute_rate_range())
    prevalence, b = error_set.locate_point(rate, np.linspace(0, 1, 257), 1.0)
    covariance = (tp * tn - fp * fn) * sizes / (sizes - 1)
    return np.asarray((covariance - b - (rate - prevalence) * (fn + tn)).min(1, keepdims=True))


def _estimate_determinant(
    sample: Sample, s0: Array, s1: Array, offsets: Sequence[Array | float], *, above: bool
) -> Array:
    """Return a study's unbiased estimate of det(table - `offsets`), minimised over the set of s.

    `s0` and `s1` have shape (references, points), and the result (points,). Unless `above`, the
    index test's results are swapped first.
    """
    counts = np.array(sample.counts, float)
    if sample.prevalence:
        # The two reference classes are independent samples, so the plug-in estimate is unbiased.
        tp, fp, fn, tn = counts
        rate = 1 - s0 + np.reshape(sample.prevalence, (-1, 1, 1)) * (s0 + s1 - 1)
        shares = compute_table_shares(rate, tp / (tp + fn), tn / (tn + fp))
        correction = 1.0
    else:
        shares, correction = counts / counts.sum(), counts.sum() / (counts.sum() - 1)
    tp, fp, fn, tn = np.moveaxis(shares, -1, 0)[[0, 1, 2, 3] if above else [2, 3, 0, 1]]
    tp_offset, fp_offset, fn_offset, tn_offset = offsets
    determinant = (tp - tp_offset) * (tn - tn_offset) - (fp - fp_offset) * (fn - fn_offset)
    unbiased = determinant + (correction - 1) * (tp * tn - fp * fn)
    return np.asarray(unbiased.reshape(-1, s0.shape[1]).min(0))
