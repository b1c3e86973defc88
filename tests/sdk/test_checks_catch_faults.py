"""Each check catches a fault of its kind, and passes what is only unusual."""

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_sdk import check
from nntrainer_sdk.conformance.suite import KINDS, collect
from tests.sdk import (
    broken_budget,
    broken_exports,
    broken_indices,
    broken_layers,
    broken_others,
    broken_runners,
)
from tests.support import Gain

BROKEN = [
    cls
    for module in (
        broken_budget,
        broken_exports,
        broken_indices,
        broken_layers,
        broken_others,
        broken_runners,
    )
    for cls in vars(module).values()
    if isinstance(cls, type) and "caught_by" in vars(cls)
]
SHAPE = [nn.Example(input_shape="2:4:5")]


@pytest.mark.parametrize("cls", BROKEN, ids=lambda cls: cls.__name__)
def test_a_broken_plugin_is_caught(cls):
    name, words = cls.caught_by
    (item,) = (
        item for item in collect(cls, vars(cls).get("examples", SHAPE)) if item.check.name == name
    )
    result = item.run()
    assert result.status == "failed"
    assert words in result.message


def test_a_sound_runner_passes():
    assert check(broken_runners.Rows).passed


def test_every_check_has_a_broken_plugin():
    def identity(cls):
        return next(c for c in KINDS[cls.plugin_kind][2] if c.name == cls.caught_by[0]).run

    uncaught = {c.run for _, _, checks in KINDS.values() for c in checks} - set(
        map(identity, BROKEN)
    )
    assert [run.__name__ for run in uncaught] == ["allocations"]  # a report, tested below


class Steep(nn.Layer):
    def forward(self, ctx):
        ctx.output = np.sin(20 * ctx.input)

    def calc_derivative(self, ctx):
        ctx.input_grad = 20 * np.cos(20 * ctx.input) * ctx.output_grad


class Sawtooth(nn.Layer):
    """A kink every eighth of a unit, so that most steps cross one."""

    def forward(self, ctx):
        ctx.output = np.abs(ctx.input % 0.25 - 0.125)

    def calc_derivative(self, ctx):
        ctx.input_grad = np.sign(ctx.input % 0.25 - 0.125) * ctx.output_grad


class Offset(nn.Layer):
    """Its outputs are far from zero, where float32 is coarse."""

    def forward(self, ctx):
        ctx.output = np.tanh(ctx.input) + 100

    def calc_derivative(self, ctx):
        ctx.input_grad = (1 - np.tanh(ctx.input) ** 2) * ctx.output_grad


class Product(nn.Layer):
    def finalize(self, ctx):
        first, second = ctx.input_shapes
        ctx.set_outputs([first, second])

    def forward(self, ctx):
        ctx.outputs = ctx.inputs[0] * ctx.inputs[1], ctx.inputs[0] - ctx.inputs[1]

    def calc_derivative(self, ctx):
        (a, b), (product, difference) = ctx.inputs, ctx.output_grads
        ctx.input_grads = product * b + difference, product * a - difference


class Centre(nn.Layer):
    def forward(self, ctx):
        ctx.output = ctx.input - ctx.input.mean(axis=0)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad - ctx.output_grad.mean(axis=0)


class Noise(nn.Layer):
    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.request_tensor("noise", ctx.input_shape.sample, per_sample=True)

    def forward(self, ctx):
        ctx.random_uniform(ctx.tensors["noise"])
        ctx.output = ctx.input * ctx.tensors["noise"]

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * ctx.tensors["noise"]


class Block(nn.Composite):
    def compose(self, ctx):
        y = ctx.add("batch_normalization", ctx.add(Gain(), ctx.input), activation="relu")
        return ctx.add("addition", ctx.add("dropout", y, dropout_rate=0.2), ctx.input)


class SharesInside(nn.Composite):
    def compose(self, ctx):
        return ctx.add(Gain(), ctx.add(Gain(), ctx.input, name="gain"), shared_from="gain")


@pytest.mark.parametrize(
    "cls",
    [
        *(Gain, Steep, Sawtooth, Offset, Product, Centre, Noise, Block, broken_others.ManyFromFew),
        *(broken_layers.Square, broken_layers.Squares, broken_indices.Lookup, SharesInside),
        *(broken_others.Numbers, broken_others.Counts, broken_others.InARow),
        *(broken_budget.Noise, broken_budget.GainInParts, broken_budget.Halves),
        broken_budget.PartsBesideRows,
    ],
    ids=lambda cls: cls.__name__,
)
def test_a_sound_plugin_passes(cls):
    report = check(cls, None if cls is Product else SHAPE)
    assert [(result.check, result.message) for result in report.failures] == []
    assert report.passed


@pytest.mark.parametrize("base", [Steep, Sawtooth, Offset, Noise])
def test_one_percent_shows_in_awkward_functions_too(base):
    class Off(base):
        def calc_derivative(self, ctx):
            super().calc_derivative(ctx)
            ctx.input_grad *= 1.01

    (item,) = (item for item in collect(Off, SHAPE) if item.check.name == "derivative")
    assert "is wrong" in item.run().message


def test_allocations_outside_the_arena_are_reported():
    def note(cls):
        (item,) = (item for item in collect(cls, SHAPE) if item.check.name == "allocations")
        return item.run().message

    assert "512 KiB of input: 512 KiB in forward" in note(broken_layers.Square)
    assert note(type(nn.layer("flatten"))).endswith("no arrays")
