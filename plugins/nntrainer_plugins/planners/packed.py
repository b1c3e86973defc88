import bisect
from collections.abc import Iterator, Sequence

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels

# Placing by priority takes quadratic time. Up to here it is a fraction of a second an attempt.
_MAX_BUFFERS_BY_PRIORITY = 10_000
_WORK_AN_EFFORT = 10**7
_BUDGET_FACTOR = 3  # a layout that misses a budget costs recomputing at every step
_NEAR_ENOUGH = 0.01  # of the lower bound


class Packed(nn.Planner):
    """Tries a few greedy layouts, and searches on if they miss the lower bound by over 1%.

    The search is limited by work and not by time, so one problem always gets one layout.
    """

    effort: int = nn.prop(
        default=1,
        at_least=0,
        at_most=10**6,
        help="The most that a search may do. One is about 0.03 s, and 0 keeps the greedy layout.",
    )

    def place(self, buffers: Sequence[nn.Buffer]) -> list[int]:
        bound = nn.lower_bound_bytes(buffers)
        enough = bound + int(bound * _NEAR_ENOUGH)
        return _layout(buffers, bound, enough, self.effort * _WORK_AN_EFFORT)

    def place_within(self, buffers: Sequence[nn.Buffer], limit_bytes: int) -> list[int]:
        bound = nn.lower_bound_bytes(buffers)
        work = self.effort * _WORK_AN_EFFORT * _BUDGET_FACTOR if bound <= limit_bytes else 0
        goal = max(bound, limit_bytes)
        return _layout(buffers, goal, goal, work)


def _layout(
    buffers: Sequence[nn.Buffer], goal_bytes: int, enough_bytes: int, work: int
) -> list[int]:
    used = [i for i, b in enumerate(buffers) if b.size_bytes and b.start < b.end]
    if not used:
        return [0] * len(buffers)
    table = np.array([buffers[i][1:] for i in used], np.int64)
    unit = int(np.gcd.reduce(table[:, 0]))
    table[:, 0] //= unit
    attempts = []
    for offsets in _attempts(table):
        attempts.append((int((offsets + table[:, 0]).max()), offsets))
        if attempts[-1][0] * unit <= goal_bytes:
            break
    height, best = min(attempts, key=lambda each: each[0])
    if work and height * unit > enough_bytes:
        from nntrainer_plugins.planners.search import improved

        best = improved(table, best, goal_bytes // unit, enough_bytes // unit, work)
    found = dict(zip(used, best.tolist(), strict=True))
    return [found.get(i, 0) * unit for i in range(len(buffers))]


def _attempts(table: nn.Array) -> Iterator[nn.Array]:
    """The table's rows are sizes, starts and ends."""
    sizes, starts, ends = table.T
    if len(table) <= _MAX_BUFFERS_BY_PRIORITY:
        # Training is nearly a stack, so the longest lives at the bottom leave few holes.
        ages, areas = starts - ends, sizes * (starts - ends).astype(float)
        for keys in (ages, -sizes), (-sizes, ages), (areas,), (-sizes, -ends):
            order = np.lexsort(keys).astype(np.int64)
            offsets = kernels.pack_first_fit(table, order, int(sizes.sum()), 2**61).offsets
            assert offsets is not None
            yield offsets
    for span in (starts, ends), (-ends, -starts):
        yield np.array(_in_time_order(sizes.tolist(), span[0].tolist(), span[1].tolist()), np.int64)


def _in_time_order(sizes: list[int], starts: list[int], ends: list[int]) -> list[int]:
    """As an allocator would: each arrival takes the smallest hole that fits, or else the top."""
    events = [(end, 0, 0, i) for i, end in enumerate(ends)]
    events += [(starts[i], 1, -end, i) for i, end in enumerate(ends)]
    offsets, top = [0] * len(sizes), 0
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
        size = sizes[i]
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
