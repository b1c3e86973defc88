"""NNStreamer's tensor handles, and a model's inputs, outputs and weights in their terms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

import nntrainer_core as nn
from nntrainer_capi.handles import Handled

T = TypeVar("T")


@dataclass
class Entry:
    """One tensor. `type_name` is NumPy's."""

    name: str | None = None
    type_name: str | None = None
    dimensions: tuple[int, ...] = ()

    @property
    def size_bytes(self) -> int:
        if not (self.type_name and self.dimensions):
            raise nn.Error("a tensor has no size until its type and its dimensions are set")
        return np.dtype(self.type_name).itemsize * math.prod(self.dimensions)


class Info(Handled):
    kind = "tensor info"

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        super().__init__()
        self.entries = list(entries)

    @classmethod
    def of_ports(cls, ports: Iterable[nn.Port], samples: int) -> Self:
        return cls(Entry(port.name, "float32", (samples, *port.shape.sample)) for port in ports)


class Data(Handled):
    kind = "tensor data"

    def __init__(self, arrays: Iterable[nn.Array]) -> None:
        super().__init__()
        self.arrays = [np.require(array, requirements=["C", "W"]) for array in arrays]


def at(items: Sequence[T], index: int) -> T:
    if not 0 <= index < len(items):
        raise nn.Error(f"found the index {index}, but there are {nn.counted(len(items), 'tensor')}")
    return items[index]


def inputs_of(plan: nn.Plan) -> list[nn.Port]:
    """In NNTrainer's order, as are the next two."""
    return [plan.ports.inputs[i] for i in plan.ports.input_file_order]


def labels_of(plan: nn.Plan) -> list[nn.Port]:
    return [plan.ports.labels[i] for i in plan.ports.label_file_order]


def outputs_of(plan: nn.Plan) -> list[nn.Port]:
    rank = {label.name: i for i, label in enumerate(labels_of(plan))}
    return sorted(plan.ports.outputs, key=lambda output: rank.get(output.name, len(rank)))


def predict(model: nn.Model, given: Data) -> tuple[Data, Info]:
    plan = model.plan()
    inputs, outputs = inputs_of(plan), outputs_of(plan)
    if len(given.arrays) != len(inputs):
        names = ", ".join(port.name for port in inputs)
        found = nn.counted(len(given.arrays), "tensor")
        raise nn.Error(f"found {found}, but the model needs {len(inputs)}: {names}")
    x = {port.name: array for port, array in zip(inputs, given.arrays, strict=True)}
    y = model.predict(x if len(x) > 1 else given.arrays[0])
    results = dict(zip(plan.ports.outputs, y if isinstance(y, list) else [y], strict=True))
    return Data(results[port] for port in outputs), Info.of_ports(outputs, len(given.arrays[0]))


def weights_of(model: nn.Model, name: str) -> tuple[Data, Info]:
    """A composite's are those of its parts, and a layer that shares has those of its source."""
    layers = {str(layer.name): layer for layer in model.description.layers}
    source = layers[name].shared_from if name in layers else None
    prefix = f"{source.node if source else name}/"
    others = tuple(f"{n}/" for n in layers if name in layers and n.startswith(prefix))
    weights = {
        f"{name}:{key.removeprefix(prefix)}": model.weights[key]
        for key in model.weights
        if key.startswith(prefix) and not key.startswith(others)
    }
    entries = (Entry(k, a.dtype.name, (1,) * (4 - a.ndim) + a.shape) for k, a in weights.items())
    return Data(weights.values()), Info(entries)
