"""Speed of single kernels on two threads, at shapes from the benchmark models.

Each case records its rate, from its fastest round, and the measured ceiling in `extra_info`.
Convolutions are counted as if no padding were skipped.
"""

import functools
import math
import shutil

import numpy as np
import pytest

from bench.ceiling import ceiling
from nntrainer_core import kernels
from nntrainer_core.kernels import Window

THREADS = 2


def normal(*shape):
    """Starts on a cache line, as an array in the arena does."""
    room = np.empty(math.prod(shape) + 16, np.float32)
    array = room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
    kernels.random_normal(array, 1.0, key=array.size)
    return array


@functools.cache
def ceilings():
    """What bench/peak.c measures on one core, times the threads. Nothing without a compiler."""
    if not shutil.which("cc"):
        return {}
    peak = ceiling()
    return {"GFLOP/s": THREADS * peak["gflops_per_core"], "GB/s": THREADS * peak["gb_per_core"]}


def measure(benchmark, unit, amount, function, *arguments):
    benchmark.pedantic(function, arguments, {"threads": THREADS}, rounds=10, warmup_rounds=1)
    if benchmark.stats:
        rate = amount / benchmark.stats["min"] / 1e9
        benchmark.extra_info[unit] = rate
        benchmark.extra_info["ceiling"] = ceiling = ceilings().get(unit, math.nan)
        print(f"{benchmark.name}: {rate:.0f} {unit}, {rate / ceiling:.0%} of {ceiling:.0f}")


@pytest.mark.parametrize("layout", ["NN", "NT", "TN"])
@pytest.mark.parametrize("sizes", [(1024, 1024, 1024), (64, 3072, 2048), (64, 2048, 10)], ids=str)
def test_gemm(benchmark, sizes, layout):
    """The three products of a fully connected layer."""
    batch, inputs, units = sizes
    x, w, y = normal(batch, inputs), normal(inputs, units), normal(batch, units)
    a, b, out = {"NN": (x, w, y), "NT": (y, w.T, x), "TN": (x.T, y, w)}[layout]
    scratch = np.empty(kernels.gemm_scratch_bytes(*out.shape, len(b), THREADS), np.uint8)
    measure(benchmark, "GFLOP/s", 2 * math.prod(sizes), kernels.gemm, a, b, out, scratch)


@pytest.mark.parametrize("layout", ["NN", "NT", "TN"])
@pytest.mark.parametrize("batch", [1, 5])
def test_skinny_gemm(benchmark, batch, layout):
    """The same products for a few samples, which pass over the weight or its gradient once."""
    x, w, y = normal(batch, 3072), normal(3072, 2048), normal(batch, 2048)
    a, b, out = {"NN": (x, w, y), "NT": (y, w.T, x), "TN": (x.T, y, w)}[layout]
    scratch = np.empty(kernels.gemm_scratch_bytes(*out.shape, len(b), THREADS), np.uint8)
    measure(benchmark, "GB/s", w.nbytes, kernels.gemm, a, b, out, scratch)


SAME = Window((3, 3), padding=(1, 1, 1, 1))
CONVOLUTIONS = {
    "32x32x64": ((64, 32, 32, 64), 64, SAME),
    "16x16x128": ((64, 16, 16, 128), 128, SAME),
    "8x8x256": ((64, 8, 8, 256), 256, SAME),
    "4x4x512": ((64, 4, 4, 512), 512, SAME),
    "2x2x512": ((64, 2, 2, 512), 512, SAME),
    "stride2": ((64, 32, 32, 64), 128, Window((3, 3), (2, 2), padding=(1, 1, 1, 1))),
    "lenet1": ((32, 28, 28, 1), 6, Window((5, 5))),
    "lenet2": ((32, 12, 12, 6), 16, Window((5, 5))),
    "stem": ((4, 224, 224, 3), 64, Window((7, 7), (2, 2), padding=(3, 3, 3, 3))),
    "sensor": ((32, 1, 128, 9), 64, Window((1, 7), padding=(0, 0, 3, 3))),
    "narrow1x1": ((16, 48, 48, 16), 96, Window((1, 1))),
    "wide1x1": ((16, 6, 6, 96), 576, Window((1, 1))),
    "batch1": ((1, 4, 4, 512), 512, SAME),
}


@pytest.mark.parametrize("phase", ["forward", "derivative", "gradient"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(benchmark, name, phase):
    shape, count, window = CONVOLUTIONS[name]
    x, filters = normal(*shape), normal(*window.size, shape[3], count)
    y = normal(shape[0], *window.output_size(*shape[1:3]), count)
    arrays = {
        "forward": (x, filters, None, y),
        "derivative": (y, filters, x),
        "gradient": (x, y, filters, None),
    }[phase]
    scratch = np.empty(kernels.conv2d_scratch_bytes(phase, shape, count, window, THREADS), np.uint8)
    flops = 2 * y.size * filters.size / count
    function = getattr(kernels, f"conv2d_{phase}")
    measure(benchmark, "GFLOP/s", flops, function, *arrays, window, scratch)


@pytest.mark.parametrize("phase", ["forward", "derivative", "gradient"])
@pytest.mark.parametrize("name", ["32x32x64", "16x16x128", "8x8x256", "4x4x512", "2x2x512"])
def test_winograd(benchmark, name, phase):
    """Counted as a direct convolution."""
    shape, count, window = CONVOLUTIONS[name]
    x, filters, y = normal(*shape), normal(3, 3, shape[3], count), normal(*shape[:3], count)
    arrays = {
        "forward": (x, filters, None, y),
        "derivative": (y, filters, x),
        "gradient": (x, y, filters, None),
    }[phase]
    size_bytes = kernels.winograd_scratch_bytes(phase, shape, count, window, THREADS)
    flops, function = 2 * y.size * filters.size / count, getattr(kernels, f"winograd_{phase}")
    measure(benchmark, "GFLOP/s", flops, function, *arrays, window, np.empty(size_bytes, np.uint8))


@pytest.mark.parametrize("phase", ["forward", "derivative", "gradient"])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise(benchmark, stride, phase):
    window = Window((3, 3), (stride, stride), padding=(1, 1, 1, 1))
    x, filters = normal(16, 24, 24, 144), normal(3, 3, 1, 144)
    y = normal(16, *window.output_size(24, 24), 144)
    arrays = {
        "forward": (x, filters, None, y),
        "derivative": (y, filters, x),
        "gradient": (x, y, filters, None),
    }[phase]
    size = kernels.grouped_conv2d_scratch_bytes(phase, x.shape, 144, window, 144, THREADS)
    function, scratch = getattr(kernels, f"grouped_conv2d_{phase}"), np.empty(size, np.uint8)
    measure(benchmark, "GB/s", x.nbytes + y.nbytes, function, *arrays, window, 144, scratch)


@pytest.mark.parametrize(
    "name",
    ["add", "batch_norm_statistics", "max_pool_forward", "adam_update", "random_normal", "extent"],
)
def test_streaming(benchmark, name):
    x, y, z, squares = (normal(64, 32, 32, 64) for _ in range(4))
    squares *= squares
    lines, pooled = x.reshape(-1, 64, 1), normal(64, 16, 16, 64)
    scratch = np.empty(kernels.batch_norm_scratch_bytes(lines.shape, THREADS), np.uint8)
    passes, *arguments = {
        "add": (3, x, y, z),
        "batch_norm_statistics": (1, lines, normal(64), normal(64), scratch),
        "max_pool_forward": (1.25, x, pooled, None, Window((2, 2), (2, 2))),
        "adam_update": (7, x, y, z, squares, 1e-3, 0.9, 0.999, 1e-7),
        "extent": (1, x, normal(1)),
        "random_normal": (1, x, 1.0, 0),
    }[name]
    measure(benchmark, "GB/s", passes * x.nbytes, getattr(kernels, name), *arguments)


@pytest.mark.parametrize("name", ["narrow", "widen", "round"])
def test_bfloat16(benchmark, name):
    x = normal(64, 32, 32, 64)
    bits = np.zeros(x.shape, np.uint16)
    source, result = {"narrow": (x, bits), "widen": (bits, x), "round": (x, x)}[name]
    function = getattr(kernels, f"bfloat16_{name}")
    measure(benchmark, "GB/s", source.nbytes + result.nbytes, function, source, result)
