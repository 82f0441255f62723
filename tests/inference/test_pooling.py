"""The pooled model against lme4, a direct Laplace approximation, and exact normal theory."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

from benchmarks.validity.pooling import AUDIT, NULLS, SKIN, compute_true_bounds, make_table
from dilstat.assumptions.dependence import as_restriction
from dilstat.assumptions.reference import Reference, as_reference
from dilstat.fitting import fit_pool
from dilstat.identification.measures import MEASURE_INDEX
from dilstat.inference.options import FitOptions
from dilstat.inference.pooling.inversion import compare_subgroups
from dilstat.inference.pooling.likelihood import LaplaceLikelihood, pack_parameters
from dilstat.inference.pooling.studies import build_binomials
from dilstat.tables.sample import Sample

LME4 = json.loads((Path(__file__).parents[1] / "reference" / "pooling.json").read_text())


def pool_counts(counts, s=(1, 1), dependence=None, case_control=0, prevalence=(0.2, 0.2)):
    """The first `case_control` studies are case-control samples."""
    studies = {
        str(row): Sample(tuple(cells), prevalence=prevalence if row < case_control else None)
        for row, cells in enumerate(np.asarray(counts).tolist())
    }
    options = FitOptions.from_arguments(as_restriction(dependence), "auto", 0.05, joint=False)
    return fit_pool(studies, as_reference(s), options)


@cache
def get_audit_pool():
    return pool_counts(LME4["audit"]["counts"])


def make_huge_counts(logits):
    """Return counts so large that `logits` are known, and the model is that of a normal sample."""
    return (make_table(*expit(logits).T) * 10**7).round().astype(int)


LOGITS = np.random.default_rng(3).normal([-0.5, 0.9, 0.6], [0.4, 0.5, 0.6], (6, 3))


@pytest.mark.parametrize(
    ("name", "case_control"),
    [
        ("audit", 0),
        ("skin", 0),
        ("harrison", 0),
        ("one_class", 0),
        ("mixed", 4),
        ("case_control", 14),
    ],
)
def test_estimates_agree_with_lme4(name, case_control):
    expected = LME4[name]
    pool = pool_counts(expected["counts"], case_control=case_control)
    used = slice(3 - len(expected["logit"]), 3)
    estimates = pool.estimates
    assert estimates.proportions[used] == pytest.approx(expit(expected["logit"]), abs=0.001)
    assert (abs(np.subtract(estimates.mean[used], expected["logit"])) / expected["se"]).max() < 0.02
    assert estimates.between_sd[used] == pytest.approx(expected["sd"], abs=0.01)
    assert pool.correlation[used, used] == pytest.approx(
        np.array(expected["correlation"]), abs=0.01
    )
    # Student's allowance for a dozen studies, and no more.
    limits = logit([pool.heterogeneity[end][used] for end in ("lower", "upper")])
    ratios = np.ptp(limits, axis=0) / (2 * 1.96 * np.array(expected["se"]))
    assert 1.05 < ratios.min() <= ratios.max() < 1.3


def test_loss_and_gradient_match_direct_laplace_approximation():
    binomials = build_binomials([Sample(tuple(row)) for row in LME4["skin"]["counts"][:4]])
    mean, between = np.array([-2.0, -1.0, 3.0]), np.array([[1, 0.3, 0], [0.3, 2, -1], [0, -1, 1.5]])
    precision, expected = np.linalg.inv(between), 0.0
    for successes, failures in zip(binomials.successes.T, binomials.failures.T, strict=True):

        def compute_negative_log_posterior(eta, successes=successes, failures=failures):
            prior = (eta - mean) @ precision @ (eta - mean) / 2
            return prior - successes @ np.log(expit(eta)) - failures @ np.log(expit(-eta))

        mode = optimize.minimize(compute_negative_log_posterior, mean, tol=1e-9)
        curvature = precision + np.diag((successes + failures) * expit(mode.x) * expit(-mode.x))
        expected += mode.fun + np.linalg.slogdet(between @ curvature)[1] / 2
    likelihood, point = (
        LaplaceLikelihood(binomials.successes, binomials.failures),
        pack_parameters(mean, between),
    )
    assert likelihood.compute_loss(point[None, None])[0] == pytest.approx(expected, abs=1e-5)
    for parameters in point, 3 * point:  # the second is beyond SD_PENALTY_THRESHOLD
        numeric = optimize.approx_fprime(
            parameters, lambda x: likelihood.compute_loss(x[None, None])[0][0], 1e-6
        )
        assert likelihood.compute_loss(parameters[None, None])[1][0] == pytest.approx(
            numeric, abs=2e-3
        )


def test_huge_studies_match_t_intervals_and_t_test():
    pool, k = pool_counts(make_huge_counts(LOGITS)), len(LOGITS)
    mean, sd = LOGITS.mean(0), LOGITS.std(0, ddof=1)
    for alpha in 0.05, 0.2:
        margins = stats.t.isf(alpha / 2, k - 1) * sd * np.array([[-1], [1]]) / np.sqrt(k)
        assert pool.compute_intervals(alpha)[:2] == pytest.approx(
            expit(mean + margins).T[1:], abs=0.002
        )
        new = expit(mean + margins * np.sqrt(k + 1)).T[1:]
        assert pool.compute_prediction_intervals(alpha)[:2] == pytest.approx(new, abs=0.01)
    # With a perfect reference the null is that the log odds ratio is 0.
    expected = stats.ttest_1samp(LOGITS[:, 1] + LOGITS[:, 2], 0).pvalue
    assert pool.outcome.pvalue == pytest.approx(expected, rel=0.05)
    assert pool.heterogeneity["i2"] == pytest.approx(1, abs=0.001)


def test_statistic_is_distance_to_nearest_null_mean():
    s, study_count = (0.97, 0.9), len(LOGITS)
    # An outlying logit adds little variance to the within-study statistic, so the model decides.
    logits = LOGITS + np.outer(np.eye(study_count)[0], [0, 2.5, 0])
    result = pool_counts(make_huge_counts(logits), s)
    mean, error_root = logits.mean(0), np.linalg.cholesky(np.cov(logits.T) / study_count)
    effects = stats.qmc.MultivariateNormalQMC(np.zeros(3), np.cov(logits.T, ddof=0), rng=0)
    effects = effects.random(2**13)

    def compute_lower_bound(t_scores):
        shares = make_table(*expit(mean + error_root @ t_scores + effects).T)
        return np.median(compute_true_bounds(shares, *s)[2, 0])

    nearest = optimize.minimize(
        lambda t_scores: t_scores @ t_scores,
        np.zeros(3),
        constraints={"type": "eq", "fun": compute_lower_bound},
        options={"eps": 0.05, "ftol": 1e-4},
    )
    expected = stats.norm.isf(stats.t.sf(np.sqrt(nearest.fun), study_count - 1))
    assert result.outcome.statistic == pytest.approx(expected, rel=0.01)
    assert stats.norm.sf(expected) * 0.95 < result.outcome.pvalue < 1.2 * stats.norm.sf(expected)


def test_subgroup_test_approximates_two_sample_t_test():
    other = LOGITS[::-1] + np.array([0, 0.9, 0.3])
    pvalues = compare_subgroups(
        [pool_counts(make_huge_counts(LOGITS)), pool_counts(make_huge_counts(other))]
    )[:2, 1]
    expected = stats.ttest_ind(LOGITS, other).pvalue[1:]
    assert expected[0] < 0.05 < expected[1]
    assert (expected * 0.97 < pvalues).all()
    assert (pvalues < 1.3 * expected).all()


def test_prevalence_difference_rejects_only_equal_apparent_values():
    def make_counts(prevalence):
        y = expit(logit(prevalence) + LOGITS[:, :1] / 10)
        cases, others = np.outer([0.9, 0.1], [0.85, 0.15]), np.outer([0.1, 0.9], [0.05, 0.95])
        return (10**4 * (y * cases.ravel() + (1 - y) * others.ravel())).astype(int)

    pools = [pool_counts(make_counts(prevalence), (0.95, 0.85)) for prevalence in (0.1, 0.6)]
    assert compare_subgroups([each.as_apparent() for each in pools])[:2, 1].max() < 0.001
    assert compare_subgroups(pools)[:, 1].min() == 1


def test_results_are_equivariant_to_label_and_study_order():
    counts = np.array(LME4["harrison"]["counts"])
    first, swapped = (
        pool_counts(counts, (0.95, 0.87)),
        pool_counts(counts[::-1, ::-1], (0.87, 0.95)),
    )
    assert swapped.outcome.statistic == pytest.approx(first.outcome.statistic, rel=0.005)
    assert swapped.compute_intervals()[[1, 0, 2]] == pytest.approx(
        first.compute_intervals()[:3], abs=0.003
    )
    flipped = pool_counts(counts[:, [2, 3, 0, 1]], (0.95, 0.87))
    assert (first.outcome.verdict, flipped.outcome.verdict) == ("informative", "inverted")
    assert flipped.outcome.statistic == pytest.approx(first.outcome.statistic, rel=0.005)


def test_weaker_assumptions_widen_the_intervals():
    def refit_pool(s, dependence=None):
        pool = replace(get_audit_pool(), s=as_reference(s), restriction=as_restriction(dependence))
        return pool.with_test()

    point = refit_pool((0.98, 0.9))
    for strong, weak in (
        (point, refit_pool(((0.97, 1), (0.85, 0.95)))),
        (point, refit_pool(Reference.from_validation(tp=180, fn=20, tn=392, fp=8))),
        (refit_pool((0.98, 0.9), "independent"), point),
    ):
        change = (weak.compute_intervals()[:3] - strong.compute_intervals()[:3]) * [-1, 1]
        assert change.min() > -0.002
        assert change.max() > 0.005
        assert weak.outcome.pvalue > strong.outcome.pvalue


def test_interval_covers_perfect_index_test():
    counts = [[92, 9, 11, 88], [43, 6, 4, 47], [180, 22, 19, 175], [140, 13, 16, 131]]
    pool = pool_counts(counts, (0.9, 0.9))
    assert (
        pool.bounds[MEASURE_INDEX["youden"], 1]
        < 1
        == pool.compute_intervals()[MEASURE_INDEX["youden"], 1]
    )


def test_cell_empty_in_every_study_gives_one_sided_interval():
    counts = np.array([[15, 0, 11, 845], [55, 0, 72, 642], [6, 0, 1, 8], [40, 0, 17, 913]] * 2)
    pool = pool_counts(counts)
    assert pool.apparent[MEASURE_INDEX["specificity"]] == 1
    lower, upper = pool.compute_intervals()[MEASURE_INDEX["specificity"]]
    assert upper == 1
    # At the lower limit, no false positive at all is unlikely, at any between-study sd up to 3.
    effects = np.linspace(0, 3, 7)[:, None, None] * stats.norm.ppf((np.arange(999) + 0.5) / 999)
    probabilities = (expit(logit(lower) + effects) ** counts[:, 3:]).mean(2).prod(1)
    assert probabilities.max() < 0.025
    homogeneous_limit = 0.025 ** (1 / counts[:, 3].sum())
    assert 1 - lower < 4 * (1 - homogeneous_limit)
    assert "Apparent specificity is 1 in every study" in pool.notes[0]


def test_one_class_design_is_detected_except_in_small_study():
    counts = [*LME4["skin"]["counts"], [0, 1, 0, 20], [0, 30, 0, 3000], [8, 0, 20, 0]]
    binomials = build_binomials([Sample(tuple(row)) for row in counts])
    assert binomials.by_design.tolist() == [False] * 11 + [True, True]
    assert (binomials.successes + binomials.failures > 0).sum(1).tolist() == [11, 11, 12]


def test_s_conflicting_with_median_rate_gives_nan_bounds():
    near, far = (get_audit_pool().refit(as_reference((s0, 0.9))) for s0 in (0.85, 0.7))
    assert (near.outcome.verdict, near.outcome.pvalue) == ("dilation not rejected", 1)
    assert np.isnan(near.bounds).all()
    assert np.isfinite(near.compute_intervals()[:3]).all()
    assert far.outcome.verdict == "incompatible"
    assert "specificity above 0.854" in far.outcome.reason


@pytest.mark.parametrize("seed", range(7))
def test_intervals_nest_and_agree_with_pvalue(seed):
    rng = np.random.default_rng(seed)
    review = [AUDIT, SKIN, *NULLS.values()][seed % 5]
    pooled = review.draw_pool(rng, rng.choice([3, 5, 10]))
    nested = (
        pooled.bounds,
        pooled.compute_intervals(0.2),
        pooled.compute_intervals(),
        pooled.compute_prediction_intervals(),
    )
    assert not (np.diff(np.array(nested)[:, :3], axis=0) * [-1, 1] < -1e-9).any()
    for alpha in 0.05, 0.2:
        low, high = pooled.compute_intervals(alpha)[MEASURE_INDEX["youden"]]
        assert (low <= 0 <= high) == (pooled.outcome.pvalue > alpha)
