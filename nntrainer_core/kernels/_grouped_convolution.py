"""Convolution in groups: the i-th part of the filters sees only the i-th part of the channels.

Filters are (height, width, C / groups, F), or with `by_channel` (height, width, C, F / groups),
which is how a transposed convolution has them. With as many groups as channels it is depthwise.
Other narrow groups are computed a few at once, so a value that is not finite can spoil them all.
With `winograd`, a single group goes to those kernels wherever `winograd_is_faster`, and `lean`
is passed on to them.
"""

import math
from functools import lru_cache, partial

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import NULL, Array, Call, Shape
from nntrainer_core.kernels._convolution import (
    Phase,
    checked_request,
    conv2d_derivative,
    conv2d_forward,
    conv2d_gradient,
    conv2d_scratch_bytes,
    epilogue,
)
from nntrainer_core.kernels._native import ffi, lib
from nntrainer_core.kernels._window import Window, slide
from nntrainer_core.kernels._winograd import (
    winograd_derivative,
    winograd_forward,
    winograd_gradient,
    winograd_is_faster,
    winograd_scratch_bytes,
)

_LINE_BYTES = 64
# A product that is narrower than this takes just as long.
_BUNDLE_WIDTH = 16


@lru_cache(maxsize=512, typed=True)
def _describe(
    phase: Phase, x_shape: Shape, filter_count: int, window: Window, groups: int, threads: int
) -> tuple[dict[str, object], Shape, int]:
    """The kernel's sizes, the shape of the output, and the scratch in bytes."""
    name = f"grouped_conv2d_{phase}"
    geometry, positions = slide(name, window, x_shape)
    channels, taps, in_pixels = x_shape[3], math.prod(window.size), math.prod(x_shape[:3])
    if not (
        isinstance(groups, int)
        and 1 <= groups <= min(channels, filter_count)
        and channels % groups == filter_count % groups == 0
    ):
        raise Error(
            f"{name}: groups is {groups!r}, but each group must have an equal part of the "
            f"{channels} channels and of the {filter_count} filters"
        )
    if groups == channels:
        # The image with its channels repeated, and each piece's sums.
        parts = [in_pixels * filter_count] * (filter_count > channels)
        if phase == "gradient":
            shape = ffi.new("struct nnk_geometry *", geometry)
            parts += [taps * filter_count] * lib.nnk_depthwise_pieces(shape, filter_count, threads)
        dense_bytes, bundled = 0, 1
    else:
        most = max(1, _BUNDLE_WIDTH * groups // max(channels, filter_count))
        bundled = max(n for n in range(1, most + 1) if groups % n == 0)
        own, count = channels // groups * bundled, filter_count // groups * bundled
        parts = [in_pixels * own, math.prod(positions) * count, taps * own * count]
        dense_bytes = conv2d_scratch_bytes(phase, (*x_shape[:3], own), count, window, threads)
    scratch_bytes = dense_bytes + sum(4 * floats + 2 * _LINE_BYTES for floats in parts)
    sizes = {"shape": geometry, "filter_count": filter_count, "groups": groups, "bundled": bundled}
    return sizes, (*positions, filter_count), scratch_bytes


def _filter_shape(
    window: Window, channels: int, count: int, groups: int, by_channel: bool
) -> Shape:
    own = (channels, count // groups) if by_channel else (channels // groups, count)
    return (*window.size, *own)


def _suits_winograd(images: Array, filters: Array, window: Window) -> bool:
    call = Call("grouped_conv2d", 1)
    count = call.shape("filters", filters, 4)[3]
    return winograd_is_faster(call.shape("the input", images, 4), count, window)


def grouped_conv2d_flops(
    x_shape: Shape, filter_count: int, window: Window, groups: int, *, winograd: bool = False
) -> int:
    """The arithmetic of one phase, with a multiply-add as two. Winograd's does a quarter."""
    _, out_shape, _ = _describe("forward", tuple(x_shape), filter_count, window, groups, 1)
    flops = 2 * math.prod(out_shape) * math.prod(window.size) * (x_shape[3] // groups)
    faster = winograd and groups == 1 and winograd_is_faster(tuple(x_shape), filter_count, window)
    return flops // 4 if faster else flops


def grouped_conv2d_scratch_bytes(
    phase: Phase,
    x_shape: Shape,
    filter_count: int,
    window: Window,
    groups: int,
    threads: int,
    *,
    winograd: bool = False,
    lean: bool = False,
) -> int:
    """Enough for one phase on images of `x_shape`, or on any smaller batch of them."""
    if groups == 1:
        size_bytes = conv2d_scratch_bytes(phase, x_shape, filter_count, window, threads)
        if winograd and winograd_is_faster(tuple(x_shape), filter_count, window):
            other = winograd_scratch_bytes(phase, x_shape, filter_count, window, threads, lean=lean)
            return max(size_bytes, other)
        return size_bytes
    name = "grouped_conv2d_scratch_bytes"
    shape, count, threads = checked_request(name, phase, x_shape, filter_count, threads)
    return _describe(phase, shape, count, window, groups, threads)[2]


def grouped_conv2d_forward(
    x: Array,
    filters: Array,
    bias: Array | None,
    out: Array,
    window: Window,
    groups: int,
    scratch: Array,
    *,
    by_channel: bool = False,
    scale: Array | None = None,
    residual: Array | None = None,
    relu: bool = False,
    threads: int = 1,
    winograd: bool = False,
    lean: bool = False,
) -> None:
    """As `conv2d_forward`, with the sum over the channels of the filter's own group."""
    if groups == 1:
        faster = winograd and _suits_winograd(x, filters, window)
        dense = partial(winograd_forward, lean=lean) if faster else conv2d_forward
        arguments = x, filters, bias, out, window, scratch
        dense(*arguments, scale=scale, residual=residual, relu=relu, threads=threads)
        return
    call = Call("grouped_conv2d_forward", threads)
    shape, count = call.shape("x", x, 4), call.shape("out", out, 4)[3]
    sizes, out_shape, needed = _describe("forward", shape, count, window, groups, threads)
    filter_shape = _filter_shape(window, shape[3], count, groups, by_channel)
    call.run(
        call.function,
        x=call.reads("x", x),
        filters=call.reads("filters", filters, filter_shape),
        bias=NULL if bias is None else call.reads("bias", bias, count),
        **epilogue(call, out_shape, scale, residual, relu),
        out=call.writes("out", out, out_shape),
        scratch=call.scratch(scratch, needed),
        by_channel=bool(by_channel),
        **sizes,
    )


def grouped_conv2d_derivative(
    dy: Array,
    filters: Array,
    dx: Array,
    window: Window,
    groups: int,
    scratch: Array,
    *,
    by_channel: bool = False,
    threads: int = 1,
    winograd: bool = False,
    lean: bool = False,
) -> None:
    """The derivative by the images. Cells that no window reads get zero."""
    if groups == 1:
        faster = winograd and _suits_winograd(dx, filters, window)
        dense = partial(winograd_derivative, lean=lean) if faster else conv2d_derivative
        dense(dy, filters, dx, window, scratch, threads=threads)
        return
    call = Call("grouped_conv2d_derivative", threads)
    shape, count = call.shape("dx", dx, 4), call.shape("dy", dy, 4)[3]
    sizes, out_shape, needed = _describe("derivative", shape, count, window, groups, threads)
    filter_shape = _filter_shape(window, shape[3], count, groups, by_channel)
    call.run(
        call.function,
        dy=call.reads("dy", dy, out_shape),
        filters=call.reads("filters", filters, filter_shape),
        out=call.writes("dx", dx),
        scratch=call.scratch(scratch, needed),
        by_channel=bool(by_channel),
        **sizes,
    )


def grouped_conv2d_gradient(
    x: Array,
    dy: Array,
    dfilters: Array,
    dbias: Array | None,
    window: Window,
    groups: int,
    scratch: Array,
    *,
    by_channel: bool = False,
    threads: int = 1,
    winograd: bool = False,
    lean: bool = False,
) -> None:
    """The gradients of the filters and the bias, summed over the batch."""
    if groups == 1:
        faster = winograd and _suits_winograd(x, dfilters, window)
        dense = partial(winograd_gradient, lean=lean) if faster else conv2d_gradient
        dense(x, dy, dfilters, dbias, window, scratch, threads=threads)
        return
    call = Call("grouped_conv2d_gradient", threads)
    shape, count = call.shape("x", x, 4), call.shape("dy", dy, 4)[3]
    sizes, out_shape, needed = _describe("gradient", shape, count, window, groups, threads)
    filter_shape = _filter_shape(window, shape[3], count, groups, by_channel)
    call.run(
        call.function,
        x=call.reads("x", x),
        dy=call.reads("dy", dy, out_shape),
        out=call.writes("dfilters", dfilters, filter_shape),
        dbias=NULL if dbias is None else call.writes("dbias", dbias, count),
        scratch=call.scratch(scratch, needed),
        by_channel=bool(by_channel),
        **sizes,
    )


def add_channel_bias(bias: Array, images: Array, *, threads: int = 1) -> None:
    """images[..., c] += bias[c]"""
    call = Call("add_channel_bias", threads)
    *others, width = call.shape("images", images)
    call.run(
        call.function,
        x=call.reads("bias", bias, width),
        out=call.writes("images", images),
        rows=math.prod(others),
        width=width,
    )
