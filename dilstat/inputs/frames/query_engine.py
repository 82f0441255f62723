"""Engines that build narwhals queries, which polars, Arrow, DuckDB and Dask run themselves."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import pandas as pd
from narwhals import Series

from dilstat.inputs.expressions.values import (
    Condition,
    Engine,
    Labels,
    Numbers,
    Times,
    TimeZoneMarker,
    Value,
)
from dilstat.inputs.frames.columns import build_label_count_error, normalize_dtype
from dilstat.inputs.limits import MAX_LABELS, MAX_TOTALS, check_limit
from dilstat.inputs.text import is_blank

type LazyFrame = nw.LazyFrame[Any]
type Frame = nw.DataFrame[Any] | LazyFrame

ARROW_PARTITION_ROWS = 2**20
_DTYPES = {"bool": nw.Boolean(), "int64": nw.Int64(), "uint64": nw.UInt64()}
_DTYPES |= {"float32": nw.Float32(), "float64": nw.Float64()}


class GroupableColumn(NamedTuple):
    """A column's expression in a dtype that can be grouped by, and its categories if it has any."""

    expression: nw.Expr
    categories: list[object] | None = None
    is_ordered: bool = False


def create_engine(data: Any) -> QueryEngine | None:
    """Return the engine that queries `data`, or None if it is not a supported frame."""
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "schema"):
        return ArrowEngine(data)
    frame = nw.from_native(data, pass_through=True)
    return QueryEngine(frame) if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def run_query(query: Frame) -> nw.DataFrame[Any]:
    """Return the result of `query` as an eager frame. polars runs it in bounded memory."""
    options: dict[str, Any] = {"engine": "streaming"} if query.implementation.is_polars() else {}
    return query.lazy().collect(**options)


def fetch_as_pandas(query: Frame) -> pd.DataFrame:
    """Return the small result of `query` in pandas. Unlike ``to_pandas``, it needs no pyarrow."""
    if (result := run_query(query)).implementation.is_pandas():
        return pd.DataFrame(result.to_native()).reset_index(drop=True)
    return pd.DataFrame({x.name: _to_pandas_series(x) for x in result.iter_columns()})


def _to_pandas_series(column: Series[Any]) -> pd.Series:
    """Convert `column`. Integers with nulls become objects, as floats would lose long ids."""
    dtype, is_boolean = column.dtype, column.dtype == nw.Boolean
    if dtype.is_float() or ((dtype.is_integer() or is_boolean) and not column.null_count()):
        return pd.Series(column.to_numpy())
    return pd.Series(column.to_list(), dtype="boolean" if is_boolean else object)


class QueryEngine(Engine[nw.Expr]):
    """Evaluates expressions lazily, as narwhals expressions on `frame`."""

    def __init__(self, frame: Frame) -> None:
        self.frame: LazyFrame = frame.lazy()
        self.schema = self.frame.collect_schema()
        self._native = frame.to_native()
        self._is_dask = self.frame.implementation.is_dask()
        if self._is_dask and (casts := _find_dask_casts(self._native.dtypes)):
            self.frame = nw.from_native(self._native.astype(casts))
        self._loaded_columns: dict[str, Value] = {}

    def filter_rows(self, mask: nw.Expr) -> None:
        """Restrict all later queries to the rows of `mask`."""
        self.frame, self._loaded_columns = self.frame.filter(mask), {}

    def iter_partitions(self) -> Iterator[LazyFrame]:
        """Yield the frames that together hold the filtered rows."""
        yield self.frame

    def collect(self, build_query: Callable[[LazyFrame], LazyFrame]) -> pd.DataFrame:
        """Run a query with a small result on each partition, and concatenate the results."""
        results = [fetch_as_pandas(build_query(frame)) for frame in self.iter_partitions()]
        return pd.concat([x for x in results if len(x)] or results, ignore_index=True)

    def read_head(self, row_count: int) -> Frame:
        """Return the first `row_count` rows. They may include rows that the filter excludes."""
        if self._is_dask:  # narwhals' head() would compute every partition
            partition = self.frame.to_native().partitions[0]
            if len(partition) >= row_count:
                head: LazyFrame = nw.from_native(partition).head(row_count)
                return head
        return self.frame.head(row_count)

    def get_groupable_column(self, name: Any) -> GroupableColumn:
        dtype, column = self.schema[name], nw.col(name)
        if dtype.is_nested():
            raise TypeError(f"{name!r} must hold one plain value a row, but its type is {dtype}.")
        if dtype not in (nw.Categorical, nw.Enum):
            return GroupableColumn(column)
        if self._is_dask:
            return GroupableColumn(column, *_get_dask_categories(self._native[name]))
        categories: list[object] | None = None
        if isinstance(dtype, nw.Enum):
            categories = list(dtype.categories)
        # Each chunk may have its own category codes, so group by the text.
        return GroupableColumn(column.cast(nw.String), categories, categories is not None)

    def load_column(self, name: Any) -> Value:
        if name not in self._loaded_columns:
            self._loaded_columns[name] = self._convert_column(name)
        return self._loaded_columns[name]

    def _convert_column(self, name: Any) -> Value:
        """Return the column `name` as the `Value` for its dtype. Only labels need a query."""
        column, categories, is_ordered = self.get_groupable_column(name)
        dtype, missing, name = self.schema[name], column.is_null(), str(name).strip()
        if dtype == nw.Boolean:
            return Condition.from_mask(self.cast(column, "bool"), missing)
        if dtype.is_integer():
            is_unsigned = dtype == nw.UInt64
            return Numbers(column.fill_null(0), missing, True, is_unsigned=is_unsigned, name=name)
        if dtype.is_decimal():  # parsing its digits gives the nearest float64 in every library
            column = column.cast(nw.String).cast(nw.Float64)
        if dtype.is_numeric():
            bits = 32 if dtype == nw.Float32 else 64
            return Numbers(column.fill_null(math.nan), bits=bits, name=name)
        if dtype in (nw.Date, nw.Datetime, nw.Duration):
            values = column.cast(nw.Datetime) if dtype == nw.Date else column
            zone = getattr(dtype, "time_zone", None)
            if zone and self.frame.implementation.is_duckdb():  # it reports the session's zone
                zone = TimeZoneMarker.UNKNOWN
            return Times(values, missing, zone, is_duration=dtype == nw.Duration)
        keys = self._fetch_distinct_values(column, MAX_TOTALS)
        check_limit(len(keys), MAX_TOTALS, f"or more values of {name!r}", "Filter the frame first.")
        labels = [None if is_blank(key) else key for key in keys]
        return Labels(column, keys, labels, categories, is_ordered, name=name)

    def _fetch_distinct_values(self, vector: nw.Expr, limit: int) -> list[object]:
        """Return the distinct values, with None for null: at most `limit` + 1 a partition."""
        keys = self.collect(lambda frame: frame.select(key=vector).unique().head(limit + 1))["key"]
        return list(dict.fromkeys(None if pd.isna(x) else x for x in keys.astype(object).tolist()))

    def where(self, mask: nw.Expr, if_true: nw.Expr | float, if_false: nw.Expr | float) -> nw.Expr:
        return nw.when(mask).then(if_true).otherwise(if_false)

    def cast(self, vector: nw.Expr, dtype: str) -> nw.Expr:
        return (vector.fill_null(False) if dtype == "bool" else vector).cast(_DTYPES[dtype])

    def floor(self, vector: nw.Expr) -> nw.Expr:
        return vector.floor()

    def is_nan(self, vector: nw.Expr) -> nw.Expr:
        return vector.is_nan()

    def is_in(self, vector: nw.Expr, numbers: Sequence[float]) -> nw.Expr:
        return vector.is_in(numbers)

    def compute_maxima(self, *vectors: nw.Expr) -> list[float]:
        columns = {f"v{index}": vector for index, vector in enumerate(vectors)}
        maxima = self.collect(lambda frame: frame.select(**columns).select(nw.all().max()))
        return maxima.astype(float).max().tolist()

    def factorize(self, vector: nw.Expr, name: str) -> Labels[nw.Expr]:
        vector = (vector + 0.0).fill_nan(None)  # the addition turns -0.0 into 0.0
        if len(keys := self._fetch_distinct_values(vector, MAX_LABELS)) > MAX_LABELS:
            raise build_label_count_error(name)
        return Labels(vector, keys, keys)

    def mask_labels(self, column: Labels[nw.Expr], is_selected: Sequence[bool]) -> nw.Expr:
        if 2 * sum(is_selected) > len(is_selected):  # the complement gives a shorter query
            return ~self.mask_labels(column, [not flag for flag in is_selected])
        keys, is_null = list(compress(column.keys, is_selected)), column.values.is_null()
        values = [key for key in keys if key is not None]
        mask = self.cast(column.values.is_in(values), "bool") if values else is_null & ~is_null
        return mask | is_null if None in keys else mask

    def map_labels(self, column: Labels[nw.Expr], numbers: Sequence[float]) -> nw.Expr:
        mapping = dict(zip(column.keys, numbers, strict=True))
        null_value = mapping.pop(None, math.nan)
        if not mapping:
            return self.where(column.values.is_null(), null_value, math.nan)
        if not self._is_dask:
            return column.values.replace_strict(
                mapping, default=null_value, return_dtype=nw.Float64
            )
        # Dask's replace_strict first stores the numbers in the column's own dtype, which can fail.
        name = nw.generate_temporary_column_name(8, self.frame.collect_schema().names())
        native = self.frame.with_columns(column.values.alias(name)).to_native()
        map_partition = partial(_map_to_floats, mapping, null_value)
        mapped = native[name].map_partitions(map_partition, meta=(name, float))
        self.frame = nw.from_native(native.assign(**{name: mapped}))
        return nw.col(name)


def _map_to_floats(mapping: dict[object, float], null_value: float, column: pd.Series) -> pd.Series:
    """Return ``mapping[x]`` for each element of `column`, and `null_value` where it is missing."""
    return column.astype(object).map(mapping).astype(float).mask(column.isna(), null_value)


def _get_dask_categories(column: Any) -> tuple[list[object], bool]:
    """Return the categories of a categorical Dask Series, and whether they are ordered.

    If Dask does not know them, they are those of the partitions, in order of appearance.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.known:
        return column.cat.categories.tolist(), bool(column.dtype.ordered)
    categories = column.map_partitions(_list_categories, meta=(column.name, object)).compute()
    return categories.unique().tolist(), bool(normalize_dtype(column._meta).cat.ordered)


def _list_categories(partition: pd.Series) -> pd.Series:
    """Return the categories of one partition of a categorical column, as a Series of objects."""
    return normalize_dtype(partition).cat.categories.to_series().astype(object)


def _find_dask_casts(dtypes: pd.Series) -> dict[object, object]:
    """Return the dtype to cast to, for each column that hides NaN or cannot be matched to text."""
    casts = {}
    for name, dtype in dtypes.items():
        if dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):
            casts[name] = dtype.numpy_dtype
        elif isinstance(dtype, pd.ArrowDtype) and dtype.kind in "OU":
            value_type = getattr(dtype.pyarrow_dtype, "value_type", dtype.pyarrow_dtype)
            casts[name] = "string" if "string" in str(value_type) else pd.ArrowDtype(value_type)
    return casts


class ArrowEngine(QueryEngine):
    """Queries an Arrow table, dataset or stream in partitions of bounded size.

    Each query reads only the columns that have been referenced. `frame` holds just the schema.
    """

    def __init__(self, source: Any) -> None:
        import pyarrow as pa

        self._source = source
        self._referenced_columns: dict[str, None] = {}
        self._filter: nw.Expr | None = None
        if isinstance(source, pa.RecordBatchReader):  # it can be read only once, so spool it
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spool.close)
            with pa.ipc.new_stream(self._spool, source.schema) as writer:
                for batch in source:
                    writer.write_batch(batch)
        super().__init__(nw.from_native(_build_arrow_table([], source.schema)))

    def filter_rows(self, mask: nw.Expr) -> None:
        self._filter, self._loaded_columns = mask, {}

    def get_groupable_column(self, name: Any) -> GroupableColumn:
        import pyarrow as pa

        self._referenced_columns[name] = None
        if not pa.types.is_dictionary(dtype := self._native.schema.field(name).type):
            return super().get_groupable_column(name)
        chunks = (chunk for table in self._iter_tables([name]) for chunk in table[name].chunks)
        categories = dict.fromkeys(x for chunk in chunks for x in chunk.dictionary.to_pylist())
        values = nw.from_native(pa.chunked_array([], dtype.value_type), series_only=True)
        return GroupableColumn(nw.col(name).cast(values.dtype), list(categories), dtype.ordered)

    def iter_partitions(self) -> Iterator[LazyFrame]:
        for table in self._iter_tables(list(self._referenced_columns)):
            frame = nw.from_native(table.unify_dictionaries()).lazy()
            yield frame if self._filter is None else frame.filter(self._filter)

    def read_head(self, row_count: int) -> Frame:
        head: Frame = nw.from_native(next(self._iter_tables(self._source.schema.names, row_count)))
        return head.head(row_count)

    def _iter_tables(self, names: list[str], partition_size: int | None = None) -> Iterator[Any]:
        """Yield one or more Arrow tables of the columns `names`, of about `partition_size` rows."""
        import pyarrow as pa

        source, partition_size = self._source, partition_size or ARROW_PARTITION_ROWS
        if isinstance(source, pa.RecordBatchReader):
            self._spool.seek(0)
            batches = (batch.select(names) for batch in pa.ipc.open_stream(self._spool))
        elif isinstance(source, pa.Table):
            batches = source.select(names).to_batches(partition_size)
        else:
            batches = source.to_batches(columns=names)
        schema, buffer, row_count = pa.schema(map(source.schema.field, names)), list[object](), 0
        for batch in batches:
            if row_count >= partition_size:
                yield _build_arrow_table(buffer, schema)
                buffer, row_count = [], 0
            buffer.append(batch)
            row_count += len(batch)
        yield _build_arrow_table(buffer, schema)


def _build_arrow_table(batches: list[object], schema: Any) -> Any:
    """Return the Arrow table of `batches`, with view types cast: they have no filter kernels."""
    import pyarrow as pa

    casts = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = (field.with_type(casts.get(field.type, field.type)) for field in schema)
    return pa.Table.from_batches(batches, schema).cast(pa.schema(fields))
