#!/bin/sh
# Install the last commit from a wheel, an sdist and a git URL, and use each far from the checkout.
# Usage: install.sh BIN, the directory that holds uv and python.
set -eu
tools=$(cd "$1" && pwd)
UV="$tools/uv"
export UV_PYTHON="$tools/python"
checkout=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Users have directories with spaces, and on Windows no symbolic links.
git clone -q -c core.symlinks=false "$checkout" "my source"
make -s -C "my source" demo PYTHON="$UV_PYTHON" >demo.txt
grep -q 39.6268 demo.txt
# With both flags, the wheel is built from the tree. Installing the sdist builds one from that.
"$UV" build -q --sdist --wheel --out-dir dist "my source"
rm -rf "my source"

for origin in dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
    echo "Installing $origin"
    "$UV" venv -q --clear env
    "$UV" pip install -q -p env "$origin"
    env/bin/python -I - <<'PYTHON'
import sys
from importlib.resources import files

import dilstat
from dilstat import DilationModel, datasets

assert dilstat.__file__.startswith(sys.prefix), dilstat.__file__
assert (files("dilstat") / "py.typed").is_file()
for name in datasets.__all__:
    assert len(getattr(datasets, name).load_pandas().data), name
result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
assert result.nobs == 1014 and result.statistic == 0, result
assert "dilation not rejected" in result.summary().as_text()
assert result.conf_set().plot().has_data()
PYTHON
done
