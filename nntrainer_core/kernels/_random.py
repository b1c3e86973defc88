"""Counter-based randomness: every value is a function of a 64-bit key and of its own position.

No result depends on the thread count. Only the last bits of normal values depend on the
instruction set.
"""

import math

import numpy as np

from nntrainer_core.kernels._call import Array, Call
from nntrainer_core.kernels._native import ffi

_INT64 = np.dtype(np.int64)
_LARGEST = 3.4e38


def dropout(
    x: Array, out: Array, rate: float, key: int, first_sample: int = 0, *, threads: int = 1
) -> None:
    """Zero each value of (B, ...) with probability `rate`, and divide the rest by 1 - rate.

    The mask depends only on the key, first_sample + the row, and the position in the sample, so
    the same call on dy gives the derivative. out may be x.
    """
    call = Call("dropout", threads)
    shape = call.shape("x", x)
    if not 0 <= rate <= 1:
        raise call.error(f"rate is {rate}, but must be from 0 to 1")
    call.run(
        "dropout",
        x=call.reads("x", x),
        out=call.writes("out", out, x.size, ("x",)),
        samples=shape[0],
        width=math.prod(shape[1:]),
        rate=rate,
        key=call.unsigned("key", key),
        first_sample=call.unsigned("first_sample", first_sample),
    )


def _draw(call: Call, out: Array, key: int, offset: int, **parameters: float) -> None:
    call.run(
        call.function,
        out=call.writes("out", out),
        count=out.size,
        key=call.unsigned("key", key),
        offset=call.unsigned("offset", offset, 63),
        **parameters,
    )


def random_uniform(
    out: Array, low: float, high: float, key: int, offset: int = 0, *, threads: int = 1
) -> None:
    """Elements offset, offset + 1, ... of the key's stream. Only rounding can give `high`."""
    call = Call("random_uniform", threads)
    if not (-_LARGEST <= low <= high <= _LARGEST and high - low <= _LARGEST):
        raise call.error(f"the range is {low} to {high}, but must rise, and fit in float32")
    _draw(call, out, key, offset, low=low, high=high)


def random_normal(out: Array, std: float, key: int, offset: int = 0, *, threads: int = 1) -> None:
    """Elements offset, offset + 1, ... of the key's stream, with mean 0."""
    call = Call("random_normal", threads)
    if not 0 <= std <= _LARGEST:
        raise call.error(f"std is {std}, but must be finite and not negative")
    _draw(call, out, key, offset, std=std)


def shuffled_indices(out: Array, start: int, length: int, key: int, *, threads: int = 1) -> None:
    """Entries start, start + 1, ... of the key's permutation of range(length), as int64."""
    call = Call("shuffled_indices", threads)
    target = call.writes("out", out, dtype=_INT64)
    if call.unsigned("start", start, 63) + out.size > call.unsigned("length", length, 63):
        raise call.error(f"{out.size} entries from {start} do not fit in a length of {length}")
    call.run(
        "shuffled_indices",
        out=ffi.cast("int64_t *", target),
        count=out.size,
        start=start,
        length=length,
        key=call.unsigned("key", key),
    )
