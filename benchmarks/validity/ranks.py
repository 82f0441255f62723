"""Joint coverage of the limits on the ranks of classifiers that all tie."""

from functools import partial

import numpy as np
from scipy.stats import norm

from benchmarks.validity.rates import compute_coverage
from dilstat import PairedModel


def draw_cluster_ids(rng, cluster_count):
    """Return each row's cluster. The sizes are lognormal, with a median of 150 rows."""
    sizes = np.rint(150 * rng.lognormal(0, 0.45, cluster_count)).astype(int)
    return np.arange(cluster_count).repeat(sizes)


def draw_tied_judges(rng, cluster_count, judge_count=8, cluster_sd=0.3):
    """Return the arguments for exchangeable, correlated judges against a perfect reference."""
    cluster = draw_cluster_ids(rng, cluster_count)
    truth = rng.random(len(cluster)) < rng.beta(1.6, 5.4, cluster_count)[cluster]
    effects = rng.normal(0, cluster_sd, (cluster_count, 1 + judge_count))[cluster]
    noise = effects + rng.normal(size=effects.shape) * [0.8, *[0.5] * judge_count]
    tests = 1.6 * (truth[:, None] - 0.5) + noise[:, :1] + noise[:, 1:] > 0
    return {"t": list(tests.T), "r": truth, "s": (1, 1), "cluster": cluster if cluster_sd else None}


def draw_copying_judges(rng, cluster_count, error_rate=0.05):
    """Return the arguments for 8 equally accurate judges, of which 4 copy the reference's errors.

    The other 4 never do, so 16 differences in accuracy have a bound of exactly 0.
    """
    cluster = draw_cluster_ids(rng, cluster_count)
    truth, is_wrong = rng.random((2, len(cluster))) < [[0.3], [error_rate]]
    copies = np.arange(8) < 4
    rates = (
        (0.2 - error_rate * copies) / (1 - error_rate) * rng.uniform(0.5, 1.5, (cluster_count, 8))
    )
    errors = np.where(is_wrong[:, None], copies, rng.random((len(cluster), 8)) < rates[cluster])
    tests, s = list((truth[:, None] ^ errors).T), (1 - error_rate,) * 2
    return {"t": tests, "r": truth ^ is_wrong, "s": s, "cluster": cluster}


def draw_skewed_judges(rng, cluster_count):
    """Return the arguments for 8 equally accurate judges; 4 have skewed cluster effects."""
    cluster = draw_cluster_ids(rng, cluster_count)
    shapes = np.repeat([4.0, 25.0], 4)  # coefficients of variation of 0.5 and 0.2
    rates = 0.2 * rng.gamma(shapes, 1 / shapes, (cluster_count, 8))
    truth = rng.random(len(cluster)) < 0.3
    tests = truth[:, None] ^ (rng.random((len(cluster), 8)) < rates[cluster])
    return {"t": list(tests.T), "r": truth, "s": (1, 1), "cluster": cluster}


def draw_accurate_judges(rng, row_count):
    """Return the arguments for 8 correlated judges that each err in 3% of independent rows."""
    truth = rng.random(row_count) < 0.4
    noise = 0.6 * rng.normal(size=row_count) + 0.8 * rng.normal(size=(8, row_count))
    return {"t": list(truth ^ (norm.cdf(noise) < 0.03)), "r": truth, "s": (1, 1)}


def simulate_ranks(measure, draw, parameters, sample_count, rng):
    """Return how often no pair is ordered."""
    fits = (PairedModel(**draw(rng, *parameters)).fit() for _ in range(sample_count))
    is_covered = [fit.ranking(measure)["unbeaten"].all() for fit in fits]
    return [compute_coverage(is_covered, "All ranks", measure)]


def list_rank_designs():
    designs = {
        "8 clusters": ("accuracy", draw_tied_judges, [8]),
        "14 varied clusters": ("f1", draw_tied_judges, [14, 8, 0.6]),
        "16 skewed clusters": ("accuracy", draw_skewed_judges, [16]),
        "18 clusters, imperfect reference": ("accuracy", draw_copying_judges, [18]),
        "12 classifiers, no clusters": ("mcc", draw_tied_judges, [4, 12, 0]),
        "n=100, few errors": ("accuracy", draw_accurate_judges, [100]),
    }
    return {name: partial(simulate_ranks, *design) for name, design in designs.items()}
