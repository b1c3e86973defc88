"""What the references cannot show of the image layers: refusals, and how they draw."""

import re

import numpy as np
import pytest

import nntrainer_core as nn
from tests.oracle.probes import Draws


@pytest.mark.parametrize(
    ("type_name", "properties", "message"),
    [
        ("conv2d", {"groups": 4}, "groups: found 4, but it needs to divide the 6 filters"),
        ("conv2dtranspose", {"groups": 3}, "groups: found 3, but it needs to divide the 4 chann"),
        ("conv2d", {"padding": "causal"}, "padding: found 'causal'"),
        ("conv2dtranspose", {"padding": 2}, "padding: found 2, which takes 4x4 from an output"),
        ("conv1d", {}, "conv1d needs a height of 1"),
        ("conv1d", {"padding": "1,1,1,1"}, "padding: found '1,1,1,1', but it needs valid, same, c"),
        ("conv1d", {"kernel_size": 9, "input_shape": "4:1:5"}, "kernel_size: the window covers"),
    ],
)
def test_refusals(type_name, properties, message):
    given = {"filters": 6, "kernel_size": 2, "input_shape": "4:3:5"} | properties
    with pytest.raises(nn.Error, match=re.escape(message)):
        nn.Model([nn.layer(type_name, **given)]).plan()


@pytest.mark.parametrize(("given", "last"), [({"keep_bias": True}, "it/bias"), ({}, "it/filter")])
def test_conv1d_can_keep_a_disabled_bias(given, last):
    properties = {"filters": 1, "kernel_size": 2, "input_shape": 5, "disable_bias": True}
    assert (
        list(nn.Model([nn.layer("conv1d", name="it", **properties, **given)]).weights)[-1] == last
    )


AUGMENTATIONS = {"preprocess_flip": {}, "preprocess_translate": {"random_translate": -0.25}}


def draws_of(type_name, samples, steps=1, **settings):
    layer = nn.layer(type_name, name="it", input_shape="1:2:2", **AUGMENTATIONS[type_name])
    model = nn.Model([layer], loss="mse", optimizer="sgd", **settings)
    x = np.zeros((samples, 1, 2, 2))
    with model.watch(draws := Draws()):
        for _ in range(steps):
            model.train_step(x, x)
    return draws["it"]


@pytest.mark.parametrize(
    ("type_name", "limits"), [("preprocess_flip", (0, 1)), ("preprocess_translate", (-0.25, 0.25))]
)
def test_both_draws_are_uniform_and_independent(type_name, limits):
    counts, *_ = np.histogram2d(*draws_of(type_name, 4000).T, bins=4, range=[limits] * 2)
    assert counts.sum() == 4000
    assert np.abs(counts - 250).max() < 4 * 250**0.5


@pytest.mark.parametrize("type_name", AUGMENTATIONS)
def test_draws_follow_the_seed_the_step_and_the_row(type_name):
    first = draws_of(type_name, 5)
    np.testing.assert_array_equal(draws_of(type_name, 9, threads=2)[:5], first)
    assert (draws_of(type_name, 5, steps=2) != first).all()
    assert (draws_of(type_name, 5, seed=1) != first).all()


@pytest.mark.parametrize("type_name", [*AUGMENTATIONS, "preprocess_l2norm"])
def test_preprocessing_cannot_follow_a_trainable_layer(type_name):
    dense = nn.layer("fully_connected", unit=2, input_shape=2)
    layers = [dense, nn.layer(type_name, **AUGMENTATIONS.get(type_name, {}))]
    with pytest.raises(nn.Error, match="cannot follow a trainable layer"):
        nn.Model(layers, loss="mse", optimizer="sgd").plan()
