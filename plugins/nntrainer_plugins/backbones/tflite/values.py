"""A file's tensors as the outputs of our layers, and the ways between their two forms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import Builder, Read
from nntrainer_plugins.backbones.tflite.file import File, Operation, Tensor, damaged

Sizes = tuple[int, ...]


class Unsupported(Exception):
    """A form of an operation that our layers lack. The message goes after the operation's name."""


@dataclass(frozen=True)
class Value:
    """`shape` is one sample's, in the file's order.

    The layer gives just that shape, or if `planar` it gives height:width:channel as
    channel:height:width, which is what our convolutions take.
    """

    layer: str
    shape: Sizes
    planar: bool = False
    bounds: tuple[float, float] = (-math.inf, math.inf)
    # What it was made from, for a reader that can do both things at once.
    unpadded: "tuple[Value, Sizes] | None" = None
    sigmoid_of: "Value | None" = None

    def own_shape(self, shape: Sizes | None = None) -> Sizes:
        """Its shape, or another of the file's, as its layer has it."""
        first, second, third = (1, 1, 1, *(self.shape if shape is None else shape))[-3:]
        return (third, first, second) if self.planar else (first, second, third)

    def own_axis(self, axis: int) -> int:
        """From the file's number for an axis, in which 0 is the batch."""
        rank = len(self.shape) + 1
        if not -rank <= axis < rank:
            raise damaged(f"an operation names axis {axis} of a tensor that has {rank}")
        if not (axis := axis % rank):
            raise Unsupported("along the batch")
        return (2, 3, 1)[axis - 1] if self.planar else axis + 4 - rank


class Forms:
    """Changes a value's form, at most once each way."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._changed: dict[tuple[str, bool], str] = {}

    def of(self, x: Value, *, planar: bool) -> Value:
        if x.planar == planar:
            return x
        if len(x.shape) != 3:
            raise Unsupported("on something other than images")
        y = Value(x.layer, x.shape, planar, x.bounds)
        if (x.layer, planar) not in self._changed:
            self._changed[x.layer, planar] = self._reordered(x, y)
        return replace(y, layer=self._changed[x.layer, planar])

    def reshaped(self, x: Value, shape: Sizes, name: str) -> Value:
        if not 1 <= len(shape) <= 3:
            raise Unsupported("with a result of more than four axes, or of one")
        # With one pixel, no order of the axes moves a value.
        layer = x.layer if _is_one_pixel(x.shape) else self.of(x, planar=False).layer
        y = Value(name, shape, len(shape) == 3 and _is_one_pixel(shape), x.bounds)
        return replace(y, layer=self._reshape(name, layer, y.own_shape()))

    def _reordered(self, x: Value, y: Value) -> str:
        name = f"{x.layer}.{'chw' if y.planar else 'hwc'}"
        if _is_one_pixel(x.shape) or x.shape[2] == 1:
            return self._reshape(name, x.layer, y.own_shape())
        # Through one row, the permutation is fused away: convolutions compute in NHWC anyway.
        row = (math.prod(x.shape),)
        if y.planar:
            flat = self._reshape(f"{name}.row", x.layer, row)
            image = self._reshape(f"{name}.image", flat, x.shape)
            return self._builder.add("permute", name, [image], direction="3,1,2")
        image = self._builder.add("permute", f"{name}.image", [x.layer], direction="2,3,1")
        return self._reshape(name, self._reshape(f"{name}.row", image, row), x.shape)

    def _reshape(self, name: str, layer: str, shape: Sizes) -> str:
        return self._builder.add("reshape", name, [layer], target_shape=shape)


def _is_one_pixel(shape: Sizes) -> bool:
    return math.prod(shape[:-1]) == 1


@dataclass(frozen=True)
class Call:
    """One operation, as its translation sees it. Inputs are numbered as the operation has them."""

    operation: Operation
    name: str
    file: File
    batch: int
    builder: Builder
    forms: Forms
    known: dict[int, Value | Tensor]  # a tensor is a constant

    def given(self, i: int) -> bool:
        return i < len(self.operation.inputs) and self.operation.inputs[i] != -1

    def input(self, i: int) -> Value | Tensor:
        self.require(self.given(i), "lacks an input")
        if (found := self.known.get(self.operation.inputs[i])) is None:
            raise Unsupported("on a tensor that is neither data nor a plain constant")
        return found

    def value(self, i: int = 0, *, planar: bool | None = None) -> Value:
        if not isinstance(found := self.input(i), Value):
            raise Unsupported("on a constant")
        return found if planar is None else self.forms.of(found, planar=planar)

    def constant(self, i: int, rank: int | None = None) -> Tensor:
        if not isinstance(found := self.input(i), Tensor) or not found.real:
            raise Unsupported("with weights that are not plain constants")
        self.require(rank in (None, len(found.shape)), f"has weights of the shape {found.shape}")
        return found

    def integers(self, i: int) -> Sizes:
        found = self.input(i)
        if not isinstance(found, Tensor) or found.real or math.prod(found.shape) > 16:
            raise Unsupported("with sizes that are computed")
        return tuple(self.file.values(found).ravel().tolist())

    def reader(self, tensor: Tensor, arrange: Callable[[nn.Array], nn.Array] = lambda w: w) -> Read:
        file = self.file
        return lambda: arrange(file.values(tensor))

    def require(self, condition: object, fault: str) -> None:
        if not condition:
            raise damaged(f"the operation that makes '{self.name}' {fault}")

    def add(
        self,
        type_name: str,
        inputs: Sequence[Value],
        shape: Sizes | None = None,
        weights: dict[str, Read] | None = None,
        /,
        part: str = "",
        **properties: Any,
    ) -> Value:
        """A layer whose result has the form of its first input, and by default its shape."""
        name = f"{self.name}.{part}" if part else self.name
        layer = self.builder.add(type_name, name, [x.layer for x in inputs], weights, **properties)
        return Value(layer, shape or inputs[0].shape, inputs[0].planar)

    def clamped(self, x: Value, low: float, high: float) -> Value:
        if low <= x.bounds[0] and x.bounds[1] <= high:
            return x
        layer = self.builder.clamp(f"{self.name}.clamp", x.layer, low, high)
        least, most = (min(max(bound, low), high) for bound in x.bounds)
        return Value(layer, x.shape, x.planar, (least, most))
