"""Convolution, pooling, padding and batch normalization. A signal is an image with one row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nntrainer_plugins.backbones.onnx.arithmetic import combine
from nntrainer_plugins.backbones.onnx.graph import Op, axis_in
from nntrainer_plugins.backbones.onnx.patterns import module_of
from nntrainer_plugins.backbones.onnx.products import reduction
from nntrainer_plugins.backbones.onnx.values import (
    Dims,
    Known,
    Step,
    UnsupportedError,
    Value,
    View,
    as_view,
    bounded,
    with_axis,
)


@dataclass(frozen=True)
class _Axis:
    """How a window slides along the height or the width."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def slack(self) -> int:
        return self.before + self.length + self.after - (self.size - 1) * self.dilation - 1

    @property
    def count(self) -> int:
        if self.slack < 0:
            raise ValueError(f"its window of {self.size} does not fit in a length of {self.length}")
        return self.slack // self.stride + 1

    def rounded_up(self) -> "_Axis":
        """With room for a last window that hangs over the end, unless it starts past the image."""
        extra = -self.slack % self.stride
        starts_inside = self.slack + extra < self.before + self.length
        return replace(self, after=self.after + extra) if starts_inside else self


def _image(op: Op) -> View:
    x = as_view(op.value(0))
    if len(x.shape) not in (3, 4):
        raise UnsupportedError(f"in {len(x.shape) - 2} dimensions")
    if x.shape[0] != 1:
        raise UnsupportedError("of several images for each sample")
    return x.reshaped((x.shape[1], math.prod(x.shape[2:-1]), x.shape[-1]))


def _axes(op: Op, sizes: Dims) -> list[_Axis]:
    lengths, rule = op.value(0).shape[2:], op.attributes.get("auto_pad", "NOTSET")
    count = len(lengths)
    strides, dilations = (op.attributes.get(key, [1] * count) for key in ("strides", "dilations"))
    pads = op.attributes.get("pads", [0] * 2 * count)
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("a size of its window is out of range")
    axes = [_Axis(1, 1, 1, 1, 0, 0)] * (2 - count)
    for fields in zip(lengths, sizes, strides, dilations, pads[:count], pads[count:], strict=True):
        axis = _Axis(*fields)
        if rule.startswith("SAME"):
            axis = replace(axis, before=0, after=0)
            total = max((axis.length - 1) // axis.stride * axis.stride - axis.slack, 0)
            before = total // 2 if rule == "SAME_UPPER" else total - total // 2
            axis = replace(axis, before=before, after=total - before)
        axes.append(axis)
    return axes


def _sides(axes: list[_Axis]) -> list[int]:
    return [side for axis in axes for side in (axis.before, axis.after)]


def _result(op: Op, step: Step) -> View:
    channels, height, width = step.shape
    return step.output((1, channels, *[height] * (len(op.value(0).shape) - 3), width))


def _convolution(op: Op) -> View:
    x, filters, groups = _image(op), op.known(1, "filters"), op.attributes.get("group", 1)
    count, depth, *sizes = filters.shape
    if depth * groups != x.shape[0]:
        raise ValueError(f"it takes {depth * groups} channels, but its input has {x.shape[0]}")
    axes = _axes(op, tuple(sizes))
    padding = _sides(axes)
    if x.step.type == "zero_padding2d" and x == x.step.output():
        padding = [a + b for a, b in zip(padding, x.step.properties["padding"], strict=True)]
        x = x.step.inputs[0]
    weights = {"filter": filters.reshaped(count, depth, *(axis.size for axis in axes))}
    if op.given(2):
        weights["bias"] = op.known(2, "a bias").reshaped(count)
    properties = {
        "filters": count,
        "groups": groups,
        "kernel_size": [axis.size for axis in axes],
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "padding": padding,
    }
    name, shape = module_of(filters, op.scope or op.label), (count, *(a.count for a in axes))
    return _result(op, Step("conv2d", name, shape, (x,), properties, weights))


def _pooling(op: Op) -> View:
    x, axes = _image(op), _axes(op, op.attributes["kernel_shape"])
    if any(axis.dilation > 1 for axis in axes):
        raise UnsupportedError("with dilation")
    full = [axis.rounded_up() for axis in axes] if op.attributes.get("ceil_mode") else axes
    padding = _sides(full)
    if op.attributes.get("count_include_pad") and any(_sides(axes)):
        x = _padded(f"{op.label}.padding", x, _sides(axes))
        padding = [all_ - own for all_, own in zip(padding, _sides(axes), strict=True)]
    properties: dict[str, Any] = {
        "pooling": "max" if op.type == "MaxPool" else "average",
        "pool_size": [axis.size for axis in axes],
        "stride": [axis.stride for axis in axes],
        "padding": padding,
    }
    shape = x.shape[0], *(axis.count for axis in full)
    return _result(op, Step("pooling2d", op.label, shape, (x,), properties))


def _global_average(op: Op) -> View:
    x = as_view(op.value(0))
    return reduction("reduce_mean", op.label, x, list(range(2, len(x.shape))))


def _global_maximum(op: Op) -> View:
    x = _image(op)
    return _result(
        op, Step("pooling2d", op.label, (x.shape[0], 1, 1), (x,), {"pooling": "global_max"})
    )


def _padded(name: str, x: View, sides: list[int]) -> View:
    shape = x.shape[0], x.shape[1] + sum(sides[:2]), x.shape[2] + sum(sides[2:])
    return Step("zero_padding2d", name, shape, (x,), {"padding": sides}).output()


def _pad(op: Op) -> View:
    y = x = as_view(op.value(0))
    rank, pads = len(x.shape), op.setting("pads", 1)
    if op.attributes.get("mode", "constant") != "constant" or min(pads) < 0:
        raise UnsupportedError("that crops, or repeats the image")
    sides = [(0, 0)] * rank
    axes = op.setting("axes", 3, range(rank))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        sides[axis_in(axis, rank)] = before, after
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, sides, strict=True))
    planar = 2 if rank == 4 else 0
    for axis in range(rank - planar):
        if any(sides[axis]):
            seen = y.reshaped(
                (math.prod(y.shape[:axis]), y.shape[axis], math.prod(y.shape[axis + 1 :]))
            )
            y = _padded(op.label, seen, [*sides[axis], 0, 0]).reshaped(
                with_axis(y.shape, axis, shape[axis])
            )
    if planar and y.shape != shape:
        image = y.reshaped((math.prod(y.shape[:2]), *y.shape[2:]))
        y = _padded(op.label, image, [*sides[2], *sides[3]]).reshaped(shape)
    if value := op.setting("value", 2, [0])[0]:
        bounded(shape)
        border = np.pad(np.zeros(x.shape, np.float32), sides, constant_values=value)
        y = combine("add", op.label, y, Known.of(border, name=f"{op.label}.border"))
    return replace(y, kind=x.kind)


def _batch_normalization(op: Op) -> View:
    x = as_view(op.value(0))
    seen, axis = x.along(1, 1)
    keys = "gamma", "beta", "moving_mean", "moving_variance"
    weights = {key: op.known(i, key).reshaped(x.shape[1]) for i, key in enumerate(keys, 1)}
    properties = {
        "axis": axis + 1,
        "epsilon": op.attributes.get("epsilon", 1e-5),
        "momentum": min(max(op.attributes.get("momentum", 0.9), 1e-6), 1 - 1e-6),
    }
    name = module_of(weights["gamma"], op.scope or op.label)
    return Step("batch_normalization", name, seen.shape, (seen,), properties, weights).output(
        x.shape
    )


CONVERTERS: dict[str, Callable[[Op], Value]] = {
    "AveragePool": _pooling,
    "BatchNormalization": _batch_normalization,
    "Conv": _convolution,
    "GlobalAveragePool": _global_average,
    "GlobalMaxPool": _global_maximum,
    "MaxPool": _pooling,
    "Pad": _pad,
}
