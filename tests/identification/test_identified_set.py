import numpy as np
import pytest

from dilstat import Reference
from dilstat.assumptions.dependence import as_restriction
from dilstat.identification.bounds import build_moment_inequalities, build_table_from_margins
from dilstat.identification.identified_set import compute_identified_set
from tests.reference.literal import compute_linear_bounds
from tests.reference.shortcuts import draw_random_cases, fit
from tests.reference.values import BCS_VALUES

RESTRICTIONS = {
    None: (),
    "wrongly_agree_y1": (1,),
    "wrongly_agree_y0": (0,),
    "wrongly_agree_both": (0, 1),
}
SHAPES = [
    Reference(sensitivity=(0.75, 0.95), specificity=(0.85, 1)),
    Reference.segment((0.8, 1), (1, 0.75)),
    Reference.polygon([(0.8, 0.8), (1, 0.8), (0.9, 0.9), (1, 1), (0.8, 1)]),
    Reference.disk((0.9, 0.88), 0.08),
]


@pytest.mark.parametrize("case", BCS_VALUES)
def test_frozen_bounds(case):
    identified_set = fit(*case[:2]).identified_set
    assert np.array([identified_set.sensitivity, identified_set.specificity]) == pytest.approx(
        np.array(case[2:4]), abs=1e-6
    )


@pytest.mark.parametrize("dependence", RESTRICTIONS)
def test_bounds_match_linear_program(dependence):
    empty_count = 0
    # In the first, one cell violates a restriction while the sum of the limits does not.
    for table, s in [((193, 112, 47, 12), (0.61, 0.82)), *draw_random_cases(1, 120)]:
        expected = compute_linear_bounds(table, s, RESTRICTIONS[dependence])
        segments = compute_identified_set(
            np.array(table) / sum(table), np.array([s]), as_restriction(dependence)
        )
        assert segments.is_empty == (expected is None)
        empty_count += segments.is_empty
        if expected is not None:
            assert segments.compute_bounds()[:2] == pytest.approx(expected, abs=1e-7)
    assert (empty_count > 0) == (dependence is not None)


@pytest.mark.parametrize(
    ("table", "s", "dependence", "sensitivity"),
    [  # the first three are from Obradović (2024)
        ((99, 5, 18, 338), (1, 0.9), "wrongly_agree_y1", (0.7615, 0.8000)),
        ((199, 2, 44, 684), (1, 0.9), "wrongly_agree_y1", (0.7370, 0.7444)),
        ((33, 5, 15, 824), (1, 0.9), "wrongly_agree_y1", (0.6188, 0.6688)),
        ((45, 5, 5, 45), (0.9, 0.9), None, (0.8, 1)),
        ((45, 5, 5, 45), (0.9, 0.9), "wrongly_agree_y1", (0.8, 0.95)),
        ((45, 5, 5, 45), (0.9, 0.9), "wrongly_agree_both", (0.8, 0.9)),
        ((6, 0, 1, 8), (1, 0.9), None, (0.7714, 0.7714)),
        ((50000, 5000, 5000, 50000), (0.9, 0.9), None, (0.8091, 0.9909)),
        ((10**12, 10**11, 10**11, 10**12), (0.9, 0.9), None, (0.8091, 0.9909)),
    ],
)
def test_known_bounds(table, s, dependence, sensitivity):
    assert fit(table, s, dependence).identified_set.sensitivity == pytest.approx(
        sensitivity, abs=6e-5
    )


def test_independence_recovers_true_accuracy():
    cases = 0.3 * np.outer([0.8, 0.2], [0.9, 0.1])
    non_cases = 0.7 * np.outer([0.3, 0.7], [0.05, 0.95])
    result = fit(((cases + non_cases).ravel() * 1e5).round(), (0.95, 0.9), "independent")
    assert result.identified_set.to_frame().to_numpy() == pytest.approx(np.array([[0.8, 0.7]]))
    assert result.prevalence == pytest.approx(0.3)


def test_measures_match_their_definitions():
    # The lower end has P(t, y) = (0.35, 0.15, 0.15, 0.35), and the upper (0.45, 0.05, 0.05, 0.45).
    bounds = fit((40, 10, 10, 40), (0.9, 0.9)).bounds()
    assert bounds["lower"].tolist() == pytest.approx([0.7, 0.7, 0.4, *[0.7] * 4, 7 / 3, 1 / 9])
    assert bounds["upper"].tolist() == pytest.approx([0.9, 0.9, 0.8, *[0.9] * 4, 9, 3 / 7])
    perfect = fit((30, 20, 10, 140), (1, 1)).bounds()
    expected = [0.75, 0.875, 0.625, 0.6, 14 / 15, 0.85, 2 / 3, 6, 2 / 7]
    for column in perfect:
        assert perfect[column].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("reference", SHAPES, ids=lambda shape: shape.kind)
@pytest.mark.parametrize("dependence", [None, "wrongly_agree_both"])
def test_reference_set_gives_union_of_pointwise_sets(reference, dependence):
    from matplotlib.path import Path

    corners = reference.outline
    steps = np.linspace(0, 1, 1 + 200 // len(corners))[:, None, None]
    points = (corners + steps * (np.roll(corners, -1, 0) - corners)).reshape(-1, 2)
    grid = np.random.default_rng(0).uniform(corners.min(0), corners.max(0), (150, 2))
    points = np.vstack([points, grid[Path(corners).contains_points(grid)]])
    for table in [(203, 43, 97, 657), (30, 20, 20, 30), (45, 5, 5, 45), (8, 40, 30, 22)]:
        shares = np.array(table) / sum(table)
        union = compute_identified_set(shares, corners, as_restriction(dependence))
        parts = [
            compute_identified_set(shares, s[None], as_restriction(dependence)) for s in points
        ]
        endpoints = np.vstack([part.outline for part in parts])
        assert max(union.compute_distance(*end) for end in endpoints[::7]) < 1e-3
        assert union.outline.min(0) == pytest.approx(endpoints.min(0), abs=0.012)
        assert union.outline.max(0) == pytest.approx(endpoints.max(0), abs=0.012)
        assert (union.outline.min(0) <= endpoints.min(0) + 3e-4).all()
        assert (union.outline.max(0) >= endpoints.max(0) - 3e-4).all()


def test_contains_accepts_only_points_on_segment():
    identified_set = fit((40, 10, 10, 40), (0.9, 0.9)).identified_set
    assert identified_set.contains(sensitivity=0.8, specificity=0.8)
    assert identified_set.contains(sensitivity=0.7, specificity=0.7)
    assert not identified_set.contains(sensitivity=0.8, specificity=0.801)
    assert not identified_set.contains(sensitivity=0.5, specificity=0.5)


def test_point_on_antidiagonal_is_not_dilation():
    assert not fit((25, 25, 25, 25), (1, 1)).identified_set.is_dilation
    assert fit((25, 25, 25, 25), (0.9, 0.9)).identified_set.is_dilation
    assert fit((30, 20, 20, 30), (0.9, 0.9)).identified_set.is_dilation  # one endpoint has J = 0


def test_screened_prevalence_matches_a_scan_of_the_set():
    interval_counts = set()
    rates = np.random.default_rng(2).random(150)
    for (table, s), rate in zip(draw_random_cases(2, 150, sizes=[1000]), rates, strict=True):
        segments = compute_identified_set(np.array(table) / sum(table), np.array([s]))
        specificity, sensitivity = np.linspace(segments.outline[0], segments.outline[-1], 200_001).T
        with np.errstate(divide="ignore"):
            scan = (rate + specificity - 1) / (specificity + sensitivity - 1)
        scan = scan[(scan >= 0) & (scan <= 1)]
        intervals = segments.compute_screened_prevalence(rate)
        interval_counts.add(len(intervals))
        assert sum(((scan >= a - 1e-9) & (scan <= b + 1e-9)).sum() for a, b in intervals) == len(
            scan
        )
        assert all(abs(scan - end).min() < 0.01 for interval in intervals for end in interval)
    assert interval_counts == {0, 1, 2}


@pytest.mark.parametrize("restriction", list(map(as_restriction, [*RESTRICTIONS, "independent"])))
def test_moment_inequalities_match_cell_ranges(restriction):
    s0, s1, tp = 0.8, 0.9, np.linspace(0, 1, 201)
    intercept, slope = build_moment_inequalities(restriction.build_moment_functions(s0, s1))
    for rate in (0.15, 0.5, 0.9):
        ranges = restriction.compute_joint_positive_ranges(s0, s1, rate, rate)
        for reference_rate, endpoints in zip((s1, 1 - s0), ranges, strict=True):
            # Either true class is a population of its own, in which the inequalities hold.
            tables = build_table_from_margins(tp, rate, reference_rate)
            is_feasible = (np.vstack([(intercept + rate * slope) @ tables, tables]) > -1e-9).all(0)
            assert (tp[is_feasible].min(), tp[is_feasible].max()) == pytest.approx(endpoints)
