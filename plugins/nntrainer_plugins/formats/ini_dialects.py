"""Text that NNTrainer's releases read differently, made explicit so that no one else need know."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import nntrainer_core as nn
from nntrainer_plugins.formats.ini_keys import (
    connections,
    edited,
    is_layer,
    noted,
    renamed,
    type_of,
)

DialectName = Literal["0.2", "0.3", "current"]

_ONE_BIAS = {"integrate_bias": "true"}
_BOTH = {
    "concat": {"axis": "1"},
    "embedding": {"indices": "from_one"},
    "rnn": _ONE_BIAS,
    "lstm": _ONE_BIAS,
    "gru": {**_ONE_BIAS, "reset_after": "false"},
}
# For each release and type, the properties whose defaults were not today's.
_DEFAULTS: dict[str, Mapping[str, Mapping[str, str]]] = {
    "0.3": _BOTH,
    "0.2": {
        **_BOTH,
        "rnn": {**_ONE_BIAS, "return_sequences": "true"},
        "lstm": {**_ONE_BIAS, "return_sequences": "true", "gate_order": "fgio"},
        "pooling2d": {"pooling": "average"},
        "split": {"axis": "1"},
    },
}
_TODAYS_MEANINGS = {
    "axis": "3 if the first input has several channels, else 1",
    "indices": "index i reads row i",
    "integrate_bias": "false, so there are two biases",
    "reset_after": "true",
}


@dataclass(frozen=True)
class Dialect:
    name: DialectName
    reason: str


def translate(
    sections: Sequence[nn.Section], dialect: Dialect, overridden: Collection[str]
) -> list[nn.Section]:
    """The sections in today's dialect, with a note wherever another would give another model."""
    reserved = {section.name: section for section in sections if not is_layer(section)}
    layers = [section for section in sections if is_layer(section)]
    listed = {source.node for source in connections(reserved["model"], "input_layers")}
    if dialect.name == "current":
        layers = [_with_todays_notes(layer) for layer in layers]
    else:
        if dialect.name == "0.2":
            layers = [_from_first_release(layer) for layer in layers]
            if "optimizer" in reserved:
                reserved["optimizer"] = _without_half_a_decay(reserved["optimizer"])
        layers = [_with_defaults(layer, _DEFAULTS[dialect.name]) for layer in layers]
    layers = _with_one_source(layers, listed, old=dialect.name != "current")
    if dialect.name != "current":
        layers = _with_sums(_with_split_outputs(layers))

    layers = [_without_notes_on(overridden, layer) for layer in layers]
    if dialect.name != "current" or any(layer.place.notes for layer in layers):
        note = f"{dialect.name}, {dialect.reason}"
        reserved["model"] = noted(reserved["model"], "dialect", note)
    return [*reserved.values(), *layers]


def _set(layer: nn.Section, key: str, value: str) -> nn.Section:
    return noted(edited(layer, {key: value}), key, value)


def _with_todays_notes(layer: nn.Section) -> nn.Section:
    for key in _BOTH.get(type_of(layer), ()):
        if key not in layer.values:
            layer = noted(layer, key, _TODAYS_MEANINGS[key])
    if "," in (shape := layer.values.get("input_shape", "")) and ":" not in shape:
        layer = noted(layer, "input_shape", "several inputs; 0.2 read one shape")
        if not layer.values.get("input_layers") and type_of(layer) == "input":
            warnings.warn(
                f"{layer.place.text('input_shape')}: {shape[:40]} is read as several inputs. "
                "For one shape write it with colons, or set dialect = 0.2 in [Model].",
                stacklevel=1,
            )
    return layer


def _with_defaults(layer: nn.Section, defaults: Mapping[str, Mapping[str, str]]) -> nn.Section:
    for key, value in defaults.get(type_of(layer), {}).items():
        if key not in layer.values:
            layer = _set(layer, key, value)
    return layer


def _from_first_release(layer: nn.Section) -> nn.Section:
    values = layer.values
    if re.search(r"[,.]", shape := values.get("input_shape", "")):
        layer = _set(layer, "input_shape", re.sub(r"[,.]", ":", shape))
    if type_of(layer) == "rnn" and "activation" in values:
        layer = renamed(layer, "activation", "hidden_state_activation")
        layer = _set(layer, "hidden_state_activation", values["activation"])
    if type_of(layer) == "lstm":  # each key did the other's work
        layer = _set(layer, "recurrent_activation", values.get("hidden_state_activation", "tanh"))
        layer = _set(
            layer, "hidden_state_activation", values.get("recurrent_activation", "sigmoid")
        )
    return layer


def _without_half_a_decay(optimizer: nn.Section) -> nn.Section:
    """0.2 had a default for each of the two keys, and either default meant no decay."""
    keys = {"decay_rate", "decay_steps"}
    return optimizer if keys <= optimizer.values.keys() else edited(optimizer, dict.fromkeys(keys))


def _with_one_source(
    layers: Sequence[nn.Section], listed: Collection[str], *, old: bool
) -> list[nn.Section]:
    """Data used to enter at the first layer alone, whichever others had an `input_shape`."""
    result = list(layers)
    for i, layer in enumerate(layers[1:], 1):
        values = layer.values
        if "input_shape" in values and "input_layers" not in values and layer.name not in listed:
            if old:
                result[i] = _set(layer, "input_layers", layers[i - 1].name)
            else:
                result[i] = noted(layer, "input_layers", "none, so data enters here")
    return result


def _with_split_outputs(layers: Sequence[nn.Section]) -> list[nn.Section]:
    """There was no `name(i)`: a split dealt out its outputs in the order of declaration."""
    splits = {layer.name for layer in layers if type_of(layer) == "split"}
    dealt, result = Counter[str](), list(layers)

    def numbered(sources: Sequence[nn.Connection]) -> Iterator[str]:
        for node, output in sources:
            yield f"{node}({dealt[node]})" if node in splits else str(nn.Connection(node, output))
            dealt[node] += 1

    for i, layer in enumerate(layers):
        sources = connections(layer, "input_layers")
        if not sources and i and "input_shape" not in layer.values:
            sources = (nn.Connection(layers[i - 1].name),)
        by_number = "(" in layer.values.get("input_layers", "")
        if not by_number and any(source.node in splits for source in sources):
            result[i] = _set(layer, "input_layers", ",".join(numbered(sources)))
    return result


def _with_sums(layers: Sequence[nn.Section]) -> list[nn.Section]:
    """Several inputs used to mean their sum.

    The additions go last, as they did there, because the order of weights in a file follows.
    """
    result, sums, taken = list(layers), [], {layer.name for layer in layers}
    for i, layer in enumerate(layers):
        sources = connections(layer, "input_layers")
        if len(sources) > 1 and type_of(layer) not in ("addition", "concat"):
            name, listed = f"{layer.name}/addition_realized", ",".join(map(str, sources))
            if name in taken:
                raise nn.Error(
                    f"its inputs' sum needs the name '{name}', which is taken",
                    key="input_layers",
                    place=layer.place,
                )
            place = replace(layer.place, notes={})
            sums.append(nn.Section(name, {"type": "addition", "input_layers": listed}, place))
            summing = edited(layer, {"input_layers": name})
            result[i] = noted(summing, "input_layers", f"the sum of {listed}")
    return [*result, *sums]


def _without_notes_on(overridden: Collection[str], layer: nn.Section) -> nn.Section:
    notes = {k: v for k, v in layer.place.notes.items() if f"{layer.name}.{k}" not in overridden}
    return replace(layer, place=replace(layer.place, notes=notes))
