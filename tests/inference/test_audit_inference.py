"""Audit intervals, tests and plans, against general-purpose solvers and closed forms."""

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import kl_div
from scipy.stats import chi2

from benchmarks.validity import audit as validity
from dilstat import AuditModel, DilstatWarning, Reference
from dilstat.identification.measures import NULL_VALUES
from tests.reference import audit as literal

STUDY = {"tp": 45, "fn": 5, "tn": 76, "fp": 4}
SPARSE = (60, 14, 9, 217), (12, 14, 9, 30), (12, 6, 7, 0)
DISCORDANT_ONLY = (60, 14, 9, 217), (0, 14, 9, 0), (0, 6, 7, 0)
RANGES = (0.95, 1), (0.8, 0.9)
CIFAR = {"tp": 3075, "fp": 1619, "fn": 1619, "tn": 43687}


def build_model(counts, s=None, **options):
    rows = dict(zip(("tp", "fp", "fn", "tn"), counts[0], strict=True))
    return AuditModel.from_counts(**rows, audited=counts[1], cases=counts[2], s=s, **options)


@pytest.mark.parametrize(
    ("counts", "name", "s", "options"),
    [
        (SPARSE, "sensitivity", None, {}),
        (SPARSE, "youden", (0.97, 0.85), {"ranges": [(0.97, 0.97), (0.85, 0.85)]}),
        # At one limit of each of these, an active constraint adds a degree of freedom.
        (DISCORDANT_ONLY, "youden", RANGES, {"ranges": RANGES, "dfs": (1, 2)}),
        (
            DISCORDANT_ONLY,
            "ppv",
            Reference.from_validation(**STUDY),
            {"study": STUDY, "dfs": (2, 1)},
        ),
    ],
)
def test_limits_match_slsqp(counts, name, s, options):
    actual = build_model(counts, s).fit().conf_int().loc[name].tolist()
    assert actual == pytest.approx(literal.compute_interval(name, counts, **options), abs=1e-4)


def test_documented_counts_give_frozen_interval():
    result = build_model((CIFAR.values(), (20, 15, 15, 250), (19, 7, 7, 3))).fit()
    actual = result.conf_int().loc["sensitivity"].tolist()
    assert actual == pytest.approx([0.6139, 0.8464], abs=1e-4)


def test_single_cell_rate_has_binomial_likelihood_limits():
    # With no r = 0 rows among the index positives, the PPV is one cell's rate.
    def compute_excess(p, cases, non_cases):
        counts = np.array([cases, non_cases])
        return 2 * kl_div(counts, counts.sum() * np.array([p, 1 - p])).sum() - chi2.ppf(0.9, 1)

    result = build_model(((10**6, 0, 5, 10**6), (40, 0, 5, 40), (30, 0, 2, 1))).fit()
    expected = (
        brentq(compute_excess, 0.1, 0.74, (30, 10 + 1 / 3)),
        brentq(compute_excess, 0.76, 0.99, (30 + 1 / 3, 10)),
    )
    assert result.conf_int(0.1).loc["ppv"].tolist() == pytest.approx(expected, abs=1e-4)


def minimize_deviance(counts, ranges=((1e-6, 1 - 1e-6),) * 2, constraints=()):
    solution = minimize(
        lambda z: literal.compute_deviance(z, counts) / 100,
        [0.3, 0.8, 0.8, 0.5, 0.5, 0.5, 0.5],
        method="SLSQP",
        bounds=[(1e-6, 1 - 1e-6), *ranges, *[(1e-6, 1 - 1e-6)] * 4],
        constraints=constraints,
        tol=1e-12,
    )
    return 100 * solution.fun, literal.build_latent_table(solution.x)


def test_statistic_is_root_of_likelihood_ratio():
    def compute_youden(z):
        return literal.compute_measure("youden", literal.build_latent_table(z))

    # The pseudo-observation is a missed case: an audited case in tn.
    counts = literal.list_counts(*SPARSE) + np.eye(16)[7] / 3
    deviance, _ = minimize_deviance(counts, constraints={"type": "eq", "fun": compute_youden})
    result = build_model(SPARSE).fit()
    assert result.statistic == pytest.approx(deviance**0.5, rel=1e-4)
    assert result.pvalue == pytest.approx(chi2.sf(result.statistic**2, 1), abs=0, rel=1e-6)


def test_estimates_and_compatibility_use_restricted_maximum():
    deviance, x = minimize_deviance(literal.list_counts(*SPARSE), [(0.97, 0.97), (0.85, 0.85)])
    result = build_model(SPARSE, (0.97, 0.85)).fit()
    assert result.compatibility_pvalue == pytest.approx(chi2.sf(deviance, 2), rel=1e-3)
    for name in literal.RATIOS:
        expected = literal.compute_measure(name, x)
        assert result.estimates(name).item() == pytest.approx(expected, abs=1e-5)


def test_zero_prevalence_estimate_adds_note():
    s = Reference.from_validation(tp=1000, fp=196, fn=6, tn=1000)
    result = build_model(((0, 6, 1, 1), (0, 5, 0, 1), (0,) * 4), s).fit()
    assert result.prevalence == 0 and np.isnan(result.estimates()["sensitivity"])
    assert result.conf_int().loc["sensitivity"].tolist() == [0, 1]
    assert "With no true cases, sensitivity" in " ".join(result.notes)
    assert result.verdict in result.summary().as_text()


def test_reference_positive_rate_can_reject_s():
    # The labels' own test does not reject, so the verdict comes from the rate alone.
    with pytest.warns(DilstatWarning, match="needs its specificity above 0.96"):
        result = build_model(((2, 10, 2, 86), (0, 2, 0, 0), (0,) * 4), (0.9, 0.9)).fit()
    assert result.verdict == "incompatible" and result.compatibility_pvalue > 0.005


def test_interval_is_independent_of_other_requested_measures():
    together = build_model(DISCORDANT_ONLY, RANGES).fit().conf_int(measures="all")
    result = build_model(DISCORDANT_ONLY, RANGES).fit()
    np.testing.assert_allclose(result.conf_int(measures="mcc"), together.loc[["mcc"]], atol=1e-6)
    np.testing.assert_allclose(result.conf_int(measures="all"), together, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_intervals_contain_bounds_and_agree_with_test(seed):
    rng = np.random.default_rng(seed)
    rows = rng.multinomial(rng.choice([30, 300, 10**7]), [0.3, 0.2, 0.2, 0.3])
    audited = np.minimum(rows, rng.choice([0, 8, 25, 25], 4))
    s = [None, ((0.6, 1), (0.6, 1))][seed % 2]
    result = build_model((rows, audited, rng.binomial(audited, [0.9, 0.3, 0.6, 0.1])), s).fit(0.1)
    bounds, limits = result.bounds("all"), result.conf_int(measures="all")
    assert not ((limits["lower"] > bounds["lower"]) | (limits["upper"] < bounds["upper"])).any()
    for name, null_value in NULL_VALUES.items():
        assert (
            limits.loc[name, "lower"] <= null_value <= limits.loc[name, "upper"]
        ) != result.reject


def test_swapping_index_results_inverts_only_verdict():
    result = build_model(SPARSE).fit()
    flipped = build_model([np.array(each)[[2, 3, 0, 1]] for each in SPARSE]).fit()
    assert (result.verdict, flipped.verdict) == ("informative", "inverted")
    assert flipped.statistic == pytest.approx(result.statistic)
    np.testing.assert_allclose(flipped.reference_accuracy(), result.reference_accuracy(), atol=1e-5)


def test_assumed_s_constrains_estimates_and_narrows_intervals():
    audit_only_result, result = build_model(SPARSE).fit(), build_model(SPARSE, (0.97, 0.85)).fit()
    assert result.reference_accuracy()["estimate"].tolist() == pytest.approx([0.85, 0.97])
    assert result.reference_accuracy(audit_only=True).equals(audit_only_result.reference_accuracy())
    assert np.ptp(result.conf_int().loc["sensitivity"]) < np.ptp(
        audit_only_result.conf_int().loc["sensitivity"]
    )
    weak_assumption = build_model(SPARSE, ((0.6, 1), (0.6, 1))).fit()
    np.testing.assert_allclose(weak_assumption.bounds(), audit_only_result.bounds())


@pytest.mark.parametrize(
    "s",
    [
        (1, 0.9),
        (0.85, 0.6),
        (0.99, (0.99, 1)),
        Reference.from_validation(tp=300, fn=300, tn=800, fp=200),
    ],
)
def test_rejected_s_gives_incompatible_verdict(s):
    with pytest.warns(DilstatWarning, match="reject the assumed accuracy"):
        result = build_model(SPARSE, s).fit()
    assert (result.verdict, result.reject) == ("incompatible", False)
    assert result.bounds()["lower"].isna().all() and result.conf_int().isna().all(axis=None)
    assert result.reference_accuracy().equals(build_model(SPARSE).fit().reference_accuracy())


def test_unverified_rows_and_their_labels_enter_estimates():
    # Cecil et al. (1996), with a reference that the audit finds perfect.
    counts = (195, 232, 5, 39), (20, 20, 5, 20), (20, 0, 5, 0)
    unverified = {"unverified_positive": 996, "unverified_negative": 1221}
    result = build_model(counts, **unverified).fit()
    assert result.estimates()[:2].tolist() == pytest.approx([0.8189, 0.5919], abs=5e-5)
    names = ("tp", "fp", "fn", "tn", "unverified_negative")
    audit_counts = (
        dict(zip(names, (*cell_counts, n), strict=True))
        for cell_counts, n in zip(counts[1:], (440, 50), strict=True)
    )
    with_more_labels = build_model((counts[0], *audit_counts), **unverified).fit()
    assert with_more_labels.estimates()["npv"] == pytest.approx(39 / 44, abs=1e-6)
    assert np.ptp(with_more_labels.conf_int().loc["npv"]) < np.ptp(result.conf_int().loc["npv"]) / 3


def test_plan_approximates_neyman_allocation():
    model = build_model((tuple(CIFAR.values()), (500,) * 4, (480, 228, 236, 6)))
    plan = model.plan(6000, measures="sensitivity")
    shares, rates = np.array(list(CIFAR.values())) / 50000, plan.to_frame()["expected_rate"]
    sensitivity = (shares * rates)[:2].sum() / (shares * rates).sum()
    neyman = shares * abs([1, 1, 0, 0] - sensitivity) * np.sqrt(rates * (1 - rates))
    is_allocated = plan.allocation > 0
    totals = (plan.allocation + 500)[is_allocated]
    assert (
        plan.allocation.sum() == 6000
        and (neyman[~is_allocated] / 500 < (neyman[is_allocated] / totals).min()).all()
    )
    np.testing.assert_allclose(
        totals / totals.sum(), neyman[is_allocated] / neyman[is_allocated].sum(), atol=0.005
    )


def test_plan_from_s_predicts_interval_width():
    plan = AuditModel.from_counts(**CIFAR, s=(0.978, 0.743)).plan(1000)
    cases = np.round(plan.allocation * validity.CIFAR.rates)
    width = np.ptp(
        AuditModel.from_counts(**CIFAR, audited=plan.allocation, cases=cases)
        .fit()
        .conf_int()
        .iloc[0]
    )
    now, planned, random, with_s = plan.widths.loc["sensitivity"]
    assert now == 1 and with_s < planned < random
    assert planned == pytest.approx(width, rel=0.08)


def test_allocation_is_limited_to_unaudited_rows():
    plan = build_model(SPARSE).plan(100)
    assert plan.allocation[["fp", "fn"]].tolist() == [0, 0] and plan.allocation.sum() == 100
    assert build_model(SPARSE).plan(10**6).allocation.tolist() == [48, 0, 0, 187]
    # The reference has no false positives, but only an audit of its positives can show that.
    assert (AuditModel.from_counts(**CIFAR, s=(1, 0.8)).plan(200).allocation > 0).all()
