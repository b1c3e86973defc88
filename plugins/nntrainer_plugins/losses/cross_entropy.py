"""Cross entropy. Both kinds start from the logits, where they stay finite."""

import nntrainer_core as nn
from nntrainer_core import kernels


class CrossEntropy(nn.Loss):
    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape, bounds=(0, 1))
        ctx.declare(independent_samples=True)


class CrossSoftmax(CrossEntropy):
    """-sum(label * ln(softmax(x))), along the width, and summed over a sample's rows."""

    logits_of = "softmax"

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.cross_softmax_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.cross_softmax_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)


class CrossSigmoid(CrossEntropy):
    """The mean of -label * ln(p) - (1 - label) * ln(1 - p), with p = sigmoid(x)."""

    logits_of = "sigmoid"

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.cross_sigmoid_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.cross_sigmoid_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)
