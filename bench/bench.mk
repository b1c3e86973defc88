# make bench [MODELS="lenet mlp"] [ROUNDS=3] [THREADS=2] [PEER_PYTHON=a Python that has torch]
MODELS ?=
ROUNDS ?= 3
THREADS ?= 2

# The peers are large, and nothing else may come to depend on them, so they live apart.
PEER_VENV := .venv-peer
PEER_PYTHON ?= $(PEER_VENV)/bin/python
PEER_ENV := $(if $(filter $(PEER_VENV)/%,$(PEER_PYTHON)),$(PEER_VENV)/.installed)
KERAS_VENV := .venv-keras

TURNS := --rounds $(ROUNDS) --threads $(THREADS)

.PHONY: bench bench-all bench-budgets bench-prediction bench-scaling bench-startup

$(PEER_VENV)/.installed:
	test -x $(PEER_VENV)/bin/python || $(PYTHON) -m venv $(PEER_VENV)
	$(PEER_VENV)/bin/python -m pip install --quiet torch==2.13.0 numpy
	touch $@

$(KERAS_VENV)/.installed:
	test -x $(KERAS_VENV)/bin/python || $(PYTHON) -m venv $(KERAS_VENV)
	$(KERAS_VENV)/bin/python -m pip install --quiet tensorflow-cpu keras
	touch $@

bench: $(RUN_ENV) $(PEER_ENV)
	$(PY) bench/compare.py --peer-python $(PEER_PYTHON) $(TURNS) $(MODELS)

bench-all: $(RUN_ENV) $(PEER_ENV) $(KERAS_VENV)/.installed
	$(PY) bench/compare.py --peer-python $(PEER_PYTHON) --keras-python $(KERAS_VENV)/bin/python \
		$(TURNS) $(MODELS)

bench-budgets: $(RUN_ENV) $(PEER_ENV)
	$(PY) bench/budgets.py --peer-python $(PEER_PYTHON) $(TURNS) $(MODELS)

bench-prediction: $(RUN_ENV)
	$(PY) -m pip install --quiet onnx onnxruntime
	$(PY) bench/prediction.py $(TURNS)

bench-scaling: $(RUN_ENV)
	$(PY) bench/scaling.py --threads $(THREADS) $(MODELS)

bench-startup: $(RUN_ENV) $(PEER_ENV)
	$(PY) bench/startup.py --peer-python $(PEER_PYTHON) --threads $(THREADS)

.PHONY: bench-c-api
bench-c-api: $(RUN_ENV)
	$(PY) bench/c_api.py $(TURNS)

# The comparisons with PyTorch run in the project's environment, and borrow only torch from there.
.PHONY: test-peer
test-peer: $(ENV) $(PEER_ENV)
	NNTRAINER_PEER_SITE=$$($(PEER_PYTHON) -c "import site; print(site.getsitepackages()[0])") \
		$(PY) -m pytest tests/peer/test_*.py

# torchvision and timm do not import beside the benchmarks' PyTorch, so they have their own.
VISION_VENV := .venv-vision

$(VISION_VENV)/.installed:
	test -x $(VISION_VENV)/bin/python || $(PYTHON) -m venv $(VISION_VENV)
	$(VISION_VENV)/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 \
		timm transformers peft onnx onnxscript pillow
	touch $@

# Imported models against their sources. It downloads models from the Hugging Face hub.
.PHONY: test-pretrained
test-pretrained: $(ENV) $(VISION_VENV)/.installed $(KERAS_VENV)/.installed
	NNTRAINER_VISION_PYTHON=$(VISION_VENV)/bin/python NNTRAINER_KERAS_PYTHON=$(KERAS_VENV)/bin/python \
		$(PY) -m pytest tests/pretrained/test_*.py

# LoRA on a sentence encoder, beside PyTorch with peft. It downloads the encoder.
.PHONY: bench-lora
bench-lora: $(RUN_ENV) $(PEER_ENV)
	$(PY) -m pip install --quiet --editable '.[hub,text]'
	$(PEER_PYTHON) -m pip install --quiet transformers peft
	$(PY) bench/lora.py --peer-python $(PEER_PYTHON) --threads $(THREADS)

.PHONY: bench-personalize
bench-personalize: $(ENV) $(PEER_ENV) $(VISION_VENV)/.installed
	$(PY) bench/personalize.py --vision-python $(VISION_VENV)/bin/python \
		--peer-python $(PEER_PYTHON) $(TURNS)
