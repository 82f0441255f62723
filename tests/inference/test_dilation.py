"""Verdicts, the choice of test, the comparators, and sets of reference accuracies."""

import numpy as np
import pytest
from statsmodels.stats.proportion import multinomial_proportions_confint

from dilstat import DilationModel, DilstatWarning, NotEstimableError, Reference
from tests.reference import literal
from tests.reference.shortcuts import draw_random_cases, fit, run_batch_tests

METHODS = ["auto", "lr", "bcs", "exact", "rsw", "goodman"]
GERMAN_COUNTS = (203, 43, 97, 657)


@pytest.mark.parametrize("method", METHODS)
def test_pvalue_critical_value_and_intervals_agree(method):
    rejected = []
    for table, s in draw_random_cases(5, 25, sizes=(20, 60)):
        first = fit(table, s, method=method, alpha=0.1)
        levels = [first.pvalue * k for k in (0.999, 1, 1.001) if 1e-9 < first.pvalue < 0.4]
        for result in first, *(fit(table, s, method=method, alpha=alpha) for alpha in levels):
            assert result.pvalue > 0
            assert result.reject == (result.pvalue <= result.alpha)
            assert result.reject == (result.statistic > result.critical_value)
            intervals = result.conf_int(measures=["youden", "lr_positive", "lr_negative"])
            lower, upper = intervals.loc["youden"]
            assert result.reject == (lower > 0 or upper < 0)
            lower, upper = intervals.iloc[-2:].to_numpy().T
            assert (((lower > 1) | (upper < 1)) == result.reject).all()
            rejected.append(result.reject)
    assert any(rejected) and not all(rejected)


@pytest.mark.parametrize("method", METHODS)
def test_batch_decisions_match_single_fits(method):
    tables = np.random.default_rng(6).multinomial(40, [0.42, 0.08, 0.08, 0.42], 40)
    s = Reference(sensitivity=0.95, specificity=0.95)
    outcomes = run_batch_tests(tables, [s] * 40, method)
    assert [o.verdict for o in outcomes] == [fit(t, s, method=method).verdict for t in tables]


@pytest.mark.parametrize(
    ("table", "s", "method", "verdict"),
    [
        ((12, 38, 38, 12), (0.9, 0.9), "exact", "inverted"),
        ((340, 160, 160, 340), (0.87, 0.87), "lr", "informative"),
        ((40, 10, 10, 40), (1, 1), "lr", "informative"),
        ((28, 22, 22, 28), (1, 1), "exact", "independence not rejected"),
        ((90, 9000, 10, 900), (1, 0.9), "lr", "dilation not rejected"),
        (GERMAN_COUNTS, (0.8, 0.7), "lr", "dilation not rejected"),
    ],
)
def test_default_method_selection_and_verdict(table, s, method, verdict):
    result = fit(table, s)
    assert (result.method, result.verdict) == (method, verdict)
    assert ("p-value is exact" in result.method_reason) == (method == "exact")


@pytest.mark.parametrize("method", METHODS)
def test_chance_rate_violation_does_not_reject(method):
    result = fit((6, 3, 1, 90), (0.9, 0.9), method=method)
    assert (result.verdict, result.pvalue, result.statistic) == ("dilation not rejected", 1, 0)
    assert result.identified_set.is_empty and not result.conf_set().is_empty
    assert result.conf_int().loc["sensitivity"].tolist() == pytest.approx([0, 1], abs=1e-5)


def test_zero_prevalence_leaves_sensitivity_unidentified():
    result = fit((5, 5, 5, 85), (0.9, 0.9))
    assert (result.prevalence, result.reject) == (0, False)
    assert result.identified_set.specificity == pytest.approx((0.9, 0.9))
    assert "Sensitivity cannot be estimated" in result.summary().as_text()


def test_rejected_accuracy_gives_incompatible_verdict():
    with pytest.warns(DilstatWarning, match="specificity above 0.999495"):
        result = DilationModel.from_counts(tp=8, fp=3, fn=3, tn=21769, s=(0.99, 0.9)).fit()
    assert (result.verdict, result.reject) == ("incompatible", False)
    assert np.isnan([result.statistic, result.pvalue]).all()
    assert "sensitivity above 0.9" in fit((90, 2, 5, 3), (0.9, 0.8)).reason


@pytest.mark.parametrize("table", [(0, 0, 0, 3), (113, 0, 4, 0)])
def test_single_reference_class_raises_not_estimable_error(table):
    with pytest.raises(NotEstimableError, match="only one class"):
        fit(table, (1, 0.9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.5}, "alpha .* got 0.5"),
        ({"alpha": 5}, "alpha .* got 5"),
        ({"method": "wald"}, "method must be one of 'auto', .* got 'wald'"),
        ({"rng": "x"}, "rng .* got 'x'"),
        ({"method": "exact", "joint": True}, "joint=True"),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit(GERMAN_COUNTS, (0.9, 0.9), **options)


def test_rsw_matches_row_level_bootstrap():
    table, s = (110, 40, 45, 105), (0.9, 0.9)
    grid = np.linspace(0.4, 0.6, 201)
    statistics = [literal.run_rsw_test(table, s, 1 - x, x, draws=2)[0] for x in grid]
    best = grid[np.argmin(statistics)]
    result = fit(table, s, method="rsw")
    assert result.statistic == pytest.approx(min(statistics), abs=0.02)
    critical = literal.run_rsw_test(table, s, 1 - best, best, draws=8000)[1]
    assert result.critical_value == pytest.approx(critical, abs=0.08)
    at_pvalue = fit(table, s, method="rsw", alpha=result.pvalue)
    assert at_pvalue.critical_value == pytest.approx(result.statistic, abs=0.005)


def test_goodman_matches_random_search_of_intervals():
    rng, verdicts = np.random.default_rng(7), set()
    for table in [(80, 20, 20, 80), (74, 26, 26, 74), (70, 30, 30, 70), (20, 85, 80, 15)]:
        box = multinomial_proportions_confint(table, 0.05)
        tables = box[:, 0] + np.ptp(box, axis=1) * rng.beta(0.1, 0.1, (60_000, 4))
        tables[np.arange(len(tables)), np.arange(len(tables)) % 4] += 1 - tables.sum(1)
        tp, fp, fn, tn = tables[(abs(tables - box.mean(1)) <= np.ptp(box, axis=1) / 2).all(1)].T
        dilation = ((tp - 0.1) * (tn - 0.1) <= fp * fn) & ((fp - 0.1) * (fn - 0.1) <= tp * tn)
        result = fit(table, (0.9, 0.9), method="goodman")
        assert result.reject == (not dilation.any())
        verdicts.add(result.verdict)
        default = fit(table, (0.9, 0.9)).conf_int().loc["youden"]
        lower, upper = result.conf_int().loc["youden"]
        assert lower < default["lower"] < default["upper"] < upper
    assert len(verdicts) == 3


@pytest.mark.parametrize(
    "reference",
    [
        Reference(sensitivity=(0.86, 0.95), specificity=(0.87, 1)),
        Reference.segment((0.8, 0.95), (0.9, 0.75)),
        Reference.disk((0.9, 0.9), 0.05),
        Reference.polygon([(0.85, 0.95), (0.95, 0.95), (0.95, 0.75), (0.9, 0.9)]),
    ],
    ids=lambda reference: reference.kind,
)
def test_set_pvalue_is_maximum_over_points(reference):
    table, corners = (78, 26, 46, 162), reference.outline
    result = fit(table, reference)
    steps = np.linspace(0, 1, 1 + 48 // len(corners))[:, None, None]
    points = (corners + steps * (np.roll(corners, -1, 0) - corners)).reshape(-1, 2)
    max_pvalue = max(fit(table, s).pvalue for s in points.clip(0, 1))
    assert 1e-4 < max_pvalue < 1
    assert result.pvalue == pytest.approx(max_pvalue, rel=0.03)
    assert result.pvalue == fit(table, result.least_favourable).pvalue


def test_pvalue_is_monotone_in_reference_set():
    for table, _ in draw_random_cases(8, 12, sizes=(40, 300)):
        sets = [((0.97 - w, 0.97 + w / 10), (0.95 - w, 0.95)) for w in (0, 0.02, 0.05, 0.1, 0.2)]
        pvalues = [fit(table, s).pvalue for s in sets]
        assert not (np.diff(pvalues) < 0).any()


def test_pvalue_decreases_with_reference_specificity():
    sweep = fit((26, 22, 14, 238), (0.95, 0.9)).sweep(specificity=np.linspace(0.94, 0.98, 21))
    assert sweep.to_frame()["pvalue"].is_monotonic_decreasing


def test_independence_is_tested_on_partly_incompatible_set():
    result = fit((400, 100, 100, 400), ((0.95, 1), (0.45, 0.95)), "independent")
    assert result.verdict == "informative"


def test_incompatible_part_of_set_is_excluded():
    result = fit((15, 2, 3, 80), Reference(sensitivity=0.9, specificity=(0.7, 1)))
    assert result.pvalue == 1
    assert result.prevalence == pytest.approx((0, 0.2))
    assert any("specificity above 0.82" in note for note in result.notes)
    assert fit((15, 2, 3, 800), ((0.7, 0.9), 0.9)).verdict == "incompatible"


def test_joint_statistic_is_minimum_and_has_note():
    s = Reference(sensitivity=(0.86, 0.95), specificity=(0.87, 0.95))
    result = fit(GERMAN_COUNTS, s, joint=True)
    assert result.statistic == pytest.approx(
        fit(GERMAN_COUNTS, (0.87, 0.86), method="bcs").statistic
    )
    assert (
        0
        < result.critical_value
        <= fit(GERMAN_COUNTS, (0.87, 0.86), method="bcs").critical_value + 0.04
    )
    assert any("conjectured" in note for note in result.notes)


def test_bcs_adds_validation_gamma_to_pvalue():
    study = Reference.from_validation(tp=90, fn=10, tn=368, fp=3)
    result, known = (fit(GERMAN_COUNTS, s, method="bcs") for s in (study, (368 / 371, 0.9)))
    assert result.pvalue == pytest.approx(
        fit(GERMAN_COUNTS, study.vertices[0], method="bcs").pvalue + 0.001
    )
    assert result.bounds().equals(known.bounds())
    wide, narrow = result.conf_int().loc["specificity"], known.conf_int().loc["specificity"]
    assert wide["lower"] < narrow["lower"] and wide["upper"] >= narrow["upper"]
    with pytest.raises(ValueError, match="gamma"):
        fit(GERMAN_COUNTS, study, method="bcs", alpha=0.001)


def test_restriction_is_incompatible_only_when_rejected():
    assert fit((193, 112, 47, 12), (0.61, 0.82), "wrongly_agree_y1").verdict == "incompatible"
    chance_violation = fit((38, 23, 9, 2), (0.61, 0.82), "wrongly_agree_y1", method="bcs")
    assert (
        chance_violation.identified_set.is_empty
        and chance_violation.verdict == "dilation not rejected"
    )
    assert not chance_violation.conf_set().is_empty
    assert fit((450, 5, 5, 450), (0.9, 0.9), "independent").verdict == "incompatible"


def test_restrictions_increase_power():
    table, s = (1150, 1350, 1350, 1150), (0.9, 0.9)
    assert fit(table, s).verdict == "dilation not rejected"
    assert fit(table, s, "wrongly_agree_both").verdict == "inverted"
    assert fit(table, s, "independent").pvalue == fit(table, (1, 1)).pvalue
    assert fit((25, 25, 25, 25), s, "independent").verdict == "independence not rejected"
