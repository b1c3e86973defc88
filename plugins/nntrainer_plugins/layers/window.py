"""Padding, and the sliding window that convolution and pooling share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import nntrainer_core as nn
from nntrainer_core import kernels

# Far above any real window, and low enough that no product of two overflows a kernel's integers.
MAX_EXTENT = 1 << 20

PADDING_HELP = "valid, same, one number, `vertical,horizontal` or `top,bottom,left,right`."


@dataclass(frozen=True)
class Padding:
    """The amounts as they were given: one, two or four. None means `same`."""

    amounts: tuple[int, ...] | None = (0,)

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        text = ",".join(map(str, value)) if listed else str(value)  # type: ignore[call-overload]
        text = text.strip().strip("[]").lower()
        if text in ("valid", "same"):
            return cls(None) if text == "same" else cls()
        fields = [field.strip() for field in text.split(",")]
        if len(fields) not in (1, 2, 4) or not all(f.isdecimal() and len(f) < 7 for f in fields):
            raise nn.Error(f"found {value!r}, but it needs {PADDING_HELP}")
        return cls(tuple(map(int, fields)))

    def __str__(self) -> str:
        if self.amounts is None:
            return "same"
        return "valid" if self.amounts == (0,) else ",".join(map(str, self.amounts))


def fit_window(
    shape: nn.Shape,
    size: tuple[int, int],
    stride: tuple[int, int],
    dilation: tuple[int, int],
    padding: Padding,
    size_key: str,
) -> tuple[kernels.Window, nn.Shape]:
    """The window over an input, and that input's shape with the output's height and width."""
    extents = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    sides: list[int] = []
    if padding.amounts is None:
        # As TensorFlow: enough for ceil(length / stride) windows, with the odd cell at the end.
        for length, step, extent in zip((shape.height, shape.width), stride, extents, strict=True):
            total = max((-(-length // step) - 1) * step + extent - length, 0)
            sides += [total // 2, total - total // 2]
    else:
        sides = [amount for amount in padding.amounts for _ in range(4 // len(padding.amounts))]
    top, bottom, left, right = sides
    padded = shape.height + top + bottom, shape.width + left + right
    if extents[0] > padded[0] or extents[1] > padded[1]:
        raise nn.Error(
            f"the window covers {extents[0]}x{extents[1]}, but the input {shape} is only "
            f"{padded[0]}x{padded[1]} with its padding",
            key=size_key,
        )
    window = kernels.Window(size, stride, dilation, (top, bottom, left, right))
    height, width = window.output_size(shape.height, shape.width)
    return window, shape.replace(height=height, width=width)
