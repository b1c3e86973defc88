"""The search for the fastest plan that fits a budget, and for the smallest plan of all.

It chooses which persistent tensors live in the swap file, and how to cut the batch. For each such
choice the evictor settles the rest. Its limits count work and not time, so it always ends alike.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import NamedTuple

from nntrainer_core.manager.budget.costs import Costs
from nntrainer_core.manager.budget.eviction import Walk, walk_evicting_all, walk_within
from nntrainer_core.manager.budget.micro_batches import find_stretches, in_micro_batches
from nntrainer_core.manager.budget.rewriting import overlapped, steps_of
from nntrainer_core.manager.budget.values import Values, prepared
from nntrainer_core.manager.indirect import is_narrow
from nntrainer_core.manager.lifetimes import find_lifetimes, live_bytes
from nntrainer_core.manager.parts import gradients_in_parts, updates_in_chunks
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.route import Route, lay_out
from nntrainer_core.manager.schedule import Mode, Schedule, Step
from nntrainer_core.planner import Planner
from nntrainer_core.tensor import Tensor, TensorKind

_FEWEST_SWAPPED_BYTES = 2**14
_MOST_STEPS = 12_000  # that micro-batches may make of a schedule
_MOST_WORK = 60_000  # in steps walked, after which a search makes do with what it has
_MOST_LAYOUTS = 12
_SWAP_LEVELS = 8
_CROWDED = 0.75
_PRECISION = 0.01  # of the smallest limit


class _Cut(NamedTuple):
    samples: int
    front: int | None = None  # cut only frozen layers, and only among so many first steps


@dataclass(frozen=True)
class _Choice:
    """The first `level` of the swappable tensors live in the file."""

    mode: Mode
    level: int
    cut: _Cut | None


class Search:
    """`plan` is the one to rewrite, and `unlimited` the one that no budget has touched."""

    def __init__(self, plan: Plan, unlimited: Plan, planner: Planner) -> None:
        self._plan, self._unlimited, self._planner = plan, unlimited, planner
        self._settings = plan.description.settings
        self._swap = self._settings.swap_dir is not None
        self._swappable = _swappable(plan, "swap" in planner.exercises) if self._swap else []
        self._saved_bytes = [0, *accumulate(tensor.size_bytes for tensor in self._swappable)]
        self._costs = {
            mode: Costs(route.network, plan.threads, unlimited.routes[mode].network)
            for mode, route in plan.routes.items()
        }
        self._prepared = {
            mode: prepared(route.plain_steps, aliasing=planner.allows_aliasing)
            for mode, route in plan.routes.items()
        }
        # Only the latest are kept, since the process does not get back all that a search has held.
        self._steps: dict[tuple[Mode, _Cut | None], list[Step] | None] = {}
        self._values: dict[_Choice, Values] = {}
        self._work = 0

    def fastest(self, budget_bytes: int) -> tuple[float, Plan] | None:
        """The plan with the lowest price that fits, and that price."""
        self._work = 0
        main, *others = self._modes()
        for price, level, route in self._fitting(main, self._levels(budget_bytes), budget_bytes):
            routes = {main: route}
            for mode in others:
                if found := next(self._fitting(mode, [level], budget_bytes), None):
                    routes[mode] = found[2]
            if len(routes) == len(self._plan.routes):
                return price, self._finished(level, routes)
        return None

    def is_roomy(self, budget_bytes: int) -> bool:
        """Whether half of its room would do, so that it lies well above the smallest budget."""
        level = len(self._swappable)
        half_bytes = (budget_bytes - self._resident_bytes(level)) // 2
        choice = _Choice(self._modes()[0], level, None)
        return self._planner.allows_aliasing and self._walk(choice, half_bytes) is not None

    def crowded_nodes(self, budget_bytes: int) -> set[str]:
        """Those with a step that takes most of the room by itself, however the batch is cut."""
        mode = self._modes()[0]
        room_bytes = budget_bytes - self._resident_bytes(len(self._swappable))
        stretches = find_stretches(
            self._prepared[mode], self._plan.routes[mode].network, front=None
        )
        cuttable = {
            id(step) for each in stretches for step in each.split if self._settings.micro_batch
        }

        def least_bytes(step: Step) -> int:
            held = {t for t in step.tensors if self._swap or not t.kind.persistent}
            return sum(t.size_bytes for t in held if not (t.per_sample and id(step) in cuttable))

        return {s.node for s in self._prepared[mode] if least_bytes(s) > _CROWDED * room_bytes}

    def ever_smaller(self) -> Iterator[Plan]:
        """The smallest plans for a few cuts of the batch, those that are quick to find first."""
        level, (main, *others) = len(self._swappable), self._modes()
        height_bytes = None
        for cut in self._extreme_cuts(main):
            route = self._lowest(_Choice(main, level, cut), height_bytes)
            if route is None:
                continue
            height_bytes, routes = route.height_bytes, {main: route}
            budget_bytes = self._resident_bytes(level) + height_bytes
            for mode in others:
                self._work = 0
                if found := next(self._fitting(mode, [level], budget_bytes), None):
                    routes[mode] = found[2]
                else:
                    cuts = self._extreme_cuts(mode)
                    lowest = filter(None, (self._lowest(_Choice(mode, level, c)) for c in cuts))
                    routes[mode] = min(lowest, key=lambda each: each.height_bytes)
            yield self._finished(level, routes)

    def exercised(self) -> Plan:
        """With the planner's `exercises` made everywhere."""
        wanted, level, routes = self._planner.exercises, len(self._swappable), {}
        for mode in self._plan.routes:
            cut = _Cut(max(1, (self._plan.batch_size - 1) // 2))
            splits = "micro_batch" in wanted and self._cut_steps(mode, cut)
            choice = _Choice(mode, level, cut if splits else None)
            walk = walk_evicting_all(
                self._values_of(choice), recompute="recompute" in wanted, swap="swap" in wanted
            )
            routes[mode] = self._route(choice, walk, 2 * walk.peak_bytes)
        return self._finished(level, routes)

    def _fitting(
        self, mode: Mode, levels: Sequence[int], budget_bytes: int
    ) -> Iterator[tuple[float, int, Route]]:
        """Routes that fit, the cheapest first, each with its price and level."""
        queue: list[tuple[float, int, _Choice, int]] = []
        order = count()

        def consider(choice: _Choice, limit_bytes: int) -> None:
            if walk := self._walk(choice, limit_bytes):
                heapq.heappush(queue, (walk.price, next(order), choice, limit_bytes))

        levels = [level for level in levels if self._resident_bytes(level) < budget_bytes]
        if not levels:
            return
        front = self._crowded_steps(mode, budget_bytes - self._resident_bytes(levels[-1]))
        ladder: list[Sequence[_Cut | None]] = [[None], *self._cuts(mode, front)]
        for cuts in ladder:
            least_seconds = []
            for cut in cuts:
                for level in levels if self._cut_steps(mode, cut) else ():
                    if queue and self._work > _MOST_WORK:
                        break
                    choice = _Choice(mode, level, cut)
                    consider(choice, budget_bytes - self._resident_bytes(level))
                    least_seconds.append(self._values_of(choice).seconds)
            # A finer cut costs more even before anything is evicted.
            if queue and min(least_seconds, default=math.inf) * (1 + _PRECISION) > queue[0][0]:
                break

        for _ in range(_MOST_LAYOUTS):
            if not queue:
                return
            price, _, choice, limit_bytes = heapq.heappop(queue)
            walk = self._walk(choice, limit_bytes)
            assert walk is not None
            room_bytes = budget_bytes - self._resident_bytes(choice.level)
            route = self._route(choice, walk, limit_bytes, room_bytes)
            if route.height_bytes <= room_bytes:
                yield price, choice.level, route
            else:
                # The layout has holes, so the evictor must leave room for them.
                step_bytes = min(route.height_bytes - room_bytes, room_bytes // 16)
                consider(choice, min(limit_bytes, route.peak_bytes) - step_bytes)

    def _lowest(self, choice: _Choice, below_bytes: int | None = None) -> Route | None:
        """The route with the lowest limit that the evictor meets, if lower than a known one."""
        values = self._values_of(choice)
        best = self._walk(choice, below_bytes or sum(values.sizes))
        low, limit_bytes = values.floor_bytes, values.floor_bytes
        while best and best.peak_bytes > low * (1 + _PRECISION):
            if walk := self._walk(choice, limit_bytes):
                best = walk
            else:
                low = limit_bytes
            limit_bytes = math.isqrt(low * best.peak_bytes) + 1
        route = best and self._route(choice, best, 0)
        return route if route and route.height_bytes < (below_bytes or 2**63) else None

    def _walk(self, choice: _Choice, limit_bytes: int) -> Walk | None:
        values = self._values_of(choice)
        self._work += len(values.actions)
        return walk_within(values, limit_bytes, swap=self._swap)

    def _route(self, choice: _Choice, walk: Walk, limit_bytes: int, room_bytes: int = 0) -> Route:
        swapped = dict(zip(self._swappable[: choice.level], self._saved_bytes, strict=False))
        steps = steps_of(walk, swapped, self._saved_bytes[choice.level])
        costs, plain = self._costs[choice.mode], self._plan.routes[choice.mode]
        schedule = Schedule(choice.mode, tuple(overlapped(steps, limit_bytes, costs)))
        return lay_out(plain.network, schedule, plain.plain_steps, self._planner, room_bytes)

    def _finished(self, level: int, routes: dict[Mode, Route]) -> Plan:
        main = self._modes()[0]
        plain = self._unlimited.routes[main]
        plain_seconds = _seconds(plain, Costs(plain.network, self._plan.threads, plain.network))
        return replace(
            self._plan,
            routes={mode: routes[mode] for mode in self._plan.routes},
            swapped=tuple(self._swappable[:level]),
            unlimited=self._unlimited,
            expected_slowdown=max(1.0, _seconds(routes[main], self._costs[main]) / plain_seconds),
        )

    def _values_of(self, choice: _Choice) -> Values:
        if choice not in self._values:
            steps = self._cut_steps(choice.mode, choice.cut)
            assert steps is not None
            swapped = set(self._swappable[: choice.level])
            self._values.clear()
            self._values[choice] = Values(steps, swapped, self._costs[choice.mode])
            self._work += len(steps)
        return self._values[choice]

    def _cut_steps(self, mode: Mode, cut: _Cut | None) -> list[Step] | None:
        """None if the cut changes nothing."""
        if (mode, cut) not in self._steps:
            self._steps.clear()
            self._values.clear()
            network, updates = self._plan.routes[mode].network, self._plan.optimizers
            wanted, steps = self._planner.exercises, self._prepared[mode]
            if cut:
                stretches = find_stretches(steps, network, front=cut.front)
                always, batch_size = "micro_batch" in wanted, self._plan.batch_size
                steps = in_micro_batches(stretches, batch_size, cut.samples, always=always) or []
            steps = gradients_in_parts(steps, network, updates, always="parts" in wanted)
            if self._swap:
                steps = updates_in_chunks(steps, updates, always="swap" in wanted)
            self._steps[mode, cut] = steps or None
        return self._steps[mode, cut]

    def _cuts(self, mode: Mode, front: int) -> Iterator[list[_Cut]]:
        """Halves, quarters and so on, as far as the schedule stays short."""
        samples, nodes = self._plan.batch_size, self._plan.routes[mode].network.nodes.values()
        frozen = sum(not final.has_backward and not final.node.is_loss for final in nodes) > 2
        while self._settings.micro_batch and samples > 1:
            samples = -(-samples // 2)
            if len(self._prepared[mode]) * self._plan.batch_size / samples > _MOST_STEPS:
                break
            yield [*[_Cut(samples, front)] * frozen, _Cut(samples)]

    def _extreme_cuts(self, mode: Mode) -> Iterator[_Cut | None]:
        """No cut, a coarse one, and the finest."""
        yield None
        ladder = list(self._cuts(mode, len(self._prepared[mode])))
        for cuts in (*ladder[1:-1][:1], *ladder[-1:]):
            yield from (
                c for c in cuts if (mode == "train" or not c.front) and self._cut_steps(mode, c)
            )

    def _crowded_steps(self, mode: Mode, room_bytes: int) -> int:
        """How many first steps hold all those of frozen layers that overfill the room."""
        steps, nodes = self._prepared[mode], self._plan.routes[mode].network.nodes
        buffers = find_lifetimes(Schedule(mode, tuple(steps)), aliasing=True).buffers
        live = zip(steps, live_bytes(buffers, len(steps)).tolist(), strict=True)
        ends = (
            index + 1
            for index, (step, size_bytes) in enumerate(live)
            if size_bytes > room_bytes
            and step.operation == "forward"
            and not nodes[step.node].has_backward
        )
        return max(ends, default=1)

    def _levels(self, budget_bytes: int) -> list[int]:
        """Numbers of swapped tensors that are worth a try: evenly spaced in bytes, up to the one
        at which nothing else need leave, and wherever one sort of tensor ends."""
        saved, tensors = self._saved_bytes, self._swappable
        least_bytes = max(0, self._plan.persistent_bytes + self._plan.queue_bytes - budget_bytes)
        largest_bytes = max((tensor.size_bytes for tensor in tensors), default=0)
        most_bytes = min(saved[-1], self._plan.arena_bytes - budget_bytes + 2 * largest_bytes)
        step_bytes = (most_bytes - least_bytes) / _SWAP_LEVELS
        marks = (least_bytes + i * step_bytes for i in range(_SWAP_LEVELS + 1))
        levels = {next((i for i, s in enumerate(saved) if s >= m), len(tensors)) for m in marks}
        levels |= {i for i in range(1, len(tensors)) if tensors[i].kind != tensors[i - 1].kind}
        return sorted({*levels, len(tensors)})

    def _resident_bytes(self, level: int) -> int:
        return self._plan.persistent_bytes + self._plan.queue_bytes - self._saved_bytes[level]

    def _modes(self) -> list[Mode]:
        """The one whose speed counts comes first."""
        return sorted(self._plan.routes, key=lambda mode: mode != "train")


def _swappable(plan: Plan, however_small: bool) -> list[Tensor]:
    """Frozen weights come first, as they are never written. State is read once, a weight twice."""

    def rank(tensor: Tensor) -> tuple[int, int]:
        sort = 1 if tensor.kind is TensorKind.OPTIMIZER else 2 * (tensor in plan.optimizers)
        return sort, -tensor.size_bytes

    kinds = (TensorKind.WEIGHT, TensorKind.OPTIMIZER)
    tensors = (
        tensor
        for tensor in plan.persistent_offsets
        if tensor.kind in kinds and (tensor.dtype.kind == "f" or is_narrow(tensor))
    )
    large = (t for t in tensors if however_small or t.size_bytes >= _FEWEST_SWAPPED_BYTES)
    return sorted(large, key=rank)


def _seconds(route: Route, costs: Costs) -> float:
    steps = enumerate(route.schedule.steps)
    return sum(costs.seconds(step) for i, step in steps if i not in route.lifetimes.skipped)
