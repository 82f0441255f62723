"""The titles, labels and phrases that summaries, comparisons and plots share."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime

import numpy as np

from dilstat.identification.measures import NULL_VALUES
from dilstat.messages.errors import check_integer
from dilstat.messages.language import format_literal
from dilstat.report.numbers import MAX_DIGITS, Number
from dilstat.report.rich_text import join_text

MEASURE_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "youden": "Youden's index",
    "ppv": "Positive pred. value",
    "npv": "Negative pred. value",
    "accuracy": "Accuracy",
    "f1": "F1 score",
    "lr_positive": "Positive lik. ratio",
    "lr_negative": "Negative lik. ratio",
    "prevalence": "Prevalence",
    "balanced_accuracy": "Balanced accuracy",
    "mcc": "Matthews correlation",
    "kappa": "Cohen's kappa",
    "odds_ratio": "Diagnostic odds ratio",
    "fpr": "False positive rate",
    "fnr": "False negative rate",
    "precision": "Precision",
    "recall": "Recall",
    "auc": "AUC",
    "macro_f1": "Macro F1",
    "average_precision": "Average precision",
}
DILATION_NULL_NOTE = (
    "The null hypothesis is a dilation (independence, if the bounds are a point): the true bounds "
    "on Youden's index include 0. Not rejecting it does not show that it holds."
)
_NULL_VALUES = {**NULL_VALUES, "auc": 0.5}
_MAX_LISTED_LABELS = 8


def check_digits(digits: int) -> int:
    """Return `digits` as an int. Raise ValueError unless it is from 1 to MAX_DIGITS."""
    return check_integer("digits", digits, 1, MAX_DIGITS)


def get_measure_title(measure: str) -> str:
    """Return the printed title of `measure`: its capitalized name if it has no other."""
    return MEASURE_TITLES.get(measure) or measure.replace("_", " ").capitalize()


def get_null_values(measure: str) -> list[float]:
    """Return a list of the value of `measure` for an uninformative test; empty if it has none.

    Rounding must not move a printed number onto or across that value.
    """
    return [_NULL_VALUES[measure]] if measure in _NULL_VALUES else []


def format_assumed_value(value: float | tuple[float, float]) -> Number:
    """Format an assumed probability, or a range of them, to the precision that the user gave."""
    if not isinstance(value, tuple):
        return Number(f"{value:.6g}" if value < 1 - 1e-5 else f"{value:.12g}")
    lower, upper = map(format_assumed_value, value)
    return lower if value[0] == value[1] else Number(f"[{lower}, {upper}]")


def format_short_verdict(verdict: str) -> str:
    """Return `verdict` for a table cell, without the name of an unrejected null hypothesis."""
    return "not rejected" if verdict.endswith("not rejected") else verdict


def add_period(text: str) -> str:
    """Return `text` with a final period. It is not capitalized, as it may start with a label."""
    return text if text.endswith(".") else text + "."


def format_key_parts(key: Hashable) -> list[str]:
    """Return a label for each element of a collection's key, which is a scalar or a tuple."""
    return [_format_key_part(part) for part in (key if isinstance(key, tuple) else (key,))]


def format_key(key: Hashable) -> str:
    """Return one label for a collection's key, with commas between its elements."""
    return join_text(", ", format_key_parts(key))


def _format_key_part(part: object) -> str:
    """Format a scalar as a label, without floating-point noise or a time of midnight."""
    if isinstance(part, bool | np.bool_):
        return format_literal(bool(part))
    if isinstance(part, float | np.floating):
        return f"{float(str(part)):.15g}"  # 0.30000000000000004 is 0.3, and 2012.0 is 2012
    return str(part).removesuffix(" 00:00:00") if isinstance(part, datetime) else str(part)


def join_truncated(labels: Sequence[str]) -> str:
    """Join the first eight `labels` with semicolons, and append the number of any others."""
    omitted_count = len(labels) - _MAX_LISTED_LABELS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(labels[:_MAX_LISTED_LABELS]) + suffix


def group_labels[L](pairs: Iterable[tuple[L, str]]) -> dict[str, list[L]]:
    """Return the labels that have each value, from (label, value) pairs."""
    labels: dict[str, list[L]] = {}
    for label, value in pairs:
        labels.setdefault(value, []).append(label)
    return labels


def describe_setting(title: str, pairs: Iterable[tuple[str, str]], *, list_labels: bool) -> str:
    """Return a note that states a setting of several results, from (label, value) pairs.

    If the values differ, each has its results' labels or, unless `list_labels`, their number.
    """
    groups = group_labels(pairs)
    if len(groups) == 1:
        return f"{title}: {next(iter(groups))}."
    values = sorted(groups, key=lambda value: -len(groups[value]))
    if not list_labels:
        total = sum(map(len, groups.values()))
        counted = [f"{value} ({len(groups[value])} of {total} results)" for value in values]
        return f"{title}: {join_truncated(counted)}."
    mode, runner_up = values[:2]
    if len(groups[mode]) > max(2, len(groups[runner_up])):
        del groups[mode]  # so that it comes last
        groups[mode] = ["Others"]
    parts = (join_text(", ", labels) + f": {value}." for value, labels in groups.items())
    return join_text(" ", [f"{title}.", *parts])


def deduplicate_notes(pairs: Iterable[tuple[str, str]], result_count: int) -> list[str]:
    """Return each distinct note of (label, note) pairs, prefixed with the labels that have it.

    A note that all `result_count` results have gets no prefix.
    """
    groups = group_labels(pairs)
    return [
        note if len(labels) == result_count else join_text("; ", labels) + ": " + note
        for note, labels in groups.items()
    ]
