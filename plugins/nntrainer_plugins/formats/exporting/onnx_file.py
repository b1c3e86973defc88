"""The protocol buffer of an ONNX model."""

import copy
from collections.abc import Mapping
from typing import BinaryIO

import onnx
from onnx import helper, numpy_helper

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.lowering import Tensor
from nntrainer_plugins.formats.exporting.onnx_operators import OPSET, OnnxLowering
from nntrainer_plugins.formats.exporting.tracing import check_size, trace

_IR_VERSION = 8  # the oldest that has the opset, so that old runtimes take the file
_SMALL_SIZE = 64


def write(file: BinaryIO, snapshot: nn.Snapshot, app: nn.AppContext) -> None:
    program = trace(snapshot, app, "onnx", OnnxLowering.functions)
    lowered = OnnxLowering(program)
    tensors = lowered.tensors()
    nodes = [_node(tensor) for tensor in tensors if tensor.operator]
    inputs, outputs = (list(map(_port, each)) for each in (lowered.inputs, lowered.outputs))
    model = helper.make_model(
        helper.make_graph(nodes, "model", inputs, outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="nntrainer-core",
    )
    helper.set_model_props(model, program.metadata)
    constants = {tensor.name: tensor.values for tensor in tensors if tensor.values is not None}
    if any(step.op == "onnx" for step in program.steps):  # a layer's own choice of operator
        _check(model, constants)
    # The library would hold several copies of the weights. A message is only its fields, one after
    # another, so the values can follow the library's bytes for all the rest.
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    heads = [_initializer_head(name, values) for name, values in constants.items()]
    graph_bytes = len(graph) + sum(map(len, heads)) + sum(a.nbytes for a in constants.values())
    start = model.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph_bytes)
    check_size(len(start) + graph_bytes, "onnx")
    file.write(start + graph)
    for head, values in zip(heads, constants.values(), strict=True):
        file.write(head)
        file.writelines(piece.tobytes() for piece in nn.array_pieces(values))


def _initializer_head(name: str, values: nn.Array) -> bytes:
    """All of a graph's initializer that comes before its values."""
    data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=data_type)
    head: bytes = tensor.SerializeToString()
    head += _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, values.nbytes)
    return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + values.nbytes) + head


def _field(number: int, size_bytes: int) -> bytes:
    """What comes before a field's bytes: its tag, and its length in groups of 7 bits."""
    groups = [size_bytes >> at & 127 for at in range(0, size_bytes.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]])


def _check(bare: onnx.ModelProto, constants: Mapping[str, nn.Array]) -> None:
    """Shapes can depend on the values of small constants. Large ones may stand as inputs."""
    model = copy.deepcopy(bare)
    for name, values in constants.items():
        if values.size <= _SMALL_SIZE:
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        else:
            data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, data_type, values.shape))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise nn.Error(f"a layer's export is not valid ONNX: {error}") from error


def _node(tensor: Tensor) -> onnx.NodeProto:
    inputs = [x.name if x else "" for x in tensor.inputs]
    return helper.make_node(tensor.operator, inputs, [tensor.name], tensor.name, **tensor.options)


def _port(tensor: Tensor) -> onnx.ValueInfoProto:
    shape: list[str | int] = ["batch", *tensor.shape[1:]]
    return helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, shape)
