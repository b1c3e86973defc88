"""An ONNX file as plain Python data, so that nothing of protobuf's outlives the reading."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.onnx.stored import Stretch, damaged, external, without_weights
from nntrainer_plugins.backbones.onnx.values import MAX_RANK, Known, UnsupportedError, Value, View
from nntrainer_plugins.extras import missing_extra

try:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
except ImportError:
    raise missing_extra("onnx", "an ONNX file") from None

OLDEST_OPSET = 7  # before it, broadcasting was not NumPy's
MAX_NODES = 200_000

_LONGEST_SCOPE = 200
_STANDARD = ("", "ai.onnx")
_TYPES = (
    "FLOAT",
    "DOUBLE",
    "FLOAT16",
    "BOOL",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
)
DTYPES: Mapping[int, np.dtype[Any]] = {
    (code := getattr(onnx.TensorProto, name)): onnx.helper.tensor_dtype_to_np_dtype(code)
    for name in _TYPES
}


@dataclass(frozen=True)
class Op:
    """A node. `scope` is the path of the module that it came from, and `label` names its layers."""

    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    opset: int
    scope: str = ""
    label: str = ""
    arguments: Sequence[Value | None] = field(default=(), repr=False)

    def given(self, index: int) -> Value | None:
        return self.arguments[index] if index < len(self.arguments) else None

    def value(self, index: int) -> Value:
        if (value := self.given(index)) is None:
            raise ValueError(f"its input {index} is missing")
        return value

    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.arguments))]

    def known(self, index: int, role: str) -> Known:
        if isinstance(value := self.value(index), View):
            raise UnsupportedError(f"with {role} computed from the data")
        return value

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """What older opsets have as an attribute and newer ones as an input, as a flat list."""
        if self.given(index) is None:
            found = self.attributes.get(name)
            return default if found is None else np.ravel(found).tolist()
        return self.known(index, name).read().ravel().tolist()

    def axis(self, default: int, rank: int) -> int:
        return axis_in(self.attributes.get("axis", default), rank)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


@dataclass(frozen=True)
class Input:
    """A free size is its name, which may be empty."""

    dims: tuple[int | str, ...] | None
    kind: str


@dataclass(frozen=True)
class Graph:
    ops: Sequence[Op]
    initializers: Mapping[str, Known]
    inputs: Mapping[str, Input]
    outputs: Sequence[str]


def read_graph(path: Path) -> Graph:
    message, tensors = without_weights(path)
    try:
        model = onnx.ModelProto.FromString(message)
        stored = [(onnx.TensorProto.FromString(text), values) for text, values in tensors]
    except (DecodeError, UnicodeDecodeError):
        raise damaged("protobuf cannot parse it") from None
    graph = model.graph
    opset = max((o.version for o in model.opset_import if o.domain in _STANDARD), default=0)
    if not (opset and graph.output):
        raise damaged("it has no graph with outputs, or names no opset")
    if opset < OLDEST_OPSET:
        raise nn.Error(f"found opset {opset}, but it needs {OLDEST_OPSET} or a later one")
    if len(graph.node) > MAX_NODES:
        raise nn.Error(f"it has {len(graph.node):,} nodes, but the limit is {MAX_NODES:,}")
    known = {str(tensor.name): _known(tensor, path, values) for tensor, values in stored}
    ops = [_op(node, opset, path) for node in graph.node]
    if not any(map(_may_be_weights, known.values())):
        # Paddle2ONNX, old CNTK and frozen TorchScript write even the parameters as nodes.
        known |= {op.outputs[0]: values for op in ops if (values := _weights_in(op))}
        ops = [op for op in ops if not _weights_in(op)]
    return Graph(
        _labelled(ops),
        _with_roles(known, model),
        {str(each.name): _input(each) for each in graph.input if each.name not in known},
        [str(each.name) for each in graph.output],
    )


def _may_be_weights(tensor: object) -> bool:
    return isinstance(tensor, Known) and tensor.dtype.kind == "f" and tensor.size > 1


def _weights_in(op: Op) -> Known | None:
    if op.type != "Constant" or len(op.outputs) != 1:
        return None
    value: Any = op.attributes.get("value")
    return replace(value, name=op.outputs[0]) if _may_be_weights(value) else None


def _known(tensor: onnx.TensorProto, path: Path, values: Stretch | None = None) -> Known:
    name, shape = str(tensor.name), tuple(tensor.dims)
    if min(shape, default=0) < 0 or len(shape) > MAX_RANK:
        raise damaged(f"the tensor '{name}' has the shape {shape[: MAX_RANK + 1]}")
    if (dtype := DTYPES.get(tensor.data_type)) is None:
        return Known(shape, np.dtype(object), partial(np.empty, 0), name)
    size_bytes = math.prod(shape) * dtype.itemsize
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        entries = {str(entry.key): str(entry.value) for entry in tensor.external_data}
        values = external(path, name, entries, size_bytes)
    misfit = damaged(f"the values of the tensor '{name}' do not fill its shape, {shape}")
    if values is None:
        try:
            return Known.of(onnx.numpy_helper.to_array(tensor), name=name)
        except (ValueError, TypeError):
            raise misfit from None
    if values.size_bytes != size_bytes:
        raise misfit
    return Known(shape, dtype, partial(values.read, dtype, shape), name)


def _with_roles(known: Mapping[str, Known], model: onnx.ModelProto) -> dict[str, Known]:
    """The dynamo exporter says which tensors are parameters, and what it folded others from."""
    signature = _notes(model.graph).get("pkg.torch.export.ExportedProgram.graph_signature", "")
    roles = {name: role for role, name in re.findall(r": ([A-Z_]+) target='([^'\n]*)'", signature)}
    sources = {
        str(each.name): _listed(_notes(each).get("pkg.onnxscript.optimizer.folded_from", ""))
        for each in model.graph.value_info
    }

    def described(tensor: Known) -> Known:
        name, origins = tensor.name, sources.get(tensor.name) or [tensor.name]
        parameters = [each for each in (name, *origins) if roles.get(each) == "PARAMETER"]
        if tensor.dtype.kind != "f":
            return tensor
        if parameters:
            return replace(tensor, name=parameters[0], learnt=True, key=hash(name))
        # The TorchScript exporter keeps a module's own tensors under their names.
        of_module = (
            model.producer_name == "pytorch" and not roles and re.fullmatch(r"[^\W\d][\w.]*", name)
        )
        if name in roles or (roles and sources.get(name)) or (tensor.size == 1 and not of_module):
            return tensor
        return replace(tensor, learnt=None, key=hash(name))

    return {name: described(tensor) for name, tensor in known.items()}


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    dims = tuple(d.dim_value if d.dim_value > 0 else str(d.dim_param) for d in tensor.shape.dim)
    kind = DTYPES.get(tensor.elem_type, np.dtype(object)).kind
    return Input(dims if tensor.HasField("shape") else None, kind)


def _op(node: onnx.NodeProto, opset: int, path: Path) -> Op:
    inputs, outputs = tuple(map(str, node.input)), tuple(map(str, node.output))
    kind = str(node.op_type) if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
    name = str(node.name) or next(iter(outputs), "")
    attributes = {str(each.name): _attribute(each, path) for each in node.attribute}
    return Op(
        kind, name, inputs, outputs, attributes, opset, _scope(name, _notes(node))[-_LONGEST_SCOPE:]
    )


def _attribute(attribute: onnx.AttributeProto, path: Path) -> Any:
    match attribute.type:
        case attribute.TENSOR:
            return _known(attribute.t, path)
        case attribute.STRING:
            return attribute.s.decode(errors="replace")
        case attribute.INT | attribute.FLOAT:
            return attribute.i if attribute.type == attribute.INT else attribute.f
        case attribute.INTS | attribute.FLOATS:
            return [*attribute.ints, *attribute.floats]
    return None


def _scope(name: str, notes: Mapping[str, str]) -> str:
    if scopes := _listed(notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]:
        return scopes[-1]
    # TorchScript writes the module layer1.0.conv1 as /layer1/layer1.0/conv1/Conv.
    parts = name.split("/")[1:] if name.startswith("/") else []
    return ".".join(part for part, inner in pairwise(parts) if not inner.startswith(f"{part}."))


def _labelled(ops: Sequence[Op]) -> list[Op]:
    """An operation that is all of a module takes the module's name."""
    counts = Counter(op.scope for op in ops if op.type != "Constant")
    counts.update([scope[: dot.start()] for scope in counts for dot in re.finditer(r"\.", scope)])

    def label(op: Op) -> str:
        if not op.scope:
            return op.name.removeprefix("node_")
        return op.scope if counts[op.scope] == 1 else f"{op.scope}.{op.type}"

    return [replace(op, label=label(op)) for op in ops]


def _notes(message: Any) -> dict[str, str]:
    entries: Iterable[Any] = message.metadata_props
    return {str(entry.key): str(entry.value) for entry in entries}


def _listed(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)
