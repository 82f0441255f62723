"""The latent class models that measure the error of the pooled normal model."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm, qmc

from benchmarks.validity.pooling import (
    DEVELOPMENT,
    HELD_OUT,
    OPTIONS,
    compute_true_bounds,
    is_covered,
    make_table,
)
from dilstat.assumptions.reference import as_reference
from dilstat.fitting import fit_pool
from dilstat.inference.pooling.latent_models import LatentModel, fit_latent_models
from dilstat.tables.sample import Sample

S0, S1 = 0.9, 0.85
SMALL_STUDIES = DEVELOPMENT["Useless, small studies"]


def pool_counts(counts, s):
    samples = {str(index): Sample(tuple(row)) for index, row in enumerate(counts.tolist())}
    return fit_pool(samples, as_reference(s), OPTIONS)


@pytest.mark.parametrize("repeats_errors", [True, False])
def test_latent_accuracy_is_at_frechet_bound(repeats_errors):
    latent = np.random.default_rng(0).uniform(0.05, 0.95, (3, 50))
    model = LatentModel(S0, S1, repeats_errors)
    observed = model.compute_observed(latent)
    s = np.array([[S1], [S0]])
    expected = s * latent[1:] + (1 - s) * (not repeats_errors)
    bounds = compute_true_bounds(make_table(*observed), S0, S1)
    assert bounds[:2, int(not repeats_errors)] == pytest.approx(expected)
    assert model.compute_latent(observed, min_share=0.001) == pytest.approx(latent)


@pytest.mark.parametrize("index", [1, 2])
def test_fit_selects_and_recovers_generating_model(index):
    rng, model = np.random.default_rng(0), LatentModel(S0, S1, repeats_errors=index == 1)
    logits = np.array([[-0.5], [0.5], [1]]) + 0.9 * rng.normal(size=(3, 300))
    observed = model.compute_observed(expit(logits))
    tp, fp, fn, tn = rng.multinomial(100, make_table(*observed)).T
    outcomes = np.array([tp + fn, tp, tn, fp + tn, fn, fp])
    nodes = norm.ppf(qmc.Sobol(3, rng=0).random(1024)).T
    proportions, weights = fit_latent_models(outcomes, expit(0.5 * nodes), nodes, S0, S1)
    assert weights.argmax() == index
    fitted = logit(model.compute_latent(proportions[:, index], min_share=1e-9))
    assert fitted.mean(1) == pytest.approx(logits.mean(1), abs=0.1)
    assert fitted.std(1) == pytest.approx(logits.std(1), abs=0.1)


@pytest.mark.parametrize("review", [SMALL_STUDIES, HELD_OUT["Useless, common disease"]])
def test_large_review_of_small_studies_covers_median_accuracy(review):
    pool = review.draw_pool(np.random.default_rng(1), 400)
    assert is_covered(pool.compute_intervals()[:3], review.median_bounds)[:2].all()


def test_inverting_index_test_mirrors_intervals():
    counts = SMALL_STUDIES.draw_counts(np.random.default_rng(0), 40)
    expected = 1 - pool_counts(counts, SMALL_STUDIES.s).compute_intervals()[:2, ::-1]
    inverted = pool_counts(counts[:, [2, 3, 0, 1]], SMALL_STUDIES.s)
    assert inverted.compute_intervals()[:2] == pytest.approx(expected, abs=0.001)


def test_intervals_are_continuous_at_perfect_reference():
    counts = SMALL_STUDIES.draw_counts(np.random.default_rng(0), 40)
    expected = pool_counts(counts, (1, 1)).compute_intervals()[:2]
    assert pool_counts(counts, (0.9999, 0.9999)).compute_intervals()[:2] == pytest.approx(
        expected, abs=0.001
    )
