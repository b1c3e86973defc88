"""Checks that a layer's export computes what its `forward` does, in each format's own runtime."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Checks, Skipped, compare
from nntrainer_sdk.conformance.layer_rig import BATCH, INFERENCE, LayerRig

EXPORTS = Checks[LayerRig]()

# Runtimes have approximations of their own for exp, tanh and erf.
TOLERANCE = 1e-4

_USUAL_CAUSE = (
    "an export that leaves out a property, weight or state that forward uses in inference, or that "
    "takes its inputs for NHWC; they are always (batch, channel, height, width)"
)

Runner = Callable[[Path, Sequence[nn.Array]], list[nn.Array]]


def run_onnx(path: Path, inputs: Sequence[nn.Array]) -> list[nn.Array]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    ports = zip(session.get_inputs(), inputs, strict=True)
    return list(session.run(None, {port.name: x.reshape(-1, *port.shape[1:]) for port, x in ports}))


def run_tflite(path: Path, inputs: Sequence[nn.Array]) -> list[nn.Array]:
    """Images go in and come out with their channels first. The inputs have four axes."""
    runtime = import_module("ai_edge_litert.interpreter")
    interpreter = runtime.Interpreter(model_content=path.read_bytes(), num_threads=1)
    interpreter.allocate_tensors()
    for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
        moved = np.moveaxis(x, 1, 3)
        is_turned = tuple(port["shape"]) == x.shape != moved.shape  # the model has it as H:W:C
        interpreter.set_tensor(port["index"], x if is_turned else moved.reshape(port["shape"]))
    interpreter.invoke()
    outputs = (interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details())
    return [np.moveaxis(y, 3, 1) if y.ndim == 4 else y for y in outputs]


def _has_export(rig: LayerRig) -> bool:
    cls = rig.case.cls
    exports = issubclass(cls, nn.Composite) or getattr(cls, "export") is not nn.Layer.export  # noqa: B009
    return exports and not rig.is_loss


@EXPORTS.add(_USUAL_CAUSE, when=_has_export)
def exports_onnx(rig: LayerRig) -> None:
    """Exported, it gives in ONNX Runtime what its forward does, at any batch size."""
    _require("onnx", "onnxruntime")
    _check(rig, "model.onnx", run_onnx, [BATCH, 1])


@EXPORTS.add(_USUAL_CAUSE, when=_has_export)
def exports_tflite(rig: LayerRig) -> None:
    """Exported, it gives in LiteRT what its forward does."""
    _require("ai_edge_litert", "flatbuffers")
    _check(rig, "model.tflite", run_tflite, [BATCH], batch_size=BATCH)


def _require(*modules: str) -> None:
    if missing := [name.replace("_", "-") for name in modules if not find_spec(name)]:
        raise Skipped(f"the runtime is not installed: pip install {' '.join(missing)}")


@lru_cache(maxsize=1)
def _model(rig: LayerRig) -> nn.Model:
    """One serves both formats. Those that other checks borrow have been stopped within a step."""
    return rig.loaded(INFERENCE)


def _check(rig: LayerRig, name: str, run: Runner, batches: list[int], **properties: int) -> None:
    model, path = _model(rig), rig.case.directory / name
    try:
        model.save(path, **properties)
    except nn.Error as error:
        if error.__cause__ or "cannot be exported" not in error.cause:
            raise
        raise Skipped(" ".join(error.cause.split())) from None  # a refusal is no fault
    for samples in batches:
        inputs = rig.data(samples).inputs
        predicted = model.predict(inputs)
        expected = predicted if isinstance(predicted, list) else [predicted]
        for i, (y, wanted) in enumerate(zip(run(path, inputs), expected, strict=True)):
            if y.ndim == 4 and y.shape != wanted.shape == (back := np.moveaxis(y, 1, 3)).shape:
                y = back  # the model has it as H:W:C
            found, situation = y.reshape(wanted.shape), f"exported, at batch {samples}"
            compare({f"output {i}": found}, {f"output {i}": wanted}, situation, tolerance=TOLERANCE)
