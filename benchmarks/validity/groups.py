"""The coverage of a difference between two groups. Tables are (tp, fp, fn, tn)."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.validity.rates import ALPHA, EMPTY_INTERVAL, compute_interval_coverage, get_bounds
from dilstat import DilationModel, Reference
from dilstat.inference.comparisons.groups import compute_pair_intervals

MEASURES = ["sensitivity", "specificity", "youden", "ppv"]
PERFECT = {"a": (1, 1), "b": (1, 1)}
IMPERFECT = {"a": (0.97, 0.9), "b": (0.99, 0.8)}
TABLES = np.array([[0.25, 0.12, 0.1, 0.53], [0.15, 0.08, 0.12, 0.65]])


def build_rows(counts, **columns):
    """Return frequency rows from `counts`, of shape (clusters, groups, 4)."""
    cluster, group, cell = np.indices(counts.shape).reshape(3, -1)
    rows = {"cluster": cluster, "group": np.array(["a", "b"])[group], "count": counts.ravel()}
    extra = {name: np.broadcast_to(x, counts.shape).ravel() for name, x in columns.items()}
    return pd.DataFrame({**rows, "t": cell < 2, "r": cell % 2 == 0, **extra})


def fit_difference(rows, s, **options):
    model = DilationModel(rows, s, by="group", freq_weights="count", **options)
    return model.fit("lr", progress=False).difference("a", "b")


def build_simple_design(tables, sizes, s, **options):
    """Return (population tables, s, options, sampler) for two independent multinomials."""

    def draw(rng):
        return fit_difference(build_rows(rng.multinomial(sizes, tables)[None]), s, **options)

    return tables, s, options, draw


def build_cluster_design(tables, cluster_count, s, loading):
    """Return a design whose clusters have a mean of 20 rows a group, and random cell effects.

    The second group's effects are `loading` times the first's.
    """
    effects = np.random.default_rng(1).normal(0, 0.6, (500, 1, 4))
    means = tables * np.exp(effects * np.array([[1], [loading]]))
    means *= 20 / means.sum(2, keepdims=True)

    def draw(rng):
        counts = rng.poisson(means[rng.integers(len(means), size=cluster_count)])
        return fit_difference(build_rows(counts), s, cluster="cluster")

    return means.mean(0), s, {}, draw


def build_stratified_design():
    """Return a design that samples 300 rows of each reference result, with weights."""
    is_positive = np.arange(4) % 2 == 0
    totals = np.where(is_positive, TABLES[:, ::2].sum(), TABLES[:, 1::2].sum())

    def draw(rng):
        masks = is_positive, ~is_positive
        counts = sum(rng.multinomial(300, (TABLES * x / totals).ravel()) for x in masks)
        rows = build_rows(counts.reshape(1, 2, 4), weight=totals, stratum=is_positive)
        return fit_difference(rows, IMPERFECT, weights="weight", strata="stratum")

    return TABLES, IMPERFECT, {}, draw


def build_validation_design():
    """Return a design whose groups of 500 share a validation study of 100 cases and non-cases."""

    def draw(rng):
        tp, tn = rng.binomial(100, [0.85, 0.95]).tolist()
        s = Reference.from_validation(tp=tp, fn=100 - tp, tn=tn, fp=100 - tn)
        return fit_difference(build_rows(rng.multinomial(500, TABLES)[None]), s)

    return TABLES, (0.95, 0.85), {}, draw


def simulate_difference(tables, s, options, draw, sample_count, rng):
    population = fit_difference(build_rows(np.rint(tables[None] * 1e9)), s, **options)
    pairs = [draw(rng)._fit for _ in range(sample_count)]
    limits = compute_pair_intervals([pair for pair in pairs if not pair.failure], MEASURES, ALPHA)
    incompatible_count = sum(x.failure.verdict == "incompatible" for x in pairs if x.failure)
    limits = [*limits, *np.full((incompatible_count, len(MEASURES), 2), EMPTY_INTERVAL)]
    return compute_interval_coverage(limits, get_bounds(population, MEASURES), MEASURES)


def list_group_designs():
    equal = TABLES[[0, 0]]
    kink = np.array([[0.27, 0.03, 0.07, 0.63], TABLES[0]])
    ranges = Reference(sensitivity=(0.8, 0.95), specificity=1)
    designs = {
        "Equal groups of 500": build_simple_design(equal, [500, 500], PERFECT),
        "One perfect test": build_simple_design(kink, [400, 400], (0.9, 0.9)),
        "Ranges": build_simple_design(TABLES, [300, 300], ranges),
        "Case-control": build_simple_design(
            TABLES, [200, 200], IMPERFECT, case_control_prevalence=0.2
        ),
        "Validation counts": build_validation_design(),
        "Weighted strata": build_stratified_design(),
        "12 clusters, equal groups": build_cluster_design(equal, 12, PERFECT, 1),
        "15 clusters, opposite effects": build_cluster_design(TABLES, 15, PERFECT, -1),
    }
    return {name: partial(simulate_difference, *design) for name, design in designs.items()}
