"""The forest plot of a systematic review: columns of text, and a panel for each measure.

It is laid out by hand as a sheet, so all coordinates and lengths are in points, with y downwards.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.numbers import format_percent
from dilstat.report.plots.intervals import build_verdict_bars, build_whiskers, get_verdict_fill
from dilstat.report.plots.spec import (
    DARK,
    LIGHT,
    MEDIUM,
    WHITE,
    AxisSpec,
    Mark,
    PlotSpec,
    build_guide,
    truncate_label,
)
from dilstat.report.renderers.text import measure_display_width
from dilstat.report.summaries.review import Review, ReviewRow
from dilstat.tables.axes import CELL_NAMES

MAX_STUDIES = 1000
_FONT_SIZE, _ROW_HEIGHT, _COLUMN_GAP, _PANEL_WIDTH, _LEGEND_HEIGHT = 8.0, 13.0, 7.0, 105.0, 42.0
_BAR_HALF_HEIGHT, _DIAMOND_HALF_HEIGHT, _TICK_LENGTH = 2.4, 4.0, 3.0
_WIDE_GLYPH, _NORMAL_GLYPH, _NARROW_GLYPH = 0.78 * _FONT_SIZE, 0.64 * _FONT_SIZE, 0.36 * _FONT_SIZE
_BOLD_WIDTH_FACTOR = 1.12
_MAX_DECADES = 3  # of a log axis, on each side of 1


class _PanelAxis(NamedTuple):
    """The x axis of a panel that starts at `left`. It runs from its first tick to its last."""

    left: float
    ticks: Sequence[float]
    log: bool

    def to_points(self, values: ArrayLike) -> Array:
        """Convert data `values`, clipped to the axis, to x coordinates on the sheet."""
        limits = np.array([self.ticks[0], self.ticks[-1]])
        clipped = np.clip(np.asarray(values), *limits)
        if self.log:
            clipped, limits = np.log(clipped), np.log(limits)
        return np.asarray(np.interp(clipped, limits, [self.left, self.left + _PANEL_WIDTH]))


def check_study_count(count: int) -> None:
    """Raise ValueError if `count` studies are more than the plot can show."""
    if count > MAX_STUDIES:
        raise ValueError(
            f"The review has {count:,} studies, and this plot takes {MAX_STUDIES:,}. Draw a "
            "subgroup at a time with select(), or use plot(), which ranks any number."
        )


def build_review_plot(review: Review, measures: Sequence[str], digits: int) -> PlotSpec:
    """Plot each line's label and counts, then each measure's bounds and interval, and its panel."""
    lines = list(review.iter_rows())
    y, headings = _compute_row_positions(review)
    top, bottom = 2.2 * _ROW_HEIGHT, y[-1] + 0.8 * _ROW_HEIGHT
    is_pooled = np.array([line.kind == "pooled" for line in lines])
    marks: list[Mark] = []

    def add_column(left: float, title: str, texts: Sequence[str], align: float = 1.0) -> float:
        """Append a column of `texts` under `title` to `marks`, and return its right edge."""
        is_bold = is_pooled & (align == 0)  # only the labels of pooled rows
        widths = map(_estimate_text_width, texts, is_bold, strict=True)
        width = max(_estimate_text_width(title, is_bold=True), *widths)
        x = left + align * width
        marks.append(_build_text([x], [1.6 * _ROW_HEIGHT], [title], align, bold=True))
        for bold in np.unique(is_bold).tolist():
            rows = np.flatnonzero(is_bold == bold).tolist()
            marks.append(
                _build_text([x] * len(rows), y[rows], [texts[i] for i in rows], align, bold)
            )
        return left + width

    labels = [truncate_label(line.label) for line in lines]
    right = add_column(0, truncate_label(review.heading), labels, align=0)
    for j, cell in enumerate(CELL_NAMES):
        right = add_column(right + _COLUMN_GAP, cell.upper(), [line.counts[j] for line in lines])
    # A section heading may extend over the first measure's text columns.
    max_length = int(right / (_BOLD_WIDTH_FACTOR * _NORMAL_GLYPH)) + 24
    for heading_y, heading in headings.items():
        text = truncate_label(heading, max_length)
        marks.append(_build_text([0], [heading_y], [text], align=0, bold=True))
    for measure in measures:
        left, cells = (
            right + 2 * _COLUMN_GAP,
            [line.format_cells(measure, digits) for line in lines],
        )
        right = add_column(left, "Bounds", [row["bounds"] for row in cells])
        title = f"{format_percent(1 - review.alpha)} CI"
        right = add_column(right + _COLUMN_GAP, title, [row["conf_int"] for row in cells])
        values = np.array([line.get_values(measure) for line in lines])
        axis = _choose_panel_axis(right + 1.5 * _COLUMN_GAP, measure, values)
        right, title = axis.left + _PANEL_WIDTH, wording.MEASURE_TITLES[measure]
        marks.append(_build_text([(left + right) / 2], [0.45 * _ROW_HEIGHT], [title], bold=True))
        marks.append(_build_rule([left, right], [_ROW_HEIGHT] * 2, width=0.5))
        marks += _build_panel_marks(review, lines, axis.to_points(values), y)
        marks += _build_axis_marks(axis, wording.get_null_values(measure), top, bottom)
    marks.append(_build_rule([0, right], [top] * 2))

    # The panels repeat their legend labels, so only the first mark with each label keeps it.
    first_marks = {mark.label: mark for mark in reversed(marks)}
    marks = [m if first_marks[m.label] is m else replace(m, label=None) for m in marks]
    width, height = right + _COLUMN_GAP, bottom + 1.2 * _ROW_HEIGHT
    inches = (width + 8) / 72, (height + _LEGEND_HEIGHT) / 72
    return PlotSpec(marks, AxisSpec("", (0, width)), AxisSpec("", (height, 0)), inches, sheet=True)


def _compute_row_positions(review: Review) -> tuple[Array, dict[float, str]]:
    """Return the y coordinate of each line of `review`, and {y: text} of its section headings."""
    positions, headings, y = [], {}, 2.0 * _ROW_HEIGHT
    for index, (heading, lines) in enumerate(review.sections):
        y += 0.4 * _ROW_HEIGHT if index else 0
        if heading:
            y += _ROW_HEIGHT
            headings[y] = heading
        for line in lines:
            y += _ROW_HEIGHT * (1.15 if line.kind == "pooled" else 1)
            positions.append(y)
    return np.array(positions), headings


def _estimate_text_width(text: str, is_bold: bool) -> float:
    """Return a width in points that is enough for `text` in a common sans-serif font."""
    width = sum(
        _NARROW_GLYPH
        if character in " .,()[]-il"
        else (_WIDE_GLYPH if character.isupper() or character in "mw<>" else _NORMAL_GLYPH)
        for character in text
    )
    width += _NORMAL_GLYPH * (measure_display_width(text) - len(text))  # East Asian characters
    return width * _BOLD_WIDTH_FACTOR if is_bold else width


def _build_text(
    x: ArrayLike, y: ArrayLike, texts: Sequence[str], align: float = 0.5, bold: bool = False
) -> Mark:
    """Return `texts` at (`x`, `y`) in the sheet's font size, as a mark that is never coloured."""
    mark = Mark("text", x, y, texts=texts, size=_FONT_SIZE, is_decoration=True)
    return replace(mark, align=align, bold=bold)


def _build_rule(x: ArrayLike, y: ArrayLike, width: float = 0.8) -> Mark:
    """Return a black line through (`x`, `y`), as a mark that is never coloured."""
    return Mark("line", x, y, width=width, is_decoration=True)


def _choose_panel_axis(left: float, measure: str, values: Array) -> _PanelAxis:
    """Return an axis that covers `values`: in decades for a ratio, otherwise linear up to 1."""
    finite = values[np.isfinite(values)]
    if wording.get_null_values(measure) == [1]:
        decades = np.log10(finite[finite > 0]).clip(-_MAX_DECADES, _MAX_DECADES)
        low, high = math.floor(decades.min(initial=0)), math.ceil(decades.max(initial=1))
        return _PanelAxis(left, [10.0**power for power in range(low, high + 1)], log=True)
    start = math.floor(2 * finite.min(initial=0)) / 2
    return _PanelAxis(left, np.arange(start, 1.1, 0.5 if start else 0.25).tolist(), log=False)


def _build_axis_marks(
    axis: _PanelAxis, null_values: Sequence[float], top: float, bottom: float
) -> list[Mark]:
    """Return a panel's grid lines, ticks, axis line, tick labels and guides at `null_values`."""
    x = axis.to_points(axis.ticks)
    grid_lines = _build_rule(np.c_[x, x], np.tile([top, bottom], (len(x), 1)), width=0.4)
    # With five ticks or more, every second one is labelled, including 0 (on a log axis, 1).
    labelled = slice(None) if len(x) < 5 else slice(axis.ticks.index(int(axis.log)) % 2, None, 2)
    labels = [f"{tick:g}" for tick in axis.ticks[labelled]]
    return [
        replace(grid_lines, colour=LIGHT, layer=0),
        _build_rule(np.c_[x, x], np.tile([bottom, bottom + _TICK_LENGTH], (len(x), 1))),
        _build_rule(x[[0, -1]], [bottom] * 2),
        _build_text(x[labelled], [bottom + 0.75 * _ROW_HEIGHT] * len(labels), labels),
        *(
            build_guide(axis.to_points([v, v]), [top, bottom], "No information")
            for v in null_values
        ),
    ]


def _build_panel_marks(
    review: Review, lines: Sequence[ReviewRow], x: Array, y: Array
) -> list[Mark]:
    """Return the bars, intervals, apparent values and pooled diamonds of one measure.

    `x` has a row (lower, upper, conf_lower, conf_upper, apparent) of sheet coordinates per line.
    """
    kinds, level = np.array([line.kind for line in lines]), 1 - review.alpha
    bounds, intervals, apparent = x[:, :2], x[:, 2:4], x[:, 4]
    is_study, has_interval = kinds == "study", ~np.isnan(intervals[:, 0])
    marks = build_verdict_bars(
        bounds[is_study],
        y[is_study],
        [line.verdict for line in lines if line.kind == "study"],
        half_height=_BAR_HALF_HEIGHT,
        min_width=2 * _BAR_HALF_HEIGHT - 1,
        marker_size=2 * _BAR_HALF_HEIGHT + 0.8,
        adjustment=review.adjustment,
    )
    if (rows := is_study & has_interval).any():
        marks.append(build_whiskers(intervals[rows], y[rows], level, width=0.9))
    if (rows := (kinds == "prediction") & has_interval).any():
        whiskers = build_whiskers(intervals[rows], y[rows], level, width=1.4)
        label = f"{format_percent(level)} prediction interval"
        marks.append(replace(whiskers, label=label, dashes=2))
    if (rows := ~np.isnan(apparent)).any():
        above = y - np.where(is_study, _BAR_HALF_HEIGHT, _DIAMOND_HALF_HEIGHT) - 2.4
        points = Mark("points", apparent[rows], above[rows], "Apparent value", DARK, WHITE)
        marks.append(replace(points, marker="v", size=3.2, layer=4))
    if pooled := np.flatnonzero((kinds == "pooled") & has_interval).tolist():
        marks += [_build_diamond(bounds[i], intervals[i], y[i], lines[i].verdict) for i in pooled]
        label = "Pooled: flat over its bounds, tips at its interval"
        marks.append(Mark("points", label=label, colour=DARK, fill=MEDIUM, marker="D", size=5))
    return marks


def _build_diamond(bounds: Array, interval: Array, y: float, verdict: str) -> Mark:
    """Return a pooled result's hexagon: flat over `bounds`, with its tips at `interval`.

    If `bounds` is NaN, it is a diamond whose peak is at the midpoint of `interval`.
    """
    start, end = interval
    lower, upper = np.nan_to_num(bounds, nan=(start + end) / 2)
    xs = [start, lower, upper, end, upper, lower]
    ys = y + _DIAMOND_HALF_HEIGHT * np.array([0, 1, 1, 0, -1, -1])
    return Mark("area", xs, ys, colour=DARK, fill=get_verdict_fill(verdict), width=0.8, layer=3)
