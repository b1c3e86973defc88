"""An export, run in its format's own runtime beside `model.predict`."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from nntrainer_sdk.conformance.layer_exports import TOLERANCE, run_onnx, run_tflite

FORMATS = ["onnx", "tflite"]
_TFLITE_NAMES = {v: k for k, v in vars(schema.BuiltinOperator).items() if k.isupper()}


def random_inputs(model, samples, bounds=None, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(samples, *port.shape.sample) for port in model.inputs]
    drawn = (rng.uniform(*bounds, s) if bounds else rng.normal(size=s) for s in shapes)
    return [x.astype(np.float32) for x in drawn]


def shaken(model, seed=0):
    """A bias of 0 or a variance of 1 would hide a fault."""
    rng = np.random.default_rng(seed)
    for name, values in model.weights.items():
        low = 0 if name.endswith("variance") else -0.3
        model.weights[name] = values + rng.uniform(low, 0.3, values.shape) / len(values) ** 0.25
    return model


def assert_agrees(model, path, inputs):
    if path.suffix == ".onnx":
        model.save(path)
        onnx.checker.check_model(path, full_check=True)
        found = run_onnx(path, inputs)
    else:
        model.save(path, batch_size=len(inputs[0]))
        found = run_tflite(path, inputs)
    predicted = model.predict(inputs)
    for y, wanted in zip(found, predicted if type(predicted) is list else [predicted], strict=True):
        if path.suffix == ".tflite" and y.ndim == 4 and y.shape[1] == 1:
            y = y[:, 0]  # a plane that a window made is an image there
        assert y.shape == wanted.shape
        scale = np.abs(wanted, where=np.abs(wanted) < 1e38, out=np.ones_like(wanted)).max()
        np.testing.assert_allclose(y, wanted, rtol=0, atol=TOLERANCE * max(scale, 1))


def tflite_model(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def operators(path):
    if path.suffix == ".onnx":
        return [node.op_type for node in onnx.load(path).graph.node]
    model = tflite_model(path)
    codes = (model.operatorCodes[each.opcodeIndex] for each in model.subgraphs[0].operators)
    return [_TFLITE_NAMES[code.builtinCode] for code in codes]


def metadata(path):
    if path.suffix == ".onnx":
        return {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    model = tflite_model(path)
    return {m.name.decode(): bytes(model.buffers[m.buffer].data).decode() for m in model.metadata}
