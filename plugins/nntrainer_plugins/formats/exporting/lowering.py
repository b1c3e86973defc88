"""From traced operations to a format's operators: the part that is the same for every format.

A value stays in whatever order of axes its operator left it, and is moved only for an operator that
needs another. So images stay channels-last from one TFLite convolution to the next, and axes of
length 1 do not clutter a dense network.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.images import NCHW, images_among
from nntrainer_plugins.formats.exporting.traced import BINARY, COMPARISONS, UNARY, Dims, Traced
from nntrainer_plugins.formats.exporting.tracing import Program

# For each axis of a tensor, which of the value's it is. None is an axis of length 1.
Order = Sequence[int | None]

_BATCH = 2**61 - 1  # a prime, so that no product of other lengths is taken for it


@dataclass(eq=False)
class Tensor:
    """A constant if it has `values`, a result if it has an `operator`, and else an input."""

    name: str
    shape: Dims
    dtype: Any = np.float32
    values: nn.Array | None = None
    operator: str = ""
    inputs: list["Tensor | None"] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


class Lowering:
    """A subclass has a method for each operation that is not lowered here."""

    functions: ClassVar[Collection[str]]  # the activations that the format has an operator for
    image_order: ClassVar[Dims]

    def __init__(self, program: Program) -> None:
        self._made: list[Tensor] = []
        self._constants: dict[object, Tensor] = {}
        self._held: dict[int, tuple[Tensor, Order]] = {}
        self._arranged: dict[object, Tensor] = {}
        self._reshaped: dict[Tensor, Tensor] = {}
        self._node = ""
        self._elementwise = {*UNARY, *BINARY, *COMPARISONS, *self.functions, "where", "bits"}
        images = images_among([*program.inputs.values(), *program.steps], self._elementwise)
        self.inputs, self.outputs = list[Tensor](), list[Tensor]()
        order: Order
        for name, x in program.inputs.items():
            order = self.image_order if x.serial in images else _as_predicted(x.shape)
            self.inputs.append(Tensor(name, _lengths(x.shape, order)))
            self.hold(x, self.inputs[-1], order)
        for step in program.steps:
            self._node = step.node or "input_scaling"
            if step.op in self._elementwise:
                order = self.order_for(step)
                operands = [self.get(x, order, broadcast=True) for x in step.operands]
                self.hold(step, self.apply(step.op, operands, _lengths(step.shape, order)), order)
            elif step.op != "input":
                getattr(self, step.op)(step, *step.operands, **step.how)
        for name, y in program.outputs.items():
            as_image = y.serial in images and self.image_order != NCHW
            tensor = self.get(y, self.image_order if as_image else _as_predicted(y.shape))
            if not tensor.operator or tensor in self.outputs:
                tensor = self.emit_reshape(tensor, tensor.shape)
            tensor.name = name
            self.outputs.append(tensor)

    def apply(self, op: str, xs: list[Tensor], shape: Dims) -> Tensor:
        """A function of each value."""
        raise NotImplementedError

    def emit_cast(self, x: Tensor, dtype: Any) -> Tensor:
        raise NotImplementedError

    def emit_reshape(self, x: Tensor, shape: Dims) -> Tensor:
        raise NotImplementedError

    def emit_transpose(self, x: Tensor, axes: list[int], shape: Dims) -> Tensor:
        raise NotImplementedError

    def emit_dense(self, x: Tensor, weight: nn.Array, bias: nn.Array | None, shape: Dims) -> Tensor:
        raise NotImplementedError

    def tensors(self) -> list[Tensor]:
        """The inputs, and all that the outputs need, in order and with unique names."""
        live = set(self.outputs)
        for tensor in reversed(self._made):
            if tensor in live:
                live.update(x for x in tensor.inputs if x)
        ports = {*self.inputs, *self.outputs}
        taken = {port.name for port in ports}
        kept = [tensor for tensor in self._made if tensor in live]
        for i, tensor in enumerate(kept):
            if tensor not in ports:
                while tensor.name in taken:
                    tensor.name += f"_{i}"
                taken.add(tensor.name)
        return self.inputs + kept

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        """A comparison that only chooses never becomes a number."""
        source = x.inputs[0] if x.operator.lower() == "cast" else None
        if source and source.dtype is dtype is np.bool_:
            return source
        return self.emit_cast(x, dtype)

    def emit(
        self,
        operator: str,
        inputs: Iterable[Any],
        shape: Dims,
        dtype: Any = np.float32,
        /,
        **options: Any,
    ) -> Tensor:
        """An input may be a tensor, an array, or None for one that is left out."""
        xs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        name = f"{self._node}/{operator}"
        self._made.append(Tensor(name, shape, dtype, None, operator, xs, options))
        return self._made[-1]

    def put(
        self, step: Traced, order: Order, operator: str, inputs: Iterable[Any], /, **options: Any
    ) -> None:
        """Make one operator the whole of a step."""
        self.hold(step, self.emit(operator, inputs, self.shape(step, order), **options), order)

    def constant(self, values: Any) -> Tensor:
        """Equal ones are stored once, and so are shared weights. A view is not copied."""
        array, digest = np.asarray(values), hashlib.sha256()
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        for piece in nn.array_pieces(array):
            digest.update(piece.tobytes())
        key = array.shape, array.dtype, digest.digest()
        if key not in self._constants:
            self._made.append(Tensor(f"{self._node}/constant", array.shape, array.dtype, array))
            self._constants[key] = self._made[-1]
        return self._constants[key]

    def hold(self, value: Traced, tensor: Tensor, order: Order) -> None:
        self._held[value.serial] = tensor, _anonymous(value.shape, order)

    def shape(self, value: Traced, order: Order) -> Dims:
        return _lengths(value.shape, order)

    def long_axes(self, value: Traced) -> list[int]:
        """Those whose length is not 1, in the order in which they are held."""
        return [axis for axis in self._held[value.serial][1] if axis is not None]

    def ending_in(self, value: Traced, axis: int) -> list[int]:
        return [*(each for each in self.long_axes(value) if each != axis), axis]

    def order_for(self, step: Traced) -> Order:
        """For an operator that takes any: an operand's, if it has all the axes that matter."""
        values = [x for x in step.operands if isinstance(x, Traced)]
        needed = {i for x in (step, *values) for i, length in enumerate(x.shape) if length != 1}
        for x in sorted(values, key=lambda x: x.op == "repeat"):
            if needed <= {*self.long_axes(x)}:
                return self._held[x.serial][1]
        return self.image_order if step.ndim == 4 and 1 in needed else sorted(needed)

    def get(self, value: Any, order: Order, *, broadcast: bool = False) -> Tensor:
        """A value or a constant in `order`, which may leave out axes of length 1."""
        shape, wanted = _lengths(value.shape, order), _anonymous(value.shape, order)
        if not isinstance(value, Traced):
            while broadcast and shape[:1] == (1,):
                shape = shape[1:]
            axes = [axis for axis in wanted if axis is not None]
            return self.constant(np.moveaxis(value, axes, range(len(axes))).reshape(shape))
        if (key := (value.serial, wanted)) not in self._arranged:
            tensor, held = self._held[value.serial]
            if self.long_axes(value) != [axis for axis in wanted if axis is not None]:
                spare = [i for i, axis in enumerate(held) if axis is None]
                axes = [
                    spare.pop() if axis is None else held.index(axis)
                    for axis in wanted
                    if axis is not None or spare
                ] + spare
                tensor = self.emit_transpose(tensor, axes, _lengths(tensor.shape, axes))
            self._arranged[key] = self._in_shape(tensor, shape)
        return self._arranged[key]

    def transpose(self, step: Traced, x: Traced, axes: Dims) -> None:
        tensor, order = self._held[x.serial]
        self.hold(step, tensor, [None if axis is None else axes.index(axis) for axis in order])

    def reshape(self, step: Traced, x: Traced) -> None:
        tensor, order = self._held[x.serial]
        groups = sorted(_groups(x.shape, step.shape), key=lambda each: order.index(each[0][0]))
        if all(len(old) == len(new) == 1 for old, new in groups):
            renamed: dict[int | None, int] = {old[0]: new[0] for old, new in groups}
            self.hold(step, tensor, [renamed.get(axis) for axis in order])
            return
        if [axis for old, _ in groups for axis in old] != self.long_axes(x):
            groups.sort()  # the values must move anyway, and most readers want the plain order
        before, after = ([axis for group in groups for axis in group[i]] for i in (0, 1))
        self.hold(step, self._in_shape(self.get(x, before), self.shape(step, after)), after)

    def dense(self, step: Traced, x: Traced, weight: nn.Array, bias: nn.Array | None) -> None:
        order, source = self.ending_in(x, x.ndim - 1), x.operands[0] if x.op == "reshape" else x
        flattened = source is not x and order == [0, x.ndim - 1] and source.shape[0] == x.shape[0]
        if flattened and (axes := self.long_axes(source))[0] == 0 and axes != sorted(axes):
            # The weight's rows take the order of the values, which then need not move.
            rows = np.arange(len(weight)).reshape(1, *source.shape[1:])
            weight = weight[np.moveaxis(rows, axes, range(len(axes))).ravel()]
            tensor = self._in_shape(self.get(source, axes), self.shape(x, order))
        else:
            tensor = self.get(x, order)
        self.hold(step, self.emit_dense(tensor, weight, bias, self.shape(step, order)), order)

    def matrix_order(self, step: Traced) -> list[int]:
        stack = [axis for axis, length in enumerate(step.shape[:-2]) if length != 1]
        return [*stack, step.ndim - 2, step.ndim - 1]

    def lookup_orders(self, step: Traced, indices: Traced) -> tuple[list[int], list[int]]:
        order = self.long_axes(indices)
        return order, [*order, *range(indices.ndim, step.ndim)]

    def _in_shape(self, tensor: Tensor, shape: Dims) -> Tensor:
        source = self._reshaped.get(tensor, tensor)
        for each in tensor, source:
            if each.shape == shape:
                return each
        self._reshaped[result := self.emit_reshape(source, shape)] = source
        return result


def _lengths(shape: Dims, order: Order) -> Dims:
    return tuple(1 if axis is None else shape[axis] for axis in order)


def _anonymous(shape: Dims, order: Order) -> tuple[int | None, ...]:
    return tuple(None if axis is None or shape[axis] == 1 else axis for axis in order)


def _as_predicted(shape: Dims) -> Dims:
    """A sample loses its leading axes of length 1."""
    return (0, *range(next((axis for axis in (1, 2) if shape[axis] > 1), 3), 4))


def _groups(before: Dims, after: Dims) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same values before and after a reshape."""
    old, new = (
        [(axis, -n * _BATCH if n < 0 else n) for axis, n in enumerate(shape) if n != 1]
        for shape in (before, after)
    )
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while excess := math.prod(n for _, n in left) - math.prod(n for _, n in right):
            run, rest = (right, new) if excess > 0 else (left, old)
            run.append(rest.pop(0))
        yield [axis for axis, _ in left], [axis for axis, _ in right]
