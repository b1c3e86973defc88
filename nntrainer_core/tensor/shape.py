"""Logical shapes, always batch:channel:height:width."""

import math
import operator
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self, SupportsIndex

from nntrainer_core.errors import Error

Layout = Literal["nchw", "nhwc"]

MAX_ELEMENTS = 1 << 40


def checked_axes(axes: Iterable[SupportsIndex] | SupportsIndex) -> tuple[int, ...]:
    """The lengths of a tensor's axes as plain integers, positive and small enough to address."""
    try:
        listed = axes if isinstance(axes, Iterable) else [axes]
        lengths = tuple(map(operator.index, listed))
    except TypeError:
        raise Error(f"found the shape {axes!r}, but a shape needs whole numbers") from None
    positive = min(lengths, default=1) > 0
    if positive and math.prod(lengths) <= MAX_ELEMENTS:
        return lengths
    text = ":".join(map(str, lengths))
    if not positive:
        raise Error(f"found the shape {text}, but every axis needs a length of at least 1")
    raise Error(f"the shape {text} is too large: a tensor holds at most 2^40 values")


class Shape(NamedTuple):
    """The shape of a batch. It is a tuple, so NumPy takes it as it is."""

    batch: int
    channel: int
    height: int
    width: int

    @classmethod
    def parse(cls, value: object) -> Self:
        """From `3:32:32`, `(3, 32, 32)` or `10`. Axes align right, and missing ones are 1."""
        fields: Iterable[SupportsIndex] | SupportsIndex = ()
        if isinstance(value, str):
            texts = [text.strip() for text in value.split(":")]
            if all(text.isdecimal() and len(text) < 20 for text in texts):
                fields = map(int, texts)
        elif isinstance(value, (Iterable, SupportsIndex)):
            fields = value
        axes = checked_axes(fields)
        if not 1 <= len(axes) <= 4:
            raise Error(
                f"found {value!r}, but a shape is 1 to 4 whole numbers, as in 3:32:32 "
                "(channel:height:width)"
            )
        return cls(*(1,) * (4 - len(axes)), *axes)

    @property
    def sample(self) -> tuple[int, int, int]:
        return self.channel, self.height, self.width

    @property
    def sample_size(self) -> int:
        return self.channel * self.height * self.width

    @property
    def layouts_coincide(self) -> bool:
        """Whether NCHW and NHWC put the values in the same order."""
        return self.channel == 1 or self.height * self.width == 1

    def replace(self, **axes: int) -> Self:
        """A copy with the named axes changed: `shape.replace(width=10)`."""
        return self._replace(**axes)

    def physical(self, layout: Layout) -> tuple[int, int, int, int]:
        """The shape of the array that holds this batch in `layout`."""
        if layout == "nhwc":
            return self.batch, self.height, self.width, self.channel
        return self.batch, self.channel, self.height, self.width

    def __str__(self) -> str:
        """One sample's shape, as model files write it."""
        return ":".join(map(str, self.sample))
