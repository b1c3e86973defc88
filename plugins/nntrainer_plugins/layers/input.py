import math
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.passing import PassingLayer


class Input(PassingLayer):
    """Where data enters the model. It can rescale the data, which then has no derivative."""

    replayable = True

    normalization: bool = nn.prop(
        default=False, help="(x - min) / (max - min), over the whole batch; zeros if constant."
    )
    standardization: bool = nn.prop(
        default=False, help="After that, (x - mean) / d for each sample; zeros if constant."
    )
    unit_variance: bool = nn.prop(
        default=False,
        help="Make d the standard deviation. NNTrainer's d, on which its trained weights depend, "
        "is smaller by the root of the sample's size.",
    )

    examples = (
        nn.Example(input_shape="2:4:5"),
        nn.Example(normalization=True, fixed_inputs=[0], input_shape="2:4:5"),
        nn.Example(standardization=True, fixed_inputs=[0], input_shape="2:4:5"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_outputs(ctx.input_shapes)
        rescales = self.normalization or self.standardization
        if rescales and ctx.needs_derivative:
            raise nn.Error(
                "it has no derivative, so it cannot follow a trainable layer",
                key="normalization" if self.normalization else "standardization",
            )
        ctx.declare(
            view=not rescales,
            in_place=True,
            derivative_reads=[],
            independent_samples=not self.normalization,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        super().forward(ctx)
        for y in ctx.outputs:
            if self.normalization:
                kernels.normalize_range(y, y, threads=ctx.threads)
            if self.standardization:
                size = y[0].size
                factor = math.sqrt(size) if self.unit_variance else size
                kernels.standardize(y, y, factor, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        ys = []
        for y in ctx.inputs:
            if self.normalization:
                y = y - y.min(keepdims=True)
                y = _divided(y, y.max(keepdims=True))
            if self.standardization:
                # Less one of its values, a constant sample is exactly 0, however its mean rounds.
                y, size = y - y[:, :1, :1, :1], math.prod(y.shape[1:])
                y = y - y.mean((1, 2, 3), keepdims=True)
                y = _divided(y, np.sqrt((y * y).sum((1, 2, 3), keepdims=True)))
                y = y * (math.sqrt(size) if self.unit_variance else size)
            ys.append(y)
        return ys


def _divided(x: Any, spread: Any) -> Any:
    return x / np.where(spread > 0, spread, 1)
