"""The typical study of a review, and those of its subgroups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from dilstat.assumptions.mixture import ReferenceMixture, combine_references
from dilstat.assumptions.reference import Reference, as_reference
from dilstat.fitting import refit_pool
from dilstat.identification.aliases import compute_with_aliases
from dilstat.identification.measures import extract_accuracy
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.inversion import (
    COMPARED_MEASURES,
    compare_subgroups,
    compute_pooled_minimum_pvalue,
    find_pooled_breakdown,
    find_pooled_minimum_breakdown,
)
from dilstat.inference.pooling.medians import MIN_PREDICTION_ALPHA
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.pooling.studies import MIN_STUDIES, PROPORTIONS
from dilstat.inference.pooling.terms import TESTED_LOGITS
from dilstat.messages.errors import NotEstimableError
from dilstat.messages.language import format_arguments
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.methods import Subgroups, describe_methods
from dilstat.report.plots.accuracy_plane import (
    build_pooled_plot,
    build_sroc_plot,
    build_subgroups_plot,
)
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.accuracy import summarize_pool
from dilstat.report.summaries.collection import summarize_subgroups
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.accuracy import AccuracyResults, get_rows
from dilstat.results.base import (
    Axes,
    Color,
    Measures,
    Record,
    decode_result,
    encode_result,
    map_with_progress,
)
from dilstat.results.collection import ResultCollection
from dilstat.results.sets import IdentifiedSet
from dilstat.results.storage.codec import Json, State
from dilstat.results.storage.schemas import POOL
from dilstat.tables.axes import CELL_NAMES

_PROPORTIONS = pd.Index(PROPORTIONS, name="proportion")
_COEFFICIENT_COLUMNS = ["estimate", "std_error", "conf_lower", "conf_upper", "pvalue"]


@dataclass(frozen=True, repr=False, eq=False)
class PooledResults(AccuracyResults[Pool]):
    """The typical study: bounds on the index test's accuracy there, and a test of dilation.

    The typical study has each measure's median over the studies. `DilationCollection.pool` makes
    this result, and :doc:`/pooling` gives the model. `bounds` are the medians of the studies'
    bounds and apparent values, `conf_int` covers the median of each measure's true value, and the
    `statistic` is a normal score.

    Examples
    --------
    >>> from dilstat import DilationModel
    >>> studies = {"tp": [47, 126, 19, 36], "fp": [101, 272, 12, 78], "fn": [9, 51, 10, 3]}
    >>> studies["tn"] = [738, 1543, 192, 276]
    >>> pooled = DilationModel.from_studies(studies, s=(0.99, 0.95)).fit().pool()
    >>> pooled.verdict, pooled.n_studies, pooled.to_dict()["nobs"]
    ('informative', 4, 3513)
    >>> bounds, intervals, new = pooled.bounds(), pooled.conf_int(), pooled.prediction_interval()
    >>> row, report, ax = pooled.to_frame(), pooled.summary(), pooled.plot()
    >>> pooled.record()["df"]
    3
    """

    _kind = "pool"
    _title = "Dilation test of the typical study"
    _schema = POOL

    @property
    def notes(self) -> tuple[str, ...]:
        """The studies that were left out or used in part, and other cautions."""
        return self._fit.notes

    @property
    def dependence(self) -> str | None:
        """The restriction on how the two tests' errors depend on each other."""
        return self._fit.restriction.name

    @property
    def counts(self) -> pd.DataFrame:
        """The counts of the studies that were pooled."""
        index = pd.Index(list(self._fit.studies), name="study")
        return pd.DataFrame(self._fit.counts, index, list(CELL_NAMES))

    @property
    def n_studies(self) -> int:
        """The number of studies that were pooled."""
        return len(self._fit.studies)

    @property
    def nobs(self) -> int:
        """The number of observations in them."""
        return int(self._fit.counts.sum())

    @property
    def shares(self) -> "pd.Series[float]":
        """The table of the three median proportions. `bounds` is not computed from it."""
        return pd.Series(self._fit.shares, list(CELL_NAMES), copy=True)

    @property
    def identified_set(self) -> IdentifiedSet:
        """The rectangle of the bounds on the median sensitivity and specificity."""
        return IdentifiedSet(self._fit.identified_set, extract_accuracy(self._fit.apparent))

    @property
    def heterogeneity(self) -> pd.DataFrame:
        """The model's three proportions, and how they vary between studies.

        The columns are the number of ``studies``, the typical ``estimate`` with its ``lower`` and
        ``upper`` confidence limits, the between-study ``sd`` of the logit, and ``i2``, the share
        of an observed logit's variance that lies between studies.
        """
        return pd.DataFrame(self._fit.heterogeneity, _PROPORTIONS, copy=True)

    @property
    def correlation(self) -> pd.DataFrame:
        """The between-study correlations of the three logits; NaN for one that does not vary."""
        return pd.DataFrame(self._fit.correlation, _PROPORTIONS, list(PROPORTIONS))

    def prediction_interval(
        self, alpha: float | None = None, *, measures: Measures = None
    ) -> pd.DataFrame:
        """An interval for each measure's true value in a new study like these.

        Notes
        -----
        From the lower bound's alpha / 2 quantile to the upper bound's 1 - alpha / 2 quantile, over
        the tables that the model predicts. Their distribution is Student's, with the between-study
        covariance added to the means' sampling error. See :doc:`/pooling`.
        """
        if (level := self._fit.resolve_alpha(alpha)) < MIN_PREDICTION_ALPHA:
            raise ValueError(
                f"A prediction needs alpha of at least {MIN_PREDICTION_ALPHA}; got {level:g}."
            )
        names = self._select_measures(measures)
        intervals = self._fit.compute_prediction_intervals(alpha)
        limits = compute_with_aliases(lambda x: intervals[get_rows(x)], names)
        return self._build_frame(limits, names, ["lower", "upper"])

    @property
    def coefficients(self) -> pd.DataFrame:
        """A meta-regression's coefficients on the apparent logits, by proportion and term.

        The terms ``reference_fpr`` and ``reference_fnr`` are 1 - s, if that differs by study. The
        frame is empty for a pool with neither covariates nor such references.
        """
        terms, values = [], np.empty((0, len(_COEFFICIENT_COLUMNS)))
        if self._fit.design and self._fit.estimates:
            terms, values = list(self._fit.design.matrix), np.vstack(list(self._fit.coefficients))
        index = pd.MultiIndex.from_product([PROPORTIONS, terms], names=["proportion", "term"])
        return pd.DataFrame(values, index, _COEFFICIENT_COLUMNS).reset_index()

    def test_terms(self) -> pd.DataFrame:
        """Whether each term of a meta-regression moves the apparent logits, given the others.

        A term has a row for each proportion. Its row ``"apparent_accuracy"`` is the joint test that
        it changes neither the apparent sensitivity nor the apparent specificity.

        The ``statistic`` is a likelihood ratio's deviance. To allow for the number of studies, it
        is transformed to ``fvalue``, and ``pvalue`` is from the F distribution on ``df`` and
        ``df_denom`` degrees of freedom. See :doc:`/pooling`, and `predict` for an example.
        """
        design = self._get_design("test_terms")
        names = ["term", "proportion"]
        index = pd.MultiIndex.from_product([list(design.terms), TESTED_LOGITS], names=names)
        columns = ["statistic", "df", "pvalue", "fvalue", "df_denom"]
        frame = pd.DataFrame(self._fit.term_tests.reshape(-1, len(columns)), index, columns)
        frame["pvalue"] = frame.pop("pvalue")  # last, after the statistic that gives it
        return frame.astype({"df": int}).reset_index()

    def predict(self, s: object = None, **covariates: Any) -> Any:
        """The typical study at given covariates, or with one of the studies' references.

        Parameters
        ----------
        s : Reference, dict or pair, optional
            The reference's accuracy there. It is required if the studies' references differ.
        **covariates
            A value, or a list of values, for each column in the formula.

        Returns
        -------
        PooledResults or ResultCollection
            With lists, a result for each combination of their values.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = datasets.Harrison2015.load_pandas().tables
        >>> results = DilationModel.from_studies(studies, s=(0.95, 0.95)).fit()
        >>> pooled = results.pool(covariates="cutoff")
        >>> pooled.coefficients["term"].unique().tolist(), len(pooled.test_terms())
        (['Intercept', 'cutoff'], 4)
        >>> pooled.predict(cutoff=3.3).verdict
        'informative'
        """
        pool, design = self._fit, self._get_design("predict")
        if covariates.keys() != design.covariates.keys():
            raise ValueError(
                f"predict() needs a value for each covariate, {list(design.covariates)}, and no "
                f"other; got {list(covariates)}."
            )
        if s is None and isinstance(pool.s, ReferenceMixture):
            raise ValueError("The studies' references differ, so predict() needs one of them as s.")
        reference = pool.s if s is None else as_reference(s)
        lists = {name: np.ravel(np.array(x, object)).tolist() for name, x in covariates.items()}
        varied = tuple(name for name, x in covariates.items() if np.ndim(x))
        results = {}
        for values in product(*lists.values()):
            target = dict(zip(lists, values, strict=True))
            centred = replace(design, target=target, target_reference=reference)
            if not (fit := refit_pool(pool, pool.studies, reference, centred)).estimates:
                raise NotEstimableError(fit.outcome.reason)
            key = tuple(target[name] for name in varied)
            results[key[0] if len(key) == 1 else key] = type(self)(fit)
        if not results:
            raise ValueError(f"predict() got an empty list of values: {covariates}.")
        return ResultCollection(results, varied) if varied else results[()]

    def leave_one_out(self, *, progress: bool | None = None) -> "ResultCollection[PooledResults]":
        """The pool refitted without each study in turn, by that study's name.

        Its ``plot(measure)`` shows whether one study decides the result.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = datasets.Harrison2015.load_pandas().tables.head(5)
        >>> pools = DilationModel.from_studies(studies, s=(0.95, 0.95)).fit().pool().leave_one_out()
        >>> pools["Garcia 2002"].n_studies
        4
        """
        pool, labels = self._fit, list(self._fit.studies)
        if not pool.estimates or len(labels) <= MIN_STUDIES:
            raise NotEstimableError(
                f"leave_one_out() needs a pool of over {MIN_STUDIES} studies; got {len(labels)}."
            )

        def refit_without(index: int) -> PooledResults:
            """Return the pool without the study at `index`."""
            studies = {name: x for name, x in pool.studies.items() if name != labels[index]}
            design, s = pool.design and pool.design.drop_study(index), pool.s
            if design and isinstance(s, ReferenceMixture):
                s = combine_references(design.references)
            try:
                return type(self)(refit_pool(pool, studies, s, design))
            except ValueError as error:
                raise ValueError(f"Without {labels[index]}: {error}") from None

        results = map_with_progress(refit_without, range(len(labels)), progress)
        return ResultCollection(dict(zip(labels, results, strict=True)), ("omitted",))

    def _get_design(self, method: str) -> StudyDesign:
        """Return the pool's design, or raise ValueError, naming `method`, if it has no terms."""
        if not (self._fit.estimates and self._fit.design and self._fit.design.terms):
            raise ValueError(
                f"{method}() needs a meta-regression. Pool the studies with covariates, as in "
                f"{format_arguments(covariates='year + setting')}."
            )
        return self._fit.design

    def summary(
        self, digits: int = 3, *, index_name: str | None = None, reference_name: str | None = None
    ) -> Table:
        """The studies, the bounds with both kinds of interval, the heterogeneity and the test."""
        return summarize_pool(self._fit, digits, DisplayNames(index_name, reference_name))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        sroc: bool = False,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the studies, and the typical study's bounds and intervals, in the ROC plane.

        With `sroc`, draw the summary ROC plot: the studies sized by their rows, the apparent
        point and curve with confidence and prediction regions, and the bounds on the true point.
        """
        return draw_plot(self._build_plot(sroc=sroc), ax, color=color, label=label)

    def _build_plot(self, *, sroc: bool = False) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_sroc_plot({"": self._fit}) if sroc else build_pooled_plot(self._fit)

    def record(self) -> Record:
        """The row of `to_frame` as a dict, with NaN for numbers that are missing."""
        pool, test = self._fit, ("statistic", "pvalue", "reject", "alpha", "verdict", "reason")
        deviations = pool.heterogeneity["sd"].tolist()
        return {
            **self._get_attributes(*test, "n_studies", "nobs"),
            "df": pool.estimates.df if pool.estimates else math.nan,
            **dict(zip(CELL_NAMES, map(int, pool.counts.sum(0)), strict=True)),
            **self._get_reference_columns(),
            "dependence": self.dependence,
            **self._get_bound_columns(),
            **dict(zip(PROPORTIONS, pool.heterogeneity["estimate"].tolist(), strict=True)),
            **{f"{name}_sd": sd for name, sd in zip(PROPORTIONS, deviations, strict=True)},
        }

    def __repr__(self) -> str:
        test = f", p = {self.pvalue:.3g}" if self._fit.is_tested else ""
        return f"<PooledResults: {self.verdict}{test}, {self.n_studies} studies, n = {self.nobs}>"

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the limits of each measure's median over studies, in shape (1, measures, 2)."""
        return self._fit.compute_intervals(alpha)[None, get_rows(measures)]

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return find_pooled_breakdown(self._fit)

    def _compute_minimum_pvalue(self, minima: Mapping[str, float], alpha: float) -> float:
        """Return the p-value of the null hypothesis that some measure is below its minimum."""
        return compute_pooled_minimum_pvalue(self._fit, minima, alpha)

    def _find_minimum_breakdown(self, minima: Mapping[str, float], alpha: float) -> Array:
        """Return the least reference accuracies at which the measures still reach their `minima`.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return find_pooled_minimum_breakdown(self._fit, minima, alpha)

    _find_minimum_error_rate = _find_minimum_breakdown

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result of the same data under each of `references` in place of its own s."""
        return map_with_progress(lambda s: type(self)(self._fit.refit(s)), references, progress)

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits if the reference were the truth, in shape (subjects, measures,
        2).
        """
        return self._fit.compute_apparent_intervals(alpha)[None, get_rows(measures)]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PooledCollection(ResultCollection[PooledResults]):
    """The typical study of each subgroup, as a read-only mapping.

    A subgroup with too few studies has the verdict ``"not estimable"``, and a reason. Each
    subgroup's p-value is its own, with no adjustment for the others.

    Attributes
    ----------
    key_names : tuple of str
        What the parts of a key stand for.
    overall : PooledResults or None
        All the studies in one pool, unless `notes` says why there can be none.

    Examples
    --------
    >>> from dilstat import DilationModel
    >>> studies = {"tp": [47, 126, 19, 36, 130, 84], "fp": [101, 272, 12, 78, 211, 68]}
    >>> studies |= {"fn": [9, 51, 10, 3, 19, 2], "tn": [738, 1543, 192, 276, 959, 89]}
    >>> studies["half"] = ["first"] * 3 + ["second"] * 3
    >>> pooled = DilationModel.from_studies(studies, s=(0.99, 0.95), by="half").fit().pool()
    >>> pooled["first"].n_studies, pooled.overall.n_studies
    (3, 6)
    >>> bounds, intervals, new = pooled.bounds(), pooled.conf_int(), pooled.prediction_interval()
    >>> rows, values, report = pooled.to_frame(), pooled.to_dict(), pooled.summary()
    >>> differences, ax = pooled.test_subgroups(), pooled.plot()
    """

    _kind = "pools"
    _title = "Dilation tests of the subgroups' typical studies"

    overall: PooledResults | None = None
    _no_overall_reason: str | None = None
    _overlap_reason: str | None = None  # why the subgroups are not independent

    @property
    def notes(self) -> tuple[str, ...]:
        """Why there is no overall result, or no test between subgroups, if there is none."""
        reasons = {
            "overall result": self._no_overall_reason,
            "test between subgroups": self._no_comparison_reason,
        }
        subjects = wording.group_labels(
            (subject, text) for subject, text in reasons.items() if text
        )
        return tuple(f"There is no {' and no '.join(x)}. {text}" for text, x in subjects.items())

    @property
    def heterogeneity(self) -> pd.DataFrame:
        """Every subgroup's `PooledResults.heterogeneity`, three rows for each."""
        return self._stack_frames(lambda result: result.heterogeneity)

    def prediction_interval(
        self, alpha: float | None = None, *, measures: Measures = None
    ) -> pd.DataFrame:
        """Every subgroup's prediction intervals, a row for each subgroup and measure."""
        return self._stack_frames(
            lambda result: result.prediction_interval(alpha, measures=measures)
        )

    def test_subgroups(self) -> pd.DataFrame:
        """Whether the subgroups' typical studies differ, in each of three measures.

        ``pvalue`` tests that one true value lies within the bounds of them all.
        ``apparent_pvalue`` tests that their apparent values are equal, as reviews usually do. Those
        can differ merely because the prevalence does, when the reference is imperfect.

        Notes
        -----
        The statistic is the least, over a common value, of the subgroups' summed squared normal
        scores. It is compared with chi-squared on ``df`` degrees of freedom. See :doc:`/pooling`.
        """
        if self._no_comparison_reason:
            raise NotEstimableError(
                f"The subgroups cannot be compared. {self._no_comparison_reason}"
            )
        columns = ["statistic", "pvalue", "apparent_statistic", "apparent_pvalue"]
        index = pd.Index(COMPARED_MEASURES, name="measure")
        frame = pd.DataFrame(self._subgroup_tests, index, columns, copy=True)
        frame.insert(0, "df", len(self._tested_pools) - 1)
        return frame

    def describe_methods(self) -> str:
        compared_count = 0 if self._no_comparison_reason else len(self._tested_pools)
        subgroups = Subgroups(self.key_names, self.overall is not None, compared_count)
        return describe_methods(self._fits, self._first._kind, subgroups=subgroups)

    def summary(  # type: ignore[override]
        self, digits: int = 3, *, index_name: str | None = None, reference_name: str | None = None
    ) -> Table:
        """Each subgroup's bounds, intervals and test, and the test of whether they differ."""
        return summarize_subgroups(
            self._pools,
            self.overall._fit if self.overall else None,
            ", ".join(self.key_names),
            None if self._no_comparison_reason else self._subgroup_tests,
            self.notes,
            digits,
            DisplayNames(index_name, reference_name),
        )

    def plot(  # type: ignore[override]
        self,
        ax: Axes | None = None,
        *,
        sroc: bool = False,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw each subgroup's studies, bounds and confidence intervals in the ROC plane.

        With `sroc`, draw each subgroup's summary ROC plot in its own colour.
        """
        return draw_plot(self._build_plot(sroc=sroc), ax, color=color, label=label)

    def _build_plot(self, *, sroc: bool = False) -> PlotSpec:  # type: ignore[override]
        """Return the specification of what `plot` draws."""
        return (build_sroc_plot if sroc else build_subgroups_plot)(self._pools)

    @property
    def _pools(self) -> dict[str, Pool]:
        """Each subgroup's fitted pool, by its printed label."""
        return {wording.format_key(key): result._fit for key, result in self.items()}

    @property
    def _tested_pools(self) -> list[Pool]:
        """The subgroups' pools that have a test of dilation, and so can be compared."""
        return [result._fit for result in self.values() if result._fit.is_tested]

    @property
    def _no_comparison_reason(self) -> str | None:
        """Why there is no test between the subgroups, or None if there is one."""
        if self._overlap_reason or len(self._tested_pools) > 1:
            return self._overlap_reason
        return "Fewer than two subgroups have a pooled result."

    @cached_property
    def _subgroup_tests(self) -> Array:
        """The last four columns of `test_subgroups`."""
        apparent = [pool.as_apparent() for pool in self._tested_pools]
        return np.hstack([compare_subgroups(self._tested_pools), compare_subgroups(apparent)])

    def _build_header(self) -> dict[str, Json]:
        """Each subgroup's own `to_dict` is under its label."""
        subgroups = {wording.format_key(key): result.to_dict() for key, result in self.items()}
        return subgroups | super()._build_header()

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        return super()._to_state() | {
            "overall": self.overall and encode_result(self.overall),
            "no_overall_reason": self._no_overall_reason,
            "overlap_reason": self._overlap_reason,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        overall: Any = state["overall"] and decode_result(state["overall"])
        return replace(
            super()._from_state(state),
            overall=overall,
            _no_overall_reason=state["no_overall_reason"],
            _overlap_reason=state["overlap_reason"],
        )
