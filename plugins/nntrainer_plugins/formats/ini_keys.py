"""NNTrainer's keys that are no properties here: each is dropped, or refused by name."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import nntrainer_core as nn


@dataclass(frozen=True)
class _Rule:
    """`harmless` tells the values that change no result, and `needs` says them in words."""

    harmless: Callable[[str], bool]
    needs: str = ""


def _word(word: str) -> _Rule:
    return _Rule(lambda text: text.lower() == word.lower(), word)


def _number(test: Callable[[float], bool], needs: str) -> _Rule:
    def harmless(text: str) -> bool:
        try:
            return test(float(text))
        except ValueError:
            return False

    return _Rule(harmless, needs)


_ANY = _Rule(lambda text: True)
_NONE = _Rule(lambda text: False)
_GRADIENTS = {
    "loss_scale": _number(lambda scale: scale == 1, "1"),
}
_MODEL = {
    **_GRADIENTS,
    **dict.fromkeys(["type", "continue_train", "memory_optimization"], _ANY),
    **{swap + end: _ANY for swap in ("fsu", "memory_swap") for end in ("", "_path", "_lookahead")},
    "model_tensor_type": _word("FP32-FP32"),
    "tensor_type": _word("FP32"),
    "tensor_format": _word("NCHW"),
    "save_best_path": _NONE,
}
_LAYER = {
    **_GRADIENTS,
    **dict.fromkeys(["print", "packed"], _ANY),
    "backbone": _NONE,
    "weight_dtype": _word("FP32"),
    "engine": _word("cpu"),
}
# In a file that NNTrainer saved, nothing else shows that only some of the axes were joined.
_FLATTEN = {
    **_LAYER,
    "target_shape": _Rule(
        lambda text: all(axis.strip() == "1" for axis in text.split(":")[-3:-1]),
        "1:1:N (start_dimension and end_dimension join fewer axes)",
    ),
}
_RESERVED: dict[str, tuple[type[nn.Plugin] | None, Mapping[str, _Rule]]] = {
    "model": (None, _MODEL),
    "optimizer": (nn.Optimizer, {"continue_train": _ANY}),
    "learningratescheduler": (nn.Scheduler, {}),
    **{f"{name}_set": (nn.Producer, {"buffer_size": _ANY}) for name in ("train", "valid", "test")},
}


def is_layer(section: nn.Section) -> bool:
    return section.name not in _RESERVED


def without_foreign_keys(section: nn.Section, app: nn.AppContext) -> nn.Section:
    """A key that the section's own type declares is left alone, whatever it is called."""
    type_name = section.values.get("type", "").lower()
    layer_rules = _FLATTEN if type_name == "flatten" else _LAYER
    kind, rules = _RESERVED.get(section.name, (nn.Layer, layer_rules))
    if rules.keys().isdisjoint(section.values):
        return section
    declared = _declared(section, kind, app)
    values = {}
    for key, value in section.values.items():
        if key in declared or key not in rules:
            values[key] = value
        elif not rules[key].harmless(value):
            way_out = f"It needs {rules[key].needs}" if rules[key].needs else "Remove the key"
            raise nn.Error(
                f"found {value[:60]!r}, which nntrainer-core does not support yet. {way_out}.",
                key=key,
                place=section.place,
            )
    return replace(section, values=values)


def _declared(
    section: nn.Section, kind: type[nn.Plugin] | None, app: nn.AppContext
) -> Collection[str]:
    if kind is None:
        return nn.Settings.declared_properties()
    try:
        return app.find(kind, section.values.get("type", "")).declared_properties()
    except nn.Error:
        return ()  # the core reports the type, unless an override replaces it
