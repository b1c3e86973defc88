"""The flatbuffer of a TFLite model."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import nntrainer_core as nn
from nntrainer_plugins.formats.exporting.lowering import Tensor
from nntrainer_plugins.formats.exporting.tflite_operators import TfliteLowering
from nntrainer_plugins.formats.exporting.tracing import check_size, trace

_SCHEMA_VERSION = 3
_ALIGNMENT_BYTES = 16

_OPTIONS = {
    "ADD": "Add",
    "AVERAGE_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "CONCATENATION": "Concatenation",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "DIV": "Div",
    "FULLY_CONNECTED": "FullyConnected",
    "GATHER": "Gather",
    "GELU": "Gelu",
    "LEAKY_RELU": "LeakyRelu",
    "MAX_POOL_2D": "Pool2D",
    "MEAN": "Reducer",
    "MUL": "Mul",
    "REDUCE_MAX": "Reducer",
    "REDUCE_MIN": "Reducer",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "SOFTMAX": "Softmax",
    "SUB": "Sub",
    "SUM": "Reducer",
    "TRANSPOSE_CONV": "TransposeConv",
}


class _Buffer:
    """Values that follow the tables in the file, since the builder would hold a copy of them all.

    They are still an ordinary vector, aligned as the schema asks. `start_bytes` is where its share
    of the file begins, counted from the tables' end: padding, its length, its bytes, padding.
    """

    def __init__(self, values: nn.Array, start_bytes: int) -> None:
        self._values, self._padding_bytes = values, -values.nbytes % _ALIGNMENT_BYTES
        self._length_at = start_bytes + _ALIGNMENT_BYTES - 4
        self.end_bytes = start_bytes + _ALIGNMENT_BYTES + values.nbytes + self._padding_bytes

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT_BYTES, 0)  # which makes the tables' size a multiple of it
        schema.BufferStart(builder)
        builder.PrependUint32(4 + builder.Offset() + self._length_at)  # from this field onwards
        builder.Slot(0)
        return schema.BufferEnd(builder)

    def write(self, file: BinaryIO) -> None:
        file.write(bytes(_ALIGNMENT_BYTES - 4) + self._values.nbytes.to_bytes(4, "little"))
        file.writelines(piece.tobytes() for piece in nn.array_pieces(self._values))
        file.write(bytes(self._padding_bytes))


def write(file: BinaryIO, snapshot: nn.Snapshot, app: nn.AppContext, batch_size: int) -> None:
    program = trace(snapshot, app, "tflite", TfliteLowering.functions)
    lowered = TfliteLowering(program, batch_size)
    numbers = {tensor: i for i, tensor in enumerate(lowered.tensors())}
    buffers: list[_Buffer] = []  # they count from 1, since the file's first is empty

    def stored(values: nn.Array) -> int:
        buffers.append(_Buffer(values, buffers[-1].end_bytes if buffers else 0))
        return len(buffers)

    tensors = [
        _table(
            "Tensor",
            name=tensor.name,
            shape=lowered.fixed(tensor.shape),
            hasRank=True,
            type=getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper()),
            buffer=0 if tensor.values is None else stored(tensor.values),
        )
        for tensor in numbers
    ]
    codes: dict[tuple[str, int], int] = {}
    operators = [_operator(tensor, numbers, codes) for tensor in numbers if tensor.operator]
    ports = {"inputs": lowered.inputs, "outputs": lowered.outputs}
    graph = {side: [numbers[tensor] for tensor in each] for side, each in ports.items()}
    signature = {side: _named(each, numbers) for side, each in ports.items()}
    model = _table(
        "Model",
        version=_SCHEMA_VERSION,
        description="nntrainer-core",
        operatorCodes=[_code(*each) for each in codes],
        subgraphs=[_table("SubGraph", name="main", tensors=tensors, operators=operators, **graph)],
        signatureDefs=[_table("SignatureDef", signatureKey="serving_default", **signature)],
        metadata=[
            _table("Metadata", name=key, buffer=stored(np.frombuffer(text.encode(), np.uint8)))
            for key, text in program.metadata.items()
        ],
        buffers=[_table("Buffer"), *buffers],
    )
    values_bytes = buffers[-1].end_bytes if buffers else 0
    check_size(values_bytes, "tflite")  # before the builder meets an offset that is too large
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    check_size(builder.Offset() + values_bytes, "tflite")
    file.write(builder.Output())
    for buffer in buffers:
        buffer.write(file)


def _table(kind: str, /, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return table


def _named(tensors: Sequence[Tensor], numbers: Mapping[Tensor, int]) -> list[Any]:
    return [_table("TensorMap", name=each.name, tensorIndex=numbers[each]) for each in tensors]


def _operator(
    tensor: Tensor, numbers: Mapping[Tensor, int], codes: dict[tuple[str, int], int]
) -> Any:
    operator = _table(
        "Operator",
        opcodeIndex=codes.setdefault((tensor.operator, _version(tensor)), len(codes)),
        inputs=[numbers[x] if x else -1 for x in tensor.inputs],
        outputs=[numbers[tensor]],
    )
    if kind := _OPTIONS.get(tensor.operator):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        operator.builtinOptions = _table(f"{kind}Options", **tensor.options)
    return operator


def _version(tensor: Tensor) -> int:
    """The first that has what the operator uses, so that an older runtime refuses it."""
    options, shapes = tensor.options, [x.shape for x in tensor.inputs if x]
    match tensor.operator:
        case "CONV_2D" if shapes[0][3] != shapes[1][3]:
            return 6
        case "DEPTHWISE_CONV_2D" if options["dilationHFactor"] * options["dilationWFactor"] > 1:
            return 2
        case "FULLY_CONNECTED" if options["keepNumDims"]:
            return 5
        case "GATHER" if options.get("batchDims"):
            return 5
        case "TRANSPOSE" if len(tensor.shape) > 4:
            return 4
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" | "TRANSPOSE_CONV":
            return 3
    return 1


def _code(name: str, version: int) -> Any:
    number = getattr(schema.BuiltinOperator, name)
    old = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return _table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=old, version=version)
