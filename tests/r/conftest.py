import os

import pytest


@pytest.fixture(scope="session")
def r():
    """Evaluates R code in rpy2's R. Where that cannot start, the test is skipped, except in CI."""
    try:
        from rpy2 import robjects
    except Exception as error:  # without a matching R, rpy2 raises other errors than ImportError
        if os.environ.get("CI"):
            raise
        pytest.skip(f"rpy2 cannot start R: {error}")
    return robjects.r
