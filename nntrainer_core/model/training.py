"""The training loop."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nntrainer_core.app_context import listeners
from nntrainer_core.context import Producer, place_of
from nntrainer_core.errors import Place, located
from nntrainer_core.model import files
from nntrainer_core.model.feeding import Feed, open_feed
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.scoring import Score, score

if TYPE_CHECKING:
    from nntrainer_core.model.model import Model


@dataclass(frozen=True)
class EpochResult:
    """`epoch` counts from 1. `loss` is the mean over the samples, each before its own update."""

    epoch: int
    loss: float
    samples: int
    seconds: float  # of training, without saving and validation
    validation: Score | None


class History(list[EpochResult]):
    """The results of one `fit`, an epoch each, and the test set's score after the last."""

    test: Score | None = None

    @property
    def loss(self) -> list[float]:
        return [result.loss for result in self]


@dataclass
class TrainingRun:
    """What a callback sees. `samples` and `loss` are for the epoch so far."""

    model: "Model"
    last_epoch: int
    samples_per_epoch: int | None
    epoch: int = 0  # the one in progress, from 1
    samples: int = 0
    loss: float = 0.0
    step_loss: float = 0.0
    history: History = field(default_factory=History)


def fit(
    model: "Model",
    runtime: Runtime,
    data_sets: Mapping[str, Producer],
    *,
    epochs: int,
    shuffle: bool,
    callbacks: Iterable[object],
) -> History:
    settings = runtime.description.settings
    hooks = listeners(runtime.app.hooks, callbacks)
    with ExitStack() as stack:
        # Whatever can be refused is refused before the first step, not an hour after it.
        feeds: dict[str, Feed] = {}
        for name, producer in data_sets.items():
            passes = 1 if name == "test_set" else epochs
            feed = open_feed(
                runtime, producer, "train" if name == "train_set" else "evaluate", passes
            )
            feeds[name] = stack.enter_context(feed)
        for key in ("save_path", "save_best_path"):
            if path := getattr(settings, key):
                with located(place_of(settings), key):
                    files.check_can_save(runtime, path)
        if settings.save_best_path and "valid_set" not in feeds:
            where = (place_of(settings) or Place()).text("save_best_path")
            warnings.warn(f"{where}: not written, as there is no validation set", stacklevel=3)
        best = (-math.inf, -math.inf)

        run = TrainingRun(
            model, runtime.epoch + epochs, feeds["train_set"].samples_per_epoch, runtime.epoch
        )
        hooks.on_fit_begin(run=run)
        stack.callback(hooks.on_fit_end, run=run)
        for _ in range(epochs):
            run.epoch, run.samples, run.loss = runtime.epoch + 1, 0, 0.0
            hooks.on_epoch_begin(run=run)
            start = time.perf_counter()
            for program in runtime.waiting_for(
                feeds["train_set"].batches(runtime.epoch, shuffle=shuffle), "train"
            ):
                run.step_loss = runtime.train(program)
                run.samples += program.samples
                run.loss += (run.step_loss - run.loss) * program.samples / run.samples
                hooks.on_step_end(run=run)
            runtime.finish_group()
            seconds = time.perf_counter() - start
            runtime.epoch += 1
            if settings.save_path:
                files.save(runtime, settings.save_path)
            valid = feeds.get("valid_set")
            validation = score(runtime, valid, runtime.epoch - 1) if valid else None
            if settings.save_best_path and validation:
                merit = (validation.accuracy or 0.0, -validation.loss)
                if merit > best:
                    best = merit
                    files.save(runtime, settings.save_best_path)
            run.history.append(EpochResult(run.epoch, run.loss, run.samples, seconds, validation))
            hooks.on_epoch_end(run=run)
        if "test_set" in feeds:
            run.history.test = score(runtime, feeds["test_set"])
    return run.history
