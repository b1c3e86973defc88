"""Layers that are made of other layers, and so need no backward pass of their own."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nntrainer_core.context.distribute import folded, row_count, unfolded
from nntrainer_core.context.init_context import InitContext, only_input
from nntrainer_core.context.layer import Layer, Loss
from nntrainer_core.context.names import Connection, layer_name
from nntrainer_core.context.plugin import calling, place_of, set_place
from nntrainer_core.errors import Error, Place, PluginError, located
from nntrainer_core.tensor import Shape

MAX_DEPTH = 32
MAX_PARTS = 50_000

# Makes a layer from the name of its type and its properties.
Factory = Callable[..., Layer]


@dataclass(frozen=True)
class Value:
    """An input of a composite, or an output of one of its layers."""

    source: Connection
    shape: Shape


class Composite(Layer):
    """Expands into the graph, where its layers are planned like any others, as `name/inner`."""

    def compose(self, ctx: "ComposeContext") -> Value | Sequence[Value]:
        """Add layers with `ctx.add`, and return the output or outputs."""
        raise PluginError("is missing")


class ComposeContext:
    """Collects the layers of one composite. `inputs` are its inputs, each with its `shape`."""

    def __init__(
        self, composite: Composite, inputs: Sequence[Value], factory: Factory, depth: int = 1
    ) -> None:
        if depth > MAX_DEPTH:
            raise Error(f"composite layers are nested more than {MAX_DEPTH} deep")
        # Distributed, it is composed for one row, and each of its layers is distributed in turn.
        with located(place_of(composite)):
            self._rows = row_count([v.shape for v in inputs]) if composite.distribute else None
        self.inputs = tuple(Value(v.source, folded(v.shape)) if self._rows else v for v in inputs)
        self.layers: list[Layer] = []
        self._composite, self._factory, self._depth = composite, factory, depth
        self._parts = itertools.count(1)  # shared with the composites inside this one

    @property
    def input(self) -> Value:
        """The only input. To ask for it is to refuse several."""
        return only_input(self.inputs)

    def add(self, layer: Layer | str, /, *inputs: Value, **properties: Any) -> Value:
        """Add a layer, given as an object or by its type, and return its first output.

        Give a `name` to each that has weights: saved files find them by it.
        """
        return self.add_with_outputs(layer, 1, *inputs, **properties)[0]

    def add_with_outputs(
        self, layer: Layer | str, count: int, /, *inputs: Value, **properties: Any
    ) -> tuple[Value, ...]:
        """As `add`, for a layer of which `count` outputs will be used. Returns all that it has."""
        outer = self._composite
        inner = properties.pop("name", getattr(layer, "name", None)) or str(len(self.layers))
        name = layer_name(f"{outer.name}/{inner}")
        place = replace(place_of(outer) or Place(), section=name, key_lines={})
        with located(place):
            if next(self._parts) > MAX_PARTS:
                raise Error(f"a composite has more than {MAX_PARTS:,} layers, which is the limit")
            if not inputs or not all(isinstance(value, Value) for value in inputs):
                raise Error("ctx.add needs the layer's inputs: ctx.input, or what ctx.add gave")
            made = self._factory(layer, **properties) if isinstance(layer, str) else layer
            if not isinstance(made, Layer) or isinstance(made, Loss):
                raise Error(f"a composite is made of layers, and {made!r} is none")
            made = made.with_properties(**properties)
            made = made.with_properties(
                name=name,
                input_layers=[value.source for value in inputs],
                trainable=made.trainable and outer.trainable,
                clip_grad_by_norm=made.clip_grad_by_norm or outer.clip_grad_by_norm,
                shared_from=self._shared_from(made, inner),
            )
            set_place(made, place)
            shapes = list(self.output_shapes(made, inputs, count))
        if (
            made.flatten
            and not made.distribute
            and type(made).declared_properties()["flatten"].owner is Layer
        ):
            shapes[0] = Shape(shapes[0].batch, 1, 1, shapes[0].sample_size)
        self.layers.append(made.with_properties(distribute=True) if self._rows else made)
        return tuple(Value(Connection(name, i), shape) for i, shape in enumerate(shapes))

    def run(self) -> tuple[Value, ...]:
        """Call the composite's `compose`, and check what it returns."""
        with calling(self._composite, "compose"):
            returned = self._composite.compose(self)
            outputs = tuple(returned) if isinstance(returned, Sequence) else (returned,)
            if not outputs or not all(isinstance(value, Value) for value in outputs):
                raise PluginError(f"returned {returned!r}, but must return what ctx.add gave")
            if self._rows:
                return tuple(Value(v.source, unfolded(v.shape, self._rows)) for v in outputs)
        return outputs

    def _shared_from(self, layer: Layer, inner: str) -> str | None:
        """A part's own `shared_from` names a sibling. The composite's names one like it."""
        outer = self._composite
        if layer.shared_from:
            return f"{outer.name}/{layer.shared_from.node}"
        return outer.shared_from and f"{outer.shared_from.node}/{inner}"

    def output_shapes(self, layer: Layer, inputs: Sequence[Value], used: int) -> tuple[Shape, ...]:
        if isinstance(layer, Composite):
            nested = ComposeContext(layer, inputs, self._factory, self._depth + 1)
            nested._parts = self._parts
            return tuple(value.shape for value in nested.run())
        return output_shapes(layer, [value.shape for value in inputs], used)


def output_shapes(layer: Layer, input_shapes: Sequence[Shape], used: int) -> tuple[Shape, ...]:
    """What a layer gives for these inputs, asked of a copy. A loss stands for its first input."""
    if isinstance(layer, Loss):
        return (input_shapes[0],)
    with located(place_of(layer)):
        rows = row_count(input_shapes) if layer.distribute else None
    ctx = InitContext(
        str(layer.name),
        list(map(folded, input_shapes)) if rows else input_shapes,
        training=False,
        needs_derivative=False,
        outputs_used=used,
        threads=1,
    )
    with calling(layer, "finalize"):
        copy.copy(layer).finalize(ctx)
        if not ctx.contract.output_shapes:
            raise PluginError("gave no output shape: call ctx.set_output")
        return tuple(unfolded(s, rows) if rows else s for s in ctx.contract.output_shapes)
