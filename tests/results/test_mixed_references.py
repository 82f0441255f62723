"""Pools whose studies each have their own reference."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dilstat
from benchmarks.validity.pooling import compute_true_bounds, make_table
from dilstat import DilationModel, Reference

MEASURES = ["sensitivity", "specificity", "youden"]
REFERENCES = [(1, 0.7)] * 2 + [(0.92, 0.95)] * 2 + [(0.97, 0.85)] * 6
LOGITS = np.repeat([[-1.2, 1.6, 1.1], [-0.4, 0.5, 2.0], [-0.8, 1.1, 1.5]], [2, 2, 6], axis=0)


def make_studies(logits):
    counts = (1e5 * make_table(*expit(logits.T))).round().astype(int)
    return pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"])


STUDIES = make_studies(LOGITS + np.random.default_rng(3).normal(0, 0.3, LOGITS.shape))


def pool_studies(studies=STUDIES, references=REFERENCES):
    return DilationModel.from_studies(studies, references).fit().pool()


@pytest.fixture(scope="module")
def pooled():
    return pool_studies()


def test_bounds_are_medians_over_the_mixture_of_references(pooled):
    # These studies are so large that the fit is each reference's mean logits, and one covariance.
    tp, fp, fn, tn = STUDIES.to_numpy().T
    logits = pd.DataFrame(np.log([(tp + fn) / (fp + tn), tp / fn, tn / fp]).T)
    means = logits.groupby(pd.Series(REFERENCES)).transform("mean").to_numpy()
    covariance = np.cov((logits - means).T, bias=True)
    draws = np.random.default_rng(0).multivariate_normal([0] * 3, covariance, (20_000, 10)) + means
    s0, s1 = np.tile(REFERENCES, (20_000, 1)).T
    expected = compute_true_bounds(make_table(*expit(draws.reshape(-1, 3).T)), s0, s1)
    actual = pooled.bounds(MEASURES)[["lower", "upper"]]
    np.testing.assert_allclose(actual, np.median(expected, axis=-1), atol=0.003)


def test_result_does_not_depend_on_study_order(pooled):
    order = np.random.default_rng(0).permutation(10)
    shuffled = pool_studies(STUDIES.iloc[order], [REFERENCES[index] for index in order])
    np.testing.assert_allclose(shuffled.conf_int(), pooled.conf_int(), rtol=2e-3)


def test_ranges_widen_the_bounds_but_less_than_one_range_for_all(pooled):
    ranges = [Reference(specificity=s0, sensitivity=(s1 - 0.03, s1)) for s0, s1 in REFERENCES]
    common = Reference(specificity=(0.92, 1), sensitivity=(0.67, 0.95))
    pools = pooled, pool_studies(references=ranges), pool_studies(references=common)
    narrow, middle, wide = (np.ptp(pool.bounds("youden").to_numpy()[0, :2]) for pool in pools)
    assert narrow < middle < wide


def test_saved_pool_keeps_each_reference(pooled, tmp_path):
    pooled.save(tmp_path / "pool.json")
    loaded = dilstat.load(tmp_path / "pool.json")
    assert loaded.s == pooled.s
    assert loaded.summary().as_text() == pooled.summary().as_text()
    assert "set separately for each study" in loaded.describe_methods()


def test_too_few_studies_share_one_mean():
    pooled = pool_studies(STUDIES.iloc[[0, 2, 4]], REFERENCES[0:5:2])
    assert pooled.record()["df"] == 2
    assert "has one mean for all studies" in pooled.notes[1]


def test_unsupported_references_raise_value_error(pooled):
    validation = Reference.from_validation(tp=90, fn=10, tn=95, fp=5)
    with pytest.raises(ValueError, match="need values or ranges"):
        pool_studies(references=[validation, *REFERENCES[1:]])
    with pytest.raises(ValueError, match="Give one of them"):
        DilationModel.from_counts(tp=9, fp=1, fn=1, tn=9, s=pooled.s)
    named = STUDIES.assign(study=list("ababcdefgh"))
    with pytest.raises(ValueError, match="tables of a differ in s"):
        DilationModel.from_studies(named, REFERENCES).fit().pool(repeats="sum")


def test_case_control_studies_keep_their_references():
    model = DilationModel.from_studies(STUDIES, REFERENCES, case_control_prevalence=0.3)
    pooled = model.fit().pool()
    np.testing.assert_allclose(pooled.bounds("prevalence")[["lower", "upper"]], 0.3)
    assert pooled.conf_int().loc["youden", "lower"] < pooled.bounds().loc["youden", "lower"]
