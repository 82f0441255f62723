"""The summaries of collections: of tables, of pooled subgroups, and of any model's groups.

A fact that all members share is stated once. Any other gets a column.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, repeat

import numpy as np
import pandas as pd

from dilstat.identification.measures import MEASURE_INDEX
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.multiplicity import ADJUSTMENTS
from dilstat.inference.pooling.inversion import COMPARED_MEASURES
from dilstat.inference.pooling.pool import Pool
from dilstat.numerics.arrays import Array
from dilstat.report import explanations, numbers, wording
from dilstat.report.numbers import format_count
from dilstat.report.panel import Panel
from dilstat.report.rich_text import join_text
from dilstat.report.summaries import accuracy
from dilstat.report.summaries.joint import BREAKDOWN_NOTE, ERROR_RATE_NOTE
from dilstat.report.summaries.panels import (
    NO_NAMES,
    REFERENCE_TITLES,
    ROW_COUNT_TITLES,
    DisplayNames,
    Facts,
    build_estimates_panel,
    build_facts_panel,
    build_measures_panel,
)
from dilstat.report.table import Table
from dilstat.tables.axes import CELL_NAMES

type TextColumns = dict[str, list[str]]  # formatted cells by heading

ALL_STUDIES = "All studies"


def summarize_collection[K: Hashable](
    fits: Mapping[K, Fit],
    frame: pd.DataFrame,
    key_names: tuple[str, ...],
    adjust: str,
    test_count: int,
    digits: int,
    details: bool,
    names: DisplayNames = NO_NAMES,
    subgroup_key_count: int = 0,
) -> Table:
    """Return the facts, tests and, with `details`, the counts and bounds of several tables.

    `frame` has a row for each fit, in the same order, with p-values adjusted over `test_count`
    tests by the method `adjust`. The first `subgroup_key_count` parts of a key form a heading.
    """
    keys = [
        wording.format_key_parts(key) if len(key_names) > 1 else [wording.format_key(key)]
        for key in fits
    ]
    key_titles = list(map(str, key_names))
    if split := subgroup_key_count:
        key_titles, *keys = (
            [join_text(", ", key[:split]), *key[split:]] for key in (key_titles, *keys)
        )

    def build_panel(columns: TextColumns) -> Panel:
        rows = ([*key, *cells] for key, *cells in zip(keys, *columns.values(), strict=True))
        return Panel(
            rows, [*key_titles, *columns], label_count=len(key_titles), grouped=bool(split)
        )

    members, adjustment = list(fits.values()), ADJUSTMENTS[adjust]
    facts, varying = _partition_facts(members, names, has_thresholds="threshold" in key_names)
    facts["No. tables"] = format_count(len(members))
    facts["Level"] = numbers.format_percent(members[0].alpha)
    facts["Adjustment"] = adjustment or "none"
    for verdict, table_count in Counter(frame["verdict_adjusted"]).most_common():
        facts[verdict.capitalize()] = format_count(table_count)
    tests = _format_tests(members, frame, digits, is_adjusted=adjustment is not None)
    panels = [build_facts_panel(facts), build_panel(tests)]
    if details:
        columns = {cell.upper(): _format_counts(frame, cell) for cell in CELL_NAMES}
        columns |= {title: varying.pop(title) for title in REFERENCE_TITLES if title in varying}
        for measure in ("sensitivity", "specificity"):
            columns[f"{measure.title()} bounds"] = _format_bounds(frame, measure, digits)
        panels.append(build_panel(columns))
    if varying:
        panels.append(build_panel(varying))
    notes = _list_collection_notes(fits, test_count, adjustment)
    return Table(panels, title="Dilation Test Results", notes=notes)


def _partition_facts(
    fits: Sequence[Fit], names: DisplayNames, *, has_thresholds: bool
) -> tuple[Facts, TextColumns]:
    """Return the facts that all `fits` share, and a column for each fact that varies."""
    member_facts = [accuracy.list_dilation_facts(fit, names) for fit in fits]
    shared: Facts = {}
    varying: TextColumns = {}
    for title in member_facts[0]:
        if title == "No. observations":  # a column of the tests panel
            continue
        values = [facts[title] for facts in member_facts]
        if has_thresholds:  # ">= 0.5" and ">= 0.7" are one rule, and the key has the number
            values = [value and re.sub(r"^([<>]=?) .*", r"\1 threshold", value) for value in values]
        if title in ROW_COUNT_TITLES and any(values):
            values = [value or format_count(0) for value in values]
        distinct = {value for value in values if value is not None}
        if len(distinct) == 1 and (title != "Reference accuracy" or None not in values):
            shared[f"{title} (each)" if title in ROW_COUNT_TITLES else title] = distinct.pop()
        elif distinct and title != "Index test":  # the key already names the classifier
            varying[title] = [value or "" for value in values]
    return shared, varying


def _format_tests(
    fits: Sequence[Fit], frame: pd.DataFrame, digits: int, *, is_adjusted: bool
) -> TextColumns:
    """Return columns of sample sizes, bounds on Youden's index, methods, p-values and verdicts."""
    alpha = fits[0].alpha
    columns: TextColumns = {
        "N": _format_counts(frame, "nobs"),
        "Youden's index bounds": _format_bounds(frame, "youden", digits),
        "Test": list(map(explanations.get_method_name, fits)),
        "P-value": [numbers.format_pvalue(pvalue, [alpha], digits) for pvalue in frame["pvalue"]],
    }
    if is_adjusted:
        pvalues = frame["pvalue_adjusted"]
        columns["Adjusted p-value"] = [
            numbers.format_pvalue(value, [alpha], digits) for value in pvalues
        ]
    return columns | {"Verdict": list(map(wording.format_short_verdict, frame["verdict_adjusted"]))}


def _format_counts(frame: pd.DataFrame, column: str) -> list[str]:
    """Format a column of counts, with n/a for a table that could not be counted."""
    pairs = zip(frame[column], frame["nobs"], strict=True)
    return [format_count(value) if nobs else numbers.MISSING for value, nobs in pairs]


def _format_bounds(frame: pd.DataFrame, measure: str, digits: int) -> list[str]:
    """Format each row's lower and upper bound on `measure` as one cell."""
    pairs = zip(frame[f"{measure}_lower"], frame[f"{measure}_upper"], strict=True)
    null_values = wording.get_null_values(measure)
    return [numbers.format_bounds(lower, upper, digits, null_values) for lower, upper in pairs]


def _list_collection_notes[K: Hashable](
    fits: Mapping[K, Fit], test_count: int, adjustment: str | None
) -> list[str]:
    """Return notes on the null hypothesis, the adjustment and the methods, then the members'."""
    notes = [wording.DILATION_NULL_NOTE, "Bounds exclude sampling error."]
    if adjustment and test_count > 1:
        notes.append(
            f"Verdicts follow the p-values adjusted over {test_count} tests ({adjustment})."
        )
    legend = dict.fromkeys(
        f"{explanations.get_method_name(fit)} = {explanations.get_method_title(fit)}"
        for fit in fits.values()
        if fit.outcome.procedure
    )
    if legend:
        notes.append(f"Tests: {'; '.join(legend)}.")
    return notes + explanations.merge_notes(
        [(wording.format_key(key), explanations.list_fit_notes(fit)) for key, fit in fits.items()]
    )


def summarize_subgroups(
    subgroups: Mapping[str, Pool],
    overall: Pool | None,
    heading: str,
    differences: Array | None,
    pooling_notes: Sequence[str],
    digits: int,
    names: DisplayNames,
) -> Table:
    """Return the test and the main estimates of each pooled subgroup, and of the `overall` pool.

    `differences` has a row for each of COMPARED: the statistic and p-value that the subgroups'
    true values differ, then those for their apparent values.
    """
    wording.check_digits(digits)
    pools = [*subgroups.items(), *([(ALL_STUDIES, overall)] if overall else [])]
    first = pools[0][1]
    tests = [
        [
            label,
            format_count(len(pool.studies)),
            format_count(pool.counts.sum()),
            *(numbers.format_number(sd, 2) for sd in pool.heterogeneity["sd"][1:].tolist()),
            accuracy.format_pooled_pvalue(pool, digits),
            wording.format_short_verdict(pool.outcome.verdict),
        ]
        for label, pool in pools
    ]
    header = [heading, "Studies", "n", "SD sens.", "SD spec.", "P-value", "Verdict"]
    panels = [Panel(tests, header, rules=[len(subgroups)] if overall else [])]
    if fitted := [(label, pool) for label, pool in pools if pool.estimates]:
        rules = [len(fitted) - 1] if overall and len(fitted) > 1 else []
        panels += [
            _build_subgroup_panel(fitted, measure, digits, rules) for measure in COMPARED_MEASURES
        ]

    notes = names.to_notes()
    references = wording.group_labels((label, str(pool.s)) for label, pool in pools)
    for s, labels in references.items():
        notes.append(f"Reference{'' if len(references) == 1 else ' in ' + '; '.join(labels)}: {s}.")
    notes += [f"Dependence: {first.restriction.title}.", *pooling_notes]
    pairs = ((label, note) for label, pool in pools for note in explanations.list_fit_notes(pool))
    notes += [f"{'; '.join(labels)}: {x}" for x, labels in wording.group_labels(pairs).items()]
    notes += [
        accuracy.POOLING_MODEL_NOTE + " SD is the standard deviation of a logit between studies.",
        accuracy.POOLED_ESTIMATES_NOTE,
        wording.DILATION_NULL_NOTE + " P-values are not adjusted for the number of subgroups.",
    ]
    if differences is not None:
        columns = {
            title: [
                numbers.format_pvalue(value, [first.alpha], digits)
                for value in differences[:, index]
            ]
            for title, index in (("P-value, apparent", 3), ("P-value, true", 1))
        }
        panels.append(build_measures_panel("Subgroups differ", COMPARED_MEASURES, columns, digits))
        notes.append(
            "Subgroups differ in a true value if no one value lies within all their bounds. "
            "Apparent values can differ merely because the prevalence does."
        )
    return Table(panels, title="Pooled Dilation Test Results by Subgroup", notes=notes)


def _build_subgroup_panel(
    pools: Sequence[tuple[str, Pool]], measure: str, digits: int, rules: Sequence[int]
) -> Panel:
    """Return the estimates of one `measure`, with a row for each (label, pool) pair."""
    by_pool = [accuracy.get_pool_columns(pool) for _, pool in pools]
    columns = {
        name: np.array([each[name][MEASURE_INDEX[measure]] for each in by_pool])
        for name in by_pool[0]
    }
    title, null_values = wording.get_measure_title(measure), wording.get_null_values(measure)
    labels = [label for label, _ in pools]
    return build_estimates_panel(title, labels, columns, repeat(null_values), digits, rules)


def stack_summaries[K: Hashable](summaries: Mapping[K, Table], key_names: tuple[str, ...]) -> Table:
    """Return several groups' facts, estimates and tests as one table.

    Counts and breakdown values are left to each group's own summary.
    """
    labels, corner = [wording.format_key(key) for key in summaries], ", ".join(key_names)
    tables = list(summaries.values())
    fact_panels = ([x for x in table._content.panels if not x.header] for table in tables)
    shared, varying = zip(
        *(_merge_fact_panels(panels, labels, corner) for panels in zip(*fact_panels, strict=True)),
        strict=True,
    )
    rows_by_header: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    notes = []
    for label, table in zip(labels, tables, strict=True):
        for panel in table._content.panels:
            if any(word in heading for heading in panel.header for word in ("Bounds", "interval")):
                rows_by_header[corner, *panel.header] += [[label, *row] for row in panel.rows]
        notes += [
            (label, note) for note in table.notes if note not in (BREAKDOWN_NOTE, ERROR_RATE_NOTE)
        ]
    estimates = [Panel(rows, x, label_count=2, grouped=True) for x, rows in rows_by_header.items()]
    return Table(
        [Panel(chain(*shared)), *varying[0], *estimates, *chain(*varying[1:])],
        title=tables[0].title,
        notes=[
            *wording.deduplicate_notes(notes, len(tables)),
            "Each group is tested on its own, with no adjustment across groups.",
        ],
    )


def _merge_fact_panels(
    panels: Sequence[Panel], labels: Sequence[str], corner: str
) -> tuple[list[tuple[str, str]], list[Panel]]:
    """Return the facts that the groups' `panels` share, and at most one panel of the others."""
    groups = [{row[0]: row[1] for row in panel.rows} for panel in panels]
    columns = {title: [facts.get(title, "") for facts in groups] for title in chain(*groups)}
    shared = [(title, values[0]) for title, values in columns.items() if len(set(values)) == 1]
    varying = {title: values for title, values in columns.items() if len(set(values)) > 1}
    rows = zip(labels, *varying.values(), strict=True)
    return shared, [Panel(rows, [corner, *varying])] if varying else []
