import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, exact


def log_softmax(x):
    return x - np.log(np.exp(x).sum(axis=-1, keepdims=True))


# Each is the loss of x shaped (samples, rows, width), and takes complex x.
LOSSES = {
    "mse": lambda x, t: ((x - t) ** 2).mean(axis=(1, 2)),
    "cross_sigmoid": lambda x, t: (np.log(1 + np.exp(x)) - x * t).mean(axis=(1, 2)),
    "cross_softmax": lambda x, t: -(t * log_softmax(x)).sum(axis=(1, 2)),
}

names = pytest.mark.parametrize("name", LOSSES)


def derivative(name, x, t):
    """By a complex step in each position, which is exact and owes nothing to our formulas."""
    dx = np.empty_like(x)
    for position in np.ndindex(x.shape[1:]):
        moved = x.astype(complex)
        moved[:, *position] += 1e-30j
        dx[:, *position] = LOSSES[name](moved, t).imag / 1e-30
    return dx


def evaluate(name, x, t):
    x, t = np.array(x, np.float32), np.array(t, np.float32)
    loss = np.zeros(len(x), np.float32)
    getattr(kernels, f"{name}_forward")(x, t, loss)
    getattr(kernels, f"{name}_derivative")(x, t, x)
    return loss, x


@names
@pytest.mark.parametrize(
    "shape", [*((3, 1, n) for n in EDGES[1:]), (4, 3, 7), (9001, 2, 5), (0, 1, 4)]
)
def test_value_and_derivative(bench, name, shape):
    # The rows of t do not sum to 1, so p - t would not do as the derivative.
    x, t = bench.normal(*shape), bench.input(bench.rng.random(shape))

    def run(threads):
        loss, dx, in_place = bench.output(shape[0]), bench.output(*shape), bench.writable(x)
        getattr(kernels, f"{name}_forward")(x, t, loss, threads=threads)
        getattr(kernels, f"{name}_derivative")(x, t, dx, threads=threads)
        getattr(kernels, f"{name}_derivative")(in_place, t, in_place, threads=threads)
        np.testing.assert_array_equal(in_place, dx)
        return loss, dx

    bench.compare(run, LOSSES[name](exact(x), t), derivative(name, exact(x), t))


@pytest.mark.parametrize("name", ["cross_sigmoid", "cross_softmax"])
@pytest.mark.parametrize("shape", [*((3, 2, n) for n in EDGES[1:]), (3001, 2, 5), (0, 1, 4)])
def test_smoothing_and_class_weights(bench, name, shape):
    x, t = bench.normal(*shape), bench.input(bench.rng.random(shape))
    w = bench.input(bench.rng.random(shape[2]))
    options = {"smoothing": 0.25, "class_weights": w}

    def run(threads):
        loss, dx = bench.output(shape[0]), bench.writable(x)
        getattr(kernels, f"{name}_forward")(x, t, loss, **options, threads=threads)
        getattr(kernels, f"{name}_derivative")(dx, t, dx, **options, threads=threads)
        return loss, dx

    if name == "cross_softmax":
        target = w * (0.75 * exact(t) + 0.25 / shape[2])
        bench.compare(run, LOSSES[name](exact(x), target), derivative(name, exact(x), target))
    else:
        target = 0.75 * exact(t) + 0.125
        loss = (w * (np.logaddexp(0, exact(x)) - x * target)).mean(axis=(1, 2))
        bench.compare(run, loss, w * derivative(name, exact(x), target))


@pytest.mark.parametrize("shape", [*((3, 1, n) for n in EDGES), (9001, 2, 5), (0, 1, 4)])
def test_kld(bench, shape):
    x = bench.input(bench.rng.uniform(1e-3, 0.2, shape))
    t = bench.input(bench.rng.choice([0, 0.3, 1], shape))

    def run(threads):
        loss, dx = bench.output(shape[0]), bench.writable(x)
        kernels.kld_forward(x, t, loss, threads=threads)
        kernels.kld_derivative(dx, t, dx, threads=threads)
        return loss, dx

    terms = t * np.log(np.where(t > 0, t, 1) / exact(x))
    bench.compare(run, terms.sum(axis=(1, 2)), -t / exact(x))


def test_kld_is_finite_at_zero_and_nan_beyond_probabilities(isa):
    loss, dx = evaluate("kld", [0, 0], [0, 1])
    np.testing.assert_allclose([loss, dx], [[0, np.log(1e20)], [0, -1e20]], rtol=1e-6)
    loss, _ = evaluate("kld", [-1, -1, np.nan, np.inf, 1, 1, 1], [0, 1, 0, 1, np.nan, -1, 2])
    assert np.isnan(loss).all()


def test_a_sample_may_be_one_number(isa):
    np.testing.assert_array_equal(evaluate("mse", [1, 5], [0, 2]), [[1, 9], [2, 6]])


def test_softmax_entropy_of_extreme_logits(isa):
    x = [[1e30, -1e30, 0], [3e38, -3e38, 0], [-np.inf, 7, 7]]
    loss, dx = evaluate("cross_softmax", x, [[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(loss, [2e30, 0, np.log(2)], rtol=1e-6)
    np.testing.assert_array_equal(dx, [[1, -1, 0], [0, 0, 0], [0, 0.5, -0.5]])


def test_sigmoid_entropy_of_extreme_logits(isa):
    loss, dx = evaluate("cross_sigmoid", [1e30, -1e30, 1e30, -1e30], [0, 1, 1, 0])
    np.testing.assert_allclose(loss, [1e30, 1e30, 0, 0], rtol=1e-6)
    np.testing.assert_array_equal(dx, [1, -1, 0, 0])


def test_a_small_sigmoid_entropy_keeps_its_digits(isa):
    x = np.linspace(-80, 80, 20_001, dtype=np.float32)
    loss, _ = evaluate("cross_sigmoid", x, np.ones_like(x))
    np.testing.assert_allclose(loss, np.logaddexp(0, -exact(x)), rtol=4e-7)


@names
@pytest.mark.parametrize("label", [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
def test_nan_spoils_its_own_sample_only(isa, name, label):
    loss, _ = evaluate(name, [[np.nan, 1, 2], [0, 1, 2]], [label, label])
    assert np.isnan(loss).tolist() == [True, False]
