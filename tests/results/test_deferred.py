"""A collection defers its hypothesis tests until one of its results is read."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilstatWarning, datasets, fitting

STUDIES = datasets.Harrison2015.load_pandas().tables
S = (0.95, 0.9)


@pytest.fixture
def model():
    return DilationModel.from_studies(STUDIES, S, by="version")


@pytest.fixture
def batch_sizes(monkeypatch):
    """Record the number of tables in each batch that is tested."""
    sizes, run_dilation_tests = [], fitting.run_dilation_tests

    def record_batch_size(batch, *arguments):
        sizes.append(len(batch))
        return run_dilation_tests(batch, *arguments)

    monkeypatch.setattr(fitting, "run_dilation_tests", record_batch_size)
    return sizes


def test_pooling_does_not_test_individual_studies(model, batch_sizes):
    results = model.fit()
    pooled_frame = results.pool().to_frame()
    selection = results.select(version="16 items")
    assert selection.pool(by=[]).n_studies == len(selection) < len(results)
    assert next(iter(results)) in results and "13 results" in repr(results)
    assert not batch_sizes
    pd.testing.assert_frame_equal(pooled_frame, model.fit("lr", progress=True).pool().to_frame())


def test_collection_and_selections_share_one_test_run(model, batch_sizes):
    results = model.fit()
    selection = results["16 items"]
    key = next(iter(selection))
    assert selection[key] is results[key]
    results.summary()
    assert sum(batch_sizes) == len(STUDIES)


def test_deferred_results_match_separate_fits(model):
    results = pickle.loads(pickle.dumps(model.fit()))
    for key, counts in model.counts.iterrows():
        expected = DilationModel.from_counts(**counts, s=S).fit()
        assert results[key].pvalue == pytest.approx(expected.pvalue, rel=1e-9, abs=0)


def test_invalid_options_raise_during_fit():
    rows = pd.DataFrame({"t": [0, 1] * 20, "r": [0, 1, 1, 0] * 10, "g": [0] * 20 + [1] * 20})
    with pytest.raises(ValueError, match="rng must be"):
        DilationModel(rows, S, by="g").fit(rng=-1)
    with pytest.raises(ValueError, match="cannot honour"):
        DilationModel(rows, S, by="g", cluster=rows.index // 2).fit("goodman")


def test_warning_is_emitted_during_fit_only(model):
    with pytest.warns(DilstatWarning, match="too often"):
        results = model.fit("bcs")
    with warnings.catch_warnings(action="error"):
        results.to_frame()


def test_generator_rng_disables_deferral(model, batch_sizes):
    model.fit("rsw", rng=np.random.default_rng(0))
    assert sum(batch_sizes) == len(STUDIES)
