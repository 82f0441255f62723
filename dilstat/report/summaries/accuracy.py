"""The summaries of one binary test's accuracy: from one table, an audit or pooled studies."""

__lazy_modules__ = [
    "dilstat.inference.audit.fit",
    "dilstat.inference.audit.planning",
    "dilstat.inference.pooling.pool",
    "dilstat.report.summaries.regression",
]

import math
from functools import partial
from itertools import compress, repeat

import numpy as np

from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.identification.measures import ALL_MEASURES, DEFAULT_MEASURES, MEASURE_INDEX
from dilstat.inference.audit.fit import REFERENCE_ROWS, ROW_MEASURES, AuditFit
from dilstat.inference.audit.planning import AuditAllocation
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.frontier import find_odds_ratio_breakdown
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.pool import Pool
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.report import explanations, numbers, wording
from dilstat.report.description import describe_fit
from dilstat.report.numbers import format_count, format_number, format_percent
from dilstat.report.panel import Panel
from dilstat.report.summaries.panels import (
    ESTIMATES_NOTE,
    NO_NAMES,
    REFERENCE_TITLES,
    Columns,
    DisplayNames,
    Facts,
    build_estimates_panel,
    build_facts_panel,
    build_measures_panel,
    format_interval_heading,
    list_facts,
    list_test_facts,
)
from dilstat.report.summaries.regression import COEFFICIENTS_NOTE, build_regression_panels
from dilstat.report.table import Table
from dilstat.tables.axes import CELL_NAMES, WEIGHT
from dilstat.tables.sample import TableMetadata

POOLING_MODEL_NOTE = (
    "The typical study has each measure's median under a random-effects model, with binomial "
    "likelihoods for the reference's rate of positives and the apparent sensitivity and "
    "specificity."
)
POOLED_ESTIMATES_NOTE = (
    f"{ESTIMATES_NOTE} A prediction interval is for the true value in a new study."
)
SUMMARY_ROWS = [MEASURE_INDEX[measure] for measure in (*DEFAULT_MEASURES, "prevalence")]
_PATTERN_TITLES = (
    "Both positive (tp)",
    "Index only (fp)",
    "Reference only (fn)",
    "Both negative (tn)",
    "Index positive, no reference",
    "Index negative, no reference",
    "Reference positive, no index",
    "Reference negative, no index",
)
_TITLES_WITHOUT_REFERENCE = {1: "Index positive", 3: "Index negative", 7: "No index result"}
_AUDIT_VERDICT_EXPLANATIONS: dict[str, str] = {
    Verdict.INFORMATIVE: (
        "A positive result makes the condition more likely, and a negative one less likely."
    ),
    Verdict.INVERTED: "A positive result makes the condition less likely: check the labels.",
    Verdict.INDEPENDENCE_NOT_REJECTED: (
        "The data do not show that the index test is associated with the true condition."
    ),
    Verdict.DILATION_NOT_REJECTED: (
        "The data do not show that the index test is informative: a test unrelated to the truth "
        "could have given them."
    ),
}
_WIDTH_TITLES = {
    "now": "Now",
    "planned": "Planned",
    "random": "At random",
    "planned_with_s": "Planned, with s",
}
_ODDS_RATIO_NOTE = (
    "Tests' odds ratio: if it may be as far from 1 as the estimate, the index test is a dilation; "
    "if it stays between 1 and the limit, a dilation is rejected. A value is inf if no odds ratio "
    "changes the answer."
)


def summarize_dilation(fit: Fit, digits: int = 3, names: DisplayNames = NO_NAMES) -> Table:
    """Return the facts, counts, estimates, test and breakdown values of one table."""
    wording.check_digits(digits)
    facts = list_dilation_facts(fit, names)
    facts["Dropped, missing"] = facts["Dropped, missing"] or format_count(0)
    facts["Prevalence"] = numbers.format_estimate_or_bounds(fit.prevalence, digits, [0, 1])
    intervals = fit.compute_intervals(rows=SUMMARY_ROWS)
    if fit.outcome.procedure and not fit.sample.prevalence:  # a case-control prevalence is given
        lower, upper = intervals[-1].tolist()
        facts[f"Prevalence, {format_percent(1 - fit.alpha)} CI"] = numbers.format_conf_int(
            lower, upper, digits
        )
    panels = [build_facts_panel(facts), _build_contingency_panel(fit, digits)]
    notes = [
        explanations.explain_verdict(fit),
        *explanations.list_fit_notes(fit),
        explanations.explain_method_choice(fit),
    ]
    shows_estimates = fit.has_estimate or fit.outcome.verdict != Verdict.NOT_ESTIMABLE
    if shows_estimates:
        columns = {"Apparent": fit.apparent, "Bounds": fit.bounds}
        columns[format_interval_heading(fit.alpha)] = intervals
        panels.append(build_measures_panel("Index test", DEFAULT_MEASURES, columns, digits))
        notes.append(ESTIMATES_NOTE)
        if fit.sample.survey_design and fit.outcome.procedure and not fit.sample.completions:
            notes.append(
                "The design effect shown is the maximum over all functions of the table. The test "
                "and each interval use their own design effect."
            )
    panels.append(_build_dilation_test_panel(fit, digits))
    if shows_estimates and not np.isnan(fit.breakdown).all():
        panels.append(_build_breakdown_panel(fit, digits))
        notes.append(_explain_breakdown(fit))
    if shows_estimates and fit.restriction.odds_ratio:
        cells = [numbers.format_estimate(x, 2, [1]) for x in find_odds_ratio_breakdown(fit)]
        headings = ["Breakdown", "Estimate", f"{format_percent(1 - fit.alpha)} limit"]
        panels.append(Panel([["Tests' odds ratio", *cells]], headings))
        notes.append(_ODDS_RATIO_NOTE)
    sentences = dict.fromkeys(wording.add_period(note) for note in notes if note)
    return Table(panels, title="Dilation Test Results", notes=sentences)


def list_dilation_facts(fit: Fit, names: DisplayNames) -> Facts:
    """Return the two tests' names and labels, followed by the facts that all models state."""

    def get_name(display_name: str | None, column: str, positive_label: str | None) -> str | None:
        if display_name is not None:
            return str(display_name)
        # Bare counts have no labels, and their default column names mean nothing to a reader.
        is_default = column in (TableMetadata.index_name, TableMetadata.reference_name)
        return None if is_default and positive_label is None else column

    origin = fit.origin
    return {
        "Index test": get_name(names.index_name, origin.index_name, origin.index_positive),
        "Index positive": origin.index_positive,
        "Index negative": origin.index_negative,
        "Reference": get_name(
            names.reference_name, origin.reference_name, origin.reference_positive
        ),
        "Reference positive": origin.reference_positive,
        "Reference negative": origin.reference_negative,
    } | list_facts(describe_fit(fit))


def _build_contingency_panel(fit: Fit, digits: int) -> Panel:
    """Return the 2 x 2 table with its totals, and a row and column for any missing results."""
    sample, design = fit.sample, fit.sample.design
    has_only_shares = bool(design and design.is_external)
    tp, fp, fn, tn = sample.shares if has_only_shares else sample.counts
    rows = {"Index negative": [tn, fn], "Index positive": [fp, tp]}
    header = ["Reference negative", "Reference positive"]
    if any(sample.unindexed):
        rows["No index result"] = list(sample.unindexed[::-1])
    if any(sample.unverified):
        header = ["Ref. negative", "Ref. positive", "Unverified"]
        for cells, unverified in zip(rows.values(), [*sample.unverified[::-1], 0], strict=False):
            cells.append(unverified)
    rows["Total"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    format_cell = partial(format_number, digits=digits + 1) if has_only_shares else format_count
    corner = "Unweighted counts" if design and design.is_weighted else "Counts"
    return Panel(
        ([title, *map(format_cell, [*cells, sum(cells)])] for title, cells in rows.items()),
        ["Shares" if has_only_shares else corner, *header, "Total"],
    )


def _build_dilation_test_panel(fit: Fit, digits: int) -> Panel:
    """Return the test's numbers, verdict and method, and those of the BCS test if it is valid."""
    facts = list_test_facts(fit.outcome, fit.alpha, digits)
    facts |= {"Verdict": fit.outcome.verdict, "Method": explanations.get_method_title(fit)}
    if fit.least_favourable is not None:
        facts["Least favourable reference"] = str(fit.least_favourable)
    if fit.bcs_outcome:
        statistic, critical, pvalue = list_test_facts(fit.bcs_outcome, fit.alpha, digits).values()
        facts["Paper's test"] = (
            f"statistic {statistic}, critical value {critical}, p-value {pvalue}"
        )
    return build_facts_panel(facts)


def _build_breakdown_panel(fit: Fit, digits: int) -> Panel:
    """Return the breakdown values and upper limits, never rounded across an assumed accuracy."""
    if fit.s.error_rate is not None:
        cells = [numbers.format_number(x, digits + 1, [fit.s.error_rate]) for x in fit.breakdown[0]]
        headings = ["Breakdown", "Estimate", f"{format_percent(1 - fit.alpha)} lower limit"]
        return Panel([["Reference error rate", *cells]], headings)
    values = dict(zip(BREAKDOWN_PARAMETERS, fit.breakdown.tolist(), strict=True))
    sensitivity, specificity = (
        np.ravel(x).tolist() for x in (fit.s.sensitivity, fit.s.specificity)
    )
    rows = []
    for name, title, assumed_values in (
        ("sensitivity", "Reference sensitivity", sensitivity),
        ("specificity", "Reference specificity", specificity),
        ("both", "Both, set equal", sensitivity + specificity),
    ):
        estimate, limit = values[name]
        rows.append([title, *numbers.format_endpoints(estimate, limit, digits + 1, assumed_values)])
    return Panel(rows, ["Breakdown", "Estimate", f"{format_percent(1 - fit.alpha)} upper limit"])


def _explain_breakdown(fit: Fit) -> str:
    """Return the note that says how to read the breakdown panel."""
    if fit.s.error_set:
        return (
            "Breakdown: the index test can be a dilation if the reference's error rate is at or "
            "above the estimate. Below the limit, a dilation is rejected."
        )
    fixed_value = "assumed" if fit.s.is_point else "least favourable"
    note = (
        "Breakdown: the index test is a dilation if the reference's accuracy is at or below the "
        "estimate. Above the limit, a dilation is rejected. The first two rows hold the other "
        f"accuracy at its {'estimated' if fit.resolved_reference.joined_counts else fixed_value} "
        "value."
    )
    if np.isnan(fit.breakdown[:, 0]).any():
        note += " A row is n/a when no such reference makes a dilation."
    return note


def summarize_audit(fit: AuditFit, digits: int = 3, names: DisplayNames = NO_NAMES) -> Table:
    """Return an audit's facts, counts, estimates for both tests, and test."""
    wording.check_digits(digits)
    panels = [build_facts_panel(_list_audit_facts(fit, names)), _build_audit_counts_panel(fit)]
    notes = [_AUDIT_VERDICT_EXPLANATIONS.get(fit.outcome.verdict)]
    notes += explanations.list_fit_notes(fit)
    if fit.has_estimate and not fit.origin.has_reference:
        panels.append(_build_audit_panel(fit, "Index test", SUMMARY_ROWS, {}, digits))
    elif fit.has_estimate:
        apparent = {"Apparent": fit.apparent[SUMMARY_ROWS]}
        panels.append(_build_audit_panel(fit, "Index test", SUMMARY_ROWS, apparent, digits))
        notes.append("Apparent values take the reference as the truth.")
    if fit.origin.has_reference and fit.sample.audited.any() and fit.audit_only_fit.has_estimate:
        corner = "Reference, by the audit alone"
        panels.append(_build_audit_panel(fit.audit_only_fit, corner, REFERENCE_ROWS, {}, digits))
    test = list_test_facts(fit.outcome, fit.alpha, digits)
    if not math.isnan(pvalue := fit.outcome.compatibility_pvalue):
        test["P-value of the assumed accuracy"] = numbers.format_pvalue(
            pvalue, [fit.alpha], digits + 1
        )
    panels.append(build_facts_panel(test | {"Verdict": fit.outcome.verdict}))
    return Table(panels, title="Audit Results", notes=filter(None, notes))


def _list_audit_facts(fit: AuditFit, names: DisplayNames) -> Facts:
    """Return the names and labels of the tests and the truth, followed by the shared facts."""
    origin, truth = fit.origin, fit.truth
    is_from_rows = origin.index_positive or origin.index_negative
    labels = {
        "Index test": names.index_name or (origin.index_name if is_from_rows else None),
        "Index positive": origin.index_positive,
        "Reference": names.reference_name or (origin.reference_name if is_from_rows else None),
        "Reference positive": origin.reference_positive,
        "Truth": truth.index_name if truth.index_positive or truth.index_negative else None,
        "Truth positive": truth.index_positive,
    }
    facts: Facts = {title: str(label) for title, label in labels.items() if label is not None}
    facts |= list_facts(describe_fit(fit))
    # The counts panel has the incomplete rows, and one line states the assumed accuracy.
    facts |= dict.fromkeys(["No reference result", "No index result", *REFERENCE_TITLES])
    accuracy = str(fit.s or "not assumed") if origin.has_reference else None
    return facts | {"Reference accuracy": accuracy}


def _get_pattern_titles(metadata: TableMetadata) -> dict[int, str]:
    """Return the title of each pattern that can occur, by its index."""
    return dict(enumerate(_PATTERN_TITLES)) if metadata.has_reference else _TITLES_WITHOUT_REFERENCE


def _build_audit_counts_panel(fit: AuditFit) -> Panel:
    """Return the rows, audited rows and true cases of each cell and each nonempty other pattern."""
    table = np.column_stack([fit.sample.rows, fit.sample.audited, fit.sample.cases])
    rows = [
        [title, *map(format_count, table[index])]
        for index, title in _get_pattern_titles(fit.origin).items()
        if index < len(CELL_NAMES) or table[index].any()
    ]
    corner = "Unweighted counts" if WEIGHT.option in fit.origin.role_columns else "Counts"
    total = ["Total", *map(format_count, table.sum(0))]
    return Panel([*rows, total], [corner, "Rows", "Audited", "True cases"], rules=[len(rows)])


def _build_audit_panel(
    fit: AuditFit, corner: str, rows: list[int], first_columns: dict[str, Array], digits: int
) -> Panel:
    """Return the bounds and intervals for `rows` of ROW_MEASURES, after `first_columns`."""
    has_ranges = (np.isnan(fit.estimates[rows]) & ~np.isnan(fit.bounds[rows, 0])).any()
    columns = first_columns | {
        "Bounds" if has_ranges else "Estimate": fit.bounds[rows],
        format_interval_heading(fit.alpha): fit.compute_intervals(rows),
    }
    return build_measures_panel(corner, [ROW_MEASURES[row] for row in rows], columns, digits)


def summarize_audit_plan(plan: AuditAllocation, digits: int = 3) -> Table:
    """Return the rows to audit in each cell, and the interval widths to expect."""
    wording.check_digits(digits)
    sample = plan.sample
    table = np.column_stack([sample.rows[:4], sample.audited[:4], plan.allocation])
    titles, rates = _get_pattern_titles(plan.metadata), plan.case_rates
    cells = [
        [
            titles[cell],
            *map(format_count, table[cell]),
            numbers.format_estimate(rates[cell], digits),
        ]
        for cell in plan.metadata.cell_names
    ]
    allocation_panel = Panel(
        [*cells, ["Total", *map(format_count, table.sum(0)), ""]],
        ["Cell", "Rows", "Audited", "To audit", "Expected rate of cases"],
        rules=[len(cells)],
    )
    widths = {
        _WIDTH_TITLES[name]: [format_number(width, digits) for width in values]
        for name, values in plan.widths.items()
    }
    measures = [ALL_MEASURES[row] for row in plan.measures]
    corner = f"Width of {format_percent(1 - plan.alpha)} interval"
    notes = ["Draw the rows at random within each cell, among those not yet audited."]
    if sample.design and sample.design.variance_failure:
        notes.append("There are no widths, as the design leaves the sampling error unknown.")
    if plan.s is not None:
        notes.append(
            f"The expected rates depend on the assumed accuracy ({plan.s}) where few rows are "
            "audited. Only the last column of widths uses it in the analysis too."
        )
    elif (sample.audited[:4] < sample.rows[:4].clip(max=1)).any():
        remedy = (
            "Assume an accuracy for the reference, or spend"
            if plan.metadata.has_reference
            else "Spend"
        )
        notes.append(
            f"The expected rate of a cell with no audited row is a rough guess. {remedy} part of "
            "the budget first and plan again."
        )
    panels = [allocation_panel, build_measures_panel(corner, measures, widths, digits)]
    return Table(panels, title="Audit Plan", notes=notes)


def summarize_pool(pool: Pool, digits: int, names: DisplayNames) -> Table:
    """Return a pool's facts, the typical study's estimates, the heterogeneity and the test."""
    wording.check_digits(digits)
    lower, upper = pool.bounds[MEASURE_INDEX["prevalence"]].tolist()
    facts = list_facts(describe_fit(pool))
    facts |= {"Sampling": None, "Prevalence": numbers.format_bounds(lower, upper, digits, [0, 1])}
    panels = [build_facts_panel(facts)]
    notes = [*names.to_notes(), *explanations.list_fit_notes(pool)]
    if pool.estimates:
        panels += [
            build_measures_panel("Typical study", DEFAULT_MEASURES, get_pool_columns(pool), digits),
            _build_heterogeneity_panel(pool, digits),
        ]
        notes += [
            POOLING_MODEL_NOTE,
            POOLED_ESTIMATES_NOTE,
            "SD is the standard deviation of the logit between studies. I² is the proportion of "
            "an observed logit's variance that is between studies.",
        ]
    if pool.estimates and pool.design:
        notes.append(
            "The heterogeneity panel is at the predicted or the average covariates and reference, "
            "and gives the variation that those do not explain."
        )
    if pool.estimates and pool.design and pool.design.formula:
        panels += build_regression_panels(pool, digits)
        notes.append(COEFFICIENTS_NOTE)
    test: Facts = {}
    if pool.is_tested:
        test["Statistic"] = format_number(pool.outcome.statistic, digits + 1)
        test["P-value"] = format_pooled_pvalue(pool, digits + 1)
        notes.append(wording.DILATION_NULL_NOTE)
    panels.append(build_facts_panel(test | {"Verdict": pool.outcome.verdict}))
    return Table(panels, title="Pooled Dilation Test Results", notes=notes)


def get_pool_columns(pool: Pool) -> dict[str, Array]:
    """Return the columns of a pool's estimates panel, each with a row for each of ALL_MEASURES."""
    columns = {"Apparent": pool.apparent, "Bounds": pool.bounds}
    intervals = {
        format_interval_heading(pool.alpha): pool.compute_intervals,
        format_interval_heading(pool.alpha, "prediction"): pool.compute_prediction_intervals,
    }
    with create_progress_bar("Computing", len(intervals), None) as bar:
        for heading, compute_intervals in intervals.items():
            columns[heading] = compute_intervals()
            bar.update()
    return columns


def format_pooled_pvalue(pool: Pool, digits: int) -> str:
    """Format the p-value. Below 0.0001 it is extrapolated, so is shown only as a bound."""
    return numbers.format_pvalue(pool.outcome.pvalue, [pool.alpha], digits, floor=0.0001)


def _build_heterogeneity_panel(pool: Pool, digits: int) -> Panel:
    """Return the median, between-study SD and I² of each proportion that some study informs."""
    is_informed = pool.heterogeneity["studies"] > 0
    values = {name: column[is_informed] for name, column in pool.heterogeneity.items()}
    columns: Columns = {
        "Studies": [format_count(value) for value in values["studies"]],
        "Typical": values["estimate"],
        format_interval_heading(pool.alpha): np.column_stack([values["lower"], values["upper"]]),
        "SD": [format_number(value, 2) for value in values["sd"]],
        "I²": [format_number(value, 2) for value in values["i2"]],
    }
    titles = list(compress(explanations.POOLED_PROPORTION_TITLES, is_informed))
    return build_estimates_panel("Heterogeneity", titles, columns, repeat(()), digits)
