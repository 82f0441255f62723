"""The operations that the R package calls, on plain values. It needs neither R nor rpy2.

An operation's parameters are the arguments of R's call_python(). Its value is a node.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat import __version__, simulation
from dilstat.assumptions.reference import Accuracy, check_named_pairs
from dilstat.inputs.counting.classes import count_classes
from dilstat.inputs.counting.joint import count_scores, count_tests
from dilstat.inputs.counting.levels import Score, Thresholds, encode_test
from dilstat.inputs.counting.rows import read_joint_totals
from dilstat.inputs.counting.two_by_two import assign_verification_classes, read_tests
from dilstat.inputs.expressions.syntax import R_OPERATORS
from dilstat.inputs.formula import FORMULA_OPERATORS, NO_REFERENCE_ERROR, split_formula
from dilstat.inputs.frames.columns import build_label_count_error, read_weights
from dilstat.inputs.frames.frequency_tables import INSPECTED_ROW_COUNT, MAX_UNUSED_COLUMNS
from dilstat.inputs.frames.r_objects import reject_survey_object
from dilstat.inputs.labels.column import wrap_reference_errors
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.limits import MAX_LABELS, check_test_count
from dilstat.inputs.published.cells import find_count_columns
from dilstat.inputs.references import apply_prevalence
from dilstat.inputs.request import build_label_rule
from dilstat.inputs.text import describe_parse_problem
from dilstat.inputs.truth import separate_truth
from dilstat.messages.errors import DilstatWarning
from dilstat.messages.language import set_r_language
from dilstat.models.audit import AuditModel
from dilstat.models.dilation import DilationModel, build_dilator_set
from dilstat.models.joint import PairedModel, ROCModel
from dilstat.models.multiclass import MulticlassModel
from dilstat.r.error_translation import format_key, translate_message
from dilstat.r.nodes import (
    Node,
    get_member,
    to_data_frame,
    to_doubles,
    to_list,
    to_strings,
    to_vector,
)
from dilstat.r.objects import encode_estimates, encode_object
from dilstat.r.plots import combine_layers, encode_plot
from dilstat.r.recipes import append_step, cache_object, call_method, load_recipe, run_recipe
from dilstat.r.request_decoding import (
    RList,
    as_list,
    decode_counts,
    decode_patterns,
    decode_reference,
    decode_tables,
    decode_term,
    match_group_keys,
    restore_integers,
)
from dilstat.report.renderers.latex import PACKAGES
from dilstat.report.table import Table
from dilstat.results.base import load
from dilstat.results.collection import ResultCollection
from dilstat.results.result import Results
from dilstat.results.sets import AccuracySet
from dilstat.results.storage.codec import from_json
from dilstat.results.storage.schemas import SAMPLE
from dilstat.results.sweep import ReferenceGrid
from dilstat.simulation import Design
from dilstat.tables.axes import CELL_NAMES, NO_REFERENCE, ROLES, S_BY

# Incremented, here and in R/R/python.R, when an operation is added or changed.
_PROTOCOL_VERSION = 7
_END_LONGTABLE = r"\end{longtable}"


def call(operation: str, arguments: RList) -> dict[str, Any]:
    """Run `operation`, and return its "value", or its "error" and "kind", with any "warnings".

    Examples
    --------
    >>> from dilstat.r.bridge import call
    >>> data = {"kind": "counts", "counts": {"tp": 0.0, "fp": 0.0, "fn": 0.0, "tn": 3.0}}
    >>> call("fit", {"data": data, "s": [1.0, 0.9]})["kind"]
    'NotEstimableError'
    """
    response: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught, set_r_language():
        warnings.simplefilter("always", DilstatWarning)
        try:
            # `data` can be long, and its decoders accept floats.
            options = {k: v if k == "data" else restore_integers(v) for k, v in arguments.items()}
            response = {"value": _OPERATIONS[operation](**options)}
        except Exception as error:
            response = {"error": translate_message(error), "kind": type(error).__name__}
    messages = dict.fromkeys(translate_message(warning.message) for warning in caught)
    return response | {"warnings": list(messages)}


def _get_declarations() -> Node:
    """Return the versions that R checks, and what it must know before it counts the rows."""
    declarations: dict[str, Node] = {
        "version": __version__,
        "protocol": to_vector("integer", [_PROTOCOL_VERSION]),
        "roles": to_strings(role.option for role in ROLES),
        "amounts": to_strings(role.option for role in ROLES if role.is_weight),
        "formula_operators": to_strings(FORMULA_OPERATORS),
        "term_operators": to_strings(R_OPERATORS),
        "max_unused_columns": float(MAX_UNUSED_COLUMNS),
        "no_reference": NO_REFERENCE,
        "no_reference_error": NO_REFERENCE_ERROR,
        "pattern_rows": float(INSPECTED_ROW_COUNT),
    }
    return to_list(declarations)


def _add_prevalence(labels: RList | None, case_control_prevalence: object) -> dict[str, object]:
    """Return the options of the label rule, which depends on whether sampling is case-control."""
    return {**(labels or {}), "case_control_prevalence": case_control_prevalence}


def _encode_fit(result: object, complete: bool) -> Node:
    """Return the R object for a result or collection, and cache it for R's next calls."""
    node = encode_object(result, complete=complete)
    assert isinstance(node, tuple)
    members = node[2].get("details", node)  # a collection's are in that attribute
    assert isinstance(members, tuple)
    cache_object(get_member(members, "recipe"), result)
    return node


def _fit_tables(
    data: RList,
    s: object,
    labels: RList | None = None,
    dependence: str | None = None,
    complete: bool = True,
    case_control_prevalence: object = None,
    s_by: str | None = None,
    **fit_options: Any,
) -> Node:
    """Return the result of R's dilation_test(): one table's, or a collection.

    `s_by` is set for named counts. For rows it is a role, and `data` has the tests' joint patterns.
    """
    options = _add_prevalence(labels, case_control_prevalence)
    if s_by or (data["kind"] == "totals" and S_BY.option in data["names"]):
        model = _decode_differential_model(data, options, decode_reference(s), s_by, dependence)
        return _encode_fit(model.fit(**fit_options), complete)
    tables, s = decode_tables(data, options, s)
    prevalence = match_group_keys(case_control_prevalence, tables)
    model = DilationModel._from_tables(
        tables, s, dependence, prevalence, has_thresholds=data.get("thresholds") is not None
    )
    return _encode_fit(model.fit(**fit_options), complete)


def _decode_differential_model(
    data: RList, options: RList, s: object, s_by: str | None, dependence: str | None
) -> DilationModel[Any]:
    """Return the model of named counts or joint patterns whose reference differs by row."""
    rule, prevalence = build_label_rule(options), options["case_control_prevalence"]
    if s_by:
        counts = restore_integers(decode_counts(data, rule))
        return DilationModel.from_counts(
            **counts, s=s, s_by=s_by, dependence=dependence, case_control_prevalence=prevalence
        )
    names, design, patterns = decode_patterns(data, rule)
    rows, columns = read_joint_totals(next(patterns), names, rule, design)
    return DilationModel._from_differential_rows(rows, columns, rule, s, dependence, prevalence)


def _pool_counts(
    data: RList,
    s: object,
    alpha: float,
    labels: RList | None = None,
    dependence: str | None = None,
    complete: bool = False,
    **pool_options: str,
) -> Node:
    """Return the pooled result of a frame of studies, without testing each study."""
    tables, s = decode_tables(data, labels or {}, s)
    studies = DilationModel._from_tables(tables, s, dependence, None).fit(alpha=alpha)
    return _encode_fit(call_method(studies, "pool", pool_options), complete)


def _find_dilators(
    data: RList, labels: RList | None = None, case_control_prevalence: object = None
) -> Node:
    """Return the dilator set of one table's data."""
    tables, _ = decode_tables(data, _add_prevalence(labels, case_control_prevalence))
    dilators = build_dilator_set(apply_prevalence(case_control_prevalence, tables))
    recipe = {"source": "dilators", **SAMPLE.write(dilators._sample)}
    return encode_object(run_recipe(recipe), recipe)


def _fit_joint_model(
    data: RList,
    model: str,
    labels: RList,
    alpha: float,
    s: object = None,
    case_control_prevalence: object = None,
    direction: str | RList = ">=",
    plan: RList | None = None,
    complete: bool = False,
) -> Node:
    """Return the result of the "paired", "roc", "audit" or "multiclass" `model` of `data`."""
    rule = build_label_rule(_add_prevalence(labels, case_control_prevalence))
    names, design, patterns = decode_patterns(data, rule)
    check_test_count(len(names.indexes))
    names = replace(names, has_classes=model == "multiclass")
    rows, columns = read_joint_totals(next(patterns), names, rule, design)
    if names.has_classes:
        has_truth = bool(data["truth_count"])
        tables, class_labels = count_classes(rows, columns, rule, len(columns) - has_truth)
        s = match_group_keys(decode_reference(s), tables)
        classifiers = MulticlassModel.__new__(MulticlassModel)
        classifiers._store_fits(tables, class_labels, s, has_truth=has_truth)
        return _encode_fit(classifiers.fit(alpha), complete)
    truth_count = int(data.get("truth_count") or 0)
    if model == "roc":
        tables = count_scores(rows, columns, rule, direction, truth_count=truth_count)
    else:
        tables = count_tests(rows, columns, rule, truth_count=truth_count)
    s = match_group_keys(decode_reference(s), tables)
    if model == "audit":
        return _run_audit(AuditModel._from_tables(tables, s), alpha, plan, complete)
    prevalence = match_group_keys(case_control_prevalence, tables)
    tables = separate_truth(tables, truth_count)
    model_class = ROCModel if model == "roc" else PairedModel
    return _encode_fit(model_class._from_tables(tables, s, None, prevalence).fit(alpha), complete)


def _fit_audit_counts(
    data: RList,
    labels: RList,
    alpha: float,
    s: object = None,
    plan: RList | None = None,
    complete: bool = False,
    **audit_counts: object,
) -> Node:
    """Return the audit of named cell counts. `audit_counts` are `audited` and `cases`."""
    rule = build_label_rule(labels)
    rule.reject_options("Named counts have")
    has_reference = "index_positive" not in data["counts"]
    counts = restore_integers(decode_counts(data, rule) if has_reference else data["counts"])
    model = AuditModel.from_counts(**counts | audit_counts, s=decode_reference(s))
    return _run_audit(model, alpha, plan, complete)


def _run_audit(
    model: AuditModel[Any], alpha: float, plan_options: RList | None, complete: bool
) -> Node:
    """Return the fit of `model` or, with `plan_options`, its plan or list of plans by group."""
    if plan_options is None:
        return _encode_fit(model.fit(alpha), complete)
    plans = model.plan(**plan_options, alpha=alpha)
    if isinstance(plans, dict):
        return to_list({format_key(key): encode_object(plan) for key, plan in plans.items()})
    return encode_object(plans)


def _find_verification_classes(
    data: RList, labels: RList | None = None, case_control_prevalence: object = None
) -> Node:
    """Return each pattern's verification class, or an empty vector if none needs adjustment."""
    rule = build_label_rule(_add_prevalence(labels, case_control_prevalence))
    names, design, patterns = decode_patterns(data, rule)
    rows, columns = read_joint_totals(next(patterns), names, rule, design)
    if not rows.has_unverified:
        return to_doubles([])
    if direction := data.get("direction"):
        tests = [Score.read(columns[0], names.indexes[0], rule, direction).encode()]
    else:
        tests = list(map(encode_test, read_tests(rows, columns, rule)))
    return to_doubles(assign_verification_classes(rows, tests))


def _call_method(recipe: str, name: str, complete: bool = False, **arguments: object) -> Node:
    """Return the value of the method or property `name` of the object in `recipe`."""
    value = call_method(load_recipe(recipe), name, arguments)
    if isinstance(value, str):
        return value
    if isinstance(value, pd.DataFrame):
        return encode_estimates(value) if name in ("bounds", "conf_int") else to_data_frame(value)
    if isinstance(value, Results | ResultCollection) and not isinstance(value, ReferenceGrid):
        return _encode_fit(value, complete)
    return encode_object(value, append_step(from_json(recipe), name, arguments))


def _compare_results(results: str | list[str], **options: object) -> Node:
    """Return the comparison of `results`: the recipe of a collection, or a list of recipes."""
    states = from_json(results) if isinstance(results, str) else list(map(from_json, results))
    recipe = {"source": "comparison", "results": states, "options": options}
    return encode_object(run_recipe(recipe), recipe)


def _test_membership(recipe: str, sensitivity: object, specificity: object) -> Node:
    """Return whether the set in `recipe` contains each (sensitivity, specificity)."""
    region: AccuracySet = load_recipe(recipe)
    points = zip(as_list(sensitivity), as_list(specificity), strict=True)
    flags = (bool(region.contains(sensitivity=s1, specificity=s0)) for s1, s0 in points)
    return to_vector("logical", flags)


def _render_table(recipe: str, to: str, **options: object) -> Node:
    """Return the table in `recipe` as its "notes", as a "frame" of cells, or in a text format."""
    table: Table = load_recipe(recipe)
    if to == "notes":
        return to_strings(table.notes)
    if to != "frame":
        return str(getattr(table, f"as_{to}")(**options))
    frame = table.to_frame()
    frame.index.names = [name or "term" for name in frame.index.names]
    cells = frame.reset_index(allow_duplicates=True)
    # Headings may repeat, so the columns are encoded by position and named afterwards.
    r_type, columns, attributes = to_data_frame(cells.set_axis(range(cells.shape[1]), axis=1))
    return r_type, columns, attributes | {"names": to_strings(map(str, cells.columns))}


def _render_for_knitr(
    recipe: str,
    to: str,
    numbered: bool,
    caption: str | None = None,
    label: str | None = None,
    quarto: bool = False,
) -> Node:
    """Return the table's "text" in the format `to`, and the LaTeX "packages" that it needs.

    If `numbered`, the caption holds `label`, which bookdown replaces by a number. Quarto itself
    adds the caption and number to the output of a chunk labelled ``tbl-*``.
    """
    table: Table = load_recipe(recipe)
    is_quarto_float = quarto and (label or "").startswith("tab:tbl-")
    bookdown_label = label if numbered and not quarto else None
    title = caption or table.title or ("Results" if bookdown_label else "")
    table = table.edit(caption="" if is_quarto_float else title)
    if to == "latex":
        text = table.as_latex(label=label if table.title else None)
        if quarto and _END_LONGTABLE in text:
            text = _hide_panels_from_quarto(text)
    elif to == "html":
        text = table.as_html()
        if bookdown_label:
            text = text.replace("<caption>", f"<caption>(#{bookdown_label}) ", 1)
    else:
        text = table.as_markdown()
        if bookdown_label:
            heading, body = text.split("\n", 1)
            heading = heading.removeprefix("**").removesuffix("**")
            text = f"Table: (\\#{bookdown_label}) {heading}\n{body}"
    return to_list({"text": text, "packages": to_strings(PACKAGES)})


def _hide_panels_from_quarto(latex: str) -> str:
    """Return `latex` so that Quarto captions and numbers only its first longtable.

    Quarto would put a tabular in a float, and renumber later panels. Its patterns do not match an
    environment whose name follows a space.
    """
    first, end, rest = latex.partition(_END_LONGTABLE)
    first = first.replace(r"\addtocounter{table}{-1}", "")
    rest = re.sub(r"(\\begin|\\end)(?=\{longtable\})", r"\1 ", rest)
    return re.sub(r"(\\begin|\\end)(?=\{tabular\})", r"\1 ", first + end + rest)


def _decode_design(arguments: RList) -> Design:
    """Return the design with the `arguments` of R's design() or design_from_accuracy()."""
    options = {name: decode_reference(value) for name, value in arguments.items()}
    return Design(**options) if "tp" in options else Design.from_accuracy(**options)


def _describe_design(**arguments: object) -> Node:
    """Return a simulation design's cell "shares", its "truth" and the "text" that R prints."""
    design = _decode_design(arguments)
    shares = to_doubles(design.shares, names=to_strings(CELL_NAMES))
    return to_list({"shares": shares, "truth": design.truth, "text": repr(design)[1:-1]})


def _list_paper_designs() -> Node:
    """Return the arguments of R's design() for each of the paper's simulation designs."""
    arguments: dict[str, Node] = {}
    for name, design in simulation.paper_designs().items():
        s = to_doubles(design.s.vertices[0], names=to_strings(Accuracy._fields))
        arguments[name] = to_list({**dict(zip(CELL_NAMES, design.shares, strict=True)), "s": s})
    return to_list(arguments)


def _simulate(study: str, designs: RList, **options: object) -> Node:
    """Return the frame of the function `study` of `dilstat.simulation`."""
    decoded = {name: _decode_design(arguments) for name, arguments in designs.items()}
    return to_data_frame(getattr(simulation, study)(decoded, **options))


def _evaluate_term(data: RList, labels: RList | None = None, subset: bool = False) -> Node:
    """Return a deferred term's "value" in each distinct row, or NULL for an unchanged column.

    The term is the condition of a `subset`, or else an argument of a function that R will call.
    """
    rule = None if labels is None else LabelRule(**labels)
    if rule:
        rule.has_subset = True  # skip the checks on all rows, which the fit makes later
    term = decode_term(data, rule)
    values = pd.Series(term.evaluate_condition().is_true) if subset else term.evaluate_argument()
    return None if values is None else to_data_frame(values.to_frame("value"))


def _split_formula(heads: list[str], parents: list[int], texts: list[str]) -> Node:
    """Return the indices, from 1, of the nodes that are a formula's tests, reference and groups.

    Each node of the flattened formula has an operator in `heads`, a parent's index and its source.
    """
    operands = defaultdict(list)
    for index, parent in enumerate(parents, start=1):
        operands[parent].append(index)
    terms = split_formula(1, lambda i: (heads[i - 1], operands[i]), lambda i: texts[i - 1])
    return to_list({role: to_doubles(np.ravel(x)) for role, x in terms._asdict().items()})


def _check_reference(s: object, argument: str) -> None:
    """Reject an unnamed pair in `s`. Fits accept one, as stored recipes and designs may hold it."""
    check_named_pairs(decode_reference(s), argument)


def _check_weight(value: object, name: str, is_frequency: bool) -> None:
    """Raise the error for the first invalid weight of column `name`, which R's sums would hide."""
    read_weights(pd.Series([value]), name, is_frequency=is_frequency)


def _check_label_count(count: int, name: str, is_reference: bool = False) -> None:
    """Raise ValueError if column `name` has too many distinct values to be a test's labels."""
    if count > MAX_LABELS:
        with wrap_reference_errors(name) if is_reference else nullcontext():
            raise build_label_count_error(name)


_OPERATIONS: dict[str, Callable[..., Node]] = {
    "declarations": _get_declarations,
    # Fits
    "fit": _fit_tables,
    "fit_joint": _fit_joint_model,
    "audit_counts": _fit_audit_counts,
    "pool_counts": _pool_counts,
    "dilators": _find_dilators,
    # Methods of stored objects
    "call_method": _call_method,
    "compare": _compare_results,
    "contains": _test_membership,
    "render": _render_table,
    "knit": _render_for_knitr,
    "plot": lambda data, height: encode_plot(combine_layers(data, height)),
    "save": lambda recipe, path, **options: load_recipe(recipe).save(path, **options),
    "load": lambda path, complete: _encode_fit(load(path), complete),
    # Simulation
    "design": _describe_design,
    "paper_designs": _list_paper_designs,
    "simulate": _simulate,
    # What R needs while it counts the rows
    "split_formula": _split_formula,
    "evaluate": _evaluate_term,
    "verification_classes": _find_verification_classes,
    "edges": lambda thresholds, direction: to_doubles(
        Thresholds.from_arguments(thresholds, direction).edges
    ),
    "check_studies": lambda names, cells: to_strings(
        find_count_columns(as_list(names), cells or {}).values()
    ),
    "check_class": lambda classes: reject_survey_object(as_list(classes)),
    "misread_hint": lambda names: describe_parse_problem(as_list(names)),
    "check_reference": _check_reference,
    "check_weight": _check_weight,
    "check_distinct": _check_label_count,
}
