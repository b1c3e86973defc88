"""The search for the fastest plan that fits a budget, and for the smallest plan of all.

It chooses which persistent tensors live in the swap file, and how to cut the batch. For each such
choice the evictor settles the rest. Its limits count work and not time, so it always ends alike.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, count

from nntrainer_core.manager.budget.costs import Costs
from nntrainer_core.manager.budget.cuts import Cut, Cuts, CutSteps
from nntrainer_core.manager.budget.eviction import Walk, walk_evicting_all, walk_within
from nntrainer_core.manager.budget.rewriting import overlapped, steps_of
from nntrainer_core.manager.budget.values import Values
from nntrainer_core.manager.indirect import is_narrow
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.route import Route, lay_out
from nntrainer_core.manager.schedule import Mode, Schedule
from nntrainer_core.planner import Planner
from nntrainer_core.tensor import Tensor, TensorKind

_FEWEST_SWAPPED_BYTES = 2**14
_MOST_WORK = 60_000  # in steps walked, after which a search makes do with what it has
_MOST_LAYOUTS = 12
_SWAP_LEVELS = 8
_CROWDED = 0.75
_PRECISION = 0.01  # of the smallest limit

# Limits in steps, past which each try takes a good part of a second.
_LONG = 1000  # a plain schedule that gets a hurried search
_HURRIED_WORK = 12_000
_COSTLY = 4000  # a rewritten one that is made only for a clear gain
_MOST_MISSED = 12_000  # laid out in vain, after which only one walk is followed up


@dataclass(order=True)
class _Candidate:
    """The first `level` of the swappable tensors live in the file."""

    price: float
    turn: int
    level: int = field(compare=False)
    cut: Cut | None = field(compare=False)
    limit_bytes: int = field(compare=False)
    walk: Walk | None = field(compare=False)


class _Queue:
    """The cheapest comes first. It alone keeps its walk, which takes much memory."""

    def __init__(self) -> None:
        self.waiting: list[_Candidate] = []
        self._turns = count()

    def add(self, walk: Walk | None, level: int, cut: Cut | None, limit_bytes: int) -> None:
        if walk:
            new = _Candidate(walk.price, next(self._turns), level, cut, limit_bytes, walk)
            heapq.heappush(self.waiting, new)
            for each in self.waiting[1:]:
                each.walk = None


class Search:
    """`plan` is the one to rewrite, and `unlimited` the one that no budget has touched."""

    def __init__(self, plan: Plan, unlimited: Plan, planner: Planner) -> None:
        self._plan, self._unlimited, self._planner = plan, unlimited, planner
        self._swap = plan.description.settings.swap_dir is not None
        self._swappable = _swappable(plan, "swap" in planner.exercises) if self._swap else []
        self._saved_bytes = [0, *accumulate(tensor.size_bytes for tensor in self._swappable)]
        self._cuts = {mode: Cuts(plan, unlimited, mode, planner) for mode in plan.routes}
        # The mode whose speed counts comes first.
        self._main, *self._others = sorted(plan.routes, key=lambda mode: mode != "train")
        self.hurried = len(self._cuts[self._main].uncut) > _LONG
        self._work = 0

    def fastest(self, budget_bytes: int, smallest: Plan | None) -> tuple[float, Plan] | None:
        """The plan with the lowest price that fits, and that price. `smallest` is known to fit."""
        self._work, main, holes_bytes = 0, self._main, 0
        if smallest and len((known := smallest.routes[main]).schedule.steps) > _COSTLY:
            if budget_bytes < smallest.arena_bytes * (1 + _PRECISION):
                return None
            holes_bytes = known.height_bytes - known.peak_bytes
        levels = self._levels(budget_bytes)
        for price, level, route in self._fitting(main, levels, budget_bytes, holes_bytes):
            routes = {main: route}
            for mode in self._others:
                if found := next(self._fitting(mode, [level], budget_bytes), None):
                    routes[mode] = found[2]
            if len(routes) == len(self._plan.routes):
                return price, self._finished(level, routes)
        return None

    def is_roomy(self, budget_bytes: int) -> bool:
        """Whether half of its room would do, so that it lies well above the smallest budget."""
        level = len(self._swappable)
        half_bytes = (budget_bytes - self._resident_bytes(level)) // 2
        values = self._values(self._cuts[self._main].made(None), level)
        return self._planner.allows_aliasing and self._walk(values, half_bytes) is not None

    def crowded_nodes(self, budget_bytes: int) -> set[str]:
        """Those with a step that takes most of the room by itself, however the batch is cut."""
        room_bytes = budget_bytes - self._resident_bytes(len(self._swappable))
        return self._cuts[self._main].nodes_over(_CROWDED * room_bytes)

    def ever_smaller(self) -> Iterator[Plan]:
        """The smallest plans for a few cuts of the batch, those that are quick to find first."""
        level, routes = len(self._swappable), dict[Mode, Route]()
        for route in self._ever_lower(self._main):
            routes[self._main] = route
            for mode in self._others:
                if mode in routes and routes[mode].height_bytes <= route.height_bytes:
                    continue
                self._work, budget_bytes = 0, self._resident_bytes(level) + route.height_bytes
                if found := next(self._fitting(mode, [level], budget_bytes), None):
                    routes[mode] = found[2]
                else:
                    routes[mode] = min(self._ever_lower(mode), key=lambda each: each.height_bytes)
            yield self._finished(level, routes)

    def exercised(self) -> Plan:
        """With the planner's `exercises` made everywhere."""
        wanted, level, routes = self._planner.exercises, len(self._swappable), {}
        cut = Cut(max(1, (self._plan.batch_size - 1) // 2))
        for mode, cuts in self._cuts.items():
            split = cuts.made(cut) if "micro_batch" in wanted else None
            values = self._values(split or cuts.made(None), level)
            walk = walk_evicting_all(values, recompute="recompute" in wanted, swap="swap" in wanted)
            routes[mode] = self._route(mode, level, walk, 2 * walk.peak_bytes)
        return self._finished(level, routes)

    def _fitting(
        self, mode: Mode, levels: Sequence[int], budget_bytes: int, holes_bytes: int = 0
    ) -> Iterator[tuple[float, int, Route]]:
        """Routes that fit, the cheapest first, each with its price and level."""
        queue = self._candidates(mode, levels, budget_bytes - holes_bytes)
        missed_steps = 0
        for _ in range(_MOST_LAYOUTS):
            if not queue.waiting:
                return
            best = heapq.heappop(queue.waiting)
            level, limit_bytes = best.level, best.limit_bytes
            walk = best.walk or self._walk(
                self._values(self._cuts[mode].made(best.cut), level), limit_bytes
            )
            assert walk is not None
            room_bytes = budget_bytes - self._resident_bytes(level)
            route = self._route(mode, level, walk, limit_bytes, room_bytes)
            if route.height_bytes <= room_bytes:
                yield best.price, level, route
                continue
            # The layout has holes, so the evictor must leave room for them.
            step_bytes = route.height_bytes - room_bytes
            missed_steps += len(route.schedule.steps)
            if self.hurried or missed_steps > _MOST_MISSED:
                queue.waiting.clear()  # the others would have their holes too
            else:
                step_bytes = min(step_bytes, room_bytes // 16)
            limit_bytes = min(limit_bytes, route.peak_bytes) - step_bytes
            queue.add(self._walk(walk.values, limit_bytes), level, best.cut, limit_bytes)
            del best, walk, route

    def _candidates(self, mode: Mode, levels: Sequence[int], budget_bytes: int) -> _Queue:
        """The walks that keep to the budget, for ever finer cuts while those may be cheaper."""
        queue, cuts = _Queue(), self._cuts[mode]
        limits = {level: budget_bytes - self._resident_bytes(level) for level in levels}
        if (room_bytes := limits[levels[-1]]) <= 0:
            return queue
        most_work = (_HURRIED_WORK if mode == self._main else 0) if self.hurried else _MOST_WORK

        def is_done() -> bool:
            return bool(queue.waiting) and self._work > most_work

        def seconds_after_trying(cut: Cut | None) -> float:
            if is_done() or (
                cut and self._is_costly(mode, cut) and cuts.floor_bytes(cut) > room_bytes
            ):
                return math.inf
            if not (made := cuts.made(cut)):
                return math.inf
            floor_bytes = 1
            for level, limit_bytes in limits.items():
                # The floor only rises with the level, as more tensors come through the arena.
                if limit_bytes >= floor_bytes and not (is_done() and (cut or not self.hurried)):
                    values = self._values(made, level)
                    queue.add(self._walk(values, limit_bytes), level, cut, limit_bytes)
                    floor_bytes = values.floor_bytes
                    del values
            return sum(made.seconds)

        ladder: list[Sequence[Cut | None]] = [[None], *cuts.ladder(cuts.crowded_steps(room_bytes))]
        for rung in ladder:
            # A finer cut costs more even before anything is evicted.
            least_seconds = min(map(seconds_after_trying, rung))
            if queue.waiting and least_seconds * (1 + _PRECISION) > queue.waiting[0].price:
                break
        return queue

    def _ever_lower(self, mode: Mode) -> Iterator[Route]:
        """With all swapped that can be."""
        cuts, known = self._cuts[mode], None
        for cut in cuts.extremes():
            if known and cut and self._is_costly(mode, cut):
                # It must promise a fifth of the room, and a twentieth of the arena.
                arena_bytes = self._resident_bytes(len(self._swappable)) + known.peak_bytes
                gain_bytes = known.peak_bytes - cuts.floor_bytes(cut)
                if gain_bytes < max(known.peak_bytes / 5, arena_bytes / 20):
                    continue
            if route := self._lowest(mode, cut, known.height_bytes if known else None):
                yield (known := route)

    def _is_costly(self, mode: Mode, cut: Cut) -> bool:
        return self.hurried or self._cuts[mode].most_steps(cut) > _COSTLY

    def _lowest(self, mode: Mode, cut: Cut | None, below_bytes: int | None) -> Route | None:
        """The route with the lowest limit that the evictor meets, if lower than a known one."""
        if not (made := self._cuts[mode].made(cut)):
            return None
        values = self._values(made, level := len(self._swappable))
        best = self._walk(values, below_bytes or sum(values.sizes))
        low, limit_bytes = values.floor_bytes, values.floor_bytes
        # In a hurry the precision is a share of the whole arena, and of the room once more.
        rest_bytes = self._resident_bytes(level) + low if self.hurried else 0
        while best and best.peak_bytes > low + _PRECISION * (low + rest_bytes):
            if walk := self._walk(values, limit_bytes):
                best = walk
            else:
                low = limit_bytes
            limit_bytes = math.isqrt(low * best.peak_bytes) + 1
        route = best and self._route(mode, level, best, 0)
        return route if route and route.height_bytes < (below_bytes or 2**63) else None

    def _values(self, made: CutSteps | None, level: int) -> Values:
        assert made is not None
        self._work += len(made.steps)
        return Values(made.steps, made.seconds, set(self._swappable[:level]))

    def _walk(self, values: Values, limit_bytes: int) -> Walk | None:
        self._work += len(values.actions)
        return walk_within(values, limit_bytes, swap=self._swap)

    def _route(
        self, mode: Mode, level: int, walk: Walk, limit_bytes: int, room_bytes: int = 0
    ) -> Route:
        swapped = dict(zip(self._swappable[:level], self._saved_bytes, strict=False))
        steps, plain = steps_of(walk, swapped, self._saved_bytes[level]), self._plan.routes[mode]
        schedule = Schedule(mode, tuple(overlapped(steps, limit_bytes, self._cuts[mode].costs)))
        return lay_out(plain.network, schedule, plain.plain_steps, self._planner, room_bytes)

    def _finished(self, level: int, routes: dict[Mode, Route]) -> Plan:
        plain = self._unlimited.routes[self._main]
        plain_seconds = _seconds(plain, Costs(plain.network, self._plan.threads, plain.network))
        seconds = _seconds(routes[self._main], self._cuts[self._main].costs)
        return replace(
            self._plan,
            routes={mode: routes[mode] for mode in self._plan.routes},
            swapped=tuple(self._swappable[:level]),
            unlimited=self._unlimited,
            expected_slowdown=max(1.0, seconds / plain_seconds),
        )

    def _levels(self, budget_bytes: int) -> list[int]:
        """Numbers of swapped tensors that are worth a try: evenly spaced in bytes, up to the one
        at which nothing else need leave, and wherever one sort of tensor ends."""
        saved, tensors = self._saved_bytes, self._swappable
        least_bytes = max(0, self._plan.persistent_bytes + self._plan.queue_bytes - budget_bytes)
        largest_bytes = max((tensor.size_bytes for tensor in tensors), default=0)
        most_bytes = min(saved[-1], self._plan.arena_bytes - budget_bytes + 2 * largest_bytes)
        spaces = 2 if self.hurried else _SWAP_LEVELS
        step_bytes = (most_bytes - least_bytes) / spaces
        marks = (least_bytes + i * step_bytes for i in range(spaces + 1))
        levels = {next((i for i, s in enumerate(saved) if s >= m), len(tensors)) for m in marks}
        levels |= {i for i in range(1, len(tensors)) if tensors[i].kind != tensors[i - 1].kind}
        return sorted({*levels, len(tensors)})

    def _resident_bytes(self, level: int) -> int:
        return self._plan.persistent_bytes + self._plan.queue_bytes - self._saved_bytes[level]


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
