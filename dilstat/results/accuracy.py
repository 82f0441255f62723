"""What the results on one binary test's accuracy share: of a table, an audit or a pool."""

__lazy_modules__ = ["dilstat.inference.audit.fit", "dilstat.inference.pooling.pool"]

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

import numpy as np
import pandas as pd

from dilstat.identification.measures import LOWER, MEASURE_INDEX
from dilstat.inference.audit.fit import AuditFit
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.outcome import Outcome
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.profile.breakdown import find_error_rate_breakdown
from dilstat.messages.errors import check_alpha, check_probabilities, check_probability
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.report import numbers
from dilstat.results.base import Record, to_plain_records
from dilstat.results.probabilities import PostTest
from dilstat.results.result import Results, build_breakdown_frame
from dilstat.results.storage.codec import Json

MAIN_MEASURES = ("sensitivity", "specificity", "youden")  # whose bounds are in `record`


class AccuracyResults[F: Fit | AuditFit | Pool](Results[F]):
    """The accuracy of one binary test, with a test of whether it is a dilation."""

    @property
    def statistic(self) -> float:
        """The test's statistic; NaN when none ran."""
        return self._fit.outcome.statistic

    @property
    def critical_value(self) -> float:
        """The highest statistic that does not reject."""
        return self._fit.outcome.critical_value

    @property
    def reject(self) -> bool:
        """Whether ``pvalue <= alpha``, which is also whether ``statistic > critical_value``."""
        return bool(self._fit.outcome.pvalue <= self.alpha)

    @property
    def reason(self) -> str | None:
        """Why there is no test, or why it could not reject."""
        return self._fit.outcome.reason

    def post_test(self, pretest: float | Sequence[float] = 0.5) -> PostTest:
        """The probability of the condition after each result, from one or more pre-test values.

        Notes
        -----
        By Bayes' rule, the post-test odds are the pre-test odds times a likelihood ratio, which
        here runs over its bounds or its confidence interval.

        References
        ----------
        Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.

        Examples
        --------
        >>> from dilstat import DilationModel
        >>> result = DilationModel.from_counts(tp=40, fp=10, fn=10, tn=40, s=(0.9, 0.9)).fit()
        >>> [round(end, 2) for end in result.post_test(0.5).positive]
        [0.7, 0.9]
        """
        values = check_probabilities("pretest", pretest, strict=True)
        ratios = ["lr_positive", "lr_negative"]
        return PostTest(
            tuple(values) if np.ndim(pretest) else values[0],
            self._compute_bounds(ratios)[0, :, :2],
            self._compute_intervals(ratios, None)[0],
            self.alpha,
            self._fits,
        )

    def test_minimum(
        self,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        alpha: float | None = None,
    ) -> MinimumTest:
        """Whether the index test meets minimum requirements over the whole identified set.

        The answer's ``breakdown()`` says how accurate the reference must be for that.

        Notes
        -----
        An intersection-union test: it rejects when each required measure's `conf_int` lies above
        its minimum, and so needs no adjustment for testing two. See :doc:`/method`.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.test_minimum(sensitivity=0.8, specificity=0.97).meets
        False
        """
        if sensitivity is None and specificity is None:
            raise ValueError("Give a minimum sensitivity, a minimum specificity, or both.")
        options = {"sensitivity": sensitivity, "specificity": specificity}
        minima = {name: check_probability(name, x) for name, x in options.items() if x is not None}
        alpha = self.alpha if alpha is None else check_alpha(alpha)
        limits = self._compute_intervals(list(options), alpha)[0, :, LOWER]
        lower_bounds = {
            name: float(self._fit.bounds[MEASURE_INDEX[name], LOWER]) for name in options
        }
        pvalue = self._compute_minimum_pvalue(minima, alpha)
        has_error_rate = self.s and self.s.error_set
        find = self._find_minimum_error_rate if has_error_rate else self._find_minimum_breakdown
        return MinimumTest(
            meets=all(
                lower_bounds[name] >= value - EQUALITY_TOLERANCE for name, value in minima.items()
            ),
            reject=pvalue <= alpha,
            pvalue=pvalue,
            alpha=alpha,
            required=tuple(minima.get(name, math.nan) for name in options),
            estimate=tuple(lower_bounds.values()),
            limit=tuple(limits.tolist()),
            _find_breakdown=partial(find, minima, alpha),
        )

    @abstractmethod
    def record(self) -> Record:
        """The row of `to_frame` as a dict, with NaN for numbers that are missing."""

    def to_frame(self) -> pd.DataFrame:
        """One tidy row: the test, the counts, the assumptions and the main bounds."""
        return pd.DataFrame([self.record()])

    @abstractmethod
    def _compute_minimum_pvalue(self, minima: Mapping[str, float], alpha: float) -> float:
        """Return the least alpha at which each measure's interval lies above its minimum."""

    @abstractmethod
    def _find_minimum_breakdown(self, minima: Mapping[str, float], alpha: float) -> Array:
        """Return the rows of `MinimumTest.breakdown`, in shape (3, 2)."""

    def _find_minimum_error_rate(self, minima: Mapping[str, float], alpha: float) -> Array:
        """Return the row (estimate, limit) of the highest error rate at which `minima` are met."""
        names, required = list(minima), np.array(list(minima.values())) - EQUALITY_TOLERANCE

        def compute_bound_margins(results: Sequence[Self]) -> Array:
            """Return each result's smallest excess of a lower bound over its minimum."""
            bounds = np.vstack([each._compute_bounds(names) for each in results])
            return np.asarray((bounds[..., LOWER] - required).min(1))

        def compute_limit_margins(results: Sequence[Self]) -> Array:
            """Return each result's smallest excess of a lower confidence limit over its minimum."""
            limits = self._compute_many_intervals(results, names, alpha, False)
            return np.asarray((limits[..., LOWER] - required).min(1))

        return self._search_error_rates(compute_bound_margins, compute_limit_margins)

    def _find_dilating_error_rate(self) -> Array:
        """Return the row (estimate, limit) of the lowest error rate that allows a dilation."""

        def compute_bound_margins(results: Sequence[Self]) -> Array:
            """Return the distance from 0 to the bounds on Youden's index; negative if inside."""
            bounds = [each._fit.bounds[MEASURE_INDEX["youden"]] for each in results]
            return np.asarray(np.multiply(bounds, [1, -1]).max(1) - EQUALITY_TOLERANCE)

        def compute_test_margins(results: Sequence[Self]) -> Array:
            """Return the normal score of each two-sided p-value, less that of alpha."""
            pvalues = np.array([each.pvalue for each in results])
            return np.asarray(to_z_score(pvalues / 2) - to_z_score(self.alpha / 2))

        return self._search_error_rates(compute_bound_margins, compute_test_margins)

    def _search_error_rates(self, *margin_functions: Callable[[Sequence[Self]], Array]) -> Array:
        """Return the error rate at which each margin of the refitted result is 0: (1, margins)."""
        if math.isnan(self.pvalue):
            return np.full((1, len(margin_functions)), np.nan)
        refit = cache(lambda *references: self._refit(references, False))

        def search(compute_margins: Callable[[Sequence[Self]], Array]) -> Array:
            """Return the crossing of one margin."""
            return find_error_rate_breakdown(
                lambda x: compute_margins(refit(*x)), self.s, (8, 8, 8)
            )

        return np.column_stack(list(map(search, margin_functions)))

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return each measure's (lower, upper, apparent), in shape (1, measures, 3)."""
        rows = get_rows(measures)
        return np.column_stack([self._fit.bounds[rows], self._fit.apparent[rows]])[None]

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return a list of the one test of dilation that the fit ran."""
        test = self._fit.outcome
        return [Outcome(test.verdict, test.pvalue, test.statistic, test.critical_value)]

    def _get_records(self) -> list[Record]:
        """Return a list of the one row of `to_frame`, without building the frame."""
        return [self.record()]

    def _build_header(self) -> dict[str, Json]:
        """Return the columns of its one row, as JSON values."""
        return to_plain_records(self.to_frame())[0]

    def _get_attributes(self, *names: str) -> Record:
        """Return these attributes by name, with the verdict as plain text."""
        return {name: getattr(self, name) for name in names} | {"verdict": str(self.verdict)}

    def _get_reference_columns(self) -> Record:
        """Return the columns of `record` that state s. A range is NaN in its number's column."""
        columns = {f"reference_{name}": getattr(self.s, name) for name in MAIN_MEASURES[:2]}
        numbers = {name: math.nan if isinstance(x, tuple) else x for name, x in columns.items()}
        return numbers | {"s": str(self.s)}

    def _get_bound_columns(self) -> Record:
        """Return the columns of `record` that hold the bounds on MAIN_MEASURES."""
        return {
            f"{measure}_{side}": value
            for measure in MAIN_MEASURES
            for side, value in zip(
                ("lower", "upper"), self._fit.bounds[MEASURE_INDEX[measure]].tolist(), strict=True
            )
        }


def get_rows(measures: Sequence[str]) -> list[int]:
    """Return the rows of these `measures` in a fit's arrays."""
    return [MEASURE_INDEX[name] for name in measures]


@dataclass(frozen=True)
class MinimumTest:
    """Whether every accuracy in the identified set meets the requirements.

    Attributes
    ----------
    meets : bool
        The plug-in answer: the estimated lower bounds exist and reach the requirements.
    reject : bool
        The test's answer: falling short is rejected, so the requirements are test_text to be met.
    pvalue, alpha : float
        The p-value is at most alpha when each lower confidence limit is above its requirement.
    required, estimate, limit : tuple of float
        For (sensitivity, specificity): the requirement (NaN if none), the estimated lower bound,
        and the lower end of `conf_int`.

    Examples
    --------
    >>> from dilstat import DilationModel
    >>> model = DilationModel.from_counts(tp=199, fp=2, fn=44, tn=684, s=(1, 0.9))
    >>> answer = model.fit().test_minimum(sensitivity=0.7, specificity=0.95)
    >>> answer.meets, answer.reject
    (True, False)
    >>> rows = answer.to_frame()
    """

    meets: bool
    reject: bool
    pvalue: float
    alpha: float
    required: tuple[float, ...]
    estimate: tuple[float, ...]
    limit: tuple[float, ...]
    _find_breakdown: Callable[[], Array] = field(repr=False, compare=False)

    def to_frame(self) -> pd.DataFrame:
        """A row for sensitivity and one for specificity."""
        columns = {"required": self.required, "estimate": self.estimate, "limit": self.limit}
        return pd.DataFrame(columns, index=pd.Index(["sensitivity", "specificity"], name="measure"))

    def breakdown(self) -> pd.DataFrame:
        """How accurate the reference must be for the index test to meet the requirements.

        The rows vary the reference's sensitivity or its specificity, with the other as assumed,
        and both set equal. `estimate` is the lowest value at which the estimated bounds meet the
        requirements, and `limit` the lowest at which the test shows it. A value is NaN if no
        accuracy from the assumed one up to 1 is enough. If s has an `error_rate`, the only row has
        the highest error rates that are enough, or 0 if none is.

        Notes
        -----
        A better reference need not raise a lower bound, so each value is the nearest to the
        assumed accuracy at which the answer changes. The search stops where
        the sample no longer fits the reference, as the bounds end there. A
        validation study's other accuracy is held at its estimate, without sampling error.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.test_minimum(sensitivity=0.65).breakdown().loc["sensitivity"].round(3).tolist()
        [0.771, 0.841]
        """
        return build_breakdown_frame(self._find_breakdown())

    def __str__(self) -> str:
        if pd.isna(self.pvalue):
            return "The requirements cannot be tested, as the fit has no test: see its reason."
        estimate_text = f"{'meet' if self.meets else 'do not meet'} the requirements, as estimated"
        if pd.isna(self.estimate[0]):
            estimate_text = "cannot be estimated from this sample"
        test_text = "show" if self.reject else "do not show"
        rows = self.to_frame().dropna(subset="required")
        cells = [
            [numbers.format_estimate(value, 4, [row[0]]) for value in row]
            for row in rows.to_numpy().tolist()
        ]
        return (
            f"{pd.DataFrame(cells, rows.index, rows.columns)}\n"
            f"The bounds {estimate_text}.\n"
            f"At the {100 * self.alpha:g}% level the data {test_text}"
            f" that they are met (p = {self.pvalue:.3g})."
        )
