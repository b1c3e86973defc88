from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels


class ConstantTensor(nn.Layer):
    """Outputs fixed values, the same for every sample. Unlike a `weight`, it is never trained.

    It ignores its input, which gives only the batch size.

    Weights: `value` (C, H, W). It is zeros until it is loaded or assigned.
    """

    replayable = True

    dim: nn.Shape = nn.prop(help="The output's channel:height:width.")

    examples = (nn.Example(dim="2:3:4", input_shape="1", fixed_inputs=[0]),)

    def validate(self) -> None:
        if self.dim.batch != 1:
            raise nn.Error(
                f"found a batch of {self.dim.batch}, but it needs 1: all samples share the values",
                key="dim",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(self.dim)
        ctx.request_weight("value", self.dim.sample, init="zeros", trainable=False)
        ctx.declare(fixed_inputs=range(len(ctx.input_shapes)), independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.strided_copy(ctx.weights["value"][None], ctx.output, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.weights["value"]
