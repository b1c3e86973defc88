"""Losses of x against labels t, both (B, ...).

`loss` gets one value a sample. `dx` gets the derivative of that sample's own value, and may be x.
The cross entropies take `class_weights` w along the last axis, and a `smoothing` s.
"""

import math

from nntrainer_core.kernels._call import NULL, Array, Call


def _run(
    kernel: str,
    x: Array,
    t: Array,
    out: Array,
    threads: int,
    smoothing: float = 0.0,
    class_weights: Array | None = None,
) -> None:
    call = Call(kernel, threads)
    shape = call.shape("x", x)
    samples, *sample = shape
    if 0 in sample:
        raise call.error(f"x has shape {shape}, but a sample needs at least one value")
    width = sample[-1] if sample else 1
    call.run(
        kernel,
        x=call.reads("x", x),
        t=call.reads("t", t, shape),
        class_weights=NULL
        if class_weights is None
        else call.reads("class_weights", class_weights, width),
        out=(
            call.writes("loss", out, samples)
            if kernel.endswith("forward")
            else call.writes("dx", out, shape, ("x",))
        ),
        samples=samples,
        rows=math.prod(sample[:-1]),
        width=width,
        smoothing=smoothing,
    )


def mse_forward(x: Array, t: Array, loss: Array, *, threads: int = 1) -> None:
    """The mean of (x - t)² over the sample."""
    _run("mse_forward", x, t, loss, threads)


def mse_derivative(x: Array, t: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = 2 (x - t) / the sample's size"""
    _run("mse_derivative", x, t, dx, threads)


def cross_sigmoid_forward(
    x: Array,
    t: Array,
    loss: Array,
    *,
    smoothing: float = 0.0,
    class_weights: Array | None = None,
    threads: int = 1,
) -> None:
    """The mean of -w (u ln p + (1 - u) ln(1 - p)), with p = sigmoid(x), u = (1 - s) t + s / 2."""
    _run("cross_sigmoid_forward", x, t, loss, threads, smoothing, class_weights)


def cross_sigmoid_derivative(
    x: Array,
    t: Array,
    dx: Array,
    *,
    smoothing: float = 0.0,
    class_weights: Array | None = None,
    threads: int = 1,
) -> None:
    """dx = w (sigmoid(x) - u) / the sample's size"""
    _run("cross_sigmoid_derivative", x, t, dx, threads, smoothing, class_weights)


def cross_softmax_forward(
    x: Array,
    t: Array,
    loss: Array,
    *,
    smoothing: float = 0.0,
    class_weights: Array | None = None,
    threads: int = 1,
) -> None:
    """The sum of -u ln softmax(x), along the last axis, with u = w ((1 - s) t + s / its length)."""
    _run("cross_softmax_forward", x, t, loss, threads, smoothing, class_weights)


def cross_softmax_derivative(
    x: Array,
    t: Array,
    dx: Array,
    *,
    smoothing: float = 0.0,
    class_weights: Array | None = None,
    threads: int = 1,
) -> None:
    """dx = softmax(x) Σ u - u, along the last axis."""
    _run("cross_softmax_derivative", x, t, dx, threads, smoothing, class_weights)


def kld_forward(x: Array, t: Array, loss: Array, *, threads: int = 1) -> None:
    """The sum of t ln(t / (x + 1e-20)). NaN unless x is finite, x >= 0 and 0 <= t <= 1."""
    _run("kld_forward", x, t, loss, threads)


def kld_derivative(x: Array, t: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = -t / (x + 1e-20)"""
    _run("kld_derivative", x, t, dx, threads)
