"""Normalise the values and column names that users type, and format them for messages."""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from dilstat.messages.language import choose_by_language, format_literal


def is_blank(value: Any) -> bool:
    """Return whether `value` is missing, or is text that holds only whitespace."""
    if isinstance(value, str | bytes):
        return not value.strip()
    return pd.isna(value) is True or type(value).__name__ == "StataMissingValue"


def normalize_value(value: object) -> Any:
    """Return `value` as a built-in type: text decoded and stripped, and 2012 for 2012.0."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**64:
        return int(value)
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"{value!r} is not UTF-8. Read its file with encoding=.") from None
    return value.strip() if isinstance(value, str) else value


def fold_text(value: object) -> str:
    """Return `value` as case-folded text with single spaces, for comparison."""
    return " ".join(str(normalize_value(value)).casefold().split())


def join_items(items: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas and count the rest: "a, b and 3 more"."""
    items = list(items)
    rest = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + rest


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` values as comma-separated literals, and count the rest."""
    return join_items((format_literal(normalize_value(value)) for value in values), max_count)


def format_row_count(count: float) -> str:
    return "1 row" if count == 1 else f"{int(count):,} rows"


def match_name(name: Hashable, names: Collection[Hashable]) -> Hashable | None:
    """Return `name` if it is in `names`, else its only match up to case and spaces, else None."""
    if name in names:
        return name
    matches = [other for other in names if fold_text(other) == fold_text(name)]
    return matches[0] if len(matches) == 1 else None


def find_column(name: Hashable, columns: Collection[Hashable]) -> Any:
    """Return the matching column, or raise. A similar name is not suggested: it may be wrong."""
    if (column := match_name(name, columns)) is not None:
        return column
    hint = describe_parse_problem(columns)
    if not hint and name in ("t", "r"):  # the defaults
        hint = " Name the tests with t= and r=, or use from_studies for columns of counts."
    raise ValueError(
        f"The data have no column {name!r}.{hint} Columns: {format_values(columns, 30)}."
    )


def describe_parse_problem(columns: Collection[Hashable]) -> str:
    """Return a hint if the column names suggest a wrong separator or header row, or else ""."""
    names = [str(column) for column in columns]
    # R turns a separator into a full stop, and a blank name into X.1 or ...2.
    separator = re.search(r"[;\t|,]", names[0]) if 0 < len(names) <= 2 else None
    if separator or (len(names) == 1 and re.fullmatch(r"\w+(\.+\w+)+\.*", names[0])):
        example = separator[0] if separator else ";"
        return f" The file seems to have another separator: read it with sep={example!r}."
    unnamed = [name for name in names if re.fullmatch(r"Unnamed: \d+|X(\.\d+)?|\.\.\.\d+", name)]
    if unnamed and 2 * len(unnamed) >= len(names):
        option = choose_by_language("header= or skiprows=", r="skip=")
        return f" The file's header seems not to be in its first row: read it with {option}."
    return ""
