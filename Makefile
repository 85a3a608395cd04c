PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
# PyGObject is built from source, so it is installed only where its libraries are.
ARAVIS := $(shell pkg-config --exists gobject-introspection-1.0 cairo 2>/dev/null && echo ,aravis)

.PHONY: demo test test-lowest lint

demo: .venv/installed
	$(BIN)/dht demo

# One thread for each worker, or torch's threads wait on one another.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python .ci/lowest.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev$(ARAVIS)]'
	touch $@ .venv/installed

# The oldest release of each dependency that pyproject.toml allows.
$(LOWEST)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet 'uv>=0.8'
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--editable '.[backbones,modbus,pretrain]'
	touch $@
