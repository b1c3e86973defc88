import nntrainer_core as nn
from nntrainer_core import kernels


class KullbackLeibler(nn.Loss):
    """sum(label * ln(label / (x + 1e-20))) over a sample, averaged over the batch.

    x holds probabilities, so a softmax or sigmoid comes before it; a negative x makes the loss
    NaN, which stops the step. A label of 0 adds nothing. This is PyTorch's
    `kl_div(log(x), label, reduction="batchmean")`.
    """

    replayable = True

    examples = (nn.Example(input_shape="2:3:5", input_range=(0.1, 1)),)

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape, bounds=(0, 1))
        ctx.declare(independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.kld_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.kld_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)
