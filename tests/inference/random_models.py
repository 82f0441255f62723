"""Seeded random DilationModels: small, sparse or huge tables, under every kind of assumption."""

import numpy as np
import pandas as pd

from dilstat import DilationModel, Reference

REFERENCES = {
    "perfect": (1, 1),
    "specific": (1, 0.9),
    "point": (0.95, 0.9),
    "ranges": ((0.9, 1), (0.85, 0.95)),
    "segment": Reference.segment((0.9, 0.95), (0.97, 0.85)),
    "disk": Reference.disk((0.93, 0.9), 0.03),
    "validation": Reference.from_validation(tp=45, fn=5, tn=76, fp=4),
}
DEPENDENCES = ("wrongly_agree_y1", "wrongly_agree_y0", "wrongly_agree_both", "independent")
DESIGNS = ("random", "case-control", "prevalence range", "unverified", "weights", "clusters")


def draw_model(seed):
    """Return a model, and a description of its arguments."""
    rng = np.random.default_rng(seed)
    design, kind = rng.choice(DESIGNS), rng.choice(list(REFERENCES))
    has_rows = design in ("weights", "clusters")
    row_count = rng.choice([6, 15, 60, 400] + ([] if has_rows else [10**4, 10**8, 10**15]))
    shares = rng.dirichlet(np.array([2, 1, 1, 2]) * rng.choice([0.3, 2]))
    counts = rng.multinomial(row_count, shares)
    options = {"dependence": DEPENDENCES[rng.integers(4)]} if rng.random() < 0.4 else {}
    if design in ("case-control", "prevalence range"):
        prevalence = float(rng.choice([0.001, 0.1, 0.5]))
        options["case_control_prevalence"] = (
            prevalence if design == "case-control" else (prevalence, prevalence + 0.2)
        )
    elif design == "unverified":
        positives, negatives = (
            (rng.random(2) * [0.3, 3] * min(row_count, 10**14)).astype(int).tolist()
        )
        options |= {"unverified_positive": positives, "unverified_negative": negatives}
    description = f"{design} {kind} {counts.tolist()} {options}"
    if not has_rows:
        cells = dict(zip(("tp", "fp", "fn", "tn"), counts.tolist(), strict=True))
        return DilationModel.from_counts(**cells, s=REFERENCES[kind], **options), description
    rows = pd.DataFrame({"t": [1, 1, 0, 0], "r": [1, 0, 1, 0]}).iloc[np.arange(4).repeat(counts)]
    if design == "weights":
        options["weights"] = rng.lognormal(0, 1, row_count)
    else:
        order = (np.arange(row_count) / row_count + rng.random(row_count)).argsort().argsort()
        options["cluster"] = order * rng.choice([8, 30]) // row_count
    return DilationModel(rows, REFERENCES[kind], **options), description
