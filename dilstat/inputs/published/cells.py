"""Derive each study's four cells from columns of counts, class totals and rates."""

import re
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from dilstat.inputs.published.counts import check_count
from dilstat.inputs.text import (
    describe_parse_problem,
    find_column,
    fold_text,
    format_values,
    is_blank,
)
from dilstat.messages.errors import check_probability
from dilstat.messages.language import choose_by_language
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.tables.axes import CELL_NAMES

# For each reference class: the cells that agree and disagree with it, their total, and the rate.
_CLASS_ROLES = (("tp", "fn", "positives", "sensitivity"), ("tn", "fp", "negatives", "specificity"))
# Applied to a header's letters and digits, so that "True Positive (TP)" is truepositivetp.
_HEADER_PATTERNS = {
    cell: rf"(n|no|num)?({cell}|{cell[0]}(rue|alse)?{result}(itives?|atives?)?)+(n|count)?"
    for cell, result in zip(CELL_NAMES, ("pos", "pos", "neg", "neg"), strict=True)
}


def find_count_columns(columns: Collection[Hashable], options: Mapping[str, Any]) -> dict[str, Any]:
    """Map each cell, total and rate to its column. Only cells are recognised by their headers."""
    roles: dict[str, Any] = {}
    for role, name in options.items():
        if name is None:
            continue
        if not pd.api.types.is_hashable(name) or isinstance(name, float):
            raise TypeError(f"{role} must name a column of the frame; got a {type(name).__name__}.")
        if (column := find_column(name, columns)) in roles.values():
            raise ValueError(f"{role} needs a column of its own, but {column!r} is named twice.")
        roles[role] = column
    # pandas and R give a repeated header the suffix .1.
    headers = [(name, re.sub(r"\.+\d+$|[^\w%+/]|_", "", fold_text(name))) for name in columns]
    headers = [(name, text) for name, text in headers if name not in roles.values()]
    for cell in (cell for cell in CELL_NAMES if cell not in roles):
        matches = [name for name, text in headers if re.fullmatch(_HEADER_PATTERNS[cell], text)]
        if len(matches) > 1:
            raise ValueError(
                f"The frame needs one column for each count, but has {len(matches)} for {cell}: "
                f"{format_values(matches)}. Name one with {cell}=."
            )
        if matches:
            roles[cell] = matches[0]
    for correct, incorrect, total, rate in _CLASS_ROLES:
        if rate in roles and total not in roles:
            raise ValueError(
                f"{rate}= needs {total}=, the column that holds {correct} + {incorrect}."
            )
        if len(roles.keys() & {correct, incorrect, total, rate}) < 2:
            cell = incorrect if correct in roles else correct
            advice = describe_parse_problem(columns) or (
                f" Name its column with {cell}=. A column of {correct} + {incorrect} is not "
                f"{cell}: name it with {total}=, and the index test's {rate}, if needed, with "
                f"{rate}=."
            )
            raise ValueError(
                f"The frame needs one column each for tp, fp, fn and tn, but has 0 for {cell}."
                f"{advice} Columns: {format_values(columns, 30)}."
                + choose_by_language(
                    "", r=" For rows, name the tests in a formula: index ~ reference."
                )
            )
    return roles


def read_cells(frame: pd.DataFrame, roles: Mapping[str, Hashable]) -> list[dict[str, int] | str]:
    """Return each row's four cells, or the reason why they are invalid."""
    columns = {role: frame[name].tolist() for role, name in roles.items()}
    minimum_decimals = 0
    for rate in (rate for *_, rate in _CLASS_ROLES if rate in roles):
        columns[rate] = _read_rates(columns[rate], str(roles[rate]))
        # A float loses its trailing zeros, so 0.9 beside 0.85 is 0.90.
        minimum_decimals = min(2, max(minimum_decimals, *map(_count_decimals, columns[rate])))
    rows: list[dict[str, int] | str] = []
    for values in zip(*columns.values(), strict=True):
        row = {role: x for role, x in zip(roles, values, strict=True) if not is_blank(x)}
        try:
            cases, controls = (_read_class(row, roles, c, minimum_decimals) for c in _CLASS_ROLES)
            rows.append(cases | controls)
        except ValueError as error:
            rows.append(str(error))
    return rows


def _read_class(
    row: Mapping[str, object],
    roles: Mapping[str, Hashable],
    names: tuple[str, ...],
    minimum_decimals: int,
) -> dict[str, int]:
    """Return one reference class's two cells, checked against any total and rate in `row`.

    `names` is the class's entry of _CLASS_ROLES, and `roles` gives each role's column. A rate
    counts as rounded to at least `minimum_decimals`.
    """
    correct, incorrect, total, rate = names
    counts = {role: read_count(row[role], roles[role]) for role in names[:3] if role in row}
    proportion = check_probability(str(roles[rate]), row[rate]) if rate in row else None
    if len(counts) == 1 and total in counts and (proportion is not None or not counts[total]):
        counts[correct] = round((proportion or 0) * counts[total])
    if len(counts) < 2:
        blank_role = next(role for role in names if role in roles and role not in row)
        raise ValueError(f"{roles[blank_role]} is blank.")
    size = counts.get(total, sum(counts.values()))
    cells = {correct: size - counts.get(incorrect, 0), incorrect: size - counts.get(correct, 0)}
    cells |= {cell: counts[cell] for cell in cells if cell in counts}
    if min(cells.values()) < 0 or sum(cells.values()) != size:
        raise ValueError(f"{correct} and {incorrect} cannot add up to {roles[total]}, {size:,}.")
    if proportion is not None and size:
        tolerance = 10.0 ** -max(minimum_decimals, _count_decimals(proportion)) / 2
        if abs(cells[correct] / size - proportion) > tolerance + FLOAT32_TOLERANCE:
            raise ValueError(
                f"{roles[rate]} is {proportion:.6g}, but the {'' if correct in row else 'nearest '}"
                f"count gives {cells[correct]:,}/{size:,} = {cells[correct] / size:.4f}."
            )
    return cells


def read_count(value: object, name: Hashable) -> int:
    """Return the entry `value` of the column `name` as a count. It may be text like "1,105"."""
    if is_blank(value):
        raise ValueError(f"{name} is blank.")
    # One "NR" or "1,105" makes a whole column text. "1.000" stays text: it may mean a thousand.
    if isinstance(value, str) and not re.search(r"\.\d{3}$", value.strip()):
        with suppress(ValueError):
            value = float(re.sub(r"(?<=\d)[,\s](?=\d{3}\b)", "", value))
    return check_count(value, str(name))


def _read_rates(values: list[object], name: str) -> list[object]:
    """Convert proportions or percentages to proportions. Other values are returned unchanged."""
    texts = pd.Series([fold_text(value).replace(",", ".") for value in values])
    numbers = pd.to_numeric(texts.str.strip("% "), errors="coerce")
    is_percent = texts.str.endswith("%") | ("%" in name) | numbers.between(1, 100, "right")
    if is_percent.any() and (ambiguous := numbers[~is_percent & (numbers <= 1)].max()) > 0:
        raise ValueError(
            f"{name!r} holds {numbers[is_percent].max():g}, a percentage, and {ambiguous:g}, which "
            "may be a proportion. Give every value as a proportion, or every value with a % sign."
        )
    rates = numbers.mask(is_percent, numbers / 100).tolist()
    return [value if is_blank(rate) else rate for value, rate in zip(values, rates, strict=True)]


def _count_decimals(rate: object) -> int:
    """Return the number of decimals, up to 6, of a proportion, or 0 if it is not a float."""
    return len(f"{rate:.6f}".rstrip("0")) - 2 if isinstance(rate, float) else 0
