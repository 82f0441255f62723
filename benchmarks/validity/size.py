"""Size and power of the test of dilation, in simple random samples."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import gammaln

from benchmarks.validity.coverage import ODDS_RATIO_DESIGNS
from benchmarks.validity.rates import ALPHA, compute_rejection_rate, compute_size
from benchmarks.validity.sampling import (
    FLIP,
    compute_boundary_table,
    compute_error_rate_boundary,
    compute_odds_ratio_table,
    draw_counts,
    draw_validation_studies,
    fit_tables,
)
from benchmarks.validity.study import scale_count
from dilstat import OddsRatio, Reference
from dilstat.assumptions.reference import as_reference
from dilstat.simulation import paper_designs, rejection_rates
from tests.reference.shortcuts import enumerate_tables, run_batch_tests

REFERENCES = [(0.9, 0.9), (1, 0.9), (0.99, 0.95), (0.7, 0.8), (1, 1)]
ENUMERATED_SIZES = {"auto": (20, 50), "lr": (20, 50, 100), "bcs": (100,)}
BATCH_SIZE = 2048


def find_rejections(tables, references, method="auto", dependence=None):
    """Return whether each table is rejected. `references` is one Reference, or one for each."""
    if isinstance(references, Reference):
        references = [references] * len(tables)
    positives, index_positives = tables[:, 0] + tables[:, 2], tables[:, 0] + tables[:, 1]
    n, is_rejected = tables[0].sum(), np.zeros(len(tables), bool)
    # The exact test shares work between tables with equal margins.
    order = np.lexsort([np.minimum(x, n - x) for x in (index_positives, positives)])
    order = order[positives[order] % n > 0]
    for start in range(0, len(order), BATCH_SIZE):
        batch = order[start : start + BATCH_SIZE]
        batch_references = [references[index] for index in batch]
        outcomes = run_batch_tests(tables[batch], batch_references, method, dependence)
        is_rejected[batch] = [outcome.pvalue <= ALPHA for outcome in outcomes]
    return is_rejected


def scale_enumerated_size(n, scale):
    """Return a smaller `n`, for a `scale` below 1, that has about `scale` times the tables."""
    return max(round(n * min(scale, 1) ** (1 / 3)), 4)


def compute_largest_size(s, method, n):
    """Return the largest rejection probability over a grid of null populations, in percent."""
    grid = np.sin(np.linspace(1e-3, np.pi / 2 - 1e-3, 21)) ** 2
    edge = np.array([compute_boundary_table(u, v, s) for u, v in product(grid, grid)])
    nulls = np.vstack([edge, edge[:, FLIP], (0.8 * edge + 0.2 * edge[:, FLIP])[::4]])
    tables = enumerate_tables(n)
    if method == "bcs":  # a lower bound on its size, from a ninth of the tables at n = 100
        tables = tables[tables.min(1) == 0]
    rejected = tables[find_rejections(tables, as_reference(s), method)].astype(float)
    log_coefficients = gammaln(n + 1) - gammaln(rejected + 1).sum(1)
    return 100 * max(np.exp(log_coefficients + rejected @ np.log(p)).sum() for p in nulls)


def tabulate_size(scale):
    columns = {}
    for method, sizes in ENUMERATED_SIZES.items():
        for n in (scale_enumerated_size(each, scale) for each in sizes):
            sizes_by_s = {str(s): f"{compute_largest_size(s, method, n):.2f}" for s in REFERENCES}
            columns[f'`"{method}"`, n={n}'] = sizes_by_s
    return pd.DataFrame(columns).rename_axis("s")


def tabulate_power(scale):
    designs = {name: paper_designs()[name] for name in ("Design 3", "Design 4")}
    enumerated = [scale_enumerated_size(n, scale) for n in (50, 100)]
    rates = pd.concat(
        rejection_rates(designs, n, method=["auto", "lr", "bcs"], replications=x, progress=False)
        for n, x in ((enumerated, "all"), (500, scale_count(4000, scale)))
    ).sort_values(["design", "n"], kind="stable")
    columns = {}
    for row in rates.itertuples():
        error = f"±{100 * row.std_error:.1f}" if row.n == 500 else ""
        column = columns.setdefault(f"{row.design}, n={row.n}", {})
        column[f'`"{row.method}"`'] = f"{100 * row.rate:.1f}{error}"
    return pd.DataFrame(columns).rename_axis("Test")


def simulate_tests(shares, n, s, sample_count, rng, methods=("auto",), dependence=None):
    tables = draw_counts(n, shares, sample_count, rng)
    tables, inverse = np.unique(tables, axis=0, return_inverse=True)
    return [
        compute_size(
            find_rejections(tables, as_reference(s), method, dependence)[inverse],
            "Size" if method == "auto" else f'Size, `"{method}"`',
        )
        for method in methods
    ]


def list_large_samples():
    """Return boundary designs by the expected count of their smallest cell."""
    designs, references = {}, [*REFERENCES, (0.999, 0.999)]
    for n, (index, s), (step, cell) in product(
        (1000, 100_000), enumerate(references), enumerate((0.5, 2, 10, 45, 100))
    ):
        # The small cell is fn, made so by a high rate of positives or by a low prevalence.
        share = cell / n / (sum(s) - 1)
        prevalence = 0.5 if index % 2 else min(10 * share, share**0.5)
        shares = compute_boundary_table(1 - share / prevalence, prevalence, s)
        designs[f"n={n:,}, s={s}, cell {cell}"] = partial(
            simulate_tests, shares[FLIP] if step % 2 else shares, n, s, methods=("auto", "lr")
        )
    return designs


def list_range_nulls():
    """Return designs with the true s at the least favourable corner of ranges."""
    ranges = Reference(specificity=(0.95, 1), sensitivity=(0.85, 0.95))
    return {
        f"n={n:,}, prevalence {prevalence}": partial(
            simulate_tests, compute_boundary_table(u, prevalence, (0.95, 0.85)), n, ranges
        )
        for n, u, prevalence in [
            (100, 0.5, 0.5),
            (100, 0.9, 0.2),
            (1000, 0.5, 0.3),
            (1000, 0.97, 0.2),
        ]
    }


def list_validation_nulls():
    def simulate(shares, n, s, class_size, sample_count, rng):
        tables = draw_counts(n, shares, sample_count, rng)
        references = draw_validation_studies(class_size, s, sample_count, rng)
        return [compute_size(find_rejections(tables, references))]

    return {
        f"n={n:,}, s={s}, prevalence {prevalence}, {2 * class_size} validated": partial(
            simulate, compute_boundary_table(u, prevalence, s), n, s, class_size
        )
        for s, (u, prevalence), (n, class_size) in product(
            [(0.98, 0.9), (0.9, 0.9), (0.995, 0.97), (0.8, 0.85), (0.92, 1)],
            [(0.5, 0.5), (0.15, 0.1), (0.9, 0.3)],
            [(100, 30), (100, 1000), (2000, 100), (2000, 1000), (100_000, 30), (100_000, 300)],
        )
    }


def list_restriction_nulls():
    """Return designs on the boundary that a "wrongly_agree" restriction moves."""
    designs = {}
    for (name, repeated_fp, repeated_fn), s, n in product(
        [("y1", 0, 0.5), ("y0", 0.5, 0), ("both", 0.5, 0.5)],
        [(0.9, 0.9), (1, 0.9), (0.99, 0.99), (0.7, 0.85)],
        (30, 2000),
    ):
        e0, e1 = 1 - s[0], 1 - s[1]
        min_tau = max(repeated_fp * e0, (1 - repeated_fn) * e1)
        for tau, prevalence in [(0.5, 0.5), (0.35, 0.2), (min_tau + 0.002, 0.4), (0.65, 0.9)]:
            # t is independent of y, and repeats as few of the reference's errors as it may.
            tp = prevalence * (tau - (1 - repeated_fn) * e1) + (1 - prevalence) * repeated_fp * e0
            q = prevalence * s[1] + (1 - prevalence) * e0
            shares = np.array([tp, tau - tp, q - tp, 1 - tau - q + tp])
            designs[f"{name}, n={n:,}, s={s}, prevalence {prevalence}"] = partial(
                simulate_tests, shares, n, s, dependence=f"wrongly_agree_{name}"
            )
    return designs


def simulate_fits(shares, n, s, sample_count, rng, **options):
    results = fit_tables(draw_counts(n, shares, sample_count, rng), s, **options)
    return [compute_rejection_rate(results.to_frame()["verdict"])]


def list_error_rate_nulls():
    return {
        f"n={n:,}, error rate {error_rate}": partial(
            simulate_fits,
            compute_error_rate_boundary(tau, prevalence, error_rate),
            n,
            Reference(error_rate=error_rate),
        )
        for tau, prevalence, error_rate, n in [
            (0.5, 0.45, 0.05, 200),
            (0.7, 0.5, 0.1, 60),
            (0.15, 0.1, 0.02, 500),
            (0.3, 0.3, 0.002, 300),
            (0.8, 0.6, 0.05, 5000),
        ]
    }


def list_odds_ratio_nulls():
    """Return designs with a useless index test, and the true odds ratio at either limit."""
    designs = {}
    for n, prevalence, accuracy, s, limits, ratio in ODDS_RATIO_DESIGNS:
        rate = compute_odds_ratio_table(prevalence, accuracy, s, ratio)[:2].sum()
        for limit in limits:
            null = compute_odds_ratio_table(
                prevalence, (1 - rate, rate), s, np.clip(limit, 1e-9, 1e9)
            )
            designs[f"n={n:,}, ratio {limit}"] = partial(
                simulate_fits, null, n, as_reference(s), dependence=OddsRatio(*limits)
            )
    return designs
