"""Audits with no reference, and truth= in PairedModel and ROCModel."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog
from sklearn.metrics import roc_auc_score

import dilstat
from benchmarks.validity.joint_audit import S, compute_audit_limits, draw_rows
from dilstat import AuditModel, DilationModel, NotEstimableError, PairedModel, Reference, ROCModel
from tests.reference import make_ppi

COUNTS = {"index_positive": 3000, "index_negative": 7000, "audited": (60, 140), "cases": (48, 10)}
COUNTED_ROWS = pd.DataFrame(
    {"t": [1, 1, 1, 0, 0, 0], "gold": [1, 0, None] * 2, "n": [48, 12, 2940, 10, 130, 6860]}
)
RANGES = {"specificity": (0.9, 0.99), "sensitivity": (0.8, 0.95)}


@cache
def get_rows():
    """Return rows with a `random` audit, and one of the rows where a and b are `discordant`."""
    rng = np.random.default_rng(5)
    rows = draw_rows(rng, 3000, 100)
    y, uniform = rows["y"].astype(float), rng.random(len(rows))
    is_discordant = (rows["a"] != rows["b"]) & (uniform < 0.4)
    return rows.assign(random=y.where(uniform < 0.15), discordant=y.where(is_discordant))


def get_bounds(result, measures=None):
    return result.bounds(measures)[["lower", "upper"]].to_numpy()


def impute_truth(rows, truth, cells):
    """Return each row's rate of true cases among the audited rows of its cell."""
    return rows.groupby(cells)[truth].transform("mean")


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: AuditModel.from_counts(**COUNTS),
        lambda: AuditModel(COUNTED_ROWS, r=None, truth="gold", freq_weights="n"),
        lambda: AuditModel.from_formula(
            "t ~ 1", pl.from_pandas(COUNTED_ROWS).lazy(), truth="gold", freq_weights="n"
        ),
    ],
)
def test_audit_without_reference_gives_the_reference_prevalence(create_model):
    result = create_model().fit()
    assert result.prevalence == pytest.approx(0.29)
    limits = result.conf_int(measures="prevalence").iloc[0].tolist()
    assert limits == pytest.approx([0.2456, 0.3365], abs=1e-4)
    assert result.counts["rows"].to_dict() == {"index_positive": 3000, "index_negative": 7000}
    assert result.bounds()["apparent"].isna().all()
    assert "Apparent" not in str(result.summary())


def test_plan_without_reference_is_neymans_allocation():
    result = AuditModel.from_counts(**COUNTS).fit()
    totals = result.plan(800, measures="prevalence").allocation + np.array([60, 140])
    rates = np.array([48 / 60, 10 / 140])
    deviations = np.array([0.3, 0.7]) * np.sqrt(rates * (1 - rates))
    assert totals.tolist() == pytest.approx(1000 * deviations / deviations.sum(), abs=10)
    first = AuditModel.from_formula("t ~ 1", COUNTED_ROWS, freq_weights="n")
    assert first.plan(100, measures="prevalence").allocation.tolist() == pytest.approx(
        [30, 70], abs=1
    )


@pytest.mark.parametrize("population", ["CIFAR-10N", "CIFAR-10N, no reference", "LLMJudge"])
def test_audit_is_at_most_a_tenth_wider_than_ppi(population):
    frozen = pd.read_json(make_ppi.PATH).set_index(["population", "size", "measure"])["width"]
    limits = compute_audit_limits(population, 300, "prevalence", make_ppi.SAMPLE_COUNT)
    assert 1 < np.median(np.diff(limits)) / frozen[population, 300, "prevalence"] <= 1.1


@pytest.mark.parametrize("s", [None, S, RANGES])
def test_bounds_on_a_difference_match_a_linear_programme(s):
    """At each prevalence of a grid, the differences are linear in the cells' true cases."""
    rows = get_rows()
    cells = rows.groupby(["r", "a", "b"])["discordant"].agg(["size", "mean"]).reset_index()
    shares, rates = cells["size"].to_numpy() / len(rows), cells["mean"].to_numpy()
    r, a, b = cells[["r", "a", "b"]].to_numpy(float).T
    limits = np.column_stack([np.nan_to_num(rates), np.nan_to_num(rates, nan=1)]) * shares[:, None]
    ranges = [np.broadcast_to(s[name], 2) if s else (0, 1) for name in S]
    rows_ub, limits_ub = [], []
    for sign, specificity, sensitivity in zip((1, -1), *ranges, strict=True):
        rows_ub += [sign * (sensitivity - r), sign * (1 - r - specificity)]
        limits_ub += [0, sign * (shares @ (1 - r) - specificity)]

    def minimize(costs, **equalities):
        return linprog(costs, rows_ub, limits_ub, bounds=limits, **equalities).fun

    ones, values = np.ones(8), []
    for prevalence in np.unique(np.linspace(minimize(ones), -minimize(-ones), 17).round(12)):
        gap, rest = a - b, 1 - prevalence
        f1 = 2 * a / (shares @ a + prevalence) - 2 * b / (shares @ b + prevalence)
        forms = (
            (gap / prevalence, 0),
            (gap / prevalence + gap / rest, -shares @ gap / rest),
            (f1, 0),
        )
        equalities = {"A_eq": [ones], "b_eq": [prevalence]}
        values.append([[k + z * minimize(z * w, **equalities) for z in (1, -1)] for w, k in forms])
    expected = np.column_stack([np.min(values, (0, 2)), np.max(values, (0, 2))])
    result = PairedModel.from_formula("a + b ~ r", rows, s, truth="discordant").fit()
    bounds = get_bounds(result, ["sensitivity", "youden", "f1"])
    assert bounds == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("s", [S, RANGES])
@pytest.mark.parametrize(
    ("model", "formula"), [(PairedModel, "a + b ~ r"), (ROCModel, "grade ~ r")]
)
def test_blank_truth_gives_the_results_of_s_alone(model, formula, s):
    rows = get_rows().assign(gold=np.nan)
    result = model.from_formula(formula, rows, s, truth="gold").fit()
    expected = model.from_formula(formula, rows, s).fit()
    assert result.bounds().to_numpy() == pytest.approx(expected.bounds().to_numpy(), abs=1e-5)
    assert result.conf_int().to_numpy() == pytest.approx(expected.conf_int().to_numpy(), abs=1e-3)


@pytest.mark.parametrize(("model", "tests"), [(PairedModel, "a + b"), (ROCModel, "x")])
def test_complete_truth_gives_the_results_of_a_perfect_reference(model, tests):
    rows = get_rows().head(300)
    result = model.from_formula(f"{tests} ~ 1", rows, truth="y").fit()
    expected = model.from_formula(f"{tests} ~ y", rows, (1, 1)).fit()
    assert get_bounds(result) == pytest.approx(get_bounds(expected))
    assert result.conf_int().to_numpy() == pytest.approx(expected.conf_int().to_numpy(), abs=1e-3)


def test_audit_chosen_by_a_third_test_is_weighted_up():
    rows = get_rows()
    rows = rows.assign(gold=rows["random"].where(~rows["c"], rows["y"].astype(float)))
    cases = impute_truth(rows, "gold", ["a", "b", "c"])
    expected = {name: cases @ rows[name] / cases.sum() for name in "abc"}
    result = PairedModel.from_formula("a + b + c ~ 1", rows, truth="gold").fit()
    assert result.ranking("sensitivity")["lower"].to_dict() == pytest.approx(expected)
    difference = get_bounds(result.difference("a", "b"), "sensitivity")
    assert difference == pytest.approx(expected["a"] - expected["b"])


def test_rows_on_which_all_tests_agree_stay_free():
    rows = get_rows()
    is_unanimous = rows[["a", "b", "c"]].nunique(axis=1) == 1
    rows = rows.assign(gold=rows["y"].astype(float).mask(is_unanimous))
    result = PairedModel.from_formula("a + b + c ~ 1", rows, truth="gold").fit()
    expected = rows["gold"].sum() / len(rows) + np.array([0, is_unanimous.mean()])
    assert result.prevalence == pytest.approx(expected)
    gain = ((rows["a"] == rows["y"]) * 1.0 - (rows["b"] == rows["y"])).mean()
    assert get_bounds(result.difference("a", "b"), "accuracy") == pytest.approx(gain)


@pytest.mark.parametrize("s", [None, RANGES])
def test_auc_is_that_of_the_imputed_truth(s):
    rows = get_rows()
    rows = rows.assign(gold=rows["random"].where(~rows["r"], rows["y"].astype(float)))
    cases = impute_truth(rows, "gold", ["r", "grade"])
    labels, scores = np.repeat([1, 0], len(rows)), np.tile(rows["grade"], 2)
    expected = roc_auc_score(labels, scores, sample_weight=np.r_[cases, 1 - cases])
    result = ROCModel.from_formula("grade ~ r", rows, s, truth="gold").fit()
    apparent = roc_auc_score(rows["r"], rows["grade"])
    assert result.bounds().iloc[0].tolist() == pytest.approx([expected, expected, apparent], 1e-6)
    sensitivities = [cases @ (rows["grade"] >= cut) / cases.sum() for cut in (1, 2, 3)]
    curve = result.curve().sort_values("threshold")
    assert curve["sensitivity_lower"].tolist() == pytest.approx(sensitivities, 1e-6)
    assert curve["sensitivity_apparent"].isna().all()
    assert "Against the reference" not in [mark.label for mark in result._build_plot().marks]


def test_apparent_intervals_ignore_the_truth():
    result = PairedModel.from_formula("a + b ~ r", get_rows(), truth="random").fit()
    expected = PairedModel.from_formula("a + b ~ r", get_rows(), (1, 1)).fit()
    pd.testing.assert_frame_equal(result.conf_int(apparent=True), expected.conf_int())
    assert result.bounds()["apparent"].tolist() == expected.bounds()["apparent"].tolist()


def test_arrays_and_lazy_frames_give_the_same_saved_result(tmp_path):
    rows = get_rows()
    lazy = ROCModel.from_formula("grade ~ 1", pl.from_pandas(rows).lazy(), truth="I(random > 0)")
    lazy.fit().save(path := tmp_path / "fit.json")
    arrays = ROCModel(score=rows["grade"].tolist(), r=None, truth=rows["random"].to_numpy())
    pd.testing.assert_frame_equal(dilstat.load(path).conf_int(), arrays.fit().conf_int())


def test_true_labels_reject_a_wrong_accuracy():
    with pytest.warns(dilstat.DilstatWarning, match="reject the assumed accuracy"):
        result = PairedModel.from_formula("a + b ~ r", get_rows(), (1, 0.99), truth="random").fit()
    assert result.verdict() == "incompatible"
    assert np.isnan(get_bounds(result)).all()


def fit_rows(model, formula, s=None, truth="random", **options):
    rows = get_rows().assign(blank=np.nan, top=lambda x: x["random"].where(x["x"] > 0))
    return model.from_formula(formula, rows, s, truth=truth, **options).fit()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DilationModel.from_formula("a ~ 1", get_rows(), S), "needs true labels"),
        (lambda: fit_rows(PairedModel, "a + b ~ 1", S, None), "needs true labels"),
        (lambda: fit_rows(AuditModel, "a ~ 1", S), "s needs a reference"),
        (lambda: fit_rows(PairedModel, "a + b ~ 1", S), "s needs a reference"),
        (lambda: fit_rows(AuditModel, "a ~ 1").reference_accuracy(), "needs a reference"),
        (lambda: fit_rows(ROCModel, "x ~ 1").conf_int(apparent=True), "needs a reference"),
        (lambda: fit_rows(ROCModel, "x ~ r", S), "at most 16"),
        (lambda: fit_rows(ROCModel, "x ~ r", case_control_prevalence=0.1), "cannot take"),
        (lambda: fit_rows(PairedModel, "a + b ~ r", S).breakdown(), "no breakdown value"),
        (
            lambda: fit_rows(PairedModel, "a + b ~ r", Reference.segment((1, 0.8), (0.9, 1))),
            "not as a segment",
        ),
        (lambda: AuditModel.from_counts(**COUNTS, tp=1), "only index_positive"),
    ],
)
def test_unsupported_combination_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("model", "formula", "truth", "message"),
    [
        (PairedModel, "a + b ~ r", "blank", "No row has a true label"),
        (ROCModel, "x ~ 1", "blank", "No row has a true label"),
        (ROCModel, "x ~ 1", "top", "range of scores"),
    ],
)
def test_insufficient_audit_is_not_estimable(model, formula, truth, message):
    with pytest.raises(NotEstimableError, match=message):
        fit_rows(model, formula, truth=truth)
