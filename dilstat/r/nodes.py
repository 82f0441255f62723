"""R values encoded as plain Python values, which `serialization` writes in R's own format.

A vector node is ``(type, values, attributes)``. The type is "double", "integer", "logical",
"character" or "list". None or NaN among the values is NA, or NULL in a list. The attributes are
nodes. A bare float, bool or str is a vector of length one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dilstat.r.error_translation import R_COLUMNS

type Vector = tuple[str, list[Any], dict[str, Node]]
type Node = Vector | float | bool | str | None


def to_vector(r_type: str, values: Iterable[object], **attributes: Node) -> Vector:
    return r_type, list(values), attributes


def to_doubles(values: Iterable[SupportsFloat | None], **attributes: Node) -> Vector:
    numbers = (math.nan if value is None else float(value) for value in values)
    return to_vector("double", numbers, **attributes)


def to_strings(values: Iterable[object], **attributes: Node) -> Vector:
    strings = (None if value is None else str(value) for value in values)
    return to_vector("character", strings, **attributes)


def to_scalar(value: SupportsFloat | str | None) -> Node:
    """Return a vector of length one. NaN is a numeric NA, and None a character NA."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value is None:
        return to_strings([None])
    if isinstance(value, str):
        return str(value)
    return to_doubles([value]) if math.isnan(value) else float(value)


def to_list(members: Mapping[str, Node], *classes: str, **attributes: Node) -> Vector:
    """Return a named list of `members`, with the S3 `classes`."""
    if classes:
        attributes["class"] = to_strings(classes)
    return to_vector("list", members.values(), names=to_strings(members), **attributes)


def get_member(node: Vector, name: str) -> Any:
    """Return the member `name` of a list from `to_list`."""
    names: Any = node[2]["names"]
    return node[1][names[1].index(name)]


def to_matrix(
    rows: ArrayLike, row_names: Iterable[str], column_names: Iterable[str], *axis_names: str
) -> Vector:
    """Return a numeric matrix with dimnames, which `axis_names` name if they are given."""
    cells = np.asarray(rows, float)
    names = {"names": to_strings(axis_names)} if axis_names else {}
    dimnames = to_vector("list", [to_strings(row_names), to_strings(column_names)], **names)
    return to_doubles(cells.ravel("F"), dim=to_vector("integer", cells.shape), dimnames=dimnames)


def build_data_frame(columns: Mapping[str, Node], rows: int | Sequence[str]) -> Vector:
    """Return a data.frame of `columns`. `rows` is the number of rows, or their names."""
    if isinstance(rows, int):  # R stores automatic row names as c(NA, -n)
        row_names = to_vector("integer", [None, -rows] if rows else [])
    else:
        row_names = to_strings(rows)
    return to_list(columns, "data.frame", **{"row.names": row_names})


def to_data_frame(frame: pd.DataFrame, new_names: Mapping[str, str] = R_COLUMNS) -> Vector:
    """Return `frame` with its columns renamed by `new_names`. A text index gives the row names."""
    columns = {
        new_names.get(str(name), str(name)): _to_column(column) for name, column in frame.items()
    }
    has_row_names = len(frame) and all(isinstance(label, str) for label in frame.index)
    return build_data_frame(columns, list(frame.index) if has_row_names else len(frame))


def _to_column(column: pd.Series[Any]) -> Vector:
    """Return `column` as a logical, double or character vector, by the type of its values."""
    if column.dtype == float:
        return to_vector("double", column.tolist())
    values = [None if pd.isna(value) else value for value in column.tolist()]
    kind = pd.api.types.infer_dtype([value for value in values if value is not None])
    if kind == "boolean":
        return to_vector("logical", values)
    if column.dtype.kind in "iuf" or kind in ("integer", "floating", "mixed-integer-float"):
        return to_doubles(values)
    return to_strings(values)
