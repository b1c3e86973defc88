import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer


class FullyConnected(WeightedLayer):
    """y = x W + b, along the width: B:C:H:W to B:C:H:unit. It does not flatten its input.

    Weights: `weight` (W, unit), `bias` (unit).
    """

    unit: int = nn.prop(at_least=1, help="The width of the output.")

    examples = (
        nn.Example(unit=5, input_shape="7"),
        nn.Example(unit=17, disable_bias=True, input_shape="2:3:4"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        ctx.set_output(shape.replace(width=self.unit))
        self.request_weight(ctx, "weight", (shape.width, self.unit))
        self.request_bias(ctx, self.unit)
        rows, width, unit = shape.batch * shape.channel * shape.height, shape.width, self.unit
        ctx.request_scratch(kernels.gemm_scratch_bytes(rows, unit, width, ctx.threads), "forward")
        ctx.request_scratch(kernels.gemm_scratch_bytes(width, unit, rows, ctx.threads), "gradient")
        ctx.request_scratch(
            kernels.gemm_scratch_bytes(rows, width, unit, ctx.threads), "derivative"
        )
        ctx.declare(
            gradient_reads=["input"], derivative_reads=["weights"], independent_samples=True
        )

    def forward(self, ctx: nn.RunContext) -> None:
        x, y, bias = _rows(ctx.input), _rows(ctx.output), ctx.weights.get("bias")
        kernels.gemm(x, ctx.weights["weight"], y, ctx.scratch, bias=bias, threads=ctx.threads)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        x, dy = _rows(ctx.input), _rows(ctx.output_grad)
        if ctx.grads["weight"] is not None:
            kernels.gemm(x.T, dy, ctx.grads["weight"], ctx.scratch, threads=ctx.threads)
        if ctx.grads.get("bias") is not None:
            kernels.column_sums(dy, ctx.grads["bias"], threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = _rows(ctx.output_grad), _rows(ctx.input_grad)
        kernels.gemm(dy, ctx.weights["weight"].T, dx, ctx.scratch, threads=ctx.threads)


def _rows(batch: nn.Array) -> nn.Array:
    return batch.reshape(-1, batch.shape[-1])
