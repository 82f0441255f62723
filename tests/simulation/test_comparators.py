"""The G and RSW rows of Table 6 against brute force, as the paper's cannot be reproduced."""

import numpy as np
import pytest
from statsmodels.stats.proportion import multinomial_proportions_confint

from dilstat.simulation import paper_designs, rejection_rates
from dilstat.simulation.study import MonteCarloSource, decode_tables

T, R = np.array([1.0, 1, 0, 0]), np.array([1.0, 0, 1, 0])
S = 0.9
N, REPLICATIONS = 500, 100


def is_rejected_by_goodman(table):
    box = multinomial_proportions_confint(table, 0.05, method="goodman")
    minimum = np.inf
    for free in range(4):
        shares = list(np.meshgrid(*np.linspace(*np.delete(box, free, 0).T, 15).T, sparse=True))
        shares.insert(free, 1 - sum(shares))
        tp, fp, fn, tn = shares
        is_in_box = (box[free, 0] <= shares[free]) & (shares[free] <= box[free, 1])
        constraint = (tp - 1 + S) * (tn - 1 + S) - fp * fn
        minimum = min(minimum, np.where(is_in_box, constraint, np.inf).min())
    return minimum > 0


def is_rejected_by_rsw(table):
    p, y, x = table / N, (R - 1 + S) / (2 * S - 1), np.linspace(0, 1, 2001)[:, None]
    moments = np.array(
        [
            (x - S) * y + (1 - T) * R,
            (x - 1 + S) * y + (1 - T) * (1 - R),
            (x - 1) * y + 1 - T,
            T - x * y,
            (S - x) * y + T * (1 - R),
            (1 - S - x) * y + T * R,
            T - x,
        ]
    )
    centred = moments - (moments @ p)[..., None]
    std_dev = np.sqrt(centred**2 @ p)
    z = np.sqrt(N) * (moments @ p) / std_dev
    violation = np.maximum(-z[:6].min(0), abs(z[6]))
    best = violation.argmin()
    draws = np.random.default_rng(0).standard_normal((4, 20_000)) * np.sqrt(p)[:, None]
    noise = centred[:, best] @ draws / std_dev[:, [best]]
    slack = np.maximum(z[:6, [best]] - np.quantile(noise[:6].max(0), 0.995), 0)
    resampled = np.maximum((-noise[:6] - slack).max(0), abs(noise[6]))
    return violation[best] > np.quantile(resampled, 0.955)


@pytest.mark.parametrize(
    ("method", "is_rejected", "tolerance"),
    [("goodman", is_rejected_by_goodman, 0), ("rsw", is_rejected_by_rsw, 0.02)],
)
def test_design_4_matches_brute_force_on_the_same_tables(method, is_rejected, tolerance):
    design, seed = paper_designs()["Design 4"], int(np.random.default_rng(0).integers(2**63))
    keys, weights = MonteCarloSource(REPLICATIONS, seed).generate_tables(design, N)
    expected = weights @ [is_rejected(table) for table in decode_tables(keys, N)]
    rate = rejection_rates(design, N, method=method, replications=REPLICATIONS)["rate"].item()
    assert rate == pytest.approx(expected, abs=tolerance + 1e-12)
