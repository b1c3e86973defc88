"""A model in NNTrainer's order of events: put together, compiled once, and then run."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_capi._native import lib
from nntrainer_capi.drafts import BackboneDraft, Draft, values_for
from nntrainer_capi.failures import Failed, Unsupported, c_text
from nntrainer_capi.files import load_weights
from nntrainer_capi.generator import GeneratorError
from nntrainer_capi.handles import Handled
from nntrainer_capi.parts import DataSet, Layer, Optimizer, Scheduler, Slot, hand_over

# The keys of [Model] that leave the graph and its first weights alone.
_RUN_KEYS = {
    *("epochs", "batch_size", "continue_train", "save_path", "save_best_path", "save_steps"),
    *("memory_budget", "swap_dir", "micro_batch", "threads", "drop_last", "validation_split"),
}
_LOSS_PREFIX = "loss."


class Model(Handled):
    kind = "model"

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self.optimizer: Optimizer | None = None
        self.last_epoch: nn.EpochResult | None = None
        self.weights_to_load: Path | None = None  # during compile
        self.is_compiled = False
        self._core: nn.Model | None = None  # before compile, what a file gave
        self._read: nn.Description | None = None
        self._names: dict[str, Layer] = {}
        self._counters: dict[str, count[int]] = {}
        self._data_set: DataSet | None = None
        self._slots: dict[str, Slot] = {}  # of the file, and of data sets since replaced
        self._described: dict[str, Any] = {}  # the drafts that the core was last given

    def owned(self) -> list[Handled]:
        return [*self.layers, *filter(None, [self.optimizer, self._data_set])]

    def compiled(self, error: type[nn.Error] = nn.Error) -> nn.Model:
        if not (self.is_compiled and self._core):
            raise error("the model is not compiled: call ml_train_model_compile first")
        return self._core

    def layer(self, name: str) -> Layer:
        if name.lower() not in self._names:
            raise nn.Error(f"there is no layer '{name}'. {nn.suggestion(name, self._names)}")
        return self._names[name.lower()]

    def add_layer(self, layer: Layer) -> None:
        self._refuse_if_compiled("a layer cannot be added")
        if layer.name in self._names:
            raise nn.Error(f"the model already has a layer '{layer.name}'")
        if not layer.name:
            prefix = layer.draft.type_name.rpartition(":")[2]
            numbered = (f"{prefix}{i}" for i in self._counters.setdefault(prefix, count()))
            name = next(each for each in numbered if each not in self._names)
            layer.draft = layer.draft.with_texts({"name": name})
        self.layers.append(layer)
        self._names[layer.name], layer.owner = layer, self

    def set_layer_properties(self, layer: Layer, texts: Mapping[str, Any]) -> None:
        old, new = layer.name, layer.checked(texts)
        if fixed := sorted(texts.keys() - {"trainable"}):
            self._refuse_if_compiled(f"a layer's {fixed[0]} cannot change")
        if self._names.get(new, layer) is not layer:
            raise nn.Error(f"the model already has a layer '{new}'")
        draft = layer.draft.with_texts(texts)
        if self.is_compiled and texts:
            pattern = f"{old}/*" if isinstance(draft, BackboneDraft) else old
            self.compiled().set_trainable(pattern, draft.values["trainable"])
        layer.draft = draft
        self._names[new] = self._names.pop(old)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        self._refuse_if_compiled("the optimizer cannot be replaced")
        old, self.optimizer = self.optimizer, optimizer
        hand_over(self, old, optimizer)

    def set_data_set(self, data_set: DataSet) -> None:
        if "train_set" not in data_set.slots:
            raise nn.Error("the data set has nothing for ML_TRAIN_DATASET_MODE_TRAIN")
        self._slots = self._all_slots()
        old, self._data_set = self._data_set, data_set
        hand_over(self, old, data_set)

    def check_can_read(self) -> None:
        if self.is_compiled or self._core:
            raise nn.Error("a model reads one description, and only before it is compiled")

    def take(self, loaded: nn.Model) -> None:
        """Add what a file describes. The core model stays, for any weights that it has brought."""
        described = loaded.description
        layers = [Layer(Draft.of(each, "layer")) for each in described.layers]
        if clashes := [layer.name for layer in layers if layer.name in self._names]:
            raise nn.Error(f"the model already has a layer '{clashes[0]}'")
        for layer in layers:
            self.add_layer(layer)
        if described.optimizer:
            self.set_optimizer(optimizer := Optimizer(Draft.of(described.optimizer, "optimizer")))
            if described.scheduler:
                draft = Draft.of(described.scheduler, "learningratescheduler")
                optimizer.set_scheduler(Scheduler(draft))
        self._slots |= {k: Slot(Draft.of(each, k)) for k, each in described.data_sets.items()}
        self._core, self._read = loaded, described

    def compile(self, given: Mapping[str, Any]) -> None:
        if self.is_compiled:
            raise Unsupported("the model is already compiled")
        texts, read = dict(given), self._read
        loss = _loss(texts, read.loss if read else None)
        further = _plugins_keys(texts, read.model_keys if read else {})
        settings = read.settings if read else nn.Settings(batch_size=1)
        settings = settings.with_properties(**_setting_values(texts))
        layers = [layer.draft.built(layer.name) for layer in self.layers]
        parts = self._built(self._drafts())
        data_sets = parts.pop("data_sets")
        keys = settings.given_properties() | further
        core = nn.Model(layers, loss=loss, **parts, **data_sets, **keys)
        if self._core:
            if any(isinstance(layer.draft, BackboneDraft) for layer in self.layers):
                raise nn.Error("a model that comes from a file needs its backbones in that file")
            self._core.description = replace(core.description, settings=settings)
            core = self._core
        self._allocate(core)
        self._core, self._described, self.is_compiled = core, self._drafts(), True

    def changed(self) -> None:
        if self.is_compiled:
            self.updated(with_data=False)

    def updated(self, *, with_data: bool = True, **settings: Any) -> nn.Model:
        """The compiled model, with whatever has changed since. Data waits until it is needed,
        because its properties come one call at a time."""
        core, drafts = self.compiled(Failed), self._drafts()
        if not with_data:
            drafts["data_sets"] = self._described["data_sets"]
        stale = {key: draft for key, draft in drafts.items() if draft != self._described[key]}
        if stale or settings:
            changes = self._built(stale)
            changes["settings"] = core.description.settings.with_properties(**settings)
            core.description = replace(core.description, **changes)
            self._described = drafts
        return core

    def run(self, given: Mapping[str, Any]) -> None:
        self.compiled()
        texts = dict(given)
        verbose = _Switch(verbose=texts.pop("verbose", True)).verbose
        fixed = {"loss", *nn.Settings.declared_properties(), *_declared_by_plugins(texts)}
        for key in sorted(fixed & texts.keys() - _RUN_KEYS):
            raise nn.Error("it can be set only by ml_train_model_compile", key=key)
        if not self.optimizer:
            raise nn.Error("the model has no optimizer: set one before it is compiled")
        if "train_set" not in self._all_slots():
            raise nn.Error("the model has no data: call ml_train_model_set_dataset")
        if not self.compiled().labels:
            raise Failed("the model has no loss: compile it with one, such as loss=mse")
        before = self.compiled().description.settings
        core = self.updated(**_setting_values(texts))
        settings, progress = core.description.settings, _Progress(self, verbose)
        if not settings.continue_train and (core.iteration or core.epoch):
            core.reset_progress()
        try:
            history = core.fit(callbacks=[progress])
        except nn.Error as error:
            if not progress.has_begun:  # a key that was refused must not spoil the next run
                core.description = replace(core.description, settings=before)
            elif not isinstance(error, GeneratorError):
                raise Failed(str(error)) from error
            raise
        if history.test:
            progress.say(f"Test: {_score_text(history.test)}")

    def _allocate(self, core: nn.Model) -> None:
        """A model that does not fit fails now, and not in the middle of the program."""
        if weights := core.plan().weights:
            core.weights[min(weights, key=lambda weight: weight.size_bytes).name]
        if self.weights_to_load:
            load_weights(core, self.weights_to_load)

    def _all_slots(self) -> dict[str, Slot]:
        return self._slots | dict(self._data_set.slots if self._data_set else {})

    def _drafts(self) -> dict[str, Any]:
        """What may still change after compile, under the names of a description's fields."""
        scheduler = self.optimizer and self.optimizer.scheduler
        return {
            "optimizer": self.optimizer and self.optimizer.draft,
            "scheduler": scheduler and scheduler.draft,
            "data_sets": self._all_slots(),
        }

    def _built(self, drafts: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: {mode: slot.built(self) for mode, slot in draft.items()}
            if key == "data_sets"
            else draft and draft.built(draft.section)
            for key, draft in drafts.items()
        }

    def _refuse_if_compiled(self, what: str) -> None:
        if self.is_compiled:
            raise Unsupported(f"{what} once the model is compiled")


class _Switch(nn.Plugin):
    verbose: bool


class _Progress:
    """Keeps each epoch's result, and prints it."""

    def __init__(self, model: Model, verbose: bool) -> None:
        self._model, self._verbose = model, verbose
        self.has_begun = False

    def on_fit_begin(self) -> None:
        self.has_begun = True

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        self._model.last_epoch = result = run.history[-1]
        validation = f"; validation {_score_text(result.validation)}" if result.validation else ""
        self.say(f"Epoch {run.epoch}/{run.last_epoch}: loss {result.loss:.4g}{validation}")

    def say(self, line: str) -> None:
        if self._verbose:
            lib.nnc_print(c_text(f"{line}\n"))


def _score_text(score: nn.Score) -> str:
    return f"loss {score.loss:.4g}" + (
        "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    )


def _setting_values(texts: Mapping[str, Any]) -> dict[str, Any]:
    return values_for(nn.Settings.declared_properties(), "model", texts)


def _declared_by_plugins(keys: Collection[str]) -> dict[str, nn.Property]:
    """The further keys of [Model], of just those plugins that one of `keys` calls for."""
    declared: dict[str, nn.Property] = {}
    for each in nn.AppContext.default().providers(nn.ModelKeys.plugin_group):
        if any(f"{key}_".startswith(f"{each.name}_") for key in keys):
            declared |= each.load().declared_properties()
    return declared


def _plugins_keys(texts: dict[str, Any], old: Mapping[str, nn.ModelKeys]) -> dict[str, Any]:
    """Takes those keys out of the texts."""
    declared = _declared_by_plugins(texts)
    given = {key: texts.pop(key) for key in declared.keys() & texts.keys()}
    kept = {key: value for each in old.values() for key, value in each.given_properties().items()}
    return kept | values_for(declared, "model", given)


def _loss(texts: dict[str, Any], old: nn.Loss | str | None) -> nn.Loss | str | None:
    """Takes `loss` and `loss.KEY` out of the texts."""
    own = [key for key in texts if key.startswith(_LOSS_PREFIX)]
    keys = {key.removeprefix(_LOSS_PREFIX): texts.pop(key) for key in own}
    loss: nn.Loss | str | None = texts.pop("loss", old)
    if isinstance(loss, nn.Loss):
        return loss.with_properties(**keys)
    if keys:
        return nn.loss(loss or "none", **keys)
    return None if not loss or loss.lower() == "none" else loss
