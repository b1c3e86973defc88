from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.window import MAX_EXTENT, PADDING_HELP, Padding, fit_window


class Pooling2D(nn.Layer):
    """The maximum or the mean of each window, or of each whole channel (to B:C:1:1).

    Padding never takes part: a mean is over the real cells. On a tie, `max` sends the derivative
    to the first cell in row order, and `global_max` shares it equally.
    """

    replayable = True

    pooling: Literal["max", "average", "global_max", "global_average"] = nn.prop(
        help="What to take, and of what."
    )
    pool_size: tuple[int, int] | None = nn.prop(
        default=None, at_least=1, at_most=MAX_EXTENT, help="Height, width. Needed unless global."
    )
    stride: tuple[int, int] = nn.prop(
        default=(1, 1), at_least=1, at_most=MAX_EXTENT, help="It does not default to pool_size."
    )
    padding: Padding = nn.prop(default=Padding(), help=PADDING_HELP)

    examples = (
        nn.Example(pooling="max", pool_size=(3, 2), stride=(2, 1), padding=1, input_shape="2:5:4"),
        nn.Example(pooling="average", pool_size=3, stride=2, padding="same", input_shape="2:4:5"),
        nn.Example(pooling="global_max", input_shape="2:3:4"),
        nn.Example(pooling="global_average", input_shape="2:3:4"),
    )

    def validate(self) -> None:
        if not self.pooling.startswith("global"):
            if self.pool_size is None:
                raise nn.Error(
                    f"no value was given, and {self.pooling} pooling needs one, such as 2,2",
                    key="pool_size",
                )
        elif self.stride != (1, 1):
            raise nn.Error(f"found {self.stride}, but {self.pooling} takes none", key="stride")
        elif self.padding.amounts is None or any(self.padding.amounts):
            raise nn.Error(f"found {self.padding}, but {self.pooling} takes none", key="padding")

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        size = shape.height, shape.width
        if self.pool_size and not self.pooling.startswith("global"):
            size = self.pool_size
        self._window, output = fit_window(
            shape, size, self.stride, (1, 1), self.padding, "pool_size"
        )
        top, bottom, left, right = self._window.padding
        if max(top, bottom) >= size[0] or max(left, right) >= size[1]:
            raise nn.Error(
                f"found {self.padding}, but it must be below the pool size, {size[0]},{size[1]}, "
                "or a window would hold padding alone",
                key="padding",
            )
        ctx.set_output(output)
        if self.pooling == "max" and ctx.needs_derivative:
            dtype = kernels.max_pool_index_dtype(self._window)
            ctx.request_tensor("indices", output.physical("nhwc")[1:], dtype=dtype, per_sample=True)
        reads = ["input", "output"] if self.pooling == "global_max" else []
        ctx.declare(layout="nhwc", derivative_reads=reads, independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        x, y, window = ctx.input, ctx.output, self._window
        if self.pooling.endswith("max"):
            kernels.max_pool_forward(x, y, ctx.tensors.get("indices"), window, threads=ctx.threads)
        else:
            kernels.average_pool_forward(x, y, window, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx, window = ctx.output_grad, ctx.input_grad, self._window
        if self.pooling == "max":
            kernels.max_pool_derivative(dy, ctx.tensors["indices"], dx, window, threads=ctx.threads)
        elif self.pooling == "global_max":
            kernels.global_max_derivative(ctx.input, ctx.output, dy, dx, threads=ctx.threads)
        else:
            kernels.average_pool_derivative(dy, dx, window, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        x, window, is_max = ctx.input, self._window, self.pooling.endswith("max")
        if self.pooling.startswith("global"):
            return (x.max if is_max else x.mean)((2, 3), keepdims=True)
        return ctx.pool(
            x,
            "max" if is_max else "average",
            window.size,
            stride=window.stride,
            padding=window.padding,
        )
