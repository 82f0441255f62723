"""Record the outputs of many varied fits, or compare them with a record.

    python -m benchmarks.record FILE

The first run writes the file, and later runs list the outputs that changed. Run it before and
after a change that should preserve every number.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from dilstat import (
    AuditModel,
    DilationModel,
    DilstatWarning,
    PairedModel,
    Reference,
    ROCModel,
    compare,
    simulation,
)

TOLERANCE = 1e-9
METHODS = ["auto", "auto", "bcs", "exact", "rsw", "goodman"]
RESTRICTIONS = [None] * 6 + ["independent", *(f"wrongly_agree_{y}" for y in ("y0", "y1", "both"))]
DESIGNS = [
    {},
    {"weights": "w"},
    {"cluster": "village"},
    {"strata": "zone", "verified_by": "site"},
    {"weights": "w", "cluster": "village", "strata": "zone"},
]


def draw_reference(rng):
    """Return a random reference accuracy: a point, or with probability 0.25 a region."""
    s0, s1 = rng.choice([0.8, 0.9, 0.95, 0.99, 1], 2)
    shapes = [
        ((s0 - 0.05, s0), (s1 - 0.1, s1)),
        Reference.disk((s0, s1), 0.03),
        Reference.segment((s0 - 0.04, s1), (s0, s1 - 0.05)),
        Reference.polygon([(s0 - 0.04, s1), (s0, s1), (s0, s1 - 0.05)]),
        Reference.from_validation(tp=int(300 * s1), fn=300 - int(300 * s1), tn=495, fp=5),
    ]
    return shapes[rng.integers(5)] if rng.random() < 0.25 else (s0, s1)


def generate_rows(rng, n):
    cells = rng.choice(4, n, p=rng.dirichlet([3, 1.5, 1.5, 3]))
    frame = pd.DataFrame({"t": cells < 2, "r": cells % 2 == 0, "w": rng.lognormal(size=n)})
    frame["village"], frame["score"] = rng.integers(40, size=n), frame.t + rng.normal(size=n)
    return frame.assign(zone=frame.village % 3, site=rng.integers(2, size=n))


def record_single_fit(seed):
    """Return the outputs of one fit with a random table or design, reference and method."""
    rng = np.random.default_rng(seed)
    s, method, dependence = draw_reference(rng), rng.choice(METHODS), rng.choice(RESTRICTIONS)
    if seed % 5 or method == "goodman":
        n = rng.choice([15, 40, 150, 1000, 10**6])
        table = rng.multinomial(n, rng.dirichlet([2, 1, 1, 2])) + np.array([1, 0, 0, 1])
        model = DilationModel(table.reshape(2, 2), s, layout="textbook", dependence=dependence)
    else:
        design = {"weights": "w", "cluster": "village", "strata": "zone"}
        design = {name: design[name] for name in rng.choice(list(design), 2)}
        model = DilationModel(generate_rows(rng, 600), s, dependence=dependence, **design)
    options = {"rng": seed if seed % 3 == 0 else None, "joint": method == "bcs" and seed % 2 == 0}
    result = model.fit(method, rng.choice([0.05, 0.05, 0.01, 0.1]), **options)
    outputs = {
        "row": result.to_frame(),
        "bounds": result.bounds(),
        "intervals": result.conf_int(),
        "breakdown": result.breakdown(),
        "identified set": result.identified_set.to_frame()[::7],
        "set": result.conf_set(method="rsw" if seed % 8 == 0 else "auto").to_frame()[::7],
        "post-test": result.post_test([0.1, 0.5]).to_frame(),
        "minimum": [result.test_minimum(sensitivity=0.4).pvalue],
        "summary": [str(result.summary())],
    }
    if seed % 10 == 1:
        region = result.dilator_set().conf_set(method=["auto", "rsw", "bcs"][seed % 3])
        outputs["dilators"] = region.to_frame()
        outputs["sweep"] = result.sweep(sensitivity=[0.9, 0.95]).to_frame()
    return outputs


def record_collections(seed):
    """Return the outputs of grouped fits, threshold fits and simulations."""
    rng = np.random.default_rng(seed)
    frame, s = generate_rows(rng, 800), draw_reference(rng)
    options = [{}, {"cluster": "village"}, {"weights": "w", "strata": "zone"}][seed % 3]
    groups = DilationModel.from_formula("t + I(score > 1) ~ r | site", frame, s, **options).fit()
    threshold_model = DilationModel.from_scores(
        "score", "r", s, data=frame, thresholds=[0, 1], **options
    )
    designs, simulation_options = simulation.paper_designs(), {"replications": 20, "rng": seed}
    return {
        "groups": groups.to_frame(),
        "group intervals": groups.conf_int(),
        "comparison": [str(compare(groups))],
        "thresholds": threshold_model.fit().to_frame(),
        "rates": simulation.rejection_rates(designs, 60, method=METHODS, **simulation_options),
        "coverage": simulation.coverage(designs["Design 4"], 50, **simulation_options),
    }


def record_models(seed):
    """Return each model's outputs; seeds cycle through the designs and missingness patterns."""
    rng = np.random.default_rng(seed)
    options, missingness = DESIGNS[seed % len(DESIGNS)], seed // len(DESIGNS)
    truth, noise = rng.random(900) < 0.35, rng.normal(size=(3, 900))
    frame = generate_rows(rng, 900).assign(
        x=noise[0] + noise[1] + 2.2 * truth,
        z=noise[0] + noise[2] + 1.6 * truth,
        r=1.0 * (rng.random(900) < np.where(truth, 0.93, 0.03)),
        gold=np.where(rng.random(900) < 0.3, truth, np.nan),
    )
    if missingness % 2:
        frame.loc[(frame.x < 1) & (rng.random(900) < 0.5), "r"] = np.nan
    if missingness % 4 > 1:
        frame.loc[frame.r.notna() & (rng.random(900) < 0.1), ["x", "z"]] = np.nan
    for test, score in (("a", frame.x), ("b", frame.z)):
        frame[test] = (1.0 * (score >= 1)).where(score.notna())
    s = (0.97, 0.93) if seed % 3 else ((0.95, 0.99), (0.9, 0.95))
    paired = PairedModel.from_formula("a + b ~ r", frame, s, **options).fit()
    results = {
        "design": DilationModel.from_formula("a ~ r", frame, s, **options).fit(),
        "paired": paired,
        "difference": paired.difference("a", "b"),
        "ROC": ROCModel.from_formula("x + z ~ r", frame, s, **options).fit(),
        "audit": AuditModel.from_formula("a ~ r", frame, truth="gold", **options).fit(),
    }
    return {name: values for item in results.items() for name, values in get_outputs(*item)}


def record_pooling(seed):
    """Return the outputs of a random-effects pool of 12 studies."""
    rng = np.random.default_rng(seed)
    tables = rng.multinomial(200, rng.dirichlet([30, 8, 8, 50], 12))
    studies = pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"])
    pooled = DilationModel.from_studies(studies, (0.97, 0.93)).fit(progress=False).pool()
    return dict(get_outputs("pooled", pooled))


def get_outputs(name, result):
    yield f"{name} bounds", result.bounds()
    yield f"{name} intervals", result.conf_int()
    yield f"{name} summary", [str(result.summary())]


def iter_outputs():
    """Yield (name, flat list of values) for every recorded output."""
    recorders = (
        (record_single_fit, 400),
        (record_collections, 9),
        (record_models, 20),
        (record_pooling, 4),
    )
    for record, count in recorders:
        for seed in range(count):
            for name, values in record(seed).items():
                yield f"{name}, {seed}", np.ravel(pd.DataFrame(values).astype(object)).tolist()


def compute_distance(old, new):
    """Return |old - new| / max(1, |old|) for floats; otherwise 0 if equal, and else infinity."""
    if old == new or (old != old and new != new):
        return 0.0
    if isinstance(old, float) and isinstance(new, float):
        return np.nan_to_num(abs(old - new) / max(1, abs(old)), nan=np.inf)
    return np.inf


def main(path):
    """Write the record to `path` if it is absent. Return whether any output differs from it."""
    warnings.simplefilter("ignore", DilstatWarning)
    outputs = json.loads(json.dumps(dict(iter_outputs())))
    if not path.exists():
        path.write_text(json.dumps(outputs))
        return False
    distances = {
        name: max(map(compute_distance, old, outputs[name], strict=True), default=0)
        if len(old) == len(outputs[name])
        else np.inf
        for name, old in json.loads(path.read_text()).items()
    }
    changed = {name: distance for name, distance in distances.items() if distance > TOLERANCE}
    for name, distance in changed.items():
        print(f"{name}: {distance:.2g}")
    largest = max(distances.values())
    print(f"{len(changed)} of {len(distances)} outputs moved; the most by {largest:.2g}.")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
