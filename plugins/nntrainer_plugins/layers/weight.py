from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer


class Weight(WeightedLayer):
    """Outputs its one weight, the same for every sample: B:C:H:W for a `dim` of C:H:W.

    It ignores its input. With `input_shape` it is one of the model's inputs, as in NNTrainer, and
    must be fed something. With `input_layers` instead, it needs no data of its own.

    Weights: one, called `weight_name`, (C, H, W). There is no bias.
    """

    replayable = True

    dim: nn.Shape = nn.prop(help="The weight's channel:height:width.")
    weight_name: str = nn.prop(help="What the weight is called.")
    tensor_dtype: Literal["FP32"] = nn.prop(default="FP32", help="Weights are always float32.")

    examples = (nn.Example(dim="2:3:4", weight_name="token", input_shape="1", fixed_inputs=[0]),)

    def validate(self) -> None:
        if self.dim.batch != 1:
            raise nn.Error(
                f"found a batch of {self.dim.batch}, but it needs 1: all samples share the weight",
                key="dim",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(self.dim)
        try:
            self.request_weight(ctx, self.weight_name, self.dim.sample)
        except nn.Error as error:
            raise nn.Error(error.cause, key="weight_name") from None
        ctx.declare(
            fixed_inputs=range(len(ctx.input_shapes)), gradient_reads=[], independent_samples=True
        )

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.strided_copy(ctx.weights[self.weight_name][None], ctx.output, threads=ctx.threads)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        kernels.strided_sum(ctx.output_grad, ctx.grads[self.weight_name][None], threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.weights[self.weight_name]
