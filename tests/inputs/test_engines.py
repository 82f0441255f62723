import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dilstat.models.dilation import DilationModel
from tests.inputs.tables import ENGINES, S, count_columns, tabulate_formula

DESIGN = {"weights": "w", "strata": "region", "freq_weights": "f"}


@pytest.fixture(params=ENGINES)
def convert(request):
    return ENGINES[request.param]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("t ~ r", DESIGN),
        ("t ~ r", DESIGN | {"verified_by": ["site", "year"], "subset": "village < 9"}),
        ("u ~ r | year", DESIGN | {"cluster": "village", "subset": "village < 9"}),
        ("t + u ~ r | site + year", DESIGN | {"cluster": "village"}),
        ("I(score > 0.5) ~ r", {"subset": "site in ['north', 'east'] and not 0.2 < w < 0.5"}),
        ("I((score > 0.5) | u) ~ I(t == 'pos') | I(village // 10)", {"subset": "w.notna()"}),
        ("flag ~ kind", {"subset": "flag or year == 2012", "cluster": "long_id"}),
    ],
)
def test_engines_agree_with_pandas(survey, convert, formula, options, assert_same):
    survey["flag"] = survey.r.astype("boolean")
    survey["kind"] = survey.t.astype("category")
    survey["long_id"] = (survey.village + 2**60).astype("Int64").mask(survey.score.isna())
    survey["f"] = survey.f.mask(survey.index < 5)
    survey.loc[5:9, "t"] = " "
    expected, actual = (
        tabulate_formula(formula, data, **options) for data in (survey, convert(survey))
    )
    assert list(actual) == list(expected)
    for key, table in expected.items():
        assert_same(actual[key], table)


def test_engine_threshold_tables_match_pandas(survey, convert, assert_same):
    survey["score"] = survey.score.astype("float32")
    options = {"thresholds": [0.1, 0.7, 0.9], "cluster": "village"}
    expected, actual = (
        DilationModel.from_scores("score", "r", S, data=data, **options)._keyed_tables.tables
        for data in (survey, convert(survey))
    )
    for key, table in expected.items():
        assert_same(actual[key], table)


def test_engines_raise_same_errors_as_pandas(convert):
    n = 2000
    weights = np.append(np.ones(n - 1), -0.5)
    data = convert(pd.DataFrame({"t": 1, "r": 1, "x": np.arange(n), "w": weights}))
    for options, message in [
        ({"weights": "w"}, "-0.5"),
        ({"t": "x"}, "over 1,000 distinct"),
        ({"subset": "x < 0"}, "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            count_columns(data, **options)
    with pytest.raises(TypeError, match="column names"):
        count_columns(data, weights=weights)


@pytest.mark.parametrize(
    "make_frame", [pl.DataFrame, pa.table, lambda d: duckdb.from_arrow(pa.table(d))]
)
def test_nan_is_missing_in_comparisons(make_frame):
    actual = tabulate_formula(
        "I(x > 0) ~ r", make_frame({"x": [1.0, np.nan, None], "r": [1, 1, 1]})
    )[()]
    assert (actual.sample.counts, actual.metadata.missing_count) == ((1, 0, 0, 0), 2)


def test_from_studies_reads_polars_frame():
    frame = pl.DataFrame({"name": ["a", "b"], "tp": [1, None], "fp": 2, "fn": 3, "tn": 4})
    actual = DilationModel.from_studies(frame, S)._keyed_tables.tables
    assert (actual["a"].sample.counts, actual["b"].failure_reason) == ((1, 2, 3, 4), "tp is blank.")
