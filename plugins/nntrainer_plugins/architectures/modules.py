"""PyTorch's modules as layers, each named by its path in the source."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import WeightFile
from nntrainer_plugins.backbones.building import Builder


class Modules:
    """Collects layers and their weights. Each method returns the name of the layer that it adds."""

    def __init__(self, folder: Path, app: nn.AppContext, optional_prefix: str = "") -> None:
        self._file = WeightFile(folder, optional_prefix)
        self.shape = self._file.shape
        self.unused = set(self._file.names)
        self._built = Builder(app)

    def has(self, module: str, tensor: str = "weight") -> bool:
        return f"{module}.{tensor}" in self._file.names

    def add(self, kind: str, name: str, *inputs: str, **keys: Any) -> str:
        return self._built.add(kind, name, inputs, **keys)

    def take(
        self,
        weight: str,
        tensor: str,
        axes: int,
        change: Callable[[nn.Array], nn.Array] = lambda values: values,
    ) -> tuple[int, ...]:
        """Have "layer/weight" start from a tensor of the file. Returns that one's shape."""
        file = self._file
        self._built.weights[weight] = lambda: change(file.read(tensor))
        self.unused.discard(tensor)
        return file.shape(tensor, axes)

    def linear(self, name: str, x: str, **keys: Any) -> str:
        units, _ = self.take(f"{name}/weight", f"{name}.weight", 2, lambda w: w.T)
        self.take(f"{name}/bias", f"{name}.bias", 1)
        return self.add("fully_connected", name, x, unit=units, **keys)

    def pretrained(self, output_layer: str | None, settings: Mapping[str, Any]) -> nn.Pretrained:
        """The path of a module that holds others stands for the last of them."""
        outputs = []
        if output_layer:
            path, names = output_layer.lower(), [str(layer.name) for layer in self._built.layers]
            inside = [name for name in names if name.startswith(f"{path}.")]
            outputs = inside[-1:] if inside and path not in names else [path]
            settings = {key: value for key, value in settings.items() if key != "class_names"}
        return self._built.network(outputs, **settings)


def class_names(names: Any, classes: int) -> dict[str, Any]:
    """As a setting, if they can tell the classes apart."""
    usable = isinstance(names, list) and all(isinstance(name, str) and name for name in names)
    return {"class_names": names} if usable and len(names) == len({*names}) == classes > 1 else {}
