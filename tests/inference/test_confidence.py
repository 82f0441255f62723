"""Confidence sets, intervals, minimum requirements and the dilator set."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from scipy.optimize import minimize
from scipy.special import rel_entr
from scipy.stats import binomtest

import dilstat
from dilstat import Reference
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.deviance import AccuracyDeviance
from dilstat.inference.profile.outcomes import build_outcomes
from tests.reference import literal
from tests.reference.interval import compute_sensitivity_limits
from tests.reference.shortcuts import draw_random_cases, fit

SOLVER_ERROR = 1e-5
GERMAN_COUNTS = (203, 43, 97, 657)


def test_deviance_matches_general_optimiser():
    rng = np.random.default_rng(0)
    for table, (s0, s1) in draw_random_cases(9, 12, sizes=(30, 200)):
        specificity, sensitivity = rng.uniform(0.3, 0.95, 2)

        def compute_deviance(x, table=table, groups=((sensitivity, s1), (1 - specificity, 1 - s0))):
            shares = 0
            for (t, r), weight, position in zip(groups, (x[0], 1 - x[0]), x[1:], strict=True):
                both = max(t + r - 1, 0) * (1 - position) + min(t, r) * position
                shares = shares + weight * np.array([both, t - both, r - both, 1 - t - r + both])
            return 2 * rel_entr(table, sum(table) * shares.clip(1e-12)).sum()

        starts = rng.uniform(0.1, 0.9, (3, 3))
        expected = min(minimize(compute_deviance, x, bounds=[(0, 1)] * 3).fun for x in starts)
        batch = Batch.from_counts(np.array([table]), s0, s1)
        actual = AccuracyDeviance(batch).evaluate(
            *map(np.array, ([0], [specificity], [sensitivity]))
        )
        assert actual[0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("design", ["weights", "unverified", "case-control"])
def test_design_deviance_matches_general_optimiser(design, monkeypatch):
    monkeypatch.setattr(AccuracyDeviance, "_adjust_for_design", lambda self, rows, x, fit: x)
    rng, (s0, s1) = np.random.default_rng(4), (0.95, 0.9)
    t, r = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [40, 15, 20, 75], axis=1)
    data = {"t": t, "r": 1.0 * r, "w": rng.uniform(1, 2, 150) * (1 + 3 * t)}
    if design == "unverified":
        data["r"][(t == 0) & (rng.random(150) < 0.5)] = np.nan
    prevalence = 0.2 if design == "case-control" else None
    model = dilstat.DilationModel(data, (s0, s1), weights="w", case_control_prevalence=prevalence)
    result = model.fit()._fit
    outcomes = build_outcomes([result.sample.estimate], [result.assumptions], complete_only=False)
    counts = outcomes.counts[0] + 1e-3 * (outcomes.unit_counts[0] > 0)

    def compute_deviance(x, specificity, sensitivity):
        weight, latent = prevalence or x[0], []
        groups = (1 - specificity, 1 - s0, 1 - weight), (sensitivity, s1, weight)
        for (t, r, share), position in zip(groups, x[1:], strict=True):
            both = max(t + r - 1, 0) * (1 - position) + min(t, r) * position
            latent += [share * cell for cell in (1 - t - r + both, t - both, r - both, both)]
        rates = outcomes.exposures[0] * (outcomes.cell_mask @ latent) + 1e-12
        expected = rates * outcomes.sum_by_block(counts) / outcomes.sum_by_block(rates)
        return 2 * rel_entr(counts, expected).sum()

    points = rng.uniform([0.3, 0.6], [0.8, 0.99], (8, 2))
    deviance = AccuracyDeviance(result.table.with_accuracy(np.array([[s0, s1]])))
    expected = [
        minimize(compute_deviance, [0.5] * 3, tuple(x), bounds=[(0, 1)] * 3).fun for x in points
    ]
    assert deviance.evaluate(np.zeros(8, int), *points.T) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "rsw"])
@pytest.mark.parametrize(
    ("table", "s"),
    [
        (GERMAN_COUNTS, (0.9, 0.9)),
        ((33, 2, 2, 102), (1, 0.9)),
        ((6, 3, 1, 90), (0.9, 0.9)),
        ((40, 10, 10, 40), (1, 1)),
        ((15, 1, 11, 845), (0.99, 0.9)),
        ((3 * 10**8, 10**8, 10**8, 4 * 10**8), (1, 1)),
    ],
)
def test_outline_matches_test_inversion(table, s, method):
    region = fit(table, s).conf_set(method=method)
    outline = region.to_frame().to_numpy()
    low, high = outline.min(0), outline.max(0)
    points = np.random.default_rng(1).uniform(
        1.1 * low - 0.1 * high, 1.1 * high - 0.1 * low, (150, 2)
    )
    points = points[(abs(points - 0.5) < 0.5).all(1)]
    is_inside = [region.contains(sensitivity=a, specificity=b) for a, b in points]
    assert 0 < np.mean(is_inside) < 1
    assert np.mean(is_inside != Path(outline).contains_points(points)) < 0.015


def test_rsw_outline_matches_row_level_bootstrap():
    outline = fit(GERMAN_COUNTS, (0.9, 0.9)).conf_set(method="rsw").to_frame()
    for sensitivity, specificity in outline.to_numpy()[::40]:
        statistic, critical = literal.run_rsw_test(
            GERMAN_COUNTS, (0.9, 0.9), specificity, sensitivity, draws=2000
        )
        assert statistic == pytest.approx(critical, abs=0.15)


def test_default_set_is_near_rsw_area_and_contains_intervals():
    for table, s in draw_random_cases(10, 15, sizes=(100, 1000, 10**6), min_cell=10):
        result = fit(table, s)
        region, intervals = result.conf_set(), result.conf_int()
        assert region.area <= 1.1 * result.conf_set(method="rsw").area
        for name in ("sensitivity", "specificity"):
            outer, inner = getattr(region, name), intervals.loc[name].tolist()
            bounds = getattr(result.identified_set, name)
            assert outer[0] <= inner[0] <= bounds[0] <= bounds[1] <= inner[1] <= outer[1]


def test_set_intersects_antidiagonal_when_test_does_not_reject():
    for table in [(33, 17, 17, 33), (158, 92, 92, 158), (32, 17, 17, 34)]:
        result = fit(table, (0.9, 0.9))
        assert result.bounds().loc["youden", "lower"] > 0.05  # only sampling error reaches it
        assert not result.reject
        assert result.conf_set().to_frame().sum(axis=1).min() <= 1.001


def test_sensitivity_interval_matches_reference_implementation():
    edge_cases = [
        ((90, 3, 0, 100), (1, 0.9)),
        ((6, 3, 1, 90), (0.9, 0.9)),
        ((12, 0, 2, 1), (0.9, 1)),
    ]
    kink_count = 0
    for table, s in [*draw_random_cases(12, 25, sizes=(15, 40, 200, 5000)), *edge_cases]:
        limits = fit(table, s).conf_int(measures="sensitivity").loc["sensitivity"].tolist()
        for end, limit in enumerate(limits):
            errors = abs(np.subtract(compute_sensitivity_limits(table, s, end), limit))
            assert errors.min() < 0.002 * np.ptp(limits)
            kink_count += errors[0] > 0.002 * np.ptp(limits)
    assert kink_count <= 5  # of 56 limits


def test_perfect_reference_gives_binomial_intervals():
    intervals = fit((300, 50, 100, 550), (1, 1)).conf_int()
    for name, counts in {
        "sensitivity": (300, 400),
        "ppv": (300, 350),
        "accuracy": (850, 1000),
    }.items():
        expected = binomtest(*counts).proportion_ci(method="wilson")
        assert intervals.loc[name].tolist() == pytest.approx(list(expected), abs=0.002)


def test_coverage_on_sparse_population():
    table, s = np.array([33, 2, 2, 102]), (1, 0.9)
    truth = fit(table, s)
    ends, covered = truth.identified_set.to_frame().to_dict("records"), []
    bounds = truth.bounds().drop("youden")
    values = bounds[["lower", "upper"]].to_numpy().T
    samples = np.random.default_rng(2).multinomial(139, table / 139, 250)
    studies = dict(zip(["tp", "fp", "fn", "tn"], samples.T, strict=True))
    # "bcs" is fastest, and only Youden's interval depends on the method.
    with pytest.warns(dilstat.DilstatWarning, match="can reject a true dilation"):
        results = dilstat.DilationModel.from_studies(pd.DataFrame(studies), s).fit("bcs")
    limits = results.conf_int(measures=list(bounds.index))[["lower", "upper"]].to_numpy()
    for result, (lower, upper) in zip(results.values(), limits.reshape(250, -1, 2).mT, strict=True):
        region, inside = result.conf_set(), (lower - 1e-9 <= values) & (values <= upper + 1e-9)
        covered.append([*(region.contains(**end) for end in ends), *inside.ravel()])
    assert np.mean(covered, axis=0).min() >= 0.92  # 94%, less simulation error


def test_reference_set_contains_results_of_its_points():
    range_result = fit(GERMAN_COUNTS, Reference(sensitivity=(0.85, 0.95), specificity=(0.88, 1)))
    region, intervals = range_result.conf_set(), range_result.conf_int()
    for s in [(0.88, 0.85), (1, 0.95), (0.93, 0.91), (0.9, 0.87)]:
        point_result = fit(GERMAN_COUNTS, s)
        assert (intervals["lower"] <= point_result.conf_int()["lower"] + SOLVER_ERROR).all()
        assert (intervals["upper"] >= point_result.conf_int()["upper"] - SOLVER_ERROR).all()
        for point in point_result.conf_set(alpha=0.08).to_frame()[::10].to_dict("records"):
            assert region.contains(**point)
    assert not region.contains(sensitivity=0.3, specificity=0.9)


def test_confidence_set_exists_for_narrow_compatible_range():
    result = fit((2000, 100, 1000, 10**6), Reference(sensitivity=0.9, specificity=(0.8, 1)))
    assert result.conf_set().sensitivity == result.identified_set.sensitivity == (0, 1)


def test_set_contains_restricted_identified_set_endpoints():
    result = fit((244, 7, 2, 47), (0.9, 0.9), "wrongly_agree_y0")
    for end in result.identified_set.to_frame().to_dict("records"):
        assert result.conf_set().contains(**end)


def test_interval_contains_perfect_index_test():
    result = fit((2240, 260, 255, 2245), (0.9, 0.9))
    assert result.bounds().loc["youden", "upper"] < result.conf_int().loc["youden", "upper"] == 1


def test_restriction_shrinks_confidence_set_and_intervals():
    unrestricted, restricted = (
        fit((450, 50, 50, 450), (0.9, 0.9), d) for d in (None, "wrongly_agree_both")
    )
    assert restricted.conf_set().area < 0.8 * unrestricted.conf_set().area
    assert (
        0.9
        < restricted.conf_int().loc["sensitivity", "upper"]
        < restricted.conf_set().sensitivity[1]
        <= 0.95
    )


def test_minimum_requirement_test_agrees_with_intervals():
    result = fit((1990, 20, 440, 6840), (1, 0.9))
    limits = result.conf_int()["lower"]
    for sensitivity, meets, rejects in [
        (0.7, True, True),
        (0.73, True, False),
        (0.8, False, False),
    ]:
        outcome = result.test_minimum(sensitivity=sensitivity, specificity=0.95)
        assert (outcome.meets, outcome.reject) == (meets, rejects)
        assert outcome.reject == (outcome.pvalue <= 0.05) == (limits["sensitivity"] > sensitivity)
    at_limit = result.test_minimum(specificity=result.conf_int(0.2).loc["specificity", "lower"])
    assert at_limit.pvalue == pytest.approx(0.2, abs=0.002)
    with pytest.raises(ValueError, match="got 80"):
        result.test_minimum(sensitivity=80)


def test_dilator_set_matches_linear_programme():
    is_dilator = []
    for table, s in draw_random_cases(11, 120, sizes=[997]):
        low, high = literal.compute_linear_bounds(table, s).sum(0) - 1
        dilators = dilstat.dilator_set(np.reshape(table, (2, 2)), layout="textbook")
        is_dilator.append(dilators.contains(specificity=s[0], sensitivity=s[1]))
        assert is_dilator[-1] == (low <= 1e-9 and high >= -1e-9)
        shifted = np.array([s[::-1]]) - 1e-9
        assert is_dilator[-1] == Path(dilators.to_frame().to_numpy()).contains_points(shifted)[0]
    assert 0.2 < np.mean(is_dilator) < 0.8


def test_breakdown_estimates_match_published_values():
    ai = fit((580, 308, 21, 105), (1, 0.9)).breakdown()
    assert ai.loc["sensitivity", "estimate"] == pytest.approx(0.9074, abs=5e-5)
    table_10 = fit((480, 12, 120, 388), (1, 1)).breakdown()["estimate"]
    assert table_10[["specificity", "sensitivity"]].tolist() == pytest.approx(
        [0.5237, 0.615], abs=5e-5
    )
    assert fit((6, 3, 1, 90), (0.9, 0.9)).breakdown().loc["sensitivity"].isna().all()


@pytest.mark.parametrize("method", ["auto", "bcs", "exact", "rsw", "goodman"])
def test_breakdown_limit_is_rejection_threshold(method):
    limit = fit(GERMAN_COUNTS, (0.9, 0.9), method=method).breakdown()["limit"]
    for step in (-0.002, 0.002):
        lines = [
            (0.9, limit["sensitivity"] + step),
            (limit["specificity"] + step, 0.9),
            (limit["both"] + step,) * 2,
        ]
        assert [fit(GERMAN_COUNTS, s, method=method).reject for s in lines] == [step > 0] * 3


@pytest.mark.parametrize("method", ["auto", "rsw"])
def test_dilator_confidence_set_contains_estimate_and_matches_outline(method):
    dilators = fit(GERMAN_COUNTS, (0.9, 0.9)).dilator_set()
    region = dilators.conf_set(method=method)
    points = np.random.default_rng(3).uniform([0.2, 0.6], 1, (60, 2))
    is_inside = np.array([region.contains(sensitivity=a, specificity=b) for a, b in points])
    estimated = np.array([dilators.contains(sensitivity=a, specificity=b) for a, b in points])
    assert (is_inside >= estimated).all() and estimated.sum() < is_inside.sum() < len(points)
    assert (is_inside != Path(region.to_frame().to_numpy()).contains_points(points)).sum() <= 1
