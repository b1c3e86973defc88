"""Operations on each value. Truths are the floats 0 and 1, so logic is arithmetic too."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nntrainer_plugins.backbones.building import LARGEST
from nntrainer_plugins.backbones.onnx.folding import cast_type, clip_bounds
from nntrainer_plugins.backbones.onnx.graph import Op
from nntrainer_plugins.backbones.onnx.patterns import absorbed, layer_normalization
from nntrainer_plugins.backbones.onnx.shapes import broadcast
from nntrainer_plugins.backbones.onnx.values import (
    Known,
    Step,
    UnsupportedError,
    Value,
    View,
    as_view,
    is_parameter,
    natural,
)

# Adding this much, or less, to a score leaves nothing of the score in a float32.
_SWAMPING = -1e9


def unary(type_name: str, name: str, x: Value, **properties: Any) -> View:
    small = as_view(x).collapsed()
    frame = small.frames()[0]
    step = Step(type_name, name, frame, (small.reshaped(frame),), properties)
    return step.output(small.shape).expanded(x.shape)


def activation(function: str, name: str, x: Value) -> View:
    return unary("activation", name, x, activation=function)


def number(value: Value) -> float | None:
    """The one value of a constant that has no other. Infinities become the largest floats."""
    if isinstance(value, View) or value.learnt is not False or not value.size:
        return None
    values = value.read()
    first = values.flat[0]
    return float(np.clip(float(first), -LARGEST, LARGEST)) if (values == first).all() else None


def combine(operation: str, name: str, a: Value, b: Value) -> View:
    """`operation` is the type of a layer: add, subtract, multiply or divide."""
    shape = broadcast(a.shape, b.shape)
    if isinstance(a, Known) and operation in ("add", "multiply"):
        a, b = b, a
    if (c := number(b)) is not None and (c or operation != "divide"):
        factor = {"multiply": c, "divide": 1 / (c or 1)}.get(operation, 1)
        return (
            as_view(a).scaled(factor, {"add": c, "subtract": -c}.get(operation, 0)).expanded(shape)
        )
    if (c := number(a)) is not None and operation == "subtract":
        return as_view(b).scaled(-1, c).expanded(shape)
    if isinstance(a, View) and isinstance(b, Known) and a.size == math.prod(shape):
        merged = is_parameter(b, [a]) and absorbed(operation, a, b)
        if merged:
            return merged.expanded(shape)
    x, y = (as_view(each, beside=(a, b)).expanded(shape) for each in (a, b))
    return _layer(operation, name, x, y)


def _layer(operation: str, name: str, x: View, y: View) -> View:
    """What both operands repeat is worked out once. The layer repeats only the second."""
    shape, small = x.shape, broadcast(x.collapsed().shape, y.collapsed().shape)
    x, y = x.collapsed().expanded(small), y.collapsed().expanded(small)
    if x != x.collapsed() and y == y.collapsed() and operation != "divide":
        x, y = (y.scaled(-1) if operation == "subtract" else y), x
        operation = operation.replace("subtract", "add")
    frames = (f for f in (*x.frames(), *y.frames()) if x.regrouped(f) and y.regrouped(f))
    frame = next(frames, natural(small))
    inputs = x.reshaped(frame), y.reshaped(frame).collapsed()
    step = Step(operation, name, frame, inputs)
    return (layer_normalization(step) or step).output(small).expanded(shape)


def _binary(operation: str, op: Op) -> View:
    kinds = {each.kind if isinstance(each, View) else each.dtype.kind for each in op.values()}
    if operation == "divide" and "f" not in kinds:
        raise UnsupportedError("of whole numbers")
    first, *others = op.values()
    result = reduce(partial(combine, operation, op.label), others, first)
    return replace(as_view(result), kind=kinds.pop())


def _power(op: Op) -> View:
    if (exponent := number(op.known(1, "an exponent"))) is None:
        raise UnsupportedError("with several exponents, or a learnt one")
    shape = broadcast(op.value(0).shape, op.value(1).shape)
    return unary("pow", op.label, op.value(0), exponent=exponent).expanded(shape)


def _clamp(name: str, x: Value, low: float, high: float) -> View:
    return _like(x, unary("clamp", name, x, low=low, high=high))


def _extreme(op: Op, a: Value, b: Value) -> Value:
    a, b = (b, a) if isinstance(a, Known) else (a, b)
    shape = broadcast(a.shape, b.shape)
    if (c := number(b)) is not None:
        bounds = (c, math.inf) if op.type == "Max" else (-math.inf, c)
        return _clamp(op.label, a, *bounds).expanded(shape)
    x, y = (as_view(each, beside=(a, b)).expanded(shape) for each in (a, b))
    return _like(a, _layer("maximum" if op.type == "Max" else "minimum", op.label, x, y))


def hard_sigmoid_line(op: Op) -> tuple[float, float]:
    slope = 1 / 6 if op.type == "HardSwish" else 0.2
    return op.attributes.get("alpha", slope), op.attributes.get("beta", 0.5)


def _hard_sigmoid(op: Op) -> View:
    slope, level = hard_sigmoid_line(op)
    return activation(
        "hard_sigmoid", op.label, as_view(op.value(0)).scaled(6 * slope, 6 * level - 3)
    )


def _leaky(op: Op, slope: Value) -> View:
    x = as_view(op.value(0))
    if math.isclose(number(slope) or 0, 0.01, rel_tol=1e-6):
        return activation("leaky_relu", op.label, x)
    below = combine("multiply", op.label, activation("relu", op.label, x.scaled(-1)), slope)
    return combine("subtract", op.label, activation("relu", op.label, x), below)


def _with_defaults(function: str, op: Op, **defaults: float) -> View:
    for key, default in defaults.items():
        if not math.isclose(op.attributes.get(key, default), default, rel_tol=1e-6):
            raise UnsupportedError(f"with another {key} than {default:g}")
    return activation(function, op.label, op.value(0))


def _gelu(op: Op) -> View:
    function = "tanh_gelu" if op.attributes.get("approximate") == "tanh" else "gelu"
    return activation(function, op.label, op.value(0))


def _like(x: Value, result: View) -> View:
    return replace(result, kind=x.kind if isinstance(x, View) else x.dtype.kind)


def _truth(x: View) -> View:
    return replace(x, kind="b")


def _positive(name: str, x: View) -> View:
    """Exactly 0 up to 0, and exactly 1 from 6e-30 on."""
    return _truth(activation("hard_sigmoid", name, x.settled().scaled(1e30, -3)))


def _nonzero(name: str, x: View) -> View:
    return _truth(combine("add", name, _positive(name, x), _positive(name, x.scaled(-1))))


def negation(x: Value) -> Value:
    return (
        Known.of(1 - x.read().astype(np.float32))
        if isinstance(x, Known)
        else _truth(x.scaled(-1, 1))
    )


def _compare(op: Op) -> Value:
    a, b = op.values()[:: -1 if op.type in ("Less", "GreaterOrEqual") else 1]
    test = _nonzero if op.type == "Equal" else _positive
    result = test(op.label, combine("subtract", op.label, a, b))
    return negation(result) if op.type.endswith("Equal") else result


def _cast(op: Op) -> View:
    x, kind = as_view(op.value(0)), cast_type(op).kind
    if kind == "b" and x.kind != "b":
        return _nonzero(op.label, x)
    if kind in "iu" and x.kind == "f":
        x = _only_in_patterns("to whole numbers that are not indices", op)
    return replace(x, kind=kind)


def where(name: str, condition: Value, a: Value, b: Value) -> Value:
    shape = broadcast(condition.shape, a.shape, b.shape)
    if (always := number(condition)) is not None:
        return as_view(a if always else b).expanded(shape)
    terms: list[Value] = []
    for chosen, value, other in ((condition, a, b), (negation(condition), b, a)):
        if isinstance(value, View) and (number(other) or 0) <= _SWAMPING:
            terms.append(value)  # as a sum, the masking of scores fits the attention kernel
        elif number(value) != 0:
            terms.append(combine("multiply", name, chosen, value))
    total = reduce(partial(combine, "add", name), terms or [as_view(condition).scaled(0)])
    return _like(a, as_view(total).expanded(shape))


def _is_nan(op: Op) -> Known:
    """Exporters guard a softmax against rows of -inf, and masks here are finite."""
    x = as_view(op.value(0))
    if x.step.properties.get("activation") != "softmax":
        raise UnsupportedError("of anything but a softmax")
    return Known.of(np.False_)


def _dropout(op: Op) -> Value:
    if not op.setting("training_mode", 2, [False])[0]:
        return op.value(0)
    return unary("dropout", op.label, op.value(0), dropout_rate=op.setting("ratio", 1, [0.5])[0])


def _absolute(op: Op) -> View:
    return _like(op.value(0), _leaky(op, Known.of(np.float32(-1))))


def _function(type_name: str, op: Op, **properties: Any) -> View:
    return unary(type_name, op.label, op.value(0), **properties)


def _only_in_patterns(otherwise: str, op: Op) -> View:
    """It is refused only if it is still needed once the patterns are recognised."""
    refusal = f"{op.type} {otherwise}", op.name
    return unary("unsupported", op.label, op.value(0), refusal=refusal, truncates=op.type != "Erf")


def _or(op: Op) -> Value:
    return negation(combine("multiply", op.label, *map(negation, op.values())))


CONVERTERS: dict[str, Callable[[Op], Value]] = {
    "Abs": _absolute,
    "Add": partial(_binary, "add"),
    "And": partial(_binary, "multiply"),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": lambda op: _clamp(op.label, op.value(0), *clip_bounds(op)),
    "Cos": partial(_function, "cos"),
    "Div": partial(_binary, "divide"),
    "Dropout": _dropout,
    "Elu": partial(_with_defaults, "elu", alpha=1),
    "Erf": partial(_only_in_patterns, "outside a gelu"),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": partial(_with_defaults, "hard_swish"),
    "IsNaN": _is_nan,
    "LeakyRelu": lambda op: _leaky(op, Known.of(op.attributes.get("alpha", 0.01))),
    "Max": lambda op: reduce(partial(_extreme, op), op.values()),
    "Min": lambda op: reduce(partial(_extreme, op), op.values()),
    "Mish": partial(_with_defaults, "mish"),
    "Mul": partial(_binary, "multiply"),
    "Neg": lambda op: as_view(op.value(0)).scaled(-1),
    "Not": lambda op: negation(op.value(0)),
    "Or": _or,
    "Pow": _power,
    "PRelu": lambda op: _leaky(op, op.value(1)),
    "Reciprocal": partial(_function, "pow", exponent=-1),
    "Relu": partial(_with_defaults, "relu"),
    "Selu": partial(_with_defaults, "selu", alpha=1.67326324, gamma=1.05070098),
    "Sigmoid": partial(_with_defaults, "sigmoid"),
    "Sin": partial(_function, "sin"),
    "Softplus": partial(_with_defaults, "softplus"),
    "Sqrt": partial(_function, "sqrt"),
    "Sub": partial(_binary, "subtract"),
    "Sum": partial(_binary, "add"),
    "Tan": partial(_function, "tan"),
    "Tanh": partial(_with_defaults, "tanh"),
    "Where": lambda op: where(op.label, *op.values()),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _compare),
}
