"""Cross entropy. Both kinds start from the logits, where they stay finite."""

import warnings

import nntrainer_core as nn
from nntrainer_core import kernels


class CrossEntropy(nn.Loss):
    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.request_label(ctx.input_shape, bounds=(0, 1))
        ctx.declare(independent_samples=True)


class CrossSoftmax(CrossEntropy):
    """-sum(label * ln(softmax(x))) for logits x, along the width and over a sample's rows."""

    logits_of = "softmax"

    def finalize(self, ctx: nn.InitContext) -> None:
        super().finalize(ctx)
        if ctx.input_shape.width == 1:
            warnings.warn(
                f"[{ctx.name}]: a softmax over a width of 1 is always 1, so this loss is always 0. "
                "For one output use a sigmoid, and for classes along the channels flatten first.",
                stacklevel=1,
            )

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.cross_softmax_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.cross_softmax_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)


class CrossSigmoid(CrossEntropy):
    """The mean of -label * ln(p) - (1 - label) * ln(1 - p), with p = sigmoid of the logits."""

    logits_of = "sigmoid"

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.cross_sigmoid_forward(ctx.input, ctx.label, ctx.loss, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        kernels.cross_sigmoid_derivative(ctx.input, ctx.label, ctx.input_grad, threads=ctx.threads)
