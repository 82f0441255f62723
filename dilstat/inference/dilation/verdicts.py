"""The decision rules that all tests of dilation share: from samples and assumptions to verdicts.

Over a set of s, the p-value is the maximum. So it is over the completions of a sample with
unresolved rows: each completion is an ordinary sample, and one of them estimates the population.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.dependence import Restriction
from dilstat.assumptions.reference import Accuracy, Reference
from dilstat.identification.bounds import compute_implied_prevalence
from dilstat.identification.identified_set import compute_box_bounds, compute_identified_set
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.deviance import compute_restriction_pvalue
from dilstat.inference.dilation.error_rate import run_error_rate_test
from dilstat.inference.dilation.lr import LR, run_validation_test
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.inference.dilation.reference_sets import build_reference_grid, find_least_favourable
from dilstat.inference.dilation.registry import align_critical_values, run_method
from dilstat.inference.estimability import explain_missing_sample_variance
from dilstat.inference.options import FitOptions
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.compatibility import describe_rate_conflict, find_rate_conflict
from dilstat.numerics.arrays import Array, unpack_columns
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.tables.axes import REFERENCE_INDICATOR
from dilstat.tables.missingness import interpolate_completions
from dilstat.tables.sample import Sample

_SHARE_DECIMALS = 6  # completions whose shares agree to this many decimals are duplicates


@dataclass(frozen=True)
class TestOutcome:
    """The outcome of a test of dilation. If no test ran, only `verdict` and `reason` are set."""

    verdict: str
    reason: str | None = None
    procedure: Procedure | None = None
    statistic: float = np.nan
    critical_value: float = np.nan
    pvalue: float = np.nan
    tested_accuracy: Accuracy | None = None  # for a set of s, its least favourable point
    is_above_chance: bool = True  # whether the sample is nearer to informative than to inverted


def get_null_verdict(reference: Reference, restriction: Restriction) -> Verdict:
    """Return the verdict of a test that does not reject. A single point is never a dilation."""
    is_point = restriction.identifies_point or reference.is_perfect
    return Verdict.INDEPENDENCE_NOT_REJECTED if is_point else Verdict.DILATION_NOT_REJECTED


def run_dilation_tests(
    batch: Batch,
    references: Sequence[Reference],
    options: FitOptions,
    rng: Rng = None,
    detail: Detail = Detail.ALL,
) -> list[TestOutcome]:
    """Test each table under its own reference, as `options.resolve_reference` returns it."""
    method, alpha, restriction = options.method, options.alpha, batch.restriction
    if any(reference.error_set for reference in references):
        return _run_error_rate_tests(batch, references, options, rng)
    if all(reference.is_point for reference in references):
        batch = batch.with_accuracy(np.array([reference.vertices[0] for reference in references]))
        result = run_method(batch, method, alpha, rng, detail)
    else:
        batch, result = maximize_pvalues(batch, references, options, rng, detail)
    procedures = method.choose(batch)
    statistic, critical_value, pvalue = (values.tolist() for values in result)
    is_testable, is_above = batch.is_testable.tolist(), _is_on_informative_side(batch).tolist()
    s0, s1 = batch.s0.tolist(), batch.s1.tolist()

    def build_outcome(row: int, reference: Reference) -> TestOutcome:
        """Return the verdict and outputs of the table at `row`, unless it rejects an assumption."""
        if (restriction or not is_testable[row]) and (
            conflict := _find_conflict(batch.select([row]), reference, alpha - reference.gamma)
        ):
            return TestOutcome(Verdict.INCOMPATIBLE, conflict)
        reason = None
        if not is_testable[row]:
            reason = (
                "A dilation cannot be rejected, as the assumed accuracy allows a prevalence "
                f"of 0 or 1: {describe_rate_conflict(batch.positive_rate[row], reference)}."
            )
        if pvalue[row] <= alpha:
            verdict = Verdict.INFORMATIVE if is_above[row] else Verdict.INVERTED
        else:
            verdict = get_null_verdict(reference, restriction)
        uses_validation_test = reference.joined_counts and not restriction.identifies_point
        return TestOutcome(
            verdict,
            reason,
            procedure=LR if uses_validation_test else procedures[row],
            statistic=statistic[row],
            critical_value=critical_value[row],
            pvalue=pvalue[row],
            tested_accuracy=Accuracy(s0[row], s1[row]),
            is_above_chance=is_above[row],
        )

    return list(map(build_outcome, range(len(batch)), references, strict=True))


def _run_error_rate_tests(
    batch: Batch, references: Sequence[Reference], options: FitOptions, rng: Rng
) -> list[TestOutcome]:
    """Return `run_dilation_tests` for references of which at least one has an error rate."""
    groups: dict[object, list[int]] = {}
    for row, s in enumerate(references):
        groups.setdefault(s.error_set and Assumptions.from_reference(s).signature, []).append(row)
    outcomes: dict[int, TestOutcome] = {}
    alpha = options.alpha
    for signature, rows in groups.items():
        tables, group = batch.select(rows), [references[row] for row in rows]
        if signature is None:
            outcomes.update(zip(rows, run_dilation_tests(tables, group, options, rng), strict=True))
            continue
        result = np.transpose(run_error_rate_test(tables, group, alpha)).tolist()
        sides = _is_on_informative_side(tables).tolist()
        for row, s, estimate, (statistic, critical, pvalue), is_above in zip(
            rows, group, tables.estimates, result, sides, strict=True
        ):
            verdict = Verdict.INFORMATIVE if is_above else Verdict.INVERTED
            if not pvalue <= alpha:
                verdict = get_null_verdict(s, batch.restriction)
            outcomes[row] = TestOutcome(
                verdict, None, LR, statistic, critical, pvalue, None, is_above
            )
            if conflict := find_rate_conflict(estimate, s, alpha):
                outcomes[row] = TestOutcome(Verdict.INCOMPATIBLE, conflict)
    return [outcomes[row] for row in range(len(batch))]


def maximize_pvalues(
    batch: Batch, references: Sequence[Reference], options: FitOptions, rng: Rng, detail: Detail
) -> tuple[Batch, ProcedureResult]:
    """Return the batch at each table's least favourable s in its reference, and the test there.

    A validation study's box adds its non-coverage probability, gamma, to the p-value.
    """
    points = np.array([reference.vertices[0] for reference in references])
    gamma = np.array([reference.gamma for reference in references])
    alpha, outputs = options.alpha - gamma, np.full((3, len(batch)), np.nan)
    study_rows = []
    for row, reference in enumerate(references):
        if reference.joined_counts:
            points[row] = reference.estimate_outline[0]
            study_rows.append(row)
        elif not reference.is_point:
            table, outline = batch.select([row]), reference.outline
            points[row], test = find_least_favourable(
                table, outline, options, alpha[row], rng, detail
            )
            if test:
                outputs[:, [row]] = test
    if study_rows and not batch.restriction.identifies_point:
        at_estimates = batch.with_accuracy(points)
        if rows := [row for row in study_rows if at_estimates.is_testable[row]]:
            tables = at_estimates.select(rows)
            counts = np.array([references[row].joined_counts for row in rows])
            points[rows], outputs[:, rows] = run_validation_test(
                tables, counts, alpha[rows], detail
            )
    batch = batch.with_accuracy(points)
    if len(pending := np.flatnonzero(np.isnan(outputs[0]))):
        tables = batch.select(pending)
        outputs[:, pending] = run_method(tables, options.method, alpha[pending], rng, detail)
    statistic, critical_value, pvalue = outputs
    result = ProcedureResult(statistic, critical_value, pvalue + gamma)
    return batch, align_critical_values(result, options.alpha)


def _is_on_informative_side(batch: Batch) -> Array:
    """Return whether each table is nearer to the informative side of the null than the inverted."""
    if batch.restriction.shifts_null_boundary:
        return np.ravel(np.logical_not(batch.roots.is_inverted))
    tp, fp, fn, tn = unpack_columns(batch.shares)
    return np.array(tp * tn > fp * fn, ndmin=1)


def _find_conflict(table: Batch, reference: Reference, alpha: float) -> str | None:
    """Return a message if one table rejects s or the dependence restriction at `alpha`, or None."""
    if not table.known_prevalence and (
        conflict := find_rate_conflict(table.estimates[0], reference, alpha)
    ):
        return conflict
    if not table.restriction:
        return None
    critical_z = float(to_z_score(table.adjust_alpha(alpha)[0]))
    for s, study_deviance in zip(*build_reference_grid(table, reference, critical_z), strict=True):
        tables = table.with_accuracy(s[None]).expand_prevalence(5)
        z = float(to_z_score(max(compute_restriction_pvalue(each)[0] for each in tables)))
        if not max(z, 0) ** 2 + study_deviance >= critical_z**2 * (1 - SAFETY_MARGIN):
            return None
    return (
        f"The data reject the restriction that the {table.restriction.title}, "
        "at the assumed reference accuracy. Drop it, or assume another accuracy."
    )


def explain_missing_test(sample: Sample, restriction: Restriction) -> str | None:
    """Return why a sample that has bounds has no test or intervals, or None if it has them."""
    if sample.completions and restriction:
        # A restriction excludes some completions, and which ones is subject to sampling error.
        return (
            "There is no test or interval under a restriction on dependence, because some rows' "
            "reference results are unrestricted. The bounds stand. Omit dependence to get both."
        )
    return explain_missing_sample_variance(sample)


def select_completions(sample: Sample, s: Reference, restriction: Restriction) -> list[Sample]:
    """Return the extreme completions that are compatible with `s`, and those that attain a bound.

    If no completion is compatible, return the nearest.
    """
    outline = s.estimate_outline
    corners = np.array([each.shares for each in sample.completions])
    tables = compute_box_bounds(corners, outline, restriction).tables
    if not len(tables):
        distances = abs(
            compute_implied_prevalence((corners @ REFERENCE_INDICATOR)[:, None], *outline.T) - 0.5
        )
        return [sample.completions[distances.min(1).argmin()]]
    is_compatible = [
        not compute_identified_set(shares, outline, restriction).is_empty for shares in corners
    ]
    tables = np.vstack([corners[is_compatible], tables])
    indices = np.unique(tables.round(_SHARE_DECIMALS), axis=0, return_index=True)[1]
    return [interpolate_completions(sample.completions, shares) for shares in tables[indices]]


def run_completion_tests(
    sample: Sample, s: Reference, options: FitOptions, rng: Rng
) -> TestOutcome:
    """Return the outcome with the maximum p-value among the completions of `sample`."""
    outcomes, reference, restriction = [], options.resolve_reference(s), options.restriction
    for _, batch in Batch.group_samples(select_completions(sample, s, restriction), restriction):
        outcomes += run_dilation_tests(batch, [reference] * len(batch), options, rng)
    outcome = max(outcomes, key=lambda each: each.pvalue if each.procedure else -1)
    if not outcome.procedure:
        reason = f"{outcome.reason} That rate has the unverified rows' results that fit best."
        return replace(outcome, reason=reason)
    if {each.verdict for each in outcomes} == {Verdict.INFORMATIVE, Verdict.INVERTED}:
        # By continuity, a completion between the two has a Youden's index of 0.
        verdict = get_null_verdict(reference, restriction)
        return replace(outcome, verdict=verdict, statistic=0.0, pvalue=1.0)
    return outcome
