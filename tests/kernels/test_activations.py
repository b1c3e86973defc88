import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact
from tests.oracle.functions import FUNCTIONS

NAMES = [name for name in kernels.ELEMENTWISE if name not in ("pow", "round_to_half")]


def activate(name, values, **keywords):
    x = np.array(values, np.float32)
    kernels.activation_forward(name, x, x, **keywords)
    return x


def slopes(name, values, **keywords):
    from_output = kernels.ELEMENTWISE[name].reads == "output"
    at = activate(name, values, **keywords) if from_output else np.array(values, np.float32)
    kernels.activation_derivative(name, at, np.ones_like(at), at, **keywords)
    return at


def compare(bench, name, x, **keywords):
    y, slope = FUNCTIONS[name](exact(x), **keywords)
    dy = bench.input(bench.rng.uniform(1, 2, x.size) * bench.rng.choice([-1, 1], x.size))
    at = {"input": x, "output": bench.input(y), None: dy}[kernels.ELEMENTWISE[name].reads]

    def run(threads):
        out, dx, in_place = bench.output(x.size), bench.output(x.size), bench.writable(dy)
        kernels.activation_forward(name, x, out, threads=threads, **keywords)
        kernels.activation_derivative(name, at, dy, dx, threads=threads, **keywords)
        kernels.activation_derivative(name, at, in_place, in_place, threads=threads, **keywords)
        np.testing.assert_array_equal(in_place, dx)
        return out, dx

    bench.compare(run, y, exact(dy) * slope, threads=(1, 3) if x.size < LONG else (2, 5))


@pytest.mark.parametrize("name", NAMES)
def test_forward_and_derivative(bench, name):
    for size in (0, *EDGES, LONG):
        # It starts at 1, since errors are judged against the largest value, which tails are not.
        x = np.append(1, bench.rng.uniform(-8, 8, size))[:size]
        compare(bench, name, bench.input(abs(x) if name == "sqrt" else x))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 8, 9, 0.5, -1.25])
def test_pow(bench, exponent):
    for size in (1, 17, 65):
        signs = bench.rng.choice([1, -1 if exponent % 1 == 0 else 1], size)
        compare(
            bench, "pow", bench.input(signs * bench.rng.uniform(0.5, 2, size)), exponent=exponent
        )


def test_pow_at_zero_and_below(isa):
    assert [slopes("pow", [0], exponent=n)[0] for n in (0, 1, 2, 0.5)] == [0, 1, 0, np.inf]
    np.testing.assert_array_equal(
        activate("pow", [-1, 0, np.nan], exponent=0.5), [np.nan, 0, np.nan]
    )


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_of_any_size_even_beside_a_zero_or_pole(isa, name):
    sizes = np.concatenate([np.geomspace(1e-20, 1e38, 5000), np.arange(3000) * np.pi / 2])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    np.testing.assert_allclose(activate(name, x), FUNCTIONS[name](exact(x))[0], rtol=1e-6)


def test_rounding_to_half_is_numpys(isa):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.float32(65520))
    x = np.concatenate([halves, ties, *(np.nextafter(ties, np.float32(to)) for to in (0, 1e9))])
    x = np.concatenate([x, -x, np.array([3e38, np.inf, -np.inf, np.nan], np.float32)])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(activate("round_to_half", x), x.astype(np.float16))
    assert (slopes("round_to_half", x) == 1).all()


@pytest.mark.parametrize("name", kernels.ELEMENTWISE)
def test_nan_stays_nan(isa, name):
    nans = np.array([np.nan, -np.nan], np.float32)
    assert np.isnan(activate(name, nans)).all()
    kernels.activation_derivative(name, np.full(2, 0.5, np.float32), nans, nans)
    assert np.isnan(nans).all()


@pytest.mark.parametrize("name", kernels.ACTIVATIONS)
def test_far_from_zero_an_activation_and_its_slope_are_right(isa, name):
    x = np.array([20, 50, 90, 200, 2000, 1e10, 1e30], np.float32)
    x = np.concatenate([x, -x])
    y, slope = FUNCTIONS[name](exact(x))
    np.testing.assert_allclose(activate(name, x), y, rtol=1e-6, atol=1e-12)
    # A slope that is taken from an output near 1 or -1 has that output's rounding.
    np.testing.assert_allclose(slopes(name, x), 1.0 * slope, rtol=1e-6, atol=2e-7)
    assert not np.isnan([f(name, [np.inf, -np.inf]) for f in (activate, slopes)]).any()


@pytest.mark.parametrize(
    ("name", "kinks", "expected"),
    [
        ("relu", [0], [0]),
        ("leaky_relu", [0], [1]),
        ("relu6", [0, 6], [0, 0]),
        ("hard_sigmoid", [-3, 3], [0, 0]),
        ("hard_swish", [-3, 3], [0, 1]),
    ],
)
def test_slopes_at_kinks(isa, name, kinks, expected):
    assert slopes(name, kinks).tolist() == expected


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_every_value_is_within_four_units_in_the_last_place(isa, name):
    sizes = np.concatenate([np.geomspace(1e-30, 85, 50_000), np.linspace(0, 20, 50_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    wanted = FUNCTIONS[name](exact(x))[0]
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
