"""DilationModel: constructors, options and degenerate tables."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning, NotEstimableError, Reference, datasets

PCR = Reference(sensitivity=0.9, specificity=1.0)


def build_model(table, s=PCR, **options):
    tp, fp, fn, tn = table
    return DilationModel.from_counts(tp=tp, fp=fp, fn=fn, tn=tn, s=s, **options)


def test_every_constructor_reproduces_published_statistic():
    data = datasets.Mei2020.load_pandas()
    rows = data.data
    results = [
        DilationModel(data, PCR).fit("bcs"),
        DilationModel(rows, (1, 0.9)).fit("bcs"),
        DilationModel(pd.crosstab(rows.r, rows.t), PCR).fit("bcs"),
        DilationModel([[120, 21], [25, 113]], PCR, layout="paper").fit("bcs"),
        DilationModel.from_formula("t ~ r", rows, {"sensitivity": 0.9, "specificity": 1}).fit(
            "bcs"
        ),
        DilationModel.from_studies(data.tables, PCR).fit("bcs")[0],
        DilationModel.from_scores(rows.t, rows.r, PCR, thresholds=0.5).fit("bcs")[0.5],
        build_model((113, 25, 21, 120)).fit("bcs"),
    ]
    assert [round(result.statistic, 4) for result in results] == [39.6268] * 8
    assert DilationModel(results[0].table, PCR).fit("bcs").statistic == results[0].statistic


def test_group_results_match_separate_fits_with_per_group_s():
    rows = datasets.BinaxNOW.load_pandas().data
    rows["village"] = np.arange(len(rows)) % 40
    s = {"authorisation": PCR, "symptomatic": (1, 0.8), "asymptomatic": (0.99, 0.9)}
    results = DilationModel.from_formula("t ~ r | study", rows, s, cluster="village").fit()
    for study in s:
        expected = DilationModel(rows[rows.study == study], s[study], cluster="village").fit()
        assert results[study].pvalue == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
        pd.testing.assert_frame_equal(results[study].bounds(), expected.bounds())


@pytest.mark.parametrize("table", [(0, 0, 0, 3), (113, 0, 4, 0)])
def test_single_reference_class_raises_for_one_table_but_not_in_batch(table):
    with pytest.raises(NotEstimableError, match="reference"):
        build_model(table).fit()
    frame = pd.DataFrame([table, (113, 25, 21, 120), (1, None, 1, 1)])
    results = DilationModel.from_studies(
        frame.set_axis(["tp", "fp", "fn", "tn"], axis=1), PCR
    ).fit()
    assert results.to_frame().verdict.tolist() == ["not estimable", "informative", "not estimable"]
    assert "fp is blank" in results[2].reason


def test_degenerate_tables_are_fitted_without_correction():
    assert build_model((6, 0, 1, 8)).fit().identified_set.sensitivity == pytest.approx(
        [0.9 * 6 / 7] * 2
    )
    assert build_model((10, 40, 40, 10), (0.9, 0.9)).fit().verdict == "inverted"
    assert build_model((5, 5, 5, 85), (0.9, 0.9)).fit().verdict == "dilation not rejected"
    with pytest.warns(DilstatWarning):
        result = build_model((8, 3, 3, 21769), (0.99, 0.9)).fit()
    assert result.verdict == "incompatible"
    assert math.isnan(result.pvalue)


@pytest.mark.parametrize("scale", [np.int32(5000), np.int64(10**11)])
def test_large_counts_do_not_overflow(scale):
    result = build_model(np.array([10, 1, 1, 10], scale.dtype) * scale, (0.9, 0.9)).fit()
    assert result.identified_set.sensitivity == pytest.approx((0.8091, 0.9909), abs=1e-4)


def test_summary_reports_positive_label_and_dropped_rows():
    rows = datasets.Mei2020.load_pandas().data
    rows["ct"] = rows.t.map({0: "Clear", 1: "Opaque"}).mask(rows.index < 17)
    text = str(DilationModel(rows, PCR, t="ct", positive="opaque", missing="drop").fit().summary())
    assert "Opaque" in text
    assert any("missing" in line and " 17" in line for line in text.splitlines())


@pytest.mark.parametrize(
    "s", [(90, 95), (math.nan, 0.9), (0.5, 0.5), 0.9, {"sens": 0.9, "spec": 1}]
)
def test_invalid_s_raises_in_constructor(s):
    with pytest.raises(ValueError, match=r"\bs\b"):
        build_model((1, 2, 3, 4), s)
    with pytest.raises(ValueError, match=r"\bs\b"):
        DilationModel(datasets.BinaxNOW.load_pandas(), s)


def test_invalid_options_raise():
    with pytest.raises(TypeError, match="clusters"):
        DilationModel(datasets.Ai2020.load_pandas(), PCR, clusters="t")
    with pytest.raises(TypeError):
        DilationModel.from_counts(1, 2, 3, 4, s=PCR)
    with pytest.raises(ValueError, match="dependence"):
        build_model((1, 2, 3, 4), dependence="wrongly")
    with pytest.raises(ValueError, match="no rows"):
        build_model((0, 0, 0, 0))
    with pytest.raises(ValueError, match="alpha.*0.95"):
        build_model((1, 2, 3, 4)).fit(alpha=0.95)


def test_dependence_restricts_bounds():
    data = datasets.BinaxNOW.load_pandas()
    result = DilationModel(data, PCR, dependence="wrongly_agree_y1").fit()["authorisation"]
    assert result.identified_set.sensitivity == pytest.approx((0.7615, 0.8), abs=1e-4)


def test_model_stores_no_rows():
    def build_weighted_model(row_count):
        labels = np.arange(row_count) % 2
        return DilationModel.from_formula(
            "I(t > 0) ~ r", {"t": labels, "r": labels}, PCR, weights=labels + 1
        )

    small, large = build_weighted_model(100), build_weighted_model(100_000)
    pickled = pickle.dumps(large)
    assert len(pickled) - len(pickle.dumps(small)) < 20  # larger counts take more bytes
    assert pickle.loads(pickled).counts.equals(large.counts)
