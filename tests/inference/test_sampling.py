"""Partial verification and case-control sampling."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr

from dilstat import DilationModel, NotEstimableError, Reference, datasets
from dilstat.results.storage.schemas import FIT
from tests.reference import literal
from tests.reference.shortcuts import compute_boundary_shares, fit


def build_model(table, s, **options):
    tp, fp, fn, tn = table
    return DilationModel.from_counts(tp=tp, fp=fp, fn=fn, tn=tn, s=s, **options)


def compute_binomial_deviance(counts, shares):
    return 2 * rel_entr(counts, np.sum(counts) * np.divide(shares, np.sum(shares))).sum()


def test_spect_data_match_begg_greenes_estimates():
    data = datasets.Cecil1996.load_pandas()
    counted = build_model(
        (195, 232, 5, 39), (1, 1), unverified_positive=996, unverified_negative=1221
    )
    for result in DilationModel(data, (1, 1)).fit(), counted.fit():
        assert result.bounds()["lower"].iloc[:2].tolist() == pytest.approx(
            [0.8189, 0.5919], abs=5e-5
        )
        assert "39 5 1221 1265" in " ".join(str(result.summary()).split())
    dropped = DilationModel(data, (1, 1), missing="drop").fit().bounds()["lower"]
    assert dropped.iloc[:2].tolist() == pytest.approx([0.975, 0.144], abs=5e-4)


def test_partial_verification_statistic_is_likelihood_root():
    s = (0.95, 0.9)
    tp, fp, fn, tn = np.add((195, 232, 5, 39), [0, 1 / 3, 1 / 3, 0])

    def compute_deviance(x):
        p = compute_boundary_shares(*x, s).reshape(2, 2)
        margin = compute_binomial_deviance([tp + fp + 996, fn + tn + 1221], p.sum(1))
        return (
            margin
            + compute_binomial_deviance([tp, fp], p[0])
            + compute_binomial_deviance([fn, tn], p[1])
        )

    expected = (
        minimize(compute_deviance, [0.5, 0.3], bounds=[(0.06, 0.89), (0.01, 0.99)]).fun ** 0.5
    )
    result = DilationModel(datasets.Cecil1996.load_pandas(), s).fit()
    assert result.statistic == pytest.approx(expected, rel=1e-3)


def test_missing_index_results_are_adjusted_symmetrically():
    rows = datasets.Cecil1996.load_pandas().data
    bounds = DilationModel(rows, (1, 1), t="r", r="t").fit().bounds()["lower"]
    assert bounds[["ppv", "npv"]].tolist() == pytest.approx([0.8189, 0.5919], abs=5e-5)


def test_few_unverified_rows_still_use_exact_test():
    result = build_model((9, 6, 11, 304), (1, 0.9), unverified_negative=2).fit()
    assert result.method == "exact"
    assert result.pvalue == pytest.approx(fit((9, 6, 11, 304), (1, 0.9)).pvalue, rel=0.01)


def test_unverified_index_class_raises_or_adds_note():
    with pytest.raises(NotEstimableError, match="none of the index negatives has a reference"):
        build_model((30, 12, 0, 0), (1, 1), unverified_negative=200).fit()
    rows = datasets.Cecil1996.load_pandas().data.assign(ward="a")
    rows.loc[len(rows) - 3 :, "ward"] = "b"
    notes = DilationModel(rows, (1, 1), verified_by="ward").fit().notes
    assert "where ward is 'b', none of the index negatives" in notes[0]
    result = DilationModel(rows, (1, 1), strata="ward").fit()
    assert result.bounds().loc["sensitivity", "lower"] == pytest.approx(0.8189, abs=5e-5)
    assert "3 of the rows that lack a result" in result.notes[0]
    with pytest.raises(ValueError, match="needs missing='adjust'"):
        DilationModel(rows, (1, 1), verified_by="ward", missing="drop")


def test_case_control_bounds_match_population():
    s, population = (0.95, 0.9), (500, 500, 500, 8500)
    result = build_model((90, 10, 90, 170), s, case_control_prevalence=1 / 17).fit()
    assert result.bounds().to_numpy() == pytest.approx(fit(population, s).bounds().to_numpy())
    assert result.verdict == "dilation not rejected" and fit((90, 10, 90, 170), s).reject
    assert "case-control" in str(result.summary())


def test_case_control_statistic_is_likelihood_root():
    s, (tp, fp, fn, tn) = (0.97, 0.9), np.add((70, 14, 30, 86), [0, 1 / 3, 1 / 3, 0])

    def compute_deviance(tau):
        p = compute_boundary_shares(tau[0], 0.08, s)
        return compute_binomial_deviance([tp, fn], p[::2]) + compute_binomial_deviance(
            [fp, tn], p[1::2]
        )

    expected = minimize(compute_deviance, [0.3], bounds=[(0.04, 0.89)]).fun ** 0.5
    result = build_model((70, 14, 30, 86), s, case_control_prevalence=0.08).fit()
    assert result.statistic == pytest.approx(expected, rel=1e-3)


def test_prevalence_and_accuracy_ranges_give_union():
    table, rng = (140, 28, 60, 172), np.random.default_rng(0)
    ranges = Reference(specificity=(0.96, 1), sensitivity=(0.85, 0.95))
    result = build_model(table, ranges, case_control_prevalence=(0.1, 0.3)).fit()
    corners = [(a, b, c) for a in (0.96, 1) for b in (0.85, 0.95) for c in (0.1, 0.3)]
    ends, region = [], result.conf_set()
    for s0, s1, prevalence in [*corners, *rng.uniform([0.96, 0.85, 0.1], [1, 0.95, 0.3], (6, 3))]:
        q = 1 - s0 + prevalence * (s0 + s1 - 1)
        shares = np.array([0.7 * q, 0.14 * (1 - q), 0.3 * q, 0.86 * (1 - q)])
        ends.append(literal.compute_linear_bounds(shares, (s0, s1)))
        point = build_model(table, (s0, s1), case_control_prevalence=prevalence).fit()
        assert point.pvalue <= result.pvalue * 1.01
        middle = point.identified_set.to_frame().mean().to_dict()
        assert region.contains(**middle)
        # The upper limit of one corner is at a kink, which the ranges smooth out.
        lower_limits = [each.conf_int().loc["youden", "lower"] for each in (result, point)]
        assert lower_limits[0] <= lower_limits[1] + 1e-5
    expected = np.column_stack([np.min(ends, (0, 2)), np.max(ends, (0, 2))])
    assert result.bounds().iloc[:2, :2].to_numpy() == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ValueError, match="cannot honour a range"):
        build_model(table, ranges, case_control_prevalence=(0.1, 0.3)).fit("bcs")


def test_case_control_breakdown_matches_dilator_set_and_test():
    def fit_at(s):
        return build_model((140, 28, 60, 172), s, case_control_prevalence=(0.1, 0.3)).fit()

    estimate, limit = fit_at((0.99, 0.9)).breakdown().loc["specificity"]
    for step in (-0.001, 0.001):
        assert fit_at((estimate + step, 0.9)).identified_set.is_dilation == (step < 0)
        assert fit_at((0.99, 0.9)).dilator_set().contains(
            specificity=estimate + step, sensitivity=0.9
        ) == (step < 0)
        assert fit_at((limit + step, 0.9)).reject == (step > 0)


def test_prevalence_by_study_is_parsed_and_validated():
    studies = pd.DataFrame([(70, 14, 30, 86)] * 2, ["a", "b"], ["tp", "fp", "fn", "tn"])
    results = DilationModel.from_studies(
        studies, (1, 0.9), case_control_prevalence={"a": 0.1, "b": (0.2, 0.3)}
    ).fit()
    assert [each.prevalence for each in results.values()] == [0.1, (0.2, 0.3)]
    for invalid, message in [(0, "strictly between"), (5, "write 0.05"), ((0.3, 0.1), "a range")]:
        with pytest.raises(ValueError, match=message):
            build_model((70, 14, 30, 86), (1, 0.9), case_control_prevalence=invalid)


@pytest.mark.parametrize("options", [{"verified_by": "half"}, {"case_control_prevalence": 0.2}])
def test_serialized_fit_preserves_design(options):
    rows = datasets.Mbita.load_pandas().data
    result = DilationModel(
        rows.assign(half=rows.index % 2), (0.9, 0.9), cluster="village", **options
    ).fit()
    restored = FIT.read(json.loads(json.dumps(FIT.write(result._fit))))
    assert (restored.sample, restored.origin) == (result.sample, result.origin)


def test_sparse_table_pvalue_is_stable_under_mild_design():
    for table, s in [((2, 3, 6, 200), (1, 1)), ((4, 6, 11, 304), (1, 0.95))]:
        rows = pd.DataFrame(literal.expand_rows(table).T, columns=["t", "r"])
        for changed in (
            build_model(table, s, unverified_positive=1),
            build_model(table, s, unverified_negative=30),
            DilationModel(rows, s, cluster=rows.index),
        ):
            assert 0.4 < changed.fit().pvalue / fit(table, s).pvalue < 2.5


@pytest.mark.parametrize("cluster", [None, "ward"])
def test_verification_threshold_is_inferred(cluster):
    rng = np.random.default_rng(0)
    is_case = rng.random(40_000) < 0.3
    score = rng.normal(1.5 * is_case)
    verified = rng.random(len(is_case)) < np.where(score >= 0.7, 1, 0.1)
    rows = pd.DataFrame(
        {"x": score, "r": np.where(verified, is_case, np.nan), "sent": score >= 0.7}
    )
    options = {
        "data": rows.assign(ward=rows.index % 40),
        "thresholds": [0, 0.7, 2],
        "cluster": cluster,
    }
    inferred, explicit = (
        DilationModel.from_scores("x", "r", (1, 1), verified_by=by, **options).fit()
        for by in (None, "sent")
    )
    pd.testing.assert_frame_equal(inferred.bounds(), explicit.bounds())
    # At the cut-off itself, one has the exact likelihood and the other a design effect.
    pd.testing.assert_frame_equal(inferred.conf_int(), explicit.conf_int(), rtol=1e-3)
    assert inferred[2].bounds().loc["sensitivity", "lower"] == pytest.approx(0.3085, abs=0.015)


def test_from_studies_uses_unverified_counts():
    result = DilationModel.from_studies(datasets.Cecil1996.load_pandas().tables, (1, 1)).fit()[0]
    assert result.bounds().loc["specificity", "lower"] == pytest.approx(0.5919, abs=5e-5)
