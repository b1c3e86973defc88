"""The one way into C. Kernels trust their arguments, so everything is checked here."""

import sys
from typing import Any, TypeAlias

import numpy as np

from nntrainer_core.errors import Error
from nntrainer_core.kernels._machine import MAX_THREADS, find, isa
from nntrainer_core.kernels._native import ffi, lib
from nntrainer_core.kernels._varying import Varying
from nntrainer_core.kernels.recording import active

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
Pointer: TypeAlias = Any

FLOAT32 = np.dtype(np.float32)
UINT8 = np.dtype(np.uint8)
NULL: Pointer = ffi.NULL

_MAX_SIZE = min(2**48, sys.maxsize + 1)
_FLOATS = ffi.typeof("float[]")
_BYTES = ffi.typeof("char[]")
_from_buffer = ffi.from_buffer


def check_threads(function: str, threads: int) -> int:
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise Error(f"{function}: threads is {threads!r}, but must be from 1 to {MAX_THREADS}")
    return threads


def check_sizes(function: str, sizes: Shape, count: int) -> Shape:
    """Sizes given as numbers, where no array vouches for them."""
    if len(sizes) != count or not all(
        isinstance(size, int | np.integer) and 0 <= size < _MAX_SIZE for size in sizes
    ):
        raise Error(
            f"{function}: the sizes are {sizes}, but must be {count} whole numbers >= 0 and under "
            f"{_MAX_SIZE}"
        )
    return tuple(map(int, sizes))


class Call:
    """One call of a kernel, put together an array at a time.

    Each array is checked as it is turned into a pointer. One that is written is also checked for
    overlap with all that came before it, so the arrays that are only read must come first.
    `shape` is a tuple, or a number of elements in any shape, or None for no demand.
    """

    __slots__ = ("_spans", "function", "threads")

    def __init__(self, function: str, threads: int) -> None:
        self.function = function
        if threads.__class__ is not int or not 1 <= threads <= MAX_THREADS:
            check_threads(function, threads)
        self.threads = threads
        self._spans: list[tuple[str, Pointer, Pointer]] = []

    def error(self, problem: str) -> Error:
        return Error(f"{self.function}: {problem}")

    def shape(self, name: str, array: Array, axes: int | None = None) -> Shape:
        """The shape of an array that must have so many axes, or else at least one."""
        if not isinstance(array, np.ndarray):
            raise self.error(f"{name} is of type {type(array).__name__}, but must be a NumPy array")
        shape: Shape = array.shape
        if len(shape) != axes if axes else not shape:
            needed = f"{axes} axes" if axes else "at least one axis"
            raise self.error(f"{name} has shape {shape}, but must have {needed}")
        return shape

    def reads(
        self,
        name: str,
        array: Array,
        shape: Shape | int | None = None,
        dtype: np.dtype[Any] = FLOAT32,
    ) -> Pointer:
        if not isinstance(array, np.ndarray):
            raise self.error(f"{name} is of type {type(array).__name__}, but must be a NumPy array")
        if array.dtype is not dtype and array.dtype != dtype:
            raise self.error(f"{name} holds {array.dtype}, but must hold {dtype}")
        if shape is not None and shape != array.shape and shape != array.size:
            needed = f"shape {shape}" if isinstance(shape, tuple) else f"{shape} elements"
            raise self.error(f"{name} has shape {array.shape}, but must have {needed}")
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            raise self.error(f"{name} must be C-contiguous and aligned; pass a copy of it")
        start = _from_buffer(_FLOATS if dtype is FLOAT32 else _BYTES, array)
        self._spans.append((name, start, start + len(start)))
        return start

    def writes(
        self,
        name: str,
        array: Array,
        shape: Shape | int | None = None,
        may_be: tuple[str, ...] = (),
        dtype: np.dtype[Any] = FLOAT32,
    ) -> Pointer:
        """`may_be` names the inputs that this array may replace, element for element."""
        start = self.reads(name, array, shape, dtype)
        if not array.flags.writeable:
            raise self.error(f"{name} is read-only, but must be writable")
        *earlier, (_, _, end) = self._spans
        for other, other_start, other_end in earlier:
            if start < other_end and other_start < end and start < end and other_start < other_end:
                if other not in may_be:
                    raise self.error(f"{name} overlaps {other}, but must have memory of its own")
                if start != other_start or end != other_end:
                    raise self.error(f"{name} overlaps part of {other}; it may only be all of it")
        return start

    def matrix(self, name: str, array: Array) -> tuple[Pointer, int, int]:
        """A matrix that is only read, and may be a view: its start, row step and column step."""
        rows, columns = array.shape
        if array.flags.c_contiguous:
            return self.reads(name, array), columns, 1
        if array.flags.f_contiguous:
            return self.reads(name, array.T), 1, rows
        start = self.reads(name, array[:1, :1])
        # The stride of an axis of length 1 is arbitrary.
        row_step = array.strides[0] // 4 if rows > 1 else 1
        column_step = array.strides[1] // 4 if columns > 1 else 1
        if (
            not array.flags.aligned
            or min(row_step, column_step) < 0
            or (1 not in (row_step, column_step))
        ):
            raise self.error(
                f"{name} has strides {array.strides}, but its rows or its columns must be "
                "contiguous, aligned and in rising order; pass a copy of it"
            )
        last = (rows - 1) * row_step + (columns - 1) * column_step
        self._spans[-1] = (name, start, start + last + 1)
        return start, row_step, column_step

    def scratch(self, array: Array, needed_bytes: int) -> Pointer:
        start = self.writes("scratch", array, dtype=UINT8)
        if array.size < needed_bytes:
            raise self.error(f"scratch has {array.size} bytes, but must have {needed_bytes}")
        return start

    def unsigned(self, name: str, value: int, bits: int = 64) -> int:
        given: Any = value
        if type(given) is Varying and bits == 64:  # cffi holds later values to the same range
            self.unsigned(name, given.value)
            return value
        if not isinstance(value, int | np.integer) or not 0 <= int(value) < 1 << bits:
            raise self.error(f"{name} is {value!r}, but must be a whole number in [0, 2**{bits})")
        return int(value)

    def run(self, kernel: str, /, **fields: object) -> None:
        """Fill the kernel's struct (other fields are zero) and run it, with the GIL released."""
        function, argument_type = find(isa(), kernel)
        fields["threads"] = self.threads
        try:
            if recording := active.get():
                arguments = recording.add(function, argument_type, fields, self._spans)
            else:
                arguments = ffi.new(argument_type, fields)
        except (TypeError, OverflowError) as error:
            raise self.error(f"an argument is not the kind of number needed: {error}") from None
        lib.nnk_run(function, arguments)

    def all_valid(self, found: Pointer, count: int) -> bool:
        """Whether the kernel that has just run found all its indices valid. A replay asks too."""
        if recording := active.get():
            recording.expect(found, count)
        return bool(found[0] == count)
