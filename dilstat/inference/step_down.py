"""The step-down adjustment of Romano and Wolf (2005), for all pairs of several estimates.

The pairs are tested from the largest statistic to the smallest. Each is compared with the simulated
maximum over itself and all later pairs, which allows for their correlation. With few clusters the
simulation is a wild bootstrap that flips the signs of the clusters' scores under the null
hypothesis. Otherwise it draws from the estimates' normal distribution.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from dilstat.inference.multiplicity import adjust_holm
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import to_student_quantile, to_z_score
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.sampling.records import divide_or_zero

MAX_BOOTSTRAP_CLUSTERS = 200  # with more, the normal distribution is as accurate
_DRAW_COUNT, _SEED = 9999, 0


class JointErrors(NamedTuple):
    """The sampling errors of several estimates, as sums of independent terms."""

    terms: Array  # (estimates, terms), whose Gram matrix is the estimates' covariance
    cluster_shares: Array | None = None  # (terms,): of the rows, if each term is one cluster's

    @classmethod
    def from_covariance(cls, covariance: Array) -> Self:
        """Return normal errors with this `covariance`, of shape (estimates, estimates)."""
        values, vectors = np.linalg.eigh(covariance)
        return cls((vectors * np.sqrt(values.clip(0))) @ vectors.T)

    @classmethod
    def from_clusters(cls, deviations: Array, shares: Array) -> Self:
        """Return the errors of an unstratified sample of clusters, which have these `shares`.

        `deviations`, of shape (estimates, clusters), has their centred and scaled scores.
        """
        if len(shares) > MAX_BOOTSTRAP_CLUSTERS:
            return cls.from_covariance(deviations @ deviations.T)
        return cls(deviations, shares)


def reject_step_down(pvalues: Array, alpha: float, adjust: Callable[[], Array]) -> Array:
    """Return whether each p-value from `adjust`, a call of `adjust_step_down`, is at most `alpha`.

    It is not called if Holm's method makes the same decisions as the unadjusted `pvalues`.
    """
    is_rejected = adjust_holm(pvalues) <= alpha
    return is_rejected if (is_rejected == (pvalues <= alpha)).all() else adjust() <= alpha


def adjust_step_down(
    pvalues: Array,
    is_above: Array,
    pairs: Array,
    errors: JointErrors | None,
    df: Numbers = np.inf,
    differences: Array | None = None,
) -> Array:
    """Return the adjusted two-sided `pvalues`, which lie between their own values and Holm's.

    Row i of `pairs`, shape (pairs, 2), has the indices in `errors` of the two estimates whose
    difference pvalues[i] tests. `is_above` is that difference's direction, and `df` has the degrees
    of freedom of the Student distribution behind its p-value. A NaN p-value is not a test. If
    `errors` is None, the result is Holm's. The draws are seeded, so it is deterministic.

    The statistics are recovered from the p-values. For point estimates, pass their `differences`:
    the wild bootstrap then uses the t statistics.
    """
    adjusted, tested = adjust_holm(pvalues), np.flatnonzero(~np.isnan(pvalues))
    if errors is None or len(tested) < 2:
        return adjusted
    (terms, shares), (first, second) = errors, pairs[tested].T
    rng, shape = np.random.default_rng(_SEED), (terms.shape[1], _DRAW_COUNT)
    statistics = to_z_score(pvalues / 2)
    multipliers: Array
    if shares is None:
        multipliers, shares = rng.standard_normal(shape), np.zeros(shape[0])
    else:
        multipliers = rng.choice([-1.0, 1.0], shape)
        statistics = to_student_quantile(statistics, df + np.zeros(len(pvalues)))
    statistics = np.where(is_above, statistics, -statistics)[tested]

    # Under the null hypothesis a pair's scores are its standardised terms plus statistic * shares.
    covariance, overlap = terms @ terms.T, terms @ shares
    variances = covariance[first, first] + covariance[second, second]
    variances -= 2 * covariance[first, second] + FLOAT32_TOLERANCE**2 * variances
    scales = divide_or_zero(1.0, np.sqrt(variances.clip(0)))
    if differences is not None and errors.cluster_shares is not None:
        statistics = differences[tested] * scales
    cross_products = statistics * scales * (overlap[first] - overlap[second])
    norms = np.sqrt(1 + 2 * cross_products + statistics**2 * (shares @ shares))
    scales, shifts = scales / norms, statistics / norms
    draws, shift_draws = terms @ multipliers, shares @ multipliers

    # From the smallest statistic up, `maxima` has each draw's maximum over the pairs so far.
    order, maxima = abs(shifts).argsort(kind="stable"), np.zeros(_DRAW_COUNT)
    counts, values = np.full(len(tested), _DRAW_COUNT), np.empty(_DRAW_COUNT)
    for index, pair in enumerate(order.tolist()):
        np.subtract(draws[first[pair]], draws[second[pair]], out=values)
        values *= scales[pair]
        if errors.cluster_shares is not None:
            values += shifts[pair] * shift_draws
        np.maximum(maxima, np.abs(values, out=values), out=maxima)
        if shifts[pair]:
            counts[index] = np.count_nonzero(maxima >= abs(shifts[pair]) * (1 - FLOAT32_TOLERANCE))
    tails = (1 + np.maximum.accumulate(counts[::-1])[::-1]) / (1 + _DRAW_COUNT)
    rows = tested[order]
    adjusted[rows] = tails.clip(pvalues[rows], adjusted[rows])
    return adjusted
