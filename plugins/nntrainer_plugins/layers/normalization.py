"""Normalizations whose statistics come from one sample, and so are the same in inference."""

import math
from typing import Any, ClassVar

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import Fixable


class SampleNormalization(Fixable):
    """A subclass's `finalize` says which values share statistics and weights, in `arrange`."""

    epsilon: float = nn.prop(default=1e-3, above=0, help="Added under the square root.")
    gamma_initializer: nn.InitializerName = nn.prop(default="ones", help="How gamma starts.")
    weight_decay: float = nn.prop(
        default=0.0, at_least=0, help="Adds this times gamma to its gradient."
    )

    centred: ClassVar[bool] = False

    def request_weights(self, ctx: nn.InitContext, shape: tuple[int, ...]) -> None:
        self._request(ctx, "gamma", shape, self.gamma_initializer, self.weight_decay)

    def _request(
        self, ctx: nn.InitContext, name: str, shape: tuple[int, ...], init: str, decay: float
    ) -> None:
        ctx.request_weight(name, shape, init=init, decay=decay, trainable=not self.fixed_weights)

    def arrange(
        self, ctx: nn.InitContext, axes: tuple[int, int, int], weight_axes: tuple[int, int, int]
    ) -> None:
        """The kernels see (runs, middle, width) of x and (groups, runs, width or 1) of gamma."""
        self._axes, self._weight_axes = (-1, *axes), weight_axes
        outer = math.prod(ctx.input_shape) // math.prod(axes)
        size = kernels.normalization_scratch_bytes((outer, *axes), weight_axes, ctx.threads)
        ctx.request_scratch(size, "backward")
        ctx.set_output(ctx.input_shape)
        ctx.declare(
            gradient_reads=["input", "weights"],
            derivative_reads=["input", "weights"],
            in_place=True,
            derivative_in_place=True,
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.normalization_forward(
            ctx.input.reshape(self._axes),
            ctx.weights["gamma"].reshape(self._weight_axes),
            ctx.weights.get("beta"),
            self.epsilon,
            ctx.output.reshape(self._axes),
            centred=self.centred,
            threads=ctx.threads,
        )

    def backward(self, ctx: nn.RunContext) -> None:
        kernels.normalization_backward(
            ctx.input.reshape(self._axes),
            ctx.output_grad.reshape(self._axes),
            ctx.weights["gamma"].reshape(self._weight_axes),
            self.epsilon,
            None if ctx.input_grad is None else ctx.input_grad.reshape(self._axes),
            ctx.grads["gamma"],
            ctx.grads.get("beta"),
            ctx.scratch,
            centred=self.centred,
            threads=ctx.threads,
        )

    def export(self, ctx: nn.ExportContext) -> Any:
        x, weights = ctx.input, ctx.weights
        y, axes = self._statistics_view(x)
        gamma = self._per_value(weights["gamma"])
        if self.centred and ctx.format == "onnx" and axes == (3,):
            rows = x.reshape(-1, *(length for length in x.shape[1:3] if length > 1), x.shape[3])
            y = ctx.onnx("LayerNormalization", rows, gamma, weights["beta"], epsilon=self.epsilon)
            return y.reshape(x.shape)
        if self.centred:
            y = y - y.mean(axes, keepdims=True)
        y = (y / np.sqrt((y * y).mean(axes, keepdims=True) + self.epsilon)).reshape(x.shape) * gamma
        return y + self._per_value(weights["beta"]) if self.centred else y

    def _statistics_view(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        """x, and the axes of it over which the statistics are taken."""
        return x, (3,)

    def _per_value(self, weight: nn.Array) -> nn.Array:
        """Shaped to broadcast against a sample."""
        return weight


class CentredNormalization(SampleNormalization):
    """One that takes the mean away, and adds beta."""

    beta_initializer: nn.InitializerName = nn.prop(default="zeros", help="How beta starts.")
    bias_decay: float = nn.prop(
        default=0.0, at_least=0, help="Adds this times beta to its gradient."
    )

    centred: ClassVar[bool] = True

    def request_weights(self, ctx: nn.InitContext, shape: tuple[int, ...]) -> None:
        super().request_weights(ctx, shape)
        self._request(ctx, "beta", shape, self.beta_initializer, self.bias_decay)


class LayerNormalization(CentredNormalization):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta (Ba, Kiros and Hinton, 2016).

    The mean and the biased variance are over the axes in `axis`. Weights: `gamma` and `beta`, as
    large as the input on those axes and 1 on later ones: (W) for `axis = 3`, (C, 1, W) for `1, 3`.
    """

    replayable = True

    axis: tuple[int, ...] = nn.prop(help="Any of 1 (channel), 2 (height) and 3 (width).")

    examples = (
        nn.Example(axis=(1, 3), input_shape="2:3:5"),
        nn.Example(axis=(2,), input_shape="2:4:3"),
    )

    def validate(self) -> None:
        if not self.axis or not set(self.axis) <= {1, 2, 3}:
            raise nn.Error(
                f"found the axes {list(self.axis)}, but it needs one or more of 1, 2 and 3",
                key="axis",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape, first, last = ctx.input_shape, min(self.axis), max(self.axis)
        self.request_weights(ctx, tuple(shape[a] if a in self.axis else 1 for a in range(first, 4)))
        runs, middle, width = math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :]), 1
        if set(self.axis) == {1, 3}:
            runs, middle, width = shape.sample
        elif middle == 1:
            runs, width = 1, runs
        self.arrange(ctx, (runs, middle, width), (1, runs, width))

    def _statistics_view(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        return x, tuple(set(self.axis))


class GroupNormalization(CentredNormalization):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta (Wu and He, 2018).

    The mean and the biased variance are over the height, the width and each group of consecutive
    channels. Weights: `gamma` (C), `beta` (C). PyTorch's default epsilon is 1e-5.
    """

    replayable = True

    groups: int = nn.prop(at_least=1, help="How many groups. It must divide the channels.")

    examples = (
        nn.Example(groups=2, input_shape="4:2:3"),
        nn.Example(groups=2, input_shape="8:1:1"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        if shape.channel % self.groups:
            raise nn.Error(
                f"found {self.groups} groups, but it needs a divisor of the input's "
                f"{shape.channel} channels",
                key="groups",
            )
        self.request_weights(ctx, (shape.channel,))
        channels, cells = shape.channel // self.groups, shape.height * shape.width
        if cells == 1:  # Runs of one value would leave the vectors empty.
            self.arrange(ctx, (1, 1, channels), (self.groups, 1, channels))
        else:
            self.arrange(ctx, (channels, 1, cells), (self.groups, channels, 1))

    def _statistics_view(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        return x.reshape(x.shape[0], self.groups, -1, *x.shape[2:]), (2, 3, 4)

    def _per_value(self, weight: nn.Array) -> nn.Array:
        return weight[:, None, None]


class RmsNorm(SampleNormalization):
    """y = gamma x / sqrt(mean(x^2) + epsilon), along the width (Zhang and Sennrich, 2019).

    Weights: `gamma` (W).
    """

    replayable = True

    examples = (nn.Example(input_shape="2:3:5"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        axes = 1, 1, ctx.input_shape.width
        self.request_weights(ctx, axes[2:])
        self.arrange(ctx, axes, axes)
