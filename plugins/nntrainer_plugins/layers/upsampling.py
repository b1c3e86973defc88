from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.window import MAX_EXTENT


class Upsample2D(nn.Layer):
    """Enlarge by whole factors: B:C:H:W to B:C:H*kh:W*kw. It has no weights.

    `nearest` repeats each cell. `bilinear` samples output o of an axis at (o + 0.5) / k - 0.5,
    clamped to the input, as PyTorch does with align_corners=False.
    """

    replayable = True

    upsample: Literal["nearest", "bilinear"] = nn.prop(help="How the new cells are filled.")
    kernel_size: tuple[int, int] = nn.prop(
        at_least=1, at_most=MAX_EXTENT, help="The factors for the height and the width."
    )

    examples = (
        nn.Example(upsample="nearest", kernel_size=(2, 3), input_shape="2:3:2"),
        nn.Example(upsample="bilinear", kernel_size=(3, 2), input_shape="2:3:4"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape, (down, across) = ctx.input_shape, self.kernel_size
        ctx.set_output(shape.replace(height=shape.height * down, width=shape.width * across))
        self._sampling = self.kernel_size, self.upsample == "bilinear"
        ctx.declare(layout="nhwc", derivative_reads=[], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.upsample_forward(ctx.input, ctx.output, *self._sampling, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = ctx.output_grad, ctx.input_grad
        kernels.upsample_derivative(dy, dx, *self._sampling, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.upsample(ctx.input, self.upsample, self.kernel_size)
