"""Going on from the file that a run saves to."""

import warnings
from dataclasses import replace
from pathlib import Path

from nntrainer_core.errors import Place, located
from nntrainer_core.graph import Description, Settings
from nntrainer_core.model import files
from nntrainer_core.model.learning import LEARNT_KEYS
from nntrainer_core.model.runtime import Runtime

# With another value, held-out samples would be trained on, or some twice in one epoch.
_KEPT_SETTINGS = ("seed", "validation_split")


def resume(runtime: Runtime, path: Path) -> None:
    """Take the file's weights and progress, and from its description what must not change."""
    before = runtime.description
    saved = _as_saved(runtime, path)
    if saved is not before:
        runtime.change(saved)
    try:
        files.load_weights(runtime, path, progress=True)
    except BaseException:
        if saved is not before:
            runtime.change(before)
        raise
    runtime.clock.seed = saved.settings.seed
    for key in _KEPT_SETTINGS:
        if (value := getattr(saved.settings, key)) != getattr(before.settings, key):
            warnings.warn(f"{path} was begun with {key} = {value}, and keeps it", stacklevel=4)
    for key in LEARNT_KEYS:
        then, now = getattr(saved.settings, key), getattr(before.settings, key)
        # A run adds its data's notes to those that a backbone brought.
        added_to = isinstance(then, dict) and isinstance(now, dict) and now.items() <= then.items()
        if then != now and not added_to:
            warnings.warn(f"{path} was begun with other {key}, and keeps that", stacklevel=4)


def _as_saved(runtime: Runtime, path: Path) -> Description:
    description = runtime.description
    values = {each.name: each.values for each in files.described_in(path, runtime.app)}
    if "model" not in values:
        return description
    with located(Place(file=str(path))):
        # A callback may have switched accumulation on, and the file's sums need their room now.
        keys = {"accumulate_steps"} - description.settings.given_properties().keys()
        keys |= {*_KEPT_SETTINGS, "freeze", "train_only"}
        # Those that were not given by hand come along with the weights.
        given = {key for key in LEARNT_KEYS if getattr(description.settings, key) is not None}
        keys |= (given - runtime.learnt) & values["model"].keys()
        saved = Settings(**{k: v for k, v in values["model"].items() if k in keys})
        kept = {key: getattr(saved, key) for key in keys}
        kept = {k: value for k, value in kept.items() if value != getattr(description.settings, k)}
        layers = list(description.layers)
        for i, layer in enumerate(layers):
            declared = layer.declared_properties()["trainable"]
            own = values.get(str(layer.name), {"trainable": layer.trainable})
            trainable = declared.parse(own.get("trainable", declared.options.default))
            if trainable != layer.trainable:
                layers[i] = layer.with_properties(trainable=trainable)
    if not kept and tuple(layers) == description.layers:
        return description
    settings = description.settings.with_properties(**kept)
    return replace(description, layers=tuple(layers), settings=settings)
