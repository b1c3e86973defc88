"""Matrix products, and what encoders put around them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nntrainer_plugins.backbones.building import LARGEST
from nntrainer_plugins.backbones.onnx import patterns
from nntrainer_plugins.backbones.onnx.arithmetic import combine, unary, where
from nntrainer_plugins.backbones.onnx.graph import Op, axis_in
from nntrainer_plugins.backbones.onnx.shapes import broadcast, reduced_axes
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


def matmul(op: Op, a: Value, b: Value) -> View:
    if a.shape[-1] != b.shape[-min(len(b.shape), 2)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    if isinstance(b, Known) and len(b.shape) == 2:
        x, unit = as_view(a).rows(b.shape[0]), b.shape[1]
        name, shape = patterns.module_of(b, op.scope or op.label), with_axis(x.shape, 2, unit)
        dense = Step("fully_connected", name, shape, (x,), {"unit": unit}, {"weight": b})
        return (patterns.multi_head_attention(dense) or dense).output((*a.shape[:-1], unit))
    x, y = (as_view(each, beside=(a, b)) for each in (a, b))
    stack = broadcast(x.shape[:-2], y.shape[:-2])
    shape = (*stack, *x.shape[-2:-1], *y.shape[1:][-1:])
    m, k, n = math.prod(x.shape[-2:-1]), x.shape[-1], math.prod(y.shape[1:][-1:])
    x = (
        x.reshaped((*x.shape[:-2], m, k))
        .expanded((*stack, m, k))
        .reshaped((math.prod(stack), m, k))
    )
    if y.size > k * n:
        y = y.expanded((*stack, k, n))
    y = y.reshaped((y.size // (k * n), k, n))
    return patterns.attention(Step("matmul", op.label, (x.shape[0], m, n), (x, y))).output(shape)


def _gemm(op: Op) -> View:
    def matrix(value: Value, transposed: bool) -> Value:
        if not transposed:
            return value
        if isinstance(value, View):
            return value.transposed((1, 0))
        return value.changed("transposed", np.transpose, value.shape[::-1])

    a, b = (matrix(op.value(i), op.attributes.get(f"trans{x}", 0)) for i, x in enumerate("AB"))
    y = matmul(op, a, b).scaled(op.attributes.get("alpha", 1))
    if (bias := op.given(2)) is None:
        return y
    if (beta := op.attributes.get("beta", 1)) != 1:
        bias = as_view(bias, beside=[y]).scaled(beta)
    elif isinstance(bias, Known) and isinstance(b, Known) and bias.shape == (1,) == b.shape[1:]:
        bias = replace(bias, learnt=b.learnt)  # alone, one number would pass for a constant
    return combine("add", op.label, y, bias)


def _softmax(op: Op) -> View:
    x = as_view(op.value(0))
    if op.opset < 13:  # it then took all the axes from `axis` on as one
        return _softmax_of_rows(op, x, math.prod(x.shape[op.axis(1, len(x.shape)) :]))
    axis = op.axis(-1, len(x.shape))
    return _softmax_of_rows(op, x.swapped(axis, -1), x.shape[axis]).swapped(axis, -1)


def _softmax_of_rows(op: Op, x: View, width: int) -> View:
    if width == 1:
        warnings.warn(
            f"the softmax of the node '{op.name}' sees one value, so it always gives 1. If the "
            "file has a sequence as its first axis, export it with the batch first.",
            stacklevel=1,
        )
    rows = x.rows(width)
    return Step("activation", op.label, rows.shape, (rows,), {"activation": "softmax"}).output(
        x.shape
    )


def _attention(op: Op) -> View:
    if any(op.arguments[4:]) or op.attributes.get("softcap"):
        raise UnsupportedError("with a cache or a soft cap")

    def by_head(x: View, count: str) -> View:
        if len(x.shape) == 4:
            return x
        heads = op.attributes[count]
        return x.reshaped((*x.shape[:2], heads, x.shape[2] // heads)).swapped(1, 2)

    query = by_head(as_view(op.value(0)), "q_num_heads")
    key, value = (by_head(as_view(op.value(i)), "kv_num_heads") for i in (1, 2))
    if key.shape[1] not in (1, query.shape[1]):
        raise UnsupportedError("with grouped heads")
    scores = matmul(op, query, key.swapped(2, 3))
    scores = scores.scaled(op.attributes.get("scale", query.shape[3] ** -0.5))
    masks = [mask] if (mask := op.given(3)) else []
    if op.attributes.get("is_causal"):
        masks.append(Known.of(np.tri(*bounded(scores.shape[2:]), dtype=bool)))
    for mask in masks:
        if mask.shape[-1] != key.shape[2]:
            raise UnsupportedError("with a mask that is shorter than the keys")
        if (mask.kind if isinstance(mask, View) else mask.dtype.kind) == "b":
            mask = where(op.label, mask, Known.of(0.0), Known.of(-LARGEST))
        scores = combine("add", op.label, scores, mask)
    y = matmul(op, _softmax_of_rows(op, scores, key.shape[2]), value)
    if len(op.value(0).shape) == 4:
        return y
    return y.swapped(1, 2).reshaped((y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))


def _layer_normalization(op: Op) -> View:
    x = as_view(op.value(0))
    rows = x.rows(width := math.prod(x.shape[op.axis(-1, len(x.shape)) :]))
    weights = {
        key: op.known(index, key).reshaped(width)
        for index, key in ((1, "gamma"), (2, "beta"))
        if op.given(index)
    }
    name = patterns.module_of(weights["gamma"], op.scope or op.label)
    properties = {"axis": 3, "epsilon": op.attributes.get("epsilon", 1e-5)}
    return Step("layer_normalization", name, rows.shape, (rows,), properties, weights).output(
        x.shape
    )


def reduction(type_name: str, name: str, x: View, axes: list[int]) -> View:
    """The axes are kept, with length 1."""
    if type_name == "reduce_mean" and axes == [2, 3] and len(x.shape) == 4:
        image = x.reshaped((x.shape[0] * x.shape[1], *x.shape[2:]))
        step = Step(
            "pooling2d", name, (image.shape[0], 1, 1), (image,), {"pooling": "global_average"}
        )
        return step.output((*x.shape[:2], 1, 1))
    for axis in axes:
        seen, own = x.along(axis, axis)
        step = Step(type_name, name, with_axis(seen.shape, own, 1), (seen,), {"axis": own + 1})
        x = step.output(with_axis(x.shape, axis, 1))
    return x


def _reduce(op: Op) -> View:
    x = as_view(op.value(0))
    axes = reduced_axes(op, len(x.shape))
    terms = unary("pow", op.label, x, exponent=2) if op.type == "ReduceL2" else x
    y = reduction("reduce_mean" if op.type == "ReduceMean" else "reduce_sum", op.label, terms, axes)
    if op.type == "ReduceL2":
        y = unary("sqrt", op.label, y.scaled(1, 1e-30))  # or zeros have no finite derivative
    if not op.attributes.get("keepdims", 1):
        y = y.reshaped([length for axis, length in enumerate(y.shape) if axis not in axes])
    return replace(y, kind=x.kind if op.type == "ReduceSum" else "f")


def _running_sum(op: Op) -> View:
    """A product with a triangle of ones. Encoders use it only to number their tokens."""
    x = as_view(op.value(0))
    axis = axis_in(op.setting("axis", 1)[0], len(x.shape))
    ones = np.tri(bounded([x.shape[axis]] * 2)[0], k=-op.attributes.get("exclusive", 0), dtype=bool)
    triangle = as_view(
        Known.of(ones if op.attributes.get("reverse") else ones.T, name=f"{op.label}.ones")
    )
    return replace(matmul(op, x.swapped(axis, -1), triangle).swapped(axis, -1), kind=x.kind)


CONVERTERS: dict[str, Callable[[Op], Value]] = {
    "Attention": _attention,
    "CumSum": _running_sum,
    "Gemm": _gemm,
    "LayerNormalization": _layer_normalization,
    "MatMul": lambda op: matmul(op, op.value(0), op.value(1)),
    "ReduceL2": _reduce,
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
    "Softmax": _softmax,
}
