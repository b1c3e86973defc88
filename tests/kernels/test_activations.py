import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact

FUNCTIONS = {
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
}

names = pytest.mark.parametrize("name", kernels.ACTIVATIONS)


def activate(name, values):
    x = np.array(values, np.float32)
    kernels.activation_forward(name, x, x)
    return x


@names
@pytest.mark.parametrize("size", [0, *EDGES, LONG])
def test_forward_and_derivative(bench, name, size):
    function, slope = FUNCTIONS[name]
    x, dy = bench.normal(size), bench.normal(size)
    y = bench.input(function(exact(x)))

    def run(threads):
        out, dx, in_place = bench.output(size), bench.output(size), bench.writable(dy)
        kernels.activation_forward(name, x, out, threads=threads)
        kernels.activation_derivative(name, y, dy, dx, threads=threads)
        kernels.activation_derivative(name, y, in_place, in_place, threads=threads)
        np.testing.assert_array_equal(in_place, dx)
        return out, dx

    bench.compare(run, function(exact(x)), exact(dy) * slope(exact(y)))


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_every_value_is_within_four_units_in_the_last_place(isa, name):
    sizes = np.concatenate([np.geomspace(1e-30, 85, 50_000), np.linspace(0, 20, 50_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    wanted = FUNCTIONS[name][0](exact(x))
    units = np.abs(activate(name, x) - wanted) / exact(np.spacing(np.abs(wanted, dtype="f")))
    assert units.max() <= 4


@pytest.mark.parametrize(
    ("name", "limits"),
    [("relu", [0, 0, 2.0**100, np.inf]), ("sigmoid", [0, 0, 1, 1]), ("tanh", [-1, -1, 1, 1])],
)
def test_limits_and_nan(isa, name, limits):
    got = activate(name, [-np.inf, -(2.0**100), 2.0**100, np.inf, np.nan, -np.nan])
    np.testing.assert_array_equal(got, [*limits, np.nan, np.nan])


def softmax(x):
    terms = np.exp(x - x.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    "shape", [*((3, n) for n in EDGES), (9,), (0, 4), (40, 11, 100), (2, LONG)]
)
def test_softmax(bench, shape):
    # So far below zero that a maximum taken with the unused lanes would make every term vanish.
    x, dy = bench.input(bench.rng.standard_normal(shape) - 500), bench.normal(*shape)
    y = bench.input(softmax(exact(x)))

    def run(threads):
        out, dx = bench.output(*shape), bench.output(*shape)
        in_place = bench.writable(x), bench.writable(dy)
        for x_in, y_out, dy_in, dx_out in [(x, out, dy, dx), (in_place[0], *in_place, in_place[1])]:
            kernels.softmax_forward(x_in, y_out, threads=threads)
            kernels.softmax_derivative(y, dy_in, dx_out, threads=threads)
        np.testing.assert_array_equal(in_place, (out, dx))
        return out, dx

    bench.compare(run, softmax(exact(x)), y * (dy - (exact(y) * dy).sum(-1, keepdims=True)))


def test_softmax_of_extremes_and_nan(isa):
    x = np.array([[3e38, -3e38, 0], [-np.inf, 5, 5], [np.nan, 1, 2], [1, 2, np.nan]], np.float32)
    kernels.softmax_forward(x, x)
    np.testing.assert_array_equal(x, [[1, 0, 0], [0, 0.5, 0.5], [np.nan] * 3, [np.nan] * 3])
