"""The runner for .tflite files."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import Builder, legal_name, unsupported
from nntrainer_plugins.backbones.examples import tflite_example

if TYPE_CHECKING:
    from nntrainer_plugins.backbones.tflite.file import File


class Tflite(nn.Backbone):
    """A TFLite model, float or quantised, as our own layers. It needs the extra `tflite`.

    Shapes are the file's without the batch, so an image is height:width:channel. Inputs and
    outputs are real numbers, also where the file's are quantised. A frozen network with
    operations that our layers lack runs whole through LiteRT, outside the arena.
    """

    litert: bool | None = nn.prop(
        default=None,
        help="True always runs it through LiteRT, with the file's own integer arithmetic, and "
        "false never does.",
    )

    examples = (nn.Example(setup=tflite_example),)

    def read(self, source: Path) -> nn.Pretrained:
        # They need the extra, which a mere listing of the plugins does not.
        from nntrainer_plugins.backbones.tflite.file import File
        from nntrainer_plugins.backbones.tflite.translation import Translation, node_names

        file = File(source)
        names = node_names(file)
        shapes, cut = self._shapes(file), self._cut(file, names)
        if self.litert:
            if self.trainable:
                raise nn.Error("LiteRT cannot train, so it needs trainable = false", key="litert")
            return self._whole(file, names, shapes, cut, "as was asked")
        made = Translation(file, shapes, file.outputs if cut is None else [cut], self.app)
        if not made.lacking:
            _note_ranges(made.builder, file)
            return made.builder.network(made.outputs)
        if self.trainable or self.litert is False:
            needs = "trainable = false" if self.litert is None else "no litert = false"
            way_out = f"Cut before them with output_layer, or let LiteRT run it frozen: {needs}."
            raise unsupported(made.lacking, way_out)
        lacking = ", ".join(dict.fromkeys(operation for operation, _ in made.lacking))
        try:
            return self._whole(file, names, shapes, cut, f"as our layers lack {lacking}")
        except nn.Error as error:
            raise unsupported(made.lacking, f"And {error.cause}") from None

    def _shapes(self, file: "File") -> list[tuple[int, ...]]:
        """One sample's for each input, with as many axes as the file gives it."""
        inputs = [file.tensors[i] for i in file.inputs]
        if self.input_shape and len(self.input_shape) != len(inputs):
            found = f"found {len(self.input_shape)} shape(s)"
            raise nn.Error(f"{found}, but the file has {len(inputs)} input(s)", key="input_shape")
        shapes = []
        for i, tensor in enumerate(inputs):
            name, stored = repr(tensor.name[:80]), tensor.shape
            if not 2 <= len(stored) <= 4 or not all(stored) or stored[0] != inputs[0].shape[0]:
                raise nn.Error(
                    f"its input {name} has the shape {stored}, but each needs the same batch "
                    "first, and then one to three axes"
                )
            sizes = tensor.signature[1:]
            needed = ":".join(str(n) if n >= 0 else "N" for n in sizes)
            needed += " (height:width:channel)" * (len(sizes) == 3)
            if not self.input_shape and min(sizes) < 0:
                cause = f"no value was given, and the input {name} has free sizes: {needed}"
                raise nn.Error(cause, key="input_shape")
            given = self.input_shape[i].sample if self.input_shape else stored[1:]
            shape = given[-len(sizes) :]
            fits = all(size in (n, -1) for size, n in zip(sizes, shape, strict=True))
            if not fits or math.prod(shape) != math.prod(given):
                found = ":".join(map(str, given))
                cause = f"found {found}, but the input {name} needs {needed}"
                raise nn.Error(cause, key="input_shape")
            shapes.append(shape)
        return shapes

    def _cut(self, file: "File", names: dict[int, str]) -> int | None:
        """The tensor that `output_layer` names: as the file does, or as a plan does."""
        if self.output_layer is None:
            return None
        by_name = {name: i for i, name in names.items()}
        exact = (i for i in names if file.tensors[i].name == self.output_layer)
        wanted = legal_name(self.output_layer)
        # A plan also shows the parts of an operation, such as name.clamp.
        while wanted not in by_name and "." in wanted.rpartition("/")[2]:
            wanted = wanted.rpartition(".")[0]
        if (found := next(exact, by_name.get(wanted))) is not None:
            return found
        # Keras names a node model/layer/operation, and its users know the layer.
        if within := [i for name, i in by_name.items() if f"/{wanted}/" in f"/{name}"]:
            return within[-1]
        hint = nn.suggestion(self.output_layer, by_name)
        raise nn.Error(f"the file has no node '{self.output_layer}'. {hint}", key="output_layer")

    def _whole(
        self,
        file: "File",
        names: dict[int, str],
        shapes: list[tuple[int, ...]],
        cut: int | None,
        reason: str,
    ) -> nn.Pretrained:
        from nntrainer_plugins.backbones.tflite.litert import add_litert

        builder = Builder(self.app)
        inputs = [
            builder.add("input", names[i], input_shape=[nn.Shape.parse(shape)])
            for i, shape in zip(file.inputs, shapes, strict=True)
        ]
        outputs = add_litert(builder, inputs, shapes, lambda: file.cut_after(cut))
        _note(builder.layers[len(inputs)], "type", f"runs frozen through LiteRT, {reason}")
        _note_ranges(builder, file)
        return builder.network(outputs)


def _note_ranges(builder: Builder, file: "File") -> None:
    layers = (layer for layer in builder.layers if not layer.input_layers)
    for layer, tensor in zip(layers, (file.tensors[i] for i in file.inputs), strict=True):
        if tensor.quantized:
            low, high = tensor.bounds
            note = (
                f"real values from {low:.4g} to {high:.4g}, which the file holds as {tensor.dtype}"
            )
            _note(layer, "input_shape", note)


def _note(layer: nn.Layer, key: str, note: str) -> None:
    nn.set_place(layer, replace(nn.place_of(layer) or nn.Place(), notes={key: note}))
