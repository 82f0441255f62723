"""Differences between tests and the AUC, from their definitions and from the usual intervals."""

import numpy as np
from scipy.optimize import brentq, linprog, minimize_scalar
from scipy.special import kl_div
from scipy.stats import norm

Z = norm.ppf(0.975)


def compute_measure(name, shares, cases, t):
    """Return the measure of a test or score `t`, from each cell's share and its share of cases."""
    controls = shares - cases
    if name == "auc":
        wins = (t[:, None] > t) + (t[:, None] == t) / 2
        return cases @ wins @ controls / cases.sum() / controls.sum()
    tp, fp, fn, tn = cases @ t, controls @ t, cases @ (1 - t), controls @ (1 - t)
    return {
        "sensitivity": lambda: tp / (tp + fn),
        "specificity": lambda: tn / (tn + fp),
        "youden": lambda: tp / (tp + fn) + tn / (tn + fp) - 1,
        "ppv": lambda: tp / (tp + fp),
        "npv": lambda: tn / (tn + fn),
        "accuracy": lambda: tp + tn,
        "f1": lambda: 2 * tp / (2 * tp + fp + fn),
    }[name]()


def compute_linear_bounds(name, shares, r, s, first, second=None):
    """Return the measure's minimum and maximum over the allocations of cases to cells that fit s.

    On that set the measure is affine in the cases, so finite differences give the objective of a
    linear programme. With `second`, the measure is the difference between two tests.
    """

    def compute_contrast(cases):
        subtrahend = 0 if second is None else compute_measure(name, shares, cases, second)
        return compute_measure(name, shares, cases, first) - subtrahend

    prevalence = (shares @ r - 1 + s[0]) / (sum(s) - 1)
    totals = np.array([1 - s[1], s[1]]) * prevalence
    start = shares * totals[r] / np.bincount(r, shares)[r]
    directions = np.eye(len(r)) - np.eye(len(r))[0]  # they keep the prevalence
    slopes = np.array(
        [compute_contrast(start + direction) - compute_contrast(start) for direction in directions]
    )
    constraints = {"A_eq": [1 - r, r], "b_eq": totals, "bounds": [(0, share) for share in shares]}
    return [compute_contrast(linprog(sign * slopes, **constraints).x) for sign in (1, -1)]


def compute_tango_interval(only_first, only_second, n):
    """The score interval for a difference of paired proportions (Tango 1998)."""
    b, c = only_first, only_second

    def compute_score(d):
        linear, constant = -b - c + (2 * n - b + c) * d, -c * d * (1 - d)
        restricted_share = (np.sqrt(max(linear**2 - 8 * n * constant, 0)) - linear) / (4 * n)
        return (b - c - n * d) / np.sqrt(max(n * (2 * restricted_share + d * (1 - d)), 1e-300))

    maximum = 1 - 1e-12
    low = brentq(lambda d: compute_score(d) - Z, -maximum, maximum) if c < n else -1
    return low, brentq(lambda d: compute_score(d) + Z, -maximum, maximum) if b < n else 1


def compute_trinomial_interval(only_first, only_second, n):
    """Return the profile-likelihood interval for a difference of paired proportions.

    Each limit has a third of a row added to the discordant count that moves it outward.
    """

    def compute_lower_limit(b, c):
        counts = np.array([b, c + 1 / 3, n - b - c])

        def compute_excess(d):
            def compute_deviance(q):
                shares = np.array([q + d, q - d, 2 - 2 * q]) / 2
                return 2 * kl_div(counts, counts.sum() * shares).sum()

            options = {"bounds": (abs(d), 1), "options": {"xatol": 1e-10}}
            return minimize_scalar(compute_deviance, **options).fun - Z**2

        return brentq(compute_excess, -0.999, (counts[0] - counts[1]) / counts.sum())

    b, c = only_first, only_second
    return compute_lower_limit(b, c), -compute_lower_limit(c, b)


def compute_delong_interval(counts, *scores):
    """Return DeLong's interval for an AUC, or a difference of two, from counts by (r, level)."""
    sizes = counts.sum(1)
    within, placements = counts / sizes[:, None], 0
    for sign, score in zip((1, -1), scores, strict=False):
        wins = (score[:, None] > score) + (score[:, None] == score) / 2
        placements = placements + sign * np.array([within[1] @ wins, wins @ within[0]])
    estimate = placements[1] @ within[1]
    variance = (((placements - estimate) ** 2 * within).sum(1) / np.maximum(sizes - 1, 1)).sum()
    return estimate - Z * variance**0.5, estimate + Z * variance**0.5
