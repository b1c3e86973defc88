"""The layers from a sample to one vector of features."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import nntrainer_core as nn
from nntrainer_plugins.sources import is_bare

Source: TypeAlias = str | os.PathLike[str] | nn.Layer

_IMAGE_CHANNELS = (1, 3, 4)
_LINEAR = ("fully_connected", "conv2d")
# More samples at once make a backbone no faster, and its memory grows with them.
_MOST_AT_ONCE = 8


@dataclass
class Features:
    """The last of the layers is called `features`, and gives 1:1:width."""

    layers: Sequence[nn.Layer]
    width: int
    inputs: Sequence[nn.Port]
    node: str  # the backbone's, from which they come
    alone: nn.Model  # the backbone, for plans only, until `model` is called

    @classmethod
    def of(cls, source: Source, *, from_images: bool, threads: Any = None, **keys: Any) -> Self:
        """`keys` are the backbone's, unless it is a layer already."""
        backbone = source if isinstance(source, nn.Layer) else nn.backbone(source, **keys)
        alone = nn.Model([backbone], batch_size=_MOST_AT_ONCE, threads=threads)
        uncut = not isinstance(source, nn.Layer) and "output_layer" not in keys
        if uncut and is_bare(source) and (node := _before_classifier(alone)):
            del alone
            return cls.of(
                source, from_images=from_images, threads=threads, output_layer=node, **keys
            )
        if len(alone.outputs) > 1:
            names = ", ".join(port.name.partition("/")[2] for port in alone.outputs)
            raise nn.Error(f"the backbone has several outputs: {names}", key="output_layer")
        notes: Mapping[str, Any] = alone.description.settings.data_notes or {}
        text = notes.get("text")
        if from_images and text is not None:
            raise nn.Error("the backbone reads texts, so it needs a CSV file, and not a folder")
        inputs, (channel, height, width) = alone.inputs, alone.outputs[0].shape.sample
        layers, (first, *_, last) = [backbone], inputs[0].shape.sample
        channels_last = first not in _IMAGE_CHANNELS and last in _IMAGE_CHANNELS
        if channels_last and from_images:
            inputs = (nn.Port("image", nn.Shape(1, last, *inputs[0].shape.sample[:2])),)
            turning = {"input_shape": inputs[0].shape, "direction": (2, 3, 1)}
            wired = backbone.with_properties(input_layers="image")
            layers = [nn.layer("permute", name="image", **turning), wired]

        # The inputs that have a number for each row of the output, as tokens do.
        per_row = [
            p for p in inputs if channel == 1 < height == p.shape.width == p.shape.sample_size
        ]
        if isinstance(text, Mapping) and len(inputs) == len(per_row) == 1:
            # A cut may leave the backbone no mask, and no layer that passes the ids on.
            inputs = (nn.Port("tokens", inputs[0].shape),)
            entry = nn.layer("input", name="tokens", input_shape=height)
            layers = [entry, backbone.with_properties(input_layers="tokens")]
            layers += _mean_of_tokens(backbone, "tokens", text.get("padding_id", 0))
        elif masks := [p.name for p in per_row if p.name.endswith("/attention_mask")]:
            layers += _mean_of_tokens(backbone, masks[0], 0)
        elif channel > 1 and not channels_last and height * width > 1:
            layers.append(nn.layer("pooling2d", name="pool", pooling="global_average"))
            height, width = 1, channel
        elif channels_last or channel == 1:  # the rows and columns of a map, or tokens
            axes = (axis for axis, length in ((1, channel), (2, height)) if length > 1)
            layers += (nn.layer("reduce_mean", name=f"pool{axis}", axis=axis) for axis in axes)
        else:
            width = channel
        layers.append(nn.layer("flatten", name="features"))
        return cls(layers, width, inputs, alone.outputs[0].name.partition("/")[2], alone)

    def samples_at_once(self, settings: nn.Settings, beside_bytes: int) -> int:
        """A divisor of the batch size. It fits a budget as it is, if any does, which spares the
        plan its search."""
        budget = settings.memory_budget
        for size in range(_MOST_AT_ONCE, 1, -1):
            if settings.batch_size % size:
                continue
            if budget is None:
                return size
            self.alone.batch_size = size
            if self.alone.plan().arena_bytes + beside_bytes <= (budget.size_bytes or 0):
                return size
        return 1

    def model(self, head: Sequence[nn.Layer], **keywords: Any) -> nn.Model:
        vars(self).pop("alone", None)  # a runner may hold its whole file for the weights
        return nn.Model([*self.layers, *head], **keywords)


def _mean_of_tokens(backbone: nn.Layer, marks: str, padding_id: int) -> list[nn.Layer]:
    """Of those for which the layer `marks` does not give `padding_id`."""
    return [
        nn.layer("padding_mask", name="padding", input_layers=marks, padding_id=padding_id),
        nn.layer("activation", name="shares", activation="softmax"),
        nn.layer("matmul", name="pool", input_layers=["shares", backbone.name]),
    ]


def _before_classifier(alone: nn.Model) -> str | None:
    """What the last layer with weights reads, if it is linear and gives the scores at the end."""
    weighted, app = (
        [each for each in alone.plan().layers if each.parameters],
        nn.AppContext.default(),
    )
    if len(weighted) < 2 or len(alone.outputs) > 1:
        return None
    last, scores = weighted[-1], alone.outputs[0].shape.sample_size
    linear = isinstance(last.layer, tuple(app.find(nn.Layer, name) for name in _LINEAR))
    if not (
        linear and max(last.output_shapes[0].sample) == last.output_shapes[0].sample_size == scores
    ):
        return None
    return str(last.layer.input_layers[0]).partition("/")[2]


def unit_length() -> nn.Layer:
    """With it, no setting of a head depends on the scale of a backbone's features."""
    return nn.layer("preprocess_l2norm", name="unit_length", epsilon=1e-12)
