"""Pooling a review, against lme4's glmer on the same model."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd

from benchmarks.speed.timing import measure_cost, report_speedup
from benchmarks.validity.pooling import AUDIT
from dilstat import DilationModel

GLMER = """
suppressMessages(library(lme4))
studies <- read.csv(file("stdin"))
long <- with(studies, data.frame(
  study = seq_along(tp), part = rep(c("q", "a", "b"), each = length(tp)),
  yes = c(tp + fn, tp, tn), no = c(fp + tn, fn, fp)
))
fit <- function() glmer(cbind(yes, no) ~ 0 + part + (0 + part | study), long, binomial)
cat(min(replicate(3, sum(system.time(fit())[1:2]))))
"""


def time_pooling():
    """Pooling studies"""
    probe = ["Rscript", "-e", "library(lme4)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        print("Pooling was not timed: its baseline needs R and lme4.", file=sys.stderr)
        return
    for count, min_speedup in ((14, None), (300, 5)):
        counts = AUDIT.draw_counts(np.random.default_rng(0), count)
        frame = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"])
        command = ["Rscript", "-e", GLMER]
        baseline = float(subprocess.check_output(command, input=frame.to_csv(), text=True))

        def fit_pool(_, frame=frame):
            return DilationModel.from_studies(frame, (1, 1)).fit().pool().conf_int()

        task = f"`fit().pool()` of {count} studies, with its test and intervals"
        measurement = report_speedup(
            task, measure_cost(fit_pool, 1), baseline, "lme4's `glmer`", min_speedup
        )
        yield measurement.with_headline() if min_speedup else measurement


def time_meta_regression():
    """Meta-regression"""
    probe = ["Rscript", "-e", "library(lme4)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        print("Meta-regression was not timed: its baseline needs R and lme4.", file=sys.stderr)
        return
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(AUDIT.draw_counts(rng, 300), columns=["tp", "fp", "fn", "tn"])
    frame = frame.assign(year=rng.normal(size=300), setting=rng.integers(2, size=300))
    command = ["Rscript", "tests/reference/make_meta_regression.R", "stdin"]
    baseline = float(subprocess.check_output(command, input=frame.to_csv(), text=True))

    def fit_pool(_):
        results = DilationModel.from_studies(frame, (1, 1)).fit()
        return results.pool(covariates="year + setting").coefficients

    task = "`pool(covariates=)` of 300 studies and two covariates, with its profiles and test"
    yield report_speedup(task, measure_cost(fit_pool, 1), baseline, "lme4's `glmer`", 5)
