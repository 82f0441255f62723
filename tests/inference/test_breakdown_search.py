"""The breakdown search on margins whose roots are known."""

import numpy as np
import pytest

from dilstat.inference.profile.breakdown import find_crossings

ROOTS = np.random.default_rng(0).uniform(0.5, 1, 40)
MARGINS = {"smooth": lambda x: x + x**2, "steep": lambda x: np.expm1(400 * x), "jump": np.sign}


@pytest.mark.parametrize("grid_steps", [(16, 8, 8), (4, 5, 3, 3), (2,) * 7])
@pytest.mark.parametrize("shape", MARGINS)
def test_crossings_are_within_the_last_bracket(shape, grid_steps):
    evaluation_counts = np.zeros(len(ROOTS))

    def evaluate_paths(paths, values):
        evaluation_counts[paths] += values.shape[1]
        return MARGINS[shape](values - ROOTS[paths, None])

    start, lowest = np.full((2, len(ROOTS)), [[0.75], [0.5]])
    crossings = find_crossings(evaluate_paths, start, lowest, grid_steps)
    np.testing.assert_allclose(crossings, ROOTS, rtol=0, atol=0.25 / np.prod(grid_steps))
    if shape == "smooth":
        refinement_count = sum(min(steps - 1, 3) for steps in grid_steps[1:])
        assert (evaluation_counts == 1 + grid_steps[0] + refinement_count).all()
