"""Translate Python's names, literals, errors and warnings into R's syntax."""

import ast
import math
import re

from dilstat.messages.language import format_literal
from dilstat.report import wording

# R's names for p-value adjustments, for the columns of frames and for the members of results.
R_ADJUSTMENTS = {"fdr_bh": "BH", "fdr_by": "BY", "simes-hochberg": "hochberg"}
R_COLUMNS = {
    "pvalue": "p.value",
    "pvalue_adjusted": "p.value.adjusted",
    "reject_adjusted": "reject.adjusted",
    "verdict_adjusted": "verdict.adjusted",
    "critical_value": "critical.value",
    "std_error": "std.error",
    "n_std_error": "n.std.error",
    "conf_lower": "conf.low",
    "conf_upper": "conf.high",
    "apparent_pvalue": "apparent.p.value",
    "apparent_statistic": "apparent.statistic",
    "compatibility_pvalue": "compatibility.p.value",
    "n_studies": "n.studies",
    "n_audited": "n.audited",
}
R_MEMBERS = R_COLUMNS | {
    "n_clusters": "n.clusters",
    "design_effect": "design.effect",
    "is_point": "is.point",
}
_R_OPTIONS = {"conf_int": "conf.int", "color": "col", "pvalue": "p.value"}
_R_PHRASES = {
    "leave out sort=, or use new axes": "leave out sort, or start a new plot",
    " pool()": " pool_studies()",
    "compare()": "compare_tests()",
    "by=[]": "by=character()",
    "result.save(path)": "save_result(x, path)",
}
# These messages list the valid choices before "got".
_CHOICE_ERRORS = ("adjust must be", "rows must be", "columns must be")

_STRING = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_FLAT_CONTENT = rf"(?:{_STRING}|[^\[\]{{}}'\"])"
_CONTAINER = rf"[\[{{](?:{_FLAT_CONTENT}|[\[{{]{_FLAT_CONTENT}*[\]}}])*[\]}}]"  # two levels deep
# Matches a repr() after a lead word, or an option's name. Strings match only to be skipped, because
# they hold the user's text.
_PYTHON_CODE = re.compile(
    rf"(?P<lead>(?:got|holds|column|polygon|for) |=)"
    rf"(?P<value>(?:True|False|None|-?inf|nan)\b|{_CONTAINER})"
    rf"|{_STRING}|(?P<option>\b(?:{'|'.join(_R_OPTIONS)})\b)"
)
_NONFINITE_NUMBERS = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def format_key(key: object) -> str:
    """Return a collection's key as the name of an R list element, such as "north, TRUE"."""
    parts = key if isinstance(key, tuple) else (key,)
    return ", ".join(
        str(part).upper() if isinstance(part, bool) else wording.format_key(part) for part in parts
    )


def translate_message(error: BaseException | str) -> str:
    """Return the message of `error` with R's names and literals. Call it in `set_r_language`."""
    if isinstance(error, OSError) and error.filename:
        return f"Cannot open {str(error.filename)!r}: {error.strerror}."
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    if text.startswith(_CHOICE_ERRORS):
        choices, got, value = text.partition("got ")
        names = R_ADJUSTMENTS | R_MEMBERS | _R_OPTIONS
        text = re.sub(r"[\w-]+", lambda word: names.get(word[0], word[0]), choices) + got + value
    for python_phrase, r_phrase in _R_PHRASES.items():
        text = text.replace(python_phrase, r_phrase)
    return _PYTHON_CODE.sub(_translate_match, text)


def _translate_match(match: re.Match[str]) -> str:
    """Return the R code for a match of `_PYTHON_CODE`, or its text if it is no Python literal."""
    if match["option"]:
        return _R_OPTIONS[match["option"]]
    if not match["value"]:
        return match[0]
    try:
        value = _evaluate_literal(ast.parse(match["value"], mode="eval").body)
    except SyntaxError, ValueError, TypeError:  # other bracketed text, such as [low, high]
        return match[0]
    return match["lead"] + format_literal(value)


def _evaluate_literal(node: ast.expr) -> object:
    """Return `ast.literal_eval` of `node`, but accept inf and nan, and read tuples as lists."""
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_evaluate_literal, node.elts))
    if isinstance(node, ast.Dict):
        items = zip(node.keys, node.values, strict=True)
        return {key and _evaluate_literal(key): _evaluate_literal(value) for key, value in items}
    source = ast.unparse(node)
    return _NONFINITE_NUMBERS[source] if source in _NONFINITE_NUMBERS else ast.literal_eval(node)
