"""Layers that move no value, and so cost nothing."""

from dataclasses import dataclass
from typing import Any, Self

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.addition import add_all
from nntrainer_plugins.layers.passing import PassingLayer

# Far more than any model reads, so that a mistyped number is refused before it is planned.
_MOST_OUTPUTS = 4096


@dataclass(frozen=True)
class Target:
    """One sample's shape, or None for all its values in one row."""

    shape: nn.Shape | None

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if str(value).strip() == "-1":
            return cls(None)
        return cls(nn.Shape.parse(value).replace(batch=1))

    def __str__(self) -> str:
        return str(self.shape or -1)


class Reshape(PassingLayer):
    """The same values in another shape, in the same channel, height, width order."""

    replayable = True

    target_shape: Target = nn.prop(help="One sample's channel:height:width, or -1 to flatten it.")

    examples = (nn.Example(target_shape="4:1:6", input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        target = self.target_shape.shape or nn.Shape(1, 1, 1, shape.sample_size)
        if target.sample_size != shape.sample_size:
            raise nn.Error(
                f"found {target}, which holds {target.sample_size} values, but it needs to hold "
                f"the {shape.sample_size} of the input, {shape}",
                key="target_shape",
            )
        ctx.set_output(target)
        self._sample = target.sample
        ctx.declare(
            # While the channels stay, the order is the same in NHWC too.
            layout="any" if target.channel == shape.channel else "nchw",
            view=True,
            derivative_reads=[],
            independent_samples=True,
        )

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input.reshape(-1, *self._sample)


class Identity(PassingLayer):
    """Output i is input i, for any number of inputs."""

    replayable = True

    examples = (nn.Example(input_shape="2:3:4,5"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_outputs(ctx.input_shapes)
        ctx.declare(layout="any", view=True, derivative_reads=[], independent_samples=True)


class MultiOut(nn.Layer):
    """Gives its input as each of the outputs that are read, and sums their derivatives.

    Any output may be read by several layers, so only files that NNTrainer wrote need this one.
    """

    replayable = True

    examples = (nn.Example(outputs=3, input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        if ctx.outputs_used > _MOST_OUTPUTS:
            raise nn.Error(
                f"a layer reads its output {ctx.outputs_used - 1}, but it has at most "
                f"{_MOST_OUTPUTS}"
            )
        self._count = max(ctx.outputs_used, 1)
        ctx.set_outputs([ctx.input_shape] * self._count)
        ctx.declare(
            layout="any",
            view=True,
            derivative_in_place=True,
            derivative_reads=[],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        for y in ctx.outputs:
            kernels.copy(ctx.input, y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        add_all(ctx.output_grads, ctx.input_grad, ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return [ctx.input] * self._count
