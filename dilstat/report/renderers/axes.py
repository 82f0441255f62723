"""Rendering of a `PlotSpec` on a matplotlib Axes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from dilstat.report.plots.spec import Mark, PlotSpec, adjust_for_overlay, apply_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

# Labels are literal: $ must not start mathtext, and under text.usetex % would start a comment.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_MIN_DECIMAL_TICK = 1e-5  # a log axis that extends below this shows powers of ten
_MIN_SQUARE_POINTS = 90
_TEXT_ALIGNMENTS = {0.0: "left", 0.5: "center", 1.0: "right"}
_DRAWN_SPECS: "WeakKeyDictionary[Axes, list[PlotSpec]]" = WeakKeyDictionary()


def ensure_axes(ax: "Axes | None", inches: tuple[float, float]) -> "Axes":
    """Return `ax`, or if it is None the axes of a new figure whose size is `inches`."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=inches, layout="constrained")[1]


def draw_plot(
    spec: PlotSpec, ax: "Axes | None", *, color: "ColorType | None" = None, label: str | None = None
) -> "Axes":
    """Draw `spec` on `ax`, over any earlier plot, and return the axes.

    The plot is grey unless `color` or `label` is given. With only a `label`, it takes the next
    colour of matplotlib's cycle.
    """
    from matplotlib import colors, rcParams

    from dilstat.report.renderers.legend import add_legend

    if color is not None and not colors.is_color_like(color):
        raise ValueError(
            f"color must be a matplotlib colour, such as 'C1' or 'red'; got {color!r}."
        )
    ax = ensure_axes(ax, spec.inches)
    previous = _DRAWN_SPECS.get(ax, []) if ax.has_data() else []
    if color is None and label is not None:
        cycle = rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
        color = cycle[len(previous) % len(cycle)]
    if color is not None:
        spec = apply_colour(spec, colors.to_hex(color), label)
    if previous:
        spec = adjust_for_overlay(spec, previous[-1], len(previous))
    _DRAWN_SPECS[ax] = [*previous, spec]

    ax.set(xscale="log" if spec.x.log else "linear", yscale="log" if spec.y.log else "linear")
    scale = _compute_sheet_scale(spec, ax) if spec.sheet else 1.0
    for mark in spec.marks:
        _draw_mark(ax, replace(mark, size=mark.size * scale))
    _configure_axes(ax, spec)
    add_legend(ax)
    # The legend can leave a small subplot so short that a square would be unreadable.
    if spec.square and ax.bbox.height * 72 / ax.figure.dpi >= _MIN_SQUARE_POINTS:
        ax.set_aspect("equal")
    return ax


def _configure_axes(ax: "Axes", spec: PlotSpec) -> None:
    """Set the titles, ticks and limits of `ax` from `spec`, and hide the axes of a sheet."""
    for axis, axis_spec in ((ax.xaxis, spec.x), (ax.yaxis, spec.y)):
        axis.set_label_text(axis_spec.title, **_PLAIN_TEXT)
        if labels := axis_spec.tick_labels:
            axis.set_ticks(axis_spec.ticks, labels, fontsize=axis_spec.type_size, **_PLAIN_TEXT)
            axis.set_tick_params(length=0)
        elif axis_spec.ticks:
            axis.set_ticks(axis_spec.ticks)
        if axis_spec.log and min(axis_spec.limits) > _MIN_DECIMAL_TICK:
            axis.set_major_formatter("{x:,.10g}")
    ax.set(xlim=spec.x.limits, ylim=spec.y.limits)
    if spec.sheet:
        ax.set_axis_off()
        for text in ax.texts:  # they lie within the axes, and measuring hundreds is slow
            text.set_in_layout(False)


def _compute_sheet_scale(spec: PlotSpec, ax: "Axes") -> float:
    """Return the factor, at most 1, by which a plot laid out in points must shrink to fit `ax`."""
    figure = ax.figure.figure
    fills_figure = figure.get_layout_engine() is not None and len(figure.axes) == 1
    box = figure.bbox if fills_figure else ax.bbox
    full_size = np.array([np.ptp(spec.x.limits), np.ptp(spec.y.limits)])
    return float(min(1, *(np.array(box.size) * 72 / figure.dpi / full_size)))


def _draw_mark(ax: "Axes", mark: Mark) -> None:
    """Add the matplotlib artists of `mark` to `ax`."""
    from matplotlib.collections import LineCollection, PolyCollection

    x, y = np.asarray(mark.x, float), np.asarray(mark.y, float)
    colour, fill = str(mark.colour), "none" if mark.fill is None else str(mark.fill)
    style: dict[str, Any] = {"zorder": mark.layer, "linewidth": mark.width}
    if mark.label:  # matplotlib omits labels that start with _ from the legend
        style["label"] = " " * mark.label.startswith("_") + mark.label
    if mark.kind in ("text", "remark"):
        _draw_text(ax, mark)
    elif mark.kind == "area":
        style |= {"facecolor": fill, "edgecolor": colour, "hatch": mark.hatch and mark.hatch * 4}
        if x.ndim == 1:
            ax.fill(*((x, y) if len(x) else ([np.nan], [np.nan])), **style)
        else:  # antialiasing would leave seams between cells that have no edge
            polygons = list(np.stack([x, y], axis=-1))
            ax.add_collection(PolyCollection(polygons, antialiased=mark.width > 0, **style))
    else:
        has_line = mark.kind in ("line", "guide")
        style |= {"color": colour, "linestyle": _LINE_STYLES[mark.dashes] if has_line else "none"}
        if x.ndim == 2:
            ax.add_collection(LineCollection(list(np.stack([x, y], axis=-1)), **style))
        elif mark.kind == "guide":
            (ax.axvline if len(x) else ax.axhline)(*x, *y, **style)
        else:
            style |= {"marker": mark.marker, "mfc": fill, "ms": mark.size, "mew": 0.8}
            ax.plot(x, y, solid_capstyle="butt", **style)


def _draw_text(ax: "Axes", mark: Mark) -> None:
    """Annotate `ax` with the strings of a "text" mark, or of a "remark" in the right margin."""
    style = {"fontsize": mark.size, "color": str(mark.colour), "va": "center", **_PLAIN_TEXT}
    xs = np.asarray(mark.x)
    if mark.kind == "remark":
        xs = np.full(len(mark.texts), 1.01)
        style |= {"xycoords": ax.get_yaxis_transform(), "style": "italic"}
    elif mark.beside:
        style |= {"xytext": (5, -6), "textcoords": "offset points"}
    else:
        style |= {"ha": _TEXT_ALIGNMENTS[mark.align], "weight": "bold" if mark.bold else "normal"}
    for x, y, text in zip(xs, np.asarray(mark.y), mark.texts, strict=True):
        ax.annotate(text, (x, y), **style)
