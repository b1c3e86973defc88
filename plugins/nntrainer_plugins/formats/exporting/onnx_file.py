"""The protocol buffer of an ONNX model."""

from typing import BinaryIO

import onnx
from onnx import helper, numpy_helper

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.lowering import Tensor
from nntrainer_plugins.formats.exporting.onnx_operators import OPSET, OnnxLowering
from nntrainer_plugins.formats.exporting.tracing import check_size, trace

_IR_VERSION = 8  # the oldest that has the opset, so that old runtimes take the file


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
    # 100 bytes are more than the shape and the tags of a constant take.
    sizes = (values.nbytes + len(name.encode()) + 100 for name, values in constants.items())
    check_size(model.ByteSize() + sum(sizes), "onnx")
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    data = model.SerializeToString()
    del model
    if any(step.op == "onnx" for step in program.steps):  # a layer's own choice of operator
        try:
            onnx.checker.check_model(data, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise nn.Error(f"a layer's export is not valid ONNX: {error}") from error
    file.write(data)


def _node(tensor: Tensor) -> onnx.NodeProto:
    inputs = [x.name if x else "" for x in tensor.inputs]
    return helper.make_node(tensor.operator, inputs, [tensor.name], tensor.name, **tensor.options)


def _port(tensor: Tensor) -> onnx.ValueInfoProto:
    shape: list[str | int] = ["batch", *tensor.shape[1:]]
    return helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, shape)
