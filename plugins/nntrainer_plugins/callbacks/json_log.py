import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import nntrainer_core as nn

_START = b'{"event": "'
_MAX_LINE_BYTES = 4096


class JsonLog(nn.Callback):
    """Writes a line of JSON for each epoch, and if asked for every few steps.

    The log follows the model: at the start it drops the lines that lie past the model's counters,
    so after a kill and a resume each event is there once, and a new model starts a new log.
    """

    path: Path = nn.prop(help="The JSON Lines file.")
    steps: int | None = nn.prop(default=None, at_least=1, help="Also log every so many steps.")

    examples = (nn.Example(setup=lambda folder: {"path": folder / "log.jsonl"}, steps=2),)

    _file: BinaryIO | None = None

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        nn.check_writable(self.path)
        with self._writing():
            self._file = file = open(self.path, "a+b")  # noqa: SIM115 (on_fit_end closes it)
            file.seek(0)
            if not _START.startswith(file.read(len(_START)).rstrip(b"\0")):
                raise nn.Error(f"{self.path} holds something other than a training log")
            file.seek(0)
            file.truncate(_bytes_up_to(file, run.model.epoch, run.model.iteration))

    def on_step_end(self, run: nn.TrainingRun) -> None:
        if not self.steps:
            return
        if run.model.iteration % self.steps == 0:
            self._write(run, "step", samples=run.samples, loss=run.step_loss)
        saves = run.model.description.settings.save_steps
        if saves and run.model.iteration % saves == 0:
            self._sync()

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        result = run.history[-1]
        values: dict[str, Any] = {"samples": result.samples, "loss": result.loss}
        if score := result.validation:
            values |= {"validation_loss": score.loss, "validation_accuracy": score.accuracy}
        self._write(run, "epoch", **values, seconds=round(result.seconds, 6))
        self._sync()

    def on_fit_end(self, run: nn.TrainingRun) -> None:
        if self._file is None:
            return
        try:
            if score := run.history.test:
                self._write(
                    run, "test", samples=score.samples, loss=score.loss, accuracy=score.accuracy
                )
            self._sync()
        finally:
            with suppress(OSError):
                self._file.close()
            self._file = None

    def _write(self, run: nn.TrainingRun, event: str, **values: float | None) -> None:
        assert self._file is not None
        record = {"event": event, "epoch": run.epoch, "iteration": run.model.iteration}
        record |= {k: v if v is None or math.isfinite(v) else None for k, v in values.items()}
        with self._writing():
            self._file.write(json.dumps(record | {"time": round(time.time(), 3)}).encode() + b"\n")
            self._file.flush()

    def _sync(self) -> None:
        """A checkpoint follows, and must not outlive the lines before it in a power cut."""
        assert self._file is not None
        with self._writing():
            os.fsync(self._file.fileno())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise nn.Error(f"cannot write {self.path}: {error.strerror or error}") from None


def _bytes_up_to(file: BinaryIO, epoch: int, iteration: int) -> int:
    """The length of the whole lines whose events a model with these counters has been through."""
    kept_bytes = 0
    while (line := file.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
        try:
            record = json.loads(line)
            ahead = record["event"] != "step" and record["epoch"] > epoch
            # A run that goes on will be tested again at its end.
            if ahead or record["iteration"] > iteration or record["event"] == "test":
                break
        except (ValueError, TypeError, KeyError, RecursionError):
            break
        kept_bytes += len(line)
    return kept_bytes
