import itertools

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core import kernels


def table(seed, count, times=6):
    rng = np.random.default_rng(seed)
    starts = rng.integers(times, size=count)
    return np.column_stack([rng.integers(1, 7, count), starts, starts + rng.integers(1, 4, count)])


def height(rows, offsets):
    placed = list(zip(rows.tolist(), offsets.tolist(), strict=True))
    for ((a, a0, a1), at), ((b, b0, b1), bt) in itertools.combinations(placed, 2):
        assert a1 <= b0 or b1 <= a0 or at + a <= bt or bt + b <= at
    assert offsets.min() >= 0
    return (offsets + rows[:, 0]).max()


def can_fit(rows, limit, placed=()):
    """By trying every offset for every buffer."""
    if len(placed) == len(rows):
        return True
    size, start, end = rows[len(placed)]
    met = [
        (at, at + r[0]) for r, at in zip(rows, placed, strict=False) if r[1] < end and start < r[2]
    ]
    free = (y for y in range(limit - size + 1) if all(y + size <= a or b <= y for a, b in met))
    return any(can_fit(rows, limit, (*placed, y)) for y in free)


def bound(rows):
    return nn.lower_bound_bytes([nn.Buffer("", *row) for row in rows.tolist()])


def tight(seed):
    """Four or five units are live at every time, so some of these have no layout at their bound."""
    rng, rows = np.random.default_rng(seed), []
    for now in range(7):
        while free := 4 + seed % 2 - sum(size for size, _, end in rows if end > now):
            rows.append([rng.integers(1, min(free, 3) + 1), now, now + rng.integers(1, 4)])
    return np.array(rows, np.int64)


def test_the_skyline_finds_the_least_height_and_proves_it():
    above_bound = 0
    for seed in range(300):
        rows = tight(seed)
        for limit in itertools.count(bound(rows)):
            found = kernels.pack_skyline(rows, limit, 10**7, seed)
            if found.offsets is not None:
                assert height(rows, found.offsets) <= limit
                break
            assert found.impossible
            assert not can_fit(rows.tolist(), limit)
            above_bound += 1
        assert kernels.pack_skyline(rows, bound(rows) - 1, 10**7).impossible
    assert above_bound


@pytest.mark.parametrize("seed", range(10))
def test_first_fit_gives_each_buffer_the_lowest_gap_in_the_order_that_it_leaves(seed):
    rows, order = table(seed, 40, times=12), np.arange(40, dtype=np.int64)
    greedy = height(rows, kernels.pack_first_fit(rows, order, 1000, 10**6).offsets)
    assert order.tolist() == list(range(40))
    limit = max(bound(rows), greedy - 1)
    offsets = kernels.pack_first_fit(rows, order, limit, 10**7).offsets
    assert height(rows, offsets) <= limit
    for turn, i in enumerate(order):
        met = (j for j in order[:turn] if rows[j, 1] < rows[i, 2] and rows[i, 1] < rows[j, 2])
        taken = {y for j in met for y in range(offsets[j], offsets[j] + rows[j, 0])}
        gaps = (y for y in itertools.count() if taken.isdisjoint(range(y, y + rows[i, 0])))
        assert offsets[i] == next(gaps)


def test_a_search_stops_when_its_work_is_spent():
    rows = table(0, 200, times=60)
    for found in (
        kernels.pack_skyline(rows, bound(rows), 5000),
        kernels.pack_first_fit(rows, np.arange(200, dtype=np.int64), bound(rows) - 1, 5000),
    ):
        assert (found.offsets, found.impossible) == (None, False)
        assert 5000 <= found.work_spent < 8000


def test_no_buffers_need_no_room():
    rows = np.empty((0, 3), np.int64)
    assert kernels.pack_skyline(rows, 0, 1).offsets.size == 0
    assert kernels.pack_first_fit(rows, np.arange(0, dtype=np.int64), 0, 1).offsets.size == 0


@pytest.mark.parametrize(
    ("rows", "order", "limit", "message"),
    [
        ([[0, 0, 1]], [0], 9, "size over 0"),
        ([[1, 1, 1]], [0], 9, "start before"),
        ([[1.0, 0, 1]], [0], 9, "must hold int64"),
        ([[1, 0]], [0], 9, "must have shape"),
        ([[2**62, 0, 1]] * 4, [0, 1, 2, 3], 9, "add up"),
        ([[1, 0, 1]], [0], 2**61, "limit"),
        ([[1, 0, 1]] * 2, [0, 2], 9, "each buffer once"),
    ],
)
def test_bad_arguments_never_reach_c(rows, order, limit, message):
    buffers = np.array(rows, np.int64 if type(rows[0][0]) is int else float)
    with pytest.raises(nn.Error, match=message):
        kernels.pack_first_fit(buffers, np.array(order, np.int64), limit, 100)
    if "once" not in message:
        with pytest.raises(nn.Error, match=message):
            kernels.pack_skyline(buffers, limit, 100)
