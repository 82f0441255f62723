"""One result refitted over a grid of reference accuracies."""

from dataclasses import dataclass

import pandas as pd

from dilstat.inference.comparisons.groups import GroupPair
from dilstat.inference.dilation.procedure import Detail
from dilstat.report.methods import describe_methods
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.plots.sweep import (
    build_sweep_bounds_plot,
    build_sweep_test_plot,
    check_band_count,
)
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.sweep import summarize_sweep
from dilstat.report.table import Table
from dilstat.results.base import Axes, BaseResults, Color, Measures, insert_keys
from dilstat.results.collection import ResultCollection

GRID_KEY_NAMES = ("reference_sensitivity", "reference_specificity")
ERROR_RATE_KEY_NAMES = ("reference_error_rate",)
ODDS_RATIO_KEY_NAME = "odds_ratio_limit"


@dataclass(frozen=True, repr=False, eq=False)
class ReferenceGrid[Result: BaseResults](ResultCollection[Result]):
    """The result at each reference accuracy of a grid, by its (sensitivity, specificity).

    A sweep of the error rate has that as its key.

    Each confidence interval holds if its own accuracy is the true one, and is NaN where the data
    reject that. In a sweep of the odds ratio, that limit is the key, or its last part.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> sweep = result.sweep(sensitivity=[0.85, 0.9, 0.95])
    >>> sweep.to_frame()["reject"].tolist()
    [False, False, True]
    >>> (sweep.conf_int(measures="youden")["lower"] > 0).tolist()
    [False, False, True]
    >>> bounds, ax, ax = sweep.bounds(), sweep.plot(), sweep.plot("specificity")
    >>> report, limits, text = sweep.summary(), sweep.breakdown(), sweep.describe_methods()
    """

    _kind = "sweep"
    _title = "Results by accuracy of the reference"

    def to_frame(self) -> pd.DataFrame:
        """The rows of the result's `to_frame` at each accuracy."""
        frame = super().to_frame()
        # A result that reports the reference's accuracy keeps those columns where they are.
        duplicates = {name: f"{name}_key" for name in self.key_names if f"{name}_key" in frame}
        return frame.assign(**{name: frame.pop(key) for name, key in duplicates.items()})

    def bounds(self, measures: Measures = None) -> pd.DataFrame:
        """The rows of the result's `bounds` at each accuracy."""
        return BaseResults.bounds(self._with_detail(Detail.DECISION), measures)

    def summary(self, digits: int = 3, *, measure: str | None = None) -> Table:  # type: ignore[override]
        """A row for each accuracy: one `measure`'s bounds and interval, and the test."""
        grid = self._with_detail(Detail.PVALUE)
        measure = grid._select_measure(measure)
        outcomes = pd.DataFrame(grid._get_outcomes(measure))[["pvalue", "verdict"]]
        frame = grid._build_estimates(measure).join(outcomes)
        return summarize_sweep(frame, self.alpha, digits, is_difference=grid._is_difference)

    def describe_methods(self) -> str:
        """A paragraph on the assumptions, design, test and intervals of all the fits."""
        grid = self._with_detail(Detail.DECISION)
        if isinstance(pair := getattr(grid._first, "_fit", None), GroupPair):
            return describe_methods(grid._fits, grid._first._kind, pair=pair)
        return ResultCollection.describe_methods(grid)

    def plot(  # type: ignore[override]
        self,
        measure: str | None = None,
        *,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw how the findings depend on the reference's accuracy, and return the axes.

        Parameters
        ----------
        measure : str, optional
            Any row of a result's ``bounds()``: its bounds and confidence intervals are drawn as
            bands. If both accuracies vary, the one with fewer values gets a colour for each, up
            to six. By default the p-values are drawn, as a curve or, if both vary, a map.
        ax : matplotlib.axes.Axes, optional
            Where to draw.
        color, label : optional
            A matplotlib colour and a name in the legend, to tell apart plots that share axes.
        """
        return draw_plot(self._build_plot(measure), ax, color=color, label=label)

    def _build_plot(self, measure: str | None = None) -> PlotSpec:  # type: ignore[override]
        """Return the specification of what `plot` draws."""
        grid = self._with_detail(Detail.PVALUE if measure is None else Detail.DECISION)
        if grid._first._subject_names:
            raise ValueError(
                "A sweep's plot shows one score, or one pair of tests, and this has several. Sweep "
                "one difference, or a model of one score."
            )
        if measure is None:
            return build_sweep_test_plot(self._build_outcome_frame().assign(alpha=self.alpha))
        measure = grid._select_measure(measure)
        check_band_count(grid.bounds(measure))  # before the intervals are computed
        frame, level = grid._build_estimates(measure), 1 - self.alpha
        measure = grid._get_axis_measure(measure)
        return build_sweep_bounds_plot(frame, measure, level, is_difference=grid._is_difference)

    def _build_outcome_frame(self) -> pd.DataFrame:
        """Return a row for each accuracy and subject, with its p-value and verdict."""
        grid = self._with_detail(Detail.PVALUE)
        frame = pd.DataFrame(grid._get_outcomes())[["pvalue", "verdict"]]
        return insert_keys(frame, grid._subjects, grid._subject_names)

    def __repr__(self) -> str:
        return self._build_outcome_frame().to_string(max_rows=pd.get_option("display.max_rows"))
