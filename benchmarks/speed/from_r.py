"""The R package, through benchmarks/r_interface.R and r_grid.R."""

import csv
import math
import os
import shutil
import subprocess
import sys
import tempfile
from ast import literal_eval
from pathlib import Path
from timeit import repeat

import pandas as pd

from benchmarks.speed.timing import Cost, Measurement, report_time_ratio

ROOT = Path(__file__).parents[2]
# The names that the Python baselines in r_interface.R use, besides `data`.
BASELINE_SETUP = """
from dilstat import AuditModel, DilationModel, PairedModel, ROCModel, datasets

rows = datasets.Ai2020.load_pandas().data
studies = DilationModel.from_studies(datasets.Harrison2015.load_pandas().tables, (0.9, 0.95)).fit()
fit_counts = lambda: DilationModel.from_counts(tp=580, fp=308, fn=21, tn=105, s=(1, 0.9)).fit()
fit_formula = lambda: DilationModel.from_formula("t ~ r", rows, s=(1, 0.9)).fit()
summarize = lambda result: (result.record(), result.summary().as_text())
build_report = lambda result: (result.bounds(), result.to_frame(), result.summary().as_text())
"""


def iter_script_rows(script):
    """Yield the CSV rows that the R `script` prints, as dicts, or nothing if R cannot run it.

    The script's argument is a temporary directory, which exists until the iteration ends.
    """
    probe = ["Rscript", "-e", "stopifnot(getRversion() >= '4.5'); library(generics)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        print("R was not timed: it needs R 4.5 and the package generics.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as directory:
        install = ["R", "CMD", "INSTALL", "--no-docs", f"--library={directory}", ROOT / "R"]
        subprocess.run(install, capture_output=True, check=True)
        libraries = os.pathsep.join([directory, os.environ.get("R_LIBS", "")])
        output = subprocess.check_output(
            ["Rscript", ROOT / "benchmarks" / script, directory],
            env={**os.environ, "R_LIBS": libraries, "DILSTAT_PYTHON": sys.executable},
            text=True,
        )
        yield from csv.DictReader(output.splitlines())


def iter_r_grid():
    """Yield a dict of model, reference, design, size, output and seconds (wall time) by call."""
    for row in iter_script_rows("r_grid.R"):
        yield row | {"seconds": float(row["seconds"])}


def time_python_baseline(row):
    """Return the best time of the row's "python_code", on the frame in its "data_path"."""
    names = {"data": row["data_path"] and pd.read_csv(row["data_path"])}
    exec(BASELINE_SETUP, names)
    return min(repeat(row["python_code"], globals=names, number=1, repeat=int(row["runs"])))


def time_r_package():
    """From R"""
    for row in iter_script_rows("r_interface.R"):
        if row["python_code"]:
            row["baseline_seconds"] = time_python_baseline(row)
        cost = Cost(float(row["seconds"]), math.nan)
        if row["extra_ms"] != "NA":
            extra_ms, max_extra_ms = (
                1000 * (cost.seconds - float(row["baseline_seconds"])),
                int(row["extra_ms"]),
            )
            target = f"at most {max_extra_ms} ms more", extra_ms <= max_extra_ms
            measurement = Measurement(
                row["case"], cost, f"{extra_ms:.1f} ms more than {row['baseline']}", (target,)
            )
            is_headline = row["case"] == "warm call from formula"
            yield (
                measurement.with_headline("`dilation_test()` of 1,014 rows from R")
                if is_headline
                else measurement
            )
            continue
        max_ratio = None if row["target"] == "NA" else literal_eval(row["target"])
        yield report_time_ratio(
            row["case"], cost, float(row["baseline_seconds"]), row["baseline"], max_ratio
        )
