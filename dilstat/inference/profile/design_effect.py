"""The design effect and degrees of freedom of each confidence limit under a sampling design."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.partition import PartitionedAssumptions
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.profile.outcomes import UNKNOWN, VALIDATION_ROWS, Outcomes
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_student_tail
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, TINY
from dilstat.sampling.estimate import DesignVariance, TableEstimate

_ONE_SIDED_LEVEL = 0.025  # that of a 95% limit


class DesignScaling(NamedTuple):
    """The adjustment of each limit's critical value. Both arrays have shape (limits,)."""

    effect: Array  # the factor on the critical value
    df: Array  # of Student's quantile; infinite without clusters


def compute_variances(design: DesignVariance, gradients: Array) -> Array:
    """Return g' V g for each row g of `gradients`, where V is the design's covariance."""
    if callable(design.covariance):
        return design.covariance(gradients)
    size = gradients.shape[1]
    return np.asarray(np.vecdot(gradients @ design.covariance[:size, :size], gradients).clip(0))


def compute_unit_counts(
    tables: Sequence[TableEstimate], assumptions: Sequence[Assumptions], outcomes: Outcomes
) -> Array:
    """Return the factor on PSEUDO_COUNT in each outcome, of shape (tables, outcomes)."""
    sizes = np.array(list(map(_compute_pseudo_row_size, tables, assumptions, strict=True)))[:, None]
    is_sampled = (outcomes.unit_counts > 0) & (outcomes.row_classes != VALIDATION_ROWS)
    return np.asarray(
        np.maximum(_compute_pseudocount_factors(outcomes.unit_counts), sizes * is_sampled)
    )


def _compute_pseudocount_factors(weights: Array) -> Array:
    """Return the factors on PSEUDO_COUNT for outcomes where one row has these relative `weights`.

    The part of a weight up to 1 counts PSEUDO_COUNT times, and its excess over 1 counts in full
    (Fay and Feuer 1997).
    """
    return np.asarray(np.minimum(weights, 1) + np.maximum(weights - 1, 0) / PSEUDO_COUNT)


def _compute_pseudo_row_size(table: TableEstimate, assumptions: Assumptions) -> float:
    """Return the number of rows, at least 1, that one pseudo-observation represents.

    It is the cells' median design effect. If the data do not reject a prevalence of 0 or 1, the
    sample may lack a whole cluster of cases or non-cases, so it is at least the mean cluster size.
    """
    if not (design := table.design):
        return 1.0
    size = 1.0
    if not callable(design.covariance):
        size = _compute_median_cell_effect(table, design.covariance, assumptions)
    if design.cluster_count:
        tails = compute_student_tail(compute_class_roots(table, assumptions), design.df)
        if tails.max() > _ONE_SIDED_LEVEL:
            size = max(size, table.counts.sum() / design.cluster_count)
    return max(size, 1.0)


def _compute_median_cell_effect(
    table: TableEstimate, covariance: Array, assumptions: Assumptions
) -> float:
    """Return the median design effect of the cells' shares, or 1 if no share varies.

    The cells of a pooled partition are first summed over its blocks, so that the result does not
    depend on how the rows are split. Blocks of one level are the test's results, and stay apart.
    """
    block_count = 1
    if isinstance(assumptions, PartitionedAssumptions) and assumptions.is_pooled:
        block_count = len(assumptions.blocks)
    if block_count == table.shares.shape[1]:
        block_count = 1
    shape, cell_count = (2, block_count, table.shares.shape[1] // block_count), table.shares.size
    counts, shares = (x.reshape(shape).sum(1) for x in (table.counts, table.shares))
    variances = np.einsum("ialibl->il", covariance[:cell_count, :cell_count].reshape(shape * 2))
    if not (varies := (counts > 0) & (shares < 1)).any():
        return 1.0
    effects = sorted((variances * counts)[varies] / (shares**2 * (1 - shares))[varies])
    return float(effects[len(effects) // 2] + effects[~(len(effects) // 2)]) / 2


def compute_rate_trials(table: TableEstimate) -> float:
    """Return the effective sample size of the estimate of P(r = 1) under the table's design."""
    shares, counts = table.shares, table.counts
    trials = float(1 / (shares**2 / (counts + TINY)).sum())  # Kish's effective size
    if not table.design or not (binomial_variance := shares.sum(1).prod()):
        return trials
    is_positive = np.repeat([[0.0, 1.0]], shares.shape[1], axis=1)
    variance = compute_variances(table.design, is_positive)[0]
    return float(binomial_variance / max(variance, FLOAT32_TOLERANCE * binomial_variance / trials))


def compute_class_roots(table: TableEstimate, assumptions: Assumptions) -> Array:
    """Return the signed likelihood roots against a prevalence of 1 and of 0, of shape (2,).

    There are cases if P(r = 1) exceeds the reference's smallest assumed false positive rate, and
    likewise non-cases. A root is infinite if the prevalence is given or an audit found that class.
    """
    from scipy.special import kl_div

    if isinstance(assumptions, PartitionedAssumptions):
        # A pooled target needs the class in any one block, and other targets need it in each.
        counts = table.shares * compute_rate_trials(table) + TINY
        by_block = [
            compute_class_roots(TableEstimate.from_counts(counts[:, levels]), block)
            for block, levels in zip(assumptions.blocks, assumptions.level_slices, strict=True)
        ]
        return np.asarray(np.max(by_block, 0) if assumptions.is_pooled else np.min(by_block, 0))
    is_established = np.full(2, bool(assumptions.prevalence))
    if table.audited is not None and table.case_rates is not None:
        is_established |= np.array([1 - table.case_rates, table.case_rates]) @ table.audited > 0
    if is_established.all():
        return np.full(2, np.inf)
    rates, trials, inflation = table.shares.sum(1), compute_rate_trials(table), 1.0
    if study := assumptions.validation_counts:
        tp, fp, fn, tn = study
        sizes = np.array([fn + tp, fp + tn])
        error_rates = (np.array([fn, fp]) + PSEUDO_COUNT) / (sizes + PSEUDO_COUNT)
        inflation = 1 + trials / sizes
    elif assumptions.accuracy is not None:
        error_rates = (1 - assumptions.accuracy[:, ::-1, 0].min(0)).clip(max=assumptions.error_rate)
    else:
        error_rates = rates
    divergence = (kl_div(rates, error_rates) + kl_div(rates[::-1], 1 - error_rates)).clip(0)
    roots = np.copysign(np.sqrt(2 * trials * divergence / inflation), rates - error_rates)
    return np.where(is_established, np.inf, roots)


def compute_scalings(
    tables: Sequence[TableEstimate],
    outcomes: Outcomes,
    scores: Array,
    expected: Array,
    unit_counts: Array,
    row_tables: Array | None = None,
) -> DesignScaling:
    """Return the design effect and degrees of freedom of each limit.

    `scores` has each outcome's score at each limit, and `expected` its fitted count there. Both
    have shape (limits, outcomes). `row_tables` has each limit's table, in ascending order. By
    default each table has equally many limits.
    """
    scaling = DesignScaling(np.ones(len(scores)), np.full(len(scores), np.inf))
    if row_tables is None:
        row_tables = np.arange(len(tables)).repeat(len(scores) // len(tables))
    has_design = np.array([bool(table.design) for table in tables])
    if len(rows := has_design[row_tables].nonzero()[0]):
        indices = row_tables[rows]
        rows = rows if len(rows) < len(scores) else slice(None)
        scaling.effect[rows], scaling.df[rows] = _compute_design_scalings(
            tables, outcomes, indices, scores[rows], expected[rows], unit_counts
        )
    return scaling


def _compute_design_scalings(
    tables: Sequence[TableEstimate],
    outcomes: Outcomes,
    indices: Array,
    scores: Array,
    expected: Array,
    unit_counts: Array,
) -> DesignScaling:
    """Return `compute_scalings` for limits whose tables, at `indices`, all have a design.

    The effect is the score's variance under the design divided by that under the likelihood (Rao
    and Scott 1984), with the pseudo-observation in both.
    """
    counts, limits = outcomes.counts[indices], np.arange(len(scores))
    scores = scores - outcomes.sum_by_block(scores * counts) / outcomes.sum_by_block(counts)
    squares, is_sampled = scores**2, outcomes.row_classes != VALIDATION_ROWS

    # Each row class's share of the variance, for Satterthwaite's degrees of freedom.
    is_member = outcomes.row_classes[:, None] == np.arange(outcomes.row_classes.max() + 1)
    sizes, class_count = counts @ is_member, is_member.shape[1]
    shares = (expected * squares) @ is_member
    shares = shares * sizes / (expected @ is_member + TINY) + TINY * sizes
    shares /= shares.sum(1, keepdims=True)
    row_df = 1 / (shares**2 / np.maximum(sizes, 1)).sum(1) - 1

    gradients = _compute_score_gradients(tables, outcomes, indices, scores)
    sampled, cluster_df = np.empty((2, len(scores)))
    stop = 0
    for _, repeats in groupby((tables[index].design for index in indices.tolist()), id):
        design, *others = repeats
        assert design
        rows = slice(stop, stop := stop + 1 + len(others))
        sampled[rows], cluster_df[rows] = compute_variances(design, gradients[rows]), design.df
        if design.cluster_overlap is not None and design.cluster_count:
            overlap = design.cluster_overlap[:class_count, :class_count]
            own_shares = shares[rows, : len(overlap)]
            effective_count = 1 / np.vecdot(own_shares @ overlap, own_shares)
            cluster_df[rows] *= (effective_count - 1) / (design.cluster_count - 1)

    # A validation study's variance, and the variance that thinning adds, are outside the design.
    external = np.vecdot(squares, (outcomes.counts * (1 - outcomes.thinning * is_sampled))[indices])
    padded = (scores * unit_counts[indices]).argmin(1)  # the outcome of the pseudo-observation
    units, row_weights = unit_counts[indices, padded], outcomes.unit_counts[indices, padded]
    pseudo = PSEUDO_COUNT * units * squares[limits, padded]
    weights = np.where(units > _compute_pseudocount_factors(row_weights), units, row_weights)
    variance = sampled + external + weights * pseudo + TINY
    effect = variance / (np.vecdot(squares, counts) + pseudo + TINY)

    # The likelihood already allows for few rows, so only the clusters' additional error counts.
    inverse_df = 1 / np.maximum(cluster_df, 1) - 1 / np.maximum(row_df, 1)
    inverse_df *= (1 - external / variance) ** 2
    with np.errstate(divide="ignore"):
        df = 1 / np.where(inverse_df > FLOAT32_TOLERANCE, inverse_df, 0)
    return DesignScaling(np.maximum(effect, FLOAT32_TOLERANCE**0.5), df)


def _compute_score_gradients(
    tables: Sequence[TableEstimate], outcomes: Outcomes, indices: Array, scores: Array
) -> Array:
    """Return the gradient of each limit's total score, of shape (limits, design parameters).

    The total is the sum of the counts of the table at `indices` times `scores`, (limits, outcomes).
    The parameters are the table's cell shares and then, in an audit, each pattern's case rate.
    """
    (y, r, level), first = outcomes.coordinates, tables[0]
    sampled = np.flatnonzero(outcomes.row_classes != VALIDATION_ROWS)
    weights = (scores * outcomes.exposures[indices])[:, : len(sampled)]
    y, r, level, patterns = y[sampled], r[sampled], level[sampled], outcomes.patterns[sampled]
    if len(sampled) == first.shares.size and (y == UNKNOWN).all():
        return np.asarray(weights)
    cell_r, cell_level = np.indices(first.shares.shape).reshape(2, -1)
    cells = ((r == UNKNOWN)[:, None] | (r[:, None] == cell_r)) & (
        (level == UNKNOWN)[:, None] | (level[:, None] == cell_level)
    )
    if first.case_rates is None:
        return np.asarray(weights @ cells)
    rates = np.array([table.case_rates for table in tables])[indices][:, patterns]
    share_gradients = (weights * np.choose(y + 1, [1, 1 - rates, rates])) @ cells
    masses = np.array([table.shares.ravel() for table in tables])[indices] @ cells.T
    signs = np.choose(y + 1, [0, -1, 1]) * masses
    return np.hstack([share_gradients, (weights * signs) @ np.eye(len(first.case_rates))[patterns]])
