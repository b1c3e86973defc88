"""The edges of the convolutions that are no matrix product, and the forward pass's epilogue."""

import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import Window
from tests.kernels import test_grouped_convolution as grouped
from tests.kernels.harness import EDGES, exact
from tests.kernels.test_convolution import SAME, TOLERANCE, check, reference

POINT = Window((1, 1))
CASES = {
    "a stem": ((2, 31, 33, 3), 24, Window((7, 7), (2, 2), padding=(3, 3, 3, 3))),
    "a row of several pieces": ((2, 1, 601, 9), 7, Window((1, 5), padding=(0, 0, 2, 2))),
    "a row beyond the stage": ((1, 1, 2300, 15), 2, Window((1, 2), (1, 40), padding=(0, 0, 1, 0))),
    "rows beyond the stage": ((1, 60, 50, 15), 2, Window((2, 2), (9, 9), padding=(1, 0, 1, 0))),
    "images beyond the stage": ((40, 8, 8, 15), 2, Window((2, 2), (7, 7), padding=(1, 0, 1, 0))),
    "a window beyond the stage": ((1, 3, 3, 2), 3, Window((2, 2), (1, 1), (200, 200), (99,) * 4)),
    "many images in a piece": ((150, 2, 2, 3), 5, SAME),
    "pixels spread on the stage": ((2, 5, 11, 64), 9, SAME),
    "the longest table": ((1, 2, 45, 18), 3, Window((1, 43))),
    "just beyond it": ((1, 2, 33, 25), 3, Window((1, 31))),
    "the most filters for a gradient": ((1, 9, 9, 2), 384, Window((2, 2))),
    "narrow pointwise": ((3, 13, 11, 16), 40, POINT),
    "wide pointwise": ((2, 7, 9, 70), 67, POINT),
    "deep pointwise": ((1, 6, 11, 1030), 40, POINT),
    "pointwise with one filter": ((1, 9, 9, 4100), 1, POINT),
    "pointwise with no channels": ((2, 3, 3, 0), 5, POINT),
    "pointwise with no filters": ((2, 3, 3, 5), 0, POINT),
    "streamed": ((1, 4, 4, 50), 128, SAME),
    "streamed, all its pixels": ((4, 7, 8, 33), 64, Window((3, 3), (2, 2), padding=(1, 1, 1, 1))),
    "streamed in several slabs": ((1, 1, 3, 100), 576, Window((1, 2), dilation=(1, 2))),
    "streamed, taps of padding alone": ((1, 1, 1, 40), 64, SAME),
    "streamed, an empty batch": ((0, 2, 2, 40), 64, SAME),
}


@pytest.mark.parametrize("case", CASES)
def test_named_shapes(bench, case):
    check(bench, *CASES[case], threads=[1, 5])


@pytest.mark.parametrize("pixels", range(1, 21))
def test_edges_in_pixels(bench, pixels):
    for count in (1, 6, 24):
        check(bench, (1, 1, pixels, 3), count, SAME, threads=[1])
    check(bench, (1, 1, pixels, 256), 64, POINT, threads=[1])


@pytest.mark.parametrize("size", EDGES)
def test_edges_in_pointwise_channels_and_filters(bench, size):
    check(bench, (1, 5, 7, size), 3, POINT, threads=[1])
    check(bench, (1, 5, 7, 3), size, POINT, threads=[1])


@pytest.mark.parametrize("phase", ["forward", "derivative", "gradient"])
def test_scratch_is_small_and_covers_smaller_batches(phase):
    for (_, *image), count, window in CASES.values():
        sizes = [
            kernels.conv2d_scratch_bytes(phase, (batch, *image), count, window, 3)
            for batch in (*range(20), 64, 65, 4096)
        ]
        assert sizes == sorted(sizes)
        assert sizes[-1] <= 3 * 2**19


def test_an_infinite_dy_reaches_only_its_window(bench, isa):
    window, dy = Window((3, 3)), bench.writable(np.ones((1, 6, 6, 4)))
    dy[0, 2, 1, 0] = np.inf
    dx, filters = bench.output(1, 8, 8, 3), bench.input(np.ones((3, 3, 3, 4)))
    scratch = bench.scratch(kernels.conv2d_scratch_bytes("derivative", dx.shape, 4, window, 1))
    kernels.conv2d_derivative(dy, filters, dx, window, scratch)
    reached = np.zeros(dx.shape, bool)
    reached[0, 2:5, 1:4] = True
    assert (np.isfinite(dx) != reached).all()


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("padding", [(1, 1, 1, 1), (0, 1, 0, 1), (1, 0, 0, 4), (0, 4, 1, 0), None])
def test_depthwise_3x3(bench, stride, padding):
    window = Window((3, 3), (stride, stride), padding=padding or (0, 0, 0, 0))
    for size in [(1, 1), (2, 2), (3, 4), (4, 3), (6, 5)]:
        if min(window.output_size(*size)) > 0:
            grouped.check(bench, (2, *size, 32), 32, 32, window, threads=[1])


EPILOGUES = {
    "direct": ((3, 13, 14, 3), 6, 1, SAME),
    "direct, several panels": ((3, 13, 14, 3), 83, 1, SAME),
    "streamed": ((1, 3, 3, 50), 64, 1, SAME),
    "product of several blocks": ((2, 3, 3, 70), 90, 1, SAME),
    "pointwise": ((1, 9, 9, 70), 70, 1, POINT),
    "no channels": ((1, 2, 2, 0), 5, 1, SAME),
    "depthwise": ((2, 19, 21, 21), 21, 21, SAME),
    "depthwise 3x3": ((2, 15, 15, 32), 32, 32, SAME),
    "repeated channels": ((2, 4, 4, 3), 6, 3, SAME),
    "groups": ((2, 4, 4, 34), 18, 2, SAME),
}


@pytest.mark.parametrize(
    "parts", ["scale", "bias residual", "bias relu", "scale bias residual relu"]
)
@pytest.mark.parametrize("case", EPILOGUES)
def test_epilogue(bench, case, parts):
    shape, count, groups, window = EPILOGUES[case]
    x, filters = bench.normal(*shape), bench.normal(*window.size, shape[3] // groups, count)
    out_shape = (*shape[:3], count)
    scale, bias, residual = (
        bench.normal(*size) if name in parts else None
        for name, size in [("scale", [count]), ("bias", [count]), ("residual", out_shape)]
    )
    dense = grouped.block_diagonal(filters, groups, False)[0] if groups > 1 else filters
    wanted = reference(x, dense, 0, np.zeros(out_shape), window)[0]
    wanted *= 1 if scale is None else scale
    wanted += sum(exact(term) for term in (bias, residual) if term is not None)

    def run(threads):
        size = kernels.grouped_conv2d_scratch_bytes(
            "forward", shape, count, window, groups, threads
        )
        arguments = x, filters, bias, (out := bench.output(*out_shape)), window, groups
        options = {"scale": scale, "residual": residual, "relu": "relu" in parts}
        kernels.grouped_conv2d_forward(*arguments, bench.scratch(size), **options, threads=threads)
        return out

    wanted = np.maximum(wanted, 0) if "relu" in parts else wanted
    bench.compare(run, wanted, tolerance=TOLERANCE, threads=[1, 3])


def test_nan_passes_the_relu(bench, isa):
    x, out = bench.input([[[[np.nan], [-1], [2]]]]), bench.output(1, 1, 3, 1)
    filters = bench.input(np.ones((1, 1, 1, 1)))
    kernels.conv2d_forward(x, filters, None, out, POINT, bench.scratch(2**16), relu=True)
    np.testing.assert_array_equal(out.ravel(), [np.nan, 0, 2])


def test_a_bad_epilogue_is_refused(bench):
    out = bench.output(1, 2, 2, 4)
    arguments = bench.normal(1, 2, 2, 3), bench.normal(1, 1, 3, 4), None, out, POINT
    for options, problem in [
        ({"scale": bench.normal(3)}, "scale has shape"),
        ({"residual": bench.normal(1, 2, 2, 3)}, "residual has shape"),
        ({"residual": out}, "out overlaps residual"),
    ]:
        with pytest.raises(Error, match=problem):
            kernels.conv2d_forward(*arguments, bench.scratch(2**16), **options)
