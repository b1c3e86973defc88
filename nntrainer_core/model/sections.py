"""A description as named sections of keys and values, which is what formats read and write."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    calling,
    set_place,
)
from nntrainer_core.errors import Error, Place, located, suggestion
from nntrainer_core.graph import DATA_SETS, RESERVED_NAMES, Description, Settings
from nntrainer_core.model.describing import MAX_LAYERS, describe
from nntrainer_core.model.model_keys import provider_of_key, split_keys
from nntrainer_core.model.splicing import Slot

P = TypeVar("P", bound=Plugin)

MAX_INPUTS = 200_000  # of all layers together

_LOSS_PREFIX = "loss."  # `loss.gamma = 2` in [Model] is a property of the loss named by `loss`


@dataclass(frozen=True)
class Section:
    """A name and its keys, in lower case. `type` names the plugin.

    The names `model`, `optimizer`, `learningratescheduler`, `train_set`, `valid_set` and
    `test_set` mean what they do in an INI file, and any other section is a layer, or with
    `backbone` in place of `type` a pretrained network. `distribution`
    records who provided the type, which in `model` is the loss.
    """

    name: str
    values: Mapping[str, Any]
    place: Place = field(default_factory=Place)
    distribution: str | None = None


def overridden(sections: Sequence[Section], overrides: Mapping[str, Any]) -> list[Section]:
    """Apply `{"section.key": value}`. A reserved section that is missing is added."""
    by_name = {section.name: section for section in sections}
    for target, value in overrides.items():
        name, _, key = target.strip().lower().rpartition(".")
        if name == "model.loss" and name not in by_name:
            name, key = "model", _LOSS_PREFIX + key
        if not name or not key:
            raise Error(f"cannot set '{target}': write section.key, as in model.epochs")
        if key == "name":
            raise Error(f"cannot set '{target}': a layer's name is that of its section")
        if name not in by_name and name not in RESERVED_NAMES:
            hint = suggestion(name, {*by_name, *RESERVED_NAMES} - {"dataset"})
            raise Error(f"cannot set '{target}': there is no section '{name}'. {hint}")
        old = by_name.get(name, Section(name, {}, Place(name)))
        lines = {each: line for each, line in old.place.key_lines.items() if each != key}
        place = replace(old.place, key_lines=lines)
        retyped = key == ("loss" if name == "model" else "type")
        distribution = None if retyped else old.distribution
        by_name[name] = Section(old.name, {**old.values, key: value}, place, distribution)
    return list(by_name.values())


def from_sections(
    sections: Sequence[Section], app: AppContext, keywords: Mapping[str, Any]
) -> Description:
    """`keywords` are those of `nn.Model`, and replace what the sections say."""
    keywords = dict(keywords)
    reserved = {section.name: section for section in sections if section.name in RESERVED_NAMES}
    _check_size(sections, len(sections) - len(reserved))

    def part(keyword: str, name: str, kind: type[Plugin]) -> Any:
        if keyword in keywords or name not in reserved:
            return keywords.pop(keyword, None)
        return _create(reserved[name], kind, app)

    given = keywords.get("optimizer")
    if isinstance(given, Optimizer) and "learning_rate" in given.given_properties():
        keywords.setdefault("scheduler", None)  # or the file's would overrule that rate
    optimizer = part("optimizer", "optimizer", Optimizer)
    scheduler = part("scheduler", "learningratescheduler", Scheduler)
    data_sets = {name: part(name, name, Producer) for name in DATA_SETS}

    model = reserved.get("model", Section("model", {}))
    values = {k: v for k, v in model.values.items() if not k.startswith(_LOSS_PREFIX)}
    own = {k.removeprefix(_LOSS_PREFIX): v for k, v in model.values.items() if k not in values}
    loss = values.pop("loss", None)
    if "loss" in keywords:
        loss = keywords.pop("loss")
    elif own:
        loss = _create(replace(model, values={**own, "type": loss}), Loss, app, type_key="loss")
    elif isinstance(loss, str) and model.distribution:
        with located(model.place, "loss"):
            loss = app.name_of(_find(Loss, loss, model.distribution, app))
    lines = {key: line for key, line in model.place.key_lines.items() if key not in keywords}
    declared, place = Settings.declared_properties(), replace(model.place, key_lines=lines)
    further = {key: keywords.pop(key) for key in list(keywords) if key.lower() not in declared}
    for key in further:
        provider_of_key(key, app)  # a keyword that nobody knows is no fault of the file
    with located(place):
        values, model_keys = split_keys(values | further, app)
    with located(model.place):
        settings = Settings(**values)
    for each in (settings, *model_keys.values()):
        set_place(each, place)

    layers = [
        _layer(replace(section, values={**section.values, "name": section.name}), app)
        for section in sections
        if section.name not in RESERVED_NAMES
    ]
    settings = settings.with_properties(**keywords)
    return describe(app, layers, loss, optimizer, scheduler, settings, data_sets, model_keys)


def to_sections(description: Description, app: AppContext, directory: Path) -> list[Section]:
    """All values as text, with paths relative to `directory`, so that a folder can be moved."""

    def texts(described: Configurable) -> dict[str, str]:
        paths = {k: v for k, v in described.given_properties().items() if isinstance(v, Path)}
        relative = {key: os.path.relpath(path, directory) for key, path in paths.items()}
        return described.properties_as_text() | relative

    def section(name: str, plugin: Plugin) -> Section:
        cls = type(plugin)
        provider, type_name = app.provider_of(cls), app.name_of(cls)
        if provider is None and any(p.name == type_name for p in app.providers(cls.plugin_group)):
            raise Error(
                f"{cls.__name__} would be saved as '{type_name}', which is another type. "
                f"Give it a name first: app.register({cls.__name__}, name=...).",
                place=Place(name),
            )
        values = {"type": type_name} | texts(plugin)
        if isinstance(plugin, Layer):
            values.pop("name", None)
        return Section(name, values, distribution=provider.distribution if provider else None)

    settings = description.settings
    further = {
        k: text for each in description.model_keys.values() for k, text in texts(each).items()
    }
    model = Section("model", {"batch_size": str(settings.batch_size)} | texts(settings) | further)
    if isinstance(description.loss, Loss):
        loss = section("loss", description.loss)
        keys = {"loss" if k == "type" else _LOSS_PREFIX + k: v for k, v in loss.values.items()}
        model = Section("model", {**model.values, **keys}, distribution=loss.distribution)
    elif description.loss is not None:
        distribution = _distribution_of_loss(description.loss, app)
        model = replace(
            model, values={**model.values, "loss": description.loss}, distribution=distribution
        )
    parts: dict[str, Plugin | None] = {
        "optimizer": description.optimizer,
        "learningratescheduler": description.scheduler,
        # Data that lives in Python objects is no part of a saved model.
        **{name: data for name, data in description.data_sets.items() if _is_text(data)},
        **{str(layer.name): layer for layer in description.layers},
    }
    return [model, *(section(name, part) for name, part in parts.items() if part is not None)]


def _check_size(sections: Sequence[Section], layers: int) -> None:
    """From the text alone, since to make the layers would take long."""
    lists = [s.values.get(key) for s in sections for key in ("input_layers", "input_shape")]
    inputs = sum(text.count(",") + 1 for text in lists if isinstance(text, str))
    for count, what, limit in ((layers, "layers", MAX_LAYERS), (inputs, "inputs", MAX_INPUTS)):
        if count > limit:
            place = Place(file=sections[0].place.file)
            raise Error(f"it lists {count:,} {what}, but the limit is {limit:,}", place=place)


def _layer(section: Section, app: AppContext) -> Layer:
    if "type" in section.values or "backbone" not in section.values:
        return _create(section, Layer, app)
    with located(section.place):
        slot = Slot(**section.values)
    set_place(slot, section.place)
    return slot


def _create(section: Section, kind: type[P], app: AppContext, type_key: str = "type") -> P:
    values = dict(section.values)
    with located(section.place, type_key):
        if (type_name := values.pop("type", None)) is None:
            raise Error(f"no value was given, and it needs the name of a {kind.plugin_kind}")
        cls = _find(kind, str(type_name), section.distribution, app)
    with app.naming_sources(), located(section.place), calling(cls, "__init__"):
        plugin = cls(**values)
    set_place(plugin, section.place)
    return plugin


def _find(kind: type[P], name: str, recorded: str | None, app: AppContext) -> type[P]:
    """The type from the distribution that the file records, whoever else provides its name.

    Only the user's own choice overrules that: `distribution:name`, or a class registered in code.
    """
    if not recorded or ":" in name:
        return app.find(kind, name)
    groups = (kind.plugin_group, Loss.plugin_group) if kind is Layer else (kind.plugin_group,)
    registered = {p.name for group in groups for p in app.providers(group) if not p.distribution}
    bare = name.strip().lower()
    return app.find(kind, bare if bare in registered else f"{recorded}:{bare}")


def _distribution_of_loss(name: str, app: AppContext) -> str | None:
    try:
        provider = app.provider_of(app.find(Loss, name))
    except Error:
        return None  # a pass gives the name its meaning, or reports it
    return provider.distribution if provider else None


def _is_text(producer: Producer) -> bool:
    try:
        producer.properties_as_text()
    except Error:
        return False
    return True
