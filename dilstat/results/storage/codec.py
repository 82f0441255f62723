"""Conversion between objects and JSON: the building blocks of `schemas`."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from dilstat.numerics.arrays import Array

VERSION = 4
type Json = Any  # nested dicts and lists, whose structure only a schema knows
type State = dict[str, Json]

_REQUIRED = object()  # the default of a field that every format has
_MIN_PACKED_SIZE = 2000  # from here, base64 is far faster than JSON's digits
_STRING_OR_NONFINITE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')
# Group labels that JSON has no type for are stored as {tag: arguments of the constructor}.
_TAGGED_TYPES: dict[str, tuple[type, Callable[[Any], Json], Callable[[Json], object]]] = {
    "$datetime": (datetime, lambda x: x.isoformat(), pd.Timestamp),
    "$date": (date, str, date.fromisoformat),
    "$timedelta": (timedelta, str, pd.Timedelta),
    "$decimal": (Decimal, str, Decimal),
    "$period": (pd.Period, lambda x: [str(x.start_time), x.freqstr], lambda x: pd.Period(*x)),
    "$interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], lambda x: pd.Interval(*x)),
}
_TAG_READERS = {"$float": float} | {tag: read for tag, (*_, read) in _TAGGED_TYPES.items()}


def to_json(state: Json) -> str:
    """Return `state` as strict JSON. Non-finite numbers are tagged, as in {"$float": "NaN"}."""
    try:
        return json.dumps(state, default=_encode_scalar, allow_nan=False)
    except ValueError:
        return _STRING_OR_NONFINITE.sub(
            lambda match: json.dumps({"$float": match[1]}) if match[1] else match[0],
            json.dumps(state, default=_encode_scalar),
        )


def from_json(text: str) -> Json:
    """Invert `to_json`. The bare NaN and Infinity of formats 1 and 2 are read too."""
    return json.loads(text, object_hook=_decode_tag)


def _encode_scalar(value: object) -> Json:
    """Return a JSON value for a NumPy scalar or a tagged type, and the text of anything else."""
    for tag, (tagged_type, write, _) in _TAGGED_TYPES.items():
        if isinstance(value, tagged_type):
            return {tag: write(value)}
    return value.item() if isinstance(value, np.generic) else str(value)


def _decode_tag(mapping: State) -> object:
    """Return the value that a one-item `mapping` tags, or else `mapping` itself."""
    if len(mapping) == 1 and (tag := next(iter(mapping))) in _TAG_READERS:
        return _TAG_READERS[tag](mapping[tag])
    return mapping


def to_tuples(value: Json) -> Json:
    """Return `value` with its nested lists as tuples, which is how frozen classes hold them."""
    return tuple(map(to_tuples, value)) if isinstance(value, list) else value


class Codec[T](NamedTuple):
    """A function from a value to JSON, and its inverse. Neither is called for None."""

    write: Callable[[T], Json]
    read: Callable[[Json], T]


PLAIN: Codec[Any] = Codec(lambda value: value, to_tuples)


def build_tuple_codec[T](item: Codec[T] | Schema[T]) -> Codec[tuple[T, ...]]:
    """Return the codec of a tuple whose items have the codec `item`."""
    return Codec(lambda items: list(map(item.write, items)), lambda x: tuple(map(item.read, x)))


def build_mapping_codec[T](item: Codec[T] | Schema[T]) -> Codec[Mapping[str, T]]:
    """Return the codec of a mapping from text to values that have the codec `item`."""
    return Codec(
        lambda mapping: {name: item.write(value) for name, value in mapping.items()},
        lambda state: {name: item.read(value) for name, value in state.items()},
    )


def build_array_codec(dtype: DTypeLike | None = None) -> Codec[Array]:
    """Return the codec of an array that is read as `dtype`, or as stored if that is None."""

    def read_array(state: Json) -> Array:
        if isinstance(state, dict):
            state = np.frombuffer(base64.b64decode(state["packed"]), state["as"]).astype(
                state["type"]
            )
        return np.array(state, dtype)

    return Codec(_write_array, read_array)


def _write_array(values: Array) -> Json:
    """Return nested lists or, for a long or single-precision vector, its bytes in base64.

    The bytes are in the narrowest type that holds the values, "as"; "type" is the array's own.
    """
    is_packed = values.size >= _MIN_PACKED_SIZE or values.dtype == np.float32
    if not is_packed or values.ndim > 1 or values.dtype.kind not in "iuf":
        return values.tolist()
    dtype = values.dtype.newbyteorder("<")
    with np.errstate(invalid="ignore"):
        candidates = (values.astype(narrow_type) for narrow_type in ("<i1", "<i4"))
        narrow = next((x for x in candidates if (x == values).all()), values.astype(dtype))
    text = base64.b64encode(narrow.tobytes()).decode()
    return {"packed": text, "as": narrow.dtype.str, "type": dtype.str}


@dataclass(frozen=True)
class Field:
    """One stored member of an object."""

    key: str
    codec: Codec[Any] | Schema[Any] = PLAIN
    attribute: str | None = None  # the object's name for it, if that is not `key`
    default: object = _REQUIRED  # for the older formats that lack it
    is_inline: bool = False  # whether its own members are stored beside those of its parent


class Schema[T]:
    """The stored members of a class, from which both directions of the conversion follow.

    A string stands for a plain field. `create` takes the fields' attributes by name, and
    `get_attribute` reads one from an object.
    """

    def __init__(
        self,
        create: Callable[..., T],
        *fields: Field | str,
        get_attribute: Callable[[Any, str], object] = getattr,
    ) -> None:
        self._create, self._get_attribute = create, get_attribute
        self._fields = [Field(field) if isinstance(field, str) else field for field in fields]

    def write(self, value: T) -> State:
        """Return the stored form of `value`."""
        state: State = {}
        for field in self._fields:
            member = self._get_attribute(value, field.attribute or field.key)
            stored: Json = None if member is None else field.codec.write(member)
            state |= stored if field.is_inline else {field.key: stored}
        return state

    def read(self, state: Mapping[str, Json]) -> T:
        """Return the object in `state`. A missing or unknown member raises ValueError."""
        remaining = dict(state)
        value = self.pop(remaining)
        if remaining:
            raise _build_format_error(f"has the unknown {', '.join(remaining)}")
        return value

    def pop(self, state: State) -> T:
        """Return the object whose members are in `state`, and remove them from it."""
        members: dict[str, object] = {}
        for field in self._fields:
            if field.is_inline and isinstance(field.codec, Schema):
                member = field.codec.pop(state)
            elif field.key in state:
                stored = state.pop(field.key)
                member = None if stored is None else field.codec.read(stored)
            elif (member := field.default) is _REQUIRED:
                raise _build_format_error(f"lacks {field.key}")
            members[field.attribute or field.key] = member
        return self._create(**members)


def _build_format_error(problem: str) -> ValueError:
    """Return the error for a stored state that has this `problem`."""
    return ValueError(
        f"The saved result {problem}. It was changed, or saved by a later version: update dilstat."
    )
