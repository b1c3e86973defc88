"""What importers share: legal and unique names, and the collecting of layers and lazy weights."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import nntrainer_core as nn

Read = Callable[[], nn.Array]

LARGEST = float(np.finfo(np.float32).max)

# A saved model has a section for each layer, beside these.
_SECTIONS = ("model", "optimizer", "learningratescheduler", "dataset")
_DATA_SECTIONS = ("train_set", "valid_set", "test_set")
_LONGEST_NAME = 200
_NODES_SHOWN = 5
# The clamps that a convolution can apply itself.
_RECTIFIERS: Mapping[tuple[float, float], str] = {(0, math.inf): "relu", (0, 6): "relu6"}


class Builder:
    """Each method that adds layers returns the name of the last, for others to read."""

    def __init__(self, app: nn.AppContext) -> None:
        self.layers: list[nn.Layer] = []
        self.weights: dict[str, Read] = {}
        self._app = app
        self._taken = {*_SECTIONS, *_DATA_SECTIONS}
        self._repeats = Counter[str]()

    def add(
        self,
        type_name: str,
        name: str,
        inputs: Sequence[str] = (),
        weights: Mapping[str, Read] | None = None,
        /,
        **properties: Any,
    ) -> str:
        """`name` is any text, and is made legal and unique. `weights` are by their own names."""
        name = self._unique(legal_name(name) or type_name)
        if inputs:
            properties["input_layers"] = list(inputs)
        with nn.located(nn.Place(name)):
            self.layers.append(self._app.create(nn.Layer, type_name, name=name, **properties))
        self.weights |= {f"{name}/{key}": read for key, read in (weights or {}).items()}
        return name

    def constant(
        self, name: str, beside: str, shape: Sequence[int], read: Read, *, trainable: bool = False
    ) -> str:
        """Values of `shape` for each sample. The layer `beside` gives only the batch size."""
        dim = nn.Shape.parse(shape).sample
        weights = {"value": lambda: read().reshape(dim)}
        if trainable:
            return self.add("weight", name, [beside], weights, dim=dim, weight_name="value")
        return self.add("constant_tensor", name, [beside], weights, dim=dim)

    def clamp(self, name: str, x: str, low: float = -math.inf, high: float = math.inf) -> str:
        """min(max(x, low), high), where low <= high."""
        if function := _RECTIFIERS.get((low, high)):
            return self.add("activation", name, [x], activation=function)
        bounds = {"low": low} if low > -math.inf else {}
        bounds |= {"high": high} if high < math.inf else {}
        finite = {key: min(max(bound, -LARGEST), LARGEST) for key, bound in bounds.items()}
        return self.add("clamp", name, [x], **finite) if finite else x

    def network(self, outputs: Sequence[str] = (), **settings: Any) -> nn.Pretrained:
        return nn.Pretrained(self.layers, self.weights, outputs, settings)

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def legal_name(text: str) -> str:
    """As near to `text` as a layer's name may be. It is empty if nothing is left."""
    name = re.sub(r"[^\w\-./]+", "_", text.lower(), flags=re.ASCII)
    return name[-_LONGEST_NAME:].strip("_-./")


def unsupported(found: Iterable[tuple[str, str]], way_out: str = "") -> nn.Error:
    """One error for all the (operation, node's name) that cannot be imported."""
    nodes: dict[str, list[str]] = {}
    for operation, node in found:
        nodes.setdefault(operation, []).append(repr(node))
    lines = [
        f"  {operation}: {', '.join(names[:_NODES_SHOWN])}"
        + f" and {len(names) - _NODES_SHOWN} more" * (len(names) > _NODES_SHOWN)
        for operation, names in nodes.items()
    ]
    return nn.Error("\n".join(["these operations cannot be imported:", *lines, way_out]).rstrip())
