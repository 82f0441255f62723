"""The writer of docs/validity.md."""

import pytest

from benchmarks.validity.__main__ import PAGE, main
from benchmarks.validity.page import END_MARKER, format_start_marker
from benchmarks.validity.rates import (
    EMPTY_INTERVAL,
    Rate,
    compute_interval_coverage,
)
from benchmarks.validity.studies import STUDIES
from benchmarks.validity.study import RateStudy

OPTIONS = ["--write", "--jobs", "1"]


@pytest.fixture
def page_path(tmp_path):
    tables = (f"{format_start_marker(x)}\n\n{END_MARKER}\n" for x in ("nulls", "power"))
    path = tmp_path / "validity.md"
    path.write_text("\nProse.\n\n".join(tables), encoding="utf-8")
    return path


def read_rows(page_path):
    return [x for x in page_path.read_text(encoding="utf-8").splitlines() if x.startswith("|")]


def test_write_replaces_only_the_named_studies(page_path):
    names = ["error_rate_size", "ranges_size", "power"]
    assert main([*OPTIONS, "--scale", "0.002", *names], page_path) is None
    before = read_rows(page_path)
    assert [row.split("`")[1] for row in before[2:4]] == ["ranges_size", "error_rate_size"]

    main([*OPTIONS, "--scale", "0.005", "ranges_size", "power"], page_path)
    after = read_rows(page_path)
    assert "|4|3|5|" in before[2] and "|4|6|5|" in after[2]  # designs, samples and nominal size
    assert after[3] == before[3] and len(after) == len(before)
    assert "\nProse.\n" in page_path.read_text(encoding="utf-8")


def test_failed_study_does_not_stop_the_others(page_path, monkeypatch):
    def simulate(sample_count, rng):
        return [Rate("Intervals", 95, name, x, sample_count) for name, x in [("a", 98), ("b", 90)]]

    monkeypatch.setitem(STUDIES, "failing", RateStudy("nulls", "", lambda: 1 / 0, 1, 2))
    monkeypatch.setitem(STUDIES, "low", RateStudy("nulls", "Low", lambda: {"x": simulate}, 100, 1))
    assert main([*OPTIONS, "failing", "low"], page_path) == "These studies failed: failing"
    assert read_rows(page_path)[2:] == [
        "|`low`: Low|Intervals|1|100|95|**94.0**|**90.0**±3.0|x: b|"
    ]


def test_incompatible_sample_is_a_miss_and_missing_interval_is_left_out():
    limits = [(0, 1), (0, 0.5), (0, 1), EMPTY_INTERVAL, (float("nan"),) * 2]
    (rate,) = compute_interval_coverage(limits, [(0.2, 0.8)], ["sensitivity"])
    assert (rate.percent, rate.sample_count) == (50, 4)


def test_every_study_has_a_table_on_the_page():
    page = PAGE.read_text(encoding="utf-8")
    assert all(format_start_marker(study.table) in page for study in STUDIES.values())
