"""What users call."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

from nntrainer_core.app_context import AppContext
from nntrainer_core.app_context import listeners as hooks_with
from nntrainer_core.context import Layer, Loss, Optimizer, Port, Scheduler
from nntrainer_core.errors import Error
from nntrainer_core.graph import Description, Settings
from nntrainer_core.manager import Plan, Watcher
from nntrainer_core.model import files, preparing, training
from nntrainer_core.model.compiling import compile_plan
from nntrainer_core.model.describing import as_producer, describe
from nntrainer_core.model.feeding import feed_one_batch, open_feed
from nntrainer_core.model.matching import LoadReport, skip_patterns
from nntrainer_core.model.model_keys import owner_of_key, split_keys
from nntrainer_core.model.one_batch import predict_one_batch
from nntrainer_core.model.profiling import Profile, Profiler
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.scoring import Score, evaluation, predictions
from nntrainer_core.model.storage import Progress
from nntrainer_core.model.summary import plan_summary, plan_tables
from nntrainer_core.model.training import History
from nntrainer_core.model.weights import Weights

PathLike = str | os.PathLike[str]


class Model:
    """A graph of layers, with its weights. It is planned and allocated on first use.

    A layer reads the one before it unless it has `input_layers`. `settings` are the keys of
    `[Model]`: `batch_size`, `epochs`, `seed`, `threads`, `planner`, `input_layers`, `label_layers`
    and `save_path`. Without a loss or an optimizer, the model is planned for inference alone.

    Wherever data is passed, x and y are arrays with the samples along their first axis (several
    as a list, or a dict by layer name), or x alone is a producer or an iterable of (x, y). Labels
    are class numbers, or shaped like the output. Calls on one model take its lock.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        *,
        loss: Loss | str | None = None,
        optimizer: Optimizer | str | None = None,
        scheduler: Scheduler | None = None,
        train_set: Any = None,
        valid_set: Any = None,
        test_set: Any = None,
        app_context: AppContext | None = None,
        **settings: Any,
    ) -> None:
        app = app_context or AppContext.default()
        data = {"train_set": train_set, "valid_set": valid_set, "test_set": test_set}
        own, keys = split_keys(settings, app)
        description = describe(app, layers, loss, optimizer, scheduler, Settings(**own), data, keys)
        self._runtime = Runtime(description, app)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        skip: str | Iterable[str] = (),
        adapter: PathLike | None = None,
        app_context: AppContext | None = None,
        **keywords: Any,
    ) -> Self:
        """Read a model, and whatever the file holds of weights, optimizer state and counters.

        The constructor's keywords replace what the file says: `optimizer=None` loads for
        inference. `overrides` changes any key, as in `{"fc1.unit": 64}`. The layers that `skip`
        matches start afresh, and then so do the optimizer and the counters.

        With `adapter`, the model is the one that this file describes, and `path` is its base.
        """
        if not isinstance(overrides, Mapping | None):
            raise Error('it needs a dict, such as {"fc1.unit": 64}', key="overrides")
        app = app_context or AppContext.default()
        file, patterns = _path(path, app), skip_patterns(skip)
        if adapter is not None:
            from nntrainer_core.model import adapters

            if patterns:
                raise Error("an adapter is loaded whole, onto the whole of its base", key="skip")
            return cls._of(adapters.load(file, _path(adapter, app), app, overrides or {}, keywords))
        return cls._of(files.load(file, app, overrides or {}, keywords, patterns))

    @property
    def description(self) -> Description:
        """The model as it was described, before any pass. Provisional.

        Setting it keeps the weights, the optimizer's state and the counters.
        """
        return self._runtime.description

    @description.setter
    def description(self, description: Description) -> None:
        with self._runtime.entered():
            self._runtime.redescribe(description)

    @property
    def weights(self) -> Weights:
        return Weights(self._runtime)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Names and shapes, in the order in which a list passes them. So are the next two."""
        return self.plan().ports.inputs

    @property
    def labels(self) -> tuple[Port, ...]:
        return self.plan().ports.labels

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.plan().ports.outputs

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The first output's classes in order, if they were given or the training set had names."""
        names = self.description.settings.class_names
        return tuple(names) if names else None

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self._runtime.epoch

    @property
    def iteration(self) -> int:
        """How many training steps are complete."""
        return self._runtime.clock.iteration

    @property
    def updates(self) -> int:
        """How many of them ended in an update: all, unless `accumulate_steps` is set."""
        with self._runtime.entered():
            return self._runtime.updates

    @property
    def skipped_updates(self) -> dict[str, int]:
        """For each trained layer, how many updates `dynamic_threshold` has skipped."""
        with self._runtime.entered():
            return self._runtime.skipped_updates

    @property
    def batch_size(self) -> int:
        """Setting it plans again, and keeps the weights and the optimizer's state."""
        return self.description.settings.batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        with self._runtime.entered():
            self._runtime.resize(batch_size)

    @property
    def accumulate_steps(self) -> int:
        """Batches for each update. Setting it to another first makes any update that is waiting."""
        return self.description.settings.accumulate_steps

    @accumulate_steps.setter
    def accumulate_steps(self, steps: int) -> None:
        with self._runtime.entered():
            settings = self.description.settings.with_properties(accumulate_steps=steps)
            if settings.accumulate_steps != self.accumulate_steps:
                self._runtime.finish_group()
                self._runtime.change(replace(self.description, settings=settings), move=True)

    def plan(self, *, training: bool = True) -> Plan:
        """The memory that the model needs. It allocates nothing, and reads no data.

        `training=False` gives the plan that the model would have without its optimizer.
        """
        with self._runtime.entered():
            if training:
                return self._runtime.plan
            return compile_plan(replace(self.description, optimizer=None), self._runtime.app)

    def summary(self) -> None:
        """Print each layer's output shape, parameters and memory, and the totals of the plan."""
        plan = self.plan()
        print(*plan_tables(plan, self._runtime.app), *plan_summary(plan), sep="\n")

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        valid_set: Any = None,
        test_set: Any = None,
        validation_split: float | None = None,
        shuffle: bool = True,
        callbacks: Iterable[object] = (),
        save_path: PathLike | None = None,
        resume: bool = False,
    ) -> History:
        """Train on x and y. Each data set that is not given is the model's own, if it has one.

        `epochs` counts further epochs. Left out, training goes up to the model's total, or does
        one if it has none. `valid_set`, scored after each epoch, and `test_set`, scored at the end,
        are each a pair (x, y), a producer or an iterable. `batch_size` and `validation_split`
        are kept afterwards, while `save_path` takes the place of the model's for this call alone.

        `resume` goes on from `save_path` if that exists, and makes `epochs` a total, so that the
        same call can be made again after any interruption.
        """
        runtime = self._runtime
        with runtime.entered():
            if batch_size is not None and not runtime.is_planned:
                runtime.resize(batch_size)  # the model's own may not fit its budget
            runtime.require("train")
            data = preparing.data_sets(runtime, x, y, valid_set, test_set)
            own = self.description.settings.save_path
            target = own if save_path is None else _path(save_path, runtime.app)
            preparing.begin(runtime, data, validation_split, target, resume=resume)
            count = preparing.epochs_to_run(runtime, epochs, resume=resume)
            if batch_size is not None:
                runtime.resize(batch_size)
            return training.fit(
                self,
                runtime,
                data,
                epochs=count,
                shuffle=shuffle,
                callbacks=callbacks,
                save_path=target and target.absolute(),
                resumed=resume,
            )

    def train_step(self, x: Any, y: Any) -> float:
        """Train on one batch, and return its loss. A larger one than planned sets `batch_size`."""
        with self._runtime.entered():
            return self._runtime.train(feed_one_batch(self._runtime, x, y))

    def evaluate(self, x: Any = None, y: Any = None) -> Score:
        """Score x and y, or without them the model's test set, or else its validation set."""
        runtime, own = self._runtime, self.description.data_sets
        with runtime.entered():
            if x is not None:
                producer = as_producer(runtime.app, x, y, "data")
            elif found := [own[name] for name in ("test_set", "valid_set") if name in own]:
                producer = found[0]
            elif "train_set" in own and self.description.settings.validation_split:
                producer = own["train_set"]
            else:
                raise preparing.no_data(runtime, "[test_set] or [valid_set]")
            split = producer is own.get("train_set")
            with open_feed(runtime, producer, "evaluate", split=split) as feed:
                return evaluation(runtime, feed, class_names=self.class_names)

    def predict(self, x: Any) -> Any:
        """The outputs for any number of samples: an array, or a list if the model has several."""
        runtime = self._runtime
        with runtime.entered():
            if (results := predict_one_batch(runtime, x)) is None:
                producer = as_producer(runtime.app, x, None, "data", labelled=False)
                with open_feed(runtime, producer, "predict") as feed:
                    results = predictions(runtime, feed)
        return results[0] if len(results) == 1 else results

    def set_trainable(self, pattern: str, trainable: bool) -> None:
        """Freeze or unfreeze the layers and weights that match a shell pattern, and plan again.

        A frozen weight loses its optimizer state at the next step, save or change of batch size.
        """
        from nntrainer_core.model.freezing import with_trainable

        runtime = self._runtime
        with runtime.entered():
            runtime.change(with_trainable(self.description, runtime.app, pattern, trainable))

    def reset_progress(self, *, epoch: int = 0, iteration: int = 0) -> None:
        """Start the optimizer's state afresh, and the counters from these. The weights stay."""
        for key, count in ("epoch", epoch), ("iteration", iteration):
            if not hasattr(count, "__index__") or not 0 <= count < 2**63:
                raise Error(f"found {count!r}, but it needs a whole number, at least 0", key=key)
        with self._runtime.entered():
            self._runtime.restore(Progress(operator.index(epoch), operator.index(iteration)))

    def clone(self) -> Self:
        """An independent model with the same weights, optimizer state and counters.

        It has no `save_path` or `save_best_path`, so it cannot overwrite the original's files.
        """
        with self._runtime.entered():
            return self._of(self._runtime.clone())

    def save(self, path: PathLike, /, **properties: Any) -> None:
        """Write the format that the suffix picks. An earlier file survives any failure.

        `properties` are the format's, such as the `batch_size` of a .tflite file.
        """
        with self._runtime.entered():
            files.save(self._runtime, _path(path, self._runtime.app), properties=properties)

    def save_adapter(self, path: PathLike) -> None:
        """Write what sets the model apart from its base, and a hash of the rest."""
        from nntrainer_core.model import adapters

        with self._runtime.entered():
            adapters.save(self._runtime, _path(path, self._runtime.app))

    def merged(self) -> Self:
        """A plain model with the same predictions, whose weights include the low-rank changes.

        It has no `save_path`, nothing frozen by pattern, and a fresh optimizer and counters.
        """
        from nntrainer_core.model import adapters

        with self._runtime.entered():
            return self._of(adapters.merged(self._runtime))

    def load_weights(
        self,
        path: PathLike,
        *,
        skip: str | Iterable[str] = (),
        partial: bool = False,
        progress: bool | None = None,
    ) -> LoadReport:
        """Read weights by name. A file that does not fit is an error, and changes nothing.

        `skip` leaves out the layers or weights that match its shell patterns, and `partial`
        whatever does not fit. `progress` takes any optimizer state and counters in the file too.
        By default it is on, unless one of the other two is given.
        """
        runtime, patterns = self._runtime, skip_patterns(skip)
        if progress is None:
            progress = not (patterns or partial)
        with runtime.entered():
            return files.load_weights(
                runtime, _path(path, runtime.app), progress=progress, skip=patterns, partial=partial
            )

    @contextmanager
    def watch(self, watcher: Watcher) -> Iterator[None]:
        """Within the block, call `watcher(view, run)` in place of each step. Provisional."""
        with self._runtime.entered():
            previous, self._runtime.watcher = self._runtime.watcher, watcher
            try:
                yield
            finally:
                self._runtime.watcher = previous

    @contextmanager
    def profile(self, listeners: Iterable[object] = ()) -> Iterator[Profile]:
        """Time each step of whatever the model does within the block.

        A listener's `on_profile_event(event)` is given every `nn.ProfileEvent`.
        """
        clock = self._runtime.clock
        with self._runtime.entered():
            if clock.profiler:
                raise Error("the model is already being profiled")
            hook = hooks_with(self._runtime.app.hooks, listeners).on_profile_event
            clock.profiler = profiler = Profiler(hook if hook.get_hookimpls() else None)
        try:
            yield profiler.profile
        finally:
            with self._runtime.entered():
                clock.profiler = None
                profiler.report()

    def __setattr__(self, name: str, value: Any) -> None:
        fixed = {"loss", "optimizer", "scheduler", *Settings.declared_properties()}
        plugins = "_runtime" in vars(self) and owner_of_key(name, self._runtime.app)
        if plugins or name in fixed - {"batch_size", "accumulate_steps"}:
            raise Error(f"it is fixed once the model is made: pass {name}= then", key=name)
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, _: object) -> Self:
        return self.clone()

    def __reduce__(self) -> NoReturn:
        raise Error("a model cannot be pickled: use model.save and nn.Model.load")

    @classmethod
    def _of(cls, runtime: Runtime) -> Self:
        model = cls.__new__(cls)
        model._runtime = runtime
        return model


def _path(path: PathLike, app: AppContext) -> Path:
    """Relative paths stay as they were typed wherever that finds the file, for the messages."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise Error(f"found {path!r}, but it needs a path")
    given = Path(os.path.expanduser(path))
    return given if app.working_directory == Path.cwd() else app.working_directory / given
