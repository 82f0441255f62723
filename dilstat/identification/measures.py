"""Measures of accuracy that follow from sensitivity, specificity and prevalence."""

from collections.abc import Callable, Iterable

import numpy as np

from dilstat.assumptions.reference import Accuracy
from dilstat.numerics.arrays import Array, Numbers

DEFAULT_MEASURES = (
    "sensitivity",
    "specificity",
    "youden",
    "ppv",
    "npv",
    "accuracy",
    "f1",
    "lr_positive",
    "lr_negative",
)
ALL_MEASURES = (*DEFAULT_MEASURES, "prevalence", "balanced_accuracy", "mcc", "kappa", "odds_ratio")
MEASURE_INDEX = {name: index for index, name in enumerate(ALL_MEASURES)}
LOWER, UPPER = 0, 1  # the columns of an array of bounds or intervals, whose rows are the measures
# The value that each of these takes if and only if the test is independent of the truth.
NULL_VALUES = {
    "youden": 0.0,
    "lr_positive": 1.0,
    "lr_negative": 1.0,
    "balanced_accuracy": 0.5,
    "mcc": 0.0,
    "kappa": 0.0,
    "odds_ratio": 1.0,
}
RATIO_MEASURES = ("lr_positive", "lr_negative", "odds_ratio")  # these are unbounded above
LOWER_IS_BETTER = ("lr_negative", "fpr", "fnr")
# Ratios of linear forms. The first four have one denominator for all tests, so differences are too.
LINEAR_RATIO_DIFFERENCES = ("sensitivity", "specificity", "accuracy", "prevalence")
LINEAR_RATIOS = (*LINEAR_RATIO_DIFFERENCES, "ppv", "npv", "f1")


def compute_measure_terms(tp: Numbers, fp: Numbers, fn: Numbers, tn: Numbers) -> Array:
    """Return (a, b, c) for each of ALL_MEASURES, in shape (measures, 3, ...).

    The measure is a / sqrt(b c). Each term is a quadratic form in the table against the truth.
    Below, a pair (a, b) has c = b.
    """
    cases, non_cases, positives, negatives = tp + fn, fp + tn, tp + fp, fn + tn
    total, determinant, pairs = cases + non_cases, tp * tn - fp * fn, cases * non_cases
    ratios = {
        "sensitivity": (tp * total, cases * total),
        "specificity": (tn * total, non_cases * total),
        "youden": (determinant, pairs),
        "ppv": (tp * total, positives * total),
        "npv": (tn * total, negatives * total),
        "accuracy": ((tp + tn) * total, total * total),
        "f1": (2 * tp * total, (cases + positives) * total),
        "lr_positive": (tp * non_cases, fp * cases),
        "lr_negative": (fn * non_cases, tn * cases),
        "prevalence": (cases * total, total * total),
        "balanced_accuracy": (tp * non_cases + tn * cases, 2 * pairs),
        "mcc": (determinant, pairs, positives * negatives),
        "kappa": (2 * determinant, positives * non_cases + negatives * cases),
        "odds_ratio": (tp * tn, fp * fn),
    }
    return np.array([(*terms[:2], terms[-1]) for terms in map(ratios.__getitem__, ALL_MEASURES)])


def evaluate_measures(
    specificity: Numbers,
    sensitivity: Numbers,
    prevalence: Numbers,
    rows: Iterable[int] = range(len(ALL_MEASURES)),
) -> Array:
    """Return these `rows` of ALL_MEASURES along a new first axis. 0/0 is NaN, and x/0 is infinite.

    This equals a / sqrt(b c) of `compute_measure_terms`. It is written in rates because that is
    faster, and keeps sensitivity, specificity and MCC defined at a prevalence of 0 or 1.
    """
    specificity, sensitivity = np.asarray(specificity), np.asarray(sensitivity)
    fpr, fnr, non_cases = 1 - specificity, 1 - sensitivity, 1 - prevalence
    tp, fn = sensitivity * prevalence, fnr * prevalence
    tn, fp = specificity * non_cases, fpr * non_cases
    youden, positive, negative = sensitivity + specificity - 1, tp + fp, tn + fn
    variance = prevalence * non_cases
    formulas: tuple[Callable[[], Array], ...] = (
        lambda: sensitivity,
        lambda: specificity,
        lambda: youden,
        lambda: tp / positive,
        lambda: tn / negative,
        lambda: tp + tn,
        lambda: 2 * tp / (tp + positive + fn),
        lambda: sensitivity / fpr,
        lambda: fnr / specificity,
        lambda: np.broadcast_to(prevalence, tp.shape),
        lambda: (sensitivity + specificity) / 2,
        lambda: youden * np.sqrt(variance / (positive * negative)),
        lambda: 2 * youden * variance / (positive * non_cases + negative * prevalence),
        lambda: (sensitivity / fpr) / (fnr / specificity),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.array([formulas[row]() for row in rows])


def compute_range(values: Array) -> Array:
    """Reduce the second axis of `values` to (minimum, maximum), ignoring NaN."""
    limits = [ufunc.reduce(values, axis=1, initial=np.nan) for ufunc in (np.fmin, np.fmax)]
    return np.stack(limits, axis=1)


def compute_apparent_measures(shares: Array) -> Array:
    """Return ALL_MEASURES for the shares (tp, fp, fn, tn), with the reference as the truth."""
    tp, fp, fn, tn = shares
    with np.errstate(invalid="ignore"):
        return evaluate_measures(tn / (tn + fp), tp / (tp + fn), tp + fn)


def compute_post_test_probability(pretest: Numbers, likelihood_ratio: Numbers) -> Array:
    """Return the probability of disease by Bayes' rule, also for a ratio of 0 or infinity."""
    with np.errstate(divide="ignore"):
        return np.asarray(1 / (1 + (1 - pretest) / (pretest * np.asarray(likelihood_ratio))))


def extract_accuracy(values: Array) -> Accuracy:
    """Return the specificity and sensitivity among `values`, which has each of ALL_MEASURES."""
    return Accuracy(*(float(values[MEASURE_INDEX[name]]) for name in Accuracy._fields))
