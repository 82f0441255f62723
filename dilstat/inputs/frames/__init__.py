"""Readers that take the columns of a request from pandas, polars, Arrow, DuckDB, Dask or R."""
