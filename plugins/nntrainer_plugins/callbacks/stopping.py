"""Callbacks that interrupt a run, which is then saved and can be resumed."""

import os
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

import nntrainer_core as nn


class TimeLimit(nn.Callback):
    """Stops at the end of the first step past a time. A resumed run has the whole time again."""

    seconds: float = nn.prop(at_least=0, help="From the start of this call of `fit`.")

    examples = (nn.Example(seconds=3600),)

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        self._end = time.monotonic() + self.seconds

    def on_step_end(self, run: nn.TrainingRun) -> None:
        if time.monotonic() >= self._end:
            run.stop(f"the time limit of {self.seconds:g} s was reached")


class StopWhen(nn.Callback):
    """Stops after the current step when another thread sets an event, or a file appears."""

    event: object = nn.prop(default=None, help="A `threading.Event`, or anything with `is_set`.")
    path: Path | None = nn.prop(default=None, help="No step is begun while this file exists.")

    examples = (nn.Example(setup=lambda folder: {"path": folder / "stop"}),)

    def validate(self) -> None:
        if self.event is None and self.path is None:
            raise nn.Error("stop_when needs an event or a path")
        if self.event is not None and not callable(getattr(self.event, "is_set", None)):
            raise nn.Error(f"found {self.event!r:.60}, but it needs a threading.Event", key="event")

    def on_step_end(self, run: nn.TrainingRun) -> None:
        event: Any = self.event
        if event is not None and event.is_set():
            run.stop("the event was set")
        if self.path and os.access(self.path, os.F_OK):
            run.stop(f"{self.path} exists")

    on_fit_begin = on_epoch_begin = on_step_end


class StopOnSignal(nn.Callback):
    """Makes SIGINT and SIGTERM finish the step, save and stop. `nntrainer train` always has it.

    A second signal acts as it would have without. It does nothing outside the main thread, or for
    a signal that the process ignores.
    """

    _received: signal.Signals | None = None
    _before: dict[signal.Signals, Any] | None = None

    @property
    def received(self) -> signal.Signals | None:
        """The signal that stopped the last run."""
        return self._received

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        def handle(number: int, frame: FrameType | None) -> None:
            self._received = signal.Signals(number)
            run.stop(f"{self._received.name} was received")
            self._restore()

        self._received, self._before = None, {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._before[number] = handler
                    signal.signal(number, handle)

    def on_fit_end(self, run: nn.TrainingRun) -> None:
        self._restore()
        self._before = None

    def _restore(self) -> None:
        for number, handler in (self._before or {}).items():
            signal.signal(number, handler)
