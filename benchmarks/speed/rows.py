"""Benchmarks of counting many rows, in memory and in Parquet files."""

import tempfile

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import S
from benchmarks.speed.timing import (
    Measurement,
    measure_cost,
    measure_process,
    measure_seconds,
    report_speedup,
    report_time_ratio,
)
from dilstat import DilationModel

ROW_COUNT = 10**7


def generate_labelled_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    r = rng.integers(2, size=n)
    return pd.DataFrame({"t": r ^ (rng.random(n) < 0.2), "r": r})


def measure_fit(rows, formula="t ~ r", **options):
    return measure_cost(lambda _: DilationModel.from_formula(formula, rows, S, **options).fit())


def time_factorize(rows):
    return measure_seconds(
        lambda _: np.bincount(2 * pd.factorize(rows.t)[0] + pd.factorize(rows.r)[0])
    )


def time_in_memory():
    """Ten million rows, counted and fitted"""
    import polars as pl

    rows = generate_labelled_rows(ROW_COUNT)
    bincount_seconds = measure_seconds(
        lambda _: np.bincount(2 * rows.t.to_numpy() + rows.r.to_numpy())
    )
    measurement = report_speedup(
        "Integer labels", measure_fit(rows), bincount_seconds, "NumPy's `bincount`", 1
    ).with_memory_target(100)
    yield measurement.with_headline("Ten million rows in pandas, counted and fitted")
    string_rows = rows.apply(pd.Categorical.from_codes, categories=["neg", "pos"])
    for name, source, dtype in [
        ("Boolean", rows, bool),
        ("Nullable boolean", rows, "boolean"),
        ("Categorical", string_rows, "category"),
        ("String", string_rows, "string"),
        ("Object", string_rows, object),
    ]:
        frame = source.astype(dtype)
        baseline = time_factorize(frame), "`factorize` and `bincount`"
        yield report_time_ratio(
            f"{name} labels", measure_fit(frame), *baseline, 1.5
        ).with_memory_target(100)
    rng = np.random.default_rng(1)
    survey = rows.assign(
        village=rng.integers(1000, size=ROW_COUNT), w=rng.lognormal(size=ROW_COUNT)
    )
    cost = measure_fit(survey, cluster="village", weights="w")
    yield report_time_ratio("Weights and 1,000 clusters", cost, bincount_seconds, "`bincount`")
    cost = measure_fit(pl.from_pandas(rows))
    yield report_time_ratio(
        "polars frame (its own memory is not traced)", cost, bincount_seconds, "`bincount`"
    )

    flags = rows.astype(bool)
    columns = {f"c{k}": np.roll(flags.t.to_numpy(), k) for k in range(200)}
    wide = pd.DataFrame({**columns, "r": flags.r}, copy=False)
    cost = measure_cost(lambda _: DilationModel.from_formula(" + ".join(columns) + " ~ r", wide, S))
    count_seconds = measure_seconds(
        lambda _: [np.count_nonzero(column) for column in columns.values()]
    )
    yield report_time_ratio(
        "200 boolean classifiers, counted only", cost, count_seconds, "`count_nonzero`", 2
    )


def time_parquet():
    """100 million rows of Parquet, in a new process"""
    readers = {
        "polars": "import polars; rows = polars.scan_parquet({!r})",
        "DuckDB": "import duckdb; rows = duckdb.read_parquet({!r})",
        "Dask": "import dask.dataframe; rows = dask.dataframe.read_parquet({!r})",
    }
    models = {
        "`t ~ r`": "'t ~ r'",
        "a condition, 10 groups, 1,000 clusters and weights": (
            "'I(score > 0.5) ~ r | site', cluster='village', weights='w'"
        ),
    }
    with tempfile.TemporaryDirectory() as directory:
        for part in range(100):
            rows, rng = generate_labelled_rows(10**6, part), np.random.default_rng([1, part])
            score, w = rng.random((2, len(rows)), np.float32)
            village = rng.integers(1000, size=len(rows))
            rows = rows.assign(
                score=(rows.r + 2 * score) / 3, w=w, village=village, site=village % 10
            )
            rows.to_parquet(f"{directory}/{part}.parquet")
        for engine, reader in readers.items():
            for name, arguments in models.items():
                code = reader.format(f"{directory}/*.parquet") + (
                    "\nfrom dilstat import DilationModel"
                    f"\nDilationModel.from_formula({arguments}, data=rows, s={S}).fit().to_frame()"
                )
                measurement = Measurement(
                    f"{engine}, {name}", measure_process(code, 1)
                ).with_memory_target(1000)
                if (engine, name) == ("polars", "`t ~ r`"):
                    measurement = measurement.with_headline(
                        "100 million rows of Parquet by polars, in a new process"
                    )
                yield measurement
