"""The pooled median bounds and the within-study test, against independent calculations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

from benchmarks.validity.pooling import (
    AUDIT,
    DEVELOPMENT,
    PERFECT,
    SHARED_ERRORS,
    SKIN,
    compute_true_bounds,
    is_covered,
    make_table,
    simulate_reviews,
)
from dilstat import DilationModel, Reference, datasets
from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.reference import as_reference
from dilstat.inference.pooling.dilation import compute_within_score
from dilstat.inference.pooling.study_model import StudyModel
from dilstat.tables.sample import Sample

CELLS = ["tp", "fp", "fn", "tn"]
HARRISON = datasets.Harrison2015.load_pandas().tables[CELLS].to_numpy()
S = (0.95, 0.9)


def pool_counts(counts, s, **options):
    frame = pd.DataFrame(counts, columns=CELLS)
    return DilationModel.from_studies(frame, s, **options).fit("lr").pool()


def draw_fitted_tables(pooled, count):
    estimates, rng = pooled._fit.estimates, np.random.default_rng(0)
    return make_table(
        *expit(rng.multivariate_normal(estimates.mean, estimates.between_covariance, count)).T
    )


def test_bounds_match_monte_carlo_medians():
    pooled = pool_counts(HARRISON, (0.95, 0.95))
    shares = draw_fitted_tables(pooled, 400_000)
    expected = np.median(compute_true_bounds(shares, 0.95, 0.95), axis=-1)
    bounds = pooled.bounds().to_numpy()[:3]
    assert bounds[:, :2] == pytest.approx(expected, abs=0.002)
    apparent = np.median(compute_true_bounds(shares, 1, 1)[:, 0], axis=-1)
    assert bounds[:, 2] == pytest.approx(apparent, abs=0.002)
    at_mean_logits = compute_true_bounds(pooled.shares.to_numpy(), 0.95, 0.95)
    assert at_mean_logits[2, 0] - expected[2, 0] > 0.03


def test_range_of_s_applies_to_each_study_separately():
    pooled = pool_counts(HARRISON, ((0.93, 1), (0.9, 1)))
    shares = draw_fitted_tables(pooled, 50_000)
    grid = [(s0, s1) for s0 in np.linspace(0.93, 1, 5) for s1 in np.linspace(0.9, 1, 5)]
    bounds = np.array([compute_true_bounds(shares, *s) for s in grid])
    expected = np.median([bounds[:, :, 0].min(0), bounds[:, :, 1].max(0)], axis=-1).T
    assert pooled.bounds().to_numpy()[:3, :2] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("s", "options"),
    [
        (S, {}),
        (((0.9, 1), (0.85, 0.95)), {}),
        (Reference.from_validation(tp=180, fn=20, tn=392, fp=8), {}),
        (S, {"dependence": "wrongly_agree_both"}),
        (S, {"dependence": "independent"}),
        (S, {"case_control_prevalence": (0.1, 0.3)}),
    ],
)
def test_identical_studies_have_single_table_bounds(s, options):
    counts = dict(zip(CELLS, (2400, 1400, 900, 5300), strict=True))
    expected = DilationModel.from_counts(**counts, s=s, **options).fit().bounds("all")
    bounds = pool_counts([list(counts.values())] * 4, s, **options).bounds("all")
    assert bounds.to_numpy() == pytest.approx(expected.to_numpy(), rel=0.002)


def test_perfect_reference_bounds_equal_apparent_values():
    bounds = pool_counts(HARRISON, (1, 1)).bounds("all")
    for end in "lower", "upper":
        assert bounds[end].to_numpy() == pytest.approx(bounds["apparent"].to_numpy())


def test_identified_set_matches_bounds():
    pooled = pool_counts(HARRISON, S)
    bounds, region = pooled.bounds(), pooled.identified_set
    assert region.sensitivity == tuple(bounds.loc["sensitivity"].iloc[:2])
    assert region.specificity == tuple(bounds.loc["specificity"].iloc[:2])
    assert region.contains(sensitivity=0.9, specificity=0.6)
    assert not region.contains(sensitivity=0.9, specificity=0.5)
    assert not region.is_dilation
    assert pool_counts(HARRISON, (0.8, 0.7)).identified_set.is_dilation


def test_within_score_matches_scipy_t_test():
    tp, fp, fn, tn = HARRISON.T
    n, e0, e1 = HARRISON.sum(1), 0.05, 0.1
    estimates = (tp * tn - fp * fn) / (n * (n - 1)) - (e1 * tp + e0 * tn) / n + e0 * e1
    expected = stats.norm.isf(stats.ttest_1samp(estimates, 0, alternative="greater").pvalue)
    model = StudyModel(as_reference(S), UNRESTRICTED)
    for counts, above in (HARRISON, True), (HARRISON[:, [2, 3, 0, 1]], False):
        samples = [Sample(tuple(row)) for row in counts.tolist()]
        assert compute_within_score(samples, model, above=above) == pytest.approx(expected)
        assert compute_within_score(samples, model, above=not above) == 0


def test_within_score_uses_population_table_of_case_control_studies():
    tp, fp, fn, tn = HARRISON.T
    rate = 0.05 + 0.2 * 0.85
    p11, p10, p01, p00 = make_table(rate, tp / (tp + fn), tn / (tn + fp)).T
    test = stats.ttest_1samp((p11 - 0.05) * (p00 - 0.1) - p10 * p01, 0, alternative="greater")
    samples = [Sample(tuple(row), prevalence=(0.2, 0.2)) for row in HARRISON.tolist()]
    model = StudyModel(as_reference(S), UNRESTRICTED, (0.2, 0.2))
    score = compute_within_score(samples, model, above=True)
    assert score == pytest.approx(stats.norm.isf(test.pvalue))


def test_case_control_studies_of_one_class_are_not_informative():
    counts = [[90, 0, 10, 0], [80, 0, 12, 0], [70, 0, 9, 0]]
    pooled = pool_counts([*counts, *np.flip(counts, 1)], S, case_control_prevalence=0.3)
    assert (pooled.verdict, pooled.pvalue) == ("dilation not rejected", 1)
    assert "Fewer than two studies" in pooled.reason


def test_independence_null_uses_model_pvalue_alone():
    counts = SKIN.draw_counts(np.random.default_rng(0), 8)
    samples = [Sample(tuple(row)) for row in counts.tolist()]
    model = StudyModel(as_reference((1, 1)), UNRESTRICTED)
    pooled = pool_counts(counts, (1, 1))
    assert pooled.statistic > compute_within_score(samples, model, above=True)
    assert pooled.pvalue == pytest.approx(2 * stats.norm.sf(pooled.statistic))


def test_useless_test_is_rarely_informative():
    review = DEVELOPMENT["Useless, more varied"]
    *coverage, size = simulate_reviews(review, 20, 30, np.random.default_rng([1, 20]))
    assert size.percent <= 10  # the table of mean logits gives about 88
    assert min(rate.percent for rate in coverage if rate.statistic == "Intervals") >= 90


@pytest.mark.parametrize("name", list(DEVELOPMENT))
def test_large_review_covers_median_youden_index(name):
    review = DEVELOPMENT[name]
    pool = review.draw_pool(np.random.default_rng(1), 150)
    assert is_covered(pool.compute_intervals()[:3], review.median_bounds)[2].all()


def test_accurate_test_with_independent_errors_is_compatible():
    review = replace(PERFECT, medians=(0.3, 0.995, 0.995), sd=(1.3, 0, 0), sizes=(5000, 5000))
    counts = review.draw_counts(np.random.default_rng(0), 100)
    pooled = pool_counts(counts, S, dependence="independent")
    assert pooled.verdict == "informative"
    lower, upper = pooled.conf_int().loc["youden"]
    assert lower < 0.99 < upper


@pytest.mark.parametrize("size", [1e7, 1e8, 1e11])
@pytest.mark.parametrize(
    ("review", "study_count"), [(SKIN, 3), (SKIN, 6), (AUDIT, 4), (PERFECT, 3)]
)
def test_huge_studies_converge_to_mean_logits(review, study_count, size):
    counts = replace(review, sizes=(size, size)).draw_counts(np.random.default_rng(0), study_count)
    tp, fp, fn, tn = counts.T
    logits = np.log([(tp + fn) / (fp + tn), tp / fn, tn / fp])
    heterogeneity = pool_counts(counts, review.s).heterogeneity
    assert logit(heterogeneity["estimate"]).tolist() == pytest.approx(logits.mean(1), abs=0.002)
    assert heterogeneity["sd"].tolist() == pytest.approx(logits.std(1), abs=0.005)


def test_huge_homogeneous_studies_keep_their_precision():
    review = replace(SHARED_ERRORS, sd=(0, 0, 0), sizes=(1e7, 1e7))
    pooled = pool_counts(review.draw_counts(np.random.default_rng(0), 6), S)
    assert np.ptp(pooled.heterogeneity[["lower", "upper"]].to_numpy(), axis=1).max() < 0.001


@pytest.mark.parametrize("by", [None, "version"])
def test_plot_draws_studies_above_bounds_and_intervals(by):
    studies = datasets.Harrison2015.load_pandas().tables
    pooled = DilationModel.from_studies(studies, ((0.85, 1), (0.85, 1)), by=by).fit("lr").pool()
    marks = pooled._build_plot().marks
    study_marks = [mark for mark in marks if "studies" in mark.label.lower()]
    assert sum(len(mark.x) for mark in study_marks) == 13
    shape_layers = [mark.layer for mark in marks if mark.kind in ("area", "line")]
    assert min(mark.layer for mark in study_marks) > max(shape_layers)
