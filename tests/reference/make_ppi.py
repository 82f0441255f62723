"""Recompute ppi.json, the median width and the coverage of PPI++, with none of dilstat's code.

    pip install ppi-python==0.2.3; python tests/reference/make_ppi.py

Arrays by cell are in the order (tp, fp, fn, tn). With no reference, only fp and tn have rows.
"""

import json
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("ppi.json")
AUDIT_SIZES = (100, 300, 1000)
SAMPLE_COUNT = 1000
INDEX, REFERENCE = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
# Each population's rows and true cases by cell, and the measures that are a mean of the truth.
# Sources: Wei et al. (2022), one class of CIFAR-10N; the LLMJudge benchmark, with the judges
# RMITIR-GPT4o and Olz-gpt4o at grade >= 2; ProPublica (2016), COMPAS at decile_score >= 5.
POPULATIONS = {
    "CIFAR-10N, no reference": ((0, 4694, 0, 45306), (0, 3689, 0, 1311), ("prevalence",)),
    "LLMJudge, no reference": ((0, 1018, 0, 3405), (0, 601, 0, 584), ("prevalence",)),
    "COMPAS, no reference": ((0, 2751, 0, 3421), (0, 1733, 0, 1076), ("prevalence",)),
    "CIFAR-10N": ((3075, 1619, 1619, 43687), (2950, 739, 765, 546), ("prevalence", "accuracy")),
    "LLMJudge": ((823, 195, 68, 3337), (503, 98, 28, 556), ("prevalence", "accuracy")),
}


def get_population_shares(name):
    """Return P(y, cell), of shape (2, 4)."""
    rows, cases, _ = POPULATIONS[name]
    return np.array([np.subtract(rows, cases), cases]) / sum(rows)


def get_outcomes(measure):
    """Return the value whose mean is `measure`, by truth and cell: shape (2, 4)."""
    truth = np.array([[0], [1]])
    return 1.0 * (truth == (INDEX if measure == "accuracy" else np.ones(4)))


def draw_audits(name, audit_size, count=SAMPLE_COUNT):
    """Return the unaudited rows, (samples, 4), and the audited ones, (samples, 2, 4)."""
    rng, shares = np.random.default_rng(audit_size), get_population_shares(name)
    audited = rng.multinomial(audit_size, shares.ravel(), count).reshape(-1, 2, 4)
    row_count = sum(POPULATIONS[name][0]) - audit_size
    return rng.multinomial(row_count, shares.sum(0), count), audited


def summarize_ppi(name, audit_size, measure):
    """Return the median width and the coverage of PPI++'s 95% interval.

    Its prediction of the truth is the index test's result or, with a reference, the tests' mean.
    That of the index test's being right is its agreement with the reference.
    """
    from ppi_py import ppi_mean_ci

    predictions = INDEX + REFERENCE * 1.0 if measure == "prevalence" else 1.0 * (INDEX == REFERENCE)
    if measure == "prevalence" and POPULATIONS[name][0][0]:
        predictions /= 2
    outcomes, limits = get_outcomes(measure), []
    for unaudited, audited in zip(*draw_audits(name, audit_size), strict=True):
        labelled = (x.repeat(audited.ravel()) for x in (outcomes.ravel(), np.tile(predictions, 2)))
        limits.append(np.ravel(ppi_mean_ci(*labelled, predictions.repeat(unaudited), alpha=0.05)))
    lower, upper = np.transpose(limits)
    value = (get_population_shares(name) * outcomes).sum()
    coverage = np.mean((lower <= value) & (value <= upper))
    return {"width": round(float(np.median(upper - lower)), 6), "coverage": float(coverage)}


if __name__ == "__main__":
    rows = [
        {"population": name, "size": size, "measure": measure, **summarize_ppi(name, size, measure)}
        for name, (*_, measures) in POPULATIONS.items()
        for measure in measures
        for size in AUDIT_SIZES
    ]
    PATH.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
