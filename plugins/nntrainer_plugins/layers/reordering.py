"""Layers that put the same values in another order."""

from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import logical


class ReorderingLayer(nn.Layer):
    def aligned(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> tuple[nn.Array, nn.Array]:
        """Views of an input and an output in which each value has the same index."""
        raise NotImplementedError

    def forward(self, ctx: nn.RunContext) -> None:
        x, y = self.aligned(ctx, ctx.input, ctx.output)
        kernels.strided_copy(x, y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dx, dy = self.aligned(ctx, ctx.input_grad, ctx.output_grad)
        kernels.strided_copy(dy, dx, threads=ctx.threads)


class AxisOrderLayer(ReorderingLayer):
    _order: tuple[int, ...]

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        ctx.set_output([shape[axis] for axis in self._order])
        # Where only axes of length 1 change places, no value moves.
        long_axes = [axis for axis in self._order if shape[axis] > 1]
        view = long_axes == sorted(long_axes)
        ctx.declare(
            layout="nchw" if view and shape[self._order[0]] != shape.channel else "any",
            view=view,
            derivative_reads=[],
            independent_samples=True,
        )

    def aligned(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> tuple[nn.Array, nn.Array]:
        return logical(ctx, x).transpose(0, *self._order), logical(ctx, y)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input.transpose(0, *self._order)


class Permute(AxisOrderLayer):
    """Reorders the axes of each sample: with 2,3,1, B:C:H:W becomes B:H:W:C."""

    replayable = True

    direction: tuple[int, int, int] = nn.prop(
        help="For the output's channel, height and width, which axis of the input: 1, 2 or 3."
    )

    examples = (nn.Example(direction="2,3,1", input_shape="2:3:4"),)

    def validate(self) -> None:
        if sorted(self.direction) != [1, 2, 3]:
            found = ",".join(map(str, self.direction))
            raise nn.Error(f"found {found}, but it needs each of 1, 2 and 3 once", key="direction")

    def finalize(self, ctx: nn.InitContext) -> None:
        self._order = self.direction
        super().finalize(ctx)


class Transpose(AxisOrderLayer):
    """Swaps the channel and the height: B:C:H:W to B:H:C:W. For other orders there is `permute`."""

    replayable = True

    _order = (2, 1, 3)
    examples = (nn.Example(input_shape="2:3:4"),)


class ChannelShuffle(ReorderingLayer):
    """Interleaves groups of channels: channel i of group j becomes channel i * split_number + j.

    From ShuffleNet (Zhang et al., 2018), where it lets grouped convolutions see each other.
    """

    replayable = True

    split_number: int = nn.prop(at_least=2, help="How many groups, each of at least 2 channels.")

    examples = (nn.Example(split_number=2, input_shape="6:2:3"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        channels = ctx.input_shape.channel
        if channels % self.split_number or self.split_number == channels:
            raise nn.Error(
                f"found {self.split_number}, but it needs to divide the input's {channels} "
                "channels into groups of at least 2",
                key="split_number",
            )
        ctx.set_output(ctx.input_shape)
        ctx.declare(layout="any", derivative_reads=[], independent_samples=True)

    def aligned(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> tuple[nn.Array, nn.Array]:
        _, channels, height, width = ctx.input_shape
        inner = 1 if ctx.layout == "nhwc" else height * width
        groups, members = self.split_number, channels // self.split_number
        by_group = x.reshape(-1, groups, members, inner)
        return by_group.swapaxes(1, 2), y.reshape(-1, members, groups, inner)

    def export(self, ctx: nn.ExportContext) -> Any:
        channels = np.arange(ctx.input.shape[1]).reshape(self.split_number, -1)
        return np.take(ctx.input, channels.T.ravel(), axis=1)
