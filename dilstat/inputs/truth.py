"""Add an audit's column of true labels to a request, which may then have no reference."""

__lazy_modules__ = ["dilstat.inputs.formula"]

from dataclasses import replace

import pandas as pd

from dilstat.inputs.formula import NO_REFERENCE_TERM, FormulaTerm
from dilstat.inputs.request import Request, is_name, to_term_list
from dilstat.inputs.text import match_name
from dilstat.tables.joint import JointTables


def add_truth(data: object, request: Request, truth: object) -> Request:
    """Return `request` with `truth` as its last index term, or unchanged if `truth` is None."""
    if truth is None:
        return request
    indexes, columns = request.indexes, data.columns if isinstance(data, pd.DataFrame) else ()
    if isinstance(data, pd.DataFrame | None):  # a list may hold the values of one test
        indexes = to_term_list(indexes, columns, len(indexes if data is None else data))
    tests = [getattr(term, "text", term) for term in (*indexes, request.reference) if is_name(term)]
    if isinstance(truth, str) and match_name(truth, {*tests, *columns}) in tests:
        raise ValueError(
            f"truth names {truth!r}, which is one of the tests. Name the column of true labels."
        )
    if isinstance(truth, pd.Series) and isinstance(data, pd.DataFrame) and len(truth) < len(data):
        raise ValueError(
            f"truth has {len(truth):,} values for {len(data):,} rows. Join it to the data as a "
            "column, which is blank in the rows that were not audited."
        )
    if isinstance(truth, str) and truth.startswith(("I(", "Q(")) and truth not in columns:
        truth = FormulaTerm(truth)
    names = request.default_names
    if len(names) != len(indexes):
        names = [f"{names[0]}{index + 1}" for index in range(len(indexes))]
    request = replace(
        request, indexes=[*indexes, truth], default_names=[*names, "truth"], truth_count=1
    )
    return allow_no_reference(request)


def separate_truth(keyed_tables: JointTables, truth_count: int) -> JointTables:
    """Return the tables with the last test as their `truth`, unless `truth_count` is 0."""
    if not truth_count:
        return keyed_tables
    tables = {
        key: replace(
            joint,
            results=joint.results[:-1],
            metadata=joint.metadata[:-1],
            truth=joint.results[-1],
            truth_metadata=joint.metadata[-1],
        )
        for key, joint in keyed_tables.tables.items()
    }
    return replace(keyed_tables, tables=tables)


def allow_no_reference(request: Request) -> Request:
    """Return `request` in a form that a reader accepts, if its reference is NO_REFERENCE_TERM.

    The last index term then takes the reference's role. `read_rows` uses only its length.
    """
    if request.reference is not NO_REFERENCE_TERM:
        return request
    return replace(request, reference=request.indexes[-1], has_reference=False)
