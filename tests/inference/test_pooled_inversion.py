"""Pooled breakdown values and minimum tests, against new fits and the intervals they invert."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

from benchmarks.validity.pooling import compute_true_bounds, make_table
from dilstat import Reference
from dilstat.assumptions.reference import as_reference
from dilstat.identification.measures import MEASURE_INDEX
from dilstat.inference.pooling.inversion import (
    compute_pooled_minimum_pvalue,
    find_pooled_breakdown,
    find_pooled_minimum_breakdown,
)
from tests.inference.test_pooling import LME4, LOGITS, make_huge_counts, pool_counts

HARRISON = np.array(LME4["harrison"]["counts"])
S = (0.95, 0.9)
VALIDATION = Reference.from_validation(tp=180, fn=20, tn=392, fp=8)
OFFSET = 0.001  # in accuracy, to either side of a breakdown value


@cache
def get_harrison_pool():
    return pool_counts(HARRISON, S)


def pool_at_accuracy(row, accuracy):
    """Return the pool with the accuracies that this breakdown row varies set to `accuracy`."""
    s = [(S[0], accuracy), (accuracy, S[1]), (accuracy, accuracy)][row]
    return get_harrison_pool().refit(as_reference(s))


def test_refit_equals_new_fit():
    pool, expected = pool_counts(HARRISON, S), pool_counts(HARRISON, (0.85, 0.8))
    pool.compute_prediction_intervals()  # cached results must not carry over
    refitted = pool.refit(expected.s)
    assert refitted.outcome.pvalue == expected.outcome.pvalue
    assert refitted.compute_intervals() == pytest.approx(expected.compute_intervals())
    assert refitted.compute_prediction_intervals() == pytest.approx(
        expected.compute_prediction_intervals()
    )


def test_apparent_intervals_equal_intervals_at_perfect_reference():
    incompatible = pool_counts(HARRISON, (0.3, 0.95))
    assert incompatible.outcome.verdict == "incompatible"
    for pool in pool_counts(HARRISON, S, "independent"), incompatible:
        expected = pool_counts(HARRISON).compute_intervals(0.1)
        assert pool.compute_apparent_intervals(0.1) == pytest.approx(expected)


def test_case_control_apparent_intervals_use_implied_reference_rate():
    pool = pool_counts(HARRISON, S, case_control=len(HARRISON))
    lower, upper = pool.compute_apparent_intervals().T
    assert ((lower - 1e-9 <= pool.apparent) & (pool.apparent <= upper + 1e-9)).all()
    assert lower[MEASURE_INDEX["prevalence"]] == pytest.approx(0.05 + 0.2 * 0.85)


def test_minimum_pvalue_matches_t_test_for_huge_studies():
    pool = pool_counts(make_huge_counts(LOGITS))
    expected = stats.ttest_1samp(LOGITS[:, 1], LOGITS[:, 1].mean() - 0.4).pvalue
    required = {"sensitivity": expit(LOGITS[:, 1].mean() - 0.4)}
    assert compute_pooled_minimum_pvalue(pool, required, 0.05) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("s", "alpha"), [(S, 0.3), (VALIDATION, 0.05), (((0.93, 1), (0.9, 1)), 0.01)]
)
def test_minimum_pvalue_inverts_interval(s, alpha):
    pool = pool_counts(HARRISON, s)
    sensitivity, specificity = pool.compute_intervals(alpha)[:2, 0]
    required = {"sensitivity": sensitivity, "specificity": specificity - 0.05}
    assert compute_pooled_minimum_pvalue(pool, required, 0.1) == pytest.approx(alpha, rel=0.001)
    assert compute_pooled_minimum_pvalue(pool, {"specificity": specificity}, alpha) > alpha
    assert compute_pooled_minimum_pvalue(pool, {"specificity": specificity - 1e-9}, alpha) <= alpha


def test_minimum_pvalue_at_extreme_requirements():
    pool = get_harrison_pool()
    assert compute_pooled_minimum_pvalue(pool, {"sensitivity": 1.0}, 0.05) == 1
    assert 0 < compute_pooled_minimum_pvalue(pool, {"specificity": 0.0}, 0.05) < 0.001


def test_breakdown_separates_verdicts_of_new_fits():
    values = find_pooled_breakdown(get_harrison_pool())
    for row, (estimate, limit) in enumerate(values):
        below, above = (pool_at_accuracy(row, estimate + step) for step in (-OFFSET, OFFSET))
        assert (
            below.bounds[MEASURE_INDEX["youden"], 0] < 0 < above.bounds[MEASURE_INDEX["youden"], 0]
        )
        below, above = (pool_at_accuracy(row, limit + step) for step in (-OFFSET, OFFSET))
        assert below.outcome.pvalue > 0.05 > above.outcome.pvalue
    inverted = find_pooled_breakdown(pool_counts(HARRISON[:, [2, 3, 0, 1]], S))
    assert inverted == pytest.approx(values, abs=0.002)


def test_breakdown_estimate_matches_monte_carlo_root():
    pool, rng = pool_counts(HARRISON, (0.8, 0.7)), np.random.default_rng(0)
    logits = rng.multivariate_normal(
        pool.estimates.mean, pool.estimates.between_covariance, 100_000
    )
    shares = make_table(*expit(logits).T)
    expected = optimize.brentq(lambda s: np.median(compute_true_bounds(shares, s, s)[2, 0]), 0.7, 1)
    values = find_pooled_breakdown(pool)
    assert values[2, 0] == pytest.approx(expected, abs=0.003)
    assert values[1].tolist() == [1, 1]  # no specificity is sufficient at a sensitivity of 0.7


def test_minimum_breakdown_separates_new_fits():
    values = find_pooled_minimum_breakdown(get_harrison_pool(), {"sensitivity": 0.7}, 0.05)
    for row, (estimate, limit) in enumerate(values):
        below, above = (pool_at_accuracy(row, estimate + step) for step in (-OFFSET, OFFSET))
        assert below.bounds[0, 0] < 0.7 < above.bounds[0, 0]
        below, above = (pool_at_accuracy(row, limit + step) for step in (-OFFSET, OFFSET))
        assert below.compute_intervals()[0, 0] < 0.7 < above.compute_intervals()[0, 0]


def test_unattainable_breakdown_is_nan():
    pool = get_harrison_pool()
    assert np.isnan(find_pooled_minimum_breakdown(pool, {"specificity": 0.99}, 0.05)).all()
    assert np.isnan(find_pooled_breakdown(pool_counts(HARRISON, S, "independent"))).all()


def test_pool_without_estimates_gives_nan():
    pool, required = pool_counts(HARRISON[:2], S), {"sensitivity": 0.5}
    assert pool.refit(VALIDATION).outcome.verdict == "not estimable"
    assert np.isnan(pool.compute_apparent_intervals()).all()
    assert np.isnan(compute_pooled_minimum_pvalue(pool, required, 0.05))
    assert np.isnan(find_pooled_breakdown(pool)).all()
    assert np.isnan(find_pooled_minimum_breakdown(pool, required, 0.05)).all()
