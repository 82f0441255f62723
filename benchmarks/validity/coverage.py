"""Coverage of one table's intervals and confidence set, in simple random samples."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.validity.rates import (
    TOLERANCE,
    compute_coverage,
    compute_interval_coverage,
    compute_size,
    get_bounds,
    mark_incompatible,
)
from benchmarks.validity.sampling import (
    compute_odds_ratio_table,
    draw_counts,
    draw_validation_studies,
    fit_population,
    fit_tables,
)
from benchmarks.validity.study import create_rng, scale_count
from dilstat import OddsRatio, Reference
from dilstat.identification.measures import ALL_MEASURES

MAIN_MEASURES = ["sensitivity", "specificity", "youden", "ppv"]
# A table, taken as both the population and the sample size, and s.
POPULATIONS = {
    "Design 2, n=50": ((15, 10, 10, 15), (0.9, 0.9)),
    "Design 4, n=100": ((35, 15, 15, 35), (0.9, 0.9)),
    "Design 5, n=20": ((8, 2, 2, 8), (0.9, 0.9)),
    "Design 5, n=500": ((200, 50, 50, 200), (0.9, 0.9)),
    "Two kinks, n=100": ((45, 5, 5, 45), (0.9, 0.9)),
    "Two kinks, n=5,000": ((2250, 250, 250, 2250), (0.9, 0.9)),
    "Near two kinks, n=5,000": ((2235, 265, 265, 2235), (0.9, 0.9)),
    "Beside two kinks, n=5,000": ((2270, 265, 235, 2230), (0.9, 0.9)),
    "A perfect index test, n=400": ((180, 20, 20, 180), (0.9, 0.9)),
    "One kink, n=2,000": ((700, 100, 300, 900), (0.9, 0.9)),
    "A poor reference": ((270, 230, 230, 270), (0.55, 0.55)),
    "A poor reference, uneven": ((300, 170, 200, 330), (0.62, 0.58)),
    "Inverted": ((10, 40, 40, 10), (0.9, 0.9)),
    "Ai2020": ((580, 308, 21, 105), (1, 0.9)),
    "Mei2020": ((113, 25, 21, 120), (1, 0.9)),
    "GermanCredit": ((203, 43, 97, 657), (0.9, 0.9)),
    "Perfect reference": ((30, 10, 10, 50), (1, 1)),
    "Perfect reference, sparse": ((18, 3, 2, 77), (1, 1)),
    "Prevalence 0.05, n=100": ((6, 7, 8, 79), (0.9, 0.9)),
    "Prevalence 0.05, n=1,000": ((60, 70, 80, 790), (0.9, 0.9)),
    "Prevalence 0.05, specific reference": ((7, 4, 2, 187), (1, 0.9)),
    "(33, 2, 2, 102)": ((33, 2, 2, 102), (1, 0.9)),
    "Pilarowski 2021": ((15, 0, 11, 845), (1, 0.9)),
    "Pollock 2021": ((132, 5, 25, 1219), (1, 0.9)),
    "Pollock 2021, asymptomatic": ((40, 4, 17, 913), (0.99, 0.95)),
    "Surasi 2021": ((55, 0, 72, 642), (1, 0.9)),
    "Abusrewil 2021": ((6, 0, 1, 8), (1, 0.9)),
    "Joseph 1995": ((38, 87, 2, 35), (0.95, 0.7)),
    "Pulse oximetry": ((8, 3, 3, 21769), (1, 0.9)),
    "Antigen screen 2021": ((214, 7, 3, 657), (0.99, 0.95)),
    "Pai 2004, study 1": ((11, 1, 14, 75), (0.99, 0.8)),
    "Pai 2004, study 3": ((8, 0, 1, 16), (0.99, 0.8)),
}
# n, the prevalence, the index test's (specificity, sensitivity), s, the limits, and the true ratio
ODDS_RATIO_DESIGNS = [
    (60, 0.5, (0.8, 0.75), (0.9, 0.85), (1, 5), 5),
    (150, 0.3, (0.9, 0.85), (0.95, 0.8), (1, 10), 1),
    (200, 0.6, (0.7, 0.9), (1, 0.8), (1, 20), 20),
    (400, 0.1, (0.95, 0.7), (0.98, 0.75), (1, 10), 10),
    (500, 0.4, (0.98, 0.98), (0.85, 0.9), (0.25, 4), 0.25),
    (1000, 0.45, (0.6, 0.65), (0.75, 0.7), (0.5, 2), 2),
    (2000, 0.2, (0.85, 0.6), (0.9, 0.9), (1, np.inf), 1),
    (5000, 0.35, (0.75, 0.8), (0.8, 0.95), (0, 100), 100),
]


def compute_limits(results, measures):
    """Return a collection's intervals, in shape (samples, measures, 2)."""
    limits = results.conf_int(measures=measures, progress=False)[["lower", "upper"]].to_numpy()
    return mark_incompatible(limits, [result.verdict for result in results.values()])


def compute_set_coverage(results, bounds):
    """Return the coverage of `conf_set()` at the ends and the middle of the identified set.

    `bounds` begins with those of sensitivity and specificity.
    """
    points = np.linspace(*bounds[:2].T, 3)
    sets = (result.conf_set() for result in results.values() if result.verdict != "not estimable")
    is_covered = [[x.contains(sensitivity=a, specificity=b) for a, b in points] for x in sets]
    return compute_coverage(is_covered, "Confidence set")


def list_populations():
    def simulate(table, s, sample_count, rng):
        bounds = get_bounds(fit_population(table, s), ALL_MEASURES)
        results = fit_tables(draw_counts(sum(table), table, sample_count, rng), s)
        limits = compute_limits(results, ALL_MEASURES)
        rates = compute_interval_coverage(limits, bounds, ALL_MEASURES)
        rates.append(compute_set_coverage(results, bounds))
        # A minimum equal to the true lower bound is on the boundary of the null hypothesis.
        for index, name in enumerate(ALL_MEASURES[:2]):
            lower = limits[np.isfinite(limits[:, index, 0]), index, 0]
            is_rejected = lower > bounds[index, 0] + TOLERANCE
            rates.append(compute_size(is_rejected, "Size, `test_minimum()`", name))
        return rates

    return {name: partial(simulate, *population) for name, population in POPULATIONS.items()}


def simulate_intervals(shares, n, s, sample_count, rng, validation_sizes=None, **options):
    """Return the coverage of MAIN_MEASURES. With `validation_sizes`, each sample estimates `s`."""
    bounds = get_bounds(fit_population(shares, s, **options), MAIN_MEASURES)
    if validation_sizes:
        s = draw_validation_studies(validation_sizes, s, sample_count, rng)
    results = fit_tables(draw_counts(n, shares, sample_count, rng), s, **options)
    return compute_interval_coverage(compute_limits(results, MAIN_MEASURES), bounds, MAIN_MEASURES)


def list_validation_designs():
    designs = {}
    for name in ("GermanCredit", "Mei2020", "Pollock 2021, asymptomatic"):
        table, s = POPULATIONS[name]
        for sizes in (40, 25), (300, 300):
            designs[f"{name}, {sum(sizes)} validated"] = partial(
                simulate_intervals, table, sum(table), s, validation_sizes=sizes
            )
    return designs


def list_set_designs():
    """Return designs in which s is ranges, an error rate, or both."""
    ranges = {"sensitivity": (0.85, 0.95), "specificity": (0.95, 1)}
    both = {"error_rate": 0.04, "sensitivity": (0.9, 1), "specificity": (0.97, 1)}
    designs = {
        "Ranges, balanced": ((40, 10, 10, 40), 200, ranges),
        "Ranges, sparse": ((14, 6, 9, 60), 89, ranges),
        "Error rate, balanced": ((40, 10, 10, 40), 200, {"error_rate": 0.05}),
        "Error rate, small": ((30, 15, 10, 45), 50, {"error_rate": 0.02}),
        "Error rate, rare class": ((6, 4, 2, 88), 1000, {"error_rate": 0.01}),
        "Error rate, kink": ((35, 3, 3, 59), 500, {"error_rate": 0.03}),
        "Error rate and ranges": ((20, 10, 8, 62), 400, both),
    }
    return {
        name: partial(simulate_intervals, shares, n, Reference(**s))
        for name, (shares, n, s) in designs.items()
    }


def list_odds_ratio_designs():
    return {
        f"n={n:,}, ratio {ratio}": partial(
            simulate_intervals,
            compute_odds_ratio_table(prevalence, accuracy, s, ratio),
            n,
            s,
            dependence=OddsRatio(*limits),
        )
        for n, prevalence, accuracy, s, limits, ratio in ODDS_RATIO_DESIGNS
    }


def tabulate_validation_sizes(scale):
    """Return the power, and the mean width of sensitivity's interval, by validation study size."""
    populations = {
        "Mei2020": ((113, 25, 21, 120), (1, 0.9)),
        "GermanCredit": ((657, 97, 43, 203), (0.9, 0.9)),
        "Mbita": ((763, 903, 106, 1654), (0.99, 0.8)),
        "CIFAR-10N": ((3075, 1619, 1619, 43687), (44021 / 45000, 3715 / 5000)),
    }
    sample_count, rows = scale_count(400, scale), {}
    for name, (table, s) in populations.items():
        rng = create_rng(name)
        tables = draw_counts(sum(table), table, sample_count, rng)
        references = {
            f"{size:,} of each": draw_validation_studies(size, s, sample_count, rng)
            for size in (30, 100, 300, 1000)
        }
        row = rows[f"{name}, n={sum(table):,}"] = {}
        for column, reference in (references | {"s known": s}).items():
            results = fit_tables(tables, reference)
            power = np.mean([result.verdict == "informative" for result in results.values()])
            widths = np.diff(compute_limits(results, ["sensitivity"]))
            row[column] = f"{power:.0%}, {widths[np.isfinite(widths)].mean():.2f}"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Population")
