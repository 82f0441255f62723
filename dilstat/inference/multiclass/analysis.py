"""The arrays that multiclass results report: by classifier, by class and by pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.latent import build_test_targets
from dilstat.inference.comparisons.correlation import estimate_joint_errors
from dilstat.inference.comparisons.fit import ContrastEstimates, ContrastSummary
from dilstat.inference.comparisons.pairs import JointAnalysis, Pair
from dilstat.inference.multiclass.fit import MULTICLASS_MEASURES, MeasureEstimate, MulticlassFit
from dilstat.inference.profile.breakdown import find_error_rate_breakdown
from dilstat.inference.profile.intervals import align_with_test
from dilstat.inference.step_down import JointErrors
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE

_BREAKDOWN_STEPS = (2,) * 7  # bisection, since each error rate needs its own solution


class MulticlassAnalysis(JointAnalysis):
    """The classifiers of one fit. A value is NaN where the fit has no bounds, or no intervals."""

    measures = MULTICLASS_MEASURES
    fit: MulticlassFit

    def count_rows(self, pair: Pair) -> Array:
        """Return the rows with both results, as one level."""
        return np.array(self.fit.joint.reference_counts[:2])[:, None]

    def estimate_differences(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        raise NotImplementedError("A multiclass difference is not a binary contrast.")

    def estimate_errors(self, measure: str) -> JointErrors | None:
        """Return the joint errors of the apparent accuracies; None for a macro average or an audit.

        They are those of binary tests that agree with a binary reference where they are correct.
        """
        fit = self.fit
        if measure != "accuracy" or fit.true_labels is not None:
            return None
        reference = (fit.labels == fit.classes[0]).astype(np.int8)
        results = tuple(reference ^ (each != fit.labels) for each in fit.joint.results)
        binary = replace(fit, joint=replace(fit.joint, results=results, reference=reference))
        return estimate_joint_errors(binary, [build_test_targets((measure,))] * len(results))

    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        fit, indices = self.fit, range(len(self.names))
        bounds = np.full((len(indices), 2), np.nan)
        if fit.has_bounds:
            with create_progress_bar("Bounding", len(indices), None) as bar:
                for index in indices:
                    bounds[index] = fit.estimate_measure(index, measure).bounds
                    bar.update()
        return bounds, self._compute_apparent(measure)

    def _compute_apparent(self, measure: str) -> Array:
        """Return each classifier's `measure` with the reference as the truth: (classifiers,)."""
        fit, indices = self.fit.apparent_fit, range(len(self.names))
        if not self.fit.has_bounds:
            return np.full(len(indices), np.nan)
        return np.array([fit.estimate_measure(index, measure).bounds[0] for index in indices])

    def compute_intervals(self, measure: str, alpha: float) -> Array:
        """Return each classifier's limits, in shape (classifiers, 2)."""
        fit, indices = self.fit, range(len(self.names))
        if fit.failure:
            return np.full((len(indices), 2), np.nan)
        return np.array([fit.estimate_measure(i, measure).compute_interval(alpha) for i in indices])

    def compute_class_estimates(self, classifier: int, alpha: float) -> Array:
        """Return the bounds, apparent value and limits, in shape (classes, CLASS_MEASURES, 5)."""
        fit = self.fit
        values = np.full((len(fit.classes), 3, 5), np.nan)
        if fit.has_bounds:
            values[..., :2] = fit.estimate_classes(classifier).bounds
            values[..., 2] = fit.apparent_fit.estimate_classes(classifier).bounds[..., 0]
        if not fit.failure:
            values[..., 3:] = fit.estimate_classes(classifier).compute_intervals(alpha)
        return values

    def compute_chance_pvalue(self, classifier: int) -> float:
        """Return the p-value for a balanced accuracy above that of any uninformative classifier."""
        if (fit := self.fit).failure:
            return np.nan
        estimate = fit.estimate_measure(classifier, "balanced_accuracy")
        return float(estimate.compute_pvalues(1 / len(fit.classes), fit.alpha, fit.design_df)[0])

    def find_chance_breakdown(self) -> Array:
        """Return the error rate at which the only classifier's bound, or limit, reaches chance."""
        return self._find_error_rates(
            lambda fit: fit.bound_macro_side(0, "balanced_accuracy", -1),
            lambda limits: limits[0] - 1 / len(self.fit.classes),
        )

    def summarize_differences(
        self, measure: str, pairs: Sequence[Pair], alpha: float
    ) -> ContrastSummary:
        fit = self.fit
        if (key := (measure, tuple(pairs), alpha)) in self._summaries:
            return self._summaries[key]
        bounds, intervals, pvalues = np.full((3, len(pairs), 2), np.nan)
        if fit.has_bounds and measure == "accuracy":
            parts = [fit.collapse_pair(*pair) for pair in pairs]
            ratios = replace(parts[0], tables=[part.tables[0] for part in parts])
            bounds = ratios.bounds[:, 0]
            if not fit.failure:
                intervals = ratios.compute_intervals(alpha)[:, 0]
                pvalues = ratios.solver.compute_pvalues(0.0)[:, 0]
        elif fit.has_bounds:
            for index, pair in enumerate(pairs):
                estimate = _estimate_difference(fit, measure, pair)
                bounds[index] = estimate.bounds
                if not fit.failure:
                    intervals[index] = estimate.compute_interval(alpha)
                    pvalues[index] = estimate.compute_pvalues(0.0, fit.alpha, fit.design_df)
        apparent = self._compute_apparent(measure)[np.array(pairs)] @ [1, -1]
        pvalue, is_above = pvalues.min(1), pvalues[:, 0] < pvalues[:, 1]
        intervals = align_with_test(intervals, bounds, 0.0, pvalue, is_above, alpha)
        df = np.full(len(pairs), np.inf)
        self._summaries[key] = ContrastSummary(bounds, apparent, intervals, pvalue, is_above, df)
        return self._summaries[key]

    def find_order_breakdown(self, measure: str, pair: Pair) -> Array:
        """Return the error rate at which the bounds on a difference, or its interval, reach 0."""
        if measure == "accuracy":
            return self._find_error_rates(
                lambda fit: _estimate_difference(fit, measure, pair),
                lambda limits: max(limits[0], -limits[1]),
            )
        # The bounds contain the apparent difference, so only those that face each other can meet.
        apparent = self._compute_apparent(measure)
        worse, better = sorted(pair, key=lambda index: apparent[index])
        return self._find_error_rates(
            lambda fit: fit.bound_macro_side(better, measure, -1).subtract(
                fit.bound_macro_side(worse, measure, 1)
            ),
            lambda limits: limits[0],
        )

    def _find_error_rates(
        self,
        estimate: Callable[[MulticlassFit], MeasureEstimate],
        get_margin: Callable[[Array], float],
    ) -> Array:
        """Return the error rates up to which the margins of the bounds and limits are positive.

        The shape is (1, 2). A value is 0 if not even a perfect reference would do.
        """
        if self.fit.true_labels is not None:
            raise ValueError(
                "breakdown varies an assumed error rate, and an audit estimates it. Fit the model "
                "with error_rate in s and without truth."
            )
        fit = self.fit
        estimate_at = cache(lambda s: estimate(replace(fit, s=s)))

        def find_crossing(get_limits: Callable[[MeasureEstimate], Array]) -> float:
            def compute_margins(references: list[Reference]) -> Array:
                margins = [get_margin(get_limits(estimate_at(s))) for s in references]
                return np.asarray(np.array(margins) - EQUALITY_TOLERANCE)

            return float(find_error_rate_breakdown(compute_margins, fit.s, _BREAKDOWN_STEPS)[0])

        value = find_crossing(lambda x: x.bounds) if fit.has_bounds else np.nan
        limit = np.nan if fit.failure else find_crossing(lambda x: x.compute_interval(fit.alpha))
        return np.array([[value, limit]])


def _estimate_difference(fit: MulticlassFit, measure: str, pair: Pair) -> MeasureEstimate:
    """Return the first classifier's `measure` less the second's."""
    if measure == "accuracy":
        return MeasureEstimate.from_ratio(fit.collapse_pair(*pair))
    first, second = (fit.estimate_measure(index, measure) for index in pair)
    return first.subtract(second)
