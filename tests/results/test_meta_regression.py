"""Meta-regression, and the other columns of a sheet of studies."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.formula.api import ols
from statsmodels.multivariate.manova import MANOVA

import dilstat
from benchmarks.validity.pooling import make_table
from dilstat import DilationModel, NotEstimableError, datasets

LME4 = json.loads((Path(__file__).parents[1] / "reference/meta_regression.json").read_text())
CELLS = ["tp", "fp", "fn", "tn"]
HARRISON = datasets.Harrison2015.load_pandas().tables
TUBERCULOSIS = pd.DataFrame(LME4["tuberculosis"]["counts"], columns=CELLS)
TUBERCULOSIS = TUBERCULOSIS.assign(study=list("ABCDEFGHIJK"), standard=list("aabbccccccc"))


def fit_studies(studies=HARRISON, s=(1, 1), **options):
    return DilationModel.from_studies(studies, s, **options).fit()


@pytest.fixture(scope="module")
def large_studies():
    """Studies so large that the model is a normal linear one in the columns `a` and `b`."""
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"year": 2000 + np.arange(12), "setting": list("xyz") * 4})
    logits = rng.normal([-0.5, 1, 1.5], 0.4, (12, 3)) + np.outer(np.arange(12), [0, 0.08, -0.05])
    frame[CELLS] = (1e5 * make_table(*expit(logits.T))).round().astype(int)
    frame = frame.assign(a=np.log(frame.tp / frame.fn), b=np.log(frame.tn / frame.fp))
    frame["study"] = list("ABCDEFGHIJKL")
    return frame, fit_studies(frame).pool(covariates="year + setting")


@pytest.mark.parametrize(
    ("name", "studies", "formula"),
    [
        ("harrison", HARRISON, "I(cutoff - 3.5) + version"),
        ("tuberculosis", TUBERCULOSIS, "standard"),
    ],
)
def test_coefficients_match_lme4(name, studies, formula):
    actual = fit_studies(studies).pool(covariates=formula).coefficients
    estimates, errors = (
        np.reshape(LME4[name][key], (3, 3)).T.ravel() for key in ("estimate", "se")
    )
    assert (abs(actual["estimate"] - estimates) / errors).max() < 0.05
    np.testing.assert_allclose(actual["std_error"], errors, rtol=0.2)


def test_large_studies_match_the_linear_model(large_studies):
    frame, pooled = large_studies
    expected = ols("a ~ year + setting", frame).fit()
    rows = pooled.coefficients.set_index(["proportion", "term"]).loc["apparent_sensitivity"]
    limits = rows.loc[expected.params.index, ["conf_lower", "conf_upper"]]
    np.testing.assert_allclose(limits, expected.conf_int(), rtol=0.01, atol=1e-3)
    pvalues = pooled.test_terms().set_index(["term", "proportion"])["pvalue"]["setting"]
    single = expected.wald_test_terms(scalar=True).table.loc["setting", "pvalue"]
    both = MANOVA.from_formula("a + b ~ year + setting", frame).mv_test()["setting"]["stat"]
    assert pvalues["apparent_sensitivity"] == pytest.approx(single, rel=0.01)
    assert pvalues["apparent_accuracy"] == pytest.approx(both.iloc[0, -1], rel=0.01)


def test_prediction_matches_the_linear_model_and_is_saved(large_studies, tmp_path):
    frame, pooled = large_studies
    target = {"year": 2010, "setting": "y"}
    expected = ols("a ~ year + setting", frame).fit().get_prediction(pd.DataFrame([target]))
    pooled.predict(**target).save(tmp_path / "pool.json")
    actual = dilstat.load(tmp_path / "pool.json").conf_int().loc["sensitivity"]
    np.testing.assert_allclose(actual, expit(expected.conf_int()[0]), atol=1e-3)
    several = pooled.predict(year=[2010, 2020], setting="y")
    assert ["extrapolation" in " ".join(x.notes) for x in several.values()] == [False, True]


def test_prediction_needs_a_reference_that_fits_the_covariates():
    s = {"a": (1, 0.6), "b": (1, 0.7), "c": (0.98, 0.8)}
    results = fit_studies(TUBERCULOSIS, s, by="standard")
    pooled = results.pool(covariates="standard")
    expected = results.pool(by=[]).predict(s["a"]).bounds("youden")
    np.testing.assert_allclose(
        pooled.predict(s["a"], standard="a").bounds("youden"), expected, atol=1e-3
    )
    with pytest.raises(ValueError, match="needs one of them as s"):
        pooled.predict(standard="a")
    with pytest.raises(ValueError, match="do not determine a prediction"):
        pooled.predict(s["b"], standard="a")
    with pytest.raises(ValueError, match="one of the studies' levels"):
        pooled.predict(s["a"], standard="d")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("yeer", "no column"),
        ("0 + cutoff", "with an intercept"),
        ("cutoff + center(cutoff)", "other covariates determine it"),
        ("cutoff.abs()", "may use arithmetic"),
        ("age", "blank, or has several values, for Tang 2003"),
        ("dose", "all numbers or all text"),
    ],
)
def test_invalid_covariates_raise_value_error(formula, message):
    studies = HARRISON.assign(age=[*range(12), None], dose=[*range(12), "NR"])
    with pytest.raises(ValueError, match=message):
        fit_studies(studies).pool(covariates=formula)


def test_separation_and_repeated_articles_are_refused():
    with pytest.raises(NotEstimableError, match="merge levels"):
        fit_studies(HARRISON.assign(perfect=HARRISON.fn == 0)).pool(covariates="perfect")
    repeated = pd.concat([HARRISON, HARRISON.assign(cutoff=3)], ignore_index=True)
    with pytest.raises(ValueError, match="same participants, keep one"):
        fit_studies(repeated).pool(covariates="cutoff")


def test_saved_collection_regroups_by_any_column(tmp_path):
    fit_studies().save(tmp_path / "studies.json")
    results = dilstat.load(tmp_path / "studies.json")
    pooled = results.pool(by="version")
    table = results.review_table(pooled=pooled, prediction=False, study_columns="cutoff").to_frame()
    assert [subgroup.n_studies for subgroup in pooled.values()] == [8, 5]
    assert table.loc[("16 items", "Goncalves 2011"), "cutoff"] == "4.1"
