"""The table that sets results of any models side by side."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.partition import ReferenceMap
from dilstat.inference.audit.fit import AuditFit
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.outcome import Outcome
from dilstat.inference.pooling.pool import Pool
from dilstat.numerics.arrays import Array
from dilstat.report import explanations, numbers, wording
from dilstat.report.description import FitDescription, ModelFit, get_tested_fit
from dilstat.report.panel import Panel
from dilstat.report.rich_text import join_text
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table

type RowSelection = Sequence[str] | Mapping[str, str | None] | None

_ACCURACY_ROWS = ("reference_sensitivity", "reference_specificity")
_REFERENCE_ROWS = (*_ACCURACY_ROWS, "reference_error_rate")
# The titles of the rows other than measures, by section. A rule is drawn between sections.
_ASSUMPTION_TITLES = {
    "reference_sensitivity": "Reference sensitivity",
    "reference_specificity": "Reference specificity",
    "reference_error_rate": "Reference error rate",
    "dependence": "Dependence",
}
_TEST_TITLES = {
    "statistic": "Statistic",
    "critical_value": "Critical value",
    "pvalue": "P-value",
    "pvalue_adjusted": "Adjusted p-value",
    "verdict": "Verdict",
    "method": "Test",
}
_SAMPLE_TITLES = {
    "nobs": "Observations",
    "n_clusters": "Clusters",
    "design_effect": "Design effect",
}
_MAX_LISTED_COLUMNS = 10  # that a note names one by one
_STARS = {0.1: "*", 0.05: "**", 0.01: "***"}
_DILATION_NULL = (
    "a dilation (independence, if the bounds are a point), so that the true bounds on Youden's "
    "index include 0"
)


class Column(NamedTuple):
    """One subject of one result: a test, a score, a pair of them or a typical study."""

    heading: str
    kind: str  # of the result
    fit: ModelFit
    description: FitDescription
    measures: Sequence[str]  # all that it has
    default_measures: Sequence[str]
    main_measure: str  # the one that its test is about
    difference: str | None  # as in "a − b", if its measures are differences
    outcome: Outcome
    adjustment: str | None  # the title of its collection's adjustment for multiple testing
    adjusted_outcome: Outcome  # equal to `outcome` without an adjustment
    notes: Sequence[str]


def select_rows(rows: RowSelection, columns: Sequence[Column], *, stars: bool) -> list[str]:
    """Return the names of the rows to show: the user's, checked, or those that suit `columns`."""
    is_adjusted = any(column.adjustment for column in columns)
    if rows is None:
        fits = [column.description for column in columns]
        assumed = {name for fit in fits for name in _format_reference_cells(fit)}
        is_shown = {name: name in assumed for name in _REFERENCE_ROWS}
        is_shown["dependence"] = any(fit.restriction for fit in fits)
        is_shown |= {name: True for column in columns for name in column.default_measures}
        is_shown |= {
            "statistic": not all(fit.is_joint for fit in fits),
            "pvalue": True,
            "pvalue_adjusted": is_adjusted,
            "verdict": True,
            "nobs": True,
            "n_clusters": any(fit.cluster_count for fit in fits),
            "design_effect": any(None not in (x.effective_df, x.design_effect) for x in fits),
        }
        return [name for name, value in is_shown.items() if value]
    names = [rows] if isinstance(rows, str) else list(rows)
    measures = dict.fromkeys(name for column in columns for name in column.measures)
    allowed = [*_ASSUMPTION_TITLES, *measures, *_TEST_TITLES, *_SAMPLE_TITLES]
    if not is_adjusted:
        allowed.remove("pvalue_adjusted")
    if not names or not set(names) <= set(allowed):
        raise ValueError(f"rows must be chosen from {', '.join(allowed)}; got {rows!r}.")
    # Stars follow the adjusted p-values, so that row must be shown for them to be read.
    if stars and is_adjusted and "pvalue" in names and "pvalue_adjusted" not in names:
        names.insert(names.index("pvalue") + 1, "pvalue_adjusted")
    return names


def build_comparison(
    columns: Sequence[Column],
    names: Sequence[str],
    bounds: Sequence[Mapping[str, Array]],
    intervals: Sequence[Mapping[str, Array]] | None,
    *,
    rows: RowSelection,
    digits: int,
    stars: bool,
    transpose: bool,
    test_names: DisplayNames,
) -> Table:
    """Return the table of `columns`, with the rows `names` that `select_rows` gave for `rows`.

    `bounds` and `intervals` have each column's (lower, upper) by measure. A missing one is blank.
    """
    cells = [_format_cells(column, names, digits, stars=stars) for column in columns]
    sections = _ASSUMPTION_TITLES, _TEST_TITLES, _SAMPLE_TITLES
    custom_titles = rows if isinstance(rows, Mapping) else {}

    def format_ranges(
        measure: str, ranges: Sequence[Mapping[str, Array]], format_range: Callable[..., str]
    ) -> Iterator[str]:
        for column, own in zip(columns, ranges, strict=True):
            null_values = [0.0] if column.difference else wording.get_null_values(measure)
            limits = own[measure].tolist() if measure in own else None
            yield format_range(*limits, digits, null_values) if limits else ""

    body: list[list[str]] = []
    rules, interval_rows, previous_section = [], [], None
    for name in names:
        section = next((titles for titles in sections if name in titles), None)  # None: a measure
        if body and section is not previous_section:
            rules.append(len(body))
        previous_section = section
        default_title = section[name] if section else wording.get_measure_title(name)
        title = str(custom_titles.get(name) or default_title)
        if section:
            body.append([title, *(own.get(name, "") for own in cells)])
            continue
        body.append([title, *format_ranges(name, bounds, numbers.format_bounds)])
        if intervals and any(name in own for own in intervals):
            interval_rows.append(len(body))
            body.append([title + " CI", *format_ranges(name, intervals, numbers.format_conf_int)])

    headings = ["", *(column.heading for column in columns)]
    if transpose:
        header, *lines = zip(headings, *body, strict=True)
        has_one_reference = rows is None and len({str(x.description.s) for x in columns}) == 1
        spanners: dict[int, tuple[str, str]] = {}
        for index in interval_rows:  # the bounds are then at `index`, after the column of labels
            spanners |= {index: (header[index], "Bounds"), index + 1: (header[index], "CI")}
        panel = Panel(
            lines,
            header,
            spanners=spanners,
            paired_columns=[index + 1 for index in interval_rows],
            hidden_columns=[
                i for i, x in enumerate(names, 1) if has_one_reference and x in _REFERENCE_ROWS
            ],
        )
    else:
        panel = Panel(
            body, headings, rules=rules, results_as_columns=True, continuation_rows=interval_rows
        )
    notes = test_names.to_notes()
    if any(bounds):
        levels = " or ".join(
            dict.fromkeys(numbers.format_percent(1 - x.fit.alpha) for x in columns)
        )
        ending = f"{levels} confidence intervals (CI) in parentheses"
        ending = ending if interval_rows else "and exclude sampling error"
        notes.append(f"Bounds are in brackets unless they are a point, {ending}.")
    list_labels = not transpose and len(columns) <= _MAX_LISTED_COLUMNS
    notes += _describe_settings(columns, names, list_labels=list_labels)
    notes += _describe_tests(columns, names, stars=stars)
    notes += explanations.merge_notes([(column.heading, column.notes) for column in columns])
    return Table([panel], notes=notes, _default_caption="Comparison of test accuracy")


def _format_reference_cells(description: FitDescription) -> dict[str, str]:
    """Return the cells of _REFERENCE_ROWS by row name, omitting those that s does not limit."""
    if isinstance(s := description.s, ReferenceMap):
        return dict.fromkeys(_ACCURACY_ROWS, f"by {s.column}")
    if not s:
        return {}
    values = dict(zip(_ACCURACY_ROWS, (s.sensitivity, s.specificity), strict=True))
    if s.error_rate is not None:
        values = {name: value for name, value in values.items() if value != (0, 1)}
        values["reference_error_rate"] = (0, s.error_rate) if s.error_rate else 0
    return {name: wording.format_assumed_value(value) for name, value in values.items()}


def _format_cells(
    column: Column, names: Sequence[str], digits: int, *, stars: bool
) -> dict[str, str]:
    """Return the column's cells other than measures, by row name. It omits those that it lacks."""
    description, outcome = column.description, column.outcome

    def format_pvalue(value: float, has_stars: bool) -> str:
        levels = _STARS if has_stars else {}
        text = numbers.format_pvalue(
            value, [description.alpha, *levels], digits, floor=10.0**-digits
        )
        return numbers.Number(text + "*" * sum(value <= level for level in levels))

    cells = {
        "dependence": (description.restriction or UNRESTRICTED).short_name,
        "pvalue": format_pvalue(outcome.pvalue, stars and not column.adjustment),
        "verdict": wording.format_short_verdict(column.adjusted_outcome.verdict),
        "method": _get_method(column).name,
        "nobs": numbers.format_count(description.nobs),
    }
    cells |= _format_reference_cells(description)
    critical_value = outcome.critical_value if "critical_value" in names else math.nan
    statistic_cell, critical_cell = numbers.format_distinct(
        outcome.statistic, critical_value, digits
    )
    if not description.is_joint:
        cells["statistic"] = statistic_cell
    if isinstance(column.fit, Fit | AuditFit):
        cells["critical_value"] = critical_cell
    if column.adjustment:
        cells["pvalue_adjusted"] = format_pvalue(column.adjusted_outcome.pvalue, stars)
    if description.study_count is None:
        cluster_count = description.cluster_count
        cells["n_clusters"] = (
            numbers.format_count(cluster_count) if cluster_count else numbers.MISSING
        )
    if description.design_effect is not None:
        cells["design_effect"] = numbers.format_number(description.design_effect, 2)
    return cells


class _Method(NamedTuple):
    name: str  # for a cell
    title: str  # for a note
    statistic: str | None = None  # equal for methods whose statistics are on one scale


def _get_method(column: Column) -> _Method:
    """Return the name, title and statistic of the test that gave the column's p-value."""
    fit = get_tested_fit(column.fit)
    if math.isnan(column.outcome.pvalue):
        return _Method("none", "no test")
    level = f" at the {numbers.format_percent(fit.alpha)} level"
    if isinstance(fit, Fit) and (procedure := fit.outcome.procedure):
        title = explanations.get_method_title(fit) + level
        return _Method(procedure.short_name, title, procedure.statistic_name or procedure.name)
    if isinstance(fit, Pool):
        return _Method("pooled", f"random-effects test of the typical study{level}", "normal score")
    if column.kind == "roc":
        return _Method("max LR", f"largest likelihood ratio over the thresholds{level}")
    statistic = "normal score" if isinstance(fit, AuditFit) else None
    return _Method("profile", f"profile likelihood{level}", statistic)


def _describe_settings(
    columns: Sequence[Column], names: Sequence[str], *, list_labels: bool
) -> list[str]:
    """Return notes on the differences, assumptions, methods and samples that the rows omit."""

    def describe(title: str, values: Iterable[str]) -> str:
        pairs = zip((column.heading for column in columns), values, strict=True)
        return wording.describe_setting(title, pairs, list_labels=list_labels)

    descriptions, notes = [column.description for column in columns], []
    differences = [(column.heading, column.difference) for column in columns if column.difference]
    if differences:
        labels = (x if pair in x else x + f" is {pair}" for x, pair in differences)
        scope = "" if any(x.group_references for x in descriptions) else ", on the same rows"
        notes.append(
            f"Differences in accuracy, first minus second{scope}: "
            + wording.add_period(join_text("; ", labels))
        )
    references = [
        str(each.s or each.group_references or "accuracy not assumed") for each in descriptions
    ]
    if len(set(references)) > 1 and set(_ACCURACY_ROWS) <= set(names):
        pairs = zip(descriptions, references, strict=True)
        references = ["as shown" if each.s and each.s.is_plain else text for each, text in pairs]
    if set(references) != {"as shown"}:
        notes.append(describe("Reference", references))
    if any(each.restriction for each in descriptions):
        titles = ((each.restriction or UNRESTRICTED).title for each in descriptions)
        notes.append(describe("Dependence", titles))
    methods = [_get_method(column) for column in columns]
    notes.append(describe("Method", (method.title for method in methods)))
    if "statistic" in names and len({method.statistic for method in methods} - {None}) > 1:
        notes[-1] += " Their statistics are on different scales."
    sizes = [each.nobs for each in descriptions]
    has_design = any(
        x.fit.sample.design or x.fit.sample.prevalence
        if isinstance(x.fit, Fit)
        else x.description.sampling != "simple random"
        for x in columns
    )
    if len(set(sizes)) == 1 or (list_labels and (has_design or "nobs" not in names)):
        notes.append(describe("Sample", map(_describe_sample, descriptions)))
    else:
        notes.append(describe("Sampling", (each.sampling for each in descriptions)))
        if "nobs" not in names:
            notes[-1] += f" Samples hold {min(sizes)} to {max(sizes)} observations."
    return notes


def _describe_sample(description: FitDescription) -> str:
    """Return a phrase with the sample's sizes, any known prevalence, and how it was sampled."""
    text = f"n = {description.nobs}"
    if description.study_count is not None:
        text += f" in {description.study_count} studies"
    if description.cluster_count:
        text += f" in {description.cluster_count} clusters"
    if (description.stratum_count or 0) > 1:
        text += f", {description.stratum_count} strata"
    incomplete_count = description.unverified_count + sum(description.unindexed_counts)
    if incomplete_count and not description.is_joint:  # there a row can be in several counts
        text += f", and {incomplete_count} with one result"
    if description.audited_count is not None:
        text += f", {description.audited_count} audited"
    if (prevalence := description.known_prevalence) and not description.group_references:
        text += f", prevalence {wording.format_assumed_value((prevalence[0], prevalence[1]))}"
    return f"{text} ({description.sampling})"


def _describe_tests(columns: Sequence[Column], names: Sequence[str], *, stars: bool) -> list[str]:
    """Return notes on the null hypotheses, the adjustment and the stars of the rows shown."""
    if not {"statistic", "pvalue", "pvalue_adjusted", "verdict"} & set(names):
        return []
    hypotheses = [(column.heading, _describe_null_hypothesis(column)) for column in columns]
    notes = [wording.DILATION_NULL_NOTE]
    if any(text != _DILATION_NULL for _, text in hypotheses):
        notes[0] = wording.describe_setting("Null hypothesis", hypotheses, list_labels=True)
        notes[0] += " Not rejecting it does not show that it holds."
    pairs = ((x.heading, note) for x in columns if (note := _describe_adjustment(x, names)))
    notes += wording.deduplicate_notes(pairs, len(columns))
    starred_rows = {"pvalue_adjusted" if column.adjustment else "pvalue" for column in columns}
    if stars and starred_rows & set(names):
        subject = "adjusted p" if starred_rows == {"pvalue_adjusted"} else "p"
        notes.append(", ".join(f"{x} {subject} ≤ {level:g}" for level, x in _STARS.items()) + ".")
    return notes


def _describe_null_hypothesis(column: Column) -> str:
    """Return a phrase that states the null hypothesis of the column's test."""
    if not column.description.is_joint:
        return _DILATION_NULL
    if column.kind == "roc":
        return "no threshold of the score is informative"
    if column.kind == "multiclass":
        return "the true bounds on balanced accuracy reach 1 / (number of classes)"
    measure = wording.get_measure_title(column.main_measure)
    if column.difference:
        return f"the true bounds on the difference in {measure} include 0"
    return f"the true bounds on {measure} include the value of an uninformative test"


def _describe_adjustment(column: Column, names: Sequence[str]) -> str:
    """Return a note on which rows among `names` are adjusted for multiple testing; maybe empty."""
    if (
        column.kind == "paired"
        and isinstance(column.fit, JointFit)
        and len(column.fit.joint.names) > 2
    ):
        return "The tests are not adjusted for the number of pairs."
    if not (adjustment := column.adjustment):
        return ""
    sentences = []
    if "verdict" in names:
        sentences.append(f"Verdicts follow the adjusted p-values ({adjustment}); intervals do not.")
    elif "pvalue_adjusted" in names:
        sentences.append(f"Adjustment for multiple testing: {adjustment}.")
    if "pvalue" in names and "pvalue_adjusted" not in names:
        sentences.append("The p-values shown are not adjusted for multiple testing.")
    return " ".join(sentences)
