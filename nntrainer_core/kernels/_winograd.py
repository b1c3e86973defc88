"""The three passes of a 3x3 convolution with stride 1, by Winograd's F(4x4, 3x3).

They give what `conv2d_*` give, with a quarter of the multiplications and a larger rounding error.
A NaN or an infinity reaches, as NaN or infinity, all that it would there, and perhaps more of the
same 4x4 tiles. `lean` takes less scratch and more time, and gives the same bits.
"""

from functools import lru_cache, partial

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import Array, Call, Shape, check_sizes
from nntrainer_core.kernels._convolution import (
    Described,
    Phase,
    checked_request,
    run_derivative,
    run_forward,
    run_gradient,
)
from nntrainer_core.kernels._native import lib
from nntrainer_core.kernels._window import Window, slide

# Measured in the direct kernel's multiplications for one channel and filter: a tile with its
# transforms, and the transform of the filter. The keys are the points.
_TILE_COST = {36: 50, 9: 12}
_FILTER_COST = {36: 220, 9: 60}
# Fewer leave lanes of the transforms idle, and have kernels of their own.
_FEWEST_CHANNELS = 8


def _fits(window: Window) -> bool:
    plain = window.stride == window.dilation == (1, 1)
    return window.size == (3, 3) and plain and max(window.padding) <= 2


def _points(x_shape: Shape, window: Window) -> int:
    """Multiplications for a tile. A 2x2 image that keeps its size has an algorithm of its own."""
    return 9 if x_shape[1:3] == (2, 2) and window.padding == (1, 1, 1, 1) else 36


def _tiles(batch: int, height: int, width: int) -> int:
    return batch * -(-height // 4) * -(-width // 4)


def _products(size: int, before: int, after: int) -> int:
    """Pairs of a position and a tap along one axis, but for those on padding."""
    return 3 * (size + before + after - 2) - sum(n * (n + 1) // 2 for n in (before, after))


@lru_cache(maxsize=512)
def winograd_is_faster(x_shape: Shape, filter_count: int, window: Window) -> bool:
    """Whether to prefer these kernels to `conv2d_*`. If not, nor for any smaller batch."""
    name = "winograd_is_faster"
    batch, height, width, channels, count = check_sizes(name, (*x_shape, filter_count), 5)
    _, positions = slide(name, window, (batch, height, width, channels))
    if not _fits(window) or min(channels, count) < _FEWEST_CHANNELS:
        return False
    direct = batch * _products(height, *window.padding[:2]) * _products(width, *window.padding[2:])
    points = _points(x_shape, window)
    return direct > _TILE_COST[points] * _tiles(*positions) + _FILTER_COST[points]


@lru_cache(maxsize=512)
def _describe(
    phase: Phase, x_shape: Shape, filter_count: int, window: Window, threads: int, lean: bool
) -> Described:
    name, channels = f"winograd_{phase}", x_shape[3]
    geometry, positions = slide(name, window, x_shape)
    if not _fits(window):
        raise Error(
            f"{name}: the window is {window}, but must be 3x3, with a stride and a dilation of 1 "
            "and padding of at most 2"
        )
    if not (channels and filter_count):
        raise Error(
            f"{name}: found {channels} channels and {filter_count} filters, but must have at "
            "least one of each"
        )
    if phase == "forward":
        product = _tiles(*positions), filter_count, channels
    elif phase == "derivative":
        product = _tiles(*x_shape[:3]), channels, filter_count
    else:
        product = channels, filter_count, _tiles(*positions)
    points = _points(x_shape, window)
    scratch_bytes = lib.nnk_winograd_scratch_bytes(
        points, *check_sizes(name, product, 3), threads, phase == "gradient", bool(lean)
    )
    sizes = {"shape": geometry, "filter_count": filter_count, "points": points, "lean": bool(lean)}
    return sizes, (3, 3, channels, filter_count), (*positions, filter_count), scratch_bytes


def winograd_scratch_bytes(
    phase: Phase,
    x_shape: Shape,
    filter_count: int,
    window: Window,
    threads: int,
    *,
    lean: bool = False,
) -> int:
    """Enough for one phase on images of `x_shape`, or on any smaller batch of them."""
    name = "winograd_scratch_bytes"
    shape, count, threads = checked_request(name, phase, x_shape, filter_count, threads)
    return _describe(phase, shape, count, window, threads, lean)[3]


def winograd_forward(
    x: Array,
    filters: Array,
    bias: Array | None,
    out: Array,
    window: Window,
    scratch: Array,
    *,
    scale: Array | None = None,
    residual: Array | None = None,
    relu: bool = False,
    lean: bool = False,
    threads: int = 1,
) -> None:
    """out = (x ⋆ filters) scale[f] + bias[f] + residual, then its relu if asked.

    `out` may be `residual`.
    """
    call, describe = Call("winograd_forward", threads), partial(_describe, lean=lean)
    options = scale, residual, relu
    run_forward(call, describe, x, filters, bias, out, window, scratch, options, ("residual",))


def winograd_derivative(
    dy: Array,
    filters: Array,
    dx: Array,
    window: Window,
    scratch: Array,
    *,
    lean: bool = False,
    threads: int = 1,
) -> None:
    """The derivative by the images."""
    call, describe = Call("winograd_derivative", threads), partial(_describe, lean=lean)
    run_derivative(call, describe, dy, filters, dx, window, scratch)


def winograd_gradient(
    x: Array,
    dy: Array,
    dfilters: Array,
    dbias: Array | None,
    window: Window,
    scratch: Array,
    *,
    lean: bool = False,
    threads: int = 1,
) -> None:
    """The gradients of the filters and the bias, summed over the batch."""
    call, describe = Call("winograd_gradient", threads), partial(_describe, lean=lean)
    run_gradient(call, describe, x, dy, dfilters, dbias, window, scratch)
