"""The results of classifiers with several classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Reference
from dilstat.inference.comparisons.pairs import Pair
from dilstat.inference.multiclass.analysis import MulticlassAnalysis
from dilstat.inference.multiclass.fit import CLASS_MEASURES, MulticlassFit, check_error_rate_only
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.messages.errors import check_choice
from dilstat.messages.language import format_arguments
from dilstat.numerics.arrays import Array
from dilstat.report.plots.intervals import (
    build_estimates_plot,
    build_forest_plot,
    compute_forest_size,
)
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.multiclass import (
    list_multiclass_notes,
    summarize_classifier_pair,
    summarize_classifiers,
)
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color, Subject, insert_keys
from dilstat.results.joint import JointResults
from dilstat.results.paired import Difference, PairedResults, RankedResults
from dilstat.results.storage.schemas import MULTICLASS_FIT

_AXES_POINTS_PER_INCH = 55  # of a forest plot's height, after its margins


@dataclass(frozen=True, repr=False, eq=False)
class _MulticlassMembers(JointResults):
    """What the results of a `MulticlassFit` share."""

    _schema = MULTICLASS_FIT  # type: ignore[assignment]
    _fit: MulticlassFit

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions, and whether the bounds on the macro averages are sharp."""
        return tuple(list_multiclass_notes(self._fit))

    @property
    def reason(self) -> str | None:
        """Why there is no test, if there is none."""
        return self._fit.failure and self._fit.failure.reason

    @cached_property
    def _analysis(self) -> MulticlassAnalysis:
        """The object that computes and caches the bounds, intervals and tests."""
        return MulticlassAnalysis(self._fit)

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return MulticlassAnalysis.measures

    def _check_assumes_accuracy(self) -> None:
        """Raise ValueError, since the reference has no sensitivity or specificity."""
        raise ValueError(
            "With several classes, a sweep varies only the share of wrong labels. Give its values, "
            f"as in {format_arguments(error_rate=[0.01, 0.05])}."
        )

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result under each of `references`, which must have only an error rate."""
        return super()._refit(list(map(check_error_rate_only, references)), progress)

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits with the reference taken as the truth."""
        return replace(self, _fit=self._fit.apparent_fit)._compute_intervals(measures, alpha)


@dataclass(frozen=True, repr=False, eq=False)
class MulticlassDifference(_MulticlassMembers, Difference):
    """The `Difference` between two classifiers, in accuracy, balanced accuracy and macro F1."""

    _kind = "multiclass_difference"

    def _find_breakdown(self, measure: str | None = None) -> Array:
        """Return the error rates below which the bounds, and the interval, exclude 0: (1, 2)."""
        return self._analysis.find_order_breakdown(self._select_measure(measure), self._pair)

    def summary(self, digits: int = 3) -> Table:
        """The sample, and the differences with their verdicts."""
        return summarize_classifier_pair(self._fit, self.to_frame(), digits)


class _ClassifierPairs(_MulticlassMembers, PairedResults):
    """The differences within every pair of classifiers."""


@dataclass(frozen=True, repr=False, eq=False)
class MulticlassResults(_MulticlassMembers, RankedResults):
    """The accuracy of one or more classifiers with several classes.

    The measures are "accuracy", and two means over the reference's classes: "balanced_accuracy" of
    recall, and "macro_f1". The verdict is "informative" if balanced accuracy is shown to exceed
    1 / classes. :doc:`/multiclass` has the methods.

    Examples
    --------
    >>> from dilstat import MulticlassModel, Reference, datasets
    >>> rows = datasets.CIFAR10.load_pandas().data
    >>> s = Reference(error_rate=0.01)
    >>> result = MulticlassModel.from_formula("predicted ~ label", rows, s).fit()
    >>> result.bounds().loc["accuracy"].round(4).to_dict()
    {'lower': 0.9194, 'upper': 0.9394, 'apparent': 0.9294}
    >>> intervals, report, ax = result.conf_int(), result.summary(), result.plot("recall")
    >>> rows["constant"] = "cat"
    >>> both = MulticlassModel.from_formula("predicted + constant ~ label", rows, s).fit()
    >>> both.difference().verdict(), both.ranking()["best"].tolist(), len(both.differences())
    ('predicted is better', [1, 2], 3)
    """

    _kind = "multiclass"
    _title = "Accuracy with several classes"
    _noun = "classifier"

    @property
    def classes(self) -> tuple[object, ...]:
        """The labels that the reference uses, in sorted order."""
        return tuple(self._fit.class_labels[index] for index in self._fit.classes)

    @property
    def verdict(self) -> Verdict:
        """The conclusion of the only classifier's test against chance."""
        self._check_one_classifier("verdict")
        return super().verdict

    @property
    def pvalue(self) -> float:
        """The p-value of the only classifier's test against chance; NaN when no test ran."""
        self._check_one_classifier("pvalue")
        return super().pvalue

    def by_class(self, *, alpha: float | None = None) -> pd.DataFrame:
        """Each class's precision, recall and F1 against the rest, with bounds and intervals.

        There is a row for each class and measure and, with several, each classifier. The bounds
        of different classes are not attained together, and the intervals are not adjusted.

        Examples
        --------
        >>> from dilstat import MulticlassModel, Reference
        >>> matrix = [[90, 5, 5], [10, 80, 10], [0, 20, 80]]
        >>> model = MulticlassModel.from_confusion_matrix(matrix, Reference(error_rate=0.01))
        >>> rows = model.fit().by_class().set_index(["class", "measure"])
        >>> rows.loc[(0, "precision"), ["lower", "upper"]].round(2).tolist()
        [0.87, 0.93]
        """
        level, indices = self._fit.resolve_alpha(alpha), range(len(self.names))
        values = np.array([self._analysis.compute_class_estimates(i, level) for i in indices])
        columns = ["lower", "upper", "apparent", "conf_lower", "conf_upper"]
        keys = [(*x, y, z) for x in self._subjects for y in self.classes for z in CLASS_MEASURES]
        frame = pd.DataFrame(values.reshape(-1, len(columns)), columns=columns)
        return (
            insert_keys(frame, keys, (*self._subject_names, "class", "measure")) if keys else frame
        )

    def summary(self, digits: int = 3) -> Table:
        """The sample, each measure's bounds and interval, and the test or the ranks."""
        ranking = self.ranking() if self._subject_names else None
        return summarize_classifiers(
            self._fit, self._build_estimates(), self._get_outcomes(), ranking, digits
        )

    def plot(
        self,
        measure: str | None = None,
        *,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw one classifier's measures, or the ranks of several on `measure`.

        If `measure` is "precision", "recall" or "f1", draw its bounds and interval for each class.
        """
        return draw_plot(self._build_plot(measure), ax, color=color, label=label)

    def _build_plot(self, measure: str | None = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        if measure is not None:
            measure = check_choice("measure", measure, (*self._measures, *CLASS_MEASURES))
        if measure is None or measure in self._measures:
            if self._subject_names:
                return self._build_ranks_plot(measure)
            return build_estimates_plot(
                self._build_estimates(measure), 1 - self.alpha, self.verdict
            )
        rows = self.by_class().query(f"measure == {measure!r}")
        return build_forest_plot(
            labels=list(map(str, rows["class"])),
            bounds=rows[["lower", "upper"]].to_numpy(),
            intervals=rows[["conf_lower", "conf_upper"]].to_numpy(),
            verdicts=["each class"] * len(rows),
            level=1 - self.alpha,
            measure=measure,
            height=_AXES_POINTS_PER_INCH * compute_forest_size(len(rows))[1],
            subgroups=list(rows.get("classifier", [])),
            rows_title="Class",
        )

    def _check_one_classifier(self, member: str) -> None:
        """Raise ValueError if there are several classifiers, since `member` is for one."""
        if self._subject_names:
            raise ValueError(
                f"{member} is for one classifier, and there are several. Fit one alone, or use "
                "that of the difference between two."
            )

    @property
    def _subject_names(self) -> tuple[str, ...]:
        """The column headings of the parts of each key in `_subjects`."""
        return ("classifier",) if len(self.names) > 1 else ()

    @property
    def _subjects(self) -> list[Subject]:
        """The key of each classifier; empty if there is only one."""
        return [(name,) for name in self.names] if self._subject_names else [()]

    @cached_property
    def _paired(self) -> PairedResults:
        """The differences within every pair."""
        return _ClassifierPairs(self._fit)

    def _build_difference(self, pair: Pair) -> Difference:
        """Return the difference of the two classifiers with these indices."""
        return MulticlassDifference(self._fit, pair)

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return (lower, upper, apparent), in shape (classifiers, measures, 3)."""
        parts = map(self._analysis.compute_single_test_bounds, measures)
        return np.stack([np.column_stack(part) for part in parts], axis=1)

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the confidence limits, in shape (classifiers, measures, 2)."""
        level = self._fit.resolve_alpha(alpha)
        return np.stack([self._analysis.compute_intervals(x, level) for x in measures], axis=1)

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return each classifier's test against chance."""
        verdicts = Verdict.INFORMATIVE, Verdict.DILATION_NOT_REJECTED
        pvalues = map(self._analysis.compute_chance_pvalue, range(len(self.names)))
        return [Outcome(self._choose_verdict(pvalue, *verdicts), pvalue) for pvalue in pvalues]

    def _find_breakdown(self) -> Array:
        """Return the error rates below which the bounds, and the test, exclude chance: (1, 2)."""
        self._check_one_classifier("breakdown")
        return self._analysis.find_chance_breakdown()
