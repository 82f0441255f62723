"""Arithmetic and comparisons on numbers and datetimes, with identical results in every engine."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.expressions.values import (
    Condition,
    Engine,
    Numbers,
    Times,
    TimeZoneMarker,
    Value,
    merge_masks,
)
from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    parse_number,
    parse_timestamp,
    to_canonical_key,
    to_key,
)

type BinaryOperator = Callable[[Any, Any], Any]
type NumericOperand = Numbers | float

COMPARISONS: dict[str, BinaryOperator] = {"==": operator.eq, "!=": operator.ne, "<": operator.lt}
COMPARISONS |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
ARITHMETIC: dict[str, BinaryOperator] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ARITHMETIC |= {"/": operator.truediv, "//": operator.floordiv, "%": operator.mod}
ARITHMETIC |= {"**": operator.pow}


def coerce_number(constant: object) -> float:
    """Return the number that `constant` denotes, with 1 and 0 for labels such as "pos" and "neg".

    An integer is returned as an int, so that 64-bit identifiers compare exactly.
    """
    number = (
        parse_number(constant) if isinstance(constant, Real | Decimal | str | np.bool_) else None
    )
    if number is None and to_canonical_key(to_key(constant)) in BINARY_KEYS:
        return int(to_canonical_key(to_key(constant)))
    if number is None or number != number:
        raise ValueError(f"it needs a number where it has {constant!r}.")
    return number if abs(number) < 2**64 else float(number)


def apply_arithmetic(
    engine: Engine, symbol: str, left: NumericOperand, right: NumericOperand
) -> Numbers:
    """Return ``left <symbol> right``: in int64 for +, -, // and % of integers, or else in float64.

    // and % are missing in the rows where the divisor is zero.
    """
    columns = [operand for operand in (left, right) if isinstance(operand, Numbers)]
    missing = merge_masks(*(column.missing for column in columns))
    is_floor_division = symbol in ("//", "%")
    if (is_floor_division or symbol == "/") and right == 0:
        raise ValueError("it divides by zero.")
    if is_floor_division and columns[0].is_unsigned and isinstance(right, int) and right > 0:
        values = ARITHMETIC[symbol](columns[0].values, right)
        return Numbers(values, missing, is_integer=True, is_unsigned=symbol == "//")
    is_integer = symbol in ("+", "-", "//", "%") and _are_integers(left, right)
    is_integer &= not any(column.is_unsigned for column in columns)
    a, b = (_cast_operand(engine, x, "int64" if is_integer else "float64") for x in (left, right))
    if is_floor_division and isinstance(right, Numbers):
        missing, b = merge_masks(missing, b == 0), engine.where(b == 0, 1 if is_integer else 1.0, b)
    if not is_floor_division:
        values = ARITHMETIC[symbol](a, b)
    elif is_integer:
        remainder = (a % b + b) % b  # has the sign of the divisor, unlike SQL's a % b
        values = remainder if symbol == "%" else (a - remainder) // b
    else:
        quotient = engine.floor(a / b)
        values = a - b * quotient if symbol == "%" else quotient
    if symbol == "**":  # NaN ** 0 is 1
        missing = merge_masks(missing, *(engine.get_missing_mask(column) for column in columns))
    return Numbers(values, missing, is_integer, min(column.bits for column in columns))


def compute_absolute_value(engine: Engine, numbers: Numbers) -> Numbers:
    values = engine.cast(numbers.values, "int64" if numbers.is_integer else "float64")
    return replace(numbers, values=engine.where(values < 0, 0 - values, values))


def fill_numbers(engine: Engine, numbers: Numbers, filler: NumericOperand) -> Numbers:
    """Return `numbers` with `filler` in its missing rows."""
    if (is_filled := engine.get_missing_mask(numbers)) is None:
        return numbers
    is_integer = _are_integers(numbers, filler)
    dtype = "int64" if is_integer else "float64"
    values = engine.where(is_filled, *(_cast_operand(engine, x, dtype) for x in (filler, numbers)))
    missing, bits = None, numbers.bits
    if isinstance(filler, Numbers):
        missing = None if filler.missing is None else is_filled & filler.missing
        bits = min(bits, filler.bits)
    return Numbers(values, missing, is_integer, bits, name=numbers.name, recoded=numbers.recoded)


def compare_numbers(engine: Engine, symbol: str, left: Numbers, right: NumericOperand) -> Condition:
    """Return ``left <symbol> right`` in the lower precision, so that a float32 0.7 equals 0.7."""
    columns = [operand for operand in (left, right) if isinstance(operand, Numbers)]
    if _are_integers(left, right):
        a, b = left.values, right.values if isinstance(right, Numbers) else right
    else:
        dtype = f"float{min(column.bits for column in columns)}"
        a, b = _cast_operand(engine, left, dtype), _cast_operand(engine, right, dtype)
    missing = merge_masks(*(engine.get_missing_mask(column) for column in columns))
    return Condition.from_mask(COMPARISONS[symbol](a, b), missing)


def match_numbers(engine: Engine, numbers: Numbers, constants: list[object]) -> Condition:
    """Return ``numbers in constants``, compared in the dtype of `numbers`."""
    choices = list(map(coerce_number, constants))
    if numbers.is_integer:
        dtype = "uint64" if numbers.is_unsigned else "int64"
        limits = np.iinfo(dtype)
        choices = [x for x in choices if isinstance(x, int) and limits.min <= x <= limits.max]
        values = engine.cast(numbers.values, dtype)
    else:
        dtype = f"float{numbers.bits}"
        values = engine.cast(numbers.values, dtype) + 0.0  # Arrow distinguishes -0.0 from 0.0
    choices = [_cast_operand(engine, choice, dtype) for choice in choices]
    is_match = engine.is_in(values, choices) if choices else values != values
    return Condition.from_mask(is_match, engine.get_missing_mask(numbers))


def compare_times(engine: Engine, symbol: str, left: object, right: object) -> Condition:
    """Return the comparison ``left <symbol> right``, where at least one operand is `Times`."""
    columns = [operand for operand in (left, right) if isinstance(operand, Times)]
    a, b = (_coerce_time(operand, columns[0]) for operand in (left, right))
    missing = merge_masks(*(column.missing for column in columns))
    return Condition.from_mask(engine.cast(COMPARISONS[symbol](a, b), "bool"), missing)


def apply_time_arithmetic(engine: Engine, symbol: str, left: object, right: object) -> Value:
    """Return ``left <symbol> right``, where at least one operand is `Times`."""
    columns = [operand for operand in (left, right) if isinstance(operand, Times)]
    a, b = (_coerce_time(operand, columns[0], allow_scalar=True) for operand in (left, right))
    missing = merge_masks(*(column.missing for column in columns))
    zone = next((column.zone for column in columns if column.zone), None)
    is_duration = sum(not column.is_duration for column in columns) != 1
    return engine.wrap_times(ARITHMETIC[symbol](a, b), missing, zone, is_duration=is_duration)


def fill_times(engine: Engine, times: Value, filler: object) -> Times:
    """Return `times` with `filler` in its missing rows."""
    if not isinstance(times, Times):
        raise ValueError("fillna() can put dates only into a date column.")
    if times.missing is None:
        return times
    values = engine.where(times.missing, _coerce_time(filler, times), times.values)
    unfilled = filler.missing if isinstance(filler, Times) else None
    missing = None if unfilled is None else unfilled & times.missing
    return replace(times, values=values, missing=missing)


def _coerce_time(operand: object, column: Times, *, allow_scalar: bool = False) -> object:
    """Return `operand` as a vector, a timedelta, or a datetime in the time zone of `column`.

    With `allow_scalar`, any other constant, such as a multiplier, is returned unchanged.
    """
    if isinstance(operand, Times):
        has_duration = operand.is_duration or column.is_duration
        if not has_duration and (operand.zone is None) != (column.zone is None):
            raise ValueError("only one operand has a time zone. Give both a zone, or neither.")
        return operand.values
    if isinstance(operand, timedelta | np.timedelta64) or (
        isinstance(operand, str) and column.is_duration
    ):
        return pd.Timedelta(operand).to_pytimedelta()
    # A string is an unambiguous date if it starts with the year or names the month.
    if isinstance(operand, str) and re.match(r"\d{4}|.*[A-Za-z]{3}", operand):
        operand = pd.Timestamp(operand)
    if not isinstance(operand, Value) and (time := parse_timestamp(operand)) is not None:
        if column.zone is TimeZoneMarker.UNKNOWN and not time.tz:
            raise ValueError(
                "DuckDB does not store a column's time zone, so the time needs its offset from "
                f"UTC: write '{time.isoformat()}<offset>', with an offset such as +09:00 or Z."
            )
        zone = "UTC" if column.zone is TimeZoneMarker.UNKNOWN else column.zone
        if time.tz and zone is None:
            raise ValueError(f"{time} has a time zone, but its column has none. Remove the zone.")
        return (time.tz_convert(zone) if time.tz else time.tz_localize(zone)).to_pydatetime()
    if allow_scalar and not isinstance(operand, Value):
        return operand
    description = "a column of another type" if isinstance(operand, Value) else repr(operand)
    raise ValueError(
        f"a date cannot be combined with {description}: expected a date, or an ISO 8601 string "
        "such as '2021-03-01'."
    )


def _are_integers(*operands: NumericOperand) -> bool:
    """Return whether every column and constant has an integer type."""
    return all(x.is_integer if isinstance(x, Numbers) else isinstance(x, int) for x in operands)


def _cast_operand(engine: Engine, operand: NumericOperand, dtype: str) -> Any:
    """Return a column's vector cast to `dtype`, or a constant rounded to that dtype."""
    if isinstance(operand, Numbers):
        return engine.cast(operand.values, dtype)
    return np.dtype(dtype).type(operand).item()
