"""Medians of the studies' bounds, with their confidence limits, and prediction intervals.

A median is taken over quasi-random studies. A confidence limit is the extreme of a median over the
confidence ellipsoid of the three mean logits, to which a validation study adds two axes. With a
regression, each quasi-random study takes the regressors and the s of a real one, and the slopes
add axes.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.mixture import ReferenceMixture
from dilstat.assumptions.reference import PERFECT_REFERENCE, as_reference
from dilstat.identification.measures import (
    ALL_MEASURES,
    MEASURE_INDEX,
    RATIO_MEASURES,
    UPPER,
    compute_range,
    evaluate_measures,
)
from dilstat.inference.constants import PREDICTION_VARIANCE_MARGIN
from dilstat.inference.pooling.estimates import Estimates, convert_logits
from dilstat.inference.pooling.latent_models import fit_latent_models
from dilstat.inference.pooling.study_model import BLOCK_SIZE, Statistic, StudyModel
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, SUM_TOLERANCE, TINY

MIN_PREDICTION_ALPHA = 0.001  # _PREDICTION_POINTS cannot resolve a smaller tail
_PREDICTION_POINTS = 2**13
_VALIDATION_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
# The numbers of quasi-random points, each of which gives eight quadrature nodes.
_ESTIMATE_POINTS, _LIMIT_POINTS = 1024, 64
_GRID_SIDE = 15
_MEAN_AXES = slice(0, 3)
_GRID_POINTS = 2  # for the grid search of a regression, at no random effect
ALL_ROWS = tuple(MEASURE_INDEX.values())
_IS_RATIO = np.isin(ALL_MEASURES, RATIO_MEASURES)[:, None]
_MINIMA = np.where(np.isin(ALL_MEASURES, ["youden", "mcc", "kappa"]), -1.0, 0.0)[:, None]
# For the lower and the upper bound: 1 to minimise it, and -1 to maximise it.
_BOUND_SIGNS = np.array([1.0, -1.0])


@cache
def _build_nodes(point_count: int) -> Array:
    """Return 8 * point_count + 1 standard normal quadrature nodes, as columns.

    The nodes include 0 and are symmetric about it, so the median of one logit is exactly its mean.
    They are also invariant to recoding either test's result.
    """
    from scipy.special import ndtri

    # Hammersley's points: a regular grid, and the radical inverses in bases 2 and 3.
    indices = np.arange(point_count)
    uniform = [(indices + 0.5) / point_count]
    for base in 2, 3:
        powers = base ** np.arange(np.ceil(np.log(point_count) / np.log(base)))[:, None]
        uniform.append((indices // powers % base / powers).sum(0) / base + 0.5 / base / powers[-1])
    # One point of each orbit: |rate|, and the absolute sum and difference of the other two.
    rate, total, difference = ndtri((1 + np.array(uniform)) / 2)
    nodes = [
        [i * rate, (j * total + k * difference) / 2**0.5, (j * total - k * difference) / 2**0.5]
        for i, j, k in product((-1, 1), repeat=3)
    ]
    return np.hstack([np.zeros((3, 1)), *nodes])


@cache
def _build_direction_grid() -> Array:
    """Return unit vectors, of shape (points, 3), through a regular grid on a cube's surface."""
    cube = np.array(list(product(np.linspace(-1, 1, _GRID_SIDE), repeat=3)))
    return _normalize_rows(cube[abs(cube).max(1) == 1])


def _normalize_rows(vectors: Array) -> Array:
    """Return `vectors` scaled to unit length along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + TINY))


def _select_median(values: Array) -> Array:
    """Return the median along the last axis, whose length must be odd. NaN counts as largest."""
    middle = values.shape[-1] // 2
    return (np.partition(values, middle) if middle else values)[..., middle]


@dataclass(frozen=True, eq=False)
class MedianEstimator:
    """The distribution of the studies' bounds, under the fitted `estimates` and a `model`."""

    estimates: Estimates
    model: StudyModel
    outcomes: Array  # the three binomials' successes, then their failures: (6, studies)
    rows: tuple[int, ...]  # the measures, as indices in ALL_MEASURES

    @property
    def measures(self) -> Statistic:
        """The statistic whose extremes are a study's bounds on the measures."""
        return self.model.make_measure_statistic(self.rows)

    def _transform_measures(self, values: Array) -> Array:
        """Return `values`, of shape (..., measures, 2), with logarithms of the ratio measures."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(_IS_RATIO[list(self.rows)], np.log(values), values)

    @property
    def _axis_count(self) -> int:
        """The confidence ellipsoid's dimension: that of the estimates, and any validated s."""
        return self.estimates.axis_count + self.model.validation_axis_count

    @cached_property
    def fits_assumptions(self) -> bool:
        """Whether the median of each constraint of s and the restriction is satisfied."""
        slack = self.estimate_medians(self.model.slack)
        return bool(slack[:, UPPER].min() >= -SUM_TOLERANCE)

    @cached_property
    def bounds(self) -> Array:
        """The medians of the studies' lower and upper bounds, of shape (measures, 2)."""
        return self.estimate_medians(self.measures)

    @cached_property
    def apparent(self) -> MedianEstimator:
        """The estimator for the same studies that takes the reference as the truth."""
        prevalence = self.model.prevalence
        if prevalence:
            s0, s1 = self.model.s.estimate_outline.mean(0)
            prevalence = (float(1 - s0 + np.mean(prevalence) * (s0 + s1 - 1)),) * 2
        return replace(self, model=StudyModel(PERFECT_REFERENCE, UNRESTRICTED, prevalence))

    @cached_property
    def _unrestricted(self) -> MedianEstimator:
        """The estimator for the same studies and s, with no restriction on dependence."""
        return replace(self, model=replace(self.model, restriction=UNRESTRICTED))

    @cached_property
    def _curvature(self) -> Array:
        """The median bounds minus the bounds at the mean logits: (measures, 2), ratios as logs."""
        origin, nodes = np.zeros((1, self._axis_count)), self._build_mean_nodes(_ESTIMATE_POINTS)
        at_mean = _select_median(self._compute_ranges(self.measures, origin, nodes))[..., 0]
        with np.errstate(invalid="ignore"):
            difference = self._transform_measures(self.bounds) - self._transform_measures(at_mean)
        return np.asarray(np.nan_to_num(difference, posinf=0, neginf=0))

    @cached_property
    def _latent_model_error(self) -> Array:
        """How far the median bounds widen under the latent class models: (measures, 2).

        It is the Akaike-weighted root mean square of the outward shifts, with ratios as logarithms.
        It is 0 for a perfect reference or a given prevalence. The models have no regressors, and
        take a mixture at its studies' mean ranges of s.
        """
        if self.model.prevalence or self.model.s.is_perfect:
            return np.zeros((len(self.rows), 2))
        model, nodes = self.model, _build_nodes(_LIMIT_POINTS)
        if isinstance(model.s, ReferenceMixture):
            ranges = np.mean([[s.outline.min(0), s.outline.max(0)] for s in model.s.components], 0)
            model = replace(model, s=as_reference(ranges.T))
        effects = self.estimates.between_root @ nodes
        start = convert_logits(np.array(self.estimates.mean)[:, None] + effects)
        if error_set := model.s.error_set:
            # The middle of the set, but at least halfway from chance to a perfect reference.
            rate = self.estimates.proportions[0]
            s0, s1 = np.maximum(
                error_set.sample_accuracies(rate).mean(0), [1 - rate / 2, (1 + rate) / 2]
            )
        else:
            s0, s1 = model.s.estimate_outline.mean(0)
        proportions, weights = fit_latent_models(self.outcomes, start, nodes, s0, s1)
        references = model.get_references(np.zeros((1, model.validation_axis_count)))
        statistic = model.make_measure_statistic(self.rows)
        medians = _select_median(statistic.compute_ranges(proportions, references))
        bounds = self._transform_measures(np.moveaxis(medians, -1, 0))
        with np.errstate(invalid="ignore"):
            shifts = np.nan_to_num(_BOUND_SIGNS * (bounds[0] - bounds), posinf=0).clip(min=0)
        return np.asarray(np.sqrt(np.average(shifts**2, axis=0, weights=weights)))

    def estimate_medians(self, statistic: Statistic) -> Array:
        """Return the medians of the studies' minima and maxima of `statistic`: (rows, 2)."""
        origin = np.zeros((1, self._axis_count))
        ranges = self._compute_ranges(statistic, origin, _build_nodes(_ESTIMATE_POINTS))
        return _select_median(ranges)[..., 0]

    def compute_intervals(self, radii: Array) -> Array:
        """Return the confidence limits at the normal scores `radii`: (radii, measures, 2)."""
        limits = self._add_curvature_error(self.compute_limits(self.measures, radii), radii)
        if self.model.restriction:  # the unrestricted limits are valid too, and can be tighter
            outer = self._unrestricted.compute_intervals(radii)
            limits = _BOUND_SIGNS * np.fmax(_BOUND_SIGNS * limits, _BOUND_SIGNS * outer)
        pairs = zip(limits, self._compute_extreme_test_measures(radii), strict=True)
        return np.array([compute_range(np.hstack([*pair, self.bounds])) for pair in pairs])

    def _add_curvature_error(self, limits: Array, radii: Array) -> Array:
        """Return `limits`, with two standard errors of `_curvature` added in quadrature.

        The curvature is proportional to the between-study covariance, so it has the relative error
        of a variance. The part that the reference's errors add counts in full, because those errors
        also skew the logits, and the resulting bias does not decrease with the number of studies.
        `_latent_model_error` estimates the same bias, and replaces that part where it is larger.
        """
        relative_error, radii = np.sqrt(2 / self.estimates.df), radii[:, None, None]
        sampling_error = self.estimates.convert_to_t(radii) * relative_error * self._curvature
        added_curvature = abs(self._curvature - self.apparent._curvature)
        model_error = radii * np.maximum(added_curvature, self._latent_model_error)
        bounds, rows = self._transform_measures(self.bounds), list(self.rows)
        with np.errstate(invalid="ignore", over="ignore"):
            margins = (_BOUND_SIGNS * (bounds - self._transform_measures(limits))).clip(min=0)
            total_margins = np.sqrt(margins**2 + sampling_error**2 + model_error**2)
            widened = bounds - _BOUND_SIGNS * total_margins
            widened = np.where(_IS_RATIO[rows], np.exp(widened), widened.clip(_MINIMA[rows], 1))
        return np.where(np.isfinite(margins), widened, limits)

    def compute_limits(self, statistic: Statistic, radii: Array) -> Array:
        """Return the extremes of `estimate_medians` over each ellipsoid: (radii, rows, 2)."""
        limits = self.trace_limits(statistic, radii, radii[:, None], _BOUND_SIGNS)
        return np.moveaxis(limits[..., 0], -1, 0)

    def trace_limits(
        self, statistic: Statistic, search_radii: Array, radii: Array, signs: Array
    ) -> Array:
        """Return limits of shape (rows, 2, searches, steps), at `radii` of shape (searches, steps).

        They are in the directions that are optimal at each of `search_radii`. `signs` is 1 to
        minimise or -1 to maximise, for the lower and for the upper bound.
        """
        directions = self._find_directions(statistic, search_radii, signs[:, None, None])
        nodes, limits = _build_nodes(_LIMIT_POINTS), np.empty((len(directions), 2, *radii.shape))
        for index, side in np.ndindex(limits.shape[:2]):
            coordinates = directions[index, side, :, :, None] * radii[..., None]
            studies = self._simulate_studies(coordinates.reshape(-1, self._axis_count), nodes)
            extremes = statistic.compute_extremes(*studies, [(statistic.rows[index], side)])
            medians = _select_median(extremes).reshape(-1, *radii.shape)
            limits[index, side] = signs[side] * np.fmin.reduce(signs[side] * medians)
        return limits

    def _find_directions(self, statistic: Statistic, radii: Array, signs: Array) -> Array:
        """Return two candidate directions to each limit, of shape (rows, 2, 2, radii, axes).

        The first is the direction of steepest descent, which is optimal if the median is smooth.
        Without heterogeneity it has kinks, so the second takes the means' direction from a grid
        search on the table of mean logits.
        """

        def compute_objective(directions: Array, nodes: Array) -> Array:
            """Return the signed median bounds, of shape (rows, 2, radii, directions)."""
            coordinates = (radii[:, None, None] * directions).reshape(-1, self._axis_count)
            block_count = -(-len(coordinates) * nodes.shape[1] // BLOCK_SIZE)
            medians = np.dstack(
                [
                    _select_median(self._compute_ranges(statistic, block, nodes, coarse=True))
                    for block in np.array_split(coordinates, block_count)
                ]
            )
            # Likelihood ratios can be infinite, and arctan keeps their differences finite.
            values = np.arctan(medians).reshape(-1, 2, len(radii), len(directions))
            return np.asarray(signs * np.where(np.isnan(values), 0, values))

        axes = np.eye(self._axis_count)
        objective = compute_objective(
            np.vstack([0 * axes[:1], axes, -axes]), _build_nodes(_LIMIT_POINTS)
        )
        forward, backward = np.split(objective[..., :1] - objective[..., 1:], 2, axis=-1)
        # A validated accuracy of 1 moves one way only, so those axes use their better side.
        descent = np.sign(forward - backward) * np.maximum(forward, backward).clip(min=0)
        two_sided = slice(self.estimates.axis_count)
        descent[..., two_sided] = (forward - backward)[..., two_sided] / 2
        descent = _normalize_rows(descent)

        marginal = self.estimates.correlation_root
        grid = np.vstack([_build_direction_grid(), marginal, -marginal])
        objective = compute_objective(grid @ axes[_MEAN_AXES], self._build_mean_nodes(_GRID_POINTS))
        searched = descent.copy()
        other_norm = np.linalg.norm(descent[..., _MEAN_AXES.stop :], axis=-1, keepdims=True)
        mean_norm = np.sqrt((1 - other_norm**2).clip(min=0))
        searched[..., _MEAN_AXES] = grid[objective.argmin(-1)] * mean_norm
        return np.stack([descent, searched], axis=2)

    def _build_mean_nodes(self, point_count: int) -> Array:
        """Return nodes with no random effect: one, unless the studies' regressors or s differ."""
        return np.zeros((3, 8 * point_count + 1 if self.estimates.regression else 1))

    def _compute_ranges(
        self, statistic: Statistic, coordinates: Array, nodes: Array, *, coarse: bool = False
    ) -> Array:
        """Return the extremes of `statistic` over s, of shape (rows, 2, points, nodes)."""
        return statistic.compute_ranges(*self._simulate_studies(coordinates, nodes, coarse=coarse))

    def _simulate_studies(
        self, coordinates: Array, nodes: Array, *, coarse: bool = False
    ) -> tuple[Array, Array]:
        """Return the three proportions, (3, points, nodes), and the s that they range over.

        `coordinates`, (points, axes), locates the mean logits in the confidence ellipsoid. Each of
        the standard normal `nodes`, (3, nodes), is one simulated study around those means.
        """
        axis_count = self.estimates.axis_count
        means, validation = coordinates[:, :axis_count], coordinates[:, axis_count:]
        studies, count = None, nodes.shape[1]
        if regression := self.estimates.regression:
            # The eight reflections of a point are one study's, so that its own nodes are symmetric.
            studies = regression.assign_studies(count // 8 if nodes.any() else count)
            studies = np.roll(np.resize(studies, count), 1)
        effects = self.estimates.between_root @ nodes
        logits = self.estimates.compute_means(means, studies) + effects[:, None]
        return convert_logits(logits), self.model.get_references(validation, studies, coarse=coarse)

    def _compute_extreme_test_measures(self, radii: Array) -> list[Array]:
        """Return, by radius, the measures of the worst and the best index test unless rejected.

        Each has the shape (measures, candidates), with a candidate for each such test and s.
        The bounds reach such a test at a peak, which any error in the fitted distribution lowers.
        So it is tested directly, by two residuals with Bonferroni's adjustment.
        """
        adjusted_radii = np.asarray(to_z_score(compute_normal_tail(radii) / 2))
        limits = self.compute_limits(self.model.extreme_residuals, adjusted_radii)
        contains_zero = (_BOUND_SIGNS * limits <= EQUALITY_TOLERANCE).reshape(-1, 2, 4).all(2)
        error_set, rate = self.model.s.error_set, self.estimates.proportions[0]
        s0, s1 = (error_set.sample_accuracies(rate) if error_set else self.model.reference_grid).T
        accuracies = self.model.get_extreme_accuracies(s0, s1)
        if self.model.prevalence:
            prevalence = np.mean(self.model.prevalence)
        else:
            prevalence = ((rate + s0 - 1) / (s0 + s1 - 1)).clip(SUM_TOLERANCE, 1 - SUM_TOLERANCE)
        values = evaluate_measures(accuracies[:, 0], accuracies[:, 1], prevalence, self.rows)
        return [values[:, mask].reshape(len(values), -1) for mask in contains_zero]

    def compute_prediction_intervals(self, alpha: float) -> Array:
        """Return a new study's limits at the level 1 - `alpha`, of shape (measures, 2).

        They are quantiles of the lower and upper bounds, over the predicted tables that s fits.
        """
        model, logits, studies = self.model, _predict_logits(self.estimates), None
        if regression := self.estimates.regression:
            studies = regression.assign_studies(_PREDICTION_POINTS)
            logits = logits + (regression.offsets @ regression.slopes)[studies].T
        proportions = convert_logits(logits)
        # A validation study counts as the set of s on the boundary of its confidence region.
        circle = np.column_stack([np.cos(_VALIDATION_ANGLES), np.sin(_VALIDATION_ANGLES)])
        references = model.get_references(to_z_score(alpha / 2) * circle, studies)
        references = references.swapaxes(1, 2).reshape(-1, 2, 1, references.shape[-1])
        if model.s.error_set:
            proportions = proportions[:, model.s.error_set.allows_rate(proportions[0])]
        elif not model.prevalence:
            (s0, s1), rates = references.swapaxes(0, 1), proportions[0]
            is_feasible = ((1 - s0 < rates) & (rates < s1)).any((0, 1))
            proportions = proportions[:, is_feasible]
            if references.shape[-1] > 1:
                references = references[..., is_feasible]
        if not proportions.size:
            return np.full((len(self.rows), 2), np.nan)
        statistic = model.make_measure_statistic(self.rows)
        bounds = np.sort(statistic.compute_ranges(proportions[:, None], references)[:, :, 0])
        last_index = np.maximum((~np.isnan(bounds)).sum(2) - 1, 0)  # NaN sorts last
        indices = np.rint(last_index * np.array([alpha / 2, 1 - alpha / 2])).astype(int)
        return np.take_along_axis(bounds, indices[..., None], 2)[..., 0]


def compute_prediction_scale(estimates: Estimates) -> tuple[Array, Array]:
    """Return a new study's 3 x 3 covariance around its mean logits, and the means' standard errors.

    The covariance is corrected for its degrees of freedom, and has a margin for undetected
    heterogeneity.
    """
    standard_errors = np.ptp(estimates.compute_logit_limits(1.0), axis=1) / 2
    standard_errors *= np.isfinite(estimates.between_sd)
    counts, df = np.maximum(estimates.study_counts, 2), estimates.residual_counts.clip(min=1)
    regression, bessel_factors = estimates.regression, np.sqrt(counts / df)
    between = np.array(estimates.between_covariance) * np.outer(bessel_factors, bessel_factors)
    leverage = regression.relative_leverage if regression else 1
    within = np.maximum(counts / leverage * standard_errors**2 - between.diagonal(), 0)
    between += np.diag(PREDICTION_VARIANCE_MARGIN * within * np.sqrt(2 / df))
    if regression:
        between += regression.offset_error_covariance
    return between, standard_errors


def _predict_logits(estimates: Estimates) -> Array:
    """Return quasi-random draws of a new study's three logits, of shape (3, points).

    They follow a trivariate t distribution. The means' sampling error and the between-study
    deviation add in quadrature.
    """
    between, standard_errors = compute_prediction_scale(estimates)
    sampling = estimates.correlation * np.outer(standard_errors, standard_errors)
    total = between + sampling + SAFETY_MARGIN * np.eye(3)
    t = np.linalg.cholesky(total) @ _build_t_points(estimates.df)
    t /= np.sqrt(total.diagonal())[:, None]
    mean, sd = np.array(estimates.mean)[:, None], np.sqrt(between.diagonal())[:, None]
    return np.asarray(mean + np.sign(t) * np.hypot(estimates.interpolate_logits(t) - mean, sd * t))


@cache
def _build_t_points(df: int) -> Array:
    """Return Sobol points from the standard trivariate t distribution, of shape (3, points)."""
    from scipy.special import chdtri, ndtri
    from scipy.stats.qmc import Sobol

    uniform = (Sobol(4, scramble=False).random(_PREDICTION_POINTS) + 0.5 / _PREDICTION_POINTS).T
    return np.asarray(ndtri(uniform[:3]) / np.sqrt(chdtri(df, uniform[3]) / df))
