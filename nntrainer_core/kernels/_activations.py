"""Functions of one value, and the softmax. out may be x, and dx may be dy."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from nntrainer_core.errors import suggestion
from nntrainer_core.kernels._call import Array, Call
from nntrainer_core.kernels._native import lib


class Elementwise(NamedTuple):
    """`reads` is what the derivative is taken from: None if it is the same everywhere."""

    kind: int
    reads: Literal["input", "output"] | None
    is_activation: bool = True


ELEMENTWISE: Mapping[str, Elementwise] = MappingProxyType(
    {
        "relu": Elementwise(lib.NNK_RELU, "output"),
        "sigmoid": Elementwise(lib.NNK_SIGMOID, "output"),
        "tanh": Elementwise(lib.NNK_TANH, "output"),
        "relu6": Elementwise(lib.NNK_RELU6, "output"),
        "leaky_relu": Elementwise(lib.NNK_LEAKY_RELU, "output"),
        "elu": Elementwise(lib.NNK_ELU, "output"),
        "selu": Elementwise(lib.NNK_SELU, "output"),
        "softplus": Elementwise(lib.NNK_SOFTPLUS, "output"),
        "hard_sigmoid": Elementwise(lib.NNK_HARD_SIGMOID, "output"),
        "hard_swish": Elementwise(lib.NNK_HARD_SWISH, "input"),
        "swish": Elementwise(lib.NNK_SWISH, "input"),
        "mish": Elementwise(lib.NNK_MISH, "input"),
        "gelu": Elementwise(lib.NNK_GELU, "input"),
        "tanh_gelu": Elementwise(lib.NNK_TANH_GELU, "input"),
        "sigmoid_gelu": Elementwise(lib.NNK_SIGMOID_GELU, "input"),
        "negative": Elementwise(lib.NNK_NEGATIVE, None, is_activation=False),
        "sqrt": Elementwise(lib.NNK_SQRT, "output", is_activation=False),
        "sin": Elementwise(lib.NNK_SIN, "input", is_activation=False),
        "cos": Elementwise(lib.NNK_COS, "input", is_activation=False),
        "tan": Elementwise(lib.NNK_TAN, "output", is_activation=False),
        "pow": Elementwise(lib.NNK_POW, "input", is_activation=False),
        "round_to_half": Elementwise(lib.NNK_ROUND_TO_HALF, None, is_activation=False),
    }
)

ACTIVATIONS = tuple(name for name, function in ELEMENTWISE.items() if function.is_activation)


def _kind(call: Call, name: str) -> int:
    if name not in ELEMENTWISE:
        raise call.error(f"there is no activation {name!r}. {suggestion(str(name), ELEMENTWISE)}")
    return ELEMENTWISE[name].kind


def activation_forward(
    name: str, x: Array, out: Array, *, exponent: float = 1.0, threads: int = 1
) -> None:
    """out = f(x), for the f of that name in ELEMENTWISE. Only pow uses `exponent`."""
    call = Call("activation_forward", threads)
    call.run(
        "activation_forward",
        kind=_kind(call, name),
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        count=x.size,
        exponent=exponent,
    )


def activation_derivative(
    name: str, at: Array, dy: Array, dx: Array, *, exponent: float = 1.0, threads: int = 1
) -> None:
    """dx = dy f'(x). `at` is f(x) or x, as `ELEMENTWISE[name].reads` says; if neither, pass dy.

    At a kink the slope is 0, except that it is 1 for leaky_relu, and for hard_swish at 3.
    """
    call = Call("activation_derivative", threads)
    call.run(
        "activation_derivative",
        kind=_kind(call, name),
        x=call.reads("at", at),
        dy=call.reads("dy", dy, at.size),
        out=call.writes("dx", dx, at.size, ("at", "dy")),
        count=at.size,
        exponent=exponent,
    )


def clamp_forward(x: Array, low: float, high: float, out: Array, *, threads: int = 1) -> None:
    """out = min(max(x, low), high), where low <= high. Either may be infinite."""
    call = Call("clamp_forward", threads)
    call.run(
        "clamp_forward",
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        count=x.size,
        low=low,
        high=high,
    )


def clamp_derivative(
    y: Array, low: float, high: float, dy: Array, dx: Array, *, threads: int = 1
) -> None:
    """dx = 0 where the output y is at a bound, and dy elsewhere."""
    call = Call("clamp_derivative", threads)
    call.run(
        "clamp_derivative",
        x=call.reads("y", y),
        dy=call.reads("dy", dy, y.size),
        out=call.writes("dx", dx, y.size, ("y", "dy")),
        count=y.size,
        low=low,
        high=high,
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
