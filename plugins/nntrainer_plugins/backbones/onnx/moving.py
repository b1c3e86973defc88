"""Operations that pick, repeat or reorder values. Most only change a view."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.onnx import shapes
from nntrainer_plugins.backbones.onnx.arithmetic import number
from nntrainer_plugins.backbones.onnx.graph import Op
from nntrainer_plugins.backbones.onnx.patterns import module_of
from nntrainer_plugins.backbones.onnx.values import (
    Known,
    Step,
    UnsupportedError,
    Value,
    View,
    as_view,
    bounded,
    with_axis,
)


def _data(op: Op) -> View:
    x = op.value(0)
    # Only a parameter is left unfolded among operations on known values.
    return as_view(replace(x, learnt=True) if isinstance(x, Known) and x.learnt is None else x)


def _reshape(op: Op) -> View:
    x = _data(op)
    return x.reshaped(shapes.RESHAPES[op.type](op, x.shape))


def _transpose(op: Op) -> View:
    x = _data(op)
    return x.transposed(op.attributes.get("perm") or range(len(x.shape))[::-1])


def _expand(op: Op) -> View:
    x = _data(op)
    return x.expanded(shapes.broadcast(x.shape, (*op.setting("shape", 1),)))


def _tile(op: Op) -> View:
    x = _data(op)
    pairs = list(zip(op.setting("repeats", 1), x.shape, strict=True))
    spaced = x.reshaped([each for length in x.shape for each in (1, length)])
    tiled = spaced.expanded(tuple(each for pair in pairs for each in pair))
    return tiled.reshaped([count * length for count, length in pairs])


def _slice(op: Op) -> View:
    x = _data(op)
    for axis, kept in shapes.slices(op, x.shape).items():
        if kept.step > 0:
            x = x.narrowed(axis, kept)
        else:
            bounded([len(kept)])
            x = _taken(op, x, axis, np.arange(kept.start, kept.stop, kept.step))
    return x


def _split(op: Op) -> list[View]:
    x = replace(_data(op), shared=True)
    axis, parts = shapes.splits(op, x.shape)
    return [x.narrowed(axis, part) for part in parts]


def _concat(op: Op) -> View:
    parts = [as_view(each, beside=op.values()) for each in op.values() if each.size]
    axis = op.axis(0, len(parts[0].shape))
    if len({with_axis(part.shape, axis, 1) for part in parts}) > 1:
        raise ValueError(f"the shapes {', '.join(str(p.shape) for p in parts)} cannot be joined")
    seen, own = parts[-1].along(axis, axis)
    inputs = tuple(part.reshaped(with_axis(seen.shape, own, part.shape[axis])) for part in parts)
    total = sum(part.shape[axis] for part in parts)
    step = Step("concat", op.label, with_axis(seen.shape, own, total), inputs, {"axis": own + 1})
    return replace(step.output(with_axis(parts[0].shape, axis, total)), kind=parts[0].kind)


def _from_zero(index: nn.Array, length: int) -> nn.Array:
    if index.dtype.kind not in "iu" or not -length <= index.min() <= index.max() < length:
        raise ValueError(f"an index is outside an axis of length {length}")
    return index.astype(np.int64) % length


def _indices(op: Op, index: Value, length: int) -> View:
    if length > 1 << 24:
        raise UnsupportedError("among more than 2^24 entries")
    if isinstance(index, Known):
        index = Known.of(_from_zero(index.read(), length), name=f"{op.label}.indices")
    elif index.step.properties.get("truncates") and not index.is_scaled:
        # The layers that take indices drop their fractions themselves.
        return replace(index, step=replace(index.step, type="copy", properties={}))
    return as_view(index)


def _taken(op: Op, x: View, axis: int, index: View | nn.Array) -> View:
    shape = with_axis(x.shape, axis, *index.shape)
    if not isinstance(index, View):
        flat = _from_zero(index, x.shape[axis]).ravel()
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step > 0 and (np.diff(flat) == step).all():
            return x.narrowed(axis, range(flat[0], flat[-1] + 1, step)).reshaped(shape)
    places = _indices(op, index if isinstance(index, View) else Known.of(index), x.shape[axis])
    seen, own = x.along(axis, axis)
    inputs = seen, places.reshaped(with_axis((1, 1, 1), own, places.size))
    picked = Step(
        "gather", op.label, with_axis(seen.shape, own, places.size), inputs, {"axis": own + 1}
    )
    return replace(picked.output(shape), kind=x.kind)


def _gather(op: Op) -> View:
    table, index = op.values()
    axis = op.axis(0, len(table.shape))
    if isinstance(table, View) or axis or len(table.shape) != 2:
        return _taken(op, _data(op), axis, index if isinstance(index, View) else index.read())
    (rows, width), name = table.shape, module_of(table, op.scope or op.label)
    tokens = _indices(op, index, rows).reshaped((1, 1, index.size))
    properties, weights = {"in_dim": rows, "out_dim": width}, {"Embedding": table}
    step = Step("embedding", name, (1, index.size, width), (tokens,), properties, weights)
    return replace(step.output((*index.shape, width)), kind=table.dtype.kind)


def _gather_elements(op: Op) -> Value:
    table, index = op.values()
    if isinstance(table, Known) and number(table) is not None:
        return Known.of(np.broadcast_to(table.read().flat[0], bounded(index.shape)), name=op.label)
    x, axis = _data(op), op.axis(0, len(table.shape))
    for other, length in enumerate(index.shape):
        if other != axis:
            x = x.narrowed(other, range(x.shape[other])[:length])
    seen, own = x.along(axis, axis)
    places = _indices(op, index, x.shape[axis]).reshaped(
        with_axis(seen.shape, own, index.shape[axis])
    )
    step = Step("gather", op.label, places.shape, (seen, places), {"axis": own + 1})
    return replace(step.output(index.shape), kind=x.kind)


def _gather_nd(op: Op) -> View:
    if op.attributes.get("batch_dims"):
        raise UnsupportedError("with batch_dims")
    x, index = _data(op), op.known(1, "indices").read()
    outer, inner = x.shape[: index.shape[-1]], x.shape[index.shape[-1] :]
    places = [_from_zero(index[..., axis], length) for axis, length in enumerate(outer)]
    flat = np.asarray(np.ravel_multi_index(places, outer))
    return _taken(op, x.reshaped((math.prod(outer), *inner)), 0, flat)


def _identity(op: Op) -> Value:
    """TorchScript stores equal parameters once, and gives the others their names in this way."""
    x = op.value(0)
    return (
        replace(x, name=op.outputs[0], key=x.key and hash(op.outputs))
        if isinstance(x, Known)
        else x
    )


CONVERTERS: dict[str, Callable[[Op], Value | Sequence[Value]]] = {
    **dict.fromkeys(shapes.RESHAPES, _reshape),
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": _identity,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
}
