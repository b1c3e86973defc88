"""Activations that an exporter wrote out as arithmetic.

There are too many ways to write a gelu or a hard swish to list them. So each run of elementwise
operations is tried on probe values, and compared with the activations that we have.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.onnx.arithmetic import hard_sigmoid_line
from nntrainer_plugins.backbones.onnx.folding import ELEMENTWISE, clip_bounds, erf
from nntrainer_plugins.backbones.onnx.graph import Op
from nntrainer_plugins.backbones.onnx.values import Known, Value, View

_SIZES = np.concatenate([np.arange(1, 65) / 8, 10.0 ** np.arange(-12, 39)])
_X = np.concatenate([-_SIZES, [0], _SIZES])
_LONGEST_RUN = 12


def _activations(x: nn.Array) -> dict[str, nn.Array]:
    sigmoid, gate = ELEMENTWISE["Sigmoid"], np.clip(x + 3, 0, 6) / 6
    with np.errstate(all="ignore"):
        return {
            "relu": np.maximum(x, 0),
            "relu6": np.clip(x, 0, 6),
            "sigmoid": sigmoid(x),
            "hard_sigmoid": gate,
            "hard_swish": x * gate,
            "swish": x * sigmoid(x),
            "mish": x * np.tanh(np.logaddexp(x, 0)),
            "gelu": x * (1 + erf(x / math.sqrt(2))) / 2,
            "tanh_gelu": x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
            "sigmoid_gelu": x * sigmoid(1.702 * x),
        }


_NAMES, _CURVES = list(_activations(_X)), np.stack(list(_activations(_X).values()))
# Room for constants that were rounded to float32, and none where both x and y are 0.
_TOLERANCE = 1e-6 * (np.abs(_CURVES) + np.minimum(np.abs(_X), 1))


class Curves:
    def __init__(self) -> None:
        # For a tensor, its values where an earlier one holds the probes. The earliest is first.
        self._curves: dict[str, dict[str, nn.Array]] = {}

    def follow(self, op: Op, values: Mapping[str, Any]) -> tuple[str, View] | None:
        """The activation that this operation completes, and what that is applied to."""
        if op.type not in (*ELEMENTWISE, "Clip", "HardSigmoid", "HardSwish"):
            return None
        pairs = list(zip(op.inputs, op.arguments, strict=True))
        data = {name: self._of(name) for name, value in pairs if isinstance(value, View)}
        if not data or not all(_is_plain(value, values[next(iter(data))]) for _, value in pairs):
            return None
        numbers = {n: v.read().astype(float).reshape(()) for n, v in pairs if isinstance(v, Known)}
        curves = self._curves[op.outputs[0]] = {}
        for root in list(next(iter(data.values())))[-_LONGEST_RUN:]:
            if all(root in known for known in data.values()):
                xs = [data[name][root] if name in data else numbers.get(name) for name in op.inputs]
                with np.errstate(all="ignore"):
                    curves[root] = _apply(op, xs)
        for root, curve in curves.items():
            matches = (np.abs(curve - _CURVES) <= _TOLERANCE).all(axis=1)
            if matches.any():
                return _NAMES[matches.argmax()], values[root]
        return None

    def _of(self, name: str) -> dict[str, nn.Array]:
        return {**self._curves.get(name, {}), name: _X}


def _is_plain(value: Value | None, data: View) -> bool:
    if isinstance(value, Known):
        return value.size == 1 and value.learnt is False and len(value.shape) <= len(data.shape)
    return value is None or value.kind == "f"


def _apply(op: Op, xs: list[Any]) -> Any:
    if op.type == "Clip":
        return np.clip(xs[0], *clip_bounds(op))
    if op.type in ("HardSigmoid", "HardSwish"):
        slope, level = hard_sigmoid_line(op)
        return np.clip(slope * xs[0] + level, 0, 1) * (xs[0] if op.type == "HardSwish" else 1)
    return np.asarray(ELEMENTWISE[op.type](*xs), float)
