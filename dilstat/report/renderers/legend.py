"""One legend for all plots on a matplotlib Axes, placed under it and within its grid column.

This module imports matplotlib, so import it only inside a function that draws.
"""

import textwrap
from weakref import WeakKeyDictionary

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgba_array
from matplotlib.layout_engine import PlaceHolderLayoutEngine, TightLayoutEngine
from matplotlib.transforms import Bbox, ScaledTranslation

# (column count, font size, line length), tried in order until the legend is narrow enough
_LAYOUTS = (
    (3, 8.5, 60),
    (2, 8.5, 60),
    (2, 7.5, 30),
    (2, 6.5, 18),
    (1, 7.5, 40),
    (1, 7, 24),
    (1, 6, 16),
)
_TOP_GAP = 4  # points
_MAX_RELATIVE_WIDTH = 1.1  # of the axes' width; by default, subplots are a fifth of it apart
# The position of each Axes before and after it was shrunk for its legend.
_POSITIONS: WeakKeyDictionary[Axes, tuple[Bbox, Bbox]] = WeakKeyDictionary()


class _LegendSpacer(Artist):
    """An invisible artist that makes tight layout reserve enough space for the legend.

    Tight layout measures how far the decorations overflow the grid cell, and then resizes the axes
    to fill the cell. That underestimates the space for axes that are smaller than their cell, such
    as square axes and axes that were shrunk for their legend.
    """

    def get_tightbbox(self, renderer: RendererBase | None = None) -> Bbox | None:
        """Return the grid cell, extended on each side by the decorations' overflow of the axes."""
        ax = self.axes
        assert isinstance(ax, Axes)
        figure, spec, legend = ax.figure, ax.get_subplotspec(), ax.get_legend()
        is_tight = isinstance(figure.figure.get_layout_engine(), TightLayoutEngine)
        if not is_tight or spec is None or legend is None:
            return None
        parts = (legend, ax.title, ax.yaxis) if ax.axison else (legend, ax.title)
        boxes = [part.get_tightbbox(renderer) for part in parts if part.get_in_layout()]
        decorated = Bbox.union([ax.bbox, *(box for box in boxes if box and box.width > 0)])
        cell = spec.get_position(figure.figure).transformed(figure.transSubfigure)
        overflow = decorated.get_points() - ax.bbox.get_points()
        return Bbox(cell.get_points() + overflow)


def add_legend(ax: Axes) -> None:
    """Draw or redraw the legend. If the figure has no layout engine, shrink `ax` to fit it."""
    handles, labels = _collect_entries(ax)
    if not handles:
        return
    if not any(isinstance(artist, _LegendSpacer) for artist in ax.artists):
        ax.add_artist(_LegendSpacer()).set_clip_on(False)
    figure, position = ax.figure, ax.get_position(original=True)
    # An earlier tight_layout() leaves a placeholder engine, which does nothing.
    has_engine = not isinstance(figure.figure.get_layout_engine(), PlaceHolderLayoutEngine | None)
    if ax in _POSITIONS and position.bounds == _POSITIONS[ax][1].bounds:
        position = _POSITIONS[ax][0]
    offset = (_TOP_GAP + _estimate_x_label_height(ax)) * figure.dpi / 72  # pixels
    max_width = _MAX_RELATIVE_WIDTH * position.width * figure.bbox.width
    if has_engine:  # the engine will narrow the axes by the width of the y tick labels
        tick_labels = [text for text in ax.get_yticklabels() if ax.axison and not text.get_usetex()]
        max_width -= max((text.get_window_extent().width for text in tick_labels), default=0)
    translation = ScaledTranslation(0, -offset / figure.dpi, figure.dpi_scale_trans)
    for column_count, font_size, line_length in _LAYOUTS:
        legend = ax.legend(
            handles,
            [textwrap.fill(label, line_length, break_long_words=False) for label in labels],
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=ax.transAxes + translation,
            ncols=column_count,
            frameon=False,
            fontsize=font_size,
            borderaxespad=0,
            borderpad=0.1,
            labelspacing=0.35,
            handlelength=1.6,
            handletextpad=0.5,
            columnspacing=1.2,
        )
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)
        if (box := legend.get_window_extent()).width <= max_width:
            break
    if not has_engine:
        _shrink_axes(ax, position, (offset + box.height) / figure.bbox.height)


def _shrink_axes(ax: Axes, position: Bbox, height: float) -> None:
    """Raise the bottom of `ax` from `position`, to free `height` (a figure fraction) under it."""
    spec = ax.get_subplotspec()
    # Only the bottom row of subplots can use the figure's margin.
    margin = 0.8 * position.y0 if spec is not None and spec.is_last_row() else 0
    shift = min(max(height - margin, 0), 0.75 * position.height)
    ax.set_position((position.x0, position.y0 + shift, position.width, position.height - shift))
    ax.set_in_layout(True)  # set_position excludes the axes from a later tight_layout
    _POSITIONS[ax] = position, ax.get_position(original=True)


def _estimate_x_label_height(ax: Axes) -> float:
    """Return the height in points of the x tick labels and the x axis label."""
    if not ax.axison:
        return 0
    ticks, title = ax.get_xticklabels(), ax.xaxis.label
    heights = [1.1 * float(t.get_fontsize()) * (1 + t.get_text().count("\n")) for t in ticks]
    title_height = 4 + float(title.get_fontsize()) if title.get_text() else 0
    return 7 + max(heights, default=0) + title_height


def _collect_entries(ax: Axes) -> tuple[list[Artist], list[str]]:
    """Return legend handles and labels, one per distinct (label, colour), with grey ones last."""
    handles: dict[tuple[str, tuple[float, ...]], Artist] = {}
    for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
        get_colour = getattr(handle, "get_edgecolor", None) or getattr(handle, "get_color", list)
        handles.setdefault((label, tuple(to_rgba_array(get_colour()).ravel()[:3])), handle)
    keys = sorted(handles, key=lambda key: len(set(key[1])) <= 1)
    return [handles[key] for key in keys], [label for label, _ in keys]
