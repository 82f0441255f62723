"""The result of judging scores: the AUC, the ROC curve, and the best threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import pandas as pd

from dilstat.identification.aliases import add_aliases, get_base_measure
from dilstat.identification.measure_contrasts import CONTRAST_MEASURES
from dilstat.inference.comparisons.scores import ScoreAnalysis, SingleScoreAnalysis
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.messages.errors import check_choice
from dilstat.messages.language import choose_by_language, format_literal
from dilstat.numerics.arrays import Array
from dilstat.report.plots.accuracy_plane import (
    MAX_ROC_CURVES,
    build_roc_band_plot,
    build_roc_curves_plot,
)
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.joint import (
    MAX_LISTED_PAIRS,
    describe_best_threshold,
    round_threshold,
    summarize_score,
    summarize_scores,
)
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color, Record, Subject, map_with_progress, to_plain_records
from dilstat.results.paired import PairedResults, RankedResults
from dilstat.results.result import build_breakdown_frame
from dilstat.results.roc_curve import (
    add_test_columns,
    add_untested_thresholds,
    build_best_row,
    build_curve,
    build_rows,
    find_best_index,
)
from dilstat.results.storage.codec import Json
from dilstat.tables.joint import match_term


@dataclass(frozen=True, repr=False)
class BestThreshold:
    """The threshold with the best worst case: by default, of Youden's index.

    Its p-value, limit and intervals allow for its having been picked from all the tested
    thresholds: see `ROCResults.curve`.

    Attributes
    ----------
    score, direction, threshold
        A row is positive when ``score <direction> threshold``.
    sensitivity, specificity, youden : (float, float)
        The bounds there.
    sensitivity_interval, specificity_interval : (float, float)
        Confidence intervals at the level 1 - `alpha`.
    youden_limit : float
        A one-sided lower confidence limit, which is above 0 exactly when `pvalue` is under `alpha`.
    pvalue, alpha : float
        Of the null hypothesis that this threshold is not informative.
    verdict : str
        ``"informative"``, ``"not shown informative"``, ``"incompatible"`` or ``"not estimable"``.
    measure : str or None
        The measure that selected the threshold, if one was named.
    bounds, interval : (float, float) or None
        That measure's bounds there, and its confidence interval at the level 1 - `alpha`.

    Examples
    --------
    >>> from dilstat import ROCModel, datasets
    >>> rows = datasets.MbitaScores.load_pandas().data
    >>> best = ROCModel.from_formula("sea ~ r", rows, s=(1, 0.9)).fit().best_threshold()
    >>> best.direction, best.verdict
    ('>=', 'informative')
    >>> row, plain = best.to_frame(), best.to_dict()
    """

    score: str
    direction: str
    threshold: float | str
    sensitivity: tuple[float, float]
    specificity: tuple[float, float]
    youden: tuple[float, float]
    sensitivity_interval: tuple[float, float]
    specificity_interval: tuple[float, float]
    youden_limit: float
    pvalue: float
    alpha: float
    verdict: str
    measure: str | None = None
    bounds: tuple[float, float] | None = None
    interval: tuple[float, float] | None = None

    def to_frame(self) -> pd.DataFrame:
        """One row, with the columns of `ROCResults.curve`, and those of any `measure`."""
        row: Record = {}
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        if self.measure:
            fields[self.measure] = fields.pop("bounds")
            fields[f"{self.measure}_interval"] = fields.pop("interval")
        for name, value in fields.items():
            stem = name.replace("_interval", "_conf")
            row |= (
                {f"{stem}_lower": value[0], f"{stem}_upper": value[1]}
                if isinstance(value, tuple)
                else {name: value}
            )
        return pd.DataFrame([row])

    def to_dict(self) -> dict[str, Json]:
        """The same row as plain values that JSON can hold."""
        return to_plain_records(self.to_frame())[0]

    def __repr__(self) -> str:
        return describe_best_threshold(self.to_frame().iloc[0])


@dataclass(frozen=True, repr=False, eq=False)
class ROCResults(RankedResults):
    """Bounds on each score's AUC and ROC curve, and a test of whether any threshold is informative.

    With several scores, the frames have a column ``score``, and whatever concerns one score takes
    its name. The `pvalue` is of the null hypothesis that no threshold is informative.

    Notes
    -----
    With w a row's mid-rank on a scale from 0 to 1, and pi the prevalence, the AUC is
    ``1/2 + (E[w y] - pi / 2) / (pi (1 - pi))``, so a tie counts as a half. Its bounds give the true
    cases the lowest, or the highest, ranks within each of the reference's classes. With a perfect
    reference and many rows its interval is close to DeLong's. In small samples it extends further
    toward 1/2, where DeLong's undercovers. See :doc:`/roc`.

    References
    ----------
    DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). Comparing the areas under two or
    more correlated receiver operating characteristic curves. Biometrics 44.

    Examples
    --------
    >>> from dilstat import ROCModel, datasets
    >>> rows = datasets.MbitaScores.load_pandas().data
    >>> result = ROCModel.from_formula("sea ~ r", rows, s=(1, 0.9), cluster="village").fit()
    >>> result.bounds().loc["auc"].round(2).to_dict()
    {'lower': 0.72, 'upper': 0.84, 'apparent': 0.8}
    >>> result.verdict
    'informative'
    >>> intervals, points, best = result.conf_int(), result.curve(), result.best_threshold()
    >>> report, ax, limits = result.summary(), result.plot(), result.breakdown()
    >>> row, plain = result.to_frame(), result.to_dict()
    >>> both = ROCModel.from_formula("sea + sm25 ~ r", rows, s=(1, 0.98)).fit()
    >>> both.difference("sea", "sm25").verdict()
    'sea is better'
    >>> pairs, ranks = both.differences(), both.ranking()
    """

    _kind = "roc"
    _title = "Bounds on the ROC curve"
    _noun = "score"

    @property
    def pvalue(self) -> float:
        """The p-value of the null hypothesis that no threshold of the score is informative.

        With several scores, `to_frame` has each one's.
        """
        if len(self.names) > 1:
            table = choose_by_language("to_frame()", r="tidy()")
            raise ValueError(f"There are several scores. {table} has each one's test.")
        return super().pvalue

    @property
    def verdict(self) -> Verdict:
        """``"informative"`` if some threshold is shown to be, or ``"not shown informative"``.

        Without a test it is ``"incompatible"`` or ``"not estimable"``.
        """
        return Verdict(self._choose_score_verdict(self.pvalue))

    def breakdown(self, score: str | None = None) -> pd.DataFrame:
        """The reference accuracy that keeps the AUC off 1/2, as in `Difference.breakdown`."""
        return build_breakdown_frame(self._find_breakdown(score))

    def curve(
        self,
        score: str | None = None,
        *,
        alpha: float | None = None,
        pointwise: bool = False,
        tested_only: bool = False,
    ) -> pd.DataFrame:
        """A row for each threshold: the bounds on the ROC curve, and its confidence band.

        Every distinct score that splits the rows is a threshold. Up to 500 of them, spread evenly
        over the rows, are tested. Any other has its own bounds, and the more cautious limits and
        p-value of its two tested neighbours.

        ``sensitivity`` and ``specificity`` each have the columns ``_apparent``, ``_lower`` and
        ``_upper`` for the bounds; ``_conf_lower`` and ``_conf_upper`` for intervals that hold at
        all thresholds together; and ``_band_lower`` and ``_band_upper`` for the two curves between
        which the whole true curve lies. ``youden_limit``, ``pvalue`` and ``verdict`` are as in
        `BestThreshold`.

        Parameters
        ----------
        score : str, optional
            One of several scores. By default all are given.
        alpha : float, optional
            By default the fit's.
        pointwise : bool, default False
            Give the narrower intervals, and band, that hold at one threshold chosen in advance.
        tested_only : bool, default False
            Give only the tested thresholds, which are enough for a plot.
        """
        if score is None and len(self.names) > 1:
            build = partial(self.curve, alpha=alpha, pointwise=pointwise, tested_only=tested_only)
            frames = map_with_progress(build, self.names, None)
            frame = pd.concat(frames, keys=self.names, names=["score", None])
            return frame.reset_index("score").reset_index(drop=True)
        selected, alpha = self._get_score(score, "curve"), self._fit.resolve_alpha(alpha)
        frame = add_test_columns(selected, build_curve(selected, alpha, pointwise=pointwise), alpha)
        frame = frame if tested_only else add_untested_thresholds(selected, frame, alpha)
        frame = frame.assign(**self._hide_apparent_values(frame.columns))
        return frame.assign(verdict=[self._choose_score_verdict(p, alpha) for p in frame["pvalue"]])

    def best_threshold(
        self, score: str | None = None, *, measure: str | None = None
    ) -> BestThreshold:
        """The tested threshold with the best worst case, with inference that allows for the search.

        Parameters
        ----------
        score : str, optional
            One of several scores.
        measure : str, optional
            The measure to optimise, such as "f1", "mcc" or "accuracy". By default it is Youden's
            index. Its interval holds at all tested thresholds together, and so at the selected one.

        References
        ----------
        Miller, R. and Siegmund, D. (1982). Maximally selected chi square statistics. Biometrics 38.
        """
        measures = add_aliases(CONTRAST_MEASURES)
        if score is not None and score in measures and match_term(score, self.names) is None:
            call = choose_by_language("best_threshold(", r="best_threshold(x, ")
            raise ValueError(
                f"No score is named {format_literal(score)}. To select the threshold by that "
                f"measure, use {call}measure={format_literal(score)})."
            )
        if measure is not None:
            measure = check_choice("measure", measure, measures)
            if get_base_measure(measure) in ("sensitivity", "specificity"):
                raise ValueError(
                    f"measure={measure!r} is monotone in the threshold, so it is always best at an "
                    "extreme one. Choose a measure such as 'f1', or read it from the ROC curve."
                )
        row = self._build_best_row(score, measure)

        def get_range(stem: str) -> tuple[float, float]:
            return row[f"{stem}_lower"], row[f"{stem}_upper"]

        return BestThreshold(
            score=row["score"],
            direction=row["direction"],
            threshold=row["threshold"],
            sensitivity=get_range("sensitivity"),
            specificity=get_range("specificity"),
            youden=get_range("youden"),
            sensitivity_interval=get_range("sensitivity_conf"),
            specificity_interval=get_range("specificity_conf"),
            youden_limit=row["youden_limit"],
            pvalue=row["pvalue"],
            alpha=self.alpha,
            verdict=row["verdict"],
            measure=measure,
            bounds=row.get("bounds"),
            interval=row.get("interval"),
        )

    def _build_best_row(self, name: str | None, measure: str | None = None) -> Record:
        """Return the row of `curve` at the best threshold, with the score's name and direction."""
        score = self._get_score(name, "best_threshold")
        row = build_best_row(score, self.alpha, measure)
        row["verdict"] = self._choose_score_verdict(row["pvalue"])
        return self._label_row(score, row)

    def _label_row(self, score: SingleScoreAnalysis, row: Record) -> Record:
        """Return a `row` of `curve` with the score's name, direction and rounded threshold."""
        row |= self._hide_apparent_values(row)
        for level in np.flatnonzero(score.values == row["threshold"])[:1]:
            neighbour = np.clip(
                level + (-1 if "=" in score.direction else 1), 0, len(score.values) - 1
            )
            row["short_threshold"] = round_threshold(score.values[level], score.values[neighbour])
        return row | {"score": score.name, "direction": score.direction, "alpha": self.alpha}

    def to_frame(self) -> pd.DataFrame:
        """A row for each score: its AUC, and the test of whether any threshold is informative."""
        frame = self._build_estimates()
        if len(self.names) == 1:
            frame.insert(0, "score", list(self.names))
        return frame.join(pd.DataFrame(self._get_outcomes())[["pvalue", "verdict"]])

    def summary(self, digits: int = 3) -> Table:
        """One score's AUC, test and best threshold; or the AUCs and ranks of several."""
        if len(self.names) == 1:
            best = self._build_best_row(None)
            return summarize_score(self._analysis, self.to_frame().iloc[0], best, digits)
        pairs = self.differences() if len(self._analysis.pairs) <= MAX_LISTED_PAIRS else None
        return summarize_scores(self._analysis, self.to_frame(), self.ranking(), pairs, digits)

    def plot(
        self,
        score: str | None = None,
        *,
        kind: str | None = None,
        pointwise: bool = False,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the bounds on the ROC curve, within their confidence band.

        Several scores are drawn together, without bands, unless one is named. ``kind="ranks"``
        draws the limits on their ranks, as is the default beyond six. `pointwise` is as in `curve`.
        """
        plot = self._build_plot(score, kind=kind, pointwise=pointwise)
        return draw_plot(plot, ax, color=color, label=label)

    def _build_plot(
        self, score: str | None = None, *, kind: str | None = None, pointwise: bool = False
    ) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        is_several = score is None and len(self.names) > 1
        default = "ranks" if is_several and len(self.names) > MAX_ROC_CURVES else "roc"
        if check_choice("kind", kind or default, ("roc", "ranks")) == "ranks":
            if score is not None or pointwise:
                raise ValueError("score and pointwise belong to the ROC plot. Leave them out.")
            return self._build_ranks_plot(None)
        if is_several:
            build = partial(build_rows, index=None, limits={})
            frames = map_with_progress(build, self._analysis.scores, None)
            curves = dict(zip(self.names, frames, strict=True))
            hidden = self._hide_apparent_values(curves[self.names[0]].columns)
            return build_roc_curves_plot({name: curves[name].assign(**hidden) for name in curves})
        selected = self._get_score(score, "plot")
        points = build_curve(selected, self.alpha, pointwise=pointwise)
        row = cast(Record, points.to_dict("index")[find_best_index(selected)])
        best = self._label_row(selected, row)
        points = points.assign(**self._hide_apparent_values(points.columns))
        return build_roc_band_plot(points, best, pointwise=pointwise)

    def _hide_apparent_values(self, columns: Iterable[str]) -> Record:
        """Return NaN for the apparent `columns` of a curve, if the fit has true labels."""
        has_truth = self._fit.joint.truth is not None
        return {name: np.nan for name in columns if has_truth and name.endswith("_apparent")}

    @cached_property
    def _paired(self) -> PairedResults:
        """The result that holds the differences within every pair of its tests or scores."""
        return PairedResults(self._fit)

    @property
    def _analysis(self) -> ScoreAnalysis:
        """The object that computes and caches the bounds, intervals and tests."""
        return cast(ScoreAnalysis, self._paired._analysis)

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return self._analysis.measures

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return self._analysis.default_measures

    @property
    def _subject_names(self) -> tuple[str, ...]:
        """The column headings of the parts of each key in `_subjects`."""
        return ("score",) if len(self.names) > 1 else ()

    @property
    def _subjects(self) -> list[Subject]:
        """The key of each thing that its frames describe, such as a group or a pair of tests."""
        return list(zip(self.names)) if self._subject_names else [()]

    def _get_score(self, name: str | None, member: str) -> SingleScoreAnalysis:
        """Return the score with this `name`, which the call to `member` needs among several."""
        if name is None and len(self.names) > 1:
            call = choose_by_language(f"{member}(", r=f"{member}(x, ")
            example = f"{call}score={format_literal(self.names[0])})"
            raise ValueError(f"There are several scores. Name one, as in {example}.")
        return self._analysis.scores[0 if name is None else self._get_index(name)]

    def _choose_score_verdict(self, pvalue: float, alpha: float | None = None) -> str:
        """Return the verdict on a threshold, or on a score as a whole, from its `pvalue`."""
        return self._choose_verdict(
            pvalue, Verdict.INFORMATIVE, Verdict.NOT_SHOWN_INFORMATIVE, alpha
        )

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return each (lower, upper, apparent), in shape (scores, measures, 3)."""
        parts = map(self._analysis.compute_single_test_bounds, measures)
        return np.stack(list(map(np.column_stack, parts)), axis=1)

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the confidence limits, in shape (scores, measures, 2)."""
        level = self._fit.resolve_alpha(alpha)

        def compute(score: SingleScoreAnalysis) -> list[Array]:
            return [score.compute_interval(name, level) for name in measures]

        return np.array(map_with_progress(compute, self._analysis.scores, progress))

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return each score's test of whether any of its thresholds is informative."""
        pvalues = map_with_progress(lambda score: score.pvalue, self._analysis.scores, None)
        return [Outcome(self._choose_score_verdict(pvalue), pvalue) for pvalue in pvalues]

    def _find_breakdown(self, score: str | None = None) -> Array:
        """Return the reference accuracies at which the AUC's bounds, and its interval, reach 1/2.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return self._collect_breakdown(self._get_score(score, "breakdown").find_breakdown_values)
