"""The exact test: its size, power and tail sums."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr
from scipy.stats import binom, multinomial, norm, qmc

from dilstat import DilationModel, Reference
from dilstat.inference.constants import MAX_SCREENING_ROOT, MAX_TAIL_RATIO, PSEUDO_COUNT
from dilstat.inference.dilation.boundary import build_boundary_table
from dilstat.inference.dilation.cut_points import FLOAT32_ERROR, MAX_FLOAT32_SIZE
from dilstat.inference.dilation.exact_tails import TRUNCATION_ERROR, ExactTails
from dilstat.inference.dilation.likelihood_root import compute_one_step_root
from dilstat.inference.dilation.lr import compute_tail_bound
from tests.reference.shortcuts import (
    compute_boundary_shares,
    draw_random_cases,
    enumerate_tables,
    fit,
    run_batch_tests,
)

FLIP = [2, 3, 0, 1]


def find_rejected_tables(tables, s, method):
    tables = tables[(tables[:, 0] + tables[:, 2]) % tables.sum(1) > 0]
    references = [Reference(specificity=s[0], sensitivity=s[1])] * len(tables)
    outcomes = run_batch_tests(tables, references, method)
    return tables[[outcome.pvalue <= 0.05 for outcome in outcomes]]


def compute_two_sided_root(tables, s):
    errors = 1 - np.array(s)
    return np.maximum(
        compute_one_step_root(tables.T, *errors), compute_one_step_root(tables.T[FLIP], *errors)
    )


@pytest.mark.parametrize("s", [(0.9, 0.9), (1, 0.9), (0.99, 0.95), (0.7, 0.8), (1, 1)])
def test_size_over_all_tables_of_20(s):
    rejected = find_rejected_tables(enumerate_tables(20), s, "exact")
    nulls = []
    for tau in np.linspace(1 - s[0], s[1], 13):
        for prevalence in np.linspace(0, 1, 13):
            boundary = compute_boundary_shares(tau, prevalence, s)
            nulls += boundary, boundary[FLIP], (boundary + boundary[FLIP]) / 2
    shares = nulls / np.sum(nulls, axis=1, keepdims=True)
    sizes = multinomial.pmf(rejected, 20, shares[:, None]).sum(1)
    assert 0.025 < np.nanmax(sizes) <= 0.05


def test_power_is_twice_bcs_on_design_3():
    design_3, design_4 = [0.31, 0.19, 0.19, 0.31], [0.35, 0.15, 0.15, 0.35]
    tables = enumerate_tables(50)
    probabilities = multinomial.pmf(tables, 50, design_3) + multinomial.pmf(tables, 50, design_4)
    is_probable = probabilities > 3e-7
    assert probabilities[~is_probable].sum() < 5e-4
    exact_region, paper_region = (
        find_rejected_tables(tables[is_probable], (0.9, 0.9), method) for method in ("exact", "bcs")
    )
    paper_power = multinomial.pmf(paper_region, 50, design_3).sum()
    assert paper_power == pytest.approx(0.027, abs=0.002)
    assert multinomial.pmf(exact_region, 50, design_3).sum() > 2 * paper_power
    assert multinomial.pmf(exact_region, 50, design_4).sum() > 0.375


def test_statistic_is_likelihood_root_with_pseudo_counts():
    for table, s in [((18, 7, 7, 18), (0.9, 0.9)), ((38, 87, 2, 35), (1, 0.9))]:
        counts = np.array(table) + np.array([0, PSEUDO_COUNT, PSEUDO_COUNT, 0])

        def compute_deviance(x, counts=counts, s=s):
            return 2 * rel_entr(counts, counts.sum() * compute_boundary_shares(*x, s)).sum()

        limits = [(1.001 - s[0], s[1] - 0.001), (0.001, 0.999)]
        expected = minimize(compute_deviance, [0.5, 0.5], bounds=limits).fun ** 0.5
        assert fit(table, s, method="exact").statistic == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("s", [(0.9, 0.9), (1, 0.8), (1, 1)])
@pytest.mark.parametrize("level", [0.7, 1.7, 2.5])
def test_tails_match_exhaustive_enumeration(s, level):
    tables, errors = enumerate_tables(40), 1 - np.array(s)
    tail_tables = tables[compute_two_sided_root(tables, s) >= level]
    for u, v in [(0.5, 0.5), (0.97, 0.2), (0.1, 0.03), (0.2, 0.9)]:
        shares = np.array(build_boundary_table(u, v, *errors))
        expected = multinomial.pmf(tail_tables, 40, shares / shares.sum()).sum()
        actual = ExactTails(40, shares[:, None], *errors).compute_max_tails([level])[0]
        assert actual == pytest.approx(expected, abs=TRUNCATION_ERROR)


@pytest.mark.parametrize(
    ("n", "u", "v", "s"),
    [
        (10**5, 0.5, 0.5, (0.9, 0.9)),
        (10**5, 0.9, 0.002, (1, 1)),
        (10**9, 1 - 5e-9, 0.4, (0.9, 0.9)),
        (10**9, 2e-9, 3e-9, (0.9, 0.9)),
    ],
)
def test_strided_tails_match_simulation(n, u, v, s):
    errors = 1 - np.array(s)
    p = np.array(build_boundary_table(u, v, *errors))
    first, second, third = qmc.Sobol(3, seed=0).random(2**13).T
    positive = binom.ppf(first, n, p[0] + p[2])
    fn = binom.ppf(second, positive, p[2] / (p[0] + p[2]))
    fp = binom.ppf(third, n - positive, p[1] / (p[1] + p[3]))
    tables = np.column_stack([positive - fn, fp, fn, n - positive - fp])
    actual = ExactTails(n, p[:, None], *errors).compute_max_tails([1.8])[0]
    assert actual == pytest.approx(np.mean(compute_two_sided_root(tables, s) >= 1.8), abs=0.0025)


@pytest.mark.parametrize("bracket", [(0.2, 0.3), (1.5, 1.8), (3.0, 3.1)])
def test_quantile_matches_exhaustive_enumeration(bracket):
    rng = np.random.default_rng(0)
    for n, s in [(9, (1, 1)), (25, (1, 0.9)), (30, (0.8, 0.95))]:
        tables, errors = enumerate_tables(n), 1 - np.array(s)
        nulls = np.array(build_boundary_table(*rng.uniform(0.05, 0.95, (2, 6)), *errors))
        roots = compute_two_sided_root(tables, s)
        order = np.argsort(-roots)
        tails = np.max([multinomial.pmf(tables[order], n, p).cumsum() for p in nulls.T], axis=0)
        _, actual = ExactTails(n, nulls, *errors).compute_tails_and_quantile([], 0.05, *bracket)
        assert actual == pytest.approx(roots[order][(tails > 0.05).argmax()], abs=1e-5)


@pytest.mark.parametrize("n", [5, 100, 3000, MAX_FLOAT32_SIZE])
def test_float32_statistic_is_within_error_bound(n):
    rng = np.random.default_rng(0)
    errors = rng.choice([0, 0.001, 0.02, 0.3], (2, 20_000))
    nulls = np.transpose(build_boundary_table(*rng.beta(0.15, 0.15, errors.shape), *errors))
    tables = rng.multinomial(n, nulls / nulls.sum(1, keepdims=True)).T
    expected = compute_one_step_root(tables, *errors)
    actual = compute_one_step_root(tables.astype(np.float32), *errors.astype(np.float32))
    assert actual.dtype == np.float32
    assert abs(actual.clip(min=0) - expected.clip(min=0)).max() < FLOAT32_ERROR / 2


def test_tail_bound_exceeds_exact_tail():
    tables = enumerate_tables(30)
    for shares in ([0.25] * 4, [0.9, 0.05, 0.03, 0.02]):
        roots = np.sqrt(2 * rel_entr(tables, 30 * np.array(shares)).sum(1).clip(min=0))
        probabilities = multinomial.pmf(tables, 30, shares)
        for level in (3.0, 5.0, 7.0):
            assert 0 < probabilities[roots >= level].sum() <= compute_tail_bound(np.array(level))


@pytest.mark.parametrize("s", [(1, 1), (1, 0.6), (0.9, 0.98)])
def test_screening_bound_exceeds_exact_tail(s):
    margins, errors = np.sin(np.linspace(0, np.pi / 2, 9)) ** 2, 1 - np.array(s)
    nulls = np.array(build_boundary_table(margins.repeat(9), np.tile(margins, 9), *errors))
    roots = np.linspace(1.5, MAX_SCREENING_ROOT, 11)
    for n in (6, 20, 44):
        tails = ExactTails(n, nulls, *errors).compute_max_tails(roots)
        assert (tails < MAX_TAIL_RATIO / 2 * 2 * norm.sf(roots)).all()


@pytest.mark.parametrize(
    "s", [(0.98, 0.9), Reference(sensitivity=(0.85, 1), specificity=(0.95, 1))]
)
def test_intervals_from_decisions_equal_those_from_pvalues(s):
    tables = np.random.default_rng(0).multinomial(40, [0.25, 0.1, 0.12, 0.53], 16)
    model = DilationModel.from_studies(pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"]), s=s)
    tested = model.fit()
    assert 0 < tested.to_frame()["reject"].sum() < len(tables)
    pd.testing.assert_frame_equal(model.fit().conf_int(), tested.conf_int(), check_exact=True)


def test_pvalue_over_ranges_is_maximum_over_corners():
    corners = [(s0, s1) for s0 in (0.97, 1) for s1 in (0.96, 1)]
    ranges = Reference(specificity=(0.97, 1), sensitivity=(0.96, 1))
    for table in np.random.default_rng(0).multinomial(30, [0.3, 0.1, 0.1, 0.5], 8).tolist():
        assert fit(table, ranges).pvalue == pytest.approx(
            max(fit(table, s).pvalue for s in corners)
        )


def test_result_is_invariant_to_label_swap():
    for table, s in draw_random_cases(4, 12, sizes=(15, 40, 400)):
        original, swapped = fit(table, s, method="exact"), fit(table[::-1], s[::-1], method="exact")
        for name in ("statistic", "critical_value", "pvalue", "verdict"):
            assert getattr(original, name) == getattr(swapped, name)


def test_extreme_pvalues_are_small_and_positive():
    assert 0 < fit((33, 2, 2, 102), (1, 0.9)).pvalue < 1e-6
    assert 0 < fit((10**12, 0, 1, 10**12), (1, 1)).pvalue < 1e-100


def test_default_controls_size_in_bcs_worst_case():
    shares = [0.17776, 0.64224, 0.00864, 0.17136]
    tables = np.random.default_rng(0).multinomial(100, shares, 1500)
    references = [Reference(sensitivity=0.9, specificity=0.9)] * len(tables)

    def compute_rejection_rate(method):
        outcomes = run_batch_tests(tables, references, method)
        return np.mean([outcome.pvalue <= 0.05 for outcome in outcomes])

    assert compute_rejection_rate("bcs") > 0.2
    assert compute_rejection_rate("auto") < 0.05
