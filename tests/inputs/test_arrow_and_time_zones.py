"""Arrow's view types, datasets and streams, and times with a zone in each engine."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from dilstat import DilationModel
from dilstat.inputs.frames import query_engine
from tests.inputs.remedies import (
    AUC,
    PERFECT,
    WORDS,
    capture_error,
    count_cells,
    extract_code,
    fit_auc,
    make_ratings,
)
from tests.inputs.tables import tabulate_formula

HOURS = pd.DataFrame({"time": pd.date_range("2021-02-28", periods=48, freq="h", tz="Asia/Tokyo")})
HOURS = HOURS.assign(t=np.arange(48) % 2, r=np.arange(48) // 2 % 2)


@pytest.fixture(params=["table", "dataset", "stream"])
def make_source(request, tmp_path, monkeypatch):
    """Return a function from a table to an Arrow source that has many partitions."""
    monkeypatch.setattr(query_engine, "ARROW_PARTITION_ROWS", 50)

    def write_dataset(table):
        options = {"max_rows_per_group": 40, "existing_data_behavior": "overwrite_or_ignore"}
        ds.write_dataset(table, tmp_path, format="ipc", preserve_order=True, **options)
        return ds.dataset(tmp_path, format="ipc")

    sources = {"table": pa.table, "dataset": write_dataset, "stream": lambda x: x.to_reader(30)}
    return sources[request.param]


@pytest.mark.parametrize("design", [{}, {"weights": "w", "cluster": "village", "strata": "region"}])
def test_partitioned_sources_match_pandas(make_source, survey, design, assert_same):
    survey = survey.sort_values("site").astype({"site": "category"})
    formula, options = "t + I(score > 0.6) ~ r | site", {"subset": "site != 'east'", **design}
    expected = tabulate_formula(formula, survey, **options)
    actual = tabulate_formula(formula, make_source(pa.table(survey)), **options)
    assert list(actual) == list(expected)
    for key, annotated in expected.items():
        assert_same(actual[key], annotated)


def test_partitioned_ordered_score_keeps_its_order(make_source):
    data = make_ratings(WORDS).astype({"grade": pd.CategoricalDtype(WORDS, ordered=True)})
    assert fit_auc(make_source(pa.table(data))) == pytest.approx(AUC)


def test_stream_with_a_dictionary_for_each_batch_keeps_every_label(monkeypatch):
    monkeypatch.setattr(query_engine, "ARROW_PARTITION_ROWS", 4)
    columns = {"t": [1, 1, 0, 0], "r": [1, 0, 1, 0]}
    batches = [
        pa.record_batch(columns | {"g": pa.array([x] * 4).dictionary_encode()}) for x in "ab"
    ]
    stream = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
    counts = DilationModel(stream, PERFECT, by="g").counts
    assert counts.to_dict("split")["data"] == [[1, 1, 1, 1]] * 2


def test_string_view_columns_are_read(make_source):
    texts = {"t": ["pos", "neg"] * 24, "site": ["a"] * 40 + ["b"] * 8, "unused": ["x"] * 48}
    table = pa.table({name: pa.array(x, pa.string_view()) for name, x in texts.items()})
    table = table.append_column("r", pa.array(HOURS.r))
    for data in (make_source(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert count_cells("t ~ r", data, subset="site == 'a'") == [10, 10, 10, 10]


def test_dataset_of_studies_is_read(make_source):
    table = pa.table({"study": ["a", "b"], "tp": [9, 8], "fp": [1, 2], "fn": [3, 4], "tn": [7, 6]})
    counts = DilationModel.from_studies(make_source(table), PERFECT).counts
    assert counts.loc["b"].tolist() == [8, 2, 4, 6]


@pytest.mark.parametrize("session_zone", ["UTC", "America/New_York"])
def test_duckdb_time_needs_an_offset(session_zone):
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = '{session_zone}'")
    data = connection.from_df(HOURS)
    message = capture_error(count_cells, "t ~ r", data, subset="time >= '2021-03-01'")
    start = extract_code(message.replace("<offset>", "+09:00"), r"'2021-03-01T.*?'")
    assert sum(count_cells("t ~ r", data, subset=f"time >= {start}")) == 24


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("start", ["2021-03-01", "2021-02-28T15:00Z"])
def test_other_engines_keep_the_zone(convert, start):
    assert sum(count_cells("t ~ r", convert(HOURS), subset=f"time >= '{start}'")) == 24
    hour = pd.Timedelta("1h")  # noqa: F841
    model = DilationModel(convert(HOURS), PERFECT, subset=f"time + hour >= '{start}'")
    assert model.counts.to_numpy().sum() == 25


@pytest.mark.parametrize("convert", [pd.DataFrame, duckdb.from_df])
def test_time_with_a_zone_does_not_compare_with_one_without(convert):
    data = convert(HOURS.assign(start=pd.Timestamp("2021-03-01")))
    assert "time zone" in capture_error(count_cells, "t ~ r", data, subset="time >= start")
