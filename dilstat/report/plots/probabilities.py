"""Plots of a probability: post-test probability by pre-test probability, and power by n."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd

from dilstat.messages.errors import check_probability
from dilstat.numerics.arrays import Array
from dilstat.report.numbers import format_bounds, format_estimate
from dilstat.report.plots.spec import (
    BLACK,
    DARK,
    LIGHT,
    MEDIUM,
    WHITE,
    AxisSpec,
    Mark,
    PlotSpec,
    build_guide,
    build_note,
    compute_limits,
)

MAX_MARKED_PRETESTS, _MAX_LISTED_PRETESTS = 10, 3
_POWER_MARKERS, _POWER_DASHES = "os^Dv<>P", range(5)
_MAX_POWER_CURVES = len(_POWER_MARKERS) * len(_POWER_DASHES)


def build_post_test_plot(
    pretest: Array, positive: Array, negative: Array, requested: Sequence[float] = ()
) -> PlotSpec:
    """Plot the post-test probabilities after a `positive` and after a `negative` result.

    Each has a row (lower, upper, conf_lower, conf_upper) for every `pretest` probability. On bands,
    a vertical line marks each of up to MAX_MARKED_PRETESTS `requested` probabilities.
    """
    if len(pretest) == 1:
        return _build_single_post_test_plot(float(pretest[0]), positive[0], negative[0])
    order, marks = np.argsort(pretest), []
    x, positive, negative = pretest[order], positive[order], negative[order]
    for result, endpoints, fill, hatch, dashes in (
        ("positive", positive, 0.75, None, 0),
        ("negative", negative, None, "\\", 3),
    ):
        label, (lower, upper) = f"After a {result} result", endpoints[:, :2].T
        if np.isnan(lower).all():
            marks.append(build_note(f"{label}: not estimable"))
        elif np.allclose(lower, upper):  # an area of zero width shows neither fill nor hatching
            marks.append(Mark("line", x, lower, label, width=1.5, dashes=dashes))
        else:
            polygon = np.r_[x, x[::-1]], np.r_[lower, upper[::-1]]
            marks.append(Mark("area", *polygon, label, 0.3, fill, hatch=hatch, layer=1))
    conf_limits = np.hstack([positive[:, 2:], negative[:, 2:]]).T
    if np.isnan(conf_limits).all():
        marks.append(build_note("Confidence band: not estimable"))
    else:
        x = np.broadcast_to(x, conf_limits.shape)
        xs, ys = (np.c_[values[::2], values[1::2, ::-1]] for values in (x, conf_limits))
        marks.append(Mark("area", xs, ys, "Confidence band", colour=0.92, fill=0.92, layer=0.5))
        # The two bands can overlap, so their edges are drawn above both.
        marks.append(Mark("line", x, conf_limits, colour=MEDIUM, width=0.6, layer=0.6))
    marks.append(build_guide([0, 1], [0, 1], "No change"))
    if 0 < len(requested) <= MAX_MARKED_PRETESTS:
        label = "Pre-test " + ", ".join(f"{value:.4g}" for value in requested)
        label = label if len(requested) <= _MAX_LISTED_PRETESTS else "Requested pre-test values"
        xs, ys = np.c_[requested, requested], [[0, 1]] * len(requested)
        marks.append(Mark("line", xs, ys, label, width=1.2, dashes=2, is_decoration=True))
    x_axis, y_axis = AxisSpec("Pre-test probability"), AxisSpec("Post-test probability")
    return PlotSpec(marks, x_axis, y_axis, square=True)


def _build_single_post_test_plot(pretest: float, positive: Array, negative: Array) -> PlotSpec:
    """Plot one `pretest` probability at x = 0, joined to the post-test bounds at x = -1 and 1.

    `positive` and `negative` are (lower, upper, conf_lower, conf_upper).
    """
    marks = [build_guide(y=[pretest], label="No change")]
    for x, (lower, upper, *_) in ((-1, negative), (1, positive)):
        if np.isnan(lower + upper):
            marks.append(Mark("text", [x], [pretest + 0.06], texts=["not\nestimable"], size=8.5))
            continue
        label = None if any(mark.label == "Bounds" for mark in marks) else "Bounds"
        triangle = [0, x, x], [pretest, lower, upper]
        marks.append(Mark("area", *triangle, colour=MEDIUM, fill=LIGHT, width=0.8, layer=1))
        marks.append(Mark("line", [x, x], [lower, upper], label, width=2.5))
        marks.append(Mark("line", [[x - 0.05, x + 0.05]] * 2, [[lower] * 2, [upper] * 2]))
    conf_limits = np.array([negative, positive])[:, 2:]
    marks.append(Mark("line", [[-1, -1], [1, 1]], conf_limits, "Confidence interval", width=0.8))
    marks.append(Mark("points", [0], [pretest], marker="o", fill=BLACK, size=6, layer=3))
    labels = [
        f"Negative result\n{format_bounds(negative[0], negative[1], boundaries=[pretest])}",
        f"Before the test\n{format_estimate(pretest)}",
        f"Positive result\n{format_bounds(positive[0], positive[1], boundaries=[pretest])}",
    ]
    x_axis = AxisSpec("", (-1.45, 1.45), ticks=[-1, 0, 1], tick_labels=labels)
    return PlotSpec(marks, x_axis, AxisSpec("Probability of the condition"), inches=(4.8, 4.2))


def build_power_plot(rates: pd.DataFrame, power: float | None = 0.8) -> PlotSpec:
    """Plot rejection `rates` against n for each (design, method, alpha), with a line at `power`."""
    required_columns = {"design", "n", "method", "truth", "rate", "lower", "upper"}
    if not (isinstance(rates, pd.DataFrame) and required_columns <= set(rates) and len(rates)):
        raise ValueError("rates must be rows of a frame from power_curve() or rejection_rates().")
    if power is not None:
        power = check_probability("power", power)
    curves = rates.groupby(["design", "method", "alpha"], sort=False, dropna=False)
    if len(curves) > _MAX_POWER_CURVES:
        raise ValueError(
            f"rates holds {len(curves):,} curves, and a plot can tell {_MAX_POWER_CURVES} apart. "
            "Pick some of its designs or methods."
        )
    varying = [name for name in ("design", "method", "alpha") if rates[name].nunique() > 1]
    # Markers encode the design. Dashes encode (method, alpha) if that varies, and else the curve.
    markers = dict(zip(rates["design"].unique(), cycle(_POWER_MARKERS)))
    test_dashes = dict(zip(dict.fromkeys(key[1:] for key, _ in curves), cycle(_POWER_DASHES)))
    n = rates["n"].to_numpy(float)
    marks = [Mark("line", np.c_[n, n], rates[["lower", "upper"]].to_numpy(), colour=MEDIUM)]
    for (key, curve), curve_dashes in zip(curves, cycle(_POWER_DASHES)):
        curve, row = curve.sort_values("n"), curve.iloc[0]
        names = (f"α = {row[x]:g}" if x == "alpha" else str(row[x]) for x in varying or ["method"])
        line = Mark("line", curve["n"], curve["rate"], ", ".join(names), colour=DARK, fill=WHITE)
        dashes = test_dashes[key[1:]] if len(test_dashes) > 1 else curve_dashes
        marks.append(replace(line, marker=markers[key[0]], dashes=dashes))
    marks.append(Mark("line", label="95% interval for simulation error", colour=MEDIUM))
    if power is not None:
        label = f"Power {power:g}"
        marks.append(Mark("guide", (), [power], label, LIGHT, layer=0, is_decoration=True))
    log = bool(n.max() > 30 * n.min())
    x_axis = AxisSpec("Sample size", compute_limits(n, log=log), log)
    return PlotSpec(marks, x_axis, AxisSpec("Chance of rejecting dilation"), inches=(5.4, 4.4))
