"""The step-down over pairs, against Tukey's distribution and an enumeration of sign patterns."""

from itertools import combinations, product

import numpy as np
from scipy import stats

from dilstat import PairedModel, datasets
from dilstat.inference.multiplicity import adjust_holm
from dilstat.inference.step_down import JointErrors, adjust_step_down


def test_first_step_has_tukey_distribution_for_independent_estimates():
    values, pairs = np.linspace(0, 4.2, 8), np.array(list(combinations(range(8), 2)))
    z = values[pairs] @ [1, -1] / np.sqrt(2)
    pvalues = 2 * stats.norm.sf(abs(z))
    adjusted = adjust_step_down(pvalues, z > 0, pairs, JointErrors.from_covariance(np.eye(8)))
    assert abs(adjusted.min() - stats.studentized_range.sf(4.2, 8, np.inf)) < 0.008
    assert adjusted.min() < 0.8 * adjust_holm(pvalues).min()


def test_wild_bootstrap_matches_enumeration():
    rng, pairs = np.random.default_rng(3), np.array(list(combinations(range(4), 2)))
    scores = rng.standard_t(3, (4, 12)) + np.array([[0], [0.4], [0.9], [1.3]])
    differences = scores[pairs[:, 0]] - scores[pairs[:, 1]]
    flipped = np.array(list(product([1, -1], repeat=12))) @ differences.T
    statistics = abs(flipped) / np.linalg.norm(differences, axis=1)
    order = np.argsort(-statistics[0])
    tails = [(statistics[:, order[i:]].max(1) >= statistics[0, order[i]]).mean() for i in range(6)]
    errors = JointErrors.from_clusters(scores - scores.mean(1)[:, None], np.full(12, 1 / 12))
    t = differences.sum(1) / np.sqrt(12) / differences.std(1)
    pvalues = 2 * stats.t.sf(abs(t), 11)
    expected = np.maximum.accumulate(tails).clip(pvalues[order], adjust_holm(pvalues)[order])
    actual = adjust_step_down(pvalues, t > 0, pairs, errors, 11)
    np.testing.assert_allclose(actual[order], expected, atol=0.012)


def test_duplicate_tests_do_not_raise_adjusted_pvalue():
    rows = datasets.Carcinoma.load_pandas().data
    tests = {f"{name}{copy}": rows[name] for name in "BE" for copy in range(4)}
    frames = [PairedModel(t=tests, r=rows.A, s=(1, 1)).fit().differences("f1") for _ in range(2)]
    assert frames[0].equals(frames[1])
    row = frames[0].loc[frames[0]["pvalue"].idxmin()]
    assert row["pvalue"] <= row["pvalue_adjusted"] < row["pvalue"] + 0.015
