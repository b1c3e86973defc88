"""Layers that apply one function of the kernels' table to each value."""

from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels


class ElementwiseLayer(nn.Layer):
    """`_function` is a name in `kernels.ELEMENTWISE`, or None to change nothing."""

    _function: str | None = None
    _exponent: float = 1.0

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        self._reads = kernels.ELEMENTWISE[self._function].reads if self._function else None
        ctx.declare(
            layout="any",
            view=not self._function,
            derivative_reads=[self._reads] if self._reads else [],
            in_place=True,
            derivative_in_place=True,
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        if not self._function:
            kernels.copy(ctx.input, ctx.output, threads=ctx.threads)
            return
        kernels.activation_forward(
            self._function, ctx.input, ctx.output, exponent=self._exponent, threads=ctx.threads
        )

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = ctx.output_grad, ctx.input_grad
        if not self._function:
            kernels.copy(dy, dx, threads=ctx.threads)
            return
        at = getattr(ctx, self._reads) if self._reads else dy
        kernels.activation_derivative(
            self._function, at, dy, dx, exponent=self._exponent, threads=ctx.threads
        )

    def export(self, ctx: nn.ExportContext) -> Any:
        if self._function == "pow":
            return ctx.input**self._exponent
        return ctx.activation(self._function or "none", ctx.input)


class Negative(ElementwiseLayer):
    """y = -x"""

    replayable = True

    _function = "negative"
    examples = (nn.Example(input_shape="2:3:4"),)


class Sqrt(ElementwiseLayer):
    """y = √x. A negative x gives NaN, and the slope at 0 is infinite."""

    replayable = True

    _function = "sqrt"
    examples = (nn.Example(input_shape="2:3:4", input_range=(0.5, 4)),)


class Sin(ElementwiseLayer):
    """y = sin(x), with x in radians."""

    replayable = True

    _function = "sin"
    examples = (nn.Example(input_shape="2:3:4"),)


class Cos(ElementwiseLayer):
    """y = cos(x), with x in radians."""

    replayable = True

    _function = "cos"
    examples = (nn.Example(input_shape="2:3:4"),)


class Tan(ElementwiseLayer):
    """y = tan(x), with x in radians."""

    replayable = True

    _function = "tan"
    examples = (nn.Example(input_shape="2:3:4", input_range=(-1.2, 1.2)),)


class Pow(ElementwiseLayer):
    """y = x ^ exponent. A negative x gives NaN unless the exponent is a whole number."""

    replayable = True

    exponent: float = nn.prop(
        default=1.0, at_least=-1e38, at_most=1e38, help="It may be negative, or a fraction."
    )

    examples = (nn.Example(exponent=2.5, input_shape="2:3:4", input_range=(0.5, 2)),)

    def finalize(self, ctx: nn.InitContext) -> None:
        self._function, self._exponent = None if self.exponent == 1 else "pow", self.exponent
        super().finalize(ctx)


class Cast(ElementwiseLayer):
    """Rounds each value to the precision of a type. The derivative passes unchanged.

    The result is still stored, and computed with, as float32.
    """

    replayable = True

    tensor_dtype: Literal["FP32", "FP16"] = nn.prop(
        default="FP32", help="FP32 changes nothing. In FP16, sizes from 65520 on are infinite."
    )

    examples = (nn.Example(input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        self._function = "round_to_half" if self.tensor_dtype == "FP16" else None
        super().finalize(ctx)
        ctx.declare(passes_derivative=True)
