"""Plugins that C describes a few properties at a time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar, cast

import nntrainer_core as nn

P = TypeVar("P", bound=nn.Plugin)


class _Spelling(Protocol):
    def as_read(self, section: nn.Section) -> nn.Section: ...


def values_for(
    declared: Mapping[str, nn.Property], section: str, texts: Mapping[str, Any]
) -> dict[str, Any]:
    """What the texts would mean in a section of an INI file, whose keys NNTrainer's API shares."""
    if pointers := [key for key, value in texts.items() if not isinstance(value, str)]:
        raise nn.Error("only a generator takes it", key=pointers[0])
    ini = cast(_Spelling, nn.AppContext.default().create(nn.Format, "nntrainer-core:ini"))
    values = {}
    for key, value in ini.as_read(nn.Section(section, texts)).values.items():
        if key in declared:
            parsed = declared[key].parse(value)
            values[key] = parsed.absolute() if isinstance(parsed, Path) else parsed
        elif key != "type":
            raise nn.Error(f"there is no such property. {nn.suggestion(key, declared)}", key=key)
    return values


@dataclass(frozen=True)
class Draft(Generic[P]):
    """`section` is the one that it would have in an INI file, and `base` what a file gave."""

    cls: type[P]
    type_name: str
    section: str
    base: P | None = None
    texts: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, kind: type[P], type_name: str, section: str) -> Self:
        found = nn.AppContext.default().find(kind, type_name)
        return cls(found, type_name.strip().lower(), section)

    @classmethod
    def of(cls, plugin: P, section: str) -> Self:
        return cls(type(plugin), nn.AppContext.default().name_of(type(plugin)), section, plugin)

    def get(self, key: str) -> Any:
        return self.values.get(key, getattr(self.base, key, None))

    def with_texts(self, given: Mapping[str, Any]) -> Self:
        if "type" in given:
            raise nn.Error(f"it is fixed when the {self.cls.plugin_kind} is created", key="type")
        texts = {**self.texts, **given}
        keys = {"type": self.type_name, **texts}
        values = values_for(self.cls.declared_properties(), self.section, keys)
        # A path that was set earlier stays where it pointed then.
        paths = {k: v for k, v in self.values.items() if isinstance(v, Path) and k not in given}
        return replace(self, texts=texts, values=values | paths)

    def built(self, name: str) -> P:
        """Only now are the properties checked against each other, and for missing ones."""
        with nn.located(place := nn.Place(name)):
            if self.base:
                return self.base.with_properties(**self.values)
            plugin = self.cls(**self.values)
        nn.set_place(plugin, place)
        return plugin


class BackboneDraft(Draft[nn.Layer]):
    """A pretrained network. Keys that a layer lacks are its runner's, which checks them later."""

    def with_texts(self, given: Mapping[str, Any]) -> Self:
        declared = self.cls.declared_properties()
        if "type" in given:
            raise nn.Error("it is fixed when the layer is created", key="type")
        own = values_for(declared, self.section, {k: v for k, v in given.items() if k in declared})
        values = {**self.values, **given, **own}
        for key in given.keys() & {"model_path", "modelfile"}:
            source = values.pop(key)  # a file, or else a name on the hub
            values["backbone"] = os.path.abspath(source) if os.path.exists(source) else source
        if "outputlayer" in values:
            values["output_layer"] = values.pop("outputlayer")
        if self.type_name != "backbone":  # NNTrainer takes the key, and still cannot train these
            values["trainable"] = False
        return replace(self, values=values)

    def built(self, name: str) -> nn.Layer:
        keys = dict(self.values)
        with nn.located(nn.Place(name)):
            if "backbone" not in keys:
                raise nn.Error("no value was given, and it needs a file", key="model_path")
            return nn.backbone(keys.pop("backbone"), **keys)
