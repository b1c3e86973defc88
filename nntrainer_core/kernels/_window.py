"""The window that convolution and pooling slide over an image."""

import operator
import sys
from dataclasses import dataclass
from typing import TypeAlias

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import Shape

# The fields of struct nnk_geometry, in order.
Geometry: TypeAlias = tuple[int, int, Shape, Shape]

# Keeps every coordinate within C's integers.
_LIMIT = 2**30 if sys.maxsize > 2**32 else 2**28


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width), and padding is (top, bottom, left, right)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        for name in ("size", "stride", "dilation", "padding"):
            count, least = (4, 0) if name == "padding" else (2, 1)
            given = getattr(self, name)
            try:
                values = tuple(map(operator.index, given))
            except TypeError:
                values = ()
            if len(values) != count or min(values) < least or max(values) > _LIMIT:
                raise Error(
                    f"a window's {name} is {given!r}, but must be {count} whole numbers "
                    f"from {least} to {_LIMIT}"
                )
            object.__setattr__(self, name, values)

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        """The window's positions along each axis: 0 or less if it does not fit."""
        top, bottom, left, right = self.padding
        spare_y = height + top + bottom - (self.size[0] - 1) * self.dilation[0] - 1
        spare_x = width + left + right - (self.size[1] - 1) * self.dilation[1] - 1
        return spare_y // self.stride[0] + 1, spare_x // self.stride[1] + 1


def slide(function: str, window: Window, x_shape: Shape) -> tuple[Geometry, Shape]:
    """How C sees a window on (B, H, W, C) images, and the output's (B, H, W)."""
    if not isinstance(window, Window):
        raise Error(f"{function}: window is {window!r}, but must be a Window")
    batch, height, width, channels = x_shape
    rows, columns = window.output_size(height, width)
    if min(rows, columns, height, width) < 1:
        raise Error(f"{function}: {window} does not fit in an image of {height}x{width}")
    y = (height, rows, window.size[0], window.stride[0], window.dilation[0], window.padding[0])
    x = (width, columns, window.size[1], window.stride[1], window.dilation[1], window.padding[2])
    return (batch, channels, y, x), (batch, rows, columns)
