"""An audit's maximum-likelihood latent tables, and the likelihood-ratio test of s."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.audit import (
    INDEX_RESULTS,
    REFERENCE_RESULTS,
    TRUTH,
    compute_latent_rates,
    find_vertices,
    merge_levels,
)
from dilstat.identification.latent import build_measure_targets
from dilstat.inference.profile.design_effect import compute_scalings, compute_unit_counts
from dilstat.inference.profile.likelihood import CENTRAL_START, LatentLikelihood, LikelihoodMaximum
from dilstat.inference.profile.outcomes import UNKNOWN, VALIDATION_ROWS, Outcomes, build_outcomes
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import MIN_PVALUE, to_student_pvalue
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, SAFETY_MARGIN, TINY, TINY_PROBABILITY
from dilstat.sampling.estimate import TableEstimate

_ANY_ACCURACY = np.array([[0.0, 1.0], [0.0, 1.0]])
_MAX_COUNT_SCALE = 1e6  # scaling the counts keeps the maximiser, and reduces the solver's error
_MAX_SCALED_COUNT = 1e13


def get_accuracy_ranges(s: Reference | None) -> Array:
    """Return the assumed ranges of the reference's specificity and sensitivity, of shape (2, 2).

    Both are [0, 1] without `s`, or for a validation study. A shape gives its bounding rectangle.
    """
    if s is None or s.validation:
        return _ANY_ACCURACY
    if s.error_set:
        return np.ones((2, 2)) if s.is_perfect else s.error_set.accuracy
    return np.column_stack([s.outline.min(0), s.outline.max(0)])


def build_assumptions(s: Reference | None) -> Assumptions:
    """Return `s` as likelihood constraints in one scenario. None leaves the accuracy free."""
    if s is None or s.validation or s.error_set:
        return Assumptions.from_reference(s and s.joined)
    return Assumptions(get_accuracy_ranges(s)[None])


def find_maximum_vertices(
    table: TableEstimate, s: Reference | None, get_maximum: Callable[[], Array] | None = None
) -> Array:
    """Return the vertices of the polytope of maximum-likelihood latent tables, of shape (k, 8).

    They are exact if `s` admits the sample's own proportions, and otherwise come from the solver.
    `get_maximum` can supply its result for this table, from a batch of `find_maximum_tables`.
    """
    if s is None and table.case_rates is not None and _is_fully_audited(table):
        rates = table.case_rates[: table.shares.size]
        return merge_levels(np.reshape([1 - rates, rates] * table.shares.ravel(), (1, -1)))
    assumptions, accuracy = [build_assumptions(s)], get_accuracy_ranges(s)
    outcomes = build_outcomes([table], assumptions, complete_only=False)
    counts, cells = outcomes.counts[0], outcomes.cell_mask
    exposed = outcomes.exposures[0, :, None] * cells
    totals, error_rate = outcomes.sum_by_block(exposed.T).T, s.error_rate if s else None

    def find_matching_vertices(rates: Array, is_fixed: Array, accuracy: Array) -> Array:
        """Return the vertices of the latent tables that give these `rates` to fixed outcomes."""
        zeros = np.eye(cells.shape[1])[(rates == 0) @ cells]
        equalities = (cells - rates[:, None] * totals)[is_fixed]
        return find_vertices(np.vstack([equalities, zeros]), accuracy, error_rate)

    rates = counts / (outcomes.exposures[0] * outcomes.sum_by_block(counts))
    if len(vertices := find_matching_vertices(rates, counts > 0, accuracy)):
        return vertices

    x = get_maximum() if get_maximum else find_maximum_tables([table], assumptions)[0]
    merged = merge_levels(x[None])
    # The likelihood does not determine how empty cells divide a probability that s forces on them.
    is_fixed = (counts > 0) | (outcomes.coordinates[0] != UNKNOWN)
    fitted = compute_latent_rates(merged[0], REFERENCE_RESULTS)[:2]
    accuracy = np.column_stack([np.fmin(accuracy[:, 0], fitted), np.fmax(accuracy[:, 1], fitted)])
    if error_rate is not None:
        error_rate = max(error_rate, merged[0] @ (REFERENCE_RESULTS != TRUTH))
    vertices = find_matching_vertices(cells @ x / (totals @ x + TINY), is_fixed, accuracy)
    vertices[vertices < SAFETY_MARGIN] = 0
    # Where s only just admits those probabilities, rounding leaves a tiny polytope, or none.
    is_point = not len(vertices) or np.ptp(vertices, axis=0).max() < FLOAT32_TOLERANCE
    return merged if is_point else vertices


def _is_fully_audited(table: TableEstimate) -> bool:
    """Return whether every row has both results, and every nonempty cell has an audited row."""
    if table.audited is None or table.unverified.any() or table.unindexed.any():
        return False
    is_audited = table.audited[: table.shares.size] > 0
    return table.unresolved is None and bool((is_audited | (table.shares.ravel() == 0)).all())


def find_maximum_tables(
    tables: Sequence[TableEstimate], assumptions: Sequence[Assumptions]
) -> Array:
    """Return one maximum-likelihood latent table for each table, in shape (tables, cells).

    The assumptions must have one signature.
    """
    outcomes = build_outcomes(tables, assumptions, complete_only=False)
    counts, cells = outcomes.counts, outcomes.cell_mask
    scales = np.minimum(_MAX_SCALED_COUNT / counts.max(1, keepdims=True), _MAX_COUNT_SCALE)
    x = _maximize_likelihood(outcomes._replace(counts=counts * scales), assumptions).x
    assert x is not None
    # Only the solver's barrier keeps a tiny cell above 0 if no row of the sample depends on it.
    observed = cells * ((counts > 0) & (outcomes.row_classes != VALIDATION_ROWS))[..., None]
    masses = observed * x[:, None]
    is_needed = (masses > FLOAT32_TOLERANCE * masses.sum(2, keepdims=True)).any(1)
    x = x * (is_needed | (x > FLOAT32_TOLERANCE))
    return np.asarray(x / x.sum(1, keepdims=True))


def compute_compatibility_pvalues(
    tables: Sequence[TableEstimate], assumptions: Sequence[Assumptions]
) -> Array:
    """Return each table's p-value for its assumed s. The assumptions must have one signature.

    The statistic is the increase in the minimum deviance that s causes, divided by its design
    effect. It is compared with chi-squared on 2 degrees of freedom, the most that s can add.
    """
    from scipy.special import chdtrc

    outcomes = build_outcomes(tables, assumptions, complete_only=False)
    restricted = _maximize_likelihood(outcomes, assumptions)
    expected, excess = outcomes.counts.copy(), restricted.half_deviance
    is_sampled = outcomes.row_classes != VALIDATION_ROWS
    if (outcomes.coordinates[1:, is_sampled] == UNKNOWN).any():  # otherwise the fit is saturated
        free = [
            replace(each, accuracy=None, validation_counts=None, error_rate=None)
            for each in assumptions
        ]
        maximum = _maximize_likelihood(build_outcomes(tables, free, complete_only=False), free)
        expected[:, is_sampled], excess = maximum.expected, excess - maximum.half_deviance
    scores = (expected + TINY_PROBABILITY) / (restricted.expected + TINY_PROBABILITY) - 1
    unit_counts = compute_unit_counts(tables, assumptions, outcomes)
    effect, df = compute_scalings(tables, outcomes, scores, restricted.expected, unit_counts)
    return to_student_pvalue(chdtrc(2, 2 * excess.clip(0) / effect), df).clip(MIN_PVALUE, 1)


def _maximize_likelihood(
    outcomes: Outcomes, assumptions: Sequence[Assumptions]
) -> LikelihoodMaximum:
    """Return each table's maximum-likelihood fit under its one-scenario `assumptions`."""
    targets = build_measure_targets(("prevalence",), tuple(INDEX_RESULTS))  # none is evaluated
    likelihood = LatentLikelihood(outcomes, assumptions, targets, CENTRAL_START)
    return likelihood.maximize(np.arange(len(assumptions)), outcomes.counts)
