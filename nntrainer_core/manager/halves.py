"""A finished schedule in two halves: what depends on a sample alone, and the rest.

Both halves keep the schedule's own steps and places in the arena, so they need no plan of their
own, and whatever a budget has done to the schedule stays as it is.
"""

import random
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array, Clock
from nntrainer_core.manager.arena import Arena
from nntrainer_core.manager.executor import Program
from nntrainer_core.manager.finalize import FinalNode
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.replay import Task
from nntrainer_core.manager.route import Route
from nntrainer_core.manager.schedule import TRANSFERS, Mode, Step, numbered
from nntrainer_core.tensor import Tensor

# Given a feature, some of a batch's samples of it as rows of bytes, and the first one's number.
Move: TypeAlias = Callable[[Tensor, Array, int], None]

_FLOPS_PER_BYTE = 4  # about as much arithmetic takes as long as moving one byte
_REPEATS = 16  # a layer that tosses a coin of its own passes once in 65,536 times


@dataclass(frozen=True)
class Halves:
    """`front` and `back` are step numbers. `features` pass from one to the other, labels too."""

    mode: Mode
    front: frozenset[int]
    back: frozenset[int]
    features: tuple[Tensor, ...]
    nodes: tuple[FinalNode, ...]  # of the front
    saved_share: float  # of a step's work, if the features are at hand

    @property
    def weights(self) -> set[str]:
        return {w.tensor.name for final in self.nodes for w in final.contract.weights.values()}


def sample_bytes(tensor: Tensor) -> int:
    return tensor.size // tensor.shape[0] * tensor.dtype.itemsize


def find_halves(plan: Plan, mode: Mode, unsteady: Collection[str]) -> Halves | None:
    """None if no frozen layer is in front. Nodes that are `unsteady` stay out of it."""
    route, changing = plan.routes[mode], _changing(plan)
    nodes = route.network.nodes
    shown: dict[Tensor, Tensor] = {}

    def value(tensor: Tensor) -> Tensor:
        return shown.get(tensor.original, tensor.original)

    def is_steady(final: FinalNode) -> bool:
        return (
            final.contract.declarations.independent_samples
            and not final.layer.takes_labels
            and final.node.name not in unsteady
            and changing.isdisjoint(w.tensor.name for w in final.contract.weights.values())
        )

    steps = route.schedule.steps
    front, back, serving = [0], list[int](), list[int]()
    constant = dict.fromkeys(map(value, steps[0].writes.values()))
    for index, step in enumerate(steps[1:], 1):
        sources = [t for (kind, _), t in step.reads.items() if kind in ("input", "source")]
        if index in route.lifetimes.skipped:
            shown |= {view.original: value(source) for view, source in step.views}
        elif step.operation in TRANSFERS or (
            step.operation == "widen" and not sources[0].per_sample
        ):
            serving.append(index)
        elif all(value(source) in constant for source in sources) and (
            step.operation == "transpose"
            or (step.operation == "forward" and is_steady(nodes[step.node]))
        ):
            front.append(index)
            constant |= dict.fromkeys(map(value, step.writes.values()))
        else:
            back.append(index)

    names = dict.fromkeys(steps[i].node for i in front if steps[i].operation == "forward")
    finals = tuple(nodes[name] for name in names)
    if not any(final.contract.weights or not final.layer.trainable for final in finals):
        return None
    read = {value(tensor) for index in back for tensor in steps[index].reads.values()}
    features = tuple(tensor for tensor in constant if tensor in read)
    copying = 2 * plan.batch_size * sum(map(sample_bytes, features))
    front_work, back_work = _work(route, front), _work(route, back)

    def served(half: list[int]) -> frozenset[int]:
        """With the steps that bring in, or widen, what it touches."""
        touched = {value(tensor) for index in half for tensor in steps[index].tensors}
        for index in serving:
            if not touched.isdisjoint(map(value, steps[index].writes.values())):
                touched.update(map(value, steps[index].reads.values()))
        own = (i for i in serving if touched.issuperset(map(value, steps[i].tensors)))
        return frozenset([*half, *own])

    share = (front_work - copying) / (front_work + back_work)
    return Halves(mode, served(front), served(back), features, finals, share)


def _changing(plan: Plan) -> set[str]:
    """The weights and statistics that training writes."""
    steps = plan.routes["train"].plain_steps
    states = (step.writes["result", 0] for step in steps if step.operation == "commit")
    return {tensor.name for tensor in (*plan.optimizers, *states)}


def _work(route: Route, indexes: Collection[int]) -> float:
    return sum(
        route.network.flops(step) / _FLOPS_PER_BYTE
        + sum(t.size_bytes for t in step.tensors if t is not step.writes.get(("scratch", 0)))
        for step in map(route.schedule.steps.__getitem__, indexes)
    )


@dataclass
class _WatchedClock(Clock):
    drawn: set[str] = field(default_factory=set)

    def random_key(self, name: str, stream: int) -> int:
        self.drawn.add(name)
        return super().random_key(name, stream)


class _Half(Program):
    """Wherever the front writes a feature, `move` is called on it."""

    def __init__(
        self,
        arena: Arena,
        halves: Halves,
        own: Collection[int],
        samples: int,
        clock: Clock,
        first_iterations: Mapping[str, int],
        move: Move,
    ) -> None:
        self._halves, self._own, self._move = halves, own, move
        super().__init__(arena, halves.mode, samples, clock, first_iterations)

    def _tasks_of(self, index: int, step: Step) -> Iterator[Task]:
        if index in self._own:
            yield from super()._tasks_of(index, step)
        if index not in self._halves.front or step.operation in TRANSFERS:
            return
        arena = self._binding.arena
        for tensor in step.writes.values():
            if tensor.original in self._halves.features:
                array = arena.stored(tensor, self._halves.mode, self.samples)
                rows = array.reshape(len(array), -1).view(np.uint8)
                call = partial(self._move, tensor.original, rows, tensor.first_sample)
                yield Task(index, step, call, None, arena.bytes, replayable=False)


class Back(_Half):
    """Runs like the whole program, but is handed the features by `load`."""

    def __init__(
        self,
        arena: Arena,
        halves: Halves,
        samples: int,
        clock: Clock,
        first_iterations: Mapping[str, int],
        load: Move,
    ) -> None:
        super().__init__(arena, halves, halves.back, samples, clock, first_iterations, load)


class Front(_Half):
    """Computes the features, and hands them to `store`. It changes nothing in the model."""

    def __init__(self, arena: Arena, halves: Halves, samples: int, store: Move) -> None:
        clock = _WatchedClock()
        self.drawn = clock.drawn  # the nodes that have asked for random numbers
        super().__init__(arena, halves, halves.front, samples, clock, {}, store)
        self._first_change = len(self._route.schedule.steps)

    def unsteady_nodes(self) -> set[str]:
        """Those that draw random numbers, or fail, on zeros and ones, which indices can be."""
        for array in self.inputs:
            kernels.random_uniform(array, 0.0, 2.0, 0, 0)
            np.floor(array, out=array)
        for task in self._tasks:
            try:
                with np.errstate(all="ignore"):
                    if task.plugin is None or task.replayable:
                        task.run()
                    elif not self._repeats(task):
                        self.drawn.add(task.step.node)
            except Exception:
                self._binding.arena.settle()
                return self.drawn | {task.step.node}
        return self.drawn

    def _repeats(self, task: Task) -> bool:
        """Python code may have a generator of its own, which only its results give away."""
        arrays = self._binding.arrays(task.step)
        inputs = self._arrays(task.step.reads, "input")
        saved, results = [array.copy() for array in inputs], set[tuple[bytes, ...]]()
        before = _global_generators()
        for _ in range(_REPEATS if self._route.network.nodes[task.step.node].training else 2):
            for array, values in zip(inputs, saved, strict=True):
                array[...] = values
            task.run()
            results.add(tuple(output.tobytes() for output in numbered(arrays, "output")))
            if len(results) > 1:
                return False
        return before == _global_generators()


def _global_generators() -> object:
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest
