"""The layers that `passes.fusing` puts in the place of several. No model file can name them.

Each is made from the finalized layer of its first part, and keeps what that worked out.
"""

import math

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.activation import Activation
from nntrainer_plugins.layers.addition import Addition, add_all
from nntrainer_plugins.layers.batch_normalization import BatchNormalization
from nntrainer_plugins.layers.convolution import Convolution


def _by_sample(array: nn.Array) -> nn.Array:
    return array.reshape(len(array), -1)


def _request_mask(ctx: nn.InitContext, width: int) -> None:
    shape = kernels.mask_shape(ctx.input_shapes[0].sample_size // width, width)
    ctx.request_tensor("mask", (math.prod(shape),), dtype="uint8", per_sample=True)


class FusedConvolution(Convolution):
    """activation(normalization(convolution) + residual), where the statistics are constants.

    The normalization becomes a scale and a bias for each filter, anew in each step, so the weights
    stay as they are. The residual is the second input. The backward phases are the bare
    convolution's, which is right only in front of a `Rectifier` that has left its work here.
    """

    replayable = True

    def __init__(self, first: nn.Layer, epsilon: float | None, activation: str | None) -> None:
        vars(self).update(vars(first))
        self._epsilon, self._activation = epsilon, activation

    def finalize(self, ctx: nn.InitContext) -> None:
        for name in () if self._epsilon is None else ("scale", "shift"):
            ctx.request_tensor(name, (self.filters,), lifespan="forward")

    def forward(self, ctx: nn.RunContext) -> None:
        scale, bias = None, ctx.weights.get("bias")
        if self._epsilon is not None:
            statistics = ctx.states["moving_mean"], ctx.states["moving_variance"]
            gamma, beta = ctx.weights["gamma"], ctx.weights["beta"]
            scale, shift = ctx.tensors["scale"], ctx.tensors["shift"]
            kernels.batch_norm_fold(*statistics, gamma, beta, self._epsilon, bias, scale, shift)
            bias = shift
        residual = ctx.inputs[1] if len(ctx.inputs) > 1 else None
        relu = self._activation == "relu"
        kernels.grouped_conv2d_forward(
            *(ctx.input, ctx.weights["filter"], bias, ctx.output),
            *(self._window, self.groups, ctx.scratch),
            scale=scale,
            residual=residual,
            relu=relu,
            threads=ctx.threads,
            **self._algorithm,
        )
        if self._activation and not relu:
            y = _by_sample(ctx.output)
            kernels.channelwise(y, y, activation=self._activation, threads=ctx.threads)


class FusedNormalization(BatchNormalization):
    """activation(normalization(x) + residual), where `residual` is that input's index, if any.

    The backward pass reads neither the output nor the residual. It finds the activation's slopes
    from x if that is kept and is all they depend on, and otherwise from a bit for each value.
    """

    replayable = True

    def __init__(
        self, first: nn.Layer, residual: int | None, activation: str | None, *, masked: bool
    ) -> None:
        vars(self).update(vars(first))
        self._x, self._residual = int(residual == 0), residual
        self._activation, self._masked = activation, masked

    def finalize(self, ctx: nn.InitContext) -> None:
        if self._masked:
            _request_mask(ctx, self._axes[1])
        reads = [f"input({self._x})", "weights"] if ctx.training else ["weights"]
        ctx.declare(gradient_reads=reads, derivative_reads=reads)

    def forward(self, ctx: nn.RunContext) -> None:
        x = ctx.inputs[self._x].reshape(self._axes)
        kernels.batch_norm_forward(
            x,
            *self._statistics(ctx, x),
            ctx.weights["gamma"],
            ctx.weights["beta"],
            self.epsilon,
            ctx.output.reshape(self._axes),
            ctx.scratch,
            None if self._residual is None else ctx.inputs[self._residual].reshape(self._axes),
            self._activation,
            self._mask(ctx),
            threads=ctx.threads,
        )

    def backward(self, ctx: nn.RunContext) -> None:
        dy, gamma = ctx.output_grad.reshape(self._axes), ctx.weights["gamma"]
        grads = [None if grad is None else grad.reshape(self._axes) for grad in ctx.input_grads]
        dx, dresidual = grads[self._x], None if self._residual is None else grads[self._residual]
        if not ctx.training:
            constants = ctx.states["moving_variance"], gamma, self.epsilon
            kernels.batch_norm_frozen_derivative(
                dy, *constants, dx, ctx.scratch, dresidual, self._mask(ctx), threads=ctx.threads
            )
            return
        kernels.batch_norm_backward(
            ctx.inputs[self._x].reshape(self._axes),
            dy,
            ctx.tensors["mean"],
            ctx.tensors["variance"],
            gamma,
            self.epsilon,
            dx,
            ctx.grads["gamma"],
            ctx.grads["beta"],
            ctx.scratch,
            dresidual,
            self._mask(ctx),
            None if self._masked else self._activation,
            ctx.weights["beta"],
            threads=ctx.threads,
        )

    def _mask(self, ctx: nn.RunContext) -> nn.Array | None:
        _, row_bytes = kernels.mask_shape(1, self._axes[1])
        return ctx.tensors["mask"].reshape(-1, row_bytes) if self._masked else None


class FusedAddition(Addition):
    """activation(sum). As in `FusedConvolution`, the activation's derivative is not taken here."""

    replayable = True

    def __init__(self, first: nn.Layer, activation: str) -> None:
        vars(self).update(vars(first))
        self._activation = activation

    def finalize(self, ctx: nn.InitContext) -> None:
        """It needs just what the addition does."""

    def forward(self, ctx: nn.RunContext) -> None:
        *terms, last = map(_by_sample, ctx.inputs)
        total, out = terms[0], _by_sample(ctx.output)
        if len(terms) > 1:
            add_all(terms, total := out, ctx.threads)
        kernels.channelwise(
            total, out, residual=last, activation=self._activation, threads=ctx.threads
        )


class Rectifier(Activation):
    """A relu or relu6 that is `applied` by the layer before it, or `masked`, or both.

    If applied, its forward pass is a copy, which in place is no work. Its derivative stays a step
    of its own, where it can overwrite the incoming one. If masked, it keeps a bit for each value
    and lets its output go.
    """

    replayable = True

    def __init__(self, first: nn.Layer, *, applied: bool, masked: bool) -> None:
        vars(self).update(vars(first))
        self._applied, self._masked = applied, masked

    def finalize(self, ctx: nn.InitContext) -> None:
        if self._masked:
            _request_mask(ctx, ctx.input_shape.sample_size)
            ctx.declare(derivative_reads=[])

    def forward(self, ctx: nn.RunContext) -> None:
        x, y = _by_sample(ctx.input), _by_sample(ctx.output)
        if self._applied:
            kernels.copy(x, y, threads=ctx.threads)
        if self._masked:
            out, mask = None if self._applied else y, ctx.tensors["mask"]
            kernels.channelwise(x, out, activation=self.activation, mask=mask, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        if self._masked:
            dy, dx = _by_sample(ctx.output_grad), _by_sample(ctx.input_grad)
            kernels.apply_mask(ctx.tensors["mask"], dy, dx, threads=ctx.threads)
        else:
            super().calc_derivative(ctx)
