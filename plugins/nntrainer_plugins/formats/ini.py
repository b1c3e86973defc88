"""NNTrainer's model description."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import nntrainer_core as nn
from nntrainer_plugins.formats import ini_syntax
from nntrainer_plugins.formats.ini_keys import is_layer, without_foreign_keys

MAX_BYTES = 16 << 20

_ADAM_KEYS = ("beta1", "beta2", "epsilon")
_OPTIMIZER_KEYS = ("learning_rate", "decay_rate", "decay_steps", *_ADAM_KEYS)
_DATA_KEYS = {"traindata": "train_set", "validdata": "valid_set", "testdata": "test_set"}
_INERT_DATA_KEYS = ("buffersize", "buffer_size", "labeldata")

Sections = dict[str, nn.Section]


class Ini(nn.Format):
    """A model's description as NNTrainer's INI text, in UTF-8. It holds no weights."""

    holds_weights = False

    def read_description(self, path: Path) -> Sequence[nn.Section]:
        sections = {section.name: section for section in ini_syntax.parse(_text(path), str(path))}
        if "model" not in sections:
            raise nn.Error(_no_model(sections))
        _move_optimizer_out_of_model(sections, self.app)
        _split_data_set(sections)
        _apply_defaults(sections)
        if not any(map(is_layer, sections.values())):
            raise nn.Error("found no layer, but a model needs one: a section with a type")
        return [without_foreign_keys(section, self.app) for section in sections.values()]

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        data = ini_syntax.render(snapshot.sections).encode("utf-8", "surrogateescape")
        if len(data) > MAX_BYTES:
            raise nn.Error(f"it would take {len(data):,} bytes, but the limit is {MAX_BYTES:,}")
        file.write(data)


def _text(path: Path) -> str:
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise nn.Error(f"it is larger than {MAX_BYTES >> 20} MiB, the limit for an INI file")
    if b"\0" in data:
        raise nn.Error("it holds zero bytes, but it needs to be text. Save it as UTF-8.")
    # Other bytes pass as they do in file names: a comment or a path may be in any encoding.
    return data.decode("utf-8-sig", "surrogateescape")


def _no_model(sections: Sections) -> str:
    found = ", ".join(f"[{section.place.section}]" for section in list(sections.values())[:5])
    more = ", ..." if len(sections) > 5 else ""
    return f"found {found or 'no section'}{more}, but it needs a [Model] section"


def _move_optimizer_out_of_model(sections: Sections, app: nn.AppContext) -> None:
    """Older files have `optimizer = adam`, and its keys, in [Model]."""
    model = sections["model"]
    values, place = dict(model.values), model.place
    moved = {key: values.pop(key) for key in _OPTIMIZER_KEYS if key in values}
    type_name = values.pop("optimizer", None)
    sections["model"] = replace(model, values=values)
    if type_name is None:
        for key in moved:
            warnings.warn(f"{place.text(key)}: ignored; it belongs in [Optimizer]", stacklevel=1)
        return
    with nn.located(place, "optimizer"):
        if "optimizer" in sections:
            raise nn.Error("the file has an [Optimizer] section too. Keep only one of the two.")
        declared = app.find(nn.Optimizer, type_name).declared_properties()
    # Release 0.2 ignored Adam's keys beside sgd, and its sample files have them.
    moved = {key: moved[key] for key in moved if key in declared or key not in _ADAM_KEYS}
    sections["optimizer"] = nn.Section("optimizer", {"type": type_name, **moved}, place)


def _split_data_set(sections: Sections) -> None:
    """Older files name their raw files in [DataSet]. A section such as [train_set] overrules it."""
    if (old := sections.pop("dataset", None)) is None:
        return
    if "traindata" not in old.values and "train_set" not in sections:
        raise nn.Error("no value was given, and it needs a path", key="traindata", place=old.place)
    for key, value in old.values.items():
        if name := _DATA_KEYS.get(key):
            place = replace(old.place, key_lines={"path": old.place.key_lines[key]})
            sections.setdefault(name, nn.Section(name, {"type": "file", "path": value}, place))
        elif key not in _INERT_DATA_KEYS:
            hint = nn.suggestion(key, _DATA_KEYS)
            warnings.warn(f"{old.place.text(key)}: ignored. {hint}", stacklevel=1)


def _apply_defaults(sections: Sections) -> None:
    """NNTrainer's, where they are not those of `nn.Model`."""
    values = {"batch_size": "1", **sections["model"].values}
    if values.get("loss", "").lower() == "none":
        del values["loss"]
    sections["model"] = replace(sections["model"], values=values)
    if optimizer := sections.get("optimizer"):
        sections["optimizer"] = replace(optimizer, values={"type": "adam", **optimizer.values})
