import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact

sizes = pytest.mark.parametrize("size", [0, *EDGES, LONG])


@sizes
def test_sgd(bench, size):
    weight, grad, velocity = (bench.normal(size) for _ in range(3))

    def run(threads):
        simple, w, v = bench.writable(weight), bench.writable(weight), bench.writable(velocity)
        kernels.sgd_update(simple, grad, 0.1, threads=threads)
        kernels.sgd_update(w, grad, 0.1, v, 0.9, threads=threads)
        return simple, w, v

    v = 0.9 * exact(velocity) + grad
    bench.compare(run, weight - 0.1 * exact(grad), weight - 0.1 * v, v)


@sizes
def test_adam(bench, size):
    weight, grad, m = (bench.normal(size) for _ in range(3))
    # Small enough for (1 - beta2) grad² to matter, so that a float32 1 - beta2 would show.
    v = bench.input(1e-4 * bench.rng.random(size))

    def run(threads):
        state = bench.writable(weight), bench.writable(m), bench.writable(v)
        kernels.adam_update(state[0], grad, *state[1:], 0.01, 0.9, 0.999, 1e-3, threads=threads)
        return state

    new_m, new_v = 0.9 * exact(m) + 0.1 * exact(grad), 0.999 * exact(v) + 0.001 * exact(grad) ** 2
    bench.compare(run, weight - 0.01 * new_m / (np.sqrt(new_v) + 1e-3), new_m, new_v)
