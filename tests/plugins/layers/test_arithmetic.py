"""The activations, and the layers that shape, join or compute, inside models."""

from typing import get_args

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_plugins.layers.activation import ActivationName
from nntrainer_sdk.conformance.layer_rig import Data, Setting
from nntrainer_sdk.conformance.suite import rigs
from tests.oracle import probes
from tests.oracle.functions import FUNCTIONS
from tests.support import Gain, source


def through(type_name, x, dy, **properties):
    """The output and the input's derivative, for one sample."""
    x, dy = (np.array(values, np.float32).reshape(1, 1, 1, -1) for values in (x, dy))
    (rig,) = rigs(type_name, [nn.Example(input_shape=x.size, **properties)], None, None)
    found = rig.run(Setting(aliasing=True, batch_size=1), Data([x], [dy]))
    return found["output 0"].ravel(), found["the derivative for input 0"].ravel()


def trainer(layers, loss="mse", **keywords):
    optimizer = nn.optimizer("sgd", learning_rate=1)
    return nn.Model(layers, loss=loss, optimizer=optimizer, **keywords)


def reading(type_name, shapes, **properties):
    sources = [source(shape, name=f"in{i}") for i, shape in enumerate(shapes.split())]
    names = [each.name for each in sources]
    return nn.Model([*sources, nn.layer(type_name, name="it", input_layers=names, **properties)])


def test_sqrt_at_4_with_incoming_gradient_3_gives_three_quarters():
    assert through("sqrt", 4, 3) == (2, 0.75)


def test_cos_at_a_half_with_incoming_gradient_2():
    assert through("cos", 0.5, 2)[1] == pytest.approx([-0.9588511], abs=1e-7)


@pytest.mark.parametrize("follower", ["none", "relu", "tanh", "swish", "negative", "sin"])
@pytest.mark.parametrize("name", ["gelu", "swish"])
def test_gelu_and_swish_keep_the_input_that_their_derivative_needs(name, follower):
    """Nothing else reads that input, and the layer and each follower offer to work in place."""
    is_activation = follower in get_args(ActivationName)
    layers = [
        nn.layer("weight", name="x", weight_name="x", dim=12, input_shape=1),
        nn.layer("activation", activation=name),
        nn.layer("activation", activation=follower) if is_activation else nn.layer(follower),
    ]
    model, x = trainer(layers, "constant_derivative", batch_size=1), np.linspace(-3, 3, 12)
    model.weights["x/x"] = x
    with probes.watching(model, probes.Poison()):
        model.train_step(np.zeros((1, 1)), np.zeros((1, 12)))
    y, slope = FUNCTIONS[name](x)
    step = x - model.weights["x/x"].ravel()
    np.testing.assert_allclose(step, slope * FUNCTIONS[follower](y)[1], atol=1e-6)


def test_softmax_on_2_3_4_sums_to_one_along_the_width():
    """Also behind a convolution, where the channel is the last axis in memory."""
    x = np.random.default_rng(0).normal(size=(5, 2, 3, 4))
    for front in ([], [nn.layer("conv2d", filters=2, kernel_size=1)]):
        layers = [source("2:3:4"), *front, nn.layer("activation", activation="softmax")]
        p = nn.Model(layers).predict(x)
        assert p.shape == x.shape
        np.testing.assert_allclose(p.sum(axis=3), 1, rtol=1e-6)


def test_the_layer_offers_every_activation_of_the_table():
    assert set(get_args(ActivationName)) == {"none", "softmax", *nn.kernels.ACTIVATIONS}


def test_a_cast_to_fp16_rounds_and_passes_the_derivative():
    y, dx = through("cast", [0.1, 2049], [0.1, 3], tensor_dtype="fp16")
    np.testing.assert_array_equal(y, np.float16([0.1, 2049]))
    np.testing.assert_array_equal(dx, np.float32([0.1, 3]))


@pytest.mark.parametrize("samples", [1, 3, 4])
def test_constant_derivative_sends_ones_whatever_the_batch(samples):
    model = trainer([Gain(name="gain", input_shape=2)], "constant_derivative", batch_size=4)
    assert model.train_step(np.ones((samples, 2)), np.zeros((samples, 2))) == 1
    np.testing.assert_allclose(model.weights["gain/gain"], 1 - samples, atol=1e-6)


def conv(name, **properties):
    return nn.layer("conv2d", name=name, filters=6, kernel_size=1, **properties)


def test_nothing_between_convolutions_leaves_their_layout():
    layers = [
        conv("first", input_shape="1:4:5", activation="hard_swish"),
        nn.layer("pooling2d", pooling="global_average"),
        conv("scale", activation="hard_sigmoid"),
        nn.layer("multiply", name="scaled", input_layers="first,scale"),
        nn.layer("split", name="halves", axis=1, split_number=2),
        nn.layer("swiglu", name="gated", input_layers="halves(0),halves(1)"),
        nn.layer("concat", axis=1, input_layers="gated,halves(1),first"),
        nn.layer("channel_shuffle", split_number=3),
        nn.layer("slice", axis=1, start_index=2, end_index=9),
        nn.layer("reshape", target_shape="7:2:10"),
        nn.layer("reduce_mean", axis=2),
        conv("last"),
        nn.layer("reduce_mean"),
    ]
    steps = trainer(layers).plan().routes["train"].schedule.steps
    assert [step.node for step in steps if step.operation == "transpose"] == []


@pytest.mark.parametrize(
    ("type_name", "properties"),
    [
        ("reshape", {"target_shape": "3:2:2"}),
        ("identity", {}),
        ("multiout", {}),
        ("cast", {}),
        ("concat", {}),
        ("transpose", {}),
        ("permute", {"direction": "1,3,2"}),
        ("reduce_sum", {"axis": 2}),
        ("split", {"axis": 2}),
        ("slice", {"axis": 3, "start_index": 1, "end_index": 5}),
    ],
)
def test_a_layer_that_moves_no_value_is_a_view(type_name, properties):
    model = trainer([Gain(input_shape="3:1:4"), nn.layer(type_name, name="it", **properties)])
    steps = [s for s in model.plan().routes["train"].schedule.steps if s.node == "it"]
    assert [(s.operation, bool(s.views)) for s in steps] == [
        ("forward", True),
        ("derivative", True),
    ]


def test_gather_names_the_layer_and_an_index_out_of_range_and_then_still_works():
    model, data = reading("gather", "3 2", axis=3), np.array([[10, 20, 30]])
    with pytest.raises(nn.Error, match=r"(?s)\bit\b.*found the index 3 in sample 0.* from 0 to 2"):
        model.predict([data, np.array([[0, 3]])])
    assert model.predict([data, np.array([[2, 0]])]).tolist() == [[30, 10]]


@pytest.mark.parametrize(
    ("target", "shape"), [("-1", "1:1:24"), ("8:4:3:2", "4:3:2"), ((4, 6), "1:4:6")]
)
def test_a_target_shape_survives_saving(tmp_path, target, shape):
    reading("reshape", "2:3:4", target_shape=target).save(tmp_path / "model.ini")
    assert str(nn.Model.load(tmp_path / "model.ini").outputs[0].shape) == shape


@pytest.mark.parametrize(
    ("type_name", "shapes", "properties", "message"),
    [
        ("reshape", "2:3:4", {"target_shape": "5:5"}, "target_shape.*holds 25.* the 24"),
        ("reshape", "2:3:4", {"target_shape": "2:-1"}, "target_shape.*'2:-1'"),
        ("permute", "2:3:4", {"direction": "1,1,2"}, "direction.*each of 1, 2 and 3 once"),
        ("concat", "2:3:4 3:3:4", {}, "input_layers.*only in the width .the default"),
        ("concat", "2:3:4", {"axis": 0}, "axis.*at least 1"),
        ("split", "2:3:4", {"axis": 3, "split_number": 3}, "split_number.*divide the width"),
        ("slice", "4", {"axis": 3, "start_index": 2, "end_index": 2}, "end_index.*above start"),
        ("slice", "4", {"axis": 3, "start_index": 2, "end_index": 6}, "end_index.*at most 5"),
        ("add", "4", {}, "input_layers.*one input, but this layer takes two"),
        ("multiply", "2:1:1 2:3:4", {}, "input_layers.*the other way round"),
        ("divide", "4 3", {}, "input_layers.*1:1:4, 1:1:3"),
        ("swiglu", "4 1", {}, "input_layers.*one shape"),
        ("matmul", "2:3:4 2:3:4", {}, "input_layers.*a height of 4"),
        ("matmul", "2:3:4 3:4:4", {}, "input_layers.*2 channels or 1"),
        ("gather", "2:3:4 2:2:4", {"axis": 3}, "input_layers.*apart from the width"),
        ("channel_shuffle", "6:1:1", {"split_number": 4}, "split_number.*6 channels"),
        ("channel_shuffle", "6:1:1", {"split_number": 6}, "split_number.*at least 2"),
        ("cast", "4", {"tensor_dtype": "QINT8"}, "tensor_dtype.*QINT8"),
        ("weight", "1", {"dim": "2:1:1:3", "weight_name": "w"}, "dim.*a batch of 2"),
        ("weight", "1", {"dim": "3", "weight_name": "a b"}, "weight_name.*'a b'"),
    ],
)
def test_refusals(type_name, shapes, properties, message):
    with pytest.raises(nn.Error, match=message):
        reading(type_name, shapes, **properties).plan()


def test_a_mistyped_output_of_a_multiout_is_refused():
    last = nn.layer("identity", input_layers="many(9999)")
    with pytest.raises(nn.Error, match="output 9999, but it has at most"):
        nn.Model([nn.layer("multiout", name="many", input_shape=1), last]).plan()
