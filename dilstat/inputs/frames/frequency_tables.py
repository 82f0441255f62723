"""Detection of a frequency table that was passed as rows, without its count column as weights."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from dilstat.inputs.text import fold_text, format_values
from dilstat.messages.language import PLACEHOLDER, format_arguments
from dilstat.numerics.arrays import Array

INSPECTED_ROW_COUNT = 1_000
MAX_UNUSED_COLUMNS = 30  # a wider frame is taken to hold observations
# Two observations that agree elsewhere differ in a binary test with probability at most 1/2. So
# this many such pairs, with no pair of equal rows, is improbable outside a frequency table.
_MIN_NEAR_DUPLICATES = 6
_HASH_BASE = 0x9E3779B97F4A7C15
_NUMBER = re.compile(r" *-?\d+(\.\d*)? *")
_COUNT_NAME = re.compile(r"n|freq(uency)?|counts?|size|len|count_star\(\)|count_all")


def reject_frequency_table(
    frame: pd.DataFrame | Mapping[str, Array],
    used_columns: Collection[Hashable],
    reference_columns: Collection[Hashable],
) -> None:
    """Raise if the rows are distinct combinations of labels, and an unused column could count them.

    `used_columns` are all that the model reads, and `reference_columns` those of the reference.
    """
    hashes: dict[Hashable, Array] = {}
    candidates: dict[Hashable, tuple[Array, Array]] = {}  # a row mask, and the distinct counts
    non_binary_columns = []
    for name, column in sorted(frame.items(), key=lambda item: item[0] in used_columns):
        if name in used_columns and not candidates:  # every unused column has been inspected
            return
        try:
            codes, values = pd.factorize(np.asarray(getattr(column, "array", column)))
        except TypeError, ValueError, NotImplementedError:  # a nested or unsupported type
            continue
        if len(values) > 2:
            non_binary_columns.append(name)
        if name not in used_columns:
            is_number, numbers = _extract_numbers(values)
            if (numbers != np.floor(numbers)).any():  # a measurement or a percentage
                continue
            if 2 * len(numbers) > len(values) and _is_plausible_count(name, numbers):
                candidates[name] = np.append(is_number, False)[codes], numbers
            if 2 * len(values) > len(codes):  # an identifier would distinguish any two rows
                continue
        # Each column has a different odd multiplier, so the sum over columns is a row hash.
        hashes[name] = codes.astype(np.uint64) * pow(_HASH_BASE, len(hashes) + 1, 2**64)
    factors = reference_columns, {*used_columns} - {*reference_columns}
    names = []
    for name, (mask, numbers) in candidates.items():
        # A sparse table has no near duplicates. One of many binary tests has no other column than
        # counts down to 1, and one of a continuous score is recognized only by the column's name.
        is_binary_table = non_binary_columns == [name] and 1 in numbers
        is_sparse = is_binary_table or _COUNT_NAME.fullmatch(fold_text(name).strip("_"))
        others = {other: values[mask] for other, values in hashes.items() if other != name}
        if others and _is_cross_classification(others, () if is_sparse else factors):
            names.append(name)
    if names:
        raise ValueError(
            f"Each row is a different pattern, and the unused {format_values(names)} could be its "
            "frequency. If so, pass "
            f"{format_arguments(freq_weights=PLACEHOLDER if names[1:] else names[0])}. If each row "
            f"is one observation, drop {format_values(names)} from the data."
        )


def _extract_numbers(values: Array) -> tuple[Array, Array]:
    """Return the mask of the finite numbers in `values`, and those numbers. They may be text."""
    if values.dtype.kind not in "iuf":
        values = np.array([x if _NUMBER.fullmatch(x) else "nan" for x in map(str, values)], float)
    is_number = np.isfinite(values)
    return is_number, values[is_number]


def _is_plausible_count(name: Hashable, numbers: Array) -> bool:
    """Return whether a column's distinct integers could be counts, and not flags or row numbers."""
    if numbers.min() < 0 or numbers.max() <= 1:
        return False
    return bool((numbers[1:] != numbers[:-1] + 1).any() or _COUNT_NAME.fullmatch(fold_text(name)))


def _is_cross_classification(
    hashes: dict[Hashable, Array], factors: Iterable[Collection[Hashable]]
) -> bool:
    """Return whether the rows are distinct, but many differ only in each column set of `factors`.

    `hashes` holds each column's additive term of the row hash, with shape (rows,).
    """
    row_hashes = np.add.reduce(list(hashes.values()))
    minimum = min(_MIN_NEAR_DUPLICATES, len(row_hashes) / 4)

    def count_duplicate_rows(ignored_columns: Collection[Hashable]) -> int:
        ignored_terms = sum(hashes[name] for name in hashes if name in ignored_columns)
        return len(row_hashes) - len(pd.unique(row_hashes - ignored_terms))

    return not count_duplicate_rows(()) and all(count_duplicate_rows(x) >= minimum for x in factors)
