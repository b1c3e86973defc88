"""NNTrainer's model description."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import nntrainer_core as nn
from nntrainer_plugins.formats import ini_syntax
from nntrainer_plugins.formats.ini_backbones import Backbones
from nntrainer_plugins.formats.ini_dialects import Dialect, DialectName, translate
from nntrainer_plugins.formats.ini_keys import (
    declared_by,
    edited,
    is_layer,
    with_bias_as_read,
    with_bias_as_written,
    with_swap_as_read,
    without_foreign_keys,
    without_unused_own_keys,
)
from nntrainer_plugins.formats.ini_spellings import inferred_dialect, respell
from nntrainer_plugins.formats.ini_syntax import MAX_BYTES, IniFile

_ADAM_KEYS = ("beta1", "beta2", "epsilon")
_OPTIMIZER_KEYS = ("learning_rate", "decay_rate", "decay_steps", *_ADAM_KEYS)
_SCHEDULER_KEYS = {
    "step": ("learning_rate", "iteration"),
    "cosine": ("max_learning_rate", "min_learning_rate", "decay_steps"),
}
_DATA_KEYS = {"traindata": "train_set", "validdata": "valid_set", "testdata": "test_set"}
_OTHER_DATA_KEYS = ("buffersize", "buffer_size", "labeldata")
# [DataSet]'s BufferSize counted samples in some releases, so a large one does not mean batches.
_MAX_OLD_BUFFER_SIZE = 2

Sections = dict[str, nn.Section]


class Ini(nn.Format):
    """A model's description as NNTrainer's INI text, in UTF-8. It holds no weights.

    Backbones and older dialects are resolved in reading, so a saved file has neither.
    """

    holds_weights = False

    dialect: DialectName | None = nn.prop(
        default=None,
        help="The release of NNTrainer that the text was written for. By default `dialect` in "
        "[Model], else the one that an old spelling shows, else current.",
    )

    def read_description(self, path: Path) -> Sequence[nn.Section]:
        top = IniFile.read(path)
        if "model" not in top.sections:
            raise nn.Error(_no_model(top.sections))
        backbones = Backbones(top, self.app, self.overrides)
        dialect = self._chosen_dialect(top.sections["model"], backbones.all_sections())

        sections = {name: each for name, each in top.sections.items() if not is_layer(each)}
        layers, sections["model"] = backbones.spliced(dialect.name)
        if not layers:
            raise nn.Error("found no layer, but a model needs one: a section with a type")
        _move_optimizer_out_of_model(sections, self.app)
        sections["model"] = with_swap_as_read(sections["model"], self.app)
        _split_data_set(sections)
        _apply_defaults(sections)
        _separate_scheduler(sections, self.app, self.overrides)
        respelled = [respell(each, self.app) for each in (*sections.values(), *layers)]
        return [
            without_foreign_keys(with_bias_as_read(section), self.app)
            for section in translate(respelled, dialect, self.overrides)
        ]

    def as_read(self, section: nn.Section) -> nn.Section:
        """One section in today's dialect, apart from any file: the C API's property strings."""
        if section.name == "model":
            section = with_swap_as_read(section, self.app)
        return without_foreign_keys(with_bias_as_read(respell(section, self.app)), self.app)

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        if self.dialect:
            raise nn.Error("it is for reading: files are written in today's terms", key="dialect")
        text = ini_syntax.render(
            without_unused_own_keys(s, self.app)
            for s in map(with_bias_as_written, snapshot.sections)
        )
        data = text.encode("utf-8", "surrogateescape")
        if len(data) > MAX_BYTES:
            raise nn.Error(f"it would take {len(data):,} bytes, but the limit is {MAX_BYTES:,}")
        file.write(data)

    def _chosen_dialect(self, model: nn.Section, sections: Iterable[nn.Section]) -> Dialect:
        given = self.overrides.pop("model.dialect", model.values.get("dialect"))
        with nn.located(model.place):
            name = self.dialect or self.declared_properties()["dialect"].parse(given)
        return Dialect(name, "as given") if name else inferred_dialect(sections, self.app)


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
    given = [key for key in ("buffersize", "buffer_size") if key in old.values]
    with nn.located(old.place):
        queue = {"buffer_size": _old_buffer_size(given[0], old.values[given[0]])} if given else {}
    for key, value in old.values.items():
        if name := _DATA_KEYS.get(key):
            place = replace(old.place, key_lines={"path": old.place.key_lines[key]})
            values = {"type": "file", "path": value, **queue}
            sections.setdefault(name, nn.Section(name, values, place))
        elif key not in _OTHER_DATA_KEYS:
            hint = nn.suggestion(key, _DATA_KEYS)
            warnings.warn(f"{old.place.text(key)}: ignored. {hint}", stacklevel=1)


def _old_buffer_size(key: str, text: str) -> str:
    if not (text.isdecimal() and len(text) < 19):
        raise nn.Error(f"found {text[:60]!r}, but it needs a whole number, at least 0", key=key)
    return str(min(int(text), _MAX_OLD_BUFFER_SIZE))


def _apply_defaults(sections: Sections) -> None:
    """NNTrainer's, where they are not those of `nn.Model`."""
    values = {"batch_size": "1", **sections["model"].values}
    values.pop("dialect", None)
    if values.get("loss", "").lower() == "none":
        del values["loss"]
    sections["model"] = replace(sections["model"], values=values)
    if optimizer := sections.get("optimizer"):
        optimizer = edited(optimizer, {"type": optimizer.values.get("type", "adam")})
        if (going_on := optimizer.values.get("continue_train")) is not None:
            with nn.located(optimizer.place):
                nn.Settings(continue_train=going_on)
            sections["model"] = replace(
                sections["model"], values={"continue_train": going_on, **values}
            )
        sections["optimizer"] = optimizer


def _separate_scheduler(
    sections: Sections, app: nn.AppContext, overridden: Collection[str]
) -> None:
    """NNTrainer saves a scheduler's keys in [optimizer], and leaves out its type."""
    optimizer = sections.get("optimizer")
    if optimizer is None:
        return
    marks = {"iteration", "max_learning_rate"} & optimizer.values.keys()
    if not marks or not marks.isdisjoint(declared_by(optimizer, app)):
        return
    type_name = "step" if "iteration" in marks else "cosine"
    moved = {k: optimizer.values[k] for k in _SCHEDULER_KEYS[type_name] if k in optimizer.values}
    sections["optimizer"] = edited(optimizer, dict.fromkeys(moved))
    name = "learningratescheduler"
    own = sections.get(name, nn.Section(name, {}, optimizer.place))
    if type_name == "cosine" and "type" not in own.values and f"{name}.type" not in overridden:
        warnings.warn(
            f"{optimizer.place.text('max_learning_rate')}: read as a cosine schedule, but a linear "
            "one has the same keys. Say which with a type in [LearningRateScheduler].",
            stacklevel=1,
        )
    sections[name] = replace(own, values={"type": type_name, **moved, **own.values})
