"""Searches for a layout, for planners. They run before any arena exists, so they allocate."""

from typing import NamedTuple

import numpy as np

from nntrainer_core.kernels._call import NULL, UINT8, Array, Call
from nntrainer_core.kernels._native import ffi, lib

_INT64 = np.dtype(np.int64)
_MOST_BITS = 61  # of a limit, and of the sizes together


class Packing(NamedTuple):
    """`offsets` is None if none were found, and `impossible` says that there are none."""

    offsets: Array | None
    work_spent: int
    impossible: bool


def pack_first_fit(buffers: Array, order: Array, limit: int, work: int, seed: int = 0) -> Packing:
    """Give each buffer in `order` the lowest gap, and change `order` until all end by `limit`.

    `buffers` has int64 rows of size, start and end. One pass takes up to count² / 2 of `work`, a
    unit of which is a few nanoseconds.
    """
    call = Call("pack_first_fit", 1)
    _check(call, buffers)
    call.writes("order", order, (len(buffers),), dtype=_INT64)
    if not np.array_equal(np.sort(order), np.arange(len(buffers))):
        raise call.error("order must hold the number of each buffer once")
    return _search(call, buffers, order, limit, work, seed)


def pack_skyline(buffers: Array, limit: int, work: int, seed: int = 0) -> Packing:
    """As `pack_first_fit`, by an exhaustive search that is at its best with no room to spare."""
    call = Call("pack_skyline", 1)
    _check(call, buffers)
    sizes, starts, ends = buffers.T
    # Only the moments just before a buffer ends, with one begun since the last such, can be full.
    times = np.unique(starts)
    starts, ends = np.searchsorted(times, starts), np.searchsorted(times, ends)
    times = np.unique(ends)
    starts, ends = np.searchsorted(times, starts, "right"), np.searchsorted(times, ends) + 1
    rank = np.lexsort((sizes, ends, starts))
    found = _search(call, np.column_stack([sizes, starts, ends])[rank], None, limit, work, seed)
    if found.offsets is not None:
        found.offsets[rank] = found.offsets.copy()
    return found


def _check(call: Call, buffers: Array) -> None:
    call.reads("buffers", buffers, (call.shape("buffers", buffers, 2)[0], 3), _INT64)
    sizes, starts, ends = buffers.T
    if (sizes <= 0).any() or (starts >= ends).any():
        raise call.error("each buffer must have a size over 0, and start before it ends")
    if sizes.sum(dtype=float) >= 2**_MOST_BITS:
        raise call.error(f"the sizes must add up to less than 2**{_MOST_BITS}")


def _search(
    call: Call, buffers: Array, order: Array | None, limit: int, work: int, seed: int
) -> Packing:
    limit, work = call.unsigned("limit", limit, _MOST_BITS), call.unsigned("work", work, 62)
    seed = call.unsigned("seed", seed)
    if (buffers[:, 0] > limit).any():
        return Packing(None, 0, True)
    columns, offsets = np.ascontiguousarray(buffers.T, _INT64), np.empty(len(buffers), _INT64)
    scratch = np.zeros(getattr(lib, f"nnk_{call.function}_scratch_bytes")(len(buffers)), UINT8)
    sizes, starts, ends, out = (ffi.from_buffer("int64_t[]", a) for a in (*columns, offsets))
    turns = NULL if order is None else ffi.from_buffer("int64_t[]", order)
    fields = [sizes, starts, ends, out, turns, limit, work, seed, ffi.from_buffer(scratch)]
    packing = ffi.new("struct nnk_packing *", [len(buffers), *fields])
    outcome = getattr(lib, f"nnk_{call.function}")(packing)
    found = offsets if outcome == lib.NNK_PACKED else None
    return Packing(found, work - packing.work, outcome == lib.NNK_CANNOT_FIT)
