PYTHON ?= python3
BIN := .venv/bin
PROOF_TOOLS := .venv/proof-tools
# The install compiles no bytecode, so the first import of each module must be allowed to keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench

demo: .venv/.demo
	$(BIN)/python examples/demo.py $(if $(NAMES),"$(NAMES)")

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not slow"

test-all: .venv/.test $(PROOF_TOOLS)/ready
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench $(PROOF_TOOLS)/ready
	$(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The peers of the proofs, which need Node.js, and one powers-of-tau file for all of them.
$(PROOF_TOOLS)/ready: | $(BIN)/python
	mkdir -p $(PROOF_TOOLS)
	npm install --prefix $(PROOF_TOOLS) --silent --no-save --no-package-lock --no-audit --no-fund \
		snarkjs@0.7.6 circom2@0.2.23 circomlib@2.0.5
	$(BIN)/python benchmarks/snarks.py
	touch $@

# One stamp for each extra, so that a target installs only what it needs.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
