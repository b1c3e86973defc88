import math
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


class BatchNormalization(nn.Layer):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta (Ioffe and Szegedy, 2015).

    Training takes the mean and the biased variance over all axes but `axis`, and moves the moving
    ones towards them. Inference uses the moving ones, and so does a frozen layer, which leaves
    them alone. Weights, as long as the axis: `moving_mean`, `moving_variance`, `gamma`, `beta`.
    """

    replayable = True

    axis: int | None = nn.prop(
        default=None, at_least=1, at_most=3, help="By default 1, or 3 if there is one channel."
    )
    epsilon: float = nn.prop(default=1e-3, above=0, help="Added to the variance.")
    momentum: float = nn.prop(
        default=0.99, above=0, below=1, help="The share of the moving statistics that a step keeps."
    )
    moving_mean_initializer: nn.InitializerName = nn.prop(
        default="zeros", help="How the moving mean starts."
    )
    moving_variance_initializer: nn.InitializerName = nn.prop(
        default="ones", help="How the moving variance starts."
    )
    gamma_initializer: nn.InitializerName = nn.prop(default="ones", help="How gamma starts.")
    beta_initializer: nn.InitializerName = nn.prop(default="zeros", help="How beta starts.")
    weight_decay: float = nn.prop(
        default=0.0, at_least=0, help="Adds this times gamma to its gradient."
    )
    bias_decay: float = nn.prop(default=0.0, at_least=0, help="The same for beta.")

    examples = (
        nn.Example(input_shape="7"),
        nn.Example(momentum=0.5, input_shape="2:4:5"),
        nn.Example(axis=2, input_shape="2:4:5"),
    )

    def axis_of(self, shape: nn.Shape) -> int:
        return self.axis or (1 if shape.channel > 1 else 3)

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        axis = self.axis_of(shape)
        length = shape[axis]
        # Kernels see (outer, length, inner). NHWC makes the channels innermost, their fast case.
        self._axes = (-1, length, shape.width if axis == 2 else 1)
        outer = math.prod(shape) // (length * self._axes[2])

        ctx.set_output(shape)
        ctx.request_state("moving_mean", (length,), init=self.moving_mean_initializer)
        ctx.request_state("moving_variance", (length,), init=self.moving_variance_initializer)
        ctx.request_weight("gamma", (length,), init=self.gamma_initializer, decay=self.weight_decay)
        ctx.request_weight("beta", (length,), init=self.beta_initializer, decay=self.bias_decay)
        ctx.request_scratch(kernels.batch_norm_scratch_bytes((outer, *self._axes[1:]), ctx.threads))
        if ctx.training:
            ctx.request_tensor("mean", (length,))
            ctx.request_tensor("variance", (length,))
        reads = ["input", "weights"] if ctx.training else ["weights"]
        ctx.declare(
            layout="nhwc" if axis == 1 else "nchw",
            gradient_reads=reads,
            derivative_reads=reads,
            in_place=True,
            derivative_in_place=True,
            independent_samples=not ctx.training,
        )

    def _statistics(self, ctx: nn.RunContext, x: nn.Array) -> tuple[nn.Array, nn.Array]:
        """The mean and variance to normalize with. In training, this moves the moving ones."""
        moving = ctx.states["moving_mean"], ctx.states["moving_variance"]
        if not ctx.training:
            return moving
        batch = ctx.tensors["mean"], ctx.tensors["variance"]
        kernels.batch_norm_statistics(x, *batch, ctx.scratch, threads=ctx.threads)
        for average, latest in zip(moving, batch, strict=True):
            kernels.moving_average(average, latest, self.momentum)
        return batch

    def forward(self, ctx: nn.RunContext) -> None:
        x, y = ctx.input.reshape(self._axes), ctx.output.reshape(self._axes)
        mean, variance = self._statistics(ctx, x)
        gamma, beta = ctx.weights["gamma"], ctx.weights["beta"]
        kernels.batch_norm_forward(
            x, mean, variance, gamma, beta, self.epsilon, y, ctx.scratch, threads=ctx.threads
        )

    def backward(self, ctx: nn.RunContext) -> None:
        dy, gamma = ctx.output_grad.reshape(self._axes), ctx.weights["gamma"]
        if not ctx.training:
            variance, dx = ctx.states["moving_variance"], ctx.input_grad.reshape(self._axes)
            kernels.batch_norm_frozen_derivative(
                dy, variance, gamma, self.epsilon, dx, ctx.scratch, threads=ctx.threads
            )
            return
        kernels.batch_norm_backward(
            ctx.input.reshape(self._axes),
            dy,
            ctx.tensors["mean"],
            ctx.tensors["variance"],
            gamma,
            self.epsilon,
            None if ctx.input_grad is None else ctx.input_grad.reshape(self._axes),
            ctx.grads["gamma"],
            ctx.grads["beta"],
            ctx.scratch,
            threads=ctx.threads,
        )

    def export(self, ctx: nn.ExportContext) -> Any:
        weights, axis = ctx.weights, self.axis_of(nn.Shape(*ctx.input.shape))
        shape = (-1, 1, 1)[: 4 - axis]
        scale = weights["gamma"] / np.sqrt(weights["moving_variance"] + np.float64(self.epsilon))
        shift = weights["beta"] - weights["moving_mean"] * scale
        return ctx.input * scale.reshape(shape) + shift.reshape(shape)
