"""Pooling of (B, H, W, C) images. Padding never takes part, in a maximum or in a mean's count."""

from functools import lru_cache
from typing import Any

import numpy as np

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import NULL, Array, Call, Shape
from nntrainer_core.kernels._window import Geometry, Window, slide


@lru_cache(maxsize=512)
def _describe(function: str, window: Window, x_shape: Shape) -> tuple[Geometry, Shape]:
    """The geometry and the output's shape, if every window holds a real cell."""
    geometry, positions = slide(function, window, x_shape)
    height, width = window.size
    if window.dilation != (1, 1):
        raise Error(f"{function}: the dilation is {window.dilation}, but pooling takes only (1, 1)")
    if max(window.padding[:2]) >= height or max(window.padding[2:]) >= width:
        raise Error(
            f"{function}: the padding is {window.padding}, but must be smaller than the "
            f"window, {window.size}"
        )
    if height * width >= 2**31:
        raise Error(f"{function}: the window is {window.size}, but must have under 2**31 cells")
    return geometry, (*positions, x_shape[3])


def max_pool_index_dtype(window: Window) -> np.dtype[Any]:
    """The narrowest unsigned type that can number the window's cells."""
    cells = window.size[0] * window.size[1]
    return np.dtype(np.uint8 if cells <= 2**8 else np.uint16 if cells <= 2**16 else np.uint32)


def max_pool_forward(
    x: Array, out: Array, indices: Array | None, window: Window, *, threads: int = 1
) -> None:
    """Each window's maximum, and which of its cells is the first to hold it. NaN beats all."""
    call = Call("max_pool_forward", threads)
    geometry, out_shape = _describe(call.function, window, call.shape("x", x, 4))
    dtype = max_pool_index_dtype(window)
    call.run(
        "max_pool_forward",
        x=call.reads("x", x),
        out=call.writes("out", out, out_shape),
        indices=NULL if indices is None else call.writes("indices", indices, out_shape, (), dtype),
        index_bytes=dtype.itemsize,
        shape=geometry,
    )


def max_pool_derivative(
    dy: Array, indices: Array, dx: Array, window: Window, *, threads: int = 1
) -> None:
    """Send each dy to the cell that its index names."""
    call = Call("max_pool_derivative", threads)
    geometry, out_shape = _describe(call.function, window, call.shape("dx", dx, 4))
    dtype = max_pool_index_dtype(window)
    call.run(
        "max_pool_derivative",
        dy=call.reads("dy", dy, out_shape),
        indices=call.reads("indices", indices, out_shape, dtype),
        out=call.writes("dx", dx),
        index_bytes=dtype.itemsize,
        shape=geometry,
    )


def average_pool_forward(x: Array, out: Array, window: Window, *, threads: int = 1) -> None:
    """The mean of each window's real cells."""
    call = Call("average_pool_forward", threads)
    geometry, out_shape = _describe(call.function, window, call.shape("x", x, 4))
    call.run(
        "average_pool_forward",
        x=call.reads("x", x),
        out=call.writes("out", out, out_shape),
        shape=geometry,
    )


def average_pool_derivative(dy: Array, dx: Array, window: Window, *, threads: int = 1) -> None:
    """Share each dy equally among its window's real cells."""
    call = Call("average_pool_derivative", threads)
    geometry, out_shape = _describe(call.function, window, call.shape("dx", dx, 4))
    call.run(
        "average_pool_derivative",
        dy=call.reads("dy", dy, out_shape),
        out=call.writes("dx", dx),
        shape=geometry,
    )


def global_max_derivative(x: Array, y: Array, dy: Array, dx: Array, *, threads: int = 1) -> None:
    """Share dy equally among the cells of x that equal y. y and dy have B C elements."""
    call = Call("global_max_derivative", threads)
    batch, height, width, channels = shape = call.shape("x", x, 4)
    geometry, _ = _describe(call.function, Window((height, width)), shape)
    call.run(
        "global_max_derivative",
        x=call.reads("x", x),
        y=call.reads("y", y, batch * channels),
        dy=call.reads("dy", dy, batch * channels),
        out=call.writes("dx", dx, shape),
        shape=geometry,
    )
