"""Ways to ask one model many times, which the checks do by the thousand."""

from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import nntrainer_core as nn
from nntrainer_sdk.conformance.memory import Run, Watcher


class Stopped(Exception):
    """Ends a training step before it is counted, so that the next has the same random masks."""


class Rewind:
    """Puts the arena of a model that it has watched back as it first found it."""

    def __init__(self) -> None:
        self._found: tuple[nn.Array, nn.Array] | None = None

    def watch(self, watcher: Watcher, view: nn.StepView, run: Run) -> None:
        if self._found is None:
            self._found = view.arena, view.arena[: view.plan.persistent_bytes].copy()
        watcher(view, run)
        if view.mode == "train" and view.step is view.plan.routes["train"].schedule.steps[-1]:
            raise Stopped

    def restore(self) -> None:
        if self._found:
            arena, persistent = self._found
            arena[: len(persistent)], arena[len(persistent) :] = persistent, 0


# For each model and number of samples, the steps of training up to the check of the loss.
_FORWARD = WeakKeyDictionary[nn.Model, dict[int, list[tuple[nn.StepView, Run]]]]()


def run_forward(
    model: nn.Model, inputs: Sequence[nn.Array], labels: Sequence[nn.Array], watcher: Watcher
) -> None:
    """The forward half of a training step. The watcher sees the check, which does not run."""
    known, steps = _FORWARD.setdefault(model, {}), list[tuple[nn.StepView, Run]]()

    def note(view: nn.StepView, run: Run) -> None:
        if view.step.operation == "check":
            steps.append((view, lambda: None))
            raise Stopped
        steps.append((view, run))

    if (samples := len(inputs[0])) not in known:
        with model.watch(note), suppress(Stopped):
            model.train_step(inputs, labels)
        known[samples] = steps
    feed, _ = known[samples][0]
    for (kind, index), tensor in feed.step.writes.items():
        feed.array(tensor)[...] = (inputs if kind == "input" else labels)[int(index)]
    for view, run in known[samples]:
        watcher(view, run)
