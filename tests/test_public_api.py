"""Every public name is in the API reference and has an example, and imports are lazy."""

import doctest
import functools
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dilstat

PUBLIC_MODULES = ["dilstat", "dilstat.datasets", "dilstat.r", "dilstat.simulation"]
SLOW_LIBRARIES = [
    "joblib",
    "matplotlib",
    "narwhals",
    "patsy",
    "rpy2",
    "scipy",
    "statsmodels",
    "tqdm",
]
API_PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
DOCUMENTED_NAMES = re.findall(r"^ +~(dilstat\.\S+)$", API_PAGE, re.MULTILINE)


def get_example_source(documented):
    """Return the source of the doctest examples in the docstring of `documented`."""
    doctests = doctest.DocTestParser().get_examples(inspect.getdoc(documented) or "")
    return "".join(example.source for example in doctests)


def get_public_functions(owner):
    """Return, by name, the public functions that dilstat defines on a class or module."""
    return {
        name: member
        for name, member in inspect.getmembers(owner, inspect.isroutine)
        if not name.startswith("_")
        and not isinstance(member, functools.cached_property)
        and (getattr(member, "__module__", None) or "").startswith("dilstat")
        and (inspect.isclass(owner) or member.__module__ == owner.__name__)
    }


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_api_reference_lists_every_exported_name(module):
    exported = {f"{module}.{name}" for name in pkgutil.resolve_name(module).__all__}
    assert exported - {*DOCUMENTED_NAMES, *PUBLIC_MODULES} == set()


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_public_name_has_example(name):
    documented = pkgutil.resolve_name(name)
    assert inspect.ismodule(documented) or get_example_source(documented)
    if not inspect.isfunction(documented):
        # A method needs its own example, or a call in another example of its class.
        members = get_public_functions(documented)
        page_source = "".join(map(get_example_source, [documented, *members.values()]))
        without_example = [
            member_name
            for member_name, member in members.items()
            if not get_example_source(member) and f".{member_name}(" not in page_source
        ]
        assert without_example == []


def test_import_loads_no_slow_library():
    code = "import sys, dilstat, dilstat.r; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pandas" in loaded
    assert set(SLOW_LIBRARIES) & set(loaded) == set()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_other_models_are_imported_on_first_use(tmp_path):
    rows, path = dilstat.datasets.CASS.load_pandas().data, tmp_path / "paired.json"
    dilstat.PairedModel.from_formula("history + exercise ~ r", rows, s=(1, 0.9)).fit().save(path)
    code = f"""
import sys, dilstat
str(dilstat.DilationModel.from_counts(tp=203, fp=43, fn=97, tn=657, s=(0.9, 0.9)).fit().summary())
packages = "audit", "comparisons", "multiclass", "pooling"
assert not [name for name in packages if f"dilstat.inference.{{name}}" in sys.modules]
assert type(dilstat.load({str(path)!r})).__name__ == "PairedResults"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", [name for name in dilstat.__all__ if name[0].isupper()])
def test_public_signatures_can_be_inspected(name):
    """help() and editors evaluate the annotations, which fails for pd.Series[float]."""
    for attribute, member in inspect.getmembers(getattr(dilstat, name)):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and not attribute.startswith("_"):
            is_annotated = (
                inspect.signature(function).return_annotation is not inspect.Signature.empty
            )
            assert is_annotated or not function.__module__.startswith("dilstat")
