"""The members that every result has, on every kind of result."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import dilstat
from dilstat import AuditModel, DilationModel, PairedModel, ROCModel, Verdict
from tests.results.examples import (
    EXAMPLES,
    SINGLE_RESULTS,
    S,
    fit_formula,
    fit_studies,
    get_example,
    simulate_rows,
)

TOLERANCE = 1e-9
ACCURACY_RESULTS = ["table", "design", "audit", "pooled"]
REFITS = {
    "table": lambda s: fit_formula(DilationModel, "a ~ r", s),
    "audit": lambda s: fit_formula(AuditModel, "a ~ r", s, truth="gold", cluster="village"),
    "pooled": lambda s: fit_studies().pool(s=s),
    "paired": lambda s: fit_formula(PairedModel, "a + b ~ r", s, weights="w"),
    "ranks": lambda s: fit_formula(PairedModel, "a + b + c ~ r", s),
    "difference": lambda s: fit_formula(PairedModel, "a + b + c ~ r", s).difference("c", "a"),
    "roc": lambda s: fit_formula(ROCModel, "x ~ r", s),
}


def assert_nested(inner_lower, inner_upper, outer):
    """Assert that the intervals in `outer` hold the inner ones, wherever both exist."""
    assert outer["lower"].notna().any()
    assert not (outer["lower"] > inner_lower + TOLERANCE).any()
    assert not (outer["upper"] < inner_upper - TOLERANCE).any()


@pytest.mark.parametrize("name", EXAMPLES)
def test_common_interface_and_round_trip(name, tmp_path):
    result = EXAMPLES[name]()  # not shared: limits solved in other batches differ in the last digit
    bounds, intervals = result.bounds(), result.conf_int()
    assert list(bounds)[-3:] == ["lower", "upper", "apparent"]
    pd.testing.assert_frame_equal(bounds.iloc[:, :-3], intervals.iloc[:, :-2])
    assert_nested(bounds["lower"], bounds["upper"], intervals)
    assert_nested(intervals["lower"], intervals["upper"], result.conf_int(0.01))
    if name == "no_reference":
        with pytest.raises(ValueError, match="needs a reference"):
            result.conf_int(apparent=True)
    else:
        assert_nested(bounds["apparent"], bounds["apparent"], result.conf_int(apparent=True))

    values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert values["alpha"] == result.alpha == 0.05
    assert values["notes"] == list(result.notes)
    assert list(values["rows"][0]) == list(result.to_frame())
    estimates = pd.DataFrame(values["estimates"])
    for column, expected in ("upper", bounds["upper"]), ("conf_lower", intervals["lower"]):
        np.testing.assert_array_equal(estimates[column].astype(float), expected)
    assert "dilstat" in result.describe_methods()
    assert r"\begin{tabular" in result.summary().as_latex()
    assert len(dilstat.compare(result).to_frame())
    assert result.plot().has_data()
    plt.close("all")

    result.save(tmp_path / "fit.json")
    loaded = dilstat.load(tmp_path / "fit.json")
    assert type(loaded) is type(result)
    assert loaded.to_dict() == result.to_dict()
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert str(loaded.summary()) == str(result.summary())
    assert loaded.describe_methods() == result.describe_methods()


@pytest.mark.parametrize("name", SINGLE_RESULTS)
def test_single_result_has_test_and_breakdown(name):
    result = get_example(name)
    verdict, pvalue = (x() if callable(x) else x for x in (result.verdict, result.pvalue))
    assert isinstance(verdict, Verdict) or verdict.endswith(("is better", "no order shown"))
    assert (pvalue <= 0.05) == (verdict == "informative" or verdict.endswith("is better"))
    breakdown = result.breakdown()
    extra_rows = ["odds_ratio"] if name == "odds_ratio" else []
    has_error_rate = name in ("multiclass", "error_rate")  # whose limit is a lower one
    rows = ["error_rate"] if has_error_rate else ["sensitivity", "specificity", "both"]
    assert list(breakdown.index) == [*rows, *extra_rows]
    margins = (breakdown["limit"] - breakdown["estimate"]) * (-1 if has_error_rate else 1)
    assert not (margins < -1e-3).any()
    with pytest.raises(AttributeError):
        result.alpha = 0.1


def approximate_pvalues(values):
    """Return `values` with p-values that compare equal up to rounding. Others compare exactly.

    BLAS rounds a row of a matrix product differently in batches of different sizes.
    """
    return {
        key: pytest.approx(value, rel=1e-13, abs=0) if key.endswith("pvalue") else value
        for key, value in values.items()
    }


@pytest.mark.parametrize("name", REFITS)
def test_sweep_equals_separate_fits(name):
    sweep = get_example(name).sweep(sensitivity=[0.9, 0.93], specificity=0.97)
    expected = REFITS[name]({"sensitivity": 0.93, "specificity": 0.97})
    assert list(sweep) == [(0.9, 0.97), (0.93, 0.97)]
    values = approximate_pvalues(expected.to_dict())
    values["rows"] = list(map(approximate_pvalues, values["rows"]))
    assert sweep[0.93, 0.97].to_dict() == values
    assert set(sweep.to_frame()["reference_sensitivity"]) == {0.9, 0.93}
    assert "0.93" in str(sweep.summary())
    if name == "ranks":
        with pytest.raises(ValueError, match="one pair of tests"):
            sweep.plot()
    else:
        assert sweep.plot().has_data()
        assert sweep.plot(sweep.bounds()["measure"][0]).has_data()
        plt.close("all")


@pytest.mark.parametrize("name", ACCURACY_RESULTS)
def test_minimum_is_rejected_exactly_below_the_lower_limit(name):
    result = get_example(name)
    limit = result.conf_int().loc["sensitivity", "lower"]
    assert result.test_minimum(sensitivity=limit - 0.003).reject
    assert not result.test_minimum(sensitivity=limit + 0.003).reject


@pytest.mark.parametrize("name", ACCURACY_RESULTS)
def test_post_test_follows_bayes_rule(name):
    result = get_example(name)
    odds = result.conf_int().loc["lr_positive"].to_numpy() * 0.2 / 0.8
    assert result.post_test(0.2).positive_interval == pytest.approx(1 / (1 + 1 / odds))


def test_audit_breakdown_is_where_refits_change_their_answer():
    def fit(sensitivity):
        s = {"sensitivity": sensitivity, "specificity": 0.9}
        counts = {"tp": 300, "fp": 200, "fn": 150, "tn": 350}
        return AuditModel.from_counts(**counts, audited={"fp": 3}, cases={"fp": 1}, s=s).fit()

    estimate, limit = fit(0.95).breakdown().loc["sensitivity"]
    lower_bounds = [fit(estimate + x).bounds().loc["youden", "lower"] for x in (-0.002, 0.002)]
    assert lower_bounds[0] <= TOLERANCE < lower_bounds[1]
    assert [fit(limit + x).reject for x in (-0.002, 0.002)] == [False, True]
    estimate, limit = fit(0.95).test_minimum(sensitivity=0.5).breakdown().loc["sensitivity"]
    for value, member in (estimate, "meets"), (limit, "reject"):
        answers = (fit(value + x).test_minimum(sensitivity=0.5) for x in (-0.002, 0.002))
        assert [getattr(answer, member) for answer in answers] == [False, True]


def test_apparent_interval_is_the_binomial_likelihood_ratio_interval():
    result = DilationModel.from_counts(tp=160, fp=50, fn=40, tn=250, s=(0.9, 0.8)).fit()

    def compute_excess_deviance(rate):
        log_ratio = stats.binom.logpmf(160, 200, 0.8) - stats.binom.logpmf(160, 200, rate)
        return 2 * log_ratio - stats.chi2.ppf(0.95, 1)

    expected = [optimize.brentq(compute_excess_deviance, 0.8, end) for end in (0.5, 0.99)]
    limits = result.conf_int(apparent=True).loc["sensitivity"]
    # The rule for small counts adds about 1 / n to the width.
    assert limits.tolist() == pytest.approx(expected, abs=1 / 200)


def test_apparent_intervals_agree_between_models():
    options = {"weights": "w", "cluster": "village"}
    table = fit_formula(DilationModel, "a ~ r", **options).conf_int(apparent=True)
    audit = fit_formula(AuditModel, "a ~ r", None, truth="gold", **options).conf_int(apparent=True)
    score = fit_formula(ROCModel, "I(1 * a) ~ r", **options).conf_int(apparent=True)
    pd.testing.assert_frame_equal(audit, table, atol=1e-6)
    np.testing.assert_allclose(2 * score.loc["auc"] - 1, table.loc["youden"], atol=1e-4)


def test_member_for_one_pair_names_the_remedy():
    with pytest.raises(ValueError, match=r"difference\(first, second\).breakdown"):
        get_example("ranks").breakdown()


def test_audit_without_s_needs_both_accuracies_to_sweep():
    result = fit_formula(AuditModel, "a ~ r", None, truth="gold")
    with pytest.raises(ValueError, match="give both sensitivity and specificity"):
        result.sweep(sensitivity=[0.9, 0.95])
    assert result.breakdown().isna().all(axis=None)


@pytest.mark.parametrize("model", [DilationModel, PairedModel, ROCModel, AuditModel])
def test_misspelt_option_raises_type_error(model):
    with pytest.raises(TypeError, match="'clusters'. Did you mean 'cluster'"):
        model.from_formula("a ~ r", simulate_rows(), S, clusters="village")
    with pytest.raises(TypeError, match="'weight'. Did you mean 'weights'"):
        model(simulate_rows(), S, weight="w", **({"t": ["a", "b"]} if model is PairedModel else {}))
