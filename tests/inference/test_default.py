"""The default test: one likelihood ratio, whose tail is exact or in closed form."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from scipy.optimize import minimize
from scipy.special import rel_entr
from scipy.stats import multinomial

from dilstat import DilationModel, Reference
from dilstat.identification.measures import NULL_VALUES
from dilstat.inference.dilation.procedure import Detail
from tests.reference.shortcuts import (
    compute_boundary_shares,
    draw_random_cases,
    draw_tables_near_boundary,
    enumerate_tables,
    fit,
    run_batch_tests,
)

RESTRICTIONS = [None, "wrongly_agree_y1", "wrongly_agree_y0", "wrongly_agree_both"]


def minimize_deviance(counts, compute_shares, starts, limits, compute_penalty=lambda x: 0):
    def compute_deviance(x):
        shares = np.maximum(compute_shares(x), 1e-12)
        return 2 * rel_entr(counts, counts.sum() * shares / shares.sum()).sum() + compute_penalty(x)

    options = {"xatol": 1e-7, "fatol": 1e-7, "maxiter": 3000}
    return min(
        minimize(compute_deviance, x, bounds=limits, method="Nelder-Mead", options=options).fun
        for x in starts
    )


@pytest.mark.parametrize(
    ("table", "s"),
    [
        ((72, 7, 143, 121), (0.95, 0.8)),
        ((97, 0, 1, 206), (0.99, 0.7)),
        ((466, 0, 135, 178), (0.9, 0.99)),
        ((153, 2, 0, 274), (0.99, 0.9)),
    ],
)
def test_statistic_is_global_likelihood_root(table, s):
    counts, limits = np.add(table, [0, 1 / 3, 1 / 3, 0]), [(1 - s[0], s[1]), (0, 1)]
    starts = [(1 - s[0] + x * (sum(s) - 1), x) for x in (0.05, 0.5, 0.95)]
    expected = (
        minimize_deviance(counts, lambda x: compute_boundary_shares(*x, s), starts, limits) ** 0.5
    )
    for method in ("lr", "exact"):
        assert fit(table, s, method=method).statistic == pytest.approx(expected, rel=1e-4)


def test_pvalue_is_smooth_at_bcs_sparsity_thresholds():
    four, five = (fit((tp, 6, 11, 304), (1, 0.95)) for tp in (4, 5))
    assert (four.pvalue, five.pvalue) == pytest.approx((0.00026, 0.000045), rel=0.03)
    assert fit((72, 7, 143, 121), (0.95, 0.8)).pvalue == pytest.approx(0.0089, rel=0.01)


def test_pvalue_is_invariant_to_label_swap():
    for table, s in [*draw_tables_near_boundary(1, 25, (30, 300, 5000)), *draw_random_cases(2, 25)]:
        assert fit(table, s).pvalue == fit(table[::-1], s[::-1]).pvalue


def test_pvalue_is_nearly_monotone_in_concordant_counts():
    moves = np.array([[1, -1, 0, 0], [1, 0, -1, 0], [0, -1, 0, 1], [0, 0, -1, 1]])
    cases = [
        *draw_tables_near_boundary(3, 12, (30, 300, 1000)),
        *draw_random_cases(4, 30, sizes=(25, 80, 300)),
    ]
    comparison_count = 0
    for table, s in cases:
        before = fit(table, s)
        for moved in (table + moves)[(table + moves).min(1) >= 0]:
            if before.verdict == "informative" and 0 < moved[0] + moved[2] < moved.sum():
                assert fit(moved, s).pvalue <= 1.1 * before.pvalue
                comparison_count += 1
    assert comparison_count > 50


def test_closed_form_matches_exact_tail_at_switching_threshold():
    ratios = [
        result.pvalue / fit(table, s, method="exact").pvalue
        for table, s in draw_tables_near_boundary(5, 30, (400, 1000, 3000), min_expected=45)
        if (result := fit(table, s)).method == "lr" and 0.001 < result.pvalue < 0.2
    ]
    assert len(ratios) > 15 and 1 / 1.1 < min(ratios) <= max(ratios) < 1.1


def test_closed_form_screening_preserves_decisions():
    cases = list(draw_tables_near_boundary(6, 60, (20, 60, 200, 600)))
    tables = np.array([table for table, _ in cases])
    references = [Reference(specificity=s[0], sensitivity=s[1]) for _, s in cases]
    screened, full = (
        run_batch_tests(tables, references, "exact", detail=d) for d in list(Detail)[:2]
    )
    assert [each.verdict for each in screened] == [each.verdict for each in full]


def test_sparse_table_pvalue_has_floor():
    assert fit((2, 3, 3, 100_000), (1, 0.9)).pvalue == pytest.approx(2e-5, rel=0.05)
    assert fit((6000, 4000, 4000, 6000), (0.92, 0.92)).pvalue < 1e-6


@pytest.mark.parametrize("dependence", RESTRICTIONS)
def test_intervals_exclude_null_values_exactly_when_test_rejects(dependence):
    cases = [
        *draw_tables_near_boundary(7, 10, (12, 40, 400)),
        *draw_random_cases(8, 10, sizes=(10, 40, 400)),
    ]
    for table, s in cases:
        result = fit(table, s, dependence)
        if result.method:
            lower, upper = result.conf_int(measures=list(NULL_VALUES)).to_numpy().T
            null_values = np.array(list(NULL_VALUES.values()))
            assert (((lower > null_values) | (upper < null_values)) == result.reject).all()
            youden = result.conf_set().to_frame().sum(axis=1) - 1
            assert result.reject or youden.min() <= 1e-6 >= -youden.max()


def test_restriction_moves_null_boundary():
    table, s = np.array([210, 330, 1110, 690]), (0.9, 0.79)
    e0, e1 = 0.1, 0.21

    def compute_shares(x):
        """t is independent of y, and repeats exactly half of the reference's errors."""
        tau, prevalence = x
        tp = prevalence * (tau - e1 / 2) + (1 - prevalence) * e0 / 2
        q = prevalence * s[1] + (1 - prevalence) * e0
        return np.array([tp, tau - tp, q - tp, 1 - tau - q + tp])

    counts = np.add(table, [1 / 3, 0, 0, 1 / 3])
    expected = minimize_deviance(counts, compute_shares, [(0.25, 0.6)], [(0, 1)] * 2) ** 0.5
    result = fit(table, s, "wrongly_agree_both")
    assert (result.verdict, result.statistic) == ("inverted", pytest.approx(expected, rel=1e-4))
    assert not fit(table, s).reject


def test_positive_rate_below_forced_error_rate_is_inverted():
    result = fit((400, 100, 7600, 1900), (0.7, 0.85), "wrongly_agree_both")
    assert result.bounds().loc["youden", "upper"] < 0 and result.verdict == "inverted"


@pytest.mark.parametrize("dependence", [*RESTRICTIONS, "independent"])
def test_dilator_set_uses_result_restriction(dependence):
    points = np.random.default_rng(9).uniform(0.55, 1, (40, 2))
    for table in [(2800, 4573, 14957, 9008), (203, 43, 97, 657), (40, 60, 0, 0)]:
        result = fit(table, (0.9, 0.79), dependence)
        dilators = result.dilator_set()
        is_inside = [dilators.contains(specificity=a, sensitivity=b) for a, b in points]
        fits = [fit(table, s, dependence, method="lr") for s in points]
        assert is_inside == [each.identified_set.is_dilation for each in fits]
        outline = dilators.to_frame()[["specificity", "sensitivity"]].to_numpy()
        assert is_inside == (
            Path(outline).contains_points(points).tolist() if len(outline) else is_inside
        )
        assert dilators.is_empty == (dependence == "independent" or table[3] == 0)
        breakdown_value = result.breakdown().loc["sensitivity", "estimate"]
        if breakdown_value < 1:
            sides = [
                dilators.contains(specificity=0.9, sensitivity=breakdown_value + d)
                for d in (-1e-6, 1e-6)
            ]
            assert sides == [True, False]


def test_confidence_set_contains_restricted_identified_set():
    result = fit((17, 34, 3, 481), ((0.96, 1), (0.82, 0.86)), "wrongly_agree_both")
    region, points = result.conf_set(), result.identified_set.to_frame()
    assert result.identified_set.sensitivity[1] <= region.sensitivity[1] == pytest.approx(0.93)
    points = points.iloc[[*range(0, len(points), 40), -1]]
    assert len(points) and all(region.contains(**point) for point in points.to_dict("records"))


@pytest.mark.parametrize(
    ("table", "counts"),
    [
        ((164, 106, 52, 1678), (90, 2, 10, 98)),
        ((113, 25, 21, 120), (30, 0, 0, 30)),
        ((40_000, 9000, 11_000, 40_000), (27, 4, 3, 26)),
        ((12, 0, 3, 60), (900, 10, 100, 990)),
    ],
)
def test_validation_study_adds_two_binomials_to_likelihood(table, counts):
    tp, fp, fn, tn = counts
    study_counts = np.array([[fp + 2 / 3, tn], [fn + 2 / 3, tp]])

    def compute_study_deviance(x):
        expected = study_counts.sum(1, keepdims=True) * np.column_stack([x[2:], 1 - x[2:]])
        return 2 * rel_entr(study_counts, expected).sum()

    def compute_shares(x):
        return compute_boundary_shares(x[2] + x[0] * (1 - x[2] - x[3]), x[1], 1 - x[2:])

    starts = [(0.2, 0.2, 0.1, 0.1), (0.5, 0.5, 0.2, 0.2), (0.8, 0.8, 0.05, 0.3)]
    limits = [(0, 1), (0, 1), (1e-6, 0.49), (1e-6, 0.49)]
    adjusted_counts = np.add(table, [0, 1 / 3, 1 / 3, 0])
    result = fit(table, Reference.from_validation(tp=tp, fp=fp, fn=fn, tn=tn))
    expected = (
        minimize_deviance(adjusted_counts, compute_shares, starts, limits, compute_study_deviance)
        ** 0.5
    )
    assert result.statistic == pytest.approx(expected, abs=0.005)


def test_validation_test_has_power_and_needs_no_gamma():
    rng = np.random.default_rng(10)
    tables = rng.multinomial(2000, [0.0819, 0.0531, 0.0261, 0.8389], 400)
    studies = [
        Reference.from_validation(tp=tp, fn=100 - tp, tn=tn, fp=100 - tn)
        for tn, tp in rng.binomial(100, [0.98, 0.9], (400, 2))
    ]
    assert np.mean([each.pvalue <= 0.05 for each in run_batch_tests(tables, studies, "auto")]) > 0.7
    studies = [Reference.from_validation(tp=90 + i, fn=10, tn=368, fp=3) for i in range(50)]
    frame = pd.DataFrame([(113, 25, 21, 120)] * 50, columns=["tp", "fp", "fn", "tn"])
    assert DilationModel.from_studies(frame, studies).fit().to_frame()["reject_adjusted"].all()


def test_small_validation_study_requires_default_method():
    study = Reference.from_validation(tp=22, fn=8, tn=23, fp=7)
    result = fit((113, 25, 21, 120), study)
    assert result.verdict == "dilation not rejected" and "Paper's" not in str(result.summary())
    with pytest.raises(ValueError, match="too small for this method"):
        fit((113, 25, 21, 120), study, method="bcs")


def test_closed_form_size_under_restriction():
    tables, s = enumerate_tables(30), Reference(specificity=0.9, sensitivity=0.9)
    tables = tables[(tables[:, 0] + tables[:, 2]) % 30 > 0]
    outcomes = run_batch_tests(tables, [s] * len(tables), "lr", "wrongly_agree_both")
    rejected, sizes = tables[[each.pvalue <= 0.05 for each in outcomes]], []
    for tau in np.linspace(0.05, 0.95, 10):
        for prevalence in np.linspace(0.05, 0.95, 10):
            tp, q = 0.05 + prevalence * (tau - 0.1), 0.1 + 0.8 * prevalence
            sizes.append(
                multinomial.pmf(rejected, 30, [tp, tau - tp, q - tp, 1 - tau - q + tp]).sum()
            )
    assert 0.03 < np.nanmax(sizes) <= 0.052


def test_equal_tables_share_one_outcome():
    frame = pd.DataFrame([(9, 2, 3, 40)] * 3, columns=["tp", "fp", "fn", "tn"])
    first, *others = DilationModel.from_studies(frame, (1, 0.9)).fit().values()
    assert all(other._fit.outcome is first._fit.outcome for other in others)


def test_summary_includes_bcs_only_where_valid():
    text = str(fit((113, 25, 21, 120), (1, 0.9)).summary())
    assert "Paper's test: statistic 39.6268, critical value 4.5" in text
    assert "Paper's test" not in str(fit((33, 2, 2, 102), (1, 0.9)).summary())
