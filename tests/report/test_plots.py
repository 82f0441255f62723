import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

from dilstat.identification.dilator import compute_dilator_outline
from dilstat.report.plots.accuracy_plane import (
    build_accuracy_set_plot,
    build_dilator_set_plot,
    build_threshold_roc_plot,
)
from dilstat.report.plots.intervals import build_forest_plot
from dilstat.report.plots.probabilities import build_post_test_plot
from dilstat.report.plots.sweep import build_sweep_test_plot
from dilstat.report.renderers.axes import draw_plot

SEGMENT = np.array([[0.25, 0.87], [0.4, 0.97]])
POLYGON = np.array([[0.18, 0.85], [0.25, 0.82], [0.48, 0.96], [0.4, 0.99]])
EMPTY = np.empty((0, 2))


@pytest.fixture
def ax():
    return Figure().subplots()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def find_artist(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


def draw_forest(ax, labels, bounds, verdicts, **options):
    options = {"intervals": None, "level": 0.95, "measure": "youden", "height": 300, **options}
    draw_plot(
        build_forest_plot(labels=labels, bounds=np.array(bounds), verdicts=verdicts, **options), ax
    )


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legend_is_below_axes_and_within_figure(layout):
    ax = Figure(layout=layout).subplots()
    returned_axes = draw_plot(build_accuracy_set_plot(SEGMENT, (0.3, 0.9), POLYGON, 0.9), ax)
    assert returned_axes is ax
    np.testing.assert_array_equal(find_artist(ax, "Identified set").get_xydata(), SEGMENT)
    np.testing.assert_array_equal(find_artist(ax, "90% confidence set").get_xy()[:-1], POLYGON)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0


def test_empty_set_has_legend_note_and_point_set_has_marker(ax):
    draw_plot(build_accuracy_set_plot(SEGMENT[:1], (0.3, 0.9), EMPTY), ax)
    assert find_artist(ax, "Identified set").get_marker() == "o"
    assert "95% confidence set: empty" in get_legend_labels(ax)


def test_dilator_set_guides(ax):
    draw_plot(build_dilator_set_plot(compute_dilator_outline(np.array([0.6, 0.1, 0.1, 0.2]))), ax)
    vertical, horizontal = ax.lines
    assert vertical.get_xdata()[0] == pytest.approx(0.3)
    assert horizontal.get_ydata()[0] == pytest.approx(0.7)


def test_post_test_draws_only_estimable_results(ax):
    draw_plot(build_post_test_plot([0.3], [(0.4, 0.6, 0.3, 0.7)], [(np.nan,) * 4]), ax)
    (triangle,) = ax.patches
    np.testing.assert_array_equal(triangle.get_xy()[:3], [[0, 0.3], [1, 0.4], [1, 0.6]])
    assert ax.texts[0].get_text() == "not\nestimable"


def test_post_test_bands(ax):
    pretest = np.linspace(0, 1, 5)
    band = np.c_[pretest, pretest**0.5]
    draw_plot(build_post_test_plot(pretest, band, band * np.nan), ax)
    assert [0.25, 0.5] in find_artist(ax, "After a positive result").get_xy().tolist()
    assert "After a negative result: not estimable" in get_legend_labels(ax)


GRID = pd.DataFrame(
    {
        "reference_sensitivity": [0.9, 0.9, 0.8, 0.8],
        "reference_specificity": [1.0, 0.9, 1.0, 0.9],
        "pvalue": [1e-30, 0.3, 1.0, np.nan],
        "verdict": ["informative", *["dilation not rejected"] * 2, "incompatible"],
    }
)


def test_verdict_map_fills_correct_cells(ax):
    draw_plot(build_sweep_test_plot(GRID.assign(alpha=0.05)), ax)
    assert get_legend_labels(ax) == [
        "Informative (p ≤ 0.05)",
        "Dilation not rejected",
        "Incompatible",
    ]
    informative = ax.collections[0].get_paths()[0]
    assert informative.contains_point((1.0, 0.9))
    assert not informative.contains_point((0.9, 0.9))


def test_pvalue_curve_uses_varying_accuracy_as_x(ax):
    draw_plot(build_sweep_test_plot(GRID[:2].assign(alpha=0.05)), ax)
    assert ax.get_xlabel() == "Specificity of the reference (sensitivity 0.9)"
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0.9, 0.3], [1.0, 1e-6]])


def test_forest_draws_labels_as_plain_text(ax):
    labels = [r"$\nonsense{$", "_b"]
    bounds = [[0.1, 0.3], [np.nan, np.nan]]
    draw_forest(ax, labels, bounds, ["informative", "incompatible"], rows_title=labels[0])
    ax.figure.savefig(io.BytesIO())  # mathtext would raise here
    assert [text.get_text() for text in ax.get_yticklabels()] == labels
    assert [text.get_text() for text in ax.texts] == ["incompatible"]


def test_forest_sorts_rows_if_too_many_to_label(ax):
    lower = np.random.default_rng(0).random(200)
    draw_forest(ax, list(map(str, range(200))), np.c_[lower, lower + 0.1], ["informative"] * 200)
    corners = np.array([path.vertices[0] for path in ax.collections[0].get_paths()])
    np.testing.assert_array_equal(corners[np.argsort(corners[:, 1]), 0], np.sort(lower)[::-1])


def test_forest_extends_unbounded_ratios_beyond_limits(ax):
    draw_forest(ax, ["a", "b"], [[2, np.inf], [0, 0.5]], ["informative"] * 2, measure="lr_positive")
    first, second = (path.vertices[:, 0] for path in ax.collections[0].get_paths())
    assert 0 < second.min() < ax.get_xlim()[0] and ax.get_xlim()[1] < first.max() < np.inf


def test_roc_band_joins_upper_and_lower_bounds(ax):
    spec = build_threshold_roc_plot(
        thresholds=["1", "2", "3"],
        sensitivity=np.array([[0.8, 0.9], [0.5, 0.6], [np.nan, np.nan]]),
        specificity=np.array([[0.4, 0.5], [0.7, 0.8], [np.nan, np.nan]]),
        apparent=np.array([[0.45, 0.85], [0.75, 0.55], [1, 0]]),
        informative=np.array([True, True, False]),
    )
    draw_plot(spec, ax)
    band = find_artist(ax, "Bounds on the true curve").get_xy()[:-1]
    np.testing.assert_allclose(band, [[0.5, 0.9], [0.2, 0.6], [0.3, 0.5], [0.6, 0.8]])


def test_legends_ignore_usetex():
    grid = {"reference_sensitivity": [0.8, 0.9] * 2, "reference_specificity": [0.9, 0.9, 1, 1]}
    frame = pd.DataFrame(grid).assign(pvalue=1e-4, verdict="informative")
    with rc_context({"text.usetex": True}):
        first = draw_plot(
            build_accuracy_set_plot(SEGMENT, (0.3, 0.9), POLYGON), Figure().subplots()
        )
        second = draw_plot(build_sweep_test_plot(frame.assign(alpha=0.05)), Figure().subplots())
    assert "95% confidence set" in get_legend_labels(first) and "≤" in get_legend_labels(second)[0]
    texts = [*first.get_legend().get_texts(), *second.get_legend().get_texts(), *second.texts]
    assert not any(text.get_usetex() for text in texts)


@pytest.mark.parametrize("rows", [4, 80])
def test_point_bounds_have_visible_marker_with_verdict_fill(ax, rows):
    points = np.linspace(-0.5, 0.9, rows).repeat(2).reshape(-1, 2)
    verdicts = ["inverted", "independence not rejected", *["informative"] * (rows - 2)]
    draw_forest(ax, list(map(str, range(rows))), points, verdicts)
    squares = {line.get_mfc(): line for line in ax.lines if line.get_marker() == "s"}
    assert {fill: len(line.get_xdata()) for fill, line in squares.items()} == {
        "0.0": rows - 2,
        "1.0": 1,
        "0.7": 1,
    }
    assert min(line.get_markersize() for line in squares.values()) >= 3
    assert {"Bounds: informative", "No information"} <= set(get_legend_labels(ax))


def test_two_sets_share_axes_and_one_legend(ax):
    draw_plot(build_accuracy_set_plot(SEGMENT, (0.3, 0.9)), ax, color="red", label="CT")
    draw_plot(build_accuracy_set_plot(SEGMENT / 2, (0.1, 0.4)), ax, label="_$x")
    assert get_legend_labels(ax) == [
        "CT",
        " _$x",
        "Identified set",
        "Apparent accuracy",
        "No information",
    ]
    segments = [line for line in ax.lines if line.get_linewidth() == 2.5 and len(line.get_xdata())]
    assert [line.get_color()[:7] for line in segments] == ["#ff0000", "#ff7f0e"]
    with pytest.raises(ValueError, match="color must be"):
        draw_plot(build_accuracy_set_plot(SEGMENT, (0.3, 0.9)), ax, color="reddish")


def test_forests_share_axes_only_if_they_have_the_same_rows(ax):
    draw_forest(ax, ["a", "b"], [[0.1, 0.2]] * 2, ["informative"] * 2)
    draw_forest(ax, ["a", "b"], [[0.7, 0.8]] * 2, ["informative"] * 2)
    assert ax.get_xlim()[0] < 0.1 and ax.get_xlim()[1] > 0.8
    first, second = (bars.get_paths()[0].vertices[0, 1] for bars in ax.collections)
    assert first < second
    with pytest.raises(ValueError, match="same rows"):
        draw_forest(ax, ["b", "a"], [[0.7, 0.8]] * 2, ["informative"] * 2)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legends_do_not_overlap_adjacent_subplots(layout):
    figure = Figure((8, 6.5), layout=layout)
    specs = [
        build_accuracy_set_plot(SEGMENT, (0.3, 0.9), POLYGON),
        build_sweep_test_plot(GRID.assign(alpha=0.05)),
        build_post_test_plot([0.3], [(0.4, 0.6, 0.3, 0.7)], [(0.1, 0.2, 0, 0.3)]),
    ]
    for spec, ax in zip(specs * 2, figure.subplots(2, 3).flat, strict=True):
        draw_plot(spec, ax).set_title("Title")
    figure.draw_without_rendering()
    boxes = {
        part: part.get_tightbbox()
        for ax in figure.axes
        for part in (ax.patch, ax.title, ax.xaxis, ax.yaxis, ax.get_legend())
    }
    for ax in figure.axes:
        box = ax.get_legend().get_window_extent()
        others = [other for part, other in boxes.items() if part is not ax.get_legend()]
        assert not box.count_overlaps(others)
        assert figure.bbox.count_contains(box.corners()) == 4


def test_long_names_do_not_push_the_legend_off_the_figure():
    ax = Figure((6.4, 3), layout="constrained").subplots()
    names, verdicts = ["W" * 20, "b"], ["informative", "independence not rejected"]
    bounds = np.array([[0.1, 0.3]] * 2)
    draw_forest(ax, names, bounds, verdicts, intervals=bounds, adjustment="Benjamini-Hochberg")
    ax.figure.draw_without_rendering()
    assert ax.figure.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4
