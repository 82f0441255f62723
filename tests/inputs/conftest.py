from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def survey():
    """Rows with every role filled, a few missing values in most, and some zero weights."""
    rng, n = np.random.default_rng(5), 600
    r = rng.integers(2, size=n)
    frame = pd.DataFrame(
        {
            "t": np.where(r ^ (rng.random(n) < 0.2), "pos", "neg"),
            "u": r ^ (rng.random(n) < 0.3),
            "r": r.astype(float),
            "score": (r / 3 + rng.random(n)).round(1),
            "site": rng.choice(["north", "south", "east"], n),
            "year": rng.integers(2012, 2014, n),
            "village": rng.integers(15, size=n),
            "region": rng.choice(["a", "b"], n),
            "w": rng.lognormal(size=n) * (rng.random(n) > 0.03),
            "f": rng.integers(4, size=n),
        }
    )
    for name in ("t", "r", "score", "w", "region"):
        frame[name] = frame[name].mask(rng.random(n) < 0.03)
    return frame


@pytest.fixture
def assert_same():
    def assert_tables_equal(left, right):
        """Assert that two keyed_tables are equal, up to floating-point summation order."""
        assert replace(left.sample, design=None) == replace(right.sample, design=None)
        assert (left.metadata, left.failure_reason) == (right.metadata, right.failure_reason)
        left_design, right_design = (asdict(each.sample)["design"] or {} for each in (left, right))
        assert_fields_close(left_design, right_design)

    def assert_fields_close(left, right):
        assert left.keys() == right.keys()
        for name, value in left.items():
            if isinstance(value, dict):
                assert_fields_close(value, right[name])
            elif value is not None or right[name] is not None:
                np.testing.assert_allclose(value, right[name], rtol=1e-9, atol=1e-16)

    return assert_tables_equal
