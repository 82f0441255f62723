"""Plots of a sweep over assumed reference accuracies: p-values, verdicts or a measure's bounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dilstat.inference.outcome import Verdict
from dilstat.numerics.arrays import Array
from dilstat.report.numbers import PVALUE_FLOOR, format_percent, format_pvalue
from dilstat.report.plots.intervals import build_measure_axis
from dilstat.report.plots.spec import (
    BLACK,
    LIGHT,
    MEDIUM,
    PALETTE,
    WHITE,
    AxisSpec,
    Mark,
    PlotSpec,
    apply_colour,
    build_guide,
    build_note,
    clip_to_finite,
    compute_limits,
    deduplicate_labelled_marks,
    get_box_vertices,
    is_plottable,
)


class SweepAxis(NamedTuple):
    """How reports show one assumed value that a sweep can vary."""

    name: str  # in running text
    heading: str  # of a table's column
    title: str  # of a plot's axis
    is_log: bool = False


SWEEP_AXES = {  # by the name of the key
    "reference_sensitivity": SweepAxis("sensitivity", "Ref. sens.", "Sensitivity of the reference"),
    "reference_specificity": SweepAxis("specificity", "Ref. spec.", "Specificity of the reference"),
    "reference_error_rate": SweepAxis(
        "error rate", "Ref. error rate", "Maximum error rate of the reference"
    ),
    "odds_ratio_limit": SweepAxis(
        "odds ratio", "Odds ratio", "Limit on the tests' odds ratio", is_log=True
    ),
}
_MAX_ANNOTATED_CELLS = 8  # per side; smaller cells have no space for their p-value
_ANNOTATION_FLOOR = 1e-3
_MISSING_PVALUE_Y = 2.0  # above every p-value
_VERDICT_STYLES = {
    Verdict.INFORMATIVE: Mark("area", fill=0.3, marker="^"),
    Verdict.INVERTED: Mark("area", fill=MEDIUM, marker="v"),
    Verdict.DILATION_NOT_REJECTED: Mark("area", fill=LIGHT, marker="o"),
    "not shown informative": Mark("area", fill=LIGHT, marker="o"),
    "no order shown": Mark("area", fill=LIGHT, marker="o"),
    Verdict.INDEPENDENCE_NOT_REJECTED: Mark("area", fill=0.72, marker="o"),
    Verdict.INCOMPATIBLE: Mark("area", fill=WHITE, marker="x", hatch="/"),
    Verdict.NOT_ESTIMABLE: Mark("area", fill=WHITE, marker="+", hatch="."),
}


def build_sweep_test_plot(frame: pd.DataFrame) -> PlotSpec:
    """Plot a p-value curve if only one assumed value varies, and otherwise a verdict map.

    `frame` has some columns of `SWEEP_AXES`, and pvalue, verdict and alpha.
    """
    (frame, varied), alpha = _select_varied_axes(frame), frame["alpha"].iloc[0]
    if len(varied) == 1:
        return _build_pvalue_curve(frame.sort_values(varied), varied[0], alpha)
    return _build_verdict_map(frame, varied[1], varied[0], alpha)


def _select_varied_axes(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the distinct rows that a plot can show, and one or two columns for its axes.

    A row is dropped if it has 0 or infinity on a log axis.
    """
    columns = [name for name in SWEEP_AXES if name in frame and frame[name].notna().all()]
    varied = [name for name in columns if frame[name].nunique() > 1] or columns[:1]
    for name in varied:
        frame = frame[is_plottable(frame[name].to_numpy(float), SWEEP_AXES[name].is_log)]
    if len(varied) > 2 or min(frame[varied].nunique()) < len(varied):
        raise ValueError(
            "A sweep's plot needs one or two assumed values that vary over positive, finite "
            "numbers. Sweep again, or use summary()."
        )
    return frame.drop_duplicates(columns), varied


def _build_sweep_axis(frame: pd.DataFrame, column: str) -> AxisSpec:
    """Return the axis of `column`, whose title states the assumed values that are constant."""
    axis = SWEEP_AXES[column]
    constants = ", ".join(
        _format_assumption(name, frame[name].iloc[0])
        for name in SWEEP_AXES
        if name != column and name in frame and frame[name].nunique() == 1
    )
    title = f"{axis.title} ({constants})" if constants else axis.title
    # A margin in proportion to the range is too small for a tick outside [0, 1].
    return AxisSpec(
        title, compute_limits(frame[column], log=axis.is_log, min_margin=0), axis.is_log
    )


def _group_by_verdict(verdicts: "pd.Series[str]") -> Iterator[tuple[str, str, Mark, Array]]:
    """Yield (key of _VERDICT_STYLES, legend label, style, row mask) for each verdict that occurs.

    The verdicts that name the better of two tests take the styles of "informative" and "inverted".
    """
    orders = sorted(text for text in set(verdicts) if text.endswith(" is better"))
    order_keys = dict(zip(orders, (Verdict.INFORMATIVE, Verdict.INVERTED), strict=False))
    for key, style in _VERDICT_STYLES.items():
        for text in set(verdicts):
            if order_keys.get(text, text) == key:
                label = text if text in orders else text.capitalize()
                yield key, label, style, (verdicts == text).to_numpy()


def _format_assumption(column: str, value: float) -> str:
    """Format a column of `SWEEP_AXES` and its `value`, as in "sensitivity 0.9"."""
    return f"{SWEEP_AXES[column].name} {value:g}"


def _build_pvalue_curve(frame: pd.DataFrame, varied: str, alpha: float) -> PlotSpec:
    """Plot the p-value, on a log axis, against the column `varied`, with markers by verdict."""
    floor = min(PVALUE_FLOOR, alpha / 10)
    x, pvalues = frame[varied].to_numpy(float), frame["pvalue"].to_numpy(float)
    clipped = np.maximum(pvalues, floor)
    y = np.nan_to_num(clipped, nan=_MISSING_PVALUE_Y)
    marks = [Mark("line", x, clipped, colour=MEDIUM)]
    for _, label, style, rows in _group_by_verdict(frame["verdict"]):
        marks.append(replace(style, kind="points", x=x[rows], y=y[rows], label=label, size=5))
    marks.append(build_guide(y=[alpha], label=f"Level {alpha:g}"))
    y_title = f"p-value (cut off at {floor:g})" if (pvalues < floor).any() else "p-value"
    y_axis = AxisSpec(y_title, (np.nanmin([*clipped, alpha]) / 2, 3.5), log=True)
    return PlotSpec(marks, _build_sweep_axis(frame, varied), y_axis, inches=(5.2, 4.2))


def _build_verdict_map(frame: pd.DataFrame, x_column: str, y_column: str, alpha: float) -> PlotSpec:
    """Plot a cell for each pair of assumed values, filled by its verdict."""
    is_annotated = frame[[x_column, y_column]].nunique().max() <= _MAX_ANNOTATED_CELLS

    def compute_cell_edges(column: str) -> tuple[Array, Array, AxisSpec]:
        """Return each row's lower and upper cell edge along `column`, and the axis."""
        values, index = np.unique(frame[column].to_numpy(float), return_inverse=True)
        is_log = SWEEP_AXES[column].is_log
        scaled = np.log(values) if is_log else values
        midpoints = (scaled[:-1] + scaled[1:]) / 2
        edges = np.r_[2 * scaled[0] - midpoints[0], midpoints, 2 * scaled[-1] - midpoints[-1]]
        edges, ticks = np.exp(edges) if is_log else edges, values.tolist() if is_annotated else []
        axis = replace(_build_sweep_axis(frame, column), limits=(edges[0], edges[-1]), ticks=ticks)
        return edges[index], edges[index + 1], axis

    left, right, x_axis = compute_cell_edges(x_column)
    bottom, top, y_axis = compute_cell_edges(y_column)
    marks, pvalues = [], frame["pvalue"].to_numpy(float)
    for verdict, label, style, rows in _group_by_verdict(frame["verdict"]):
        label += f" (p ≤ {alpha:g})" if verdict in (Verdict.INFORMATIVE, Verdict.INVERTED) else ""
        x, y = get_box_vertices(left[rows], right[rows], bottom[rows], top[rows])
        marks.append(replace(style, x=x, y=y, label=label, colour=MEDIUM, width=0, layer=1))
        if is_annotated and not style.hatch:
            texts = [format_pvalue(p, [alpha], floor=_ANNOTATION_FLOOR) for p in pvalues[rows]]
            x, y = (
                np.sqrt(low * high)[rows] if axis.log else (low + high)[rows] / 2
                for low, high, axis in ((left, right, x_axis), (bottom, top, y_axis))
            )
            colour = WHITE if verdict == Verdict.INFORMATIVE else BLACK
            marks.append(Mark("text", x, y, texts=texts, colour=colour, size=7.5))
    if len(frame) < len(set(left)) * len(set(bottom)):
        marks.append(Mark("area", label="Reference no better than chance", fill=WHITE))
    return PlotSpec(marks, x_axis, y_axis, inches=(5.4, 5.2))


def build_sweep_bounds_plot(
    frame: pd.DataFrame, measure: str, level: float, *, is_difference: bool = False
) -> PlotSpec:
    """Plot the bounds and confidence intervals of `measure` against the assumed accuracy.

    `frame` has some columns of `SWEEP_AXES`, and lower, upper, conf_lower and conf_upper. The
    column with more distinct values is on the x axis. Each value of the other has a colour.
    """
    check_band_count(frame)
    frame, columns = _select_varied_axes(frame)
    varied, *others = sorted(columns, key=lambda column: -frame[column].nunique())
    x = frame[varied].to_numpy(float)
    bands = frame[others[0]].to_numpy(float) if others else np.zeros(len(x))
    endpoints = frame[["lower", "upper", "conf_lower", "conf_upper"]].to_numpy(float)
    y_axis, guides = build_measure_axis(measure, endpoints, "y", is_difference=is_difference)
    x_axis = replace(_build_sweep_axis(frame, varied), ticks=x.tolist() if len(x) == 1 else [])

    marks: list[Mark] = []
    for value, colour in zip(np.unique(bands), PALETTE, strict=False):
        rows = np.flatnonzero(bands == value)
        rows = rows[np.argsort(x[rows])]
        spec = PlotSpec(_build_bands(x[rows], endpoints[rows], y_axis, level), x_axis, y_axis)
        if others:
            label = "Reference " * others[0].startswith("reference_")
            label += _format_assumption(others[0], value)
            spec = apply_colour(spec, colour, label.capitalize())
        marks += spec.marks
    marks += guides
    return PlotSpec(deduplicate_labelled_marks(marks), x_axis, y_axis, inches=(5.4, 4.2))


def build_frontier_plot(frame: pd.DataFrame, level: float, max_ratio: float) -> PlotSpec:
    """Plot the breakdown odds ratio against the reference's accuracy, up to `max_ratio`.

    `frame` has the reference's two columns of `SWEEP_AXES`, and estimate and limit.
    """
    frame, varied = _select_varied_axes(frame)
    x, x_axis = frame[varied[0]].to_numpy(float), _build_sweep_axis(frame, varied[0])
    is_inverted = bool((frame["estimate"] < 1).any())
    limits = (1 / max_ratio, 1.0) if is_inverted else (1.0, max_ratio)
    title = f"{'Lower' if is_inverted else 'Upper'} limit on the tests' odds ratio"
    verdict = Verdict.INVERTED if is_inverted else Verdict.INFORMATIVE
    marks = []
    for column, label, fill in (
        ("estimate", f"Bounds are {verdict}", LIGHT),
        ("limit", f"Dilation rejected with {format_percent(level)} confidence", MEDIUM),
    ):
        if frame[column].notna().any():
            ratios = frame[column].fillna(1).to_numpy(float).clip(limits[0] / 2, limits[1] * 2)
            style = Mark("area", label=label, fill=fill)
            marks += _fill_between(style, x, np.column_stack([np.ones(len(x)), ratios]))
    y_axis = AxisSpec(title, limits, log=True)
    return PlotSpec(marks, replace(x_axis, limits=(x[0], x[-1])), y_axis, inches=(5.4, 4.2))


def check_band_count(frame: pd.DataFrame) -> None:
    """Raise ValueError if two assumed values both have more values than there are colours."""
    frame, varied = _select_varied_axes(frame)
    if len(varied) == 2 and (band_count := frame[varied].nunique().min()) > len(PALETTE):
        raise ValueError(
            f"Both axes of the sweep take {band_count} values or more, and this plot can "
            f"tell {len(PALETTE)} bands apart. Sweep one of them over fewer, or leave out measure "
            "for a map of verdicts."
        )


def _build_bands(x: Array, endpoints: Array, y_axis: AxisSpec, level: float) -> list[Mark]:
    """Return bands over `x` for `endpoints`, with rows (lower, upper, conf_lower, conf_upper).

    An `x` whose row is all NaN, because the data contradict that accuracy, gets a cross.
    """
    endpoints, label = clip_to_finite(endpoints, y_axis), format_percent(level)
    bounds = Mark("area", label="Bounds", fill=0.65, width=1.2, layer=3)
    conf_int = Mark("area", (), (), f"{label} confidence interval", MEDIUM, 0.9, width=0.6, layer=1)
    marks = _fill_between(bounds, x, endpoints[:, :2]) + _fill_between(
        conf_int, x, endpoints[:, 2:]
    )
    if len(incompatible := x[np.isnan(endpoints).all(axis=1)]):
        near_bottom = (np.geomspace if y_axis.log else np.linspace)(*y_axis.limits, 40)[1]
        y = [near_bottom] * len(incompatible)
        marks.append(Mark("points", incompatible, y, "Does not fit", marker="x"))
    return marks


def _fill_between(style: Mark, x: Array, limits: Array) -> list[Mark]:
    """Return an area like `style` for each run of rows of `limits`, (len(x), 2), without NaN.

    A run of one row is a vertical line. If every row has a NaN, the result is a legend note.
    """
    valid_rows = np.flatnonzero(~np.isnan(limits).any(axis=1))
    if not len(valid_rows):
        return [build_note(f"{style.label}: none, as the data do not fit")]
    marks: list[Mark] = []
    for run in np.split(valid_rows, np.flatnonzero(np.diff(valid_rows) > 1) + 1):
        xs, ys = np.r_[x[run], x[run[::-1]]], np.r_[limits[run, 0], limits[run[::-1], 1]]
        mark = replace(style, x=xs, y=ys, label=None if marks else style.label)
        if len(run) == 1:
            width = style.width
            mark = replace(mark, kind="line", width=2.5 * width, marker="s", size=2 * width)
        marks.append(mark)
    return marks
