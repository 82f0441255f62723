"""Plot specifications for the R package to draw, built from what its objects store."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Accuracy
from dilstat.identification.measures import compute_post_test_probability
from dilstat.messages.errors import check_choice
from dilstat.r.error_translation import R_COLUMNS, format_key
from dilstat.r.nodes import Node, to_doubles, to_list, to_scalar, to_strings, to_vector
from dilstat.r.recipes import decode_arguments, get_parameters, load_recipe
from dilstat.r.request_decoding import RList, decode_frame, restore_integers
from dilstat.report.plots.accuracy_plane import build_accuracy_set_plot, build_dilator_set_plot
from dilstat.report.plots.probabilities import (
    MAX_MARKED_PRETESTS,
    build_post_test_plot,
    build_power_plot,
)
from dilstat.report.plots.spec import (
    PALETTE,
    AxisSpec,
    Mark,
    PlotSpec,
    adjust_for_overlay,
    apply_colour,
)
from dilstat.report.plots.sweep import build_sweep_test_plot
from dilstat.results.dilation_collection import DilationCollection, ThresholdResults
from dilstat.results.probabilities import PRETEST_GRID

_DEFAULT_HEIGHT = 360  # in points, within the margins of R's default device


def encode_plot(value: Any) -> Node:
    """Return a `PlotSpec`, or any value within one, as nested R lists with the same field names."""
    if isinstance(value, PlotSpec | Mark | AxisSpec):
        return to_list({x.name: encode_plot(getattr(value, x.name)) for x in fields(value)})
    if value is None:
        return None
    if isinstance(value, str | float | int | np.generic):
        return to_scalar(value)
    if len(value) and isinstance(first := next(iter(value)), Mark | str):
        is_text = isinstance(first, str)
        return to_strings(value) if is_text else to_vector("list", map(encode_plot, value))
    coordinates = np.asarray(value, float)
    if coordinates.ndim == 2:  # R separates lines, and polygons, by NA
        coordinates = np.c_[coordinates, np.full(len(coordinates), np.nan)].ravel()
    return to_doubles(coordinates)


def combine_layers(layers: Sequence[RList], height: float) -> PlotSpec:
    """Return one plot of all `layers`.

    Each has a "source", and may have "options", a "colour" and a "label".
    `height` is the space for the rows of a forest plot, in points.
    """
    plots: list[PlotSpec] = []
    for index, layer in enumerate(layers):
        options = restore_integers(layer.get("options", {}))
        plot = _build_layer(layer["source"], options, height, is_overlay=len(layers) > 1)
        if layer.keys() & {"colour", "label"}:
            colour = layer.get("colour", PALETTE[index % len(PALETTE)])
            plot = apply_colour(plot, colour, layer.get("label"))
        plots.append(adjust_for_overlay(plot, plots[-1], index) if plots else plot)
    marks = [mark for plot in plots for mark in plot.marks]
    # The legend lists the layers' colours first, and then the kinds of mark.
    labels = {layer.get("label") for layer in layers} - {None}
    return replace(plots[-1], marks=sorted(marks, key=lambda mark: mark.label not in labels))


def _build_layer(
    source: RList, options: dict[str, Any], height: float, *, is_overlay: bool
) -> PlotSpec:
    """Return the plot of one R object, whose `source` is a "frame", "outlines" or a "recipe"."""
    if "frame" in source:
        return _build_frame_plot(source["kind"], decode_frame(source["frame"]), **options)
    if "outlines" in source:
        return _build_outline_plot(source["outlines"], **options)
    value = load_recipe(source["recipe"])
    if isinstance(value, DilationCollection) and "sroc" not in options:
        if options.get("kind") != "review":
            return build_collection_plot(value, height, is_overlay=is_overlay, **options)
        del options["kind"]
        return value._build_review_plot(**decode_arguments(options, value._build_review_plot))
    parameters = get_parameters(value._build_plot)
    if "height" in parameters:
        options |= {"height": height, "is_overlay": is_overlay}
    if "measures" in parameters and "measure" in options:  # R has one argument for both
        options["measures"] = options.pop("measure")
    plot: PlotSpec = value._build_plot(**decode_arguments(options, value._build_plot))
    return plot


def build_collection_plot(
    results: DilationCollection,
    height: float = _DEFAULT_HEIGHT,
    *,
    measure: str | None = None,
    conf_int: bool | None = None,
    sort: bool = False,
    kind: str | None = None,
    group: str | None = None,
    is_overlay: bool = False,
) -> PlotSpec:
    """Return a forest plot or, for thresholds without `measure` and `sort`, the ROC curve.

    `group` is R's name for the group whose curve to draw.
    """
    has_thresholds = isinstance(results, ThresholdResults)
    if not has_thresholds and (group is not None or kind not in (None, "forest")):
        raise ValueError("kind and group belong to the results for thresholds.")
    has_curve = has_thresholds and (len(results.key_names) == 1 or group is not None)
    kind = kind or ("roc" if has_curve and not (measure or sort) else "forest")
    if check_choice("kind", kind, ("roc", "forest")) == "forest" and group is None:
        return results._build_plot(
            measure, conf_int=conf_int, sort=sort, height=height, is_overlay=is_overlay
        )
    if kind == "forest" or measure or conf_int or sort:
        raise ValueError(
            "group belongs to the ROC plot; measure, conf_int and sort belong to kind='forest'."
        )
    assert isinstance(results, ThresholdResults)
    group_keys = [key[1:] for key in results._key_tuples if key[1:]]
    by_name = {format_key(key): key if len(key) > 1 else key[0] for key in group_keys}
    return results._build_roc_plot(by_name.get(group, group) if group else None)


def _build_frame_plot(
    r_class: str, frame: pd.DataFrame, plot_kind: str | None = None, power: float | None = None
) -> PlotSpec:
    """Return the plot of an R data frame of `r_class`, whose rows may have been filtered."""
    frame = frame.rename(columns={r_name: name for name, r_name in R_COLUMNS.items()})
    if r_class == "post_test":
        return _build_post_test_plot(frame, plot_kind)
    if r_class == "reference_grid":
        return build_sweep_test_plot(frame)
    return build_power_plot(frame, power)


def _build_post_test_plot(frame: pd.DataFrame, kind: str | None) -> PlotSpec:
    """Return the plot of `PostTest.to_frame`; for "bands", over every pre-test probability."""
    by_result = [frame[frame["result"] == result] for result in ("positive", "negative")]
    pretest = by_result[0]["pretest"].to_numpy()
    limits = [rows[["lower", "upper", "conf_lower", "conf_upper"]].to_numpy() for rows in by_result]
    kinds = ("bands",) if len(pretest) > 1 else ("point", "bands")
    is_banded = 1 < len(pretest) <= MAX_MARKED_PRETESTS  # more values are a grid of their own
    if kind is not None:
        is_banded = check_choice("kind", kind, kinds) == "bands"
    if not is_banded:
        return build_post_test_plot(pretest, limits[0], limits[1])
    with np.errstate(divide="ignore"):  # likelihood ratio = post-test odds / pre-test odds
        posterior = np.array([rows[0] for rows in limits])
        ratios = posterior / (1 - posterior) * (1 - pretest[0]) / pretest[0]
    positive, negative = compute_post_test_probability(PRETEST_GRID[:, None], ratios[:, None])
    return build_post_test_plot(PRETEST_GRID, positive, negative, pretest.tolist())


def _build_outline_plot(outlines: RList, level: float = 0.95) -> PlotSpec:
    """Return the plot of a set that has no recipe, from the vertices that it stores."""
    vertices = {
        name: np.array([np.ravel(points[measure]) for measure in Accuracy._fields]).T
        for name, points in outlines.items()
    }
    estimate, confidence = vertices["estimate"], vertices.get("confidence")
    if "apparent" in vertices:
        return build_accuracy_set_plot(estimate, vertices["apparent"][0], confidence, level)
    min_accuracy = estimate.min(0, initial=1)
    return build_dilator_set_plot(
        estimate, vertices.get("assumed"), confidence, level, min_accuracy
    )
