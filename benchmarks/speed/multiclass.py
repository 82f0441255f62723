"""Classifiers with several classes: many rows, and many classes."""

import numpy as np

from benchmarks.speed.timing import Measurement, measure_cost, measure_seconds, report_time_ratio
from dilstat import MulticlassModel, Reference

MAX_SECONDS = 5


def generate_labels(row_count, class_count):
    """Return labels, and predictions of which a quarter are random."""
    rng = np.random.default_rng(0)
    labels, guesses = rng.integers(class_count, size=(2, row_count))
    return labels, np.where(rng.random(row_count) < 0.25, guesses, labels)


def compute_report(labels, predictions):
    result = MulticlassModel(t=predictions, r=labels, s=Reference(error_rate=0.05)).fit()
    return result.bounds(), result.conf_int(), result.by_class()


def time_multiclass():
    """Several classes: bounds and intervals, overall and by class"""
    from sklearn.metrics import classification_report

    columns = generate_labels(10_000_000, 10)
    cost = measure_cost(lambda _: compute_report(*columns))
    baseline = measure_seconds(lambda _: classification_report(*columns))
    task, name = "10,000,000 rows of 10 classes", "scikit-learn's `classification_report`"
    yield report_time_ratio(task, cost, baseline, name, 0.5).with_headline()

    for class_count in 1000, 2000:
        columns = generate_labels(50 * class_count, class_count)
        cost = measure_cost(lambda _, columns=columns: compute_report(*columns))
        cell_count = np.unique(columns, axis=1).shape[1]
        targets = ((f"under {MAX_SECONDS} s", cost.seconds < MAX_SECONDS),) * (class_count == 1000)
        task = f"{class_count:,} classes on {50 * class_count:,} rows"
        yield Measurement(
            task, cost, f"{1000 * cost.megabytes / cell_count:.1f} kB a cell", targets
        )
