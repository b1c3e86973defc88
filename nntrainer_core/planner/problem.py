"""What a planner is given, and how its answer is measured."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import ClassVar, NamedTuple

from nntrainer_core.context import Plugin
from nntrainer_core.errors import PluginError


class Buffer(NamedTuple):
    """Bytes that are live over the half-open interval of steps [start, end)."""

    name: str
    size_bytes: int
    start: int
    end: int


class Planner(Plugin):
    """Places buffers so that no two that are live together overlap. The core checks the result."""

    plugin_kind: ClassVar[str] = "planner"
    plugin_group: ClassVar[str] = "nntrainer.planners"

    # False turns off views and in-place reuse, so that each tensor is a buffer of its own.
    allows_aliasing: ClassVar[bool] = True
    # For tests, and provisional: rewrites of the schedule to make wherever they can be made, needed
    # or not. They are "lean", "parts", "recompute", "micro_batch" and "swap".
    exercises: ClassVar[Collection[str]] = ()

    def place(self, buffers: Sequence[Buffer]) -> Sequence[int]:
        """An offset in bytes for each buffer, a multiple of 64, as every size is."""
        raise PluginError("is missing")

    def place_within(self, buffers: Sequence[Buffer], limit_bytes: int) -> Sequence[int]:
        """As `place`, under a memory budget: any height up to the limit is as good as the best.

        A layout above the limit is no error. The core then asks again with fewer live bytes.
        """
        return self.place(buffers)


def lower_bound_bytes(buffers: Sequence[Buffer]) -> int:
    """The most bytes that are live at one step. No layout can be smaller."""
    change = Counter[int]()
    for buffer in buffers:
        change[buffer.start] += buffer.size_bytes
        change[buffer.end] -= buffer.size_bytes
    return max(accumulate(change[step] for step in sorted(change)), default=0)


def height_bytes(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    """The size of the arena that a layout needs."""
    ends = (offset + buffer.size_bytes for buffer, offset in zip(buffers, offsets, strict=True))
    return max(ends, default=0)
