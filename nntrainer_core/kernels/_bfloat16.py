"""bfloat16: the upper 16 bits of a float32, held in arrays of uint16."""

import numpy as np

from nntrainer_core.kernels._call import Array, Call

_BITS = np.dtype(np.uint16)


def bfloat16_narrow(x: Array, out: Array, *, threads: int = 1) -> None:
    """The nearest bfloat16 to each x, or at a tie the even one. A NaN stays a NaN."""
    call = Call("bfloat16_narrow", threads)
    source = call.reads("x", x)
    result = call.writes("out", out, x.size, dtype=_BITS)
    call.run("bfloat16_narrow", x=source, out=result, count=x.size)


def bfloat16_widen(x: Array, out: Array, *, threads: int = 1) -> None:
    """Each bfloat16 as a float32, which is exact."""
    call = Call("bfloat16_widen", threads)
    source = call.reads("x", x, dtype=_BITS)
    call.run("bfloat16_widen", x=source, out=call.writes("out", out, x.size), count=x.size)


def bfloat16_round(x: Array, out: Array, *, threads: int = 1) -> None:
    """Narrow and widen in one pass. `out` may be x."""
    call = Call("bfloat16_round", threads)
    source = call.reads("x", x)
    result = call.writes("out", out, x.size, may_be=("x",))
    call.run("bfloat16_round", x=source, out=result, count=x.size)
