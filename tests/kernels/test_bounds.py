import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact

VALUES = np.array([-np.inf, -1e9, -1, 0, 1e-30, 1, 1e9, np.inf, np.nan], np.float32)


@pytest.mark.parametrize("size", [0, *EDGES, LONG])
def test_clamp_and_its_derivative(bench, size):
    x, dy = (bench.input(bench.rng.uniform(-2, 2, size)) for _ in range(2))

    def run(threads):
        y, dx = bench.output(size), bench.output(size)
        kernels.clamp_forward(x, -0.5, 1, y, threads=threads)
        kernels.clamp_derivative(y, -0.5, 1, dy, dx, threads=threads)
        return y, dx

    bench.compare(run, exact(x).clip(-0.5, 1), exact(dy) * ((x > -0.5) & (x < 1)), threads=(1, 3))


@pytest.mark.parametrize("bounds", [(-5, 5), (-np.inf, 0.5), (2, np.inf), (1, 1)])
def test_clamp_is_exact_and_keeps_a_nan(isa, bounds):
    kernels.clamp_forward(VALUES, *bounds, y := np.empty_like(VALUES))
    np.testing.assert_array_equal(y, VALUES.clip(*bounds))


def test_the_choices_between_every_pair(isa):
    a, b, out = VALUES[:, None], VALUES[None], np.empty((9, 9), np.float32)
    exceeds = (a > b) + (a == b) / 2
    wanted = {"maximum": np.maximum(a, b), "minimum": np.minimum(a, b), "exceeds": exceeds}
    for operation, expected in wanted.items():
        kernels.strided_combine(operation, a, b, out)
        np.testing.assert_array_equal(out, expected)
