"""A size limit is refused before the work that it limits. Constructors check those on inputs."""

import numpy as np
import pandas as pd
import pytest

from dilstat import DilationModel, DilationResults, fitting
from dilstat.simulation import Design, coverage, power_curve, rejection_rates, study

S = (0.95, 0.9)
DESIGN = Design(tp=0.25, fp=0.2, fn=0.2, tn=0.35, s=S)


def fail_test(*args, **kwargs):
    pytest.fail("The work started before the limit was checked.")


def test_forest_plot_limit_precedes_tests_and_pooling(monkeypatch):
    monkeypatch.setattr(fitting, "run_dilation_tests", fail_test)
    monkeypatch.setattr(fitting, "fit_random_effects", fail_test)
    studies = pd.DataFrame({"tp": np.arange(1001), "fp": 5, "fn": 7, "tn": 60})
    with pytest.raises(ValueError, match="1,001 studies, and this plot takes 1,000"):
        DilationModel.from_studies(studies, S).fit().review_plot()


def test_sweep_limit_precedes_refitting(monkeypatch):
    result = DilationModel.from_counts(tp=200, fp=40, fn=90, tn=650, s=S).fit()
    monkeypatch.setattr(DilationResults, "_refit", fail_test)
    values = np.linspace(0.8, 1, 224)
    with pytest.raises(ValueError, match="limit is 50,000"):
        result.sweep(sensitivity=values, specificity=values)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (rejection_rates, {"n": [10, 10**13]}, "n must be"),
        (rejection_rates, {"n": 10, "replications": 10**6 + 1}, "1,000,000"),
        (rejection_rates, {"n": range(1, 10_002)}, "10,000 pairs"),
        (rejection_rates, {"n": [10, 5000], "replications": "all"}, "3,000,000"),
        (rejection_rates, {"n": range(10, 511), "replications": 10**6}, "500,000,000"),
        (coverage, {"n": [10, 20, 30], "replications": 10**6}, "2,000,000"),
        (power_curve, {"designs": dict.fromkeys(range(1001), DESIGN)}, "10,000 pairs"),
    ],
)
def test_simulation_limit_precedes_drawing(monkeypatch, function, options, message):
    for source in study.MonteCarloSource, study.EnumerationSource:
        monkeypatch.setattr(source, "generate_tables", fail_test)
    with pytest.raises(ValueError, match=message):
        function(**{"designs": DESIGN} | options)


def test_distinct_table_limit_precedes_fitting(monkeypatch):
    monkeypatch.setattr(study, "MAX_DISTINCT_TABLES", 1500)
    monkeypatch.setattr(study.Study, "run_tasks", fail_test)
    with pytest.raises(ValueError, match="1,500 distinct tables"):
        rejection_rates(DESIGN, [10**5, 10**6], replications=1000)
