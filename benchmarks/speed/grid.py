"""Every model against every kind of reference, design, size, frame and output."""

import io
import itertools
import math
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

from benchmarks.speed.from_r import ROOT, iter_r_grid
from benchmarks.speed.timing import Cost, Measurement, time_call
from dilstat import AuditModel, DilationModel, MulticlassModel, PairedModel, Reference, ROCModel

RECORD_PATH = ROOT / "build" / "grid.csv"  # every call, with the message of any refusal
MAX_SECONDS = 1
SLOWEST_COUNT = 10
ROW_COUNTS = (400, 20_000)
LAZY_ROW_COUNT = 200_000
STUDY_COUNTS = (8, 60)
POINT = Reference(sensitivity=0.92, specificity=0.97)
REFERENCES = {
    "one s": POINT,
    "ranges": Reference(sensitivity=(0.88, 0.96), specificity=(0.95, 0.99)),
    "validation": Reference.from_validation(tp=138, fp=9, fn=12, tn=291),
    "disk": Reference.disk((0.97, 0.92), 0.02),
    "error rate": Reference(error_rate=0.06),
}
# The reference's column and the constructor's options.
DESIGNS = {
    "simple": ("r", {}),
    "survey": ("r", {"weights": "w", "cluster": "village", "strata": "zone"}),
    "unverified rows": ("r_partial", {}),
    "case-control": ("r", {"case_control_prevalence": 0.2}),
}


@cache
def generate_rows(row_count):
    """Return five scores with their tests, a reference, some true labels and a design."""
    rng = np.random.default_rng([5, row_count])
    truth, shared_noise = rng.random(row_count) < 0.35, rng.normal(size=row_count)
    rows = pd.DataFrame({"r": rng.random(row_count) < np.where(truth, 0.92, 0.03)})
    for index in range(5):
        score = 0.6 * shared_noise + 0.8 * rng.normal(size=row_count) + (2 - index / 4) * truth
        rows[f"x{index}"], rows[f"t{index}"] = score.round(3), score > 0.8
    true_class = rng.integers(5, size=row_count)
    for name, error_rate in {"predicted": 0.25, "class_r": 0.04}.items():
        is_wrong = rng.random(row_count) < error_rate
        rows[name] = np.where(is_wrong, rng.integers(5, size=row_count), true_class)
    is_verified = rows.t0 | (rng.random(row_count) < 0.5)
    village = rng.integers(40, size=row_count)
    return rows.assign(
        r_partial=np.where(is_verified, rows.r, np.nan),
        class_r_partial=rows.class_r.where(is_verified),
        gold=np.where(rng.random(row_count) < min(0.4, 500 / row_count), truth, np.nan),
        w=rng.lognormal(sigma=0.4, size=row_count),
        village=village,
        zone=village % 4,
        site=rng.integers(5, size=row_count),
        sex=rng.integers(2, size=row_count),
    )


@cache
def generate_studies(study_count):
    """Return the counts of studies that differ in size, prevalence and accuracy."""
    rng = np.random.default_rng([6, study_count])
    tables = []
    for _ in range(study_count):
        prevalence, sensitivity, specificity = rng.beta([6, 24, 34], [10, 6, 6])
        cases = np.outer([sensitivity, 1 - sensitivity], [0.92, 0.08])
        non_cases = np.outer([1 - specificity, specificity], [0.03, 0.97])
        shares = prevalence * cases + (1 - prevalence) * non_cases
        tables.append(rng.multinomial(int(40 + rng.lognormal(5, 0.8)), shares.ravel()))
    return pd.DataFrame(tables, columns=["tp", "fp", "fn", "tn"])


def fit_formula(model, formula, rows, s, reference, **options):
    return model.from_formula(formula.format(r=reference), rows, s, **options).fit()


def fit_thresholds(rows, s, reference, **options):
    thresholds = np.linspace(-0.5, 2.5, 10)
    return DilationModel.from_scores(
        "x0", reference, s, data=rows, thresholds=thresholds, **options
    ).fit()


def fit_group_difference(rows, s, reference, **options):
    return fit_formula(DilationModel, "t0 ~ {r} | sex", rows, s, reference, **options).difference()


def fit_differential(rows, s, reference, **options):
    s_by_sex = {0: s, 1: POINT}
    return fit_formula(DilationModel, "t0 ~ {r}", rows, s_by_sex, reference, s_by="sex", **options)


def fit_pool(studies, s):
    return DilationModel.from_studies(studies, s).fit().pool()


MODELS = {
    "one test": partial(fit_formula, DilationModel, "t0 ~ {r}"),
    "5 groups": partial(fit_formula, DilationModel, "t0 ~ {r} | site"),
    "10 thresholds": fit_thresholds,
    "group difference": fit_group_difference,
    "s_by": fit_differential,
    "2 paired tests": partial(fit_formula, PairedModel, "t0 + t1 ~ {r}"),
    "5 paired tests": partial(fit_formula, PairedModel, "t0 + t1 + t2 + t3 + t4 ~ {r}"),
    "1 score": partial(fit_formula, ROCModel, "x0 ~ {r}"),
    "2 scores": partial(fit_formula, ROCModel, "x0 + x1 ~ {r}"),
    "audit": partial(fit_formula, AuditModel, "t0 ~ {r}", truth="gold"),
    "5 classes": partial(fit_formula, MulticlassModel, "predicted ~ class_{r}"),
}


def render_plot(result):
    try:
        result.plot()
        plt.gcf().savefig(io.BytesIO(), format="png")
    finally:
        plt.close("all")


def save_result(result):
    with tempfile.TemporaryDirectory() as directory:
        result.save(Path(directory) / "result.json")


def run_sweep(result, reference_name):
    if reference_name == "error rate":
        return result.sweep(error_rate=[0.02, 0.04, 0.06]).to_frame()
    return result.sweep(sensitivity=[0.85, 0.9, 0.95], specificity=0.97).to_frame()


def list_outputs(result, reference_name):
    """Return the calls that `result` offers, by name."""
    outputs = {
        "summary": lambda result: str(result.summary()),
        "conf_int": lambda result: result.conf_int(),
        "conf_set": lambda result: result.conf_set().to_frame(),
        "breakdown": lambda result: result.breakdown(),
        "sweep": partial(run_sweep, reference_name=reference_name),
        "plot": render_plot,
        "save": save_result,
    }
    return {name: call for name, call in outputs.items() if hasattr(result, name)}


def iter_fits():
    """Yield (model, reference, design, size, fit), where `fit()` gives a new result.

    The sizes alternate, so that each reference and each design meets both in every model.
    """
    for model, fit_model in MODELS.items():
        for (i, reference), (j, design) in itertools.product(
            enumerate(REFERENCES), enumerate(DESIGNS)
        ):
            row_count, (column, options) = ROW_COUNTS[(i + j) % 2], DESIGNS[design]
            fit = partial(
                fit_model, generate_rows(row_count), REFERENCES[reference], column, **options
            )
            yield model, reference, design, f"{row_count:,} rows", fit
    for (reference, s), study_count in itertools.product(REFERENCES.items(), STUDY_COUNTS):
        fit = partial(fit_pool, generate_studies(study_count), s)
        yield "pool", reference, "simple", f"{study_count} studies", fit


def iter_lazy_fits():
    """Yield as `iter_fits` does, for lazy frames. Only the counting differs, so s is fixed."""
    import polars as pl

    for row_count in (ROW_COUNTS[0], LAZY_ROW_COUNT):
        rows = pl.from_pandas(generate_rows(row_count)).lazy()
        for model, (design, (column, options)) in itertools.product(MODELS, DESIGNS.items()):
            fit = partial(MODELS[model], rows, POINT, column, **options)
            yield model, "one s", design, f"{row_count:,} rows", fit


def time_outputs(fit, reference_name, fit_only=False):
    """Yield (output, seconds, refusal). Each output is timed on a result with nothing cached."""

    def time_or_refuse(name, call, *arguments):
        try:
            return name, time_call(call, *arguments), None
        except ValueError as error:
            return name, math.nan, str(error)

    results = []
    yield time_or_refuse("fit", lambda: results.append(fit()))
    if results and not fit_only:
        for name, call in list_outputs(results[0], reference_name).items():
            yield time_or_refuse(name, call, fit())


def iter_grid(model_names=None):
    """Yield a record for each call through pandas or lazy polars, for `model_names` or all."""
    for warm_up in (lambda result: str(result.summary()), render_plot):  # the lazy imports
        warm_up(fit_pool(generate_studies(5), POINT))
    for interface, fits in {"pandas": iter_fits(), "lazy polars": iter_lazy_fits()}.items():
        for model, reference, design, size, fit in fits:
            if model_names and model not in model_names:
                continue
            case = {"model": model, "reference": reference, "design": design, "size": size}
            for output, seconds, refusal in time_outputs(fit, reference, interface != "pandas"):
                timing = {"output": output, "seconds": seconds, "refusal": refusal}
                yield {"interface": interface, **case, **timing}


def time_grid():
    """The slowest calls of the grid of models, references, designs, sizes and outputs"""
    calls = pd.DataFrame([*iter_grid(), *({"interface": "R", **row} for row in iter_r_grid())])
    calls = calls.astype({"seconds": float})
    RECORD_PATH.parent.mkdir(exist_ok=True)
    calls.to_csv(RECORD_PATH, index=False)
    calls = calls.dropna(subset="seconds")
    for interface, seconds in calls.groupby("interface", sort=False).seconds:
        slow_count = (seconds > MAX_SECONDS).sum()
        yield Measurement(
            f"The median of the grid's {len(seconds):,} calls through {interface}",
            Cost(seconds.median(), math.nan),
            f"{slow_count} take over {MAX_SECONDS} s",
            ((f"all within {MAX_SECONDS} s", not slow_count),),
        ).with_headline()
    for call in calls.nlargest(SLOWEST_COUNT, "seconds").to_dict("records"):
        task = "`{output}` of {model}: {reference}, {design}, {size}, {interface}".format(**call)
        yield Measurement(task, Cost(call["seconds"], math.nan))
