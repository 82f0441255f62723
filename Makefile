# Each target sets up what it needs in .venv, so Python 3.15+ and make are enough.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install -q --disable-pip-version-check
PYTEST = -m pytest -q -n 2
STUBS = $(VENV)/stubs

# More threads would only compete with the parallel workers.
test-python validity: export OMP_NUM_THREADS = 1

.PHONY: demo test test-python test-r test-install lint docs replicate bench validity

demo: $(VENV)/.base
	@$(BIN)/python vignettes/demo.py

test: test-python test-r

test-python: $(VENV)/.test
	$(BIN)/python $(PYTEST)

# Skipped, with the reason, where R cannot run, unless CI is set. R_OPTIONS=--check runs the tests within R CMD check.
test-r: $(VENV)/.base
	R/tools/run-tests $(BIN)/python $(R_OPTIONS)

test-install: $(VENV)/.packaging
	sh tests/packaging/install.sh $(BIN)
	sh tests/packaging/r_setup.sh $(BIN)/python

lint: $(VENV)/.lint $(VENV)/.test $(STUBS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=$(STUBS) $(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python -m sphinx -q -W --keep-going docs docs/_build/html

replicate: $(VENV)/.base
	$(BIN)/python replication/replicate.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(BENCH)

validity: $(VENV)/.base
	$(BIN)/python -m benchmarks.validity --write $(STUDY)

$(VENV)/.base: pyproject.toml
	@test -x $(BIN)/pip || "$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 15) and "dilstat needs Python 3.15 or later: name one with make PYTHON=...")'
	test -x $(BIN)/pip || "$(PYTHON)" -m venv $(VENV)
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15) and "dilstat needs Python 3.15 or later: delete $(VENV), which has an older one")'
	$(PIP) -e .
	touch $@

# mypy reads NumPy 2.5's types. With the many overloads of 2.6, one nested formula takes it over ten minutes.
$(STUBS): | $(VENV)/.base
	$(PIP) --no-deps --target $@ "numpy<2.6"

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: $(VENV)/.base
	$(PIP) -e ".[$*]"
	touch $@
