from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import misfit, two_inputs


class MatMul(nn.Layer):
    """The matrix product for each sample and channel: B:C:H:K by B:C:K:N gives B:C:H:N.

    A second input with one channel serves all the channels of the first.
    """

    replayable = True

    examples = (nn.Example(input_shape="2:3:4,2:4:5"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        a, b = two_inputs(ctx)
        if b.height != a.width or b.channel not in (a.channel, 1):
            channels = "1 channel" if a.channel == 1 else f"{a.channel} channels or 1"
            raise misfit(ctx, f"the second needs a height of {a.width}, and {channels}")
        ctx.set_output(a.replace(width=b.width))
        # Channels that share their second matrix are rows of one product.
        m, k, n = a.channel // b.channel * a.height, a.width, b.width
        ctx.request_scratch(kernels.matmul_scratch_bytes(m, n, k, ctx.threads), "forward")
        for sizes in ((m, k, n), (k, n, m)):
            ctx.request_scratch(kernels.matmul_scratch_bytes(*sizes, ctx.threads), "derivative")
        ctx.declare(flops=2 * a.batch * b.channel * m * k * n)
        ctx.declare(derivative_reads=["input"], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        a, b, y = (_stack(ctx, array) for array in (*ctx.inputs, ctx.output))
        kernels.matmul(a, b, y, ctx.scratch, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        a, b, dy = (_stack(ctx, array) for array in (*ctx.inputs, ctx.output_grad))
        da, db = ctx.input_grads
        if da is not None:
            kernels.matmul(dy, b.swapaxes(1, 2), _stack(ctx, da), ctx.scratch, threads=ctx.threads)
        if db is not None:
            kernels.matmul(a.swapaxes(1, 2), dy, _stack(ctx, db), ctx.scratch, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input @ ctx.inputs[1]


def _stack(ctx: nn.RunContext, array: nn.Array) -> nn.Array:
    second = ctx.input_shapes[1]
    return array.reshape(second.batch * second.channel, -1, array.shape[3])
