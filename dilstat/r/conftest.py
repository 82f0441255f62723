"""The examples of the rpy2 layer run where rpy2 can start R, and always in CI."""

import os

import pytest

from dilstat.r.rpy2_conversion import _import_robjects


@pytest.fixture(autouse=True)
def skip_without_r(request: pytest.FixtureRequest) -> None:
    if request.path.name == "rpy2_conversion.py" and not os.environ.get("CI"):
        try:
            _import_robjects()
        except ImportError as error:
            pytest.skip(str(error))
