"""Coverage and width for differences between tests and for the AUC, in simple random samples.

Samples with the same levels are fitted as one batch of tables.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from benchmarks.validity.rates import compute_interval_coverage
from benchmarks.validity.study import create_rng, scale_count
from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import as_reference
from dilstat.identification.contrasts import (
    AUC_COEFFICIENTS,
    MEASURE_COEFFICIENTS,
    TWO_TESTS,
    AucContrast,
    RateContrast,
    compute_scenario_bounds,
)
from dilstat.identification.latent import (
    MAX_DENSE_LEVELS,
    build_auc_targets,
    build_measure_targets,
    get_cell_coordinates,
)
from dilstat.inference.comparisons.scores import combine_levels
from dilstat.inference.profile.intervals import ProfileSolver
from dilstat.sampling.estimate import TableEstimate
from tests.reference.comparisons import compute_delong_interval, compute_tango_interval

ACCURACIES = ((1, 1), (1, 1), (1, 0.9), (0.9, 1), (0.98, 0.9), (0.95, 0.95), (0.85, 0.8))
SAMPLE_SIZES = (100, 100, 300, 3000)
POPULATION_SIZE = 200_000


class Design(NamedTuple):
    measure: str
    results: tuple  # each test's result, or each score's rank, at each level
    shares: np.ndarray  # (2, levels)
    s: tuple
    row_count: int

    def compute_bounds(self):
        if self.measure == "auc":
            contrast = AucContrast(AUC_COEFFICIENTS, self.results)
        else:
            contrast = RateContrast(MEASURE_COEFFICIENTS[self.measure], self.results)
        return compute_scenario_bounds(contrast, self.shares[None], np.array([[self.s]], float))[
            0, 0
        ]

    def draw_counts(self, sample_count, rng):
        """Return the samples that have both reference classes, in shape (samples, 2, levels)."""
        counts = rng.multinomial(self.row_count, self.shares.ravel(), sample_count)
        counts = counts.reshape(sample_count, *self.shares.shape)
        return counts[counts.sum(2).all(1)].astype(float)

    def compute_intervals(self, counts):
        """Return each sample's 95% interval, in shape (samples, 2)."""
        groups, intervals = {}, np.empty((len(counts), 2))
        for index, sample in enumerate(counts):
            results, table = self.results, sample
            if self.measure == "auc":
                results, table = select_levels(results, sample)
            groups.setdefault(tuple(map(tuple, results)), {})[index] = table
        assumptions = Assumptions.from_reference(as_reference(self.s))
        for results, members in groups.items():
            if self.measure == "auc":
                targets = build_auc_targets(*np.array(results))
            else:
                tests = np.array(results)[:, get_cell_coordinates(len(results[0])).level]
                targets = build_measure_targets((self.measure,), *map(tuple, tests))
            tables = list(map(TableEstimate.from_counts, members.values()))
            solver = ProfileSolver(tables, [assumptions] * len(tables), targets)
            intervals[list(members)] = solver.compute_intervals(0.05)[:, 0]
        return intervals


def select_levels(results, counts):
    """Return the ranks and counts of the levels that ROCModel would find in a sample's rows."""
    occurs = counts.any(0)
    ranks = [np.unique(each[occurs], return_inverse=True)[1] for each in results]
    if len(ranks) == 1:
        padding = int(not 1 < occurs.sum() <= MAX_DENSE_LEVELS)
        table = np.pad(counts[:, occurs], [(0, 0), (padding, padding)])
        return [np.arange(table.shape[1])], table
    levels, ranks = combine_levels(ranks, counts.sum(0)[occurs])
    table = np.zeros((2, len(ranks[0])))
    table[:, levels] = counts[:, occurs]
    return ranks, table


def compute_rate(design, sample_count, rng):
    limits = design.compute_intervals(design.draw_counts(sample_count, rng))
    return compute_interval_coverage(limits, [design.compute_bounds()], [design.measure])[0]


def measure_coverage(design, sample_count, rng):
    """Return the percentage of intervals that contain the worse end of the true bounds."""
    return compute_rate(design, sample_count, rng).percent


def draw_paired_population(kind, rng):
    """Return the shares by reference result and two tests' results, and the reference's s."""
    s = ACCURACIES[rng.integers(len(ACCURACIES))]
    prevalence = rng.choice([0.1, 0.2, 0.35, 0.5, 0.8])
    masses = np.array([[s[0], 1 - s[1]], [1 - s[0], s[1]]]) * [1 - prevalence, prevalence]
    if kind == "any shape":
        within = rng.dirichlet(np.full(4, rng.choice([0.3, 1, 3])), 2)
    else:
        discordance = rng.choice([0.1, 0.5, 2])
        concentrations = [6, discordance, discordance, 0.7]
        within = np.array([rng.dirichlet(concentrations)[::step] for step in (1, -1)])
    for r, case_rate in enumerate(masses[:, 1] / masses.sum(1)):
        if kind == "tied cuts" and 0 < case_rate < 1:  # the cases exactly fill some levels
            is_filled = np.isin(range(4), [[1], [0, 1, 3]][r if rng.random() < 0.8 else 1 - r])
            within[r] += 1e-9
            totals = np.where(is_filled, within[r] @ is_filled, within[r] @ ~is_filled)
            within[r] *= np.where(is_filled, case_rate, 1 - case_rate) / totals
    return within * masses.sum(1)[:, None], s


def list_paired_designs(population_count=12):
    """Return random populations of three kinds, the CASS data, and a known hard case."""

    def simulate(shares, s, row_count, sample_count, rng):
        designs = (Design(name, TWO_TESTS, shares, s, row_count) for name in MEASURE_COEFFICIENTS)
        return [compute_rate(design, sample_count, rng) for design in designs]

    rng, populations = np.random.default_rng(3), {}
    kinds = "any shape", "rarely discordant", "tied cuts"
    for kind, index in product(kinds, range(population_count)):
        shares, s = draw_paired_population(kind, rng)
        populations[f"{kind.capitalize()} #{index + 1}"] = shares, s, rng.choice(SAMPLE_SIZES)
    cass = np.array([[151, 46, 44, 22], [25, 29, 81, 473]]) / 871
    populations |= {f"CASS, s={s}": (cass, s, 150) for s in ((1, 1), (0.98, 0.98))}
    tied = np.array([[1532, 60, 717, 46], [48, 240, 51, 306]]) / 3000
    populations["Tied cuts, poor reference"] = tied, (0.85, 0.8), 3000
    return {name: partial(simulate, *population) for name, population in populations.items()}


def draw_score_population(rng, score_count, level_count, s, prevalence, auc, correlation, tied=0.0):
    """Return the ranks and shares of binormal scores, with the share `tied` in the lowest level.

    The reference errs at random, or at the first score's extremes.
    """
    truth, noise = rng.random(POPULATION_SIZE) < prevalence, rng.normal(size=(2, POPULATION_SIZE))
    noise[1] = correlation * noise[0] + np.sqrt(1 - correlation**2) * noise[1]
    spread, error_side = rng.choice([1, 1, 2]), rng.choice([0, 0, 1, -1])
    shift = norm.ppf(auc) * np.hypot(1, spread) * np.array([[1], [rng.choice([1, 0.7])]])
    values = np.where(truth, spread * noise + shift, noise)
    uniforms = rng.random(POPULATION_SIZE)
    for rows, sign in ((truth, error_side), (~truth, -error_side)) if error_side else ():
        uniforms[rows] = rankdata(sign * values[0, rows]) / rows.sum()
    reference = np.where(truth, uniforms > 1 - s[1], uniforms <= 1 - s[0])
    balanced = np.append(values[0, truth][:9000], values[0, ~truth][:9000])
    cuts = np.quantile(balanced, tied + (1 - tied) * np.arange(1, level_count) / level_count)
    first, second = np.searchsorted(cuts, values)
    size = level_count**score_count
    cells = reference * size + (first if score_count == 1 else first * level_count + second)
    results = np.divmod(np.arange(size), level_count)[-score_count:]
    return results, np.bincount(cells, None, 2 * size).reshape(2, size) / POPULATION_SIZE


def list_score_designs(population_count=5):
    """Return random populations of one score or two, and aSAH's WFNS grade from R's pROC."""

    def simulate(design, sample_count, rng):
        return [compute_rate(design, sample_count, rng)._replace(measure="")]

    kinds = {
        "AUC, few levels": (1, [2, 3, 5], 0),
        "AUC, 100 levels": (1, [100], 0),
        "AUC, mostly tied": (1, [2, 5], 0.93),
        "Difference, few levels": (2, [2, 3, 5], 0),
        "Difference, 12 levels": (2, [12], 0),
        "Difference, mostly tied": (2, [2, 5], 0.93),
    }
    options = [0.1, 0.2, 0.35, 0.5], [0.5, 0.7, 0.8, 0.9, 0.95], [0, 0.7, 0.95, 0.99]
    rng, designs = np.random.default_rng(4), {}
    for kind, index in product(kinds, range(population_count)):
        score_count, level_counts, tied = kinds[kind]
        s = ACCURACIES[rng.integers(len(ACCURACIES))]
        population = draw_score_population(
            rng, score_count, rng.choice(level_counts), s, *map(rng.choice, options), tied
        )
        designs[f"{kind} #{index + 1}"] = Design("auc", *population, s, rng.choice(SAMPLE_SIZES))
    wfns = np.array([[37, 20, 3, 8, 4], [2, 12, 1, 8, 18]]) / 113
    for s, n in product(((1, 1), (0.95, 0.95)), (60, 113)):
        designs[f"aSAH, n={n}, s={s}"] = Design("auc", (np.arange(5),), wfns, s, n)
    return {name: partial(simulate, design) for name, design in designs.items()}


def compare_with_standard(design, sample_count, rng):
    """Return the mean width over Tango's or DeLong's, and that interval's coverage."""
    counts, truth = design.draw_counts(sample_count, rng), design.compute_bounds()[0]
    if design.measure == "auc":
        standard = [compute_delong_interval(each, *design.results) for each in counts]
    else:
        standard = [compute_tango_interval(*each[1, [2, 1]], each[1].sum()) for each in counts]
    lower, upper = np.transpose(standard)
    ratio = np.ptp(design.compute_intervals(counts), axis=1).mean() / np.nanmean(upper - lower)
    return ratio, 100 * np.mean((lower <= truth) & (truth <= upper))


def tabulate_widths(scale):
    """Return the median width ratio over eight populations, and the standard's mean coverage."""
    kinds = {
        "AUC, DeLong": ("auc", 1, 100),
        "AUC difference, DeLong": ("auc", 2, 12),
        "Sensitivity difference, Tango": ("sensitivity", 2, 2),
    }
    rng, rows = create_rng("widths"), {name: {} for name in kinds}
    samples = (100, 0.1), (100, 0.35), (300, 0.2), (3000, 0.1)
    for name, (row_count, prevalence) in product(kinds, samples):
        (measure, *shape), results = kinds[name], []
        for auc, correlation in product((0.7, 0.8, 0.9, 0.95), (0.3, 0.9)):
            population = draw_score_population(rng, *shape, (1, 1), prevalence, auc, correlation)
            design = Design(measure, *population, (1, 1), row_count)
            results.append(compare_with_standard(design, scale_count(100, scale), rng))
        ratios, coverages = np.transpose(results)
        column = f"{row_count * prevalence:.0f} cases in {row_count:,}"
        rows[name][column] = f"{np.median(ratios):.2f}, {coverages.mean():.0f}%"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Interval")
