"""Rewrites that keep saved values and frozen weights as bfloat16. Layers still see float32.

What is rounded depends on the graph alone, and not on the batch size, the scratch or a budget.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.forward_steps import like, unary
from nntrainer_core.manager.indirect import BFLOAT16
from nntrainer_core.manager.lifetimes import find_lifetimes
from nntrainer_core.manager.schedule import Schedule, Step, numbered
from nntrainer_core.tensor import Tensor, TensorKind

_FEWEST_WEIGHT_VALUES = 4096
_FEWEST_SAMPLE_VALUES = 64


def narrow_weights(network: Network, trained: Collection[Tensor]) -> dict[Tensor, Tensor]:
    """For each large weight that is frozen in all its layers, the tensor that holds its 16 bits.

    To lack an optimizer is not to be frozen, so a model predicts the same when loaded without one.
    """
    frozen: dict[Tensor, bool] = {}
    for final in network.nodes.values():
        for key, request in final.contract.weights.items():
            weight, trains = request.tensor, final.layer.trainable
            if final.node.trains:
                trains = trains and key in final.trainable
            frozen[weight] = frozen.get(weight, weight not in trained) and not trains
    return {
        weight: replace(weight, dtype=BFLOAT16)
        for weight in filter(frozen.get, frozen)
        if weight.kind is TensorKind.WEIGHT and weight.size >= _FEWEST_WEIGHT_VALUES
    }


def widening_weights(schedule: Schedule, narrow: Mapping[Tensor, Tensor]) -> Schedule:
    """Each step gets its own float32 copies of the narrow weights that it reads."""
    steps: list[Step] = []
    for step in schedule.steps:
        read = (tensor for tensor in step.reads.values() if tensor in narrow)
        wide = {weight: like(weight, f"{weight.name}:wide", TensorKind.SCRATCH) for weight in read}
        steps += (replace(unary("widen", narrow[w], wide[w]), node=step.node) for w in wide)
        steps.append(_renamed(step, wide))
    return replace(schedule, steps=tuple(steps))


@dataclass(frozen=True, eq=False)
class _Wait:
    """A value that no step touches between `last_forward` and `first_backward`."""

    value: Tensor
    last_forward: int
    first_backward: int


def narrowing_activations(schedule: Schedule, network: Network) -> Schedule:
    """Narrow saved values after their last forward use, and widen them for the backward pass."""
    value_of: dict[Tensor, Tensor] = {}  # a view's is the tensor that it shows
    for step in schedule.steps:
        value_of |= {view: value_of.get(source, source) for view, source in step.views}
    before, after = defaultdict[int, list[Step]](list), defaultdict[int, list[Step]](list)
    wide: dict[Tensor, Tensor] = {}
    for wait in _lowering_the_peak(schedule, _waits(schedule.steps, network, value_of)):
        value = wait.value
        bits = replace(value, name=f"{value.name}:bfloat16", kind=TensorKind.SAVED, dtype=BFLOAT16)
        wide[value] = replace(value, name=f"{value.name}:wide")
        after[wait.last_forward].append(unary("narrow", value, bits))
        before[wait.first_backward].append(unary("widen", bits, wide[value]))
    wide |= {view: replace(view, whole=wide[of]) for view, of in value_of.items() if of in wide}

    steps: list[Step] = []
    check = _check_index(schedule.steps)
    for index, step in enumerate(schedule.steps):
        backward = index > check and not step.views
        steps += (*before[index], _renamed(step, wide) if backward else step, *after[index])
    return replace(schedule, steps=tuple(steps))


def rounding_late(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The same bits, from values that stay float32 until the backward pass wants them.

    A forward step can be run again only from unrounded inputs, so this is the form for a budget
    that recomputes much.
    """
    narrowed = {
        s.writes["result", 0]: s.reads["source", 0] for s in steps if s.operation == "narrow"
    }
    result = []
    for step in steps:
        if step.operation == "widen" and (value := narrowed.get(step.reads["source", 0])):
            rounded = step.writes["result", 0]
            result.append(replace(unary("round", value, rounded), in_place=((rounded, value),)))
        elif step.operation != "narrow":
            result.append(step)
    return tuple(result)


def _waits(
    steps: Sequence[Step], network: Network, value_of: Mapping[Tensor, Tensor]
) -> list[_Wait]:
    check, exact = _check_index(steps), _needed_exactly(steps, network, value_of)
    last_forward: dict[Tensor, int] = {}
    first_backward: dict[Tensor, int] = {}
    for index, step in enumerate(steps):
        for tensor in () if step.views else step.tensors:
            if index <= check:
                last_forward[value_of.get(tensor, tensor)] = index
            else:
                first_backward.setdefault(value_of.get(tensor, tensor), index)
    return [
        _Wait(value, index, first_backward[value])
        for value, index in last_forward.items()
        if value in first_backward and value not in exact
        if value.per_sample and value.dtype == np.float32
        if value.size // value.shape[0] >= _FEWEST_SAMPLE_VALUES
    ]


def _needed_exactly(
    steps: Sequence[Step], network: Network, value_of: Mapping[Tensor, Tensor]
) -> set[Tensor]:
    """Data, labels, fixed inputs and statistics, in either layout."""
    exact = list(steps[0].writes.values())
    for step in steps:
        if step.operation != "forward":
            continue
        inputs = numbered(step.reads, "input")
        exact += (inputs[i] for i in network.nodes[step.node].contract.declarations.fixed_inputs)
        # A saved tensor that is smaller than the layer's values sums them up, as a mean or the
        # logarithm of a softmax's divisor does, and an error in it would shift them all alike.
        least = min(tensor.size for tensor in (*inputs, *numbered(step.writes, "output")))
        exact += (tensor for tensor in numbered(step.writes, "tensor") if tensor.size < least)
    found = {value_of.get(tensor, tensor) for tensor in exact}
    for step in (step for step in steps if step.operation == "transpose"):
        if not found.isdisjoint(both := [value_of.get(t, t) for t in step.tensors]):
            found.update(both)
    return found


def _lowering_the_peak(schedule: Schedule, waits: Sequence[_Wait]) -> list[_Wait]:
    """Take the longest wait across the fullest moment, for as long as there is one.

    Bytes are those of one sample, without scratch. Moment 2i is step i, and 2i + 1 lies between
    it and the next, where a conversion holds a value in both forms.
    """
    lifetimes = find_lifetimes(schedule, aliasing=True)
    live = np.zeros(2 * len(schedule.steps), np.int64)
    for at, tensor in {at: tensor for tensor, at in lifetimes.buffer_of.items()}.items():
        if tensor.per_sample and tensor.kind is not TensorKind.SCRATCH:
            buffer = lifetimes.buffers[at]
            live[2 * buffer.start : 2 * buffer.end - 1] += _sample_bytes(tensor)

    waiting = sorted(waits, key=lambda wait: wait.last_forward - wait.first_backward)
    taken: list[_Wait] = []
    useful = 0
    while True:
        fullest, peak_bytes = int(live.argmax()), live.max()
        for wait in waiting:
            start, end = 2 * wait.last_forward + 1, 2 * wait.first_backward - 1
            half_bytes = _sample_bytes(wait.value) // 2
            if start < fullest < end and max(live[start], live[end]) + half_bytes < peak_bytes:
                break
        else:
            return taken[:useful]
        live[start + 1 : end] -= half_bytes
        live[[start, end]] += half_bytes
        waiting.remove(wait)
        taken.append(wait)
        if live.max() < peak_bytes:
            useful = len(taken)


def _sample_bytes(tensor: Tensor) -> int:
    return tensor.size // tensor.shape[0] * tensor.dtype.itemsize


def _check_index(steps: Sequence[Step]) -> int:
    return next(index for index, step in enumerate(steps) if step.operation == "check")


def _renamed(step: Step, new: Mapping[Tensor, Tensor]) -> Step:
    if new.keys().isdisjoint(step.reads.values()):
        return step
    return step.renamed(lambda tensor: new.get(tensor, tensor))
