import copy
from typing import Any, Literal, Self

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.elementwise import ElementwiseLayer

ActivationName = Literal[
    "none",
    "relu",
    "sigmoid",
    "tanh",
    "softmax",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "softplus",
    "hard_sigmoid",
    "hard_swish",
    "swish",
    "mish",
    "gelu",
    "tanh_gelu",
    "sigmoid_gelu",
]


class Activation(ElementwiseLayer):
    """A function of each value, or a softmax along the width.

    - `relu`: max(x, 0), and `relu6`: min(max(x, 0), 6). The slope at a kink is 0.
    - `leaky_relu`: 0.01 x below 0, else x. The slope at 0 is 1.
    - `sigmoid`: 1 / (1 + exp(-x)), and `hard_sigmoid`: relu6(x + 3) / 6.
    - `swish`: x sigmoid(x), and `hard_swish`: x hard_sigmoid(x).
    - `elu`: x above 0, else exp(x) - 1.
    - `selu`: 1.05070098 times (x above 0, else 1.67326324 (exp(x) - 1)).
    - `softplus`: ln(1 + exp(x)), and `mish`: x tanh(softplus(x)).
    - `gelu`: x (1 + erf(x / √2)) / 2.
    - `tanh_gelu`: x (1 + tanh(√(2 / π) (x + 0.044715 x³))) / 2.
    - `sigmoid_gelu`: x sigmoid(1.702 x).

    The swishes, the gelus and mish keep their input for the derivative. The others need only their
    output, so they can work in place in training too.
    """

    replayable = True

    activation: ActivationName = nn.prop(help="The function.")

    # One for each set of declarations.
    examples = tuple(
        nn.Example(activation=name, input_shape="2:4:5")
        for name in ("none", "relu", "tanh", "softmax", "gelu")
    )

    _applied = False

    def already_applied(self) -> Self:
        """A copy for an input that has been through the function: only the derivative is left."""
        rest = copy.copy(self)
        rest._applied = True
        return rest

    def finalize(self, ctx: nn.InitContext) -> None:
        self._function = self.activation if self.activation in kernels.ELEMENTWISE else None
        super().finalize(ctx)
        if self.activation == "softmax":
            ctx.declare(layout="nchw", view=False, derivative_reads=["output"])

    def forward(self, ctx: nn.RunContext) -> None:
        if self._applied:
            kernels.copy(ctx.input, ctx.output, threads=ctx.threads)  # nothing to do if in place
        elif self.activation == "softmax":
            kernels.softmax_forward(ctx.input, ctx.output, threads=ctx.threads)
        else:
            super().forward(ctx)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        if self.activation == "softmax":
            y, dy, dx = ctx.output, ctx.output_grad, ctx.input_grad
            kernels.softmax_derivative(y, dy, dx, threads=ctx.threads)
        else:
            super().calc_derivative(ctx)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input if self._applied else ctx.activation(self.activation, ctx.input)
