"""NNTrainer's ways to name another framework's model, as the section that a runner takes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.formats.ini_keys import (
    declared_by,
    edited,
    is_layer,
    renamed,
    type_of,
)
from nntrainer_plugins.formats.ini_syntax import IniFile

_TYPES = ("backbone_tflite", "backbone_nnstreamer")
_PATH_KEYS = ("model_path", "modelfile")
_UNNAMED = "backbone"
_ONLY_FOR_INI = {
    "inputlayer": "only an INI backbone can start at a later layer",
    "scalesize": "only an INI backbone can be scaled, as this one's weights are given",
}


def is_for_runner(section: nn.Section) -> bool:
    """Of a section that has been through `with_runners`."""
    return is_layer(section) and "backbone" in section.values and "type" not in section.values


def with_runners(
    file: IniFile, top: Path, app: nn.AppContext, overrides: dict[str, Any]
) -> IniFile:
    """`top` is the file that includes all others. `overrides` are respelled in place."""
    sections = {}
    for name, section in file.sections.items():
        if is_layer(section) and (own := _as_backbone(section, app)):
            if not name and _UNNAMED in file.sections:
                raise nn.Error(f"it needs a name, as '{_UNNAMED}' is taken", place=own.place)
            section = _respelled(replace(own, name=name or _UNNAMED), top, overrides)
        sections[section.name] = section
    return replace(file, sections=sections)


def _as_backbone(section: nn.Section, app: nn.AppContext) -> nn.Section | None:
    """None for a layer or an INI backbone. Beside `backbone`, NNTrainer ignores a type."""
    if (source := section.values.get("backbone")) is not None:
        other = source.lower().endswith(".ini") or "backbone" in declared_by(section, app)
        return None if other else edited(section, {"type": None})
    if type_of(section) not in _TYPES or declared_by(section, app):
        return None
    if not (given := [key for key in _PATH_KEYS if key in section.values]):
        cause = "no value was given, and it needs the model's file"
        raise nn.Error(cause, key="model_path", place=section.place)
    for key in given:
        section = renamed(section, key, "backbone")
    # NNTrainer saves trainable = true for this type, and still cannot train it.
    return edited(section, {"type": None, "trainable": None})


def _respelled(section: nn.Section, top: Path, overrides: dict[str, Any]) -> nn.Section:
    for key in _ONLY_FOR_INI.keys() & section.values.keys():
        raise nn.Error(_ONLY_FOR_INI[key], key=key, place=section.place)
    if "outputlayer" in section.values:
        section = renamed(section, "outputlayer", "output_layer")
    for old, new in {
        "outputlayer": "output_layer",
        **dict.fromkeys(_PATH_KEYS, "backbone"),
    }.items():
        if f"{section.name}.{old}" in overrides:
            overrides[f"{section.name}.{new}"] = overrides.pop(f"{section.name}.{old}")
    # NNTrainer looks beside the top file. The core goes on to the section's own file.
    source = section.values["backbone"]
    if source and os.path.exists(beside := top.resolve().parent / source):
        section = edited(section, {"backbone": str(beside)})
    return section
