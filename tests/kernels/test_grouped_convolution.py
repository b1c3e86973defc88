import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.errors import Error
from nntrainer_core.kernels import Window
from tests.kernels.harness import EDGES, THREADS, exact
from tests.kernels.test_convolution import SAME, TOLERANCE
from tests.kernels.test_convolution import reference as dense_reference


def block_diagonal(filters, groups, by_channel):
    """The dense filters that join only like groups, and a mask of their entries that are real."""
    channels, count = filters.shape[2:]
    channels, count = (channels, count * groups) if by_channel else (channels * groups, count)
    real = (np.arange(channels) * groups // channels)[:, None] == np.arange(count) * groups // count
    tiles = (1, 1, 1, groups) if by_channel else (1, 1, groups, 1)
    return np.tile(filters, tiles) * real, real


def passes(bench, arrays, window, groups, threads, by_channel=False):
    x, filters, bias, dy = arrays
    y, dx, dfilters, dbias = (bench.output(*like.shape) for like in (dy, x, filters, bias))
    for phase, given in {
        "forward": (x, filters, bias, y),
        "derivative": (dy, filters, dx),
        "gradient": (x, dy, dfilters, dbias),
    }.items():
        size = kernels.grouped_conv2d_scratch_bytes(
            phase, x.shape, len(bias), window, groups, threads
        )
        run = getattr(kernels, f"grouped_conv2d_{phase}")
        run(*given, window, groups, bench.scratch(size), by_channel=by_channel, threads=threads)
    return y, dx, dfilters, dbias


def check(bench, shape, count, groups, window, threads=THREADS, by_channel=False):
    # The offsets keep a result of very few values from cancelling to nearly nothing.
    def values(*shape):
        return bench.input(0.5 + bench.rng.standard_normal(shape))

    own = (shape[3], count // groups) if by_channel else (shape[3] // groups, count)
    x, filters, bias = values(*shape), values(*window.size, *own), values(count)
    dy = values(shape[0], *window.output_size(*shape[1:3]), count)
    dense, real = block_diagonal(filters, groups, by_channel)
    y, dx, ddense, dbias = dense_reference(x, dense, bias, dy, window)
    dfilters = sum(np.split(ddense * real, groups, axis=3 if by_channel else 2))

    def run(threads):
        return passes(bench, (x, filters, bias, dy), window, groups, threads, by_channel)

    bench.compare(run, y, dx, dfilters, dbias, tolerance=TOLERANCE, threads=threads)


DEPTHWISE = {
    "3x3": ((3, 14, 15, 48), SAME),
    "stride 2": ((5, 15, 14, 40), Window((3, 3), (2, 2), padding=(0, 1, 0, 1))),
    "5x5 on 7x7": ((6, 7, 7, 72), Window((5, 5), padding=(2, 2, 2, 2))),
    "7x7 on 2x2": ((2, 2, 2, 9), Window((7, 7), padding=(3, 3, 3, 3))),
    "one row for all tasks": ((1, 1, 1201, 33), Window((1, 7), (1, 2), padding=(0, 0, 6, 0))),
    "more phases than are kept": ((2, 13, 14, 3), Window((7, 8), (6, 5), padding=(1, 2, 3, 0))),
    "padding beyond the kernel": ((2, 3, 3, 5), Window((2, 2), padding=(5, 4, 3, 6))),
    "nothing but padding": ((2, 1, 1, 3), Window((1, 1), (3, 3), padding=(1, 1, 1, 1))),
    "stride beyond the image": ((2, 3, 3, 5), Window((2, 2), (9, 9))),
    "dilation shares a factor": ((2, 15, 15, 5), Window((4, 3), (4, 6), (2, 4), (3, 2, 4, 5))),
    "empty batch": ((0, 4, 4, 6), SAME),
}


@pytest.mark.parametrize("case", DEPTHWISE)
def test_depthwise_shapes(bench, case):
    shape, window = DEPTHWISE[case]
    check(bench, shape, shape[3], shape[3], window)


@pytest.mark.parametrize("size", EDGES)
def test_depthwise_edges_in_channels_and_pixels(bench, size):
    # Seven inner pixels are a tile of each height.
    check(bench, (1, 3, 9, size), size, size, SAME, threads=[1])
    check(bench, (1, 2, size, 70), 70, 70, SAME, threads=[1])


@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize(
    ("batch", "channels", "count", "groups"),
    [(9, 12, 24, 12), (1, 2, 34, 2), (9, 36, 24, 12), (9, 34, 18, 2), (2, 3, 4, 1), (0, 4, 4, 2)],
)
def test_other_groups(bench, batch, channels, count, groups, by_channel):
    check(bench, (batch, 10, 11, channels), count, groups, SAME, [1, 3], by_channel)


def test_random_windows(bench):
    def draw(low, high, count):
        return tuple(map(int, bench.rng.integers(low, high + 1, count)))

    checked = 0
    while checked < 100:
        padding = tuple(np.multiply(draw(0, 4, 4), draw(0, 1, 4)))
        window = Window(draw(1, 5, 2), draw(1, 3, 2), draw(1, 3, 2), padding)
        (groups,), own = draw(2, 11, 1), draw(1, 3, 2) if checked % 3 == 0 else (1, 1)
        shape = (*draw(1, 3, 1), *draw(1, 12, 2), groups * own[0])
        if min(window.output_size(*shape[1:3])) > 0:
            check(bench, shape, groups * own[1], groups, window, [3], checked % 2 == 0)
            checked += 1


@pytest.mark.parametrize("groups", [2, 18])
def test_nan_spreads_through_a_depthwise_or_wide_group_alone(bench, isa, groups):
    x, dy = bench.writable(np.ones((1, 1, 1, 18))), bench.writable(np.ones((1, 1, 1, 18)))
    x[..., 0] = dy[..., : 18 // groups] = np.nan
    arrays = x, bench.normal(1, 1, 18 // groups, 18), bench.normal(18), dy
    for result in passes(bench, arrays, Window((1, 1)), groups, 1)[:3]:
        assert (np.isnan(result) == (np.arange(18) < 18 // groups)).all()


def test_depthwise_gradient_over_a_million_pixels(bench, isa):
    x, dy = (bench.input(bench.rng.random((1, 1000, 1000, 2))) for _ in range(2))
    dfilters, window = bench.output(1, 1, 1, 2), Window((1, 1))
    size = kernels.grouped_conv2d_scratch_bytes("gradient", x.shape, 2, window, 2, 1)
    kernels.grouped_conv2d_gradient(x, dy, dfilters, None, window, 2, bench.scratch(size))
    np.testing.assert_allclose(dfilters.ravel(), np.sum(exact(x) * dy, (0, 1, 2)), rtol=1e-5)


@pytest.mark.parametrize("groups", [0, -2, 3, 4, 2.0, None])
def test_groups_must_divide_channels_and_filters(groups):
    with pytest.raises(Error, match=f"groups is {groups}"):
        kernels.grouped_conv2d_scratch_bytes("forward", (1, 4, 4, 6), 4, SAME, groups, 1)


@pytest.mark.parametrize("width", EDGES)
def test_add_channel_bias(bench, width):
    images, bias = bench.normal(2, 700, width), bench.normal(width)

    def run(threads):
        kernels.add_channel_bias(bias, out := bench.writable(images), threads=threads)
        return out

    bench.compare(run, exact(images) + bias, threads=[3])


def test_a_depthwise_gradient_has_a_copy_of_the_filters_for_each_piece_of_its_work():
    def copies(batch):
        size = kernels.grouped_conv2d_scratch_bytes("gradient", (batch, 7, 7, 96), 96, SAME, 96, 2)
        return size // (4 * 9 * 96)

    assert [copies(batch) for batch in (1, 3, 200)] == [1, 2, 10]
