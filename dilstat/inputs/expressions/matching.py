"""Comparisons of a column of labels with constants, or with another column of labels."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import time as time_of_day
from typing import Any

import pandas as pd

from dilstat.inputs.expressions.arithmetic import COMPARISONS, coerce_number, compare_numbers
from dilstat.inputs.expressions.operands import OperandCoercer, merge_recoded
from dilstat.inputs.expressions.values import Condition, Engine, Labels, Numbers, Value
from dilstat.inputs.labels.column import check_case, format_indeterminate_advice
from dilstat.inputs.labels.order import format_ordering_code
from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    INDETERMINATE_WORDS,
    NEGATIVE_KEY,
    POSITIVE_KEY,
    map_canonical_keys,
    parse_number,
    parse_timestamp,
    to_canonical_key,
    to_key,
)
from dilstat.inputs.text import format_values, normalize_value


def _match_labels(
    coercer: OperandCoercer, column: Labels, constants: Sequence[object]
) -> Condition:
    """Return ``column in constants``, before any recoding by `indeterminate` is applied.

    A constant matches as a number, as a date, or as text. Text ignores case and spacing, and
    synonyms such as "pos" and "detected" are equal. `column` has its indeterminate labels masked.
    """
    keys = _get_match_keys(coercer, column)
    is_binary = set(keys) <= {*BINARY_KEYS, None} and not coercer.is_numeric(column)
    texts, numbers, times = set(), set(), set()
    for constant in constants:
        if time := parse_timestamp(constant):
            times.add(time)
        if isinstance(constant, str | bytes) or (is_binary and parse_number(constant) in (0, 1)):
            word = to_key(constant)
            texts.add(
                to_canonical_key(word) if len(word) > 1 or _are_test_results(keys) else f"={word}"
            )
        elif parse_number(constant) is None:
            texts.add(to_key(constant))
        else:
            numbers.add(coerce_number(constant))

    label_numbers = coercer.parse_numbers(column) if numbers else [None] * len(keys)
    matches: list[bool | None] = []
    for key, number, label in zip(keys, label_numbers, column.labels, strict=True):
        is_match = (
            key in texts or number in numbers or bool(times and parse_timestamp(label) in times)
        )
        matches.append(None if key is None else is_match)
    check_case(str(column.name), column.labels, constants)
    if texts and not numbers and coercer.is_test and not any(matches):
        _check_unmatched_constants(column, constants, has_builtin_label=bool(texts & BINARY_KEYS))
    return _build_condition(coercer.engine, column, matches)


def compare_label_equality(
    coercer: OperandCoercer, column: Labels, constants: Sequence[object], *, is_negated: bool
) -> Condition:
    """Return ``column in constants``, or ``not in`` if `is_negated`, under the label rule."""
    column = coercer.mask_indeterminate_labels(column)
    condition = _match_labels(coercer, column, constants)
    constant_class = _get_common_class(coercer, column, constants)
    if constant_class is None or not column.recoded:
        return coercer.apply_recoding(~condition if is_negated else condition, column.recoded)
    # A label that is recoded as negative is equal to "neg".
    equalities = {key == constant_class: mask for key, mask in column.recoded.items()}
    condition = coercer.apply_recoding(condition, equalities, is_imputed=False)
    return ~condition if is_negated else condition


def compare_label_order(
    coercer: OperandCoercer, symbol: str, column: Labels, constant: object
) -> Condition:
    """Return an inequality such as ``column < constant``: by category rank, date or number.

    Text is never compared alphabetically.
    """
    column = coercer.mask_indeterminate_labels(column)
    ranks = _get_category_ranks(column)
    coercer.check_level_order(column, by_value=to_key(constant) not in ranks)
    threshold: object
    values: Sequence[object]
    if to_key(constant) in ranks:
        threshold, values = ranks[to_key(constant)], _rank_labels(column, ranks)
    elif isinstance(first := next(filter(None, column.labels), None), pd.Period):
        threshold, values = pd.Period(constant, first.freqstr), column.labels  # type: ignore[call-overload]
    elif isinstance(constant, time_of_day):
        threshold, values = constant, column.labels
    elif time := parse_timestamp(constant):
        threshold, values = time, _parse_times(column)
    elif parse_number(constant) is not None:
        threshold, values = coerce_number(constant), coercer.parse_numbers(column)
    elif ranks:
        raise ValueError(
            f"{constant!r} is not a category of {column.name!r}: "
            f"{format_values(column.categories or ())}."
        )
    else:
        raise _build_unordered_error(column)
    results = [None if x is None else COMPARISONS[symbol](x, threshold) for x in values]
    return coercer.apply_recoding(_build_condition(coercer.engine, column, results), column.recoded)


def compare_label_columns(
    coercer: OperandCoercer, symbol: str, left: Labels, right: Labels
) -> Condition:
    """Return ``left <symbol> right``: by category rank, number or date, or else as equal text."""
    engine, is_equality = coercer.engine, symbol in ("==", "!=")
    columns = [coercer.mask_indeterminate_labels(column) for column in (left, right)]
    recoded = merge_recoded(columns)
    category_ranks = _get_category_ranks(left)
    has_same_ranks = category_ranks == _get_category_ranks(right)
    for column in () if is_equality else columns:
        coercer.check_level_order(column, by_value=not has_same_ranks)
    keys: list[Sequence[Any]]  # for each column, a sortable key for each label
    if left.is_ordered and right.is_ordered and has_same_ranks:
        keys = [_rank_labels(column, category_ranks) for column in columns]
    elif all(map(coercer.is_numeric, columns)):
        keys = [coercer.parse_numbers(column) for column in columns]
    elif all(parse_timestamp(x) for column in columns for x in column.labels if x is not None):
        keys = [_parse_times(column) for column in columns]
    elif is_equality:
        keys = [_get_match_keys(coercer, column) for column in columns]
        for column in columns:  # with one spelling of each label, any other is a conflict
            unique_labels = {to_key(label): label for label in column.labels}
            check_case(str(column.name), column.labels, unique_labels.values())
        if recoded and all(map(_are_test_results, keys)):
            a, b = (coercer.to_numbers(coercer.to_condition(column)) for column in (left, right))
            return compare_numbers(engine, symbol, a, b)
    else:
        raise _build_unordered_error(left)
    sorted_keys = sorted({*keys[0], *keys[1]} - {None})
    ranks = {key: float(rank) for rank, key in enumerate(sorted_keys)}
    a, b = (
        Numbers(engine.map_labels(column, [ranks.get(key, math.nan) for key in column_keys]))
        for column, column_keys in zip(columns, keys, strict=True)
    )
    return coercer.apply_recoding(compare_numbers(engine, symbol, a, b), recoded)


def fill_labels(engine: Engine, column: Labels, filler: object) -> Labels:
    """Return `column` with `filler`, a constant or another column, in its missing rows."""
    if not isinstance(filler, Labels):
        return replace(column, labels=[filler if x is None else x for x in column.labels])
    labels, offset = [*column.labels, *filler.labels], len(column.labels)
    indices = [float(index) for index in range(len(labels))]
    column_indices = engine.map_labels(column, indices[:offset])
    filler_indices = engine.map_labels(filler, indices[offset:])
    merged_indices = engine.where(engine.get_missing_mask(column), filler_indices, column_indices)
    merged = engine.factorize(merged_indices, str(column.name))
    label_by_index: dict[object, object] = dict(zip(indices, labels, strict=True))
    labels = [label_by_index[index] for index in merged.labels]
    return replace(column, values=merged.values, keys=merged.keys, labels=labels)


def has_levels(coercer: OperandCoercer, column: Value, levels: Sequence[object]) -> bool:
    """Return whether `column` is a non-numeric ordered category that has all the `levels`."""
    return (
        isinstance(column, Labels)
        and _get_category_ranks(column).keys() >= set(map(to_key, levels))
        and not coercer.is_numeric(column)
    )


def rank_levels(
    coercer: OperandCoercer, column: Value, levels: Sequence[object]
) -> tuple[Numbers, list[int]]:
    """Return the rank of each row of an ordered category, and the ranks of `levels`."""
    ranks = _get_category_ranks(column) if isinstance(column, Labels) else {}
    invalid_levels = [level for level in levels if to_key(level) not in ranks]
    if invalid_levels or not isinstance(column, Labels):
        remedy = f"Order the score with {format_ordering_code(str(column.name))}."
        if isinstance(column, Labels) and ranks:
            remedy = f"The levels are {format_values(column.categories or ())}."
        raise ValueError(
            "thresholds must be numbers, or levels of an ordered category; got "
            f"{format_values(invalid_levels)}. {remedy}"
        )
    coercer.check_level_order(column := coercer.mask_indeterminate_labels(column))
    numbers = [math.nan if rank is None else float(rank) for rank in _rank_labels(column, ranks)]
    scores = Numbers(coercer.engine.map_labels(column, numbers), recoded=column.recoded)
    return scores, [ranks[to_key(level)] for level in levels]


def _get_match_keys(coercer: OperandCoercer, column: Labels) -> list[str | None]:
    """Return the text by which each label is tested for equality, or None if it is missing.

    Synonyms such as "pos" and "yes" share a key. A single character is a synonym only in a column
    of test results, so elsewhere "F" has the key "=f" and does not mean false. In a test, raise if
    a label looks indeterminate and the user has not handled it.
    """
    words = [None if label is None else to_key(label) for label in column.labels]
    keys = map_canonical_keys(word for word in words if word is not None)
    if coercer.is_test:
        # Next to both "pos" and "neg", any third label is indeterminate.
        has_both_classes = set(keys.values()) >= BINARY_KEYS and not coercer.is_numeric(column)
        unhandled = [
            normalize_value(label)
            for label, word in zip(column.labels, words, strict=True)
            if word in INDETERMINATE_WORDS
            or (word and has_both_classes and keys[word] not in BINARY_KEYS)
            if not coercer.is_compared(column, label)
        ]
        if unhandled:
            remedy = format_indeterminate_advice(unhandled)
            raise ValueError(f"{column.name!r} holds {format_values(unhandled)}. {remedy}")
    if not _are_test_results(keys.values()):
        keys = {word: key if len(word) > 1 else f"={word}" for word, key in keys.items()}
    return [None if word is None else keys[word] for word in words]


def _are_test_results(keys: Collection[str | None]) -> bool:
    """Return whether every match key is positive, negative, indeterminate or missing."""
    return set(keys) <= {*BINARY_KEYS, *INDETERMINATE_WORDS, None}


def _check_unmatched_constants(
    column: Labels, constants: Sequence[object], *, has_builtin_label: bool
) -> None:
    """Raise if `constants`, which match no row of `column`, are probably misspelled.

    They are accepted if one is a declared category, if all are words such as "invalid", or if both
    they (`has_builtin_label`) and the column have a word such as "pos" or "neg".
    """
    labels = [label for label in column.labels if label is not None]
    words = set(map(to_key, constants))
    is_other_class = has_builtin_label and any(
        to_canonical_key(to_key(x)) in BINARY_KEYS for x in labels
    )
    is_category = not words.isdisjoint(map(to_key, column.categories or ()))
    if labels and not (is_other_class or is_category or words <= INDETERMINATE_WORDS):
        raise ValueError(
            f"{format_values(constants)} is not a value of {column.name!r}, which holds "
            f"{format_values(sorted(labels, key=str))}."
        )


def _get_common_class(
    coercer: OperandCoercer, column: Labels, constants: Sequence[object]
) -> bool | None:
    """Return True if all `constants` are positive labels, False if all are negative, else None."""
    named = coercer.rule.get_named_labels(column.name or "")
    classes = {
        POSITIVE_KEY
        if word in named.positive
        else NEGATIVE_KEY
        if word in named.negative
        else to_canonical_key(word)
        for word in map(to_key, constants)
    }
    return classes == {POSITIVE_KEY} if len(classes) == 1 and classes <= BINARY_KEYS else None


def _build_condition(engine: Engine, column: Labels, results: Sequence[bool | None]) -> Condition:
    """Broadcast one result for each label of `column` (None if missing) to the rows."""
    is_true = engine.mask_labels(column, [bool(result) for result in results])
    is_false = engine.mask_labels(column, [x is not None and not x for x in results])
    return Condition(is_true, is_false)


def _get_category_ranks(column: Labels) -> dict[str, int]:
    """Return the 0-based rank of each normalized category, or {} if `column` is unordered."""
    categories = column.categories if column.is_ordered else None
    return {to_key(category): rank for rank, category in enumerate(categories or ())}


def _rank_labels(column: Labels, ranks: dict[str, int]) -> list[int | None]:
    """Return each label's entry in `ranks`, or None if it is missing. Raise if it has no entry."""
    if unranked := [x for x in column.labels if x is not None and to_key(x) not in ranks]:
        raise ValueError(f"{format_values(unranked)} is not a category of {column.name!r}.")
    return [None if label is None else ranks[to_key(label)] for label in column.labels]


def _parse_times(column: Labels) -> list[pd.Timestamp | None]:
    """Return each label as a timestamp, or None if it is missing. Raise if it is not a date."""
    times = [None if label is None else parse_timestamp(label) for label in column.labels]
    for label, time in zip(column.labels, times, strict=True):
        if time is None and label is not None:
            raise ValueError(f"{column.name!r} holds {label!r}. Write dates as in '2021-03-01'.")
    return times


def _build_unordered_error(column: Labels) -> ValueError:
    return ValueError(
        f"the labels of {column.name!r} have no order. List the labels to match, or convert the "
        "column to an ordered category."
    )
