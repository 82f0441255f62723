from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, multinomial

from dilstat import DilationModel, Reference
from dilstat.inference.dilation.registry import METHODS
from dilstat.inference.dilation.verdicts import run_dilation_tests
from dilstat.messages.errors import get_by_name
from dilstat.simulation import Design, coverage, paper_designs, rejection_rates
from dilstat.simulation.rates import _INFORMATIVE, _compute_verdict_codes
from dilstat.simulation.study import Analysis, EnumerationSource, MonteCarloSource, decode_tables

pytestmark = pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")

DESIGNS = paper_designs()
S = (0.95, 0.85)
ASYMMETRIC = {"tp": 0.36, "fp": 0.05, "fn": 0.1, "tn": 0.49}
RANGES = Reference(sensitivity=(0.85, 0.95), specificity=(0.95, 1))


def enumerate_tables(n):
    return np.array([(*c, n - sum(c)) for c in product(range(n + 1), repeat=3) if sum(c) <= n])


def fit_tables(tables, design, method):
    frame = pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"])
    model = DilationModel.from_studies(frame, design.assumed, dependence=design.dependence)
    return list(model.fit(method).values())


@pytest.mark.parametrize(("method", "n"), [("bcs", 12), ("rsw", 12), ("exact", 8)])
def test_enumerated_rate_equals_sum_over_fits(method, n):
    design, tables = Design(**ASYMMETRIC, s=S), enumerate_tables(n)
    probabilities = multinomial.pmf(tables, n, design.shares)
    verdicts = np.array([fit.verdict for fit in fit_tables(tables, design, method)])
    row = rejection_rates(design, n, method=method, replications="all", tolerance=1e-12).iloc[0]
    for column, names in {
        "rate": ["informative", "inverted"],
        "inverted": ["inverted"],
        "untested": ["incompatible", "not estimable"],
    }.items():
        assert row[column] == pytest.approx(
            probabilities[np.isin(verdicts, names)].sum(), abs=1e-11
        )
    assert row["rate"] > 0.01


@pytest.mark.parametrize(
    ("method", "n", "options"),
    [
        ("auto", 60, {}),
        ("exact", 25, {}),
        ("goodman", 120, {}),
        ("rsw", 120, {}),
        ("bcs", 25, {"assumed": RANGES}),
        ("bcs", 60, {"assumed": Reference.from_validation(tp=180, fn=20, tn=368, fp=3)}),
        ("bcs", 20, {"dependence": "wrongly_agree_y1"}),
    ],
)
def test_decisions_match_model_fit(method, n, options):
    design = Design(tp=0.33, fp=0.1, fn=0.12, tn=0.45, s=S, **options)
    tables = np.random.default_rng(1).multinomial(n, design.shares, 25)
    analysis = Analysis(n, design.assumed, design.dependence)
    methods = [get_by_name("method", method, METHODS)]
    rejected = _compute_verdict_codes(tables, analysis, methods, 0.05)[0] == _INFORMATIVE
    assert rejected.tolist() == [
        f.verdict == "informative" for f in fit_tables(tables, design, method)
    ]
    assert 0 < rejected.sum() < len(tables)


@pytest.mark.parametrize("tolerance", [0.05, 1e-4])
def test_skipped_tables_are_bounded(tolerance):
    options = {"method": "bcs", "replications": "all"}
    full = rejection_rates(DESIGNS["Design 5"], 20, tolerance=1e-12, **options)["rate"].item()
    row = rejection_rates(DESIGNS["Design 5"], 20, tolerance=tolerance, **options).iloc[0]
    assert row["lower"] < full <= row["upper"] <= row["lower"] + tolerance


@pytest.mark.parametrize(
    ("shares", "n"),
    [((0.4, 0.1, 0.2, 0.3), 40), ((0.5, 0, 0, 0.5), 30), ((2e-12, 1e-12, 0, 1 - 3e-12), 10**12)],
)
def test_enumerated_weights_are_multinomial_probabilities(shares, n):
    design = Design(**dict(zip(ASYMMETRIC, shares, strict=True)), s=(1, 1))
    keys, weights = EnumerationSource(1e-8).generate_tables(design, n)
    tables = decode_tables(keys, n)
    assert (tables >= 0).all()
    assert len(set(keys)) == len(keys)
    assert 1 - 1e-8 <= weights.sum() <= 1 + 1e-12
    for cell, count in product(range(3), (0, 2, 12)):
        expected = binom.pmf(count, n, shares[cell])
        assert weights[tables[:, cell] == count].sum() == pytest.approx(expected, abs=1e-8)


def test_huge_samples_do_not_overflow():
    keys, weights = MonteCarloSource(50, 0).generate_tables(Design(**ASYMMETRIC, s=S), 10**12)
    assert weights @ decode_tables(keys, 10**12) / 1e12 == pytest.approx(
        [*ASYMMETRIC.values()], abs=1e-6
    )
    rates = rejection_rates(DESIGNS, 10**12, method="bcs", replications=10)
    assert rates["rate"].drop(1).tolist() == [0, 1, 1, 1]


def test_std_error_matches_variation_across_seeds():
    options = {"designs": DESIGNS["Design 5"], "n": 12, "method": "bcs"}
    truth = rejection_rates(**options, replications="all")["rate"].item()
    runs = pd.concat([rejection_rates(**options, replications=100, rng=i) for i in range(40)])
    assert runs["rate"].mean() == pytest.approx(truth, abs=3 * runs["std_error"].mean() / 40**0.5)
    assert runs["rate"].std() == pytest.approx(runs["std_error"].mean(), rel=0.3)
    assert ((runs["lower"] <= truth) & (truth <= runs["upper"])).mean() >= 0.9


def test_bcs_rates_match_table_6():
    # In percent, by design then n. The paper's 100 for Design 5 at n = 100 is 98.4.
    paper = np.array([0, 0, 0, 0.8, 1, 1.3, 3.9, 3.1, 9.2, 22, 43, 99, 76, 98.4, 100]) / 100
    actual = rejection_rates(DESIGNS, [50, 100, 500], method="bcs", replications=500)["rate"]
    pooled = (actual + 2 * paper) / 3
    assert (abs(actual - paper) <= 3 * np.sqrt(pooled * (1 - pooled) * 3 / 1000)).all()


def test_a_design_with_one_reference_class_is_never_rejected():
    design = Design(tp=0, fp=0.3, fn=0, tn=0.7, s=(1, 0.9))
    for study in (rejection_rates, coverage):
        rates = study(design, [1, 10], replications=5).dropna(subset="rate")
        assert (rates["rate"] == 0).all()
        assert (rates["untested"] == 1).all()


def test_each_distinct_table_is_fitted_once(monkeypatch):
    fitted_tables = []

    def record_tables(batch, *arguments, **options):
        fitted_tables.extend(map(tuple, batch.complete_counts))
        return run_dilation_tests(batch, *arguments, **options)

    monkeypatch.setattr("dilstat.simulation.study.run_dilation_tests", record_tables)
    monkeypatch.setattr("dilstat.simulation.study._MAX_BUFFERED_KEYS", 100)
    rejection_rates(DESIGNS, [8, 9], method="rsw", replications=5000)
    assert 100 < len(fitted_tables) == len(set(fitted_tables))


def test_a_row_depends_on_the_seed_but_not_on_other_rows():
    options = {"method": "bcs", "replications": 100}
    together = rejection_rates(DESIGNS, [30, 60], **options).iloc[[7]].reset_index(drop=True)
    alone = {"Design 4": DESIGNS["Design 4"]}
    pd.testing.assert_frame_equal(rejection_rates(alone, 60.0, **options), together)
    assert not rejection_rates(alone, 60, rng=1, **options).equals(together)


def test_methods_run_together_give_the_rates_of_each_alone():
    options = {"designs": DESIGNS["Design 4"], "n": 45, "replications": 25}
    methods = ["exact", "auto", "bcs"]
    alone = pd.concat([rejection_rates(**options, method=m) for m in methods], ignore_index=True)
    pd.testing.assert_frame_equal(rejection_rates(**options, method=methods), alone)


def run_both_studies(**options):
    rates = rejection_rates(DESIGNS, [20, 60], method=["bcs", "rsw"], replications=60, **options)
    covered = coverage(DESIGNS["Design 4"], [200, 300], replications=4, **options)
    return pd.concat([rates, covered])


@pytest.fixture(scope="module")
def serial():
    return run_both_studies()


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_result_is_independent_of_worker_count(backend, serial):
    with joblib.parallel_config(backend=backend):
        pd.testing.assert_frame_equal(run_both_studies(n_jobs=2), serial, check_exact=True)


def test_a_dask_cluster_gives_the_same_result(serial):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Without a dashboard the scheduler still serves HTTP, by default on a fixed port.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, processes=False, protocol="tcp://", **local
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        result = run_both_studies()
        assert cluster.scheduler.n_tasks > 0
    pd.testing.assert_frame_equal(result, serial, check_exact=True)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_option_controls_progress_bar(progress, capsys):
    rejection_rates(DESIGNS, 20, method="rsw", replications=5, progress=progress)
    assert ("100%" in capsys.readouterr().err) == progress


def test_coverage_equals_share_of_covering_fits():
    # The asymmetric design's analyst assumes too good a reference, so misses are common.
    design = Design(**ASYMMETRIC, s=S, assumed=(0.99, 0.95))
    options = {"method": "bcs", "alpha": 0.2, "replications": 30}
    rates = coverage(
        [Design(tp=4, fp=1, fn=1, tn=4, s=S, assumed=(0.99, 0.95)), design], 60, **options
    )
    rates = rates[rates["design"] == 1].set_index(["target", "point"])
    seed = int(np.random.default_rng(0).integers(2**63))
    keys, weights = MonteCarloSource(30, seed).generate_tables(design, 60)
    results = [
        DilationModel.from_counts(tp=a, fp=b, fn=c, tn=d, s=design.assumed).fit("bcs", 0.2)
        for a, b, c, d in decode_tables(keys, 60)
    ]
    bounds = DilationModel.from_counts(tp=36, fp=5, fn=10, tn=49, s=S).fit("bcs").bounds()
    bounds["middle"] = (bounds["lower"] + bounds["upper"]) / 2
    for point in ("lower", "middle", "upper"):
        theta = bounds.loc[["sensitivity", "specificity"], point].to_dict()
        is_covered = [result.conf_set().contains(**theta) for result in results]
        assert rates.loc[("joint", point), "rate"] == pytest.approx(weights @ is_covered)
        for measure in ("sensitivity", "youden", "ppv"):
            low, high = np.array([result.conf_int().loc[measure] for result in results]).T
            row, value = rates.loc[(measure, point)], bounds.loc[measure, point]
            assert row["value"] == pytest.approx(value)
            assert row["rate"] == pytest.approx(weights @ ((low <= value) & (value <= high)))
            assert row["width"] == pytest.approx(weights @ (high - low))
    assert rates["rate"].min() < 0.7 < rates["rate"].max()


def test_coverage_by_enumeration_agrees_with_draws():
    options = {"designs": DESIGNS["Design 4"], "n": 6, "method": "bcs"}
    summed = coverage(**options, replications="all")
    drawn = coverage(**options, replications=20_000)
    assert (abs(summed["rate"] - drawn["rate"]) <= 4 * drawn["std_error"]).all()


def test_coverage_needs_a_population_that_meets_the_restriction():
    design = Design(tp=193, fp=112, fn=47, tn=12, s=(0.61, 0.82), dependence="wrongly_agree_y1")
    with pytest.raises(ValueError, match="no accuracy to cover"):
        coverage(design, 50)
    assert design.truth == "incompatible"


@pytest.mark.parametrize("study", [rejection_rates, coverage])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"designs": []}, "designs must be"),
        ({"designs": "Design 4"}, "paper_designs"),
        ({"designs": (0.25, 0.25, 0.25, 0.25)}, "designs must be"),
        ({"n": 0}, "n must be"),
        ({"n": [50, 60.5]}, "60.5"),
        ({"n": []}, "n is empty"),
        ({"n": 10**13}, "n must be"),
        ({"n": range(1, 10**12)}, "limit of 10,000"),
        ({"method": ["bcs", "wald"]}, "'goodman'"),
        ({"alpha": 5}, "alpha must be"),
        ({"replications": 10**7}, "1,000,000"),
        ({"replications": "exact"}, '"all"'),
        ({"replications": 10**6, "n": range(1, 200)}, "tables over all"),
        ({"replications": "all", "n": 10**9}, "limit is 3,000,000"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"tolerance": 0.01}, "applies only with"),
        ({"rng": -1}, "rng must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_invalid_option_raises_value_error(study, options, message):
    with pytest.raises(ValueError, match=message):
        study(**{"designs": DESIGNS, "n": 50, **options})


def test_too_many_distinct_tables_raise_value_error(monkeypatch):
    monkeypatch.setattr("dilstat.simulation.study.MAX_DISTINCT_TABLES", 100)
    with pytest.raises(ValueError, match="100 distinct tables"):
        rejection_rates(DESIGNS, 500)
