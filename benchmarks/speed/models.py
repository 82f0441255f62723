"""Paired tests, scores and audits: against the usual tools, and through each kind of frame."""

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import time_literal_bcs
from benchmarks.speed.rows import ROW_COUNT
from benchmarks.speed.timing import Measurement, measure_cost, measure_seconds, report_time_ratio
from dilstat import AuditModel, PairedModel, ROCModel

S = (0.97, 0.93)


def generate_scored_rows(n, seed=0):
    """Return two scores, their binary tests, a reference, and the truth for up to 1,000 rows."""
    rng = np.random.default_rng(seed)
    truth, noise = rng.random(n) < 0.3, rng.normal(size=(3, n))
    x, z = noise[0] + noise[1] + 2.2 * truth, noise[0] + noise[2] + 1.6 * truth
    r = rng.random(n) < np.where(truth, S[1], 1 - S[0])
    gold = np.where(rng.random(n) < min(0.3, 1000 / n), truth, np.nan)
    village = rng.integers(40 + n // 1000, size=n)
    return pd.DataFrame(
        {"x": x, "z": z, "a": x > 1, "b": z > 1, "r": r, "gold": gold, "village": village}
    )


def generate_classifier_rows(n, count, seed=0):
    """Return a reference and `count` classifiers whose errors are positively correlated."""
    rng = np.random.default_rng(seed)
    truth, difficulty = rng.random(n) < 0.4, rng.normal(size=n)
    rows = {
        f"judge{k}": truth ^ (difficulty + rng.normal(size=n) > threshold)
        for k, threshold in enumerate(np.linspace(1, 2, count))
    }
    return pd.DataFrame({**rows, "r": rng.random(n) < np.where(truth, S[1], 1 - S[0])})


def time_comparisons():
    """Scores and paired tests"""
    from sklearn.metrics import roc_auc_score

    for n, max_ratio in ((1000, None), (ROW_COUNT, 0.5)):
        rows = generate_scored_rows(n)
        cost = measure_cost(lambda _, rows=rows: ROCModel(rows, S, score="x").fit().conf_int())
        baseline = measure_seconds(lambda _, rows=rows: roc_auc_score(rows.r, rows.x))
        task = f"Bounds and an interval for the AUC of {n:,} scores"
        measurement = report_time_ratio(
            task, cost, baseline, "scikit-learn's `roc_auc_score`", max_ratio
        )
        yield measurement.with_headline() if max_ratio else measurement

    rows = generate_classifier_rows(100_000, 33)
    cost = measure_cost(lambda _: PairedModel(rows, S, t=list(rows)[:-1]).fit().differences())
    task = "All 528 pairs of 33 classifiers on 100,000 rows, in 7 measures"
    yield report_time_ratio(task, cost, time_literal_bcs(), "literal BCS", 10).with_headline()


def build_summary_calls(rows):
    def summarize_paired(**options):
        return PairedModel.from_formula("a + b ~ r", rows, S, **options).fit().summary()

    def summarize_roc(formula="x ~ r", **options):
        return ROCModel.from_formula(formula, rows, S, **options).fit().summary()

    def summarize_audit(**options):
        return AuditModel.from_formula("a ~ r", rows, truth="gold", **options).fit().summary()

    return {
        "two tests": summarize_paired,
        "two tests in clusters": lambda: summarize_paired(cluster="village"),
        "a score": summarize_roc,
        "a score in clusters": lambda: summarize_roc(cluster="village"),
        "two scores": lambda: summarize_roc("x + z ~ r"),
        "an audit": summarize_audit,
        "an audit in clusters": lambda: summarize_audit(cluster="village"),
    }


def time_frames():
    """From rows to a summary, by model and kind of frame"""
    import duckdb
    import polars as pl

    for n in (500, 2_000_000):
        rows = generate_scored_rows(n, seed=1)
        lazy = {"lazy polars": pl.from_pandas(rows).lazy(), "DuckDB": duckdb.from_df(rows)}
        for name, call in build_summary_calls(rows).items():
            task, cost = f"{n:,} rows, {name}", measure_cost(lambda _, call=call: str(call()))
            yield Measurement(task, cost)
            for engine, frame in lazy.items():
                engine_call = build_summary_calls(frame)[name]
                engine_cost = measure_cost(lambda _, call=engine_call: str(call()))
                yield report_time_ratio(f"{task}: {engine}", engine_cost, cost.seconds, "pandas")
