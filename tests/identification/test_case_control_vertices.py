"""The exact extremes of a case-control table's bounds over ranges of s, against a dense grid."""

import numpy as np
import pytest

from dilstat.identification import contrasts


@pytest.mark.parametrize("measure", ["sensitivity", "specificity", "youden", "accuracy"])
@pytest.mark.parametrize("prevalence", [0.05, 0.6])
def test_vertex_bounds_match_dense_grid(measure, prevalence):
    shares = np.random.default_rng(0).dirichlet([0.7] * 4, 30).reshape(-1, 2, 2)
    shares[0] = [[0.5, 0], [0.2, 0.3]]
    contrast = contrasts.RateContrast(contrasts.MEASURE_COEFFICIENTS[measure], contrasts.ONE_TEST)
    outline = np.array([[0.8, 0.7], [1, 0.7], [1, 0.95], [0.8, 0.95]])
    scenario_set = contrasts.ScenarioSet(outline, (prevalence, prevalence))
    extremes = contrasts.find_extreme_scenarios(contrast, shares, scenario_set)
    assert scenario_set.contains(extremes).all()
    lower, upper, _ = contrasts.compute_sharp_bounds(contrast, shares, extremes).T
    axes = np.meshgrid(np.linspace(0.8, 1, 61), np.linspace(0.7, 0.95, 61), [prevalence])
    grid = contrasts.compute_scenario_bounds(contrast, shares, np.reshape(axes, (3, -1)).T[None])
    gaps = np.array([grid[..., 0].min(1) - lower, upper - grid[..., 1].max(1)])
    assert gaps.min() > -1e-9
    assert gaps.max() < 0.02
