"""Keys that only one side knows. NNTrainer's are dropped or refused by name; ours are saved
only where they are used."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import nntrainer_core as nn


@dataclass(frozen=True)
class _Rule:
    """`harmless` tells the values that change no result, and `needs` says them in words."""

    harmless: Callable[[str], bool]
    needs: str = ""


def _word(word: str) -> _Rule:
    return _Rule(lambda text: text.lower() == word.lower(), word)


def _is_scale(text: str) -> bool:
    try:
        return 0 < abs(float(text)) < math.inf
    except ValueError:
        return False


_ANY = _Rule(lambda text: True)
# It keeps half-precision gradients in range, and cancels out in float32.
_LOSS_SCALE = _Rule(_is_scale, "a finite number other than 0")
_SWAP_KEYS = ("fsu", "memory_swap")
_MODEL = {
    **dict.fromkeys(["type", "memory_optimization", "tensor_type"], _ANY),
    **{swap + end: _ANY for swap in _SWAP_KEYS for end in ("", "_path", "_lookahead")},
    "loss_scale": _LOSS_SCALE,
    "model_tensor_type": _word("FP32-FP32"),
    "tensor_format": _word("NCHW"),
}
_LAYER = {
    **dict.fromkeys(["print", "packed", "inplace", "inplace_direction"], _ANY),
    "loss_scale": _LOSS_SCALE,
    "weight_dtype": _word("FP32"),
    "engine": _word("cpu"),
}
_RESERVED: dict[str, tuple[type[nn.Plugin] | None, Mapping[str, _Rule]]] = {
    "model": (None, _MODEL),
    "optimizer": (nn.Optimizer, {"continue_train": _ANY}),
    "learningratescheduler": (nn.Scheduler, {}),
    "dataset": (nn.Producer, {}),
    **{f"{name}_set": (nn.Producer, {}) for name in ("train", "valid", "test")},
}

# NNTrainer would refuse these, though their defaults ask for what it does anyway.
_OWN_KEYS = {
    *("seed", "planner", "drop_last", "micro_batch", "warmup_steps", "restart", "label_smoothing"),
    *("validation_split", "fuse", "winograd"),
    *("unit_variance", "groups", "keep_means", "causal_mask"),
    *("indices", "gate_order", "full_reverse_state"),
}
_OWN_KEYS_OF_TYPE = {"sgd": ["momentum"], "rnn": ["bidirectional"], "gru": ["bidirectional"]}


def is_layer(section: nn.Section) -> bool:
    return section.name not in _RESERVED


def type_of(section: nn.Section) -> str:
    return str(section.values.get("type", "")).strip().lower()


def edited(section: nn.Section, changes: Mapping[str, str | None]) -> nn.Section:
    """A copy with keys set, or removed where their new value is None."""
    values = {k: v for k, v in {**section.values, **changes}.items() if v is not None}
    return replace(section, values=values)


def renamed(section: nn.Section, old: str, new: str) -> nn.Section:
    """A copy in which errors about `new` point to the line of `old`."""
    if new in section.values:
        raise nn.Error(
            f"it is the old name of {new}, which is given too. Keep one of the two.",
            key=old,
            place=section.place,
        )
    lines = {new if key == old else key: line for key, line in section.place.key_lines.items()}
    moved = edited(section, {old: None, new: section.values[old]})
    return replace(moved, place=replace(section.place, key_lines=lines))


def connections(section: nn.Section, key: str) -> tuple[nn.Connection, ...]:
    if key not in section.values:
        return ()
    with nn.located(section.place, key):
        texts = re.sub(r"[\[\]]", "", section.values[key]).split(",")
        return tuple(nn.Connection.parse(text.strip()) for text in texts)


def noted(section: nn.Section, key: str, note: str) -> nn.Section:
    """A copy with a note for `nntrainer plan`."""
    return replace(section, place=replace(section.place, notes={**section.place.notes, key: note}))


def declared_by(section: nn.Section, app: nn.AppContext) -> Mapping[str, nn.Property]:
    kind = _RESERVED[section.name][0] if section.name in _RESERVED else nn.Layer
    if kind is None:
        declared = dict(nn.Settings.declared_properties())
        for each in app.providers(nn.ModelKeys.plugin_group):
            if any(f"{key}_".startswith(f"{each.name}_") for key in section.values):
                declared |= each.load().declared_properties()
        return declared
    try:
        return app.find(kind, type_of(section)).declared_properties()
    except nn.Error:
        return {}  # the core reports the type, unless an override replaces it


def without_foreign_keys(section: nn.Section, app: nn.AppContext) -> nn.Section:
    """A key that the section's own type declares is left alone, whatever it is called."""
    rules = _LAYER if is_layer(section) else _RESERVED[section.name][1]
    if rules.keys().isdisjoint(section.values):
        return section
    declared = declared_by(section, app)
    foreign = [key for key in section.values if key in rules and key not in declared]
    for key in foreign:
        if not rules[key].harmless(value := section.values[key]):
            raise nn.Error(
                f"found {value[:60]!r}, which nntrainer-core does not support yet. "
                f"It needs {rules[key].needs}.",
                key=key,
                place=section.place,
            )
    return edited(section, dict.fromkeys(foreign))


def without_unused_own_keys(section: nn.Section, app: nn.AppContext) -> nn.Section:
    unused = _unused_own_keys(section, app)
    if section.name == "model":
        values = section.values
        keys = {key.removeprefix("loss."): values[key] for key in values if key.startswith("loss.")}
        loss = nn.Section("loss", {"type": values.get("loss", ""), **keys})
        unused += (f"loss.{key}" for key in _unused_own_keys(loss, app))
        unused += ["loss"] if values.get("loss") == "none" else []
    return edited(section, dict.fromkeys(unused))


def _unused_own_keys(section: nn.Section, app: nn.AppContext) -> list[str]:
    own = {*_OWN_KEYS, *_OWN_KEYS_OF_TYPE.get(type_of(section), ())} & section.values.keys()
    declared = declared_by(section, app) if own else {}
    return [k for k in own & declared.keys() if declared[k].default_text == section.values[k]]


def with_swap_as_read(model: nn.Section, app: nn.AppContext) -> nn.Section:
    """NNTrainer's switch swaps all that it can, so with no budget of ours it means the smallest."""
    switch = nn.Settings.declared_properties()["micro_batch"].value_type  # true or false
    for key in _SWAP_KEYS:
        with nn.located(model.place, key):
            wanted = switch.parse(model.values.get(key, False))
        if wanted:
            folder = app.working_directory / model.values.get(f"{key}_path", "")
            meant = {"swap_dir": str(folder), "memory_budget": "min"}
            changes = {own: value for own, value in meant.items() if own not in model.values}
            note = "read as " + " and ".join(f"{own} = {value}" for own, value in changes.items())
            model = noted(edited(model, changes), key, note) if changes else model
    return model


def with_bias_as_read(section: nn.Section) -> nn.Section:
    """NNTrainer's conv1d ignores `disable_bias`, so in its text that key alone keeps the bias."""
    if type_of(section) == "conv1d" and "disable_bias" in section.values:
        return edited(section, {"keep_bias": section.values.get("keep_bias", "true")})
    return section


def with_bias_as_written(section: nn.Section) -> nn.Section:
    if type_of(section) != "conv1d":
        return section
    values = section.values
    dropped = values.get("disable_bias") == "true" and values.get("keep_bias") != "true"
    return edited(section, {"keep_bias": "false" if dropped else None})
