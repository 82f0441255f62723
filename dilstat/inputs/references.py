"""Assign each table of a model its reference accuracy `s`, and any case-control prevalence."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import REFERENCE_KEYS, Reference, as_reference
from dilstat.identification.bounds import PrevalenceRange
from dilstat.inputs.frames.columns import read_numbers
from dilstat.inputs.frames.r_objects import convert_r_reference
from dilstat.inputs.text import find_column, fold_text, format_values, normalize_value
from dilstat.messages.errors import check_probabilities
from dilstat.messages.language import choose_by_language
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import KeyedTables


def to_reference_argument(s: object) -> object:
    """Return `s` with an R object, a Series or a frame (a row for each key) as a dict."""
    s = convert_r_reference(s)
    if isinstance(s, pd.DataFrame):
        return s.to_dict("index")
    return s.to_dict() if isinstance(s, pd.Series) else s


def resolve_references(s: object, keyed_tables: KeyedTables | JointTables) -> list[Reference]:
    """Return each table's Reference, from one `s` for all tables or a mapping by key."""
    s = to_reference_argument(s)
    if not (keyed_tables.key_names and isinstance(s, Mapping) and is_keyed_by_table(s)):
        return [as_reference(s)] * len(keyed_tables.tables)
    by_key = {normalize_value(key): value for key, value in s.items()}
    keys, references = _match_table_keys("s", by_key, keyed_tables), {}
    for key in dict.fromkeys(keys):
        try:
            references[key] = as_reference(by_key[key])
        except (TypeError, ValueError) as error:
            raise type(error)(f"s for {key!r}: {error}") from None
    return [references[key] for key in keys]


def resolve_prevalences(
    prevalence: object, keyed_tables: KeyedTables | JointTables
) -> list[PrevalenceRange]:
    """Return each table's prevalence range or None, from one for all tables or a mapping by key."""
    if not (keyed_tables.key_names and isinstance(prevalence, Mapping | pd.Series)):
        return [_parse_prevalence(prevalence)] * len(keyed_tables.tables)
    by_key = {normalize_value(key): value for key, value in prevalence.items()}
    keys = _match_table_keys("case_control_prevalence", by_key, keyed_tables)
    return [_parse_prevalence(by_key[key]) for key in keys]


def apply_prevalence(prevalence: object, keyed_tables: KeyedTables) -> KeyedTables:
    """Return the tables as case-control samples with this `prevalence`, unless it is None."""
    if prevalence is None:
        return keyed_tables
    if any(annotated.sample.incomplete_count for annotated in keyed_tables.tables.values()):
        raise ValueError("A case-control sample has no unverified rows. Leave one of the two out.")
    prevalences = resolve_prevalences(prevalence, keyed_tables)
    tables = {
        key: replace(annotated, sample=replace(annotated.sample, prevalence=value))
        for (key, annotated), value in zip(keyed_tables.tables.items(), prevalences, strict=True)
    }
    return replace(keyed_tables, tables=tables)


def _parse_prevalence(value: object) -> PrevalenceRange:
    """Return a prevalence or a range of them as (low, high), or None if `value` is None."""
    if value is None:
        return None
    limits = check_probabilities("case_control_prevalence", value, strict=True)
    if len(limits) > 2 or limits[0] > limits[-1]:
        raise ValueError(
            "case_control_prevalence must be the population's prevalence, or a range "
            f"{choose_by_language('', r='c')}(low, high); got {value!r}."
        )
    return limits[0], limits[-1]


def is_keyed_by_table(s: Mapping[object, Any]) -> bool:
    """Return whether `s` maps table keys to references, and is not itself one reference.

    One reference has one of REFERENCE_KEYS, or only scalars under misspelt keys.
    """
    if any(isinstance(value, Reference | Mapping) for value in s.values()):
        return True
    has_measure = not REFERENCE_KEYS.isdisjoint(map(fold_text, s))
    return not (has_measure or all(map(pd.api.types.is_scalar, s.values())))


def _match_table_keys(
    option: str, values: Mapping[Hashable, object], keyed_tables: KeyedTables | JointTables
) -> list[Hashable]:
    """Return the key of each table in `values`, the mapping that was passed as `option`.

    That is the table's whole key, one level of it, or all its levels but the first.
    """
    keys: list[Any] = list(keyed_tables.tables)
    names, candidates = keyed_tables.key_names, [keys]
    if len(names) > 1:
        candidates += [[key[level] for key in keys] for level in range(len(names))]
    if len(names) > 2:
        candidates.append([key[1:] for key in keys])
    matches = [candidate for candidate in candidates if all(key in values for key in candidate)]
    if not matches:
        nearest = max(candidates, key=lambda candidate: sum(key in values for key in candidate))
        absent = dict.fromkeys(key for key in nearest if key not in values)
        raise ValueError(
            f"{option} has no entry for {format_values(absent)}. Its keys are "
            f"{format_values(values)}."
        )
    if len(matches) > 1 and matches[0] is not keys:
        raise ValueError(
            f"The keys of {option} fit more than one of {format_values(names)}. Use whole keys."
        )
    return matches[0]


def map_references_to_studies(
    s: Any, frame: pd.DataFrame, mask: Sequence[bool], keys: Sequence[Hashable]
) -> object:
    """Return `s` by study key if it names columns or has an entry per row, and else unchanged.

    `mask` selects the rows of `frame` that are studies, and `keys` has one key for each of those.
    """
    s = convert_r_reference(s)
    if isinstance(s, Mapping) and any(isinstance(value, str) for value in s.values()):
        columns = [_expand_to_rows(value, frame) for value in s.values()]
        s = [dict(zip(s, row, strict=True)) for row in zip(*columns, strict=True)]
    elif isinstance(s, pd.Series | pd.DataFrame) and s.index.equals(frame.index):
        s = s.to_dict("records") if isinstance(s, pd.DataFrame) else s.tolist()
    elif not _has_entry_per_row(s, len(frame)):
        return s
    if len(s) != len(frame):
        raise ValueError(f"s has {len(s)} entries, but the frame has {len(frame)} rows.")
    return dict(zip(keys, compress(s, mask), strict=True))


def _expand_to_rows(value: object, frame: pd.DataFrame) -> list[object]:
    """Return the numbers in the column that `value` names, or else `value` once per row."""
    if not isinstance(value, str):
        return [value] * len(frame)
    return list(read_numbers(frame[find_column(value, frame.columns)], value).tolist())


def _has_entry_per_row(s: object, row_count: int) -> bool:
    """Return whether `s` is a sequence of references, and not one reference. Raise if ambiguous."""
    if not isinstance(s, list | tuple | np.ndarray):
        return False
    if any(isinstance(entry, Reference | Mapping) for entry in s):
        return True
    if any(map(pd.api.types.is_scalar, s)):
        return False
    if len(s) == row_count == 2:
        constructor = choose_by_language("Reference", r="list")
        raise ValueError(
            f"s={s!r} could be a pair for each of the two studies, or two ranges for both. Use "
            f"{constructor}(sensitivity=, specificity=), or a list of them."
        )
    return len(s) != 2
