"""Benchmarks of the audit model, from counts and from many rows."""

import numpy as np

from benchmarks.speed.baselines import S
from benchmarks.speed.rows import ROW_COUNT, generate_labelled_rows
from benchmarks.speed.timing import (
    Measurement,
    measure_cost,
    measure_seconds,
    report_speedup,
    report_time_ratio,
)
from dilstat import AuditModel, DilationModel
from tests.reference.audit import compute_profile_limit, list_counts

AUDITED, CASES = (20, 15, 15, 250), (19, 7, 7, 3)


def build_model(k, s=None):
    return AuditModel.from_counts(
        tp=3075 + k, fp=1619, fn=1619, tn=43687, audited=AUDITED, cases=CASES, s=s
    )


def search_reference_limit(k):
    counts = list_counts((3075 + k, 1619, 1619, 43687), AUDITED, CASES)
    return compute_profile_limit("youden", 1, counts, ((0, 1), (0, 1)), 3.84)


def time_audits():
    """Audits"""
    yield Measurement(
        "Estimates and the test", measure_cost(lambda k: build_model(k).fit().bounds())
    )
    limit_seconds = measure_seconds(search_reference_limit)
    cost = measure_cost(lambda k: build_model(k).fit().conf_int(measures="all"))
    yield report_speedup(
        "With the intervals of 14 measures",
        cost,
        28 * limit_seconds,
        "a literal SLSQP search for each",
    )
    ranges = (0.95, 0.99), (0.7, 0.9)
    yield Measurement(
        "A summary", measure_cost(lambda k: str(build_model(k).fit().summary()))
    ).with_headline("An audit's `fit().summary()`")
    yield Measurement(
        "A summary, with ranges for s",
        measure_cost(lambda k: build_model(k, ranges).fit().summary()),
    )
    yield Measurement("A plan for 1,000 rows", measure_cost(lambda k: build_model(k).plan(1000)))

    rows, rng = generate_labelled_rows(ROW_COUNT), np.random.default_rng(2)
    truth = rows["r"] ^ (rng.random(ROW_COUNT) < 0.1)
    rows = rows.assign(
        y=truth.where(rng.random(ROW_COUNT) < 0.001), v=rng.integers(1000, size=ROW_COUNT)
    )
    for name, options in (("", {}), (" in 1,000 clusters", {"cluster": "v"})):
        dilation_seconds = measure_seconds(lambda _, o=options: DilationModel(rows, S, **o).fit())
        cost = measure_cost(lambda _, o=options: AuditModel(rows, truth="y", **o).fit())
        yield report_time_ratio(
            f"Ten million rows{name}", cost, dilation_seconds, "`DilationModel`"
        )
