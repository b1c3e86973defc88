"""Reading a batch's records from a file, and checking its values."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nntrainer_core.errors import Error
from nntrainer_core.kernels._call import FLOAT32, Array, Call
from nntrainer_core.kernels._native import ffi, lib

_INT64 = np.dtype(np.int64)


class RecordReader:
    """Deals the bytes of a file's record `indices[i]` out to row i of each array in turn.

    It is made once for a batch's arrays. What the rows leave of a record is not read. With a
    `scale`, the file holds unsigned bytes, and the arrays get them times that, as float32.
    """

    def __init__(
        self,
        descriptor: int,
        start_bytes: int,
        record_bytes: int,
        outs: Sequence[Array],
        *,
        scale: float | None = None,
        threads: int = 1,
    ) -> None:
        call, widens = Call("RecordReader", threads), scale is not None
        counts = {call.shape("out", out)[0] for out in outs}
        if len(counts) != 1 or any(not out.size or out.dtype.hasobject for out in outs):
            raise call.error("the arrays must hold numbers, in equally many rows")
        self._count = counts.pop()
        starts = [call.writes("out", out, dtype=FLOAT32 if widens else out.dtype) for out in outs]
        sizes = [(out.size if widens else out.nbytes) // self._count for out in outs]
        if sum(sizes) > call.unsigned("record_bytes", record_bytes):
            raise call.error(f"rows of {sizes} bytes do not fit a record of {record_bytes}")
        pointers = ffi.new("char *[]", [ffi.cast("char *", start) for start in starts])
        self._alive = starts, pointers, ffi.new("size_t[]", sizes)
        fields = {
            "threads": threads,
            "count": self._count,
            "parts": len(outs),
            "file": call.unsigned("descriptor", descriptor, 31),
            "widens": widens,
            "scale": scale or 0.0,
            "start_bytes": call.unsigned("start_bytes", start_bytes),
            "record_bytes": record_bytes,
            "outs": pointers,
            "part_bytes": self._alive[2],
        }
        self._records = ffi.new("struct nnk_records *", fields)

    def __call__(self, indices: Array) -> bool:
        """False if the file ends too soon. Raises `OSError` if the system cannot read it."""
        # After a step has emptied the caches, each way into NumPy or cffi costs microseconds.
        exact = type(indices) is np.ndarray and indices.dtype is _INT64
        numbers = (indices if exact else np.asarray(indices, _INT64)).tobytes()
        if len(numbers) != 8 * self._count:
            found = len(numbers) // 8
            raise Error(f"RecordReader: found {found} indices, but it needs {self._count}")
        if (failure := lib.nnk_read_records(self._records, numbers)) > 0:
            raise OSError(failure, os.strerror(failure))
        return not failure


def range_test(x: Array, low: float, high: float, *, threads: int = 1) -> Callable[[], int]:
    """A test, to be run many times, of whether all that x then holds is from low to high.

    NaN is in no range.
    """
    start = Call("range_test", threads).reads("x", x)
    return partial(lib.nnk_all_within, start, x.size, low, high, threads)
