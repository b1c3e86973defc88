"""The file on which `nntrainer check` tries the runner and the LiteRT layer."""

from pathlib import Path

import numpy as np


def write_example(folder: Path) -> Path:
    """One fully connected layer, from 3 values to 2."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    weights = np.arange(6, dtype="<f4") / 4 - 1
    tensors = [
        schema.TensorT(shape=[1, 3], name="x"),
        schema.TensorT(shape=[2, 3], name="weights", buffer=1),
        schema.TensorT(shape=[1, 2], name="y"),
    ]
    dense = schema.OperatorT(inputs=[0, 1, -1], outputs=[2])
    code = schema.BuiltinOperator.FULLY_CONNECTED
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[2], operators=[dense])],
        buffers=[schema.BufferT(), schema.BufferT(data=weights.view(np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (path := folder / "example.tflite").write_bytes(builder.Output())
    return path
