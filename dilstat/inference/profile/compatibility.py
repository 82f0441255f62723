"""The test that the reference's rate of positives is compatible with its assumed accuracy."""

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.profile.design_effect import compute_rate_trials
from dilstat.numerics.distributions import (
    compute_binomial_tail,
    compute_normal_tail,
    to_student_pvalue,
)
from dilstat.numerics.tolerances import ROUNDING_ERROR
from dilstat.sampling.estimate import TableEstimate


def find_rate_conflict(table: TableEstimate, s: Reference, alpha: float) -> str | None:
    """Return a message if the data reject `s` at the level `alpha`, and otherwise None.

    The null hypothesis is P(r = 0) <= specificity and P(r = 1) <= sensitivity. The test is the
    one-sided binomial test or, against a validation study, the two-sample likelihood ratio test.
    """
    from scipy.special import kl_div

    rates, trials = table.shares.sum(1), compute_rate_trials(table)
    if study := s.joined_counts:
        tp, fp, fn, tn = study
        # Axes: (reference result, sample or validation study, that result or the other).
        counts = np.stack([np.column_stack([rates, rates[::-1]]) * trials, [[tn, fp], [tp, fn]]], 1)
        counts[:, 1, 0] += PSEUDO_COUNT
        sizes = counts.sum(2, keepdims=True)
        expected = sizes * counts.sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
        roots = np.sqrt(2 * kl_div(counts, expected).sum((1, 2)).clip(0))
        pvalue = compute_normal_tail(np.where(counts[:, 0, 0] > expected[:, 0, 0], roots, 0)).min()
    else:
        if s.error_set:
            minimum, maximum = s.error_set.compute_rate_range()
            max_rates = np.array([1 - minimum, maximum])
        else:
            max_rates = s.outline.max(0)
        pvalue = min(
            map(compute_binomial_tail, rates * trials, [trials] * 2, max_rates, strict=True)
        )
    df = table.design.df if table.design else np.inf
    if to_student_pvalue(np.array([pvalue]), np.array([df])) > alpha:
        return None
    return f"The data reject the assumed reference accuracy: {describe_rate_conflict(rates[1], s)}."


def describe_rate_conflict(positive_rate: float, s: Reference) -> str:
    """Return a phrase with the accuracy that `positive_rate` requires and `s` does not meet."""
    if s.error_set:
        minimum, maximum = 100 * np.array(s.error_set.compute_rate_range())
        return (
            f"the reference is positive in {100 * positive_rate:.4g}% of the sample, and its "
            f"error rate and ranges allow {minimum:.4g}% to {maximum:.4g}%"
        )
    minima = (s.estimate_outline if s.joined_counts else s.outline).min(0)
    rates = {"specificity": 1 - positive_rate, "sensitivity": positive_rate}
    requirements = []
    for (name, rate), accuracy in zip(rates.items(), minima, strict=True):
        if accuracy <= rate + ROUNDING_ERROR:
            digits = max(6, 2 - int(np.log10(max(1 - rate, ROUNDING_ERROR))))
            requirements.append(f"{name} above {rate:.{digits}g}")
    return (
        f"the reference is positive in {100 * positive_rate:.4g}% of the sample, "
        f"which needs its {' and '.join(requirements)}"
    )
