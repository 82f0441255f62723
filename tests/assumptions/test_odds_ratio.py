"""Limits on the odds ratio, against brute force on the latent table and a general optimiser."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import dilstat
from dilstat import DilationModel, OddsRatio, Reference

CIFAR, CIFAR_S = (3075, 1619, 1619, 43687), (0.978, 0.743)
AI, AI_S = (580, 308, 21, 105), (1, 0.9)


def fit_counts(counts, s, dependence, method="auto", **options):
    cells = dict(zip(("tp", "fp", "fn", "tn"), map(int, counts), strict=True))
    return DilationModel.from_counts(**cells, s=s, dependence=dependence, **options).fit(method)


def get_bounds(result, measure="sensitivity"):
    return result.bounds(measure)[["lower", "upper"]].to_numpy()[0]


def enumerate_sensitivity(counts, s, limits, size=500):
    """Return the range of sensitivity over a grid of the cases' P(t = 1 | r), or NaN."""
    tp, fp, fn, tn = np.divide(counts, sum(counts))
    prevalence = (tp + fn - 1 + s[0]) / (sum(s) - 1)
    detected, missed = prevalence * s[1], prevalence * (1 - s[1])
    if not 0 < prevalence < 1:
        return np.full(2, np.nan)
    a = np.linspace(max(0, detected - fn), min(tp, detected), size)[:, None]
    b = np.linspace(max(0, missed - tn), min(fp, missed), size)
    is_valid = True
    for w, x, y, z in (
        (a, b, detected - a, missed - b),
        (tp - a, fp - b, fn - detected + a, tn - missed + b),
    ):
        is_valid = is_valid & (w * z >= limits.low * x * y) & (w * z / limits.high <= x * y)
    values = ((a + b) / prevalence)[is_valid]
    return np.array([values.min(), values.max()]) if len(values) else np.full(2, np.nan)


def draw_case(rng, row_count):
    """Return counts, s and limits from a random population that satisfies the limits."""
    s, prevalence = rng.uniform(0.7, 0.97, 2), rng.uniform(0.2, 0.8)
    limits = OddsRatio(rng.choice([0, 0.3, 1]), rng.choice([3, 10, 50, math.inf]))
    log_ratios = rng.uniform(0, np.log(3), 2)
    shares = build_shares([*rng.normal([-1.5, 0], 1), *log_ratios, logit(prevalence)], s)[0]
    return rng.multinomial(row_count, shares), tuple(s), limits


def build_shares(parameters, s):
    """Return the shares, sensitivity and Youden's index of a latent table.

    The parameters are logit P(t = 1 | y, r = 0) and the log odds ratio, for y = 0 and 1, and then
    the logit of the prevalence.
    """
    base, log_ratios, prevalence = parameters[:2], parameters[2:4], expit(parameters[4])
    rates = expit(np.column_stack([np.add(base, log_ratios), base]))
    reference = np.array([[1 - s[0], s[0]], [s[1], 1 - s[1]]])
    classes = reference * [[1 - prevalence], [prevalence]]
    fpr, sensitivity = (reference * rates).sum(1)
    shares = np.append((classes * rates).sum(0), (classes * (1 - rates)).sum(0))
    return shares, sensitivity, sensitivity - fpr


def minimize_deviance(counts, s, limits, index, value):
    """Return the minimum deviance with output `index` of `build_shares` fixed at `value`."""
    rng, log_limits = np.random.default_rng(0), np.log([limits.low, limits.high])
    solutions = (
        minimize(
            lambda x: 2 * counts @ np.log(counts / counts.sum() / build_shares(x, s)[0]),
            np.r_[rng.normal(size=2), rng.uniform(*log_limits, 2), 0],
            method="SLSQP",
            bounds=[(-12, 12)] * 2 + [log_limits] * 2 + [(-6, 6)],
            constraints={"type": "eq", "fun": lambda x: build_shares(x, s)[index] - value},
        )
        for _ in range(3)
    )
    return min(each.fun for each in solutions if each.success)


@pytest.mark.parametrize(
    ("high", "expected"), [(math.inf, [0.418, 0.874]), (30, [0.532, 0.827]), (10, [0.635, 0.827])]
)
def test_bounds_match_reference_values(high, expected):
    limits = OddsRatio(0 if high == math.inf else 1, high)
    assert get_bounds(fit_counts(CIFAR, CIFAR_S, limits)) == pytest.approx(expected, abs=1e-3)


def test_bounds_match_brute_force():
    rng = np.random.default_rng(1)
    for _ in range(25):
        counts, s, limits = draw_case(rng, 5000)
        lower, upper = get_bounds(fit_counts(counts, s, limits))
        expected = enumerate_sensitivity(counts, s, limits)
        assert [lower, upper] == pytest.approx(expected, abs=0.01, nan_ok=True)
        assert not (lower > expected[0] + 1e-9 or upper < expected[1] - 1e-9)


def test_bounds_over_ranges_are_the_union_over_points():
    s = Reference(specificity=(0.93, 0.99), sensitivity=(0.6, 0.8))
    grid = np.linspace(0.93, 0.99, 25)[:, None], np.linspace(0.6, 0.8, 25)
    points = np.reshape(np.broadcast_arrays(*grid), (2, -1)).T
    ranges = [enumerate_sensitivity(CIFAR, point, OddsRatio(1, 10), 120) for point in points]
    lower, upper = get_bounds(fit_counts(CIFAR, s, OddsRatio(1, 10)))
    assert np.nanmin(ranges) - 0.03 < lower <= np.nanmin(ranges)
    assert np.nanmax(ranges) <= upper < np.nanmax(ranges) + 0.03


@pytest.mark.parametrize(
    ("limits", "nearby", "named"),
    [((1, 1), (0.9999, 1.0001), "independent"), ((0, math.inf), (1e-9, 1e9), None)],
)
@pytest.mark.parametrize("s", [(0.9, 0.85), Reference(specificity=(0.9, 1), sensitivity=0.85)])
def test_extreme_limits_agree_with_named_restrictions(limits, nearby, named, s):
    counts = (60, 40, 30, 120)
    expected = fit_counts(counts, s, named, "lr")
    for dependence, tolerance in (OddsRatio(*limits), 0), (OddsRatio(*nearby), 2e-3):
        result = fit_counts(counts, s, dependence, "lr")
        assert result.statistic == pytest.approx(expected.statistic, abs=tolerance)
        assert result.pvalue == pytest.approx(expected.pvalue, rel=20 * tolerance, abs=0)
        for name in "bounds", "conf_int":
            actual, reference = (getattr(x, name)().iloc[:6] for x in (result, expected))
            np.testing.assert_allclose(actual, reference, atol=tolerance)


def test_interval_and_statistic_match_a_general_optimiser():
    counts, s, limits = np.array([3000, 2000, 1500, 6000]), (0.9, 0.85), OddsRatio(0.5, 8)
    result = fit_counts(counts, s, limits)
    for limit in result.conf_int(measures="sensitivity").to_numpy()[0]:
        assert minimize_deviance(counts, s, limits, 1, limit) == pytest.approx(3.84, abs=0.1)
    padded = counts + np.array([0, 1, 1, 0]) / 3
    deviance = minimize_deviance(padded, s, limits, 2, 0)
    assert result.statistic == pytest.approx(deviance**0.5, abs=0.01)


def test_flipping_the_index_test_inverts_the_limits():
    result = fit_counts(AI, AI_S, OddsRatio(0.5, 40))
    flipped = fit_counts(AI[2:] + AI[:2], AI_S, OddsRatio(1 / 40, 2))
    assert (result.verdict, flipped.verdict) == ("informative", "inverted")
    assert flipped.pvalue == pytest.approx(result.pvalue, rel=1e-2)
    assert get_bounds(flipped) == pytest.approx(1 - get_bounds(result)[::-1])


def test_limits_that_the_data_reject_are_incompatible():
    with pytest.warns(dilstat.DilstatWarning, match="odds ratio is 1 to 2"):
        assert fit_counts((490, 10, 10, 490), (0.8, 0.8), OddsRatio(1, 2)).verdict == "incompatible"


@pytest.mark.parametrize("limits", [(2, 10), (0.2, 0.5), (-1, 2), (1, math.nan), ("1", 2), (10, 1)])
def test_invalid_limits_raise_value_error(limits):
    with pytest.raises(ValueError, match="odds ratio"):
        OddsRatio(*limits)


@pytest.mark.parametrize("method", ["exact", "bcs", "rsw", "goodman"])
def test_unsupported_methods_are_refused(method):
    with pytest.raises(ValueError, match="cannot honour limits on the odds ratio"):
        fit_counts(AI, AI_S, OddsRatio(1, 10), method)


@pytest.mark.parametrize(
    ("counts", "s"),
    [(AI, AI_S), (AI[2:] + AI[:2], AI_S), (AI, Reference(specificity=1, sensitivity=(0.8, 0.9)))],
)
def test_breakdown_values_are_where_the_sweep_changes(counts, s):
    result = fit_counts(counts, s, OddsRatio(0.5, 2))
    estimate, limit = result.breakdown().loc["odds_ratio"]
    factors = np.array([0.99, 1.01]) ** np.sign(np.log(estimate))
    assert result.sweep(odds_ratio=limit * factors).to_frame()["reject"].tolist() == [True, False]
    bounds = result.sweep(odds_ratio=estimate * factors).bounds("youden")
    assert (bounds["lower"] * bounds["upper"] > 0).tolist() == [True, False]


def test_frontier_matches_breakdown_at_each_accuracy():
    estimate, limit = (
        fit_counts(AI, AI_S, OddsRatio(1, 10))._build_plot(frontier="sensitivity").marks
    )
    for index in 5, 25:
        expected = fit_counts(AI, (1, estimate.x[index]), OddsRatio(1, 10)).breakdown()
        actual = [estimate.y[-1 - index], limit.y[-1 - index]]
        assert actual == pytest.approx(expected.loc["odds_ratio"].tolist(), rel=0.03)


def test_interval_margins_scale_with_the_root_of_a_large_sample():
    margins = []
    for scale in 100, 10_000:
        result = fit_counts(
            np.array([208, 316, 6, 470]) * scale, (0.99, 0.8), OddsRatio(1, math.inf)
        )
        limits = result.conf_int(measures="youden").to_numpy()[0]
        margins.append((limits - get_bounds(result, "youden")) * scale**0.5)
    assert margins[1] == pytest.approx(margins[0], rel=0.05)


def test_summary_and_saved_result_state_the_limits(tmp_path):
    fit_counts(AI, AI_S, OddsRatio(1 / 3, math.inf)).save(tmp_path / "fit.json")
    result = dilstat.load(tmp_path / "fit.json")
    assert result.dependence == repr(OddsRatio(1 / 3, math.inf))
    assert "356.66" in result.summary().as_text()
    assert "0.333333 or more, among cases" in result.describe_methods()


def test_unsupported_analyses_are_refused():
    tables = dilstat.datasets.Harrison2015.load_pandas().tables.head(4)
    studies = DilationModel.from_studies(tables, (0.95, 0.95), dependence=OddsRatio(1, 10)).fit()
    with pytest.raises(ValueError, match="cannot be pooled"):
        studies.pool()
    with pytest.raises(ValueError, match="cannot honour"):
        fit_counts(AI, AI_S, OddsRatio(1, 10)).conf_set(method="rsw")
    with pytest.raises(ValueError, match="cannot be varied"):
        fit_counts(AI, AI_S, "wrongly_agree_y1").sweep(odds_ratio=2)
