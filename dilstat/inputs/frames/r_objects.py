"""Conversion between rpy2 objects and pandas.

rpy2's own converter turns an integer NA into -2147483648 and ignores haven's missing codes. rpy2 is
imported only after one of its objects has been passed.
"""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from dilstat.assumptions.reference import check_named_pairs
from dilstat.inputs.labels.values import ValueLabel
from dilstat.inputs.text import normalize_value
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array

if TYPE_CHECKING:
    from rpy2.rinterface import Sexp

_MEASURE_NAME = re.compile(
    r"((?P<se>se|[Ss]ens|Se|(?i:sensitivity))|sp|[Ss]pec|Sp|(?i:specificity))([12]|\.[\d.]+%)?"
)
_ATOMIC_TYPES = ("logical", "integer", "double", "character")
_INTEGER_NA = np.iinfo(np.int32).min


def is_r_object(value: object) -> bool:
    return type(value).__module__.startswith("rpy2.")


def call_base_r(function: str, *arguments: object, **options: object) -> Sexp:
    """Call a function of base R, bypassing rpy2's converters. Code is passed unevaluated."""
    from rpy2.rinterface import ListSexpVector, baseenv

    def quote_code(value: Any) -> object:
        if not (is_r_object(value) and value.typeof.name in ("SYMSXP", "LANGSXP")):
            return value
        return baseenv["as.call"](ListSexpVector([baseenv["quote"], value]))

    return baseenv[function](*map(quote_code, arguments), **options)


def get_r_element(value: Sexp, index: int) -> Sexp:
    """Return the element of an R list or call at the 0-based `index`."""
    return call_base_r(".subset2", value, index + 1)


def get_r_attribute(value: Sexp, name: str) -> Sexp:
    """Return the attribute `name` of an R object, or () if it has none."""
    attribute = call_base_r("attr", value, name, exact=True)
    return () if _get_r_type(attribute) == "NULL" else attribute


def _get_r_type(value: Sexp) -> str:
    """Return R's ``typeof(value)``."""
    return str(call_base_r("typeof", value)[0])


def convert_from_r(value: Any) -> Any:
    """Return an R data frame, table, matrix or vector in pandas or NumPy; any other value as is."""
    if not is_r_object(value):
        return value
    reject_survey_object(value.rclass)
    if "data.frame" in value.rclass:
        names = list(get_r_attribute(value, "names"))
        columns = {i: convert_r_vector(get_r_element(value, i)) for i in range(len(names))}
        frame = pd.DataFrame(columns).set_axis(names, axis=1)
        row_names = call_base_r("attr", value, "row.names")
        return frame.set_axis(list(row_names)) if _get_r_type(row_names) == "character" else frame
    if len(get_r_attribute(value, "dim")) > 1:
        return _convert_r_table(value)
    return convert_r_vector(value)


def reject_survey_object(r_classes: Iterable[str]) -> None:
    """Raise if `r_classes` are those of a table or design of R's survey package."""
    if not {"svytable", "survey.design", "svyrep.design"}.isdisjoint(r_classes):
        raise ValueError(
            "A svytable holds estimated population totals, which are no sample size. "
            + choose_by_language(
                "For a survey design, pass its rows with weights=, cluster= and strata=, or "
                "svymean()'s estimates to DilationModel.from_shares.",
                r="Pass the design itself, as in dilation_test(t ~ r, design, s).",
            )
        )


def get_dplyr_groups(data: Any) -> list[str]:
    """Return the columns by which dplyr's group_by() has grouped `data`, if it is such a frame."""
    if not (is_r_object(data) and "grouped_df" in data.rclass):
        return []
    names = get_r_attribute(get_r_attribute(data, "groups"), "names")
    return [name for name in names if name != ".rows"]


def convert_r_reference(s: Any) -> Any:
    """Return the reference accuracy `s` in plain Python, keeping the names of an R vector."""
    return check_named_pairs(_convert_nested_list(s)) if is_r_object(s) else s


def _convert_nested_list(value: Sexp) -> object:
    """Return an R list or vector as a dict if it has names, and else as a list or a scalar."""
    if _get_r_type(value) == "list":
        items = [_convert_nested_list(get_r_element(value, i)) for i in range(len(value))]
    else:
        items = np.asarray(convert_r_vector(value)).tolist()
    if names := list(get_r_attribute(value, "names")):
        return normalize_measure_names(dict(zip(names, items, strict=True)))
    return items[0] if len(items) == 1 else items


def normalize_measure_names(s: dict[str, Any]) -> dict[str, Any]:
    """Return `s` keyed by the names in REFERENCE_KEYS, or unchanged if it has any other key.

    R users write se and sp. c() names the limits of a range se1 and se2, and quantile() se.2.5%.
    """
    limits: dict[str, list[object]] = {}
    for name, value in s.items():
        if name == "error_rate":
            limits[name] = [value]
            continue
        match = _MEASURE_NAME.fullmatch(name.strip())
        if not match or (isinstance(value, dict) and any(map(_MEASURE_NAME.fullmatch, value))):
            return s
        values = value.values() if isinstance(value, dict) else [value]
        limits.setdefault("sensitivity" if match["se"] else "specificity", []).extend(values)
    return {name: values[0] if len(values) == 1 else values for name, values in limits.items()}


def convert_to_r_vector(column: pd.Series) -> Sexp:
    from rpy2 import rinterface, robjects
    from rpy2.robjects import pandas2ri

    if column.dtype.kind in "biuf":
        numbers = rinterface.FloatSexpVector(column.to_numpy(float, na_value=np.nan).tolist())
        return call_base_r("as.logical", numbers) if column.dtype.kind == "b" else numbers
    with (robjects.default_converter + pandas2ri.converter).context() as converter:
        return converter.py2rpy(column)


def normalize_r_numbers(vector: Sexp) -> Sexp:
    """Return an integer64 or haven vector as R doubles, with NA for its missing codes.

    Any other vector is returned unchanged.
    """
    if "integer64" in vector.rclass:  # whose arithmetic truncates doubles
        return convert_to_r_vector(pd.Series(convert_r_vector(vector)))
    if "haven_labelled" in vector.rclass and _get_r_type(vector) != "character":
        return convert_to_r_vector(pd.Series(_read_atomic_vector(vector)))
    return vector


def convert_r_vector(vector: Sexp) -> Array | ExtensionArray:
    """Return a column of an R frame as an array. Factors and value labels become categoricals."""
    classes, r_type = set(vector.rclass), _get_r_type(vector)
    if r_type == "list" and classes <= {"list", "AsIs"}:
        cells = [get_r_element(vector, index) for index in range(len(vector))]
        cells = [None if _get_r_type(cell) == "NULL" else cell for cell in cells]
        if all(x is None or (_get_r_type(x) in _ATOMIC_TYPES and len(x) == 1) for x in cells):
            scalars = [None if cell is None else convert_r_vector(cell)[0] for cell in cells]
            array: ExtensionArray = pd.Series(scalars, dtype=object).infer_objects().array
            return array
    if r_type == "list" or len(get_r_attribute(vector, "dim")) > 1:
        # This placeholder raises an error only if the nested column is used.
        return pd.Series([[]] * int(call_base_r("NROW", vector)[0]), dtype=object).to_numpy()
    if "integer64" in classes:
        integers = np.array(call_base_r("unclass", vector).memoryview()).view(np.int64)
        return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)
    if classes & {"Date", "POSIXct"}:
        return _read_atomic_vector(call_base_r("as.character", vector))
    values = _read_atomic_vector(vector)
    if r_type == "logical":
        return pd.arrays.BooleanArray(values == 1, np.isnan(values))
    if "factor" in classes:
        levels = _read_atomic_vector(get_r_attribute(vector, "levels"))
        codes = np.nan_to_num(values, nan=0).astype(int) - 1
        return _build_categorical(codes, levels, is_ordered="ordered" in classes)
    if len(labels := get_r_attribute(vector, "labels")):
        names = get_r_attribute(labels, "names")
        texts = dict(zip(_read_atomic_vector(labels), names, strict=True))
        if texts.keys() & set(pd.unique(values[pd.notna(values)])):
            codes, uniques = pd.factorize(values, sort=True)
            categories = [
                ValueLabel.from_text_and_code(texts.get(x, str(normalize_value(x))), x)
                for x in uniques
            ]
            return _build_categorical(codes, categories)
    return values


def _read_atomic_vector(vector: Sexp) -> Array:
    """Return an R vector as floats or strings, with NaN or None for NA and haven missing codes."""
    if (r_type := _get_r_type(vector)) == "character":
        values = np.array([x if isinstance(x, str) else None for x in vector], object)
    elif r_type in ("double", "integer", "logical"):
        values = np.array(call_base_r("unclass", vector).memoryview(), float).ravel("F")
        with np.errstate(invalid="ignore"):
            # R's NA is a signalling NaN, which would make NumPy warn in every operation.
            values[np.isnan(values) if r_type == "double" else values == _INTEGER_NA] = np.nan
    else:
        raise TypeError(f"An R column must hold one plain value a row; got the type {r_type!r}.")
    missing = pd.Series(values).isin(list(get_r_attribute(vector, "na_values"))).to_numpy()
    if na_range := list(get_r_attribute(vector, "na_range")):
        missing = missing | ((na_range[0] <= values) & (values <= na_range[1]))
    values[missing] = None
    return values


def _build_categorical(
    codes: Array, labels: Sequence[object] | Array, *, is_ordered: bool = False
) -> pd.Categorical:
    """Return the categorical ``labels[codes]``. Labels may repeat; None and code -1 are missing."""
    categories = pd.Index(list(dict.fromkeys(x for x in labels if x is not None)), dtype=object)
    category_codes = np.append(categories.get_indexer(pd.Index(list(labels), dtype=object)), -1)
    return pd.Categorical.from_codes(category_codes[codes], categories, is_ordered)


def _convert_r_table(table: Sexp) -> pd.DataFrame | Array:
    """Return an R table or matrix as a DataFrame, or as a 2-d array if it lacks dimnames."""
    shape, dimnames = list(get_r_attribute(table, "dim")), get_r_attribute(table, "dimnames")
    if len(shape) > 2:
        raise ValueError(
            f"The table has {len(shape)} dimensions. For groups, pass R's as.data.frame(table) "
            "with freq_weights='Freq'."
        )
    cells = _read_atomic_vector(normalize_r_numbers(table)).reshape(shape, order="F")
    axis_labels = [get_r_element(dimnames, axis) for axis in range(len(dimnames))]
    if not axis_labels or "NULL" in map(_get_r_type, axis_labels):
        return cells
    axis_names = list(get_r_attribute(dimnames, "names")) or ["", ""]
    index, columns = (
        pd.Index(_read_atomic_vector(labels), name=name or None)
        for labels, name in zip(axis_labels, axis_names, strict=True)
    )
    return pd.DataFrame(cells, index, columns)
