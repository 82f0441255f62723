"""Sets of (sensitivity, specificity): of the index test, and of references that are dilators."""

__lazy_modules__ = [
    "dilstat.report.plots.accuracy_plane",
    "dilstat.report.plots.spec",
    "dilstat.report.renderers.axes",
]

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.assumptions.reference import Accuracy
from dilstat.identification.dilator import (
    BREAKDOWN_PARAMETERS,
    compute_breakdown_values,
    compute_dilator_outline,
    is_dilator,
)
from dilstat.identification.identified_set import IdentifiedSegments
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.confidence_set import ConfidenceRegion
from dilstat.inference.dilation.dilator_set import DilatorRegion
from dilstat.inference.dilation.registry import METHODS
from dilstat.inference.estimability import explain_missing_sample_variance
from dilstat.inference.options import FitOptions
from dilstat.messages.errors import NotEstimableError, check_alpha, check_probability, get_by_name
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN
from dilstat.report import numbers
from dilstat.report.plots.accuracy_plane import build_accuracy_set_plot, build_dilator_set_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.results.base import Axes, Color
from dilstat.results.result import BREAKDOWN_INDEX_NAME
from dilstat.tables.axes import REFERENCE_INDICATOR
from dilstat.tables.sample import Sample


class AccuracySet(ABC):
    """A set of pairs of sensitivity and specificity, held as its outline."""

    @property
    @abstractmethod
    def _outline(self) -> Array:
        """The vertices (specificity, sensitivity), in order around the set."""

    @abstractmethod
    def _contains(self, specificity: float, sensitivity: float) -> bool: ...

    @abstractmethod
    def _build_plot(self) -> PlotSpec: ...

    @property
    def sensitivity(self) -> tuple[float, float]:
        """The lowest and highest sensitivity in the set; NaN if it is empty."""
        return self._get_range("sensitivity")

    @property
    def specificity(self) -> tuple[float, float]:
        """The lowest and highest specificity in the set; NaN if it is empty."""
        return self._get_range("specificity")

    @property
    def is_empty(self) -> bool:
        """Whether the set holds no accuracy."""
        return not len(self._outline)

    def contains(self, *, sensitivity: float, specificity: float) -> bool:
        """Whether the set holds this accuracy."""
        return self._contains(
            check_probability("specificity", specificity),
            check_probability("sensitivity", sensitivity),
        )

    def to_frame(self) -> pd.DataFrame:
        """The outline, in order around the set, in columns sensitivity and specificity."""
        return pd.DataFrame(self._outline, columns=Accuracy._fields)[["sensitivity", "specificity"]]

    def plot(
        self, ax: Axes | None = None, *, color: Color | None = None, label: str | None = None
    ) -> Axes:
        """Draw the set, with the estimate if it is a confidence set, and return the axes.

        Give each set a `color` or a `label` to draw several on the same axes, with one legend.
        """
        return draw_plot(self._build_plot(), ax, color=color, label=label)

    def _get_range(self, measure: str) -> tuple[float, float]:
        """Return the least and greatest value of `measure` in the set; NaN if it is empty."""
        values = self._outline[:, Accuracy._fields.index(measure)]
        return (float(values.min()), float(values.max())) if len(values) else (np.nan, np.nan)

    def _describe(self) -> str:
        """Return the text of its repr, after the class's name."""
        ranges = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        return ", ".join(
            "{} [{}, {}]".format(name, *numbers.format_endpoints(*ends, 4))
            for name, ends in ranges.items()
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {'empty' if self.is_empty else self._describe()}>"


@dataclass(frozen=True, repr=False, eq=False)
class IdentifiedSet(AccuracySet):
    """The accuracies of the index test that the sample's shares and the assumptions allow.

    For one reference accuracy it is a line segment, and `contains` allows a distance of 1e-6.
    For a set of them it is a fan of segments. It takes no account of sampling error.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> result.identified_set
    <IdentifiedSet: sensitivity [0.8686, 0.9686], specificity [0.1104, 0.3033]>
    >>> result.identified_set.is_dilation
    True
    >>> result.identified_set.contains(sensitivity=0.5, specificity=0.5)
    False
    >>> outline, ax = result.identified_set.to_frame(), result.identified_set.plot()
    """

    _segments: IdentifiedSegments
    _apparent: Accuracy

    @property
    def _outline(self) -> Array:
        """The vertices (specificity, sensitivity), in order around the set."""
        return self._segments.outline

    def _contains(self, specificity: float, sensitivity: float) -> bool:
        """Return whether this accuracy is in the set."""
        return self._segments.compute_distance(specificity, sensitivity) <= FLOAT32_TOLERANCE

    @property
    def is_dilation(self) -> bool:
        """Whether the set meets the line sensitivity + specificity = 1, and is not one point."""
        return bool(
            self._segments.meets_antidiagonal and np.ptp(self._segments.youden) > SAFETY_MARGIN
        )

    def _build_plot(self) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_accuracy_set_plot(self._outline, self._apparent)


@dataclass(frozen=True, repr=False, eq=False)
class ConfidenceSet(AccuracySet):
    """A joint confidence set for the index test's sensitivity and specificity.

    It covers each point of the identified set with probability ``1 - alpha``. Being about two
    numbers at once, it is more cautious than the test: it can touch the antidiagonal although
    dilation is rejected.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> region = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit().conf_set()
    >>> region.contains(sensitivity=0.9, specificity=0.2)
    True
    >>> list(region.to_frame())
    ['sensitivity', 'specificity']
    >>> ax = region.plot()
    """

    alpha: float
    method: str
    _region: ConfidenceRegion | None  # None when the data reject the assumptions
    _identified: IdentifiedSet

    @property
    def _outline(self) -> Array:
        """The vertices (specificity, sensitivity), in order around the set."""
        return self._region.outline if self._region else np.empty((0, 2))

    def _contains(self, specificity: float, sensitivity: float) -> bool:
        """Return whether this accuracy is in the set."""
        return self._region is not None and self._region.contains(specificity, sensitivity)

    @property
    def area(self) -> float:
        """The share of the unit square that the set takes up."""
        return polygon.compute_area(self._outline)

    def _build_plot(self) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        inner = self._identified
        return build_accuracy_set_plot(
            inner._outline, inner._apparent, self._outline, 1 - self.alpha
        )


def _describe_breakdown(values: "pd.Series[float]") -> str:
    """Describe a set by its breakdown values: its bounding box would include (1, 1)."""
    titles = "sensitivity (at specificity 1)", "specificity (at sensitivity 1)", "both, set equal"
    lines = (
        f"  {title}: {'none' if np.isnan(value) else numbers.format_estimate(value)}"
        for title, value in zip(titles, values, strict=True)
    )
    return "\n".join(["the highest reference accuracy that gives a dilation", *lines])


@dataclass(frozen=True, repr=False, eq=False)
class DilatorSet(AccuracySet):
    """The accuracies of the *reference* under which the sample's shares are a dilation.

    It needs no assumed accuracy. It is bounded by a hyperbola, by the accuracies too low to fit the
    reference's rate of positives, and by the result's restriction on dependence, if it has one.

    Examples
    --------
    >>> import dilstat
    >>> dilators = dilstat.dilator_set(dilstat.datasets.GermanCredit.load_pandas())
    >>> dilators.contains(sensitivity=0.8, specificity=0.7)
    True
    >>> dilators.contains(sensitivity=0.9, specificity=0.9)
    False
    >>> dilators
    <DilatorSet: the highest reference accuracy that gives a dilation
      sensitivity (at specificity 1): 0.803
      specificity (at sensitivity 1): 0.364
      both, set equal: 0.806
      before sampling error: see conf_set()>
    >>> list(dilators.breakdown().index)
    ['sensitivity', 'specificity', 'both']
    >>> outline, ax = dilators.to_frame(), dilators.plot()
    >>> region = dilators.conf_set(alpha=0.1)
    """

    _sample: Sample
    _alpha: float = 0.05
    _assumed: Array | None = None
    _restriction: Restriction = UNRESTRICTED

    @property
    def _outline(self) -> Array:
        """The vertices (specificity, sensitivity), in order around the set."""
        return compute_dilator_outline(
            self._sample.shares, self._restriction, self._sample.prevalence
        )

    def _contains(self, specificity: float, sensitivity: float) -> bool:
        """Return whether this accuracy is in the set."""
        return bool(
            is_dilator(
                self._sample.shares,
                specificity,
                sensitivity,
                self._restriction,
                self._sample.prevalence,
            )
        )

    def breakdown(self) -> "pd.Series[float]":
        """The set's highest sensitivity at specificity 1, the reverse, and highest common value."""
        values = compute_breakdown_values(
            self._sample.shares, 1.0, 1.0, self._restriction, self._sample.prevalence
        )
        return pd.Series(
            values, pd.Index(BREAKDOWN_PARAMETERS, name=BREAKDOWN_INDEX_NAME), name="estimate"
        )

    def conf_set(self, alpha: float | None = None, method: str = "auto") -> DilatorConfidenceSet:
        """The reference accuracies that may be dilators.

        Parameters
        ----------
        alpha : float, optional
            By default the fit's, or 0.05 without a fit.
        method : {"auto", "lr", "bcs", "exact", "rsw"}
            The test of dilation to invert. ``"rsw"`` uses the moments of the paper's
            Proposition 3.
        """
        alpha = self._alpha if alpha is None else check_alpha(alpha)
        procedure = get_by_name(
            "method", method, [each for each in METHODS if each.supports_dilator_set]
        )
        FitOptions(self._restriction, procedure, alpha).check_design(self._sample)
        if problem := explain_missing_sample_variance(self._sample):
            raise NotEstimableError(problem)
        region = DilatorRegion(Batch.from_sample(self._sample, self._restriction), procedure, alpha)
        return DilatorConfidenceSet(alpha, procedure.name, region, self)

    def _describe(self) -> str:
        """Return the text of its repr, after the class's name."""
        return _describe_breakdown(self.breakdown()) + "\n  before sampling error: see conf_set()"

    def _build_plot(self) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_dilator_set_plot(self._outline, self._assumed, min_accuracy=self._min_accuracy)

    @property
    def _min_accuracy(self) -> Array:
        """The lowest accuracy that fits the reference's rate of positives."""
        rates = np.array([1 - REFERENCE_INDICATOR, REFERENCE_INDICATOR]) @ self._sample.shares
        return np.asarray(rates * (not self._sample.prevalence))


@dataclass(frozen=True, repr=False, eq=False)
class DilatorConfidenceSet(AccuracySet):
    """The reference accuracies at which neither dilation nor the accuracy itself is rejected.

    Examples
    --------
    >>> import dilstat
    >>> region = dilstat.dilator_set(dilstat.datasets.GermanCredit.load_pandas()).conf_set()
    >>> region.contains(sensitivity=0.82, specificity=0.82)
    True
    >>> outline, ax = region.to_frame(), region.plot()
    """

    alpha: float
    method: str
    _region: DilatorRegion
    _estimate: DilatorSet

    @property
    def _outline(self) -> Array:
        """The vertices (specificity, sensitivity), in order around the set."""
        return self._region.outline

    def _contains(self, specificity: float, sensitivity: float) -> bool:
        """Return whether this accuracy is in the set."""
        return specificity + sensitivity > 1 and self._region.contains(specificity, sensitivity)

    def _compute_breakdown(self) -> "pd.Series[float]":
        """Return the outline's last crossing of each line of `DilatorSet.breakdown`."""
        edge = 1 - SAFETY_MARGIN  # a line along the square's edge would be parallel to the outline
        lines = (([edge, 0], [0, 1]), ([0, edge], [1, 0]), ([0, 0], [1, 1]))
        crossings = (
            polygon.find_intersections(self._outline, np.array(start), np.array([direction]))
            for start, direction in lines
        )
        values = [np.fmax.reduce(each, axis=None, initial=np.nan) for each in crossings]
        return pd.Series(
            values, pd.Index(BREAKDOWN_PARAMETERS, name=BREAKDOWN_INDEX_NAME), name="limit"
        )

    def _describe(self) -> str:
        """Return the text of its repr, after the class's name."""
        text = _describe_breakdown(self._compute_breakdown())
        return f"{text}\n  with {numbers.format_percent(1 - self.alpha)} confidence"

    def _build_plot(self) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        inner = self._estimate
        return build_dilator_set_plot(
            inner._outline, inner._assumed, self._outline, 1 - self.alpha, inner._min_accuracy
        )
