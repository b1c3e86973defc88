"""The check on every layout. It shares no code with any planner."""

import bisect
from collections.abc import Sequence
from numbers import Integral

from nntrainer_core.errors import Error
from nntrainer_core.planner.problem import Buffer
from nntrainer_core.tensor import ALIGNMENT_BYTES


def validate_layout(buffers: Sequence[Buffer], offsets: Sequence[int]) -> None:
    """Raise an `Error` that names the buffers at fault, unless the layout is safe to run."""
    if len(offsets) != len(buffers):
        raise Error(f"the layout has {len(offsets)} offsets for {len(buffers)} buffers")
    events: list[tuple[int, bool, int]] = []
    for i, (buffer, offset) in enumerate(zip(buffers, offsets, strict=True)):
        if not isinstance(offset, (int, Integral)) or offset < 0 or offset % ALIGNMENT_BYTES:
            raise Error(
                f"the layout puts '{buffer.name}' at {offset!r}, but an offset must be a "
                f"multiple of {ALIGNMENT_BYTES}, from 0"
            )
        if buffer.size_bytes and buffer.start < buffer.end:
            events += [(buffer.start, True, i), (buffer.end, False, i)]

    live: list[tuple[int, int]] = []  # (offset, index), disjoint and sorted
    for step, arriving, i in sorted(events):
        at = bisect.bisect_left(live, (offsets[i], i))
        if not arriving:
            del live[at]
            continue
        for offset, j in live[max(at - 1, 0) : at + 1]:
            if offset - buffers[i].size_bytes < offsets[i] < offset + buffers[j].size_bytes:
                raise Error(
                    f"the layout overlaps '{buffers[i].name}' ({buffers[i].size_bytes} bytes at "
                    f"{offsets[i]}) and '{buffers[j].name}' ({buffers[j].size_bytes} bytes at "
                    f"{offset}), which are both live at step {step}"
                )
        live.insert(at, (offsets[i], i))
