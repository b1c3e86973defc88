from typing import Literal, get_args

import nntrainer_core as nn
from nntrainer_core import kernels

ActivationName = Literal["none", "relu", "sigmoid", "tanh", "softmax"]


class Activation(nn.Layer):
    """A function of each value, or a softmax along the width. The slope of relu at 0 is 0."""

    activation: ActivationName = nn.prop(help="The function.")

    examples = tuple(
        nn.Example(activation=name, input_shape="2:4:5") for name in get_args(ActivationName)
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(
            layout="nchw" if self.activation == "softmax" else "any",
            view=self.activation == "none",
            derivative_reads=["output"],
            in_place=True,
            derivative_in_place=True,
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        if self.activation == "none":
            kernels.copy(ctx.input, ctx.output, threads=ctx.threads)
        elif self.activation == "softmax":
            kernels.softmax_forward(ctx.input, ctx.output, threads=ctx.threads)
        else:
            kernels.activation_forward(self.activation, ctx.input, ctx.output, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        y, dy, dx = ctx.output, ctx.output_grad, ctx.input_grad
        if self.activation == "none":
            kernels.copy(dy, dx, threads=ctx.threads)
        elif self.activation == "softmax":
            kernels.softmax_derivative(y, dy, dx, threads=ctx.threads)
        else:
            kernels.activation_derivative(self.activation, y, dy, dx, threads=ctx.threads)
