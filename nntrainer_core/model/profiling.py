"""The profiler: where a model's time goes."""

import os
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

from nntrainer_core.manager import StepView
from nntrainer_core.model.storage import atomic_write

# The trace keeps the latest events, at 32 bytes each.
TRACE_EVENTS = 100_000


@dataclass(frozen=True, slots=True)
class ProfileEvent:
    """One stretch of time, on the clock of `time.perf_counter_ns`.

    `phase` is a step's operation, "data" for the wait for a batch, or a name that a plugin gave to
    `ctx.timed`. Those last are `nested` in a step, whose time includes theirs.
    """

    mode: str
    layer: str
    phase: str
    start_ns: int
    duration_ns: int
    flops: int = 0
    live_bytes: int = 0
    nested: bool = False


@dataclass(slots=True)
class ProfileRow:
    """The events of one mode, layer and phase. `live_bytes` is the most at any of them."""

    mode: str
    layer: str
    phase: str
    nested: bool
    calls: int = 0
    total_ms: float = 0.0
    min_ms: float = float("inf")
    max_ms: float = 0.0
    flops: int = 0
    live_bytes: int = 0

    @property
    def mean_ms(self) -> float:
        return self.total_ms / self.calls

    @property
    def gflops(self) -> float | None:
        """GFLOP/s, if the layer declares its arithmetic."""
        return self.flops / self.total_ms / 1e6 if self.flops and self.total_ms else None


class Profile:
    """What `Model.profile` has measured so far. `rows` are in the order of their first events."""

    def __init__(self) -> None:
        self.rows: list[ProfileRow] = []
        self._numbers: dict[tuple[str, str, str, bool], int] = {}
        self._trace = array("q")  # a ring of (row, start, duration, live bytes)
        self._events = 0

    @property
    def total_ms(self) -> float:
        return sum(row.total_ms for row in self.rows if not row.nested)

    @property
    def data_ms(self) -> float:
        """The part of the total that was spent waiting for batches."""
        return sum(row.total_ms for row in self.rows if row.phase == "data" and not row.nested)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last 100,000 events in Chrome's trace format, which Perfetto opens."""
        import json

        with atomic_write(path) as file:
            dropped = max(0, self._events - TRACE_EVENTS)
            file.write(b'{"otherData": {"dropped_events": %d}, "traceEvents": [' % dropped)
            for i, event in enumerate(self._trace_events(dropped)):
                file.write(b",\n"[not i :] + json.dumps(event).encode())
            file.write(b"\n]}\n")

    def _trace_events(self, first: int) -> Iterator[dict[str, Any]]:
        for i in range(first, self._events):
            at = 4 * (i % TRACE_EVENTS)
            number, start_ns, duration_ns, live_bytes = self._trace[at : at + 4]
            row, where = self.rows[number], {"ts": start_ns / 1e3, "pid": 0, "tid": 0}
            name = f"{row.layer} {row.phase}".strip()
            yield {"name": name, "cat": row.mode, "ph": "X", "dur": duration_ns / 1e3, **where}
            if live_bytes:
                yield {"name": "live", "ph": "C", "args": {"bytes": live_bytes}, **where}

    def _add(self, event: ProfileEvent) -> None:
        key = event.mode, event.layer, event.phase, event.nested
        number = self._numbers.setdefault(key, len(self.rows))
        if number == len(self.rows):
            self.rows.append(ProfileRow(*key))
        row, ms = self.rows[number], event.duration_ns / 1e6
        row.calls += 1
        row.total_ms += ms
        row.min_ms, row.max_ms = min(row.min_ms, ms), max(row.max_ms, ms)
        row.flops += event.flops
        row.live_bytes = max(row.live_bytes, event.live_bytes)
        at = 4 * (self._events % TRACE_EVENTS)
        entry = number, event.start_ns, event.duration_ns, event.live_bytes
        self._trace[at : at + 4] = array("q", entry)
        self._events += 1


class Profiler:
    """Takes the times. The listeners hear of a batch's events after it, so that they add nothing
    to those times, and one that raises cannot leave half a step."""

    def __init__(self, notify: Callable[..., object] | None) -> None:
        self.profile = Profile()
        self._notify = notify
        self._waiting: list[ProfileEvent] = []
        self._mode = ""

    def step(self, view: StepView, run: Callable[[], None]) -> None:
        self._mode, step = view.mode, view.step
        start = perf_counter_ns()
        run()
        duration = perf_counter_ns() - start
        if step.operation not in ("feed", "fetch"):
            route = view.plan.routes[view.mode]
            live_bytes = view.plan.persistent_bytes + int(route.live_bytes[view.index])
            sizes = route.network.flops(step, view.samples), live_bytes
            event = ProfileEvent(view.mode, step.node, step.operation, start, duration, *sizes)
            self._waiting.append(event)

    @contextmanager
    def timed(self, layer: str, phase: str, mode: str | None = None) -> Iterator[None]:
        """Without a mode, the event lies within the step that is running."""
        start = perf_counter_ns()
        try:
            yield
        finally:
            times = start, perf_counter_ns() - start
            event = ProfileEvent(mode or self._mode, layer, phase, *times, nested=mode is None)
            self._waiting.append(event)

    def report(self) -> None:
        events, self._waiting = self._waiting, []
        for event in events:
            self.profile._add(event)
        for event in events if self._notify else ():
            self._notify(event=event)  # type: ignore[misc]
