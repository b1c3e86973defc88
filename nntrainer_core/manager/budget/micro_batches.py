"""Run stretches of a schedule on a few samples at a time, and sum their gradients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.lifetimes import find_lifetimes
from nntrainer_core.manager.schedule import PHASES, Role, Schedule, Step, numbered
from nntrainer_core.planner import lower_bound_bytes
from nntrainer_core.tensor import Tensor, TensorKind

_SAMPLE_BY_SAMPLE = ("transpose", "sum", "zero", "average", "narrow", "widen", "round")


@dataclass
class Stretch:
    """Steps whose samples are independent, and the steps among them that can wait for the end."""

    steps: list[Step] = field(default_factory=list)  # both sorts, in their order
    split: list[Step] = field(default_factory=list)
    waiting: list[Step] = field(default_factory=list)
    read_by_waiting: set[Tensor] = field(default_factory=set)
    written_by_waiting: set[Tensor] = field(default_factory=set)

    def can_pass_the_waiting(self, step: Step) -> bool:
        return self.written_by_waiting.isdisjoint(
            t.base for t in step.tensors
        ) and self.read_by_waiting.isdisjoint(t.base for t in step.writes.values())

    def add(self, step: Step, *, waits: bool) -> None:
        self.steps.append(step)
        (self.waiting if waits else self.split).append(step)
        if waits:
            self.read_by_waiting.update(t.base for t in step.reads.values())
            self.written_by_waiting.update(t.base for t in step.writes.values())


def find_stretches(steps: Sequence[Step], network: Network, *, front: int | None) -> list[Stretch]:
    """All the steps, in order. With `front`, only frozen layers among so many first steps split."""
    # A value that a layer saves for the batch as a whole belongs to no micro-batch.
    bound = {
        step.node
        for step in steps
        if step.operation in PHASES[1:]
        for (kind, _), tensor in step.reads.items()
        if kind == "tensor" and not tensor.per_sample
    }

    def splits(step: Step) -> bool:
        if step.operation not in PHASES:
            return step.operation in _SAMPLE_BY_SAMPLE and all(t.per_sample for t in step.tensors)
        final = network.nodes[step.node]
        return (
            final.contract.declarations.independent_samples
            and step.node not in bound
            and not numbered(step.writes, "state")
            and (front is None or not final.has_backward)
        )

    # A weight is widened wherever the step that reads it runs, so in each of its micro-batches.
    split = [i < (front or len(steps)) and splits(step) for i, step in enumerate(steps)]
    for index in reversed(range(len(steps))):
        if steps[index].operation == "widen" and not steps[index].tensors[0].per_sample:
            split[index] = split[index + 1]

    stretches = [Stretch()]
    for step, is_split in zip(steps, split, strict=True):
        last = stretches[-1]
        if is_split:
            if not (last.split and last.can_pass_the_waiting(step)):
                stretches.append(Stretch())
            stretches[-1].add(step, waits=False)
        elif last.split and step.operation not in (*PHASES, "fetch"):
            last.add(step, waits=True)
        else:
            stretches.append(Stretch([step]))
    return stretches


def in_micro_batches(
    stretches: Sequence[Stretch], batch_size: int, samples: int, *, always: bool
) -> list[Step] | None:
    """Split each stretch that then needs less memory, or with `always` each one. None if none."""
    last_reader = {
        tensor.base: index
        for index, stretch in enumerate(stretches)
        for step in stretch.steps
        for tensor in step.reads.values()
    }
    batches = [range(at, min(at + samples, batch_size)) for at in range(0, batch_size, samples)]
    result, changed = [], False
    for index, stretch in enumerate(stretches):
        made = dict.fromkeys(t.base for step in stretch.steps for t in step.writes.values())
        outliving = [tensor for tensor in made if last_reader.get(tensor, index) > index]
        needed = {*outliving, *stretch.read_by_waiting}
        # The first two micro-batches show the peak of them all.
        if stretch.split and (
            always
            or _peak_bytes([*_split(stretch, batches[:2], needed), *stretch.waiting], outliving)
            < _peak_bytes(stretch.steps, outliving)
        ):
            result += [*_split(stretch, batches, needed), *stretch.waiting]
            changed = True
        else:
            result += stretch.steps
    return result if changed else None


def _peak_bytes(steps: Sequence[Step], outliving: Sequence[Tensor]) -> int:
    def listed(tensors: Sequence[Tensor]) -> dict[Role, Tensor]:
        return {("value", i): tensor for i, tensor in enumerate(tensors)}

    made = {t.base for step in steps for t in step.writes.values()}
    given = [*dict.fromkeys(t.base for s in steps for t in s.reads.values() if t.base not in made)]
    alone = Step("feed", "", writes=listed(given)), *steps, Step("fetch", "", listed(outliving))
    return lower_bound_bytes(find_lifetimes(Schedule("train", alone), aliasing=True).buffers)


def _split(stretch: Stretch, batches: Sequence[range], needed: set[Tensor]) -> Iterator[Step]:
    """`needed` are the results that are read outside the stretch, which so must be whole."""
    inner = {t.base for step in stretch.split for t in step.writes.values()} - needed
    for batch in batches:
        parts: dict[Tensor, Tensor] = {}
        for step in stretch.split:
            for tensor in step.tensors:
                if tensor not in parts:
                    parts[tensor] = _part(tensor, batch, parts, inner)
            yield step.renamed(parts.__getitem__, batch=batch)
            for total in step.writes.values() if batch.start else ():
                if total.kind is TensorKind.GRADIENT and not total.per_sample:
                    reads: dict[Role, Tensor] = {("source", 0): total, ("source", 1): parts[total]}
                    yield Step("sum", step.node, reads, {("result", 0): total}, batch=batch)


def _part(
    tensor: Tensor, batch: range, parts: Mapping[Tensor, Tensor], inner: set[Tensor]
) -> Tensor:
    """What stands for a tensor in one micro-batch."""
    if not tensor.per_sample:
        own = tensor in inner or (tensor.kind is TensorKind.GRADIENT and batch.start)
        return replace(tensor, origin=tensor) if own else tensor
    shape = (len(batch), *tensor.shape[1:])
    if tensor.base not in inner:
        return tensor.window(batch.start * (tensor.size // tensor.shape[0]), shape, batch.start)
    whole = parts[tensor.whole] if tensor.whole else None
    return replace(tensor, shape=shape, first_sample=batch.start, whole=whole, origin=tensor)
