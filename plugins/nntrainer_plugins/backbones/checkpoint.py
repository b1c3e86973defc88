"""The runner for this library's own checkpoints."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.formats.tensor_file import TensorReader

_NOT_NEEDED = ("optimizer", "scheduler", "train_set", "valid_set", "test_set")
_SETTINGS = ("input_scaling", "data_notes", "class_names")


def _example(folder: Path) -> dict[str, Path]:
    model = nn.Model([nn.layer("fully_connected", input_shape=3, unit=2)])
    model.save(path := folder / "example.safetensors")
    return {"source": path}


class Safetensors(nn.Backbone):
    """A checkpoint that `save` wrote, with what it has learnt about its inputs.

    Without its head, a model that has class names or the loss `cross` ends in front of its last
    layer with weights. Any other ends where it did. LoRA is merged.
    """

    examples = (nn.Example(setup=_example),)

    def read(self, source: Path) -> nn.Pretrained:
        unused: dict[str, Any] = dict.fromkeys(_NOT_NEEDED)
        model = nn.Model.load(source, app_context=self.app, batch_size=1, **unused)
        if adapted := "lora" in model.description.model_keys:
            model = model.merged()
        settings, plan = model.description.settings, model.plan()
        layers = self._resized(_wired(model.description), model.inputs)
        by_name = {str(layer.name): layer for layer in layers}
        outputs = [port.name for port in model.outputs]
        weighted = [each.name for each in plan.layers if each.parameters]
        if self.output_layer:
            outputs = [self.output_layer.lower()]
        elif not self.head and _classifies(model) and weighted:
            outputs = [str(each) for each in by_name[weighted[-1]].input_layers] or outputs
        for i, output in enumerate(outputs):
            if isinstance(loss := by_name.get(output), nn.Loss):
                outputs[i] = str(loss.input_layers[0])
        weights = {w.name: partial(_read, source, w.name, w.shape) for w in plan.weights}
        if adapted:  # the file has the weights before the merge, so the model has to stay
            weights = {name: partial(model.weights.__getitem__, name) for name in weights}
        return nn.Pretrained(
            layers,
            weights,
            outputs,
            {key: value for key in _SETTINGS if (value := getattr(settings, key)) is not None},
        )

    def _resized(self, layers: Sequence[nn.Layer], ports: Sequence[nn.Port]) -> list[nn.Layer]:
        """The inputs come first, in the model's order, and nothing stays frozen."""
        if self.input_shape and len(self.input_shape) != len(ports):
            raise nn.Error(f"it needs one for each of {len(ports)} input(s)", key="input_shape")
        shapes: dict[str, list[nn.Shape]] = {}
        for port, shape in zip(ports, self.input_shape or [p.shape for p in ports], strict=True):
            shapes.setdefault(nn.Connection.parse(port.name).node, []).append(
                shape.replace(batch=1)
            )
        by_name = {str(layer.name): layer.with_properties(trainable=True) for layer in layers}
        inputs = [by_name.pop(n).with_properties(input_shape=own) for n, own in shapes.items()]
        return [*inputs, *by_name.values()]


def _wired(description: nn.Description) -> list[nn.Layer]:
    """With `input_layers` wherever a layer reads the one before it."""
    listed = {source.node for source in description.settings.input_layers}
    layers = list(description.layers)
    for i, layer in enumerate(description.layers):
        if i and not (layer.input_layers or layer.input_shape or layer.name in listed):
            layers[i] = layer.with_properties(input_layers=[layers[i - 1].name])
    return layers


def _classifies(model: nn.Model) -> bool:
    loss = model.description.loss
    crosses = isinstance(loss, str) and loss.startswith("cross")
    return len(model.outputs) == 1 and bool(model.class_names or crosses)


def _read(source: Path, name: str, shape: tuple[int, ...]) -> nn.Array:
    with nn.located(nn.Place(file=str(source))):
        try:
            with open(source, "rb") as file:
                reader = TensorReader(file, source)
                entry = reader.entries.get(name)
                if entry is None or (entry.dtype, entry.shape) != ("F32", shape):
                    raise nn.Error(f"the file changed while it was in use: it has no '{name}'")
                reader.copy(name, values := np.empty(shape, np.float32))
        except OSError as error:
            raise nn.Error(f"cannot be read: {error.strerror or error}") from None
    return values
