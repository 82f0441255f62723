"""Audits against PPI++, and the coverage of paired tests and scores with truth=."""

import json
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks.validity.rates import (
    collect_samples,
    compute_interval_coverage,
    get_bounds,
    get_limits,
)
from benchmarks.validity.study import scale_count
from dilstat import PairedModel, ROCModel
from dilstat.identification.measures import MEASURE_INDEX
from dilstat.inference.audit.fit import build_audit_targets
from dilstat.inference.audit.maximum import build_assumptions
from dilstat.inference.profile.intervals import compute_intervals
from dilstat.tables.audit import AuditSample
from tests.reference import make_ppi

S = {"specificity": 0.95, "sensitivity": 0.88}
POPULATION_SIZE = 1_000_000


def compute_audit_limits(population, size, measure, count):
    """Return the limits of `count` random audits of `size` rows, in shape (count, 2)."""
    unaudited, audited = make_ppi.draw_audits(population, size, count)
    counts = np.stack([unaudited + audited.sum(1), audited.sum(1), audited[:, 1]], axis=1)
    tables = [AuditSample(*each).estimate for each in np.pad(1.0 * counts, [(0, 0)] * 2 + [(0, 4)])]
    targets = build_audit_targets((MEASURE_INDEX[measure],))
    return compute_intervals(tables, [build_assumptions(None)] * len(tables), targets, 0.05)[:, 0]


def tabulate_ppi_widths(scale):
    """Return the widths and coverage against PPI++'s frozen ones, over seven real populations."""
    frame = pd.DataFrame(json.loads(make_ppi.PATH.read_text()))
    sample_count = scale_count(make_ppi.SAMPLE_COUNT, scale)
    for index, row in frame.iterrows():
        population, measure = row["population"], row["measure"]
        lower, upper = compute_audit_limits(population, row["size"], measure, sample_count).T
        value = (make_ppi.get_population_shares(population) * make_ppi.get_outcomes(measure)).sum()
        frame.loc[index, "audit"] = np.mean((lower <= value) & (value <= upper))
        frame.loc[index, "ratio"] = np.median(upper - lower) / row["width"]
    rows = {
        f"{size:,}": {
            "Width ratio": f"{group['ratio'].min():.2f}–{group['ratio'].max():.2f}",
            "Worst coverage, audit": f"{100 * group['audit'].min():.1f}",
            "Worst coverage, PPI++": f"{100 * group['coverage'].min():.1f}",
        }
        for size, group in frame.groupby("size")
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("True labels")


def draw_rows(rng, row_count, cluster_size=1):
    """Return rows whose scores x, z and w have correlated errors, which the reference r shares.

    a, b and c are their tests, and `grade` is x on four levels. b and c are equally accurate.
    """
    cluster = np.arange(row_count) // cluster_size
    effects = rng.normal(size=(2, cluster[-1] + 1))[:, cluster] / 2
    noise = rng.normal(size=(5, row_count))
    y = effects[0] + noise[4] > 0.7
    shared = (noise[0] + effects[1]) / 1.25**0.5
    x, z, w = np.array([[1.9], [1.4], [1.4]]) * y + 0.6 * shared + 0.8 * noise[1:4]
    difficulty = rankdata(np.where(y, -shared, shared)) / row_count
    is_wrong = rng.random(row_count) < np.where(y, 0.12, 0.05) * 2 * difficulty
    scores = {"x": x, "z": z, "w": w, "grade": np.digitize(x, [0, 1, 2])}
    tests = {"a": x > 1, "b": z > 0.9, "c": w > 0.9}
    return pd.DataFrame({**scores, **tests, "r": y ^ is_wrong, "y": y, "cluster": cluster})


class AuditedDesign(NamedTuple):
    model: type
    formula: str
    rate: str  # each row's probability of being audited, as a pandas expression
    s: dict | None = None
    cluster_size: int = 1
    row_count: int = 3000


DESIGNS = {
    "Pair, 100 at random": AuditedDesign(PairedModel, "a + b ~ 1", "0 * x + 1 / 30"),
    "Pair, discordant only": AuditedDesign(PairedModel, "a + b ~ 1", "0.25 * (a != b)"),
    "Pair, discordant only, s": AuditedDesign(PairedModel, "a + b ~ r", "0.25 * (a != b)", S),
    "Three, chosen by the third": AuditedDesign(PairedModel, "a + b + c ~ 1", "0.03 + 0.2 * c"),
    "AUC, rate rises with the score": AuditedDesign(ROCModel, "x ~ 1", "0.3 / (1 + exp(1.5 - x))"),
    "AUC difference, by r": AuditedDesign(ROCModel, "x + z ~ r", "0.05 + 0.2 * r"),
    "AUC, 30 clusters": AuditedDesign(ROCModel, "x ~ r", "0 * x + 0.1", None, 100),
    "AUC of four levels, s": AuditedDesign(ROCModel, "grade ~ r", "0 * x + 0.05", S),
}


def fit_design(design, rows, rng, **options):
    """Return the audited result: the first test less the second, or one score's AUC."""
    gold = rows["y"].where(rng.random(len(rows)) < rows.eval(design.rate)).astype(float)
    model = design.model.from_formula(design.formula, rows, design.s, truth=gold, **options)
    result = model.fit()
    return result.difference(*result.names[:2]) if len(result.names) > 1 else result


@cache
def draw_population():
    return draw_rows(np.random.default_rng(23), POPULATION_SIZE)


def simulate_audits(design, sample_count, rng):
    # The true bounds are those of the population, with every row audited that could be.
    census = design._replace(rate=f"1.0 * (({design.rate}) > 0)")
    truth = fit_design(census, draw_population(), rng)
    options = {"cluster": "cluster"} if design.cluster_size > 1 else {}

    def fit_sample():
        rows = draw_rows(rng, design.row_count, design.cluster_size)
        return get_limits(fit_design(design, rows, rng, **options))

    limits, bounds = collect_samples(fit_sample, sample_count), truth.bounds()
    if design.model is ROCModel:
        return compute_interval_coverage(limits, get_bounds(truth), [""], "AUCs")
    return compute_interval_coverage(limits, get_bounds(truth), bounds.index, "Paired tests")


def list_joint_audit_designs():
    return {name: partial(simulate_audits, design) for name, design in DESIGNS.items()}
