"""What a federated round needs of the core. The client's own tests are in tests/fleet."""

import importlib
import sys

import numpy as np
import pytest
from safetensors import safe_open

import nntrainer_core as nn
from tests.support import dense, source

X, Y = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 3


def network(**keys):
    layers = [source(4), dense(5), nn.layer("dropout", dropout_rate=0.3), dense(3, name="head")]
    return nn.Model(layers, loss="mse", optimizer="sgd", batch_size=4, **keys)


def test_a_new_model_goes_on_from_the_counters_that_it_is_given():
    first, second = network(), network()
    first.fit(X, Y)
    for name, values in first.weights.items():
        second.weights[name] = values
    second.reset_progress(epoch=first.epoch, iteration=first.iteration)
    assert second.fit(X, Y).loss == first.fit(X, Y).loss
    assert (second.epoch, second.iteration) == (2, 6)
    for count in (-1, 1.5, 2**63):
        with pytest.raises(nn.Error, match="iteration: found"):
            second.reset_progress(iteration=count)


def test_the_base_hash_is_an_adapters(tmp_path):
    (model := network(train_only="head")).save_adapter(tmp_path / "a.safetensors")
    model.fit(X, Y)
    with safe_open(tmp_path / "a.safetensors", "numpy") as file:
        assert model.weights.frozen_hash() == file.metadata()["nntrainer.base"]


def test_without_flower_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr", None)
    with pytest.raises(nn.Error, match=r"nntrainer-core\[flower\]"):
        importlib.import_module("nntrainer_flower")
