"""The element's model."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.answers import answer_text, answers
from nntrainer_plugins.sources import lacks_weights

# A larger buffer takes several steps, so that caps cannot make the arena as large as they like.
_MAX_BATCH = 32


def load(properties: Mapping[str, Any]) -> nn.Model:
    """For inference alone, from the element's properties."""
    path, weights, adapter = (properties[key] or None for key in ("model", "weights", "adapter"))
    if not path:
        raise nn.Error("no file was given", key="model")
    path = os.path.expanduser(path)
    if not os.path.exists(path):  # or it might be taken for a hub's name
        raise nn.Error(f"there is no file {path}", key="model")
    if (layout := properties["input-layout"]) not in ("nchw", "nhwc"):
        raise nn.Error(f"found {layout!r}, but it needs nchw or nhwc", key="input-layout")
    if weights and adapter:
        raise nn.Error("an adapter takes its base from model, so leave this out", key="weights")
    keywords: dict[str, Any] = dict.fromkeys(["optimizer", "train_set", "valid_set", "test_set"])
    for key in ("threads", "memory-budget"):
        keywords |= {key.replace("-", "_"): properties[key]} if properties[key] else {}
    model = nn.Model.load(path, adapter=adapter, batch_size=1, **keywords)
    if weights:
        model.load_weights(weights, progress=False)
    elif not adapter and lacks_weights(Path(path), model):
        raise nn.Error(f"{path} holds no weights. Give a checkpoint as the model, or weights=FILE.")
    return model


def prepare(model: nn.Model, batch: int) -> None:
    with suppress(nn.Error):  # past a budget the model stays as it was, and takes more steps
        model.batch_size = min(batch, _MAX_BATCH)


def predict(model: nn.Model, inputs: Sequence[nn.Array]) -> list[nn.Array]:
    outputs = model.predict(list(inputs) if inputs[1:] else inputs[0])
    return outputs if isinstance(outputs, list) else [outputs]


def text(model: nn.Model, outputs: Sequence[nn.Array]) -> bytes:
    """A line for each sample, whatever characters a class has in its name."""
    lines = map(answer_text, answers(model, [outputs]))
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "".join(f"{line}\n" for line in shown).encode()
