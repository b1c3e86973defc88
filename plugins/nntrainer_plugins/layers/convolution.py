"""The three convolutions. All of them compute in NHWC, with the same three kernels."""

from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer
from nntrainer_plugins.layers.window import (
    MAX_EXTENT,
    PADDING_1D_HELP,
    PADDING_HELP,
    Padding,
    Padding1D,
    fit_transposed_window,
    fit_window,
)

_Phase = Literal["forward", "gradient", "derivative"]
_PHASES: tuple[_Phase, ...] = ("forward", "gradient", "derivative")


class Convolution(WeightedLayer):
    """What they share. Each says how its window fits the input."""

    filters: int = nn.prop(at_least=1, help="Channels of the output.")
    groups: int = nn.prop(
        default=1,
        at_least=1,
        help="Cut the channels and the filters into this many parts, and join only like with like. "
        "As many as the input has channels makes it depthwise.",
    )

    def validate(self) -> None:
        if self.filters % self.groups:
            raise nn.Error(
                f"found {self.groups}, but it needs to divide the {self.filters} filters",
                key="groups",
            )

    def _fit(self, shape: nn.Shape) -> tuple[kernels.Window, nn.Shape]:
        raise NotImplementedError

    def _allows_winograd(self) -> bool:
        return False

    def _request(self, ctx: nn.InitContext, order: tuple[int, ...]) -> nn.Shape:
        """Everything but the kernels' needs. Returns the output's shape."""
        shape = ctx.input_shape
        if shape.channel % self.groups:
            raise nn.Error(
                f"found {self.groups}, but it needs to divide the {shape.channel} channels of the "
                f"input {shape}",
                key="groups",
            )
        self._window, output = self._fit(shape)
        winograd = self._allows_winograd()
        self._algorithm: dict[str, Any] = {"winograd": winograd, "lean": ctx.lean}
        ctx.set_output(output := output.replace(channel=self.filters))
        logical = (self.filters, shape.channel // self.groups, *self._window.size)
        self.request_weight(ctx, "filter", logical, order=order, trainable=ctx.trains("filter"))
        self.request_bias(ctx, self.filters, trainable=ctx.trains("bias"))
        ctx.declare(
            layout="nhwc",
            gradient_reads=["input"] if ctx.trains("filter") else [],
            derivative_reads=["weights"],
            independent_samples=True,
        )
        return output

    def _request_kernels(
        self, ctx: nn.InitContext, images: nn.Shape, count: int, phases: tuple[_Phase, ...]
    ) -> None:
        """For a convolution of `images` with `count` filters, whose `phases` do the layer's."""
        convolution = images.physical("nhwc"), count, self._window, self.groups
        winograd = self._allows_winograd()
        ctx.declare(flops=kernels.grouped_conv2d_flops(*convolution, winograd=winograd))
        for own, theirs in zip(_PHASES, phases, strict=True):
            size_bytes = kernels.grouped_conv2d_scratch_bytes(
                theirs, *convolution, ctx.threads, **self._algorithm
            )
            ctx.request_scratch(size_bytes, own)

    def finalize(self, ctx: nn.InitContext) -> None:
        # Stored as (height, width, C, filters), the filters are the GEMM's right-hand matrix.
        self._request(ctx, order=(2, 3, 1, 0))
        self._request_kernels(ctx, ctx.input_shape, self.filters, _PHASES)

    def forward(self, ctx: nn.RunContext) -> None:
        arrays = ctx.input, ctx.weights["filter"], ctx.weights.get("bias"), ctx.output
        kernels.grouped_conv2d_forward(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            threads=ctx.threads,
            **self._algorithm,
        )

    def _bias_gradient(self, ctx: nn.RunContext) -> None:
        if (dbias := ctx.grads.get("bias")) is not None:
            pixels = ctx.output_grad.reshape(-1, self.filters)
            kernels.column_sums(pixels, dbias, threads=ctx.threads)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        if ctx.grads["filter"] is None:
            self._bias_gradient(ctx)
            return
        arrays = ctx.input, ctx.output_grad, ctx.grads["filter"], ctx.grads.get("bias")
        kernels.grouped_conv2d_gradient(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            threads=ctx.threads,
            **self._algorithm,
        )

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        arrays = ctx.output_grad, ctx.weights["filter"], ctx.input_grad
        kernels.grouped_conv2d_derivative(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            threads=ctx.threads,
            **self._algorithm,
        )

    def export(self, ctx: nn.ExportContext, *, transposed: bool = False) -> Any:
        window, bias = self._window, ctx.weights.get("bias")
        y = ctx.convolve(
            ctx.input,
            ctx.weights["filter"],
            stride=window.stride,
            dilation=window.dilation,
            padding=window.padding,
            transposed=transposed,
        )
        return y if bias is None else y + bias[:, None, None]


class PlanarConvolution(Convolution):
    """The properties of a window with a height and a width."""

    kernel_size: tuple[int, int] = nn.prop(at_least=1, at_most=MAX_EXTENT, help="Height, width.")
    stride: tuple[int, int] = nn.prop(
        default=(1, 1), at_least=1, at_most=MAX_EXTENT, help="Cells from one window to the next."
    )
    dilation: tuple[int, int] = nn.prop(
        default=(1, 1), at_least=1, at_most=MAX_EXTENT, help="Cells from one tap to the next."
    )
    padding: Padding = nn.prop(default=Padding(), help=PADDING_HELP)
    winograd: bool = nn.prop(
        default=True,
        help="Let a 3x3 window with stride 1 use Winograd's algorithm where that is faster. "
        "Its rounding errors are a few times as large.",
    )

    def _allows_winograd(self) -> bool:
        return self.winograd


class Conv2D(PlanarConvolution):
    """Cross-correlation with zero padding: B:C:H:W to B:filters:H':W'.

    On each axis, out = (in + padding - (kernel - 1) * dilation - 1) // stride + 1.
    Weights: `filter` (filters, C / groups, kernel height, kernel width), `bias` (filters).
    """

    replayable = True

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
        nn.Example(filters=3, groups=3, kernel_size=3, stride=2, padding=1, input_shape="3:5:4"),
        nn.Example(filters=6, groups=2, kernel_size=2, input_shape="4:3:3"),
        nn.Example(filters=8, kernel_size=3, padding=1, input_shape="8:7:8"),
    )

    def _fit(self, shape: nn.Shape) -> tuple[kernels.Window, nn.Shape]:
        return fit_window(
            shape, self.kernel_size, self.stride, self.dilation, self.padding, "kernel_size"
        )


class Conv1D(Convolution):
    """Cross-correlation along the width, with zero padding: B:C:1:W to B:filters:1:W'.

    W' = (W + padding - (kernel_size - 1) * dilation - 1) // stride + 1.
    Weights: `filter` (filters, C / groups, 1, kernel_size), `bias` (filters).
    """

    replayable = True

    kernel_size: int = nn.prop(at_least=1, at_most=MAX_EXTENT, help="Taps of each filter.")
    stride: int = nn.prop(
        default=1, at_least=1, at_most=MAX_EXTENT, help="Cells from one window to the next."
    )
    dilation: int = nn.prop(
        default=1, at_least=1, at_most=MAX_EXTENT, help="Cells from one tap to the next."
    )
    padding: Padding1D = nn.prop(default=Padding1D(), help=PADDING_1D_HELP)
    keep_bias: bool = nn.prop(
        default=False,
        help="Ignore disable_bias, as NNTrainer does: its trained weights include the bias. "
        "In an INI file, which may be NNTrainer's, the default is true.",
    )

    examples = (
        nn.Example(filters=3, kernel_size=3, dilation=2, padding="causal", input_shape="2:1:7"),
        nn.Example(filters=4, groups=2, kernel_size=2, stride=2, padding=1, input_shape="2:1:6"),
    )

    @property
    def has_bias(self) -> bool:
        return self.keep_bias or not self.disable_bias

    def _fit(self, shape: nn.Shape) -> tuple[kernels.Window, nn.Shape]:
        if shape.height != 1:
            raise nn.Error(
                f"found the input {shape}, but conv1d needs a height of 1: channels:1:length",
                key="input_layers" if self.input_layers else "input_shape",
            )
        size, stride, dilation = (1, self.kernel_size), (1, self.stride), (1, self.dilation)
        return fit_window(shape, size, stride, dilation, self.padding, "kernel_size")


class Conv2DTranspose(PlanarConvolution):
    """The transpose of conv2d, which enlarges: B:C:H:W to B:filters:H':W'.

    Input (c, y, x) times filter[f, c, r, q] is added at (f, y * stride + r * dilation - top, and
    likewise for x). On each axis, out = (in - 1) * stride + (kernel - 1) * dilation + 1 - padding.
    `same` takes the amounts that conv2d would for this input, so it need not give in * stride.
    Weights: `filter` (filters, C / groups, kernel height, kernel width), `bias` (filters).
    """

    replayable = True

    examples = (
        nn.Example(
            filters=3, kernel_size=(3, 2), stride=2, padding=(1, 0, 0, 1), input_shape="2:3:4"
        ),
        nn.Example(filters=6, groups=2, kernel_size=2, dilation=(2, 1), input_shape="4:2:3"),
    )

    def _fit(self, shape: nn.Shape) -> tuple[kernels.Window, nn.Shape]:
        return fit_transposed_window(
            shape, self.kernel_size, self.stride, self.dilation, self.padding
        )

    def finalize(self, ctx: nn.InitContext) -> None:
        # It is the derivative of a convolution from its output to its input, so forward and
        # derivative change places, and so do channels and filters.
        images = self._request(ctx, order=(2, 3, 0, 1))
        self._request_kernels(ctx, images, ctx.input_shape.channel, _PHASES[::-1])

    def forward(self, ctx: nn.RunContext) -> None:
        arrays = ctx.input, ctx.weights["filter"], ctx.output
        kernels.grouped_conv2d_derivative(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            by_channel=True,
            threads=ctx.threads,
            **self._algorithm,
        )
        if not self.disable_bias:
            kernels.add_channel_bias(ctx.weights["bias"], ctx.output, threads=ctx.threads)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        self._bias_gradient(ctx)
        if ctx.grads["filter"] is None:
            return
        arrays = ctx.output_grad, ctx.input, ctx.grads["filter"], None
        kernels.grouped_conv2d_gradient(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            by_channel=True,
            threads=ctx.threads,
            **self._algorithm,
        )

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        arrays = ctx.output_grad, ctx.weights["filter"], None, ctx.input_grad
        kernels.grouped_conv2d_forward(
            *arrays,
            self._window,
            self.groups,
            ctx.scratch,
            by_channel=True,
            threads=ctx.threads,
            **self._algorithm,
        )

    def export(self, ctx: nn.ExportContext, *, transposed: bool = True) -> Any:
        return super().export(ctx, transposed=transposed)
