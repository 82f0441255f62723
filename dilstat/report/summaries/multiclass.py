"""The summaries and notes of classifiers with several classes."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import pandas as pd

from dilstat.identification.macro import GAP_TOLERANCE, PREDICTION_WEIGHTS
from dilstat.inference.multiclass.fit import MulticlassFit
from dilstat.inference.outcome import Outcome
from dilstat.messages.language import format_literal
from dilstat.report import numbers, wording
from dilstat.report.description import describe_fit
from dilstat.report.summaries.joint import (
    build_difference_panel,
    format_ranks,
    get_estimate_columns,
    list_rank_notes,
)
from dilstat.report.summaries.panels import (
    ESTIMATES_NOTE,
    Facts,
    build_estimates_panel,
    build_facts_panel,
    list_facts,
)
from dilstat.report.table import Table

MACRO_DIFFERENCE_NOTE = (
    "For a macro average, the bounds and intervals of a difference combine those of the two "
    "classifiers. They are valid but not sharp, so they detect fewer differences than accuracy."
)


def list_label_warnings(fit: MulticlassFit) -> Iterator[str]:
    """Yield a caution for each sign that the labels or the audit are not what the model assumes."""
    columns = dict(zip(map(repr, fit.joint.names), fit.joint.results, strict=True))
    if (truth := fit.true_labels) is not None:
        columns["The audit"] = truth[truth >= 0]
        if (truth >= 0).any() and (truth != fit.labels).all():
            yield (
                "Every true label differs from the reference's. If a blank means that the label "
                "was checked and is right, fill it in: a blank counts as not audited."
            )
        elif name := fit.find_audit_selection():
            yield (
                f"Which rows were audited depends on {name}, so the estimates may be biased. Pass "
                "the column that selected them as verified_by."
            )
    for name, codes in columns.items():
        if len(others := np.setdiff1d(codes, fit.classes)):
            labels = wording.join_truncated([format_literal(fit.class_labels[i]) for i in others])
            yield (
                f"{name} has labels that the reference never uses: {labels}. They disagree with "
                "it in every row, and are left out of the macro averages. Correct any that is "
                "another spelling of a class."
            )


def list_multiclass_notes(fit: MulticlassFit) -> Iterator[str]:
    """Yield any failure, the cautions on labels, and how sharp the macro averages' bounds are."""
    if fit.failure:
        yield fit.failure.reason
    if not fit.has_bounds:
        return
    yield from list_label_warnings(fit)
    indices = range(len(fit.joint.names))
    gap = np.max([fit.estimate_measure(i, x).gap for i in indices for x in PREDICTION_WEIGHTS])
    if np.isnan(gap):
        yield (
            "Some cells have no audited row, so some values are bounds. Those of the macro "
            "averages are valid but not sharp."
        )
    elif gap >= GAP_TOLERANCE:
        yield (
            "The bounds on the macro averages are valid but not sharp: each may be up to "
            f"{np.ceil(gap * 1000) / 1000:g} outside the sharp bound."
        )


def _list_multiclass_facts(fit: MulticlassFit, digits: int) -> Facts:
    """Return the reference's name, the number of classes, the shared facts and any audit's."""
    facts: Facts = {
        "Reference": fit.joint.metadata[0].reference_name,
        "No. classes": numbers.format_count(len(fit.classes)),
        **list_facts(describe_fit(fit)),
    }
    if fit.true_labels is not None and fit.has_bounds:
        lower, upper = fit.label_error_rate.bounds.tolist()
        facts["Wrong labels, by the audit"] = numbers.format_bounds(lower, upper, digits)
    return facts


def summarize_classifiers(
    fit: MulticlassFit,
    rows: pd.DataFrame,
    outcomes: Sequence[Outcome],
    ranking: pd.DataFrame | None,
    digits: int,
) -> Table:
    """Return the estimates in `rows`, and one classifier's test or the `ranking` of several."""
    wording.check_digits(digits)
    facts, names = _list_multiclass_facts(fit, digits), fit.joint.names
    titles = [wording.get_measure_title(measure) for measure in rows["measure"]]
    if ranking is None:
        facts = {"Classifier": names[0], **facts}
        pvalue = numbers.format_pvalue(outcomes[0].pvalue, [fit.alpha], digits + 1)
        last_panel = build_facts_panel({"P-value": pvalue, "Verdict": outcomes[0].verdict})
        notes = [
            "The null hypothesis is that the true bounds on balanced accuracy reach 1 / (number of "
            "classes), its value for a classifier that is independent of the truth."
        ]
    else:
        titles = [f"{name}: {x}" for name, x in zip(rows["classifier"], titles, strict=True)]
        ranks = {"Rank on accuracy": format_ranks(ranking)}
        ordered = list(map(str, ranking.index))
        last_panel = build_estimates_panel("Classifier", ordered, ranks, repeat(()), digits)
        notes = list_rank_notes(ranking, fit)
    columns = get_estimate_columns(rows, fit.alpha)
    estimates = build_estimates_panel("Measure", titles, columns, repeat(()), digits)
    notes = [*list_multiclass_notes(fit), *notes, ESTIMATES_NOTE]
    return Table(
        [build_facts_panel(facts), estimates, last_panel], title="Multiclass Results", notes=notes
    )


def summarize_classifier_pair(fit: MulticlassFit, rows: pd.DataFrame, digits: int) -> Table:
    """Return the differences between two classifiers, from `rows` with one for each measure."""
    wording.check_digits(digits)
    first, second = rows[["first", "second"]].iloc[0]
    facts = {"First": first, "Second": second, **_list_multiclass_facts(fit, digits)}
    titles = [wording.get_measure_title(measure) for measure in rows["measure"]]
    notes = [
        f"Each difference is {first} minus {second}. The null hypothesis is that its true bounds "
        "include 0. Not rejecting it does not show that the two are equally good.",
        *list_multiclass_notes(fit),
        MACRO_DIFFERENCE_NOTE,
        ESTIMATES_NOTE,
    ]
    panels = [build_facts_panel(facts), build_difference_panel(rows, titles, fit.alpha, digits)]
    return Table(panels, title="Multiclass Comparison Results", notes=notes)
