"""Plots with one horizontal interval per row: forest plots, audits, differences and ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dilstat.identification.measures import LOWER, RATIO_MEASURES, UPPER
from dilstat.inference.outcome import Verdict
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.report import wording
from dilstat.report.numbers import format_percent
from dilstat.report.plots.spec import (
    BLACK,
    DARK,
    MEDIUM,
    WHITE,
    AxisSpec,
    Mark,
    PlotSpec,
    build_guide,
    build_note,
    build_row_axis,
    clip_to_finite,
    compute_limits,
    get_box_vertices,
    is_plottable,
    truncate_label,
    truncate_labels,
)
from dilstat.report.summaries.joint import NO_ORDER
from dilstat.report.wording import MEASURE_TITLES

MAX_DEFAULT_INTERVALS = 500  # a larger forest plot omits confidence intervals by default, for speed
_MAX_LABELLED_ROWS = 60  # the default figure grows with the row count up to this
_FIGURE_WIDTH, _FRAME_HEIGHT, _ROW_HEIGHT, _MAX_FIGURE_HEIGHT = 6.4, 1.7, 0.17, 40  # inches
_MIN_LABELLED_ROW_POINTS, _MIN_MARKER_POINTS = 7, 3
_MIN_BAR_WIDTH = 0.015  # fraction of the axis below which a bar's edge hides its fill
_VERDICT_FILLS: dict[str, float] = {Verdict.INFORMATIVE: BLACK, Verdict.INVERTED: WHITE}
_DEFAULT_FILL = 0.7


def get_verdict_fill(verdict: str) -> float:
    """Return the grey level of `verdict`: black if it rejects, but white if inverted; else grey."""
    return BLACK if verdict.endswith(" is better") else _VERDICT_FILLS.get(verdict, _DEFAULT_FILL)


def append_adjustment(label: str, adjustment: str | None) -> str:
    """Append the name of the multiple-testing `adjustment`, if there is one, to a legend label."""
    return f"{label} ({adjustment})" if adjustment else label


def build_measure_axis(
    measure: str, values: ArrayLike, direction: Literal["x", "y"], *, is_difference: bool
) -> tuple[AxisSpec, list[Mark]]:
    """Return an axis that spans `values` of `measure`, and a guide at its null value if it has one.

    A difference between two tests has the null value 0. A ratio gets a logarithmic axis.
    """
    title, null_values = wording.get_measure_title(measure), wording.get_null_values(measure)
    label, log = "No information", measure in RATIO_MEASURES and not is_difference
    if is_difference:
        title, null_values, label = f"{title}, difference", [0.0], "No difference"
    axis = AxisSpec(title, compute_limits(np.append(values, null_values), log=log), log)
    x, y = (null_values, []) if direction == "x" else ([], null_values)
    return axis, [build_guide(x, y, label, layer=4)] if null_values else []


def build_whiskers(intervals: Array, y: Array, level: float, width: float = 1.0) -> Mark:
    """Return a horizontal line at each `y` over the confidence `intervals`, of shape (rows, 2)."""
    label = f"{format_percent(level)} confidence interval"
    return Mark("line", intervals, np.c_[y, y], label, colour=DARK, width=width)


def build_verdict_bars(
    bounds: Array,
    y: Array,
    verdicts: Sequence[str],
    *,
    half_height: float,
    min_width: float | Array,
    marker_size: float,
    adjustment: str | None = None,
    has_edges: bool = True,
) -> list[Mark]:
    """Return a bar at each `y` over `bounds`, of shape (rows, 2), filled by the row's verdict.

    A bar narrower than `min_width` also gets a square marker, so that its fill is visible. Without
    `has_edges`, only white bars have a dark edge.
    """
    lower, upper = bounds.T
    marks = []
    for verdict in dict.fromkeys(sorted(verdicts, key=lambda name: name not in _VERDICT_FILLS)):
        if not (rows := (np.array(verdicts) == verdict) & ~np.isnan(lower)).any():
            continue
        fill = get_verdict_fill(verdict)
        edge = DARK if has_edges or fill == WHITE else fill
        label = append_adjustment(f"Bounds: {verdict}", adjustment)
        bottom, top = y[rows] - half_height, y[rows] + half_height
        bars = get_box_vertices(lower[rows], upper[rows], bottom, top)
        marks.append(Mark("area", *bars, label, edge, fill, 0.8 if has_edges else 0.4, layer=3))
        if (narrow := rows & (upper - lower < min_width)).any():
            square = Mark("points", colour=edge, fill=fill, marker="s", size=marker_size, layer=3)
            marks.append(replace(square, x=(lower + upper)[narrow] / 2, y=y[narrow]))
    return marks


def compute_forest_size(row_count: int) -> tuple[float, float]:
    """Return the default (width, height) of a forest plot, in inches."""
    if row_count > _MAX_LABELLED_ROWS:
        return _FIGURE_WIDTH, 7.0
    return _FIGURE_WIDTH, _FRAME_HEIGHT + _ROW_HEIGHT * max(row_count, 4)


def build_forest_plot(
    *,
    labels: Sequence[str],
    bounds: Array,
    intervals: Array | None,
    verdicts: Sequence[str],
    level: float,
    measure: str,
    height: float,
    subgroups: Sequence[str] = (),
    rows_title: str = "",
    adjustment: str | None = None,
    is_overlay: bool = False,
    is_difference: bool = False,
) -> PlotSpec:
    """Plot `bounds` as bars filled by verdict, over lines for `intervals`; both are (rows, 2).

    If the axes' `height`, in points, is enough, rows are labelled, with a heading above each run
    of equal `subgroups`. Otherwise they are sorted by lower bound. `is_overlay` halves the bars'
    height, to leave space for another plot on the same axes.
    """
    heading_rows = [i for i, name in enumerate(subgroups) if not i or name != subgroups[i - 1]]
    is_labelled = height / (len(labels) + len(heading_rows)) >= _MIN_LABELLED_ROW_POINTS
    y = np.arange(len(labels))
    if is_labelled:
        y += 1 + np.searchsorted(heading_rows, y, "right")
    else:
        y[np.argsort(-bounds[:, LOWER], kind="stable")] = 1 + y
    row_count, values = int(y.max()), bounds if intervals is None else [bounds, intervals]
    x_axis, guides = build_measure_axis(measure, values, "x", is_difference=is_difference)
    row_points, log = height / row_count, x_axis.log

    marks = []
    if intervals is not None:
        whiskers = build_whiskers(clip_to_finite(intervals, x_axis), y, level, width=0.9)
        if not is_labelled:
            whiskers = replace(whiskers, colour=MEDIUM, width=min(0.7, row_points / 2))
        marks.append(whiskers)
    bounds = clip_to_finite(bounds, x_axis)
    start, end = np.log(x_axis.limits) if log else x_axis.limits
    half_height = (min(0.25, 3.5 / row_points) if is_labelled else 0.4) / (2 if is_overlay else 1)
    marks += build_verdict_bars(
        bounds,
        y,
        verdicts,
        half_height=half_height,
        min_width=_MIN_BAR_WIDTH * (end - start) * (bounds[:, LOWER] if log else 1),
        marker_size=max(2 * half_height * row_points, _MIN_MARKER_POINTS),
        adjustment=adjustment,
        has_edges=is_labelled,
    )
    marks += guides

    empty_rows = np.flatnonzero(np.isnan(bounds[:, LOWER])).tolist()
    margin = max(0.7, row_count / 100)
    y_limits = row_count + margin, 1 - margin
    if is_labelled:
        font_size, tick_labels = min(9, row_points), list(map(truncate_label, labels))
        for i in reversed(heading_rows):
            tick_labels.insert(i, f"– {truncate_label(subgroups[i])} –")
        y_axis = build_row_axis(tick_labels, y_limits, font_size)
        y_axis = replace(y_axis, title=truncate_label(rows_title, 70))
        # The reason goes in the margin, because the row may still have a confidence interval.
        reasons = [verdicts[i] for i in empty_rows]
        reasons = ["no bounds" if text.endswith("not rejected") else text for text in reasons]
        marks.append(Mark("remark", y=y[empty_rows], texts=reasons, size=font_size - 1))
    else:
        y_axis = AxisSpec(truncate_label(f"{rows_title}, ranked by lower bound", 70), y_limits)
        if empty_rows:
            marks.append(build_note(f"Last {len(empty_rows)}: no bounds"))
    return PlotSpec(marks, x_axis, y_axis, compute_forest_size(row_count))


def build_estimates_plot(frame: pd.DataFrame, level: float, verdict: str) -> PlotSpec:
    """Plot one result's estimate or bounds, interval and apparent value, with a row per measure.

    `frame` has the columns measure, lower, upper, apparent, conf_lower and conf_upper.
    """
    if len(scales := {measure in RATIO_MEASURES for measure in frame["measure"]}) > 1:
        raise ValueError(
            "measures mixes ratios, which need a logarithmic scale, with other measures. Plot "
            "lr_positive, lr_negative and odds_ratio apart from the rest."
        )
    bounds, apparent = frame[["lower", "upper"]].to_numpy(), frame["apparent"].to_numpy()
    intervals, y = frame[["conf_lower", "conf_upper"]].to_numpy(), np.arange(1.0, len(frame) + 1)
    is_point, log = (
        np.isclose(bounds[:, LOWER], bounds[:, UPPER], rtol=SAFETY_MARGIN, atol=SAFETY_MARGIN),
        scales.pop(),
    )
    estimates = np.where(is_point, bounds[:, LOWER], np.nan)
    limits = compute_limits(np.r_[bounds.ravel(), intervals.ravel(), apparent], log=log)
    x_axis = AxisSpec("Against the truth", limits, log)
    marks = [build_note(f"No estimates: {verdict}")] if np.isnan(bounds).all() else []
    if not np.isnan(intervals).all():
        marks.append(build_whiskers(clip_to_finite(intervals, x_axis), y, level))
    if (only_bounded := ~is_point & ~np.isnan(bounds[:, LOWER])).any():
        lower, upper = clip_to_finite(bounds[only_bounded], x_axis).T
        bars = get_box_vertices(lower, upper, y[only_bounded] - 0.13, y[only_bounded] + 0.13)
        marks.append(Mark("area", *bars, "Bounds", DARK, MEDIUM, width=0.8, layer=3))
    for values, positions, label, marker, fill in (
        (estimates, y, "Estimate", "o", BLACK),
        (apparent, y + 0.25, "Apparent value", "D", WHITE),  # offset, or it could hide the estimate
    ):
        if (visible := is_plottable(values, log)).any():
            points = values[visible], positions[visible]
            marks.append(Mark("points", *points, label, marker=marker, fill=fill, layer=4))
    titles = list(map(wording.get_measure_title, frame["measure"]))
    y_axis = build_row_axis(titles, (len(frame) + 0.7, 0.4))
    return PlotSpec(marks, x_axis, y_axis, compute_forest_size(2 * len(frame)))


def build_difference_plot(
    frame: pd.DataFrame,
    level: float,
    order_template: str = "{} is better",
    reversed_measures: Sequence[str] = (),
) -> PlotSpec:
    """Plot the differences between two tests or groups, from a frame with one row per measure.

    For `reversed_measures`, a negative difference favours the first.
    """
    first, second = truncate_labels(frame[["first", "second"]].iloc[0].tolist(), 28)
    bounds = frame[["lower", "upper"]].to_numpy()
    intervals = frame[["conf_lower", "conf_upper"]].to_numpy()
    apparent, y = frame["apparent"], np.arange(1, len(frame) + 1)
    limits = compute_limits(np.r_[bounds.ravel(), intervals.ravel(), apparent, 0])
    # An infinite end is drawn beyond the axis.
    edges = limits[0] - np.ptp(limits), limits[1] + np.ptp(limits)
    bounds, intervals = bounds.clip(*edges), intervals.clip(*edges)
    if np.isnan(intervals).all():
        marks = [build_note(f"No test: {frame['verdict'].iloc[0]}")]
    else:
        marks = [build_whiskers(intervals, y, level)]
    # An interval above 0 has the fill of an informative test, and one below 0 of an inverted test.
    winners = {Verdict.INFORMATIVE: first, Verdict.INVERTED: second}
    gains = np.where(frame[["measure"]].isin(reversed_measures), -intervals[:, ::-1], intervals)
    verdicts = np.select([gains[:, 0] > 0, gains[:, 1] < 0], list(winners), NO_ORDER)
    min_width = _MIN_BAR_WIDTH * np.ptp(limits)
    bars = build_verdict_bars(
        bounds, y, verdicts.tolist(), half_height=0.14, min_width=min_width, marker_size=6
    )
    labels = {
        f"Bounds: {key}": f"Bounds: {order_template.format(name)}" for key, name in winners.items()
    }
    points = Mark(
        "points", apparent, y, "Apparent value", marker="o", fill=WHITE, size=3.5, layer=5
    )
    marks += [
        *(replace(bar, label=labels.get(str(bar.label), bar.label)) for bar in bars),
        *([points] if apparent.notna().any() or np.isnan(bounds).all() else []),
        build_guide(x=[0], label="No difference", layer=4),
    ]
    x_axis = AxisSpec(f"{first} − {second}", limits)
    y_axis = build_row_axis(
        [MEASURE_TITLES[measure] for measure in frame["measure"]], (len(y) + 0.6, 0.4)
    )
    return PlotSpec(marks, x_axis, y_axis, (_FIGURE_WIDTH, 1.9 + 0.3 * len(y)))


def build_rank_plot(
    ranking: pd.DataFrame, measure: str, level: float, untested_reason: str | None
) -> PlotSpec:
    """Plot a bar from each test's best to its worst rank. `ranking` has one row per test."""
    count, joint_note = len(ranking), f"Joint {format_percent(level)} limits"
    marks = [build_note(f"No test: {untested_reason}" if untested_reason else joint_note)]
    y, is_unbeaten = np.arange(1, count + 1), ranking["unbeaten"].to_numpy()
    left, right = ranking["best"].to_numpy() - 0.4, ranking["worst"].to_numpy() + 0.4
    for rows, fill, label in (
        (is_unbeaten, BLACK, "Not shown to be beaten"),
        (~is_unbeaten, _DEFAULT_FILL, "Beaten"),
    ):
        if rows.any():
            bars = get_box_vertices(left[rows], right[rows], y[rows] - 0.25, y[rows] + 0.25)
            marks.append(Mark("area", *bars, label, DARK, fill, width=0.6))
    step = next(step for step in (1, 2, 5, 10, 20, 50) if count <= 16 * step)
    ticks = sorted({1, *range(step, count + 1, step)} - ({2} if step == 2 else set()))
    x_axis = AxisSpec(
        f"{MEASURE_TITLES[measure]}: rank (1 is the best)", (0.4, count + 0.6), ticks=ticks
    )
    height = min(_FRAME_HEIGHT + _ROW_HEIGHT * max(count, 6), _MAX_FIGURE_HEIGHT)
    font_size = min(9, 72 * (height - _FRAME_HEIGHT) / count * 0.9)
    y_axis = build_row_axis(truncate_labels(ranking.index.tolist()), (count + 0.6, 0.4), font_size)
    return PlotSpec(marks, x_axis, y_axis, (_FIGURE_WIDTH, height))
