"""Layers that join or cut along one axis. One whose only part is the whole is a view."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import (
    AXIS_HELP,
    AXIS_NAMES,
    cut,
    logical,
    misfit,
    resized,
    stretch,
)


class Concat(nn.Layer):
    """Joins any number of inputs along one axis, in their order. Their other axes must agree."""

    replayable = True

    axis: int | None = nn.prop(
        default=None,
        at_least=1,
        at_most=3,
        help=f"{AXIS_HELP} By default 3 if the first input has several channels, else 1.",
    )

    examples = (nn.Example(axis=1, input_shape="2:3:4,1:3:4,3:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        shapes = ctx.input_shapes
        self._axis = axis = self.axis or (3 if shapes[0].channel > 1 else 1)
        if len({resized(shape, axis, 1) for shape in shapes}) > 1:
            default = "" if self.axis else f" (the default, axis = {axis}, for this first input)"
            raise misfit(ctx, f"they may differ only in the {AXIS_NAMES[axis]}{default}")
        self._lengths = [shape[axis] for shape in shapes]
        ctx.set_output(resized(shapes[0], axis, sum(self._lengths)))
        _declare(ctx, view=len(shapes) == 1)

    def forward(self, ctx: nn.RunContext) -> None:
        for x, part in _pairs(ctx, ctx.inputs, ctx.output, self._axis, self._lengths):
            kernels.strided_copy(x, part, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        for dx, part in _pairs(ctx, ctx.input_grads, ctx.output_grad, self._axis, self._lengths):
            kernels.strided_copy(part, dx, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return np.concatenate(ctx.inputs, self._axis)


class Split(nn.Layer):
    """Cuts one axis into equal parts, which are its outputs. Not all of them need be read."""

    replayable = True

    axis: int = nn.prop(at_least=1, at_most=3, help=AXIS_HELP)
    split_number: int | None = nn.prop(
        default=None, at_least=1, help="How many parts. By default the axis's length."
    )

    examples = (nn.Example(axis=3, split_number=2, input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        length = ctx.input_shape[self.axis]
        count = self.split_number or length
        if length % count:
            raise nn.Error(
                f"found {count}, but it needs to divide the {AXIS_NAMES[self.axis]} of the input, "
                f"{ctx.input_shape}",
                key="split_number",
            )
        part = resized(ctx.input_shape, self.axis, length // count)
        ctx.set_outputs(repeat(part, count))  # refuses too many, before any list is made
        self._lengths = [length // count] * count
        _declare(ctx, view=count == 1)

    def forward(self, ctx: nn.RunContext) -> None:
        for y, part in _pairs(ctx, ctx.outputs, ctx.input, self.axis, self._lengths):
            kernels.strided_copy(part, y, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        for dy, part in _pairs(ctx, ctx.output_grads, ctx.input_grad, self.axis, self._lengths):
            kernels.strided_copy(dy, part, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        length = self._lengths[0]
        return [cut(ctx.input, self.axis, i * length, length) for i in range(len(self._lengths))]


class Slice(nn.Layer):
    """Keeps a stretch of one axis: x[start_index - 1 : end_index - 1], in Python's terms."""

    replayable = True

    axis: int = nn.prop(at_least=1, at_most=3, help=AXIS_HELP)
    start_index: int = nn.prop(at_least=1, help="The first position kept, counting from 1.")
    end_index: int = nn.prop(at_least=2, help="The position after the last one kept.")

    examples = (nn.Example(axis=2, start_index=2, end_index=4, input_shape="2:5:3"),)

    def validate(self) -> None:
        if self.end_index <= self.start_index:
            raise nn.Error(
                f"found {self.end_index}, but it needs to be above start_index, {self.start_index}",
                key="end_index",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        length, kept = ctx.input_shape[self.axis], self.end_index - self.start_index
        if self.end_index > length + 1:
            raise nn.Error(
                f"found {self.end_index}, but it needs to be at most {length + 1}, one more than "
                f"the {AXIS_NAMES[self.axis]} of the input, {ctx.input_shape}",
                key="end_index",
            )
        self._stretch = self.axis, self.start_index - 1, kept
        ctx.set_output(resized(ctx.input_shape, self.axis, kept))
        _declare(ctx, view=kept == length)

    def forward(self, ctx: nn.RunContext) -> None:
        part = stretch(ctx, ctx.input, *self._stretch)
        kernels.strided_copy(part, logical(ctx, ctx.output), threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        if ctx.input_shape != ctx.output_shape:
            kernels.fill(ctx.input_grad, 0, threads=ctx.threads)
        part = stretch(ctx, ctx.input_grad, *self._stretch)
        kernels.strided_copy(logical(ctx, ctx.output_grad), part, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return cut(ctx.input, *self._stretch)


def _declare(ctx: nn.InitContext, *, view: bool) -> None:
    ctx.declare(layout="any", view=view, derivative_reads=[], independent_samples=True)


def _pairs(
    ctx: nn.RunContext,
    arrays: Sequence[nn.Array | None],
    whole: nn.Array,
    axis: int,
    lengths: Sequence[int],
) -> Iterator[tuple[nn.Array, nn.Array]]:
    """Each of the arrays that is there, with its part of the whole."""
    start = 0
    for array, length in zip(arrays, lengths, strict=True):
        if array is not None:
            yield logical(ctx, array), stretch(ctx, whole, axis, start, length)
        start += length
