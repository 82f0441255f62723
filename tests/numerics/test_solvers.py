import numpy as np
import pytest
from scipy.optimize import brentq

from dilstat.numerics.solvers import solve_increasing


def test_solve_increasing_matches_brentq():
    targets = np.array([0.3, 1.0, 4.0])
    actual = solve_increasing(lambda x, _: x + np.sin(x) / 2 - targets, np.ones(3), 1e-10, 1e-12)
    expected = [brentq(lambda x, y=y: x + np.sin(x) / 2 - y, 0, 9) for y in targets]
    assert actual == pytest.approx(expected)


def test_solve_increasing_without_root_raises_runtime_error():
    with pytest.raises(RuntimeError, match="did not converge"):
        solve_increasing(lambda x, _: -np.ones(1), np.ones(1), 0.01, 0.01)
