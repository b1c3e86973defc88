import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.kernels import Window
from tests.kernels.harness import EDGES, THREADS, exact

# Sums of up to a few thousand float32 products, against the largest result.
TOLERANCE = 4e-6

SAME = Window((3, 3), padding=(1, 1, 1, 1))


def reference(x, filters, bias, dy, window):
    """All four results in float64, from slices of a padded image."""
    top, bottom, left, right = window.padding
    padded = np.pad(exact(x), [(0, 0), (top, bottom), (left, right), (0, 0)])
    filters, dy = exact(filters), exact(dy)
    y, dpadded, dfilters = np.zeros_like(dy) + bias, np.zeros_like(padded), np.zeros_like(filters)
    for tap in np.ndindex(window.size):
        axes = zip(tap, window.dilation, window.stride, dy.shape[1:3], strict=True)
        cells = (slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))
        y += np.einsum("bhwc,cf->bhwf", padded[cells], filters[tap])
        dpadded[cells] += np.einsum("bhwf,cf->bhwc", dy, filters[tap])
        dfilters[tap] = np.einsum("bhwc,bhwf->cf", padded[cells], dy)
    dx = dpadded[:, top : top + x.shape[1], left : left + x.shape[2]]
    return y, dx, dfilters, dy.sum(axis=(0, 1, 2))


def check(bench, shape, count, window, threads=THREADS):
    # The offsets keep a result of very few values from cancelling to nearly nothing.
    def values(*shape):
        return bench.input(0.5 + bench.rng.standard_normal(shape))

    x, filters, bias = values(*shape), values(*window.size, shape[3], count), values(count)
    dy = values(shape[0], *window.output_size(*shape[1:3]), count)

    def run(threads):
        def scratch(phase):
            return bench.scratch(kernels.conv2d_scratch_bytes(phase, shape, count, window, threads))

        y, dx, dfilters, dbias = (bench.output(*like.shape) for like in (dy, x, filters, bias))
        kernels.conv2d_forward(x, filters, bias, y, window, scratch("forward"), threads=threads)
        kernels.conv2d_derivative(dy, filters, dx, window, scratch("derivative"), threads=threads)
        kernels.conv2d_gradient(
            x, dy, dfilters, dbias, window, scratch("gradient"), threads=threads
        )
        return y, dx, dfilters, dbias

    expected = reference(x, filters, bias, dy, window)
    bench.compare(run, *expected, tolerance=TOLERANCE, threads=threads)


CASES = {
    "lenet's first": ((9, 28, 28, 1), 6, Window((5, 5))),
    "lenet's second": ((19, 12, 12, 6), 16, Window((5, 5))),
    "colour image": ((3, 32, 32, 3), 20, SAME),
    "2x2 images": ((19, 2, 2, 80), 70, SAME),
    "4x4 images": ((35, 4, 4, 50), 18, SAME),
    "1x1 images": ((7, 1, 1, 50), 9, SAME),
    "more gaps than stretches": ((1, 100, 2, 50), 5, SAME),
    "large images": ((1, 24, 24, 50), 9, SAME),
    "stride 2": ((7, 9, 8, 50), 33, Window((3, 3), (2, 2), padding=(1, 1, 1, 1))),
    "shortcut": ((5, 8, 8, 64), 70, Window((1, 1), (2, 2))),
    "pointwise": ((3, 9, 9, 40), 50, Window((1, 1))),
    "channels beyond a block": ((2, 3, 3, 600), 7, SAME),
    "filters beyond a block": ((2, 3, 3, 7), 600, SAME),
    "several blocks both ways": ((1, 3, 3, 150), 200, SAME),
    "rows beyond a block": ((2, 4, 6, 200), 5, Window((2, 3))),
    "more taps than stretches": ((2, 9, 9, 2), 3, Window((7, 7), padding=(3, 3, 3, 3))),
    "padding beyond the kernel": ((7, 3, 3, 50), 4, Window((2, 2), padding=(5, 4, 3, 6))),
    "nothing but padding": ((2, 1, 1, 3), 4, Window((1, 1), (3, 3), padding=(1, 1, 1, 1))),
    "stride beyond the image": ((2, 3, 3, 5), 4, Window((2, 2), (9, 9))),
    "dilation shares a factor": ((2, 15, 15, 5), 4, Window((4, 3), (4, 6), (2, 4), (3, 2, 4, 5))),
    "one dimension": ((3, 1, 200, 4), 9, Window((1, 7), padding=(0, 0, 6, 0))),
    "empty batch": ((0, 4, 4, 50), 5, SAME),
    "no channels": ((2, 4, 4, 0), 5, SAME),
    "no filters": ((2, 4, 4, 3), 0, SAME),
}


@pytest.mark.parametrize("case", CASES)
def test_named_shapes(bench, case):
    check(bench, *CASES[case])


@pytest.mark.parametrize("size", [*EDGES, 23, 24, 25, 47, 49])
def test_edges_in_channels_and_filters(bench, size):
    check(bench, (2, 3, 4, size), 3, SAME, threads=[1])
    check(bench, (2, 3, 4, 3), size, SAME, threads=[1])


@pytest.mark.parametrize("batch", [1, 5, 6, 7, 15, 16, 17])
def test_edges_in_groups_of_images(bench, batch):
    check(bench, (batch, 3, 2, 48), 10, SAME, threads=[1, 3])


def test_random_windows(bench):
    def draw(low, high, count):
        return tuple(bench.rng.integers(low, high + 1, count))

    checked = 0
    while checked < 150:
        padding = tuple(np.multiply(draw(0, 4, 4), draw(0, 1, 4)))
        window = Window(draw(1, 4, 2), draw(1, 3, 2), draw(1, 3, 2), padding)
        shape = (*draw(1, 8, 3), bench.rng.choice([1, 3, 10, 29]))
        if min(window.output_size(*shape[1:3])) > 0:
            check(bench, shape, *draw(2, 20, 1), window, threads=[3])
            checked += 1


def test_bias_is_optional(bench, isa):
    x, filters, dy = bench.normal(2, 4, 4, 3), bench.normal(3, 3, 3, 5), bench.normal(2, 4, 4, 5)
    y, dfilters, scratch = (
        bench.output(*dy.shape),
        bench.output(*filters.shape),
        bench.scratch(2**16),
    )
    kernels.conv2d_forward(x, filters, None, y, SAME, scratch)
    kernels.conv2d_gradient(x, dy, dfilters, None, SAME, scratch)
    expected = reference(x, filters, 0, dy, SAME)
    np.testing.assert_allclose(y, expected[0], atol=1e-5)
    np.testing.assert_allclose(dfilters, expected[2], atol=1e-5)


def test_gradient_over_millions_of_pixels(bench, isa):
    x, dy = (bench.input(bench.rng.random((2, 1000, 1000, 1))) for _ in range(2))
    dfilters, window = bench.output(1, 1, 1, 1), Window((1, 1))
    scratch = bench.scratch(kernels.conv2d_scratch_bytes("gradient", x.shape, 1, window, 1))
    kernels.conv2d_gradient(x, dy, dfilters, None, window, scratch)
    np.testing.assert_allclose(dfilters, np.sum(exact(x) * dy), rtol=1e-5)


@pytest.mark.parametrize("phase", ["forward", "derivative", "gradient"])
@pytest.mark.parametrize("threads", THREADS)
def test_scratch_is_small_and_covers_smaller_batches(phase, threads):
    for (_, *image), count, window in CASES.values():
        sizes = [
            kernels.conv2d_scratch_bytes(phase, (batch, *image), count, window, threads)
            for batch in (*range(20), 64, 4096)
        ]
        assert sizes == sorted(sizes)
        assert sizes[-1] <= threads * 2**19


def test_output_size():
    assert Window((3, 2), (2, 1), (1, 3), (1, 0, 0, 2)).output_size(8, 5) == (4, 4)
    assert Window((5, 5), (2, 2)).output_size(4, 2) == (0, -1)
