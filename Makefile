PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
export NUMBA_CACHE_DIR := $(CURDIR)/.numba_cache
# Tests start many processes, and each would compile every library anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test faults lowest lint bench docs lock

demo: .venv/with-all
	$(BIN)/rpdask demo

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

faults: .venv/with-test lowest
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadfile

# The tests, on the oldest version of each library that pyproject.toml admits. They override what the linters want.
lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip compile --quiet --python $(BIN)/python pyproject.toml --extra all --resolution lowest-direct \
		--output-file build/lowest/versions.txt
	$(BIN)/uv pip install --quiet --python build/lowest/bin/python --override build/lowest/versions.txt \
		--editable ".[test]"
	OPENBLAS_NUM_THREADS=1 build/lowest/bin/pytest -n 2 --dist worksteal

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m workflows.benchmarks $(ONLY)

docs: .venv/with-docs
	$(BIN)/mkdocs build

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra test --extra docs --universal --python-version 3.11 \
		--no-annotate --no-header --upgrade --output-file requirements.lock

.venv/with-%: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) --constraint requirements.lock --editable ".[$*]"
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
