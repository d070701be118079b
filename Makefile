# Every target sets up what it needs in ./.venv, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs compare scaling clean
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo $(if $(findstring opencl,$(ARGS)),$(VENV)/.has-pocl)
	$(BIN)/python examples/co2_forecast.py $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/pytest -q --numprocesses auto $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual

compare: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.compare $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.sparse)

scaling: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.scaling $(ARGS)

clean:
	rm -rf $(VENV) .asv build co2_forecast.png

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "dualcast needs Python 3.11 or later: try make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)

# The project, with the extra of that name from pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
