"""Read a frame with one study per row: its tables, study names, subgroups and total rows."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from dilstat.inputs.counting.rows import Key
from dilstat.inputs.limits import check_table_count
from dilstat.inputs.published.cells import find_count_columns, read_cells, read_count
from dilstat.inputs.published.counts import build_partly_verified_table
from dilstat.inputs.references import map_references_to_studies
from dilstat.inputs.request import to_term_list
from dilstat.inputs.text import (
    find_column,
    fold_text,
    format_values,
    is_blank,
    match_name,
    normalize_value,
)
from dilstat.messages.errors import check_choice, warn_user
from dilstat.messages.language import format_arguments, format_literal
from dilstat.numerics.arrays import Array
from dilstat.tables.articles import (
    ROW_NAMES,
    Articles,
    StudyMetadata,
    StudyTables,
    find_article_columns,
    identify_sheet_articles,
    is_year_header,
)
from dilstat.tables.axes import CELL_NAMES, UNVERIFIED_NAMES
from dilstat.tables.sample import AnnotatedSample, Sample, TableMetadata

_TOTAL_WORD = r"(grand |sub-? ?)?totals?|overall|pooled|combined|summary|all( studies)?"
_TOTAL_NAME = re.compile(rf"({_TOTAL_WORD})( \(.*\))?:?")
_TOTAL_PREFIX = re.compile(rf"({_TOTAL_WORD}|sum)\b")  # which a study's name may have too


class _StudyNames(NamedTuple):
    """The key of each row of a frame of studies, and the article that it comes from."""

    keys: list[Key]  # the subgroups, then the parts of the name
    key_names: tuple[str, ...]
    by: tuple[str, ...]
    articles: list[Articles]
    columns: dict[str, list[Hashable]]  # all that hold no counts

    def check_keys(self) -> None:
        """Raise if a subgroup is blank or has two spellings, or if two rows have the same key."""
        for index, column in enumerate(self.by):
            # A blank may mean "as above" or "not reported", and only the user knows which.
            if blank := [key[len(self.by)] for key in self.keys if key[index] == ""]:
                raise ValueError(
                    f"{column!r} is blank for {format_values(blank)}. Give every study its "
                    "subgroup, or a label such as 'not reported'."
                )
            first_labels: dict[str, Hashable] = {}
            for label in dict.fromkeys(key[index] for key in self.keys):
                normalized = fold_text(normalize("NFKC", str(label))).rstrip(".")
                if (first := first_labels.setdefault(normalized, label)) != label:
                    raise ValueError(
                        f"{column!r} holds {first!r} and {label!r}. If they are one subgroup, use "
                        "one spelling; if they are two, give them clearly different labels."
                    )
        if repeated := [key for key, count in Counter(self.keys).items() if count > 1]:
            raise ValueError(
                f"The names repeat a study: {format_values(repeated)}. Fill any merged cells, and "
                "name in study= the columns that tell the rows apart."
            )


def read_studies(
    frame: pd.DataFrame,
    s: object,
    *,
    study: object,
    by: object,
    columns: Mapping[str, Any],
    indeterminate: Mapping[Any, str] | None,
    totals: str,
) -> tuple[StudyTables, object]:
    """Return a table for each study, and `s` as one for all or by study.

    `columns` maps each cell, class total and rate to the column that the user named, or None.
    """
    check_table_count(len(frame))
    totals = check_choice("totals", totals, ("raise", "drop", "keep"))
    # Spreadsheets leave blank rows, which are not studies.
    has_row_names = not pd.api.types.is_integer_dtype(frame.index) and frame.index.nlevels == 1
    rows = frame.itertuples(index=has_row_names, name=None)
    mask = np.array([not all(map(is_blank, row)) for row in rows], bool)
    if not mask.any():
        raise ValueError("frame has no rows.")
    roles = find_count_columns(frame.columns, columns)
    samples = _build_study_tables(frame.loc[mask], roles, indeterminate)
    names = _read_study_names(frame.loc[mask], study, by, roles.values())
    if (is_total := _find_total_rows(samples, names, totals)).any():
        mask[np.flatnonzero(mask)[is_total]] = False
        samples = list(compress(samples, ~is_total))
        names = _read_study_names(frame.loc[mask], study, by, roles.values())
    names.check_keys()
    keys = [key if len(key) > 1 else key[0] for key in names.keys]
    tables = dict(zip(keys, samples, strict=True))
    cells = [{name: x[i] for name, x in names.columns.items()} for i in range(len(keys))]
    metadata = {
        key: StudyMetadata(names.articles[i], tables[key].failure_reason, cells[i])
        for i, key in enumerate(keys)
    }
    studies = StudyTables(tables, names.key_names, names.by, metadata)
    return studies, map_references_to_studies(s, frame, mask.tolist(), keys)


def _find_total_rows(samples: list[AnnotatedSample], names: _StudyNames, action: str) -> Array:
    """Return the mask of rows that are totals of other rows, judged by name and by counts.

    `action` is the option `totals`, which decides the rows that meet only one of the two criteria.
    """
    counts = np.array([annotated.sample.counts for annotated in samples])
    keys = [key[len(names.by) :] for key in names.keys]  # an assay's subgroup may be "total"
    labels = [
        [fold_text(label) for label in (*key, *articles.values())]
        for key, articles in zip(keys, names.articles, strict=True)
    ]
    has_prefix = np.array([any(map(_TOTAL_PREFIX.match, row)) for row in labels])
    has_name = np.array([bool(_TOTAL_NAME.fullmatch(row[0])) for row in labels])
    # Among many small tables that have only row numbers, adjacent sums arise by chance.
    minimum_run = np.where(has_name, 1, 2 if any(names.articles) else len(counts))
    is_total, is_sum = np.zeros((2, len(counts)), bool)
    # A grand total shows only once the subtotals are removed. Named rows are removed first.
    while (sums := _find_sum_rows(counts * ~is_sum[:, None], minimum_run)).any():
        is_total |= sums & has_prefix
        is_sum |= sums & has_prefix if sums[has_prefix].any() else sums
    is_ambiguous = (is_sum | has_name & counts.any(axis=1)) & ~is_total
    display_keys = [key if len(key) > 1 else key[0] for key in keys]
    if is_ambiguous.any() and action == "raise":
        raise ValueError(
            "Cannot tell totals from studies: "
            f"{format_values(compress(display_keys, is_ambiguous))}. A total is named as one and "
            "equals the sum of other rows, and these meet only one condition. Pass "
            f"{format_arguments(totals='drop')} if they are totals, or "
            f"{format_arguments(totals='keep')} if they are studies."
        )
    if is_total.any():
        warn_user(
            f"Set aside as a total of other rows, and not fitted as a study: "
            f"{format_values(compress(display_keys, is_total))}."
        )
    return np.asarray(is_total | is_ambiguous & (action == "drop"))


def _find_sum_rows(counts: Array, minimum_run: Array) -> Array:
    """Return the mask of rows that sum all others, or `minimum_run` or more adjacent rows.

    `counts` has shape (rows, 4), and `minimum_run` has shape (rows,).
    """
    rows = np.flatnonzero(counts.any(axis=1))
    is_sum = (2 * counts == counts.sum(axis=0)).all(axis=1) & (len(rows) > 2)
    for order in (rows, rows[::-1]):
        prefix_sums = counts[order].cumsum(axis=0) - counts[order]
        starts = {tuple(prefix): index for index, prefix in enumerate(prefix_sums.tolist())}
        for index, prefix in enumerate((prefix_sums - counts[order]).tolist()):
            run_length = index - starts.get(tuple(prefix), index)
            is_sum[order[index]] |= run_length >= minimum_run[order[index]]
    return np.asarray(is_sum)


def _build_study_tables(
    frame: pd.DataFrame, roles: Mapping[str, Hashable], indeterminate: object
) -> list[AnnotatedSample]:
    """Return a table for each row. A row with an invalid count gets a `problem` and no counts."""
    rules = {} if indeterminate is None else indeterminate
    if not isinstance(rules, Mapping) or any(
        v not in ("drop", *CELL_NAMES) for v in rules.values()
    ):
        raise ValueError(
            "indeterminate must map each column of non-evaluable results to 'drop' or to the cell "
            f"that it joins, as in {format_literal({'NEP': 'fn', 'NEN': 'fp'})}; "
            f"got {format_literal(indeterminate)}."
        )
    if rules and roles.keys() != set(CELL_NAMES):
        raise ValueError(
            "indeterminate needs the four cells, without positives= or negatives=: a class total "
            "may include or exclude the non-evaluable results."
        )
    actions = {find_column(name, frame.columns): action for name, action in rules.items()}
    actions |= {c: role for role in UNVERIFIED_NAMES if (c := match_name(role, frame.columns))}
    extra_counts = {name: frame[name].tolist() for name in actions}
    samples = []
    for row, cells in enumerate(read_cells(frame, roles)):
        counts = dict.fromkeys(("drop", *UNVERIFIED_NAMES, *CELL_NAMES), 0)
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            for name, action in actions.items():
                if not (action in UNVERIFIED_NAMES and is_blank(extra_counts[name][row])):
                    counts[action] += read_count(extra_counts[name][row], name)
        except ValueError as error:
            samples.append(AnnotatedSample(Sample((0, 0, 0, 0)), failure_reason=str(error)))
            continue
        unverified, recoded = (
            [counts[n] for n in UNVERIFIED_NAMES],
            sum(counts[c] for c in CELL_NAMES),
        )
        origin = TableMetadata(
            missing_count=sum(unverified), indeterminate_count=counts["drop"], recoded_count=recoded
        )
        annotated = build_partly_verified_table(
            [cells[c] + counts[c] for c in CELL_NAMES], unverified
        )
        samples.append(replace(annotated, metadata=origin))
    return samples


def _read_study_names(
    frame: pd.DataFrame, study: object, by: Any, count_columns: Collection[Hashable]
) -> _StudyNames:
    """Return each row's key and articles, from the options `study` and `by` or from the headers.

    The result does not depend on the column order. The `count_columns` hold no names.
    """
    index, levels = frame.index, {}
    if index.nlevels > 1 or index.name is not None or not pd.api.types.is_integer_dtype(index):
        for i, name in enumerate(index.names):
            default = f"level_{i}" if index.nlevels > 1 else ROW_NAMES
            levels[default if name is None else name] = index.get_level_values(i)
    columns: dict[Any, list[Any]] = {
        name: list(map(_read_label, values.tolist()))
        for name, values in (levels | dict(frame.items())).items()
    }
    by = _find_columns("by", by, columns)
    explicit = [name for name in _find_columns("study", study, columns) if name not in by]
    text = {name: list(map(str, columns[name])) for name in columns if name not in count_columns}
    article_columns = find_article_columns(text)
    text_columns = [n for n in text if n not in by and any(map(_is_text, columns[n]))]

    def rank_column(name: Hashable) -> tuple[int, bool, int]:
        """Return a sort key that prefers many distinct values, then text, then short values."""
        return -len(set(text[name]) - {""}), name not in text_columns, len("".join(text[name]))

    candidates = [name for name in article_columns if name not in by] or text_columns
    parts = (
        explicit
        or [name for name in candidates if name == match_name("study", columns)]
        or [name for name in levels if name not in by]
        or sorted(sorted(candidates, key=fold_text), key=rank_column)[:1]
    )
    # Without a header or study= to identify the articles, any column of text may do so.
    if not (article_columns or explicit):
        article_columns = [name for name in text_columns if len(set(text[name])) > 1]
    article_columns += parts * (len(parts) == 1)
    relevant = {*article_columns, *parts, *filter(is_year_header, text)}
    sources = identify_sheet_articles(
        {str(name): list(map(str, columns[name])) for name in relevant},
        list(map(str, article_columns)),
    )

    labels = [columns[name] for name in by]
    subgroups, key_names = tuple(map(str, by)), tuple(map(str, parts))
    if len(parts) > 1:
        keys = list(zip(*labels, *(columns[name] for name in parts), strict=True))
    else:
        keys = _build_unique_keys(labels, index, columns[parts[0]] if parts else index)
        if not (parts and parts[0] in index.names and not explicit):
            key_names = ("study_name" if "study" in subgroups else "study",)
    other_columns = {str(name): columns[name] for name in text}
    articles = sources or [{} for _ in keys]
    return _StudyNames(keys, subgroups + key_names, subgroups, articles, other_columns)


def _read_label(value: Any) -> Any:
    """Return a hashable label, with "" for a blank. A list, such as of authors, is joined."""
    if not pd.api.types.is_hashable(value):
        return ", ".join(map(str, value))
    return "" if is_blank(value) else normalize_value(value)


def _is_text(value: object) -> bool:
    """Return whether `value` is a string that contains a letter."""
    return isinstance(value, str) and any(map(str.isalpha, value))


def _find_columns(option: str, names: object, columns: Collection[Hashable]) -> list[Any]:
    """Return the distinct `columns` that match `names`, the one or more names in `option`."""
    if not all(map(pd.api.types.is_hashable, to_term_list(names))):
        raise TypeError(f"{option} must name a column of the frame, or be a list of such names.")
    return list(dict.fromkeys(find_column(name, columns) for name in to_term_list(names)))


def _build_unique_keys(
    groups: list[list[Hashable]], rows: Iterable[Hashable], names: Iterable[Hashable]
) -> list[Key]:
    """Return each row's (*subgroups, name). A repeat becomes "name (2)", and a blank "row 3"."""
    keys: dict[Key, None] = {}
    repeats: Counter[Key] = Counter()
    for row, label, *group in zip(rows, names, *groups, strict=True):
        name = f"row {row}" if label == "" else label
        key = first = (*group, name)
        while key in keys:  # one article often gives several tables
            repeats[first] += 1
            key = (*group, f"{name} ({repeats[first] + 1})")
        keys[key] = None
    return list(keys)
