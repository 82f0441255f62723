"""The bounds on differences and on the AUC, against a linear program."""

import numpy as np
import pytest

from dilstat.identification.contrasts import (
    AUC_COEFFICIENTS,
    MEASURE_COEFFICIENTS,
    ONE_TEST,
    TWO_TESTS,
    AucContrast,
    RateContrast,
    ScenarioSet,
    compute_scenario_bounds,
    find_extreme_scenarios,
    find_overlapping_aucs,
)
from dilstat.identification.measure_contrasts import build_binary_contrast
from dilstat.numerics import polygon
from tests.reference.comparisons import compute_linear_bounds


def draw_case(rng, levels):
    """Return shares with some empty cells, and an accuracy that fits them."""
    shares = rng.dirichlet(np.full(2 * levels, rng.choice([0.5, 3]))).reshape(2, levels)
    shares[rng.integers(2), rng.integers(levels)] *= rng.integers(2)
    shares /= shares.sum()
    return shares, 1 - shares.sum(1)[::-1] * rng.random(2) * rng.choice([0, 0.2, 0.9], 2)


def assert_matches_linear_program(name, contrast, shares, s):
    r, tests = np.arange(2).repeat(shares.shape[1]), (np.tile(t, 2) for t in contrast.results)
    expected = compute_linear_bounds(name, shares.ravel(), r, s, *tests)
    assert compute_scenario_bounds(contrast, shares[None], s[None, None])[0, 0] == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("name", MEASURE_COEFFICIENTS)
@pytest.mark.parametrize("tests", [ONE_TEST, TWO_TESTS], ids=["one test", "difference"])
def test_rate_bounds_match_linear_program(name, tests):
    rng = np.random.default_rng(1)
    for _ in range(12):
        assert_matches_linear_program(
            name, RateContrast(MEASURE_COEFFICIENTS[name], tests), *draw_case(rng, len(tests[0]))
        )


@pytest.mark.parametrize("levels", [3, 8, 50])
def test_auc_bounds_match_linear_program(levels):
    rng = np.random.default_rng(levels)
    for _ in range(8):
        assert_matches_linear_program(
            "auc", AucContrast(AUC_COEFFICIENTS, (np.arange(levels),)), *draw_case(rng, levels)
        )
        tied = tuple(rng.integers(levels // 2 + 1, size=(2, levels)))
        assert_matches_linear_program(
            "auc", AucContrast(AUC_COEFFICIENTS, tied), *draw_case(rng, levels)
        )


@pytest.mark.parametrize(
    "outline",
    [
        [(0.85, 0.8), (1, 0.8), (1, 1), (0.85, 1)],
        [(0.8, 1), (1, 0.75)],
        [(0.85, 1), (0.97, 0.97), (1, 0.8), (1, 1)],
        [(0.9 + 0.08 * np.cos(x), 0.88 + 0.08 * np.sin(x)) for x in np.arange(64) * np.pi / 32],
    ],
    ids=["ranges", "segment", "not convex", "disk"],
)
def test_scenario_search_matches_fine_grid(outline):
    rng, outline = np.random.default_rng(3), np.array(outline, float)
    shares = np.array([rng.dirichlet(np.ones(4), 2) * [[0.6], [0.4]] for _ in range(20)])
    grid = polygon.sample_polygon(outline, 4000, 40)[None]
    for form in MEASURE_COEFFICIENTS.values():
        contrast = RateContrast(form, TWO_TESTS)
        actual = compute_scenario_bounds(
            contrast, shares, find_extreme_scenarios(contrast, shares, ScenarioSet(outline))
        )
        grid_bounds = compute_scenario_bounds(contrast, shares, grid)
        # The grid misses a kink by up to its step, and the search must not.
        improvements = (
            grid_bounds[..., 0].min(1) - actual[:, 0, 0],
            actual[:, 1, 1] - grid_bounds[..., 1].max(1),
        )
        assert -1e-5 < np.min(improvements) <= np.max(improvements) < 0.003


@pytest.mark.parametrize("name", ["sensitivity", "specificity", "youden", "f1", "mcc", "kappa"])
def test_vertex_scenarios_attain_extremes_over_ranges(name):
    rng, outline = (
        np.random.default_rng(4),
        np.array([(0.7, 0.6), (1, 0.6), (1, 0.95), (0.7, 0.95)]),
    )
    shares = rng.dirichlet([0.7, 0.7], (20, 2)) * [[0.6], [0.4]]
    contrast = build_binary_contrast(name, ONE_TEST)
    extremes = find_extreme_scenarios(contrast, shares, ScenarioSet(outline))
    actual = compute_scenario_bounds(contrast, shares, extremes)
    grid = compute_scenario_bounds(contrast, shares, polygon.sample_polygon(outline, 400, 40)[None])
    assert ((outline.min(0) <= extremes) & (extremes <= outline.max(0))).all()
    assert (actual[:, 0, 0] <= grid[..., 0].min(1) + 1e-12).all()
    assert (actual[:, 1, 1] >= grid[..., 1].max(1) - 1e-12).all()


def test_overlapping_aucs_match_linear_program():
    rng, s = np.random.default_rng(5), np.array([0.97, 0.95])
    shares = rng.dirichlet(np.ones(20), 2) * [[0.6], [0.4]]
    ranks, r = rng.integers(8, size=(6, 20)), np.arange(2).repeat(20)
    actual, pairs = find_overlapping_aucs(ranks, shares, s), np.triu_indices(6, 1)
    bounds = [
        compute_linear_bounds("auc", shares.ravel(), r, s, *np.tile(ranks[[*pair]], 2))
        for pair in zip(*pairs, strict=True)
    ]
    expected = np.prod(bounds, axis=1) <= 0
    assert 0 < expected.sum() < len(expected)
    assert actual[pairs].tolist() == expected.tolist()
