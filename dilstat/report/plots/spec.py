"""The backend-independent description of a plot, and how several are overlaid on the same axes.

A colour is a grey level, from 0 (black) to 1 (white), or a string "#rrggbb" or "#rrggbbaa". R reads
the fields of these classes by name, and saved R objects store them, so the names are a file format.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dilstat.numerics.arrays import Array
from dilstat.report.rich_text import to_single_line

BLACK, DARK, MEDIUM, LIGHT, WHITE = 0.0, 0.15, 0.55, 0.85, 1.0
# Okabe and Ito's colours, which stay distinct for colour-blind readers.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_UNIT_LIMITS = (-0.02, 1.02)  # padded, so that the frame does not hide a set on the boundary
_LOG_CLIP_FACTOR = 1e6
_OVERLAY_ROW_OFFSET = 0.3  # in rows, between the same row of two forest plots
_MAX_LABEL_LENGTH = 36


@dataclass(frozen=True, eq=False)
class Mark:
    """A graphical element. `x` and `y` have shape (vertices,), or (lines or areas, vertices).

    A "guide" is a line across the axes at its single `x` or `y`. A "remark" is text in the right
    margin. A "note", and any labelled mark without coordinates, appears only in the legend.
    """

    kind: Literal["area", "line", "points", "guide", "text", "remark", "note"]
    x: ArrayLike = ()
    y: ArrayLike = ()
    label: str | None = None  # legend entry
    colour: float | str = BLACK
    fill: float | str | None = None
    width: float = 1.0  # line width in points
    dashes: int = 0  # line style: 0 solid, 1 dashed, 2 dotted, 3 dash-dot, 4 dash-dot-dot
    marker: str | None = None  # matplotlib's marker code
    size: float = 4.5  # marker or font size in points
    hatch: str | None = None  # "/", "\\" or "."
    texts: Sequence[str] = ()
    beside: bool = False  # whether text is offset to the lower right of its point
    layer: float = 2.0  # z-order
    align: float = 0.5  # text alignment: 0 left, 0.5 centre, 1 right
    bold: bool = False
    is_decoration: bool = False  # it shows no data, so overlays neither colour nor shift it


@dataclass(frozen=True)
class AxisSpec:
    """The title, range and ticks of one axis."""

    title: str
    limits: tuple[float, float] = _UNIT_LIMITS
    log: bool = False
    ticks: Sequence[float] = ()  # empty for automatic ticks
    tick_labels: Sequence[str] = ()
    type_size: float = 8.5  # font size of `tick_labels` in points


@dataclass(frozen=True, eq=False)
class PlotSpec:
    """Everything that a renderer needs to draw one plot."""

    marks: Sequence[Mark]  # in legend order
    x: AxisSpec
    y: AxisSpec
    inches: tuple[float, float] = (4.8, 5.2)  # default figure size
    square: bool = False
    # A sheet has no frame or axes, and its coordinates are points. Its fonts and markers are
    # scaled down with it if the available area is smaller than its limits.
    sheet: bool = False


def build_guide(
    x: ArrayLike = (), y: ArrayLike = (), label: str | None = None, layer: float = 1.5
) -> Mark:
    """Return a dashed reference line: across the axes at one `x` or `y`, or through the points."""
    mark = Mark("guide", x, y, label, 0.35, width=0.8, dashes=1, layer=layer, is_decoration=True)
    return replace(mark, kind="line") if np.size(x) > 1 else mark


def build_note(text: str) -> Mark:
    """Return a mark that only adds `text` to the legend."""
    return Mark("note", label=text)


def build_row_axis(labels: Sequence[str], limits: tuple[float, float], size: float = 9) -> AxisSpec:
    """Return an axis with `labels` at 1, 2, ..., in a font of `size` points."""
    ticks = list(range(1, len(labels) + 1))
    return AxisSpec("", limits, ticks=ticks, tick_labels=labels, type_size=size)


def get_box_vertices(left: Array, right: Array, bottom: Array, top: Array) -> tuple[Array, Array]:
    """Return the x and y of rectangles' corners, each of shape (rectangles, 4)."""
    return np.c_[left, right, right, left], np.c_[bottom, bottom, top, top]


def compute_limits(
    values: ArrayLike, *, log: bool = False, min_margin: float = 0.01
) -> tuple[float, float]:
    """Return padded axis limits that contain the finite (with `log`, also positive) `values`."""
    array = np.asarray(values, float)
    visible = array[is_plottable(array, log)]
    if log:
        return visible.min() / 1.5, visible.max() * 1.5
    low, high = (visible.min(), visible.max()) if len(visible) else (0.0, 1.0)
    margin = max(0.04 * (high - low), min_margin) or 0.01
    return low - margin, high + margin


def is_plottable(values: Array, log: bool) -> Array:
    """Return the mask of `values` that have a position on a linear or, with `log`, a log axis."""
    return np.asarray(np.isfinite(values) & ((values > 0) | (not log)))


def clip_to_finite(values: Array, axis: AxisSpec) -> Array:
    """On a log axis, clip 0 and infinity to values so far outside that overlays stay within."""
    low, high = axis.limits
    return np.clip(values, low / _LOG_CLIP_FACTOR, high * _LOG_CLIP_FACTOR) if axis.log else values


def truncate_label(label: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Replace the middle of a long `label` with an ellipsis: labels tend to differ at the ends."""
    label = to_single_line(label)
    if len(label) <= max_length:
        return label
    return f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"


def truncate_labels(labels: Sequence[str], max_length: int = _MAX_LABEL_LENGTH) -> list[str]:
    """Truncate `labels`. Those that would become equal keep the part where they first differ."""
    truncated = [truncate_label(label, max_length) for label in labels]
    for duplicate in {text for text in truncated if truncated.count(text) > 1}:
        colliding = {i: labels[i] for i, text in enumerate(truncated) if text == duplicate}
        characters = enumerate(zip(*colliding.values(), strict=False))
        first_difference = next((j for j, column in characters if len(set(column)) > 1), 0)
        start = max(first_difference - max_length // 4, 0)
        for i, label in colliding.items():
            truncated[i] = truncate_label("…" * bool(start) + label[start:], max_length)
    return truncated


def apply_colour(spec: PlotSpec, colour: str, label: str | None = None) -> PlotSpec:
    """Return `spec` with its grey levels replaced by shades of `colour`, which is "#rrggbb".

    With a `label`, the legend has one entry for the colour, and a grey entry for each kind of mark.
    """
    marks = [
        mark if mark.is_decoration else _apply_mark_colour(mark, colour) for mark in spec.marks
    ]
    if label is None:
        return replace(spec, marks=marks)
    name = to_single_line(str(label))
    legend_entries = [Mark("area", label=name, colour=colour, fill=colour)]
    for mark in spec.marks:
        if mark.kind == "note":
            legend_entries.append(replace(mark, label=f"{name}. {mark.label}"))
        elif mark.label:
            entry = replace(mark, x=(), y=())
            legend_entries.append(replace(entry, kind="line") if mark.kind == "guide" else entry)
    unlabelled = [replace(mark, label=None) for mark in marks if mark.kind != "note"]
    return replace(spec, marks=[*legend_entries, *unlabelled])


def _apply_mark_colour(mark: Mark, colour: str) -> Mark:
    """Return `mark` with each grey level g, except white, replaced by `colour` at opacity 1 - g."""

    def to_rgba(grey: float | str) -> float | str:
        if isinstance(grey, str) or grey == WHITE:
            return grey
        return f"{colour}{round(255 * (1 - grey)):02x}"

    fill = None if mark.fill is None else to_rgba(mark.fill)
    return replace(mark, colour=to_rgba(mark.colour), fill=fill)


def deduplicate_labelled_marks(marks: Iterable[Mark]) -> list[Mark]:
    """Return `marks` without those whose legend label an earlier mark already has."""
    unique: dict[str | int, Mark] = {}
    for index, mark in enumerate(marks):
        unique.setdefault(mark.label or index, mark)
    return list(unique.values())


def adjust_for_overlay(spec: PlotSpec, previous: PlotSpec, previous_count: int) -> PlotSpec:
    """Adapt `spec` to axes that already show `previous_count` plots, the last being `previous`.

    Its limits are widened to cover both. Labelled rows are offset, alternately down and up.
    """
    x, y = _merge_axes(spec.x, previous.x), _merge_axes(spec.y, previous.y)
    marks = spec.marks
    if y.tick_labels:
        offset = _OVERLAY_ROW_OFFSET * (-1) ** (previous_count + 1) / ((previous_count + 1) // 2)
        marks = [m if m.is_decoration else replace(m, y=np.add(m.y, offset)) for m in marks]
    return replace(spec, marks=marks, x=x, y=y)


def _merge_axes(axis: AxisSpec, other: AxisSpec) -> AxisSpec:
    """Return `axis` with limits that also cover `other`, and only the text that applies to both.

    A tick label's lines after the first, and a title's parenthesis, give one plot's values.
    """
    labels, other_labels = ([text.split("\n")[0] for text in a.tick_labels] for a in (axis, other))
    if labels != other_labels or axis.log != other.log:
        raise ValueError(
            "These axes already hold a plot with other rows or another scale. Plots that share "
            "axes need the same rows in the same order: leave out sort=, or use new axes."
        )
    ends = sorted([*axis.limits, *other.limits], reverse=bool(axis.limits[1] < axis.limits[0]))
    title = axis.title if axis.title == other.title else axis.title.split(" (")[0]
    return replace(axis, title=title, limits=(ends[0], ends[-1]), tick_labels=labels)
