import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, THREADS, assert_close, exact

EPSILON = 1e-3
AXES = (0, 2)

shapes = pytest.mark.parametrize(
    "shape",
    [
        *((9, n, 1) for n in EDGES),
        *((3, 4, n) for n in EDGES),
        *((n, 5, 1) for n in (1, 63, 64, 65)),
        *((5001, 19, 1), (3, 30_000, 1), (170, 513, 1), (7, 6, 2100)),
    ],
)


def scratch(bench, shape, threads=1):
    return bench.scratch(kernels.batch_norm_scratch_bytes(shape, threads))


def statistics(bench, x, threads=1):
    mean, variance = bench.output(x.shape[1]), bench.output(x.shape[1])
    kernels.batch_norm_statistics(
        x, mean, variance, scratch(bench, x.shape, threads), threads=threads
    )
    return mean, variance


@shapes
def test_statistics_far_from_zero(bench, shape):
    # Here the mean of squares less the square of the mean would have no correct digit.
    x = bench.input(10_000 + bench.rng.standard_normal(shape))
    expected = exact(x).mean(AXES), exact(x).var(AXES)
    bench.compare(lambda threads: statistics(bench, x, threads), *expected, tolerance=5e-6)


@shapes
@pytest.mark.parametrize("in_place", [False, True])
def test_forward_and_backward(bench, shape, in_place):
    x, dy = bench.input(1000 + bench.rng.standard_normal(shape)), bench.normal(*shape)
    gamma, beta = bench.normal(shape[1]), bench.normal(shape[1])
    mean, variance = bench.input(exact(x).mean(AXES)), bench.input(exact(x).var(AXES))

    def run(threads):
        def pair(source):
            out = bench.writable(source) if in_place else bench.output(*shape)
            return out if in_place else source, out

        (x_in, y), (dy_in, dx), (frozen_in, frozen) = pair(x), pair(dy), pair(dy)
        dgamma, dbeta, room = (
            bench.output(shape[1]),
            bench.output(shape[1]),
            scratch(bench, shape, threads),
        )
        kernels.batch_norm_forward(
            x_in, mean, variance, gamma, beta, EPSILON, y, room, threads=threads
        )
        kernels.batch_norm_backward(
            x, dy_in, mean, variance, gamma, EPSILON, dx, dgamma, dbeta, room, threads=threads
        )
        kernels.batch_norm_frozen_derivative(
            frozen_in, variance, gamma, EPSILON, frozen, room, threads=threads
        )
        return y, dx, dgamma, dbeta, frozen

    std = np.sqrt(exact(variance) + EPSILON)[:, None]
    z, dz = (exact(x) - mean[:, None]) / std, exact(dy) * gamma[:, None]
    dx = (dz - dz.mean(AXES, keepdims=True) - z * (dz * z).mean(AXES, keepdims=True)) / std
    y = z * gamma[:, None] + beta[:, None]
    bench.compare(run, y, dx, (dy * z).sum(AXES), exact(dy).sum(AXES), dz / std, tolerance=5e-6)


def test_backward_is_the_derivative_of_forward(bench, isa):
    x, dy, direction = (bench.normal(6, 3, 2) for _ in range(3))
    gamma, dx = bench.normal(3), bench.output(6, 3, 2)
    room = scratch(bench, x.shape)
    kernels.batch_norm_backward(x, dy, *statistics(bench, x), gamma, EPSILON, dx, None, None, room)

    def value(step):
        moved = exact(x) + step * exact(direction)
        std = np.sqrt(moved.var(AXES, keepdims=True) + EPSILON)
        return np.sum(dy * (moved - moved.mean(AXES, keepdims=True)) / std * gamma[:, None])

    slope = (value(1e-6) - value(-1e-6)) / 2e-6
    assert np.sum(exact(dx) * direction) == pytest.approx(slope, rel=1e-4)


def test_gradients_without_the_derivative(bench, isa):
    x, dy, dbeta = bench.normal(6, 3, 1), bench.normal(6, 3, 1), bench.output(3)
    mean, variance = statistics(bench, x)
    room = scratch(bench, x.shape)
    kernels.batch_norm_backward(x, dy, mean, variance, mean, EPSILON, None, None, dbeta, room)
    assert_close(dbeta, exact(dy).sum(AXES), 1e-6)


@pytest.mark.parametrize("shape", [(2_000_000, 1, 1), (1, 1, 2_000_000)])
def test_statistics_of_millions_after_an_outlier(bench, isa, shape):
    x = bench.writable(bench.rng.standard_normal(shape))
    x.flat[0] = 1000
    mean, variance = statistics(bench, x)
    assert mean[0] == pytest.approx(exact(x).mean(), abs=1e-6)
    assert variance[0] == pytest.approx(exact(x).var(), rel=2e-5)


@pytest.mark.parametrize("shape", [(200, 2, 1), (2, 2, 200)])
def test_a_constant_has_no_variance_and_nan_stays(bench, isa, shape):
    x = bench.writable(np.full(shape, 0.1))
    x[1, 1, 0] = np.nan
    mean, variance = statistics(bench, x)
    assert (mean[0], variance[0]) == (x[0, 0, 0], 0)
    assert np.isnan([mean[1], variance[1]]).all()


@pytest.mark.parametrize("threads", THREADS)
def test_scratch_covers_smaller_batches(threads):
    sizes = [kernels.batch_norm_scratch_bytes((outer, 70, 9), threads) for outer in range(200)]
    assert sizes == sorted(sizes)
