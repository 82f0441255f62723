"""Missing results have one treatment, whatever the model, the thresholds or the kind of frame."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from dilstat import AuditModel, DilationModel, NotEstimableError, PairedModel, ROCModel, datasets
from dilstat.sampling.estimate import TableEstimator
from dilstat.sampling.records import MISSING, Records, SamplingUnits
from dilstat.sampling.verification import is_systematic_gap
from dilstat.tables.joint import CrossTable
from tests.tables.test_estimate import DESIGNS, S, assert_fields_close, build_cross_table, draw_rows

PERFECT_REFERENCE = (1, 1)


def expand_counts(counts, columns=("t", "r")):
    """Return rows from a mapping of their values to their number."""
    rows = pd.DataFrame(list(counts), columns=list(columns))
    return rows.loc[rows.index.repeat(list(counts.values()))].reset_index(drop=True)


def get_lower_bound(result, measure):
    return result.bounds().loc[measure, "lower"]


@pytest.mark.parametrize(
    ("counts", "auc"),
    [((20, 80, 0, 4, 896), 0.5 + 450 / 980), ((90, 10, 0, 5, 895), 0.5 + 45 / 91)],
)
def test_binary_score_uses_unverified_rows_at_low_verification_rate(counts, auc):
    rows = expand_counts(
        dict(zip([(1, 1), (1, 0), (0, 1), (0, 0), (0, None)], counts, strict=True))
    )
    result = ROCModel(rows, PERFECT_REFERENCE, score="t").fit()
    assert get_lower_bound(result, "auc") == pytest.approx(auc)
    assert get_lower_bound(DilationModel(rows, PERFECT_REFERENCE).fit(), "youden") == pytest.approx(
        2 * auc - 1
    )


@pytest.mark.parametrize("thresholds", [[4], [3, 4], [2, 4, 5]])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, duckdb.from_df])
def test_threshold_is_independent_of_other_thresholds(thresholds, convert):
    counts = {(1, 1): 3, (2, 1): 7, (3, 1): 150, (4, 1): 350, (5, 1): 400}
    counts |= {(1, 0): 120, (2, 0): 120, (3, 0): 360, (4, 0): 180, (5, 0): 60}
    rows = expand_counts(counts | {(1, None): 1107, (2, None): 1143}, ["score", "r"])
    model = DilationModel.from_scores(
        "score", "r", PERFECT_REFERENCE, data=convert(rows), thresholds=thresholds
    )
    assert get_lower_bound(model.fit()[4], "sensitivity") == pytest.approx(0.75)


def test_both_kinds_of_missing_result_recover_the_population():
    counts = {(1, 1): 1080, (1, 0): 1260, (0, 1): 60, (0, 0): 3080}
    rows = expand_counts(
        counts | {(1, None): 190, (0, None): 2480, (None, 1): 1500, (None, 0): 350}
    )
    assert get_lower_bound(
        ROCModel(rows, PERFECT_REFERENCE, score="t").fit(), "auc"
    ) == pytest.approx(0.8)
    paired = PairedModel(
        rows.assign(opposite=1 - rows.t), PERFECT_REFERENCE, t=["t", "opposite"]
    ).fit()
    assert get_lower_bound(paired.difference(), "sensitivity") == pytest.approx(0.6)


@pytest.mark.parametrize("direction", [">=", "<"])
@pytest.mark.parametrize("options", DESIGNS, ids=str)
def test_thresholds_equal_the_merged_table_of_the_score(options, direction):
    rows = draw_rows("rt")
    rows.loc[::40, "score"] = 99
    options = options | {"indeterminate": {99: "drop"}, "direction": direction}
    table = build_cross_table(model := ROCModel(rows, S, **options))
    values = model._keyed_tables.tables[()].score_values[0]
    expected = table.merge_levels(
        np.array([0, np.sum((values < 0.2) == (direction == ">="))])
    ).estimate
    for frame in rows, pl.from_pandas(rows).lazy():
        model = DilationModel.from_scores(
            "score", "r", S, data=frame, thresholds=[0.2, 1], **options
        )
        assert_fields_close(model._keyed_tables.tables[0.2].sample.estimate, expected)


@pytest.mark.parametrize("options", DESIGNS, ids=str)
def test_classifiers_equal_the_paired_tables(options):
    rows = draw_rows("r")
    rng = np.random.default_rng(1)
    other = 1.0 * (rows.score + rng.normal(size=len(rows)) > 0.5)
    rows["other"] = other.mask(rng.random(len(rows)) < 0.1).mask(rng.random(len(rows)) < 0.05, 9)
    options = options | {"indeterminate": {9: "drop"}}
    joint = PairedModel(rows, S, t=["t", "other"], **options)._keyed_tables.tables[()]
    for frame in rows, pl.from_pandas(rows):
        tables = DilationModel.from_formula(
            "other + t ~ r", frame, S, **options
        )._keyed_tables.tables
        for name, levels in zip(joint.names, joint.results, strict=True):
            assert_fields_close(tables[name].sample.estimate, CrossTable(joint, levels, 2).estimate)


def test_classifier_is_adjusted_for_the_one_that_decided_verification():
    counts = {(1, 1, 1): 300, (1, 0, 1): 100, (1, 1, 0): 50, (1, 0, 0): 150}
    counts |= {(0, 1, 1): 2, (0, 0, 1): 8, (0, 1, 0): 10, (0, 0, 0): 130}
    rows = expand_counts(counts | {(0, 1, None): 108, (0, 0, None): 1242}, ["a", "b", "r"])
    result = DilationModel.from_formula("a + b ~ r", rows, PERFECT_REFERENCE).fit()["b"]
    assert get_lower_bound(result, "sensitivity") == pytest.approx(320 / 500)
    assert "the other tests' results" in " ".join(str(result.summary()).split())


def test_each_group_has_its_own_classes():
    rows = draw_rows()
    rows["r"] = rows.r.mask((rows.score < rows.region) & (rows.index % 5 > 0))
    options = {"data": rows, "thresholds": [0.5]}
    grouped = DilationModel.from_scores(
        "score", "r", S, by="region", **options
    )._keyed_tables.tables
    for region in 0, 1:
        subset_model = DilationModel.from_scores(
            "score", "r", S, subset=rows.region == region, **options
        )
        assert_fields_close(
            grouped[0.5, region].sample.estimate,
            subset_model._keyed_tables.tables[0.5].sample.estimate,
        )


def build_strata(unverified_count):
    counts = {
        (1, 1, "A"): 45,
        (1, 0, "A"): 5,
        (0, 1, "A"): 5,
        (0, 0, "A"): 445,
        (0, None, "A"): 500,
    }
    counts |= {(1, 1, "B"): 300, (1, 0, "B"): 5, (0, None, "B"): unverified_count}
    rows = expand_counts(counts, ["t", "r", "site"])
    return rows.assign(opposite=1 - rows.t, gold=rows.r)


FITS = {
    "dilation": lambda rows, **options: DilationModel(rows, PERFECT_REFERENCE, **options).fit(),
    "paired": lambda rows, **options: PairedModel(
        rows, PERFECT_REFERENCE, t=["t", "opposite"], **options
    ).fit(),
    "roc": lambda rows, **options: ROCModel(rows, PERFECT_REFERENCE, score="t", **options).fit(),
    "audit": lambda rows, **options: AuditModel(rows, truth="gold", **options).fit(),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_unverified_stratum_is_pooled_only_if_gap_is_not_significant(fit):
    rows = build_strata(695)
    if fit is FITS["dilation"]:
        lower = get_lower_bound(fit(rows, strata="site"), "sensitivity")
        assert lower == pytest.approx(345 / (1040 + 5 * 950 / 450))
    else:
        with pytest.raises(NotEstimableError, match="stratum 'B'.*reference result.*subset"):
            fit(rows, strata="site")
    subset_bounds = fit(rows, strata="site", subset="site != 'B'").bounds()
    pd.testing.assert_frame_equal(subset_bounds, fit(rows[rows.site == "A"]).bounds(), atol=1e-6)
    rows = build_strata(4)
    pd.testing.assert_frame_equal(fit(rows, strata="site").bounds(), fit(rows).bounds(), atol=1e-6)


def test_unaudited_stratum_is_pooled_only_if_gap_is_not_significant():
    rows = draw_rows().assign(site="A")
    rows.loc[:2, ["site", "gold"]] = "B", np.nan
    assert "For 3 rows" in AuditModel(rows, truth="gold", strata="site").fit().notes[0]
    rows.loc[:300, ["site", "gold"]] = "B", np.nan
    assert not AuditModel(rows, truth="gold", strata="site").fit().is_point


def test_shares_exclude_unresolved_rows():
    levels = np.array([1, 1, 0, 0, 1, 1, 0])
    records = Records(
        level_count=2,
        levels=levels,
        reference=np.array([1, 0, 1, 0, 1, 0, MISSING]),
        counts=np.array([45.0, 5, 5, 945, 300, 5, 695]),
        strata=np.repeat([0, 1], [4, 3]),
        classes=levels,
    )
    estimate = TableEstimator(records, SamplingUnits(np.array([1000.0, 1000]))).estimate
    np.testing.assert_allclose(estimate.shares * 1305, [[945, 10], [5, 345]])
    np.testing.assert_allclose(estimate.unresolved, [695, 0, 0, 0])
    np.testing.assert_allclose(estimate.unresolved_shares, [695 / 2000, 0, 0, 0])
    assert not estimate.unverified.any()


def test_systematic_gap_matches_fisher_exact_test():
    from scipy.stats import hypergeom

    gap_rows = np.arange(1, 60)
    expected = hypergeom.pmf(0, 200, 40, gap_rows) < 0.001 / 6
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(is_systematic_gap(gap_rows, 40, 200, 6), expected)


def test_adjustment_converges_on_extreme_counts():
    rng = np.random.default_rng(0)
    levels, reference = np.array([[0, 1, 0, 1, 0, 1, -1, -1], [0, 0, 1, 1, -1, -1, 0, 1]])
    members = (levels[:, None] != 1 - levels[:4]) & (reference[:, None] != 1 - reference[:4])
    for _ in range(300):
        counts = np.floor(10 ** rng.uniform(0, rng.choice([1, 4, 9]), 8)) * (rng.random(8) < 0.85)
        records = Records(
            level_count=2, levels=levels, reference=reference, counts=counts, classes=levels
        )
        shares = TableEstimator(records).shares.ravel()
        used = counts * (members @ shares > 0)
        update = shares * (used / np.maximum(members @ shares, 1e-300) @ members)
        np.testing.assert_allclose(update, shares * used.sum(), rtol=1e-6)


def test_every_summary_prints_the_same_effective_degrees_of_freedom():
    rows = datasets.MbitaScores.load_pandas().data
    rows = rows.assign(t=rows.sea > rows.sea.median(), other=rows.sm25 > rows.sm25.median())
    rows = rows.assign(opposite=rows.other, gold=rows.r.where(rows.index % 3 == 0))
    sizes = rows.village.value_counts()
    expected = (len(sizes) - 1) * sizes.sum() ** 2 / (sizes**2).sum() / len(sizes)
    for fit in FITS.values():
        text = " ".join(str(fit(rows, cluster="village").summary()).split())
        assert f"Effective d.f.: {expected:.1f}" in text
