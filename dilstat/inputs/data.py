"""Detect the kind of data that the user passed, and dispatch it to the code that counts it."""

__lazy_modules__ = [
    "dilstat.inputs.counting.joint",
    "dilstat.inputs.counting.levels",
    "dilstat.inputs.counting.two_by_two",
    "dilstat.inputs.formula",
    "dilstat.inputs.frames.reader",
    "dilstat.inputs.published.crosstab",
]

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import Any, cast

import numpy as np
import pandas as pd

from dilstat.inputs.counting.classes import count_classes
from dilstat.inputs.counting.joint import count_scores, count_tests
from dilstat.inputs.counting.levels import Thresholds
from dilstat.inputs.counting.rows import EncodedRows
from dilstat.inputs.counting.two_by_two import (
    count_classifiers,
    count_partly_verified_classifiers,
    count_partly_verified_thresholds,
    count_thresholds,
)
from dilstat.inputs.formula import FormulaTerm, is_r_formula, parse_formula, read_r_formula
from dilstat.inputs.frames.r_objects import convert_from_r, get_dplyr_groups
from dilstat.inputs.frames.reader import PandasReader, Reader, build_empty_frame, get_column_names
from dilstat.inputs.limits import MAX_TABLES, check_test_count
from dilstat.inputs.published.counts import read_array_counts
from dilstat.inputs.published.crosstab import count_crosstab, is_crosstab
from dilstat.inputs.request import (
    Request,
    RowOptions,
    build_label_rule,
    build_request,
    is_name,
    to_term_list,
)
from dilstat.tables.axes import CELL_NAMES, S_BY
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import KeyedTables


def count_data(data: Any, request: Request, layout: str | None = None) -> KeyedTables:
    """Return the 2 x 2 tables of a data set, a frame of rows, a crosstab or a 2 x 2 array."""
    data, request = convert_from_r(data), _add_r_groups(data, request)
    data = getattr(data, "table_orig", data)  # statsmodels' .table has 0.5 for each zero
    if isinstance(data, pd.Series) and data.index.nlevels == 2:  # as from value_counts()
        data = data.unstack(fill_value=0)
    t, r = request.indexes[0], request.reference
    if _is_unlabelled_array(data):
        _reject_row_options(request, "a 2 x 2 array")
        request.rule.reject_options("An array has")
        if not (is_name(t) and is_name(r) and (t, r) == ("t", "r")):
            raise ValueError("t and r name columns or axes, and an array has none. Leave them out.")
        return KeyedTables.from_counts(read_array_counts(data, layout))
    is_named_frame = isinstance(data, pd.DataFrame) and is_name(t) and is_name(r)
    if is_named_frame and is_crosstab(data, t, r):
        _reject_row_options(request, "a crosstab")
        return count_crosstab(data, t, r, request.rule, layout)
    if layout is not None:
        raise ValueError(
            f"layout={layout!r} is for a 2 x 2 table, but data has rows. Leave it out."
        )
    return count_rows(data, _add_dataset_groups(data, request))


def count_rows(data: object, request: Request) -> KeyedTables:
    """Return the 2 x 2 table of each index test and group in a frame of rows."""
    reader = _create_reader(data, request)
    tests = reader.iter_tests()
    first = next(tests)
    if len(reader.names.indexes) > 1 and first[0].has_unverified:
        return count_partly_verified_classifiers(*_read_binary_tests(reader), request.rule)
    return count_classifiers(chain([first], tests), reader.names, request.rule)


def count_score_thresholds(data: object, request: Request, thresholds: Thresholds) -> KeyedTables:
    """Return the 2 x 2 table of each threshold of one score, and each group."""
    reader = _create_reader(data, request, thresholds)
    rows, levels = next(reader.iter_tests())
    if rows.has_unverified:
        rows, (score,) = reader.read_jointly(scores=True)
        return count_partly_verified_thresholds(rows, score, thresholds, request.rule)
    return count_thresholds(rows, levels, thresholds, request.rule)


def count_joint_tests(data: object, request: Request) -> JointTables:
    """Return each group's joint table of binary tests, followed by any true labels."""
    rows, columns = _read_binary_tests(_create_joint_reader(data, request))
    return count_tests(rows, columns, request.rule, truth_count=request.truth_count)


def count_joint_scores(data: object, request: Request, direction: object) -> JointTables:
    """Return each group's joint table of scores, with a level for each distinct value."""
    rows, columns = _create_joint_reader(data, request).read_jointly(scores=True)
    return count_scores(rows, columns, request.rule, direction, truth_count=request.truth_count)


def read_tests_with_s_by(
    data: object, request: Request, s_by: object
) -> tuple[EncodedRows, list[pd.Series]]:
    """Return the rows, with `s_by` in its role, and every index test's column."""
    request = replace(request, roles={**request.roles, S_BY.option: s_by})
    return _read_binary_tests(_create_joint_reader(data, request))


def count_joint_classes(data: object, request: Request) -> tuple[JointTables, tuple[object, ...]]:
    """Return each group's joint table of class labels, and the labels that its levels index."""
    reader = _create_joint_reader(data, replace(request, has_classes=True))
    rows, columns = _read_binary_tests(reader)
    return count_classes(rows, columns, request.rule, len(columns) - request.truth_count)


def _read_binary_tests(reader: Reader) -> tuple[EncodedRows, list[pd.Series]]:
    """Return one set of rows and every index test's column, none of which is a RecodedScore."""
    rows, columns = reader.read_jointly(scores=False)
    return rows, cast("list[pd.Series]", columns)


def _create_joint_reader(data: object, request: Request) -> Reader:
    """Return the reader for a joint count. Raise if `data` is an array or has too many tests."""
    if _is_unlabelled_array(data := convert_from_r(data)):
        raise TypeError(
            "data must be a frame of rows, and not an array. Pass arrays by keyword, without data. "
            "For published counts, give a row for each combination of results, and their counts "
            "as freq_weights."
        )
    request = _add_dataset_groups(data, request)
    if all(
        isinstance(term, str | FormulaTerm) for term in request.indexes
    ):  # not one score's values
        check_test_count(len(request.indexes))
    return _create_reader(data, request)


def build_formula_request(
    formula: Any, data: object, options: RowOptions, variables: Mapping[str, object]
) -> tuple[object, Request]:
    """Return the frame and the request that a Python or R `formula` describes."""
    rule, frame = build_label_rule(options), data
    if is_r_formula(formula):
        rule.has_subset = options.get("subset") is not None
        terms, frame = read_r_formula(formula, data, rule)
    else:
        terms = parse_formula(formula)
    request = build_request(options, variables, **terms._asdict(), rule=rule)
    return frame, _add_r_groups(data, request)


def _add_dataset_groups(data: Any, request: Request) -> Request:
    """Return `request` with a data set's own groups by default, so its studies are not pooled."""
    if _is_dataset(data) and not len(request.groups):
        return replace(request, groups=data.get("group_names", ()))
    return request


def _add_r_groups(data: object, request: Request) -> Request:
    """Return `request` with the groups that dplyr's group_by() set on `data`."""
    if not (groups := get_dplyr_groups(data)):
        return request
    terms = [*request.indexes, request.reference, *request.groups]
    used = {getattr(term, "text", term) for term in terms if is_name(term)}
    unused = [name for name in groups if name not in used]
    return replace(request, groups=[*unused, *request.groups])


def to_study_frame(data: Any) -> pd.DataFrame:
    """Return a frame or data set with one study per row as a pandas frame."""
    frame = _to_frame(data["tables"] if _is_dataset(data) and "tables" in data else data)
    if isinstance(frame, pd.DataFrame):
        return frame
    from dilstat.inputs.frames.query_engine import fetch_as_pandas

    return fetch_as_pandas(frame.read_head(MAX_TABLES + 1))


def _create_reader(data: object, request: Request, thresholds: Thresholds | None = None) -> Reader:
    """Return the pandas or query-engine reader for `data`, which is None if terms are arrays."""
    data, request = convert_from_r(data), _add_r_groups(data, request)
    frame = build_empty_frame(request.reference) if data is None else _to_frame(data)
    if not isinstance(frame, pd.DataFrame):
        from dilstat.inputs.frames.query_reader import QueryReader

        return QueryReader(frame, request, thresholds)
    shape = get_column_names(frame), len(frame)
    request = replace(
        request,
        indexes=to_term_list(request.indexes, *shape),
        groups=to_term_list(request.groups, *shape),
        verified_by=to_term_list(request.verified_by, *shape),
    )
    if data is None:
        frame = build_empty_frame(*request.indexes, request.reference)
    return PandasReader(frame, request, thresholds)


def _to_frame(data: Any) -> Any:
    """Return `data` as a pandas frame, or as the QueryEngine of another library's frame."""
    data = convert_from_r(data)
    if _is_dataset(data):
        data = data["data"]
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        raise TypeError(
            f"data is a dict of single values, with keys {list(data)}. For one table, use "
            f"DilationModel.from_counts({'=, '.join(CELL_NAMES)}=, s=)."
        )
    if isinstance(data, Mapping) or _is_records(data):
        return pd.DataFrame(data)
    if isinstance(data, str | PathLike):
        raise TypeError(f"data must be a frame; got {data!r}. Read a file with pandas.read_csv.")
    from dilstat.inputs.frames.query_engine import create_engine

    if (frame := create_engine(data)) is None:
        raise TypeError(
            "data must be a pandas, polars, Arrow, DuckDB or Dask frame, a dict of columns or a "
            f"loaded data set; got {type(data).__name__}."
        )
    return frame


def _is_dataset(data: object) -> bool:
    """Return whether `data` is a statsmodels Dataset, without the slow import of statsmodels."""
    return isinstance(data, dict) and isinstance(getattr(data, "data", None), pd.DataFrame)


def _is_records(data: object) -> bool:
    """Return whether `data` is a structured array or a list of dicts."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)


def _is_unlabelled_array(data: object) -> bool:
    """Return whether `data` is a plain sequence, or a 2 x 2 frame with default labels."""
    if isinstance(data, pd.DataFrame):
        return all(axis.name is None and axis.equals(pd.RangeIndex(2)) for axis in data.axes)
    return isinstance(data, list | tuple | np.ndarray) and not _is_records(data)


def _reject_row_options(request: Request, kind: str) -> None:
    """Raise if `request` has an option that needs rows. `kind` describes the data instead."""
    is_set = {"subset": request.subset is not None, "verified_by": len(request.verified_by)}
    if options := [*filter(is_set.get, is_set), *request.roles]:
        raise ValueError(f"{options[0]} needs a frame of rows, but data is {kind}.")
    if len(request.groups) or len(request.indexes) > 1:
        raise ValueError(f"Groups and several tests need a frame of rows, but data is {kind}.")
