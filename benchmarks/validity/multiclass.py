"""The coverage and size of MulticlassModel."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.validity.rates import (
    ALPHA,
    collect_samples,
    compute_interval_coverage,
    compute_size,
    get_bounds,
    get_limits,
)
from dilstat import MulticlassModel, Reference

POPULATION_SIZE = 2_000_000
# The page's row for each measure, in the order of `collect_limits`. The class is the rarest.
MEASURES = [
    ("Accuracy", ""),
    ("Macro averages", "balanced accuracy"),
    ("Macro averages", "F1"),
    ("Accuracy", "difference"),
    ("One class", "precision"),
    ("One class", "recall"),
    ("One class", "F1"),
]


class Design(NamedTuple):
    row_count: int
    class_shares: tuple[float, ...]
    error_rate: float | None  # the assumed limit
    classifier_error: float = 0.25  # the share of predictions that are replaced at random
    audit_rate: float = 0
    cluster_size: int = 1
    is_weighted: bool = False


DESIGNS = {
    "3 classes, n=90": Design(90, (5, 3, 2), 0.03),
    "3 classes, perfect labels, n=150": Design(150, (14, 5, 1), 0, 0.1),
    "200 classes, perfect labels, n=4,000": Design(4000, (1,) * 200, 0, 0.4),
    "20 clusters of 25": Design(500, (4, 3, 3), 0.02, cluster_size=25),
    "Weights, n=500": Design(500, (4, 3, 2, 1), 0.02, is_weighted=True),
    "Audit of 300 in 3,000": Design(3000, (4, 3, 2, 1), None, audit_rate=0.1),
}


def draw_rows(design, row_count, rng):
    """Return two classifiers, a label and the truth. Each repeats half of the label's errors."""
    shares = np.divide(design.class_shares, sum(design.class_shares))
    clusters = np.arange(row_count) // design.cluster_size

    def draw_classes():
        return rng.choice(len(shares), row_count, p=shares)

    def replace_classes(classes, probability, others):
        return np.where(rng.random(row_count) < probability, others, classes)

    # Half of a cluster's rows share one class, and all share one difficulty.
    truth = replace_classes(draw_classes(), 0.5, draw_classes()[clusters])
    difficulty = rng.uniform(0.3, 1.7, row_count)[clusters]
    label = replace_classes(truth, 0.07, draw_classes())
    rows = pd.DataFrame({"label": label, "truth": truth, "cluster": clusters})
    for name, scale in ("a", 1), ("b", 1.3):
        start, error = replace_classes(truth, 0.5, label), scale * design.classifier_error
        rows[name] = replace_classes(start, error * difficulty, draw_classes())
    rows["weight"] = rng.lognormal(0, 0.6, row_count) * difficulty
    if design.audit_rate:
        rows["gold"] = rows["truth"].where(rng.random(row_count) < design.audit_rate)
    return rows


def fit_rows(design, rows, formula="a ~ label"):
    s = None if design.error_rate is None else Reference(error_rate=design.error_rate)
    options = {
        "truth": "gold" if design.audit_rate else None,
        "cluster": "cluster" if design.cluster_size > 1 else None,
        "weights": "weight" if design.is_weighted else None,
    }
    return MulticlassModel.from_formula(formula, rows, s, **options).fit()


def collect_limits(design, rows, extract=get_limits, class_columns=("conf_lower", "conf_upper")):
    """Return (lower, upper) for each of MEASURES."""
    result, pair = fit_rows(design, rows), fit_rows(design, rows, "a + b ~ label").difference()
    by_class = result.by_class()[list(class_columns)][-3:]
    return np.vstack([extract(result), extract(pair, "accuracy"), by_class])


def simulate_intervals(design, sample_count, rng):
    population, exact = draw_rows(design, POPULATION_SIZE, rng), design._replace(cluster_size=1)
    if design.audit_rate:
        population["label"] = population["truth"]
        exact = exact._replace(error_rate=0, audit_rate=0)
    bounds = collect_limits(exact, population, get_bounds, ("lower", "upper"))
    limits = collect_samples(
        lambda: collect_limits(design, draw_rows(design, design.row_count, rng)), sample_count
    )
    rates = compute_interval_coverage(limits, bounds, [measure for _, measure in MEASURES])
    return [rate._replace(statistic=row) for rate, (row, _) in zip(rates, MEASURES, strict=True)]


def list_multiclass_designs():
    return {name: partial(simulate_intervals, design) for name, design in DESIGNS.items()}


def simulate_tests(design, sample_count, rng):
    """Return the size of the test against chance, and of a difference in accuracy."""
    design, pvalues = design._replace(error_rate=0), []
    for _ in range(sample_count):
        rows = draw_rows(design, design.row_count, rng)
        is_swapped = rng.random(len(rows))[rows["cluster"]] < 0.5
        a, b = np.where(is_swapped, rows[["a", "b"]].T, rows[["b", "a"]].T)
        pair = fit_rows(design, rows.assign(a=a, b=b), "a + b ~ label").difference()
        pvalues.append([fit_rows(design, rows.assign(a=rng.permutation(a))).pvalue, pair.pvalue()])
    pairs = zip(np.transpose(pvalues), ("chance", "difference"), strict=True)
    return [compute_size(values <= ALPHA, measure=name) for values, name in pairs]


def list_multiclass_nulls():
    names = "3 classes, perfect labels, n=150", "20 clusters of 25", "Weights, n=500"
    return {name: partial(simulate_tests, DESIGNS[name]) for name in names}
