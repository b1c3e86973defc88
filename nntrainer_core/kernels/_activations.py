"""Activations. Derivatives are taken from the output y; out may be x, and dx may be dy."""

import math

from nntrainer_core.errors import suggestion
from nntrainer_core.kernels._call import Array, Call
from nntrainer_core.kernels._native import lib

_KINDS: dict[str, int] = {"relu": lib.NNK_RELU, "sigmoid": lib.NNK_SIGMOID, "tanh": lib.NNK_TANH}

ACTIVATIONS = tuple(_KINDS)


def _kind(call: Call, name: str) -> int:
    if name not in _KINDS:
        raise call.error(f"there is no activation {name!r}. {suggestion(str(name), _KINDS)}")
    return _KINDS[name]


def activation_forward(name: str, x: Array, out: Array, *, threads: int = 1) -> None:
    """out = f(x), for the f of that name in ACTIVATIONS. NaN stays NaN."""
    call = Call("activation_forward", threads)
    call.run(
        "activation_forward",
        kind=_kind(call, name),
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        count=x.size,
    )


def activation_derivative(name: str, y: Array, dy: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = dy f'(x), where y = f(x). relu'(0) is 0."""
    call = Call("activation_derivative", threads)
    call.run(
        "activation_derivative",
        kind=_kind(call, name),
        x=call.reads("y", y),
        dy=call.reads("dy", dy, y.size),
        out=call.writes("dx", dx, y.size, ("y", "dy")),
        count=y.size,
    )


def softmax_forward(x: Array, out: Array, *, threads: int = 1) -> None:
    """out = eˣ / Σ eˣ over the last axis."""
    call = Call("softmax_forward", threads)
    shape = call.shape("x", x)
    call.run(
        "softmax_forward",
        x=call.reads("x", x),
        out=call.writes("out", out, shape, ("x",)),
        rows=math.prod(shape[:-1]),
        width=shape[-1],
    )


def softmax_derivative(y: Array, dy: Array, dx: Array, *, threads: int = 1) -> None:
    """dx = y (dy - Σ y dy) over the last axis."""
    call = Call("softmax_derivative", threads)
    shape = call.shape("y", y)
    call.run(
        "softmax_derivative",
        x=call.reads("y", y),
        dy=call.reads("dy", dy, shape),
        out=call.writes("dx", dx, shape, ("y", "dy")),
        rows=math.prod(shape[:-1]),
        width=shape[-1],
    )
