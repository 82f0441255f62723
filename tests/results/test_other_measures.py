"""Differences in every measure, average precision, and the best threshold for a measure."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, PairedModel, Reference, ROCModel, compare, datasets

OTHERS = ["balanced_accuracy", "mcc", "kappa", "lr_positive", "lr_negative", "odds_ratio"]
CASS = datasets.CASS.load_pandas().data
SCORES = datasets.MbitaScores.load_pandas().data.dropna(subset=["sea", "sm25", "r"])


def evaluate_measures(cases, margin, test):
    """Return OTHERS from their textbook formulas, for `cases` of shape (tables, levels)."""
    tp, fn = cases @ test, cases @ (1 - test)
    fp, tn = margin @ test - tp, margin @ (1 - test) - fn
    sensitivity, specificity, total = tp / (tp + fn), tn / (tn + fp), margin.sum()
    expected_agreement = ((tp + fp) * (tp + fn) + (tn + fn) * (tn + fp)) / total**2
    return np.array([
        (sensitivity + specificity) / 2,
        (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
        ((tp + tn) / total - expected_agreement) / (1 - expected_agreement),
        sensitivity / (1 - specificity),
        (1 - sensitivity) / specificity,
        tp * tn / (fp * fn),
    ])  # fmt: skip


def evaluate_average_precision(cases, margin, score):
    """Return the sum over thresholds of the gain in recall times the precision."""
    return sum(
        cases @ (score == x) / cases.sum(1) * (cases @ (score >= x)) / (margin @ (score >= x))
        for x in np.unique(score)
    )


def enumerate_cases(counts, error_count):
    """Return the cases by level of every table with `error_count` errors in each class of r."""
    splits = [x for x in product(range(error_count + 1), repeat=4) if sum(x) == error_count]
    return np.array([counts[1] + missed - false for missed, false in product(splits, repeat=2)])


def fit_counts(model, counts, first, second, s):
    columns = {"a": np.tile(first, 2), "b": np.tile(second, 2), "r": np.repeat([0, 1], 4)}
    rows = pd.DataFrame(columns | {"n": counts.ravel()})
    return model.from_formula("a + b ~ r", rows, s, freq_weights="n").fit()


@pytest.mark.parametrize("seed", range(4))
def test_difference_bounds_match_enumeration(seed):
    counts = np.random.default_rng(seed).integers(8, 40, (2, 4))
    first, second, margin = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), counts.sum(0)
    result = fit_counts(PairedModel, counts, first, second, tuple(1 - 6 / counts.sum(1)))
    cases = enumerate_cases(counts, 6)
    values = evaluate_measures(cases, margin, first) - evaluate_measures(cases, margin, second)
    expected = np.column_stack([values.min(1), values.max(1)])
    np.testing.assert_allclose(result.bounds(OTHERS)[["lower", "upper"]], expected, atol=2e-3)


def test_swapping_tests_negates_limits_and_keeps_order():
    result = PairedModel.from_formula("history + exercise ~ r", CASS, s=(0.99, 0.99)).fit()
    forward, backward = result.difference(), result.difference("exercise", "history")
    np.testing.assert_allclose(
        forward.conf_int(measures=OTHERS), -backward.conf_int(measures=OTHERS).values[:, ::-1], 0.01
    )
    assert forward.conf_int(measures="lr_negative")["upper"].item() < 0
    assert forward.verdict("lr_negative") == backward.verdict("lr_negative") == "history is better"
    assert result.ranking("lr_negative").index[0] == "history"
    assert result.ranking("lr_negative")["worst"].tolist() == [1, 2]
    labels = [mark.label for mark in forward._build_plot(["lr_negative", "fnr"]).marks]
    assert "Bounds: history is better" in labels and "Bounds: exercise is better" not in labels
    assert len(result.bounds()) == 7


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_bounds_contain_enumeration(seed):
    rng = np.random.default_rng(seed)
    counts, first, second = rng.integers(6, 30, (2, 4)), np.arange(4), np.array([1, 0, 2, 1])
    result = fit_counts(ROCModel, counts, first, second, tuple(1 - 6 / counts.sum(1)))
    cases = enumerate_cases(counts, 6)
    a, b = (evaluate_average_precision(cases, counts.sum(0), x) for x in (first, second))
    frames = result.bounds("average_precision"), result.difference().bounds("average_precision")
    for (lower, upper), values in zip(
        pd.concat(frames)[["lower", "upper"]].values, (a, b, a - b), strict=True
    ):
        assert -1e-12 <= values.min() - lower < 0.03
        assert -1e-12 <= upper - values.max() < 0.03


def test_average_precision_at_perfect_reference_equals_scikit_learn():
    result = ROCModel.from_formula("sea + sm25 ~ r", SCORES, s=(1, 1)).fit()
    expected = np.array([0.504426861419, 0.4133616468])  # sklearn.metrics.average_precision_score
    bounds = result.bounds("average_precision")[["lower", "upper", "apparent"]]
    np.testing.assert_allclose(bounds, expected[:, None].repeat(3, axis=1), atol=1e-11)
    assert result.bounds()["measure"].tolist() == ["auc", "auc"]
    assert "Average precision" not in str(compare(result))


def test_best_threshold_maximises_lower_bound_of_measure():
    rows, s = SCORES.assign(x=SCORES.sea.rank(pct=True).round(1)), (1, 0.9)
    best = ROCModel.from_formula("x ~ r", rows, s).fit().best_threshold(measure="f1")
    fits = {x: DilationModel(t=rows.x >= x, r=rows.r, s=s).fit() for x in np.unique(rows.x)[1:]}
    assert best.threshold == max(fits, key=lambda x: fits[x].bounds("f1")["lower"].item())
    np.testing.assert_allclose(best.bounds, fits[best.threshold].bounds("f1").values[0, :2])
    pointwise, bonferroni = (
        fits[best.threshold].conf_int(alpha, measures="f1").values[0]
        for alpha in (0.05, 0.05 / len(fits))
    )
    assert bonferroni[0] < best.interval[0] < pointwise[0] < pointwise[1] < best.interval[1]
    assert "F1 score" in repr(best) and best.to_dict()["f1_conf_lower"] == best.interval[0]


def test_error_rate_bounds_contain_those_of_each_accuracy():
    errors = 0.03 * len(CASS)
    counts = np.bincount(CASS.r)
    model = lambda s: PairedModel.from_formula("history + exercise ~ r", CASS, s).fit()  # noqa: E731
    outer = model(Reference(error_rate=0.03))._analysis
    for missed in np.linspace(0, errors, 3):
        false = errors - missed
        s = (
            (counts[0] - missed) / (counts[0] - missed + false),
            1 - missed / (counts[1] - false + missed),
        )
        wide, narrow = (
            next(each.estimate_differences(("kappa", "lr_negative"), ((0, 1),))).bounds[0]
            for each in (outer, model(s)._analysis)
        )
        assert ((narrow - wide) * [1, -1] > -1e-6).all()


def test_unavailable_measures_raise_value_error():
    with pytest.raises(ValueError, match="monotone in the threshold"):
        ROCModel.from_formula("sea ~ r", SCORES, s=(1, 0.9)).fit().best_threshold(measure="recall")
    rows = CASS.assign(y=CASS.r.where(CASS.index % 5 == 0))
    with pytest.raises(ValueError, match="Use AuditModel"):
        PairedModel.from_formula("history + exercise ~ r", rows, truth="y").fit().bounds(
            "odds_ratio"
        )
