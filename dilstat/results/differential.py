"""The result of one test against a reference that differs by row."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.reference import PERFECT_REFERENCE, Reference
from dilstat.fitting import fit_tables
from dilstat.identification.measures import (
    ALL_MEASURES,
    DEFAULT_MEASURES,
    compute_apparent_measures,
)
from dilstat.inference.differential import DifferentialFit
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.options import FitOptions
from dilstat.inference.outcome import Outcome
from dilstat.numerics.arrays import Array
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.summaries.differential import list_differential_notes, summarize_differential
from dilstat.report.table import Table
from dilstat.results.accuracy import MAIN_MEASURES, AccuracyResults, get_rows
from dilstat.results.base import Measures
from dilstat.results.dilation import DilationResults
from dilstat.results.joint import EstimateResults
from dilstat.results.result import Results
from dilstat.results.storage.codec import Json, Schema
from dilstat.results.storage.schemas import DIFFERENTIAL_FIT
from dilstat.results.sweep import ReferenceGrid
from dilstat.tables.joint import CrossTable
from dilstat.tables.sample import AnnotatedSample


class DifferentialResults(EstimateResults):
    """One test's accuracy over all rows, where the reference differs by the column ``s_by``.

    Its test inverts the confidence interval of Youden's index. See :doc:`/sampling`.

    Examples
    --------
    >>> from dilstat import DilationModel, Reference
    >>> s = {
    ...     "positive": Reference(sensitivity=0.98, specificity=1),
    ...     "negative": Reference(sensitivity=0.6, specificity=1),
    ... }
    >>> result = DilationModel.from_counts(tp=275, fp=165, fn=72, tn=1488, s=s, s_by="t").fit()
    >>> result.conf_int().loc["sensitivity"].round(4).tolist()
    [0.6438, 0.7535]
    >>> result.breakdown("negative").loc["sensitivity"].round(3).tolist()
    [0.072, 0.091]
    >>> report, ax = result.summary(), result.plot()
    >>> len(result.sweep("negative", sensitivity=[0.4, 0.6, 0.8]))
    3
    """

    _kind = "differential"
    _title = "Accuracy Against a Reference That Differs by Row"
    _schema: ClassVar[Schema[Any]] = DIFFERENTIAL_FIT
    _fit: DifferentialFit

    post_test = AccuracyResults.post_test

    @property
    def s(self) -> dict[Hashable, Reference]:  # type: ignore[override]
        """The assumed accuracy of the reference, by value of ``s_by``."""
        return dict(self._fit.s.references)

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions, and the reasons for anything that cannot be estimated."""
        return tuple(list_differential_notes(self._fit))

    def summary(self, digits: int = 3) -> Table:
        """The sample, each reference's accuracy, the bounds and intervals, and the test."""
        return summarize_differential(self._fit, self._title, self.to_frame(), digits)

    def breakdown(self, reference: Hashable = None) -> pd.DataFrame:
        """As `Results.breakdown`, for the reference of the rows where ``s_by`` is `reference`.

        The other references stay as assumed.
        """
        return Results.breakdown(self._select_reference(reference))

    def sweep(self, reference: Hashable = None, **options: Any) -> ReferenceGrid[Any]:
        """As `Results.sweep`, for the reference of the rows where ``s_by`` is `reference`.

        The other references stay as assumed.
        """
        if options.get("odds_ratio") is not None:
            raise ValueError("odds_ratio is not available with s_by. Sweep an accuracy instead.")
        return Results.sweep(self._select_reference(reference), **options)

    def _select_reference(self, reference: Hashable) -> _ReferenceView:
        """Return the view that varies the accuracy for the user's value `reference` of s_by."""
        return _ReferenceView(self._fit, self._fit.s.find_value(reference))

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return ALL_MEASURES

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return DEFAULT_MEASURES

    def _build_plot(self, measures: Measures = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return super()._build_plot(MAIN_MEASURES if measures is None else measures)

    def _build_header(self) -> dict[str, Json]:
        """Return the keys that this result adds to `to_dict`."""
        return super()._build_header() | {"s": str(self._fit.s)}

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return (lower, upper, apparent), in shape (subjects, measures, 3)."""
        fit, shares = self._fit, np.full(4, np.nan)
        if fit.has_bounds:
            shares = fit.block_shares.sum(0).T.ravel()[::-1]
        values = np.column_stack([fit.bounds, compute_apparent_measures(shares)])
        return values[None, get_rows(measures)]

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the confidence limits, in shape (subjects, measures, 2)."""
        return self._fit.compute_intervals(measures, self._fit.resolve_alpha(alpha))[None]

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits of the 2 x 2 table of all rows, with the reference as the truth."""
        if not self._fit.has_bounds:
            return self._compute_intervals(measures, alpha)
        sample = CrossTable(self._fit.joint, self._fit.joint.results[0], 2).to_sample(None)
        options = FitOptions(UNRESTRICTED, DEFAULT_METHOD, self.alpha)
        (fit,) = fit_tables([AnnotatedSample(sample)], [PERFECT_REFERENCE], options, progress=False)
        return DilationResults(fit)._compute_intervals(measures, alpha)

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return a list of its test's verdict and p-value."""
        return [self._fit.outcome]

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        raise NotImplementedError("Only a _ReferenceView has one accuracy to vary.")


@dataclass(frozen=True, repr=False, eq=False)
class _ReferenceView(DifferentialResults):
    """The result as a function of the accuracy for one value of ``s_by``, which is its `s`."""

    _fit: DifferentialFit
    _value: Hashable

    @property
    def s(self) -> Reference:  # type: ignore[override]
        return self._fit.s.references[self._value]

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Any]:
        """Return the result of the same data under each of `references` in place of its own s."""
        maps = (self._fit.s.replace_reference(self._value, s) for s in references)
        return [DifferentialResults(replace(self._fit, s=s)) for s in maps]

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return self._collect_breakdown(lambda alpha: self._fit.find_breakdown(self._value, alpha))
