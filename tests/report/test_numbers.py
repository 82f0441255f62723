import math

import numpy as np
import pytest

from dilstat.report import numbers


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.0, "<1e-06"),
        (1e-300, "<1e-06"),
        (2.34e-5, "2.3e-05"),
        (0.0123, "0.012"),
        (0.05, "0.050"),
        (0.05004, "0.05004"),
        (0.0496, "0.0496"),
        (1.0, "1.000"),
        (math.nan, "n/a"),
    ],
)
def test_format_pvalue(value, expected):
    assert numbers.format_pvalue(value, [0.05]) == expected


def test_pvalue_floor_never_exceeds_significance_level():
    assert numbers.format_pvalue(1e-7, [1e-8]) == "1.0e-07"
    assert numbers.format_pvalue(1e-9, [1e-8]) == "<1e-08"


def test_rounding_preserves_order():
    rng = np.random.default_rng(0)
    for difference in rng.choice([-1, 1], 500) * 10 ** rng.uniform(-11, -2, 500):
        assert np.sign(float(numbers.format_pvalue(0.05 + difference, [0.05])) - 0.05) == np.sign(
            difference
        )
        assert np.sign(float(numbers.format_number(difference, 3, [0]))) == np.sign(difference)
        base = rng.uniform(0, 5)
        first, second = numbers.format_distinct(base + difference, base)
        assert np.sign(float(first) - float(second)) == np.sign(difference)


def test_floating_point_error_is_rounded_away():
    assert numbers.format_bounds(-1e-17, 1e-16, boundaries=[0]) == "0.000"
    assert numbers.format_percent(1 - 0.07) == "93%"


def test_format_non_finite_values():
    assert numbers.format_bounds(2, math.inf, boundaries=[1]) == "[2.000, inf]"
    assert numbers.format_bounds(math.nan, math.nan) == "n/a"
    assert numbers.format_distinct(math.inf, math.nan) == ("inf", "n/a")
