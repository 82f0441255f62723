"""Plots of sensitivity against specificity: sets of accuracies, ROC curves and pooled studies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Accuracy
from dilstat.identification.measures import LOWER, MEASURE_INDEX, UPPER, extract_accuracy
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.pooling.sroc import compute_summary_curve, compute_summary_regions
from dilstat.numerics.arrays import Array
from dilstat.report.numbers import format_percent
from dilstat.report.plots.intervals import append_adjustment
from dilstat.report.plots.spec import (
    BLACK,
    DARK,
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
    deduplicate_labelled_marks,
    truncate_label,
    truncate_labels,
)
from dilstat.report.rich_text import to_single_line
from dilstat.report.summaries.joint import format_threshold_rule

MAX_ROC_CURVES = len(PALETTE)
_MIN_VISIBLE_EXTENT = 0.006  # a smaller set is drawn as a point
_MAX_STUDY_SIZE = 16.0  # the diameter of the largest study's marker, in points
_SUBGROUP_MARKERS = ("o", "s", "^", "D", "v")
_SUBGROUP_DASHES = (0, 2, 3, 4, 1)  # the diagonal's line style is used last
_ROC_DIAGONAL = build_guide([0, 1], [0, 1], "No information")
_NO_SAMPLING_ERROR = build_note("Sampling error is not shown")


def build_accuracy_set_plot(
    identified: Array,
    apparent: Sequence[float],
    confidence: Array | None = None,
    level: float = 0.95,
) -> PlotSpec:
    """Plot the index test's identified set, confidence set and apparent accuracy.

    `apparent` is (specificity, sensitivity), and each set is a (vertices, 2) array of such pairs.
    """
    marks = [_build_set_mark(identified, "Identified set", BLACK, fill=0.4, layer=3)]
    marks += _build_conf_set_marks(confidence, level)
    if np.isfinite(apparent).all():
        x, y = np.reshape(apparent, (2, 1))
        marks.append(Mark("points", x, y, "Apparent accuracy", marker="D", fill=WHITE, layer=4))
    marks.append(build_guide([0, 1], [1, 0], "No information"))
    return _build_accuracy_spec(marks, "index test")


def build_dilator_set_plot(
    estimate: Array,
    assumed: Array | None = None,
    confidence: Array | None = None,
    level: float = 0.95,
    min_accuracy: Array | None = None,
) -> PlotSpec:
    """Plot the reference accuracies under which the index test is a dilation.

    Each set is a (vertices, 2) array of (specificity, sensitivity). `min_accuracy` is the lowest
    such pair that fits the data; by default, the componentwise minimum of `estimate`.
    """
    marks = [_build_set_mark(estimate, "Dilator set", DARK, fill=MEDIUM, layer=1.2)]
    marks += _build_conf_set_marks(confidence, level)
    if assumed is not None:
        marks.append(_build_set_mark(assumed, "Assumed accuracy", BLACK, fill=None, layer=3))
    specificity, sensitivity = estimate.min(0, initial=1) if min_accuracy is None else min_accuracy
    marks.append(build_guide(x=[specificity], label="Least that fits the data"))
    return _build_accuracy_spec([*marks, build_guide(y=[sensitivity])], "reference")


def _build_set_mark(
    vertices: Array, label: str, colour: float, *, fill: float | None, layer: float
) -> Mark:
    """Return a polygon, segment or point for `vertices`, of shape (n, 2), or a note if n is 0."""
    x, y = np.asarray(vertices, dtype=float).reshape(-1, 2).T
    if len(x) == 0:
        return build_note(f"{label}: empty")
    if max(np.ptp(x), np.ptp(y)) < _MIN_VISIBLE_EXTENT:
        centre = [x.mean()], [y.mean()]
        return Mark("points", *centre, label, colour, fill=colour, marker="o", size=5, layer=layer)
    if len(x) == 2:
        return Mark("line", x, y, label, colour, width=2.5, layer=layer)
    return Mark("area", x, y, label, colour, fill, layer=layer)


def _build_conf_set_marks(vertices: Array | None, level: float) -> list[Mark]:
    """Return a list with the mark of a confidence set, or an empty list if `vertices` is None."""
    if vertices is None:
        return []
    label = f"{format_percent(level)} confidence set"
    return [_build_set_mark(vertices, label, MEDIUM, fill=LIGHT, layer=1)]


def _build_accuracy_spec(marks: list[Mark], test_name: str) -> PlotSpec:
    """Put `marks` on square axes of the specificity and sensitivity of `test_name`."""
    x, y = (AxisSpec(f"{measure.title()} of the {test_name}") for measure in Accuracy._fields)
    return PlotSpec(marks, x, y, square=True)


def _build_roc_spec(marks: list[Mark], height: float = 5.6) -> PlotSpec:
    """Put `marks` on square axes of 1 - specificity and sensitivity, `height` inches tall."""
    x, y = AxisSpec("1 − specificity"), AxisSpec("Sensitivity")
    return PlotSpec(marks, x, y, inches=(5.0, height), square=True)


def _choose_marker_size(point_count: int) -> float:
    """Return the marker size in points, which is smaller in a crowded plot."""
    return 4.5 if point_count <= 50 else 2.5


def build_threshold_roc_plot(
    *,
    thresholds: Sequence[str],
    sensitivity: Array,
    specificity: Array,
    apparent: Array,
    informative: Array,
    adjustment: str | None = None,
) -> PlotSpec:
    """Plot the bounds on the true ROC curve and the apparent curve, from one fit per threshold.

    `sensitivity` and `specificity` have a row (lower, upper) per threshold, `apparent` has a row
    (specificity, sensitivity), and `informative` is the mask of thresholds with that verdict.
    """
    bounded = ~np.isnan(sensitivity + specificity).any(axis=1)
    lower, upper = (
        np.c_[1 - specificity[bounded, end], sensitivity[bounded, end]] for end in (LOWER, UPPER)
    )
    x, y = np.r_[upper, lower[::-1]].T
    band = Mark("area", x, y, "Bounds on the true curve", colour=MEDIUM, fill=LIGHT, layer=1)
    marks = [band if bounded.any() else build_note("Bounds: not estimable")]
    x, y, size = 1 - apparent[:, 0], apparent[:, 1], _choose_marker_size(len(apparent))
    marks.append(Mark("line", x, y, "Against the reference"))
    for rows, fill, label in (
        (informative, BLACK, append_adjustment("Informative", adjustment)),
        (~informative, WHITE, "Not shown informative"),
    ):
        if rows.any():
            marks.append(Mark("points", x[rows], y[rows], label, marker="o", fill=fill, size=size))
    labelled: list[int] = []  # thresholds that are clear of the corners and of each other
    for row in np.flatnonzero((x < 0.85) & (y > 0.1)).tolist():
        if not labelled or np.hypot(x[row] - x[labelled[-1]], y[row] - y[labelled[-1]]) > 0.1:
            labelled.append(row)
    texts = [thresholds[row] for row in labelled]
    marks.append(Mark("text", x[labelled], y[labelled], texts=texts, size=7.5, beside=True))
    return _build_roc_spec([*marks, _ROC_DIAGONAL, _NO_SAMPLING_ERROR], height=5.5)


def build_roc_band_plot(
    curve: pd.DataFrame, best: Mapping[str, Any], *, pointwise: bool
) -> PlotSpec:
    """Plot one score's `ROCResults.curve` with its confidence band and its `best` threshold."""
    level = format_percent(1 - best["alpha"])
    label = f"{level} {'pointwise' if pointwise else 'confidence'} band"
    band = Mark("area", label=label, colour=0.75, fill=0.91, width=0.5, layer=0.5)
    marks = [*_build_curve_marks(curve), _fill_between_curves(band, curve, "band_")]
    suffix = _get_line_suffix(curve)
    x, y = [1 - best[f"specificity_{suffix}"]], [best[f"sensitivity_{suffix}"]]
    best_label = truncate_label(f"Best: {format_threshold_rule(best)}")
    marks.append(Mark("points", x, y, best_label, marker="o", fill=BLACK, layer=3))
    return _build_roc_spec([*marks, _ROC_DIAGONAL])


def build_roc_curves_plot(curves: Mapping[str, pd.DataFrame]) -> PlotSpec:
    """Plot each score's `ROCResults.curve` in its own colour, without confidence bands."""
    if len(curves) > MAX_ROC_CURVES:
        raise ValueError(f"At most {MAX_ROC_CURVES} curves fit one plot. Name a score to draw.")
    names = truncate_labels(list(curves))
    marks: list[Mark] = []
    for name, curve, colour in zip(names, curves.values(), PALETTE, strict=False):
        spec = _build_roc_spec([*_build_curve_marks(curve), _ROC_DIAGONAL])
        marks += apply_colour(spec, colour, name).marks
    marks = sorted(deduplicate_labelled_marks(marks), key=lambda mark: mark.label not in names)
    return _build_roc_spec([*marks, _NO_SAMPLING_ERROR])


def _build_curve_marks(curve: pd.DataFrame) -> list[Mark]:
    """Return the line of the apparent ROC curve, and the area of the bounds on the true one."""
    suffix = _get_line_suffix(curve)
    label = "Against the reference" if suffix == "apparent" else "From the audit, lower bound"
    apparent = Mark("line", *_get_roc_vertices(curve, suffix), label)
    area = Mark("area", (), (), "Bounds on the true curve", MEDIUM, fill=0.7, width=0.6, layer=1)
    return [apparent, _fill_between_curves(area, curve, "")]


def _get_line_suffix(curve: pd.DataFrame) -> str:
    """Return "apparent", or "lower" for an audited `curve`, which has only bounds."""
    counts = curve[["sensitivity_apparent", "sensitivity_lower"]].count()
    return "lower" if counts.iloc[1] and not counts.iloc[0] else "apparent"


def _get_roc_vertices(curve: pd.DataFrame, suffix: str) -> tuple[Array, Array]:
    """Return (1 - specificity, sensitivity) from the columns with `suffix`, from (1, 1) to 0."""
    specificity, sensitivity = curve[f"specificity_{suffix}"], curve[f"sensitivity_{suffix}"]
    return np.r_[1, 1 - specificity, 0], np.r_[1, sensitivity, 0]


def _fill_between_curves(area: Mark, curve: pd.DataFrame, prefix: str) -> Mark:
    """Set `area` between the curves `prefix`lower and `prefix`upper, or return a note on NaN."""
    lower, upper = (np.array(_get_roc_vertices(curve, prefix + end)) for end in ("lower", "upper"))
    x, y = np.hstack([lower, upper[:, ::-1]])
    return build_note(f"{area.label}: none") if np.isnan(x + y).any() else replace(area, x=x, y=y)


def build_pooled_plot(pool: Pool) -> PlotSpec:
    """Plot the studies' apparent accuracies, and the typical study's bounds and intervals."""
    marks = [_build_study_points(pool, "Studies, apparent", "o", WHITE)]
    if pool.estimates:
        apparent = extract_accuracy(pool.apparent)
        x, y, label = [1 - apparent.specificity], [apparent.sensitivity], "Typical study, apparent"
        marks.append(Mark("points", x, y, label, marker="D", fill=WHITE, layer=5))
    marks.append(_build_pooled_bounds(pool, "Typical study, bounds"))
    if pool.is_tested:
        level = format_percent(1 - pool.alpha)
        box, label = _get_interval_box(pool.compute_intervals()), f"{level} confidence intervals"
        marks.append(Mark("area", *box, label, colour=DARK, fill=LIGHT, width=0.8, layer=1))
        box, label = (
            _get_interval_box(pool.compute_prediction_intervals()),
            f"{level} prediction intervals",
        )
        marks.append(Mark("line", *box, label, colour=DARK, dashes=2))
    return _build_roc_spec([*marks, _ROC_DIAGONAL])


def build_subgroups_plot(pools: Mapping[str, Pool]) -> PlotSpec:
    """Plot each subgroup's studies, bounds and intervals, with its own marker and line style."""
    marks = []
    for index, (name, pool) in enumerate(pools.items()):
        cycle, style = divmod(index, len(_SUBGROUP_MARKERS))
        marker, dashes = _SUBGROUP_MARKERS[style], _SUBGROUP_DASHES[style]
        name, fill = to_single_line(name), (WHITE, MEDIUM, BLACK)[(style + cycle) % 3]
        marks.append(_build_study_points(pool, f"{name}: studies", marker, fill))
        if not pool.identified_set.is_empty:
            bounds = _build_pooled_bounds(pool, f"{name}: bounds")
            if bounds.kind == "points":
                marks.append(replace(bounds, marker=marker, size=8))
            else:  # a filled area would hide the other subgroups' bounds
                box = _get_interval_box(pool.bounds)
                marks.append(Mark("line", *box, bounds.label, width=2, dashes=dashes))
        if pool.is_tested:
            label = f"{name}: {format_percent(1 - pool.alpha)} intervals"
            box = _get_interval_box(pool.compute_intervals())
            marks.append(Mark("line", *box, label, colour=DARK, dashes=dashes))
    return _build_roc_spec([*marks, _ROC_DIAGONAL])


def build_sroc_plot(pools: Mapping[str, Pool]) -> PlotSpec:
    """Plot the summary ROC of each pool, by its name. Several pools get a colour each."""
    if len(pools) > MAX_ROC_CURVES:
        raise ValueError(f"At most {MAX_ROC_CURVES} curves fit one plot. Select some subgroups.")
    max_size = max(pool.counts.sum(1).max(initial=1) for pool in pools.values())
    names, marks = truncate_labels(list(pools)), list[Mark]()
    for name, pool, colour in zip(names, pools.values(), PALETTE, strict=False):
        spec = _build_roc_spec(_build_sroc_marks(pool, max_size))
        marks += (apply_colour(spec, colour, name) if len(pools) > 1 else spec).marks
    marks = sorted(deduplicate_labelled_marks(marks), key=lambda mark: mark.label not in names)
    return _build_roc_spec([*marks, _ROC_DIAGONAL], height=5.9)


def _build_sroc_marks(pool: Pool, max_size: float) -> list[Mark]:
    """Return one pool's marks. A study's area is proportional to its rows over `max_size`."""
    is_shown = np.isfinite(pool.study_roc_points).all(1)
    points, label = pool.study_roc_points[is_shown], "Studies, sized by their rows"
    sizes = (_MAX_STUDY_SIZE * np.sqrt(pool.counts.sum(1) / max_size)).clip(min=2).round(1)
    study = Mark("points", label=label, colour=0.4, marker="o", size=7, layer=3.5)
    marks = [study]
    for (x, y), size in zip(points.tolist(), sizes[is_shown].tolist(), strict=True):
        marks.append(replace(study, x=[x], y=[y], label=None, size=size))
    if not pool.estimates:
        return marks
    apparent, level = extract_accuracy(pool.apparent), format_percent(1 - pool.alpha)
    point = [1 - apparent.specificity], [apparent.sensitivity]
    marks.append(Mark("points", *point, "Summary point, apparent", marker="D", fill=BLACK, layer=5))
    x, y = compute_summary_curve(pool.estimates).T
    if (mask := (x >= points[:, 0].min(initial=1)) & (x <= points[:, 0].max(initial=0))).any():
        marks.append(Mark("line", x[mask], y[mask], "Summary curve, apparent", width=1.4, layer=4))
    confidence, prediction = compute_summary_regions(pool.estimates, pool.alpha)
    for (x, y), kind, dashes in ((confidence.T, "confidence", 3), (prediction.T, "prediction", 2)):
        marks.append(Mark("line", x, y, f"{level} {kind} region, apparent", DARK, dashes=dashes))
    return [*marks, _build_pooled_bounds(pool, "Bounds on the true point")]


def _build_study_points(pool: Pool, label: str, marker: str, fill: float) -> Mark:
    """Return a point at the apparent accuracy of each study that has both reference classes."""
    x, y = pool.study_roc_points.T
    if not (rows := ~np.isnan(x + y)).any():
        return build_note(f"{label}: none to show")
    x, y = x[rows], y[rows]
    size = _choose_marker_size(len(x))
    return Mark("points", x, y, label, colour=0.4, fill=fill, marker=marker, size=size, layer=4)


def _build_pooled_bounds(pool: Pool, label: str) -> Mark:
    """Return the typical study's identified set, in coordinates (1 - specificity, sensitivity)."""
    specificity, sensitivity = pool.identified_set.outline.reshape(-1, 2).T
    return _build_set_mark(np.c_[1 - specificity, sensitivity], label, BLACK, fill=MEDIUM, layer=3)


def _get_interval_box(intervals: Array) -> tuple[Array, Array]:
    """Return the closed rectangle (x, y) in ROC space that `intervals`, (measures, 2), spans."""
    x, y = 1 - intervals[MEASURE_INDEX["specificity"]], intervals[MEASURE_INDEX["sensitivity"]]
    return x[[0, 1, 1, 0, 0]], y[[0, 0, 1, 1, 0]]
