"""Going on from the file that a run saves to, or from where it was stopped."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nntrainer_core.context import Producer
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.graph import Description, Settings
from nntrainer_core.model import files
from nntrainer_core.model.feeding import Feed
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
    runtime.provenance.note_trained(runtime.plan)  # the run's earlier steps were on these
    runtime.provenance.note_whole_file(runtime.plan)
    for key in _KEPT_SETTINGS:
        if (value := getattr(saved.settings, key)) != getattr(before.settings, key):
            warnings.warn(f"{path} was begun with {key} = {value}, and keeps it", stacklevel=5)
    for key in LEARNT_KEYS:
        then, now = getattr(saved.settings, key), getattr(before.settings, key)
        # A run adds its data's notes to those that a backbone brought.
        added_to = isinstance(then, dict) and isinstance(now, dict) and now.items() <= then.items()
        if then != now and not added_to:
            warnings.warn(f"{path} was begun with other {key}, and keeps that", stacklevel=5)


def note_position(runtime: Runtime, producer: Producer, feed: Feed) -> None:
    """As a run ends. Only an unfinished epoch is worth the look at all of its data."""
    runtime.stopped_in = None
    if runtime.run_state.samples:
        with suppress(Error):  # it must not hide why the run has ended
            runtime.stopped_in = _identity(producer, feed)


def check_position(runtime: Runtime, producer: Producer, feed: Feed) -> None:
    """An unfinished epoch goes on only where its position still means something."""
    state = runtime.run_state
    if not state.samples:
        return
    changed = state.length != feed.length
    if runtime.has_read_data:
        # An iterator that this process has already drawn from, or a new one, has nothing to skip.
        once = any(isinstance(value, Iterator) for value in producer.given_properties().values())
        changed = changed or once or runtime.stopped_in != _identity(producer, feed)
    elif changed := changed or _has_other_samples(feed, state.checksum):
        warnings.warn(
            f"the training data has changed since the checkpoint, so epoch {runtime.epoch + 1} "
            "starts again",
            stacklevel=4,
        )
    if changed:
        state.samples, state.loss, state.mark = 0, 0.0, None


def _has_other_samples(feed: Feed, saved: int | None) -> bool:
    """False wherever it cannot be known. The revision comes last, as it may read all the data."""
    known = saved is not None and feed.checksum is not None
    return known and saved != feed.checksum and feed.revision() is not None


def _identity(producer: Producer, feed: Feed) -> object:
    """A revision need only tell apart the states of one source, so the source counts too."""
    given = {k: v for k, v in producer.given_properties().items() if k != "buffer_size"}
    source = {key: value for key, value in given.items() if isinstance(value, str | int | Path)}
    return type(producer), source, feed.revision()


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
