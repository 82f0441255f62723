"""AuditModel: inputs, sampling designs, unaudited strata and audit plans."""

import json
import pickle

import duckdb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.validity import audit as validity
from dilstat import AuditModel, DilstatWarning, NotEstimableError, Reference
from tests.results.helpers import save_and_load

COUNTS = {"tp": 60, "fp": 14, "fn": 9, "tn": 217}


@pytest.fixture(scope="module")
def rows():
    """Simulate three sites; site 0 has higher error rates and a higher audit rate."""
    rng, row_count = np.random.default_rng(0), 3000
    site, y = np.arange(row_count) % 3, rng.random(row_count) < 0.3
    t, r = (y ^ (rng.random(row_count) < np.where(site, 0.1, 0.3)) for _ in range(2))
    gold = pd.Series(y, dtype=float).where(
        rng.random(row_count) < np.where(t == r, 0.15, 0.3) * np.where(site, 1, 3)
    )
    columns = {
        "site": site,
        "village": np.arange(row_count) % 60,
        "w": rng.lognormal(0, 0.5, row_count),
    }
    return pd.DataFrame({"t": t.astype(int), "r": r.astype(int), "gold": gold, **columns})


def fit_rows(data, s=None, **options):
    return AuditModel(data, s, truth="gold", **options).fit()


def compute_weighted_sensitivity(rows, weights, within):
    """Return the sensitivity under inverse audit-rate weights in each (t, r, *within) cell."""
    keys = [rows[name] for name in ("t", "r", *within)]
    factor = weights.groupby(keys).transform("sum") / (weights * rows["gold"].notna()).groupby(
        keys
    ).transform("sum")
    cases = weights * factor * rows["gold"].fillna(0)
    return cases @ rows["t"] / cases.sum()


def test_row_inputs_match_from_counts(rows):
    by_cell = rows.groupby(["t", "r"])["gold"].agg(["size", "count", "sum"])[::-1]
    counts = dict(zip(COUNTS, by_cell["size"], strict=True))
    expected = AuditModel.from_counts(
        **counts, audited=by_cell["count"].tolist(), cases=by_cell["sum"].tolist()
    )
    frequency_table = rows.value_counts(["t", "r", "gold"], dropna=False).reset_index()
    labelled_rows = rows.assign(gold=rows["gold"].map({1: " Positive", 0: "negative"}).fillna(""))
    for model in (
        AuditModel.from_formula("t ~ r", rows, truth="gold", missing="raise"),
        AuditModel(labelled_rows, truth="gold", missing="drop"),
        AuditModel(frequency_table, truth="gold", freq_weights="count"),
        AuditModel(t=rows["t"].tolist(), r=rows["r"].to_numpy(), truth=rows["gold"].tolist()),
        AuditModel(pl.from_pandas(rows).lazy(), truth="gold"),
        AuditModel(duckdb.from_df(rows), truth="gold"),
    ):
        assert model.counts.equals(expected.counts)
    assert model.fit().to_dict() == expected.fit().to_dict()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"verified_by": "site"},
        {"weights": "w", "strata": "site", "cluster": "village"},
    ],
    ids=str,
)
def test_designs_match_inverse_probability_weighting_and_jackknife(rows, options):
    weights = rows["w"] if "weights" in options else 0 * rows["w"] + 1
    within = ["site"] if options.keys() & {"strata", "verified_by"} else []
    result = fit_rows(rows, **options)
    assert result.estimates()["sensitivity"] == pytest.approx(
        compute_weighted_sensitivity(rows, weights, within)
    )
    assert fit_rows(pl.from_pandas(rows).lazy(), **options).statistic == pytest.approx(
        result.statistic
    )
    if "cluster" in options:
        replicate_weights = [
            np.where(rows["site"] == village % 3, 20 / 19, 1) * (rows["village"] != village)
            for village in range(60)
        ]
        replicate_estimates = np.reshape(
            [
                compute_weighted_sensitivity(rows, weights * replicate, within)
                for replicate in replicate_weights
            ],
            (20, 3),
        )
        standard_error = np.sqrt(19 * replicate_estimates.var(0).sum())
        assert np.ptp(result.conf_int().loc["sensitivity"]) == pytest.approx(
            2 * 2 * standard_error, rel=0.1
        )


def test_duplicates_within_cluster_do_not_narrow_intervals(rows):
    unique_rows = rows.assign(unit=range(len(rows)))
    expected = np.ptp(fit_rows(unique_rows).conf_int().to_numpy()[:3], axis=1)
    actual = fit_rows(pd.concat([unique_rows] * 4), cluster="unit").conf_int()
    np.testing.assert_allclose(np.ptp(actual.to_numpy()[:3], axis=1), expected, rtol=0.05)


def test_cluster_design_coverage_and_size():
    design = validity.SAMPLED["30 villages, null"]
    *coverage, size = validity.simulate_sampled_rows(*design, 30, np.random.default_rng(0))
    assert np.mean([rate.percent for rate in coverage]) >= 88 and size.percent <= 15


def test_group_results_match_subset_fits(rows):
    by_site = dict.fromkeys(range(3), ((0.6, 1), (0.6, 1)))
    model = AuditModel.from_formula("t ~ r | site", rows, by_site, truth="gold")
    results, subset_result = model.fit(), fit_rows(rows, by_site[1], subset="site == 1")
    actual, expected = results[1].to_dict(), subset_result.to_dict()
    for key in "rows", "estimates":  # pytest.approx does not recurse into nested values
        assert actual.pop(key) == [pytest.approx(record) for record in expected.pop(key)]
    assert actual.pop("notes") == expected.pop("notes")
    assert actual == pytest.approx(expected)
    assert results.bounds()["site"].unique().tolist() == [0, 1, 2]
    assert model.counts.loc[1].equals(subset_result.counts)
    assert model.plan(50)[1].allocation.equals(subset_result.plan(50).allocation)
    unaudited = fit_rows(rows.assign(gold=rows["gold"].where(rows["site"] > 0)), by="site")
    assert [result.verdict for result in unaudited.values()] == [
        "not estimable",
        *["informative"] * 2,
    ]
    assert "No row has a true label" in unaudited.summary().as_text()


def test_missing_results_are_adjusted_dropped_or_rejected(rows):
    incomplete = rows.assign(r=rows["r"].where((rows["t"] == 1) | (rows["village"] < 20)))
    incomplete = incomplete.assign(gold=rows["gold"].where(incomplete["r"].notna()))
    is_verified = incomplete["r"].notna()
    for missing, probability in (
        ("adjust", is_verified.groupby(rows["t"]).transform("mean")),
        ("drop", 1),
    ):
        expected = compute_weighted_sensitivity(
            incomplete[is_verified], (is_verified / probability)[is_verified], []
        )
        assert fit_rows(incomplete, missing=missing).estimates()["sensitivity"] == pytest.approx(
            expected
        )
    both_incomplete = incomplete.assign(t=rows["t"].where(rows["village"] != 7), one=1.0)
    np.testing.assert_allclose(
        fit_rows(both_incomplete, weights="one").conf_int()[:3],
        fit_rows(both_incomplete).conf_int()[:3],
        atol=0.005,
    )
    with pytest.raises(ValueError, match="'r' is missing"):
        fit_rows(incomplete, missing="raise")


def test_indeterminate_truth_counts_as_unaudited(rows):
    labels = rows["gold"].map({1: "yes", 0: "no"}).fillna("unsure")
    result = fit_rows(rows.assign(gold=labels), indeterminate={"unsure": "drop"})
    assert result.counts.equals(fit_rows(rows).counts)


@pytest.mark.parametrize("truth", [None, "gold"])
def test_plan_does_not_require_true_labels(rows, truth):
    model = AuditModel(rows.assign(gold=np.nan), (0.83, 0.83), truth=truth, weights="w")
    assert model.plan(100).allocation.sum() == 100
    assert "rest on the assumed accuracy alone" in model.fit().notes[0]
    with pytest.raises(NotEstimableError, match="No row has a true label"):
        AuditModel(rows.assign(gold=np.nan), truth=truth).fit()


def test_truth_accepts_expression(rows):
    model = AuditModel.from_formula(
        "t ~ r", rows.assign(grade=3 * rows["gold"]), truth="I(grade > 1)"
    )
    assert model.counts.equals(fit_rows(rows).counts)


def test_single_class_truth_raises_value_error(rows):
    with pytest.raises(ValueError, match="Every label in the truth column 'gold' is positive"):
        fit_rows(rows.assign(gold=rows["gold"].where(rows["gold"] == 1)))


def test_plan_ignores_rejected_s_and_has_nan_widths_with_few_clusters(rows):
    with pytest.warns(DilstatWarning, match="plan ignores it"):
        plan = AuditModel(rows, (1, 1), truth="gold").plan(100)
    assert plan.to_dict() == fit_rows(rows).plan(100).to_dict()
    assert AuditModel(rows, cluster="site").plan(100).widths.isna().all(axis=None)


@pytest.mark.parametrize("has_blanks", [False, True])
@pytest.mark.parametrize(
    "options", [{"verified_by": "site"}, {"strata": "site", "cluster": "village"}], ids=str
)
def test_unaudited_stratum_gives_worst_case_bounds(rows, options, has_blanks):
    is_unaudited = rows["site"] == 0
    is_blank = has_blanks & ~is_unaudited & rows["gold"].isna() & (rows.index % 5 == 1)
    rows = rows.assign(r=rows["r"].mask(is_blank), gold=rows["gold"].mask(is_unaudited))
    result = fit_rows(rows, **options)
    # Sensitivity is minimal if the unaudited rows are cases exactly where t = 0.
    for side, truth in (("lower", 1 - rows["t"]), ("upper", rows["t"])):
        imputed = fit_rows(rows.assign(gold=rows["gold"].mask(is_unaudited, truth)), **options)
        expected = imputed.estimates()["sensitivity"]
        assert result.bounds().loc["sensitivity", side] == pytest.approx(expected)
        expected = imputed.conf_int().loc["sensitivity", side]
        assert result.conf_int().loc["sensitivity", side] == pytest.approx(expected, abs=0.003)
    assert "For 33.33% of the population" in result.notes[0]
    loaded = save_and_load(result)
    assert loaded.summary().as_text() == result.summary().as_text()
    with pytest.raises(NotEstimableError, match="plan for them alone with subset"):
        result.plan(50)
    assert AuditModel(rows, truth="gold", subset="site == 0", **options).plan(50).allocation.any()


def test_s_narrows_bounds_of_unaudited_stratum(rows):
    rows = rows.assign(gold=rows["gold"].where(rows["site"] > 0))
    bounds = fit_rows(rows, (0.83, 0.83), strata="site").bounds()
    # The prevalence follows from s, and the audited strata's cases and non-cases are known.
    audited = fit_rows(rows[rows["site"] > 0], strata="site")
    case_count = 3000 * (rows["r"].mean() - 0.17) / 0.66
    true_positives = 2000 * audited.prevalence * audited.estimates()["sensitivity"]
    assert true_positives / case_count <= bounds.loc["sensitivity", "lower"] + 1e-9
    unaudited = AuditModel(rows, (0.83, 0.83), strata="site").fit().bounds()
    assert (bounds["lower"] >= unaudited["lower"]).all()
    assert bounds.loc["youden", "lower"] < bounds.loc["youden", "upper"]
    assert bounds.loc["youden", "upper"] < unaudited.loc["youden", "upper"]


def test_too_few_audited_clusters_give_no_intervals(rows):
    with pytest.warns(DilstatWarning, match="too few clusters"):
        result = fit_rows(
            rows.assign(gold=rows["gold"].where(rows["village"] < 5)), cluster="village"
        )
    assert result.is_point and result.conf_int().isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"t": ["t", "site"]}, "one index test"),
        ({"dependence": "independent"}, "cannot take dependence"),
        ({"case_control_prevalence": 0.1}, "cannot take case_control_prevalence"),
        ({"s": Reference.disk((0.9, 0.9), 0.02)}, "not as a disk"),
        (
            {"data": pd.crosstab(pd.Series([0, 1], name="t"), pd.Series([0, 1], name="r"))},
            "from_counts",
        ),
        ({"truth": "gld"}, "gold"),
        ({"truth": "r"}, "truth names 'r'"),
        ({"truth": "t"}, "truth names 't'"),
    ],
)
def test_invalid_option_raises(rows, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AuditModel(**{"data": rows, "truth": "gold", **options})


@pytest.mark.parametrize(
    ("audit", "message"),
    [
        ({"audited": {"fp": 3}}, "Give both"),
        ({"audited": {"fp": 15}, "cases": {"fp": 1}}, "only 14 rows"),
        ({"audited": {"fp": 3}, "cases": {"fp": 4}}, "only 3 audited rows"),
        ({"audited": {"fp": 3, "fn": 2}, "cases": {"fp": 1}}, "no count for fn"),
        ({"audited": {"pf": 3}, "cases": {}}, "name each cell"),
        ({"audited": 30, "cases": 4}, "counts by cell"),
        ({"audited": (1, 1, 1, 0.5), "cases": (0,) * 4}, "audited for tn must be a whole"),
    ],
)
def test_invalid_counts_raise_value_error(audit, message):
    with pytest.raises(ValueError, match=message):
        AuditModel.from_counts(**COUNTS, **audit)


@pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"s": (1, 1)}, {"s": ((0.7, 0.9), (0.7, 0.9)), "cluster": "village", "weights": "w"}],
    ids=str,
)
def test_result_exports_plots_and_survives_save_and_load(rows, options):
    result = AuditModel(rows.rename(columns={"gold": "<b>_y"}), truth="<b>_y", **options).fit()
    summary = result.summary()
    for copy in (save_and_load(result), pickle.loads(pickle.dumps(result))):
        assert copy.summary().as_text() == summary.as_text()
    assert "&lt;b&gt;" in summary.as_html() and r"\_y" in summary.as_latex()
    assert result.verdict in summary.as_csv() and result.verdict in summary.as_markdown()
    assert json.loads(json.dumps(result.to_dict()))["n_audited"] == rows["gold"].count()
    assert len(pickle.dumps(result)) < 10_000
    ax = result.plot(measures=["sensitivity", "youden"], color="red", label="A")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Sensitivity", "Youden's index"]
    plt.close(ax.figure)


def test_truth_column_is_validated(rows):
    with pytest.raises(ValueError, match="one of the tests"):
        AuditModel(rows, truth="R")
    with pytest.raises(ValueError, match="Join it to the data"):
        AuditModel(rows, truth=rows["gold"].dropna())
    array_model = AuditModel(rows, truth=rows[["gold"]].to_numpy())
    pd.testing.assert_frame_equal(array_model.counts, AuditModel(rows, truth="gold").counts)


def test_plan_without_widths_is_strict_json(rows):
    plan = AuditModel(rows, truth="gold", cluster="site").plan(50)
    assert json.loads(json.dumps(plan.to_dict(), allow_nan=False))["widths"]["sensitivity"] == (
        dict.fromkeys(["now", "planned", "random"])
    )


def test_unaudited_stratum_is_not_imputed_from_other_strata(rows):
    # Each discordant cell of this stratum is small enough to be unaudited by random sampling.
    is_unaudited = rows.index < 150
    rows = rows.assign(site=is_unaudited, gold=rows["gold"].mask(is_unaudited))
    lower, upper, _ = fit_rows(rows, strata="site").bounds().loc["accuracy"]
    assert upper - lower == pytest.approx(150 / 3000)
