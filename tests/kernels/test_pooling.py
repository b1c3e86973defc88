import numpy as np
import pytest

from nntrainer_core import kernels
from nntrainer_core.kernels import Window
from tests.kernels.harness import EDGES, assert_close, exact

HALVE = Window((2, 2), (2, 2))


def reference(x, dy, window):
    """The maximum, its index and derivative, and then the mean and its derivative."""
    top, bottom, left, right = window.padding
    margins = [(0, 0), (top, bottom), (left, right), (0, 0)]
    padded = np.pad(exact(x), margins, constant_values=np.nan)
    views = []
    for tap in np.ndindex(window.size):
        axes = zip(tap, window.stride, dy.shape[1:3], strict=True)
        views.append((slice(None), *(slice(t, t + n * s, s) for t, s, n in axes)))
    cells = np.stack([padded[view] for view in views])
    indices, counts = np.nanargmax(cells, axis=0), np.isfinite(cells).sum(axis=0)
    dmax, dmean = np.zeros_like(padded), np.zeros_like(padded)
    for number, view in enumerate(views):
        dmax[view] += dy * (indices == number)
        dmean[view] += dy / counts
    real = np.s_[:, top : top + x.shape[1], left : left + x.shape[2]]
    return np.nanmax(cells, axis=0), indices, dmax[real], np.nanmean(cells, axis=0), dmean[real]


def check(bench, shape, window):
    # Few distinct values make ties common, and negative ones would lose to padding of zeros.
    x = bench.input(-bench.rng.integers(1, 3 * max(window.size), shape))
    dy = bench.input(1 + bench.rng.random((shape[0], *window.output_size(*shape[1:3]), shape[3])))

    def run(threads):
        top, alone, mean, dmax, dmean = (bench.output(*like.shape) for like in (dy, dy, dy, x, x))
        indices = bench.output(*dy.shape, dtype=kernels.max_pool_index_dtype(window))
        kernels.max_pool_forward(x, top, indices, window, threads=threads)
        kernels.max_pool_forward(x, alone, None, window, threads=threads)
        np.testing.assert_array_equal(alone, top)
        kernels.max_pool_derivative(dy, indices, dmax, window, threads=threads)
        kernels.average_pool_forward(x, mean, window, threads=threads)
        kernels.average_pool_derivative(dy, dmean, window, threads=threads)
        return top, indices, dmax, mean, dmean

    bench.compare(run, *reference(x, dy, window))


@pytest.mark.parametrize("channels", EDGES)
def test_edges_in_channels(bench, channels):
    check(bench, (2, 4, 6, channels), HALVE)


@pytest.mark.parametrize("channels", [1, 3, 6, 16, 19])
@pytest.mark.parametrize("size", [2, 3])
def test_square_windows_on_rows_long_enough_to_unroll(bench, size, channels):
    for stride, padding in [(size, (0, 0, 0, 0)), (size, (1, 0, 1, 1)), (size - 1, (1, 1, 1, 0))]:
        check(bench, (2, 6, 60, channels), Window((size, size), (stride, stride), padding=padding))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((11, 24, 24, 6), HALVE),
        ((7, 15, 16, 19), Window((3, 3), (2, 2), padding=(1, 1, 1, 1))),
        ((2, 5, 7, 9), HALVE),
        ((2, 5, 5, 9), Window((2, 2), (2, 2), padding=(1, 0, 0, 1))),
        ((2, 6, 6, 9), Window((2, 2), (2, 2), padding=(1, 0, 1, 0))),
        ((2, 9, 9, 9), Window((2, 1), (4, 3))),
        ((2, 5, 6, 9), Window((3, 4), padding=(0, 2, 3, 1))),
        ((2, 2, 2, 9), Window((5, 5), padding=(4, 4, 4, 4))),
        ((2, 5, 5, 9), Window((4, 4), (3, 3))),
        ((3, 16, 16, 17), Window((16, 16))),
        ((2, 2, 150, 17), Window((2, 150))),
        ((0, 4, 4, 3), HALVE),
    ],
)
def test_windows(bench, shape, window):
    check(bench, shape, window)


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(256, np.uint8), (257, np.uint16), (2**16, np.uint16), (2**16 + 1, np.uint32)],
)
def test_the_last_cell_has_an_index(bench, isa, width, dtype):
    window = Window((1, width))
    assert kernels.max_pool_index_dtype(window) == dtype
    x = np.zeros((1, 1, width, 17), np.float32)
    x[:, :, -1] = 1
    out, indices = bench.output(1, 1, 1, 17), bench.output(1, 1, 1, 17, dtype=dtype)
    kernels.max_pool_forward(x, out, indices, window)
    kernels.max_pool_derivative(out, indices, dx := bench.output(*x.shape), window)
    assert (indices == width - 1).all()
    np.testing.assert_array_equal(dx, x)


@pytest.mark.parametrize("repeats", [1, 4])
def test_nan_wins_from_any_cell(bench, isa, repeats):
    x = bench.input(np.tile(np.where(np.eye(4), np.nan, np.inf), repeats).reshape(1, 2, 2, -1))
    shape = (1, 1, 1, 4 * repeats)
    out, indices = np.zeros(shape, np.float32), bench.output(*shape, dtype=np.uint8)
    kernels.max_pool_forward(x, out, indices, HALVE)
    assert np.isnan(out).all()
    assert indices.ravel().tolist() == [0, 1, 2, 3] * repeats


def test_minus_infinity_still_beats_padding(bench, isa):
    x, out = bench.input(np.full((1, 1, 1, 1), -np.inf)), bench.output(1, 1, 1, 1)
    indices, window = bench.output(1, 1, 1, 1, dtype=np.uint8), Window((2, 2), padding=(1, 0, 1, 0))
    kernels.max_pool_forward(x, out, indices, window)
    assert (out.item(), indices.item()) == (-np.inf, 3)


def test_indices_outside_the_window_go_nowhere(bench, isa):
    indices, dx = bench.input(np.full((1, 2, 2, 9), 255), np.uint8), bench.output(1, 4, 4, 9)
    kernels.max_pool_derivative(bench.normal(1, 2, 2, 9), indices, dx, HALVE)
    assert not dx.any()


def test_the_mean_of_a_million_cells_does_not_drift(bench, isa):
    x, out = np.full((1, 20_000, 70, 1), 0.1, np.float32), bench.output(1, 1, 1, 1)
    kernels.average_pool_forward(x, out, Window(x.shape[1:3]))
    assert_close(out, exact(x[:, :1, :1]), 2e-6)


@pytest.mark.parametrize("shape", [*((2, 3, 2, n) for n in EDGES), (9, 20, 20, 19)])
def test_global_max_shares_among_ties(bench, shape):
    x, dy = bench.input(bench.rng.integers(-3, 1, shape)), bench.normal(shape[0], 1, 1, shape[3])
    y = bench.input(x.max(axis=(1, 2), keepdims=True))

    def run(threads):
        kernels.global_max_derivative(x, y, dy, dx := bench.output(*shape), threads=threads)
        return dx

    bench.compare(run, (x == y) * exact(dy) / (x == y).sum(axis=(1, 2), keepdims=True))
