"""Measures that are synonyms or complements of others, and so need no computation of their own."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dilstat.numerics.arrays import Array

_COMPLEMENTS = {"fpr": "specificity", "fnr": "sensitivity"}  # each is 1 minus its base measure
_ALIASES = _COMPLEMENTS | {"precision": "ppv", "recall": "sensitivity"}


def get_base_measure(measure: str) -> str:
    """Return the measure from which `measure` is derived: itself, unless it is an alias."""
    return _ALIASES.get(measure, measure)


def add_aliases(measures: Iterable[str]) -> tuple[str, ...]:
    """Return `measures`, followed by the aliases of any of them."""
    names = tuple(measures)
    return (*names, *(alias for alias, base in _ALIASES.items() if base in names))


def convert_base_values(measure: str, values: Array, *, is_difference: bool = False) -> Array:
    """Return the values of `measure`, given those of its base measure.

    The last axis of `values` has pairs (lower, upper), then at most one point value. A complement
    is 1 - value, or -value if `is_difference`, with each pair swapped.
    """
    if measure not in _COMPLEMENTS:
        return values
    count = values.shape[-1]
    columns = np.minimum(np.arange(count) ^ 1, count - 1)
    return np.asarray((0 if is_difference else 1) - values[..., columns])


def compute_with_aliases(
    compute: Callable[[list[str]], Array], measures: Sequence[str], *, is_difference: bool = False
) -> Array:
    """Return the values of `measures`, in shape (..., measures, columns).

    `compute` returns that shape for distinct base measures. The columns are those of
    `convert_base_values`.
    """
    if _ALIASES.keys().isdisjoint(measures):
        return compute(list(measures))
    bases = list(dict.fromkeys(map(get_base_measure, measures)))
    values = dict(zip(bases, np.moveaxis(compute(bases), -2, 0), strict=True))
    rows = [
        convert_base_values(name, values[get_base_measure(name)], is_difference=is_difference)
        for name in measures
    ]
    return np.stack(rows, axis=-2)
