"""Read a crosstab by its labels, or by position only if `layout` is passed."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from dilstat.inputs.counting.rows import ColumnNames, read_totals
from dilstat.inputs.counting.two_by_two import count_classifiers
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    NEGATIVE_KEY,
    POSITIVE_KEY,
    to_canonical_key,
    to_key,
)
from dilstat.inputs.limits import MAX_LABELS
from dilstat.inputs.published.counts import LAYOUTS, check_count, read_array_counts
from dilstat.inputs.text import describe_parse_problem, fold_text, format_values, match_name
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array
from dilstat.tables.sample import KeyedTables

_MARGIN_LABELS = ("all", "total", "sum")


def is_crosstab(frame: pd.DataFrame, t: Hashable, r: Hashable) -> bool:
    """Return whether `frame` holds counts by label, and not rows with the columns `t` and `r`."""
    if max(frame.shape) > MAX_LABELS or frame.empty:
        return False
    if any(match_name(name, frame.columns) is not None for name in (t, r)):
        return False
    names = [_parse_axis(axis)[0] for axis in frame.axes]
    return None not in names or names[1] in (t, r) or max(frame.shape) <= 3


def count_crosstab(
    table: pd.DataFrame, t: Hashable, r: Hashable, rule: LabelRule, layout: str | None
) -> KeyedTables:
    """Return the 2 x 2 table of a crosstab whose axes are named `t` and `r`, without margins."""
    if any(axis.nlevels > 1 for axis in table.axes):
        raise ValueError(
            "A crosstab needs one level of labels on each axis. For groups, pass the rows, or "
            "long-form counts with freq_weights=."
        )
    (t_name, t_labels), (r_name, r_labels) = map(_parse_axis, table.axes)
    has_t_in_rows = _is_same_name(t_name, t) or _is_same_name(r_name, r)
    has_named_axes = has_t_in_rows != (_is_same_name(t_name, r) or _is_same_name(r_name, t))
    if not has_named_axes and layout is None:
        raise ValueError(_describe_unknown_axes(t_name, r_name, t, r, r_labels))
    if has_named_axes and layout is not None:
        raise ValueError(
            f"The table's axes are named as t and r, and such tables are read by their labels. "
            f"Leave out layout={layout!r}."
        )
    counts = np.empty(table.shape, int)
    for (i, j), value in np.ndenumerate(table.to_numpy(dtype=object)):
        name = f"The crosstab's count at ({t_labels[i]!r}, {r_labels[j]!r})"
        counts[i, j] = check_count(value, name)
    if has_named_axes and not has_t_in_rows:
        counts, t_labels, r_labels = counts.T, r_labels, t_labels
        t_name, r_name = r_name, t_name
    has_margins = _has_custom_margins(counts, t_labels, r_labels, rule)
    counts, t_labels = _drop_margin(counts, t_labels, has_margins)
    transposed, r_labels = _drop_margin(counts.T, r_labels, has_margins)
    if layout is not None:
        rule.reject_options("With layout=, a table is read by position and has")
        cells = read_array_counts(transposed.T, layout)
        _check_label_order(layout, t_labels, r_labels)
        return KeyedTables.from_counts(cells)
    if not transposed.any():
        raise ValueError("The crosstab's counts are all 0: the table has no rows.")
    totals = {
        "t": np.tile(np.array(t_labels, object), len(r_labels)),
        "r": np.repeat(np.array(r_labels, object), len(t_labels)),
        "count": transposed.ravel(),
    }
    index_name = str(t if t_name is None else t_name)
    names = ColumnNames((index_name,), str(r if r_name is None else r_name))
    return count_classifiers(read_totals([totals], names, rule), names, rule)


def _check_label_order(layout: str, *axes: Sequence[Hashable]) -> None:
    """Raise if `layout` contradicts an axis's two labels: only "textbook" has positive first."""
    for labels in axes:
        first, second = (
            to_canonical_key(key[-1] if key.endswith(("+", "-")) else key.removeprefix("test "))
            for key in map(to_key, labels)
        )
        expected = POSITIVE_KEY if LAYOUTS[layout][0] == "tp" else NEGATIVE_KEY
        if {first, second} == BINARY_KEYS and first != expected:
            raise ValueError(
                f"layout={layout!r} does not fit the order of the labels {format_values(labels)}. "
                "'textbook' has the positives first. With the negatives first, 'paper' has the "
                f"index test in the rows, and 'sklearn' the reference. Or {_format_axis_advice()}."
            )


def _format_axis_advice() -> str:
    """Return the remedy of naming a crosstab's axes t and r, with code for Python or R."""
    python, r = "table.rename_axis(index='t', columns='r')", "names(dimnames(x)) <- c('t', 'r')"
    return f"name its axes, as in {choose_by_language(python, r=r)}"


def _is_same_name(name: Hashable, expected: Hashable) -> bool:
    """Return whether the axis name `name` is set and equals `expected`, up to case and spaces."""
    return name is not None and fold_text(name) == fold_text(expected)


def _parse_axis(axis: pd.Index) -> tuple[Hashable, list[Hashable]]:
    """Return an axis's name and labels. Labels such as "t = 0" and "t = 1" give both."""
    parts = [str(label).partition("=") for label in axis]
    names = {name.strip() for name, _, _ in parts}
    if len(names) == 1 and all(name.strip().isidentifier() and sign for name, sign, _ in parts):
        return names.pop(), [label for _, _, label in parts]
    return axis.name, list(axis)


def _describe_unknown_axes(
    t_name: Hashable, r_name: Hashable, t: Hashable, r: Hashable, columns: list[Hashable]
) -> str:
    """Return the error message for a table whose axis names do not identify `t` and `r`."""
    if t_name is not None and r_name is not None:
        return (
            f"The crosstab's axes are {t_name!r} and {r_name!r}. Say which is the index test and "
            f"which the reference: t={t_name!r}, r={r_name!r}, or the reverse. Or pass layout=."
        )
    advice = describe_parse_problem(columns) or (
        choose_by_language(" For rows, name the tests with t= and r=.", r="")
        + f" For a crosstab, {_format_axis_advice()}, "
        "or pass layout=."
    )
    return f"The data have no columns {t!r} and {r!r}, only {format_values(columns)}.{advice}"


def _is_sum_of_other_rows(counts: Array, index: int) -> bool:
    """Return whether row `index` of the matrix `counts` is the sum of its other rows."""
    return bool((2 * counts[index] == counts.sum(axis=0)).all())


def _has_custom_margins(
    counts: Array, rows: list[Hashable], columns: list[Hashable], rule: LabelRule
) -> bool:
    """Return whether the last row and column share a label and are the sums of the others."""
    label = fold_text(rows[-1])
    return (
        min(counts.shape) > 2
        and label == fold_text(columns[-1])
        and not rule.is_indeterminate(label)
        and _is_sum_of_other_rows(counts, -1)
        and _is_sum_of_other_rows(counts.T, -1)
    )


def _drop_margin(
    counts: Array, labels: list[Hashable], is_last_margin: bool
) -> tuple[Array, list[Hashable]]:
    """Return `counts` and the row `labels` without a margin row such as "Total", if any."""
    for index, label in enumerate(labels):
        if fold_text(label) in _MARGIN_LABELS or (is_last_margin and index == len(labels) - 1):
            if not _is_sum_of_other_rows(counts, index):
                raise ValueError(
                    f"The crosstab's margin {label!r} is not the sum of the other counts. "
                    "Correct the counts, or remove the margin."
                )
            return np.delete(counts, index, axis=0), labels[:index] + labels[index + 1 :]
    return counts, labels
