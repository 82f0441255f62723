"""Conversion of one pandas column to a compact array: test states, key codes or numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from dilstat.inputs.labels.column import NotBinaryError, format_score_advice
from dilstat.inputs.labels.order import format_ordering_code
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import (
    INDETERMINATE_WORDS,
    IndeterminateAction,
    LabelEncoding,
    parse_number,
    to_key,
)
from dilstat.inputs.limits import MAX_LABELS
from dilstat.inputs.text import format_values, is_blank, normalize_value
from dilstat.messages.errors import warn_user
from dilstat.messages.language import (
    PLACEHOLDER,
    choose_by_language,
    format_arguments,
    format_column_selection,
)
from dilstat.numerics.arrays import Array
from dilstat.tables.axes import MAX_COUNT, State
from dilstat.tables.count_table import CHUNK_SIZE, iter_chunks

MAX_UNSCALED_WEIGHT = 1e30  # weights between its reciprocal and it need no scaling
_CENSORED_NUMBER = re.compile(r"[<>≤≥]=? *-?[\d.]+")
_THOUSANDS_SEPARATED = re.compile(r"-?\d{1,3}(,\d{3})+\.\d*|-?\d{1,3}(,\d{3}){2,}")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class RecodedScore(NamedTuple):
    """A score that was computed from columns with indeterminate labels."""

    column: pd.Series
    states: pd.Series  # the State that such a label gives each row, or else 0


@dataclass(frozen=True)
class StateColumn:
    """The result of a binary test in every row."""

    name: str
    states: Array  # shape (rows,), uint8 values of State
    binary: bool  # whether every state is NEGATIVE or POSITIVE
    reading: LabelEncoding


def take_by_code(table: Array, codes: Array) -> Array:
    """Return ``table[codes]``, in chunks, so that `codes` is never copied whole to int64."""
    result = np.empty(len(codes), table.dtype)
    for chunk in iter_chunks(len(codes)):
        result[chunk] = table.take(codes[chunk])
    return result


def _count_by_code(codes: Array, code_count: int, weights: Array | None) -> Array:
    """Return ``np.bincount``, in chunks, so that `codes` is never copied whole to int64."""
    totals = np.zeros(code_count)
    for chunk in iter_chunks(len(codes), max(CHUNK_SIZE, 4 * code_count)):
        totals += np.bincount(codes[chunk], None if weights is None else weights[chunk], code_count)
    return totals


def read_states(
    column: pd.Series, name: str, rule: LabelRule, counts: Array | None, *, is_computed: bool
) -> StateColumn:
    """Return the `State` of each row of a test's column, as `rule` classifies its labels.

    `counts` holds the frequency of each row, or is None if all are 1. `computed` says that the
    column is the result of an expression.
    """
    codes, labels = _encode_labels(normalize_dtype(column), name)
    is_boolean = pd.api.types.is_bool_dtype(column.dtype)
    if is_boolean and len(labels) == 2:
        frequencies = np.ones(2)  # both labels are always valid, so skip a pass over the rows
    elif len(labels) == 2 and counts is None:
        nonzero_count = np.count_nonzero(codes)
        frequencies = np.array([len(codes) - nonzero_count, nonzero_count])
    else:
        frequencies = _count_by_code(codes, len(labels), counts)
    is_condition = is_computed and (is_boolean or IndeterminateAction.drop in labels)
    reading = rule.read(name, labels, frequencies.tolist(), is_condition=is_condition)
    state_by_code = np.array(reading.states, np.uint8)
    rule.check_missing(name, frequencies[state_by_code == State.MISSING].sum())
    states = codes if reading.states == (0, 1) else take_by_code(state_by_code, codes)
    is_binary = counts is None and bool((state_by_code[frequencies > 0] <= State.POSITIVE).all())
    return StateColumn(name, states, is_binary, reading)


def _encode_labels(column: pd.Series, name: str) -> tuple[Array, list[object]]:
    """Return small-integer codes and the labels that they index. A label may be unused or None."""
    dtype = column.dtype
    if dtype == np.bool_:
        return column.to_numpy().view(np.uint8), [False, True]
    if isinstance(array := column.array, pd.Categorical):
        if len(array.categories) <= MAX_LABELS:
            return array.codes + 1, [None, *array.categories]
    elif pd.api.types.is_bool_dtype(dtype):
        flags = column.to_numpy(dtype=bool, na_value=False).astype(np.uint8)
        return flags + column.isna().to_numpy().view(np.uint8) * 2, [False, True, None]

    is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
    values = column.to_numpy() if isinstance(dtype, np.dtype) else array
    code_by_label: dict[object, int] = {0: 0, 1: 1} if is_numeric else {}
    codes: Array = np.empty(len(values), np.uint8)
    for chunk in iter_chunks(len(values)):
        if is_numeric and _is_zero_or_one(np.asarray(values[chunk])):
            codes[chunk] = values[chunk]
            continue
        if dtype.kind == "f" and is_numeric:
            is_one, is_missing = values[chunk] == 1, np.isnan(values[chunk])
            if np.array_equal(is_one | is_missing, values[chunk] != 0):
                codes[chunk] = is_one
                codes[chunk][is_missing] = code_by_label.setdefault(None, len(code_by_label))
                continue
        chunk_codes, labels = factorize_values(values[chunk], name)
        # A missing value has the chunk code -1, which indexes the trailing None.
        mapping = [code_by_label.setdefault(x, len(code_by_label)) for x in [*labels, None]]
        if len(code_by_label) > MAX_LABELS + 1:
            raise build_label_count_error(name)
        if len(code_by_label) > 256:
            codes = codes.astype(np.uint16, copy=False)
        codes[chunk] = np.array(mapping, codes.dtype).take(chunk_codes)
    return codes, list(code_by_label)


def _is_zero_or_one(numbers: Array) -> bool:
    """Return whether every element of a numeric array is 0 or 1."""
    if numbers.dtype.kind == "f":
        return np.array_equal(numbers == 1, numbers != 0)
    return bool(np.bitwise_or.reduce(numbers) in (0, 1))


def build_label_count_error(name: str) -> ValueError:
    """Return the error for a test whose column `name` has over `MAX_LABELS` distinct values."""
    return NotBinaryError(
        f"{name!r} has over {MAX_LABELS:,} distinct values. {format_score_advice(name)}"
    )


def factorize_values(values: Any, name: str, *, sort: bool = False) -> tuple[Array, Any]:
    """Return ``pandas.factorize(values)``. Raise TypeError if column `name` holds nested values."""
    try:
        return pd.factorize(values, sort=sort)
    except (TypeError, NotImplementedError) as error:
        # Stata's missing values are unhashable.
        if values.dtype == object and any(is_blank(x) and x is not None for x in values):
            hashable = np.array([None if is_blank(x) else x for x in values], object)
            return factorize_values(hashable, name, sort=sort)
        raise TypeError(f"{name!r} must hold one plain value a row: {error}.") from error


def read_keys(column: pd.Series, name: str, *, sort: bool = False) -> tuple[Array, Any]:
    """Return the codes (-1 if missing) and distinct labels of a group, stratum or cluster column.

    Labels that are equal once outer spaces are stripped share a code.
    """
    column = normalize_dtype(column)
    codes, labels = factorize_values(column, name, sort=sort)
    if labels.dtype.kind in "biufmM":
        return codes, labels
    values = ["" if is_blank(label) else normalize_value(label) for label in labels.tolist()]
    # Next to text, numbers become text: a CSV parser may read the same identifier as 7 and "7".
    if has_text := any(isinstance(value, str) and value for value in values):
        values = list(map(str, values))
    keys = np.array([None if value == "" else value for value in values], object)
    sort_as_text = has_text and sort and not isinstance(column.dtype, pd.CategoricalDtype)
    merged_codes, labels = pd.factorize(keys, sort=sort_as_text)
    if has_text:
        _warn_if_labels_differ_by_case(name, labels)
    return np.append(merged_codes, -1)[codes], labels


def _warn_if_labels_differ_by_case(name: str, labels: Array) -> None:
    """Warn once, and merge nothing: case may be a typo (North, north) or meaningful (Aa, aa)."""
    first_spellings: dict[str, str] = {}
    for label in labels:
        if (other := first_spellings.setdefault(label.casefold(), label)) != label:
            warn_user(
                f"{name!r} holds labels that differ only in case, such as "
                f"{format_values([other, label])}. They are kept apart; if they are the same, "
                f"apply {choose_by_language('.str.lower()', r='tolower()')} to the column."
            )
            return


def normalize_dtype(column: pd.Series) -> pd.Series:
    """Return a sparse, Arrow dictionary, string view or nullable float column in a standard dtype.

    In the result NaN is missing, and an Arrow dictionary is a pandas categorical.
    """
    dtype: Any = column.dtype
    if isinstance(column.array, pd.arrays.SparseArray):
        return pd.Series(column.array.to_dense(), column.index)
    if isinstance(column.array, pd.arrays.ArrowExtensionArray) and isinstance(dtype, pd.ArrowDtype):
        array = column.array.__arrow_array__()
        if hasattr(dtype.pyarrow_dtype, "ordered"):
            return pd.Series(array.to_pandas().array, column.index)
        if dtype.name == "string_view[pyarrow]":  # Arrow has no filter kernel for it
            return pd.Series(array.cast("large_string"), column.index, "str")
    if dtype.kind == "f" and not isinstance(dtype, np.dtype):
        return pd.Series(column.to_numpy(dtype.numpy_dtype, na_value=np.nan), column.index)
    return column


def align_to_index(values: Any, index: pd.Index) -> pd.Series:
    """Return any array-like as a Series on `index`: a Series by its labels, others by position."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        if values.index.equals(index):
            return values
        if not (values.index.is_unique and index.is_unique and index.isin(values.index).all()):
            raise ValueError(
                f"The index of the Series {values.name!r} does not match the other rows' index. "
                "Give them the same index, or pass .to_numpy() to pair rows by position."
            )
        return values.reindex(index)
    values = _to_array(values)
    shape = (len(values),) if isinstance(values, list) else values.shape
    if shape == (len(index), 1):
        return pd.Series(np.asarray(values)[:, 0], index)
    if shape != (len(index),):
        remedy = (
            " If the columns are class probabilities, select the positive class's: "
            "values[:, <its index>]. If each is a score, pass ROCModel pandas.DataFrame(values)."
        )
        raise ValueError(
            f"Expected a column's name or one value for each of {len(index):,} rows; got "
            f"values of shape {shape}.{remedy if len(shape) == 2 else ''}"
        )
    return pd.Series(values, index=index, copy=False)


def _to_array(values: Any) -> list[object] | pd.Index | ExtensionArray | Array:
    """Return an array-like of any library in a type that pandas reads, keeping its categories."""
    if isinstance(values, list) and values and getattr(values[0], "ndim", None) == 0:
        return [np.asarray(value)[()] for value in values]  # scalar tensors
    if type(getattr(values, "dtype", None)).__name__ == "Enum":  # a polars Series
        return pd.Categorical(values.to_list(), list(values.dtype.categories), ordered=True)
    if hasattr(getattr(values, "type", None), "ordered"):  # an Arrow dictionary array
        return pd.Categorical(values.to_pandas())
    if isinstance(values, list) and not any(map(pd.api.types.is_list_like, values[:1])):
        return values  # NumPy would convert a mix of numbers and text to text
    return values if isinstance(values, pd.Index | ExtensionArray) else np.asanyarray(values)


def read_numbers(column: pd.Series, name: str) -> Array:
    """Return the column as floats, with NaN where it is missing. A float32 column stays float32."""
    column = normalize_dtype(column)
    if column.dtype.kind == "f":
        return np.asarray(column)
    if column.dtype.kind in "biu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    codes, labels = factorize_values(column, name)
    numbers = [np.nan if is_blank(label) else parse_number(label) for label in labels]
    if None in numbers:
        raise build_non_numeric_error(name, [labels[numbers.index(None)]])
    return np.array([*numbers, np.nan], float)[codes]


def build_non_numeric_error(
    name: str, labels: Sequence[object], *, is_test: bool = False, is_mostly_numeric: bool = True
) -> ValueError:
    """Return the error for the non-numeric `labels` of column `name`, with the likeliest remedy."""
    labels = sorted(map(normalize_value, labels), key=str)
    texts, remedy = list(map(str, labels)), "Correct it."
    words = [text for text in texts if to_key(text) not in INDETERMINATE_WORDS]
    # A censored value, such as "<0.5", is an indeterminate result and not a grade.
    grade_count = sum(not _CENSORED_NUMBER.fullmatch(word) for word in words)
    if any(map(_THOUSANDS_SEPARATED.fullmatch, texts)):
        remedy = choose_by_language(
            "Read its file with thousands=','.", r="Remove the thousands' commas."
        )
    elif any(map(_DECIMAL_COMMA.fullmatch, texts)):
        comma, thousands = (
            choose_by_language("decimal=','", r="dec=','"),
            choose_by_language("thousands=','", r="gsub()"),
        )
        remedy = (
            f"If its file has decimal commas, read it with {comma}. If they separate thousands, "
            f"remove them with {thousands}."
        )
    elif any(text.endswith("%") and parse_number(text[:-1]) is not None for text in texts):
        column = format_column_selection(name)
        code = choose_by_language(f"{column}.str.rstrip('%')", r=f"sub('%', '', {column})")
        remedy = f"Remove the percent sign with {code}."
    elif is_test and not is_mostly_numeric and grade_count > 1:
        remedy = (
            f"If these are grades, give their order with {format_ordering_code(name)}, and use "
            "levels as thresholds. If they are measurements, convert them to numbers."
        )
    elif is_test:
        actions = {label: PLACEHOLDER if str(label) in words else "drop" for label in labels[:4]}
        remedy = (
            f"Correct the data, or pass {format_arguments(indeterminate=actions)}, where a value "
            "is 'negative', 'positive', or 'drop' for no result."
        )
    return ValueError(f"{name!r} must hold numbers, but holds {format_values(labels)}. {remedy}")


def compute_weight_scale(max_weight: float) -> float:
    """Return a power of two that keeps sums of the weights' powers finite and nonzero, or 1."""
    if not max_weight > 0 or 1 / MAX_UNSCALED_WEIGHT < max_weight < MAX_UNSCALED_WEIGHT:
        return 1.0
    return 2.0 ** min(-round(math.log2(max_weight)), 1000)


def read_weights(column: pd.Series, name: str, *, is_frequency: bool) -> Array:
    """Return validated sampling weights, or frequencies if `is_frequency`. Missing ones are NaN."""
    weights = read_numbers(column, name).astype(float, copy=False)
    is_invalid = (weights < 0) | np.isinf(weights)
    if is_frequency:
        is_invalid |= (weights > np.floor(weights)) | (weights > MAX_COUNT)
    if not is_invalid.any():
        return weights
    value = normalize_value(weights[is_invalid.argmax()])
    if is_frequency:
        raise ValueError(
            f"freq_weights must be whole numbers from 0 to {MAX_COUNT:.0e}, but {name!r} holds "
            f"{value}. Sampling weights go in weights=."
        )
    raise ValueError(f"weights must be finite and not negative, but {name!r} holds {value}.")
