"""The Python side of the R package, which must work with neither R nor rpy2."""

import hashlib
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dilstat
from dilstat import DilationModel, Reference, datasets
from dilstat.messages.language import set_r_language
from dilstat.r.bridge import call
from dilstat.r.error_translation import translate_message
from dilstat.r.nodes import get_member
from dilstat.r.objects import encode_object
from dilstat.r.recipes import run_recipe
from dilstat.results.storage.codec import build_array_codec, from_json, to_json
from tests.results.examples import EXAMPLES, get_example

AI = {"kind": "counts", "counts": {"tp": 580.0, "fp": 308.0, "fn": 21.0, "tn": 105.0}}


def load_recipe(text):
    """Decode `text` without the cache, which may hold the original object."""
    return run_recipe(from_json(text))


def call_breakdown(recipe):
    return call("call_method", {"recipe": json.dumps(recipe), "name": "breakdown"})


def assert_plain(node):
    if not isinstance(node, tuple):
        assert type(node) in (type(None), bool, float, str)
        return
    kind, values, attributes = node
    for child in [*attributes.values(), *(values if kind == "list" else [])]:
        assert_plain(child)
    if kind != "list":
        expected_type = {"double": float, "integer": int, "logical": bool, "character": str}[kind]
        assert {type(value) for value in values} <= {expected_type, type(None)}


def test_nodes_hold_only_plain_values():
    pairs = {"t": [1, 1, 0, 0] * 60, "r": [1, 0, 0, 0, 1, 1] * 40, "g": [True] * 239 + [False]}
    collection = DilationModel.from_formula("t ~ r | g", pairs, s=(1, (0.8, 0.9))).fit()
    result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    answers = result.conf_set(), result.dilator_set(), result.post_test(), result.breakdown()
    for value in (collection, result, *answers, result.test_minimum(sensitivity=0.5)):
        assert_plain(encode_object(value))


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind_of_result_has_a_plain_node_and_a_recipe(name):
    result = get_example(name)
    node = encode_object(result, complete=False)
    assert_plain(node)
    restored = load_recipe(get_member(node[2].get("details", node), "recipe"))
    pd.testing.assert_frame_equal(restored.bounds(), result.bounds())


@pytest.mark.parametrize(
    "s", [(1, 0.9), (1, (0.8, 0.9)), Reference.from_validation(tp=90, fn=10, tn=368, fp=3)]
)
def test_a_recipe_restores_a_seeded_clustered_result(s):
    rows = datasets.Mei2020.load_pandas().data.assign(id=lambda d: d.index % 50)
    result = DilationModel(rows, s=s, cluster="id").fit("rsw", rng=5)
    restored = load_recipe(get_member(encode_object(result), "recipe"))
    assert (restored.s, restored.sample, restored.pvalue) == (
        result.s,
        result.sample,
        result.pvalue,
    )
    pd.testing.assert_frame_equal(restored.conf_int(0.1), result.conf_int(0.1), check_exact=True)


def test_a_recipe_from_a_file_cannot_write_files(tmp_path):
    recipe = json.loads(get_member(call("fit", {"data": AI, "s": [1.0, 0.9]})["value"], "recipe"))
    recipe["steps"] = [["summary", {}], ["save", {"path": str(tmp_path / "a.txt")}]]
    assert "never saves" in call_breakdown(recipe)["error"]
    assert not list(tmp_path.iterdir())


def test_errors_and_warnings_are_returned_as_text():
    assert "alpha" in call("fit", {"data": AI, "s": [1.0, 0.9], "alpha": 2.0})["error"]
    for _ in range(2):  # Python would show a repeated warning once
        response = call("fit", {"data": AI, "s": [1.0, 0.3]})
        assert get_member(response["value"], "verdict") == "incompatible"
        assert len(response["warnings"]) == 1


def test_messages_use_r_syntax_and_preserve_labels():
    def encode_column(*levels):
        return {"kind": "text", "codes": [1, 2, 3], "levels": list(levels)}

    patterns = {
        "t": encode_column("pos", "neg", "{'a': 1}"),
        "r": encode_column("y", "n", "n"),
        "count": [1] * 3,
    }
    data = {"kind": "totals", "totals": [patterns], "names": {"indexes": "t", "reference": "r"}}
    error = call("fit", {"data": data, "s": [1.0, 0.9]})["error"]
    assert """indeterminate=c("{'a': 1}" = 'drop')""" in error


def test_python_users_never_load_rpy2():
    code = (
        "import sys, dilstat.r.bridge;"
        "dilstat.DilationModel.from_formula('t ~ r', {'t': [0, 1], 'r': [0, 1]}, s=(1, 1));"
        "sys.exit('rpy2' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_both_packages_have_one_version():
    description = (Path(__file__).parents[2] / "R" / "DESCRIPTION").read_text()
    citation = (Path(__file__).parents[2] / "CITATION.cff").read_text()
    for text in (description, citation):
        assert re.search(r"^[Vv]ersion: (.*)", text, re.M)[1] == dilstat.__version__


@pytest.mark.parametrize("part", ["outcome", "origin", "options", "s"])
def test_missing_or_unknown_stored_member_is_an_error(part):
    saved = get_member(call("fit", {"data": AI, "s": [1.0, 0.9]})["value"], "recipe")
    name = next(iter(json.loads(saved)[part]))
    for change, message in [
        (lambda members: members.pop(name), f"lacks {name}"),
        (lambda members: members.update(novel=1), "has the unknown novel"),
    ]:
        recipe = json.loads(saved)
        change(recipe[part])
        assert message in call_breakdown(recipe)["error"]


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("x must be 1; got [3.0, nan, True].", "x must be 1; got c(3, NA, TRUE)."),
        ("got {'a': [-inf, 2]}", "got list('a' = c(-Inf, 2))"),
        ("'got True' holds 'inf', 'conf_int'. None is the test's.", None),
        ("The bounds for [low, high] are inf.", None),
    ],
)
def test_literals_are_translated_but_quoted_text_is_not(python, r):
    with set_r_language():
        assert translate_message(python) == (r or python)


@pytest.mark.parametrize("last", [1, 300, 2**40, 0.1, math.inf])
def test_packed_numbers_round_trip_exactly(last):
    numbers, codec = [*range(-5, 5)] * 300 + [last], build_array_codec()
    assert codec.read(from_json(to_json(codec.write(np.array(numbers))))).tolist() == numbers


def test_nonfinite_numbers_round_trip_and_strings_are_unchanged():
    recipe = {"numbers": [math.nan, math.inf, -math.inf, 0.5], "NaN": 'a "NaN\\", -Infinity\\'}
    text = to_json(recipe)
    assert json.loads(text, parse_constant=pytest.fail)["NaN"] == recipe["NaN"]
    assert repr(from_json(text)) == repr(recipe)


def test_rpy2_load_failure_raises_import_error_with_remedy(tmp_path):
    (tmp_path / "rpy2.py").write_text("raise RuntimeError('symbol R_getVar not found')")
    code = "import sys; sys.path.insert(0, sys.argv[1]); import dilstat.r; dilstat.r.from_r(None)"
    process = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert re.search("ImportError: .*R_getVar not found.*Install R", process.stderr)


def test_built_vignette_matches_its_source():
    package = Path(__file__).parents[2] / "R"
    source = hashlib.md5((package / "vignettes" / "dilstat.Rmd").read_bytes()).hexdigest()
    built = (package / "inst" / "doc" / "dilstat.html").read_text(encoding="utf-8")
    assert source in built, "Run Rscript R/tools/build_vignette.R."
    assert (package / "build" / "vignette.rds").exists(), "Without it, R finds no vignette."
