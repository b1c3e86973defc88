from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels


class PassingLayer(nn.Layer):
    """Copies input i to output i. It runs only where a declared view is not granted."""

    def forward(self, ctx: nn.RunContext) -> None:
        for x, y in zip(ctx.inputs, ctx.outputs, strict=True):
            kernels.copy(x, y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        for dy, dx in zip(ctx.output_grads, ctx.input_grads, strict=True):
            if dx is not None:
                kernels.copy(dy, dx, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.inputs
