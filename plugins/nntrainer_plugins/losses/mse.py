import nntrainer_core as nn
from nntrainer_core import kernels


class MeanSquaredError(nn.Loss):
    """The mean of (x - label)^2 over all values."""

    replayable = True

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape)
        ctx.declare(independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.mse_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.mse_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)
