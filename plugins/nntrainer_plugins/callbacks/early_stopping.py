import math
import tempfile
from pathlib import Path
from typing import Any, Literal

import nntrainer_core as nn


class EarlyStopping(nn.Callback):
    """Ends the run once a score has not improved for some epochs, and goes back to the best.

    The best weights wait in a file, not in memory: NAME.early_stopping.safetensors beside
    save_path, or without one in TMPDIR until the run ends.
    """

    monitor: Literal["validation_loss", "validation_accuracy", "loss"] = nn.prop(
        default="validation_loss", help="The score. `loss` is that of training."
    )
    patience: int = nn.prop(default=3, at_least=1, help="Epochs in a row without improvement.")
    min_delta: float = nn.prop(default=0.0, at_least=0, help="What an improvement must exceed.")
    restore_best: bool = nn.prop(
        default=True, help="End with the best epoch's weights, also if the epochs run out."
    )

    examples = (nn.Example(), nn.Example(monitor="loss", patience=2, min_delta=10))

    _folder: tempfile.TemporaryDirectory[str] | None = None

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        if self.monitor != "loss" and not run.validates:
            raise nn.Error(
                f"early_stopping watches {self.monitor}, but there is no validation set. Give a "
                "valid_set or a validation_split, or set its monitor to loss."
            )
        if run.save_path:
            self._file = run.save_path.with_suffix(".early_stopping.safetensors")
        elif self.restore_best:
            self._folder = tempfile.TemporaryDirectory(prefix="nntrainer-")
            self._file = Path(self._folder.name, "best.safetensors")
        state = self._state(run)
        if state["waited"] >= self.patience:
            self._stop(run)
        elif self.restore_best and not self._file.exists():
            state.update(best=None, waited=0)  # there are no weights to go back to

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        state, cost = self._state(run), self._cost(run.history[-1])
        if math.isfinite(cost) and (state["best"] is None or cost < state["best"] - self.min_delta):
            if self.restore_best:
                run.model.save(self._file)
            state.update(best=cost, epoch=run.epoch, waited=0)
            return
        state["waited"] += 1
        exhausted = state["waited"] >= self.patience
        ending = exhausted or run.epoch >= run.last_epoch
        if ending and self.restore_best and state["best"] is not None:
            run.model.load_weights(self._file, progress=False)
        if exhausted:
            self._stop(run)

    def on_fit_end(self, run: nn.TrainingRun) -> None:
        if self._folder:
            self._folder.cleanup()

    def _state(self, run: nn.TrainingRun) -> Any:
        fresh = {"best": None, "epoch": run.model.epoch, "waited": 0}
        return run.state.setdefault(f"early_stopping/{self.monitor}", fresh)

    def _cost(self, result: nn.EpochResult) -> float:
        if self.monitor == "loss" or result.validation is None:
            return result.loss
        if self.monitor == "validation_loss":
            return result.validation.loss
        if result.validation.accuracy is None:
            raise nn.Error("early_stopping watches validation_accuracy, but these labels have none")
        return -result.validation.accuracy

    def _stop(self, run: nn.TrainingRun) -> None:
        since = self._state(run)["epoch"]
        run.stop(f"{self.monitor} has not improved since epoch {since}", finished=True)
