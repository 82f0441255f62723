"""Helpers that build a model and return its counted tables, and a converter for each engine."""

import dask.dataframe as dd
import duckdb
import polars as pl
import pyarrow as pa

from dilstat.models.dilation import DilationModel

S = (0.9, 0.9)
ENGINES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "duckdb": duckdb.from_df,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}


def tabulate_formula(formula, data, **options):
    return DilationModel.from_formula(formula, data, S, eval_env=1, **options)._keyed_tables.tables


def tabulate_columns(data, **options):
    return DilationModel(data, S, **options)._keyed_tables.tables[()]


def count_columns(data, **options):
    return tabulate_columns(data, **options).sample.counts
