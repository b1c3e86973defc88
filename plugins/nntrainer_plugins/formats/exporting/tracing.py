"""From a model to the operations that its predictions need."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.context import Context
from nntrainer_plugins.formats.exporting.traced import Traced, constant, repeated

# Protocol buffers and flatbuffers both count their bytes in an int32.
MAX_FILE_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Program:
    """`steps` are in an order that can run. Values have four axes wherever a layer sees them."""

    inputs: dict[str, Traced]
    outputs: dict[str, Traced]
    steps: list[Traced]
    metadata: dict[str, str]


class _Weights(Mapping[str, nn.Array]):
    """A layer's, with a note of those that its export has asked for."""

    def __init__(self, arrays: Mapping[str, nn.Array]) -> None:
        self._arrays, self.read = arrays, set[str]()

    def __getitem__(self, name: str) -> nn.Array:
        self.read.add(name)
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class _WrongExportError(Exception):
    """Unlike a refusal, it is for the layer's author to mend."""


def trace(
    snapshot: nn.Snapshot, app: nn.AppContext, format_name: str, functions: Collection[str]
) -> Program:
    inputs, outputs = _traced(snapshot, app, format_name, functions)
    # Only the steps hold weights by now, so a copy that was made of one goes as it is folded.
    _fold(list(outputs.values()))
    return Program(inputs, outputs, _needed(outputs.values()), _metadata(snapshot))


def _traced(
    snapshot: nn.Snapshot, app: nn.AppContext, format_name: str, functions: Collection[str]
) -> tuple[dict[str, Traced], dict[str, Traced]]:
    """The inputs and the outputs, by name."""
    assert snapshot.plan is not None
    ports, network = snapshot.plan.ports, snapshot.plan.routes["predict"].network
    network = network.unfused or network
    needed = network.graph.ancestors(source.node for source in ports.output_sources)
    finals = [final for name, final in network.nodes.items() if name in needed]
    stored = {each.tensor.name for final in finals for each in final.contract.weights.values()}
    check_size(sum(snapshot.weights[name].nbytes for name in stored), format_name)
    arrays = {name: np.asarray(snapshot.weights[name]).view() for name in stored}
    for array in arrays.values():
        array.flags.writeable = False

    inputs = {port.name: _unknown(port.shape) for port in ports.inputs}
    fed = dict(zip(ports.input_slots, _scaled(inputs.values(), snapshot.settings), strict=True))
    values: dict[nn.Connection, Traced] = {}
    refused: dict[str, list[str]] = defaultdict(list)
    crash = None
    for final in finals:
        node, shapes = final.node, final.contract.output_shapes
        slots = (nn.Connection(node.name, i) for i in range(len(final.input_shapes)))
        xs = [values[source] for source in node.inputs] or [fed[slot] for slot in slots]
        weights = {key: arrays[each.tensor.name] for key, each in final.contract.weights.items()}
        if final.rows:
            xs = [x.reshape(-1, 1, 1, x.shape[3]) for x in xs]
        try:
            ys = _outputs(final, Context(format_name, functions, xs, watched := _Weights(weights)))
            _check_read(final, watched.read)
        except Exception as error:
            crash = crash or (None if isinstance(error, nn.Error) else error)
            refused[f"{_type_name(final.layer, app)}: {_reason(error)}"].append(node.name)
            ys = list(map(_unknown, shapes))
        for step in _needed(ys, unnamed=True):
            step.node = node.name
        values |= {nn.Connection(node.name, i): y for i, y in enumerate(ys)}
    if refused:
        lines = (f"\n  {', '.join(names)} ({reason})" for reason, names in refused.items())
        count = nn.counted(sum(map(len, refused.values())), "layer")
        raise nn.Error(f"{count} cannot be exported to {format_name}:{''.join(lines)}") from crash

    outputs: dict[str, Traced] = {}
    for port, source in zip(ports.outputs, ports.output_sources, strict=True):
        name = port.name
        while name in inputs or name in outputs:
            name += "_output"
        outputs[name] = values[source]
    return inputs, outputs


def check_size(size_bytes: int, format_name: str) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise nn.Error(
            f"the model takes {nn.size_text(size_bytes)}, but a .{format_name} file holds less "
            f"than {nn.size_text(MAX_FILE_BYTES + 1)}"
        )


def _unknown(shape: nn.Shape) -> Traced:
    return Traced("input", (), (-1, *shape.sample))


def _scaled(inputs: Collection[Traced], settings: nn.Settings) -> Iterator[Traced]:
    scaling = settings.input_scaling
    each: Sequence[Any] = scaling.statistics if scaling else [None] * len(inputs)
    for x, statistics in zip(inputs, each, strict=True):
        yield (x - statistics[0]) / statistics[1] if statistics else x


def _outputs(final: nn.FinalNode, ctx: Context) -> list[Traced]:
    layer, shapes = final.layer, final.contract.output_shapes
    owner = next(c for c in type(layer).__mro__ if {"export", "forward"} & vars(c).keys())
    if type(layer).export is nn.Layer.export:
        raise nn.Error("it has no export method")
    if "export" not in vars(owner):
        raise nn.Error(f"{owner.__name__} has a forward of its own, but inherits its export")
    given = layer.export(ctx)
    ys = list(given) if isinstance(given, list | tuple) else [given]
    if len(ys) != len(shapes) or any(y is None for y in ys):
        raise _WrongExportError(f"must return {nn.counted(len(shapes), 'output')}")
    results = []
    for y, shape in zip(ys, shapes, strict=True):
        sample = (1, 1, shape.width) if final.rows else shape.sample
        if not isinstance(y, Traced):
            y = repeated(np.broadcast_to(constant(y), (1, *sample)), ctx.input)
        if y.shape != (needed := (ctx.input.shape[0], *sample)):
            raise _WrongExportError(f"returned the shape {y.shape}, but the output is {needed}")
        results.append(y.reshape(-1, *shape.sample))
    return results


def _check_read(final: nn.FinalNode, read: Collection[str]) -> None:
    """States may serve training alone, but a weight that is left out was learnt for nothing."""
    for name, request in final.contract.weights.items():
        if request.tensor.kind is nn.TensorKind.WEIGHT and name not in read:
            raise _WrongExportError(f"leaves out the weight '{name}'")


def _reason(error: Exception) -> str:
    if isinstance(error, nn.Error):
        return ": ".join(filter(None, [error.key, error.cause]))
    if isinstance(error, _WrongExportError):
        return f"its export {error}"
    return f"its export raised {type(error).__name__}: {error}"


def _type_name(layer: nn.Layer, app: nn.AppContext) -> str:
    provider = app.provider_of(type(layer))
    return provider.name if provider else type(layer).__name__


def _needed(results: Iterable[Traced], *, unnamed: bool = False) -> list[Traced]:
    found, stack = dict[int, Traced](), list(results)
    while stack:
        step = stack.pop()
        if step.serial not in found and not (unnamed and step.node):
            found[step.serial] = step
            stack += (x for x in step.operands if isinstance(x, Traced))
    return [found[serial] for serial in sorted(found)]


def _fold(outputs: list[Traced]) -> None:
    """Take a constant scale or shift of each output channel into the product that it alone reads.

    So a bias joins its layer, and so does a batch normalization.
    """
    steps = _needed(outputs)
    reads = [x for step in steps for x in step.operands if isinstance(x, Traced)]
    readers = Counter(x.serial for x in (*reads, *outputs))
    for step in steps:
        if step.op not in ("add", "subtract", "multiply"):
            continue
        product, term = step.operands
        if not isinstance(product, Traced) or isinstance(term, Traced):
            continue
        if product.op not in ("dense", "convolve", "deconvolve") or readers[product.serial] > 1:
            continue
        axis = -1 if product.op == "dense" else 1
        if step.shape != product.shape or term.size != term.shape[axis]:
            continue
        term = np.broadcast_to(term.reshape(-1), step.shape[axis])
        x, weight, bias = product.operands
        if step.op == "multiply":
            weight = weight * (term if product.op == "dense" else term.reshape(-1, 1, 1, 1))
            bias = None if bias is None else bias * term
        else:
            bias = (0 if bias is None else bias) + (term if step.op == "add" else -term)
        step.op, step.how, step.node = product.op, product.how, product.node
        step.operands, product.operands = [x, weight, bias], []


def _metadata(snapshot: nn.Snapshot) -> dict[str, str]:
    assert snapshot.plan is not None
    entries = {
        "class_names": snapshot.settings.class_names,
        "data_notes": snapshot.settings.data_notes,
        "pixel_inputs": [port.name for port in snapshot.plan.ports.inputs if port.pixels],
    }
    return {key: json.dumps(value) for key, value in entries.items() if value}
