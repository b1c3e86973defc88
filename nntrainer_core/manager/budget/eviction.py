"""Walk through a schedule under a limit, and let go of values whenever memory runs out.

A value that leaves is made again or read back when it is next needed. The one to leave is the
cheapest to get back for the bytes and the time that it frees. That is dynamic tensor
rematerialization (Kirisame et al., 2021), done before the run, and so with the future known.
"""

import math
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nntrainer_core.manager.budget.costs import WEAR, read_seconds, write_seconds
from nntrainer_core.manager.budget.values import Action, Values

# Past these a schedule is of no use to anyone, and the search would not end soon.
_MOST_RERUNS = 7  # for each value of a short schedule
_SPARE_RERUNS = 2000  # beyond one for each value of a long one
_LONGEST_CHAIN = 128  # of steps that run again for one value
# A value this much smaller than the limit is not worth a step.
_SMALLEST_SHARE = 1 / 1024


class Run(NamedTuple):
    """`again` lists the values that a second run brings back. It is None for a first run."""

    action: Action
    again: tuple[int, ...] | None


class Transfer(NamedTuple):
    direction: Literal["read", "write"]
    value: int


@dataclass
class Walk:
    """`price` is the expected seconds, with writes weighed for their wear."""

    values: Values
    events: list[Run | Transfer] = field(default_factory=list)
    price: float = 0.0
    peak_bytes: int = 0


class _NoRoom(Exception):
    pass


def walk_within(values: Values, limit_bytes: int, *, swap: bool) -> Walk | None:
    """A way through that keeps to the limit, if one is found."""
    if limit_bytes < values.floor_bytes:
        return None
    # The steps that wait for a recomputation hold their values, which a read does not make them do.
    for longest_chain in (_LONGEST_CHAIN, 1, 0) if swap else (_LONGEST_CHAIN,):
        evictor = _Evictor(values, limit_bytes, longest_chain, swap=swap)
        with suppress(_NoRoom):
            for _ in values.actions:
                evictor.advance()
            return evictor.walk
    return None


def walk_evicting_all(values: Values, *, recompute: bool, swap: bool) -> Walk:
    """For tests: recompute all that can be after a loss, and swap after each step.

    With both, every other value that can be made again is left to that, so that the two meet.
    """
    evictor = _Evictor(values, math.inf, _LONGEST_CHAIN, swap=False)
    spared = {*list(values.remakers)[::2]} if recompute else set()
    for step in (action.steps[0] for action in values.actions):
        evictor.advance()
        if recompute and (step.operation == "check" or (step.batch and ("loss", 0) in step.writes)):
            evictor.evict_all(by_swapping=False)
        if swap:
            evictor.evict_all(by_swapping=True, spared=spared)
    return evictor.walk


class _Evictor:
    """A value is wanted while a later step uses it, or while an absent value has a claim on it
    because it will be made again from it."""

    def __init__(self, values: Values, limit_bytes: float, longest_chain: int, *, swap: bool):
        count = len(values.tensors)
        self.walk = Walk(values)
        self._values, self._sizes, self._swap = values, values.sizes, swap
        self._limit_bytes, self._longest_chain = limit_bytes, longest_chain
        self._fewest_bytes = 0 if limit_bytes == math.inf else limit_bytes * _SMALLEST_SHARE
        self._last_uses = values.last_uses
        self._now = self._used_bytes = 0
        reruns = min(_MOST_RERUNS * count, _SPARE_RERUNS + count)
        self._reruns_left = math.inf if limit_bytes == math.inf else reruns
        self._present = [False] * count
        self._stored = [*values.at_home]  # whether the file holds its latest values
        self._pins = [0] * count
        self._claims: list[dict[int, float]] = [{} for _ in range(count)]  # when, by claimant
        # The candidates lie in the first places of these arrays. A price is per byte, and a guess
        # from below until the value comes up as the best.
        self._candidates: list[int] = []
        self._place: dict[int, int] = {}
        self._prices, self._next_uses = np.empty(count), np.empty(count)

    def advance(self) -> None:
        """Run the next step, after whatever brings back the values that it needs."""
        pending = [self._values.actions[self._now]]
        self._pin(pending[0])
        while pending:
            absent = [value for value in pending[-1].needs if not self._present[value]]
            if lost := [value for value in absent if not self._stored[value]]:
                self._reruns_left -= 1
                if self._reruns_left < 0:
                    raise _NoRoom
                pending.append(self._values.remakers[lost[0]])
                self._pin(pending[-1])
                continue
            for value in absent:
                self._make_room(self._sizes[value])
                self._transfer("read", value)
                self._arrive(value)
            action = pending.pop()
            self._run(action, again=bool(pending))

    def evict_all(self, *, by_swapping: bool, spared: Collection[int] = ()) -> None:
        for value in sorted({*self._candidates}.difference(spared), reverse=True):
            if by_swapping or self._price_of_remaking(value) < math.inf:
                self._evict(value, by_swapping=by_swapping)

    def _run(self, action: Action, *, again: bool) -> None:
        sizes, later = self._sizes, self._now + (not again)
        back = None
        if again:
            remakers, present = self._values.remakers, self._present
            made = [v for v in action.makes if remakers.get(v) is action and not present[v]]
            back = tuple([v for v in made if self._is_wanted(v, later)])
            for value in action.needs:
                for claimant in back:
                    self._claims[value].pop(claimant, None)
        for value in action.needs:
            self._pins[value] -= 1
        reused: dict[int, int] = {}
        for result, source in action.in_place:
            if not self._is_wanted(source, later) and source not in reused.values():
                reused.setdefault(result, source)
        self._make_room(sum([sizes[value] for value in action.makes if value not in reused]))

        self.walk.events.append(Run(action, back))
        self.walk.price += action.seconds
        self._now = later
        for value in action.changes:
            self._stored[value] = False
        kept = action.makes if back is None else back
        for value in kept:
            self._arrive(value)
        for value in (*action.needs, *kept):
            if not self._is_wanted(value, later):
                self._leave(value, keep=self._values.at_home[value])
            elif not self._pins[value]:
                self._offer(value)

    def _make_room(self, size_bytes: int) -> None:
        while self._used_bytes + size_bytes > self._limit_bytes:
            if not (count := len(self._candidates)):
                raise _NoRoom
            waits = np.maximum(self._next_uses[:count] - self._now, 0) + 1
            scores = self._prices[:count] / np.sqrt(waits)
            while True:
                best = int(scores.argmin())
                if scores[best] == math.inf:
                    raise _NoRoom
                value = self._candidates[best]
                remaking, swapping = self._price_of_remaking(value), self._price_of_swapping(value)
                price = min(remaking, swapping) / self._sizes[value]
                if price <= self._prices[best]:
                    break
                self._prices[best], scores[best] = price, price / math.sqrt(waits[best])
            self._evict(value, by_swapping=swapping <= remaking)
        if self._used_bytes + size_bytes > self.walk.peak_bytes:
            self.walk.peak_bytes = self._used_bytes + size_bytes

    def _evict(self, value: int, *, by_swapping: bool) -> None:
        self._leave(value, keep=by_swapping)
        when, claimants = self._next_use(value), [] if self._stored[value] else [value]
        while claimants:
            claimant = claimants.pop()
            for source in self._values.remakers[claimant].needs:
                lost = not (self._present[source] or self._stored[source])
                if lost and not self._is_wanted(source, self._now):
                    claimants.append(source)
                self._claims[source][claimant] = when
                if source in self._place:
                    self._next_uses[self._place[source]] = self._next_use(source)

    def _price_of_swapping(self, value: int) -> float:
        size_bytes = self._sizes[value]
        if self._stored[value]:
            return read_seconds(size_bytes)
        allowed = self._swap or self._values.at_home[value]
        return read_seconds(size_bytes) + WEAR * write_seconds(size_bytes) if allowed else math.inf

    def _price_of_remaking(self, value: int) -> float:
        """That of the whole run of absent values that it would join, which keeps runs short."""
        remakers, when = self._values.remakers, self._next_use(value)
        present, stored, claims = self._present, self._stored, self._claims
        price, seen, ahead = 0.0, {value}, [value]
        while ahead:
            remaker = remakers.get(ahead.pop())
            if remaker is None or remaker.expires <= when or len(seen) > self._longest_chain:
                return math.inf
            price += remaker.seconds
            for source in remaker.needs:
                if not present[source] and source not in seen:
                    seen.add(source)
                    if stored[source]:
                        price += read_seconds(self._sizes[source])
                    else:
                        ahead.append(source)
        ahead = [value]
        while ahead and len(seen) <= _LONGEST_CHAIN:
            for claimant in claims[ahead.pop()]:
                if claimant not in seen:
                    seen.add(claimant)
                    ahead.append(claimant)
                    price += remakers[claimant].seconds
        return price

    def _next_use(self, value: int) -> float:
        claims = self._claims[value]
        if self._last_uses[value] < self._now:
            return min(claims.values()) if claims else self._now
        uses = self._values.uses[value]
        use = uses[bisect_left(uses, self._now)]
        return min(use, *claims.values()) if claims else use

    def _is_wanted(self, value: int, step: int) -> bool:
        return self._last_uses[value] >= step or bool(self._pins[value] or self._claims[value])

    def _pin(self, action: Action) -> None:
        for value in action.needs:
            self._pins[value] += 1
            self._withdraw(value)

    def _arrive(self, value: int) -> None:
        self._present[value] = True
        self._used_bytes += self._sizes[value]

    def _leave(self, value: int, *, keep: bool) -> None:
        if keep and not self._stored[value]:
            self._transfer("write", value)
            self._stored[value] = True
        self._withdraw(value)
        self._present[value] = False
        self._used_bytes -= self._sizes[value]

    def _transfer(self, direction: Literal["read", "write"], value: int) -> None:
        size_bytes = self._sizes[value]
        self.walk.events.append(Transfer(direction, value))
        self.walk.price += (
            read_seconds(size_bytes) if direction == "read" else WEAR * write_seconds(size_bytes)
        )

    def _offer(self, value: int) -> None:
        if self._sizes[value] < self._fewest_bytes or value in self._values.fixed:
            return
        remaker = self._values.remakers.get(value)
        price = min(remaker.seconds if remaker else math.inf, self._price_of_swapping(value))
        place = self._place[value] = len(self._candidates)
        self._candidates.append(value)
        self._prices[place] = price / self._sizes[value]
        self._next_uses[place] = self._next_use(value)

    def _withdraw(self, value: int) -> None:
        if (place := self._place.pop(value, None)) is not None:
            last = self._candidates.pop()
            if last != value:
                self._candidates[place], self._place[last] = last, place
                for column in self._prices, self._next_uses:
                    column[place] = column[len(self._candidates)]
