"""From counted tables to fits, with the errors and warnings that users see."""

__lazy_modules__ = [
    "dilstat.inference.audit.joint",
    "dilstat.inference.comparisons.fit",
    "dilstat.inference.pooling.design",
    "dilstat.inference.pooling.estimates",
    "dilstat.inference.pooling.pool",
    "dilstat.inference.pooling.regression",
    "dilstat.inference.pooling.studies",
    "dilstat.report.summaries.regression",
]

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.assumptions.reference import PERFECT_REFERENCE, Reference
from dilstat.identification.bounds import PrevalenceRange
from dilstat.identification.identified_set import compute_batch_identified_sets
from dilstat.inference.audit.joint import create_joint_fit
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.fit import Fit, FitSpecification
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.dilation.verdicts import (
    TestOutcome,
    explain_missing_test,
    run_completion_tests,
    run_dilation_tests,
)
from dilstat.inference.estimability import explain_missing_estimate
from dilstat.inference.options import FitOptions, Seed, to_generator
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.estimates import fit_random_effects
from dilstat.inference.pooling.pool import Pool
from dilstat.inference.pooling.regression import describe_inestimable_design
from dilstat.inference.pooling.studies import (
    build_binomials,
    describe_too_few_studies,
    get_common_prevalence,
)
from dilstat.messages.errors import NotEstimableError, check_alpha, warn_user
from dilstat.messages.progress import create_progress_bar
from dilstat.report import explanations
from dilstat.report.explanations import list_pooling_notes
from dilstat.report.summaries.regression import list_design_notes
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import AnnotatedSample, Sample

# Batches start small, so that a slow run shows progress early.
_FIRST_BATCH_SIZE, _MAX_BATCH_SIZE = 32, 256


def fit_table(
    annotated: AnnotatedSample, s: Reference, options: FitOptions, rng: Seed = None
) -> Fit:
    """Return one table's fit. Raise NotEstimableError if it has no bounds."""
    (fit,) = _fit_batch([annotated], [s], options, rng)
    if fit.outcome.verdict == Verdict.NOT_ESTIMABLE and not fit.has_estimate:
        raise NotEstimableError(fit.outcome.reason)
    if (
        message := explanations.describe_size_distortion(fit)
        if fit.outcome.procedure
        else fit.outcome.reason
    ):
        warn_user(message)
    return fit


def fit_tables(
    samples: Sequence[AnnotatedSample],
    references: Sequence[Reference],
    options: FitOptions,
    rng: Seed = None,
    progress: bool | None = None,
    detail: Detail = Detail.ALL,
) -> list[Fit]:
    """Return each table's fit, or its reason for having none. Equal tables are fitted once."""
    keys = [
        (annotated.sample, annotated.failure_reason, s)
        for annotated, s in zip(samples, references, strict=True)
    ]
    unique_rows = list({key: row for row, key in enumerate(keys)}.values())
    fits_by_key: dict[Hashable, Fit] = {}
    size = _FIRST_BATCH_SIZE
    with create_progress_bar("Fitting", len(unique_rows), progress) as bar:
        while rows := unique_rows[len(fits_by_key) : len(fits_by_key) + size]:
            batch = _fit_batch(
                [samples[i] for i in rows], [references[i] for i in rows], options, rng, detail
            )
            fits_by_key.update(zip([keys[row] for row in rows], batch, strict=True))
            bar.update(len(rows))
            size = min(2 * size, _MAX_BATCH_SIZE)
    fits = [
        fits_by_key[key]
        if fits_by_key[key].origin == annotated.metadata
        else replace(fits_by_key[key], origin=annotated.metadata)
        for key, annotated in zip(keys, samples, strict=True)
    ]
    if message := next(filter(None, map(explanations.describe_size_distortion, fits)), None):
        warn_user(f"{message} Each result's notes say if this applies to it.")
    return fits


def fit_apparent(fit: Fit) -> Fit:
    """Return the default fit of the same table, with the reference taken as the truth.

    A case-control sample's prevalence becomes the reference's rate of positives that it implies.
    """
    sample = fit.sample
    if sample.prevalence:
        s0, s1 = fit.s.estimate_outline.mean(0).tolist()
        rates = tuple(1 - s0 + value * (s0 + s1 - 1) for value in sample.prevalence)
        sample = replace(sample, prevalence=rates)
    problem = fit.outcome.reason if fit.outcome.verdict == Verdict.NOT_ESTIMABLE else None
    options = FitOptions(UNRESTRICTED, DEFAULT_METHOD, fit.alpha)
    return _fit_batch(
        [AnnotatedSample(sample, fit.origin, problem)], [PERFECT_REFERENCE], options, None
    )[0]


def specify_fits(
    samples: Sequence[AnnotatedSample],
    references: Sequence[Reference],
    options: FitOptions,
    rng: Seed,
) -> list[FitSpecification]:
    """Return each table with its assumptions, and raise any error in them. No test runs."""
    to_generator(rng)
    for reference in dict.fromkeys(references):
        options.resolve_reference(reference)
    _check_designs(samples, references, options)
    return [
        FitSpecification(sample=annotated.sample, origin=annotated.metadata, s=s, options=options)
        for annotated, s in zip(samples, references, strict=True)
    ]


def can_defer(options: FitOptions, rng: Seed) -> bool:
    """Return whether the tests can run later: they must not warn, or share a random generator."""
    may_warn = any(each.needs_dense_table for each in options.method.candidates)
    return not may_warn and not isinstance(rng, np.random.Generator)


def fit_pool(
    studies: Mapping[str, Sample],
    s: Reference,
    options: FitOptions,
    notes: Sequence[str] = (),
    design: StudyDesign | None = None,
) -> Pool:
    """Return the tested pool of `studies`, with `notes` and its own cautions."""
    pool = estimate_pool(studies, s, options.restriction, options.alpha, design)
    if not pool.estimates:
        return replace(pool, notes=tuple(notes))
    return replace(pool, notes=(*notes, *_list_model_notes(pool))).with_test()


def refit_pool(
    pool: Pool, studies: Mapping[str, Sample], s: Reference, design: StudyDesign | None
) -> Pool:
    """Return the tested pool of these arguments, with `pool`'s options and notes on its input."""
    options = FitOptions.from_arguments(pool.restriction, "auto", pool.alpha, joint=False)
    model_notes = _list_model_notes(pool)
    return fit_pool(studies, s, options, [x for x in pool.notes if x not in model_notes], design)


def _list_model_notes(pool: Pool) -> list[str]:
    """Return the notes that follow from a pool's studies, design and estimates."""
    assert pool.estimates
    by_design = build_binomials(list(pool.studies.values())).by_design
    return [*list_design_notes(pool), *list_pooling_notes(pool.studies, by_design, pool.estimates)]


def estimate_pool(
    studies: Mapping[str, Sample],
    s: Reference,
    restriction: Restriction,
    alpha: float,
    design: StudyDesign | None = None,
) -> Pool:
    """Return the pool before its test. With too few studies it has a reason and no estimates."""
    if restriction.is_nonlinear:
        raise ValueError(
            "Studies cannot be pooled under limits on the odds ratio. Fit them without dependence, "
            "or with a named restriction such as 'independent', and pool those results."
        )
    samples = list(studies.values())
    counts, prevalence = build_binomials(samples), get_common_prevalence(samples)
    problem = describe_too_few_studies(counts, rate_known=bool(prevalence))
    problem = problem or describe_inestimable_design(counts, design)
    return Pool(
        studies=studies,
        s=s,
        restriction=restriction,
        alpha=alpha,
        prevalence=prevalence,
        estimates=None
        if problem
        else fit_random_effects(counts.successes, counts.failures, design),
        design=design,
        outcome=TestOutcome(Verdict.NOT_ESTIMABLE, problem),
    )


def fit_joint(
    keyed_tables: JointTables,
    references: Sequence[Reference],
    prevalences: Sequence[PrevalenceRange],
    alpha: float,
) -> list[JointFit]:
    """Return each group's fit. Without groups, a table with no bounds raises NotEstimableError."""
    arguments = zip(keyed_tables.tables.values(), references, prevalences, strict=True)
    fits = [create_joint_fit(*each, check_alpha(alpha)) for each in arguments]
    if not keyed_tables.key_names and (failure := fits[0].failure):
        if not failure.has_bounds:
            raise NotEstimableError(failure.reason)
        warn_user(failure.reason)
    return fits


def _check_designs(
    samples: Sequence[AnnotatedSample], references: Sequence[Reference], options: FitOptions
) -> None:
    """Raise ValueError if a table's sampling design is not supported by the method or its s."""
    for annotated, s in zip(samples, references, strict=True):
        options.check_design(annotated.sample)
        if annotated.sample.prevalence:
            s._check_no_error_rate("case_control_prevalence")
        if annotated.sample.completions:
            s._check_no_error_rate("A class of unverified rows with no verified row")


def _fit_batch(
    samples: Sequence[AnnotatedSample],
    references: Sequence[Reference],
    options: FitOptions,
    rng: Seed,
    detail: Detail = Detail.ALL,
) -> list[Fit]:
    """Return each table's fit, with the tests of tables of one kind vectorised together."""
    assumed = [options.resolve_reference(reference) for reference in references]
    _check_designs(samples, references, options)
    problems = [
        annotated.failure_reason
        or explain_missing_estimate(annotated.sample)
        or explain_missing_test(annotated.sample, options.restriction)
        for annotated in samples
    ]
    outcomes_by_row, identified, rows = {}, {}, []
    for row, (annotated, s, problem) in enumerate(zip(samples, references, problems, strict=True)):
        if problem:
            outcomes_by_row[row] = TestOutcome(Verdict.NOT_ESTIMABLE, problem)
        elif annotated.sample.completions:
            outcomes_by_row[row] = run_completion_tests(
                annotated.sample, s, options, to_generator(rng)
            )
        else:
            rows.append(row)
    for indices, batch in Batch.group_samples(
        [samples[row].sample for row in rows], options.restriction
    ):
        batch_rows = [rows[index] for index in indices]
        outcomes = run_dilation_tests(
            batch, [assumed[row] for row in batch_rows], options, to_generator(rng), detail
        )
        outcomes_by_row.update(zip(batch_rows, outcomes, strict=True))
    # Bounds for many tables cost little more than for one.
    point_rows = [
        row
        for row in rows
        if outcomes_by_row[row].procedure
        and references[row].is_point
        and not samples[row].sample.prevalence
    ]
    if len(point_rows) > 1:
        shares = np.array([samples[row].sample.shares for row in point_rows])
        accuracy = np.array([references[row].vertices[0] for row in point_rows])
        identified = dict(
            zip(
                point_rows,
                compute_batch_identified_sets(shares, accuracy, options.restriction),
                strict=True,
            )
        )
    return [
        Fit(
            sample=annotated.sample,
            origin=annotated.metadata,
            s=s,
            options=options,
            outcome=outcomes_by_row[row],
            precomputed_bounds=identified.get(row),
            detail=Detail.ALL if annotated.sample.completions else detail,
        )
        for row, (annotated, s) in enumerate(zip(samples, references, strict=True))
    ]
