"""What a tensor of the file becomes: values known beforehand, or a view of a step's output.

The graph is followed for a batch of one, and the layers then do that for each sample. So no
tensor has a batch axis to keep track of, wherever the file moves it or whatever it folds it into.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import LARGEST

Dims = tuple[int, ...]

MAX_RANK = 16
MAX_VALUES = 1 << 40
MAX_FOLDED_VALUES = 1 << 26

_serial = itertools.count()


class UnsupportedError(Exception):
    """A valid operation that our layers cannot express. The text follows the operation's type."""


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor that does not depend on the data.

    learnt  whether it is a parameter, or None if the file does not say
    key     equal for the uses of one stored tensor, and None if those should not be tied
    cost    how many operations `read` repeats
    """

    shape: Dims
    dtype: np.dtype[Any]
    read: Callable[[], nn.Array]
    name: str = ""
    learnt: bool | None = False
    key: int | None = None
    cost: int = 0

    @classmethod
    def of(cls, values: Any, **fields: Any) -> Self:
        array = np.asarray(values)
        return cls(array.shape, array.dtype, lambda: array, **fields)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def changed(self, how: str, change: Callable[[nn.Array], nn.Array], shape: Dims) -> Self:
        read, key = self.read, self.key and hash((self.key, how))
        return replace(self, shape=shape, read=lambda: change(read()), key=key)

    def reshaped(self, *shape: int) -> Self:
        if math.prod(shape) != self.size:
            raise ValueError(f"'{self.name}' has the shape {self.shape}, but it needs {shape}")
        return self.changed(f"as {shape}", lambda values: values.reshape(shape), shape)


@dataclass(frozen=True, eq=False)
class Step:
    """A layer to be. Its output and its inputs have three axes.

    Patterns are recognised by making a new step from the parts of earlier ones. Those that the
    outputs then no longer need never become layers.
    """

    type: str
    name: str
    shape: Dims
    inputs: tuple["View", ...] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Known] = field(default_factory=dict)
    attention: "Attention | None" = None
    serial: int = field(init=False, default_factory=lambda: next(_serial))
    follows_weights: bool = field(init=False)

    def __post_init__(self) -> None:
        own = any(weight.learnt is not False for weight in self.weights.values())
        own = own or self.type == "layer_normalization"  # its weights may be yet to come
        follows = own or any(view.step.follows_weights for view in self.inputs)
        object.__setattr__(self, "follows_weights", follows)

    def output(self, shape: Sequence[int] | None = None) -> "View":
        whole = View(self, self.shape, contiguous_strides(self.shape))
        return whole if shape is None else whole.reshaped(shape)


@dataclass(frozen=True)
class View:
    """factor * (a strided view of the step's output) + offset. Nothing moves until it is read.

    kind    NumPy's letter for the file's type. Layers hold whole numbers and truths as floats
    shared  the file reads it more than once, so its step must not be changed for one reader
    """

    step: Step
    shape: Dims
    strides: Dims
    start: int = 0
    factor: float = 1.0
    offset: float = 0.0
    kind: str = field(default="f", compare=False)
    shared: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK or self.size > MAX_VALUES:
            raise nn.Error(
                f"found the shape {self.shape}, but the limits are {MAX_RANK} axes and 2^40 values"
            )
        if min(self.shape, default=1) < 1:
            raise UnsupportedError("with an empty result")
        strides = tuple(s * (n > 1) for n, s in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_scaled(self) -> bool:
        return (self.factor, self.offset) != (1, 0)

    @property
    def is_whole(self) -> bool:
        """Whether it has all of the step's values, in their order."""
        return self.size == math.prod(self.step.shape) and self.runs() in ([], [(self.size, 1)])

    def runs(self) -> list[tuple[int, int]]:
        """The (length, stride) of the fewest axes that give the same values in the same order."""
        return joined_runs(list(zip(self.shape, self.strides, strict=True)))

    def regrouped(self, shape: Sequence[int]) -> "View | None":
        """In another shape, if no value has to move for that."""
        if math.prod(shape) != self.size:
            raise ValueError(f"the shape {self.shape} cannot become {tuple(shape)}")
        runs, strides, left, stride = self.runs(), [], 1, 0
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, stride = runs.pop()
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def reshaped(self, shape: Sequence[int]) -> "View":
        return self.regrouped(shape) or self.copied(natural(shape)).reshaped(shape)

    def copied(self, shape: Dims) -> "View":
        copy = Step("copy", self.step.name, shape, (self,)).output(self.shape)
        return replace(copy, kind=self.kind, shared=self.shared)

    def transposed(self, order: Sequence[int]) -> "View":
        if sorted(order) != list(range(len(self.shape))):
            raise ValueError(f"{tuple(order)} is no order for the axes of {self.shape}")
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def swapped(self, first: int, second: int) -> "View":
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transposed(order)

    def narrowed(self, axis: int, kept: range) -> "View":
        """`kept` rises, and lies within the axis."""
        stride = self.strides[axis]
        return replace(
            self,
            shape=with_axis(self.shape, axis, len(kept)),
            strides=with_axis(self.strides, axis, stride * kept.step),
            start=self.start + stride * kept.start,
        )

    def expanded(self, shape: Dims) -> "View":
        """Broadcast to a shape that it fits."""
        return replace(
            self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides
        )

    def collapsed(self) -> "View":
        """Without the repetitions of a broadcast."""
        shape = tuple(
            n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True)
        )
        return replace(self, shape=shape)

    def scaled(self, factor: float, offset: float = 0.0) -> "View":
        both = self.factor * factor, self.offset * factor + offset
        if all(abs(number) <= LARGEST for number in both):
            return replace(self, factor=both[0], offset=both[1])
        if not self.is_scaled:
            raise UnsupportedError("with a number that is not finite")
        return self.settled().scaled(factor, offset)

    def settled(self) -> "View":
        """With its factor and offset applied, so that later ones are not merged into them."""
        if not self.is_scaled:
            return self
        small = self.collapsed()
        return small.copied(small.frames()[0]).expanded(self.shape)

    def frames(self) -> list[Dims]:
        """Three axes to see it in. Its step's own come first, since they need no reshaping."""
        return [*[self.step.shape] * self.is_whole, natural(self.shape)]

    def along(self, first: int, last: int) -> tuple["View", int]:
        """In three axes, one of which joins those from `first` to `last`, and that one's index."""
        outer, length = math.prod(self.shape[:first]), math.prod(self.shape[first : last + 1])
        for frame, axis in itertools.product(self.frames(), (2, 1, 0)):
            if (math.prod(frame[:axis]), frame[axis]) == (outer, length):
                return self.reshaped(frame), axis
        return self.reshaped((outer, length, self.size // outer // length)), 1

    def rows(self, width: int) -> "View":
        """In three axes, of which the last is this long."""
        frames = [frame for frame in self.frames() if frame[2] == width]
        return self.reshaped(frames[0] if frames else (1, self.size // width, width))


@dataclass(frozen=True)
class Attention:
    """softmax(scale query key^T + mask) value. Each operand is (heads, tokens, width)."""

    query: View
    key: View
    value: View
    mask: View | None
    scale: float


Value = Known | View


def as_view(value: Value, *, beside: Sequence[Value] = ()) -> View:
    """Known values get a layer of their own: a weight if they are a parameter."""
    if isinstance(value, View):
        return value
    trained = is_parameter(value, beside)
    known = value if trained else replace(value, learnt=False)
    step = Step(
        "weight" if trained else "constant",
        value.name,
        natural(value.shape),
        (),
        {},
        {"value": known},
    )
    return replace(step.output(value.shape), kind=value.dtype.kind)


def is_parameter(known: Known, beside: Sequence[Value]) -> bool:
    """Where the file does not say, what meets the data before any weight does is preprocessing."""
    if known.learnt is not None:
        return known.learnt
    if not any(isinstance(each, View) and each.step.follows_weights for each in beside):
        return False
    return bool(known.read().min() > -1e4)  # lower values mask attention


def natural(shape: Sequence[int]) -> Dims:
    """The three axes that a user would expect for a batch of one."""
    axes = list(shape[1:] if tuple(shape[:1]) == (1,) else shape)
    if len(axes) > 3:
        axes = [length for length in axes if length > 1]
    return (math.prod(axes[:-2]), *[1, 1, *axes][-2:])


def contiguous_strides(shape: Dims) -> Dims:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def joined_runs(axes: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for length, stride in axes:
        if length > 1:
            outer = runs.pop()[0] if runs and runs[-1][1] == length * stride else 1
            runs.append((outer * length, stride))
    return runs


def with_axis(shape: Dims, axis: int, *lengths: int) -> Dims:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def bounded(shape: Sequence[int]) -> Dims:
    """The shape of a tensor that is about to be worked out."""
    dims = tuple(map(int, shape))
    if len(dims) > MAX_RANK or math.prod(max(length, 1) for length in dims) > MAX_FOLDED_VALUES:
        raise nn.Error(
            f"it makes a constant of the shape {dims[: MAX_RANK + 1]}, but the limits are "
            f"{MAX_RANK} axes and 2^26 values"
        )
    return dims
