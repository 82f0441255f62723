"""MulticlassModel against enumeration, linear programmes and published values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn import metrics

import dilstat
from dilstat import DilstatWarning, MulticlassModel, NotEstimableError, Reference, datasets

S, PERFECT = Reference(error_rate=0.05), Reference(error_rate=0)


def draw_rows(row_count=600, class_count=3, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(class_count, size=row_count)
    error_rates = {"a": 0.1, "b": 0.5, "c": 0.55, "label": 0.06}
    rows = {
        name: np.where(rng.random(row_count) < p, rng.integers(class_count, size=row_count), truth)
        for name, p in error_rates.items()
    }
    return pd.DataFrame(rows).assign(
        truth=truth,
        gold=np.where(rng.random(row_count) < 0.4, truth, np.nan),
        site=np.arange(row_count) % 30,
        w=rng.integers(1, 4, row_count),
    )


def fit_rows(rows, formula="a ~ label", s=S, **options):
    return MulticlassModel.from_formula(formula, rows, s, **options).fit()


def enumerate_macro_bounds(matrix, budget):
    """Return the ranges of mean recall and F1 over all relabellings of `budget` rows or fewer."""
    steps = np.indices((2 * budget + 1,) * 2).reshape(2, -1).T - budget
    steps = np.column_stack([steps, -steps.sum(1)])
    tables, costs = np.zeros((1, 0, 3), int), np.zeros(1, int)
    for by_label in matrix.T:
        valid = steps[(by_label + steps >= 0).all(1)]
        old, new = np.nonzero(costs[:, None] + valid.clip(0).sum(1) <= budget)
        tables = np.hstack([tables[old], (by_label + valid[new])[:, None]])
        costs = costs[old] + valid[new].clip(0).sum(1)
    tp, sizes = tables.diagonal(axis1=1, axis2=2), tables.sum(1)
    with np.errstate(invalid="ignore"):
        measures = tp / sizes, 2 * tp / (sizes + matrix.sum(0))
    return np.array(
        [
            [np.nan_to_num(x, nan=0).mean(1).min(), np.nan_to_num(x, nan=1).mean(1).max()]
            for x in measures
        ]
    )


def solve_ratio_range(shares, labels, numerator, denominator, error_rate):
    """Return a ratio's range over x[pattern, truth], by Charnes and Cooper's linear programme."""
    pattern_count, class_count = numerator.shape
    equalities = np.c_[np.eye(pattern_count).repeat(class_count, axis=1), -shares]
    options = {
        "A_ub": [np.r_[(labels[:, None] != np.arange(class_count)).ravel(), -error_rate]],
        "b_ub": [0],
        "A_eq": np.vstack([equalities, np.r_[denominator.ravel(), 0]]),
        "b_eq": np.r_[np.zeros(pattern_count), 1],
    }
    return [sign * linprog(sign * np.r_[numerator.ravel(), 0], **options).fun for sign in (1, -1)]


def test_cifar10_matches_reference_values():
    result = fit_rows(datasets.CIFAR10.load_pandas(), "predicted ~ label", {"error_rate": 0.01})
    assert result.bounds().iloc[0, :2].tolist() == pytest.approx([0.9194, 0.9394])
    cat = result.by_class().set_index("class").loc["cat", ["lower", "upper"]].to_numpy()
    expected = [[0.747495, 0.947896], [0.769091, 0.94], [0.786091, 0.901811]]
    np.testing.assert_allclose(cat, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_macro_bounds_enclose_enumeration_within_tolerance(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.poisson(rng.exponential(1, (3, 3)) * (3 + 25 * np.eye(3))) + np.eye(3, dtype=int)
    s = Reference(error_rate=8 / matrix.sum())
    bounds = MulticlassModel.from_confusion_matrix(matrix, s).fit().bounds().to_numpy()[1:, :2]
    excess = (bounds - enumerate_macro_bounds(matrix, 8)) * [-1, 1]
    assert excess.min() > -1e-7
    assert excess.max() < 0.01


@pytest.mark.parametrize("error_rate", [0.02, 0.15, 0.4])
def test_collapsed_bounds_match_linear_programme(error_rate):
    rows = draw_rows(120, 4)
    result = fit_rows(rows, "b + c ~ label", Reference(error_rate=error_rate))
    cells = rows.value_counts(["b", "c", "label"], normalize=True).reset_index()
    b, c, y = np.broadcast_arrays(cells[["b"]], cells[["c"]], np.arange(4))
    t, is_class = 1.0 * (b == 2), 1.0 * (y == 2)
    forms = [(1.0 * (b == y), 1 + 0 * y), (1.0 * (b == y) - (c == y), 1 + 0 * y)]
    forms += [(t * is_class, t), (t * is_class, is_class), (2 * t * is_class, t + is_class)]
    shares, labels = cells["proportion"].to_numpy(), cells["label"].to_numpy()
    expected = [solve_ratio_range(shares, labels, *form, error_rate) for form in forms]
    frames = (
        result.bounds("accuracy")[:1],
        result.difference().bounds("accuracy"),
        result.by_class().query("classifier == 'b' and `class` == 2"),
    )
    np.testing.assert_allclose(pd.concat(frames)[["lower", "upper"]], expected, atol=1e-7)


@pytest.mark.parametrize(("s", "truth"), [(PERFECT, None), (None, "truth")])
def test_known_truth_matches_scikit_learn(s, truth):
    rows = draw_rows()
    result = fit_rows(rows, "a + b ~ label", s, truth=truth, weights="w")
    scorers = metrics.accuracy_score, metrics.balanced_accuracy_score
    y, weights = rows[truth or "label"], {"sample_weight": rows["w"]}
    a, b = (
        np.array(
            [
                *(x(y, t, **weights) for x in scorers),
                metrics.f1_score(y, t, average="macro", **weights),
            ]
        )
        for t in (rows["a"], rows["b"])
    )
    for end in "lower", "upper":
        np.testing.assert_allclose(result.bounds()[end], [*a, *b])
        np.testing.assert_allclose(result.difference().bounds()[end], a - b)


def test_macro_interval_matches_bootstrap():
    matrix = np.array([[900, 60, 40], [50, 300, 50], [20, 30, 100]])
    s, rng = Reference(error_rate=0.02), np.random.default_rng(0)
    result = MulticlassModel.from_confusion_matrix(matrix, PERFECT).fit()
    draws = rng.multinomial(matrix.sum(), matrix.ravel() / matrix.sum(), 20_000).reshape(-1, 3, 3)
    tp, sizes = draws.diagonal(axis1=1, axis2=2), draws.sum(2)
    values = (tp / sizes).mean(1), (2 * tp / (sizes + draws.sum(1))).mean(1)
    expected = np.quantile(values, [0.025, 0.975], axis=1).T
    np.testing.assert_allclose(result.conf_int()[1:], expected, atol=0.002)
    apparent = MulticlassModel.from_confusion_matrix(matrix, s).fit().conf_int(apparent=True)
    pd.testing.assert_frame_equal(apparent, result.conf_int())


def test_macro_bounds_do_not_depend_on_the_scale_of_the_counts():
    matrix = np.array([[9, 1, 0], [2, 8, 1], [0, 0, 3]])
    fits = (MulticlassModel.from_confusion_matrix(matrix * k, S).fit() for k in (1, 10**11))
    np.testing.assert_allclose(*(fit.bounds() for fit in fits), atol=5e-4)


def test_duplicated_rows_in_clusters_add_no_precision():
    rows = draw_rows().reset_index()
    repeated = fit_rows(pd.concat([rows] * 4), cluster="index").conf_int()
    np.testing.assert_allclose(repeated, fit_rows(rows).conf_int(), atol=0.002)


def test_audit_of_only_disagreements_gives_bounds_that_hold_the_truth():
    rows = draw_rows(3000)
    rows["gold"] = rows["truth"].where(rows["a"] != rows["label"])
    result = fit_rows(
        rows, s=Reference(error_rate=(rows["label"] != rows["truth"]).mean()), truth="gold"
    )
    true, bounds = (x.by_class() for x in (fit_rows(rows, "a ~ truth", PERFECT), result))
    assert true["lower"].between(bounds["lower"] - 1e-9, bounds["upper"] + 1e-9).all()
    assert "not sharp" in result.notes[-1]
    assert np.ptp(result.bounds().iloc[0, :2]) < 0.01


def test_audit_selected_by_class_warns_unless_declared():
    rows = draw_rows(2000)
    rows["gold"] = rows["truth"].where((rows["label"] == 0) | (rows.index % 10 == 0))
    with pytest.warns(DilstatWarning, match="depends on the reference's class"):
        fit_rows(rows, s=None, truth="gold")
    assert "biased" not in str(fit_rows(rows, s=None, truth="gold", verified_by="label").notes)


def test_audit_that_rejects_the_error_rate_raises():
    with pytest.raises(NotEstimableError, match="audit rejects error_rate"):
        fit_rows(draw_rows(), s=Reference(error_rate=0.001), truth="truth")


def test_breakdown_of_a_difference_is_half_of_it():
    result = fit_rows(draw_rows(), "a + b + c ~ label")
    difference = result.difference("a", "b")
    estimate, limit = difference.breakdown().loc["error_rate"]
    assert estimate == pytest.approx(difference.bounds().iloc[0, 2] / 2, abs=1e-4)
    at_limit = difference.sweep(error_rate=[limit])
    assert next(iter(at_limit.values())).pvalue() == pytest.approx(0.05, abs=0.003)
    for measure in "accuracy", "macro_f1":
        assert result.ranking(measure)[["best", "worst"]].values.tolist() == [
            [1, 1],
            [2, 3],
            [2, 3],
        ]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_macro_breakdown_is_where_bounds_and_interval_reach_zero(names):
    difference = fit_rows(draw_rows(), "a + b ~ label").difference(*names)
    rates = difference.breakdown("balanced_accuracy").loc["error_rate"].tolist()
    at_estimate, at_limit = difference.sweep(error_rate=rates).values()
    for frame in at_estimate.bounds(), at_limit.conf_int():
        assert abs(frame.loc["balanced_accuracy", ["lower", "upper"]]).min() < 0.001


@pytest.mark.parametrize("options", [{}, {"s": None, "truth": "gold"}])
def test_sweep_without_error_rates_asks_for_them(options):
    with pytest.raises(ValueError, match=r"only the share of wrong labels.*error_rate=\["):
        fit_rows(draw_rows(), **options).sweep()


def test_verdict_separates_informative_from_random_predictions():
    rows = draw_rows()
    assert fit_rows(rows).verdict == "informative"
    assert fit_rows(rows.assign(a=rows["w"] - 1)).verdict == "dilation not rejected"


def test_lazy_frames_groups_and_matrices_match_rows():
    rows, options = draw_rows(), {"truth": "gold", "cluster": "site", "weights": "w"}
    lazy = pl.from_pandas(rows).lazy()
    pd.testing.assert_frame_equal(*(fit_rows(x, **options).to_frame() for x in (rows, lazy)))
    grouped = fit_rows(lazy, "a ~ label | w")[2].to_frame()
    subset = rows[rows["w"] == 2]
    counts = metrics.confusion_matrix(subset["label"], subset["a"])
    crosstab = pd.crosstab(subset["label"], subset["a"]).iloc[:, ::-1]
    for matrix in counts, sparse.csr_array(counts), crosstab:
        actual = MulticlassModel.from_confusion_matrix(matrix, S).fit().to_frame()
        pd.testing.assert_frame_equal(actual, grouped)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(float),
        lambda x: x.astype(float).astype(str),
        lambda x: " " + x.astype(str),
        lambda x: pd.Categorical(x, [9, 2, 1, 0]),
        lambda x: x.astype("Int8"),
    ],
)
def test_label_types_give_the_clean_result(convert):
    rows = draw_rows()
    actual = fit_rows(rows.assign(a=convert(rows["a"])))
    pd.testing.assert_frame_equal(actual.by_class(), fit_rows(rows).by_class())


@pytest.mark.parametrize(
    ("value", "message", "row_count"),
    [
        ("CAT ", "count as one class", 600),
        ("catt", "never uses: 'catt'", 600),
        (" ", "missing in 1 row", 599),
        (None, "missing in 1 row", 599),
    ],
)
def test_irregular_label_warns(value, message, row_count):
    rows = draw_rows()[["a", "label"]].map(["cat", "dog", "owl"].__getitem__)
    rows.loc[0, "a"] = value
    with pytest.warns(DilstatWarning, match=message):
        result = fit_rows(rows)
    assert (result.nobs, result.classes) == (row_count, ("cat", "dog", "owl"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"s": (0.9, 0.9)}, "binary reference"),
        ({"s": Reference(error_rate=0.1, sensitivity=0.9)}, "binary reference"),
        ({"dependence": "independent"}, "for binary tests"),
        ({"positive": 1}, "for binary tests"),
        ({"case_control_prevalence": 0.1}, "for binary tests"),
        ({"verified_by": "site"}, "needs truth"),
        ({"formula": "I(a + 0.5) ~ label"}, "no label is in both"),
        ({"formula": "a ~ 1", "truth": "gold"}, "needs a reference"),
        ({"formula": "a ~ gold", "missing": "raise"}, "is missing in"),
        ({"subset": "label == 0"}, "two or more classes"),
    ],
)
def test_unsupported_input_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit_rows(draw_rows(), **options)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(3) / 3, "whole numbers"),
        (np.ones((2, 3)), "square"),
        ([[5, 1, 6], [2, 7, 9], [7, 8, 15]], "totals"),
    ],
)
def test_invalid_matrix_raises_value_error(matrix, message):
    with pytest.raises(ValueError, match=message):
        MulticlassModel.from_confusion_matrix(matrix, S)


def test_saved_audit_and_difference_give_the_same_report(tmp_path):
    result = fit_rows(draw_rows(), "a + b ~ label", truth="gold")
    for each in result, result.difference():
        each.save(tmp_path / "fit.json")
        assert str(dilstat.load(tmp_path / "fit.json").summary()) == str(each.summary())
    assert "3 classes" in result.describe_methods()
    assert "Macro F1" in str(dilstat.compare([result, result.difference()]))


@pytest.mark.parametrize("design", [{}, {"cluster": "village"}])
@pytest.mark.parametrize("error_rate", [0, 0.05, 0.17])
def test_two_classes_have_the_balanced_accuracy_interval_of_dilation_model(error_rate, design):
    rows, s = datasets.Mbita.load_pandas().data.dropna(), Reference(error_rate=error_rate)
    actual, expected = (
        model.from_formula("t ~ r", rows, s, **design).fit().conf_int(measures="balanced_accuracy")
        for model in (MulticlassModel, dilstat.DilationModel)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
