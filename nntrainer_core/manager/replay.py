"""Steps that are bound to the arena, and the replay from C of those that only call kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array, Plugin, calling
from nntrainer_core.errors import PluginError
from nntrainer_core.kernels.recording import Formulas, Recording, Replay
from nntrainer_core.manager.collector import paused_collector
from nntrainer_core.manager.contexts import METHODS
from nntrainer_core.manager.schedule import Step


@dataclass(eq=False, slots=True)
class Task:
    """Step number `index`, ready to run. With a `gate`, it is due only if that says `when`."""

    index: int
    step: Step
    call: Callable[[], Any]
    plugin: Plugin | None
    arena: Array
    replayable: bool
    gate: Array | None = None
    when: bool = True
    recording: Recording | None = None

    @property
    def due(self) -> bool:
        return self.gate is None or bool(self.gate.item()) is self.when

    def run(self) -> None:
        try:
            returned = self.call()
            if returned is not None and not np.may_share_memory(returned, self.arena):
                raise PluginError("returned its result, but must write it, as in ctx.output = y")
        except Exception:
            if self.plugin is None:
                raise
            # Entered only now, to keep its cost out of the steps that succeed.
            with calling(self.plugin, METHODS[self.step.operation]):
                raise


class Replayer:
    """Records each task the first time that it runs, and joins neighbours into one call of C.

    `reached` is the index of the step that is running, or that raised.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.reached = 0
        self._tasks = tasks
        self._formulas = Formulas()
        self._isa = kernels.isa()
        self._stages: list[tuple[list[Task], Replay | None]] | None = None

    def run(self) -> None:
        if self._isa != kernels.isa():
            self._isa, self._stages = kernels.isa(), None
            for task in self._tasks:
                task.recording = None
        if self._stages is not None:
            self._run(self._stages)
            return
        with paused_collector():
            self._stages = list(map(_stage, (list(g) for _, g in groupby(self._tasks, _kind))))
            self._run(self._stages)

    def _run(self, stages: Sequence[tuple[list[Task], Replay | None]]) -> None:
        for tasks, replay in stages:
            first = tasks[0]
            if first.gate is not None and not first.due:
                continue
            self.reached = tasks[-1].index
            # Where C stops at a bad index, the step runs again here, and says what is wrong.
            for task in tasks[replay.run() :] if replay else tasks:
                self.reached = task.index
                if task.replayable and task.recording is None:
                    self._record(task)
                else:
                    task.run()

    def _record(self, task: Task) -> None:
        recording = Recording(self._formulas)
        recording.take(task.run)
        if recording.spoiled:
            task.replayable = False
        else:
            task.recording, self._stages = recording, None


def _kind(task: Task) -> object:
    return task.recording is None, id(task.gate), task.when


def _stage(tasks: list[Task]) -> tuple[list[Task], Replay | None]:
    recordings = [task.recording for task in tasks if task.recording]
    return tasks, Replay(recordings) if recordings else None
