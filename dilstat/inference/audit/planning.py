"""The allocation of further true labels to cells, and the interval widths that it predicts.

Arrays by cell are in the order (tp, fp, fn, tn).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.audit import compute_latent_measures
from dilstat.identification.measures import MEASURE_INDEX, RATIO_MEASURES
from dilstat.inference.audit.fit import (
    AuditFit,
    build_audit_targets,
    compute_cell_shares,
    remove_audit,
)
from dilstat.inference.audit.maximum import build_assumptions, find_maximum_vertices
from dilstat.inference.constants import JOINT_ERROR_RATIO
from dilstat.inference.profile.intervals import compute_intervals
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, TINY
from dilstat.sampling.estimate import FIRST_AUDITED_ROWS, TableEstimate
from dilstat.sampling.records import divide_or_zero
from dilstat.tables.audit import AuditSample
from dilstat.tables.axes import ESTIMATE_ORDER, PATTERN_REFERENCE
from dilstat.tables.sample import TableMetadata

_CELL_ORDER = ESTIMATE_ORDER[:4]  # maps this cell order to `TableEstimate`'s, and back
_RATIO_ROWS = [MEASURE_INDEX[name] for name in RATIO_MEASURES]
_STEP_DIVISOR = 256  # a step of the allocation assigns this fraction of the remaining budget
_MIN_RATE = 1e-4  # keeps the measures of the predicted latent table finite


class AuditAllocation(NamedTuple):
    """A planned audit of `sample`, and its predicted precision."""

    sample: AuditSample
    s: Reference | None
    alpha: float
    measures: list[int]  # rows of ALL_MEASURES
    case_rates: Array  # the share of true cases that is expected in each cell
    allocation: Array  # the number of rows to audit in each cell
    widths: dict[str, Array]  # by allocation, the predicted width of each measure's interval
    metadata: TableMetadata


def plan_audits(
    fits: Sequence[AuditFit], budget: int, measures: list[int]
) -> list[AuditAllocation]:
    """Return each fit's allocation of `budget` more labels. The fits must have one alpha."""
    tables: list[TableEstimate] = []
    destinations: list[Array] = []  # by table: its widths in one of `plans`
    plans, assumptions = [], []
    for fit in fits:
        sample, s = fit.sample, fit.s
        rates, allocation, predicted = _predict_audit(fit, budget, measures)
        if s and (s.is_plain or s.validation or s.error_set):
            predicted["planned_with_s"] = predicted["planned"]
        widths = {name: np.full(len(measures), np.nan) for name in predicted}
        plans.append(
            AuditAllocation(sample, s, fit.alpha, measures, rates, allocation, widths, fit.origin)
        )
        if not (sample.design and sample.design.variance_failure):
            tables += predicted.values()
            assumptions += [build_assumptions(s if x == "planned_with_s" else None) for x in widths]
            destinations += widths.values()
    targets = build_audit_targets(tuple(measures))
    intervals = compute_intervals(tables, assumptions, targets, fits[0].alpha)
    for destination, limits in zip(destinations, intervals, strict=True):
        destination[:] = np.diff(limits)[:, 0]
    return plans


def _predict_audit(
    fit: AuditFit, budget: int, measures: list[int]
) -> tuple[Array, Array, dict[str, TableEstimate]]:
    """Return the expected case rates, the allocation, and the table that each audit would give.

    The allocation minimises the `measures`' summed variance in an analysis without s, which only
    gives the prior case rates.
    """
    sample, s, metadata = fit.sample, fit.s, fit.origin
    table, shares = sample.estimate, compute_cell_shares(sample)
    assert table.audited is not None and table.case_rates is not None
    capacity, audited = (sample.rows - sample.audited)[:4], table.audited[_CELL_ORDER]
    budget = min(budget, int(capacity.sum()))
    # The prior rate counts as one audited row.
    prior_rates = _compute_prior_case_rates(table, s, shares) if metadata.has_reference else 0.5
    rates = (audited * table.case_rates[_CELL_ORDER] + prior_rates) / (audited + 1)
    # Kish's design effect of the unequal weights within each cell.
    effects = np.maximum(divide_or_zero(sample.rows[:4], table.counts.ravel()[_CELL_ORDER]), 1)
    variance_weights = (_compute_measure_gradients(shares, rates, measures) ** 2).sum(0)
    allocation = _allocate_rows(variance_weights, rates, audited, effects, capacity, budget)
    proportional = budget * capacity / max(capacity.sum(), 1)
    tables = {"now": table} | {
        name: _add_audited_rows(table, added / effects, rates)
        for name, added in (("planned", allocation), ("random", proportional))
    }
    return rates, allocation, tables


def _compute_prior_case_rates(table: TableEstimate, s: Reference | None, shares: Array) -> Array:
    """Return P(y = 1 | cell) before any audit, of shape (4,).

    With `s`, it is that of the mean vertex of the identified set. Without, it is 1/2 where the
    tests disagree, and their joint errors are JOINT_ERROR_RATIO times their disagreements.
    """
    if s is None:
        errors = np.minimum(JOINT_ERROR_RATIO * shares[1:3].sum() / (shares[[0, 3]] + TINY), 0.5)
        return np.array([1 - errors[0], 0.5, 0.5, errors[1]])
    middle = find_maximum_vertices(remove_audit(table), s).mean(0).reshape(2, 4)[:, _CELL_ORDER]
    return divide_or_zero(middle[1], middle.sum(0))


def _compute_measure_gradients(shares: Array, rates: Array, measures: Sequence[int]) -> Array:
    """Return each measure's derivative in each cell's case rate, of shape (measures, 4).

    It is a forward difference at `rates`, with the cells' `shares` fixed. Ratios are in logarithms.
    """
    perturbed = (rates.clip(_MIN_RATE, 1 - _MIN_RATE) + FLOAT32_TOLERANCE * np.eye(5, 4))[
        :, _CELL_ORDER
    ]
    shares = np.maximum(shares, FLOAT32_TOLERANCE**2)[_CELL_ORDER]
    values = compute_latent_measures(np.hstack([shares * (1 - perturbed), shares * perturbed]))
    values[_RATIO_ROWS] = np.log(values[_RATIO_ROWS].clip(TINY, 1 / TINY))
    return np.asarray((values[measures, :4] - values[measures, 4:]) / FLOAT32_TOLERANCE)


def _allocate_rows(
    variance_weights: Array,
    rates: Array,
    audited: Array,
    effects: Array,
    capacity: Array,
    budget: int,
) -> Array:
    """Return the number of rows to audit in each cell, by greedy Neyman allocation.

    It minimises the sum over cells of `variance_weights` times p (1 - p) / m + 1 / m^2, where p is
    the case rate and m = `audited` + added / `effects`. The second term, as in Wilson's interval,
    gives some rows to a cell whose p is 0 or 1. No cell gets more than its `capacity`.
    """

    def compute_variances(added: Array) -> Array:
        """Return each cell's weighted variance after `added` more rows are audited in it."""
        trials = np.maximum(audited + added / effects, FLOAT32_TOLERANCE)
        return np.asarray(variance_weights * (rates * (1 - rates) / trials + 1 / trials**2))

    allocation = np.zeros(4)
    while remaining := budget - allocation.sum():
        gains = compute_variances(allocation) - compute_variances(allocation + 1)
        cell = np.where(allocation < capacity, gains, -1).argmax()
        allocation[cell] += min(1 + remaining // _STEP_DIVISOR, capacity[cell] - allocation[cell])
    return allocation


def _add_audited_rows(table: TableEstimate, added: Array, rates: Array) -> TableEstimate:
    """Return the estimate expected after auditing `added` more effective rows in each cell.

    The new rows have the case `rates` and independent errors, and are distributed over the clusters
    as their reference class is.
    """
    assert table.audited is not None and table.case_rates is not None
    added, rates = (np.append(each[_CELL_ORDER], np.zeros(4)) for each in (added, rates))
    audited = table.audited + added
    new_shares = divide_or_zero(added, audited)
    case_rates = table.case_rates + new_shares * (rates - table.case_rates)
    if design := table.design:
        scales = np.append(np.ones(4), 1 - new_shares)
        variances = divide_or_zero(new_shares * rates * (1 - rates), audited)
        covariance = design.covariance * np.outer(scales, scales)
        covariance += np.diag(np.append(np.zeros(4), variances))
        if (overlap := design.cluster_overlap) is not None:
            mixing = np.diag(np.append(np.ones(FIRST_AUDITED_ROWS), 1 - new_shares))
            cell_classes = FIRST_AUDITED_ROWS + np.arange(4)
            mixing[cell_classes, PATTERN_REFERENCE[_CELL_ORDER]] = new_shares[:4]
            overlap = mixing @ overlap @ mixing.T
        design = replace(design, covariance=covariance, cluster_overlap=overlap)
    return replace(table, audited=audited, case_rates=case_rates, design=design)
