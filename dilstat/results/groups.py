"""The difference in accuracy between two groups of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Reference
from dilstat.fitting import fit_apparent
from dilstat.identification.aliases import get_base_measure
from dilstat.identification.measures import ALL_MEASURES, DEFAULT_MEASURES, RATIO_MEASURES
from dilstat.inference.comparisons.groups import GroupPair
from dilstat.inference.comparisons.pairs import Pair
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.methods import describe_methods
from dilstat.report.plots.intervals import build_difference_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.summaries.groups import list_group_notes, summarize_group_difference
from dilstat.report.table import Table
from dilstat.results.base import BaseResults, Measures, Subject
from dilstat.results.collection import Key
from dilstat.results.dilation import DilationResults
from dilstat.results.paired import Difference
from dilstat.results.storage.codec import Json, State
from dilstat.results.storage.schemas import GROUP_PAIR
from dilstat.sampling.domains import UnitScores


@dataclass(frozen=True, repr=False, eq=False)
class GroupDifference(Difference):
    """One group's accuracy minus another's: the `Difference` of ``collection.difference(a, b)``.

    It has every measure of one test. Its verdict is ``"higher in a"``, ``"higher in b"`` or
    ``"no order shown"``. `s` is None if the groups' assumptions differ. In `breakdown`, each
    group's accuracy may be anywhere from the stated value to 1. :doc:`/groups` has the method.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> studies = DilationModel(datasets.BinaxNOW.load_pandas(), s=(1, 0.98)).fit()
    >>> gap = studies.difference("authorisation", "asymptomatic")
    >>> gap.bounds().loc["sensitivity"].round(3).tolist()
    [0.135, 0.175, 0.159]
    >>> gap.verdict("sensitivity"), gap.verdict("prevalence")
    ('no order shown', 'higher in authorisation')
    >>> rows, report = gap.to_frame("fnr"), gap.summary(measures=["fpr", "fnr"])
    >>> pvalue, ax, text = gap.pvalue("fnr"), gap.plot(), gap.describe_methods()
    """

    _kind = "group_difference"
    _title = "Difference between groups"

    _fit: GroupPair  # type: ignore[assignment]
    _pair: Pair = (0, 1)

    @property
    def names(self) -> tuple[str, ...]:
        """The first group, and the one that is taken from it."""
        return self._fit.names

    @property
    def nobs(self) -> int:
        """The rows of the two groups that have both results."""
        return sum(fit.sample.nobs for fit in self._fit.fits)

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The first group's implied prevalence minus the second's: a number or a range."""
        lower, upper, _ = self._fit.compute_bounds(["prevalence"])[0].tolist()
        return (lower, upper) if lower < upper else lower

    @property
    def reason(self) -> str | None:
        """Why there is no test, if there is none."""
        return self._fit.failure.reason if self._fit.failure else None

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions, and the reasons for anything that cannot be estimated."""
        return tuple(list_group_notes(self._fit))

    def summary(self, digits: int = 3, *, measures: Measures = None) -> Table:
        """Each group's sample and assumptions, the differences, and where an order breaks down."""
        rows = self._build_rows(measures)
        ordered = rows["measure"][(rows["lower"] > 0) | (rows["upper"] < 0)]
        # Under a restriction the search has no closed form, so only breakdown() runs it.
        if self._fits[0].restriction:
            ordered = ordered[:0]
        values = {x: self._fit.find_breakdown_values(get_base_measure(x), None) for x in ordered}
        return summarize_group_difference(self._fit, rows, values, digits)

    def to_frame(self, measures: Measures = None) -> pd.DataFrame:
        """A tidy row for each of `measures`: its bounds, interval, p-value and verdict."""
        return self._build_rows(measures)

    def describe_methods(self) -> str:
        return describe_methods(self._fits, self._kind, pair=self._fit)

    def _build_plot(self, measures: Measures = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_difference_plot(self._build_rows(measures), 1 - self.alpha, "higher in {}")

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return ALL_MEASURES

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return tuple(name for name in DEFAULT_MEASURES if name not in RATIO_MEASURES)

    @property
    def _pair_names(self) -> list[Subject]:
        """A list of the one (first, second) pair of the groups' labels."""
        return [self.names]

    @property
    def _fits(self) -> Sequence[Fit]:  # type: ignore[override]
        """The fitted models behind its numbers: one for each result."""
        return self._fit.fits

    def _check_measure(self, option: str, name: object) -> str:
        return BaseResults._check_measure(self, option, name)  # it has no joint table

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return (lower, upper, apparent), in shape (subjects, measures, 3)."""
        return self._fit.compute_bounds(measures)[None]

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the confidence limits, in shape (subjects, measures, 2)."""
        return self._fit.compute_intervals(measures, self._fit.resolve_alpha(alpha))[None]

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits with the reference taken as the truth, in shape (subjects, measures,
        2).
        """
        pair = replace(self._fit, fits=tuple(map(fit_apparent, self._fits)))
        return replace(self, _fit=pair)._compute_intervals(measures, alpha)

    def _get_outcomes(self, measure: str | None = None, *, adjust: bool = False) -> list[Outcome]:
        """Return a list of its test's verdict and p-value."""
        measure = self._select_measure(measure)
        pvalues = self._fit.compute_pvalues(get_base_measure(measure))
        is_complement = measure in ("fpr", "fnr")
        order = f"higher in {self.names[int(pvalues.argmin()) ^ is_complement]}"
        pvalue = float(pvalues.min())
        return [Outcome(self._choose_verdict(pvalue, order, Verdict.NO_ORDER_SHOWN), pvalue)]

    def _find_breakdown(self, measure: str | None = None) -> Array:
        """Return rows (estimate, limit): the reference accuracies at which the gap reaches 0."""
        name = get_base_measure(self._select_measure(measure))
        return self._collect_breakdown(lambda alpha: self._fit.find_breakdown_values(name, alpha))

    def _get_assumed_point(self) -> Sequence[float]:
        """Return the (specificity, sensitivity) at which a sweep holds an accuracy left out."""
        points = [min(fit.s.estimate_outline, key=sum) for fit in self._fits]
        return list(np.min(points, axis=0).tolist())

    @property
    def _has_error_rate(self) -> bool:
        """Whether either group's s includes an error rate."""
        return any(fit.s.error_set for fit in self._fits)

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result of the same data under each of `references` in place of its own s."""
        groups = map(DilationResults, self._fits)
        return self._pair_results([group._refit(references, progress) for group in groups])

    def _refit_error_rates(self, rates: Sequence[float], progress: bool | None) -> list[Self]:
        """Return the result at each of `rates`, in which each group keeps its own ranges."""
        groups = map(DilationResults, self._fits)
        return self._pair_results([group._refit_error_rates(rates, progress) for group in groups])

    def _pair_results(self, by_group: Sequence[Sequence[DilationResults]]) -> list[Self]:
        """Return the difference of the two groups' results at each index of `by_group`'s rows."""
        return [
            replace(self, _fit=replace(self._fit, fits=(first._fit, second._fit)))
            for first, second in zip(*by_group, strict=True)
        ]

    def _build_header(self) -> dict[str, Json]:
        """Return the keys that this result adds to `to_dict`."""
        return super()._build_header() | {"references": [str(fit.s) for fit in self._fits]}

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        return {"fit": GROUP_PAIR.write(self._fit)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        return cls(GROUP_PAIR.read(state["fit"]))


def build_group_difference(
    fits: Mapping[Key, Fit], unit_scores: Mapping[Key, UnitScores]
) -> GroupDifference:
    """Return the difference of the two `fits`. Raise ValueError if they are of different tests."""
    first, second = fits.values()
    if first.origin.index_name != second.origin.index_name:
        model = choose_by_language("PairedModel", r="paired_test()")
        raise ValueError(
            f"difference() compares two groups of rows, but {first.origin.index_name!r} and "
            f"{second.origin.index_name!r} are different classifiers. To compare them, fit {model} "
            "with the formula a + b ~ reference, and take its difference()."
        )
    pair = GroupPair((first, second), tuple(map(wording.format_key, fits)))
    if all(key in unit_scores for key in fits):
        scores = [unit_scores[key] for key in fits]
        covariance = np.array([[a.compute_covariance(b) for b in scores] for a in scores])
        return GroupDifference(replace(pair, covariance=covariance))
    # A group's influence values sum to 0, so it needs clusters or several strata to be correlated.
    designs = [fit.sample.survey_design for fit in pair.fits]
    may_be_correlated = all(x and (x.is_clustered or x.stratum_count > 1) for x in designs)
    return GroupDifference(replace(pair, is_design_known=not may_be_correlated))
