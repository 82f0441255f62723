"""The input of the table estimator: aggregated rows, and their sampling units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array

MISSING = -1  # a result that is missing and adjusted for
EXCLUDED = -2  # an index result that removes its row from the table, such as an indeterminate one


@dataclass(frozen=True, eq=False, kw_only=True)
class Records:
    """One group's rows, aggregated into records of identical rows. Each array has shape (records,).

    A record may hold no rows. An optional array is None if it would be 0 throughout.
    """

    level_count: int
    levels: Array  # the result of the index tests: an integer from 0, MISSING or EXCLUDED
    reference: Array  # 0, 1 or MISSING
    counts: Array  # of rows
    weight_sums: tuple[Array, Array, Array] | None = None  # of w, w^2 and w^3; None if w = 1
    strata: Array | None = None
    verified_by: Array | None = None  # the level of the `verified_by` columns
    # The verification class; MISSING for rows without any index result.
    classes: Array | None = None
    truth: Array | None = None  # in an audit: 0, 1, or negative if not audited
    audit_classes: Array | None = None  # further sets of records that were audited at one rate

    @property
    def weights(self) -> Array:
        """Each record's total sampling weight."""
        return self.get_weight_sums(1)

    def get_weight_sums(self, power: int) -> Array:
        """Return each record's sum of w^power, for `power` from 1 to 3."""
        return self.weight_sums[power - 1] if self.weight_sums else self.counts

    @cached_property
    def is_complete(self) -> Array:
        """Whether each record has both an index result and a reference result."""
        return np.asarray((self.levels >= 0) & (self.reference >= 0))

    @cached_property
    def has_missing(self) -> bool:
        """Whether any row has a MISSING index or reference result."""
        if min(self.levels.min(initial=0), self.reference.min(initial=0)) >= 0:
            return False
        return bool(self.counts @ ((self.levels == MISSING) | (self.reference == MISSING)))

    @property
    def pattern_count(self) -> int:
        return 3 * self.level_count + 2

    @cached_property
    def patterns(self) -> Array:
        """Each record's pattern, as in `TableEstimate`; `pattern_count` if it has none."""
        levels, reference = self.levels, self.reference.astype(np.intp)
        patterns = reference * self.level_count + levels
        if not self.is_complete.all():
            patterns[(reference == MISSING) & (levels >= 0)] += 3 * self.level_count
            patterns[levels < 0] = self.pattern_count
            is_unindexed = (levels == MISSING) & (reference >= 0)
            patterns[is_unindexed] = 3 * self.level_count + reference[is_unindexed]
        return np.asarray(patterns)

    def sum_by_pattern(self, values: Array) -> Array:
        """Return the totals of `values`, with shape (patterns,)."""
        totals = np.bincount(self.patterns, values, self.pattern_count + 1)
        return totals[:-1].astype(float, copy=False)

    def sum_by_cell(self, values: Array) -> Array:
        """Return the totals of `values` over the complete records, with shape (2, levels)."""
        cell_count = 2 * self.level_count
        totals = np.bincount(self.patterns, values, cell_count)[:cell_count]
        return totals.astype(float, copy=False).reshape(2, -1)

    def get_codes(self, codes: Array | None) -> Array:
        """Return `codes`, which is an optional field of this object, or zeros if it is None."""
        return np.zeros(len(self.counts), np.intp) if codes is None else codes

    @cached_property
    def subpopulations(self) -> tuple[Array, Array]:
        """Each record's subpopulation index, and each subpopulation's `verified_by` code.

        A subpopulation is a distinct pair of a `verified_by` code and a stratum.
        """
        indices, covariate_codes, _ = encode_pairs(
            self.get_codes(self.verified_by), self.get_codes(self.strata)
        )
        return indices, covariate_codes


class SparseClusters(NamedTuple):
    """The clusters of records that each lie within one cluster."""

    indices: Array  # (records,): each record's cluster
    weights: Array  # (records,)
    strata: Array  # (clusters,), in ascending order

    def sum_by_cluster(self, values: Array) -> Array:
        """Return the weighted totals of `values`: from shape (k, records) to (k, clusters)."""
        return np.array(
            [np.bincount(self.indices, row * self.weights, len(self.strata)) for row in values]
        )


class DenseClusters(NamedTuple):
    """The clusters of records that form a flattened grid of shape (record groups, patterns).

    A block is a cluster's rows in one record group. Blocks are in order of cluster.
    """

    weights: Array  # (leading patterns, blocks): the other patterns have no rows
    groups: Array  # (blocks,): each block's record group
    group_count: int
    starts: Array  # (clusters,): each cluster's first block
    strata: Array  # (clusters,), in ascending order

    def sum_by_cluster(self, values: Array) -> Array:
        """Return the weighted totals of `values`: from shape (k, records) to (k, clusters)."""
        grid = values.reshape(len(values), self.group_count, -1)[..., : len(self.weights)]
        if (grid == grid[:, :1]).all():
            totals = grid[:, 0] @ self.weights
        else:
            totals = np.einsum("pb,kbp->kb", self.weights, grid[:, self.groups])
        if len(self.starts) < totals.shape[1]:
            totals = np.add.reduceat(totals, self.starts, axis=1)
        return np.asarray(totals)


class ExternalVariance(NamedTuple):
    """The covariance that survey software estimated for the total weights of sets of rows."""

    record_indices: Array  # (sets,): the record that holds each set
    covariance: Array  # (sets, sets)
    df: float
    is_replicated: bool  # whether it is from replicate weights, and not from linearisation


class SamplingUnits(NamedTuple):
    """The survey design of the records."""

    # (strata,): the units of the whole sample, of which the records may be a domain.
    stratum_sizes: Array
    clusters: SparseClusters | DenseClusters | None = None  # None if each row is a unit
    external: ExternalVariance | None = None


def encode_pairs(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """Factorize the pairs (first[i], second[i]) of nonnegative integer codes.

    Return each entry's index among the sorted distinct pairs, then the `first` code and the
    `second` code of each distinct pair.
    """
    width = int(second.max(initial=0)) + 1
    keys = first.astype(np.intp) * width + second
    if keys.max(initial=0) > 4 * len(keys):  # too sparse for a counting sort
        distinct, indices = np.unique(keys, return_inverse=True)
    else:
        is_present = np.bincount(keys) > 0
        distinct, indices = np.flatnonzero(is_present), (is_present.cumsum() - 1)[keys]
    return indices, *np.divmod(distinct, width)


def sum_by_code(codes: Array, values: Array, min_length: int = 0) -> Array:
    """Return the totals of `values` by `codes`: from shape (k, entries) to (k, codes)."""
    return np.array([np.bincount(codes, row, min_length) for row in values], float)


def divide_or_zero(numerator: Array | float, denominator: Array) -> Array:
    """Return the quotient where `denominator` is positive, and 0 elsewhere."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
