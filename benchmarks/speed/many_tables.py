"""Benchmarks of collections, simulations and scaling with the size of the input."""

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import S, time_literal_bcs
from benchmarks.speed.one_table import fit_table, render_png
from benchmarks.speed.rows import generate_labelled_rows
from benchmarks.speed.timing import measure_cost, measure_seconds, report_speedup, report_time_ratio
from dilstat import DilationModel, simulation


def generate_studies(count, n, seed):
    counts = np.random.default_rng(seed).multinomial(n, [0.3, 0.15, 0.15, 0.4], count)
    return pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"])


def fit_studies(count, n, seed):
    return DilationModel.from_studies(generate_studies(count, n, seed), S).fit(progress=False)


def run_tests(model):
    """Fit `model` and read the results: a collection runs its tests only when one is read."""
    return model.fit(progress=False).to_frame()


def compare_with_bcs_runs(task, call, count):
    return report_speedup(
        task, measure_cost(call), count * time_literal_bcs(), f"{count:,} literal BCS"
    )


def time_collections():
    """Many tables in one call"""
    loop_seconds = measure_seconds(
        lambda i: [fit_table(0, table) for table in generate_studies(1000, 1000, i).to_numpy()]
    )
    batch_cost = measure_cost(lambda i: fit_studies(1000, 1000, i).to_frame())
    yield report_time_ratio(
        "1,000 dense studies", batch_cost, loop_seconds, "1,000 single fits", 0.5
    ).with_headline("1,000 studies, each with its test and bounds")
    yield compare_with_bcs_runs(
        "20 studies of n = 30", lambda i: fit_studies(20, 30, i).to_frame(), 20
    )
    yield compare_with_bcs_runs(
        "20 studies, `summary()`", lambda i: str(fit_studies(20, 500, i).summary()), 20
    )
    yield compare_with_bcs_runs(
        "20 studies, `plot()`", lambda i: render_png(fit_studies(20, 500, i)), 20
    )
    rows = generate_labelled_rows(10**6)
    score = rows.r + np.random.default_rng(0).normal(size=len(rows))

    def fit_thresholds(i):
        thresholds = np.linspace(-1, 2, 100) + i / 1000
        return run_tests(DilationModel.from_scores(score, rows.r, S, thresholds=thresholds))

    yield compare_with_bcs_runs("100 thresholds on a million scores", fit_thresholds, 100)

    def build_threshold_model(i, size, **options):
        thresholds = np.linspace(-3, 4, 1000) + i / 1000
        return DilationModel.from_scores(
            score[:size], rows.r[:size], S, thresholds=thresholds, **options
        )

    yield compare_with_bcs_runs(
        "1,000 thresholds on 2,000 scores",
        lambda i: run_tests(build_threshold_model(i, 2000)),
        1000,
    )
    clusters = np.arange(500_000) // 10
    cost = measure_cost(lambda i: build_threshold_model(i, len(clusters), cluster=clusters))
    yield report_speedup(
        "1,000 thresholds with 50,000 clusters, counted only",
        cost,
        1000 * time_literal_bcs(),
        "1,000 literal BCS",
    )
    for table, minimum in (((99, 2, 18, 338), 0.9), ((18, 2, 4, 36), 0.7)):
        grid = dict.fromkeys(["sensitivity", "specificity"], np.linspace(minimum, 1, 30))
        task = f"A 30 × 30 `sweep()` of {table} from {minimum}"
        yield compare_with_bcs_runs(
            task, lambda i, t=table, g=grid: fit_table(i, t).sweep(**g, progress=False), 900
        )


def time_simulations():
    """Simulation, on one worker"""
    designs = simulation.paper_designs()

    def build_design(i):
        return simulation.Design(tp=0.35, fp=0.15, fn=0.15, tn=0.35, s=(0.9, 0.9 + i / 1000))

    def run_table_6(i):
        methods = ["goodman", "rsw", "bcs"]
        simulation.rejection_rates(designs, [50, 100, 500], method=methods, rng=i, progress=False)

    yield report_time_ratio(
        "Table 6: 45,000 tests", measure_cost(run_table_6), time_literal_bcs(), "literal BCS", 200
    )
    for task, function, options in [
        (
            "`rejection_rates()`, all tables of n = 20",
            simulation.rejection_rates,
            {"n": 20, "replications": "all"},
        ),
        ("`coverage()`, 20 replications", simulation.coverage, {"n": 500, "replications": 20}),
        ("`power_curve()`, 100 replications", simulation.power_curve, {"replications": 100}),
        ("`sample_size()`, 100 replications", simulation.sample_size, {"replications": 100}),
        ('`sample_size(method="exact")`', simulation.sample_size, {"method": "exact"}),
        ('`sample_size(method="lr")`', simulation.sample_size, {"method": "lr"}),
    ]:
        cost = measure_cost(
            lambda i, f=function, o=options: f(build_design(i), **o, rng=i, progress=False)
        )
        yield report_time_ratio(task, cost, time_literal_bcs(), "literal BCS")


def time_growth():
    """Ten times the input"""
    design = simulation.paper_designs()["Design 3"]

    def make_fit_call(formula, n, levels, **options):
        rows = generate_labelled_rows(n).assign(
            id=np.random.default_rng(1).integers(levels, size=n)
        )
        return lambda _: run_tests(DilationModel.from_formula(formula, rows, S, **options))

    def make_simulation_call(count):
        options = {"replications": count, "progress": False}
        return lambda i: simulation.rejection_rates(design, 5000, rng=i, **options)

    for task, make_call in {
        "10 million rows": lambda k: make_fit_call("t ~ r", 10**6 * k, 1),
        "1,000 groups of 1,000 rows": lambda k: make_fit_call("t ~ r | id", 10**5 * k, 100 * k),
        "100,000 clusters of 20 rows": lambda k: make_fit_call(
            "t ~ r", 200_000 * k, 10**4 * k, cluster="id"
        ),
        "10,000 replications": lambda k: make_simulation_call(1000 * k),
    }.items():
        yield report_time_ratio(
            task, measure_cost(make_call(10)), measure_seconds(make_call(1)), "a tenth as many", 10
        )
