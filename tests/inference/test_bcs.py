"""The paper's test, against frozen values and a literal implementation."""

import numpy as np
import pytest
from scipy.stats import norm, qmc

from dilstat import DilationModel, DilstatWarning
from tests.reference import literal, make_values
from tests.reference.shortcuts import draw_random_cases, fit
from tests.reference.values import BCS_VALUES


@pytest.mark.parametrize("case", BCS_VALUES)
def test_bcs_matches_frozen_values(case):
    result = fit(*case[:2], method="bcs")
    statistic, critical, pvalue = case[4:]
    assert result.statistic == pytest.approx(statistic, abs=1e-4)
    assert result.critical_value == pytest.approx(critical, abs=0.04)
    if pvalue is None:
        assert 0 < result.pvalue < 1e-6
    else:
        assert abs(result.pvalue - pvalue) <= min(0.005, 0.2 * pvalue)


def test_generator_script_reproduces_frozen_values():
    frozen = BCS_VALUES[7]
    computed = make_values.compute_frozen_values(*frozen[:2], draws=2**14)
    assert np.hstack(computed[2:5]) == pytest.approx(np.hstack(frozen[2:5]), abs=1e-6)
    assert computed[5:] == pytest.approx(frozen[5:], rel=0.06)


@pytest.mark.parametrize(
    ("table", "s"),
    [
        ((24, 23, 5, 48), (0.8, 0.95)),  # rays cross the null's boundary more than once
        ((20, 7, 8, 25), (0.9, 0.9)),
        ((7, 31, 29, 13), (0.9, 0.99)),
        ((44, 26, 5, 30), (0.7, 0.7)),
        ((12, 9, 6, 63), (0.99, 0.8)),
    ],
)
def test_bcs_matches_row_level_bootstrap(table, s):
    # Rows of one cell share a Sobol normal, which leaves each cell's sum of multipliers right.
    normals = norm.ppf(qmc.Sobol(4, seed=0).random(2**14)).T
    multipliers = np.repeat(normals / np.sqrt(table)[:, None], table, axis=0)
    statistic, critical, pvalue = literal.run_bcs_test(
        table, s, points=201, multipliers=multipliers
    )
    result = fit(table, s, method="bcs")
    assert result.statistic == pytest.approx(statistic, abs=1e-6)
    assert result.critical_value == pytest.approx(critical, abs=0.06)
    assert result.pvalue == pytest.approx(pvalue, abs=0.005)


def test_statistic_matches_reference_on_random_tables():
    for table, s in draw_random_cases(3, 25, min_cell=5):
        expected = literal.run_bcs_test(table, s, draws=1, points=101)[0]
        assert fit(table, s, method="bcs").statistic == pytest.approx(expected, abs=1e-4)


def test_seed_changes_only_integration_error():
    unseeded = fit((35, 15, 15, 35), (0.9, 0.9), method="bcs")
    first, repeated, other = (
        fit((35, 15, 15, 35), (0.9, 0.9), method="bcs", rng=seed) for seed in (1, 1, 2)
    )
    assert first.pvalue == repeated.pvalue != other.pvalue
    assert first.pvalue == pytest.approx(unseeded.pvalue, abs=0.002)
    assert unseeded.to_dict() == fit((35, 15, 15, 35), (0.9, 0.9), method="bcs").to_dict()


def test_sparse_table_warns_and_returns_finite_values():
    with pytest.warns(DilstatWarning, match="a cell is under 5"):
        result = DilationModel.from_counts(tp=6, fp=0, fn=1, tn=8, s=(1, 0.9)).fit("bcs")
    assert np.isfinite([result.statistic, result.critical_value, result.pvalue]).all()
