import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from dilstat import Reference
from dilstat.assumptions.reference import as_reference


@pytest.mark.parametrize(
    "s",
    [
        (1, 0.9),
        [1.0, 0.9],
        np.array([1, 0.9]),
        {"sensitivity": 0.9, "specificity": 1},
        {" Specificity": np.int8(1), "SENSITIVITY": (0.9, 0.9)},
        pd.Series({"sensitivity": 0.9, "specificity": 1}),
        Reference.segment((1, 0.9), (1, 0.9)),
        Reference.disk((1, 0.9), 0),
        Reference.polygon([(1, 0.9)] * 3),
    ],
    ids=range(9),
)
def test_equivalent_point_specifications_are_equal(s):
    assert as_reference(s) == Reference(sensitivity=0.9, specificity=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: as_reference((90, 95)), r"specificity must be .* got 90\. For 90%, write 0.9"),
        (lambda: as_reference((0.9, np.nan)), "sensitivity must be .* got nan"),
        (lambda: as_reference((0.5, 0.5)), "above 1 .* sensitivity 0.5 with specificity 0.5"),
        (lambda: as_reference(0.9), "s must be .* got 0.9"),
        (lambda: as_reference((0.9, 0.9, 0.9)), "s must be"),
        (lambda: as_reference({"sens": 0.9, "spec": 1}), "s must be"),
        (lambda: as_reference((True, 0.9)), "got True"),
        (lambda: as_reference(((0.9, 0.8), 1)), "empty"),
        (lambda: as_reference(((0.4, 0.9), (0.6, 1))), "above 1 throughout"),
        (lambda: Reference.polygon([]), "empty"),
        (lambda: Reference.polygon([(0.8, 0.8), (1, 1), (1, 0.8), (0.8, 1)]), "crosses itself"),
        (lambda: Reference.polygon([(0.9, 0.9)] * 201), "201 vertices"),
        (lambda: Reference.disk((0.6, 0.6), 0.15), "above 1 throughout"),
        (lambda: Reference.disk((0.9, 0.9), -1), "radius"),
        (lambda: Reference.from_validation(tp=1, fn=3, tn=3, fp=1), "better than chance"),
        (lambda: Reference.from_validation(tp=0, fn=0, tn=30, fp=1), "both cases"),
        (lambda: Reference.from_validation(tp=9.5, fn=1, tn=30, fp=1), "tp must be .* 9.5"),
    ],
)
def test_invalid_reference_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_validation_outline_matches_clopper_pearson_intervals():
    study = Reference.from_validation(tp=90, fn=10, tn=368, fp=3)
    expected = [binomtest(*c).proportion_ci(0.999**0.5) for c in [(368, 371), (90, 100)]]
    assert (
        pytest.approx(np.array(expected))
        == np.array([study.outline.min(0), study.outline.max(0)]).T
    )
    assert (study.sensitivity, study.specificity) == (0.9, 368 / 371)


def test_disk_contains_circle_and_is_clipped_at_one():
    disk = Reference.disk((0.98, 0.9), 0.05)
    assert disk.sensitivity == pytest.approx((0.85, 0.95))
    assert disk.specificity == pytest.approx((0.93, 1))
