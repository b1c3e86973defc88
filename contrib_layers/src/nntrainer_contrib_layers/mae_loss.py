import numpy as np

import nntrainer_core as nn


class MaeLoss(nn.Loss):
    """The mean over a sample's values of |x - t|. The derivative is 0 where the two are equal."""

    examples = (nn.Example(input_shape="7"), nn.Example(input_shape="2:3:4"))

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        ctx.request_label(shape)
        ctx.request_tensor("errors", shape.sample, lifespan="forward", per_sample=True)
        ctx.declare(derivative_reads=["input"], independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        errors = ctx.tensors["errors"]
        np.subtract(ctx.input, ctx.label, out=errors)
        np.abs(errors, out=errors)
        np.sum(errors, axis=(1, 2, 3), out=ctx.loss)
        ctx.loss /= ctx.input_shape.sample_size

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        np.subtract(ctx.input, ctx.label, out=ctx.input_grad)
        np.sign(ctx.input_grad, out=ctx.input_grad)
        ctx.input_grad /= ctx.input_shape.sample_size
