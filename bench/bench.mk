# make bench [MODELS="lenet mlp"] [ROUNDS=3] [THREADS=2] [PEER_PYTHON=a Python that has torch]
MODELS ?= lenet mlp vgg16 resnet18 finetune lstm transformer mobilenet sensor resnet18_224
ROUNDS ?= 3
THREADS ?= 2

# PyTorch is large, and nothing else may come to depend on it, so it lives apart.
PEER_VENV := .venv-peer
PEER_PYTHON ?= $(PEER_VENV)/bin/python
PEER_ENV := $(if $(filter $(PEER_VENV)/%,$(PEER_PYTHON)),$(PEER_VENV)/.installed)

.PHONY: bench

$(PEER_VENV)/.installed:
	test -x $(PEER_VENV)/bin/python || $(PYTHON) -m venv $(PEER_VENV)
	$(PEER_VENV)/bin/python -m pip install --quiet torch==2.13.0 numpy
	touch $@

bench: $(RUN_ENV) $(PEER_ENV)
	$(PY) bench/compare.py --peer-python $(PEER_PYTHON) --rounds $(ROUNDS) --threads $(THREADS) $(MODELS)

# The comparisons with PyTorch run in the project's environment, and borrow only torch from there.
.PHONY: test-peer
test-peer: $(ENV) $(PEER_ENV)
	NNTRAINER_PEER_SITE=$$($(PEER_PYTHON) -c "import site; print(site.getsitepackages()[0])") \
		$(PY) -m pytest tests/peer/test_*.py
