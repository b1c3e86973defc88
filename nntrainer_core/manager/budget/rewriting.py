"""From the evictor's walk back to steps, with the transfers spread out to run beside the work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrainer_core.manager.budget.costs import Costs
from nntrainer_core.manager.budget.eviction import Run, Walk
from nntrainer_core.manager.lifetimes import find_lifetimes, live_bytes
from nntrainer_core.manager.schedule import Role, Schedule, Step
from nntrainer_core.tensor import Tensor, TensorKind

# A transfer is given this many times its expected time, since real storage is slower than a cache,
# but no more than so many steps, since each byte that it holds is a byte more to pack.
_HEAD_START = 4
_MOST_STEPS_AHEAD = 24


def steps_of(walk: Walk, homes: Mapping[Tensor, int], free_offset: int) -> list[Step]:
    """`homes` has the swapped persistent tensors' places in the file, and the rest follow."""
    values = walk.values
    copies: dict[int, Tensor] = {}  # of the values that have been away
    places: dict[int, int] = {}
    steps: list[Step] = []

    def new_copy(value: int) -> Tensor:
        old = values.tensors[value]
        kind = TensorKind.SWAPPED if old.kind.persistent else old.kind
        return replace(old, kind=kind, whole=None, offset=0, origin=old)

    def moved(step: Step, into: Mapping[int, Tensor], again: bool) -> Step:
        def new(tensor: Tensor) -> Tensor:
            if (value := values.number_of.get(tensor, -1)) not in into:
                return tensor
            old, copy = values.tensors[value], into[value]
            if tensor is old:
                return copy
            return replace(tensor, kind=copy.kind, whole=copy, offset=tensor.offset - old.offset)

        return step.renamed(new, again=again) if into or again else step

    for event in walk.events:
        if isinstance(event, Run):
            action = event.action
            into = {value: copies[value] for value in action.needs if value in copies}
            if event.again is not None:
                into |= {value: new_copy(value) for value in action.makes}
                copies |= {value: into[value] for value in event.again}
            steps += (moved(step, into, event.again is not None) for step in action.steps)
            continue
        value, old = event.value, values.tensors[event.value]
        if old.kind.persistent:
            places[value] = homes[old.base] + old.offset * old.dtype.itemsize
        elif value not in places:
            places[value], free_offset = free_offset, free_offset + old.size_bytes
        if event.direction == "read":
            copies[value] = new_copy(value)
        held: dict[Role, Tensor] = {("value", 0): copies.get(value, old)}
        place = (places[value],)
        if event.direction == "read":
            steps.append(Step("read", old.node, writes=held, constants=place))
            steps.append(Step("await", old.node, held, held, constants=place))
        else:
            steps.append(Step("write", old.node, held, constants=place))
            steps.append(Step("await", old.node, held, constants=place))
    return steps


def overlapped(steps: Sequence[Step], limit_bytes: int, costs: Costs) -> list[Step]:
    """Start each transfer early, or await it late, as far as the limit leaves room for it."""
    if not any(step.operation == "await" for step in steps):
        return list(steps)
    live = live_bytes(
        find_lifetimes(Schedule("train", tuple(steps)), aliasing=True).buffers, len(steps)
    )
    seconds = [costs.seconds(step) for step in steps]
    is_work = [step.operation not in ("read", "write", "await") for step in steps]
    clock = np.cumsum([0, *(each * works for each, works in zip(seconds, is_work, strict=True))])
    work_done = np.cumsum([0, *is_work])
    positions: list[float] = list(range(len(steps)))
    last_write: dict[Tensor, int] = {}
    last_transfer: dict[float, int] = {}

    def is_enough(start: int, end: int, transfer: int) -> bool:
        hidden = clock[end] - clock[start] >= _HEAD_START * seconds[transfer]
        return bool(hidden or work_done[end] - work_done[start] >= _MOST_STEPS_AHEAD)

    def take(index: int, tensor: Tensor) -> bool:
        if fits := live[index] + tensor.size_bytes <= limit_bytes:
            live[index] += tensor.size_bytes
        return bool(fits)

    writes = []
    for index, step in enumerate(steps):
        if step.operation == "read":
            # The file's thread works in order, so a read need only start after its write does.
            start, earliest = index, last_transfer.get(step.constants[0], 0) + 1
            while start > earliest and not is_enough(start, index, index):
                if not take(start - 1, step.tensors[0]):
                    break
                start -= 1
            positions[index] = start - 0.25
        elif step.operation == "write":
            writes.append((index, start := last_write[step.tensors[0]] + 1))
            positions[index] = start - 0.5
        if step.operation in ("read", "write"):
            last_transfer[step.constants[0]] = index + 1
        last_write |= {tensor.base: index for tensor in step.writes.values()}
    for index, start in writes:
        end, last = index + 2, len(steps) - (steps[-1].operation == "fetch")
        while (
            end < last and not is_enough(start, end, index) and take(end, steps[index].tensors[0])
        ):
            end += 1
        positions[index + 1] = end - 0.75
    return [steps[index] for index in sorted(range(len(steps)), key=positions.__getitem__)]
