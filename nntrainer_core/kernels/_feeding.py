"""Reading a batch's records from a file, and checking its values."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import Array, Call
from nntrainer_core.kernels._native import ffi, lib

_BYTES, _INDICES = ffi.typeof("char[]"), ffi.typeof("int64_t[]")
_INT64 = np.dtype(np.int64)


def read_records(
    descriptor: int, start_bytes: int, record_bytes: int, indices: Array, outs: Sequence[Array]
) -> bool:
    """Deal the bytes of record `indices[i]` out to row i of each array in turn.

    What the rows leave of a record is not read. Returns False if the file ends too soon, and
    raises `OSError` if the system cannot read it.
    """
    count = len(indices)
    if not count:
        return True
    try:
        numbers = ffi.from_buffer(_INDICES, np.ascontiguousarray(indices, _INT64))
        starts = [ffi.from_buffer(_BYTES, out, True) for out in outs]
        sizes = [len(start) // count for start in starts]
        if len(numbers) != count or 0 in sizes or sum(sizes) > record_bytes:
            raise ValueError(f"rows of {sizes} bytes do not fit a record of {record_bytes}")
        for out in outs:
            if len(out) != count or out.dtype.hasobject:
                raise ValueError(f"an array is not {count} rows of numbers")
        failure = lib.nnk_read_records(
            descriptor, start_bytes, record_bytes, numbers, count, starts, sizes, len(sizes)
        )
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        raise Error(f"read_records: {error}") from None
    if failure > 0:
        raise OSError(failure, os.strerror(failure))
    return not failure


def range_test(x: Array, low: float, high: float) -> Callable[[], int]:
    """A test, to be run many times, of whether all that x then holds is from low to high.

    NaN is in no range.
    """
    return partial(lib.nnk_all_within, Call("range_test", 1).reads("x", x), x.size, low, high)
