"""Rows of a table (rows, width), picked by a vector of int32 numbers."""

import numpy as np

from nntrainer_core.kernels._call import Array, Call, Pointer, check_sizes
from nntrainer_core.kernels._native import ffi
from nntrainer_core.kernels.recording import spoil

INT32 = np.dtype(np.int32)


def _ints(start: Pointer) -> Pointer:
    return ffi.cast("int32_t *", start)


def row_numbers(
    x: Array, out: Array, rows: int, *, from_one: bool = False, bits: bool = False
) -> int | None:
    """Turn the cells of x into int32 numbers of rows, dropping fractions.

    With `bits`, a cell's four bytes are a uint32. With `from_one`, one is subtracted, so 0 gives
    -1. Returns the flat position of the first cell that is negative, NaN or past the table, where
    it stops, or None.
    """
    call, found = Call("row_numbers", 1), ffi.new("size_t *")
    call.run(
        "row_numbers",
        x=call.reads("x", x),
        out=_ints(call.writes("out", out, x.size, dtype=INT32)),
        count=x.size,
        rows=call.unsigned("rows", rows, 31),
        lowest=bool(from_one),
        bits=bool(bits),
        found=found,
    )
    return None if call.all_valid(found, x.size) else int(found[0])


def take_rows(table: Array, numbers: Array, out: Array, *, threads: int = 1) -> None:
    """out[i] = table[numbers[i]], or zeros for a number outside the table."""
    call = Call("take_rows", threads)
    rows, width = call.shape("table", table, 2)
    call.run(
        "take_rows",
        x=call.reads("table", table),
        numbers=_ints(call.reads("numbers", numbers, dtype=INT32)),
        out=call.writes("out", out, numbers.size * width),
        count=numbers.size,
        rows=rows,
        width=width,
    )


def put_rows(
    x: Array,
    numbers: Array,
    table: Array,
    *,
    accumulate: bool = False,
    first: int = 0,
    threads: int = 1,
) -> None:
    """table[numbers[i] - first] = x[i], or +=, in the order of i. Other rows are left alone.

    A number that falls outside the table is skipped.
    """
    call = Call("put_rows", threads)
    rows, width = call.shape("table", table, 2)
    call.run(
        "put_rows",
        numbers=_ints(call.reads("numbers", numbers, dtype=INT32)),
        x=call.reads("x", x, numbers.size * width),
        out=call.writes("table", table),
        count=numbers.size,
        rows=rows,
        width=width,
        first=call.unsigned("first", first, 31),
        accumulate=bool(accumulate),
    )


def distinct_rows_scratch_bytes(count: int) -> int:
    """Enough for `count` numbers or fewer: two slots for each, and a cache line to align them."""
    return 8 * check_sizes("distinct_rows_scratch_bytes", (count,), 1)[0] + 64


def distinct_rows(numbers: Array, distinct: Array, places: Array, scratch: Array) -> int:
    """List each number once, in the order of first use, and return how many there are.

    Then distinct[places[i]] = numbers[i]. A negative number is left out, and its place is -1. All
    three are int32 of one size, and the rest of `distinct` is left alone.
    """
    call, found = Call("distinct_rows", 1), ffi.new("size_t *")
    call.run(
        "distinct_rows",
        numbers=_ints(call.reads("numbers", numbers, dtype=INT32)),
        distinct=_ints(call.writes("distinct", distinct, numbers.size, dtype=INT32)),
        places=_ints(call.writes("places", places, numbers.size, dtype=INT32)),
        scratch=call.scratch(scratch, distinct_rows_scratch_bytes(numbers.size)),
        count=call.unsigned("the count of numbers", numbers.size, 31),
        found=found,
    )
    spoil()
    return int(found[0])
