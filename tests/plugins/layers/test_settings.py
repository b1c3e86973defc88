"""Properties of the built-in layers. Their arithmetic answers to the float64 reference."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source


def model_of(type_name, shape="2:7:9", **properties):
    return nn.Model([source(shape), nn.layer(type_name, name="it", **properties)])


@pytest.mark.parametrize(
    ("properties", "shape"),
    [
        ({}, "4:5:7"),
        ({"padding": "SAME", "stride": 2}, "4:4:5"),
        ({"padding": 1}, "4:7:9"),
        ({"padding": (0, 2)}, "4:5:11"),
        ({"padding": "[1, 0, 0, 3]"}, "4:6:10"),
        ({"dilation": "3,1"}, "4:1:7"),
    ],
)
def test_convolution_shapes(properties, shape):
    model = model_of("conv2d", filters=4, kernel_size=3, **properties)
    assert str(model.outputs[0].shape) == shape


def test_flatten_joins_a_range_of_axes():
    assert str(model_of("flatten", end_dimension=2).outputs[0].shape) == "1:14:9"
    assert str(model_of("flatten", start_dimension=2).outputs[0].shape) == "2:1:63"


@pytest.mark.parametrize(
    ("type_name", "properties", "message"),
    [
        ("conv2d", {"filters": 1, "kernel_size": 8}, "[it] kernel_size: the window covers 8x8"),
        ("conv2d", {"filters": 1, "kernel_size": 1, "padding": "1,2,3"}, "padding: found '1,2,3'"),
        ("conv2d", {"filters": 10**9, "kernel_size": 1, "padding": 999}, "too large"),
        ("pooling2d", {"pooling": "max"}, "pool_size: no value was given"),
        ("pooling2d", {"pooling": "max", "pool_size": 2, "padding": 2}, "[it] padding: found 2"),
        ("pooling2d", {"pooling": "global_max", "stride": 2}, "stride: found"),
        ("pooling2d", {"pooling": "global_max", "padding": "same"}, "padding: found same"),
        ("batch_normalization", {"momentum": 1}, "momentum: found 1"),
        ("dropout", {"dropout_rate": 1.5}, "dropout_rate: found 1.5"),
        ("flatten", {"start_dimension": 3, "end_dimension": 2}, "start_dimension: found 3"),
    ],
)
def test_settings_that_cannot_work_are_refused(type_name, properties, message):
    with pytest.raises(nn.Error) as caught:
        model_of(type_name, **properties).plan()
    assert message in str(caught.value)


def test_standardization_has_nntrainers_scale_unless_asked():
    x = np.random.default_rng(0).normal(3, 2, size=(2, 16))
    for unit_variance, deviation in [(False, 4), (True, 1)]:
        model = nn.Model([source(16, standardization=True, unit_variance=unit_variance)])
        np.testing.assert_allclose(model.predict(x).std(axis=1), deviation, rtol=1e-5)


def test_rescaling_cannot_follow_a_trainable_layer():
    layers = [source(2), dense(2), nn.layer("input", normalization=True)]
    with pytest.raises(nn.Error, match="normalization: it has no derivative"):
        nn.Model(layers, loss="mse", optimizer="sgd").plan()
