import bisect
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import nntrainer_core as nn

# Placing by priority takes quadratic time. Up to here it is a fraction of a second an attempt.
_MAX_BUFFERS_BY_PRIORITY = 8000

_PRIORITIES: list[Callable[[nn.Buffer], tuple[int, ...]]] = [
    lambda b: (-b.size_bytes, b.start - b.end),
    # Training is nearly a stack, so the longest lives at the bottom leave few holes.
    lambda b: (b.start - b.end, -b.size_bytes),
    lambda b: (b.size_bytes * (b.start - b.end),),
    lambda b: (-b.end, -b.size_bytes),
]


class Packed(nn.Planner):
    """Tries a few greedy layouts and keeps the smallest, stopping at the lower bound."""

    def place(self, buffers: Sequence[nn.Buffer]) -> list[int]:
        bound, best = nn.lower_bound_bytes(buffers), None
        for offsets in _attempts(buffers):
            height = nn.height_bytes(buffers, offsets)
            if best is None or height < best[0]:
                best = height, offsets
            if height == bound:
                break
        assert best is not None
        return best[1]


def _attempts(buffers: Sequence[nn.Buffer]) -> Iterator[list[int]]:
    yield _in_time_order(buffers)
    yield _in_time_order([b._replace(start=-b.end, end=-b.start) for b in buffers])
    if len(buffers) <= _MAX_BUFFERS_BY_PRIORITY:
        for priority in _PRIORITIES:
            yield _by_priority(
                buffers, sorted(range(len(buffers)), key=lambda i: priority(buffers[i]))
            )


def _in_time_order(buffers: Sequence[nn.Buffer]) -> list[int]:
    """As an allocator would: each arrival takes the smallest hole that fits, or else the top."""
    events = [(b.end, 0, 0, i) for i, b in enumerate(buffers) if b.size_bytes and b.start < b.end]
    events += [(buffers[i].start, 1, -end, i) for end, _, _, i in events]
    offsets, top = [0] * len(buffers), 0
    holes: list[tuple[int, int]] = []  # (size, start), sorted
    end_of: dict[int, int] = {}
    start_of: dict[int, int] = {}

    def add(start: int, end: int) -> None:
        if start < end:
            bisect.insort(holes, (end - start, start))
            end_of[start], start_of[end] = end, start

    def remove(start: int) -> tuple[int, int]:
        del start_of[end := end_of.pop(start)]
        del holes[bisect.bisect_left(holes, (end - start, start))]
        return start, end

    for _, arriving, _, i in sorted(events):
        size = buffers[i].size_bytes
        if not arriving:
            start, end = offsets[i], offsets[i] + size
            start = remove(start_of[start])[0] if start in start_of else start
            end = remove(end)[1] if end in end_of else end
            if end == top:
                top = start
            else:
                add(start, end)
        elif (at := bisect.bisect_left(holes, (size, 0))) < len(holes):
            offsets[i], end = remove(holes[at][1])
            add(offsets[i] + size, end)
        else:
            offsets[i], top = top, top + size
    return offsets


def _by_priority(buffers: Sequence[nn.Buffer], order: list[int]) -> list[int]:
    """Each buffer in turn takes the lowest gap between the placed ones that it meets in time."""
    columns = np.array([buffers[i][1:] for i in order], np.int64).reshape(-1, 3)
    sizes, starts, ends = columns.T.copy()
    placed = np.zeros(len(order), np.int64)
    for n in range(len(order)):
        met = np.flatnonzero((starts[:n] < ends[n]) & (ends[:n] > starts[n]))
        met = met[np.argsort(placed[met])]
        floors = np.concatenate([[0], np.maximum.accumulate(placed[met] + sizes[met])])
        gaps = np.flatnonzero(placed[met] - floors[:-1] >= sizes[n])
        placed[n] = floors[gaps[0] if len(gaps) else -1]
    offsets = [0] * len(buffers)
    for i, offset in zip(order, placed.tolist(), strict=True):
        offsets[i] = offset
    return offsets
