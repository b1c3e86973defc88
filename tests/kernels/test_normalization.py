import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact
from tests.oracle.kinds import Site
from tests.oracle.normalizations import normalized

EPSILON = 0.125


def check(bench, shape, weight_shape, *, centred=True, threads=(1,)):
    x, dy, gamma = bench.normal(*shape), bench.normal(*shape), bench.normal(*weight_shape)
    beta = bench.normal(*weight_shape) if centred else None

    def run(threads):
        options = {"centred": centred, "threads": threads}
        room = bench.scratch(kernels.normalization_scratch_bytes(shape, weight_shape, threads))
        out, dx, dgamma, dbeta = (bench.output(*like.shape) for like in (x, x, gamma, gamma))
        kernels.normalization_forward(x, gamma, beta, EPSILON, out, **options)
        kernels.normalization_backward(x, dy, gamma, EPSILON, dx, dgamma, dbeta, room, **options)
        y, g = bench.writable(x), bench.writable(dy)
        kernels.normalization_forward(y, gamma, beta, EPSILON, y, **options)
        kernels.normalization_backward(x, g, gamma, EPSILON, g, None, None, room, **options)
        np.testing.assert_array_equal((y, g), (out, dx))
        return out, dx, dgamma, *[dbeta] * centred

    site, grouped = Site("", {}, training=True), (-1, weight_shape[0], *shape[1:])
    weights = [w if w is None else exact(w)[None, :, :, None] for w in (gamma, beta)]
    y, back = normalized(site, exact(x).reshape(grouped), (2, 4), *weights, EPSILON)
    dx = back(exact(dy).reshape(grouped))
    grads = [each.reshape(weight_shape) for each in site.grads.values()]
    bench.compare(run, y.reshape(shape), dx.reshape(shape), *grads, threads=threads)


@pytest.mark.parametrize("size", EDGES)
def test_at_the_edges_of_vectors(bench, size):
    check(bench, (4, 1, 1, size), (1, 1, size), centred=False)
    check(bench, (2, 1, 2, size), (1, 1, size))
    check(bench, (2, 3, 2, size), (1, 3, size))
    check(bench, (2, 5, size, 1), (1, 5, 1))
    check(bench, (6, 2, 1, size), (3, 2, 1))


@pytest.mark.parametrize(
    ("shape", "weight_shape"),
    [
        ((0, 1, 1, 4), (1, 1, 4)),
        ((60, 1, 1, 400), (3, 1, 400)),
        ((30, 1, 2, 401), (1, 1, 401)),
        *(((3, 1, 1, width), (1, 1, width)) for width in (1024, 2048, 2049, 4096)),
        ((6, 4, 1, 1001), (2, 4, 1)),
        ((3, 200, 37, 1), (1, 200, 1)),
        ((2, 1, 1, LONG), (1, 1, LONG)),
    ],
)
def test_long_sums_and_several_tasks(bench, shape, weight_shape):
    check(bench, shape, weight_shape, threads=(1, 2, 5))


@pytest.mark.parametrize(("abreast", "weights"), [(False, 1), (False, 6), (True, 1)])
def test_a_large_mean_a_constant_and_nan(isa, abreast, weights):
    sets = np.array([[1e6 - 1, 1e6 + 1] * 3, [1e30] * 6, [1, np.nan, 2, 3, 4, 5]], np.float32)
    x = sets.T.copy().reshape(1, 6, 3, 1) if abreast else sets.reshape(3, 1, 1, 6)
    gamma = np.ones((1, x.shape[1], weights), np.float32)
    kernels.normalization_forward(x, gamma, None, 3.0, x)
    got = x.reshape(6, 3).T if abreast else sets
    np.testing.assert_array_equal(got, [[-0.5, 0.5] * 3, [0] * 6, [np.nan] * 6])
