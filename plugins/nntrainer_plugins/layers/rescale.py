from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels

_LARGEST = float(np.finfo(np.float32).max)


class Rescale(nn.Layer):
    """y = factor x + offset, with two fixed numbers."""

    replayable = True

    factor: float = nn.prop(
        default=1.0, at_least=-_LARGEST, at_most=_LARGEST, help="What multiplies each value."
    )
    offset: float = nn.prop(
        default=0.0, at_least=-_LARGEST, at_most=_LARGEST, help="What is then added."
    )

    examples = (
        nn.Example(factor=-0.5, input_shape="2:3:4"),
        nn.Example(factor=2, offset=-1, input_shape="2:3:4"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        if self.offset:
            ctx.request_tensor("offset", (1, 1, 1, 1), lifespan="forward")
        ctx.declare(
            layout="any",
            in_place=True,
            derivative_in_place=True,
            passes_derivative=self.factor == 1,
            derivative_reads=[],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        y = ctx.output
        kernels.scale(ctx.input, self.factor, y, threads=ctx.threads)
        if self.offset:
            kernels.fill(ctx.tensors["offset"], self.offset)
            kernels.strided_combine("add", y, ctx.tensors["offset"], y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.scale(ctx.output_grad, self.factor, ctx.input_grad, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        y = ctx.input if self.factor == 1 else ctx.input * self.factor
        return y + self.offset if self.offset else y
