"""The panels and notes that the summaries of all models share."""

__lazy_modules__ = ["dilstat.inference.audit.fit"]

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dilstat.inference.audit.fit import AuditOutcome
from dilstat.inference.dilation.verdicts import TestOutcome
from dilstat.numerics.arrays import Array
from dilstat.report import numbers, wording
from dilstat.report.description import EXCLUSION_TITLES, FitDescription
from dilstat.report.panel import Panel
from dilstat.report.rich_text import join_text
from dilstat.tables.axes import CLUSTER, ROLES, STRATUM

type Facts = dict[str, str | None]  # values by title; a fact whose value is None is not shown
# By heading: formatted cells, point estimates in shape (rows,), or ranges in shape (rows, 2).
type Columns = Mapping[str, Sequence[str] | Array]

ROW_COUNT_TITLES = (*EXCLUSION_TITLES.values(), "No reference result", "No index result")
REFERENCE_TITLES = ("Reference sensitivity", "Reference specificity")
ESTIMATES_NOTE = (
    "Apparent values take the reference as the truth. Bounds allow for its errors, and confidence "
    "intervals also allow for sampling error."
)


class DisplayNames(NamedTuple):
    """The user's names for the two tests."""

    index_name: str | None = None
    reference_name: str | None = None

    def to_notes(self) -> list[str]:
        """Return one note that names the tests, or none if neither has a name."""
        pairs = zip(("Index test: ", "Reference test: "), self, strict=True)
        parts = [title + wording.add_period(str(name)) for title, name in pairs if name is not None]
        return [join_text(" ", parts)] if parts else []


NO_NAMES = DisplayNames()


def list_facts(description: FitDescription) -> Facts:
    """Return the row counts, the design and the assumptions, with the same titles for any fit."""
    s, df = description.s, description.effective_df
    facts: Facts = {
        "Level order": "; ".join(dict.fromkeys(description.level_orders)) or None,
        "No. studies": _format_optional_count(description.study_count),
        "No. observations": numbers.format_count(description.nobs),
        "No. audited": _format_optional_count(description.audited_count),
        "No reference result": _format_row_counts([description.unverified_count]),
        "No index result": _format_row_counts(description.unindexed_counts),
    }
    for reason, counts in description.excluded_counts.items():
        facts[EXCLUSION_TITLES[reason]] = _format_row_counts(counts)
    level_counts = {STRATUM: description.stratum_count, CLUSTER: description.cluster_count}
    for role in ROLES:
        if role.title:
            facts[role.title] = description.metadata.role_columns.get(role.option)
            facts[f"No. {role.title.lower()}"] = _format_optional_count(level_counts.get(role))
    effect = description.design_effect
    ranges = None if s and s.error_set else s  # its text has any ranges beside an error rate
    return facts | {
        "Sampling": description.sampling,
        "Effective d.f.": None if df is None else numbers.format_number(df, 1),
        "Design effect": None if df is None or effect is None else numbers.format_number(effect, 2),
        "Reference sensitivity": wording.format_assumed_value(ranges.sensitivity)
        if ranges
        else None,
        "Reference specificity": wording.format_assumed_value(ranges.specificity)
        if ranges
        else None,
        "Reference accuracy": str(s) if s and not s.is_plain else None,
        "Dependence": None if description.restriction is None else description.restriction.title,
    }


def _format_optional_count(value: int | None) -> str | None:
    return None if value is None else numbers.format_count(value)


def _format_row_counts(counts: Sequence[int]) -> str | None:
    """Format the tests' row counts as one number or as their range; None if all are 0."""
    if max(counts) <= 0:
        return None
    if min(counts) == max(counts):
        return numbers.format_count(counts[0])
    return f"{min(counts)} to {max(counts)} per test"


def list_test_facts(outcome: TestOutcome | AuditOutcome, alpha: float, digits: int) -> Facts:
    """Return the statistic, critical value and p-value at `digits` + 1 decimals, if a test ran."""
    if math.isnan(outcome.pvalue):
        return {}
    statistic, critical = numbers.format_distinct(
        outcome.statistic, outcome.critical_value, digits + 1
    )
    return {
        "Statistic": statistic,
        f"Critical value ({numbers.format_percent(alpha)})": critical,
        "P-value": numbers.format_pvalue(outcome.pvalue, [alpha], digits + 1),
    }


def build_facts_panel(facts: Facts) -> Panel:
    """Return a panel with a row for each fact that has a value."""
    return Panel((title, value) for title, value in facts.items() if value is not None)


class IntervalHeading(str):
    """The heading of a column whose ranges are intervals, in parentheses, and not bounds."""

    __slots__ = ()


def format_interval_heading(alpha: float, kind: str = "conf. interval") -> IntervalHeading:
    return IntervalHeading(f"{numbers.format_percent(1 - alpha)} {kind}")


def build_estimates_panel(
    corner: str,
    labels: Sequence[str],
    columns: Columns,
    null_values: Iterable[Sequence[float]],
    digits: int,
    rules: Iterable[int] = (),
) -> Panel:
    """Return a panel with a row for each label, headed by `corner` and the keys of `columns`.

    `null_values` has, for each row, the values that rounding must not move a range across.
    A horizontal rule is drawn above each row in `rules`.
    """

    def format_cell(heading: str, value: str | Array, marks: Sequence[float]) -> str:
        if isinstance(value, str):
            return value
        if not np.ndim(value):
            return numbers.format_estimate(float(value), digits)
        is_interval = isinstance(heading, IntervalHeading)
        format_range = numbers.format_conf_int if is_interval else numbers.format_bounds
        return format_range(float(value[0]), float(value[1]), digits, marks)

    rows = (
        [
            label,
            *(format_cell(heading, column[index], marks) for heading, column in columns.items()),
        ]
        for index, (label, marks) in enumerate(zip(labels, null_values, strict=False))
    )
    return Panel(rows, [corner, *map(str, columns)], rules=rules)


def build_measures_panel(
    corner: str, measures: Sequence[str], columns: Columns, digits: int
) -> Panel:
    """Return an estimates panel whose rows are `measures`, in the order of the columns' rows."""
    titles = [wording.get_measure_title(measure) for measure in measures]
    null_values = map(wording.get_null_values, measures)
    return build_estimates_panel(corner, titles, columns, null_values, digits)
