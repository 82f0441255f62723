#!/bin/sh
# Install the R package from the last commit, as the README says, and make the first fit. HOME and the
# R library are new, and the PATH has one Python, which lacks dilstat.
# Usage: r_setup.sh PYTHON
set -eu
if ! command -v Rscript >/dev/null; then
    echo "R's set-up not tested: R is not installed."
    [ -z "${CI:-}" ]
    exit
fi
python=$("$1" -c 'import os, sys; print(os.path.realpath(sys.executable))')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/home" "$work/library" "$work/bin"
git clone -q . "$work/my source"
cd "$work/my source"

# Copy the one required R package. Link the programs that R and pip call, and no other Python.
Rscript -e 'invisible(file.copy(find.package("generics"), commandArgs(TRUE), recursive = TRUE))' "$work/library"
for program in R Rscript basename cat cp dirname expr grep mkdir mv rm sed sh uname which; do
    ln -s "$(command -v "$program")" "$work/bin"
done
ln -s "$python" "$work/bin/python3"
unset DILSTAT_PYTHON RETICULATE_PYTHON RETICULATE_PYTHON_ENV VIRTUAL_ENV PYTHONPATH LD_PRELOAD \
    R_USER_DATA_DIR XDG_DATA_HOME
pip_cache=${PIP_CACHE_DIR:-$HOME/.cache/pip}
run_r() { HOME="$work/home" R_LIBS="$work/library" PATH="$work/bin" PIP_CACHE_DIR="$pip_cache" Rscript -e "$1"; }
fit='options(warn = 2); library(dilstat)
result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
stopifnot(grepl("dilation not rejected", format(summary(result))), !isNamespaceLoaded("reticulate"))'

run_r 'install.packages("R", repos = NULL, type = "source", quiet = TRUE)'
echo "First fit, in a project whose .venv lacks dilstat"
"$python" -m venv --without-pip .venv
run_r 'stopifnot(!dilstat::dilstat_available())'
run_r "$fit"

echo "Later fit, without the checkout, which prints and installs nothing"
cd "$work"
rm -rf "my source"
output=$(run_r "$fit" 2>&1) && [ -z "$output" ] || { echo "$output"; exit 1; }
