"""The contrast of each measure of binary tests, including those that are not default rows."""

from dataclasses import dataclass

import numpy as np

from dilstat.identification.bounds import compute_trimming_bounds
from dilstat.identification.contrasts import (
    MEASURE_COEFFICIENTS,
    SIDE_SIGNS,
    Contrast,
    MeasureCoefficients,
    RateContrast,
)
from dilstat.identification.measures import LOWER_IS_BETTER, RATIO_MEASURES
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE

CONTRAST_MEASURES = (*MEASURE_COEFFICIENTS, "balanced_accuracy", "mcc", "kappa", *RATIO_MEASURES)
_BALANCED_ACCURACY = MeasureCoefficients(k=(0, 1), d=(0, 2, -2), origin=0.5)
_OFFSETS, _REFINEMENTS = np.linspace(-1, 1, 9), 5  # each refinement divides the step by 4


def build_binary_contrast(measure: str, tests: tuple[Array, ...]) -> Contrast:
    """Return one of CONTRAST_MEASURES for one test, or its difference between two `tests`."""
    if measure in RATIO_MEASURES:
        return RatioContrast(MeasureCoefficients((0, 0), (1, 0, 0), origin=1), tests, measure)
    if measure in ("mcc", "kappa"):
        covariance = MeasureCoefficients(k=(0, 1), d=(1, 0, 0), minimum=-1)
        return CovarianceContrast(covariance, tests, measure)
    is_balanced = measure == "balanced_accuracy"  # which is (1 + Youden's index) / 2
    return RateContrast(_BALANCED_ACCURACY if is_balanced else MEASURE_COEFFICIENTS[measure], tests)


@dataclass(frozen=True, eq=False)
class CovarianceContrast(Contrast):
    """MCC or kappa: the covariance of a test and the truth, over a function of their margins."""

    measure: str

    @property
    def has_fixed_order(self) -> bool:
        """False for a difference in kappa, whose divisors change order at a prevalence of 1/2."""
        return self.measure == "mcc" or len(self.results) == 1

    def compute_weights(self, margin: Array, prevalence: Array) -> Array:
        """Return t / divisor at each level, or the two tests' difference in it."""
        weights = []
        for t in self.results:
            a, b = (
                (margin @ t)[..., None] * (1 - prevalence),
                (margin @ (1 - t))[..., None] * prevalence,
            )
            divisor = np.sqrt(a * b) if self.measure == "mcc" else (a + b) / 2
            weights.append(t / np.where(divisor > 0, divisor, np.nan))
        return np.asarray(weights[0] if len(weights) == 1 else weights[0] - weights[1])


@dataclass(frozen=True, eq=False)
class RatioContrast(RateContrast):
    """One of RATIO_MEASURES, which is monotone in its test's true positives but not linear.

    A difference is extreme where the two tests' true positives differ most. Those latent tables
    form a segment, along which cases move between the levels "both positive" and "neither".
    """

    measure: str

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum over all latent tables."""
        return 0.0 if len(self.results) == 1 else -np.inf, np.inf

    @property
    def has_fixed_order(self) -> bool:
        """Whether trimming in one order of the levels attains the bounds at every prevalence."""
        return len(self.results) == 1

    @property
    def has_vertex_extremes(self) -> bool:
        """False: a ratio can be 0/0 at a vertex, and extreme only in the limit."""
        return False

    def compute_bounds(self, shares: Array, prevalence: Array, s1: Array) -> Array:
        """Return the two bounds, in shape (..., 2). An undefined difference counts as unbounded."""
        margin = shares.sum(-2)
        rates = [(margin @ t)[..., None, None] for t in self.results]

        def trim(weights: Array) -> Array:
            """Return the minimum and maximum of E[`weights` y], in shape (..., 2, 1)."""
            bounds = compute_trimming_bounds(weights + 0 * margin, shares, prevalence, s1)
            return np.stack(bounds, axis=-1)[..., None]

        cases = prevalence[..., None, None]
        if len(self.results) == 1:
            return self._evaluate(trim(self.results[0]), rates[0], cases)[..., 0]
        # These weights break the tie between "both" and "neither" in each direction, and so give
        # the second test's true positives at each end of the segment.
        first, second = self.results
        gap = trim(first - second)
        start, stop = 2 * gap - trim(2 * first - 3 * second), trim(3 * first - 2 * second) - 3 * gap
        signs = SIDE_SIGNS * (-1 if self.measure in LOWER_IS_BETTER else 1)
        centre, step, is_defined = np.full(gap.shape, 0.5), 0.5, np.zeros(gap.shape[:-2], bool)
        for _ in range(_REFINEMENTS):
            fractions = (centre + step * _OFFSETS).clip(0, 1)
            tp = start + fractions * (stop - start)
            with np.errstate(invalid="ignore"):
                values = self._evaluate(tp + gap, rates[0], cases)
                values = signs[:, None] * (values - self._evaluate(tp, rates[1], cases))
            is_defined |= ~np.isnan(values).all((-2, -1))
            values[np.isnan(values)] = -np.inf
            centre, step = np.take_along_axis(fractions, values.argmin(-1)[..., None], -1), step / 4
        bounds = np.where(is_defined[..., None], values.min(-1) * signs, np.nan)
        return np.where(abs(bounds) < EQUALITY_TOLERANCE, 0.0, bounds)

    def _evaluate(self, tp: Array, positive_rate: Array, prevalence: Array) -> Array:
        """Return the ratio of a test with these margins and the true positives `tp`."""
        cells = np.array(
            [tp, positive_rate - tp, prevalence - tp, 1 - positive_rate - prevalence + tp]
        )
        tp, fp, fn, tn = np.where(cells < EQUALITY_TOLERANCE, 0.0, cells)
        with np.errstate(divide="ignore", invalid="ignore"):
            positive, negative = np.array([tp / fp, fn / tn]) * (1 / prevalence - 1)
            ratios = positive, negative, positive / negative
        return np.asarray(ratios[RATIO_MEASURES.index(self.measure)])
