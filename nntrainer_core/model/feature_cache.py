"""Which features a run keeps, in how much room, and when they stop being current."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from nntrainer_core.context import place_of
from nntrainer_core.errors import Error, located
from nntrainer_core.graph import size_text
from nntrainer_core.manager import Mode, Plan
from nntrainer_core.manager.halves import Front, Halves, find_halves
from nntrainer_core.manager.machine_memory import memory_limit
from nntrainer_core.model.cached_feed import SPARE_BATCHES, CachedFeed, Shelf, column_bytes
from nntrainer_core.model.compiling import compile_plan
from nntrainer_core.model.feature_rows import Rows, unusable
from nntrainer_core.model.feeding import Feed
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.wording import counted

LIMIT_BYTES = 64 << 20  # with no budget
_LEAST_SHARE = 0.1  # of a pass's work, below which to save it is not worth any memory
_MODES: dict[str, Mode] = {"train_set": "train", "valid_set": "evaluate"}


@dataclass(frozen=True)
class CachedFeatures:
    """What a run keeps beside its arena: the features of `samples` of its `total_samples`."""

    samples: int = 0
    total_samples: int = 0
    memory_bytes: int = 0
    file_bytes: int = 0

    def __str__(self) -> str:
        part = f"{self.samples:,} of " * (self.samples < self.total_samples)
        file = f", {size_text(self.file_bytes)} in swap_dir" * bool(self.file_bytes)
        return (
            f"Cached features: {part}{counted(self.total_samples, 'sample')}, "
            f"{size_text(self.memory_bytes)} of memory{file}"
        )


@contextmanager
def cached_features(runtime: Runtime, feeds: Mapping[str, Feed]) -> Iterator[CachedFeatures | None]:
    """Within the block, the feeds have a shortcut if any gains from it."""
    cache = _Cache(runtime, feeds)
    runtime.caches_features = True
    try:
        report = cache.build()
        for cached in cache.feeds.values() if report else ():
            cached.feed.shortcut = cached.batches
        yield report
    finally:
        runtime.caches_features = False
        cache.release()
        for feed in feeds.values():
            feed.shortcut = None


def room_text(plan: Plan) -> str | None:
    """What can be said of the cache without data."""
    halves = (_worthwhile(plan, mode, set()) for mode in _MODES.values())
    if not (widths := [sum(column_bytes(each)) for each in halves if each]):
        return None
    limit = "the budget" if plan.description.settings.memory_budget else size_text(LIMIT_BYTES)
    return f"Frozen layers' features may be cached: {size_text(widths[0])} a sample, within {limit}"


def _worthwhile(plan: Plan, mode: Mode, unsteady: set[str]) -> Halves | None:
    halves = find_halves(plan, mode, unsteady)
    return halves if halves and halves.saved_share >= _LEAST_SHARE else None


class _Cache:
    def __init__(self, runtime: Runtime, feeds: Mapping[str, Feed]) -> None:
        self._runtime = runtime
        steady = (name for name in _MODES if name in feeds and feeds[name].revision() is not None)
        self.feeds = {name: CachedFeed(runtime, feeds[name], self._refresh) for name in steady}
        self._unsteady: dict[Mode, set[str]] = {mode: set() for mode in _MODES.values()}
        self._reported: CachedFeatures | None = None  # no later build takes more than this
        self._state: tuple[object, ...] = ()

    def build(self) -> CachedFeatures | None:
        self.release()
        runtime, report = self._runtime, CachedFeatures()
        # These two are promised every step, and a watcher may write anywhere.
        if not (runtime.watcher or runtime.clock.profiler) and (found := self._find()):
            if self._reported is None and self._make_room(found):
                found = self._find(probing=False)
            with located(place_of(runtime.description.settings)):
                report = self._allot(found)
            runtime.training_arena.replaced.clear()
        self._state, self._reported = self._current_state(), self._reported or report
        return report if report.samples else None

    def release(self) -> None:
        for feed in self.feeds.values():
            feed.shelf = None

    def _current_state(self) -> tuple[object, ...]:
        runtime = self._runtime
        settings, clock = runtime.description.settings, runtime.clock
        return (
            _Same(runtime.plan),
            _Same(settings.input_scaling),
            runtime.watcher,
            clock.profiler,
            runtime.restores,
            os.getpid(),  # a forked child must not write to its parent's file
        )

    def _refresh(self) -> bool:
        """A callback may have done anything to the model."""
        shelves = [feed.shelf for feed in self.feeds.values() if feed.shelf]
        if self._state != self._current_state() or any(shelf.drawn for shelf in shelves):
            for mode, drawn in [(shelf.halves.mode, shelf.drawn) for shelf in shelves]:
                self._unsteady[mode] |= drawn
            shelves.clear()
            if self._runtime.halt_queue:
                self._runtime.halt_queue()
            self.build()
            return True
        replaced = self._runtime.training_arena.replaced if shelves else set[str]()
        stale = [shelf for shelf in shelves if replaced and replaced & shelf.halves.weights]
        replaced.clear()
        for shelf in stale:
            shelf.forget()
        return bool(stale)

    def _find(self, *, probing: bool = True) -> dict[str, Halves]:
        runtime, found = self._runtime, {}
        for name in self.feeds:
            mode, unsteady = _MODES[name], self._unsteady[_MODES[name]]
            halves = _worthwhile(runtime.plan, mode, unsteady)
            while halves and probing and (more := self._probe(halves)):
                halves = (
                    None if more <= unsteady else _worthwhile(runtime.plan, mode, unsteady | more)
                )
                unsteady |= more
            if halves:
                found[name] = halves
        return found

    def _probe(self, halves: Halves) -> set[str]:
        """A replayed layer in inference mode is taken on trust, and watched as it runs."""
        if all(final.layer.replayable and not final.training for final in halves.nodes):
            return set()
        return Front(self._runtime.training_arena, halves, 1, lambda *_: None).unsteady_nodes()

    def _room_bytes(self, plan: Plan) -> int:
        budget = plan.description.settings.memory_budget
        room_bytes = (budget.size_bytes or 0) - plan.arena_bytes if budget else LIMIT_BYTES
        if self._reported:
            room_bytes = min(room_bytes, self._reported.memory_bytes)
        return max(min(room_bytes, (memory_limit()[0] - plan.arena_bytes) // 2), 0)

    def _make_room(self, found: Mapping[str, Halves]) -> bool:
        """A plan takes all of its budget, so plan again with less, if that pays."""
        runtime, plan = self._runtime, self._runtime.plan
        settings = runtime.description.settings
        budget_bytes = settings.memory_budget and settings.memory_budget.size_bytes
        if not budget_bytes or settings.swap_dir:
            return False
        lengths = {name: feed.length for name, feed in self.feeds.items()}
        needed_bytes = sum(lengths[name] * sum(column_bytes(found[name])) for name in found)
        share = sum(lengths[n] * found[n].saved_share for n in found) / sum(lengths.values())
        room_bytes = self._room_bytes(plan)
        free_bytes = budget_bytes - plan.persistent_bytes - plan.queue_bytes
        for size_bytes in sorted({min(needed_bytes, free_bytes * i // 4) for i in (1, 3)})[::-1]:
            gain = share * size_bytes / needed_bytes
            if size_bytes <= room_bytes or gain < _LEAST_SHARE:
                break
            less = settings.with_properties(memory_budget=budget_bytes - size_bytes)
            with suppress(Error):  # it is less than the smallest budget
                smaller = compile_plan(replace(runtime.description, settings=less), runtime.app)
                now = plan.expected_slowdown * (1 - share * room_bytes / needed_bytes)
                if smaller.expected_slowdown * (1 - gain) < now:
                    runtime.take_plan(replace(smaller, description=runtime.description))
                    return True
        return False

    def _allot(self, found: Mapping[str, Halves]) -> CachedFeatures:
        """The training set is served first."""
        runtime, folder = self._runtime, self._runtime.description.settings.swap_dir
        room_bytes, disk_bytes = self._room_bytes(runtime.plan), self._disk_bytes()
        samples = memory_bytes = file_bytes = 0
        for name, halves in found.items():
            widths, length = column_bytes(halves), self.feeds[name].length
            row_bytes = sum(widths)
            in_memory = min((room_bytes - memory_bytes) // row_bytes, length)
            in_file = min((disk_bytes - file_bytes) // row_bytes, length - in_memory)
            kept = in_memory + in_file
            if kept < length:
                kept -= SPARE_BATCHES * runtime.plan.batch_size
            if kept * halves.saved_share >= _LEAST_SHARE * length:
                rows = Rows(widths, in_memory, in_file, folder)
                self.feeds[name].shelf = Shelf(runtime, halves, rows, kept)
                samples += kept
                memory_bytes += in_memory * row_bytes
                file_bytes += in_file * row_bytes
        total = sum(feed.length for feed in self.feeds.values())
        return CachedFeatures(samples, total, memory_bytes, file_bytes)

    def _disk_bytes(self) -> int:
        """Half of what is free, so that checkpoints still have room."""
        if (folder := self._runtime.description.settings.swap_dir) is None:
            return 0
        try:
            status = os.statvfs(folder)
        except OSError as error:
            raise unusable(folder, error) from None
        free_bytes = status.f_bavail * status.f_frsize // 2
        return min(free_bytes, self._reported.file_bytes) if self._reported else free_bytes


class _Same:
    """Compares by identity, and keeps the object, whose id so cannot pass to another."""

    def __init__(self, held: object) -> None:
        self._held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._held is self._held
