import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core import kernels


def network(kind, layer=None, side=4, **settings):
    def convolution():
        return nn.layer(kind, filters=12, kernel_size=3, padding=1, **layer or {})

    layers = [nn.layer("input", input_shape=f"9:{side}:{side}"), convolution(), convolution()]
    optimizer = nn.optimizer("sgd", learning_rate=1.0)
    return nn.Model(layers, loss="mse", optimizer=optimizer, batch_size=20, **settings)


def outcome(model, side=4, batch=20):
    """The predictions, and what a step does to each weight."""
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((batch, n, side, side), np.float32) for n in (9, 12))
    predictions, before = model.predict(x), dict(model.weights)
    model.train_step(x, y)
    return [predictions, *(model.weights[name] - before[name] for name in before)]


def same_bits(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("kind", ["conv2d", "conv2dtranspose"])
@pytest.mark.parametrize("side", [2, 7])
def test_either_switch_changes_only_the_rounding(kind, side):
    fast = outcome(network(kind, side=side), side)
    direct = outcome(network(kind, {"winograd": False}, side), side)
    assert same_bits(outcome(network(kind, {"winograd": True}, side, winograd=False), side), direct)
    assert same_bits(fast, direct) == (kernels.isa() == "plain")
    for got, wanted in zip(fast, direct, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


def test_a_batch_too_small_for_it_goes_the_direct_way_in_the_same_scratch():
    direct = outcome(network("conv2d", winograd=False), batch=1)
    assert same_bits(outcome(network("conv2d"), batch=1), direct)


def test_a_saved_model_keeps_the_switch(tmp_path):
    network("conv2d", winograd=False).save(tmp_path / "model.ini")
    loaded = nn.Model.load(tmp_path / "model.ini")
    assert same_bits(outcome(loaded), outcome(network("conv2d", {"winograd": False})))
