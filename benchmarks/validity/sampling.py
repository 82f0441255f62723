"""Populations and samples. Tables are (tp, fp, fn, tn), and s is (specificity, sensitivity)."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import binom, qmc

from dilstat import DilationModel, Reference

FLIP = [2, 3, 0, 1]  # reverses the index test
POPULATION_COUNT = 10**9  # a table with this many rows stands for its population


def compute_boundary_table(u, prevalence, s):
    """Return a table on the informative boundary of the dilations. `u` in [0, 1] sets P(t = 1)."""
    independent = np.outer([u, 1 - u], [prevalence, 1 - prevalence]).ravel()
    return (sum(s) - 1) * independent + [1 - s[0], 0, 0, 1 - s[1]]


def compute_error_rate_boundary(tau, prevalence, error_rate):
    """Return the table in which all the reference's errors favour a useless index test."""
    table = np.outer([tau, 1 - tau], [prevalence, 1 - prevalence]).ravel()
    return table + error_rate * np.array([0, 0, -1, 1] if tau >= 0.5 else [1, -1, 0, 0])


def compute_odds_ratio_table(prevalence, accuracy, s, ratio):
    """Return the table in which the two tests have the odds ratio `ratio` in both classes."""

    def compute_class_table(u, v):
        joint = brentq(
            lambda a: a * (1 - u - v + a) - ratio * (u - a) * (v - a), max(u + v - 1, 0), min(u, v)
        )
        return np.array([joint, u - joint, v - joint, 1 - u - v + joint]).clip(0)

    non_cases = compute_class_table(1 - accuracy[0], 1 - s[0])
    return prevalence * compute_class_table(accuracy[1], s[1]) + (1 - prevalence) * non_cases


def draw_sobol_points(dimension, count, rng):
    """Return uniforms in shape (dimension, count), whose means vary less than random ones'.

    The points are shuffled, so that those of different calls can be combined.
    """
    points = qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())
    return rng.permutation(points[:count]).T


def draw_counts(n, shares, count, rng):
    """Return `count` multinomial samples of `n` rows from Sobol points: (count, len(shares))."""
    shares, counts, remaining = np.asarray(shares, float), [], np.full(count, n)
    for index, uniforms in enumerate(draw_sobol_points(len(shares) - 1, count, rng)):
        probability = shares[index] / shares[index:].sum() if shares[index] else 0
        counts.append(binom.ppf(uniforms, remaining, probability).clip(0).astype(int))
        remaining = remaining - counts[-1]
    return np.column_stack([*counts, remaining])


def draw_validation_studies(sizes, s, count, rng):
    """Return `count` references from validation studies, whose `sizes` are (non-cases, cases)."""
    sizes = np.broadcast_to(sizes, 2).tolist()
    correct = binom.ppf(draw_sobol_points(2, count, rng).T, sizes, s).astype(int).tolist()
    return [
        Reference.from_validation(tp=tp, fn=sizes[1] - tp, tn=tn, fp=sizes[0] - tn)
        for tn, tp in correct
    ]


def fit_tables(tables, s, **options):
    """Return the collection of the fits of `tables`. `s` may be a list, with one for each."""
    frame = pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"])
    model = DilationModel.from_studies(frame, s, totals="keep", **options)
    return model.fit(adjust=None, progress=False)


def fit_population(shares, s, **options):
    """Return the fit of a table so large that its bounds are the population's."""
    counts = np.rint(np.divide(shares, np.sum(shares)) * POPULATION_COUNT).astype(int)
    return fit_tables([counts], s, **options)
