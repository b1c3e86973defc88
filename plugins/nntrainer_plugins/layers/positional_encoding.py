from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


class PositionalEncoding(nn.Layer):
    """Adds a code of its position to each row (Vaswani et al., 2017). It has no weights.

    Row t, column j of every channel gains the sine (even j) or cosine (odd j) of
    t / 10000^(2 floor(j / 2) / W).
    """

    replayable = True

    max_timestep: int = nn.prop(at_least=1, help="The most rows that the input may have.")

    examples = (nn.Example(max_timestep=6, input_shape="2:4:5"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        if self.max_timestep < shape.height:
            raise nn.Error(
                f"found {self.max_timestep}, but it needs at least the input's height, "
                f"{shape.height}",
                key="max_timestep",
            )
        self._axes = (-1, shape.height, shape.width)
        ctx.set_output(shape)
        ctx.declare(
            in_place=True, passes_derivative=True, derivative_reads=[], independent_samples=True
        )

    def forward(self, ctx: nn.RunContext) -> None:
        x, y = ctx.input.reshape(self._axes), ctx.output.reshape(self._axes)
        kernels.add_positions(x, y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.copy(ctx.output_grad, ctx.input_grad, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        codes = np.zeros((1, *self._axes[1:]), np.float32)
        kernels.add_positions(codes, codes)
        return ctx.input + codes
