import nntrainer_core as nn
from nntrainer_core import kernels


class Addition(nn.Layer):
    """The sum of any number of inputs of one shape."""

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
        total, *others = ctx.inputs
        if not others:
            kernels.copy(total, ctx.output, threads=ctx.threads)
        for x in others:
            kernels.add(total, x, ctx.output, threads=ctx.threads)
            total = ctx.output

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        for dx in ctx.input_grads:
            if dx is not None:
                kernels.copy(ctx.output_grad, dx, threads=ctx.threads)
