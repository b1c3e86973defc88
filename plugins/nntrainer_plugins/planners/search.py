"""Lowers a layout, by giving ever larger slices of work to searches that suit different problems.

A table's rows are sizes, starts and ends, and all sizes and heights are in one unit.
"""

from collections.abc import Callable

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels

_LARGE_SHARE = 1 / 100  # of the goal
_SMALLEST_SLICE = 200_000
_LARGEST_SLICE = 200_000_000  # Ctrl-C waits for the end of one
_WORK_A_CALL = 30_000  # what Python spends around it


def improved(table: nn.Array, offsets: nn.Array, goal: int, enough: int, work: int) -> nn.Array:
    """Aims at the height `goal`, and stops at `enough` or when the work is spent."""
    search = _Search(table, offsets, goal, enough, work)
    large = search.large.sum()
    methods = [search.skyline_of_large] * bool(0 < large < len(table)) + [search.skyline]
    while search.goes_on:
        search.descend(search.first_fit)
        for method in methods:
            if not search.attempt(method, search.goal):
                search.descend(method)
        search.slice = min(2 * search.slice, _LARGEST_SLICE)
    return search.offsets


class _Search:
    def __init__(
        self, table: nn.Array, offsets: nn.Array, goal: int, enough: int, work: int
    ) -> None:
        sizes, starts, ends = table.T
        self._table, self._enough, self._work, self._calls = table, enough, work, 0
        self._by_size = np.lexsort((starts - ends, -sizes)).astype(np.int64)
        self._order = self._by_size.copy()
        self._height = int((offsets + sizes).max())
        self.offsets, self.goal = offsets, goal
        self.large = sizes >= goal * _LARGE_SHARE
        self.slice = max(_SMALLEST_SLICE, 4 * len(table) ** 2)

    @property
    def goes_on(self) -> bool:
        # With less work than this, not even one pass over the buffers would end.
        affordable = self._work > len(self._table) ** 2 // 4
        return affordable and self._height > max(self._enough, self.goal)

    def descend(self, method: Callable[[int], nn.Array | None]) -> None:
        """A third of the way to the goal at a time, and the last 2% at once."""
        while self.attempt(method, self._next_limit()):
            pass

    def attempt(self, method: Callable[[int], nn.Array | None], limit: int) -> bool:
        if not self.goes_on or (offsets := method(limit)) is None:
            return False
        self.offsets, self._height = offsets, int((offsets + self._table[:, 0]).max())
        return True

    def first_fit(self, limit: int) -> nn.Array | None:
        """It goes on from the order that it reached the last time."""
        return self._first_fit(self._order, limit)

    def skyline(self, limit: int) -> nn.Array | None:
        return self._skyline(self._table, limit)

    def skyline_of_large(self, limit: int) -> nn.Array | None:
        """Small buffers multiply the skyline's choices, and mostly fit in the holes anyway."""
        if (offsets := self._skyline(self._table[self.large], limit)) is None:
            return None
        from_below = np.flatnonzero(self.large)[np.argsort(offsets, kind="stable")]
        return self._first_fit(np.concatenate([from_below, self._by_size[len(offsets) :]]), limit)

    def _next_limit(self) -> int:
        gap = self._height - self.goal
        return self.goal + (2 * gap // 3 if gap > self.goal // 50 else 0)

    def _first_fit(self, order: nn.Array, limit: int) -> nn.Array | None:
        found = kernels.pack_first_fit(self._table, order, limit, *self._allowance())
        self._work -= found.work_spent
        return found.offsets

    def _skyline(self, table: nn.Array, limit: int) -> nn.Array | None:
        found = kernels.pack_skyline(table, limit, *self._allowance())
        self._work -= found.work_spent
        if found.impossible:
            self.goal = max(self.goal, limit + 1)
        return found.offsets

    def _allowance(self) -> tuple[int, int]:
        """The work and the seed for one call."""
        self._work -= _WORK_A_CALL
        self._calls += 1
        return max(0, min(self.slice, self._work)), self._calls
