"""Rewrites that update a weight a part at a time, for optimizers that are elementwise."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.row_updates import runs_in_chunks
from nntrainer_core.manager.schedule import Step, numbered
from nntrainer_core.manager.update_steps import Update
from nntrainer_core.tensor import Tensor

# The roles in which an elementwise step has a value for each of the weight's.
_LIKE_THE_WEIGHT = ("weight", "grad", "state", "tensor", "sum")
# It keeps the plan of an absurdly large weight quick.
_MOST_PARTS = 512
_CHUNK_FLOATS = 2**18


def gradients_in_parts(
    steps: Sequence[Step], network: Network, updates: Mapping[Tensor, Update], *, always: bool
) -> list[Step]:
    """Update each part of a gradient while it is in the cache, so that it never exists whole.

    That takes a layer that declares `gradient_parts`, and a gradient that goes straight to its
    update. `always` cuts it in three, whatever the layer likes best.
    """
    readers: dict[Tensor, list[int]] = defaultdict(list)
    for index, step in enumerate(steps):
        for tensor in step.reads.values():
            readers[tensor].append(index)

    instead: dict[int, list[Step]] = {}
    for index, step in enumerate(steps):
        # The later parts would see a weight whose earlier rows have been updated.
        if step.operation != "gradient" or numbered(step.reads, "weight"):
            continue
        writes = dict(step.writes)
        for name, best in network.nodes[step.node].contract.declarations.gradient_parts.items():
            grad = writes.get(("grad", name))
            if grad is None or not readers[grad]:
                continue
            length, following = grad.stored_shape[0], [steps[i] for i in readers[grad]]
            rows = max(length // 3 + 1 if always else best, length // _MOST_PARTS)
            if rows < length and all(_is_elementwise(each, updates) for each in following):
                del writes["grad", name]
                instead[index] = [replace(step, writes=writes)] if numbered(writes, "grad") else []
                instead |= {i: [] for i in readers[grad]}
                instead[readers[grad][-1]] = list(_in_turns(step, name, following, rows))
    return [new for index, step in enumerate(steps) for new in instead.get(index, [step])]


def updates_in_chunks(
    steps: Sequence[Step], updates: Mapping[Tensor, Update], *, always: bool
) -> list[Step]:
    """Cut up large updates, so that their state and scratch are needed only a chunk at a time."""
    result = []
    for step in steps:
        weight = step.reads["weight", 0] if step.operation == "update" else None
        if not weight or not _is_elementwise(step, updates):
            result.append(step)
            continue
        size = weight.size // 2 + 1 if always else max(_CHUNK_FLOATS, weight.size // _MOST_PARTS)
        if size >= weight.size:
            result.append(step)
            continue
        for start in range(0, weight.size, size):
            result.append(_on_values(step, start, min(size, weight.size - start), {}))
    return result


def _is_elementwise(step: Step, updates: Mapping[Tensor, Update]) -> bool:
    if step.operation not in ("decay", "update", "accumulate") or ("grad_rows", 0) in step.reads:
        return False
    if step.operation == "accumulate":
        return True
    return runs_in_chunks(updates[step.reads["weight", 0].original].requests)


def _in_turns(gradient: Step, name: str, following: Sequence[Step], rows: int) -> Iterator[Step]:
    """For each part, the gradient and then the steps that read it."""
    grad = gradient.writes["grad", name]
    length, *row_shape = grad.stored_shape
    width = grad.size // length
    # All the parts take turns in the same bytes, which so stay in the cache.
    room = replace(grad, name=f"{grad.name}_part", shape=(rows, *row_shape), order=None)
    others = gradient.writes.items()
    scratch = {role: replace(t) for role, t in others if role[0] not in ("grad", "grad_rows")}
    for start in range(0, length, rows):
        part = range(start, min(start + rows, length))
        values = room.window(0, (len(part), *row_shape))
        yield replace(gradient, writes={("grad", name): values} | scratch, part=part)
        for step in following:
            yield _on_values(step, start * width, values.size, {grad: values})


def _on_values(step: Step, start: int, count: int, given: Mapping[Tensor, Tensor]) -> Step:
    """An elementwise step on `count` of its values. `given` has some tensors' parts already."""
    parts = dict(given)
    for (kind, _), tensor in {**step.reads, **step.writes}.items():
        if kind == "tensor":
            parts[tensor] = replace(tensor, shape=(count,), order=None)
        elif kind in _LIKE_THE_WEIGHT and tensor not in parts:
            parts[tensor] = tensor.window(start, (count,))
    return step.renamed(lambda tensor: parts.get(tensor, tensor))
