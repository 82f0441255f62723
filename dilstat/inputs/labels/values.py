"""Interpret one label without its column: its key, its standard meaning and its number.

A label's key is the text by which it is compared, so that True, 1.0 and " TRUE" share the key "1".
Its canonical key also merges the standard words, so that "yes" and "detected" are "1" too.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import Enum

import numpy as np
import pandas as pd

from dilstat.inputs.text import fold_text, normalize_value
from dilstat.tables.axes import State

POSITIVE_WORDS = frozenset(
    {"1", "true", "t", "yes", "y", "+", "pos", "positive", "detected", "reactive", "present"}
)
NEGATIVE_WORDS = frozenset(
    {"0", "false", "f", "no", "n", "-", "neg", "negative", "not detected", "undetected"}
    | {"non-reactive", "nonreactive", "non reactive", "not reactive", "absent"}
)
# These are positive or negative only if an option names them.
INDETERMINATE_WORDS = frozenset(
    {"invalid", "indeterminate", "inconclusive", "equivocal", "unknown", "missing", "not done"}
    | {"na", "n/a", "nan", "null", "?", ".", "refused", "don't know", "no answer", "no result"}
    | {"not applicable", "not available", "not assessed", "not recorded", "not tested"}
    | {"not evaluable", "non-diagnostic", "unreadable", "ungradable", "uninterpretable"}
)
# A pass is positive for a grader but negative in screening, so these are not standard words.
PASS_FAIL = frozenset({"pass", "fail"})
CASE_INSENSITIVE_WORDS = POSITIVE_WORDS | NEGATIVE_WORDS | INDETERMINATE_WORDS | PASS_FAIL
POSITIVE_KEY, NEGATIVE_KEY = "1", "0"  # the canonical keys of the standard words
BINARY_KEYS = frozenset({POSITIVE_KEY, NEGATIVE_KEY})


class IndeterminateAction(Enum):
    """How an indeterminate label is counted. An expression's result holds it as a label."""

    negative = State.RECODED_NEGATIVE
    positive = State.RECODED_POSITIVE
    drop = State.INDETERMINATE


@dataclass(frozen=True)
class LabelEncoding:
    """The state of each distinct value of a column, and each class's labels for display."""

    states: tuple[State, ...]
    positive: str | None
    negative: str | None


class ValueLabel(str):
    """A Stata or SPSS value label, which an option may also name by its numeric `code`."""

    code: float

    @classmethod
    def from_text_and_code(cls, text: str, code: float) -> ValueLabel:
        label = cls(text)
        label.code = code
        return label


def to_key(label: object) -> str:
    """Return the text by which `label` is compared: "1" for True, 1, 1.0, "1.0" and " TRUE"."""
    key = fold_text(label).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    integer, point, decimals = key.partition(".")
    if point and integer.lstrip("-").isdigit() and not decimals.strip("0"):
        return integer
    return {"true": POSITIVE_KEY, "false": NEGATIVE_KEY}.get(key, key)


def get_label_keys(label: object) -> set[str]:
    """Return the keys by which an option may name `label`: its own, and that of any code."""
    return {to_key(label), to_key(label.code if isinstance(label, ValueLabel) else label)}


def to_canonical_key(key: str) -> str:
    """Return POSITIVE_KEY or NEGATIVE_KEY for a standard word, and otherwise `key`."""
    return POSITIVE_KEY if key in POSITIVE_WORDS else NEGATIVE_KEY if key in NEGATIVE_WORDS else key


def map_canonical_keys(keys: Iterable[str]) -> dict[str, str]:
    """Return the canonical key of each of one column's `keys`."""
    canonical = {key: to_canonical_key(key) for key in keys}
    if "-" in canonical and "+" not in canonical and len(canonical.keys() & NEGATIVE_WORDS) > 1:
        canonical["-"] = "-"  # beside "no" or "neg", a dash often means "not done"
    return canonical


def parse_number(label: object) -> float | None:
    """Return the number in `label` or its code, or None. An integer is exact at any size."""
    key = to_key(label.code if isinstance(label, ValueLabel) else label)
    try:
        return int(key) if key.lstrip("-").isdecimal() else float(key)
    except ValueError:
        return None


def parse_timestamp(label: object) -> pd.Timestamp | None:
    """Return the timestamp of a date or of ISO 8601 text such as "2021-03-01", or else None."""
    value = normalize_value(label)
    is_iso = isinstance(value, str) and re.match(r"\d{4}-\d\d\b", value)
    try:
        return pd.Timestamp(value) if is_iso or isinstance(value, date | np.datetime64) else None
    except ValueError:
        return None
