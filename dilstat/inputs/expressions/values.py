"""The types of an evaluated expression, the engine interface, and the NumPy engine.

A vector has one element a row. Its type `V` is the engine's: a NumPy array or a narwhals
expression. Missing rows are tracked in separate masks, because the semantics of null differ
between libraries. A mask is a boolean vector, or None if it selects no row.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import Enum
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dilstat.inputs.frames.columns import (
    align_to_index,
    build_label_count_error,
    factorize_values,
    normalize_dtype,
)
from dilstat.inputs.limits import MAX_LABELS
from dilstat.inputs.text import is_blank
from dilstat.numerics.arrays import Array

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

type Vector = Array | nw.Expr
type Mask = Vector | None


class TimeZoneMarker(Enum):
    UNKNOWN = "unknown"  # the timestamps are instants, but the engine has discarded their zone


type TimeZone = tzinfo | str | TimeZoneMarker | None


def merge_masks(*masks: Mask) -> Mask:
    """Return the union of `masks`."""
    vectors = [mask for mask in masks if mask is not None]
    return reduce(operator.or_, vectors) if vectors else None


def subtract_mask(mask: Vector, excluded: Mask) -> Vector:
    """Return the rows that are in `mask` and not in `excluded`."""
    return mask if excluded is None else mask & ~excluded


@dataclass(frozen=True, eq=False, kw_only=True)
class Value:
    """A column, or the result of a subexpression.

    Attributes
    ----------
    name
        The column's name, if these are its own values and the label rule has yet to be applied.
    recoded
        The masks of the rows that `indeterminate` recodes as positive (True) or negative (False).
        They have no numeric value, and decide the result of the next comparison.
    """

    name: str | None = None
    recoded: Mapping[bool, Mask] = field(default_factory=dict)

    @property
    def display_name(self) -> str:
        return self.name or "the expression"


@dataclass(frozen=True, eq=False)
class Condition[V = Any](Value):
    """Three-valued booleans, as in R and SQL: a row that is in neither mask is missing."""

    is_true: V
    is_false: V

    @staticmethod
    def from_mask(is_true: Vector, missing: Mask) -> Condition:
        return Condition(subtract_mask(is_true, missing), subtract_mask(~is_true, missing))

    def __invert__(self) -> Condition[V]:
        return Condition(self.is_false, self.is_true)

    def __and__(self, other: Condition) -> Condition:
        return Condition(self.is_true & other.is_true, self.is_false | other.is_false)

    def __or__(self, other: Condition) -> Condition:
        return ~(~self & ~other)

    def __xor__(self, other: Condition) -> Condition:
        differ = (self.is_true & other.is_false) | (self.is_false & other.is_true)
        return Condition(differ, (self.is_true & other.is_true) | (self.is_false & other.is_false))


@dataclass(frozen=True, eq=False)
class Numbers[V = Any](Value):
    """Numbers. A row is missing if it is in `missing` or its value is NaN."""

    values: V
    missing: Mask = None
    is_integer: bool = False
    bits: int = 64  # the floating-point width of the least precise source column
    is_unsigned: bool = False  # uint64, which may overflow int64


@dataclass(frozen=True, eq=False)
class Labels[V = Any](Value):
    """A dictionary-encoded column, so that Python interprets each distinct value only once."""

    values: V  # may hold nulls
    keys: Sequence[object]  # the distinct elements of `values`
    labels: Sequence[object]  # the label of each key, or None if it is missing
    categories: Sequence[object] | None = None
    is_ordered: bool = False


@dataclass(frozen=True, eq=False)
class Times[V = Any](Value):
    """Datetimes or durations, as a pandas Series or a narwhals expression."""

    values: V
    missing: Mask
    zone: TimeZone = None
    is_duration: bool = False


class Engine[V: Vector = Any](ABC):
    """The operations on vectors of type `V` that Python's operators do not provide."""

    @abstractmethod
    def load_column(self, name: Hashable) -> Value: ...

    @abstractmethod
    def where(self, mask: V, if_true: V | float, if_false: V | float) -> V: ...

    @abstractmethod
    def cast(self, vector: V, dtype: str) -> V:
        """Cast to "int64", "uint64", "float32", "float64", or "bool" with null as False."""

    @abstractmethod
    def floor(self, vector: V) -> V: ...

    @abstractmethod
    def is_nan(self, vector: V) -> V: ...

    @abstractmethod
    def is_in(self, vector: V, numbers: Sequence[float]) -> V: ...

    @abstractmethod
    def compute_maxima(self, *vectors: V) -> list[float]:
        """Return the maximum of each vector."""

    @abstractmethod
    def factorize(self, vector: V, name: str) -> Labels[V]:
        """Return floats as labels. Raise if column `name` has over `MAX_LABELS` distinct values."""

    @abstractmethod
    def mask_labels(self, column: Labels[V], is_selected: Sequence[bool]) -> V:
        """Return the mask of the rows whose label is selected. There is one flag for each label."""

    @abstractmethod
    def map_labels(self, column: Labels[V], numbers: Sequence[float]) -> V:
        """Return a float vector in which ``numbers[i]`` replaces ``column.labels[i]``."""

    def wrap_times(self, vector: V, missing: Mask, zone: TimeZone, *, is_duration: bool) -> Value:
        """Return the `Value` of a vector that results from datetime arithmetic."""
        return Times(vector, missing, zone, is_duration)

    def get_missing_mask(self, value: Value) -> Mask:
        """Return the mask of the rows in which `value` is missing."""
        if isinstance(value, Numbers) and not value.is_integer:
            return merge_masks(value.missing, self.is_nan(value.values))
        if isinstance(value, Numbers | Times):
            return value.missing
        if isinstance(value, Labels):
            return self.mask_labels(value, [label is None for label in value.labels])
        assert isinstance(value, Condition)
        missing: Vector = ~(value.is_true | value.is_false)
        return missing


class ArrayEngine(Engine[Array]):
    """Evaluates expressions eagerly, on the NumPy arrays of pandas columns."""

    def __init__(self, get_column: Callable[[Any], pd.Series], index: pd.Index) -> None:
        """`get_column` maps a column name to a Series with the given `index`."""
        self.get_column, self.index = get_column, index

    def load_column(self, name: Hashable) -> Value:
        return self.to_value(self.get_column(name), str(name).strip())

    def to_value(self, values: object, name: str | None, missing: Any = None) -> Value:
        """Convert an array-like of any dtype, and treat the rows in `missing` as missing too."""
        column = normalize_dtype(align_to_index(values, self.index))
        if column.dtype == object and pd.api.types.infer_dtype(column) == "boolean":
            column = column.astype("boolean")
        dtype: Any = column.dtype
        if dtype.kind == "f":
            floats = column.to_numpy() if missing is None else np.where(missing, np.nan, column)
            return Numbers(floats, bits=8 * min(dtype.itemsize, 8), name=name)
        if dtype.kind in "biumM" and column.hasnans:
            missing = merge_masks(column.isna().to_numpy(), missing)
        if dtype.kind in "mM":
            if str(dtype).startswith("date32"):
                column = column.astype("datetime64[us]")
            zone = getattr(getattr(column, "dt", None), "tz", None)
            return Times(column, missing, zone, is_duration=dtype.kind == "m")
        if dtype.kind in "biu":
            dtype = getattr(dtype, "numpy_dtype", dtype)
            array = column.to_numpy(dtype, na_value=dtype.type(0))
            if dtype.kind == "b":
                return Condition.from_mask(array, missing)
            return Numbers(array, missing, True, is_unsigned=dtype == np.uint64, name=name)
        codes, uniques = factorize_values(
            column if missing is None else column.mask(missing), str(name)
        )
        labels = [None if is_blank(label) else label for label in uniques.tolist()]
        if codes.min() < 0:
            labels.append(None)  # the code -1 indexes the last label
        categories = dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else None
        is_ordered = categories is not None and bool(dtype.ordered)
        return Labels(codes, range(len(labels)), labels, categories, is_ordered, name=name)

    def to_series(self, value: Value) -> pd.Series:
        """Return `value` as a Series, with NA in its missing rows."""
        if isinstance(value, Condition):
            return mask_series(value.is_true, self.get_missing_mask(value))
        if isinstance(value, Labels):
            return decode_labels(value, value.values)
        assert isinstance(value, Numbers | Times)
        return mask_series(value.values, value.missing)

    def to_call_argument(self, value: Value) -> pd.Series:
        """Return `value` as a Series for user code: a missing boolean is False, a number NaN."""
        if isinstance(value, Condition):
            return pd.Series(value.is_true, self.index, copy=False)
        column = self.to_series(value).set_axis(self.index)
        return column.astype(float) if isinstance(value, Numbers) and column.hasnans else column

    def where(self, mask: Array, if_true: Any, if_false: Any) -> Any:
        if isinstance(if_false, pd.Series):  # the values of `Times`
            return if_false.mask(mask, if_true)
        return np.where(mask, if_true, if_false)

    def cast(self, vector: Array | pd.Series, dtype: str) -> Array:
        if isinstance(vector, pd.Series):
            return vector.to_numpy(dtype, na_value=False)
        return np.asarray(vector, dtype)

    def floor(self, vector: Array) -> Array:
        return np.asarray(np.floor(vector))

    def is_nan(self, vector: Array) -> Array:
        return np.asarray(np.isnan(vector))

    def is_in(self, vector: Array, numbers: Sequence[float]) -> Array:
        return np.asarray(pd.Series(vector, copy=False).isin(numbers))

    def compute_maxima(self, *vectors: Array) -> list[float]:
        return [float(vector.max()) for vector in vectors]

    def factorize(self, vector: Array, name: str) -> Labels[Array]:
        codes, numbers = pd.factorize(vector, use_na_sentinel=False)
        if len(numbers) > MAX_LABELS:
            raise build_label_count_error(name)
        return Labels(codes, range(len(numbers)), [None if x != x else x for x in numbers.tolist()])

    def mask_labels(self, column: Labels[Array], is_selected: Sequence[bool]) -> Array:
        return np.array(is_selected, bool)[column.values]

    def map_labels(self, column: Labels[Array], numbers: Sequence[float]) -> Array:
        return np.array(numbers, float)[column.values]

    def wrap_times(
        self, vector: Array, missing: Mask, zone: TimeZone, *, is_duration: bool
    ) -> Value:
        return self.to_value(vector, None, missing)  # the dtype of the Series is authoritative


def decode_labels(column: Labels, indices: Array) -> pd.Series:
    """Return the Series of ``column.labels[indices]``, categorical if `column` has categories."""
    labels: pd.Series = pd.Series(list(column.labels), dtype=object)
    if column.categories is not None:
        categories = dict.fromkeys([*column.categories, *labels.dropna()])
        code_by_label = {category: code for code, category in enumerate(categories)}
        codes = np.array([code_by_label.get(label, -1) for label in column.labels])[indices]
        dtype = pd.CategoricalDtype(pd.Index(list(categories), dtype=object), column.is_ordered)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
    if pd.api.types.infer_dtype(labels) == "boolean":
        labels = labels.astype("boolean")
    return pd.Series(labels.array.take(indices), dtype=labels.dtype)


def mask_series(values: Array | pd.Series, missing: Mask | pd.Series) -> pd.Series:
    """Return `values` as a Series with NA in the rows of `missing`."""
    column = pd.Series(values, copy=False)
    if missing is None or not (mask := np.asarray(missing, bool)).any():
        return column
    if column.dtype.kind in "biu":  # a float cannot represent every 64-bit integer
        column = column.convert_dtypes()
    return column.mask(mask)
