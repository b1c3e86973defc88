"""ONNX files become layers.

graph, stored                         the file as plain data, with its weights left on disk
tracing                               follows the graph, with values as in `values`
folding                               operations on known values
arithmetic, images, moving, products  operations on data, which make steps
curves, patterns                      find our layers in what an exporter took apart
lowering                              steps become layers
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import legal_name
from nntrainer_plugins.backbones.examples import onnx_example
from nntrainer_plugins.backbones.onnx.values import Dims, Step, View, natural

if TYPE_CHECKING:
    from nntrainer_plugins.backbones.onnx.graph import Graph, Input


@dataclass(frozen=True)
class Sizes:
    lengths: Mapping[str, int]

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        pairs = (
            [f"{k}={v}" for k, v in value.items()]
            if isinstance(value, Mapping)
            else str(value).split(",")
        )
        lengths = {}
        for pair in filter(str.strip, pairs):
            if not (match := re.fullmatch(r"([^=]+)=\s*0*([1-9][0-9]{0,12})\s*", pair)):
                raise nn.Error(
                    f"found {pair[:60]!r}, but it needs a name and a length, as in sequence=128"
                )
            lengths[match[1].strip()] = int(match[2])
        return cls(lengths)

    def __str__(self) -> str:
        return ",".join(f"{name}={length}" for name, length in self.lengths.items())


class Onnx(nn.Backbone):
    """Reads an ONNX file. The first axis of each input is the batch, and may then have any size.

    `output_layer` is the name of a tensor, of a node, of a PyTorch module or of an imported layer.
    The file does not say which part is a classifier, so `head` changes nothing.
    """

    sizes: Sizes = nn.prop(
        default=Sizes({}),
        help="Lengths for the sizes that the file leaves free, as in sequence=128.",
    )

    examples = (nn.Example(setup=onnx_example),)

    def read(self, source: Path) -> nn.Pretrained:
        from nntrainer_plugins.backbones.onnx.graph import read_graph

        graph = read_graph(source)
        if not self.output_layer:
            return self._network(graph, graph.outputs)
        if tensor := _tensor_named(graph, self.output_layer.strip()):
            return self._network(graph, [tensor])
        names = {name for op in graph.ops for name in (op.scope, op.name, *op.outputs) if name}
        hint = nn.suggestion(self.output_layer, names)
        unknown = f"there is no tensor, node, module or layer '{self.output_layer}'. {hint}"
        try:
            network = self._network(graph, graph.outputs)
        except nn.Error:
            raise nn.Error(unknown, key="output_layer") from None
        if (name := self.output_layer.strip().lower()) not in {
            each.name for each in network.layers
        }:
            raise nn.Error(unknown, key="output_layer")
        return replace(network, outputs=[name])

    def _network(self, graph: "Graph", outputs: Sequence[str]) -> nn.Pretrained:
        from nntrainer_plugins.backbones.onnx.lowering import Lowering
        from nntrainer_plugins.backbones.onnx.tracing import Trace, needed_ops

        ops = needed_ops(graph, outputs)
        read = {*outputs, *(name for op in ops for name in op.inputs)}
        inputs = {name: each for name, each in graph.inputs.items() if name in read}
        free = {
            d for each in graph.inputs.values() for d in (each.dims or ())[1:] if isinstance(d, str)
        }
        for name in self.sizes.lengths.keys() - free:
            hint = nn.suggestion(name, free - {""})
            raise nn.Error(f"no input has a free size '{name}'. {hint}", key="sizes")
        given = self._given_shapes(list(graph.inputs), list(inputs))
        views = {name: self._input(name, each, given.get(name)) for name, each in inputs.items()}
        batches = [dims[0] for each in inputs.values() if len(dims := each.dims or ()) > 1]
        batch = max((size for size in batches if isinstance(size, int)), default=1)
        ends = Trace(graph, views, batch).run(ops, outputs)
        return Lowering(self.app).network(dict(zip(outputs, ends, strict=True)))

    def _given_shapes(self, names: list[str], needed: list[str]) -> dict[str, nn.Shape]:
        """One shape serves all the inputs, as a sequence's does for tokens and their mask."""
        if len(self.input_shape) == 1:
            return dict.fromkeys(names, self.input_shape[0])
        if len(self.input_shape) not in (0, len(names), len(needed)):
            raise nn.Error(
                f"found {len(self.input_shape)} shapes, but the inputs are {', '.join(names)}",
                key="input_shape",
            )
        listed = names if len(self.input_shape) == len(names) else needed
        return dict(zip(listed, self.input_shape, strict=False))

    def _input(self, name: str, declared: "Input", given: nn.Shape | None) -> View:
        if declared.kind == "O":
            raise nn.Error(f"the input '{name}' is not a tensor of ordinary numbers")
        shape = self._shape(name, declared.dims, given)
        step = Step("input", name, nn.Shape.parse(natural(shape)).sample)
        return replace(step.output(shape), kind=declared.kind)

    def _shape(self, name: str, dims: tuple[int | str, ...] | None, given: nn.Shape | None) -> Dims:
        """For a batch of one."""
        if dims is not None and len(dims) < 2:  # one number for each sample, or one sample
            return tuple(size if isinstance(size, int) else 1 for size in dims)
        fixed = [size for size in (dims or ())[1:] if isinstance(size, int)]
        if given and dims and len(fixed) == len(dims) - 1 and natural((1, *fixed)) == given.sample:
            return 1, *fixed
        if given:
            needed = 3 if given.channel > 1 else 2 if given.height > 1 else 1
            if not needed <= (rank := len(dims) - 1 if dims else needed) <= 3:
                cause = f"found {given}, but a sample of '{name}' has {rank} axes"
                raise nn.Error(cause, key="input_shape")
            return 1, *given.sample[-rank:]
        declared, named = dims[1:] if dims else [""], self.sizes.lengths
        lengths = [named.get(size, size) if isinstance(size, str) else size for size in declared]
        if free := {size: f"{size}=N" for size in lengths if isinstance(size, str)}:
            by_name = f"sizes = {','.join(free.values())} or " * all(free)
            shape = ":".join(str(size or "?") for size in lengths)
            raise nn.Error(
                f"the input '{name}' leaves a size free in its shape, {shape}. Give {by_name}"
                "input_shape, as a key of the backbone (--set backbone.KEY=VALUE)"
            )
        return 1, *map(int, lengths)


def _tensor_named(graph: "Graph", name: str) -> str | None:
    """A module's output is that of its last node."""
    ops, path = [op for op in reversed(graph.ops) if op.outputs], f"{name.lower()}."
    if name in graph.inputs or any(name in op.outputs for op in ops):
        return name
    found = [op for op in ops if op.name == name]
    found += [op for op in ops if f"{op.scope.lower()}.".startswith(path) and op.type != "Constant"]
    found += [op for op in ops[::-1] if legal_name(op.label) == name.lower()]
    return found[0].outputs[0] if found else None
