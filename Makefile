# Each target makes the environment that it needs.
PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
ENV := $(VENV)/.installed
C_SOURCES := $(shell find nntrainer_core/kernels sdk/nntrainer_sdk/include capi -name '*.[ch]')

.PHONY: test lint format reference pictures clean
.DEFAULT_GOAL := test

CONTRIB := contrib_layers/pyproject.toml contrib_layers/setup.py $(wildcard contrib_layers/c/*)

$(ENV): pyproject.toml setup.py $(C_SOURCES) $(CONTRIB)
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --editable '.[dev]'
	$(PY) -m pip install --quiet --no-deps --editable contrib_layers
	touch $@

# The tests start Python many times, and some environments forbid it to keep its bytecode.
test: lint
	$(PY) -m compileall -q nntrainer_core plugins sdk contrib_layers/src
	$(PY) -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder \
		--benchmark-disable

# Real GStreamer pipelines. Run in any other way, these tests skip where it is absent.
.PHONY: test-pipelines
test-pipelines: $(ENV)
	NNTRAINER_NEEDS_GSTREAMER=1 $(PY) -m pytest tests/pipelines/test_*.py

lint: $(ENV)
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

format: $(ENV)
	$(VENV)/bin/ruff check --select I --fix .
	$(VENV)/bin/ruff format .

reference: $(ENV)
	$(PY) docs/make_reference.py

pictures: $(ENV)
	$(VENV)/bin/nntrainer plan bench/models/resnet18.ini --threads 2 --memory-budget 64MiB \
		--swap-dir . --plot docs/images/arena.png --plot-budgets docs/images/budgets.png

clean:
	rm -rf $(VENV) $(VENV)-* build dist *.egg-info
	find nntrainer_core capi -name '*.so' -delete

include examples/fleet/fleet.mk
include kernels.mk packages.mk examples/examples.mk bench/bench.mk
