"""Turn what a user passed into a `Description`: own copies, names, places and whole paths."""

import copy
import os
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import (
    Configurable,
    Layer,
    Loss,
    Optimizer,
    Plugin,
    Producer,
    Scheduler,
    layer_name,
    place_of,
    set_place,
)
from nntrainer_core.context.values import shown
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.graph import RESERVED_NAMES, Description, ModelKeys, Settings
from nntrainer_core.model.splicing import splice

C = TypeVar("C", bound=Configurable)
P = TypeVar("P", bound=Plugin)

MAX_LAYERS = 50_000


def describe(
    app: AppContext,
    layers: Iterable[Layer],
    loss: Loss | str | None,
    optimizer: Optimizer | str | None,
    scheduler: Scheduler | None,
    settings: Settings,
    data_sets: Mapping[str, Any],
    model_keys: Mapping[str, ModelKeys] | None = None,
) -> Description:
    settings = adopted(settings, "Model", app)
    with located(place_of(settings)):
        named = _named_layers(layers, app)
    spliced = splice(named, settings, app)
    if isinstance(optimizer, str):
        with located(Place("Optimizer"), "type"):
            optimizer = app.create(Optimizer, optimizer)

    def own(value: Any, kind: type[P], section: str) -> P | None:
        return None if value is None else adopted(_checked(value, kind, section), section, app)

    return Description(
        layers=tuple(spliced.layers),
        loss=loss.strip().lower() if isinstance(loss, str) else own(loss, Loss, "loss"),
        optimizer=own(optimizer, Optimizer, "Optimizer"),
        scheduler=own(scheduler, Scheduler, "LearningRateScheduler"),
        settings=spliced.settings,
        data_sets={
            name: as_producer(app, value, None, name)
            for name, value in data_sets.items()
            if value is not None
        },
        first_weights=spliced.weights,
        model_keys={name: adopted(keys, "Model", app) for name, keys in (model_keys or {}).items()},
    )


def as_producer(
    app: AppContext, x: Any, y: Any, section: str, *, labelled: bool = True
) -> Producer:
    """The producer for what users pass: x and y, a pair of them, an iterable, or a producer."""
    if isinstance(x, Producer):
        if y is not None:
            raise Error("a producer gives its own labels, so y must be left out")
        return adopted(x, section, app)
    if isinstance(x, str) and not labelled:
        raise Error(f"found the string {x!r:.40}, but it needs samples. Put a text in a list.")
    listed = isinstance(x, list | tuple)
    # A list of two samples holds pairs, where a pair holds arrays.
    if labelled and y is None and listed and len(x) == 2:
        x, y = x if isinstance(x, tuple) or hasattr(x[0], "__array__") else (x, y)
    if y is not None or hasattr(x, "__array__") or isinstance(x, dict) or (listed and not labelled):
        return adopted(app.create(Producer, "nntrainer-core:arrays", x=x, y=y), section, app)
    kind = "indexed" if _is_indexed(x) else "iterable"
    return adopted(app.create(Producer, f"nntrainer-core:{kind}", samples=x), section, app)


def _is_indexed(x: Any) -> bool:
    """A list may hold batches, and PyTorch's streams inherit a `__getitem__` that only raises."""
    streams = any(cls.__name__ == "IterableDataset" for cls in type(x).__mro__)
    if streams or isinstance(x, list | tuple | deque | str | bytes):
        return False
    return hasattr(type(x), "__len__") and hasattr(type(x), "__getitem__")


def adopted(described: C, section: str, app: AppContext) -> C:
    """A copy that knows its place, with its paths made absolute.

    A relative path in a file is looked for beside that file, then in the working directory. One
    that the model writes to is always beside the file.
    """
    own, place = copy.copy(described), place_of(described) or Place()
    set_place(own, replace(place, section=place.section if place.file else section))
    for key, value in own.given_properties().items():
        if isinstance(value, Path):
            here = app.working_directory / value
            in_file = place.file is not None and key in place.key_lines
            beside = Path(str(place.file)).resolve().parent / value if in_file else here
            elsewhere = os.path.exists(here) and not os.path.exists(beside)
            setattr(own, key, here if elsewhere and not isinstance(own, Settings) else beside)
    return own


def _named_layers(layers: Iterable[Layer], app: AppContext) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable) or isinstance(layers, str | os.PathLike):
        raise Error(f"found {layers!r}, but a model needs a list of layers. Files: nn.Model.load.")
    listed = [_checked(layer, Layer, "layers") for layer in islice(layers, MAX_LAYERS + 1)]
    if not 1 <= len(listed) <= MAX_LAYERS:
        found = "more" if listed else "none"
        raise Error(f"a model needs from 1 to {MAX_LAYERS:,} layers, and this one has {found}")

    taken = {layer.name.strip().lower() for layer in listed if layer.name}
    counters: dict[str, count[int]] = {}
    named = []
    for layer in listed:
        name = layer.name
        if name is None:
            prefix = app.name_of(type(layer)).rpartition(":")[2]
            numbered = (f"{prefix}{i}" for i in counters.setdefault(prefix, count()))
            name = next(each for each in numbered if each not in taken)
        with located(place_of(layer) or Place(), "name"):
            name = layer_name(name)
            if name in RESERVED_NAMES:
                raise Error(f"'{name}' names a section of model files, so it cannot name a layer")
        named.append(adopted(layer.with_properties(name=name), name, app))
    return tuple(named)


def _checked(value: object, kind: type[P], what: str) -> P:
    if not isinstance(value, kind):
        hint = f". Call it: {value.__name__}()" if isinstance(value, type) else ""
        raise Error(
            f"found {shown(value)}, but it needs an nn.{kind.__name__}{hint}", key=what.lower()
        )
    return value
