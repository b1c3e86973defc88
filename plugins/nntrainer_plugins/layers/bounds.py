"""Layers that choose one of their operands, so they are exact however far apart those are."""

import math
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.arithmetic import BinaryLayer

_LARGEST = float(np.finfo(np.float32).max)


class Clamp(nn.Layer):
    """y = min(max(x, low), high), with fixed bounds. The slope at a bound is 0."""

    replayable = True

    low: float | None = nn.prop(
        default=None, at_least=-_LARGEST, at_most=_LARGEST, help="The least value, if there is one."
    )
    high: float | None = nn.prop(
        default=None, at_least=-_LARGEST, at_most=_LARGEST, help="The most, if there is one."
    )

    examples = (
        nn.Example(low=-0.5, high=0.25, input_shape="2:3:4"),
        nn.Example(low=0.1, input_shape="2:3:4"),
    )

    @property
    def _bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def validate(self) -> None:
        low, high = self._bounds
        if high < low:
            raise nn.Error(f"found {high:g}, but it needs at least low, {low:g}", key="high")

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(
            layout="any",
            in_place=True,
            derivative_in_place=True,
            derivative_reads=["output"],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.clamp_forward(ctx.input, *self._bounds, ctx.output, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = ctx.output_grad, ctx.input_grad
        kernels.clamp_derivative(ctx.output, *self._bounds, dy, dx, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return np.clip(ctx.input, self.low, self.high)


class Extreme(BinaryLayer):
    derivative_reads = ("input",)

    def finalize(self, ctx: nn.InitContext) -> None:
        super().finalize(ctx)
        size = ctx.input_shapes[0].sample_size
        ctx.request_tensor("shares", (size,), lifespan="backward", per_sample=True)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, (da, db), threads = ctx.output_grad, ctx.input_grads, ctx.threads
        shares = ctx.tensors["shares"].reshape(dy.shape)
        # An input is chosen where it exceeds the other, or for a minimum where the other does.
        a, b = ctx.inputs if self.operation == "maximum" else ctx.inputs[::-1]
        if db is not None:
            kernels.strided_combine("exceeds", b, a, shares, threads=threads)
            kernels.strided_sum(dy, db, times=shares, threads=threads)
        if da is not None:
            kernels.strided_combine("exceeds", a, b, shares, threads=threads)
            kernels.strided_combine("multiply", dy, shares, da, threads=threads)


class Maximum(Extreme):
    """y = max(a, b), shaped as a. Where b has an axis of length 1, it is repeated along it.

    Equal values get half of the derivative each.
    """

    replayable = True

    operation = "maximum"
    examples = (nn.Example(input_shape="2:3:4,2:1:4"),)


class Minimum(Extreme):
    """y = min(a, b), shaped as a. Where b has an axis of length 1, it is repeated along it.

    Equal values get half of the derivative each.
    """

    replayable = True

    operation = "minimum"
    examples = (nn.Example(input_shape="2:3:4,2:3:4"),)
