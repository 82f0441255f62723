"""An audit's bounds and limits, written out literally for SciPy's general solvers.

The unknowns are P(cell, y = 1) for tp, fp, fn and tn, then P(cell, y = 0).
"""

import numpy as np
from scipy.optimize import linprog, minimize
from scipy.special import kl_div
from scipy.stats import chi2


def compute_linear_bounds(numerator, denominator, cells, rates, ranges):
    """The range of a ratio of linear forms, by Charnes and Cooper's linear programme.

    A rate of NaN is free. `ranges` are those of the reference's specificity and sensitivity.
    """
    unit = np.eye(8)
    equations = [unit[c] + unit[4 + c] - cells[c] for c in range(4)]
    equations += [unit[c] - cells[c] * rate for c, rate in enumerate(rates) if not np.isnan(rate)]
    inequalities = []
    for (low, high), correct, class_total in zip(
        ranges,
        (unit[5] + unit[7], unit[0] + unit[2]),
        (unit[4:].sum(0), unit[:4].sum(0)),
        strict=True,
    ):
        inequalities += [low * class_total - correct, correct - high * class_total]
    bounds = []
    for sign in (1, -1):
        solution = linprog(
            sign * np.array(numerator),
            inequalities,
            np.zeros(4),
            [*equations, denominator],
            [0] * len(equations) + [1],
        )
        bounds.append(sign * solution.fun if solution.success else np.nan)
    return bounds


RATIOS = {
    "sensitivity": ([1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0]),
    "specificity": ([0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1]),
    "ppv": ([1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 1, 1, 0, 0]),
    "npv": ([0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 0, 0, 1, 1]),
    "accuracy": ([1, 1, 0, 0, 0, 0, 1, 1], [1] * 8),
    "f1": ([2, 2, 0, 0, 0, 0, 0, 0], [2, 2, 1, 1, 1, 1, 0, 0]),
    "prevalence": ([1, 1, 1, 1, 0, 0, 0, 0], [1] * 8),
}


def compute_measure(name, x):
    """Return the measure `name` of the latent table `x`."""
    if name == "youden":
        return compute_measure("sensitivity", x) + compute_measure("specificity", x) - 1
    return np.dot(RATIOS[name][0], x) / np.dot(RATIOS[name][1], x)


def build_latent_table(z):
    """Return the latent table from its seven parameters.

    `z` has the prevalence, s0, s1, and P(t = 1) for (y, r) = 11, 10, 01 and 00.
    """
    y, s0, s1, a, b, c, d = z.tolist()
    cases = y * np.array([s1 * a, (1 - s1) * b, s1 * (1 - a), (1 - s1) * (1 - b)])
    non_cases = (1 - y) * np.array([(1 - s0) * c, s0 * d, (1 - s0) * (1 - c), s0 * (1 - d)])
    return np.concatenate([cases, non_cases])


def list_counts(rows, audited, cases, study=None):
    """Return the unaudited rows, cases and non-cases by cell, then the study's tn, fp, tp, fn."""
    rows, audited, cases = np.array([rows, audited, cases], float)
    validation = [study[cell] if study else 0 for cell in ("tn", "fp", "tp", "fn")]
    return np.concatenate([rows - audited, cases, audited - cases, validation])


def compute_deviance(z, counts):
    """Return the deviance of the table's multinomial, the audits, and the validation study."""
    x = np.maximum(build_latent_table(z), 1e-15)
    cells = x[:4] + x[4:]
    multinomials = [  # pairs of counts and probabilities, with one multinomial in each column
        (counts[:12].reshape(3, 4).sum(0), cells),
        (counts[4:12].reshape(2, 4), x.reshape(2, 4) / cells),
        (counts[12:].reshape(2, 2).T, np.array([z[1:3], 1 - z[1:3]])),
    ]
    return 2 * sum(kl_div(n, n.sum(0) * np.maximum(p, 1e-15)).sum() for n, p in multinomials)


def compute_profile_limit(name, sign, counts, ranges, critical_value):
    """Return the lower limit if `sign` is 1, and the upper if it is -1, by SLSQP.

    Each unknown is a squared sine, which keeps it in its range.
    """
    low, high = np.array([(0, 1), *ranges, *[(0, 1)] * 4]).T

    def convert(angles):
        return low + (high - low) * np.sin(angles) ** 2

    maximum = minimize(lambda a: compute_deviance(convert(a), counts), np.full(7, 0.8))

    def compute_slack(angles):
        return (maximum.fun + critical_value - compute_deviance(convert(angles), counts)) / 100

    solution = minimize(
        lambda a: sign * compute_measure(name, build_latent_table(convert(a))),
        maximum.x + 0.01,
        constraints={"type": "ineq", "fun": compute_slack},
        tol=1e-9,
    )
    assert solution.success
    return sign * solution.fun


def compute_interval(name, audit, ranges=((0, 1), (0, 1)), study=None, dfs=(1, 1)):
    """Return the 95% limits, each with 1/3 added to the outcome that moves it outward most.

    `audit` is (rows, audited, cases), and `dfs` has the degrees of freedom of the two limits.
    """
    counts, is_audited = list_counts(*audit, study), np.array(audit[1]) > 0
    outcomes = np.concatenate([~is_audited, is_audited, is_audited, [bool(study)] * 4])
    return [
        select(
            compute_profile_limit(name, sign, counts + added, ranges, chi2.ppf(0.95, df))
            for added in np.eye(16)[outcomes] / 3
        )
        for sign, select, df in zip((1, -1), (min, max), dfs, strict=True)
    ]
