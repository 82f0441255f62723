"""Tables at given prevalences: the summary of findings, and the predictive values."""

__lazy_modules__ = ["dilstat.inference.pooling.pool"]

from collections.abc import Sequence

from dilstat.inference.pooling.pool import Pool
from dilstat.numerics.arrays import Array
from dilstat.report import numbers, wording
from dilstat.report.description import ModelFit, describe_fit
from dilstat.report.numbers import Number
from dilstat.report.panel import Panel
from dilstat.report.table import Table

# Each row's measure, and whether that is a share of the people with the condition.
FINDINGS = {
    "True positives": ("sensitivity", True),
    "False negatives": ("fnr", True),
    "True negatives": ("specificity", False),
    "False positives": ("fpr", False),
}


def build_findings_table(
    rates: Array,
    subjects: Sequence[str],
    heading: str,
    *,
    prevalences: Sequence[float],
    per: int,
    alpha: float,
    digits: int,
    is_difference: bool,
    notes: Sequence[str],
) -> Table:
    """Return the expected counts among `per` people, with two columns for each prevalence.

    `rates` has (lower, upper, conf_lower, conf_upper), in shape (subjects, FINDINGS, 4). `heading`
    names the `subjects`, and is empty if there is only one.
    """
    rows, null_values = [], [0] * is_difference
    for subject, subject_rates in zip(subjects, rates, strict=True):
        for (title, (_, has_condition)), limits in zip(
            FINDINGS.items(), subject_rates, strict=True
        ):
            rows.append([subject, title] if heading else [title])
            for prevalence in prevalences:
                counts = (limits * per * (prevalence if has_condition else 1 - prevalence)).tolist()
                cells = [numbers.format_number(count, digits, null_values) for count in counts]
                rows[-1] += [_join_limits(cells[:2], "[]"), _join_limits(cells[2:], "()")]
    labels = [heading, "Result"] if heading else ["Result"]
    columns = [
        (f"Prevalence {numbers.format_percent(prevalence)}", title)
        for prevalence in prevalences
        for title in ("Bounds", f"{numbers.format_percent(1 - alpha)} CI")
    ]
    panel = Panel(
        rows,
        [*labels, *map(", ".join, columns)],
        label_count=len(labels),
        grouped=bool(heading),
        spanners=dict(enumerate(columns, len(labels))),
        paired_columns=range(len(labels) + 1, len(rows[0]), 2),
    )
    definition = (
        f"{'Differences, first minus second, in the e' if is_difference else 'E'}xpected numbers, "
        "if the true sensitivity and specificity are the same at each prevalence. Bounds allow for "
        "the reference's errors, and confidence intervals (CI) also allow for sampling error."
    )
    title = f"Summary of findings per {numbers.format_count(per)} people tested"
    return Table([panel], title=title, notes=[definition, *notes])


def list_evidence_notes(fits: Sequence[ModelFit]) -> list[str]:
    """Return notes on the assumptions of `fits` and, for one fit, on the size of its data."""
    descriptions = [describe_fit(fit) for fit in fits]
    settings = {
        "Reference": [str(each.s) for each in descriptions if each.s],
        "Dependence": [each.restriction.title for each in descriptions if each.restriction],
    }
    notes = [
        f"{title}: {wording.join_truncated(list(dict.fromkeys(texts)))}."
        for title, texts in settings.items()
        if texts
    ]
    reasons = (x.outcome.reason for x in fits if isinstance(x, Pool) and not x.is_tested)
    notes += dict.fromkeys(filter(None, reasons))
    if len(fits) == 1:
        count = descriptions[0].study_count
        size = f"{numbers.format_count(descriptions[0].nobs)} observations"
        source = f"Results are for the typical study, based on {count} studies with"
        notes.append(f"{source if count else 'Based on'} {size}.")
    return notes


def summarize_predictive_values(
    pretest: Array,
    positive: Array,
    negative: Array,
    alpha: float,
    digits: int,
    notes: Sequence[str],
) -> Table:
    """Return the PPV and NPV at each `pretest` probability.

    `positive` and `negative` are the probabilities of the condition after each result, with a row
    (lower, upper, conf_lower, conf_upper) for each `pretest`.
    """
    wording.check_digits(digits)
    npv = 1 - negative[:, [1, 0, 3, 2]]
    rows = []
    for probability, *values in zip(pretest.tolist(), positive.tolist(), npv.tolist(), strict=True):
        rows.append([f"{100 * probability:.6g}%"])
        # An uninformative test has PPV = pre-test probability, and NPV = its complement.
        for limits, null_value in zip(values, (probability, 1 - probability), strict=True):
            rows[-1].append(numbers.format_bounds(limits[0], limits[1], digits, [null_value]))
            rows[-1].append(numbers.format_conf_int(limits[2], limits[3], digits, [null_value]))
    interval = f"{numbers.format_percent(1 - alpha)} CI"
    columns = [(measure, title) for measure in ("PPV", "NPV") for title in ("Bounds", interval)]
    panel = Panel(
        rows,
        ["Prevalence", *map(", ".join, columns)],
        spanners=dict(enumerate(columns, 1)),
        paired_columns=[2, 4],
    )
    definition = (
        "Positive and negative predictive values (PPV, NPV), if the true sensitivity and "
        "specificity are the same at each prevalence (pre-test probability). Bounds allow for the "
        "reference's errors, and confidence intervals (CI) also allow for sampling error."
    )
    return Table([panel], title="Predictive values by prevalence", notes=[definition, *notes])


def _join_limits(limits: Sequence[Number], brackets: str) -> Number:
    """Return two formatted counts in `brackets`, or one if they are equal bounds or missing."""
    lower, upper = limits
    if lower == upper and (brackets == "[]" or lower == numbers.MISSING):
        return lower
    return Number(f"{brackets[0]}{lower}, {upper}{brackets[1]}")
