"""Helpers that several test modules of the results share."""

import json
import tempfile
from pathlib import Path

import pandas as pd

import dilstat


def assert_same_frame(actual, expected):
    """Assert that two results or collections have the same `to_frame()`."""
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), atol=1e-6)


def save_and_load(result):
    """Return `result` after a round trip through a file, which must be strict JSON (no NaN)."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "result.json")
        result.save(path)
        json.dumps(json.loads(path.read_text(encoding="utf-8")), allow_nan=False)
        return dilstat.load(path)
