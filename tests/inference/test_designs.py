"""Inference under weights and clusters."""

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning, datasets
from tests.reference.literal import expand_rows
from tests.reference.shortcuts import compute_boundary_shares, fit

S = (0.9, 0.9)


def build_rows(table):
    return pd.DataFrame(expand_rows(table).T, columns=["t", "r"])


@pytest.mark.parametrize("table", [(320, 180, 180, 320), (130, 120, 4, 46)])
@pytest.mark.parametrize("option", ["cluster", "weights"])
def test_trivial_design_matches_simple_random_sample(table, option):
    frame = build_rows(table)
    frame["x"] = np.arange(len(frame)) if option == "cluster" else 2.5
    simple, designed = fit(table, S), DilationModel(frame, S, **{option: "x"}).fit()
    assert designed.design_effect == pytest.approx(len(frame) / (len(frame) - 1))
    assert designed.method == simple.method
    assert designed.statistic == pytest.approx(simple.statistic, rel=0.005)
    assert designed.pvalue == pytest.approx(simple.pvalue, rel=0.08)
    assert designed.conf_int().iloc[:7].to_numpy() == pytest.approx(
        simple.conf_int().iloc[:7].to_numpy(), abs=0.002
    )


@pytest.mark.parametrize("method", ["auto", "rsw", "exact"])
def test_duplicates_within_cluster_add_no_information(method):
    table = (330, 170, 170, 330)
    copies = build_rows(table).assign(person=range(1000), times=5)
    result = DilationModel(copies, S, cluster="person", freq_weights="times").fit(method)
    simple = fit(table, S, method=method)
    assert result.design_effect == pytest.approx(5, rel=0.002)
    assert result.statistic == pytest.approx(simple.statistic, rel=0.002)
    assert result.critical_value == pytest.approx(simple.critical_value, rel=0.04)
    assert result.conf_set().area == pytest.approx(simple.conf_set().area, rel=0.01)


def test_size_with_twenty_unequal_clusters():
    rng, shares, studies = np.random.default_rng(0), compute_boundary_shares(0.5, 0.5, S), 150
    sizes = np.ceil(rng.lognormal(3, 0.65, studies * 20)).astype(int)
    counts = rng.multinomial(sizes, rng.dirichlet(8 * shares, len(sizes)))
    index = pd.MultiIndex.from_product(
        [range(studies), range(20), [1, 0], [1, 0]], names=["study", "village", "t", "r"]
    )
    frame = pd.DataFrame({"count": counts.ravel()}, index).reset_index()

    def compute_rejection_rate(**design):
        model = DilationModel(frame, S, by="study", freq_weights="count", **design)
        return model.fit().to_frame()["reject"].mean()

    assert compute_rejection_rate(cluster="village") <= 0.06 < compute_rejection_rate()


def test_few_clusters_bound_pvalue_below():
    frame = pd.DataFrame({"t": [0, 1] * 8, "village": np.repeat(range(8), 2), "count": 10_000})
    model = DilationModel(frame.assign(r=frame["t"]), S, cluster="village", freq_weights="count")
    assert 1e-12 < model.fit().pvalue < 1e-6


def test_too_few_clusters_give_bounds_without_inference():
    frame = build_rows((30, 20, 20, 30)).assign(few=np.arange(100) % 5, many=np.arange(100) % 20)
    with pytest.warns(DilstatWarning, match="Too few clusters .* 5, where 8"):
        result = DilationModel(frame, S, cluster="few").fit()
    assert result.bounds().to_numpy() == pytest.approx(fit((30, 20, 20, 30), S).bounds().to_numpy())
    assert np.isnan(result.pvalue) and result.conf_int().isna().all(axis=None)
    assert result.breakdown()["estimate"].notna().all() and "[0.500, 0.700]" in str(
        result.summary()
    )
    frame["count"] = np.where(frame["many"] == 0, 500, 1)
    with pytest.warns(DilstatWarning, match="carry the weight"):
        assert not DilationModel(frame, S, cluster="many", freq_weights="count").fit().reject
    with pytest.raises(ValueError, match="cannot honour"):
        DilationModel(frame, S, cluster="many").fit("goodman")


def test_clustered_interval_matches_survey_package():
    """svyciprop(method = "beta") in survey 4.1 gives [0.827, 0.918] for the sensitivity."""
    result = DilationModel(
        datasets.Mbita.load_pandas(), (1, 1), cluster="village", missing="drop"
    ).fit()
    lower, upper = result.conf_int().loc["sensitivity"]
    assert upper == pytest.approx(0.918, abs=0.004)
    assert 1 < (upper - lower) / (0.918 - 0.827) < 1.2  # the jackknife allows for uneven villages


def test_pvalue_is_nearly_monotone_under_cluster_level_truth():
    rng = np.random.default_rng(1)
    counts = rng.multinomial(20, [[0.6, 0.05, 0.3, 0.05], [0.05, 0.3, 0.05, 0.6]] * 30)
    pvalues = []
    for patient in range(1, 12, 2):
        counts[patient] += [1, 0, -1, 0] if counts[patient, 2] else [0, -1, 0, 1]
        frame = build_rows((1, 1, 1, 1)).iloc[np.tile(range(4), 60)]
        frame = frame.assign(count=counts.ravel(), patient=np.repeat(range(60), 4))
        pvalues.append(
            DilationModel(frame, S, cluster="patient", freq_weights="count").fit().pvalue
        )
    assert pvalues[0] < 0.01 and (np.array(pvalues[1:]) < 1.1 * np.array(pvalues[:-1])).all()


@pytest.mark.parametrize("options", [{}, {"strata": "w"}])
def test_high_weight_stratum_with_empty_cell_widens_intervals(options):
    frame = build_rows((1, 1, 1, 1)).iloc[np.tile(range(4), 2)]
    frame = frame.assign(count=[200, 150, 3, 647, 2, 1, 0, 17], w=np.repeat([1, 12.5], 4))
    result = DilationModel(frame, (1, 1), freq_weights="count", weights="w", **options).fit()
    with_two_weighted_errors = 225 / (228 + 25)
    assert result.conf_int().loc["sensitivity", "lower"] < with_two_weighted_errors


def test_from_shares_matches_counts_and_validates_input():
    p = pd.Series([0.17, 0.33, 0.33, 0.17], ["fp", "tp", "TN", "fn"])
    cov = pd.DataFrame((np.diag(p) - np.outer(p, p)) / 1000, p.index, p.index)
    simple = fit((330, 170, 170, 330), S)
    for covariance in cov.iloc[::-1], cov.to_numpy():
        result = DilationModel.from_shares(p, covariance, nobs=4000, df=np.inf, s=S).fit()
        assert (result.nobs, result.design_effect) == (4000, pytest.approx(4))
        assert result.statistic == pytest.approx(simple.statistic, rel=0.002)
        assert result.conf_int().to_numpy() == pytest.approx(
            simple.conf_int().to_numpy(), rel=0.002
        )
    assert "Shares" in str(result.summary())
    for shares, matrix, message in [
        (p * 0.9, cov, "sum to 1"),
        (p, np.diag(np.diag(cov)), "whole covariance"),
        (p, cov * 1e4, "percentages"),
        (p.set_axis(list("abcd")), cov, "named tp"),
    ]:
        with pytest.raises(ValueError, match=message):
            DilationModel.from_shares(shares, matrix, nobs=4000, df=30, s=S)
