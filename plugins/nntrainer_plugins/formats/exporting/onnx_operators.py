"""Each traced operation in ONNX's operators, of opset 17."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import nntrainer_core as nn
from nntrainer_core.kernels import Window
from nntrainer_plugins.formats.exporting.images import NCHW
from nntrainer_plugins.formats.exporting.lowering import Lowering, Tensor
from nntrainer_plugins.formats.exporting.traced import COMPARISONS, Dims, Traced

OPSET = 17

# The others are their own name, with a capital.
_NAMES = {
    "absolute": "Abs",
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "hard_swish": "HardSwish",
    "leaky_relu": "LeakyRelu",  # its default slope is ours
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "subtract": "Sub",
}
_TYPES = {
    np.bool_: TensorProto.BOOL,
    np.float16: TensorProto.FLOAT16,
    np.float32: TensorProto.FLOAT,
    np.int64: TensorProto.INT64,
}


class OnnxLowering(Lowering):
    functions = (
        *("relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "sigmoid", "erf"),
        *("hard_sigmoid", "hard_swish", "round_to_half"),
    )
    image_order = NCHW

    def apply(self, op: str, xs: list[Tensor], shape: Dims) -> Tensor:
        name = _NAMES.get(op, op.capitalize())
        if op in COMPARISONS:
            return self.cast(self.emit(name, xs, shape, np.bool_), np.float32)
        if op == "where":
            return self.emit(name, [self.cast(xs[0], np.bool_), *xs[1:]], shape)
        if op == "round_to_half":
            return self.cast(self.cast(xs[0], np.float16), np.float32)
        if op == "bits":
            return self._bits(xs[0])
        if op == "relu6":
            return self.emit("Clip", [*xs, 0.0, 6.0], shape)
        if op == "hard_sigmoid":
            return self.emit("HardSigmoid", xs, shape, alpha=1 / 6, beta=0.5)
        return self.emit(name, xs, shape)

    def emit_cast(self, x: Tensor, dtype: Any) -> Tensor:
        return self.emit("Cast", [x], x.shape, dtype, to=_TYPES[dtype])

    def emit_reshape(self, x: Tensor, shape: Dims) -> Tensor:
        if shape == x.shape:
            return self.emit("Identity", [x], shape)
        return self.emit("Reshape", [x, _ints([max(length, -1) for length in shape])], shape)

    def emit_transpose(self, x: Tensor, axes: list[int], shape: Dims) -> Tensor:
        return self.emit("Transpose", [x], shape, perm=axes)

    def emit_dense(self, x: Tensor, weight: nn.Array, bias: nn.Array | None, shape: Dims) -> Tensor:
        if bias is not None and len(shape) == 2:
            return self.emit("Gemm", [x, weight, bias], shape)
        product = self.emit("MatMul", [x, weight], shape)
        return product if bias is None else self.emit("Add", [product, bias], shape)

    def matmul(self, step: Traced, a: Any, b: Any) -> None:
        order = self.matrix_order(step)
        self.put(step, order, "MatMul", [self.get(a, order), self.get(b, order)])

    def softmax(self, step: Traced, x: Traced) -> None:
        order = self.ending_in(x, x.ndim - 1)
        self.put(step, order, "Softmax", [self.get(x, order)], axis=-1)

    def reduce(self, step: Traced, x: Traced, function: str, axes: Sequence[int]) -> None:
        order = self.order_for(step)
        tensor, places = self.get(x, order), [order.index(axis) for axis in axes]
        if function == "sum":
            self.put(step, order, "ReduceSum", [tensor, _ints(places)])
        elif function == "mean" and tuple(order) == NCHW and sorted(places) == [2, 3]:
            self.put(step, order, "GlobalAveragePool", [tensor])
        else:
            self.put(step, order, f"Reduce{function.capitalize()}", [tensor], axes=places)

    def concatenate(self, step: Traced, *parts: Traced, axis: int) -> None:
        order = self.order_for(step)
        self.put(step, order, "Concat", [self.get(x, order) for x in parts], axis=order.index(axis))

    def slice(self, step: Traced, x: Traced, axis: int, kept: range) -> None:
        order = self.order_for(step)
        stop = kept.stop if kept.stop >= 0 else -x.shape[axis] - 1
        bounds = (_ints([each]) for each in (kept.start, stop, order.index(axis), kept.step))
        self.put(step, order, "Slice", [self.get(x, order), *bounds])

    def pad(self, step: Traced, x: Traced, widths: Sequence[Dims], value: float) -> None:
        order = self.order_for(step)
        pads = [0 if axis is None else widths[axis][end] for end in (0, 1) for axis in order]
        self.put(step, order, "Pad", [self.get(x, order), _ints(pads), float(value)])

    def select(self, step: Traced, x: Traced, axis: int, positions: nn.Array) -> None:
        order = self.order_for(step)
        inputs = self.get(x, order), _ints(positions)
        self.put(step, order, "Gather", inputs, axis=order.index(axis))

    def lookup(self, step: Traced, table: nn.Array, indices: Traced) -> None:
        before, after = self.lookup_orders(step, indices)
        self.put(step, after, "Gather", [table, self.cast(self.get(indices, before), np.int64)])

    def take_along(self, step: Traced, x: Traced, indices: Traced, axis: int) -> None:
        order = sorted(self.ending_in(x, axis))
        inputs = self.get(x, order), self.cast(self.get(indices, order), np.int64)
        self.put(step, order, "GatherElements", inputs, axis=order.index(axis))

    def repeat(self, step: Traced, values: nn.Array, like: Traced) -> None:
        order = [axis for axis, length in enumerate(step.shape) if length != 1]
        axes = self.long_axes(like)
        at = axes.index(0)
        batch = self.emit("Shape", [self.get(like, axes)], (1,), np.int64, start=at, end=at + 1)
        lengths = [batch, _ints([1] * (len(order) - 1))][: len(order)]
        shape = self.emit("Concat", lengths, (len(order),), np.int64, axis=0)
        self.put(step, order, "Expand", [self.get(values, order), shape])

    def convolve(
        self, step: Traced, x: Traced, filters: nn.Array, bias: Any, window: Window, groups: int
    ) -> None:
        operator = "Conv"
        if step.op == "deconvolve":  # it wants (channels, filters of a group, height, width)
            grouped = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
            operator, filters = "ConvTranspose", grouped.reshape(x.shape[1], -1, *window.size)
        inputs = [self.get(x, NCHW), filters, *([] if bias is None else [bias])]
        options = _window(window) | {"dilations": window.dilation, "group": groups}
        self.put(step, NCHW, operator, inputs, **options)

    deconvolve = convolve

    def pool(self, step: Traced, x: Traced, window: Window, average: bool) -> None:
        operator = "AveragePool" if average else "MaxPool"
        self.put(step, NCHW, operator, [self.get(x, NCHW)], **_window(window))

    def upsample(self, step: Traced, x: Traced, bilinear: bool) -> None:
        scales = [1.0, 1.0, step.shape[2] / x.shape[2], step.shape[3] / x.shape[3]]
        mode = "linear" if bilinear else "nearest"
        self.put(step, NCHW, "Resize", [self.get(x, NCHW), None, scales], mode=mode)

    def onnx(self, step: Traced, *xs: Any, operator: str, attributes: Mapping[str, Any]) -> None:
        inputs = [self.get(x, range(x.ndim)) if isinstance(x, Traced) else x for x in xs]
        self.put(step, range(step.ndim), operator, inputs, **attributes)

    def _bits(self, x: Tensor) -> Tensor:
        """No operator reads bits, but those of an n below 2^24 are the float n 2^-149.

        A runtime that is set to flush such floats to 0 must not go on as if n were 0. So this
        works out n + 1, and where that is 0 gives a number that is no index of anything.
        """
        y = self.emit("Add", [x, 2.0**-149], x.shape)
        for factor in 2.0**75, 2.0**74:
            y = self.emit("Mul", [y, factor], x.shape)
        choices = self.emit("Sub", [y, 1.0], x.shape), -(2.0**40)
        return self.emit("Where", [self.cast(y, np.bool_), *choices], x.shape)


def _ints(values: Any) -> nn.Array:
    return np.asarray(values, np.int64)


def _window(window: Window) -> dict[str, Any]:
    top, bottom, left, right = window.padding
    pads = top, left, bottom, right
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads}
