"""The summary and notes of a difference between two groups."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from dilstat.inference.comparisons.groups import GroupPair
from dilstat.numerics.arrays import Array
from dilstat.report import numbers, wording
from dilstat.report.description import describe_fit
from dilstat.report.panel import Panel
from dilstat.report.summaries.joint import (
    SHORT_TITLES,
    build_breakdown_panel,
    build_difference_panel,
)
from dilstat.report.summaries.panels import ESTIMATES_NOTE, build_facts_panel, list_facts
from dilstat.report.table import Table

_BREAKDOWN_NOTE = (
    "Breakdown: the bounds on a difference exclude 0 if, in each group, the reference's accuracy "
    "is anywhere from this value to 1. The first two columns hold its other accuracy as assumed. "
    "A cell is 1 if no value is sufficient, and n/a if every value is. These values exclude "
    "sampling error."
)
_ERROR_RATE_NOTE = (
    "Breakdown: the bounds on a difference exclude 0 if each assumed error rate is below this "
    "value, which excludes sampling error."
)


def list_group_notes(pair: GroupPair) -> Iterator[str]:
    """Yield the cautions on how the two groups' references and samples are related."""
    if pair.failure:
        yield pair.failure.reason
    for name, fit in zip(pair.names, pair.fits, strict=True):
        if fit.outcome.procedure and np.isnan(fit.bounds).all():
            yield f"{name}: the sample frequencies violate the assumptions, so there are no bounds."
        if fit.sample.completions:
            yield f"{name}: unverified rows that no verified row represents may have any result."
    if pair.shares_validation_study:
        yield (
            "One validation study gives both groups' reference accuracy. Its error is common to "
            "them, so the intervals assume the least favourable correlation, and are conservative."
        )
    elif pair.s and pair.s.error_set:
        yield "The limit on the error rate applies to each group, and each may have its own errors."
    elif pair.s and not pair.s.is_point:
        yield (
            "The same range of reference accuracy applies to both groups. The accuracy is not "
            "assumed to be equal: each group may have its own value in that range."
        )
    if not pair.is_design_known:
        yield (
            "The groups may share clusters or strata, but their covariance is unknown: rows are "
            "unresolved, or the collection was saved without it. The intervals assume the least "
            "favourable correlation, and are conservative."
        )


def summarize_group_difference(
    pair: GroupPair, rows: pd.DataFrame, breakdown: Mapping[str, Array], digits: int
) -> Table:
    """Return the groups' facts, the differences in `rows`, and `breakdown` values by measure."""
    wording.check_digits(digits)
    first, second = (
        {
            "Index test": fit.origin.index_name,
            "Index positive": fit.origin.index_positive,
            "Reference": fit.origin.reference_name,
            "Reference positive": fit.origin.reference_positive,
            **list_facts(describe_fit(fit)),
            "Prevalence": numbers.format_estimate_or_bounds(fit.prevalence, digits, [0, 1]),
        }
        for fit in pair.fits
    )
    own = [x for x in first if first[x] != second[x] or x == "No. observations"]
    cells = ([x, first[x] or numbers.MISSING, second[x] or numbers.MISSING] for x in own)
    titles = [SHORT_TITLES[measure] for measure in rows["measure"]]
    panels = [
        build_facts_panel({title: value for title, value in first.items() if title not in own}),
        Panel(cells, ["Group", *pair.names]),
        build_difference_panel(rows, titles, pair.alpha, digits, "Higher in"),
    ]
    sampling = "allow for any clusters and strata that the groups share"
    if pair.is_design_known and pair.covariance is None:
        sampling = "assume that the groups are independent samples, with no subject in both"
    notes = [
        f"Each difference is {pair.names[0]} minus {pair.names[1]}. The null hypothesis is that "
        "its true bounds include 0. Not rejecting it does not show that the groups are equal.",
        f"The intervals {sampling}. They and the p-values are not adjusted for multiple testing.",
        *list_group_notes(pair),
        ESTIMATES_NOTE,
    ]
    if breakdown:
        panels.append(build_breakdown_panel(breakdown, digits))
        has_error_rate = any(fit.s.error_set for fit in pair.fits)
        notes.append(_ERROR_RATE_NOTE if has_error_rate else _BREAKDOWN_NOTE)
    return Table(panels, title="Group Difference Results", notes=notes)
