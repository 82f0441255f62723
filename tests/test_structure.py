"""The shape of the package, and that it can be extended as docs/contributing.md says."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import dilstat
from dilstat.assumptions.dependence import RESTRICTIONS
from dilstat.inference.dilation.registry import PROCEDURES
from dilstat.r.objects import encode_object
from tests.results.examples import S, simulate_rows

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "dilstat").rglob("*.py")
}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in SOURCES.items()}
MATHEMATICS = ("assumptions", "identification", "inference", "numerics", "sampling", "tables")


def iterate_imports(tree):
    """Yield every imported module, including those inside functions or only for type checking."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                full_name = f"{node.module}.{alias.name}"
                yield full_name if full_name in SOURCES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_there_is_no_import_cycle():
    graph = {name: set(iterate_imports(tree)) & SOURCES.keys() for name, tree in TREES.items()}
    assert "dilstat.fitting" in graph["dilstat.models.dilation"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_no_code_compares_the_name_of_a_procedure_or_restriction():
    names = {each.name for each in (*PROCEDURES, *RESTRICTIONS)} | {"auto"}
    violations = [
        (module, constant.value)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        for constant in ast.walk(node)
        if isinstance(constant, ast.Constant) and constant.value in names
    ]
    assert violations == []


def test_every_tolerance_in_the_mathematics_has_a_name():
    violations = [
        (module, node.lineno)
        for module, tree in TREES.items()
        if any(module.startswith(f"dilstat.{package}") for package in MATHEMATICS)
        for definition in tree.body
        if isinstance(definition, ast.FunctionDef | ast.ClassDef)
        for node in ast.walk(definition)
        if isinstance(node, ast.Constant) and isinstance(node.value, float)
        if 0 < node.value < 0.001
    ]
    assert violations == []


def get_example_code(heading):
    """Return the first code block under this heading of docs/contributing.md."""
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]


def test_documented_model_needs_no_other_edit(tmp_path):
    code, namespace = get_example_code("Adding a model"), {"__name__": __name__}
    assert len(code.splitlines()) < 100
    exec(code, namespace)
    model, rows, options = namespace["EitherModel"], simulate_rows(), {"cluster": "village"}
    result = model.from_formula("a + b ~ r", rows, S, **options).fit()
    expected = dilstat.DilationModel.from_formula("I(a | b) ~ r", rows, S, **options).fit()
    measures = list(result.bounds().index)
    np.testing.assert_allclose(result.bounds(), expected.bounds(measures), atol=1e-9)
    np.testing.assert_allclose(result.conf_int(), expected.conf_int(measures=measures), atol=0.01)
    estimates = (each.breakdown()["estimate"]["both"] for each in (result, expected))
    assert next(estimates) == pytest.approx(next(estimates), abs=1e-3)
    assert result.verdict == "informative"
    assert "either-positive" in str(result.summary())
    assert "clustered" in str(dilstat.compare([result, expected]))
    assert "cluster" in result.describe_methods()
    assert result.plot(Figure().subplots()).has_data()
    assert len(result.sweep(sensitivity=[0.9, 0.95])) == 2
    assert "dilstat_result" in str(encode_object(result))

    groups = model.from_formula("a + b ~ partial | day", rows, S, weights="w").fit()
    for each in result, groups:
        each.save(tmp_path / "fit.json")
        assert dilstat.load(tmp_path / "fit.json").to_dict() == each.to_dict()


def test_documented_procedure_role_and_measure_need_no_other_edit(tmp_path):
    package = shutil.copytree(ROOT / "dilstat", tmp_path / "dilstat")

    def edit(name, old, new):
        text = (package / name).read_text(encoding="utf-8")
        assert text.count(old) == 1
        (package / name).write_text(text.replace(old, new), encoding="utf-8")

    header = """
import numpy as np
from scipy.special import ndtr
from dilstat.inference.dilation.procedure import Procedure, ProcedureResult
from dilstat.numerics.distributions import to_z_score
"""
    (package / "inference/dilation/root.py").write_text(
        header + get_example_code("Adding a procedure")
    )
    registry = "from dilstat.inference.dilation.root import ROOT\nPROCEDURES = (ROOT, "
    edit("inference/dilation/registry.py", "PROCEDURES = (", registry)
    edit("tables/axes.py", "CLUSTER, S_BY)", 'CLUSTER, S_BY, Role("rater", "Raters"))')
    edit("inputs/request.py", "    cluster: object", "    cluster: object\n    rater: object")
    measures = "identification/measures.py"
    edit(measures, "\nMEASURE_INDEX = ", '\nALL_MEASURES += ("jaccard",)\nMEASURE_INDEX = ')
    edit(
        measures,
        '"odds_ratio": (tp',
        '"jaccard": (tp * total, (cases + fp) * total), "odds_ratio": (tp',
    )
    edit(measures, "(fnr / specificity),", "(fnr / specificity), lambda: tp / (positive + fn),")
    program = """
import polars as pl
from dilstat import DilationModel, datasets, simulation
from dilstat.results.storage.schemas import FIT

rows = datasets.Mei2020.load_pandas().data
rows = rows.assign(who=[None, "a", "b"] * 93, village=rows.index % 20)
for frame in (rows, pl.from_pandas(rows)):
    result = DilationModel(frame, (1, (0.8, 0.9)), rater="who", cluster="village").fit("root")
    assert (result.verdict, result.nobs, result.n_clusters) == ("informative", 186, 20)
    text = " ".join(str(result.summary()).split())
    assert "Raters: who" in text and "Two-sided likelihood root" in text
    assert FIT.read(FIT.write(result._fit)).origin == result.origin
for frame in (result.bounds(["f1", "jaccard"]), result.conf_int(measures=["f1", "jaccard"])):
    f1, jaccard = frame.to_numpy()
    assert abs(f1 / (2 - f1) - jaccard).max() < 1e-5
design = simulation.paper_designs()["Design 5"]
assert simulation.rejection_rates(design, 200, method="root", replications=20).rate[0] > 0.9
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
