"""Steps become layers, and views the slices, permutations and reshapes between them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import LARGEST, Builder
from nntrainer_plugins.backbones.onnx.tracing import needed_steps
from nntrainer_plugins.backbones.onnx.values import (
    Dims,
    Known,
    Step,
    View,
    joined_runs,
    natural,
    with_axis,
)

_BIASED = ("conv2d", "fully_connected", "multi_head_attention")
_ATTENTION_BIASES = ("query_fc", "key_fc", "value_fc", "fc")


class _Made(NamedTuple):
    name: str
    shape: Dims


class Lowering:
    def __init__(self, app: nn.AppContext) -> None:
        self._builder = Builder(app)
        self._steps: dict[Step, _Made] = {}
        self._views: dict[tuple[View, Dims], str] = {}
        self._owners: dict[object, _Made] = {}
        self._first = ""  # a layer for those that have no input to take the batch size from

    def network(self, outputs: Mapping[str, View]) -> nn.Pretrained:
        steps = needed_steps(outputs.values())
        for step in steps:
            if step.type not in ("weight", "constant"):
                self._steps[step] = _Made(self._layer(step), step.shape)
        ends = [self._read(view, natural(view.shape)) for view in outputs.values()]
        # A model's outputs are the layers that nothing reads.
        read = {source.node for layer in self._builder.layers for source in layer.input_layers}
        for index, (name, end) in enumerate(zip(outputs, ends, strict=True)):
            if end in read or ends.count(end) > 1:
                ends[index] = self._builder.add("identity", name, [end])
                read.add(end)
        return self._builder.network(ends)

    def _layer(self, step: Step) -> str:
        add, type_name, properties = self._builder.add, step.type, dict(step.properties)
        if type_name == "input":
            name = add("input", step.name, input_shape=step.shape)
            self._first = self._first or name
            return name
        if type_name == "copy":
            return self._read(step.inputs[0], step.shape)
        inputs = [self._read(view, view.shape) for view in step.inputs]
        if type_name == "clamp":
            return self._builder.clamp(step.name, inputs[0], **properties)
        if type_name == "add" and step.inputs[0].shape == step.inputs[1].shape:
            type_name = "addition"  # the one that is fused with convolutions
        reads = {key: weight.read for key, weight in step.weights.items()}
        if type_name in _BIASED and not any(key.endswith("bias") for key in reads):
            properties["disable_bias"] = True
        elif type_name == "multi_head_attention":
            for each in _ATTENTION_BIASES:
                reads.setdefault(
                    f"{each}_bias", partial(np.zeros, step.weights[f"{each}_weight"].shape[1])
                )
        if (reads or type_name == "layer_normalization") and not _is_trained(step):
            properties["trainable"] = False
            if type_name != "batch_normalization":  # which has statistics to adapt, if unfrozen
                properties["fixed_weights"] = True
        if owner := self._owners.get(key := _tie(step)):
            return add(type_name, step.name, inputs, shared_from=owner.name, **properties)
        name = add(type_name, step.name, inputs, reads, **properties)
        if key:
            self._owners[key] = _Made(name, step.shape)
        return name

    def _source(self, view: View, shape: Dims) -> _Made:
        """Known values take the shape in which they are first read."""
        step = view.step
        if step not in self._steps:
            known, key = step.weights["value"], _tie(step)
            if not (made := self._owners.get(key)):
                own = shape if view.is_whole else step.shape
                read, trained = partial(_finite, known), step.type == "weight"
                name = self._builder.constant(known.name, self._first, own, read, trainable=trained)
                made = _Made(name, own)
            if key:
                self._owners[key] = made
            self._steps[step] = made
        return self._steps[step]

    def _read(self, view: View, shape: Dims) -> str:
        """A layer whose output has the view's values, in their order and in this shape."""
        if (view, shape) not in self._views:
            runs = view.runs()
            stored = sorted((run for run in runs if run[1]), key=lambda run: -run[1])
            x = self._cut(self._source(view, shape), view.start, joined_runs(stored))
            x = self._ordered(x, stored, [run for run in runs if run[1]])
            if view.is_scaled:
                x = self._then(x, "rescale", x.shape, factor=view.factor, offset=view.offset)
            self._views[view, shape] = self._shaped(self._repeated(x, runs), shape).name
        return self._views[view, shape]

    def _then(self, x: _Made, type_name: str, shape: Dims, **properties: Any) -> _Made:
        return _Made(
            self._builder.add(type_name, f"{x.name}.{type_name}", [x.name], **properties), shape
        )

    def _shaped(self, x: _Made, shape: Dims) -> _Made:
        return x if x.shape == shape else self._then(x, "reshape", shape, target_shape=shape)

    def _cut(self, x: _Made, start: int, runs: Sequence[tuple[int, int]]) -> _Made:
        """Only the values that the runs reach. Each run cuts the rows that those before it left."""
        rows, length = 1, math.prod(x.shape)
        for index, (count, stride) in enumerate([*runs, (1, 1)]):
            reach = 1 + sum((n - 1) * s for n, s in runs[index + 1 :])
            first = start - min(start % stride, stride - reach)
            if (lacking := first + count * stride - length) > 0:  # a stride passes the end
                x, length = self._shaped(x, (1, rows, length)), length + lacking
                x = self._then(x, "zero_padding2d", (1, rows, length), padding=(0, 0, 0, lacking))
            if count * stride < length:
                x = self._slice(x, rows, first, count * stride)
            rows, length, start = rows * count, stride, start - first
        return x

    def _slice(self, x: _Made, rows: int, first: int, count: int) -> _Made:
        def fits(axis: int) -> bool:
            inner = math.prod(x.shape[axis + 1 :])
            return math.prod(x.shape[:axis]) == rows and not (first % inner or count % inner)

        if (axis := next(filter(fits, range(3)), None)) is None:
            x, axis = self._shaped(x, (1, rows, math.prod(x.shape) // rows)), 2
        inner = math.prod(x.shape[axis + 1 :])
        bounds = {"start_index": first // inner + 1, "end_index": (first + count) // inner + 1}
        return self._then(
            x, "slice", with_axis(x.shape, axis, count // inner), axis=axis + 1, **bounds
        )

    def _ordered(
        self, x: _Made, now: list[tuple[int, int]], wanted: list[tuple[int, int]]
    ) -> _Made:
        if now == wanted:
            return x
        if len(now) <= 3:
            spare = 3 - len(now)
            order = [*range(spare), *(spare + now.index(run) for run in wanted)]
            return self._permuted(x, (*[1] * spare, *(length for length, _ in now)), order)
        # A layer has three axes, so more take turns in moving to the end.
        for run in wanted[1:]:
            at, lengths = now.index(run), [length for length, _ in now]
            shape = math.prod(lengths[:at]), run[0], math.prod(lengths[at + 1 :])
            x = self._permuted(x, shape, (0, 2, 1)) if shape[2] > 1 else x
            now = [*now[:at], *now[at + 1 :], run]
        return x

    def _permuted(self, x: _Made, shape: Dims, order: Sequence[int]) -> _Made:
        result, direction = tuple(shape[axis] for axis in order), [axis + 1 for axis in order]
        return self._then(self._shaped(x, shape), "permute", result, direction=direction)

    def _repeated(self, x: _Made, runs: Sequence[tuple[int, int]]) -> _Made:
        """Along each run with no stride, by adding it to zeros."""
        outer = 1
        for length, stride in runs:
            if not stride:
                x = self._shaped(x, (outer, 1, math.prod(x.shape) // outer))
                shape = with_axis(x.shape, 1, length)
                read = partial(np.zeros, shape, np.float32)
                zeros = self._builder.constant(f"{x.name}.zeros", self._first, shape, read)
                x = _Made(self._builder.add("add", f"{x.name}.repeated", [zeros, x.name]), shape)
            outer *= length
        return x


def _is_trained(step: Step) -> bool:
    """A lone number passes for a constant elsewhere, but not as a normalization's weight."""
    return any(
        w.learnt is not False or (w.size == 1 and len(w.shape) > 1) for w in step.weights.values()
    )


def _tie(step: Step) -> object:
    """Equal for steps that use the same stored tensors in the same way, or None.

    Exporters also merge tensors that merely have equal values, as fresh ones and zeros do.
    """
    weights = step.weights.values()
    if not weights or any(weight.key is None for weight in weights):
        return None
    if all(weight.size <= 1 << 16 and np.ptp(weight.read()) == 0 for weight in weights):
        return None
    return step.type, *((name, weight.key) for name, weight in sorted(step.weights.items()))


def _finite(known: Known) -> nn.Array:
    """A mask of -inf would make NaN of a product with 0."""
    return np.clip(known.read().astype(np.float32), -LARGEST, LARGEST)
