PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# PyGObject is built from source, so it is installed only where its libraries are. Releases after
# 3.50 need girepository-2.0.
has = $(shell pkg-config --exists $(1) cairo 2>/dev/null && echo yes)
ifneq ($(call has,girepository-2.0),)
DEV := '.[dev,aravis]'
else ifneq ($(call has,gobject-introspection-1.0),)
DEV := '.[dev,aravis]' 'pygobject<3.51'
else
DEV := '.[dev]'
endif

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/dht demo

# One thread for each worker, or torch's threads wait on one another.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An environment that another version of Python made is replaced.
VENV := $(BIN)/python$(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")')
$(VENV):
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable $(DEV)
	touch $@ .venv/installed
