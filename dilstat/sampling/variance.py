"""The design-based covariance of linearised statistics.

A sampling unit's score z is the total of its rows' weights times their influence values. With n_h
units in stratum h of the whole sample, the linearised covariance is

    sum over h of  n_h / (n_h - 1) * sum over its units of (z - mean_h)(z - mean_h)'.

A unit with no row in the table counts too, with z = 0. The only unit of a stratum is centred at the
grand mean, 0, which is conservative.
"""

from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN, SUM_TOLERANCE
from dilstat.sampling.records import Records, SamplingUnits, sum_by_code


class UnitSummary(NamedTuple):
    """The sampling units that hold a table's rows: clusters, or else rows."""

    unit_count: int
    effective_unit_count: float  # Kish's: (sum of unit weights)^2 / sum of their squares
    stratum_count: int
    design_df: float  # units minus strata; infinite for a simple random sample
    is_clustered: bool
    is_external: bool = False  # whether survey software estimated the shares, as in `SurveyDesign`

    @property
    def effective_df(self) -> float:
        """The design degrees of freedom times Kish's effective share of the units."""
        return self.design_df * self.effective_unit_count / self.unit_count


def summarize_units(records: Records, units: SamplingUnits | None) -> UnitSummary:
    """Return the summary of the units that hold rows with a pattern. There must be some."""
    mask = records.patterns < records.pattern_count
    if units and units.clusters:
        weights = units.clusters.sum_by_cluster(1.0 * mask[None])[0]
        total, squares = weights.sum(), weights @ weights
        # A total that was updated by subtraction may be a rounding error above 0.
        strata, counts = units.clusters.strata, weights > SUM_TOLERANCE * total
    else:
        total, squares = records.weights @ mask, records.get_weight_sums(2) @ mask
        strata, counts = records.get_codes(records.strata), records.counts * mask
    if units:
        starts = _find_stratum_starts(strata)
        unit_counts = np.add.reduceat(counts, starts, dtype=float)
        # A stratum's mean costs a degree of freedom only if the table has rows in all its units.
        design_df = np.minimum(unit_counts, units.stratum_sizes[strata[starts]] - 1).sum()
        design_df = min(design_df, units.external.df) if units.external else design_df
    else:
        unit_counts, design_df = counts.sum(), np.inf
    return UnitSummary(
        unit_count=int(np.sum(unit_counts)),
        effective_unit_count=float(total**2 / squares),
        stratum_count=int(np.count_nonzero(unit_counts)),
        design_df=float(design_df),
        is_clustered=bool(units and units.clusters),
    )


def compute_row_covariance(
    influence: Array, records: Records, units: SamplingUnits | None
) -> Array:
    """Return the linearised covariance, of shape (k, k), where each row is a unit.

    `influence` has the shape (k, records). `units` is None for a simple random sample, which takes
    no factor n / (n - 1).
    """
    squares = records.get_weight_sums(2)
    if units is None:
        return np.asarray((influence * squares) @ influence.T)
    strata, sizes = records.get_codes(records.strata), units.stratum_sizes
    df = np.maximum(sizes - 1, 1)
    sums = sum_by_code(strata, influence * records.weights, len(sizes))
    products = (influence * (squares * (sizes / df)[strata])) @ influence.T
    return np.asarray(products - (sums * (sizes > 1) / df) @ sums.T)


class ClusterJackknife:
    """The deviations of cluster totals from their stratum's mean.

    Deviations have a column for each cluster, and then one for each stratum, which stands for its
    clusters that hold no row. They are scaled so that their Gram matrix is the covariance.

    `shares` has the shape (row classes, clusters): each cluster's share h of a ratio's denominator.
    The stratified jackknife deletes a cluster and scales the rest of its stratum by n / (n - 1). So
    the ratio's delete-one deviation is its linearised one times `inflation`, which is
    1 / (1 - n / (n - 1) * (h - mean h)), or 1 where nothing would remain. `overlap` is the Gram
    matrix of `shares`.
    """

    def __init__(self, strata: Array, stratum_sizes: Array, shares: Array) -> None:
        self._starts = _find_stratum_starts(strata)
        self._cluster_counts = np.diff(self._starts, append=len(strata))
        sizes = stratum_sizes[strata[self._starts]]
        self._mean_factors = (sizes > 1) / sizes
        factors = sizes / np.maximum(sizes - 1, 1)
        self.overlap = compute_gram_matrix(shares)
        self._scales = self._expand_to_columns(
            np.sqrt(factors), np.sqrt(factors * (sizes - self._cluster_counts).clip(0))
        )
        remaining = 1 - self._subtract_stratum_means(shares) * self._expand_to_columns(
            factors, factors
        )
        self.inflation = 1 / np.where(remaining < SAFETY_MARGIN, 1, remaining)

    def compute_deviations(self, scores: Array) -> Array:
        """Return the linearised deviations, from `scores` of shape (k, clusters)."""
        deviations = self._subtract_stratum_means(scores)
        deviations *= self._scales
        return deviations

    def _subtract_stratum_means(self, totals: Array) -> Array:
        """Centre `totals` within strata: from shape (k, clusters) to (k, clusters + strata)."""
        means = np.add.reduceat(totals, self._starts, axis=1) * self._mean_factors
        centred = np.empty((len(totals), len(self._scales)))
        by_cluster = means if means.shape[1] == 1 else means.repeat(self._cluster_counts, axis=1)
        np.subtract(totals, by_cluster, out=centred[:, : totals.shape[1]])
        centred[:, totals.shape[1] :] = -means
        return centred

    def _expand_to_columns(self, for_clusters: Array, for_strata: Array) -> Array:
        """Return one value per column of the deviations, from two arrays of shape (strata,).

        A cluster's column takes its stratum's entry of `for_clusters`, and a stratum's own column
        takes its entry of `for_strata`.
        """
        return np.concatenate([for_clusters.repeat(self._cluster_counts), for_strata])


def compute_gram_matrix(rows: Array) -> Array:
    """Return `rows @ rows.T`. For a few long rows, dot products are several times faster."""
    return np.asarray(np.vecdot(rows[:, None], rows))


def transfer_inflation(covariance: Array, source: Array, target: Array) -> Array:
    """Return A `covariance` A', where A maps the covariance `source` to `target`.

    A is sqrt(target) / sqrt(source) on the range of `source`, and the identity on its null space.
    So a multiple of `source` becomes the same multiple of `target`.
    """
    values, vectors = np.linalg.eigh(source)
    in_range = values > SAFETY_MARGIN * values[-1]
    basis, null_basis = vectors[:, in_range], vectors[:, ~in_range]
    target_values, target_vectors = np.linalg.eigh(target)
    root = (target_vectors * np.sqrt(target_values.clip(0))) @ target_vectors.T
    transform = root @ (basis / np.sqrt(values[in_range])) @ basis.T + null_basis @ null_basis.T
    return np.asarray(transform @ covariance @ transform.T)


def symmetrize(covariance: Array) -> Array:
    """Return `covariance` without the asymmetry and the negative variances of rounding errors."""
    covariance = (covariance + covariance.T) / 2
    np.fill_diagonal(covariance, covariance.diagonal().clip(0))
    return np.asarray(covariance)


def _find_stratum_starts(strata: Array) -> Array:
    """Return the index at which each stratum starts in the sorted array `strata`."""
    if strata[0] == strata[-1]:
        return np.zeros(1, np.intp)
    return np.append(0, 1 + np.flatnonzero(strata[1:] != strata[:-1]))
