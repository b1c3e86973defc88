"""How large the values of an array are."""

from nntrainer_core.kernels._call import NULL, Array, Call


def extent(
    x: Array, out: Array, *, divisor: Array | None = None, largest: bool = False, threads: int = 1
) -> None:
    """The root of the mean of x², or the `largest` |x|, into an `out` of one element.

    With a divisor it is that of x / divisor. A NaN, as from 0 / 0, counts as infinite.
    """
    call = Call("extent", threads)
    call.run(
        "extent",
        x=call.reads("x", x),
        divisor=NULL if divisor is None else call.reads("divisor", divisor, x.size),
        out=call.writes("out", out, 1),
        count=x.size,
        largest=bool(largest),
    )
