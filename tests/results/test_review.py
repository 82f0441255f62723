import numpy as np
import pytest
from matplotlib.figure import Figure

from dilstat import DilationModel, datasets
from dilstat.report.rich_text import Latex

STUDIES = datasets.Harrison2015.load_pandas().tables
S = (0.95, 0.95)
SHORT, LONG = "16 items", "26 or 32 items"


@pytest.fixture(scope="module")
def results():
    shuffled = STUDIES.iloc[np.r_[0, 8:13, 1:8]]  # subgroups need not be sorted
    return DilationModel.from_studies(shuffled, s=S, by="version").fit()


@pytest.fixture(scope="module")
def pooled(results):
    return results.pool()


def test_table_has_row_for_each_study_and_pool(results, pooled):
    frame = results.review_table(pooled=pooled, digits=3).to_frame()
    assert list(frame.index.get_level_values(0)) == [SHORT] * 10 + [LONG] * 7 + ["All studies"] * 2
    sources = {**results, ("All studies", "Pooled, 13 studies"): pooled.overall}
    sources[LONG, "Pooled, 5 studies"] = pooled[LONG]
    for key, source in sources.items():
        row, (low, high, apparent) = frame.loc[key], source.bounds().loc["specificity"]
        assert row["Specificity apparent"] == f"{apparent:.3f}"
        assert row["Specificity bounds"] == f"[{low:.3f}, {high:.3f}]"
        assert row["Sensitivity CI"] == "({:.3f}, {:.3f})".format(*source.conf_int().iloc[0])
        assert row["FN"] == str(source.record()["fn"])
    expected = "({:.3f}, {:.3f})".format(*pooled[SHORT].prediction_interval().iloc[0])
    assert frame.loc[(SHORT, "Prediction interval"), "Sensitivity CI"] == expected


def test_column_label_and_notes_options(results):
    table = results.review_table(
        "youden",
        pooled=False,
        columns=["nobs", "bounds", "verdict"],
        labels={"Jorm 1991": "Jorm & co. " + Latex(r"\cite{j}", "[3]"), SHORT: "Short"},
        index_name="IQCODE",
    )
    frame = table.to_frame()
    assert list(frame) == ["N", "Youden's index bounds", "Verdict"] and len(frame) == 13
    assert frame.loc[("Short", "Garcia 2002"), "N"] == "113"
    assert r"Jorm \& co. {\cite{j}}" in table.as_latex()
    assert table.notes[0] == "Index test: IQCODE."
    assert results.review_table(pooled=False, notes=False).notes == ()


def test_too_few_studies_get_a_note_and_no_pooled_row():
    for rows, by in ((2, None), (10, "version")):
        table = DilationModel.from_studies(STUDIES[:rows], s=S, by=by).fit().review_table()
        assert "Pooled, 2 studies" not in table.as_text()
        assert any(note.startswith(("Not pooled: ", f"Pooled, {LONG}: ")) for note in table.notes)


def test_mismatched_pool_or_labels_raise_value_error(results, pooled):
    with pytest.raises(ValueError, match="these same results"):
        results.select(version=SHORT).review_table(pooled=pooled.overall)
    with pytest.raises(ValueError, match="'Jorm', which is no study"):
        results.review_table(pooled=False, labels={"Jorm": "J"})
    mixed_references = DilationModel.from_studies(STUDIES[:3], s=[S, S, (0.9, 0.9)]).fit()
    assert "[0.9, 0.95]" in mixed_references.review_table().as_text()
    pooled = mixed_references.pool(s=S)
    column = mixed_references.review_table(pooled=pooled).to_frame()["Reference sensitivity"]
    assert list(column) == ["0.95", "0.95", "0.9", "0.95", ""]
    notes = mixed_references.review_table(pooled=pooled, columns=["bounds"]).notes
    assert any("Hancock 2009: sensitivity 0.9, specificity 0.9." in note for note in notes)


def test_forest_plot_draws_values_in_correct_row_and_scale(results, pooled):
    marks = results._build_review_plot("specificity", pooled=pooled).marks
    positions = {
        t: (x, y) for m in marks if m.texts for t, x, y in zip(m.texts, m.x, m.y, strict=True)
    }
    ticks = next(mark for mark in marks if "0.5" in mark.texts)

    def to_data_value(x):
        return (np.asarray(x) - ticks.x[0]) / (ticks.x[-1] - ticks.x[0])

    def get_row_values(label, name):
        mark = next(mark for mark in marks if (mark.label or "").startswith(label))
        heights = np.reshape(mark.y, (len(mark.y), -1)).mean(1)
        return to_data_value(mark.x[abs(heights - positions[name][1] + 2).argmin()])

    study = results[LONG, "Siri 2006"]
    low, high, apparent = study.bounds().loc["specificity"]
    assert get_row_values("Bounds: informative", "Siri 2006")[:2] == pytest.approx([low, high])
    assert get_row_values("Apparent", "Siri 2006") == pytest.approx(apparent)
    assert get_row_values("95% conf", "Siri 2006") == pytest.approx(
        study.conf_int().loc["specificity"]
    )
    diamond = [mark for mark in marks if mark.kind == "area" and len(np.ravel(mark.x)) == 6][-1]
    start, end = pooled.overall.conf_int().loc["specificity"]
    bounds = pooled.overall.identified_set.specificity
    assert to_data_value(diamond.x[:4]) == pytest.approx([start, *bounds, end])
    assert diamond.y[0] == positions["Pooled, 13 studies"][1]


@pytest.mark.parametrize("inches", [None, (6.4, 4.8)])
def test_forest_plot_text_does_not_overlap_or_overflow(results, pooled, inches):
    labels = {"Jorm 1991": "WHO MMWR Working Group on Dementia, 1991"}
    ax = results.review_plot(pooled=pooled, labels=labels, ax=inches and Figure(inches).subplots())
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    boxes.append(ax.get_legend().get_window_extent())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


@pytest.mark.parametrize("sort", [False, True])
def test_forest_plot_groups_studies_by_subgroup(results, sort):
    ax = results.plot(sort=sort, ax=Figure().subplots())
    rows_by_key = {}
    for row, label in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        if (name := label.get_text()).startswith("–"):
            subgroup = name.strip("– ")
        else:
            rows_by_key[subgroup, name] = row
    assert sorted(rows_by_key) == sorted(results)
    assert len(ax.get_yticks()) == len(results) + 2
    plot_spec = results._build_plot("youden", conf_int=True, height=300, sort=sort)
    lines = {y[0]: x for x, y in zip(plot_spec.marks[0].x, plot_spec.marks[0].y, strict=True)}
    for key, row in rows_by_key.items():
        assert lines[row] == pytest.approx(results[key].conf_int().loc["youden"].to_numpy())
