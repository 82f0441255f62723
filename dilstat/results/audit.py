"""The result of fitting one audited table, and the plan for a further audit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import PERFECT_REFERENCE, Reference
from dilstat.identification.aliases import compute_with_aliases, get_base_measure
from dilstat.identification.measures import (
    ALL_MEASURES,
    MEASURE_INDEX,
)
from dilstat.inference.audit.fit import (
    REFERENCE_MEASURES,
    REFERENCE_ROWS,
    AuditFit,
    compute_cached_intervals,
    explain_no_plan,
    fit_dilation,
)
from dilstat.inference.audit.planning import AuditAllocation, plan_audits
from dilstat.inference.audit.robustness import (
    compute_audit_minimum_pvalue,
    find_audit_breakdown,
    find_audit_minimum_breakdown,
    refit_audit,
)
from dilstat.inference.outcome import Verdict
from dilstat.messages.errors import NotEstimableError, check_integer, warn_user
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.report.explanations import list_audit_notes
from dilstat.report.plots.intervals import build_estimates_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.accuracy import SUMMARY_ROWS, summarize_audit, summarize_audit_plan
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.accuracy import MAIN_MEASURES, AccuracyResults, get_rows
from dilstat.results.base import Axes, Color, Measures, Record, to_plain_records
from dilstat.results.storage.codec import Json, State
from dilstat.results.storage.migrations import migrate_audit
from dilstat.results.storage.schemas import AUDIT_FIT
from dilstat.tables.audit import AuditSample
from dilstat.tables.axes import MAX_COUNT
from dilstat.tables.sample import TableMetadata

_PLOTTED_MEASURES = ("sensitivity", "specificity", "ppv", "npv", "accuracy", "f1")
_BATCH_SIZE = 64  # of the tables between two updates of a progress bar
_PLANNED_MEASURES = ("sensitivity", "specificity")


@dataclass(frozen=True, repr=False, eq=False)
class AuditResults(AccuracyResults[AuditFit]):
    """The index test's accuracy against the truth, from the truth on some of the rows.

    A cell's share of true cases is its share of the rows times the rate among its audited rows.
    That of a cell with no audited row is free, or as s restricts it; `bounds` meet at a point
    estimate. The `statistic` is the likelihood root against a Youden's index of 0, on the normal
    scale, up to 37, and the `pvalue` is two-sided. Without true labels, the test is that of
    `DilationModel`.

    Examples
    --------
    >>> from dilstat import AuditModel
    >>> result = AuditModel.from_counts(
    ...     tp=3075, fp=1619, fn=1619, tn=43687, audited=(20, 15, 15, 250), cases=(19, 7, 7, 3)
    ... ).fit()
    >>> result.verdict, result.nobs, result.n_audited
    ('informative', 50000, 300)
    >>> result.estimates("sensitivity").round(2).tolist()
    [0.74]
    >>> result.bounds().loc["sensitivity"].round(2).to_dict()
    {'lower': 0.74, 'upper': 0.74, 'apparent': 0.66}
    >>> result.conf_int().loc["sensitivity"].round(2).tolist()
    [0.61, 0.85]
    >>> result.reference_accuracy()["estimate"].round(2).to_dict()
    {'sensitivity': 0.74, 'specificity': 0.98}
    >>> int(result.plan(200).allocation.sum())
    200
    >>> table, ax = result.summary(), result.plot()
    >>> row, values, plain = result.to_frame(), result.record(), result.to_dict()
    """

    _kind = "audit"
    _title = "Accuracy from an audit"
    _schema = AUDIT_FIT

    @property
    def compatibility_pvalue(self) -> float:
        """That of s against the true labels; NaN without either.

        At ``alpha / 10`` the verdict is "incompatible", as it is in every model if the reference's
        rate of positives rejects s.
        """
        return self._fit.known_outcome.compatibility_pvalue

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions: what the results rest on, beyond the audit."""
        return list_audit_notes(self._fit)

    @property
    def s(self) -> Reference | None:  # type: ignore[override]
        """The assumed accuracy of the reference, if there is one."""
        return self._fit.s

    @property
    def nobs(self) -> int:
        """The number of rows that have both tests' results."""
        return int(self._fit.sample.rows[:4].sum())

    @property
    def n_audited(self) -> int:
        """The number of rows that have a true label."""
        return int(self._fit.sample.audited.sum())

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters, if the rows had any."""
        return design.cluster_count if (design := self._fit.sample.design) else None

    @property
    def counts(self) -> pd.DataFrame:
        """For each cell, unweighted: its `rows`, those `audited`, and the true `cases` in those."""
        return build_counts_frame(self._fit.sample, self._fit.origin)

    @property
    def is_point(self) -> bool:
        """Whether the audit, with any s, gives point estimates and not only bounds."""
        return self._fit.is_point

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The share of true cases, or its bounds."""
        low, high = self._fit.bounds[MEASURE_INDEX["prevalence"]].tolist()
        is_range = math.isnan(self._fit.estimates[MEASURE_INDEX["prevalence"]]) and not math.isnan(
            low
        )
        return (low, high) if is_range else low

    def estimates(self, measures: Measures = None) -> "pd.Series[float]":
        """Each measure's point estimate; NaN where the audit only bounds it."""
        names = self._select_measures(measures)
        values = compute_with_aliases(lambda x: self._fit.estimates[get_rows(x), None], names)
        return self._build_frame(values, names, ["estimate"])["estimate"]

    def reference_accuracy(
        self, alpha: float | None = None, *, audit_only: bool = False
    ) -> pd.DataFrame:
        """The reference's own sensitivity and specificity, against the truth.

        The columns are `estimate`, the bounds `lower` and `upper`, and the confidence limits
        `conf_lower` and `conf_upper`. An s restricts these too, unless `audit_only` is set or the
        verdict is "incompatible".
        """
        self._fit.origin.require_reference("reference_accuracy")
        fit = (
            self._fit.audit_only_fit
            if audit_only or self.verdict == Verdict.INCOMPATIBLE
            else self._fit
        )
        values = np.column_stack([fit.estimates, fit.bounds])[REFERENCE_ROWS]
        return pd.DataFrame(
            np.hstack([values, fit.compute_intervals(REFERENCE_ROWS, alpha)]),
            pd.Index(REFERENCE_MEASURES, name="measure"),
            ["estimate", "lower", "upper", "conf_lower", "conf_upper"],
        )

    def plan(self, budget: int, *, measures: Measures = None) -> AuditPlan:
        """Where `budget` further true labels help most. See `AuditModel.plan`."""
        return build_plans({"": self._fit}, budget, measures)[0]

    def summary(
        self, digits: int = 3, *, index_name: str | None = None, reference_name: str | None = None
    ) -> Table:
        """The counts, both tests' accuracy with its intervals, the test and its meaning.

        It prints as text, renders in notebooks, and has `as_latex`, `as_html` and `as_csv`.
        `index_name` and `reference_name` are the tests' names in it.
        """
        return summarize_audit(self._fit, digits, DisplayNames(index_name, reference_name))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        measures: Measures = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw each measure's estimate or bounds, interval and apparent value; return the axes.

        Give each result a `color` or a `label` to draw several on the same axes.
        """
        return draw_plot(self._build_plot(measures), ax, color=color, label=label)

    def _build_plot(self, measures: Measures = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        frame = self._build_estimates(_PLOTTED_MEASURES if measures is None else measures)
        return build_estimates_plot(frame, 1 - self.alpha, self.verdict)

    def record(self) -> Record:
        """The row of `to_frame` as a dict, with NaN for numbers that are missing."""
        fit, sample = self._fit, self._fit.sample
        test = ("statistic", "critical_value", "pvalue", "reject", "alpha", "verdict", "reason")
        record = self._get_attributes(*test, "nobs", "n_audited")
        for suffix, counts in (
            ("", sample.rows),
            ("_audited", sample.audited),
            ("_cases", sample.cases),
        ):
            record |= {name + suffix: int(counts[i]) for i, name in fit.origin.cell_names.items()}
        if sample.rows[4:].any():
            record |= {
                "n_unverified": int(sample.rows[4:6].sum()),
                "n_unindexed": int(sample.rows[6:].sum()),
            }
        if self.n_clusters:
            record["n_clusters"] = self.n_clusters
        record |= {"s": self.s and str(self.s), "compatibility_pvalue": self.compatibility_pvalue}
        rows = {name: MEASURE_INDEX[name] for name in (*MAIN_MEASURES, "prevalence")}
        rows |= {
            f"reference_{name}": row
            for name, row in zip(REFERENCE_MEASURES, REFERENCE_ROWS, strict=True)
            if fit.origin.has_reference
        }
        values = np.column_stack([fit.estimates, fit.bounds]).tolist()
        for name, row in rows.items():
            record |= dict(zip((name, f"{name}_lower", f"{name}_upper"), values[row], strict=True))
        return record

    def __repr__(self) -> str:
        test = f", p = {self.pvalue:.3g}" if self._fit.is_tested else ""
        return f"<AuditResults: {self.verdict}{test}, n = {self.nobs}, {self.n_audited} audited>"

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the profile-likelihood limits, in shape (1, measures, 2)."""
        return self._fit.compute_intervals(get_rows(measures), alpha)[None]

    @classmethod
    def _compute_many_intervals(
        cls,
        results: Sequence[Self],
        measures: Sequence[str],
        alpha: float | None,
        progress: bool | None,
    ) -> Array:
        """Return the limits of all `results`, solved in batches: (results, measures, 2)."""
        fits, rows = [result._fit for result in results], get_rows(measures)
        parts = []
        with create_progress_bar("Computing", len(fits), progress) as bar:
            for batch in batched(fits, _BATCH_SIZE, strict=False):
                parts.append(compute_cached_intervals(batch, rows, alpha))
                bar.update(len(batch))
        return np.concatenate(parts)

    @classmethod
    def _prepare_summaries(cls, results: Sequence[Self]) -> None:
        """Cache the intervals that the summaries of `results` show."""
        fits = [result._fit for result in results]
        compute_cached_intervals(fits, SUMMARY_ROWS, None)
        fits = [fit.audit_only_fit for fit in fits if fit.origin.has_reference]
        compute_cached_intervals(fits, REFERENCE_ROWS, None)

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        if self.s and self.s.error_set and not self._fit.dilation_fit:
            return self._find_dilating_error_rate()
        return find_audit_breakdown(self._fit)

    def _compute_minimum_pvalue(self, minima: Mapping[str, float], alpha: float) -> float:
        """Return the p-value of the null hypothesis that some measure is below its minimum."""
        return compute_audit_minimum_pvalue(self._fit, minima)

    def _find_minimum_breakdown(self, minima: Mapping[str, float], alpha: float) -> Array:
        """Return the least reference accuracies at which the measures still reach their `minima`.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return find_audit_minimum_breakdown(self._fit, minima, alpha)

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result of the same data under each of `references` in place of its own s."""
        return list(map(type(self), refit_audit(self._fit, references)))

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits if the reference were the truth, in shape (subjects, measures,
        2).
        """
        self._fit.origin.require_reference("An apparent value")
        fit = fit_dilation(self._fit.sample, self._fit.origin, PERFECT_REFERENCE, self.alpha)
        return fit.compute_intervals(alpha, get_rows(measures))[None]

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        return cls(AUDIT_FIT.read(migrate_audit(state["fit"])))


def build_counts_frame(sample: AuditSample, metadata: TableMetadata) -> pd.DataFrame:
    """Return `AuditResults.counts`, with a row for each cell and each other pattern that occurs."""
    columns = {"rows": sample.rows, "audited": sample.audited, "cases": sample.cases}
    names = {i: name for i, name in metadata.pattern_names.items() if i < 4 or sample.rows[i]}
    return _select_cells(pd.DataFrame(columns, dtype=int), names)


def _select_cells(frame: pd.DataFrame, names: Mapping[int, str]) -> pd.DataFrame:
    """Return the rows of `frame` whose positions are the keys of `names`, under those names."""
    return frame.iloc[list(names)].set_axis(pd.Index(list(names.values()), name="cell"))


@dataclass(frozen=True, repr=False, eq=False)
class AuditPlan:
    """How many further rows to audit in each cell, and the intervals' widths to expect.

    Examples
    --------
    >>> from dilstat import AuditModel
    >>> s = {"sensitivity": 0.75, "specificity": 0.98}
    >>> plan = AuditModel.from_counts(tp=3075, fp=1619, fn=1619, tn=43687, s=s).plan(300)
    >>> int(plan.allocation.sum()), plan.allocation.idxmax()
    (300, 'tn')
    >>> rows, values, table = plan.to_frame(), plan.to_dict(), plan.summary()
    """

    _plan: AuditAllocation

    @property
    def allocation(self) -> "pd.Series[int]":
        """The further rows to audit in each cell."""
        return self.to_frame()["to_audit"]

    @property
    def widths(self) -> pd.DataFrame:
        """For each measure, the width of its confidence interval.

        The columns are `now`, and after a `planned` or a `random` audit of this size, all without
        s. If the model has an s, `planned_with_s` is that of the fit that relies on it.
        """
        names = [ALL_MEASURES[row] for row in self._plan.measures]
        return pd.DataFrame(self._plan.widths, pd.Index(names, name="measure"))

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell: its results, its rows, those audited and those to audit."""
        sample = self._plan.sample
        counts = {"rows": sample.rows, "audited": sample.audited, "to_audit": self._plan.allocation}
        columns = {name: values[:4].astype(int) for name, values in counts.items()}
        metadata = self._plan.metadata
        results = {"t": [1, 1, 0, 0]} | ({"r": [1, 0, 1, 0]} if metadata.has_reference else {})
        frame = pd.DataFrame({**results, **columns, "expected_rate": self._plan.case_rates})
        return _select_cells(frame, metadata.cell_names)

    def to_dict(self) -> dict[str, Json]:
        """The allocation and the widths, as plain values that JSON can hold."""
        widths = dict(zip(self.widths.index, to_plain_records(self.widths), strict=True))
        return {"allocation": self.allocation.to_dict(), "widths": widths}

    def summary(self, digits: int = 3) -> Table:
        """Both, as a table in any format."""
        return summarize_audit_plan(self._plan, digits)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def build_plans(fits: Mapping[str, AuditFit], budget: int, measures: Measures) -> list[AuditPlan]:
    """Check the options and return each fit's plan, which ignores an s that the data reject.

    A fit's key is the prefix of its error message.
    """
    first = AuditResults(next(iter(fits.values())))
    names = first._select_measures(_PLANNED_MEASURES if measures is None else measures)
    rows = get_rows(list(dict.fromkeys(map(get_base_measure, names))))
    budget = check_integer("budget", budget, 1, MAX_COUNT, " (the further rows to audit)")
    planned = []
    for prefix, fit in fits.items():
        is_incompatible = fit.known_outcome.verdict == Verdict.INCOMPATIBLE
        planned.append(fit.audit_only_fit if is_incompatible else fit)
        if reason := explain_no_plan(planned[-1]):
            raise NotEstimableError(prefix + reason)
        if is_incompatible:
            warn_user(
                "The data reject the assumed accuracy of the reference, so the plan ignores it."
            )
    return list(map(AuditPlan, plan_audits(planned, budget, rows)))
