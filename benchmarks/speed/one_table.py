"""Benchmarks of the tests, results and input formats of one table."""

import io

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.speed.baselines import GERMAN_CREDIT, S, time_literal_bcs, time_literal_rsw
from benchmarks.speed.timing import (
    Cost,
    measure_cost,
    measure_process,
    measure_seconds,
    report_speedup,
    report_time_ratio,
)
from dilstat import DilationModel, Reference, compare, dilator_set
from tests.reference import literal

AI_2020 = (580, 308, 21, 105)
SPARSE = (18, 2, 4, 36)
RECTANGLE = Reference(sensitivity=(0.8, 0.9), specificity=(0.9, 1.0))


def fit_table(i, table=GERMAN_CREDIT, s=S, method="auto", dependence=None):
    """Fit `table` with `i` added to tp, so that repeated calls miss the caches."""
    tp, fp, fn, tn = map(int, table)
    model = DilationModel.from_counts(tp=tp + i, fp=fp, fn=fn, tn=tn, s=s, dependence=dependence)
    return model.fit(method)


def compare_with_bcs(task, call, min_speedup=None):
    return report_speedup(task, measure_cost(call), time_literal_bcs(), "literal BCS", min_speedup)


def generate_random_tables(n, count, seed=2024):
    """Yield `count` pairs (table of size `n`, s), drawn from populations compatible with s."""
    rng = np.random.default_rng([seed, n])
    while count:
        s0, s1 = rng.uniform(0.75, 1, 2)
        prevalence, (t0, t1) = rng.uniform(0.1, 0.9), rng.uniform(0.4, 0.98, 2)
        cases, non_cases = (
            np.outer([t1, 1 - t1], [s1, 1 - s1]),
            np.outer([1 - t0, t0], [1 - s0, s0]),
        )
        table = rng.multinomial(n, (prevalence * cases + (1 - prevalence) * non_cases).ravel())
        if 1 - s0 < table[::2].sum() / n < s1:
            count -= 1
            yield table, (s0, s1)


def measure_sparse_mean(call, count=60):
    """Return the mean cost of `call` on tables like those of antigen tests, with a cell < 5."""
    rng, tables = np.random.default_rng(7), []
    while len(tables) < count:
        prevalence, sensitivity, false_positive_rate = (
            rng.uniform(0.05, 0.5),
            rng.uniform(0.5, 0.98),
            rng.exponential(0.01),
        )
        probabilities = np.array(
            [[sensitivity, false_positive_rate], [1 - sensitivity, 1 - false_positive_rate]]
        ) * [prevalence, 1 - prevalence]
        table = rng.multinomial(int(np.exp(rng.uniform(4.3, 7.5))), probabilities.ravel())
        if table.min() < 5 and table[0]:
            tables.append(table)
    seconds, memory = measure_cost(lambda i: [call(i % 2, table, (1, 0.9)) for table in tables])
    return Cost(seconds / count, memory)


def measure_worst_case(call, n, count):
    """Return the maximum time and memory of `call` over `count` random tables of size `n`."""
    costs = [
        measure_cost(lambda i, case=case: call(i, *case), 0)
        for case in generate_random_tables(n, count)
    ]
    return Cost(*np.max(costs, axis=0))


def time_startup():
    """A new process"""
    pandas, statsmodels = (measure_process(f"import {x}") for x in ("pandas", "statsmodels.api"))
    cost = measure_process("import dilstat")
    yield report_time_ratio(
        "`import dilstat`", cost, pandas.seconds, "`import pandas`", 1.3
    ).with_headline()
    script = "from dilstat import *; print(DilationModel({}, s=(1, 0.9)).fit().summary())"
    for name, data in {
        "Ai2020": "datasets.Ai2020.load_pandas()",
        "a sparse table": "dict(t=[1] * 20 + [0] * 40, r=[1] * 18 + [0] * 38 + [1] * 4)",
    }.items():
        task, cost = f"Import, fit and summary, {name}", measure_process(script.format(data))
        yield report_time_ratio(task, cost, statsmodels.seconds, "`import statsmodels.api`", 1)


def time_tests():
    """Tests of dilation"""
    yield compare_with_bcs("`fit()`, GermanCredit", fit_table, 400).with_headline(
        "`fit()` of a dense table"
    )
    yield compare_with_bcs("`fit()`, Ai2020", lambda i: fit_table(i, AI_2020, (1, 0.9)), 400)
    task = "`fit()` of a sparse table, the mean of 60"
    yield report_speedup(
        task, measure_sparse_mean(fit_table), time_literal_bcs(), "literal BCS", 50
    ).with_headline()
    for n in (50, 1000, 10**6):
        task = f"`fit()`, slowest of 10 random tables, n = {n:,}"
        yield report_speedup(
            task, measure_worst_case(fit_table, n, 10), time_literal_bcs(), "literal BCS"
        )
    small_n_seconds = measure_seconds(fit_table)
    large_n_cost = measure_cost(lambda i: fit_table(i, 10**6 * np.array(GERMAN_CREDIT)))
    yield report_time_ratio(
        "`fit()`, n = 10⁹", large_n_cost, small_n_seconds, "n = 1,000", 1.2
    ).with_headline("`fit()` of a table with n = 10⁹")
    for method in ("bcs", "rsw", "goodman"):
        yield compare_with_bcs(f'`fit("{method}")`', lambda i, m=method: fit_table(i, method=m))
    for n in (20, 100, 1000, 10**4, 10**6, 10**9):
        task = f'`fit("exact")`, slowest of 3 random tables, n = {n:,}'
        cost = measure_worst_case(lambda i, table, s: fit_table(i, table, s, "exact"), n, 3)
        measurement = report_time_ratio(
            task, cost, time_literal_bcs(), "literal BCS", 1 if n <= 1000 else 5
        ).with_memory_target(500)
        yield (
            measurement.with_headline("`fit()` with an exact tail, the slowest of 3")
            if n == 100
            else measurement
        )
    validated = Reference.from_validation(tp=90, fn=10, tn=368, fp=3)
    for name, table, s, max_ratio in [
        ("a rectangle of s", GERMAN_CREDIT, RECTANGLE, 30),
        ("a rectangle of s, sparse table", SPARSE, RECTANGLE, 30),
        ("a disk of s", GERMAN_CREDIT, Reference.disk(S, 0.03), None),
        ("s from a validation study", GERMAN_CREDIT, validated, None),
    ]:
        cost = measure_cost(lambda i, table=table, s=s: fit_table(i, table, s))
        point_seconds = measure_seconds(lambda i, table=table: fit_table(i, table))
        yield report_time_ratio(f"`fit()`, {name}", cost, point_seconds, "one s", max_ratio)
    for name in ("wrongly_agree_both", "independent"):
        yield compare_with_bcs(
            f'`dependence="{name}"`', lambda i, d=name: fit_table(i, dependence=d)
        )


def render_png(result):
    figure = Figure()
    result.plot(ax=figure.subplots())
    figure.savefig(io.BytesIO())


def time_results():
    """Results, each with its fit"""
    for name, table, method, min_speedup in [
        ("`conf_set()`", GERMAN_CREDIT, "auto", 30_000),
        ('`conf_set(method="rsw")`', GERMAN_CREDIT, "rsw", 10_000),
        ("`conf_set()`, sparse table", SPARSE, "auto", None),
    ]:
        cost = measure_cost(
            lambda i, t=table, m=method: fit_table(i, t).conf_set(method=m).to_frame()
        )
        measurement = report_speedup(name, cost, time_literal_rsw(), "literal RSW", min_speedup)
        yield (
            measurement.with_headline("A joint confidence set")
            if name == "`conf_set()`"
            else measurement
        )
    linear_programme_seconds = measure_seconds(
        lambda _: literal.compute_linear_bounds(GERMAN_CREDIT, S)
    )
    yield report_speedup(
        "`bounds()`",
        measure_cost(lambda i: fit_table(i).bounds()),
        linear_programme_seconds,
        "the linear programme",
    )

    def format_summary(*arguments):
        return str(fit_table(*arguments).summary())

    yield compare_with_bcs("`summary()`, GermanCredit", format_summary, 3).with_headline(
        "`fit().summary()`"
    )
    yield compare_with_bcs("`summary()`, Ai2020", lambda i: format_summary(i, AI_2020, (1, 0.9)), 3)
    yield compare_with_bcs("`summary()`, sparse table", lambda i: format_summary(i, SPARSE), 3)
    task = "`summary()`, mean of 60 sparse tables"
    yield report_speedup(
        task, measure_sparse_mean(format_summary), time_literal_bcs(), "literal BCS", 8
    )
    yield compare_with_bcs(
        "`summary()`, a rectangle of s", lambda i: format_summary(i, GERMAN_CREDIT, RECTANGLE), 3
    )
    for n in (30, 100, 1000):
        task = f"`summary()`, slowest of 4 random tables, n = {n:,}"
        yield report_speedup(
            task, measure_worst_case(format_summary, n, 4), time_literal_bcs(), "literal BCS", 3
        )
    grid = np.linspace(0.8, 1, 10)
    for task, action in {
        "`conf_int()`": lambda r: r.conf_int(),
        "`post_test()`": lambda r: r.post_test([0.1, 0.5]).to_frame(),
        "`screened_prevalence()`": lambda r: r.screened_prevalence(0.3),
        "`test_minimum()`": lambda r: r.test_minimum(sensitivity=0.6, specificity=0.9),
        "`breakdown()`": lambda r: r.breakdown(),
        "`dilator_set().conf_set()`": lambda r: r.dilator_set().conf_set().to_frame(),
        "`dilstat.dilator_set()`": lambda r: dilator_set(r.table).to_frame(),
        "`sweep()`, 100 values of s": lambda r: r.sweep(sensitivity=grid, specificity=grid),
        "`to_frame()`": lambda r: r.to_frame(),
        "`compare().as_latex()`": lambda r: compare([r] * 5).as_latex(),
        "`conf_set().plot()`, saved as PNG": lambda r: render_png(r.conf_set()),
    }.items():
        yield compare_with_bcs(task, lambda i, action=action: action(fit_table(i)))


def time_interfaces():
    """One fit of 1,000 rows, by interface"""
    t, r = literal.expand_rows(GERMAN_CREDIT).astype(int)
    rows = pd.DataFrame(
        {"t": t, "r": r, "village": np.random.default_rng(0).integers(50, size=1000)}
    )
    unverified = rows.assign(r=rows.r.where((rows.t == 1) | (rows.index % 2 == 0)))
    crosstab = pd.crosstab(rows.t, rows.r)
    for task, build_model in {
        "2×2 array": lambda s: DilationModel(crosstab.to_numpy(), s, layout="paper"),
        "Crosstab": lambda s: DilationModel(crosstab, s),
        "Frame": lambda s: DilationModel(rows, s),
        "Formula": lambda s: DilationModel.from_formula("t ~ r", rows, s),
        "Formula with an expression": lambda s: DilationModel.from_formula("I(t > 0) ~ r", rows, s),
        "Frame with 50 clusters": lambda s: DilationModel(rows, s, cluster="village"),
        "Frame with half the negatives unverified": lambda s: DilationModel(unverified, s),
        "Case-control frame": lambda s: DilationModel(rows, s, case_control_prevalence=0.2),
    }.items():
        yield compare_with_bcs(
            task, lambda i, build_model=build_model: build_model((0.9, 0.9 + i / 1000)).fit()
        )
    plain, clustered = (DilationModel(rows, S, cluster=name) for name in (None, "village"))
    cost = measure_cost(lambda _: clustered.fit())
    yield report_time_ratio(
        "`fit()` alone, 50 clusters",
        cost,
        measure_seconds(lambda _: plain.fit()),
        "no clusters",
        10,
    )
