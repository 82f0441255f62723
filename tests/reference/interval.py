"""The confidence interval for sensitivity, written from the method page by a search on a grid."""

import numpy as np
from scipy.special import rel_entr, xlogy
from scipy.stats import chi2


def compute_deviance(p, x, y):
    return 2 * (rel_entr(x, (x + y) * p) + rel_entr(y, (x + y) * (1 - p)))


def find_extreme_rate(max_deviance, x, y, end):
    """Return the p nearest to `end` (0 or 1) whose binomial deviance is within `max_deviance`."""
    inside, outside = x / (x + y) if x + y else 0.5, end
    min_log_likelihood = xlogy(x, inside) + xlogy(y, 1 - inside) - max_deviance / 2
    for _ in range(40):
        middle = (inside + outside) / 2
        log_likelihood = x * np.log(middle + 1e-300) + y * np.log(1 - middle + 1e-300)
        is_inside = log_likelihood >= min_log_likelihood
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return inside


def compute_limit(counts, s, end, critical_value):
    """Return the extreme bound on sensitivity within the deviance, and the table that has it."""
    tp, fp, fn, tn = counts
    s1, e0, e1 = s[1], 1 - s[0], 1 - s[1]
    margin = (tp + fn, fp + tn)
    cutoff = critical_value + compute_deviance(np.clip(margin[0] / sum(counts), e0, s1), *margin)
    min_rate = max(find_extreme_rate(cutoff, *margin, 0), e0 + 1e-9)
    max_rate = min(find_extreme_rate(cutoff, *margin, 1), s1 - 1e-9)
    # Both bounds rise with P(t = 1 | r), so the search pushes both of those rates toward `end`.
    rates, angles = np.linspace(min_rate, max_rate, 51), np.linspace(0, np.pi / 2, 26)
    for _ in range(6):
        q = rates[:, None]
        max_deviance = np.maximum(cutoff - compute_deviance(q, *margin), 0)
        a = find_extreme_rate(max_deviance * np.cos(angles) ** 2, tp, fn, end)
        b = find_extreme_rate(max_deviance * np.sin(angles) ** 2, fp, tn, end)
        table = np.array([q * a, (1 - q) * b, q * (1 - a), (1 - q) * (1 - b)])
        prevalence = (q - e0) / (1 - e0 - e1)
        if end:
            true_positives = np.minimum(table[0], s1 * prevalence) + np.minimum(
                table[1], e1 * prevalence
            )
        else:
            true_positives = (s1 * prevalence - table[2]).clip(0) + (
                e1 * prevalence - table[3]
            ).clip(0)
        values = true_positives / prevalence
        i, j = np.unravel_index(values.argmax() if end else values.argmin(), values.shape)
        rates = np.linspace(rates[max(i - 4, 0)], rates[min(i + 4, len(rates) - 1)], 26)
        angles = np.linspace(angles[max(j - 4, 0)], angles[min(j + 4, len(angles) - 1)], 26)
    return float(np.clip(values[i, j], 0, 1)), table[:, i, j]


def compute_sensitivity_limits(table, s, end):
    """Return the 95% limit at 1 degree of freedom, and at 2, which applies at a kink.

    `table` is (tp, fp, fn, tn), s is (specificity, sensitivity), and `end` is 0 or 1.
    """
    counts = np.array(table, float)
    pilot = counts + 0.01
    fitted = compute_limit(pilot, s, end, chi2.isf(0.05, 1))[1]
    counts[(pilot / fitted).argmin()] += 1 / 3
    return [compute_limit(counts, s, end, chi2.isf(0.05, df))[0] for df in (1, 2)]
