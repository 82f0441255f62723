"""The estimate of an observed table and its sampling variance, for every model's likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.sampling.missing_results import AuditRates, MissingResultAdjustment
from dilstat.sampling.records import MISSING, Records, SamplingUnits, divide_or_zero, encode_pairs
from dilstat.sampling.variance import (
    ClusterJackknife,
    UnitSummary,
    compute_gram_matrix,
    compute_row_covariance,
    summarize_units,
    symmetrize,
    transfer_inflation,
)
from dilstat.sampling.verification import MAX_PATTERN_LEVELS

MAX_DENSE_CELLS = 64  # of a table whose covariance is held as a matrix
# Row classes, within which scores have about equal variance. Audited rows have one per pattern.
NEGATIVE_ROWS, POSITIVE_ROWS, UNVERIFIED_ROWS, FIRST_AUDITED_ROWS = range(4)


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignVariance:
    """The sampling variance of a `TableEstimate`, where it differs from that of its counts.

    Its parameters are the flattened `shares` and then, in an audit, each pattern's rate of cases.
    """

    # Shape (parameters, parameters), from a cluster jackknife. For a table too long to hold it, a
    # function from gradients of shape (k, parameters) to their k variances.
    covariance: Array | Callable[[Array], Array]
    df: float = np.inf  # sampling units less strata, or what survey software reported
    cluster_count: int | None = None  # None without clusters, or if they are unknown
    # Shape (row classes, row classes): the sum over clusters of the product of the cluster's shares
    # of two classes' weight. None if there are no clusters, or if they are unknown.
    cluster_overlap: Array | None = None
    effective_df: float = np.inf  # `df` times Kish's effective share of the units, for summaries


@dataclass(frozen=True, eq=False, kw_only=True)
class TableEstimate:
    """One group's table of the reference's result (0, 1) by the level of the index tests.

    A count is Kish's effective number of rows, (sum of w)^2 / (sum of w^2), where the weight w is
    the sampling weight times any adjustment for missing results. With equal weights it is the
    number of rows, whatever the clusters. A pattern is what a row shows: the patterns are the
    flattened cells, then each level with no reference result, then each reference result with no
    level.
    """

    shares: Array  # (2, levels): of the population, adjusted for missing results
    counts: Array  # (2, levels): the rows with both results
    # (2, levels): the share of the population that one more complete row in that cell would stand
    # for. Under unequal weights it is that of a row with a large weight (Fay and Feuer 1997).
    row_shares: Array
    unverified: Array  # (levels,): the rows with no reference result
    unindexed: Array  # (2,): the rows with no level
    audited: Array | None = None  # (patterns,): the rows that also have a true label
    case_rates: Array | None = None  # (patterns,): the share of true cases; 0 if none was audited
    design: DesignVariance | None = None  # None where the counts' own likelihood is right
    # The incomplete rows for which no complete row can stand, by pattern: (levels + 2,), the
    # unverified and then the unindexed. They are in no field above. None if there are none.
    unresolved: Array | None = None
    # (levels + 2,): their shares of the whole population. `shares` divides up the remainder.
    unresolved_shares: Array | None = None

    @classmethod
    def from_counts(cls, counts: Array) -> Self:
        """Return the estimate for a simple random sample with counts of shape (2, levels)."""
        counts = np.asarray(counts, dtype=float)
        total = counts.sum()
        return cls(
            shares=counts / total,
            counts=counts,
            row_shares=np.full(counts.shape, 1 / total),
            unverified=np.zeros(counts.shape[1]),
            unindexed=np.zeros(2),
        )


class TableEstimator:
    """The estimator of one table from `records`, whose strata must be in ascending order.

    `units` is None for a simple random sample. Nothing is computed before it is needed.
    """

    def __init__(self, records: Records, units: SamplingUnits | None = None) -> None:
        self.records, self.units = records, units

    def copy_unit_caches(self, other: TableEstimator) -> None:
        """Copy the unit summary and jackknife of `other`, which may differ only in levels."""
        for name in vars(other).keys() & {"unit_summary", "_jackknife"}:
            setattr(self, name, getattr(other, name))

    @cached_property
    def adjustment(self) -> MissingResultAdjustment | None:
        """The reweighting for missing results, or None if no result is missing."""
        return MissingResultAdjustment(self.records) if self.records.has_missing else None

    @cached_property
    def audit(self) -> AuditRates | None:
        """The rates of true cases, or None if the records have no true labels."""
        if self.records.truth is None:
            return None
        return AuditRates(self.records, self.records.weights * self._factors)

    @property
    def _factors(self) -> Array | float:
        """Each record's weight factor for missing results; 1 if no result is missing."""
        return self.adjustment.factors if self.adjustment else 1.0

    @cached_property
    def totals(self) -> Array:
        """Shape (2, levels): the cells' adjusted weights."""
        weights = self.records.weights
        return self.records.sum_by_cell(weights * self._factors if self.adjustment else weights)

    @cached_property
    def shares(self) -> Array:
        """Shape (2, levels); 0 throughout if no row is complete."""
        return divide_or_zero(self.totals, self.totals.sum())

    @cached_property
    def unit_summary(self) -> UnitSummary:
        """The counts and degrees of freedom of the sampling units."""
        return summarize_units(self.records, self.units)

    def compute_influence(self, gradients: Array) -> Array:
        """Return the derivatives of k functions of the shares in each record's weight.

        `gradients` has the shape (k, cells), and the result (k, records).
        """
        centred = np.zeros((len(gradients), self.shares.size + 1))
        centred[:, :-1] = gradients - (gradients @ self.shares.ravel())[:, None]
        by_cell = divide_or_zero(centred, self.totals.sum())
        values = by_cell.take(self.records.patterns, axis=1, mode="clip")  # 0 if incomplete
        return self.adjustment.backpropagate(values) if self.adjustment else values

    @cached_property
    def covariances(self) -> tuple[Array, Array]:
        """The linearised and the jackknife covariance of the parameters of `DesignVariance`."""
        influence, row_classes, jacobian = self._compute_ratio_influence()
        units = self.units
        if units and units.clusters:
            deviations = self._compute_deviations(influence)
            matrices = [compute_gram_matrix(deviations)]
            for row, row_class in zip(deviations, row_classes, strict=True):
                row *= self._jackknife.inflation[row_class]
            matrices.append(compute_gram_matrix(deviations))
        else:
            matrices = [compute_row_covariance(influence, self.records, units)] * 2
        linearised, jackknife = (symmetrize(jacobian @ matrix @ jacobian.T) for matrix in matrices)
        if not (units and (external := units.external)):
            return linearised, jackknife
        by_set = jacobian @ influence[:, external.record_indices]
        covariance = symmetrize(by_set @ external.covariance @ by_set.T)
        if not units.clusters:
            return covariance, covariance
        if external.is_replicated:  # replicates of the shares hold the inflation of their total
            deviations = jacobian @ self._compute_deviations(influence)
            linearised = compute_gram_matrix(deviations * self._jackknife.inflation[-1])
        return covariance, symmetrize(transfer_inflation(covariance, linearised, jackknife))

    def compute_variances(self, gradients: Array) -> Array:
        """Return the jackknife variances of k functions, from `gradients` of shape (k, cells)."""
        units, variances = self.units, []
        for gradient in gradients:
            if not (units and units.clusters):
                influence = self.compute_influence(gradient[None])
                variances.append(compute_row_covariance(influence, self.records, units).item())
            else:
                variances.append((self.compute_jackknife_deviations(gradient) ** 2).sum())
        return np.maximum(variances, 0.0)

    def compute_jackknife_deviations(self, gradient: Array) -> Array:
        """Return one function's deviations, as in `ClusterJackknife`, from its `gradient`."""
        # The gradient's parts along P(level | r = 0), P(level | r = 1) and P(r).
        by_cell = gradient.reshape(2, -1)
        means = divide_or_zero((by_cell * self.shares).sum(1), self.shares.sum(1))[:, None]
        parts = np.zeros((3, *by_cell.shape))
        parts[[0, 1], [0, 1]], parts[2] = by_cell - means, means
        deviations = self._compute_deviations(self.compute_influence(parts.reshape(3, -1)))
        deviations *= self._jackknife.inflation[[0, 1, -1]]
        return np.asarray(deviations.sum(0))

    @cached_property
    def estimate(self) -> TableEstimate:
        """The shares, effective counts and design variance."""
        records, cell_count = self.records, self.shares.size
        is_resolved = ~self.adjustment.is_unresolved if self.adjustment else True
        if self._has_exact_likelihood:
            counts = records.sum_by_pattern(records.counts * is_resolved)
        else:
            factors = np.where(records.is_complete, self._factors, is_resolved)
            counts = self._count_effective_rows(factors)
        unresolved = unresolved_shares = None
        if self.adjustment and (is_unresolved := self.adjustment.is_unresolved).any():
            unresolved = self._count_effective_rows(is_unresolved)[cell_count:]
            weights = records.sum_by_pattern(records.weights * is_unresolved)[cell_count:]
            unresolved_shares = weights / (self.totals.sum() + weights.sum())
        audited = case_rates = None
        if records.truth is not None and self._has_exact_likelihood:
            audited = records.sum_by_pattern(records.counts * (records.truth >= 0))
            cases = records.sum_by_pattern(records.counts * (records.truth == 1))
            case_rates = divide_or_zero(cases, audited)
        elif audit := self.audit:
            audited, case_rates = self._count_effective_rows(audit.factors), audit.rates
        cell_counts = counts[:cell_count].reshape(2, -1)
        return TableEstimate(
            shares=self.shares,
            counts=cell_counts,
            row_shares=self._compute_row_shares(cell_counts),
            unverified=counts[cell_count:-2],
            unindexed=counts[-2:],
            audited=audited,
            case_rates=case_rates,
            design=None if self._has_exact_likelihood else self._build_design_variance(),
            unresolved=unresolved,
            unresolved_shares=unresolved_shares,
        )

    def estimate_splits(self, cuts: Array) -> list[TableEstimate | None]:
        """Return the `estimate` of the 2 x 2 table below and from each level in `cuts`.

        If all rows have a level, no row's weight factor depends on the cut. So the cells and their
        errors are sums of this table's. An entry is None if the rows do not, or if the cut changes
        the likelihood's form or `_compute_size_biased_weights`.
        """
        records, weights = self.records, self._compute_size_biased_weights()
        has_level_weights = np.shape(weights) == (1, records.level_count)
        is_additive = not (has_level_weights or records.counts @ (records.levels == MISSING))
        if not (is_additive and (design := self.estimate.design)) or callable(design.covariance):
            return [None] * len(cuts)
        is_positive = np.arange(records.level_count) >= cuts[:, None]
        members = np.stack([~is_positive, is_positive], axis=1) * 1.0
        factors = np.where(records.is_complete, self._factors, 1)
        terms = (records.get_weight_sums(min(k, 2)) * factors**k for k in (1, 2, 3))
        sums = np.array(list(map(records.sum_by_pattern, terms)))
        # Each has the shape (cuts, 3, 2): for r = 0, for r = 1, and for the unverified rows.
        totals, squares, cubes = sums[:, :-2].reshape(3, 1, 3, -1) @ members.mT
        counts, total = divide_or_zero(totals**2, squares), self.totals.sum()
        squares, cubes = squares[:, :2].sum(1), cubes[:, :2].sum(1)
        row_shares = np.where(squares > 0, divide_or_zero(cubes, squares), 1) / total
        row_shares = row_shares[:, None] * np.broadcast_to(weights, (2, 1))
        is_valid = self._find_inexact_splits(cuts)
        strata = records.get_codes(records.strata)
        has_rows = records.is_complete & (records.counts > 0)
        if records.weight_sums and strata[has_rows].any():
            is_valid &= self._find_occupied_sides(strata, has_rows, cuts).all(0).any(0)
        cell_members = np.kron(np.eye(2), members)
        covariances = cell_members @ design.covariance @ cell_members.mT
        return [
            replace(
                self.estimate,
                shares=totals[index, :2] / total,
                counts=counts[index, :2],
                row_shares=row_shares[index],
                unverified=counts[index, 2],
                design=replace(design, covariance=covariances[index]),
            )
            if is_valid[index]
            else None
            for index in range(len(cuts))
        ]

    def _find_inexact_splits(self, cuts: Array) -> Array:
        """Return whether each cut certainly leaves a table without `_has_exact_likelihood`."""
        records = self.records
        if self.units:
            return np.ones(len(cuts), bool)
        classes = records.get_codes(records.classes)
        has_class = (records.counts > 0) & (classes >= 0) & (records.levels >= 0)
        # A class that has unverified rows must be on both sides of the cut, or share its side.
        adjusted = np.unique(classes[has_class & (records.reference == MISSING)])
        is_occupied = self._find_occupied_sides(classes, has_class, cuts)
        is_shared = is_occupied & (is_occupied.sum(1, keepdims=True) > 1)
        return np.asarray((is_occupied.all(0) | is_shared.any(0))[adjusted].any(0))

    def _find_occupied_sides(self, codes: Array, mask: Array, cuts: Array) -> Array:
        """Return whether a code has records of `mask` on each side of a cut: (2, codes, cuts)."""
        ends = np.full((2, codes.max() + 1), self.records.level_count)
        for end, sign in zip(ends, (1, -1), strict=True):
            np.minimum.at(end, codes[mask], sign * self.records.levels[mask].astype(np.intp))
        return np.array([ends[0, :, None] < cuts, cuts <= -ends[1, :, None]])

    @cached_property
    def _has_exact_likelihood(self) -> bool:
        """Whether the estimate maximises the likelihood of the raw counts of the patterns."""
        records = self.records
        if self.units or records.audit_classes is not None or not self.totals.any():
            return not self.totals.any()
        if not self.adjustment and records.truth is None:
            return True
        has_rows = (records.counts > 0) & (records.patterns < records.pattern_count)
        verified_by = records.get_codes(records.verified_by)
        if records.level_count > MAX_PATTERN_LEVELS or np.ptp(verified_by[has_rows]):
            return False
        classes = records.get_codes(records.classes)
        has_class = (records.counts > 0) & (classes >= 0)
        is_unverified = has_class & (records.reference == MISSING)
        if not is_unverified.any():
            return True
        if records.levels[has_class].min() < 0:
            return False
        # The classes that have unverified rows must coincide with levels.
        pairs, *pair_codes = encode_pairs(classes[has_class], records.levels[has_class])
        adjusted = pairs[is_unverified[has_class]]
        return all(np.bincount(codes)[codes[adjusted]].max() == 1 for codes in pair_codes)

    def _count_effective_rows(self, factors: Array) -> Array:
        """Return Kish's effective rows by pattern: sum(w)^2 / sum(w^2), w = weight * `factors`."""
        records = self.records
        return divide_or_zero(
            records.sum_by_pattern(records.weights * factors) ** 2,
            records.sum_by_pattern(records.get_weight_sums(2) * factors**2),
        )

    def _compute_row_shares(self, counts: Array) -> Array:
        """Return the population share that one more row in each cell would have, as (2, levels).

        It is the product of the size-biased means, sum(x^3) / sum(x^2), of the sampling weight and
        of the adjustment factor, over the total weight. The factor is that of the cell's level,
        times the expansion of its reference class for missing index results. `counts` has each
        cell's effective rows.
        """
        records, total = self.records, self.totals.sum()
        weights = np.broadcast_to(self._compute_size_biased_weights(), counts.shape)
        if self.adjustment:
            by_reference = np.array([records.reference == result for result in (0, 1)])
            expansion = 1 + divide_or_zero(
                by_reference @ (records.weights * (records.levels == MISSING)),
                by_reference @ (records.weights * records.is_complete),
            )
            factors = self.adjustment.factors / expansion[records.reference.clip(0)]
            squares = records.get_weight_sums(2) * factors**2
            cubes, squares = (records.sum_by_cell(squares * scale).sum(0) for scale in (factors, 1))
            by_level = np.where(squares > 0, divide_or_zero(cubes, squares), 1)
            weights = weights * expansion[:, None] * by_level
            if self._has_exact_likelihood:
                weights = np.where(counts > 0, divide_or_zero(self.totals, counts), weights)
        return divide_or_zero(weights, total)

    def _compute_size_biased_weights(self) -> Array | float:
        """Return sum(w^3) / sum(w^2) over the rows that could have fallen in each cell.

        They are the rows with the cell's reference result, if that determines a row's weight or
        stratum; or else those at its level, if that does; or else all rows. The result broadcasts
        to the shape (2, levels).
        """
        records = self.records
        if not records.weight_sums:
            return 1.0
        sums = np.array([records.sum_by_cell(x) for x in (records.counts, *records.weight_sums)])
        overall = divide_or_zero(sums[3].sum(), sums[2].sum())
        has_rows = records.is_complete & (records.counts > 0)
        strata = records.get_codes(records.strata)[has_rows]
        for axis, codes in (2, records.reference), (1, records.levels):
            counts, weights, squares, cubes = sums.sum(axis, keepdims=True)
            is_determined = (squares * counts <= weights**2 * (1 + SAFETY_MARGIN)).all()
            if not is_determined and strata.any():
                is_determined = np.diff(encode_pairs(strata, codes[has_rows])[1]).all()
            if is_determined:
                return np.where(squares > 0, divide_or_zero(cubes, squares), overall)
        return overall

    def _build_design_variance(self) -> DesignVariance:
        """Return the jackknife covariance, with the degrees of freedom and cluster overlap."""
        summary, is_dense = self.unit_summary, self.shares.size <= MAX_DENSE_CELLS
        return DesignVariance(
            covariance=self.covariances[1] if is_dense else self.compute_variances,
            df=summary.design_df,
            cluster_count=summary.unit_count if summary.is_clustered else None,
            cluster_overlap=self._jackknife.overlap[:-1, :-1] if summary.is_clustered else None,
            effective_df=summary.effective_df,
        )

    def _compute_ratio_influence(self) -> tuple[Array, Array, Array]:
        """Return the influence values of the ratios P(level | r), P(r = 1) and any rates of cases.

        They have the shape (ratios, records). Also return the row class of each ratio's denominator
        in `_jackknife`, and the Jacobian of the `DesignVariance` parameters in the ratios. The most
        frequent level of each r is omitted, and P(level | r) is scaled by P(r).
        """
        level_count, cells = self.records.level_count, np.arange(self.shares.size)
        conditional = divide_or_zero(self.shares, self.shares.sum(1, keepdims=True)).ravel()
        reference = cells // level_count
        modes = (self.shares.argmax(1) + np.array([0, level_count]))[reference]
        free = cells[cells != modes]
        is_same_reference = reference[free, None] == reference
        gradients = (free[:, None] == cells) - conditional[free, None] * is_same_reference
        influence = self.compute_influence(np.vstack([gradients, reference]))
        jacobian = np.column_stack(
            [1.0 * (cells[:, None] == free) - (cells[:, None] == modes[free]), conditional]
        )
        jacobian[:level_count, -1] *= -1
        row_classes = np.append(reference[free], -1)
        if not self.audit:
            return influence, row_classes, jacobian
        direct, indirect = self.audit.compute_derivatives()
        direct += self.adjustment.backpropagate(indirect) if self.adjustment else indirect
        extended = np.eye(len(cells) + len(direct), len(influence) + len(direct), -1)
        extended[: len(cells), : len(influence)] = jacobian
        row_classes = np.append(row_classes, FIRST_AUDITED_ROWS + np.arange(len(direct)))
        return np.vstack([influence, direct]), row_classes, extended

    @cached_property
    def _jackknife(self) -> ClusterJackknife:
        """The cluster jackknife for the row classes of `DesignVariance`, then all complete rows."""
        assert self.units and self.units.clusters
        records = self.records
        complete = records.is_complete * self._factors
        rows = [complete * (records.reference == result) for result in (0, 1)]
        rows.append((records.reference == MISSING) & (records.levels >= 0))
        if self.audit:
            factors = self.audit.factors
            rows += [factors * (records.patterns == p) for p in range(records.pattern_count)]
        values = np.array([*rows, complete])
        totals = (values @ records.weights)[:, None]
        shares = self.units.clusters.sum_by_cluster(divide_or_zero(values, totals))
        return ClusterJackknife(self.units.clusters.strata, self.units.stratum_sizes, shares)

    def _compute_deviations(self, influence: Array) -> Array:
        """Return the scaled deviations of the cluster totals of `influence` from stratum means.

        The shape goes from (k, records) to (k, clusters + strata), as in `ClusterJackknife`.
        """
        assert self.units and self.units.clusters
        return self._jackknife.compute_deviations(self.units.clusters.sum_by_cluster(influence))
