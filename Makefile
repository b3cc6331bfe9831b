PYTHON ?= python3
BIN := .venv/bin
# The install compiles no bytecode, so the first import of each module must be allowed to keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench

demo: .venv/.demo
	$(BIN)/python examples/demo.py $(if $(NAMES),"$(NAMES)")

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto -m "not slow"

test-all: .venv/.test
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a target installs only what it needs.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
