"""Stand-ins for arrays, which record the NumPy arithmetic that is done to them."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import nntrainer_core as nn

Dims = tuple[int, ...]

UNARY = {"negative", "absolute", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "floor", "sign"}
BINARY = {"add", "subtract", "multiply", "divide", "power", "maximum", "minimum"}
COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal"}

_serials = count()


class Traced(NDArrayOperatorsMixin):
    """The result of `op` on `operands`, which are other results and constant arrays.

    A length of -k in `shape` is k times the batch. Everything is float32, so true is 1.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, op: str, operands: Sequence[Any], shape: Sequence[int], **how: Any) -> None:
        self.op, self.operands, self.how = op, list(operands), how
        self.shape: Dims = tuple(map(int, shape))
        self.serial = next(_serials)  # operands come first in this order
        self.node = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __hash__(self) -> int:
        return self.serial

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("an input has no values during an export, so it cannot become an array")

    def __bool__(self) -> NoReturn:
        raise TypeError("an input has no values during an export: choose with np.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        name = ufunc.__name__
        if keywords or method != "__call__":
            raise TypeError(f"np.{name} is exported only as a plain call, not in place")
        if name == "power" and np.isscalar(args[1]) and args[1] == 2:
            return self * self  # which delegates take, and do far faster
        if name in UNARY | BINARY | COMPARISONS:
            return elementwise(name, *args)
        return _known(name)(*args)

    def __array_function__(
        self, function: Callable[..., Any], _: object, args: Any, keywords: Any
    ) -> Any:
        return _known(function.__name__)(*args, **keywords)

    def __getitem__(self, index: Any) -> "Traced":
        items = list(index) if isinstance(index, tuple) else [index]
        at = next((i for i, item in enumerate(items) if item is ...), len(items))
        named = sum(item is not None and item is not ... for item in items)
        items[at : at + 1] = [slice(None)] * (self.ndim - named)
        x, axis, shape = self, 0, []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            if not isinstance(item, slice):
                start = range(_fixed(x, axis))[item]
                x = _stretch(x, axis, range(start, start + 1))
            else:
                if item != slice(None):
                    x = _stretch(x, axis, range(_fixed(x, axis))[item])
                shape.append(x.shape[axis])
            axis += 1
        return x.reshape(shape)

    def reshape(self, *shape: Any) -> "Traced":
        """A negative length has the batch. Beside one, the last -1 is worked out."""
        dims = list(shape[0] if np.ndim(shape[0]) else shape)
        size, free = math.prod(self.shape), [i for i, length in enumerate(dims) if length == -1]
        if free:
            dims[free[-1]] = size // math.prod(dims[: free[-1]] + dims[free[-1] + 1 :])
        if math.prod(dims) != size or sum(length < 0 for length in dims) > 1:
            raise ValueError(f"cannot reshape {self.shape} into {shape}")
        source = self.operands[0] if self.op == "reshape" else self
        return source if source.shape == tuple(dims) else Traced("reshape", [source], dims)

    def view(self, dtype: Any) -> "Traced":
        """The whole numbers whose bits these are. They are exact below 2^24."""
        if np.dtype(dtype) != np.uint32:
            raise TypeError("an input can be viewed only as np.uint32")
        return Traced("bits", [self], self.shape)

    def transpose(self, *axes: Any) -> "Traced":
        order = _axes(axes[0] if np.ndim(axes[0]) else axes, self.ndim)
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{order} is no order of the axes of {self.shape}")
        return Traced("transpose", [self], [self.shape[axis] for axis in order], axes=order)

    def swapaxes(self, axis1: int, axis2: int) -> "Traced":
        order = list(range(self.ndim))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "Traced":
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> "Traced":
        return self._reduce("mean", axis, keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> "Traced":
        return self._reduce("max", axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> "Traced":
        return self._reduce("min", axis, keepdims)

    def _reduce(self, how: str, axis: Any, keepdims: bool) -> "Traced":
        axes = _axes(range(self.ndim) if axis is None else axis, self.ndim)
        shape = [1 if i in axes else length for i, length in enumerate(self.shape)]
        long = [i for i in axes if self.shape[i] != 1]
        y = Traced("reduce", [self], shape, function=how, axes=long) if long else self
        return y if keepdims else y.reshape([n for i, n in enumerate(shape) if i not in axes])


def constant(values: Any) -> nn.Array:
    return np.asarray(values, np.float32)


def repeated(values: Any, like: Traced) -> Traced:
    """A constant whose first axis, of length 1, becomes the batch of `like`."""
    array = constant(values)
    return Traced("repeat", [array, like], (like.shape[0], *array.shape[1:]))


def elementwise(op: str, *args: Any) -> Traced:
    operands = _aligned(args)
    shape = _broadcast([x.shape for x in operands])
    if any(isinstance(x, Traced) and x.op != "repeat" and x.shape[:1] == shape[:1] for x in args):
        operands = [x.operands[0] if getattr(x, "op", "") == "repeat" else x for x in operands]
    if op in ("add", "multiply") and not isinstance(operands[0], Traced):
        operands.reverse()  # folding looks for a constant on the right
    return Traced(op, operands, shape)


def _axes(axes: Any, rank: int) -> Dims:
    return tuple(range(rank)[axis] for axis in np.atleast_1d(axes))


def _aligned(args: Sequence[Any]) -> list[Any]:
    arrays = [x if isinstance(x, Traced) else constant(x) for x in args]
    rank = max(x.ndim for x in arrays)
    return [x.reshape((1,) * (rank - x.ndim) + x.shape) for x in arrays]


def _broadcast(shapes: Sequence[Dims]) -> Dims:
    lengths = [set(each) - {1} or {1} for each in zip(*shapes, strict=True)]
    if any(len(each) > 1 for each in lengths):
        raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
    return tuple(each.pop() for each in lengths)


def _fixed(x: Traced, axis: int) -> int:
    if x.shape[axis] < 0:
        raise ValueError("an export cannot cut, pad or join along the batch")
    return x.shape[axis]


def _resized(shape: Dims, axis: int, *lengths: int) -> Dims:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _stretch(x: Traced, axis: int, kept: range) -> Traced:
    if kept == range(x.shape[axis]):
        return x
    if not kept:
        raise ValueError(f"a slice of {x.shape} is empty")
    return Traced("slice", [x], _resized(x.shape, axis, len(kept)), axis=axis, kept=kept)


def _matmul(a: Any, b: Any) -> Traced:
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply the matrices {a.shape} and {b.shape}")
    if not isinstance(b, Traced) and b.ndim == 2:
        return Traced("dense", [a, constant(b), None], (*a.shape[:-1], b.shape[1]))
    a, b = _aligned([a, b])
    stack = _broadcast([a.shape[:-2], b.shape[:-2]])
    return Traced("matmul", [a, b], (*stack, a.shape[-2], b.shape[-1]))


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    like = next(x for x in arrays if isinstance(x, Traced))
    parts = [x if isinstance(x, Traced) else repeated(x, like) for x in arrays]
    axis = range(like.ndim)[axis]
    if len({_resized(x.shape, axis) for x in parts}) > 1:
        raise ValueError(f"cannot join {[x.shape for x in parts]} along axis {axis}")
    shape = _resized(like.shape, axis, sum(_fixed(x, axis) for x in parts))
    return Traced("concatenate", parts, shape, axis=axis) if len(parts) > 1 else like


def _pad(x: Traced, pad_width: Any, *, constant_values: float = 0.0) -> Traced:
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    shape = [_fixed(x, i) + sum(w) if any(w) else x.shape[i] for i, w in enumerate(widths)]
    if tuple(shape) == x.shape:
        return x
    return Traced("pad", [x], shape, widths=widths, value=constant_values)


def _take(data: Traced, indices: Any, axis: int) -> Traced:
    if isinstance(indices, Traced) or np.ndim(indices) != 1:
        raise TypeError("np.take is exported for a constant list of positions")
    axis = range(data.ndim)[axis]
    positions = np.arange(_fixed(data, axis))[indices]
    shape = _resized(data.shape, axis, len(positions))
    return Traced("select", [data], shape, axis=axis, positions=positions)


def _take_along_axis(data: Traced, indices: Traced, axis: int) -> Traced:
    axis = range(data.ndim)[axis]
    shape = _resized(data.shape, axis, _fixed(indices, axis))
    if indices.shape != shape:
        indices = elementwise("add", indices, np.zeros([max(length, 1) for length in shape]))
    return Traced("take_along", [data, indices], shape, axis=axis)


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


_METHODS = ("reshape", "transpose", "swapaxes", "sum", "mean", "max", "min")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Traced, name) for name in _METHODS},
    "clip": _clip,
    "concatenate": _concatenate,
    "matmul": _matmul,
    "not_equal": lambda a, b: 1 - np.equal(a, b),
    "pad": _pad,
    "square": lambda x: x * x,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "where": lambda condition, a, b: elementwise("where", condition, a, b),
}


def _known(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        known = ", ".join(sorted({*_FUNCTIONS, *UNARY, *BINARY, *COMPARISONS}))
        raise TypeError(f"np.{name} cannot be exported. These can: {known}")
    return _FUNCTIONS[name]
