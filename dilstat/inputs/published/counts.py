"""Validate a table that the user typed: counts, an audit's counts, or survey shares."""

__lazy_modules__ = ["dilstat.inputs.counting.two_by_two"]

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.counting.rows import ColumnNames, read_totals
from dilstat.inputs.counting.two_by_two import count_classifiers
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.text import fold_text, format_values, normalize_value
from dilstat.messages.errors import check_integer, check_probability, is_number
from dilstat.messages.language import choose_by_language, format_arguments, format_literal
from dilstat.numerics.arrays import Array
from dilstat.tables.audit import AnnotatedAuditSample, AuditSample
from dilstat.tables.axes import (
    CELL_NAMES,
    MAX_COUNT,
    NO_REFERENCE,
    PATTERN_COUNT,
    UNVERIFIED_NAMES,
)
from dilstat.tables.sample import AnnotatedSample, Sample, SurveyDesign, TableMetadata

_SHARE_TOLERANCE = 2e-3  # rounding error in the sum of four shares printed to three decimals
_COVARIANCE_TOLERANCE = 0.02  # rounding error of a printed covariance, relative to its maximum
_COUNT_TOLERANCE = 1e-4  # floating-point error of rate * total, in single precision too
LAYOUTS = {
    "paper": ("tn", "fn", "fp", "tp"),
    "textbook": ("tp", "fp", "fn", "tn"),
    "sklearn": ("tn", "fp", "fn", "tp"),
}


def check_count(value: object, name: str) -> int:
    """Return `value` as a non-negative int, allowing for floating-point error."""
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    if (
        isinstance(value := normalize_value(value), float)
        and min(value % 1, -value % 1) < _COUNT_TOLERANCE
    ):
        value = round(value)
    return check_integer(name, value, 0, MAX_COUNT)


def check_cell_counts(*counts: object) -> tuple[int, ...]:
    """Return the counts tp, fp, fn and tn as ints. Raise if all are 0."""
    checked = tuple(map(check_count, counts, CELL_NAMES, strict=True))
    if not any(checked):
        raise ValueError("tp, fp, fn and tn are all 0: the table has no rows.")
    return checked


def read_array_counts(table: object, layout: str | None) -> tuple[int, ...]:
    """Return (tp, fp, fn, tn) from a 2 x 2 array or four counts in the order of `layout`."""
    cells = np.asarray(table, dtype=object)
    if cells.shape != (2, 2) and (cells.shape != (4,) or layout is None):
        example = choose_by_language(
            "DilationModel.from_counts(tp=, fp=, fn=, tn=)", r="c(tp=, fp=, fn=, tn=)"
        )
        raise ValueError(
            f"data must be a frame of rows, a crosstab or a 2 x 2 array; got an array of shape "
            f"{cells.shape}. Give four counts named, as in {example}, or with layout=."
        )
    if not isinstance(layout, str) or layout not in LAYOUTS:
        choices = "".join(
            "\n  layout={!r:11} [[{}, {}], [{}, {}]]".format(name, *order)
            for name, order in LAYOUTS.items()
        )
        raise ValueError(
            "A 2 x 2 array does not say which cell is which; got "
            f"{format_arguments(layout=layout)}. Pass one of{choices}"
        )
    by_name = dict(zip(LAYOUTS[layout], cells.flat, strict=True))
    return check_cell_counts(*(by_name[cell] for cell in CELL_NAMES))


def build_partly_verified_table(
    counts: Sequence[int], unverified: Sequence[object]
) -> AnnotatedSample:
    """Return the table of `counts` (tp, fp, fn, tn) and of rows without a reference result.

    `unverified` has the numbers of those rows that are index positive and index negative.
    """
    unverified_counts = list(map(check_count, unverified, UNVERIFIED_NAMES, strict=True))
    if not any(unverified_counts):
        return AnnotatedSample(Sample(tuple(counts)))
    records = {
        "t": [1, 1, 0, 0, 1, 0],
        "r": [1, 0, 1, 0, None, None],
        "count": [*counts, *unverified_counts],
    }
    names, rule = ColumnNames(), LabelRule()
    annotated = count_classifiers(read_totals([records], names, rule), names, rule).tables[()]
    return replace(annotated, metadata=TableMetadata(missing_count=sum(unverified_counts)))


def read_audit(
    cells: Sequence[object], unverified: Sequence[object], audited: object, cases: object
) -> AnnotatedAuditSample:
    """Return an audit's table from all rows in `cells` (tp, fp, fn, tn) and `unverified`.

    `audited` and `cases` give, by cell, the rows whose truth is known and those truly positive.
    """
    counts = [
        *check_cell_counts(*cells),
        *map(check_count, unverified, UNVERIFIED_NAMES, strict=True),
    ]
    return _build_audit(dict(enumerate(counts)), audited, cases, TableMetadata())


def read_index_audit(
    cells: Sequence[object], audited: object, cases: object
) -> AnnotatedAuditSample:
    """Return `read_audit` with no reference. `cells` are the index positives and negatives."""
    metadata = TableMetadata(reference_name=NO_REFERENCE)
    pairs = zip(cells, metadata.cell_names.items(), strict=True)
    counts = {index: check_count(value, name) for value, (index, name) in pairs}
    return _build_audit(counts, audited, cases, metadata)


def _build_audit(
    counts: Mapping[int, int], audited: object, cases: object, metadata: TableMetadata
) -> AnnotatedAuditSample:
    """Return the audit of the rows in `counts`, by pattern, after checking the user's counts."""
    rows = np.array([counts.get(index, 0) for index in range(PATTERN_COUNT)], float)
    indices = {metadata.pattern_names[index]: index for index in counts}
    if (audited is None) != (cases is None):
        raise ValueError(
            "Give both audited, the rows of each cell whose truth is known, and cases, how many "
            "of those are truly positive."
        )
    audited_counts = _parse_cell_counts("audited", audited, indices)
    case_counts = _parse_cell_counts("cases", cases, indices)
    if len(unspecified := np.flatnonzero((audited_counts > 0) & np.isnan(case_counts))):
        raise ValueError(
            f"cases has no count for {metadata.pattern_names[unspecified[0]]}, which was "
            "audited. Write 0 if none of its audited rows is truly positive."
        )
    audited_counts, case_counts = np.nan_to_num(audited_counts), np.nan_to_num(case_counts)
    for name, subset, total, noun in (
        ("audited", audited_counts, rows, "rows"),
        ("cases", case_counts, audited_counts, "audited rows"),
    ):
        for cell in np.flatnonzero(subset > total).tolist():
            raise ValueError(
                f"{name} has {subset[cell]:,.0f} for {metadata.pattern_names[cell]}, which has "
                f"only {total[cell]:,.0f} {noun}. The cells count all rows, audited or not."
            )
    return AnnotatedAuditSample(
        AuditSample(rows, audited_counts, case_counts), metadata, TableMetadata()
    )


def _parse_cell_counts(option: str, argument: Any, indices: Mapping[str, int]) -> Array:
    """Return counts given by cell name, or in the cells' order, in the order of PATTERN_NAMES.

    `indices` has each name's pattern. The result is NaN for each one that `argument` omits.
    """
    cells = list(indices)[: len(CELL_NAMES)]
    if argument is None:
        by_name = {}
    elif hasattr(argument, "keys"):
        by_name = {fold_text(key): argument[key] for key in argument.keys()}  # noqa: SIM118
        if by_name.keys() - indices.keys() or len(by_name) < len(argument):
            raise ValueError(
                f"{option} must name each cell at most once, from {format_values(indices)}; "
                f"got {format_values(argument.keys())}."
            )
    elif np.ndim(np.asarray(argument, dtype=object)) == 1 and len(argument) == len(cells):
        by_name = dict(zip(cells, argument, strict=True))
    else:
        raise ValueError(
            f"{option} must be counts by cell, as in {format_literal({cells[1]: 20})}, or "
            f"{len(cells)} counts in the order {', '.join(cells)}; got {format_literal(argument)}."
        )
    counts = np.full(PATTERN_COUNT, np.nan)
    for name, value in by_name.items():
        counts[indices[name]] = check_count(value, f"{option} for {name}")
    return counts


def read_shares(shares: object, cov: object, nobs: object, df: Any) -> Sample:
    """Return the sample for four cell shares and their covariance, as survey software estimates."""
    if not isinstance(shares, Mapping | pd.Series):
        raise TypeError(
            "shares must be a dict or Series named tp, fp, fn and tn, so that their order is known."
        )

    order = _find_cell_order(list(shares.keys()), "shares")
    checked = [
        check_probability(f"shares[{name!r}]", normalize_value(x)) for name, x in shares.items()
    ]
    values = np.array(checked)[order]
    if abs(values.sum() - 1) > _SHARE_TOLERANCE:
        raise ValueError(
            f"shares must sum to 1, but sum to {values.sum():g}. Use proportions of all rows."
        )
    nobs = check_integer("nobs", nobs, 2, MAX_COUNT)
    if not (is_number(df) and df > 0):
        raise ValueError(
            f"df must be the design's degrees of freedom, or infinity; got {normalize_value(df)!r}."
        )
    values /= values.sum()
    covariance = _read_covariance(cov, order, values)
    # These counts only record which cells are empty, and sum to nobs.
    counts = np.maximum(np.round(values * nobs), values > 0).astype(int)
    counts[counts.argmax()] += nobs - counts.sum()
    design = SurveyDesign(
        shares=tuple(values.tolist()),
        covariance=tuple(map(tuple, covariance.tolist())),
        unit_count=nobs,
        effective_unit_count=nobs,
        stratum_count=1,
        is_clustered=False,
        is_weighted=False,
        design_df=float(df),
        is_external=True,
    )
    return Sample(tuple(counts.tolist()), design)


def _find_cell_order(names: list[Hashable], subject: str) -> list[int]:
    """Return the indices of tp, fp, fn and tn in `names`. `subject` begins the error message."""
    folded = list(map(fold_text, names))
    if sorted(folded) != sorted(CELL_NAMES):
        raise ValueError(f"{subject} must be named tp, fp, fn and tn; got {names}.")
    return [folded.index(cell) for cell in CELL_NAMES]


def _read_covariance(cov: object, order: list[int], shares: Array) -> Array:
    """Return the validated (4, 4) covariance of `shares`, in the order tp, fp, fn, tn.

    A labelled frame is read by its labels, and anything else is permuted by `order`.
    """
    row_order = column_order = order
    if isinstance(cov, pd.DataFrame) and not isinstance(cov.columns, pd.RangeIndex):
        column_order = _find_cell_order(list(cov.columns), "The columns of cov")
        has_default_index = isinstance(cov.index, pd.RangeIndex)
        row_order = (
            column_order
            if has_default_index
            else _find_cell_order(list(cov.index), "The rows of cov")
        )
    matrix = np.asarray(cov, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise ValueError(f"cov must be a 4 x 4 matrix of numbers, with none missing; got {cov!r}.")
    matrix = matrix[np.ix_(row_order, column_order)]
    scale = abs(matrix).max()
    if (
        not scale
        or np.linalg.eigvalsh(matrix)[0] < -_COVARIANCE_TOLERANCE * scale
        or abs(matrix - matrix.T).max() > _COVARIANCE_TOLERANCE * scale
    ):
        raise ValueError(
            "cov is no covariance matrix: it must be symmetric, not all 0, and give no negative "
            "variance."
        )
    if abs(matrix.sum(1)).max() > 5 * _COVARIANCE_TOLERANCE * scale:
        raise ValueError(
            "Each row of cov must sum to 0, as the shares sum to 1. Give their whole covariance, "
            "not only the variances, and not that of totals."
        )
    if (matrix.diagonal() > shares * (1 - shares) + _SHARE_TOLERANCE).any():
        raise ValueError("cov is too large for these shares. Is it that of percentages?")
    return np.asarray((matrix + matrix.T) / 2)
