"""The members and S3 classes of the R objects that dilstat creates; R's ?save_result lists them.

A single table's result is an "htest". Every other `Results`, including that of a new model, is a
"dilstat_result" whose members follow from its public properties.
"""

from collections.abc import Hashable
from numbers import Real

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.identification.measures import DEFAULT_MEASURES
from dilstat.numerics import polygon
from dilstat.r.error_translation import R_ADJUSTMENTS, R_COLUMNS, R_MEMBERS, format_key
from dilstat.r.nodes import (
    Node,
    Vector,
    build_data_frame,
    to_data_frame,
    to_doubles,
    to_list,
    to_matrix,
    to_scalar,
    to_strings,
    to_vector,
)
from dilstat.r.plots import build_collection_plot, encode_plot
from dilstat.r.recipes import append_step
from dilstat.report import explanations
from dilstat.report.description import ModelFit
from dilstat.report.table import Table
from dilstat.results.accuracy import MinimumTest
from dilstat.results.audit import AuditPlan
from dilstat.results.base import Record, encode_result, insert_keys
from dilstat.results.collection import ResultCollection
from dilstat.results.dilation import DilationResults
from dilstat.results.dilation_collection import DilationCollection, ThresholdResults
from dilstat.results.probabilities import PostTest, ScreenedPrevalence
from dilstat.results.result import Results
from dilstat.results.roc import BestThreshold
from dilstat.results.sets import (
    AccuracySet,
    ConfidenceSet,
    DilatorConfidenceSet,
    DilatorSet,
    IdentifiedSet,
)
from dilstat.results.storage.codec import VERSION, State, to_json
from dilstat.results.sweep import ReferenceGrid

# Above these counts, a collection's own summaries, or the rows of every pair of tests, are not
# stored but computed on request.
_MAX_STORED_SUMMARIES = 20
_MAX_STORED_TESTS = 20
_R_CLASSES = {
    "pool": "pooled_test",
    "difference": "paired_difference",
    "group_difference": "group_difference",
    "multiclass_difference": "paired_difference",
}  # or else <kind>_test
_GLANCE_COLUMNS = ("statistic", "pvalue", "alpha", "verdict", "n_studies", "n_audited", "nobs")
_ACCURACY_MEASURES = ("sensitivity", "specificity")


def encode_object(value: object, recipe: State | None = None, *, complete: bool = True) -> Node:
    """Return the R object for a result, a collection, or what one of their methods returns.

    A result stores its own state. Any other object stores `recipe`, which says how it was derived.
    With `complete`, a result also stores its intervals and its summary.
    """
    match value:
        case DilationResults():
            return _encode_htest(value, has_intervals=complete, has_summary=complete)
        case Results():
            return _encode_model_result(value, _get_properties(value), complete)
        case DilationCollection():
            return _encode_htest_collection(value, complete)
        case ReferenceGrid():
            members = _encode_recipe(recipe or encode_result(value))
            details = to_list(members | {"key.names": to_strings(value.key_names)})
            return _encode_classed_frame(value.to_frame(), "reference_grid", details=details)
        case ResultCollection():
            return _encode_model_collection(value, complete)
        case Table():
            return to_list(_encode_table_members(value, recipe), "dilation_table")
        case AccuracySet():
            return _encode_set(value, recipe, encode_plot(value._build_plot()))
        case AuditPlan():
            return _encode_plan(value, recipe)
        case MinimumTest():
            return _encode_minimum_test(value, recipe)
        case PostTest():
            # It stores its fit's recipe, to which R appends the frame's remaining pretest values.
            details = to_list(_encode_recipe(recipe and recipe | {"steps": recipe["steps"][:-1]}))
            return _encode_classed_frame(value.to_frame(), "post_test", details=details)
        case BestThreshold() | ScreenedPrevalence():
            return to_data_frame(value.to_frame())
        case pd.DataFrame() | pd.Series():
            return to_data_frame(pd.DataFrame(value))
    raise TypeError(
        "Only a fitted result, a collection, or what their methods return can become an R object; "
        f"got {type(value).__name__}."
    )


def encode_estimates(frame: pd.DataFrame) -> Vector:
    """Return bounds or intervals as a matrix if the measure alone labels a row, or a data.frame."""
    if frame.index.name == "measure":
        return to_matrix(frame, frame.index, frame.columns)
    return to_data_frame(frame)


def _encode_recipe(recipe: State | None) -> dict[str, Node]:
    """Return the members "format.version" and "recipe", which is JSON text or NULL."""
    text = None if recipe is None else to_json(recipe)
    return {"format.version": to_vector("integer", [VERSION]), "recipe": text}


def _encode_summary(result: DilationResults | DilationCollection, recipe: State) -> Node:
    """Return the summary table of `result`, whose stored state is `recipe`."""
    return encode_object(result.summary(), append_step(recipe, "summary", {}))


def _encode_reference(s: Reference | dict[Hashable, Reference]) -> Vector:
    """Return the list of the reference's sensitivity and specificity, and any error rate."""
    if isinstance(s, dict):  # by value of s_by
        return to_list({format_key(value): _encode_reference(each) for value, each in s.items()})
    names = [*_ACCURACY_MEASURES, *(["error_rate"] if s.error_set else [])]
    return to_list({name: to_doubles(np.ravel(getattr(s, name))) for name in names})


def _encode_value(value: object) -> Node:
    """Return a frame, series, tuple or scalar as an R value, and anything else as NULL."""
    match value:
        case pd.DataFrame():
            return to_data_frame(value)
        case pd.Series():
            return to_doubles(value, names=to_strings(value.index))
        case tuple():
            is_numeric = all(x is None or isinstance(x, Real) for x in value)
            return to_doubles(value) if value and is_numeric else to_strings(map(str, value))
        case None | str() | int() | float() | np.number() | np.bool_():
            return to_scalar(value)
    return None


def _encode_htest(result: DilationResults, *, has_intervals: bool, has_summary: bool) -> Vector:
    """Return one table's result as a list of class c("dilation_test", "htest")."""
    recipe, origin, sample = encode_result(result), result.origin, result.sample
    tp, fp, fn, tn = sample.counts
    row = {R_COLUMNS.get(name, name): to_scalar(value) for name, value in result.record().items()}
    intervals = summary = None
    if has_summary:  # first, as it computes and caches a superset of these intervals
        summary = _encode_summary(result, recipe)
    if has_intervals:
        intervals = to_matrix(
            result._compute_intervals(DEFAULT_MEASURES, None)[0],
            DEFAULT_MEASURES,
            ["lower", "upper"],
        )
    excluded_count = origin.missing_count + origin.indeterminate_count + origin.zero_weight_count
    members: dict[str, Node] = {
        "statistic": to_doubles([result.statistic], names="statistic"),
        "p.value": row["p.value"],
        "critical.value": row["critical.value"],
        "method": f"Dilation test: {result.method_title}",
        "data.name": f"{origin.index_name} against {origin.reference_name}",
        **{name: row[name] for name in ("alpha", "reject", "verdict", "reason", "nobs")},
        "s": _encode_reference(result.s),
        "prevalence": to_doubles(np.ravel(result.prevalence)),
        "table": to_matrix([[tn, fn], [fp, tp]], "01", "01", "t", "r"),
        "bounds": to_matrix(
            result._compute_bounds(DEFAULT_MEASURES)[0],
            DEFAULT_MEASURES,
            ["lower", "upper", "apparent"],
        ),
        "intervals": intervals,
        "n.dropped": float(excluded_count - sample.incomplete_count),
        "n.incomplete": float(sample.incomplete_count),
        **({"n.unresolved": float(count)} if (count := sample.unresolved_count) else {}),
        "n.clusters": to_doubles([result.n_clusters]),
        "design.effect": to_doubles([result.design_effect if sample.survey_design else None]),
        "record": build_data_frame(row, 1),
        "meaning": explanations.explain_verdict(result._fit),
        "notes": to_strings(result.notes),
        "summary": summary,
    }
    return to_list(members | _encode_recipe(recipe), "dilation_test", "htest")


def _get_r_class(result: Results[ModelFit]) -> str:
    """Return the name of the S3 class that `result` has in R."""
    return _R_CLASSES.get(result._kind, f"{result._kind}_test")


def _get_properties(result: Results[ModelFit]) -> Record:
    """Return the public properties of `result` by name, and its point estimates if it has any."""
    # A result about several scores or pairs has no single test.
    excluded = ("pvalue", "verdict") if result._subject_names else ()
    properties = {
        name: getattr(result, name)
        for name in dir(type(result))
        if not name.startswith("_")
        and name not in excluded
        and isinstance(getattr(type(result), name), property)
    }
    if "n_clusters" in properties:
        properties["n_clusters"] = properties["n_clusters"] or np.nan
    if hasattr(result, "estimates"):
        properties["estimates"] = result.estimates()
    return properties


def _build_glance_row(properties: Record) -> Record:
    """Return the row of R's glance() for a result with these `properties`."""
    row = {name: properties[name] for name in _GLANCE_COLUMNS if name in properties}
    if isinstance(s := properties["s"], dict):  # by value of s_by
        s = "; ".join(f"{format_key(value)}: {each}" for value, each in s.items())
    return row | {"s": s and str(s)}


def _encode_model_result(result: Results[ModelFit], properties: Record, complete: bool) -> Vector:
    """Return `result`, with these `properties`, as a list of class "dilstat_result"."""
    values = {R_MEMBERS.get(name, name): _encode_value(x) for name, x in properties.items()}
    has_rows = len(properties.get("names", ())) <= _MAX_STORED_TESTS
    members: dict[str, Node] = {
        "method": result._title,
        **{name: node for name, node in values.items() if node is not None},
        "s": _encode_reference(result.s) if result.s else None,
        "bounds": encode_estimates(result.bounds()) if has_rows else None,
        "intervals": encode_estimates(result.conf_int()) if has_rows and complete else None,
        "record": to_data_frame(result.to_frame()) if has_rows else None,
        "overview": to_data_frame(pd.DataFrame([_build_glance_row(properties)])),
        "text": result.summary().as_text() if complete else None,
        **_encode_recipe(encode_result(result)),
    }
    return to_list(members, _get_r_class(result), "dilstat_result")


def _encode_keyed_frame(frame: pd.DataFrame, key_count: int) -> dict[str, Node]:
    """Return the details "frame" and "keys", the names of its first `key_count` columns.

    A key that has R's name for another column gets the suffix _key.
    """
    names = map(str, frame.columns[:key_count])
    keys = {name: f"{name}_key" if name in R_COLUMNS.values() else name for name in names}
    return {"keys": to_strings(keys.values()), "frame": to_data_frame(frame, R_COLUMNS | keys)}


def _encode_collection(
    results: dict[object, Vector], details: dict[str, Node], *classes: str
) -> Vector:
    """Return the list of `results`, named by key, with the attribute `details`."""
    attributes = {
        "names": to_strings(map(format_key, results)),
        "details": to_list(details),
        "class": to_strings([*classes, "dilation_collection", "list"]),
    }
    return to_vector("list", results.values(), **attributes)


def _encode_htest_collection(collection: DilationCollection, complete: bool) -> Vector:
    """Return the results of several tables, with their adjusted tests."""
    recipe = encode_result(collection)
    details: dict[str, Node] = {
        **_encode_keyed_frame(collection.to_frame(), len(collection.key_names)),
        "columns": to_strings(collection._column_names),
        "adjust": R_ADJUSTMENTS.get(collection.adjust, collection.adjust),
        "picture": encode_plot(build_collection_plot(collection)) if complete else None,
        "summary": _encode_summary(collection, recipe) if complete else None,
        **_encode_recipe(recipe),
    }
    has_summary = complete and len(collection) <= _MAX_STORED_SUMMARIES
    results = {
        key: _encode_htest(result, has_intervals=complete, has_summary=has_summary)
        for key, result in collection.items()
    }
    classes = ["dilation_thresholds"] if isinstance(collection, ThresholdResults) else []
    return _encode_collection(results, details, *classes)


def _encode_model_collection(
    collection: ResultCollection[Results[ModelFit]], complete: bool
) -> Vector:
    """Return the groups of any other model, as a list of class "result_collection"."""
    properties = {key: _get_properties(result) for key, result in collection.items()}
    frame = pd.DataFrame(list(map(_build_glance_row, properties.values())))
    frame = insert_keys(frame, collection._key_tuples, collection.key_names)
    details: dict[str, Node] = {
        **_encode_keyed_frame(frame, len(collection.key_names)),
        "text": collection.summary().as_text() if complete else None,
        **_encode_recipe(encode_result(collection)),
    }
    results = {
        key: _encode_model_result(x, properties[key], complete) for key, x in collection.items()
    }
    r_class = _get_r_class(collection._first).removesuffix("_test") + "_collection"
    return _encode_collection(results, details, r_class, "result_collection")


def _encode_table_members(table: Table, recipe: State | None) -> dict[str, Node]:
    """Return a table's text and recipe. Without a recipe, every other format is stored too."""
    formats = ["text"] if recipe else ["text", "latex", "html", "markdown", "csv"]
    return {name: getattr(table, f"as_{name}")() for name in formats} | _encode_recipe(recipe)


def _encode_plan(plan: AuditPlan, recipe: State | None) -> Vector:
    """Return an audit plan as its summary table, with its numbers as further members."""
    members = _encode_table_members(plan.summary(), append_step(recipe, "summary", {}))
    values = {"allocation": plan.allocation, "widths": plan.widths, "cells": plan.to_frame()}
    members |= {name: _encode_value(value) for name, value in values.items()}
    return to_list(members, "audit_plan", "dilation_table")


def _encode_set(region: AccuracySet, recipe: State | None, plot: Node = None) -> Vector:
    """Return a list of class "accuracy_set". A confidence set holds its point estimate too."""
    members: dict[str, Node] = {
        "sensitivity": to_doubles(region.sensitivity),
        "specificity": to_doubles(region.specificity),
        "is.empty": region.is_empty,
        "area": polygon.compute_area(region._outline),
        "outline": to_data_frame(region.to_frame()),
        "picture": plot,
    }
    if isinstance(region, ConfidenceSet | DilatorConfidenceSet):
        estimate = region._identified if isinstance(region, ConfidenceSet) else region._estimate
        members |= {"conf.level": 1 - region.alpha, "method": region.method}
        members["estimate"] = _encode_set(estimate, None)
    if isinstance(region, IdentifiedSet):
        apparent = {name: to_scalar(getattr(region._apparent, name)) for name in _ACCURACY_MEASURES}
        members |= {"is.dilation": region.is_dilation, "apparent": to_list(apparent)}
    if isinstance(region, DilatorSet):
        if region._assumed is not None:
            assumed = pd.DataFrame(region._assumed, columns=Accuracy._fields)
            members["assumed"] = to_data_frame(assumed)
        members["breakdown"] = _encode_value(region.breakdown())
    if isinstance(region, DilatorConfidenceSet):
        members["breakdown"] = _encode_value(region._compute_breakdown())
    classes = ["dilator_set"] if "breakdown" in members else []
    return to_list(members | _encode_recipe(recipe), *classes, "accuracy_set")


def _encode_classed_frame(frame: pd.DataFrame, r_class: str, **attributes: Node) -> Vector:
    """Return a data.frame that also has the classes `r_class` and "dilstat_frame"."""
    r_type, columns, frame_attributes = to_data_frame(frame)
    classes = to_strings([r_class, "dilstat_frame", "data.frame"])
    return r_type, columns, frame_attributes | {"class": classes} | attributes


def _encode_minimum_test(test: MinimumTest, recipe: State | None) -> Vector:
    """Return the R list of class "minimum_test" for `test`."""
    members: dict[str, Node] = {
        "meets": bool(test.meets),
        "reject": bool(test.reject),
        "p.value": to_scalar(test.pvalue),
        "alpha": test.alpha,
        "limits": to_data_frame(test.to_frame()),
        "text": str(test),
    }
    return to_list(members | _encode_recipe(recipe), "minimum_test")
