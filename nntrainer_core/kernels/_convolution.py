"""Cross-correlation of (B, H, W, C) images with (height, width, C, F) filters, zero-padded."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, TypeAlias

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import NULL, Array, Call, Shape, check_sizes, check_threads
from nntrainer_core.kernels._native import ffi, lib
from nntrainer_core.kernels._window import Window, slide

Phase: TypeAlias = Literal["forward", "derivative", "gradient"]
# The kernel's sizes, the shapes of the filters and of the output, and the scratch in bytes.
Described: TypeAlias = tuple[dict[str, object], Shape, Shape, int]
# Gives that for a phase, the shape of the images, the number of filters, a window and threads.
Describe: TypeAlias = Callable[[Phase, Shape, int, Window, int], Described]


@lru_cache(maxsize=512)
def _describe(
    phase: Phase, x_shape: Shape, filter_count: int, window: Window, threads: int
) -> Described:
    geometry, positions = slide(f"conv2d_{phase}", window, x_shape)
    channels, taps, pixels = x_shape[3], math.prod(window.size), math.prod(positions)
    if phase == "forward":
        size, product = lib.nnk_conv_scratch_bytes, (pixels, filter_count, taps * channels)
    elif phase == "derivative":
        in_pixels = math.prod(x_shape[:3])
        size, product = lib.nnk_conv_scratch_bytes, (in_pixels, channels, taps * filter_count)
    else:
        size, product = lib.nnk_gemm_scratch_bytes, (taps * channels, filter_count, pixels)
    if window.size == (1, 1):
        size = lib.nnk_gemm_scratch_bytes
    scratch_bytes = size(*check_sizes(f"conv2d_{phase}", product, 3), threads)
    direct = getattr(lib, f"NNK_{phase.upper()}"), ffi.new("struct nnk_geometry *", geometry)
    scratch_bytes = max(scratch_bytes, lib.nnk_direct_scratch_bytes(*direct, filter_count, threads))
    filter_shape = (*window.size, channels, filter_count)
    sizes: dict[str, object] = {"shape": geometry, "filter_count": filter_count}
    return sizes, filter_shape, (*positions, filter_count), scratch_bytes


def conv2d_scratch_bytes(
    phase: Phase, x_shape: Shape, filter_count: int, window: Window, threads: int
) -> int:
    """Enough for one phase on images of `x_shape`, or on any smaller batch of them."""
    name = "conv2d_scratch_bytes"
    shape, count, threads = checked_request(name, phase, x_shape, filter_count, threads)
    return _describe(phase, shape, count, window, threads)[3]


def checked_request(
    name: str, phase: Phase, x_shape: Shape, filter_count: int, threads: int
) -> tuple[Shape, int, int]:
    """The last three, as plain integers, from a call that asks for a size of scratch."""
    if phase not in ("forward", "derivative", "gradient"):
        raise Error(f"{name}: phase is {phase!r}, but must be forward, derivative or gradient")
    sizes = check_sizes(name, (*x_shape, filter_count), 5)
    return sizes[:4], sizes[4], check_threads(name, threads)


def epilogue(
    call: Call, out_shape: Shape, scale: Array | None, residual: Array | None, relu: bool
) -> dict[str, object]:
    """The kernel's fields for what a forward pass does to its sums."""
    return {
        "scale": NULL if scale is None else call.reads("scale", scale, out_shape[3]),
        "residual": NULL if residual is None else call.reads("residual", residual, out_shape),
        "relu": bool(relu),
    }


def conv2d_forward(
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
    threads: int = 1,
) -> None:
    """out[b, p, f] = bias[f] + Σ x[b, p stride + tap dilation - padding, c] filters[tap, c, f]

    With the options it is relu(scale[f] Σ + bias[f] + residual[b, p, f]), in the same pass.
    """
    call = Call("conv2d_forward", threads)
    run_forward(call, _describe, x, filters, bias, out, window, scratch, (scale, residual, relu))


def conv2d_derivative(
    dy: Array, filters: Array, dx: Array, window: Window, scratch: Array, *, threads: int = 1
) -> None:
    """The derivative by the images. Cells that no window reads get zero."""
    run_derivative(Call("conv2d_derivative", threads), _describe, dy, filters, dx, window, scratch)


def conv2d_gradient(
    x: Array,
    dy: Array,
    dfilters: Array,
    dbias: Array | None,
    window: Window,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """The gradients of the filters and the bias, summed over the batch."""
    call = Call("conv2d_gradient", threads)
    run_gradient(call, _describe, x, dy, dfilters, dbias, window, scratch)


# The checks of the arrays, and the call, for any algorithm.


def run_forward(
    call: Call,
    describe: Describe,
    x: Array,
    filters: Array,
    bias: Array | None,
    out: Array,
    window: Window,
    scratch: Array,
    options: tuple[Array | None, Array | None, bool],
    out_may_be: tuple[str, ...] = (),
) -> None:
    count = call.shape("filters", filters, 4)[3]
    sizes, filter_shape, out_shape, scratch_bytes = describe(
        "forward", call.shape("x", x, 4), count, window, call.threads
    )
    call.run(
        call.function,
        x=call.reads("x", x),
        filters=call.reads("filters", filters, filter_shape),
        bias=NULL if bias is None else call.reads("bias", bias, count),
        **epilogue(call, out_shape, *options),
        out=call.writes("out", out, out_shape, may_be=out_may_be),
        scratch=call.scratch(scratch, scratch_bytes),
        **sizes,
    )


def run_derivative(
    call: Call,
    describe: Describe,
    dy: Array,
    filters: Array,
    dx: Array,
    window: Window,
    scratch: Array,
) -> None:
    count = call.shape("filters", filters, 4)[3]
    sizes, filter_shape, out_shape, scratch_bytes = describe(
        "derivative", call.shape("dx", dx, 4), count, window, call.threads
    )
    call.run(
        call.function,
        dy=call.reads("dy", dy, out_shape),
        filters=call.reads("filters", filters, filter_shape),
        out=call.writes("dx", dx),
        scratch=call.scratch(scratch, scratch_bytes),
        **sizes,
    )


def run_gradient(
    call: Call,
    describe: Describe,
    x: Array,
    dy: Array,
    dfilters: Array,
    dbias: Array | None,
    window: Window,
    scratch: Array,
) -> None:
    count = call.shape("dfilters", dfilters, 4)[3]
    sizes, filter_shape, out_shape, scratch_bytes = describe(
        "gradient", call.shape("x", x, 4), count, window, call.threads
    )
    call.run(
        call.function,
        x=call.reads("x", x),
        dy=call.reads("dy", dy, out_shape),
        out=call.writes("dfilters", dfilters, filter_shape),
        dbias=NULL if dbias is None else call.writes("dbias", dbias, count),
        scratch=call.scratch(scratch, scratch_bytes),
        **sizes,
    )
