"""The files on which `nntrainer check` tries the built-in runners."""

import json
from pathlib import Path

import numpy as np


def tflite_example(folder: Path) -> dict[str, Path]:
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
    return {"source": path}


def onnx_example(folder: Path) -> dict[str, Path]:
    """The same layer."""
    import onnx

    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])
        for name, width in (("x", 3), ("y", 2))
    )
    weights = onnx.numpy_helper.from_array(np.arange(6, dtype="f4").reshape(3, 2) / 4 - 1, "w")
    dense = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([dense], "example", [x], [y], [weights])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, path := folder / "example.onnx")
    return {"source": path}


def hub_example(folder: Path) -> dict[str, Path]:
    """A BERT of one block, for 5 tokens out of 7."""
    from safetensors.numpy import save_file

    block, rng = "encoder.layer.0", np.random.default_rng(0)
    dense = ["self.query", "self.key", "self.value", "output.dense"]
    dense = [*(f"attention.{name}" for name in dense), "intermediate.dense", "output.dense"]
    shapes: dict[str, tuple[int, ...]] = {f"{block}.{name}": (4, 4) for name in dense}
    for owner in ("embeddings", f"{block}.attention.output", f"{block}.output"):
        shapes[f"{owner}.LayerNorm"] = (4,)
    tensors = {f"{name}.bias": rng.random(4, np.float32) for name in shapes}
    shapes |= {"embeddings.word_embeddings": (7, 4), "embeddings.position_embeddings": (5, 4)}
    tensors |= {f"{name}.weight": rng.random(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))
    return {"source": folder}
