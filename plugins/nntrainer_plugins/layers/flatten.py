import math
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.layers.passing import PassingLayer


class Flatten(PassingLayer):
    """B:C:H:W to B:1:1:(C*H*W), with the values in channel, height, width order.

    Of a narrower range of axes, the last takes the product, and the others become 1.
    """

    replayable = True

    start_dimension: int = nn.prop(default=1, at_least=1, at_most=3, help="The first axis joined.")
    end_dimension: int = nn.prop(default=3, at_least=1, at_most=3, help="The last axis joined.")

    examples = (
        nn.Example(input_shape="2:4:5"),
        nn.Example(end_dimension=2, input_shape="2:4:5"),
    )

    def validate(self) -> None:
        if self.start_dimension > self.end_dimension:
            raise nn.Error(
                f"found {self.start_dimension}, but it cannot be above end_dimension, "
                f"{self.end_dimension}",
                key="start_dimension",
            )

    def finalize(self, ctx: nn.InitContext) -> None:
        axes, joined = list(ctx.input_shape), slice(self.start_dimension, self.end_dimension + 1)
        axes[joined] = [1] * (self.end_dimension - self.start_dimension) + [math.prod(axes[joined])]
        ctx.set_output(axes)
        self._sample = axes[1:]
        ctx.declare(view=True, derivative_reads=[], independent_samples=True)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input.reshape(-1, *self._sample)
