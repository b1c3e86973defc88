"""Each traced operation in TFLite's built-in operators. Options have the schema's names."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import nntrainer_core as nn
from nntrainer_core.kernels import Window
from nntrainer_plugins.formats.exporting.images import NHWC
from nntrainer_plugins.formats.exporting.lowering import Lowering, Tensor
from nntrainer_plugins.formats.exporting.traced import COMPARISONS, Dims, Traced
from nntrainer_plugins.formats.exporting.tracing import Program

# The others are their own name, in capitals.
_NAMES = {
    "absolute": "ABS",
    "divide": "DIV",
    "max": "REDUCE_MAX",
    "min": "REDUCE_MIN",
    "multiply": "MUL",
    "negative": "NEG",
    "power": "POW",
    "sigmoid": "LOGISTIC",
    "subtract": "SUB",
    "tanh_gelu": "GELU",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "leaky_relu": {"alpha": 0.01},
    "tanh_gelu": {"approximate": True},
}
_TAKE_AN_ACTIVATION = {"ADD", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}


class TfliteLowering(Lowering):
    functions = ("relu", "relu6", "leaky_relu", "elu", "sigmoid", "hard_swish", "gelu", "tanh_gelu")
    image_order = NHWC

    def __init__(self, program: Program, batch_size: int) -> None:
        self._batch_size = batch_size
        super().__init__(program)
        self._fuse_activations()

    def fixed(self, shape: Dims) -> nn.Array:
        """With the batch's real length."""
        lengths = [-n * self._batch_size if n < 0 else n for n in shape]
        if np.prod(lengths, dtype=float) >= 2**31:
            raise nn.Error(f"a tensor of {lengths} is too large: TFLite counts values in an int32")
        return _ints(lengths)

    def apply(self, op: str, xs: list[Tensor], shape: Dims) -> Tensor:
        name = _NAMES.get(op, op.upper())
        if op in COMPARISONS:
            return self.cast(self.emit(name, xs, shape, np.bool_), np.float32)
        if op == "where":
            return self.emit("SELECT_V2", [self.cast(xs[0], np.bool_), *xs[1:]], shape)
        if op == "bits":
            return self.cast(self.emit("BITCAST", xs, shape, np.int32), np.float32)
        if op == "tan":
            return self.emit("DIV", [self.emit(f, xs, shape) for f in ("SIN", "COS")], shape)
        return self.emit(name, xs, shape, **_OPTIONS.get(op, {}))

    def emit_cast(self, x: Tensor, dtype: Any) -> Tensor:
        return self.emit("CAST", [x], x.shape, dtype)

    def emit_reshape(self, x: Tensor, shape: Dims) -> Tensor:
        return self.emit("RESHAPE", [x, self.fixed(shape)], shape)

    def emit_transpose(self, x: Tensor, axes: list[int], shape: Dims) -> Tensor:
        return self.emit("TRANSPOSE", [x, _ints(axes)], shape)

    def emit_dense(self, x: Tensor, weight: nn.Array, bias: nn.Array | None, shape: Dims) -> Tensor:
        inputs = x, weight.T, _or_zeros(bias, shape[-1])
        return self.emit("FULLY_CONNECTED", inputs, shape, keepNumDims=len(shape) != 2)

    def matmul(self, step: Traced, a: Any, b: Any) -> None:
        order = self.matrix_order(step)
        left, right = self.get(a, order), self.get(b, order)
        # XNNPACK, LiteRT's default delegate, rewrites a TRANSPOSE that makes the right operand, and
        # overlooks that the left one may be the same tensor.
        if is_square := left is right:
            right = self.get(b, [*order[:-2], order[-1], order[-2]])
        self.put(step, order, "BATCH_MATMUL", [left, right], adjY=is_square)

    def softmax(self, step: Traced, x: Traced) -> None:
        order = self.ending_in(x, x.ndim - 1)
        self.put(step, order, "SOFTMAX", [self.get(x, order)], beta=1.0)

    def reduce(self, step: Traced, x: Traced, function: str, axes: Sequence[int]) -> None:
        order = self.order_for(step)
        inputs = self.get(x, order), _ints(sorted(order.index(axis) for axis in axes))
        self.put(step, order, _NAMES.get(function, function.upper()), inputs, keepDims=True)

    def concatenate(self, step: Traced, *parts: Traced, axis: int) -> None:
        order = self.order_for(step)
        inputs = [self.get(x, order) for x in parts]
        self.put(step, order, "CONCATENATION", inputs, axis=order.index(axis))

    def slice(self, step: Traced, x: Traced, axis: int, kept: range) -> None:
        if kept.step != 1:
            self.select(step, x, axis, np.asarray(kept))
            return
        order = self.order_for(step)
        begin = _ints([kept.start * (each == axis) for each in order])
        size = self.fixed(self.shape(step, order))
        self.put(step, order, "SLICE", [self.get(x, order), begin, size])

    def pad(self, step: Traced, x: Traced, widths: Sequence[Dims], value: float) -> None:
        order = self.order_for(step)
        ordered = [(0, 0) if axis is None else widths[axis] for axis in order]
        self.hold(step, self._padded(self.get(x, order), ordered, value), order)

    def select(self, step: Traced, x: Traced, axis: int, positions: nn.Array) -> None:
        order = self.order_for(step)
        inputs = self.get(x, order), _ints(positions)
        self.put(step, order, "GATHER", inputs, axis=order.index(axis))

    def lookup(self, step: Traced, table: nn.Array, indices: Traced) -> None:
        before, after = self.lookup_orders(step, indices)
        self.put(step, after, "GATHER", [table, self.cast(self.get(indices, before), np.int32)])

    def take_along(self, step: Traced, x: Traced, indices: Traced, axis: int) -> None:
        order = self.ending_in(x, axis)
        inputs = self.get(x, order), self.cast(self.get(indices, order), np.int32)
        self.put(step, order, "GATHER", inputs, axis=len(order) - 1, batchDims=len(order) - 1)

    def repeat(self, step: Traced, values: nn.Array, like: Traced) -> None:
        order = [axis for axis, length in enumerate(step.shape) if length != 1]
        times = self.fixed((step.shape[0], *[1] * (len(order) - 1)))
        self.put(step, order, "TILE", [self.get(values, order), times])

    def convolve(
        self, step: Traced, x: Traced, filters: nn.Array, bias: Any, window: Window, groups: int
    ) -> None:
        tensor, options = self._under(window, x, 0.0)
        options["dilationHFactor"], options["dilationWFactor"] = window.dilation
        operator, axes = "CONV_2D", NHWC
        if groups == x.shape[1] > 1:
            operator, axes = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
            options["depthMultiplier"] = len(filters) // groups
        inputs = tensor, filters.transpose(axes), _or_zeros(bias, len(filters))
        self.put(step, NHWC, operator, inputs, **options)

    def deconvolve(
        self, step: Traced, x: Traced, filters: nn.Array, bias: Any, window: Window, groups: int
    ) -> None:
        """The operator has no dilation, groups or free padding: zeros and a cut stand for them."""
        (count, channels), (down, across) = filters.shape[:2], window.dilation
        spread = np.zeros((count, *_extents(window), x.shape[1]), np.float32)
        for group, rows in enumerate(np.split(np.arange(count), groups)):
            columns = np.s_[group * channels : (group + 1) * channels]
            spread[rows, ::down, ::across, columns] = filters[rows].transpose(NHWC)
        top, bottom, left, right = window.padding
        batch, height, width, _ = shape = self.shape(step, NHWC)
        whole = batch, height + top + bottom, width + left + right, count
        inputs = self.fixed(whole), spread, self.get(x, NHWC), _or_zeros(bias, count)
        options = {"strideH": window.stride[0], "strideW": window.stride[1]}
        y = self.emit("TRANSPOSE_CONV", inputs, whole, padding=schema.Padding.VALID, **options)
        if whole != shape:
            y = self.emit("SLICE", [y, _ints([0, top, left, 0]), self.fixed(shape)], shape)
        self.hold(step, y, NHWC)

    def pool(self, step: Traced, x: Traced, window: Window, average: bool) -> None:
        tensor, options = self._under(window, x, 0.0 if average else -np.inf)
        options["filterHeight"], options["filterWidth"] = window.size
        shape = self.shape(step, NHWC)
        y = self.emit("AVERAGE_POOL_2D" if average else "MAX_POOL_2D", [tensor], shape, **options)
        if average and tensor.shape != self.shape(x, NHWC):
            shares = []  # of each window that are real cells, since the zeros were counted too
            for i, size in enumerate(window.size):
                starts = np.arange(shape[1 + i]) * window.stride[i] - window.padding[2 * i]
                shares.append((np.minimum(starts + size, x.shape[2 + i]) - starts.clip(0)) / size)
            y = self.emit("MUL", [y, 1 / np.outer(*shares)[..., None]], shape)
        self.hold(step, y, NHWC)

    def upsample(self, step: Traced, x: Traced, bilinear: bool) -> None:
        operator = "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR"
        inputs = self.get(x, NHWC), _ints(step.shape[2:])
        self.put(step, NHWC, operator, inputs, halfPixelCenters=True)

    def _under(self, window: Window, x: Traced, fill: float) -> tuple[Tensor, dict[str, Any]]:
        """A window's input and options. Padding other than SAME's is an operator of its own."""
        tensor, same = self.get(x, NHWC), list[int]()
        for length, stride, extent in zip(
            x.shape[2:], window.stride, _extents(window), strict=True
        ):
            total = max((-(-length // stride) - 1) * stride + extent - length, 0)
            same += total // 2, total - total // 2
        padding = schema.Padding.VALID
        if any(window.padding) and list(window.padding) == same:
            padding = schema.Padding.SAME
        elif any(window.padding):
            widths = [(0, 0), window.padding[:2], window.padding[2:], (0, 0)]
            tensor = self._padded(tensor, widths, fill)
        options = {"padding": padding, "strideH": window.stride[0], "strideW": window.stride[1]}
        return tensor, options

    def _padded(self, x: Tensor, widths: Sequence[Dims], value: float) -> Tensor:
        shape = tuple(length + sum(each) for length, each in zip(x.shape, widths, strict=True))
        if value:
            return self.emit("PADV2", [x, _ints(widths), float(value)], shape)
        return self.emit("PAD", [x, _ints(widths)], shape)

    def _fuse_activations(self) -> None:
        tensors = self.tensors()
        readers = Counter([*(x for tensor in tensors for x in tensor.inputs), *self.outputs])
        for y in tensors:
            x = y.inputs[0] if y.operator in ("RELU", "RELU6") else None
            if not x or x.operator not in _TAKE_AN_ACTIVATION or readers[x] > 1:
                continue
            if "fusedActivationFunction" not in x.options:
                function = getattr(schema.ActivationFunctionType, y.operator)
                y.operator, y.inputs = x.operator, x.inputs
                y.options = x.options | {"fusedActivationFunction": function}


def _ints(values: Any) -> nn.Array:
    return np.asarray(values, np.int32)


def _or_zeros(bias: nn.Array | None, length: int) -> nn.Array:
    """Some delegates take no operator that lacks its bias."""
    return np.zeros(length, np.float32) if bias is None else bias


def _extents(window: Window) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(window.size, window.dilation, strict=True)]
