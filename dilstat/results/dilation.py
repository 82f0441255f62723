"""The result of fitting one table."""

__lazy_modules__ = [
    "dilstat.report.plots.accuracy_plane",
    "dilstat.report.plots.spec",
    "dilstat.report.plots.sweep",
    "dilstat.report.renderers.axes",
    "dilstat.results.storage.migrations",
    "dilstat.results.storage.schemas",
    "dilstat.results.sweep",
]

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from dilstat.assumptions.dependence import as_restriction, get_odds_ratio_limits
from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.fitting import fit_apparent
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.measures import extract_accuracy
from dilstat.inference.dilation.confidence_set import get_region_class
from dilstat.inference.dilation.fit import (
    Fit,
    compute_fit_intervals,
    compute_minimum_pvalue,
    find_minimum_breakdown,
)
from dilstat.inference.dilation.frontier import (
    MAX_FRONTIER_RATIO,
    compute_frontier,
    find_odds_ratio_breakdown,
)
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.breakdown import get_lowest_accuracies
from dilstat.messages.errors import NotEstimableError, check_choice, check_probability
from dilstat.numerics.arrays import Array
from dilstat.report import description, explanations
from dilstat.report.plots.accuracy_plane import build_accuracy_set_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.plots.sweep import build_frontier_plot
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.accuracy import summarize_dilation
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.accuracy import AccuracyResults, get_rows
from dilstat.results.base import Axes, Color, Record
from dilstat.results.deferred import fit_lazily
from dilstat.results.probabilities import ScreenedPrevalence
from dilstat.results.sets import ConfidenceSet, DilatorSet, IdentifiedSet
from dilstat.results.storage.codec import VERSION, State
from dilstat.results.storage.migrations import migrate_fit
from dilstat.results.storage.schemas import FIT
from dilstat.results.sweep import GRID_KEY_NAMES
from dilstat.tables.axes import CELL_NAMES
from dilstat.tables.sample import AnnotatedSample, Sample, TableMetadata


@dataclass(frozen=True, repr=False, eq=False)
class DilationResults(AccuracyResults[Fit]):
    """Bounds on the index test's accuracy, and a test of whether it is a dilation.

    A result is immutable, and holds counts but no rows.

    Examples
    --------
    >>> from dilstat import DilationModel, Reference, datasets
    >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
    >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=pcr).fit()
    >>> result.verdict, result.method, round(result.statistic, 4)
    ('informative', 'lr', 9.8274)
    >>> result.record()["nobs"]
    279
    >>> row, ax = result.to_frame(), result.plot()
    """

    _kind = "result"
    _title = "Dilation test"

    @property
    def sample(self) -> Sample:
        """The counts (tp, fp, fn, tn), with the design if the rows had one."""
        return self._fit.sample

    @property
    def origin(self) -> TableMetadata:
        """The columns and labels that were counted, and the rows set aside."""
        return self._fit.origin

    @property
    def method(self) -> str | None:
        """The test that ran. `method_reason` says why."""
        procedure = self._fit.outcome.procedure
        return procedure.name if procedure else None

    @property
    def nobs(self) -> int:
        """The number of rows that have both results."""
        return self.sample.nobs

    @property
    def table(self) -> pd.DataFrame:
        """The counts in the paper's layout: rows t = 0, 1 and columns r = 0, 1."""
        tp, fp, fn, tn = self.sample.counts
        axes = pd.Index([0, 1], name="t"), pd.Index([0, 1], name="r")
        return pd.DataFrame([[tn, fn], [fp, tp]], *axes)

    @property
    def dependence(self) -> str | None:
        """The restriction on how the two tests' errors depend on each other."""
        return self._fit.restriction.name

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The implied P(y = 1): a range for a set of accuracies, and NaN if s does not fit."""
        return self._fit.prevalence

    @property
    def least_favourable(self) -> Reference | None:
        """For a set of reference accuracies, the one with the largest p-value."""
        return self._fit.least_favourable

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters, if the rows had any."""
        return self.sample.cluster_count

    @property
    def design_effect(self) -> float:
        """The most that the design inflates the variance of any function of the table."""
        return self._fit.design_effect

    @property
    def method_title(self) -> str:
        """The full name of the test that ran."""
        return explanations.get_method_title(self._fit)

    @property
    def method_reason(self) -> str:
        """Why that test ran."""
        return explanations.explain_method_choice(self._fit)

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions, and the reasons for anything that cannot be estimated."""
        return explanations.list_dilation_notes(self._fit)

    @property
    def identified_set(self) -> IdentifiedSet:
        """The sharp set of the index test's accuracies."""
        return IdentifiedSet(self._fit.identified_set, extract_accuracy(self._fit.apparent))

    def conf_set(self, alpha: float | None = None, method: str = "auto") -> ConfidenceSet:
        """A joint confidence set for sensitivity and specificity.

        It is more cautious than the test: see `ConfidenceSet`.

        Parameters
        ----------
        alpha : float, optional
            By default the fit's.
        method : {"auto", "lr", "rsw"}
            The test of each accuracy to invert. The default is the likelihood ratio, ``"lr"``,
            which covers on sparse tables too. Romano, Shaikh and Wolf's needs a dense table.

        Notes
        -----
        The set holds the accuracies whose deviance is within a cut-off. That is a chi-squared(1)
        quantile where the inequalities are slack, and rises toward chi-squared(2) where they may
        bind or a count is small. See :doc:`/method`.

        References
        ----------
        Romano, J. P., Shaikh, A. M. and Wolf, M. (2014). A practical two-step method for testing
        moment inequalities. Econometrica 82.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.conf_set().contains(sensitivity=0.5, specificity=0.5)
        False
        """
        self.sample.check_resolved()
        return self._build_confidence_set(alpha, method)

    def _build_confidence_set(self, alpha: float | None, method: str = "auto") -> ConfidenceSet:
        """Return the joint confidence set for sensitivity and specificity, at the level 1 -
        `alpha`.
        """
        alpha, kind = self._fit.resolve_alpha(alpha), get_region_class("method", method)
        return ConfidenceSet(
            alpha, kind.name, self._fit.build_confidence_region(alpha, kind), self.identified_set
        )

    def screened_prevalence(
        self, rate: float, *, nobs: int | None = None, alpha: float | None = None
    ) -> ScreenedPrevalence:
        """Bounds on prevalence in a population where the index test is positive at this rate.

        They are a list of no interval, one or two. Its ``conf_int()`` adds sampling error.

        Parameters
        ----------
        rate : float
            The share of positive results in the screened population.
        nobs : int, optional
            The size of the simple random sample that gave `rate`. Without it `rate` is exact.
        alpha : float, optional
            Of the confidence interval. By default the fit's.

        Notes
        -----
        The prevalence is ``(rate + specificity - 1) / (sensitivity + specificity - 1)``, taken over
        the identified set.

        References
        ----------
        Obradović, F. (2024). Measuring diagnostic test performance using imperfect reference
        tests: a partial identification approach. Journal of Econometrics 244.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
        >>> [(low, round(high, 3)) for low, high in result.screened_prevalence(0.8)]
        [(0.0, 0.38)]
        """
        if self._fit.identified_set.is_empty:
            raise NotEstimableError(
                "There are no bounds on the index test's accuracy to start from: see the "
                "summary's notes, and assume a reference accuracy that fits the sample."
            )
        self.s._check_no_error_rate("screened_prevalence(), which needs a joint confidence set,")
        rate = check_probability("rate", rate)
        get_confidence_set = partial(self._build_confidence_set, self._fit.resolve_alpha(alpha))
        return ScreenedPrevalence(
            self._fit.identified_set.compute_screened_prevalence(rate),
            rate,
            nobs,
            get_confidence_set,
        )

    def dilator_set(self) -> DilatorSet:
        """The reference accuracies under which the index test is a dilation.

        Notes
        -----
        With the reference's error rates e0 and e1, these are the accuracies that fit its rate of
        positives and have ``(p11 - e0)(p00 - e1) <= p10 p01``, for the table and with t swapped.
        A restriction on dependence keeps only those at which it leaves a dilation.

        References
        ----------
        Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.dilator_set().contains(sensitivity=0.95, specificity=1.0)
        False
        """
        if self.verdict == Verdict.NOT_ESTIMABLE and not self._fit.has_estimate:
            raise NotEstimableError(self.reason)
        self.sample.check_resolved()
        assumed = None if self.s.error_set else self.s.estimate_outline
        return DilatorSet(self.sample, self.alpha, assumed, self._fit.restriction)

    def summary(
        self, digits: int = 3, *, index_name: str | None = None, reference_name: str | None = None
    ) -> Table:
        """The table, the assumptions, the bounds with their intervals, the test and its meaning.

        It prints as text, renders in notebooks, and has `as_latex`, `as_html` and `as_csv`.
        `index_name` and `reference_name` are what it calls the two tests, and its `edit` chooses
        and renames rows and columns.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
        >>> "dilation not rejected" in result.summary().as_text()
        True
        """
        return summarize_dilation(self._fit, digits, DisplayNames(index_name, reference_name))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        conf_int: bool = True,
        frontier: str | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the identified set, within its confidence set if `conf_int`; return the axes.

        Give each result a `color` or a `label` to draw several on the same axes.

        With `frontier` set to ``"sensitivity"`` or ``"specificity"``, draw the breakdown frontier
        instead: the row `odds_ratio` of `breakdown`, against that accuracy of the reference.
        """
        plot = self._build_plot(conf_int=conf_int, frontier=frontier)
        return draw_plot(plot, ax, color=color, label=label)

    def _build_frontier_plot(self, accuracy: str, conf_int: bool) -> PlotSpec:
        """Return the frontier over the reference's `accuracy`, with the other one as assumed."""
        fit, names = self._fit, BREAKDOWN_PARAMETERS[:2]
        row = names.index(check_choice("frontier", accuracy, names))
        self.sample.check_resolved()
        if not fit.has_estimate:
            raise NotEstimableError(self.reason)
        point = np.array(self._get_assumed_point())
        rate = None if self.sample.prevalence else float(fit.table.positive_rate[0])
        points = np.tile(point, (41, 1))
        points[:, 1 - row] = np.linspace(get_lowest_accuracies(point[:, None], rate)[row], 1, 41)
        estimate, limit = compute_frontier(fit, points).T
        frame = pd.DataFrame(points[:, ::-1], columns=list(GRID_KEY_NAMES))
        frame = frame.assign(estimate=estimate, limit=limit if conf_int else np.nan)
        return build_frontier_plot(frame, 1 - self.alpha, MAX_FRONTIER_RATIO)

    def _build_plot(self, *, conf_int: bool = True, frontier: str | None = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        if frontier is not None:
            return self._build_frontier_plot(frontier, conf_int)
        if conf_int and self.s.error_set and self.method:
            # Two intervals at half the level make a joint confidence rectangle (Bonferroni).
            x, y = self._compute_intervals(Accuracy._fields, self.alpha / 2)[0]
            rectangle = np.column_stack([x[[0, 1, 1, 0]], y[[0, 0, 1, 1]]])
            outline, apparent = self._fit.identified_set.outline, self.identified_set._apparent
            return build_accuracy_set_plot(outline, apparent, rectangle, 1 - self.alpha)
        conf_int = conf_int and not self.s.error_set
        return (self._build_confidence_set(None) if conf_int else self.identified_set)._build_plot()

    def record(self) -> Record:
        """The row of `to_frame` as a dict, with NaN for numbers that are missing."""
        test = "statistic", "critical_value", "pvalue", "reject", "alpha", "method", "verdict"
        prevalence = self.prevalence
        return {
            **self._get_attributes(*test, "reason", "nobs"),
            **dict(zip(CELL_NAMES, self.sample.counts, strict=True)),
            "prevalence": math.nan if isinstance(prevalence, tuple) else prevalence,
            **self._get_reference_columns(),
            "dependence": self.dependence,
            **self._get_optional_columns(),
            **self._get_bound_columns(),
        }

    def __repr__(self) -> str:
        test = f", {self.method} p = {self.pvalue:.3g}" if self.method else ""
        return f"<DilationResults: {self.verdict}{test}, n = {self.nobs}>"

    def _get_optional_columns(self) -> Record:
        """Return the columns that a design, or a set of reference accuracies, adds to `record`."""
        columns: Record = {}
        if self.sample.incomplete_count:
            columns.update(
                n_unverified=sum(self.sample.unverified), n_unindexed=sum(self.sample.unindexed)
            )
        if self.sample.design or self.sample.prevalence:
            columns["sampling"] = description.describe_sampling(self._fit)
        if self.sample.survey_design:
            columns.update(n_clusters=self.n_clusters, design_effect=self.design_effect)
        if not self.s.is_point or isinstance(self.prevalence, tuple):
            low, high = np.broadcast_to(self.prevalence, 2).tolist()
            columns.update(prevalence_lower=low, prevalence_upper=high)
        if not self.s.is_point:
            s0, s1 = self._fit.outcome.tested_accuracy or (math.nan, math.nan)
            columns.update(least_favourable_sensitivity=s1, least_favourable_specificity=s0)
        return columns

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the profile-likelihood limits, in shape (1, measures, 2)."""
        return self._compute_many_intervals([self], measures, alpha, False)

    @classmethod
    def _compute_many_intervals(
        cls,
        results: Sequence[Self],
        measures: Sequence[str],
        alpha: float | None,
        progress: bool | None,
    ) -> Array:
        """Return the limits of all `results` from one batched solve, in shape (results, measures,
        2).
        """
        return compute_fit_intervals([x._fit for x in results], alpha, get_rows(measures), progress)

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        if self._fit.restriction.odds_ratio:
            return np.vstack([self._fit.breakdown, find_odds_ratio_breakdown(self._fit)])
        return self._fit.breakdown

    @property
    def _breakdown_rows(self) -> Sequence[str]:
        """The names of the rows of `_find_breakdown`."""
        rows = super()._breakdown_rows
        return (*rows, "odds_ratio") if self._fit.restriction.odds_ratio else rows

    def _vary_odds_ratio(self, values: float | Sequence[float]) -> dict[float, Self]:
        """Return, for each limit on the odds ratio, a copy on which to call `_refit`."""
        limits, variants = get_odds_ratio_limits(self._fit.restriction), {}
        if not np.size(values):
            raise ValueError("odds_ratio is empty. Give at least one limit.")
        for value in np.ravel(values).tolist():
            restriction = as_restriction(limits.replace_limit(value))
            options = replace(self._fit.options, restriction=restriction)
            variants[float(value)] = type(self)(replace(self._fit, options=options))
        return variants

    def _compute_minimum_pvalue(self, minima: Mapping[str, float], alpha: float) -> float:
        """Return the p-value of the null hypothesis that some measure is below its minimum."""
        return compute_minimum_pvalue(self._fit, minima)

    def _find_minimum_breakdown(self, minima: Mapping[str, float], alpha: float) -> Array:
        """Return the least reference accuracies at which the measures still reach their `minima`.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return find_minimum_breakdown(self._fit, minima, alpha)

    def _get_assumed_point(self) -> Sequence[float]:
        """Return the (specificity, sensitivity) at which a sweep holds the other accuracy."""
        # A validation study is tested as a whole, and so at no one accuracy.
        tested_at = None if self._fit.resolved_reference.joined_counts else self._fit.fixed_accuracy
        return tested_at or self.s.estimate_outline[0].tolist()

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result of the same data under each of `references` in place of its own s."""
        return list(self._refit_grid(dict(enumerate(references)), progress).values())

    def _refit_grid(
        self, references: Mapping[Any, Reference], progress: bool | None
    ) -> Mapping[Any, Self]:
        """Return `_refit` under the keys of `references`, with the tests deferred."""
        problem = self.reason if self.verdict == Verdict.NOT_ESTIMABLE else None
        tables = dict.fromkeys(references, AnnotatedSample(self.sample, self.origin, problem))
        options = replace(self._fit.options, joint=False)
        return fit_lazily(type(self), tables, list(references.values()), options, None, progress)

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits if the reference were the truth, in shape (subjects, measures,
        2).
        """
        return fit_apparent(self._fit).compute_intervals(alpha, get_rows(measures))[None]

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        return {"version": VERSION, **FIT.write(self._fit)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        return cls(FIT.pop(dict(migrate_fit(state))))
