"""Tails, quantiles and quadrature rules of the normal, Student's t and binomial distributions.

Binomial counts may be fractional, as effective counts are.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array, Numbers, select_max, select_min
from dilstat.numerics.tolerances import TINY

MIN_PVALUE = 1e-300
MAX_BELOW_ONE = np.nextafter(1, 0)
TRUNCATED_TAIL = 1e-6  # the most probability that a `BinomialGrid` omits on each side
_MIN_ALPHA = 1e-200
_MAX_TAIL = 0.999
_QUANTILE_TOLERANCE = 1e-6  # relative error in the tail probability of a beta quantile
_MAX_HALF_DEVIANCE = 1e18
_LOG_POISSON_SCALE = 16
POISSON_SCALE = math.exp(_LOG_POISSON_SCALE)
_MIN_STIRLING_COUNT = 10**7
_GOLDEN_FRACTION = (5**0.5 - 1) / 2


def to_z_score(tail: Numbers) -> Array:
    """Return z with P(Z > z) = `tail`, after clipping `tail` so that z is finite."""
    from scipy.special import ndtri

    return np.asarray(-ndtri(np.minimum(np.maximum(tail, MIN_PVALUE), _MAX_TAIL)))


def compute_normal_tail(z: Numbers) -> Array:
    """Return P(Z > z) for a standard normal Z."""
    from scipy.special import ndtr

    return np.asarray(ndtr(-z))


def compute_student_tail(t: Numbers, df: float) -> Array:
    """Return P(T > t) for Student's T, and at least MIN_PVALUE. `df` may be infinite."""
    from scipy.special import stdtr

    tail = compute_normal_tail(t) if df == np.inf else stdtr(df, -t)
    return np.asarray(np.maximum(tail, MIN_PVALUE))


def to_student_quantile(z: Numbers, df: Array) -> Array:
    """Return t with P(T > t) = P(Z > z), which is `z` where `df` is infinite."""
    from scipy.special import ndtr, stdtrit

    is_finite = np.isfinite(df)
    tail = np.maximum(ndtr(-z), MIN_PVALUE**0.25)
    return np.asarray(np.where(is_finite, -stdtrit(np.where(is_finite, df, 1), tail), z))


def to_normal_alpha(alpha: Numbers, df: Array) -> Array:
    """Return the two-sided normal level with the same critical value as Student's at `alpha`.

    That is 2 Phi(t(alpha / 2, df)), in the shape of `df`, or `alpha` where `df` is infinite.
    """
    from scipy.special import ndtr, stdtrit

    is_finite, levels = np.isfinite(df), np.full(len(df), alpha, dtype=float)
    if is_finite.any():
        quantiles = stdtrit(df[is_finite], levels[is_finite] / 2)
        levels[is_finite] = np.maximum(2 * ndtr(quantiles), _MIN_ALPHA)
    return levels


def to_student_pvalue(pvalue: Array, df: Array) -> Array:
    """Return Student's p-value for the statistic whose two-sided normal p-value is `pvalue`.

    This is the inverse of `to_normal_alpha`.
    """
    from scipy.special import ndtri, stdtr

    if not (is_finite := np.isfinite(df)).any():
        return pvalue
    return np.where(is_finite, 2 * stdtr(df, ndtri(np.clip(pvalue, MIN_PVALUE, 1) / 2)), pvalue)


@cache
def build_sphere_lattice(point_count: int) -> Array:
    """Return a Fibonacci lattice on the unit sphere, in shape (3, `point_count`), read-only.

    Its first coordinate is evenly stratified. With `compute_radial_tail`, it integrates a standard
    normal in three dimensions along rays from the origin.
    """
    index = np.arange(point_count)
    height = 1 - (2 * index + 1) / point_count
    angle = index * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    lattice = np.array([height, radius * np.cos(angle), radius * np.sin(angle)])
    lattice.flags.writeable = False
    return lattice


def build_rotation(angle: float) -> Array:
    """Return the 3 x 3 matrix that rotates by `angle` radians about the first axis."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])


def draw_rotation(rng: np.random.Generator | None) -> Array:
    """Return a uniformly random rotation about the first axis, or the identity without `rng`."""
    return build_rotation(rng.uniform(0, 2 * np.pi) if rng else 0.0)


def compute_radial_tail(radius: Array) -> Array:
    """Return P(|Z| > radius) for a standard normal Z in three dimensions, and a finite radius."""
    from scipy.special import erfc

    scaled = radius * 0.5**0.5
    return np.asarray(erfc(scaled) + 2 / np.pi**0.5 * scaled * np.exp(-scaled * scaled))


def compute_binomial_tail(successes: float, trials: float, probability: float) -> float:
    """Return P(X >= `successes`) for X ~ Binomial(`trials`, `probability`)."""
    from scipy.special import betainc

    return float(betainc(successes, trials - successes + 1, probability)) if successes > 0 else 1.0


@lru_cache(maxsize=64)  # one table is often tested at many values of s
def compute_clopper_pearson(successes: float, trials: float, alpha: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval, with error probability `alpha` / 2 on each side."""
    from scipy.special import betainc, betaincc, betainccinv, betaincinv

    if successes > trials / 2:  # floats resolve a probability near 0, but not one near 1
        lower, upper = compute_clopper_pearson(trials - successes, trials, alpha)
        return 1 - upper, 1 - lower
    failures, tail = trials - successes, alpha / 2
    return (
        _invert_beta(betainc, betaincinv, successes, failures + 1, tail) if successes > 0 else 0.0,
        _invert_beta(betaincc, betainccinv, successes + 1, failures, tail) if failures > 0 else 1.0,
    )


def _invert_beta(
    function: Callable[..., float], inverse: Callable[..., float], a: float, b: float, tail: float
) -> float:
    """Return x with `function(a, b, x) = tail`, for an incomplete beta function or its complement.

    SciPy's `inverse` fails at a = 1,000 for large b, so it is verified, with Brent's method as the
    fallback.
    """
    quantile = float(inverse(a, b, tail))
    if math.isclose(function(a, b, quantile), tail, rel_tol=_QUANTILE_TOLERANCE):
        return quantile
    from scipy.optimize import brentq

    return float(brentq(lambda x: function(a, b, x) - tail, 0, 1, xtol=TINY, maxiter=2000))


def compute_binomial_root(successes: Numbers, failures: Numbers, probability: Numbers) -> Numbers:
    """Return the signed square root of the binomial deviance at `probability`.

    It is positive where `probability` exceeds the observed proportion of successes.
    """
    from scipy.special import kl_div

    trials = successes + failures
    half_deviance = kl_div(successes, trials * probability)
    half_deviance += kl_div(failures, trials * (1 - probability))
    root = np.sqrt(2 * np.clip(half_deviance, 0, _MAX_HALF_DEVIANCE))
    return np.copysign(root, trials * probability - successes)


def tabulate_binomial_roots(
    successes: float, failures: float, dispersion: float, max_root: float
) -> tuple[Array, Array]:
    """Return 257 increasing probabilities, and the signed root of deviance / `dispersion` at each.

    The roots span [-`max_root`, `max_root`] where the unit interval allows. Interpolating between
    the two arrays converts in either direction.
    """
    from scipy.special import rel_entr

    trials = successes + failures
    # The arcsine stabilises the variance, so even steps in it are nearly even in the root.
    centre = np.arcsin(np.sqrt(successes / trials))
    width = 1.1 * max(max_root, 0.1) * np.sqrt(dispersion / trials)
    steps = np.linspace(0, 1, 129)[1:]
    below, above = min(width, centre), min(width, np.pi / 2 - centre)
    angles = np.concatenate([centre - below * steps[::-1], [centre], centre + above * steps])
    probabilities = np.sin(angles) ** 2
    half_deviance = rel_entr(successes, trials * probabilities)
    half_deviance += rel_entr(failures, trials * np.cos(angles) ** 2)
    magnitudes = np.sqrt(2 * half_deviance.clip(0, _MAX_HALF_DEVIANCE) / dispersion)
    return probabilities, np.maximum.accumulate(np.sign(angles - centre) * magnitudes)


class BinomialGrid(NamedTuple):
    """For each of several trial counts, the counts first + stride * range(size)."""

    first: Array
    sizes: Array
    stride: int


def find_binomial_support(trials: Numbers, min_p: float, max_p: float) -> tuple[Numbers, int]:
    """Return the lowest non-negligible count for each of `trials`, and a common range length.

    By Bernstein's inequality, at any probability in [`min_p`, `max_p`] the range omits at most
    TRUNCATED_TAIL on each side.
    """

    def compute_deviation(p: float) -> Numbers:
        """Return Bernstein's bound on the distance of the count from its mean, trials * p."""
        log_tail = -math.log(TRUNCATED_TAIL)
        return log_tail / 3 + (log_tail**2 / 9 + 2 * log_tail * p * (1 - p) * trials) ** 0.5

    lower = select_max(np.ceil(trials * min_p - compute_deviation(min_p)), 0.0)
    upper = select_min(np.floor(trials * max_p + compute_deviation(max_p)), np.ceil(trials))
    return lower, int((upper - lower).max()) + 1


def build_binomial_grid(
    trials: Numbers, min_p: float, max_p: float, max_nodes: int, strided_nodes: int | None = None
) -> BinomialGrid:
    """Return the counts of `find_binomial_support`, for each of `trials`.

    A support of over `max_nodes` counts is subsampled to about `strided_nodes` (by default
    `max_nodes`), from an offset that differs by row so that the errors cancel.
    """
    first, width = find_binomial_support(trials, min_p, max_p)
    stride = 1 if width <= max_nodes else math.ceil(width / (strided_nodes or max_nodes))
    if stride > 1:
        first += np.floor(stride * ((0.5 + _GOLDEN_FRACTION * np.arange(np.size(trials))) % 1))
    first = np.array(first, dtype=int, ndmin=1)
    sizes = np.minimum((trials - first) // stride + 1, math.ceil(width / stride))
    return BinomialGrid(first, sizes, stride)


def tabulate_poisson_pmf(counts: Array, means: Array) -> tuple[Array, Array]:
    """Return POISSON_SCALE P(X = count) in shape (rows, means), and the row of each of `counts`.

    The values are float32 and at least 1 / POISSON_SCALE, which a negative count gets too. So a
    product of four neither overflows nor is subnormal, which would be slow.
    """
    from scipy.special import gammaln

    lower, upper = max(int(counts.min()), -1), int(counts.max())
    if upper - lower < len(counts):
        values, rows = np.arange(lower, upper + 1.0), np.maximum(counts - lower, 0)
    else:
        values, rows = np.maximum(counts, -1.0), np.arange(len(counts))
    # log P(X = x) is the sum of a term in x, a term in the mean, and x times a slope.
    if lower < _MIN_STIRLING_COUNT:
        by_count, by_mean, slopes = -gammaln(values + 1), -means, np.log(means)
    else:  # Stirling's formula with x measured from `lower`, because those terms would cancel
        by_count, values = -np.log(2 * np.pi * values) / 2, values - lower
        by_count += values - (values + lower) * np.log1p(values / lower)
        slopes = np.log1p((means - lower) / lower)
        by_mean = lower * slopes - (means - lower)
    log_pmf = values[:, None] * slopes
    log_pmf += by_mean + _LOG_POISSON_SCALE
    log_pmf += by_count[:, None]
    return np.exp(np.maximum(log_pmf, -_LOG_POISSON_SCALE, out=log_pmf), dtype=np.float32), rows
