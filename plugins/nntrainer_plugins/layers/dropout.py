from collections.abc import Sequence
from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels

# NNTrainer takes rates up to this one for none.
_LOWEST_RATE = 1e-3


def live_rate(rate: float, ctx: nn.InitContext) -> float:
    """The rate that a layer's `dropout_rate` comes to in its mode."""
    return rate if ctx.training and rate > _LOWEST_RATE else 0.0


class Dropout(nn.Layer):
    """In training, zero each value with probability `dropout_rate`, and scale up the rest.

    N inputs give N outputs, each with its own mask. No mask is stored: the derivative draws it
    again from the same key.
    """

    replayable = True

    dropout_rate: float = nn.prop(default=0.0, at_least=0, at_most=1, help="Up to 0.001 is off.")

    examples = (
        nn.Example(dropout_rate=0.3, input_shape="2:4:5,7"),
        nn.Example(input_shape="2:4:5"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_outputs(ctx.input_shapes)
        self._rate = live_rate(self.dropout_rate, ctx)
        ctx.declare(
            layout="any",
            view=not self._rate,
            in_place=True,
            derivative_in_place=True,
            derivative_reads=[],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        self._mask(ctx, ctx.inputs, ctx.outputs)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        self._mask(ctx, ctx.output_grads, ctx.input_grads)

    def _mask(
        self, ctx: nn.RunContext, sources: Sequence[nn.Array], results: Sequence[nn.Array | None]
    ) -> None:
        for i, (source, result) in enumerate(zip(sources, results, strict=True)):
            if result is not None:
                key = ctx.random_key(i)
                kernels.dropout(
                    source, result, self._rate, key, ctx.first_sample, threads=ctx.threads
                )

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.inputs
