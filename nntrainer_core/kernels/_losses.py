"""Losses of x against labels t, both (B, ...).

`loss` gets one value a sample. `dx` gets the derivative of that sample's own value, and may be x.
"""

import math

from nntrainer_core.kernels._call import Array, Call


def _run(kernel: str, x: Array, t: Array, out: Array, threads: int) -> None:
    call = Call(kernel, threads)
    shape = call.shape("x", x)
    samples, *sample = shape
    if 0 in sample:
        raise call.error(f"x has shape {shape}, but a sample needs at least one value")
    call.run(
        kernel,
        x=call.reads("x", x),
        t=call.reads("t", t, shape),
        out=(
            call.writes("loss", out, samples)
            if kernel.endswith("forward")
            else call.writes("dx", out, shape, ("x",))
        ),
        samples=samples,
        rows=math.prod(sample[:-1]),
        width=sample[-1] if sample else 1,
    )


def mse_forward(x: Array, t: Array, loss: Array, *, threads: int = 1) -> None:
    """The mean of (x - t)² over the sample."""
    _run("mse_forward", x, t, loss, threads)


def mse_derivative(x: Array, t: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = 2 (x - t) / the sample's size"""
    _run("mse_derivative", x, t, dx, threads)


def cross_sigmoid_forward(x: Array, t: Array, loss: Array, *, threads: int = 1) -> None:
    """The mean of -t ln p - (1 - t) ln(1 - p) over the sample, where p = sigmoid(x)."""
    _run("cross_sigmoid_forward", x, t, loss, threads)


def cross_sigmoid_derivative(x: Array, t: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = (sigmoid(x) - t) / the sample's size"""
    _run("cross_sigmoid_derivative", x, t, dx, threads)


def cross_softmax_forward(x: Array, t: Array, loss: Array, *, threads: int = 1) -> None:
    """The sum of -t ln softmax(x) over the sample, with the softmax along the last axis."""
    _run("cross_softmax_forward", x, t, loss, threads)


def cross_softmax_derivative(x: Array, t: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = softmax(x) Σ t - t, along the last axis."""
    _run("cross_softmax_derivative", x, t, dx, threads)
