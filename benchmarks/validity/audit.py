"""Coverage and size of AuditModel.

A population is its four cells (tp, fp, fn, tn), and each one's rate of true cases.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from benchmarks.validity.rates import (
    ALPHA,
    compute_interval_coverage,
    compute_rejection_rate,
    mark_incompatible,
)
from benchmarks.validity.sampling import (
    compute_boundary_table,
    draw_counts,
    draw_sobol_points,
    draw_validation_studies,
)
from dilstat import AuditModel, Reference
from dilstat.identification.audit import (
    INDEX_RESULTS,
    REFERENCE_RESULTS,
    compute_latent_rates,
    compute_polytope_bounds,
)
from dilstat.identification.measures import ALL_MEASURES
from dilstat.inference.audit.fit import compute_audit_intervals, fit_audits
from dilstat.tables.audit import AnnotatedAuditSample, AuditSample
from dilstat.tables.axes import ESTIMATE_ORDER
from dilstat.tables.sample import TableMetadata

NAMES = [*ALL_MEASURES, "reference sensitivity", "reference specificity"]


class Population(NamedTuple):
    cells: np.ndarray
    rates: np.ndarray

    @classmethod
    def from_counts(cls, cells, rates):
        return cls(np.array(cells) / np.sum(cells), np.array(rates, dtype=float))

    @property
    def s(self):
        x = (self.cells * [1 - self.rates, self.rates])[:, ESTIMATE_ORDER[:4]].ravel()
        specificity, sensitivity, _ = compute_latent_rates(x, REFERENCE_RESULTS).round(12)
        return {"sensitivity": sensitivity, "specificity": specificity}


# One class of CIFAR-10N (Wei et al. 2022): the table of 50,000 images, and its true cases.
CIFAR_CELLS, CIFAR_CASES = np.array([3075, 1619, 1619, 43687]), np.array([2950, 739, 765, 546])
CIFAR = Population.from_counts(CIFAR_CELLS, CIFAR_CASES / CIFAR_CELLS)
BALANCED = Population.from_counts((35, 15, 15, 35), (0.9, 0.3, 0.7, 0.1))
GOOD = Population.from_counts((45, 5, 5, 45), (0.98, 0.5, 0.5, 0.02))
RARE = Population.from_counts((6, 4, 3, 87), (0.9, 0.3, 0.6, 0.01))
SPECIFIC = Population.from_counts((30, 8, 6, 56), (1, 0.5, 1, 0.03))  # reference specificity 1
PERFECT = Population.from_counts((18, 3, 2, 77), (1, 0, 1, 0))
KINKED = Population.from_counts((45, 5, 5, 45), (1, 1, 0, 0))  # two pieces of a bound meet
POOR = Population.from_counts((27, 23, 23, 27), (0.7, 0.45, 0.55, 0.3))
NEAR_KINK = Population.from_counts((44.7, 5.3, 5.3, 44.7), (1, 5 / 5.3, 0.3 / 5.3, 0))
POOREST = Population.from_counts((27, 23, 23, 27), (0.6, 0.52, 0.49, 0.39))
DISCORDANT = (0, np.inf, np.inf, 0)


def get_no_reference(population):
    return None


def get_point_reference(population):
    return Reference(**population.s)


def get_range_reference(population):
    """With the truth at a corner."""
    return Reference(**{k: (v, min(v + 0.05, 1)) for k, v in population.s.items()})


def get_validation_reference(population):
    """Stands for a validation study of 100 cases and 100 non-cases, drawn afresh each time."""
    return get_point_reference(population)


# A population, its rows, the audit, and s. An audit is a share of the rows, or rows by cell.
DESIGNS = {
    "CIFAR, 300 at random": (CIFAR, 50_000, 0.006, get_no_reference),
    "CIFAR, 25 a cell": (CIFAR, 50_000, (25,) * 4, get_no_reference),
    "CIFAR, 300 at random, s": (CIFAR, 50_000, 0.006, get_point_reference),
    "CIFAR, discordant, s": (CIFAR, 50_000, (0, 100, 100, 0), get_point_reference),
    "CIFAR, all but tn": (CIFAR, 50_000, (50, 50, 50, 0), get_no_reference),
    "CIFAR, all but tn, ranges": (CIFAR, 50_000, (50, 50, 50, 0), get_range_reference),
    "Balanced, n=100, 30%": (BALANCED, 100, 0.3, get_no_reference),
    "Balanced, n=100, all": (BALANCED, 100, 1.0, get_no_reference),
    "Balanced, n=100, 30%, s": (BALANCED, 100, 0.3, get_point_reference),
    "Balanced, n=100, discordant": (BALANCED, 100, DISCORDANT, get_no_reference),
    "Balanced, n=100, discordant, s": (BALANCED, 100, DISCORDANT, get_point_reference),
    "Balanced, n=1,000, tp only, s": (BALANCED, 1000, (100, 0, 0, 0), get_point_reference),
    "Balanced, n=1,000, 10%, ranges": (BALANCED, 1000, 0.1, get_range_reference),
    "Balanced, n=1,000, 10%, study": (BALANCED, 1000, 0.1, get_validation_reference),
    "Balanced, n=100,000, 5%, s": (BALANCED, 100_000, 0.05, get_point_reference),
    "Good, n=100, 50%": (GOOD, 100, 0.5, get_no_reference),
    "Good, n=5,000, 150 a cell": (GOOD, 5000, (150,) * 4, get_no_reference),
    "Good, n=500, discordant, study": (GOOD, 500, DISCORDANT, get_validation_reference),
    "Good, n=500, discordant, ranges": (GOOD, 500, DISCORDANT, get_range_reference),
    "Rare, n=100, 50%": (RARE, 100, 0.5, get_no_reference),
    "Rare, n=100, 50%, s": (RARE, 100, 0.5, get_point_reference),
    "Rare, n=2,000, 300 a cell": (RARE, 2000, (300,) * 4, get_no_reference),
    "Specific, n=200, discordant, s": (SPECIFIC, 200, DISCORDANT, get_point_reference),
    "Perfect, n=100, all": (PERFECT, 100, 1.0, get_no_reference),
    "Kinked, n=5,000, no audit, s": (KINKED, 5000, (0,) * 4, get_point_reference),
    "Kinked, n=5,000, 20 a cell, s": (KINKED, 5000, (20,) * 4, get_point_reference),
    "Near a kink, n=5,000, no audit, s": (NEAR_KINK, 5000, (0,) * 4, get_point_reference),
    "Near a kink, n=5,000, fp only, study": (
        NEAR_KINK,
        5000,
        (0, 50, 0, 0),
        get_validation_reference,
    ),
    "Poorest, n=1,000, no audit, s": (POOREST, 1000, (0,) * 4, get_point_reference),
    "Poor, n=1,000, no audit, s": (POOR, 1000, (0,) * 4, get_point_reference),
    "Poor, n=1,000, fp only, s": (POOR, 1000, (0, 50, 0, 0), get_point_reference),
}


def build_sample(rows, audited, cases):
    sample = AuditSample(*(np.append(each, np.zeros(4)) for each in (rows, audited, cases)))
    return AnnotatedAuditSample(sample, TableMetadata(), TableMetadata())


def fit_population(population, audit, s):
    """Return the fit of a sample so large that it is the population."""
    rows = population.cells * 1e8
    audited = rows * (np.array(audit) > 0)
    return fit_audits([build_sample(rows, audited, audited * population.rates)], [s], ALPHA)[0]


def fit_samples(population, n, audit, get_reference, count, rng):
    """Return the fits of `count` simple random samples of `n` rows."""
    rows, uniforms = (
        draw_counts(n, population.cells, count, rng),
        draw_sobol_points(8, count, rng).T,
    )
    if np.isscalar(audit):
        audited = binom.ppf(uniforms[:, :4], rows, audit).clip(0)
    else:
        audited = np.minimum(rows, audit)
    cases = binom.ppf(uniforms[:, 4:], audited, population.rates).clip(0)
    references = [get_reference(population)] * count
    if get_reference is get_validation_reference:
        s = population.s["specificity"], population.s["sensitivity"]
        references = draw_validation_studies(100, s, count, rng)
    return fit_audits(list(map(build_sample, rows, audited, cases, strict=True)), references, ALPHA)


def compute_rates(fits, bounds):
    fits = [fit for fit in fits if fit.outcome.verdict != "not estimable"]
    limits = compute_audit_intervals(fits, list(range(len(NAMES))), ALPHA)
    limits = mark_incompatible(limits, [fit.outcome.verdict for fit in fits])
    return compute_interval_coverage(limits, bounds, NAMES)


def list_audit_designs():
    def simulate(population, n, audit, get_reference, sample_count, rng):
        fits = fit_samples(population, n, audit, get_reference, sample_count, rng)
        truth = fit_population(population, audit, get_reference(population))
        return compute_rates(fits, truth.bounds)

    return {name: partial(simulate, *design) for name, design in DESIGNS.items()}


def build_independent_population(tau, prevalence, s):
    """An index test that is positive at the rate tau, whatever the truth and the reference are."""
    index = np.array([tau, tau, 1 - tau, 1 - tau])
    cases = prevalence * index * np.array([s[1], 1 - s[1]] * 2)
    non_cases = (1 - prevalence) * index * np.array([1 - s[0], s[0]] * 2)
    return Population.from_counts(cases + non_cases, cases / (cases + non_cases))


def build_boundary_population(u, prevalence, s):
    """Unrelated to the truth, but with the errors that make it agree most with the reference."""
    cells, e1 = compute_boundary_table(u, prevalence, s), 1 - s[1]
    tau = cells[0] + cells[1]
    cases = prevalence * np.array([tau, 0, 1 - tau - e1, e1])
    return Population.from_counts(cells, (cases / cells).clip(0, 1))


EVEN = build_independent_population(0.5, 0.5, (0.9, 0.9))
SPARSE = build_independent_population(0.1, 0.1, (0.97, 0.8))
BOUNDARY = build_boundary_population(0.5, 0.5, (0.9, 0.9))
SPARSE_BOUNDARY = build_boundary_population(0.08, 0.15, (0.98, 0.9))
NULLS = {
    "Even, n=100, 30%": (EVEN, 100, 0.3, get_no_reference),
    "Even, n=100, all": (EVEN, 100, 1.0, get_no_reference),
    "Even, n=10,000, 20%": (EVEN, 10_000, 0.2, get_no_reference),
    "Even, n=100, 30%, s": (EVEN, 100, 0.3, get_point_reference),
    "Even, n=1,000, discordant, s": (EVEN, 1000, DISCORDANT, get_point_reference),
    "Sparse, n=100, all": (SPARSE, 100, 1.0, get_no_reference),
    "Sparse, n=2,000, 60 a cell": (SPARSE, 2000, (60,) * 4, get_no_reference),
    "Sparse, n=2,000, 10%, study": (SPARSE, 2000, 0.1, get_validation_reference),
    "Boundary, n=100, 50%": (BOUNDARY, 100, 0.5, get_no_reference),
    "Boundary, n=100, discordant, s": (BOUNDARY, 100, DISCORDANT, get_point_reference),
    "Boundary, n=1,000, no audit, s": (BOUNDARY, 1000, (0,) * 4, get_point_reference),
    "Boundary, n=1,000, tp only, ranges": (BOUNDARY, 1000, (100, 0, 0, 0), get_range_reference),
    "Sparse boundary, n=100, 50%, s": (SPARSE_BOUNDARY, 100, 0.5, get_point_reference),
    "Sparse boundary, n=1,000, 30%": (SPARSE_BOUNDARY, 1000, 0.3, get_no_reference),
}


def list_audit_nulls():
    def simulate(*arguments):
        return [compute_rejection_rate(fit.outcome.verdict for fit in fit_samples(*arguments))]

    return {name: partial(simulate, *design) for name, design in NULLS.items()}


def draw_rows(shares, rng):
    """A row for each line of `shares`: P(cell, y = 1) for the four cells, then P(cell, y = 0)."""
    kinds = (rng.random((len(shares), 1)) > shares.cumsum(1)[:, :-1]).sum(1)
    return pd.DataFrame({"t": kinds % 4 < 2, "r": kinds % 2 == 0, "y": kinds < 4}, dtype=float)


def draw_villages(shares, rng, clusters=30, size=40, *, whole=False):
    """Lognormal sizes and Dirichlet shares. The audit takes 30% of the rows, or of the villages."""
    village = np.repeat(
        range(clusters), np.ceil(size * rng.lognormal(-0.2, 0.65, clusters)).astype(int)
    )
    rows = draw_rows(rng.dirichlet(10 * shares + 1e-9, clusters)[village], rng).assign(
        village=village
    )
    return (
        rows,
        village < 0.3 * clusters if whole else rng.random(len(rows)) < 0.3,
        {"cluster": "village"},
    )


def draw_weighted_rows(shares, rng, n=600):
    """Reference negatives are undersampled 3 to 1, and weights vary lognormally besides."""
    probability = shares * np.array([3, 1] * 4)
    rows = draw_rows(np.tile(probability / probability.sum(), (n, 1)), rng)
    rows["w"] = rng.lognormal(0, 0.7, n) / (1 + 2 * rows["r"])
    return rows, rng.random(n) < np.where(rows["t"] == rows["r"], 0.25, 0.6), {"weights": "w"}


def draw_two_error_rates(shares, kind, rng):
    """Rows of kind 1 have three times the errors of kind 0, which is as common."""
    tilt = shares * np.array([0, 1, 1, 1, 1, 1, 1, 0]) / 2
    tilt -= shares * np.array([1, 0, 0, 0, 0, 0, 0, 1]) * tilt.sum() / (shares[0] + shares[7])
    return draw_rows(shares + np.outer(2 * kind - 1, tilt), rng)


def draw_sites(shares, rng, count=4, each=300):
    """Strata of two kinds. The less accurate audit five times as many of their rows."""
    site = np.repeat(range(count), each)
    rows = draw_two_error_rates(shares, site % 2, rng).assign(site=site)
    return rows, rng.random(len(rows)) < 0.1 + 0.4 * (site % 2), {"strata": "site"}


def draw_skipped_site(shares, rng):
    """Ten strata, of which the audit skips one."""
    rows = draw_rows(np.tile(shares, (2000, 1)), rng).assign(site=np.arange(2000) % 10)
    return rows, (rng.random(2000) < 0.2) & (rows["site"] > 0), {"strata": "site"}


def compute_skipped_site_bounds(population):
    """Return the population's bounds when a tenth of each cell may have any rate of cases."""
    corners = 0.9 * population.rates + 0.1 * np.indices((2,) * 4).reshape(4, -1).T
    x = np.stack([1 - corners, corners], axis=1) * population.cells
    x = x[..., ESTIMATE_ORDER[:4]].reshape(-1, 8)
    return np.vstack(
        [
            compute_polytope_bounds(x, INDEX_RESULTS),
            compute_polytope_bounds(x, REFERENCE_RESULTS)[:2],
        ]
    )


def draw_difficulty_classes(shares, rng, n=2000):
    """The same, by a column that is not part of the sample's design."""
    hard = rng.integers(2, size=n)
    rows = draw_two_error_rates(shares, hard, rng).assign(hard=hard)
    probability = np.where(rows["t"] == rows["r"], 0.08, 0.25) * (1 + 2 * hard)
    return rows, rng.random(n) < probability, {"verified_by": "hard"}


def draw_partly_verified_rows(shares, rng, n=1000):
    """80% of index positives and 30% of negatives get the reference. Any row may be audited."""
    rows = draw_rows(np.tile(shares, (n, 1)), rng)
    rows["r"] = rows["r"].where(rng.random(n) < 0.3 + 0.5 * rows["t"])
    return rows, rng.random(n) < 0.25, {}


# How the rows are drawn and audited, the population, and s. BOUNDARY is a null.
SAMPLED = {
    "30 villages, null": (draw_villages, BOUNDARY, get_no_reference),
    "30 villages, CIFAR": (draw_villages, CIFAR, get_no_reference),
    "30 villages, s": (draw_villages, BALANCED, get_point_reference),
    "12 villages, null": (partial(draw_villages, clusters=12), BOUNDARY, get_no_reference),
    "12 villages, s": (partial(draw_villages, clusters=12), BALANCED, get_point_reference),
    "100 villages of 10, null": (
        partial(draw_villages, clusters=100, size=10),
        BOUNDARY,
        get_no_reference,
    ),
    "12 of 40 villages audited, null": (
        partial(draw_villages, clusters=40, whole=True),
        BOUNDARY,
        get_no_reference,
    ),
    "Weights, null": (draw_weighted_rows, BOUNDARY, get_no_reference),
    "Weights, s": (draw_weighted_rows, BALANCED, get_point_reference),
    "4 strata, CIFAR": (draw_sites, CIFAR, get_no_reference),
    "20 strata, s": (partial(draw_sites, count=20, each=100), BALANCED, get_point_reference),
    "1 of 10 strata skipped": (draw_skipped_site, BALANCED, get_no_reference),
    "verified_by, null": (draw_difficulty_classes, BOUNDARY, get_no_reference),
    "verified_by, s": (draw_difficulty_classes, BALANCED, get_point_reference),
    "Unverified rows, s": (draw_partly_verified_rows, BALANCED, get_point_reference),
}


def simulate_sampled_rows(draw, population, get_reference, sample_count, rng):
    """Return the intervals' coverage, and then the size if `population` is a null."""
    shares = (population.cells * [population.rates, 1 - population.rates]).ravel()
    s, samples = get_reference(population), []
    for _ in range(sample_count):
        rows, is_audited, options = draw(shares, rng)
        model = AuditModel(rows.assign(y=rows["y"].where(is_audited)), truth="y", **options)
        samples += model._keyed_tables.values()
    fits = fit_audits(samples, [s] * sample_count, ALPHA)
    if draw is draw_skipped_site:
        bounds = compute_skipped_site_bounds(population)
    else:
        bounds = fit_population(population, 1, s).bounds
    rejection_rate = compute_rejection_rate(
        (fit.outcome.verdict for fit in fits), is_null=population is BOUNDARY
    )
    return [*compute_rates(fits, bounds), rejection_rate]


def list_sampled_designs():
    return {name: partial(simulate_sampled_rows, *design) for name, design in SAMPLED.items()}
