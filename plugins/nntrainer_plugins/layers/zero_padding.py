from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.axes import logical
from nntrainer_plugins.layers.window import Padding

_FORMS = "one number, `vertical,horizontal` or `top,bottom,left,right`."


class Border(Padding):
    """With no window, there is no rule to work the amounts out."""

    _rules = ()
    _forms = _FORMS


class ZeroPadding2D(nn.Layer):
    """Puts rows and columns of zeros around each channel."""

    replayable = True

    padding: Border = nn.prop(help=f"How many: {_FORMS}")

    examples = (nn.Example(padding="1,0,2,3", input_shape="2:3:4"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        _, channel, height, width = ctx.input_shape
        top, bottom, left, right = self.padding.sides(ctx.input_shape, (1, 1), (1, 1))
        self._inside = (..., slice(top, top + height), slice(left, left + width))
        ctx.set_output((channel, top + height + bottom, left + width + right))
        ctx.declare(layout="any", derivative_reads=[], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.fill(ctx.output, 0, threads=ctx.threads)
        inside = logical(ctx, ctx.output)[self._inside]
        kernels.strided_copy(logical(ctx, ctx.input), inside, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        inside = logical(ctx, ctx.output_grad)[self._inside]
        kernels.strided_copy(inside, logical(ctx, ctx.input_grad), threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        sides = self.padding.sides(nn.Shape(*ctx.input.shape), (1, 1), (1, 1))
        return np.pad(ctx.input, [(0, 0), (0, 0), sides[:2], sides[2:]])
