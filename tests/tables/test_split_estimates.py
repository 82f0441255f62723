"""The 2 x 2 tables at a score's thresholds, as sums of one table, against direct estimates."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from dilstat import ROCModel
from dilstat.tables.joint import CrossTable

pytestmark = pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")


def simulate_rows(row_count=400):
    rng = np.random.default_rng(0)
    r = rng.random(row_count) < 0.4
    score = rng.normal(size=row_count) + r
    is_verified = rng.random(row_count) < np.where(score > 0, 0.8, 0.4)
    columns = {"score": score, "r": 1 * r, "partial": np.where(is_verified, r, np.nan)}
    columns["weight"] = rng.lognormal(size=row_count)
    columns["reference_weight"] = 1 + 2 * r
    unit = np.arange(row_count) % 20
    return pd.DataFrame(columns | {"high": score > 0, "unit": unit, "stratum": unit % 2})


@pytest.mark.parametrize(
    "options",
    [
        {"r": "r", "cluster": "unit"},
        {"r": "r", "weights": "weight", "cluster": "unit", "strata": "stratum"},
        {"r": "r", "weights": "reference_weight"},
        {"r": "r", "weights": "weight", "strata": "high"},
        {"r": "partial", "weights": "weight", "verified_by": "high"},
        {"r": "partial", "verified_by": "high"},
        {"r": "partial", "verified_by": "stratum"},
        {"r": "partial", "verified_by": "high", "cluster": "unit", "strata": "stratum"},
    ],
    ids="-".join,
)
def test_split_estimates_equal_direct_estimates(options):
    joint = ROCModel(simulate_rows(), (1, 1), score="score", **options).fit()._fit.joint
    table = CrossTable(joint, joint.results[0], len(joint.score_values[0]))
    table = table.merge_levels(np.arange(0, table.level_count, 50))
    cuts = np.arange(1, table.level_count)
    splits = table.estimator.estimate_splits(cuts)
    assert any(splits)
    for cut, split in zip(cuts, splits, strict=True):
        if split:
            actual, expected = (
                asdict(split),
                asdict(table.merge_levels(np.array([0, cut])).estimate),
            )
            actual |= actual.pop("design")
            expected |= expected.pop("design")
            for name, value in expected.items():
                if value is not None or actual[name] is not None:
                    np.testing.assert_allclose(actual[name], value, 1e-9, 1e-14, err_msg=name)
