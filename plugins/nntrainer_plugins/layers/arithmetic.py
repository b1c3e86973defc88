"""Arithmetic on two inputs, value by value.

The derivative for b always comes first, since that for a may overwrite the incoming one.
"""

from typing import Any, ClassVar, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import misfit, repeats_into, two_inputs


class BinaryLayer(nn.Layer):
    operation: ClassVar[Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]]
    derivative_reads: ClassVar[tuple[str, ...]] = ()

    def finalize(self, ctx: nn.InitContext) -> None:
        a, b = two_inputs(ctx)
        if not repeats_into(b, a):
            hint = ". List them the other way round" * repeats_into(a, b)
            raise misfit(ctx, f"each axis of the second needs the first's length, or 1{hint}")
        ctx.set_output(a)
        ctx.declare(
            layout="any",
            in_place=True,
            derivative_in_place=True,
            derivative_reads=self.derivative_reads,
            passes_derivative=self.operation == "add" and a == b,
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        a, b = ctx.inputs
        kernels.strided_combine(self.operation, a, b, ctx.output, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return getattr(np, self.operation)(*ctx.inputs)


class SignedSum(BinaryLayer):
    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, (da, db) = ctx.output_grad, ctx.input_grads
        if db is not None:
            sign = 1 if self.operation == "add" else -1
            kernels.strided_sum(dy, db, factor=sign, threads=ctx.threads)
        if da is not None:
            kernels.copy(dy, da, threads=ctx.threads)


class Add(SignedSum):
    """y = a + b, shaped as a. Where b has an axis of length 1, it is repeated along it."""

    replayable = True

    operation = "add"
    examples = (nn.Example(input_shape="2:3:4,2:1:4"),)


class Subtract(SignedSum):
    """y = a - b, shaped as a. Where b has an axis of length 1, it is repeated along it."""

    replayable = True

    operation = "subtract"
    examples = (nn.Example(input_shape="2:3:4,2:3:4"),)


class Multiply(BinaryLayer):
    """y = a b, shaped as a. Where b has an axis of length 1, it is repeated along it."""

    replayable = True

    operation = "multiply"
    derivative_reads = ("input",)
    examples = (nn.Example(input_shape="2:3:4,2:1:1"),)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        (a, b), dy, (da, db) = ctx.inputs, ctx.output_grad, ctx.input_grads
        if db is not None:
            kernels.strided_sum(dy, db, times=a, threads=ctx.threads)
        if da is not None:
            kernels.strided_combine("multiply", dy, b, da, threads=ctx.threads)


class Divide(BinaryLayer):
    """y = a / b, shaped as a. Where b has an axis of length 1, it is repeated along it."""

    replayable = True

    operation = "divide"
    derivative_reads = ("input(1)", "output")
    examples = (nn.Example(input_shape="2:3:4,1:3:1", input_range=(0.5, 2)),)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        b, dy, (da, db) = ctx.inputs[1], ctx.output_grad, ctx.input_grads
        if db is not None:
            kernels.strided_sum(dy, db, times=ctx.output, factor=-1, threads=ctx.threads)
            kernels.strided_combine("divide", db, b, db, threads=ctx.threads)
        if da is not None:
            kernels.strided_combine("divide", dy, b, da, threads=ctx.threads)


class SwiGLU(BinaryLayer):
    """y = swish(a) b, for two inputs of one shape, where swish(a) = a sigmoid(a)."""

    replayable = True

    operation = "multiply"
    derivative_reads = ("input",)
    examples = (nn.Example(input_shape="2:3:4,2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        if len(set(two_inputs(ctx))) > 1:
            raise misfit(ctx, "the gate and the values need one shape")
        super().finalize(ctx)

    def forward(self, ctx: nn.RunContext) -> None:
        self._gate(ctx, ctx.inputs[1], ctx.output)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        (a, b), dy, (da, db) = ctx.inputs, ctx.output_grad, ctx.input_grads
        if db is not None:
            self._gate(ctx, dy, db)
        if da is not None:
            kernels.strided_combine("multiply", dy, b, da, threads=ctx.threads)
            kernels.activation_derivative("swish", a, da, da, threads=ctx.threads)

    def _gate(self, ctx: nn.RunContext, values: nn.Array, out: nn.Array) -> None:
        kernels.activation_forward("swish", ctx.inputs[0], out, threads=ctx.threads)
        kernels.strided_combine("multiply", out, values, out, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.activation("swish", ctx.input) * ctx.inputs[1]
