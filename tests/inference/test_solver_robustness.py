"""The interval solver on small, sparse and huge tables."""

import numpy as np
import pytest

from dilstat import DilationModel, NotEstimableError, OddsRatio, Reference
from tests.inference.random_models import draw_model

pytestmark = pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")


def fit_counts(counts, s, **options):
    cells = dict(zip(("tp", "fp", "fn", "tn"), counts, strict=True))
    return DilationModel.from_counts(**cells, s=s, **options).fit()


@pytest.mark.parametrize("seed", [*range(24), 56])
def test_random_model_intervals_nest_and_invert_minimum_test(seed):
    try:
        model, description = draw_model(seed)
        result = model.fit()
    except NotEstimableError as error:
        pytest.skip(str(error))
    if seed % 4 == 0:
        assert result.verdict in result.summary().as_text()
        result.breakdown()
    if result.verdict in ("incompatible", "not estimable"):
        assert result.reason
        return
    bounds = result.bounds("all")[["lower", "upper"]]
    wide, narrow = (result.conf_int(alpha, measures="all") for alpha in (0.05, 0.3))
    assert wide.notna().all(axis=None), description
    for outer, inner in (wide, narrow), (narrow, bounds):
        assert not ((np.arctan(outer) - np.arctan(inner)) * [1, -1] > 1e-3).any(axis=None)
    # Balanced accuracy is solved on its own, and is a linear function of Youden's index.
    expected = (1 + wide.loc["youden"]) / 2
    np.testing.assert_allclose(wide.loc["balanced_accuracy"], expected, atol=0.001)
    for name in "sensitivity", "specificity":
        if 0.001 < (limit := wide.loc[name, "lower"]) < bounds.loc[name, "lower"] - 0.001:
            assert result.test_minimum(**{name: limit}).pvalue == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize(
    ("counts", "s"),
    [
        ((163, 236, 0, 1), ((0.9, 1), (0.85, 0.95))),
        (
            (75534417057195, 352711766446369, 396632671722178, 175121144774258),
            Reference.from_validation(tp=45, fn=5, tn=76, fp=4),
        ),
    ],
)
def test_prevalence_interval_equals_assumed_range(counts, s):
    result = fit_counts(counts, s, case_control_prevalence=(0.5, 0.7))
    np.testing.assert_allclose(result.conf_int(measures="prevalence"), [[0.5, 0.7]], atol=1e-4)


def test_upper_limit_respects_dependence_restriction():
    """The index test repeats half of the reference's false negatives: at least 7% of cases."""
    s = Reference.disk((0.93, 0.9), 0.03)
    options = {"dependence": "wrongly_agree_y1", "unverified_positive": 1, "unverified_negative": 7}
    upper = fit_counts((3, 4, 3, 5), s, **options).conf_int().loc["sensitivity", "upper"]
    assert upper == pytest.approx(1 - 0.07 / 2, abs=0.003)


@pytest.mark.parametrize(
    ("counts", "s", "limits"),
    [
        ((1812488, 399613, 57104, 7730795), (1, 0.9), (1, 100)),
        ((1707327, 677808, 1185390, 6429475), (0.9, 0.8), (1, 10)),
        ((2530754283, 824769666, 1467421802, 5177054249), (0.9, 0.8), (0.2, 30)),
        ((11243013, 16474930, 5866338, 66415719), ((0.95, 0.99), (0.85, 0.95)), (0.2, 30)),
        ((30560928, 20726129, 20070175, 28642768), ((0.95, 0.99), (0.85, 0.95)), (0.5, 2)),
    ],
)
def test_odds_ratio_limits_approach_bounds_in_huge_samples(counts, s, limits):
    """Each limit is outside its bound, which has a closed form, by a few times n^(-1/2)."""
    result = fit_counts(counts, s, dependence=OddsRatio(*limits))
    bounds = result.bounds()[["lower", "upper"]].to_numpy()
    distances = (np.arctan(result.conf_int().to_numpy()) - np.arctan(bounds)) * [-1, 1]
    assert (distances > 0).all()
    assert distances.max() < 10 / np.sqrt(sum(counts))
