"""y = x W + b along the last axis, as one part of a larger layer."""

from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels


class Projection:
    """`weight` and `bias` are names. The layer requests those, and may leave the bias out."""

    def __init__(
        self, ctx: nn.InitContext, weight: str, bias: str | None, rows: int, shape: tuple[int, int]
    ) -> None:
        self._weight, self._bias = weight, bias or ""
        self._width, self._unit = width, unit = shape
        ctx.request_scratch(kernels.gemm_scratch_bytes(rows, unit, width, ctx.threads), "forward")
        for sizes in (width, unit, rows), (rows, width, unit):
            ctx.request_scratch(kernels.gemm_scratch_bytes(*sizes, ctx.threads), "backward")

    def forward(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> None:
        x, y = x.reshape(-1, self._width), y.reshape(-1, self._unit)
        weight, bias = ctx.weights[self._weight], ctx.weights.get(self._bias)
        kernels.gemm(x, weight, y, ctx.scratch, bias=bias, threads=ctx.threads)

    def backward(self, ctx: nn.RunContext, x: nn.Array, dy: nn.Array, dx: nn.Array | None) -> None:
        """Write dx and the gradients, where wanted. Only the weight's gradient reads x."""
        dy = dy.reshape(-1, self._unit)
        dweight, dbias = ctx.grads[self._weight], ctx.grads.get(self._bias)
        if dweight is not None:
            x = x.reshape(-1, self._width)
            kernels.gemm(x.T, dy, dweight, ctx.scratch, b_sums=dbias, threads=ctx.threads)
        elif dbias is not None:
            kernels.column_sums(dy, dbias, threads=ctx.threads)
        if dx is not None:
            weight, dx = ctx.weights[self._weight], dx.reshape(-1, self._width)
            kernels.gemm(dy, weight.T, dx, ctx.scratch, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext, x: Any) -> Any:
        y = x @ ctx.weights[self._weight]
        return y + ctx.weights[self._bias] if self._bias in ctx.weights else y
