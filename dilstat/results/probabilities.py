"""The probability of the condition: after a result, and in a screened population."""

__lazy_modules__ = [
    "dilstat.report.plots.probabilities",
    "dilstat.report.renderers.axes",
    "dilstat.report.summaries.findings",
]

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from dilstat.identification.measures import compute_post_test_probability
from dilstat.messages.errors import check_choice, check_integer
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import compute_clopper_pearson
from dilstat.numerics.tolerances import ROUNDING_ERROR
from dilstat.report import numbers
from dilstat.report.description import ModelFit
from dilstat.report.plots.probabilities import build_post_test_plot
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.findings import list_evidence_notes, summarize_predictive_values
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color
from dilstat.results.sets import ConfidenceSet

type Interval = tuple[float, float]
# Chebyshev spacing, since the bands bend most near 0 and 1.
PRETEST_GRID = (1 - np.cos(np.linspace(0.001, np.pi - 0.001, 201))) / 2
_PREVALENCE_GRID = np.linspace(0, 1, 257)  # brackets the roots of each margin
_MAX_NOBS = 1e15


@dataclass(frozen=True, repr=False, eq=False)
class PostTest:
    """The sets of post-test probabilities, at one or more pre-test probabilities.

    A test is a dilation when the pre-test probability lies in both sets.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> result.post_test(1 / 3)
    <PostTest from 0.3333, with 95% confidence intervals:
      if positive [0.3280, 0.4101] (0.3146, 0.4296)
      if negative [0.0493, 0.3732] (0.0310, 0.5400)>
    >>> several = result.post_test([0.1, 0.3, 0.5])
    >>> rows, ax = several.to_frame(), several.plot()
    """

    pretest: float | tuple[float, ...]
    _ratios: Array  # rows (lower, upper) for the positive and the negative likelihood ratio
    _ratio_intervals: Array
    _alpha: float
    _fits: Sequence[ModelFit]

    @property
    def positive(self) -> Interval | Array:
        """Bounds (lower, upper) after a positive result; a row for each of several pre-tests."""
        return self._apply_ratios(self._ratios[0])

    @property
    def negative(self) -> Interval | Array:
        """Likewise after a negative result."""
        return self._apply_ratios(self._ratios[1])

    @property
    def positive_interval(self) -> Interval | Array:
        """The confidence interval around `positive`. It holds at all pre-tests together."""
        return self._apply_ratios(self._ratio_intervals[0])

    @property
    def negative_interval(self) -> Interval | Array:
        """The confidence interval around `negative`."""
        return self._apply_ratios(self._ratio_intervals[1])

    def to_frame(self) -> pd.DataFrame:
        """A row for each pre-test probability and result, with bounds and confidence limits."""
        pretest = np.atleast_1d(self.pretest)
        ratios = np.hstack([self._ratios, self._ratio_intervals])
        frame = pd.DataFrame(
            compute_post_test_probability(pretest[:, None, None], ratios).reshape(-1, 4),
            columns=["lower", "upper", "conf_lower", "conf_upper"],
        )
        frame.insert(0, "result", ["positive", "negative"] * len(pretest))
        frame.insert(0, "pretest", pretest.repeat(2))
        return frame

    def summary(
        self, digits: int = 3, *, index_name: str | None = None, reference_name: str | None = None
    ) -> Table:
        """A table of the PPV and NPV at each pre-test probability, with bounds and intervals.

        The PPV is `positive`, and the NPV is 1 - `negative`.

        Examples
        --------
        >>> from dilstat import DilationModel
        >>> result = DilationModel.from_counts(tp=40, fp=10, fn=10, tn=40, s=(1, 1)).fit()
        >>> result.post_test([0.1, 0.5]).summary().to_frame()["NPV, Bounds"].to_dict()
        {'10%': '0.973', '50%': '0.800'}
        """
        pretest = np.ravel(self.pretest)
        positive, negative = self._compute_limits(pretest)
        notes = DisplayNames(index_name, reference_name).to_notes() + list_evidence_notes(
            self._fits
        )
        return summarize_predictive_values(pretest, positive, negative, self._alpha, digits, notes)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: str | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the sets within their confidence limits, and return the axes.

        `kind` is ``"point"`` (the default for one pre-test probability) or ``"bands"``, which
        covers every pre-test probability and marks up to ten requested ones. `color` and `label`
        tell apart plots that share axes.
        """
        kinds = ("bands",) if isinstance(self.pretest, tuple) else ("point", "bands")
        is_banded = check_choice("kind", kind or kinds[0], kinds) == "bands"
        requested = np.ravel(self.pretest)
        pretest = PRETEST_GRID if is_banded else requested
        positive, negative = self._compute_limits(pretest)
        plot = build_post_test_plot(pretest, positive, negative, requested.tolist())
        return draw_plot(plot, ax, color=color, label=label)

    def _compute_limits(self, pretest: Array) -> Array:
        """Return (lower, upper, conf_lower, conf_upper), in shape (2 results, pretest, 4)."""
        ratios = np.hstack([self._ratios, self._ratio_intervals])
        return compute_post_test_probability(pretest[:, None], ratios[:, None])

    def _apply_ratios(self, ratios: Array) -> Interval | Array:
        """Return the post-test (lower, upper) for likelihood `ratios` of shape (2,)."""
        values = compute_post_test_probability(np.array(self.pretest)[..., None], ratios)
        return values if isinstance(self.pretest, tuple) else (float(values[0]), float(values[1]))

    def __repr__(self) -> str:
        if isinstance(self.pretest, tuple):
            return f"<PostTest from {len(self.pretest)} pre-test probabilities>"
        level, marks = numbers.format_percent(1 - self._alpha), [self.pretest]
        pretest = numbers.format_estimate(self.pretest, 4)
        lines = [f"PostTest from {pretest}, with {level} confidence intervals:"]
        for row in self.to_frame().to_dict("records"):
            bounds = numbers.format_bounds(row["lower"], row["upper"], 4, marks)
            limits = numbers.format_conf_int(row["conf_lower"], row["conf_upper"], 4, marks)
            lines.append(f"  if {row['result']} {bounds} {limits}")
        return "<" + "\n".join(lines) + ">"


class ScreenedPrevalence(list[Interval]):
    """Bounds on the prevalence in a screened population, as a list of (lower, upper).

    The list has no interval, one or two, and excludes sampling error. `conf_int` includes it.

    Examples
    --------
    >>> from dilstat import DilationModel
    >>> result = DilationModel.from_counts(tp=8, fp=5, fn=2, tn=85, s=(1, 1)).fit()
    >>> prevalence = result.screened_prevalence(0.3, nobs=500)
    >>> [(round(low, 2), round(high, 2)) for low, high in prevalence]
    [(0.33, 0.33)]
    >>> [(round(low, 2), round(high, 2)) for low, high in prevalence.conf_int()]
    [(0.17, 0.82)]
    >>> rows = prevalence.to_frame()
    """

    def __init__(
        self,
        bounds: Iterable[Interval],
        rate: float,
        nobs: int | None,
        get_confidence_set: Callable[[], ConfidenceSet],
    ) -> None:
        super().__init__(bounds)
        self._rate = rate
        self._nobs = None if nobs is None else check_integer("nobs", nobs, 1, _MAX_NOBS)
        self._get_confidence_set = get_confidence_set

    @cached_property
    def _confidence_set(self) -> ConfidenceSet:
        """The fit's joint confidence set for sensitivity and specificity."""
        return self._get_confidence_set()

    def conf_int(self) -> list[Interval]:
        """The prevalences that are not rejected, as a list of (lower, upper).

        It is empty if every prevalence is rejected, and NaN if the fit has no confidence set.

        Notes
        -----
        At prevalence p the positive rate is ``p sensitivity + (1 - p) (1 - specificity)``. p is
        kept if the observed rate is within that expression's range over the joint confidence set.
        With `nobs`, it is kept if that range meets the rate's Clopper-Pearson interval.
        """
        region, rate = self._confidence_set, self._rate
        if region.is_empty:
            return [(math.nan, math.nan)]
        low, high = rate, rate
        if self._nobs is not None:
            low, high = compute_clopper_pearson(rate * self._nobs, self._nobs, region.alpha)
        specificity, sensitivity = region._outline.T

        def compute_rates(prevalence: Numbers) -> Array:
            """Return the index test's positive rate at each vertex of the confidence set."""
            weight = np.expand_dims(prevalence, -1)
            return np.asarray(weight * sensitivity + (1 - weight) * (1 - specificity))

        # Each is positive at the prevalences that it rejects.
        margins: list[Callable[[Numbers], Array]] = [
            lambda prevalence: compute_rates(prevalence).min(-1) - high,
            lambda prevalence: low - compute_rates(prevalence).max(-1),
        ]
        edges = sorted({0.0, 1.0, *(root for margin in margins for root in _find_roots(margin))})
        retained = [
            (start, end)
            for start, end in pairwise(edges)
            if all(margin((start + end) / 2) <= 0 for margin in margins)
        ]
        return _merge_intervals([*retained, *self])

    def to_frame(self) -> pd.DataFrame:
        """A row for each interval of bounds, beside the confidence interval that contains it.

        A confidence interval that contains no bounds has a row whose bounds are NaN.
        """
        rows = []
        for start, end in self.conf_int():
            inside = [(low, high) for low, high in self if not (high < start or low > end)]
            rows += [(*bounds, start, end) for bounds in inside or [(math.nan, math.nan)]]
        return pd.DataFrame(rows, None, ["lower", "upper", "conf_lower", "conf_upper"], float)

    def __repr__(self) -> str:
        bounds = " or ".join(numbers.format_bounds(*ends, 4) for ends in self) or "none"
        limits = " or ".join(numbers.format_conf_int(*ends, 4) for ends in self.conf_int())
        level = numbers.format_percent(1 - self._confidence_set.alpha)
        source = "taken as exact" if self._nobs is None else f"in {self._nobs} observations"
        return (
            f"<ScreenedPrevalence: bounds {bounds}, {level} CI {limits or 'empty'}; "
            f"rate {self._rate:.6g} {source}>"
        )


def _find_roots(margin: Callable[[Numbers], Array]) -> list[float]:
    """Return the prevalences in [0, 1] at which `margin` changes sign."""
    from scipy.optimize import brentq

    sign_changes = np.flatnonzero(np.diff(margin(_PREVALENCE_GRID) > 0))
    brackets = (_PREVALENCE_GRID[index : index + 2] for index in sign_changes)
    return [float(brentq(margin, *bracket, xtol=ROUNDING_ERROR)) for bracket in brackets]


def _merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the union of `intervals` as sorted, disjoint intervals."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
