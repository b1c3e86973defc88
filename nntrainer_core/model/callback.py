"""The base class of callbacks that have a name and properties."""

from typing import ClassVar

from nntrainer_core.context import Plugin
from nntrainer_core.model.training import TrainingRun


class Callback(Plugin):
    """Watches or steers a run. What must outlast a resume belongs in `run.state`."""

    plugin_kind: ClassVar[str] = "callback"
    plugin_group: ClassVar[str] = "nntrainer.callbacks"

    def on_fit_begin(self, run: TrainingRun) -> None:
        """The model is planned, the data sets are open, and any checkpoint is loaded."""

    def on_epoch_begin(self, run: TrainingRun) -> None:
        """Before an epoch's first batch, or the first after a resume, when `run.samples` > 0."""

    def on_step_end(self, run: TrainingRun) -> None:
        """After a batch's updates."""

    def on_epoch_end(self, run: TrainingRun) -> None:
        """After validation, and before `save_path` is written. `run.history[-1]` is the result."""

    def on_fit_end(self, run: TrainingRun) -> None:
        """The run is over, finished or not, even if an earlier callback refused to begin it."""
