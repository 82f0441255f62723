"""Format the code in a message for the caller's language: Python by default, or R."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_IS_R = ContextVar("is_r", default=False)
PLACEHOLDER = object()  # formatted as <value>, for a value that the user must choose


@contextmanager
def set_r_language() -> Iterator[None]:
    """Format messages for R within this context."""
    with _IS_R.set(True):
        yield


def choose_by_language(python: str, *, r: str) -> str:
    """Return the text `r` within `set_r_language`, and otherwise the text `python`."""
    return r if _IS_R.get() else python


def format_literal(value: object) -> str:
    """Return the source code of `value`, such as [1, None] in Python or c(1, NULL) in R."""
    if value is PLACEHOLDER:
        return "<value>"
    if _IS_R.get():
        return _format_r_literal(value)
    if isinstance(value, Mapping):
        items = (f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_literal, value))}]"
    return repr(value)


def _format_r_literal(value: object) -> str:
    """Return the R source code of `value`. A dict or list is c(), or list() if it is nested."""
    if isinstance(value, Mapping | list):
        elements = list(value.values()) if isinstance(value, Mapping) else value
        items = list(map(format_literal, elements))
        if isinstance(value, Mapping):
            names = (format_literal(key if key is PLACEHOLDER else str(key)) for key in value)
            items = [f"{name} = {item}" for name, item in zip(names, items, strict=True)]
        is_nested = any(isinstance(element, list | Mapping) for element in elements)
        return f"{'list' if is_nested else 'c'}({', '.join(items)})"
    if isinstance(value, float):
        return "NA" if math.isnan(value) else f"{value:.15g}".replace("inf", "Inf")
    if isinstance(value, bool):
        return str(value).upper()
    return "NULL" if value is None else repr(value)


def format_arguments(**options: object) -> str:
    """Return the source code of keyword arguments, such as "positive=2, negative='rest'"."""
    return ", ".join(f"{name}={format_literal(value)}" for name, value in options.items())


def format_column_selection(name: str) -> str:
    """Return code that selects the column `name` from a frame called data.

    In an R formula, `name` may be a call such as cut(x, 4), which is evaluated in the frame.
    """
    is_call = re.fullmatch(r"[\w.:]+\(.*\)", name)
    r_code = f"with(data, {name})" if is_call else f"data[[{name!r}]]"
    return choose_by_language(f"data[{name!r}]", r=r_code)


def format_formula_term(name: str) -> str:
    """Return the column `name` as a formula term, quoted unless it is an identifier."""
    return name if name.isidentifier() else choose_by_language(f"Q({name!r})", r=f"`{name}`")
