"""The training loop."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from nntrainer_core.app_context import listeners
from nntrainer_core.context import Producer, place_of
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.manager import deferred_interrupts
from nntrainer_core.model import files
from nntrainer_core.model.feeding import Feed, open_feed
from nntrainer_core.model.resuming import check_position, note_position
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.scoring import Score, score
from nntrainer_core.model.summary import may_cache_features

if TYPE_CHECKING:
    from nntrainer_core.model.feature_cache import CachedFeatures
    from nntrainer_core.model.model import Model


@dataclass(frozen=True)
class EpochResult:
    """`epoch` counts from 1. `loss` is the mean over the samples, each before its own update."""

    epoch: int
    loss: float
    samples: int
    seconds: float  # of this call's training, without validation
    validation: Score | None


class History(list[EpochResult]):
    """The results of one `fit`, an epoch each, and the test set's score after the last.

    `stopped` is the reason that a callback gave, if one ended the run. `cached_features` says what
    the run keeps from epoch to epoch, if anything, and is set before it begins.
    """

    test: Score | None = None
    stopped: str | None = None
    cached_features: "CachedFeatures | None" = None

    @property
    def loss(self) -> list[float]:
        return [result.loss for result in self]


@dataclass
class TrainingRun:
    """What a callback sees. `samples` and `loss` are for the epoch so far.

    `state` goes into every checkpoint, so it holds only what JSON can. It is empty at the start,
    unless the run is resumed or the one before it was cut off.
    """

    model: "Model"
    last_epoch: int
    samples_per_epoch: int | None
    epoch: int = 0  # the one in progress, from 1
    samples: int = 0
    loss: float = 0.0
    step_loss: float = 0.0
    history: History = field(default_factory=History)
    state: dict[str, Any] = field(default_factory=dict)
    save_path: Path | None = None
    validates: bool = False
    _finished: bool = False

    def stop(self, reason: str = "a callback asked for it", *, finished: bool = False) -> None:
        """End the run after the current batch, and save it. Any thread may call this.

        A run that is `finished` still scores its test set; any other is meant to be resumed.
        """
        self._finished |= finished
        self.history.stopped = self.history.stopped or reason or "no reason was given"


class _Stopped(Exception):
    """The run has to stop in the middle of a pass."""


def fit(
    model: "Model",
    runtime: Runtime,
    data_sets: Mapping[str, Producer],
    *,
    epochs: int,
    shuffle: bool,
    callbacks: Iterable[object],
    save_path: Path | None,
    resumed: bool,
) -> History:
    hooks = listeners(runtime.app.hooks, callbacks)
    with ExitStack() as stack:
        # Whatever can be refused is refused before the first step, not an hour after it.
        feeds = _open(runtime, data_sets, epochs, stack)
        _check_saving(runtime, save_path, validates="valid_set" in feeds)
        if epochs:
            feeds["train_set"].take_checksum()
        check_position(runtime, data_sets["train_set"], feeds["train_set"])
        stack.callback(note_position, runtime, data_sets["train_set"], feeds["train_set"])
        _check_learning(runtime, epochs)
        state = runtime.run_state
        if state.finished and not resumed:
            state.callbacks = {}
        run = TrainingRun(
            model,
            runtime.epoch + epochs,
            feeds["train_set"].samples_per_epoch,
            runtime.epoch,
            state=state.callbacks,
            save_path=save_path,
            validates="valid_set" in feeds,
        )
        if _may_cache(runtime, epochs, resumed):
            from nntrainer_core.model.feature_cache import cached_features

            run.history.cached_features = stack.enter_context(cached_features(runtime, feeds))
        stack.callback(hooks.on_fit_end, run=run)
        hooks.on_fit_begin(run=run)
        _Loop(runtime, run, hooks, feeds, shuffle).run()
    return run.history


class _Loop:
    """A checkpoint is written only between events, so each is replayed whole or not at all."""

    def __init__(
        self,
        runtime: Runtime,
        run: TrainingRun,
        hooks: pluggy.HookRelay,
        feeds: Mapping[str, Feed],
        shuffle: bool,
    ) -> None:
        self._runtime, self._run, self._hooks = runtime, run, hooks
        self._feeds, self._shuffle = feeds, shuffle
        self._unsaved = False

    def run(self) -> None:
        runtime, run = self._runtime, self._run
        try:
            with suppress(_Stopped):
                while runtime.epoch < run.last_epoch and not run.history.stopped:
                    self._epoch()
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()
        if "test_set" in self._feeds:
            with suppress(_Stopped):
                run.history.test = self._score("test_set", 0)

    def _epoch(self) -> None:
        runtime, run, state = self._runtime, self._run, self._runtime.run_state
        run.epoch, run.samples, run.loss = runtime.epoch + 1, state.samples, state.loss
        state.finished = False
        self._hooks.on_epoch_begin(run=run)
        start = time.perf_counter()
        self._steps()
        self._unsaved = True
        runtime.finish_group()
        seconds = time.perf_counter() - start
        try:
            validation = self._score("valid_set", runtime.epoch) if run.validates else None
        except Exception:
            self._save()  # the steps were sound, and a resume begins with this validation
            raise
        state = runtime.run_state
        with deferred_interrupts():
            runtime.epoch += 1
            state.samples, state.loss = 0, 0.0
            state.length = state.checksum = state.mark = None
            self._unsaved = True
        run.history.append(EpochResult(run.epoch, run.loss, run.samples, seconds, validation))
        if validation:
            self._save_if_best(validation)
        try:
            self._hooks.on_epoch_end(run=run)
        finally:
            self._save()

    def _steps(self) -> None:
        runtime, run, feed = self._runtime, self._run, self._feeds["train_set"]
        on_step_end, clock = self._hooks.on_step_end, runtime.clock
        listened_to = bool(on_step_end.get_hookimpls())
        every = runtime.description.settings.save_steps
        start, mark = runtime.run_state.samples, runtime.run_state.mark
        given = feed.batches(runtime.epoch, shuffle=self._shuffle, start=start, mark=mark)
        with closing(given):
            batches = runtime.waiting_for(given, "train")
            while not run.history.stopped:
                try:
                    program = next(batches, None)
                except Exception:
                    self._save()  # the steps were sound, and a resume begins with this batch
                    raise
                if program is None:
                    return
                before = clock.iteration
                try:
                    runtime.train(program)
                finally:
                    # Ctrl-C is raised as the step ends, and the position must include that step.
                    if clock.iteration != before:
                        run.step_loss, state = program.loss, runtime.run_state
                        run.samples += program.samples
                        run.loss += (run.step_loss - run.loss) * program.samples / run.samples
                        state.samples, state.loss = run.samples, run.loss
                        state.length, state.checksum = feed.length, feed.checksum
                        state.mark = feed.mark
                        self._unsaved = runtime.has_read_data = True
                if listened_to:
                    on_step_end(run=run)
                if every and not clock.iteration % every:
                    self._save()
        raise _Stopped

    def _score(self, name: str, epoch: int) -> Score:
        def give_up_if_stopped() -> None:
            if self._run.history.stopped and not self._run._finished:
                raise _Stopped

        self._feeds[name].before_batch = give_up_if_stopped
        return score(self._runtime, self._feeds[name], epoch)

    def _save(self) -> None:
        runtime, run = self._runtime, self._run
        runtime.run_state.finished = run._finished or runtime.epoch >= run.last_epoch
        runtime.run_state.callbacks = run.state  # a callback may have loaded another file's
        if run.save_path and self._unsaved:
            with deferred_interrupts():
                self._unsaved = False
                files.save(runtime, run.save_path)

    def _save_if_best(self, found: Score) -> None:
        state, path = self._runtime.run_state, self._runtime.description.settings.save_best_path
        if not path:
            return
        accuracy, loss = found.accuracy or 0.0, math.inf if math.isnan(found.loss) else found.loss
        # A score on another validation set, or of a file that is gone, is nothing to beat.
        best = state.best if path.exists() else None
        if best is None or best[2] != found.samples or (accuracy, -loss) > (best[0], -best[1]):
            state.best = (accuracy, loss, found.samples)
            files.save(self._runtime, path)


def _open(
    runtime: Runtime, data_sets: Mapping[str, Producer], epochs: int, stack: ExitStack
) -> dict[str, Feed]:
    settings = runtime.description.settings
    ahead = max(producer.buffer_size for producer in data_sets.values())
    # Under a budget, the room would be taken from the step, which might then round differently.
    if ahead > runtime.plan.queued_batches and not settings.memory_budget:
        runtime.change(replace(runtime.description, queued_batches=ahead), move=True)
    split = settings.validation_split > 0
    training = open_feed(runtime, data_sets["train_set"], "train", epochs, split=split)
    feeds = {"train_set": stack.enter_context(training)}
    if split:
        feeds["valid_set"] = stack.enter_context(closing(feeds["train_set"].held_out()))
    for name, passes in ("valid_set", epochs), ("test_set", 1):
        if name in data_sets:
            feed = open_feed(runtime, data_sets[name], "evaluate", passes)
            feeds[name] = stack.enter_context(feed)
    return feeds


def _may_cache(runtime: Runtime, epochs: int, resumed: bool) -> bool:
    """What is left of a longer run is cached as that was, so that it rounds alike."""
    goes_on = resumed or runtime.epoch + epochs == runtime.description.settings.epochs
    passes = epochs + runtime.epoch if epochs and goes_on else epochs
    # A run inside a callback would take the room twice, and hide changes from the outer cache.
    return passes > 1 and not runtime.caches_features and may_cache_features(runtime.plan)


def _check_saving(runtime: Runtime, save_path: Path | None, *, validates: bool) -> None:
    settings = runtime.description.settings
    for key, path in ("save_path", save_path), ("save_best_path", settings.save_best_path):
        if path:
            with located(place_of(settings), key):
                files.check_can_save(runtime, path)
    best = settings.save_best_path
    if validates and best and save_path and best.resolve() == save_path.resolve():
        raise Error(
            "the run is saved to the same file, so later epochs would replace the best one",
            key="save_best_path",
            place=place_of(settings),
        )
    if best and not validates:
        where = (place_of(settings) or Place()).text("save_best_path")
        warnings.warn(f"{where}: not written, as there is no validation set", stacklevel=4)


def _check_learning(runtime: Runtime, epochs: int) -> None:
    settings = runtime.description.settings
    chosen = settings.train_only or settings.freeze or runtime.provenance.pretrained
    if epochs and chosen and not runtime.plan.trainable:
        warnings.warn("every weight is frozen, so training changes nothing", stacklevel=4)
