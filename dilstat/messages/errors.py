"""The package's warning and error, and argument checks that name the parameter and its value."""

import os
import warnings
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol

import numpy as np

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class DilstatWarning(UserWarning):
    """A result was returned, but it needs care: the message says why.

    Examples
    --------
    >>> import warnings
    >>> from dilstat import DilationModel, DilstatWarning
    >>> model = DilationModel.from_counts(tp=18, fp=1, fn=4, tn=36, s=(0.9, 0.9))
    >>> with warnings.catch_warnings(action="ignore", category=DilstatWarning):
    ...     result = model.fit("bcs")  # too sparse for this test
    """


class NotEstimableError(ValueError):
    """The table holds too little to estimate anything: the message says what is missing.

    Examples
    --------
    >>> from dilstat import DilationModel, NotEstimableError
    >>> try:
    ...     DilationModel.from_counts(tp=0, fp=5, fn=0, tn=20, s=(0.9, 0.9)).fit()
    ... except NotEstimableError:
    ...     print("The reference is never positive.")
    The reference is never positive.
    """


def warn_user(message: str) -> None:
    """Issue a `DilstatWarning`, attributed to the first stack frame outside the package."""
    warnings.warn(message, DilstatWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def is_number(value: object) -> bool:
    """Return whether `value` is a real number and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_probability(name: str, value: object, *, strict: bool = False) -> float:
    """Return the parameter `name` as a float in [0, 1], or in (0, 1) if `strict`."""
    if type(value) is float and 0 < value < 1:  # isinstance(value, Real) is slow
        return value
    hint = ""
    if isinstance(value, Real) and is_number(value):
        number = float(value)
        if 0 < number < 1 or (not strict and number in (0, 1)):
            return number
        if 1 < number <= 100:
            hint = f" For {number:g}%, write {number / 100:g}."
    interval = "strictly between 0 and 1" if strict else "between 0 and 1"
    raise ValueError(f"{name} must be a number {interval}, got {value!r}.{hint}")


def check_probabilities(name: str, values: Any, *, strict: bool = False) -> list[float]:
    """Return a scalar or a sequence of probabilities as a non-empty list of floats."""
    values = list(values) if np.ndim(values) else [values]
    if not values:
        raise ValueError(f"{name} is empty. Give at least one value between 0 and 1.")
    return [check_probability(name, value, strict=strict) for value in values]


def check_alpha(alpha: object) -> float:
    """Return the significance level as a float in (0, 0.5)."""
    if isinstance(alpha, float | Real) and 0 < float(alpha) < 0.5:
        return float(alpha)
    raise ValueError(
        f"alpha must be a number strictly between 0 and 0.5, got {alpha!r}. "
        "For a 5% test or 95% confidence, write 0.05."
    )


def check_integer(name: str, value: Any, low: int, high: float, advice: str = "") -> int:
    """Return `value` as an int in [`low`, `high`]. `advice` follows the range in the error."""
    is_real = (is_number(value) or isinstance(value, Decimal)) and value == value
    if is_real and low <= value <= high and value == int(value):
        return int(value)
    limit = f"{high:,}" if high <= 10**6 else f"{high:.0e}"
    value = value.item() if isinstance(value, np.generic) else value
    raise ValueError(f"{name} must be a whole number from {low} to {limit}{advice}; got {value!r}.")


def check_choice[T: str | None](name: str, value: object, allowed: Sequence[T]) -> T:
    """Return the member of `allowed` that equals `value`, ignoring case if that is unambiguous."""
    if isinstance(value, str):
        key = value.strip().lower()
        matches: list[T] = [choice for choice in allowed if choice == value]
        matches = matches or [choice for choice in allowed if str(choice).strip().lower() == key]
        if len(matches) == 1:
            return matches[0]
    raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}.")


class _HasName(Protocol):
    @property
    def name(self) -> str | None: ...


def get_by_name[T: _HasName](option: str, value: object, choices: Sequence[T]) -> T:
    """Return the member of `choices` whose name is `value`, the argument of `option`."""
    names = tuple(choice.name for choice in choices)
    return choices[names.index(check_choice(option, value, names))]
