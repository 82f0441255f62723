"""Printed numbers keep the decimals that distinguish bounds, and stars match their legend."""

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, compare
from dilstat.report import numbers


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (0.25, 0.5, "[0.250, 0.500]"),
        (0.50001, 0.50004, "[0.50001, 0.50004]"),
        (0.9999, 0.999988, "[0.999900, 0.999988]"),
        (0.9999, 0.9999, "0.99990"),
        (0.000588, 0.2, "[<0.001, 0.200]"),
        (0.000588, 0.002, "[0.00059, 0.002]"),
        (0.02, 0.999914, "[0.020, >0.999]"),
        (0.0, 1.0, "[0.000, 1.000]"),
        (1 - 1e-12, 1.0, "1.000"),
        (0.3, 0.3 + 1e-12, "0.300"),
    ],
)
def test_interval_decimals(lower, upper, expected):
    assert numbers.format_bounds(lower, upper) == expected


def test_distinct_endpoints_print_in_order_and_inside_the_unit_interval():
    rng = np.random.default_rng(0)
    for distance, width in 10 ** rng.uniform(-7.5, -0.5, (500, 2)):
        for endpoints in ((distance, distance + width), (1 - distance - width, 1 - distance)):
            low, high = map(float, numbers.format_endpoints(*endpoints, int(rng.integers(1, 5))))
            assert 0 < low < high < 1


def test_every_output_distinguishes_12_from_100_false_positives_per_million():
    studies = pd.DataFrame([[400, 100, 100, 999_400]], columns=["tp", "fp", "fn", "tn"])
    collection = DilationModel.from_studies(studies, s=(1, 0.85)).fit()
    (result,) = collection.values()
    review = collection.review_table(digits=3, pooled=False)
    tables = result.summary(), collection.summary(), compare([result]), review
    for text in (*(table.as_csv() for table in tables), repr(result.identified_set)):
        assert "[0.999900, 0.999988]" in text


def test_threshold_labels_are_distinct():
    assert numbers.format_thresholds([0.123456, 0.5]) == ["0.1235", "0.5"]
    assert numbers.format_thresholds([1000.1, 1000.2]) == ["1000.1", "1000.2"]


def test_rounded_estimate_does_not_cross_required_minimum():
    result = DilationModel.from_counts(tp=79_999, fp=10, fn=20_001, tn=90, s=(1, 1)).fit()
    assert "0.79999" in str(result.test_minimum(sensitivity=0.8))


@pytest.fixture(scope="module")
def collection():
    counts = [[15, 5, 6, 14], [10, 10, 10, 10], [11, 10, 10, 10], [40, 5, 5, 40]]
    studies = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"])
    return DilationModel.from_studies(studies, s=(1, 1)).fit()


def test_stars_add_adjusted_pvalue_row(collection):
    table = compare(collection, rows=["pvalue"], stars=True)
    cells = table.to_frame()
    assert [cell.count("*") for cell in cells.loc["P-value"]] == [0] * 4
    assert [cell.count("*") for cell in cells.loc["Adjusted p-value"]] == [2, 0, 0, 3]
    assert "** adjusted p ≤ 0.05" in " ".join(table.notes)
    assert "Verdicts" not in " ".join(table.notes)


def test_notes_describe_only_the_rows_shown(collection):
    assert "are not adjusted" in " ".join(compare(collection, rows=["pvalue"]).notes)
    assert "*" not in compare(collection, rows=["youden"], stars=True).as_text()
