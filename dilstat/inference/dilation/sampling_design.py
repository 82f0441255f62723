"""The covariance of a table, and the signed likelihood root, under a complex sampling design.

The root comes from the profile likelihood of the confidence intervals. Its square is the minimum
deviance at which the index test is uncorrelated with the truth, divided by the design effect of its
score. The same fit takes the counts of a validation study.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.dependence import UNRESTRICTED, OddsRatioRestriction, Restriction
from dilstat.identification.latent import build_covariance_targets
from dilstat.identification.odds_ratio import OddsRatioBoundary
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.dilation.boundary import Boundary
from dilstat.inference.dilation.likelihood_root import LikelihoodRoots, compute_null_parameters
from dilstat.inference.profile.design_effect import (
    compute_rate_trials,
    compute_scalings,
    compute_unit_counts,
)
from dilstat.inference.profile.interior_point import Iterate
from dilstat.inference.profile.intervals import MAX_HALF_DEVIANCE, NEGLIGIBLE_EXCESS, PILOT_COUNT
from dilstat.inference.profile.likelihood import TOLERANCE, LatentLikelihood, StartingPoint
from dilstat.inference.profile.outcomes import VALIDATION_ROWS, build_outcomes
from dilstat.numerics.arrays import Array, select_rows
from dilstat.numerics.tolerances import SAFETY_MARGIN, TINY, TINY_PROBABILITY
from dilstat.tables.axes import FLIPPED_CELL_ORDER, REFERENCE_INDICATOR
from dilstat.tables.sample import Sample

# The permutation between (tp, fp, fn, tn) and a `TableEstimate`'s flattened cells, either way.
ESTIMATE_CELLS = [3, 1, 2, 0]
_SAME_REFERENCE_CLASS = 1.0 * (REFERENCE_INDICATOR[:, None] == REFERENCE_INDICATOR)


class BatchDesign(NamedTuple):
    """The sampling designs of a batch. Every array has one row per table."""

    estimates: Array  # of `TableEstimate`
    shares: Array  # (tables, 4): the sample's own, also in a case-control sample
    loadings: Array  # (tables, 4, 3): the shares' sampling error is loadings @ Z, for a normal Z
    rate_trials: Array  # the effective sample size for P(r = 1)
    df: Array
    similarity: Array  # to a simple random sample of the complete rows, from 0 to 1

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> BatchDesign:
        estimates = [sample.estimate for sample in samples]
        eigenvalues, eigenvectors = np.linalg.eigh(list(map(_get_covariance, samples)))
        return cls(
            np.fromiter(estimates, object),
            np.array([sample.shares for sample in samples]),
            (eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None])[..., 1:],
            np.array(list(map(compute_rate_trials, estimates))),
            np.array([each.design.effective_df if each.design else np.inf for each in estimates]),
            np.array(list(map(_compute_similarity, samples))),
        )

    def compute_case_control_loadings(self, population_shares: Array) -> Array:
        """Return the loadings of `population_shares`, whose reference classes have fixed totals."""
        class_shares = self.shares @ _SAME_REFERENCE_CLASS
        class_loadings = _SAME_REFERENCE_CLASS @ self.loadings
        within_class = self.loadings - (self.shares / class_shares)[..., None] * class_loadings
        weights = population_shares @ _SAME_REFERENCE_CLASS / class_shares
        return np.asarray(within_class * weights[..., None])


def has_design(sample: Sample) -> bool:
    """Return whether `sample` differs from a simple random sample. Equal weights do not."""
    if sample.prevalence or not (design := sample.design):
        return bool(sample.prevalence)
    is_weighted = design.effective_unit_count < design.unit_count * (1 - SAFETY_MARGIN)
    is_simple = (
        sample.estimate.design and design.stratum_count == 1 and design.design_df == sample.nobs - 1
    )
    return bool(
        design.is_clustered
        or design.is_external
        or sample.incomplete_count
        or is_weighted
        or not is_simple
    )


def compute_max_design_effect(sample: Sample) -> float:
    """Return the survey's largest design effect over all linear functions of the shares."""
    if not (design := sample.survey_design):
        return 1.0
    minimum = 1.0 if design.is_clustered else design.unit_count / design.effective_unit_count
    return float(max(_compute_design_effects(sample)[-1], minimum))


def _get_covariance(sample: Sample) -> Array:
    """Return the 4 x 4 covariance of the shares: the design's, or else the multinomial's."""
    design, shares = sample.estimate.design, sample.shares
    if design and not callable(design.covariance):
        return np.asarray(design.covariance[np.ix_(ESTIMATE_CELLS, ESTIMATE_CELLS)])
    if sample.design:
        return np.array(sample.design.covariance)
    return np.asarray((np.diag(shares) - np.outer(shares, shares)) / sample.nobs)


def _compute_similarity(sample: Sample) -> float:
    """Return how near the design is to simple random sampling of its complete rows, from 0 to 1.

    That is max(2 rho - 1, 0), where rho is the smallest ratio, or reciprocal of one, by which the
    design changes a cell's share or a variance.
    """
    if sample.prevalence or not sample.design or sample.design.is_external:
        return 0.0
    counts = np.array(sample.counts)
    weights = sample.shares[counts > 0] * sample.nobs / counts[counts > 0]
    ratios = np.append(weights, _compute_design_effects(sample)[5 - len(weights) :]) + TINY
    return float(max(2 * np.minimum(ratios, 1 / ratios).min() - 1, 0))


def _compute_design_effects(sample: Sample) -> Array:
    """Return the four eigenvalues of the design covariance relative to the multinomial's.

    These generalised design effects (Rao and Scott 1984) are in increasing order. One is 0, and so
    is one more for each empty cell.
    """
    assert sample.design
    scale = np.sqrt(sample.nobs / (sample.shares + TINY**0.5)) * (sample.shares > 0)
    return np.linalg.eigvalsh(np.array(sample.design.covariance) * np.outer(scale, scale))


class ProfileInputs(NamedTuple):
    """A batch as the profile likelihood takes it. Every array has one row per table."""

    estimates: Array  # of `TableEstimate`
    shares: Array  # (tables, 4), of the population
    loadings: Array  # see `Batch.compute_loadings`
    nobs: Array
    accuracy: Array  # (tables, 2): s
    prevalence: Array  # (tables, 2): its range in a case-control sample, and otherwise NaN


class NullFit(NamedTuple):
    """The maximum-likelihood dilation for each table."""

    root: Array
    df: Array
    shares: Array  # (tables, 4)
    accuracy: Array  # (tables, 2): the fitted s
    sample_fraction: Array  # of the deviance; the remainder is the validation study's


class NearestBoundary(NamedTuple):
    """Each table's position relative to the two boundaries of the null."""

    is_inverted: Array  # whether `near` is the boundary toward inverted tests
    near: Boundary | OddsRatioBoundary
    far: Boundary | OddsRatioBoundary
    wald_statistic: Array  # the constraint of `near`, divided by its standard error
    effective_size: Array  # of a simple random sample with that standard error


def find_nearest_boundary(tables: ProfileInputs, restriction: Restriction) -> NearestBoundary:
    """Return the boundary of the null that is nearest each table, and a Wald test against it."""
    e0, e1 = 1 - tables.accuracy.T
    build: type[Boundary | OddsRatioBoundary] = Boundary
    sides = restriction.compute_boundary_offsets(e0, e1)
    if isinstance(restriction, OddsRatioRestriction):
        build, limits = OddsRatioBoundary, restriction.odds_ratio
        sides = tuple((e0, e1, np.full(len(e0), k)) for k in (1 / limits.high, limits.low))
    informative, inverted = np.array(sides)
    inverted_excess = build(*inverted).evaluate_constraint(tables.shares.T[FLIPPED_CELL_ORDER])
    is_inverted = inverted_excess > build(*informative).evaluate_constraint(tables.shares.T)
    parameters = np.where(is_inverted, [inverted, informative], [informative, inverted])
    near, far = build(*parameters[0]), build(*parameters[1])

    shares = _flip_inverted(tables.shares, is_inverted).T
    gradient = _flip_inverted(np.transpose(near.compute_gradient(shares)), is_inverted)
    floor = SAFETY_MARGIN / tables.nobs  # both variances are 0 for a table with no discordant row
    row_variance = np.vecdot(gradient**2, tables.shares) + floor
    design_variance = (np.vecmat(gradient, tables.loadings) ** 2).sum(1) + floor / tables.nobs
    size = row_variance / design_variance
    wald_statistic = near.evaluate_constraint(shares) * np.sqrt(size / row_variance)
    return NearestBoundary(is_inverted, near, far, wald_statistic, size)


def compute_design_roots(
    tables: ProfileInputs, restriction: Restriction, is_testable: Array, df: Array
) -> LikelihoodRoots:
    """Return the design-adjusted likelihood roots, each at its table's own s.

    A dilation, or a table that is not testable, gets the Wald statistic and the design's `df`.
    """
    nearest = find_nearest_boundary(tables, restriction)
    root, shares, df = nearest.wald_statistic.copy(), tables.shares.copy(), df.copy()
    if len(rows := np.flatnonzero((root > 0) & is_testable)):
        fit = fit_null(select_rows(tables, rows), restriction, nearest.is_inverted[rows])
        root[rows], df[rows], shares[rows] = fit.root, fit.df, fit.shares
    return build_roots(nearest, root, shares)._replace(df=df)


def build_roots(nearest: NearestBoundary, root: Array, null_shares: Array) -> LikelihoodRoots:
    """Return `root` with its distribution at `null_shares`, for the effective sample size."""
    table = _flip_inverted(null_shares, nearest.is_inverted).T + TINY_PROBABILITY
    parameters = compute_null_parameters(nearest.near, nearest.far, table, nearest.effective_size)
    return LikelihoodRoots(root, nearest.is_inverted, *parameters)


def _flip_inverted(cells: Array, is_inverted: Array) -> Array:
    """Return `cells`, of shape (tables, 4), with t replaced by 1 - t where `is_inverted`."""
    return np.where(is_inverted[:, None], cells[:, FLIPPED_CELL_ORDER], cells)


def fit_null(
    tables: ProfileInputs,
    restriction: Restriction,
    is_inverted: Array,
    validation_counts: Array | None = None,
) -> NullFit:
    """Fit each table as a dilation, at its own s or jointly with a validation study.

    `validation_counts` has rows (tp, fp, fn, tn). As in a simple random sample, each cell that
    favours a dilation gets a pseudo-count. A study's error cells get two, which makes a binomial's
    root match its exact one-sided tail.
    """
    from scipy.special import kl_div

    accuracy = tables.accuracy
    if restriction.identifies_point:  # the null is then that t and r are independent
        accuracy, restriction = np.ones(accuracy.shape), UNRESTRICTED
    prevalences = [None if np.isnan(ends[0]) else tuple(ends) for ends in tables.prevalence]
    assumptions = [
        Assumptions(s[None, :, None].repeat(2, axis=2), None, prevalence, restriction)
        if validation_counts is None
        else Assumptions(None, tuple(validation_counts[row]), prevalence, restriction)
        for row, (s, prevalence) in enumerate(zip(accuracy, prevalences, strict=True))
    ]
    # Either error rate alone can cause a dilation, so a study's fit also starts from each extreme.
    starts = np.zeros(1, int) if validation_counts is None else np.array([0, -1, 1])
    rows = np.arange(len(accuracy)).repeat(len(starts))
    estimates, assumptions = list(tables.estimates[rows]), [assumptions[row] for row in rows]
    outcomes = build_outcomes(estimates, assumptions, complete_only=False)
    units = compute_unit_counts(estimates, assumptions, outcomes)
    (y, r, t), sides = outcomes.coordinates, is_inverted[rows].astype(int)
    is_study = outcomes.row_classes == VALIDATION_ROWS
    pseudo_counts = np.where(is_study, 2 * (y != r), (t != r) != sides[:, None]) * PSEUDO_COUNT
    counts = outcomes.counts + np.maximum(pseudo_counts * units, PILOT_COUNT**2 * (units > 0))

    start = StartingPoint(np.tile(starts, len(accuracy)), is_class_empty=False)
    likelihood = LatentLikelihood(outcomes, assumptions, build_covariance_targets(), start)
    models = np.arange(len(estimates))
    maximum = likelihood.maximize(models, counts)
    max_excess = MAX_HALF_DEVIANCE * units.max(1)
    if restriction.is_nonlinear:  # this fit also gives the statistic of a simple random sample
        max_excess = np.maximum(max_excess, counts.sum(1))
    stops = maximum.half_deviance + max_excess, 0.0 * models, models - np.inf
    initial = likelihood.initialize(models, counts, sides)[0]
    solution = likelihood.minimize(models, counts, sides, stops, initial, TOLERANCE)
    scores = (maximum.expected + TINY) / (solution.expected + TINY) - 1
    design_effect, df = compute_scalings(estimates, outcomes, scores, solution.expected, units)
    excess = solution.half_deviance - maximum.half_deviance
    deviance = 2 * np.where(excess > NEGLIGIBLE_EXCESS, excess, 0) / design_effect

    best = models[:: len(starts)] + deviance.reshape(-1, len(starts)).argmin(1)
    latent = Iterate(*solution.state).x[best].reshape(-1, 2, 2, 2)  # axes (table, y, r, t)
    observed = latent.sum(1) / latent.sum((1, 2, 3))[:, None, None]
    contributions = kl_div(maximum.expected, solution.expected)[best].clip(0) + TINY
    return NullFit(
        root=np.sqrt(deviance[best]),
        df=df[best],
        shares=observed.reshape(-1, 4)[:, ESTIMATE_CELLS],
        accuracy=latent.sum(3)[:, [0, 1], [0, 1]] / latent.sum((2, 3)),
        sample_fraction=contributions @ ~is_study / contributions.sum(1),
    )
