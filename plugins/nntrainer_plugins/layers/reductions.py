"""Sums and means along axes, which are kept with length 1."""

from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import AXIS_HELP, resized


class ReducingLayer(nn.Layer):
    def reduce(self, ctx: nn.InitContext, axis: int | None, *, mean: bool) -> None:
        shape = ctx.input_shape
        output = resized(shape, axis, 1) if axis else nn.Shape(shape.batch, 1, 1, 1)
        self._factor = output.sample_size / shape.sample_size if mean else 1.0
        self._axes, self._is_mean = axis or (1, 2, 3), mean
        ctx.set_output(output)
        ctx.declare(
            layout="any", view=output == shape, derivative_reads=[], independent_samples=True
        )

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.strided_sum(ctx.input, ctx.output, factor=self._factor, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = ctx.output_grad, ctx.input_grad
        kernels.strided_copy(dy, dx, factor=self._factor, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return (np.mean if self._is_mean else np.sum)(ctx.input, self._axes, keepdims=True)


class ReduceMean(ReducingLayer):
    """The mean along one axis, which is kept with length 1, or of each whole sample: B:1:1:1."""

    replayable = True

    axis: int | None = nn.prop(
        default=None, at_least=1, at_most=3, help=f"{AXIS_HELP} By default all three."
    )

    examples = (nn.Example(axis=2, input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        self.reduce(ctx, self.axis, mean=True)


class ReduceSum(ReducingLayer):
    """The sum along one axis, which is kept with length 1."""

    replayable = True

    axis: int = nn.prop(at_least=1, at_most=3, help=AXIS_HELP)

    examples = (nn.Example(axis=1, input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        self.reduce(ctx, self.axis, mean=False)
