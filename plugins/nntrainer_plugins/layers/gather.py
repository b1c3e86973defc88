from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import (
    AXIS_HELP,
    AXIS_NAMES,
    misfit,
    repeats_into,
    resized,
    two_inputs,
)

# Where NHWC keeps each logical axis.
_NHWC_AXES = (0, 3, 1, 2)


class Gather(nn.Layer):
    """Picks values along one axis. With axis = 3, y[c, h, i] = data[c, h, index[c, h, i]].

    The inputs are the data and the index. The output is shaped as the data, but as long as the
    index on that axis. Where the index has another axis of length 1, it is repeated along it.
    Indices count from 0 and lose their fractions, and one that is out of range is an error.
    The index has no derivative.
    """

    replayable = True

    axis: int = nn.prop(at_least=1, at_most=3, help=AXIS_HELP)

    examples = (
        nn.Example(axis=2, input_shape="2:3:4,2:5:1", input_range=(0, 2.9), fixed_inputs=[1]),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        data, index = two_inputs(ctx)
        output = resized(data, self.axis, index[self.axis])
        if not repeats_into(index, output):
            needed = "each axis of the index needs the data's length, or 1"
            raise misfit(ctx, f"apart from the {AXIS_NAMES[self.axis]}, {needed}")
        ctx.set_output(output)
        ctx.declare(
            layout="any", fixed_inputs=[1], derivative_reads=["input(1)"], independent_samples=True
        )

    def forward(self, ctx: nn.RunContext) -> None:
        data, index = ctx.inputs
        kernels.take_forward(data, index, self._axis(ctx), ctx.output, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, index, dx = ctx.output_grad, ctx.inputs[1], ctx.input_grad
        kernels.take_derivative(dy, index, self._axis(ctx), dx, threads=ctx.threads)

    def _axis(self, ctx: nn.RunContext) -> int:
        return _NHWC_AXES[self.axis] if ctx.layout == "nhwc" else self.axis

    def export(self, ctx: nn.ExportContext) -> Any:
        return np.take_along_axis(ctx.input, ctx.inputs[1], self.axis)
