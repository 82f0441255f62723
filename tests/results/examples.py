"""One example of every kind of result and collection, on the bundled data.

python -m tests.results.examples  stores them under a new format's version, as frozen examples.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dilstat import (
    AuditModel,
    DilationModel,
    MulticlassModel,
    OddsRatio,
    PairedModel,
    Reference,
    ROCModel,
    datasets,
)
from dilstat.results.storage.codec import VERSION, to_json

SAVED_DIRECTORY = Path(__file__).with_name("saved")
S = {"sensitivity": 0.9, "specificity": 0.98}
RANGES = {"sensitivity": (0.9, 0.95), "specificity": (0.97, 1)}


def simulate_rows(row_count=600):
    """Return rows with two scores, their tests, a design, blanks and some true labels."""
    rng = np.random.default_rng(22)
    truth, noise = rng.random(row_count) < 0.4, rng.normal(size=(3, row_count))
    rows = pd.DataFrame(
        {
            "x": (noise[0] + noise[1] + 3 * truth).round(),
            "z": (noise[0] + noise[2] + 1.5 * truth).round(),
            "r": 1.0 * (rng.random(row_count) < np.where(truth, 0.9, 0.02)),
            "gold": np.where(rng.random(row_count) < 0.3, truth, np.nan),
            "w": rng.uniform(1, 3, row_count).round(1),
            "village": rng.integers(30, size=row_count),
            "day": pd.to_datetime("2020-03-01") + pd.to_timedelta(np.arange(row_count) % 2, "D"),
        }
    )
    unverified = (rows.x < 2) & (rng.random(row_count) < 0.4)
    return rows.assign(a=rows.x >= 2, b=rows.z >= 1, c=rows.x >= 0, partial=rows.r.mask(unverified))


def fit_formula(model, formula, s=S, **options):
    return model.from_formula(formula, simulate_rows(), s, **options).fit()


def fit_studies(**options):
    tables = datasets.Harrison2015.load_pandas().tables
    return DilationModel.from_studies(tables, (0.95, 0.95), **options).fit()


SINGLE_RESULTS = {
    "table": lambda: fit_formula(DilationModel, "a ~ r"),
    "validation": lambda: fit_formula(
        DilationModel, "a ~ r", Reference.from_validation(tp=92, fp=6, fn=8, tn=194)
    ),
    "design": lambda: fit_formula(DilationModel, "a ~ partial", weights="w", cluster="village"),
    "case_control": lambda: fit_formula(
        DilationModel, "a ~ r", RANGES, case_control_prevalence=0.1, dependence="wrongly_agree_y1"
    ),
    "odds_ratio": lambda: fit_formula(DilationModel, "b ~ r", dependence=OddsRatio(1, 10)),
    "error_rate": lambda: fit_formula(DilationModel, "b ~ r", {"error_rate": 0.04}),
    "audit": lambda: fit_formula(AuditModel, "a ~ r", truth="gold", cluster="village"),
    "audited_pair": lambda: fit_formula(PairedModel, "a + b ~ r", None, truth="gold"),
    "pooled": lambda: fit_studies().pool(),
    "mixed_references": lambda: (
        DilationModel.from_studies(
            datasets.Harrison2015.load_pandas().tables, [(0.95, 0.95)] * 8 + [(0.98, 0.9)] * 5
        )
        .fit()
        .pool()
    ),
    "paired": lambda: fit_formula(PairedModel, "a + b ~ r", weights="w"),
    "difference": lambda: fit_formula(PairedModel, "a + b + c ~ r").difference("c", "a"),
    "multiclass": lambda: fit_formula(
        MulticlassModel, "I(x // 3) ~ I(z // 3)", {"error_rate": 0.05}, weights="w"
    ),
    "roc": lambda: fit_formula(ROCModel, "x ~ r"),
    "group_difference": lambda: fit_formula(
        DilationModel, "a ~ partial | day", cluster="village"
    ).difference(),
    "auc_difference": lambda: fit_formula(ROCModel, "x + z ~ r").difference(),
}
OTHER_RESULTS = {  # with several subjects, or whose breakdown is refused or needs an argument
    "differential": lambda: fit_formula(DilationModel, "a ~ r", {True: S, False: RANGES}, s_by="b"),
    "no_reference": lambda: fit_formula(AuditModel, "a ~ 1", None, truth="gold"),
    "multiclass_difference": lambda: fit_formula(
        MulticlassModel, "I(1 * a + b) + I(1 * a + c) ~ I(r + b)", {"error_rate": 0.02}
    ).difference(),
    "meta_regression": lambda: fit_studies().pool(covariates="version"),
    "ranks": lambda: fit_formula(PairedModel, "a + b + c ~ r"),
    "scores": lambda: fit_formula(ROCModel, "x + z ~ r", cluster="village"),
    "tables": lambda: fit_formula(DilationModel, "a + b ~ r | day"),
    "selection": lambda: fit_studies(by="version").select(version="26 or 32 items"),
    "thresholds": lambda: DilationModel.from_scores(
        "x", "r", S, data=simulate_rows(), thresholds=[0, 1, 2, 3]
    ).fit(),
    "audit_groups": lambda: fit_formula(AuditModel, "a ~ r | day", None, truth="gold"),
    "paired_groups": lambda: fit_formula(PairedModel, "a + b ~ r | day"),
    "differential_groups": lambda: fit_formula(
        DilationModel, "a ~ r | day", {True: S, False: RANGES}, s_by="b"
    ),
    "roc_groups": lambda: fit_formula(ROCModel, "x ~ r | day"),
    "subgroups": lambda: fit_studies(by="version").pool(),
    "sweep": lambda: fit_formula(DilationModel, "a ~ r").sweep(sensitivity=[0.8, 0.9]),
}
EXAMPLES = SINGLE_RESULTS | OTHER_RESULTS


@cache
def get_example(name):
    return EXAMPLES[name]()


def save_examples(directory):
    """Write each example, and beside it the values that it must give in every later version."""
    directory.mkdir(parents=True)
    for name in EXAMPLES:
        get_example(name).save(directory / f"{name}.json")
    expected = {name: get_example(name).to_dict() for name in EXAMPLES}
    tables = {name: {key: x[key] for key in ("rows", "estimates")} for name, x in expected.items()}
    directory.with_suffix(".json").write_text(to_json(tables), encoding="utf-8")


if __name__ == "__main__":
    save_examples(SAVED_DIRECTORY / f"format-{VERSION}")
