from collections.abc import Sequence
from typing import Any

import nntrainer_core as nn
from nntrainer_core import kernels


def add_all(terms: Sequence[nn.Array], out: nn.Array, threads: int) -> None:
    """`out` may be the first term."""
    total, *others = terms
    if not others:
        kernels.copy(total, out, threads=threads)
    for term in others:
        kernels.add(total, term, out, threads=threads)
        total = out


class Addition(nn.Layer):
    """The sum of any number of inputs of one shape."""

    replayable = True

    examples = (
        nn.Example(input_shape="7"),
        nn.Example(input_shape="2:4:5,2:4:5,2:4:5"),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        if len(set(ctx.input_shapes)) > 1:
            raise nn.Error(
                f"found the shapes {', '.join(map(str, ctx.input_shapes))}, but a sum needs its "
                "inputs to have one shape",
                key="input_layers",
            )
        ctx.set_output(ctx.input_shapes[0])
        ctx.declare(
            layout="any",
            in_place=True,
            passes_derivative=True,
            derivative_reads=[],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        add_all(ctx.inputs, ctx.output, ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        for dx in ctx.input_grads:
            if dx is not None:
                kernels.copy(ctx.output_grad, dx, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        return sum(ctx.inputs[1:], ctx.input)
