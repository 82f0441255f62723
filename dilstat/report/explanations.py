"""The notes of each model: which test ran and why, and what could not be estimated."""

__lazy_modules__ = [
    "dilstat.inference.audit.fit",
    "dilstat.inference.comparisons.fit",
    "dilstat.inference.pooling.estimates",
    "dilstat.inference.pooling.likelihood",
    "dilstat.inference.pooling.pool",
]

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from dilstat.identification.measures import DEFAULT_MEASURES, MEASURE_INDEX
from dilstat.inference.audit.fit import AuditFit
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.constants import CLOSED_FORM_COUNT
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.lr import LR
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.estimates import Estimates
from dilstat.inference.pooling.likelihood import SD_PENALTY_THRESHOLD
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.profile.compatibility import describe_rate_conflict
from dilstat.messages.language import format_literal
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.description import ModelFit
from dilstat.report.numbers import format_percent
from dilstat.sampling.records import EXCLUDED
from dilstat.tables.axes import CELL_NAMES
from dilstat.tables.joint import JointCounts
from dilstat.tables.sample import Sample

POOLED_PROPORTION_TITLES = ("Reference positive", "Apparent sensitivity", "Apparent specificity")
_MAX_NOTE_VARIANTS = 3
_VERDICT_EXPLANATIONS: dict[str, str] = {
    Verdict.INFORMATIVE: (
        "At the {level} level the index test is informative: a positive result raises the "
        "probability of the condition and a negative one lowers it, if the assumptions on the "
        "reference hold."
    ),
    Verdict.INVERTED: (
        "At the {level} level the index test is worse than chance: a positive result lowers the "
        "probability of the condition, so check which labels mean positive."
    ),
    Verdict.DILATION_NOT_REJECTED: (
        "At the {level} level the data do not show that the index test is informative; they do "
        "not show that it is a dilation either."
    ),
    Verdict.INDEPENDENCE_NOT_REJECTED: (
        "At the {level} level the data do not show that the index test is related to the "
        "condition; they do not show that it is unrelated either."
    ),
    Verdict.INCOMPATIBLE: (
        "The data contradict what was assumed about the reference, so nothing follows about the "
        "index test."
    ),
    Verdict.NOT_ESTIMABLE: "The table has too few observations to evaluate the index test.",
}


def list_fit_notes(fit: ModelFit, tests: Sequence[int] = ()) -> list[str]:
    """Return the reason for a fit's verdict, if any, and then its model's notes.

    For a `JointFit`, `tests` has the indices of the tests concerned; by default, all of them.
    """
    if isinstance(fit, Fit):  # first, so that the other models' modules are not imported
        notes = list_dilation_notes(fit)
    elif isinstance(fit, JointFit):
        return list_joint_notes(fit, tests)
    else:
        notes = fit.notes if isinstance(fit, Pool) else list_audit_notes(fit)
    return list(filter(None, [fit.outcome.reason, *notes]))


def merge_notes(notes: Sequence[tuple[str, Iterable[str]]]) -> list[str]:
    """Return each distinct note once with its results' labels, from (label, notes) pairs.

    After its colon a note gives one table's numbers. If more than three notes differ only
    there, their common start replaces them.
    """
    pairs = [(label, note) for label, texts in notes for note in dict.fromkeys(texts)]
    variant_counts = Counter(note.split(": ")[0] for note in {note for _, note in pairs})
    for index, (label, note) in enumerate(pairs):
        if variant_counts[prefix := note.split(": ")[0]] > _MAX_NOTE_VARIANTS:
            note = f"{prefix} (each result's summary has the details)"
        pairs[index] = label, wording.add_period(note)

    return wording.deduplicate_notes(pairs, len(notes))


# The dilation model


def explain_verdict(fit: Fit) -> str:
    """Return one non-technical sentence that interprets the verdict."""
    if fit.has_estimate and not fit.outcome.procedure:
        return "The bounds are estimates whose sampling error is unknown, so nothing is tested."
    return _VERDICT_EXPLANATIONS[fit.outcome.verdict].format(level=format_percent(fit.alpha))


def get_method_name(fit: Fit) -> str:
    """Return the abbreviated name of the test that ran, for a table cell."""
    return fit.outcome.procedure.short_name if fit.outcome.procedure else "none"


def get_method_title(fit: Fit) -> str:
    """Return the full title of the test that ran."""
    if not (procedure := fit.outcome.procedure):
        return "no test ran"
    title = (has_design(fit) and procedure.title_under_design) or procedure.title
    return title + (", joint in s" if is_joint_in_s(fit) else "")


def explain_method_choice(fit: Fit) -> str:
    """Return a sentence on why this test ran; empty if none did."""
    if not (procedure := fit.outcome.procedure):
        return ""
    if fit.options.joint:
        return "The paper's test, minimised jointly over the reference's accuracy, was requested."
    if fit.options.method == procedure:
        return "This test was requested, and not selected automatically."
    if fit.options.method is not DEFAULT_METHOD:
        return "This test was the default for the table when the result was saved."
    if fit.s.error_set:
        return "The p-value is in closed form, as the error rate is a constraint of the likelihood."
    if fit.resolved_reference.joined_counts and not fit.restriction.identifies_point:
        return "The p-value is in closed form, as the validation study is part of the likelihood."
    if has_design(fit):
        tail = "in closed form" if procedure is LR else "calibrated on the complete rows"
        return f"The likelihood allows for the sampling design, and the p-value is {tail}."
    if procedure is not LR:
        return f"The p-value is exact, as a null expected count is below {CLOSED_FORM_COUNT}."
    if fit.restriction.shifts_null_boundary or fit.restriction.is_nonlinear:
        return "The p-value is in closed form, which can use the restriction on dependence."
    return "The p-value is in closed form, as the exact one would agree with it."


def describe_size_distortion(fit: Fit) -> str | None:
    """Return a warning if the test that ran can exceed its nominal size on this table."""
    if not (fit.outcome.procedure and fit.outcome.procedure.needs_dense_table and fit.bcs_caveat):
        return None
    condition = (
        fit.bcs_caveat.replace("a cell", "an effective cell") if has_design(fit) else fit.bcs_caveat
    )
    return (
        f"The paper's test can reject a true dilation too often when {condition}. "
        "The default method and the exact method are valid here."
    )


def has_design(fit: Fit) -> bool:
    """Return whether the table's likelihood is not that of one complete, simple random sample."""
    return bool(fit.sample.completions or fit.table.design)


def is_joint_in_s(fit: Fit) -> bool:
    """Return whether the statistic was minimized jointly over a set of reference accuracies."""
    return fit.options.joint and not fit.s.is_point


def list_dilation_notes(fit: Fit) -> tuple[str, ...]:
    """Return the notes on what the estimates rest on, and on why any is undefined."""
    if not fit.has_estimate:
        return ()
    notes = []
    if row_count := fit.sample.unresolved_count:
        notes.append(
            f"{row_count:,} unverified rows have no verified row to represent them: "
            f"{fit.origin.unresolved_description}. Their reference results are unrestricted, so "
            "there is no apparent value, breakdown, dilator set or joint confidence set. Verify "
            "some of them to narrow the bounds."
        )
    notes += filter(None, [describe_size_distortion(fit), *_explain_bounds(fit)])
    if row_count := fit.origin.borrowed_count:
        notes.append(
            f"{row_count:,} of the rows that lack a result have no complete row like them in their "
            "stratum, and are assumed to resemble those of the other strata."
        )
    if is_joint_in_s(fit):
        notes.append("The validity of the joint minimisation is conjectured, not proved.")
    if fit.resolved_reference.joined_counts:
        notes.append(
            "Bounds use the validation study's estimates. The test and the intervals allow for "
            "its sampling error."
        )
    elif fit.s.validation:
        notes.append(
            "Bounds use the validation study's estimates. The test and the intervals range over "
            f"its {100 * (1 - fit.s.gamma):g}% confidence region, and allow a probability of "
            f"{fit.s.gamma:g} that it excludes the true accuracy."
        )
    return tuple(notes)


def _explain_bounds(fit: Fit) -> Iterator[str]:
    """Yield a note for each reason that bounds are undefined, or omit part of the set of s."""
    if fit.identified_set.is_empty:
        prevalences = np.full(1, np.inf) if fit.s.error_set else fit.compute_implied_prevalences()
        is_infeasible = prevalences.max() < 0 or prevalences.min() > 1
        yield (
            "The bounds cannot be estimated, because the sample does not fit the assumed "
            f"{'reference accuracy' if is_infeasible else 'dependence'}. Chance can explain that, "
            "so the confidence intervals remain valid."
        )
    else:
        for prevalence, measure in enumerate(("Sensitivity", "Specificity")):
            if (fit.identified_set.prevalence == prevalence).all():
                yield (
                    f"{measure} cannot be estimated, because the implied prevalence is "
                    f"{prevalence}: any value fits."
                )
        if fit.s.error_set and np.isin(fit.identified_set.prevalence, (0, 1)).any():
            yield (
                "The error rate allows every result of the reference's rarer class to be wrong, so "
                "the data say little about that class. Add a range of sensitivity or specificity."
            )
        if not (fit.s.is_point or fit.s.error_set or fit.sample.completions):
            prevalences = fit.compute_implied_prevalences()
            if prevalences.min() < 0 or prevalences.max() > 1:
                yield (
                    "The bounds leave out the part of the assumed set that the sample contradicts: "
                    f"{describe_rate_conflict(fit.table.positive_rate[0], fit.s)}."
                )
    tp, fp, fn, tn = fit.sample.counts
    if not (tp + fp and fn + tn):
        absent = "negative" if tp + fp else "positive"
        yield (
            f"The {absent} predictive value and likelihood ratio cannot be estimated, because the "
            f"index test is never {absent}."
        )
    elif not fit.identified_set.is_empty and np.isnan(fit.bounds[: len(DEFAULT_MEASURES)]).any():
        yield "A measure shown as n/a is 0/0 throughout the identified set."


# Audits


def list_audit_notes(fit: AuditFit) -> tuple[str, ...]:
    """Return the notes on unaudited rows, on undefined measures, and on the fit of s."""
    design = fit.sample.design
    notes = list(_explain_audit_bounds(fit)) if fit.has_estimate else []
    if fit.is_tested and (pvalue := fit.outcome.compatibility_pvalue) <= fit.alpha:
        notes.append(
            f"The data cast doubt on the assumed accuracy of the reference (p = {pvalue:.2g}). "
            "Compare the results without that assumption."
        )
    if design and design.borrowed_count:
        notes.append(
            f"For {design.borrowed_count:,} rows, no row of their stratum and cell was audited. "
            "They are assumed to resemble those of the other strata."
        )
    if design and design.unused_count:
        notes.append(
            f"The true labels of {design.unused_count:,} rows that lack a result are not used, as "
            "some strata or classes have none like them."
        )
    return tuple(filter(None, [*notes, _describe_one_class_truth(fit)]))


def _explain_audit_bounds(fit: AuditFit) -> Iterator[str]:
    """Yield a note for each reason that the audit alone does not identify every measure."""
    sample = fit.sample
    is_skipped = (sample.rows > 0) & (sample.audited == 0)
    unaudited_cells = [name for index, name in fit.origin.cell_names.items() if is_skipped[index]]
    if not sample.audited.any():
        yield "No row has a true label, so the results rest on the assumed accuracy alone."
    elif unaudited_cells:
        if fit.is_point:
            basis = "the assumed accuracy" if fit.s else "the rows that lack a result"
            consequence = f"rest on {basis}"
        else:
            remedy = ", or assume an accuracy" if fit.origin.has_reference and not fit.s else ""
            consequence = f"are only bounds. Audit some rows there{remedy}"
        yield f"No row of {' or '.join(unaudited_cells)} was audited, so the results {consequence}."
    if fit.level_count > 2:
        share = format_percent(round(sample.estimate.shares[:, 2:].sum(), 4))
        yield (
            f"For {share} of the population, no row of the same cell and stratum or class was "
            "audited, so their true condition is unrestricted. Audit some of those rows."
        )
    if (prevalence := fit.estimates[MEASURE_INDEX["prevalence"]]) in (0, 1):
        absent, measure = ("non-cases", "specificity") if prevalence else ("cases", "sensitivity")
        yield (
            f"The estimated prevalence is {prevalence:.0f}. With no true {absent}, {measure} and "
            "the measures that depend on it cannot be estimated."
        )


def _describe_one_class_truth(fit: AuditFit) -> str | None:
    """Return a note if the truth column has one class, so that a blank may mean the other."""
    audited, cases = fit.sample.audited, fit.sample.cases
    is_from_rows = fit.truth.index_positive or fit.truth.index_negative
    if not is_from_rows or audited.sum() >= fit.sample.rows.sum():
        return None
    # One class is implausible only if it includes rows for which both tests gave the other.
    for present, absent, absent_count, cell in (
        ("positive", "negative", (audited - cases).sum(), CELL_NAMES.index("tn")),
        ("negative", "positive", cases.sum(), min(fit.origin.cell_names)),
    ):
        if audited[cell] and not absent_count:
            return (
                f"Every true label in {fit.truth.index_name!r} is {present}, and a blank counts as "
                f"not audited. If it means {absent} in the audited rows, fill those in."
            )
    return None


# Pooled studies


def list_pooling_notes(
    studies: Mapping[str, Sample], is_one_class: Array, estimates: Estimates
) -> list[str]:
    """Return notes on studies that do not inform the prevalence, and on extreme heterogeneity.

    `is_one_class` says, for each study, whether it has one reference class by design.
    """
    notes = []
    case_control = [label for label, sample in studies.items() if sample.prevalence]
    if len(case_control) == len(studies):
        notes.append("The studies are case-control samples, so the prevalence is the one given.")
    elif names := wording.join_truncated(case_control):
        notes.append(f"Not used for the prevalence, as case-control samples: {names}.")
    if names := wording.join_truncated(list(compress(studies, is_one_class))):
        notes.append(f"Not used for the prevalence, with one reference class by design: {names}.")
    for title, value, sd in zip(
        POOLED_PROPORTION_TITLES, estimates.proportions, estimates.between_sd, strict=True
    ):
        if value in (0, 1):
            notes.append(f"{title} is {value:.0f} in every study, so its spread is not estimated.")
        elif sd > SD_PENALTY_THRESHOLD:
            notes.append(
                f"{title} varies so much between studies that its median is a poor summary."
            )
    return notes


# Paired tests and scores


def explain_no_complete_rows(table: JointCounts, tests: Sequence[int]) -> str | None:
    """Return a reason if a reference class has no row with the results of all these `tests`."""
    negatives, positives = table.count_complete_rows(tests)
    if (negatives and positives) or (table.truth is not None and negatives + positives):
        return None
    kind = "a positive" if negatives else "a negative" if positives else "a"
    names = " and ".join(format_literal(table.names[test]) for test in tests)
    results = "both their results" if len(tests) > 1 else "its result"
    return f"There is no estimate for {names}: no row has {results} and {kind} reference result."


def explain_inestimable_tests(table: JointCounts) -> list[str]:
    """Return a reason for each test that has no result in one of the reference's classes."""
    reasons = (explain_no_complete_rows(table, [test]) for test in range(len(table.results)))
    return list(filter(None, reasons))


def list_joint_notes(fit: JointFit, tests: Sequence[int] = ()) -> list[str]:
    """Return the notes on missing estimates and dropped rows, for `tests` or else for all."""
    table = fit.joint
    if fit.failure:
        notes = [fit.failure.reason]
    elif tests:
        notes = list(filter(None, [explain_no_complete_rows(table, tests)]))
    else:
        notes = explain_inestimable_tests(table)
    if fit.has_rate_conflict and not fit.failure:
        notes.append(
            "There are no bounds, as the assumed accuracy does not fit the sample: "
            f"{fit.describe_rate_conflict()}. That may be chance, so the intervals remain valid."
        )
    if table.truth is not None and fit.has_bounds:
        is_incomplete = np.minimum.reduce([*table.results, table.reference]) < 0
        uses_all = table.score_values and not fit.s
        if not uses_all and (is_incomplete & (table.truth >= 0)).any():
            notes.append(
                "A true label is not used where its row lacks one of the results compared."
            )
        if fit.prevalence in (0, 1):
            notes.append(
                f"The estimated prevalence is {fit.prevalence:.0f}, so a measure that needs both "
                "cases and non-cases cannot be estimated. Audit more rows."
            )
    if len(table.results) > 2 and any(each.min(initial=0) == EXCLUDED for each in table.results):
        notes.append("Each pair is compared on the rows where both have a result.")
    return notes
