"""Which tensors share bytes, and when those bytes are live. Only the schedule decides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.manager.schedule import Schedule
from nntrainer_core.planner import Buffer
from nntrainer_core.tensor import Tensor


@dataclass(frozen=True)
class Lifetimes:
    """The buffers of a schedule's transient tensors, windows aside. `skipped` steps made views."""

    buffers: tuple[Buffer, ...]
    buffer_of: dict[Tensor, int]
    skipped: frozenset[int]


def find_lifetimes(schedule: Schedule, *, aliasing: bool) -> Lifetimes:
    # A value is a tensor together with its views. It lives from its write to its last use.
    value_of: dict[Tensor, Tensor] = {}
    last_use: dict[Tensor, int] = {}
    skipped = set()
    for index, step in enumerate(schedule.steps):
        if aliasing and step.views:
            skipped.add(index)
            value_of |= {view: value_of[source.base] for view, source in step.views}
            continue
        for tensor in step.tensors:
            if not tensor.kind.persistent:
                base = tensor.base
                last_use[value_of.setdefault(base, base)] = index

    buffers: list[Buffer] = []
    buffer_of: dict[Tensor, int] = {}
    for index, step in enumerate(schedule.steps):
        if index in skipped:
            continue
        offers = step.in_place if aliasing else ()
        read = [value_of.get(tensor.base) for tensor in step.reads.values()] if offers else []
        for result, source in offers:
            old = value_of[source.base]
            # A value that the step reads in two roles is refused: the layer has promised only
            # that this result may overwrite that one source.
            dying = last_use[old] == index and read.count(old) == 1
            if dying and result not in buffer_of and same_bytes(result, source):
                read.remove(old)
                buffer_of[result] = at = buffer_of[old]
                buffers[at] = buffers[at]._replace(end=last_use[result] + 1)
        for written in step.writes.values():
            if (tensor := written.base) not in buffer_of and not tensor.kind.persistent:
                buffer_of[tensor] = len(buffers)
                buffers.append(Buffer(tensor.name, tensor.size_bytes, index, last_use[tensor] + 1))

    buffer_of = {tensor: buffer_of[value] for tensor, value in value_of.items()}
    return Lifetimes(tuple(buffers), buffer_of, frozenset(skipped))


def live_bytes(buffers: Sequence[Buffer], steps: int) -> Array:
    """For each step."""
    sizes, starts, ends = np.array([each[1:] for each in buffers], np.int64).reshape(-1, 3).T
    change = np.zeros(steps + 1, np.int64)
    np.add.at(change, starts, sizes)
    np.subtract.at(change, ends, sizes)
    return change[:-1].cumsum()


def same_bytes(result: Tensor, source: Tensor) -> bool:
    """Whether the result would fill just the bytes that the source's owner has."""
    alike = (result.dtype, result.per_sample) == (source.dtype, source.per_sample)
    return alike and not result.whole and result.size == source.size == source.base.size
