"""Decode the R package's requests into count tables, frames and references.

R has already counted the rows into patterns (distinct combinations of values). An encoded column
has a "kind", its distinct "levels", and "codes" that index them from 1, with 0 for NA. An R vector
of length one arrives as a scalar, and a longer one as a list.
"""

from collections.abc import Iterator, Mapping
from string import digits
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Reference
from dilstat.inputs.counting.levels import Thresholds
from dilstat.inputs.counting.rows import ColumnNames, count_units, read_totals
from dilstat.inputs.counting.two_by_two import count_classifiers, count_thresholds
from dilstat.inputs.data import count_data
from dilstat.inputs.expressions.evaluation import Evaluator
from dilstat.inputs.expressions.syntax import (
    ColumnReference,
    Constant,
    Node,
    RCall,
    build_r_operation,
)
from dilstat.inputs.expressions.values import ArrayEngine
from dilstat.inputs.formula import FormulaTerm
from dilstat.inputs.frames.frequency_tables import reject_frequency_table
from dilstat.inputs.frames.r_objects import normalize_measure_names
from dilstat.inputs.frames.reader import add_term_to_errors
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import ValueLabel
from dilstat.inputs.published.counts import (
    build_partly_verified_table,
    check_cell_counts,
    read_shares,
)
from dilstat.inputs.published.studies import read_studies
from dilstat.inputs.request import Request, build_label_rule, check_verified_by
from dilstat.inputs.text import fold_text
from dilstat.numerics.arrays import Array
from dilstat.r.error_translation import format_key
from dilstat.tables.axes import CELL_NAMES, ROLES, UNVERIFIED_NAMES
from dilstat.tables.count_table import RowTypeCovariance, SampleMetadata
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import AnnotatedSample, KeyedTables

# A named R list. Its values are scalars, lists and dicts whose types only the R code declares.
type RList = Mapping[str, Any]

_REFERENCE_CONSTRUCTORS = ("from_validation", "polygon", "segment", "disk")


def as_list(value: object) -> list[Any]:
    """Return the elements of an R vector, which arrives as a list, a scalar or None."""
    return value if isinstance(value, list) else [] if value is None else [value]


def restore_integers(value: object) -> Any:
    """Return `value` with each whole float as an int, recursively. R sends 3 as 3.0."""
    if isinstance(value, list):
        return list(map(restore_integers, value))
    if isinstance(value, dict):
        return {key: restore_integers(member) for key, member in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def decode_reference(s: object) -> Any:
    """Return R's `s` as the models take it: a `Reference`, numbers, or these by group."""
    if isinstance(s, list):
        return list(map(decode_reference, s))
    if not isinstance(s, dict):
        return s
    if s.get("shape") in _REFERENCE_CONSTRUCTORS:
        return getattr(Reference, s["shape"])(**s["arguments"])
    return normalize_measure_names({name: decode_reference(value) for name, value in s.items()})


def match_group_keys(option: object, tables: KeyedTables | JointTables) -> Any:
    """Return an `option` that is given by group, with R's list names replaced by the group keys.

    A name may stand for a whole key, one part of it, or all parts but the first.
    """
    if not (isinstance(option, dict) and tables.key_names):
        return option
    keys = list(tables.tables)
    parts = [part for key in keys if isinstance(key, tuple) for part in (*key, key[1:])]
    by_name = {format_key(key): key for key in [*reversed(parts), *keys] if key != ()}
    by_name |= {format_key(x): x[0] for x in parts if isinstance(x, tuple) and len(x) == 1}
    return {by_name.get(name, name): value for name, value in option.items()}


def decode_frame(data: RList) -> pd.DataFrame:
    """Return the frame with the encoded "columns", their "names" and any row names, "rows"."""
    arrays = map(_decode_column, data["columns"])
    frame = pd.DataFrame(dict(enumerate(pd.Series(array, dtype=array.dtype) for array in arrays)))
    frame = frame.set_axis(as_list(data["names"]), axis=1)
    if data.get("rows") is None:
        return frame
    return frame.set_axis(restore_integers(as_list(data["rows"])))


def decode_term(term: RList, rule: LabelRule | None) -> Evaluator:
    """Return the evaluation of a deferred formula term's "tree" on its columns."""
    frame = decode_frame(term)
    return Evaluator(_decode_tree(term["tree"]), ArrayEngine(frame.__getitem__, frame.index), rule)


def _decode_tree(node: RList) -> Node:
    """Return the expression in `node`: a column, a constant, a value computed in R, or a call."""
    if "column" in node:
        return ColumnReference(node["column"])
    if "constant" in node:
        return Constant(restore_integers(node["constant"]))
    operands = list(map(_decode_tree, node["operands"]))
    if "computed" in node:
        return RCall(node["computed"], tuple(operands))
    return build_r_operation(node["head"], operands)


def _decode_numbers(values: object, dtype: str) -> Array:
    """Return a numeric R vector, which arrives as a list, a scalar or its raw bytes."""
    if isinstance(values, bytes | bytearray):
        return np.frombuffer(values, dtype)
    return np.array(as_list(values), dtype)


def _decode_column(
    column: object, rule: LabelRule | None = None, thresholds: Thresholds | None = None
) -> Any:
    """Return the NumPy or pandas array of a numeric vector or an encoded column.

    A deferred term is evaluated under `rule`: to labels or, with `thresholds`, to score levels.
    """
    if not isinstance(column, dict):
        return _decode_numbers(column, "=f8")
    codes = _decode_numbers(column["codes"], "=i4").astype(np.intp)
    kind, levels = column["kind"], as_list(column.get("levels"))
    if kind == "term":
        term = decode_term(column, rule)
        assert isinstance(term.engine, ArrayEngine)
        with add_term_to_errors(FormulaTerm(column["text"])):
            if thresholds:
                return np.asarray(thresholds.compute_levels(term))[codes - 1]
            return term.engine.to_series(term.evaluate_outcome()).array[codes - 1]
    if kind == "factor":
        if column.get("stored") is not None:  # the numeric codes of a haven column
            levels = list(
                map(ValueLabel.from_text_and_code, levels, as_list(column["stored"]), strict=True)
            )
        categories = pd.Index(levels, dtype=object)
        return pd.Categorical.from_codes(codes - 1, categories, column.get("ordered", False))
    if kind == "logical":
        return pd.arrays.BooleanArray(np.array([False, *levels])[codes], codes == 0)
    return np.array([None, *levels], float if kind == "number" else object)[codes]


def decode_tables(data: RList, label_options: RList, s: object = None) -> tuple[KeyedTables, Any]:
    """Return the 2 x 2 tables in a request of any "kind", and `s` as `DilationModel` takes it."""
    s = decode_reference(s)
    tables: KeyedTables
    if data["kind"] == "studies":
        other_options = dict(label_options)
        indeterminate = other_options.pop("indeterminate", None)
        build_label_rule(other_options).reject_options("A frame of counts has")
        tables, s = read_studies(
            decode_frame(data),
            s,
            study=data.get("study"),
            by=data.get("by"),
            columns=data.get("cells") or {},
            indeterminate=indeterminate,
            totals=data.get("total_rows") or "raise",
        )
    else:
        tables = _TABLE_DECODERS[data["kind"]](data, build_label_rule(label_options))
    return tables, match_group_keys(s, tables)


def decode_patterns(
    data: RList, rule: LabelRule, thresholds: Thresholds | None = None
) -> tuple[ColumnNames, SampleMetadata, Iterator[dict[str, Any]]]:
    """Return the column names, the full sample's design, and each test's patterns by role.

    The request is of the kind "totals". A joint model has one set of patterns for all its tests.
    """
    by_role = data["names"]
    names = ColumnNames(
        tuple(as_list(by_role["indexes"])),
        by_role["reference"],
        tuple(as_list(by_role.get("groups"))),
        verified_by=tuple(as_list(by_role.get("verified_by"))),
        computed=frozenset(as_list(by_role.get("computed"))),
        roles={role.option: by_role[role.option] for role in ROLES if role.option in by_role},
    )
    check_verified_by(names.verified_by, rule)
    rule.has_subset = bool(data.get("subset"))
    if (head := data.get("head")) is not None:
        reject_frequency_table(
            decode_frame(head), as_list(head["used"]), as_list(head["reference"])
        )

    def decode_role(role: str, column: object) -> Any:
        is_test = role.rstrip(digits) in ("t", "r")
        return _decode_column(
            column, rule if is_test else None, thresholds if role == "t" else None
        )

    patterns = (
        {role: decode_role(role, column) for role, column in columns.items()}
        for columns in data["totals"]
    )
    return names, _decode_design(data, names), patterns


def _decode_design(data: RList, names: ColumnNames) -> SampleMetadata:
    """Return the full sample's units, and the survey package's covariances by pattern index."""
    units, covariances = None, dict[int, RowTypeCovariance]()
    if design := data.get("full_design"):
        columns = {role: pd.Series(_decode_column(column)) for role, column in design.items()}
        units = count_units(columns, names)
    for group in data.get("estimated") or ():
        indices = np.array(as_list(group["patterns"]), int)
        covariance = np.reshape(as_list(group["covariance"]), (len(indices), -1))
        covariances |= dict.fromkeys(
            indices.tolist(), RowTypeCovariance(indices, covariance, group["df"])
        )
    return SampleMetadata(stratum_sizes=units, external_covariances=covariances)


def decode_counts(data: RList, rule: LabelRule) -> dict[str, Any]:
    """Return the four cell counts, and any unverified counts, by their lower-case names."""
    rule.reject_options("Named counts have")
    counts = {fold_text(name): value for name, value in data["counts"].items()}
    if len(counts) < len(data["counts"]) or counts.keys() - set(UNVERIFIED_NAMES) != set(
        CELL_NAMES
    ):
        raise ValueError(
            "Counts must be named tp, fp, fn and tn, as in c(tp = 580, fp = 308, fn = 21, "
            f"tn = 105); got the names {', '.join(data['counts'])}."
        )
    return counts


def _tabulate_patterns(data: RList, rule: LabelRule) -> KeyedTables:
    """Return a table for each group and each classifier or threshold."""
    thresholds = None
    if data.get("thresholds") is not None:
        thresholds = Thresholds.from_arguments(data["thresholds"], data["direction"])
    names, design, patterns = decode_patterns(data, rule, thresholds)
    tests = read_totals(patterns, names, rule, design)
    if thresholds is None:
        return count_classifiers(tests, names, rule)
    return count_thresholds(*next(tests), thresholds, rule)


def _tabulate_counts(data: RList, rule: LabelRule) -> KeyedTables:
    """Return the one table of named counts, adjusted for any unverified rows."""
    counts = decode_counts(data, rule)
    verified = check_cell_counts(*(counts[cell] for cell in CELL_NAMES))
    return KeyedTables(
        {
            (): build_partly_verified_table(
                verified, [counts.get(name, 0) for name in UNVERIFIED_NAMES]
            )
        }
    )


def _tabulate_matrix(data: RList, rule: LabelRule) -> KeyedTables:
    """Return the one table of an R matrix or table, read by its dimnames or by "layout"."""
    matrix: Array | pd.DataFrame = np.reshape(as_list(data["cells"]), data["dim"], order="F")
    if data.get("labels") is not None:
        axes = zip(data["labels"], data["axes"], strict=True)
        rows, columns = (pd.Index(_decode_column(x), name=name or None) for x, name in axes)
        matrix = pd.DataFrame(matrix, rows, columns)
    request = Request(indexes=[data["t"]], reference=data["r"], rule=rule)
    return count_data(matrix, request, data.get("layout"))


def _tabulate_shares(data: RList, rule: LabelRule) -> KeyedTables:
    """Return the one table of the cell shares and covariance from R's survey_shares()."""
    rule.reject_options("Shares have")
    covariance: Array | pd.DataFrame = np.reshape(as_list(data["cov"]), data["dim"], order="F")
    if axes := data.get("axes"):
        covariance = pd.DataFrame(covariance, *axes)
    sample = read_shares(data["shares"], covariance, restore_integers(data["nobs"]), data["df"])
    return KeyedTables({(): AnnotatedSample(sample)})


_TABLE_DECODERS = {
    "totals": _tabulate_patterns,
    "counts": _tabulate_counts,
    "table": _tabulate_matrix,
    "shares": _tabulate_shares,
}
