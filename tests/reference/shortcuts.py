"""Helpers that fit and draw tables. s is (specificity, sensitivity)."""

import warnings
from dataclasses import replace

import numpy as np

from dilstat import DilationModel, DilstatWarning, Reference
from dilstat.assumptions.dependence import as_restriction
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.verdicts import run_dilation_tests
from dilstat.inference.options import FitOptions


def fit(table, s, dependence=None, **options):
    """Fit (tp, fp, fn, tn), without the warnings that a result's notes repeat."""
    counts = dict(zip(("tp", "fp", "fn", "tn"), map(int, table), strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DilstatWarning)
        return DilationModel.from_counts(**counts, s=s, dependence=dependence).fit(**options)


def draw_random_cases(seed, count, *, sizes=(30, 100, 1000), min_cell=0):
    """Yield `count` pairs of a random table and an imperfect s that fits it."""
    rng = np.random.default_rng(seed)
    while count:
        s = tuple(rng.choice([0.7, 0.8, 0.9, 0.95, 0.99, 1], 2).tolist())
        table = rng.multinomial(rng.choice(sizes), rng.dirichlet([2, 1, 1, 2]))
        rate = (table[0] + table[2]) / table.sum()
        if table.min() >= min_cell and 1 - s[0] + 1e-9 < rate < s[1] - 1e-9 and sum(s) < 2:
            count -= 1
            yield tuple(table.tolist()), s


def enumerate_tables(n):
    """Return every table (tp, fp, fn, tn) with `n` observations, one per row."""
    first_cells = np.indices((n + 1,) * 3).reshape(3, -1).T
    first_cells = first_cells[first_cells.sum(1) <= n]
    return np.column_stack([first_cells, n - first_cells.sum(1)])


def compute_boundary_shares(tau, prevalence, s):
    """Return the table with P(t = 1) = `tau` on the informative boundary of the dilations."""
    s0, s1 = s
    return np.array(
        [
            tau * prevalence + (1 - s0) * (1 - prevalence),
            (1 - prevalence) * (tau - 1 + s0),
            (s1 - tau) * prevalence,
            (1 - tau) * (1 - prevalence) + (1 - s1) * prevalence,
        ]
    ).clip(min=0)


def run_batch_tests(tables, references, method, dependence=None, detail=Detail.DECISION):
    """Return the findings at 5% for many tables. By default only each p-value's side is exact."""
    options = FitOptions.from_arguments(as_restriction(dependence), method, 0.05, False)
    references = list(map(options.resolve_reference, references))
    batch = replace(Batch.from_counts(tables), restriction=options.restriction)
    return run_dilation_tests(batch, references, options, detail=detail)


def draw_tables_near_boundary(seed, count, sizes, min_expected=0):
    """Yield `count` pairs of an informative table, with a root from about 1 to 3, and its s."""
    rng = np.random.default_rng(seed)
    while count:
        s, n = tuple(rng.choice([0.7, 0.8, 0.9, 0.95, 0.99, 1], 2).tolist()), rng.choice(sizes)
        null = compute_boundary_shares(rng.uniform(1 - s[0], s[1]), rng.beta(1.5, 1.5), s)
        table = rng.multinomial(n, null / null.sum(), 40)
        findings = run_batch_tests(
            table, [Reference(specificity=s[0], sensitivity=s[1])] * 40, "lr"
        )
        best = table[np.argmax([each.statistic * each.is_above_chance for each in findings])]
        if n * null.min() >= min_expected and 0 < best[0] + best[2] < n:
            count -= 1
            yield best, s
