"""The summary ROC plot of a pool, and its refits without each study."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import f

from benchmarks.validity.pooling import make_table
from dilstat import DilationModel, NotEstimableError, datasets

STUDIES = datasets.Harrison2015.load_pandas().tables.head(6)


def pool_studies(studies, s=(1, 1)):
    return DilationModel.from_studies(studies, s).fit().pool()


def test_regions_of_large_studies_are_hotellings():
    logits = np.random.default_rng(1).normal([0, 1, 1.5], [0.5, 0.6, 0.3], (9, 3))
    counts = (1e5 * make_table(*expit(logits.T))).round().astype(int)
    plot = pool_studies(pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"]))._build_plot(
        sroc=True
    )
    mean, covariance = logits[:, 1:].mean(0), np.cov(logits[:, 1:].T)
    deviations = {
        mark.label.removesuffix(", apparent"): np.c_[logit(mark.y), -logit(mark.x)] - mean
        for mark in plot.marks
        if mark.kind == "line" and mark.label.endswith("apparent")
    }
    for kind, factor in ("confidence", 1 / 9), ("prediction", 1 + 1 / 9):
        points = deviations[f"95% {kind} region"]
        distances = (points @ np.linalg.inv(factor * covariance) * points).sum(1)
        np.testing.assert_allclose(distances, 2 * 8 / 7 * f.ppf(0.95, 2, 7), rtol=0.03)
    standardized = deviations["Summary curve"] / np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(standardized.sum(1), 0, atol=0.01)


def test_marker_area_is_proportional_to_rows():
    marks = pool_studies(STUDIES)._build_plot(sroc=True).marks
    areas = np.array([mark.size**2 for mark in marks if mark.label is None])
    rows = STUDIES[["tp", "fp", "fn", "tn"]].sum(axis=1)
    np.testing.assert_allclose(areas / areas.max(), rows / rows.max(), rtol=0.02)


def test_leave_one_out_equals_a_fit_of_the_other_studies():
    references = [(0.95, 0.9)] * 3 + [(0.99, 0.8)] * 3
    pools = pool_studies(STUDIES, references).leave_one_out()
    expected = pool_studies(STUDIES[1:], references[1:])
    assert list(pools) == list(STUDIES["study"])
    assert pools["Garcia 2002"].summary().as_text() == expected.summary().as_text()
    with pytest.raises(NotEstimableError, match="over 3 studies"):
        pool_studies(STUDIES[:3]).leave_one_out()
