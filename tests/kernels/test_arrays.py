import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, THREADS, assert_close, exact

sizes = pytest.mark.parametrize("size", [0, *EDGES, LONG])


@sizes
def test_linear_combinations(bench, size):
    x, y = bench.normal(size), bench.normal(size)

    def run(threads):
        filled, added, scaled = (bench.output(size) for _ in range(3))
        axpy, moving = bench.writable(y), bench.writable(y)
        kernels.fill(filled, -2.5, threads=threads)
        kernels.add(x, y, added, threads=threads)
        kernels.scale(x, 0.3, scaled, threads=threads)
        kernels.axpy(-0.25, x, axpy, threads=threads)
        kernels.moving_average(moving, x, 0.99, threads=threads)
        return filled, added, scaled, axpy, moving

    a, b = exact(x), exact(y)
    bench.compare(run, np.full(size, -2.5), a + b, 0.3 * a, b - a / 4, 0.99 * b + 0.01 * a)


def test_out_may_be_an_input_and_shapes_may_differ(bench, isa):
    x, y = bench.normal(3, 7), bench.normal(21)
    first, second, both = bench.writable(x), bench.writable(y), bench.writable(y)
    kernels.add(first, y, first)
    kernels.add(x, second, second)
    kernels.add(both, both, both)
    kernels.scale(both, 0.25, both)
    kernels.copy(both, both)
    np.testing.assert_array_equal(first.ravel(), x.ravel() + y)
    np.testing.assert_array_equal(second, x.ravel() + y)
    np.testing.assert_array_equal(both, y / 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("size", [0, 1, 65, 4 * LONG])
def test_copy_keeps_every_bit(bench, isa, dtype, size):
    noise = bench.rng.bytes(size * np.dtype(dtype).itemsize)
    x = bench.input(np.frombuffer(noise, dtype), dtype)
    out = bench.output(size, dtype=dtype)
    kernels.copy(x, out, threads=3)
    assert out.tobytes() == noise


@sizes
def test_sum_squares(bench, size):
    x = bench.normal(size)

    def run(threads):
        kernels.sum_squares(x, out := bench.output(1), threads=threads)
        return out

    bench.compare(run, [np.sum(exact(x) ** 2)])


@pytest.mark.parametrize(
    "shape",
    [
        (0, 5),
        (5, 0),
        *((3, n) for n in EDGES),
        (63, 9),
        (65, 9),
        (20_001, 6),
        (200, 512),
        (99, 1100),
    ],
)
def test_column_sums(bench, shape):
    x = bench.input(bench.rng.random(shape))

    def run(threads):
        kernels.column_sums(x, out := bench.output(shape[1]), threads=threads)
        return out

    bench.compare(run, exact(x).sum(axis=0))


def test_sums_of_millions_do_not_drift(bench, isa):
    # A running float32 sum of these would be wrong by several percent.
    x = np.full((4_000_000, 1), 0.1, np.float32)
    squares, column = bench.output(1), bench.output(1)
    kernels.sum_squares(x, squares)
    kernels.column_sums(x, column)
    assert_close(squares, [x.size * float(x[0, 0]) ** 2], 2e-6)
    assert_close(column, [x.size * float(x[0, 0])], 2e-6)


@pytest.mark.parametrize(
    "shape",
    [
        *((2, rows, columns) for rows in (0, 1, 3, 4, 17) for columns in (0, 1, 3, 5, 16, 33)),
        *((0, 4, 4), (9, 3, 2000), (9, 2000, 3), (3, 130, 150), (2, 31, 47)),
    ],
)
def test_transpose(bench, shape):
    x = bench.normal(*shape)

    def run(threads):
        kernels.transpose(x, out := bench.output(shape[0], shape[2], shape[1]), threads=threads)
        return out

    bench.compare(run, x.transpose(0, 2, 1), tolerance=0)


@pytest.mark.parametrize("size", [*EDGES[1:], LONG])
@pytest.mark.parametrize("centre", [-50, 50])
def test_normalize_range(bench, size, centre):
    x = bench.input(centre + bench.rng.standard_normal(size))

    def run(threads):
        out = bench.writable(x)
        kernels.normalize_range(out, out, threads=threads)
        assert (out.min(), out.max()) == (0, 1)
        return out

    bench.compare(run, (exact(x) - x.min()) / np.ptp(exact(x)))


@pytest.mark.parametrize("shape", [*((3, n) for n in EDGES[1:]), (40, 3, 700), (0, 4)])
def test_standardize_far_from_zero(bench, shape):
    x = bench.input(1000 + bench.rng.standard_normal(shape))
    axes = tuple(range(1, len(shape)))
    centred = exact(x) - exact(x).mean(axes, keepdims=True)

    def run(threads):
        out = bench.writable(x)
        kernels.standardize(out, out, 7.0, threads=threads)
        return out

    bench.compare(run, 7 * centred / np.sqrt((centred**2).sum(axes, keepdims=True)))


@pytest.mark.parametrize("threads", THREADS)
def test_constant_input_scales_to_zeros_and_nan_stays(bench, isa, threads):
    x = bench.writable(np.full((3, 30_001), 0.1))
    ranged, standard = bench.output(*x.shape), bench.output(*x.shape)
    kernels.normalize_range(x, ranged, threads=threads)
    kernels.standardize(x, standard, 2.0, threads=threads)
    assert not ranged.any()
    assert not standard.any()
    x[1, 5] = np.nan
    kernels.normalize_range(x, ranged, threads=threads)
    kernels.standardize(x, standard, 2.0, threads=threads)
    assert np.isnan([ranged[1, 5], standard[1, 5]]).all()
