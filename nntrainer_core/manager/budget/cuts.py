"""The ways to cut one mode's batch, and the steps that each leaves for the evictor."""

from collections.abc import Iterator
from typing import NamedTuple

from nntrainer_core.manager.budget.costs import Costs
from nntrainer_core.manager.budget.micro_batches import find_stretches, in_micro_batches
from nntrainer_core.manager.budget.values import prepared
from nntrainer_core.manager.lifetimes import find_lifetimes, live_bytes
from nntrainer_core.manager.parts import gradients_in_parts, updates_in_chunks
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.schedule import Mode, Schedule, Step
from nntrainer_core.planner import Planner
from nntrainer_core.tensor import TensorKind

_MOST_STEPS = 12_000  # that micro-batches may make of a schedule


class Cut(NamedTuple):
    samples: int
    front: int | None = None  # cut only frozen layers, and only among so many first steps


class CutSteps(NamedTuple):
    cut: Cut | None
    steps: list[Step]
    seconds: list[float]


class Cuts:
    """It keeps none of its results, since a process does not get back all that it has held."""

    def __init__(self, plan: Plan, unlimited: Plan, mode: Mode, planner: Planner) -> None:
        self._plan, self._mode, self._wanted = plan, mode, planner.exercises
        self._settings, route = plan.description.settings, plan.routes[mode]
        self._network, self._swap = route.network, self._settings.swap_dir is not None
        self.uncut = prepared(route.plain_steps, aliasing=planner.allows_aliasing)
        self.costs = Costs(route.network, plan.threads, unlimited.routes[mode].network)

    def made(self, cut: Cut | None) -> CutSteps | None:
        """None if the cut changes nothing."""
        steps, updates, wanted = self.uncut, self._plan.optimizers, self._wanted
        if cut:
            stretches = find_stretches(steps, self._network, front=cut.front)
            always, batch_size = "micro_batch" in wanted, self._plan.batch_size
            steps = in_micro_batches(stretches, batch_size, cut.samples, always=always) or []
        steps = gradients_in_parts(steps, self._network, updates, always="parts" in wanted)
        if self._swap:
            steps = updates_in_chunks(steps, updates, always="swap" in wanted)
        return CutSteps(cut, steps, list(map(self.costs.seconds, steps))) if steps else None

    def ladder(self, front: int) -> Iterator[list[Cut]]:
        """Halves, quarters and so on, as far as the schedule stays short."""
        samples, nodes = self._plan.batch_size, self._network.nodes.values()
        frozen = sum(not final.has_backward and not final.node.is_loss for final in nodes) > 2
        while self._settings.micro_batch and samples > 1:
            samples = -(-samples // 2)
            if self.most_steps(Cut(samples)) > _MOST_STEPS:
                break
            yield [*[Cut(samples, front)] * frozen, Cut(samples)]

    def extremes(self) -> Iterator[Cut | None]:
        """No cut, a coarse one, and the finest."""
        yield None
        ladder = list(self.ladder(len(self.uncut)))
        for cuts in (*ladder[1:-1][:1], *ladder[-1:]):
            yield from (cut for cut in cuts if self._mode == "train" or not cut.front)

    def most_steps(self, cut: Cut) -> float:
        return len(self.uncut) * self._plan.batch_size / cut.samples

    def floor_bytes(self, cut: Cut) -> float:
        """Roughly the least room that a cut needs, found without making it.

        That is its largest step's, and with no swap file all the gradients that it sums.
        """
        most_bytes = 0.0
        for stretch in find_stretches(self.uncut, self._network, front=cut.front):
            written = {t for step in stretch.split for t in step.writes.values()}
            sums = (t for t in written if t.kind is TensorKind.GRADIENT and not self._swap)
            held_bytes, share = sum(t.size_bytes for t in sums), cut.samples / self._plan.batch_size
            for step in stretch.split:
                most_bytes = max(most_bytes, held_bytes, self._least_bytes(step, share))
        return most_bytes

    def nodes_over(self, size_bytes: float) -> set[str]:
        """Those with a step that takes more than this by itself, however the batch is cut."""
        stretches = find_stretches(self.uncut, self._network, front=None)
        cuttable = {id(s) for each in stretches for s in each.split if self._settings.micro_batch}
        return {
            step.node
            for step in self.uncut
            if self._least_bytes(step, 0 if id(step) in cuttable else 1) > size_bytes
        }

    def crowded_steps(self, room_bytes: int) -> int:
        """How many first steps hold all those of frozen layers that overfill the room."""
        steps, nodes = self.uncut, self._network.nodes
        buffers = find_lifetimes(Schedule(self._mode, tuple(steps)), aliasing=True).buffers
        live = zip(steps, live_bytes(buffers, len(steps)).tolist(), strict=True)
        ends = (
            index + 1
            for index, (step, size_bytes) in enumerate(live)
            if size_bytes > room_bytes
            and step.operation == "forward"
            and not nodes[step.node].has_backward
        )
        return max(ends, default=1)

    def _least_bytes(self, step: Step, share: float) -> float:
        """What a step holds on that share of the batch."""
        held = {t for t in step.tensors if self._swap or not t.kind.persistent}
        return sum(t.size_bytes * (share if t.per_sample else 1) for t in held)
