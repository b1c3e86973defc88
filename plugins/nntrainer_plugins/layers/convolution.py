import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer
from nntrainer_plugins.layers.window import MAX_EXTENT, PADDING_HELP, Padding, fit_window


class Conv2D(WeightedLayer):
    """Cross-correlation with zero padding: B:C:H:W to B:filters:H':W'.

    On each axis, out = (in + padding - (kernel - 1) * dilation - 1) // stride + 1.
    Weights: `filter` (filters, C, kernel height, kernel width), `bias` (filters).
    """

    filters: int = nn.prop(at_least=1, help="Channels of the output.")
    kernel_size: tuple[int, int] = nn.prop(at_least=1, at_most=MAX_EXTENT, help="Height, width.")
    stride: tuple[int, int] = nn.prop(
        default=(1, 1), at_least=1, at_most=MAX_EXTENT, help="Cells from one window to the next."
    )
    dilation: tuple[int, int] = nn.prop(
        default=(1, 1), at_least=1, at_most=MAX_EXTENT, help="Cells from one tap to the next."
    )
    padding: Padding = nn.prop(default=Padding(), help=PADDING_HELP)

    examples = (
        nn.Example(filters=3, kernel_size=(3, 2), padding="same", input_shape="2:5:4"),
        nn.Example(
            filters=2,
            kernel_size=2,
            stride=(2, 3),
            dilation=(2, 1),
            padding=(1, 0, 2, 1),
            disable_bias=True,
            input_shape="3:6:5",
        ),
    )

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        self._window, output = fit_window(
            shape, self.kernel_size, self.stride, self.dilation, self.padding, "kernel_size"
        )
        ctx.set_output(output.replace(channel=self.filters))
        # Stored as (height, width, C, filters), the filters are the GEMM's right-hand matrix.
        logical = (self.filters, shape.channel, *self.kernel_size)
        self.request_weight(ctx, "filter", logical, order=(2, 3, 1, 0))
        self.request_bias(ctx, self.filters)
        for phase in ("forward", "gradient", "derivative"):
            size_bytes = kernels.conv2d_scratch_bytes(
                phase, shape.physical("nhwc"), self.filters, self._window, ctx.threads
            )
            ctx.request_scratch(size_bytes, phase)
        ctx.declare(
            layout="nhwc",
            gradient_reads=["input"],
            derivative_reads=["weights"],
            independent_samples=True,
        )

    def forward(self, ctx: nn.RunContext) -> None:
        filters, bias = ctx.weights["filter"], ctx.weights.get("bias")
        kernels.conv2d_forward(
            ctx.input, filters, bias, ctx.output, self._window, ctx.scratch, threads=ctx.threads
        )

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        dy, dfilters, dbias = ctx.output_grad, ctx.grads["filter"], ctx.grads.get("bias")
        kernels.conv2d_gradient(
            ctx.input, dy, dfilters, dbias, self._window, ctx.scratch, threads=ctx.threads
        )

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, filters = ctx.output_grad, ctx.weights["filter"]
        kernels.conv2d_derivative(
            dy, filters, ctx.input_grad, self._window, ctx.scratch, threads=ctx.threads
        )
