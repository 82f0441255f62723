"""Plots in a grid with a tight layout, and tables on slides."""

from itertools import combinations

import pytest
from matplotlib.figure import Figure

from dilstat import DilationModel, compare, datasets
from tests.report.pdf import compile_latex, extract_pages


@pytest.fixture(scope="module")
def result():
    return DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()


@pytest.fixture(scope="module")
def plottables(result):
    return result.conf_set(), result.dilator_set(), result.post_test([0.1, 0.5]), result.post_test()


@pytest.mark.parametrize("inches", [(6.4, 4.8), (8, 8), (12, 7), (7, 11)])
@pytest.mark.parametrize("timing", ["after", "before", "engine"])
def test_tight_layout_keeps_labels_and_legends_visible(plottables, inches, timing):
    figure = Figure(inches, layout="tight" if timing == "engine" else None)
    axes = figure.subplots(2, 2).ravel()
    if timing == "before":
        figure.tight_layout()
    for ax, item in zip(axes, plottables, strict=True):
        item.plot(ax=ax)
    if timing == "after":
        figure.tight_layout()
    figure.draw_without_rendering()
    parts = [part for ax in axes for part in (ax.patch, ax.xaxis.label, ax.get_legend())]
    boxes = [box for part in parts if (box := part.get_window_extent()).width]
    assert all(box.y0 >= 0 and box.y1 <= figure.bbox.y1 for box in boxes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_tables_compile_in_beamer_frames(result, tmp_path):
    studies = DilationModel.from_studies(datasets.Harrison2015.load_pandas().tables, (0.95, 0.95))
    floats = compare({"site #1": result}, caption="Accuracy"), result.summary()
    body = "".join(rf"\begin{{frame}}{{Title}}{item.as_latex()}\end{{frame}}" for item in floats)
    long_table = studies.fit().summary().as_latex(longtable=True)
    body += rf"\begin{{frame}}[allowframebreaks]{{Title}}{long_table}\end{{frame}}"
    # compile_latex fails on an overfull box, so each table also fits its slide.
    first, second, *rest = extract_pages(compile_latex(body, tmp_path, document_class="beamer"))
    assert "site #1" in first and "[0.759, 0.859]" in first
    assert "Breakdown" in second
    assert len(rest) > 1 and "".join(rest).count("Tang 2003") == 2
