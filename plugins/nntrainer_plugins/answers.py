"""A model's outputs for people: a class and its score, or else the values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.layers.fully_connected import FullyConnected

_SHOWN_VALUES = 16


def answers(model: nn.Model, batches: Iterable[Sequence[nn.Array]]) -> Iterator[dict[str, Any]]:
    """Each sample's prediction, as `nntrainer predict --json` gives it."""
    names, class_names = [port.name for port in model.outputs], model.class_names
    logits = _gives_logits(model)
    classifies = logits or _classifies(model)
    for values in chain.from_iterable(zip(*outputs, strict=True) for outputs in batches):
        if not classifies:
            yield {"values": dict(zip(names, values, strict=True)) if names[1:] else values[0]}
            continue
        answer = _verdict(_softmax(values[0]) if logits else values[0])
        if class_names:
            answer["name"] = None if answer["class"] is None else class_names[answer["class"]]
        yield answer


def answer_text(answer: Mapping[str, Any]) -> str:
    if "class" in answer:
        verdict = answer.get("name") or f"class {answer['class']}"
        return f"{verdict}, score {answer['score']:.4f}"
    if isinstance(values := answer["values"], dict):
        return "; ".join(f"{name} {_values_text(v)}" for name, v in values.items())
    return _values_text(values)


def may_give_logits(model: nn.Model) -> bool:
    """Whether the answer is one row of values, of which nothing tells if they score classes."""
    port, *others = model.outputs
    if others or model.description.loss or _gives_logits(model) or _classifies(model):
        return False
    return port.shape.sample_size == port.shape.width > 1


def _classifies(model: nn.Model) -> bool:
    """Whether the only output is a softmax over one row or a single sigmoid, or has class names."""
    port, *others = model.outputs
    if others or port.shape.sample_size != port.shape.width:
        return False
    if model.class_names:
        return True
    end = next((layer for layer in model.description.layers if layer.name == port.name), None)
    loss = end if isinstance(end, nn.Loss) else model.description.loss
    if isinstance(loss, str) and loss not in ("cross", "none"):
        loss = nn.loss(loss)
    function = getattr(loss, "logits_of", None) or getattr(end, "activation", None) or ""
    return function.lower() == ("softmax" if port.shape.width > 1 else "sigmoid")


def _gives_logits(model: nn.Model) -> bool:
    """An imported classifier has no loss to apply its softmax. It names classes or takes images."""
    description, (port, *others) = model.description, model.outputs
    end = next((layer for layer in description.layers if layer.name == port.name), None)
    if others or description.loss or not isinstance(end, FullyConnected) or end.activation:
        return False
    known = model.class_names or "images" in (description.settings.data_notes or {})
    return bool(known) and port.shape.sample_size == port.shape.width > 1


def _softmax(logits: nn.Array) -> nn.Array:
    with np.errstate(invalid="ignore"):
        shares: nn.Array = np.exp(logits - logits.max())
    shares /= shares.sum()
    return shares


def _verdict(probabilities: nn.Array) -> dict[str, Any]:
    if not np.isfinite(probabilities).all():
        return {"class": None, "score": math.nan}
    if probabilities.size == 1:
        probabilities = np.concatenate([1 - probabilities, probabilities])
    return {"class": int(probabilities.argmax()), "score": float(probabilities.max())}


def _values_text(values: nn.Array) -> str:
    text = " ".join(f"{value:.6g}" for value in values.flat[:_SHOWN_VALUES])
    return text if values.size <= _SHOWN_VALUES else f"{text} ... ({values.size:,} values)"
