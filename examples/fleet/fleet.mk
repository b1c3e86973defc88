# Flower has an environment to itself, because it holds common libraries to narrow ranges.
FLOWER_VENV := $(VENV)-flower
FLOWER_PYTHON := $(FLOWER_VENV)/bin/python

.PHONY: fleet bench-fleet test-fleet

$(FLOWER_VENV)/.installed: pyproject.toml setup.py $(C_SOURCES)
	test -x $(FLOWER_PYTHON) || $(PYTHON) -m venv $(FLOWER_VENV)
	$(FLOWER_PYTHON) -m pip install --quiet --editable '.[flower]' mypy psutil pytest
	touch $@

fleet: $(FLOWER_VENV)/.installed
	$(FLOWER_PYTHON) examples/fleet/run.py build/fleet --data "$(FASHION_MNIST)"

bench-fleet: $(FLOWER_VENV)/.installed
	$(FLOWER_PYTHON) bench/fleet.py

test-fleet: $(FLOWER_VENV)/.installed
	$(FLOWER_PYTHON) -m mypy --cache-dir build/mypy-flower --follow-imports silent -p nntrainer_flower
	FASHION_MNIST="$(FASHION_MNIST)" $(FLOWER_PYTHON) -m pytest tests/fleet/test_*.py
