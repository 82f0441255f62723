"""`curve()` has a row for every threshold, including those that are not tested."""

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, ROCModel


def simulate_scores(row_count):
    rng = np.random.default_rng(0)
    reference = rng.random(row_count) < 0.3
    return 1.5 * reference + rng.normal(size=row_count), reference


@pytest.mark.parametrize("direction", [">=", ">", "<=", "<"])
def test_curve_has_a_row_per_distinct_score(direction):
    score, reference = simulate_scores(23_000)
    curve = ROCModel(score=score, r=reference, s=(0.95, 0.9), direction=direction).fit().curve()
    assert len(curve) == curve["threshold"].nunique() == 22_999
    rows = pd.DataFrame({"score": score, "reference": reference})
    for row in curve.iloc[[0, 1, 7777, -1]].itertuples():
        is_positive = rows.eval(f"score {direction} {row.threshold!r}")
        assert row.sensitivity_apparent == pytest.approx(is_positive[reference].mean())
        assert row.specificity_apparent == pytest.approx(1 - is_positive[~reference].mean())


@pytest.mark.parametrize(
    ("s", "options"),
    [
        ((0.95, 0.9), {}),
        ((0.95, (0.85, 0.95)), {}),
        ((0.95, 0.9), {"case_control_prevalence": 0.2}),
    ],
)
def test_untested_thresholds_match_two_by_two_fit(s, options):
    score, reference = simulate_scores(600)
    result = ROCModel(score=score, r=reference, s=s, **options).fit()
    curve, tested = result.curve(), result.curve(tested_only=True)
    is_tested = curve["threshold"].isin(tested["threshold"])
    pd.testing.assert_frame_equal(curve[is_tested].reset_index(drop=True), tested)
    untested = curve[~is_tested]
    assert len(untested) > 100
    for _, row in untested.iloc[::40].iterrows():
        table_result = DilationModel(t=score >= row["threshold"], r=reference, s=s, **options).fit()
        for measure, expected in table_result.bounds(
            ["sensitivity", "specificity", "youden"]
        ).iterrows():
            actual = [row[f"{measure}_{column}"] for column in expected.index]
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_untested_limits_enclose_bounds_and_agree_with_verdict():
    score, reference = simulate_scores(5000)
    result = ROCModel(score=score, r=reference, s=(0.95, 0.9)).fit()
    curve = result.curve()
    for measure in ("sensitivity", "specificity"):
        for kind in ("conf", "band"):
            assert (curve[f"{measure}_{kind}_lower"] <= curve[f"{measure}_lower"] + 1e-12).all()
            assert (curve[f"{measure}_{kind}_upper"] >= curve[f"{measure}_upper"] - 1e-12).all()
    assert (curve["youden_limit"] <= curve["youden_lower"] + 1e-12).all()
    assert set(curve["verdict"]) == {"informative", "not shown informative"}
    assert ((curve["youden_limit"] > 0) == (curve["verdict"] == "informative")).all()
    assert curve["pvalue"].min() == result.pvalue
