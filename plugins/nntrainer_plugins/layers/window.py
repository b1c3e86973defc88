"""Padding, and the sliding window that convolution and pooling share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import nntrainer_core as nn
from nntrainer_core import kernels

# Far above any real window, and low enough that no product of two overflows a kernel's integers.
MAX_EXTENT = 1 << 20

PADDING_HELP = "valid, same, one number, `vertical,horizontal` or `top,bottom,left,right`."
PADDING_1D_HELP = "valid, same, causal (all of `same` on the left), one number or `left,right`."

Pair = tuple[int, int]
Sides = tuple[int, int, int, int]


@dataclass(frozen=True)
class Padding:
    """The amounts as they were given, or None and the name of the rule that works them out."""

    amounts: tuple[int, ...] | None = (0,)
    rule: str = "same"

    _rules: ClassVar[tuple[str, ...]] = ("same",)
    _counts: ClassVar[tuple[int, ...]] = (1, 2, 4)
    _forms: ClassVar[str] = PADDING_HELP

    @classmethod
    def parse(cls, value: object) -> Self:
        if type(value) is cls:
            return value
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        text = ",".join(map(str, value)) if listed else str(value)  # type: ignore[call-overload]
        text = text.strip().strip("[]").lower()
        if text == "valid":
            return cls()
        if text in cls._rules:
            return cls(None, text)
        fields = [field.strip() for field in text.split(",")]
        if len(fields) not in cls._counts or not all(f.isdecimal() and len(f) < 7 for f in fields):
            raise nn.Error(f"found {value!r}, but it needs {cls._forms}")
        return cls(tuple(map(int, fields)))

    def __str__(self) -> str:
        if self.amounts is None:
            return self.rule
        return "valid" if self.amounts == (0,) else ",".join(map(str, self.amounts))

    def sides(self, shape: nn.Shape, extents: Pair, stride: Pair) -> Sides:
        """Top, bottom, left and right, for a window that covers `extents` of this input."""
        if self.amounts is not None:
            return self._spread(self.amounts)
        # As TensorFlow: enough for ceil(length / stride) windows, with the odd cell at the end.
        down, across = (
            max((-(-length // step) - 1) * step + extent - length, 0)
            for length, step, extent in zip(shape[2:], stride, extents, strict=True)
        )
        left = across if self.rule == "causal" else across // 2
        return down // 2, down - down // 2, left, across - left

    def _spread(self, amounts: tuple[int, ...]) -> Sides:
        top, bottom, left, right = (amount for amount in amounts for _ in range(4 // len(amounts)))
        return top, bottom, left, right


class Padding1D(Padding):
    """Along the width alone."""

    _rules = ("same", "causal")
    _counts = (1, 2)
    _forms = PADDING_1D_HELP

    def _spread(self, amounts: tuple[int, ...]) -> Sides:
        return 0, 0, amounts[0], amounts[-1]


def fit_window(
    shape: nn.Shape, size: Pair, stride: Pair, dilation: Pair, padding: Padding, size_key: str
) -> tuple[kernels.Window, nn.Shape]:
    """The window over an input, and that input's shape with the output's height and width."""
    extents = _extents(size, dilation)
    top, bottom, left, right = sides = padding.sides(shape, extents, stride)
    padded = shape.height + top + bottom, shape.width + left + right
    if extents[0] > padded[0] or extents[1] > padded[1]:
        raise nn.Error(
            f"the window covers {extents[0]}x{extents[1]}, but the input {shape} is only "
            f"{padded[0]}x{padded[1]} with its padding",
            key=size_key,
        )
    window = kernels.Window(size, stride, dilation, sides)
    height, width = window.output_size(shape.height, shape.width)
    return window, shape.replace(height=height, width=width)


def fit_transposed_window(
    shape: nn.Shape, size: Pair, stride: Pair, dilation: Pair, padding: Padding
) -> tuple[kernels.Window, nn.Shape]:
    """The same for a window that slides over the output, with a position for each input cell."""
    extents = _extents(size, dilation)
    top, bottom, left, right = sides = padding.sides(shape, extents, stride)
    height = (shape.height - 1) * stride[0] + extents[0]
    width = (shape.width - 1) * stride[1] + extents[1]
    if height <= top + bottom or width <= left + right:
        raise nn.Error(
            f"found {padding}, which takes {top + bottom}x{left + right} from an output of "
            f"{height}x{width}, but it needs to leave at least one cell",
            key="padding",
        )
    output = shape.replace(height=height - top - bottom, width=width - left - right)
    return kernels.Window(size, stride, dilation, sides), output


def _extents(size: Pair, dilation: Pair) -> Pair:
    return (size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1
