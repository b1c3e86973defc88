"""Operations on known values, such as the arithmetic on shapes, are done here and now."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.onnx import shapes
from nntrainer_plugins.backbones.onnx.graph import DTYPES, Op
from nntrainer_plugins.backbones.onnx.values import Known, UnsupportedError, bounded, with_axis

# Larger results are dropped and worked out again when the arena is filled, within a bounded cost.
_HELD_BYTES = 1 << 14
_MOST_REPEATED = 32


def erf(x: nn.Array) -> nn.Array:
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def _divide(a: nn.Array, b: nn.Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Erf": erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda x, y: np.power(x, y).astype(x.dtype),
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.round,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}


def _elementwise(function: Callable[..., Any], op: Op, *xs: nn.Array) -> Any:
    bounded(shapes.broadcast(*(x.shape for x in xs)))
    return function(*xs)


def _reduction(function: Callable[..., Any], op: Op, x: nn.Array, *_: Any) -> Any:
    axes, keep = tuple(shapes.reduced_axes(op, x.ndim)), bool(op.attributes.get("keepdims", 1))
    return function(x, axes, keepdims=keep).astype(x.dtype)


def clip_bounds(op: Op) -> tuple[float, float]:
    (low,), (high,) = op.setting("min", 1, [-math.inf]), op.setting("max", 2, [math.inf])
    return min(low, high), high


def cast_type(op: Op) -> np.dtype[Any]:
    if op.type == "CastLike":
        like = op.value(1)
        return (
            like.dtype
            if isinstance(like, Known)
            else np.dtype({"b": "?"}.get(like.kind, f"{like.kind}4"))
        )
    if op.attributes["to"] not in DTYPES:
        raise UnsupportedError("to this type")
    return DTYPES[op.attributes["to"]]


def _constant(op: Op) -> Any:
    ((name, value),) = op.attributes.items()
    if name == "value" and value.dtype.kind != "O":
        return value.read()
    if not name.startswith(("value_int", "value_float")):
        raise UnsupportedError("of this type")
    return np.array(value, np.int64 if "int" in name else np.float32)


def _constant_of_shape(op: Op, shape: nn.Array) -> Any:
    value = op.attributes.get("value", Known.of(np.float32(0))).read()
    return np.broadcast_to(value.reshape(()), bounded(shape.tolist()))


def _range(op: Op, start: nn.Array, limit: nn.Array, delta: nn.Array) -> Any:
    (count,) = bounded([max(math.ceil((limit.item() - start.item()) / delta.item()), 0)])
    return (start.item() + np.arange(count) * delta.item()).astype(start.dtype)


def _slice(op: Op, x: nn.Array, *_: Any) -> Any:
    for axis, kept in shapes.slices(op, x.shape).items():
        x = x.take(np.arange(kept.start, kept.stop, kept.step), axis)
    return x


def _split(op: Op, x: nn.Array, *_: Any) -> Any:
    axis, parts = shapes.splits(op, x.shape)
    return np.split(x, [part.start for part in parts[1:]], axis)


def _gather(op: Op, x: nn.Array, index: nn.Array) -> Any:
    bounded(with_axis(x.shape, axis := op.axis(0, x.ndim), *index.shape))
    return x.take(index, axis)


def _gather_elements(op: Op, x: nn.Array, index: nn.Array) -> Any:
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[op.axis(0, x.ndim)] = index
    return x[tuple(places)]


def _concat(op: Op, *xs: nn.Array) -> Any:
    bounded([sum(x.size for x in xs)])
    return np.concatenate(xs, op.axis(0, xs[0].ndim))


def _tile(op: Op, x: nn.Array, repeats: nn.Array) -> Any:
    bounded([length * count for length, count in zip(x.shape, repeats.tolist(), strict=True)])
    return np.tile(x, repeats)


def _triangle(op: Op, x: nn.Array, k: nn.Array | None = None) -> Any:
    return (np.triu if op.attributes.get("upper", 1) else np.tril)(x, 0 if k is None else k.item())


FOLDS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, function) for name, function in ELEMENTWISE.items()},
    **dict.fromkeys(
        shapes.RESHAPES, lambda op, x, *_: x.reshape(shapes.RESHAPES[op.type](op, x.shape))
    ),
    **dict.fromkeys(("Cast", "CastLike"), lambda op, x, *_: x.astype(cast_type(op))),
    "Clip": lambda op, x, *_: np.clip(x, *clip_bounds(op)).astype(x.dtype),
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda op, x, to: np.broadcast_to(
        x, bounded(shapes.broadcast(x.shape, (*to.tolist(),)))
    ),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Mod": lambda op, *xs: _elementwise(np.fmod if op.attributes.get("fmod") else np.mod, op, *xs),
    "Range": _range,
    "ReduceMax": partial(_reduction, np.max),
    "ReduceMean": partial(_reduction, np.mean),
    "ReduceMin": partial(_reduction, np.min),
    "ReduceProd": partial(_reduction, np.prod),
    "ReduceSum": partial(_reduction, np.sum),
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": lambda op, x: x.transpose(op.attributes.get("perm")),
    "Trilu": _triangle,
}

MEASURES: dict[str, Callable[[Op], Known]] = {
    "Shape": lambda op: Known.of(
        np.array(op.value(0).shape[op.attributes.get("start") : op.attributes.get("end")], np.int64)
    ),
    "Size": lambda op: Known.of(np.int64(op.value(0).size)),
}


def can_fold(op: Op) -> bool:
    """A parameter that is looked up or repeated stays one parameter, so that takes a layer."""
    given = op.arguments[:1] if op.type == "CastLike" else op.arguments
    if op.type not in FOLDS or not all(each is None or isinstance(each, Known) for each in given):
        return False
    first = op.given(0)
    if not isinstance(first, Known) or first.learnt is False:
        return True
    if op.type == "Expand":
        return math.prod(shapes.broadcast(first.shape, (*op.setting("shape", 1),))) == first.size
    return not (op.type == "Gather" and len(first.shape) == 2 and op.value(1).shape)


def fold(op: Op) -> list[Known]:
    sources = [each for each in op.arguments if isinstance(each, Known)]
    parameters = [
        each for each in sources[: 1 if op.type == "CastLike" else None] if each.learnt is not False
    ]
    cost = 1 + sum(each.cost for each in sources)
    results = []
    for index, array in enumerate(_evaluate(op)):
        known = Known.of(array, name=op.label)
        if array.nbytes > _HELD_BYTES and cost <= _MOST_REPEATED and len(op.outputs) < 8:
            known = replace(known, read=partial(_evaluate_one, op, index), cost=cost)
        if parameters and array.dtype.kind == "f":
            first, tied = parameters[0], len(sources) == 1 and parameters[0].key
            key = hash((tied, op.type, repr(op.attributes), index) if tied else op.outputs[index])
            known = replace(known, name=first.name, learnt=first.learnt, key=key)
        results.append(known)
    return results


def _evaluate(op: Op) -> Sequence[nn.Array]:
    arrays = [each.read() if isinstance(each, Known) else None for each in op.arguments]
    with np.errstate(all="ignore"):
        result = FOLDS[op.type](op, *arrays)
    return [np.asarray(each) for each in (result if op.type == "Split" else [result])]


def _evaluate_one(op: Op, index: int) -> nn.Array:
    return _evaluate(op)[index]
