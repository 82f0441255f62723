"""The design-based covariance between the tables of two groups (domains) of one sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.estimate import TableEstimator
from dilstat.sampling.records import sum_by_code
from dilstat.sampling.variance import compute_row_covariance


@dataclass(frozen=True, eq=False)
class UnitScores:
    """One group's totals z of the influence values of its shares, by cluster and by stratum.

    The covariance of `sampling.variance` between groups a and b is the sum over strata of
    n / (n - 1) * (sum over clusters of z_a z_b' - Z_a Z_b' / n), where Z is the stratum's total.
    `scores` includes the square roots of those factors.
    """

    unit_ids: Array  # (units,): a cluster's index in the whole sample, or -1 - a stratum's index
    scores: Array  # (units * cells,), flattened so that it is stored packed
    row_covariance: Array | None  # (cells, cells) of the group's own shares; None with clusters

    @classmethod
    def from_estimator(
        cls, estimator: TableEstimator, cluster_ids: Array | None, cell_order: Array
    ) -> Self:
        """Return the scores of the shares at `cell_order`. `cluster_ids` is None if unclustered."""
        records, units = estimator.records, estimator.units
        assert units
        influence = estimator.compute_influence(np.eye(len(cell_order))[cell_order])
        sizes, strata = units.stratum_sizes, records.get_codes(records.strata)
        df, used = np.maximum(sizes - 1, 1), np.unique(strata)
        totals = sum_by_code(strata, influence * records.weights, len(sizes))
        scores = (totals * np.sqrt((sizes > 1) / df))[:, used]
        if cluster_ids is None or not (clusters := units.clusters):
            return cls(
                -1 - used, scores.T.ravel(), compute_row_covariance(influence, records, units)
            )
        by_cluster = clusters.sum_by_cluster(influence) * np.sqrt(sizes / df)[clusters.strata]
        return cls(
            np.append(-1 - used, cluster_ids), np.hstack([scores, by_cluster]).T.ravel(), None
        )

    def compute_covariance(self, other: UnitScores) -> Array:
        """Return the linearised covariance of its shares (rows) with those of `other` (columns)."""
        if other is self and self.row_covariance is not None:
            return self.row_covariance
        ids, own_rows, other_rows = np.intersect1d(self.unit_ids, other.unit_ids, True, True)
        first = self.scores.reshape(len(self.unit_ids), -1)[own_rows]
        second = other.scores.reshape(len(other.unit_ids), -1)[other_rows]
        return np.asarray((first.T * np.where(ids < 0, -1, 1)) @ second)
