"""Recompute BCS_VALUES, with none of the package's code.

    python -m tests.reference.make_values

It takes a few minutes. Critical values and p-values agree to within their simulation error.
"""

import numpy as np
from scipy.stats import norm, qmc

from tests.reference import literal
from tests.reference.values import BCS_VALUES

DRAWS = 2**19


def compute_frozen_values(table, s, draws=DRAWS):
    normals = norm.ppf(qmc.Sobol(4, seed=0).random(draws)).T
    statistic, critical, pvalue = literal.run_bcs_test(table, s, multipliers=normals, by_cell=True)
    sensitivity, specificity = literal.compute_linear_bounds(table, s).round(8).tolist()
    numbers = np.round(statistic, 6).item(), np.round(critical, 3).item()
    return (
        table,
        s,
        tuple(sensitivity),
        tuple(specificity),
        *numbers,
        float(f"{pvalue:.3g}") or None,
    )


if __name__ == "__main__":
    for table, s, *_ in BCS_VALUES:
        print(f"{compute_frozen_values(table, s)},", flush=True)
