"""The random-effects estimates, and the confidence ellipsoid of the three mean logits.

Each mean has a t score from its profile likelihood. With C the correlation of the estimated means,
the ellipsoid contains the scores t whose t' C^-1 t is within a squared radius.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from dilstat.inference.constants import SMALL_COUNT_CORRECTION
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.likelihood import (
    LaplaceLikelihood,
    pack_parameters,
    unpack_parameters,
)
from dilstat.inference.pooling.regression import Regression, find_estimable_slopes
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_student_quantile, to_z_score
from dilstat.numerics.solvers import minimize_newton
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN, TINY

MAX_RADIUS = 16.0  # the largest normal score at which a profile is evaluated
_MAX_LOGIT = 30.0  # represents a proportion of exactly 1
_NORMAL_GRID = np.linspace(-MAX_RADIUS, MAX_RADIUS, 641)
_TARGET_SCORES = (1.0, 2.0, 3.3)  # the normal scores that successive profile points aim at
_STOP_SCORE, _MAX_PROFILE_POINTS = 2.7, 8  # either one ends a side of a profile
_GROWTH_LIMITS = (1.2, 3.5)  # on the ratio of successive profile points' distances from the mean
_FIT_TOLERANCE, _PROFILE_TOLERANCE = 1e-7, 1e-3  # in log likelihood

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Estimates:
    """The fitted distribution of the logits of the three PROPORTIONS, as plain numbers.

    A radius of the confidence ellipsoid is given as a normal score, and is converted to the t score
    with the same tail probability.
    """

    mean: tuple[float, ...]  # plus or minus _MAX_LOGIT if no study has a failure, or a success
    between_covariance: Matrix
    correlation: Matrix  # of the means' sampling errors
    study_counts: tuple[int, ...]  # the number of studies with trials of each proportion
    profile_scores: Matrix  # by proportion, its profile points' signed normal scores, ascending
    profile_logits: Matrix  # by proportion, the mean logits at those points
    regression: Regression | None = None  # with one, `mean` is at the centre of its design

    @property
    def residual_counts(self) -> Array:
        """Each proportion's number of studies, less its number of coefficients."""
        return self.regression.df if self.regression else np.array(self.study_counts) - 1

    @property
    def axis_count(self) -> int:
        """The confidence ellipsoid's dimension: three means, and any slopes that matter."""
        return 3 + (self.regression.axis_count if self.regression else 0)

    @property
    def df(self) -> int:
        """Student's degrees of freedom: the least `residual_counts` of an observed proportion."""
        return int(self.residual_counts[np.array(self.study_counts) > 0].min())

    @property
    def proportions(self) -> Array:
        """The median proportions, of shape (3,); NaN for one of which no study has trials."""
        return np.where(self.study_counts, convert_logits(np.array(self.mean)), np.nan)

    @property
    def between_sd(self) -> Array:
        """The between-study standard deviations; NaN for a logit that is infinite or unobserved."""
        is_estimable = (np.array(self.study_counts) > 0) & (np.abs(self.mean) < _MAX_LOGIT)
        return np.where(is_estimable, np.sqrt(np.diag(self.between_covariance)), np.nan)

    @cached_property
    def between_root(self) -> Array:
        """The symmetric root of the between-study covariance; 0 in an inestimable logit's row."""
        root = compute_matrix_root(np.array(self.between_covariance))
        return np.asarray(root * np.isfinite(self.between_sd)[:, None])

    @cached_property
    def correlation_root(self) -> Array:
        """Row j is the ellipsoid's unit vector along which mean logit j increases fastest."""
        return compute_matrix_root(np.array(self.correlation))

    @cached_property
    def _profile_curves(self) -> Array:
        """Each mean logit at the t scores of `_build_t_grid`, of shape (3, grid points)."""
        profiles = zip(self.mean, self.profile_scores, self.profile_logits, strict=True)
        curves = [
            _interpolate_profile(mean, np.array(scores), np.array(logits), self.df)
            for mean, scores, logits in profiles
        ]
        return np.maximum.accumulate(curves, axis=1).clip(-_MAX_LOGIT, _MAX_LOGIT)

    def convert_to_t(self, normal_scores: Array | float) -> Array:
        """Return the t scores that have the same tail probabilities as `normal_scores`."""
        return np.asarray(np.interp(normal_scores, _NORMAL_GRID, _build_t_grid(self.df)))

    def interpolate_logits(self, t_scores: Array) -> Array:
        """Return the mean logits whose profile likelihoods have `t_scores`, of shape (3, ...)."""
        pairs = zip(t_scores, self._profile_curves, strict=True)
        return np.array([np.interp(t, _build_t_grid(self.df), curve) for t, curve in pairs])

    def compute_logit_limits(self, t_score: Array | float) -> Array:
        """Return each mean logit's confidence limits at -`t_score` and `t_score`: (3, 2)."""
        return self.interpolate_logits(np.tile([-1.0, 1.0], (3, 1)) * t_score)

    def compute_means(self, coordinates: Array, studies: Array | None = None) -> Array:
        """Return the mean logits at uncorrelated normal scores, of shape (points, `axis_count`).

        The shape is (3, points, studies) for the indices `studies`, and otherwise (3, points, 1).
        """
        radii = np.linalg.norm(coordinates, axis=1)
        t_coordinates = coordinates.T * self.convert_to_t(radii) / (radii + TINY)
        means = self.interpolate_logits(self.correlation_root @ t_coordinates[:3])[..., None]
        if not self.regression or not self.regression.axis_count:
            return means
        errors = (self._slope_error_root @ t_coordinates).T.reshape(len(coordinates), -1, 3)
        slopes = (self.regression.slopes + errors).transpose(2, 0, 1)
        return np.asarray(means + slopes @ self.regression.offsets[studies].T)

    @cached_property
    def _slope_error_root(self) -> Array:
        """The slopes' displacement by a unit t score along each axis: (slopes, `axis_count`)."""
        assert self.regression
        covariance = self.regression.adjusted_covariance
        mean_root = np.sqrt(covariance.diagonal()[:3, None]) * self.correlation_root
        shared = np.linalg.solve(mean_root, covariance[:3, 3:]).T
        return np.hstack([shared, compute_matrix_root(covariance[3:, 3:] - shared @ shared.T)])


def compute_matrix_root(matrix: Array) -> Array:
    """Return the symmetric square root, which unlike Cholesky's exists for a singular matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray(
        eigenvectors * np.sqrt(eigenvalues.clip(min=0))[..., None, :] @ eigenvectors.mT
    )


def convert_logits(logits: Array) -> Array:
    """Return the proportions 1 / (1 + exp(-logit)), which are exactly 0 or 1 beyond _MAX_LOGIT."""
    with np.errstate(over="ignore"):  # SciPy's expit takes three times as long
        proportions = 1 / (1 + np.exp(-logits))
    np.copyto(proportions, logits > 0, where=abs(logits) >= _MAX_LOGIT)
    return np.asarray(proportions)


@cache
def _build_t_grid(df: int) -> Array:
    """Return the t scores on `df` degrees of freedom with the tails of _NORMAL_GRID's scores."""
    upper = to_student_quantile(_NORMAL_GRID[_NORMAL_GRID > SAFETY_MARGIN], np.array(df))
    return np.concatenate([-upper[::-1], [0.0], upper])


def _interpolate_profile(mean: float, scores: Array, logits: Array, df: int) -> Array:
    """Return one mean logit at each score of _NORMAL_GRID, from its profile points.

    `logits` has the signed normal `scores`, and `mean` is the estimate. The curve is a monotone
    cubic between the points, and is linear in the t score beyond them.
    """
    from scipy.interpolate import PchipInterpolator

    if len(scores) < 2:
        return np.full(len(_NORMAL_GRID), mean)
    t_grid, clipped_grid = _build_t_grid(df), _NORMAL_GRID.clip(scores[0], scores[-1])
    t = np.interp(scores, _NORMAL_GRID, t_grid)
    if abs(mean) < _MAX_LOGIT:
        # The implied standard error is constant for normal data, and otherwise changes slowly.
        log_errors = PchipInterpolator(scores, np.log((logits - mean) / t))(clipped_grid)
        curve = mean + np.exp(log_errors) * t_grid.clip(t[0], t[-1])
    else:
        curve = PchipInterpolator(scores, logits)(clipped_grid)
    slopes = np.diff(logits) / np.diff(t)
    curve += slopes[0] * np.minimum(t_grid - t[0], 0) + slopes[-1] * np.maximum(t_grid - t[-1], 0)
    if abs(mean) == _MAX_LOGIT:  # with no events, the deviance is proportional to their probability
        sign, nearest = -np.sign(mean), 0 if mean < 0 else -1
        ratios = np.maximum(_NORMAL_GRID / scores[nearest], TINY)
        curve = np.where(ratios < 1, logits[nearest] + 2 * sign * np.log(ratios), curve)
    return np.asarray(curve)


def fit_random_effects(
    successes: Array, failures: Array, design: StudyDesign | None = None
) -> Estimates:
    """Return the maximum-likelihood estimates and profiles, from counts of shape (3, studies)."""
    fit = RandomEffectsFit(successes, failures, design)
    scores, logits = zip(*fit.trace_profiles(), strict=True)
    standard_errors = np.sqrt(fit.mean_covariance.diagonal())
    correlation = fit.mean_covariance / np.outer(standard_errors, standard_errors)
    members = fit.slopes, fit.has_slopes, fit.covariance, fit.df, fit.study_counts
    return Estimates(
        mean=tuple(fit.mean.tolist()),
        between_covariance=tuple(map(tuple, fit.between_covariance.tolist())),
        correlation=tuple(map(tuple, correlation.tolist())),
        study_counts=tuple(fit.study_counts.tolist()),
        profile_scores=scores,
        profile_logits=logits,
        regression=Regression(design, *members) if design else None,
    )


class RandomEffectsFit:
    """The maximum of `LaplaceLikelihood`, and the profile likelihood of each mean around it."""

    def __init__(self, successes: Array, failures: Array, design: StudyDesign | None) -> None:
        self._regressors = x = design.regressors if design else np.empty((successes.shape[1], 0))
        self._likelihood = likelihood = LaplaceLikelihood(successes, failures, x)
        self._totals = totals = np.array([successes.sum(1), failures.sum(1)])
        self._is_finite = is_finite = totals.min(0) > 0  # by mean logit
        self.has_slopes = find_estimable_slopes(successes, failures, x) if x.size else is_finite
        is_free_slope = np.tile(self.has_slopes, x.shape[1])
        self._is_free = np.r_[is_finite, np.ones(6, bool), is_free_slope]  # by parameter
        has_trials = successes + failures > 0
        self.study_counts = has_trials.sum(1)
        self.df = self.study_counts - 1 - x.shape[1] * self.has_slopes

        is_used, slopes = has_trials & is_finite[:, None], np.zeros((x.shape[1], 3))
        for j in np.flatnonzero(self.has_slopes) if x.size else ():
            rows, logits = x[is_used[j]], likelihood.empirical_logits[j, is_used[j]]
            slopes[:, j] = np.linalg.lstsq(rows - rows.mean(0), logits)[0]
        logits = likelihood.empirical_logits - (x @ slopes).T
        mean = (logits * is_used).sum(1) / np.maximum(self.study_counts, 1)
        deviations = (logits - mean[:, None]) * is_used
        mean = np.where(is_finite, mean, _MAX_LOGIT * np.sign(totals[0] - totals[1]))
        covariance = deviations @ deviations.T / self.study_counts.max() + 0.02 * np.eye(3)
        # With few studies there can be a second local maximum, at less heterogeneity.
        starts = pack_parameters(np.array([mean, mean]), np.array([covariance, 0.05 * np.eye(3)]))
        starts = np.hstack([starts, np.tile(slopes.ravel(), (2, 1))])
        is_free = np.tile(self._is_free, (2, 1))
        solutions, losses = minimize_newton(
            likelihood.compute_loss, starts, is_free, _FIT_TOLERANCE
        )
        best, self._min_loss = solutions[losses.argmin()], losses.min()

        self.mean, factor = unpack_parameters(best)
        self.slopes = best[9:].reshape(-1, 3)
        self.between_covariance = factor @ factor.T * np.outer(is_finite, is_finite)
        mask = np.append(is_finite, is_free_slope)
        information = likelihood.compute_information(best)
        self.covariance = np.linalg.inv(np.where(np.outer(mask, mask), information, np.diag(~mask)))
        self.covariance[3:] *= is_free_slope[:, None]
        self.mean_covariance = self.covariance[:3, :3]

    def compute_slope_deviances(self, is_zero: Array) -> Array:
        """Return the deviance of each hypothesis that the slopes in a mask are 0.

        `is_zero` has shape (hypotheses, regressors, 3). The regressors must have a mean of 0.
        """
        removed = self._regressors @ (self.slopes * is_zero)
        covariances = self.between_covariance + removed.mT @ removed / len(self._regressors)
        means, is_zero = np.tile(self.mean, (len(is_zero), 1)), is_zero.reshape(len(is_zero), -1)
        starts = pack_parameters(means, covariances + 0.02 * np.eye(3))
        starts = np.hstack([starts, self.slopes.ravel() * ~is_zero])
        is_free = self._is_free & ~np.pad(is_zero, [(0, 0), (9, 0)])
        losses = minimize_newton(self._likelihood.compute_loss, starts, is_free, _FIT_TOLERANCE)[1]
        return np.asarray(np.maximum(2 * (losses - self._min_loss), 0))

    def trace_profiles(self) -> list[tuple[tuple[float, ...], tuple[float, ...]]]:
        """Return, for each mean, the signed normal scores and the logits of its profile points.

        Each side of each profile is a path that steps outward until its score is _STOP_SCORE.
        """
        paths = [(j, sign) for j in range(3) for sign in (-1, 1) if self._totals[int(sign > 0), j]]
        indices, signs = np.array(paths).T
        df, is_finite = self.df[indices], self._is_finite[indices]
        # Distances are from the estimate or, if that is infinite, from 0.05 expected events.
        trials = self._totals.sum(0)[indices]
        origins = np.where(is_finite, self.mean[indices], signs * np.log(0.05 / trials))
        standard_errors = np.sqrt(self.mean_covariance.diagonal())[indices]
        distances = np.where(
            is_finite, standard_errors * to_student_quantile(_TARGET_SCORES[0], df), 2.5
        )
        points: list[list[tuple[float, float]]] = [[], [], []]
        for step in range(_MAX_PROFILE_POINTS):
            logits = origins + signs * distances
            scores = self._compute_profile_scores(indices, logits)
            for index, score, logit in zip(indices, signs * scores, logits, strict=True):
                points[index].append((float(score), float(logit)))
            target = _TARGET_SCORES[min(step + 1, len(_TARGET_SCORES) - 1)]
            growth = to_student_quantile(target, df) / (
                to_student_quantile(scores, df) + FLOAT32_TOLERANCE
            )
            growth = growth.clip(*_GROWTH_LIMITS)
            distances = np.where(is_finite, distances * growth, distances + 2 * np.log(growth))
            is_active = ((scores < _STOP_SCORE) | (step == 0)) & (abs(logits) < _MAX_LOGIT)
            if not is_active.any():
                break
            indices, signs, origins, distances, df, is_finite = (
                values[is_active] for values in (indices, signs, origins, distances, df, is_finite)
            )
        return list(map(_select_monotone_points, points, self.mean, strict=True))

    def _compute_profile_scores(self, indices: Array, logits: Array) -> Array:
        """Return the unsigned normal score of each hypothesis that mean[indices[i]] = logits[i].

        The deviance, with the other parameters refitted, gets the smaller of two small-sample
        scores. For the mean of k normal values it is k log(1 + t^2 / (k - 1)), with t Student's.
        A regression has its residual degrees of freedom in place of k - 1.
        For few events, it is divided by the correction factor that it has in a single table.
        """
        from scipy.special import stdtr

        # For normal data the other means follow by regression, and the between-study covariance
        # absorbs the shift. Start there, with a ridge in case that covariance is singular.
        errors, rows = self.mean_covariance, np.arange(len(indices))
        offsets = (logits - self.mean[indices]) * self._is_finite[indices]
        shifts = self.covariance[indices] * (offsets / errors[indices, indices])[:, None]
        shifts, slope_shifts = shifts[:, :3], shifts[:, 3:]
        absorbed = shifts + self._regressors.mean(0) @ slope_shifts.reshape(len(rows), -1, 3)
        covariances = self.between_covariance + absorbed[:, :, None] * absorbed[:, None]
        covariances += np.diag(np.where(self._is_finite, 0.1 * errors.diagonal(), 0.5))
        starts = pack_parameters(self.mean + shifts, covariances)
        starts = np.hstack([starts, self.slopes.ravel() + slope_shifts])
        is_free = np.tile(self._is_free, (len(rows), 1))
        starts[rows, indices], is_free[rows, indices] = logits, False
        losses = minimize_newton(
            self._likelihood.compute_loss, starts, is_free, _PROFILE_TOLERANCE
        )[1]
        deviance = np.maximum(2 * (losses - self._min_loss), 0)

        counts, events = self.study_counts[indices], self._totals.min(0)[indices]
        df = self.df[indices]
        t = np.sqrt(df * np.expm1(np.minimum(deviance / counts, 100)))
        few_events_score = np.sqrt(deviance / (1 + SMALL_COUNT_CORRECTION / (events + 1)))
        return np.asarray(np.minimum(to_z_score(stdtr(df, -t)), few_events_score))


def _select_monotone_points(
    points: list[tuple[float, float]], mean: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the scores and the logits of a strictly increasing subset of (score, logit) `points`.

    A point is dropped if one further from `mean` has no larger score, which widens the intervals.
    """
    selected = []
    for sign in (-1, 1):
        ceiling = MAX_RADIUS
        for score, logit in sorted(points, key=lambda point: -sign * point[1]):
            if sign * (logit - mean) > 0 and FLOAT32_TOLERANCE < sign * score < ceiling:
                selected.append((score, logit))
                ceiling = sign * score - FLOAT32_TOLERANCE
    selected.sort()
    return tuple(score for score, _ in selected), tuple(logit for _, logit in selected)
