"""Fixtures shared by the tests and the doctests."""

import gc
import os

import matplotlib.pyplot as plt
import pytest

LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")

plt.switch_backend("agg")
# Fewer collections: at the default threshold they take 4-7% of the CPU time.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def restore_global_state():
    yield
    plt.close("all")
    # rpy2 adds the system's libraries, so later Python workers could load the wrong libpython.
    os.environ["LD_LIBRARY_PATH"] = LIBRARY_PATH
