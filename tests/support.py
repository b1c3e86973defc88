"""What tests in several folders share."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the public test data is not beside the checkout, in ../shared"
)

# The arguments of `nntrainer new` for each project that it can write.
SCAFFOLDS = [
    *([kind] for kind in ("layer", "loss", "optimizer", "scheduler", "producer", "planner")),
    ["callback"],
    ["layer", "--composite"],
    ["layer", "--c"],
]


class Gain(nn.Layer):
    """y = x * gain, with one learned gain per column. It declares nothing."""

    initial: float = 1.0

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("gain", (ctx.input_shape.width,), init=self.initial)

    def forward(self, ctx):
        np.multiply(ctx.input, ctx.weights["gain"], out=ctx.output)

    def calc_gradient(self, ctx):
        np.einsum("bchw,bchw->w", ctx.input, ctx.output_grad, out=ctx.grads["gain"])

    def calc_derivative(self, ctx):
        np.multiply(ctx.output_grad, ctx.weights["gain"], out=ctx.input_grad)


def source(shape, **properties):
    return nn.layer("input", input_shape=shape, **properties)


def dense(unit, **properties):
    return nn.layer("fully_connected", unit=unit, **properties)


def small_classifier(**keywords):
    """A model for 2:6:6 images and 3 classes, with each thing that makes a step stateful."""
    layers = [
        source("2:6:6", name="image"),
        nn.layer("conv2d", name="conv", filters=4, kernel_size=3),
        nn.layer("batch_normalization", name="norm", activation="relu", flatten=True),
        nn.layer("dropout", name="drop", dropout_rate=0.25),
        dense(3, name="head", activation="softmax"),
    ]
    defaults = {"loss": "cross", "optimizer": nn.optimizer("adam", learning_rate=0.01)}
    return nn.Model(layers, **defaults | {"batch_size": 4} | keywords)


def small_data(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 2, 6, 6)).astype(np.float32), rng.integers(3, size=count)


def same_weights(a, b):
    a, b = (each.weights if isinstance(each, nn.Model) else each for each in (a, b))
    return list(a) == list(b) and all(np.array_equal(a[name], b[name]) for name in a)


def script(path, *words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [path, *map(str, words)])
        runpy.run_path(str(ROOT / path), run_name="__main__")
