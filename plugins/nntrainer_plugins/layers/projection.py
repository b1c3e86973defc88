"""y = x W + b along the last axis, as one part of a larger layer."""

from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.low_rank import LowRank


class Projection:
    """`weight` and `bias` are names. The layer requests those, and may leave the bias out.

    `lora` is a low-rank change beside the weight.
    """

    def __init__(
        self,
        ctx: nn.InitContext,
        weight: str,
        bias: str | None,
        rows: int,
        shape: tuple[int, int],
        lora: LowRank | None = None,
    ) -> None:
        self._weight, self._bias = weight, bias or ""
        self._lora = lora
        self._width, self._unit = width, unit = shape
        ctx.request_scratch(kernels.gemm_scratch_bytes(rows, unit, width, ctx.threads), "forward")
        for sizes in (width, unit, rows), (rows, width, unit):
            ctx.request_scratch(kernels.gemm_scratch_bytes(*sizes, ctx.threads), "backward")
        for m, n, k in lora.products(rows, width, unit) if lora else ():
            ctx.request_scratch(kernels.gemm_scratch_bytes(m, n, k, ctx.threads))

    def forward(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> None:
        x, y = x.reshape(-1, self._width), y.reshape(-1, self._unit)
        weight, bias = ctx.weights[self._weight], ctx.weights.get(self._bias)
        kernels.gemm(x, weight, y, ctx.scratch, bias=bias, threads=ctx.threads)
        if self._lora:
            self._lora.add_output(ctx, x, y)

    def backward(self, ctx: nn.RunContext, x: nn.Array, dy: nn.Array, dx: nn.Array | None) -> None:
        """Write dx and the gradients, where wanted. The bias's gradient does not read x."""
        dy = dy.reshape(-1, self._unit)
        dweight, dbias = ctx.grads[self._weight], ctx.grads.get(self._bias)
        if dweight is not None:
            x = x.reshape(-1, self._width)
            kernels.gemm(x.T, dy, dweight, ctx.scratch, b_sums=dbias, threads=ctx.threads)
        elif dbias is not None:
            kernels.column_sums(dy, dbias, threads=ctx.threads)
        if self._lora:
            self._lora.write_gradients(ctx, x, dy)
        if dx is not None:
            weight, dx = ctx.weights[self._weight], dx.reshape(-1, self._width)
            kernels.gemm(dy, weight.T, dx, ctx.scratch, threads=ctx.threads)
            if self._lora:
                self._lora.add_derivative(ctx, dy, dx)

    def export(self, ctx: nn.ExportContext, x: Any) -> Any:
        weight = ctx.weights[self._weight]
        y = x @ (self._lora.merged(ctx, weight) if self._lora else weight)
        return y + ctx.weights[self._bias] if self._bias in ctx.weights else y
