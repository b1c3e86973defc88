"""Cross entropy. Both kinds start from the logits, where they stay finite."""

import warnings
from collections.abc import Callable

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


class CrossEntropy(nn.Loss):
    label_smoothing: float = nn.prop(
        default=0.0, at_least=0, at_most=1, help="The share s of a label that is spread evenly."
    )
    class_weights: tuple[float, ...] = nn.prop(
        default=(), at_least=0, help="The factor w of each position along the width. By default 1."
    )

    examples = (
        nn.Example(input_shape="2:3:5"),
        nn.Example(label_smoothing=0.2, class_weights=(0.5, 0, 2), input_shape="2:3"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        width = ctx.input_shape.width
        if len(self.class_weights) not in (0, width):
            raise nn.Error(
                f"found {len(self.class_weights)} weights, but the input {ctx.input_shape} needs "
                f"{width}, one for each position along its width",
                key="class_weights",
            )
        self._weights = np.array(self.class_weights, np.float32) if self.class_weights else None
        ctx.request_label(ctx.input_shape, bounds=(0, 1))
        ctx.declare(independent_samples=True)

    def run(self, kernel: Callable[..., None], ctx: nn.RunContext, out: nn.Array) -> None:
        kernel(
            ctx.input,
            ctx.label,
            out,
            smoothing=self.label_smoothing,
            class_weights=self._weights,
            threads=ctx.threads,
        )


class CrossSoftmax(CrossEntropy):
    """-sum(w t ln(softmax(x))) along the width of logits x, with t = (1 - s) label + s / width.

    A sample's rows are summed, and the batch's total is divided by the number of samples, whatever
    their weights. So does PyTorch for labels that are probabilities; for class numbers it divides
    by the sum of their weights.
    """

    replayable = True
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
        self.run(kernels.cross_softmax_forward, ctx, ctx.loss)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        self.run(kernels.cross_softmax_derivative, ctx, ctx.input_grad)


class CrossSigmoid(CrossEntropy):
    """The mean of -w (t ln(p) + (1 - t) ln(1 - p)), for logits x.

    Here p = sigmoid(x), and t = (1 - s) label + s / 2.
    The total is divided by the number of values, whatever their weights. w scales a position's
    whole term, whichever its label is: it is PyTorch's `weight`, not its `pos_weight`.
    """

    replayable = True
    logits_of = "sigmoid"

    def forward(self, ctx: nn.RunContext) -> None:
        self.run(kernels.cross_sigmoid_forward, ctx, ctx.loss)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        self.run(kernels.cross_sigmoid_derivative, ctx, ctx.input_grad)
