"""The summary and notes of a fit whose reference differs by row."""

import pandas as pd

from dilstat.inference.differential import DifferentialFit
from dilstat.report import numbers, wording
from dilstat.report.explanations import list_joint_notes
from dilstat.report.summaries.joint import get_estimate_columns, list_joint_facts
from dilstat.report.summaries.panels import (
    ESTIMATES_NOTE,
    REFERENCE_TITLES,
    Facts,
    build_facts_panel,
    build_measures_panel,
)
from dilstat.report.table import Table

_NULL_NOTE = (
    "Each accuracy holds among its own rows, and the results are for all rows together. The null "
    "hypothesis is that the true bounds on Youden's index include 0."
)


def list_differential_notes(fit: DifferentialFit) -> list[str]:
    """Return the joint notes, and one for each value of s_by that has only one reference result."""
    blocks = zip(fit.values, fit.block_rates, strict=True) if fit.has_bounds else ()
    return list_joint_notes(fit) + [
        f"The reference is {'positive' if rate else 'negative'} in every row where "
        f"{fit.s.describe_value(value)}, and its accuracy is assumed among those rows. That is "
        f"wrong if the reference's own result decided {fit.s.column}."
        for value, rate in blocks
        if rate in (0, 1)
    ]


def summarize_differential(
    fit: DifferentialFit, title: str, rows: pd.DataFrame, digits: int
) -> Table:
    """Return the facts, estimates and test. `rows` is as in `summarize_estimates`."""
    wording.check_digits(digits)
    facts = list_joint_facts(fit, {"Index test": 0}, digits)
    facts |= dict.fromkeys([*REFERENCE_TITLES, "Reference accuracy"])
    facts |= {f"Where {fit.s.describe_value(key)}": str(s) for key, s in fit.s.references.items()}
    pvalue = numbers.format_pvalue(fit.outcome.pvalue, [fit.alpha], digits + 1)
    test: Facts = {"P-value": pvalue, "Verdict": str(fit.outcome.verdict)}
    columns = get_estimate_columns(rows, fit.alpha)
    panels = [
        build_facts_panel(facts),
        build_measures_panel("Measure", rows["measure"].tolist(), columns, digits),
        build_facts_panel(test),
    ]
    notes = [*list_differential_notes(fit), _NULL_NOTE, ESTIMATES_NOTE]
    return Table(panels, title=title, notes=notes)
