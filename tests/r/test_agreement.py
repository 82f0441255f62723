"""The R package, rpy2 and Python give one answer, each from its own reading of the data."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dilstat import AuditModel, DilationModel, PairedModel, ROCModel, datasets
from dilstat.r import from_r, to_r

TEST_DIRECTORY = Path(__file__).parent
S = (1, 0.9)
CASES = {
    "Ai2020": ("t ~ r", {}),
    "Mei2020": ("t ~ r", {}),
    "GermanCredit": ("t ~ r", {}),
    "grouped": ("t ~ r | site", {}),
    "clustered": ("t ~ r", {"cluster": "village"}),
    "surveyed": ("t ~ r", {"cluster": "village", "strata": "zone", "weights": "w"}),
    "weighted": ("t ~ r", {"weights": "w"}),
}


# One test, so that parallel workers do not each install the package.
def test_r_package_rpy2_and_python_agree(r, tmp_path):
    environment = os.environ | {"DILSTAT_PYTHON": sys.executable}
    install = ["R", "CMD", "INSTALL", "--no-byte-compile", "--no-docs", "-l", tmp_path]
    subprocess.run([*install, TEST_DIRECTORY.parents[1] / "R"], check=True, env=environment)
    script = ["Rscript", TEST_DIRECTORY / "agreement.R", tmp_path, tmp_path]
    subprocess.run(script, check=True, env=environment)
    saved = r["readRDS"](str(tmp_path / "r.rds"))
    survey = pd.read_csv(tmp_path / "survey.csv")
    # Sums of weights differ in their last digits, which a recipe stores as text.
    is_close = r(
        """function(a, b) {
          a$recipe <- b$recipe <- a$summary$recipe <- b$summary$recipe <- NULL
          isTRUE(all.equal(a, b, tolerance = 1e-12))
        }"""
    )

    for case, (formula, options) in CASES.items():
        is_bundled = hasattr(datasets, case)
        frame = getattr(datasets, case).load_pandas().data if is_bundled else survey
        python = DilationModel.from_formula(formula, frame, S, **options).fit()
        data = saved.rx2("data").rx2(case if is_bundled else "survey")
        embedded = to_r(DilationModel.from_formula(r(formula), data, S, **options).fit())
        package = saved.rx2("results").rx2(case)
        assert (is_close if "weights" in options else r["identical"])(package, embedded)[0], case

        pairs = [(package.rx2(k), v) for k, v in python.items()] if "|" in formula else []
        for r_result, python_result in pairs or [(package, python)]:
            expected = {
                "statistic": [python_result.statistic],
                "p.value": [python_result.pvalue],
                "critical.value": [python_result.critical_value],
                "bounds": python_result.bounds().to_numpy(),
                "intervals": python_result.conf_int().to_numpy(),
            }
            for name, values in expected.items():
                assert np.asarray(r_result.rx2(name)) == pytest.approx(
                    np.array(values), rel=1e-12, abs=1e-12
                ), (case, name)
            # The absolute tolerance above admits any p-value below it.
            assert r_result.rx2("p.value")[0] == pytest.approx(
                python_result.pvalue, rel=1e-9, abs=0
            ), case

    models = {
        "paired": PairedModel.from_formula("t + I(w > 2) ~ r", survey, S, cluster="village"),
        "roc": ROCModel.from_formula("w ~ r", survey, S, strata="zone"),
        "audit": AuditModel.from_formula("I(w > 2) ~ r", survey, truth="t"),
    }
    for case, model in models.items():
        python, package = model.fit(), saved.rx2("results").rx2(case)
        assert np.asarray(package.rx2("bounds")) == pytest.approx(python.bounds().to_numpy()), case
        for restored in (from_r(package), from_r(to_r(python))):
            pd.testing.assert_frame_equal(restored.conf_int(), python.conf_int(), rtol=1e-9)
