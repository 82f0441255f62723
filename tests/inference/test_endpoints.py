"""The closed-form bounds of many tables, against those of a single table."""

import numpy as np
import pytest

from dilstat.assumptions.dependence import RESTRICTIONS, UNRESTRICTED
from dilstat.assumptions.reference import as_reference
from dilstat.identification.bounds import compute_index_accuracy, compute_youden_bounds
from dilstat.identification.endpoints import compute_rectangle_bounds
from dilstat.identification.identified_set import compute_identified_set
from dilstat.identification.measures import evaluate_measures
from dilstat.inference.pooling.medians import ALL_ROWS
from dilstat.inference.pooling.studies import compute_table_shares
from dilstat.inference.pooling.study_model import StudyModel


def draw_proportions(count):
    """Return rates that every s below fits, with informative and inverted accuracies."""
    return np.random.default_rng(0).uniform([0.31, 0, 0], [0.69, 1, 1], (count, 3)).T


def compute_study_bounds(proportions, s, restriction=UNRESTRICTED):
    model = StudyModel(as_reference(s), restriction)
    references = model.get_references(np.empty((1, 0)))
    statistic = model.make_measure_statistic(ALL_ROWS)
    return np.arctan(statistic.compute_ranges(proportions[:, None], references)[:, :, 0])


def compute_end_measures(proportions, s0, s1, restriction=UNRESTRICTED):
    """Return the arctangents of the measures at both ends of each table's set, and feasibility."""
    shares = compute_table_shares(*proportions)
    prevalence, *youden, is_feasible = compute_youden_bounds(shares, s0, s1, restriction)
    ends = compute_index_accuracy(shares[:, :2].sum(1), prevalence, np.array(youden))
    return np.arctan(evaluate_measures(*ends, prevalence)), is_feasible


@pytest.mark.parametrize("restriction", [UNRESTRICTED, *RESTRICTIONS], ids=lambda x: x.name)
def test_bounds_at_one_accuracy_match_single_table(restriction):
    proportions = draw_proportions(500)
    ends, is_feasible = compute_end_measures(proportions, 0.9, 0.8, restriction)
    bounds = compute_study_bounds(proportions, (0.9, 0.8), restriction)
    assert is_feasible.sum() > 100
    np.testing.assert_allclose(
        bounds[..., is_feasible], np.sort(ends, axis=1)[..., is_feasible], atol=1e-9
    )


@pytest.mark.parametrize(
    "s", [((0.95, 1), (0.85, 0.95)), ((0.7, 0.9), (0.7, 1)), ((0.9, 0.9), (0.7, 0.95))]
)
def test_bounds_over_rectangle_are_limit_of_dense_grid(s):
    proportions = draw_proportions(100)
    s0, s1 = np.reshape(np.meshgrid(*(np.linspace(*x, 31) for x in s)), (2, -1, 1))
    ends = compute_end_measures(proportions, s0, s1)[0]
    bounds = compute_study_bounds(proportions, s)
    excess = np.array([ends.min((1, 2)) - bounds[:, 0], bounds[:, 1] - ends.max((1, 2))])
    assert excess.min() > -1e-9
    assert excess[:, :7].max() < 0.03  # the grid's error; a ratio's is larger near 0 and infinity
    assert np.median(excess, axis=2).max() < 0.002


@pytest.mark.parametrize(
    "s", [((0.95, 1), (0.85, 0.95)), ((0.55, 1), (0.5, 1)), ((1, 1), (0.7, 1))]
)
def test_rectangle_bounds_match_identified_set(s):
    rng, outline = np.random.default_rng(0), as_reference(s).outline
    for counts in [*rng.multinomial(40, [0.3, 0.1, 0.1, 0.5], 5), [9, 0, 0, 30], [0, 12, 7, 9]]:
        shares = np.divide(counts, sum(counts))
        expected = np.arctan(compute_identified_set(shares, outline).compute_bounds())
        bounds = np.arctan(compute_rectangle_bounds(shares, np.array(s, float)))
        assert bounds == pytest.approx(expected, abs=0.005)  # the identified set has a grid
