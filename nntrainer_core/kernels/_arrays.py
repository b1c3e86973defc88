"""Arithmetic on whole arrays. Shapes may differ if sizes agree, and `out` may be an input."""

import math

from nntrainer_core.kernels._call import FLOAT32, Array, Call


def copy(x: Array, out: Array, *, threads: int = 1) -> None:
    """out = x, for any one dtype of numbers."""
    call = Call("copy", threads)
    dtype = getattr(x, "dtype", FLOAT32)
    if dtype.kind not in "biufc":
        raise call.error(f"x holds {dtype}, but must hold numbers")
    call.run(
        "copy",
        x=call.reads("x", x, dtype=dtype),
        out=call.writes("out", out, x.size, ("x",), dtype),
        bytes=x.nbytes,
    )


def fill(out: Array, value: float, *, threads: int = 1) -> None:
    """out = value"""
    call = Call("fill", threads)
    call.run("fill", out=call.writes("out", out), count=out.size, alpha=value)


def add(a: Array, b: Array, out: Array, *, threads: int = 1) -> None:
    """out = a + b"""
    call = Call("add", threads)
    call.run(
        "combine",
        x=call.reads("a", a),
        y=call.reads("b", b, a.size),
        out=call.writes("out", out, a.size, ("a", "b")),
        count=a.size,
        alpha=1.0,
        beta=1.0,
    )


def scale(x: Array, factor: float, out: Array, *, threads: int = 1) -> None:
    """out = factor x"""
    call = Call("scale", threads)
    call.run(
        "scale",
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        count=x.size,
        alpha=factor,
    )


def blend(
    call: Call, names: tuple[str, str], alpha: float, x: Array, beta: float, y: Array
) -> None:
    """y = alpha x + beta y, for a function that knows x and y by `names`."""
    source = call.reads(names[0], x)
    target = call.writes(names[1], y, x.size, names[:1])
    call.run("combine", x=source, y=target, out=target, count=x.size, alpha=alpha, beta=beta)


def axpy(alpha: float, x: Array, y: Array, *, threads: int = 1) -> None:
    """y += alpha x"""
    blend(Call("axpy", threads), ("x", "y"), alpha, x, 1.0, y)


def moving_average(moving: Array, batch: Array, momentum: float, *, threads: int = 1) -> None:
    """moving = momentum moving + (1 - momentum) batch"""
    call = Call("moving_average", threads)
    blend(call, ("batch", "moving"), 1 - momentum, batch, momentum, moving)


def sum_squares(x: Array, out: Array, *, threads: int = 1) -> None:
    """The sum of x², into an `out` of one element."""
    call = Call("sum_squares", threads)
    call.run(
        "sum_squares", x=call.reads("x", x), out=call.writes("out", out, 1, ("x",)), count=x.size
    )


def normalize_range(x: Array, out: Array, *, threads: int = 1) -> None:
    """out = (x - min) / (max - min) over the whole array; zeros if it is constant."""
    call = Call("normalize_range", threads)
    call.run(
        "normalize_range",
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        count=x.size,
    )


def standardize(x: Array, out: Array, factor: float, *, threads: int = 1) -> None:
    """out = factor (x - mean) / ‖x - mean‖₂ for each sample of (B, ...); zeros if constant."""
    call = Call("standardize", threads)
    shape = call.shape("x", x)
    call.run(
        "standardize",
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        rows=shape[0],
        width=math.prod(shape[1:]),
        factor=factor,
    )
