"""A training run as it is shown: a bar on a terminal, and occasional lines anywhere else."""

import sys
import threading
import time
from typing import NoReturn

import nntrainer_core as nn
from nntrainer_plugins.commands.wording import score_text

LINE_INTERVAL_SECONDS = 10.0


class Report:
    """A callback that prints a line for each epoch. Its subclasses show the time between."""

    def on_epoch_begin(self, run: nn.TrainingRun) -> None:
        self._start, self._samples_before = time.monotonic(), run.samples

    def _speed(self, run: nn.TrainingRun, seconds: float) -> float:
        """A resumed epoch's earlier samples took none of this time."""
        return (run.samples - self._samples_before) / max(seconds, 1e-9)

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        result = run.history[-1]
        validation = f"; validation {score_text(result.validation)}" if result.validation else ""
        nn.Command.say(
            f"{_title(run)}: loss {result.loss:.4g}{validation} "
            f"({result.seconds:.1f} s, {self._speed(run, result.seconds):,.0f} samples/s)"
        )


class Lines(Report):
    """For logs: a line now and then within a long epoch."""

    def on_epoch_begin(self, run: nn.TrainingRun) -> None:
        super().on_epoch_begin(run)
        self._shown = self._start

    def on_step_end(self, run: nn.TrainingRun) -> None:
        now = time.monotonic()
        if now - self._shown > LINE_INTERVAL_SECONDS:
            self._shown = now
            speed, total = self._speed(run, now - self._start), run.samples_per_epoch
            done = (
                f"{run.samples:,}/{total:,} samples" if total else nn.counted(run.samples, "sample")
            )
            nn.Command.say(f"{_title(run)}: {done}, {_status(run, speed)}")


class Bar(Report):
    """One bar for each epoch, which that epoch's line then replaces."""

    def __init__(self) -> None:
        from tqdm import tqdm

        # Or tqdm starts a thread and imports multiprocessing, on a device short of memory.
        tqdm.monitor_interval = 0
        tqdm.set_lock(threading.RLock())
        self._make = tqdm
        self._bar: tqdm[NoReturn] | None = None

    def on_epoch_begin(self, run: nn.TrainingRun) -> None:
        done = "{percentage:3.0f}%|{bar}|" if run.samples_per_epoch else "{n:,} samples"
        super().on_epoch_begin(run)
        self._shown = 0.0
        self._bar = self._make(
            desc=_title(run),
            total=run.samples_per_epoch,
            bar_format="{desc}: " + done + " {unit}",
            unit="",
            file=sys.stdout,
            leave=False,
            dynamic_ncols=True,
        )

    def on_step_end(self, run: nn.TrainingRun) -> None:
        now = time.monotonic()
        if self._bar is not None and now - self._shown > 0.1:
            self._shown = now
            self._bar.n = run.samples
            self._bar.unit = _status(run, self._speed(run, now - self._start))
            self._bar.refresh()

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        self.on_fit_end()
        super().on_epoch_end(run)

    def on_fit_end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def progress_report() -> Report:
    return Bar() if sys.stdout.isatty() else Lines()


def _title(run: nn.TrainingRun) -> str:
    return f"Epoch {run.epoch}/{run.last_epoch}"


def _status(run: nn.TrainingRun, samples_per_second: float) -> str:
    """The time left is that of the whole run, which is what its owner is waiting for."""
    status = f"loss {run.loss:.4g}, {samples_per_second:,.0f} samples/s"
    if run.samples_per_epoch is None:
        return status
    samples_left = (run.last_epoch - run.epoch + 1) * run.samples_per_epoch - run.samples
    minutes, seconds = divmod(round(samples_left / samples_per_second), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{status}, {f'{hours}:{minutes:02}' if hours else minutes}:{seconds:02} left"
