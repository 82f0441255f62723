"""One pool of studies: its estimates, and the median bounds with their intervals and test."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.assumptions.reference import PERFECT_REFERENCE, Reference
from dilstat.identification.bounds import PrevalenceRange, compute_population_shares
from dilstat.identification.identified_set import IdentifiedSegments
from dilstat.identification.measures import ALL_MEASURES, LOWER, MEASURE_INDEX, UPPER
from dilstat.inference.dilation.verdicts import TestOutcome
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.dilation import YOUDEN_ROWS, run_pooled_test
from dilstat.inference.pooling.estimates import Estimates, convert_logits
from dilstat.inference.pooling.medians import ALL_ROWS, MIN_PREDICTION_ALPHA, MedianEstimator
from dilstat.inference.pooling.studies import Binomials, build_binomials, compute_table_shares
from dilstat.inference.pooling.study_model import StudyModel
from dilstat.inference.pooling.terms import compute_coefficient_table, run_term_tests
from dilstat.inference.profile.intervals import align_measures
from dilstat.messages.errors import check_alpha
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, TINY, TINY_PROBABILITY
from dilstat.tables.sample import Sample

_NEGLIGIBLE_SD = 0.005  # a smaller standard deviation prints as 0


@dataclass(frozen=True, eq=False)
class BoundsBox(IdentifiedSegments):
    """The identified set of the median specificity and sensitivity: the product of their bounds.

    The two medians can come from different studies, so they need not lie on one line segment.
    """

    limits: Array  # rows (lower, upper) for specificity and sensitivity

    @classmethod
    def from_bounds(cls, bounds: Array) -> Self:
        """Return the set for `bounds` of shape (measures, 2). It is empty if they are NaN."""
        limits = bounds[[MEASURE_INDEX["specificity"], MEASURE_INDEX["sensitivity"]]]
        segment_count = int(not np.isnan(limits).any())
        prevalence = bounds[MEASURE_INDEX["prevalence"], :segment_count]
        return cls(
            np.nan, prevalence, bounds[MEASURE_INDEX["youden"], :, None][:, :segment_count], limits
        )

    @property
    def outline(self) -> Array:
        """The corners as rows (specificity, sensitivity): four, one for a point, or none."""
        if self.is_empty:
            return np.empty((0, 2))
        corners = np.column_stack([self.limits[0, [0, 1, 1, 0]], self.limits[1, [0, 0, 1, 1]]])
        return corners if np.ptp(self.limits, axis=1).max() > EQUALITY_TOLERANCE else corners[:1]

    def compute_distance(self, specificity: float, sensitivity: float) -> float:
        """Return the Chebyshev distance from this point to the set; infinite if that is empty."""
        point = np.array([specificity, sensitivity])
        return np.inf if self.is_empty else float(abs(point.clip(*self.limits.T) - point).max())


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    """The random-effects fit of independent studies, under one set of assumptions.

    Bounds and intervals have shape (measures, 2), and apply to each measure's median over studies.
    """

    studies: Mapping[str, Sample]  # by label
    s: Reference
    restriction: Restriction
    alpha: float
    prevalence: PrevalenceRange  # if every study is a case-control sample
    estimates: Estimates | None  # None if there are too few studies
    outcome: TestOutcome
    notes: tuple[str, ...] = ()
    design: StudyDesign | None = None  # None if all studies have the same mean logits
    _intervals: dict[float, Array] = field(default_factory=dict, init=False)  # by alpha
    _predictions: dict[float, Array] = field(default_factory=dict, init=False)
    _estimators: dict[tuple[int, ...], MedianEstimator] = field(default_factory=dict, init=False)

    @cached_property
    def _binomials(self) -> Binomials:
        """The studies' successes and failures for each of the three proportions."""
        return build_binomials(list(self.studies.values()))

    def _get_estimator(self, rows: tuple[int, ...] = ALL_ROWS) -> MedianEstimator:
        """Return the estimator of these `rows` of ALL_MEASURES. It needs `estimates`."""
        assert self.estimates
        if rows not in self._estimators:
            model = StudyModel(self.s, self.restriction, self.prevalence)
            outcomes = np.vstack([self._binomials.successes, self._binomials.failures])
            self._estimators[rows] = MedianEstimator(self.estimates, model, outcomes, rows)
        return self._estimators[rows]

    @property
    def counts(self) -> Array:
        """A row (tp, fp, fn, tn) for each study."""
        return np.array([sample.counts for sample in self.studies.values()]).reshape(-1, 4)

    @property
    def study_roc_points(self) -> Array:
        """Each study's apparent (false-positive rate, sensitivity); NaN for an empty class."""
        tp, fp, fn, tn = self.counts.T
        with np.errstate(invalid="ignore"):
            return np.column_stack([fp / (fp + tn), tp / (tp + fn)])

    @cached_property
    def shares(self) -> Array:
        """The shares of (tp, fp, fn, tn) in the table that has the three median proportions."""
        if not self.estimates:
            return np.full(4, np.nan)
        proportions = self.estimates.proportions
        if not self.prevalence:
            return compute_table_shares(*proportions)
        s0, s1 = self.s.estimate_outline.mean(0)
        balanced = compute_table_shares(0.5, *proportions[1:])
        return compute_population_shares(balanced, s0, s1, np.mean(self.prevalence))

    @cached_property
    def apparent(self) -> Array:
        """The medians of the studies' measures, with the reference taken as the truth."""
        if not self.estimates:
            return np.full(len(MEASURE_INDEX), np.nan)
        return self._get_estimator().apparent.bounds[:, LOWER]

    @cached_property
    def bounds(self) -> Array:
        """The medians of the studies' bounds; NaN if the median study violates an assumption."""
        return self.compute_bounds(ALL_ROWS)

    def compute_bounds(self, rows: tuple[int, ...]) -> Array:
        """Return these `rows` of `bounds`, and compute no others."""
        if self.estimates and self._get_estimator(YOUDEN_ROWS).fits_assumptions:
            return self._get_estimator(rows).bounds
        return np.full((len(rows), 2), np.nan)

    @property
    def identified_set(self) -> BoundsBox:
        """The identified set of the median specificity and sensitivity."""
        return BoundsBox.from_bounds(self.bounds)

    @property
    def is_tested(self) -> bool:
        """Whether the test of dilation ran. Without it, all intervals are NaN."""
        return not np.isnan(self.outcome.pvalue)

    def with_test(self) -> Pool:
        """Return a copy whose outcome is the test of dilation under its own assumptions."""
        estimator = self._get_estimator(YOUDEN_ROWS)
        outcome = run_pooled_test(estimator, list(self.studies.values()), self.alpha)
        pool = replace(self, outcome=outcome)
        pool._estimators.update(self._estimators)
        return pool

    def refit(self, s: Reference) -> Pool:
        """Return the pool and its test at another `s`, on which the estimates do not depend."""
        pool = replace(self, s=s)
        return pool.with_test() if self.estimates else pool

    def as_apparent(self) -> Pool:
        """Return a copy that takes the reference as the truth. The test is not run again."""
        return replace(self, s=PERFECT_REFERENCE, restriction=UNRESTRICTED)

    def resolve_alpha(self, alpha: float | None) -> float:
        """Return `alpha` after validation, or the pool's own if it is None."""
        return self.alpha if alpha is None else check_alpha(alpha)

    def compute_limits(self, radii: Numbers, rows: tuple[int, ...] = ALL_ROWS) -> Array:
        """Return the limits, (..., rows, 2), of `rows` of ALL_MEASURES at normal scores `radii`."""
        limits = self._get_estimator(rows).compute_intervals(np.ravel(radii))
        return limits.reshape(*np.shape(radii), len(rows), 2)

    def compute_intervals(self, alpha: float | None = None) -> Array:
        """Return the confidence intervals at the level 1 - `alpha`, aligned with the test."""
        alpha, test = self.resolve_alpha(alpha), self.outcome
        if not self.is_tested:
            return np.full((len(MEASURE_INDEX), 2), np.nan)
        if alpha not in self._intervals:
            limits = self.compute_limits(float(to_z_score(alpha / 2)))
            self._intervals[alpha] = align_measures(
                limits, self.bounds, ALL_MEASURES, test.pvalue, test.is_above_chance, alpha
            )
        return self._intervals[alpha]

    def compute_apparent_intervals(self, alpha: float | None = None) -> Array:
        """Return the confidence intervals for `apparent`, even if the data reject s."""
        if not self.estimates:
            return self.compute_intervals(alpha)
        # The apparent prevalence of a case-control sample is the implied P(r = 1).
        prevalence = self._get_estimator().apparent.model.prevalence
        return (
            replace(self.as_apparent(), prevalence=prevalence).with_test().compute_intervals(alpha)
        )

    def compute_prediction_intervals(self, alpha: float | None = None) -> Array:
        """Return intervals for a new study's true values. They contain the confidence intervals."""
        alpha = self.resolve_alpha(alpha)
        if not self.is_tested or alpha < MIN_PREDICTION_ALPHA:
            return np.full((len(MEASURE_INDEX), 2), np.nan)
        if alpha not in self._predictions:
            both = (
                self.compute_intervals(alpha),
                self._get_estimator().compute_prediction_intervals(alpha),
            )
            lower, upper = np.fmin(*both)[:, LOWER], np.fmax(*both)[:, UPPER]
            self._predictions[alpha] = np.column_stack([lower, upper])
        return self._predictions[alpha]

    @property
    def correlation(self) -> Array:
        """The 3 x 3 between-study correlations of the logits; NaN for one that does not vary."""
        if not self.estimates:
            return np.full((3, 3), np.nan)
        sd = np.where(self.estimates.between_sd > _NEGLIGIBLE_SD, self.estimates.between_sd, np.nan)
        return np.asarray((self.estimates.between_covariance / np.outer(sd, sd)).clip(-1, 1))

    @property
    def coefficients(self) -> Array:
        """`compute_coefficient_table` for the design. It needs `design` and `estimates`."""
        assert self.estimates
        return compute_coefficient_table(self.estimates, self.alpha)

    @cached_property
    def term_tests(self) -> Array:
        """`run_term_tests` for the design. It needs `design` and `estimates`."""
        assert self.estimates
        return run_term_tests(self.estimates, self._binomials)

    @cached_property
    def heterogeneity(self) -> dict[str, Array]:
        """The columns of the heterogeneity table, which has a row for each of PROPORTIONS."""
        study_counts = self._binomials.study_counts
        medians, sd, limits = np.full(3, np.nan), np.full(3, np.nan), np.full((3, 2), np.nan)
        if estimates := self.estimates:
            medians, sd = estimates.proportions, estimates.between_sd
            t_score = estimates.convert_to_t(to_z_score(self.alpha / 2))
            limits = convert_logits(estimates.compute_logit_limits(t_score))
            limits[study_counts == 0] = np.nan
        # Higgins and Thompson's typical within-study variance, with the weights n p (1 - p).
        trials = self._binomials.successes + self._binomials.failures
        weights = trials * (medians * (1 - medians))[:, None] + TINY_PROBABILITY
        total = weights.sum(1)
        within_variance = (study_counts - 1) * total / (total**2 - (weights**2).sum(1) + TINY)
        return {
            "studies": study_counts,
            "estimate": medians,
            "lower": limits[:, LOWER],
            "upper": limits[:, UPPER],
            "sd": sd,
            "i2": sd**2 / (sd**2 + within_variance),
        }
