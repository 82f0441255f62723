"""Recipes: the JSON that an R object stores in place of a Python object.

A recipe is the stored state of a "source" and a list of "steps", the methods called on it since.
Results and collections are sources in the format of `dilstat.results.storage`, which includes their
tests, so that no test is run twice. The sources that only R writes are decoded here.
"""

import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any

from dilstat.assumptions.dependence import as_restriction
from dilstat.inference.options import FitOptions
from dilstat.r.request_decoding import RList, decode_reference
from dilstat.report.rich_text import join_segments
from dilstat.report.table import Table
from dilstat.results.base import decode_result
from dilstat.results.collection import ResultCollection
from dilstat.results.comparison import compare
from dilstat.results.deferred import fit_lazily
from dilstat.results.dilation import DilationResults
from dilstat.results.dilation_collection import DilationCollection
from dilstat.results.sets import DilatorSet
from dilstat.results.storage.codec import Json, State, from_json, to_tuples
from dilstat.results.storage.migrations import migrate_sample
from dilstat.results.storage.schemas import REFERENCE, SAMPLE, STUDY_METADATA
from dilstat.tables.sample import AnnotatedSample

# A recipe may come from a file, so a step may only call these methods, which have no side effects.
_ALLOWED_METHODS = frozenset(
    {"summary", "edit", "review_table", "bounds", "conf_int", "to_frame", "describe_methods"}
    | {
        "summary_of_findings",
        "breakdown",
        "sweep",
        "post_test",
        "screened_prevalence",
        "test_minimum",
    }
    | {"identified_set", "conf_set", "dilator_set"}
    | {"pool", "overall", "prediction_interval", "test_subgroups", "test_terms", "predict"}
    | {"difference", "differences", "ranking", "by_class", "curve", "best_threshold"}
    | {"leave_one_out", "estimates", "reference_accuracy", "plan"}
)
# R's raw_latex() delimits source and text with noncharacters, which survive paste() and names().
_RAW_LATEX = re.compile("\ufdd0(.*?)\ufdd1(.*?)\ufdd2", re.DOTALL)
# R usually calls several methods of a result in succession, and they share its computed values.
_MAX_RECENT_OBJECTS = 4
_recent_objects: dict[str, Any] = {}


def append_step(recipe: State | None, method: str, arguments: RList) -> State | None:
    """Return the recipe of what `method` of the object in `recipe` returns; None without one."""
    return recipe and {**recipe, "steps": [*recipe.get("steps", []), [method, arguments]]}


def load_recipe(text: str) -> Any:
    """Return the object of the recipe in the JSON `text`."""
    value = _recent_objects[text] if text in _recent_objects else run_recipe(from_json(text))
    cache_object(text, value)
    return value


def cache_object(text: str, value: object) -> None:
    """Make `value` the object of the recipe `text`, and evict the least recently used object."""
    _recent_objects.pop(text, None)
    _recent_objects[text] = value
    if len(_recent_objects) > _MAX_RECENT_OBJECTS:
        del _recent_objects[next(iter(_recent_objects))]


def run_recipe(recipe: State) -> Any:
    """Return the object that results from decoding the source and calling each step in turn."""
    value = _SOURCE_DECODERS.get(recipe["source"], decode_result)(recipe)
    for method, arguments in recipe.get("steps", []):
        value = call_method(value, method, arguments)
    return value


def call_method(value: Any, name: str, arguments: RList) -> Any:
    """Return the property `name` of `value`, or what that method returns for R's `arguments`."""
    if name == "member":  # how formats 2 and 3 stored one result of a collection
        return list(value.values())[arguments["position"]]
    if name not in _ALLOWED_METHODS:
        raise ValueError(f"The saved object calls the method {name!r}, which dilstat never saves.")
    if (member := getattr(value, name, None)) is None:
        raise ValueError(f"{name}() does not apply to this kind of result.")
    return member(**decode_arguments(arguments, member)) if callable(member) else member


def get_parameters(method: Callable[..., object]) -> Mapping[str, Parameter]:
    """Return the parameters of `method`, whose annotations need not be valid at run time."""
    return signature(method, annotation_format=Format.FORWARDREF).parameters


def decode_arguments(arguments: RList, method: Callable[..., object]) -> dict[str, Any]:
    """Return R's `arguments` for `method`, with their references, results and LaTeX decoded.

    One R function serves several kinds of result, so it may pass an argument that `method` lacks.
    That raises ValueError.
    """
    parameters = get_parameters(method)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_any and (unknown := arguments.keys() - parameters.keys()):
        raise ValueError(f"{min(unknown)} does not apply to this kind of result.")
    decoded = {name: _decode_latex(value) for name, value in arguments.items()}
    if "s" in arguments:
        decoded["s"] = decode_reference(arguments["s"])
    if isinstance(arguments.get("pooled"), Mapping):
        decoded["pooled"] = load_recipe(arguments["pooled"]["recipe"])
    return decoded


def _decode_latex(value: Json) -> Json:
    """Return `value` with each string that holds R's raw_latex() as rich text, recursively."""
    if isinstance(value, list):
        return list(map(_decode_latex, value))
    if isinstance(value, Mapping):
        return {key: _decode_latex(member) for key, member in value.items()}
    if not isinstance(value, str) or len(parts := _RAW_LATEX.split(value)) == 1:
        return value
    segments: list[tuple[str, str | None]] = [(parts[0], None)]
    for source, text, suffix in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        segments += [(text, source), (suffix, None)]
    return join_segments(segments)


def _decode_comparison(recipe: State) -> Table:
    """Return the `compare` table of "results": one recipe, or a list that may have "names"."""
    states, options = recipe["results"], _decode_latex(recipe["options"])
    if isinstance(states, dict):
        return compare(run_recipe(states), **options)
    results, names = list(map(run_recipe, states)), options.pop("names", None)
    # A result with several columns takes its name as a prefix. Otherwise names may repeat.
    if names and any(result._subject_names for result in results):
        if len(set(names)) < len(names):
            raise ValueError(f"The names of results must be distinct; got {names!r}.")
        return compare(dict(zip(names, results, strict=True)), **options)
    return compare(results, **{"labels": names} | options)


def _decode_selection(recipe: State) -> object:
    """Return the results of the collection "whole" at "positions", or those among "keys"."""
    collection: ResultCollection[Any] = run_recipe(recipe["whole"])
    keys = list(collection)
    if "positions" in recipe:
        return collection._take([keys[position] for position in recipe["positions"]])
    selected = set(to_tuples(recipe["keys"]))
    if not (keys := [key for key in keys if key in selected]):
        raise ValueError("The sweep has none of its original rows. Run sweep_reference() again.")
    return collection._take(keys)


def _decode_untested_studies(recipe: State) -> DilationCollection:
    """Return the studies of a pooled result in format 2 or 3, which stored no test of them."""
    keys, states = to_tuples(recipe["keys"]), recipe["tables"]
    tables = {
        key: AnnotatedSample(SAMPLE.pop(dict(migrate_sample(state))))
        for key, state in zip(keys, states, strict=True)
    }
    references = [REFERENCE.read(state["s"]) for state in states]
    restriction = as_restriction(recipe["dependence"])
    options = FitOptions.from_arguments(restriction, "auto", recipe["alpha"], False)
    metadata = map(STUDY_METADATA.read, recipe.get("studies", ()))
    return DilationCollection(
        fit_lazily(DilationResults, tables, references, options, None, False),
        tuple(recipe["key_names"]),
        by=tuple(recipe["by"]),
        _study_metadata=dict(zip(keys, metadata, strict=False)),
    )


_SOURCE_DECODERS: dict[str, Callable[[State], object]] = {
    "comparison": _decode_comparison,
    "dilators": lambda recipe: DilatorSet(SAMPLE.pop(dict(migrate_sample(recipe)))),
    "untested": _decode_untested_studies,
    # R wraps a recipe in these two by pasting text, which needs no Python.
    "part": _decode_selection,
    "same": lambda recipe: run_recipe(recipe["as"]),
}
