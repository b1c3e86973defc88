"""TFLite's operations as our layers. The numbers of codes and of options are the schema's."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nntrainer_plugins.backbones.building import Read
from nntrainer_plugins.backbones.tflite.file import Tensor
from nntrainer_plugins.backbones.tflite.values import Call, Sizes, Unsupported, Value

DEQUANTIZE = 6


class Rule(NamedTuple):
    """`activation` is the option that holds a fused one, and `reads` how many inputs matter.

    The result is clamped to `bounds`.
    """

    name: str
    translate: Callable[[Call], Value | list[Value]]
    activation: int | None = None
    reads: int | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)


def _pair(call: Call, width_field: int, default: int = 0) -> Sizes:
    """Height and width, which the options have the other way round."""
    pair = tuple(call.operation.option(width_field + i, "i", default) for i in (1, 0))
    call.require(min(pair) > 0, f"has a size or a stride of {min(pair)}")
    return pair


def _slide(call: Call, image: Sizes, extents: Sizes, stride: Sizes) -> tuple[Sizes, Sizes]:
    """The output's height and width, and the padding: top, bottom, left and right."""
    sizes, sides, valid = [], list[int](), call.operation.option(0, "b")
    for length, extent, step in zip(image, extents, stride, strict=False):
        sizes.append((length - extent) // step + 1 if valid else -(-length // step))
        total = 0 if valid else max((sizes[-1] - 1) * step + extent - length, 0)
        sides += [total // 2, total - total // 2]
    call.require(min(sizes) > 0, f"has a window of {extents} on an image of only {image}")
    return tuple(sizes), tuple(sides)


def _with_bias(call: Call, i: int, length: int, weights: dict[str, Read]) -> dict[str, Read]:
    if not call.given(i):
        return weights
    bias = call.constant(i)
    call.require(math.prod(bias.shape) == length, "has a bias that does not fit its weights")
    return weights | {"bias": call.reader(bias, np.ravel)}


def _convolution(call: Call, *, depthwise: bool) -> Value:
    x, stored = call.value(planar=True), call.constant(1, rank=4)
    # The file has (filters, height, width, channels), with those two swapped if depthwise.
    order = (3, 0, 1, 2) if depthwise else (0, 3, 1, 2)
    filters, channels, *kernel = (stored.shape[axis] for axis in order)
    groups, rest = divmod(x.shape[2], channels)
    call.require(not rest and not filters % groups, "has filters that do not fit its input")
    stride, dilation = _pair(call, 1), _pair(call, 5 if depthwise else 4, default=1)
    extents = tuple((size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True))
    size, sides = _slide(call, x.shape, extents, stride)
    if x.unpadded:
        x, more = x.unpadded
        sides = tuple(map(sum, zip(sides, more, strict=True)))
    read = call.reader(stored, lambda w: w.transpose(order))
    weights = _with_bias(call, 2, filters, {"filter": read})
    keys = {"filters": filters, "kernel_size": kernel, "stride": stride, "padding": sides}
    keys |= {"dilation": dilation, "groups": groups, "disable_bias": "bias" not in weights}
    return call.add("conv2d", [x], (*size, filters), weights, **_plain(keys))


def _transposed_convolution(call: Call) -> Value:
    wanted, stored, x = call.integers(0), call.constant(1, rank=4), call.value(2, planar=True)
    (filters, *kernel, channels), stride = stored.shape, _pair(call, 1)
    call.require(len(wanted) == 4 and channels == x.shape[2], "does not fit its input")
    size, sides = _slide(call, wanted[1:], tuple(kernel), stride)
    whole = [(n - 1) * step + k for n, step, k in zip(x.shape, stride, kernel, strict=False)]
    if size != x.shape[:2] or (whole[0] - sum(sides[:2]), whole[1] - sum(sides[2:])) != wanted[1:3]:
        raise Unsupported("with outputs that no window reaches")
    read = call.reader(stored, lambda w: w.transpose(0, 3, 1, 2))
    weights = _with_bias(call, 3, filters, {"filter": read})
    keys = {"filters": filters, "kernel_size": kernel, "stride": stride, "padding": sides}
    keys["disable_bias"] = "bias" not in weights
    return call.add("conv2dtranspose", [x], (*wanted[1:3], filters), weights, **_plain(keys))


def _plain(keys: dict[str, Any]) -> dict[str, Any]:
    """Without what a layer does anyway, so that a saved description is short."""
    usual = {"stride": (1, 1), "dilation": (1, 1), "groups": 1, "disable_bias": False}
    return {key: value for key, value in keys.items() if usual.get(key) != value}


def _fully_connected(call: Call) -> Value:
    x, stored = call.value(), call.constant(1, rank=2)
    unit, width = stored.shape
    if call.operation.option(1, "b"):
        raise Unsupported("with shuffled weights")
    if call.operation.option(2, "b"):  # it keeps the leading axes
        call.require(x.shape[-1] == width, "has weights that do not fit its input")
        x = call.value(planar=False)
    elif math.prod(x.shape) != width:
        call.require(not math.prod(x.shape) % width, "has weights that do not fit its input")
        raise Unsupported("that mixes rows with the batch")
    elif len(x.shape) > 1:
        x = call.forms.reshaped(x, (width,), f"{call.name}.flat")
    weights = _with_bias(call, 2, unit, {"weight": call.reader(stored, np.transpose)})
    keys = _plain({"unit": unit, "disable_bias": "bias" not in weights})
    return call.add("fully_connected", [x], (*x.shape[:-1], unit), weights, **keys)


def _pool(call: Call, pooling: str) -> Value:
    x, stride, window = call.value(planar=True), _pair(call, 1), _pair(call, 3)
    size, sides = _slide(call, x.shape, window, stride)
    keys: dict[str, Any] = {"pool_size": window, "stride": stride, "padding": sides}
    y = call.add("pooling2d", [x], (*size, x.shape[2]), pooling=pooling, **keys)
    return replace(y, bounds=x.bounds)


def _reduce(call: Call, type_name: str | None, pooling: str | None) -> Value:
    y = x = call.value()
    own = {x.own_axis(axis) for axis in call.integers(1)}
    reduced = [x.own_axis(i + 1) in own for i in range(len(x.shape))]
    kept = tuple(1 if gone else n for n, gone in zip(x.shape, reduced, strict=True))
    if pooling and reduced == [True, True, False]:
        y = call.add("pooling2d", [call.value(planar=True)], kept, pooling=pooling)
    elif type_name is None:
        raise Unsupported("over other axes than an image's height and width")
    else:
        for axis in sorted(own):
            y = call.add(type_name, [y], kept, axis=axis)
    if call.operation.option(0, "b"):
        return y
    shape = tuple(n for n, gone in zip(x.shape, reduced, strict=True) if not gone)
    return call.forms.reshaped(y, shape, f"{call.name}.flat")


def _arithmetic(call: Call, type_name: str) -> Value:
    a, b = call.input(0), call.input(1)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return _with_constant(call, type_name, swapped=isinstance(a, Tensor))
    if len(a.shape) != len(b.shape):
        raise Unsupported("of two values with different numbers of axes")
    for x, gate in ((a, b), (b, a)):
        if type_name == "multiply" and gate.sigmoid_of == x:
            return call.add("activation", [x], activation="swish")
    a, b = (call.value(i, planar=a.planar or b.planar) for i in (0, 1))
    return _combined(call, type_name, a, b)


def _with_constant(call: Call, type_name: str, *, swapped: bool) -> Value:
    x, stored = call.value(int(swapped)), call.constant(int(not swapped))
    if swapped and type_name == "divide":
        x, type_name = call.add("pow", [x], part="inverse", exponent=-1), "multiply"
    if swapped and type_name == "subtract":
        x, type_name = call.add("negative", [x], part="negative"), "add"
    rank = len(x.shape)
    if len(stored.shape) > rank + 1 or math.prod(stored.shape[:-rank]) != 1:
        raise Unsupported("with a constant that spans the batch")
    if math.prod(stored.shape) == 1 and type_name != "divide":
        number = _number(call, stored) * (-1 if type_name == "subtract" else 1)
        keys: dict[str, Any] = {"factor" if type_name == "multiply" else "offset": number}
        return call.add("rescale", [x], **keys)
    shape = (1, 1, 1, *stored.shape)[-rank:]
    order = (2, 0, 1) if x.planar else range(rank)
    read = call.reader(stored, lambda w: w.reshape(shape).transpose(order))
    layer = call.builder.constant(f"{call.name}.constant", x.layer, x.own_shape(shape), read)
    return _combined(call, type_name, x, Value(layer, shape, x.planar))


def _combined(call: Call, type_name: str, a: Value, b: Value) -> Value:
    pairs = list(zip(a.shape, b.shape, strict=True))
    call.require(all(m == n or 1 in (m, n) for m, n in pairs), "joins shapes that do not fit")
    shape = tuple(map(max, pairs))
    if a.shape != shape and type_name not in ("subtract", "divide"):
        a, b = b, a
    if a.shape != shape:
        raise Unsupported("that repeats its first input")
    return call.add("addition" if type_name == "add" and b.shape == shape else type_name, [a, b])


def _number(call: Call, stored: Tensor) -> float:
    if math.prod(stored.shape) != 1 or not math.isfinite(x := call.file.values(stored).item()):
        raise Unsupported("with anything but one finite number")
    return float(x)


def _extreme(call: Call, *, maximum: bool) -> Value:
    swapped = isinstance(call.input(0), Tensor)
    if isinstance(other := call.input(int(not swapped)), Value) or math.prod(other.shape) != 1:
        return _arithmetic(call, "maximum" if maximum else "minimum")
    bound = _number(call, other)
    bounds = (bound, math.inf) if maximum else (-math.inf, bound)
    return call.clamped(call.value(int(swapped)), *bounds)


def _function(call: Call, type_name: str = "activation", **keys: Any) -> Value:
    return call.add(type_name, [call.value()], **keys)


def _sigmoid(call: Call) -> Value:
    return replace(_function(call, activation="sigmoid"), bounds=(0, 1), sigmoid_of=call.value())


def _gelu(call: Call) -> Value:
    return _function(call, activation="tanh_gelu" if call.operation.option(0, "b") else "gelu")


def _leaky_relu(call: Call) -> Value:
    x, slope = call.value(), call.operation.option(0, "f")
    if slope == np.float32(0.01):
        return _function(call, activation="leaky_relu")
    above = call.add("activation", [x], part="relu", activation="relu")
    above = call.add("rescale", [above], part="above", factor=1 - slope)
    return call.add("addition", [above, call.add("rescale", [x], part="slope", factor=slope)])


def _softmax(call: Call) -> Value:
    x = call.value(planar=False)
    if (beta := call.operation.option(0, "f")) != 1:
        x = call.add("rescale", [x], part="beta", factor=beta)
    return replace(call.add("activation", [x], activation="softmax"), bounds=(0, 1))


def _l2_normalization(call: Call) -> Value:
    x = call.value()
    length = call.add("pow", [x], part="squares", exponent=2)
    length = call.add("reduce_sum", [length], part="sum", axis=x.own_axis(-1))
    # LiteRT divides by at least 1e-6.
    length = call.add("rescale", [length], part="floor", offset=1e-12)
    return call.add("divide", [x, call.add("sqrt", [length], part="length")])


def _pad(call: Call) -> Value:
    x, amounts = call.value(planar=True), call.integers(1)
    call.require(len(amounts) == 8 and min(amounts) >= 0, f"pads by {amounts}")
    if any(amounts[:2] + amounts[6:]):
        raise Unsupported("of the batch or the channels")
    sides = amounts[2:6]
    shape = x.shape[0] + sum(sides[:2]), x.shape[1] + sum(sides[2:]), x.shape[2]
    y = call.add("zero_padding2d", [x], shape, padding=sides)
    return replace(y, bounds=(min(x.bounds[0], 0), max(x.bounds[1], 0)), unpadded=(x, sides))


def _reshape(call: Call) -> Value:
    """The converter has worked out the result's shape, so the arithmetic on sizes is not needed."""
    x, result = call.value(), call.file.tensors[call.operation.outputs[0]]
    total, wanted = math.prod(x.shape), result.signature
    if not wanted or result.shape[0] != call.batch:
        raise Unsupported("that changes the batch")
    free = sum(n < 0 for n in wanted[1:])
    known = math.prod(n for n in wanted[1:] if n >= 0)
    shape = result.shape[1:]
    if free == 1 and known:
        shape = tuple(n if n >= 0 else total // known for n in wanted[1:])
    if math.prod(shape) != total:
        call.require(free, f"turns {x.shape} into {shape}")
        raise Unsupported("with sizes that are computed")
    return x if shape == x.shape else call.forms.reshaped(x, shape, call.name)


def _transpose(call: Call) -> Value:
    x, order = call.value(), call.integers(1)
    call.require(sorted(order) == list(range(len(x.shape) + 1)), f"has the order {order}")
    direction = [*range(1, 4 - len(x.shape)), *map(x.own_axis, order[1:])]
    shape = tuple(x.shape[axis - 1] for axis in order[1:])
    if direction == [1, 2, 3]:
        return Value(x.layer, shape, bounds=x.bounds)
    y = call.add("permute", [x], shape, direction=direction)
    return replace(y, planar=False, bounds=x.bounds)


def _resized(shape: Sizes, axis: int, length: int) -> Sizes:
    i = axis % (len(shape) + 1) - 1
    return (*shape[:i], length, *shape[i + 1 :])


def _concatenation(call: Call) -> Value:
    count, axis = max(len(call.operation.inputs), 1), call.operation.option(0)
    planar = any(call.value(i).planar for i in range(count))
    parts = [call.value(i, planar=planar) for i in range(count)]
    own = parts[0].own_axis(axis)
    call.require(len({_resized(x.shape, axis, 1) for x in parts}) == 1, "joins unlike shapes")
    shape = _resized(parts[0].shape, axis, sum(x.own_shape()[own - 1] for x in parts))
    return call.add("concat", parts, shape, axis=own)


def _split(call: Call) -> list[Value]:
    (axis, *_), x, count = call.integers(0), call.value(1), len(call.operation.outputs)
    own = x.own_axis(axis)
    length, rest = divmod(x.own_shape()[own - 1], count)
    call.require(not rest, f"cuts {x.shape} into {count} parts")
    return [_stretch(call, x, axis, i * length, (i + 1) * length) for i in range(count)]


def _slice(call: Call, *, strided: bool) -> Value:
    x, starts, ends = call.value(), call.integers(1), call.integers(2)
    option, whole = call.operation.option, (call.batch, *x.shape)
    if not strided:
        ends = tuple(a + n if n >= 0 else 1 << 31 for a, n in zip(starts, ends, strict=False))
    elif {*call.integers(3)} != {1} or any(map(option, (2, 3, 4))) or option(5, "b"):
        raise Unsupported("with steps, or with axes that come or go")
    call.require(len(starts) == len(ends) <= len(whole), "has more indexes than axes")
    for axis, (start, end) in enumerate(zip(starts, ends, strict=True)):
        open_start, open_end = (strided and option(field) >> axis & 1 for field in (0, 1))
        kept = range(whole[axis])[None if open_start else start : None if open_end else end]
        if not kept:
            raise Unsupported("that keeps nothing")
        if len(kept) < whole[axis]:
            x = _stretch(call, x, axis, kept.start, kept.stop)
    return x


def _stretch(call: Call, x: Value, axis: int, start: int, stop: int) -> Value:
    keys: dict[str, Any] = {"axis": x.own_axis(axis), "start_index": start + 1}
    y = call.add("slice", [x], _resized(x.shape, axis, stop - start), end_index=stop + 1, **keys)
    return replace(y, bounds=x.bounds)


def _resize(call: Call, upsample: str) -> Value:
    x, size = call.value(planar=True), call.integers(1)
    call.require(len(size) == 2 and min(size) > 0, f"resizes to {size}")
    corners, centres = (
        call.operation.option(i + 2 * (upsample == "bilinear"), "b") for i in (0, 1)
    )
    if corners or (upsample == "bilinear" and not centres):
        raise Unsupported("that does not sample at the pixels' centres")
    if size[0] % x.shape[0] or size[1] % x.shape[1]:
        raise Unsupported("by a factor that is not whole")
    factors = size[0] // x.shape[0], size[1] // x.shape[1]
    y = call.add("upsample2d", [x], (*size, x.shape[2]), upsample=upsample, kernel_size=factors)
    return replace(y, bounds=x.bounds)


RULES = {
    0: Rule("ADD", partial(_arithmetic, type_name="add"), activation=0),
    1: Rule("AVERAGE_POOL_2D", partial(_pool, pooling="average"), activation=5),
    2: Rule("CONCATENATION", _concatenation, activation=1),
    3: Rule("CONV_2D", partial(_convolution, depthwise=False), activation=3),
    4: Rule("DEPTHWISE_CONV_2D", partial(_convolution, depthwise=True), activation=4),
    DEQUANTIZE: Rule("DEQUANTIZE", Call.value),
    9: Rule("FULLY_CONNECTED", _fully_connected, activation=0),
    11: Rule("L2_NORMALIZATION", _l2_normalization, activation=0),
    14: Rule("LOGISTIC", _sigmoid),
    17: Rule("MAX_POOL_2D", partial(_pool, pooling="max"), activation=5),
    18: Rule("MUL", partial(_arithmetic, type_name="multiply"), activation=0),
    19: Rule("RELU", Call.value, bounds=(0, math.inf)),
    20: Rule("RELU_N1_TO_1", Call.value, bounds=(-1, 1)),
    21: Rule("RELU6", Call.value, bounds=(0, 6)),
    22: Rule("RESHAPE", _reshape, reads=1),
    23: Rule("RESIZE_BILINEAR", partial(_resize, upsample="bilinear")),
    25: Rule("SOFTMAX", _softmax),
    28: Rule("TANH", partial(_function, activation="tanh")),
    34: Rule("PAD", _pad),
    39: Rule("TRANSPOSE", _transpose),
    40: Rule("MEAN", partial(_reduce, type_name="reduce_mean", pooling="global_average")),
    41: Rule("SUB", partial(_arithmetic, type_name="subtract"), activation=0),
    42: Rule("DIV", partial(_arithmetic, type_name="divide"), activation=0),
    43: Rule("SQUEEZE", _reshape),
    45: Rule("STRIDED_SLICE", partial(_slice, strided=True)),
    49: Rule("SPLIT", _split),
    55: Rule("MAXIMUM", partial(_extreme, maximum=True)),
    57: Rule("MINIMUM", partial(_extreme, maximum=False)),
    59: Rule("NEG", partial(_function, type_name="negative")),
    65: Rule("SLICE", partial(_slice, strided=False)),
    67: Rule("TRANSPOSE_CONV", _transposed_convolution, activation=3),
    70: Rule("EXPAND_DIMS", _reshape, reads=1),
    74: Rule("SUM", partial(_reduce, type_name="reduce_sum", pooling=None)),
    75: Rule("SQRT", partial(_function, type_name="sqrt")),
    76: Rule("RSQRT", partial(_function, type_name="pow", exponent=-0.5)),
    82: Rule("REDUCE_MAX", partial(_reduce, type_name=None, pooling="global_max")),
    92: Rule("SQUARE", partial(_function, type_name="pow", exponent=2)),
    97: Rule("RESIZE_NEAREST_NEIGHBOR", partial(_resize, upsample="nearest")),
    98: Rule("LEAKY_RELU", _leaky_relu),
    111: Rule("ELU", partial(_function, activation="elu")),
    114: Rule("QUANTIZE", Call.value),
    117: Rule("HARD_SWISH", partial(_function, activation="hard_swish")),
    150: Rule("GELU", _gelu),
    152: Rule("RELU_0_TO_1", Call.value, bounds=(0, 1)),
}
