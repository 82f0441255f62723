"""Count columns of class labels jointly, as one sparse table for each group."""

__lazy_modules__ = ["dilstat.inputs.counting.joint", "dilstat.inputs.counting.levels"]

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.counting.joint import count_encoded_tests
from dilstat.inputs.counting.levels import EncodedTest
from dilstat.inputs.counting.rows import EncodedRows
from dilstat.inputs.frames.columns import factorize_values, normalize_dtype
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import INDETERMINATE_WORDS, LabelEncoding, parse_number, to_key
from dilstat.inputs.limits import MAX_CLASSES, check_limit
from dilstat.inputs.text import format_row_count, format_values, is_blank, normalize_value
from dilstat.messages.errors import warn_user
from dilstat.messages.language import format_arguments
from dilstat.numerics.arrays import Array
from dilstat.sampling.records import EXCLUDED
from dilstat.tables.axes import State
from dilstat.tables.joint import JointTables


def count_classes(
    rows: EncodedRows, columns: Sequence[pd.Series], rule: LabelRule, classifier_count: int
) -> tuple[JointTables, tuple[object, ...]]:
    """Return each group's joint table, and the class labels that its levels index.

    `columns` has the classifiers, then any true labels. The tables' results are the reference's
    class, then those of `columns`. A row that lacks a prediction or a reference label is dropped.
    """
    assert rows.reference_labels is not None
    names = rows.names.reference, *rows.names.indexes
    encoded = list(map(_factorize_labels, (rows.reference_labels, *columns), names, strict=True))
    for name, (_, _, by_key) in zip(names[1:], encoded[1:], strict=True):
        if by_key and (reference := encoded[0][2]) and reference.keys().isdisjoint(by_key):
            raise ValueError(
                f"{name!r} holds {format_values(by_key.values(), 4)}, and {names[0]!r} holds "
                f"{format_values(reference.values(), 4)}: no label is in both. Code the classes "
                "alike, and pass predicted classes and not probabilities."
            )
    labels = {key: x for _, _, by_key in reversed(encoded) for key, x in by_key.items()}
    ordered_keys = sorted(labels, key=lambda key: (_get_sort_number(key), key))
    level_by_key = {None: EXCLUDED} | {key: level for level, key in enumerate(ordered_keys)}

    tests, states, counts = [], rows.reference.states.copy(), rows.amounts["count"]
    for index, (name, (codes, keys, _)) in enumerate(zip(names, encoded, strict=True)):
        levels = np.array([level_by_key[key] for key in keys], np.int32)
        # Blank rows are counted as dropped through the reference's states, so all codes are valid.
        valid = np.full(len(keys), State.POSITIVE, np.int8)
        tests.append(EncodedTest(name, LabelEncoding((), None, None), codes, valid, levels))
        if index <= classifier_count and (is_missing := (levels < 0)[codes]).any():
            states[is_missing & (states == State.POSITIVE)] = State.MISSING
            count = is_missing.sum() if counts is None else counts @ is_missing
            _report_missing(name, float(count), rule)
    rows = replace(
        rows,
        reference=replace(rows.reference, states=states),
        whole=replace(rows.whole, adjusts_missing=False),
    )
    return count_encoded_tests(rows, tests), tuple(labels[key] for key in ordered_keys)


def read_confusion_matrix(matrix: Any, labels: Any) -> pd.DataFrame:
    """Return the columns "label", "predicted" and "count" of a matrix's occupied cells.

    Its rows are the reference's labels. A data frame's axes are matched by label, unless `labels`
    names both in order.
    """
    from scipy import sparse

    try:
        counts = sparse.coo_array(matrix if sparse.issparse(matrix) else np.asarray(matrix, float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"matrix must be a square array of counts: {error}.") from None
    is_labelled = isinstance(matrix, pd.DataFrame) and labels is None
    axes = (
        matrix.axes if is_labelled else [range(counts.shape[0]) if labels is None else labels] * 2
    )
    axes = [pd.Index(list(axis)) for axis in axes]
    if counts.shape != tuple(map(len, axes)):
        raise ValueError(
            f"matrix must be square, with one of labels for each row; got the shape {counts.shape} "
            f"and {len(axes[0])} labels."
        )
    if any(len(set(map(to_key, axis))) < len(axis) for axis in axes):
        raise ValueError("The labels of matrix must differ, and by more than case or spaces.")
    if not counts.nnz or not ((counts.data >= 0) & (counts.data % 1 == 0)).all():
        raise ValueError(
            "matrix must hold whole numbers of rows, not all 0. Compute it without normalize or "
            "sample_weight; for sampling weights, pass the rows."
        )
    rows, columns = counts.tocsr(), counts.T.tocsr()
    if min(counts.shape) > 2 and all(
        (2 * each[[-1]].toarray() == each.sum(0)).all() for each in (rows, columns)
    ):
        raise ValueError("The last row and column of matrix are its totals. Leave them out.")
    return pd.DataFrame(
        {"label": axes[0][counts.row], "predicted": axes[1][counts.col], "count": counts.data}
    )


def _factorize_labels(
    column: pd.Series, name: str
) -> tuple[Array, list[str | None], dict[str, object]]:
    """Return each row's code, each code's key (None if blank), and a label for each key."""
    codes, values = factorize_values(normalize_dtype(column), name)
    check_limit(len(values), MAX_CLASSES, f"labels in {name!r}", "Pass classes, and not scores.")
    keys: list[str | None] = [None]
    spellings: dict[str, set[object]] = {}
    for value in values.tolist():
        keys.append(key := None if is_blank(value) else to_key(value))
        if key is not None:
            spellings.setdefault(key, set()).add(normalize_value(value))
    for key, variants in spellings.items():
        if len(variants) > 1 and parse_number(key) is None:
            warn_user(
                f"{name!r} holds {format_values(sorted(variants, key=str))}, which count as one "
                "class: case and spaces are ignored. If they are distinct classes, rename them."
            )
            break
    if placeholders := sorted(spellings.keys() & INDETERMINATE_WORDS):
        warn_user(
            f"{name!r} holds {format_values(placeholders)}, which counts as a class. If it means "
            "that the row has no label, replace it with a missing value."
        )
    labels = {key: min(variants, key=repr) for key, variants in spellings.items()}
    return np.add(codes, 1, dtype=np.int32), keys, labels


def _get_sort_number(key: str) -> float:
    """Return the number in `key`, or infinity, so that text follows numbers."""
    number = parse_number(key)
    return np.inf if number is None or number != number else number


def _report_missing(name: str, count: float, rule: LabelRule) -> None:
    """Raise or warn, as `rule.missing` asks, that the column `name` is blank in `count` rows."""
    if not count or rule.missing == "drop":
        return
    message = (
        f"{name!r} is missing in {format_row_count(count)}, which a multiclass model can only "
        f"drop. Confirm that with {format_arguments(missing='drop')}. To count a blank prediction "
        "as wrong, fill in a label such as 'abstained'."
    )
    if rule.missing == "raise":
        raise ValueError(message)
    warn_user(message)
