PYTHON ?= python3
BIN := .venv/bin
# numba does not notice a change to a function inlined from another file, so the cache is named after those files.
export NUMBA_CACHE_DIR := $(CURDIR)/.numba_cache/$(shell cat rpdask/native/*.py | cksum | cut -d' ' -f1)

.PHONY: demo test faults lint bench

demo: .venv/installed
	$(BIN)/rpdask demo

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

faults: .venv/installed
	$(BIN)/pytest -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m workflows.benchmarks $(ONLY)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
