"""Watchers that hold a step to its declarations, by poisoning the arena and comparing it."""

from collections.abc import Callable, Iterable

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, index_of

Run = Callable[[], None]
Watcher = Callable[[nn.StepView, Run], None]

METHODS = {
    "forward": "forward",
    "gradient": "calc_gradient",
    "derivative": "calc_derivative",
    "backward": "backward",
    "update": "update",
}

# As float32, bytes of 0xFF are NaN. A maximum or a comparison can swallow NaN, so there is also
# 0x7E, which is 8e37.
POISONS = (0xFF, 0x7E)

_RESULTS = ("output", "input_grad", "grad", "loss")


def where(view: nn.StepView) -> str:
    """The method that a step calls, with the layer's name if it is inside a composite."""
    inner = view.step.node.partition("/")[2]
    return METHODS[view.step.operation] + (f" of '{inner}'" if inner else "")


def results(view: nn.StepView) -> dict[tuple[str, int | str], nn.Array]:
    return {role: view.array(t) for role, t in view.step.writes.items() if role[0] in _RESULTS}


def results_over_nan(view: nn.StepView, run: Run) -> None:
    """Fill a step's results with NaN, and require that none is left."""
    for array in results(view).values():
        array[...] = np.nan
    run()
    for (kind, key), array in results(view).items():
        if (left := np.isnan(array)).any():
            raise Broken(
                f"{kind} {key!r} was filled with NaN before {where(view)}, and {left.sum()} of its "
                f"{left.size} values are NaN after it, the first at "
                f"{list(index_of(int(left.argmax()), left.shape))}"
            )


def poisoned(poison: int) -> Watcher:
    """During a step, all but its reads and results is poison: scratch, guards and other tensors."""

    def watcher(view: nn.StepView, run: Run) -> None:
        step, before = view.step, view.arena.copy()
        written = [tensor for role, tensor in step.writes.items() if role[0] in _RESULTS]
        for gap in _outside(view, [*step.reads.values(), *written]):
            view.arena[gap] = poison
        run()
        for gap in _outside(view, step.writes.values()):
            view.arena[gap] = before[gap]

    return watcher


def writes_guarded(view: nn.StepView, run: Run) -> None:
    """Require that a step changes no byte outside what it writes."""
    step, arena = view.step, view.arena
    guarded = _outside(view, step.writes.values())
    original = arena.copy()
    # Stray zeros would not show in bytes that are zero already.
    for gap in _outside(view, step.tensors):
        arena[gap] = 0xA5
    before = arena.copy()
    run()
    if not all(np.array_equal(arena[gap], before[gap]) for gap in guarded):
        changed = np.concatenate([g.start + np.flatnonzero(arena[g] != before[g]) for g in guarded])
        spans = {role: _span(view, t) for role, t in {**step.reads, **step.writes}.items()}
        first = int(changed[0])
        kind, key = role = min(
            spans, key=lambda r: max(spans[r].start - first, first - spans[r].stop + 1)
        )
        span, name = spans[role], f"{kind} {key!r}"
        place = f"in {name}, which it may only read"
        if first >= span.stop:
            place = f"{first - span.stop} bytes past the end of {name}"
        elif first < span.start:
            place = f"{span.start - first} bytes before the start of {name}"
        raise Broken(f"{where(view)} changed {len(changed)} bytes, the first {place}")
    for gap in guarded:
        arena[gap] = original[gap]


def twice(view: nn.StepView, run: Run) -> None:
    """Run a step, put back what it reads, and run it again, as a recomputation would."""
    read = [_span(view, tensor) for tensor in view.step.reads.values()]
    before = [view.arena[span].copy() for span in read]
    run()
    for span, values in zip(read, before, strict=True):
        view.arena[span] = values
    run()


def with_late_transfers(watcher: Watcher) -> Watcher:
    """Start each transfer of the swap file only when it is awaited, so that none is under way
    while `watcher` poisons or compares the arena."""
    queue: list[tuple[nn.Tensor, Run]] = []

    def late(view: nn.StepView, run: Run) -> None:
        step = view.step
        if step.operation in ("read", "write"):
            queue.append((step.tensors[0], run))
            return
        while step.operation == "await" and any(t is step.tensors[0] for t, _ in queue):
            queue.pop(0)[1]()
        watcher(view, run)

    return late


def _span(view: nn.StepView, tensor: nn.Tensor) -> slice:
    start = view.plan.offset_bytes(tensor, view.mode)
    return slice(start, start + view.array(tensor).nbytes)


def _outside(view: nn.StepView, tensors: Iterable[nn.Tensor]) -> list[slice]:
    """The stretches of the arena in which none of them lies, in order."""
    gaps, end = [], 0
    for span in sorted((_span(view, tensor) for tensor in tensors), key=lambda each: each.start):
        if end < span.start:
            gaps.append(slice(end, span.start))
        end = max(end, span.stop)
    return [*gaps, slice(end, len(view.arena))]
