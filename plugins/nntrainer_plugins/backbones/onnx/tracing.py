"""Follows the graph from its inputs to its outputs, and finds all that cannot be imported."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import unsupported
from nntrainer_plugins.backbones.onnx import arithmetic, folding, images, moving, products
from nntrainer_plugins.backbones.onnx.curves import Curves
from nntrainer_plugins.backbones.onnx.graph import Graph, Op, axis_in
from nntrainer_plugins.backbones.onnx.shapes import reduced_axes
from nntrainer_plugins.backbones.onnx.stored import damaged
from nntrainer_plugins.backbones.onnx.values import (
    Known,
    Step,
    UnsupportedError,
    Value,
    View,
    as_view,
)

CONVERTERS: Mapping[str, Callable[[Op], Value | Sequence[Value]]] = {
    **folding.MEASURES,
    **arithmetic.CONVERTERS,
    **images.CONVERTERS,
    **moving.CONVERTERS,
    **products.CONVERTERS,
}

# What NumPy and the converters raise for attributes and inputs that the standard does not allow.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_FOLDED_VALUES = 1 << 28


class _Lost(Enum):
    """A tensor behind an unsupported operation."""

    DATA = "depends on the data"
    MEASURE = "depends only on shapes"


def needed_ops(graph: Graph, outputs: Sequence[str]) -> list[Op]:
    wanted, ops = set(outputs), []
    for op in reversed(graph.ops):
        if not wanted.isdisjoint(op.outputs):
            wanted.update(filter(None, op.inputs))
            ops.append(op)
    return ops[::-1]


def needed_steps(views: Iterable[View]) -> list[Step]:
    found, pending = set[Step](), [view.step for view in views]
    while pending:
        if (step := pending.pop()) not in found:
            found.add(step)
            pending += [view.step for view in step.inputs]
    return sorted(found, key=lambda step: step.serial)


class Trace:
    """`batch` is the size that the file fixes for its batch, or 1."""

    def __init__(self, graph: Graph, inputs: Mapping[str, View], batch: int) -> None:
        self._values: dict[str, Value | _Lost] = {**graph.initializers, **inputs}
        self._batch = batch
        self._curves = Curves()
        self._refused: list[tuple[str, str]] = []
        self._stranded: list[View] = []  # what the unsupported operations read
        stored = (each.size for each in graph.initializers.values() if each.dtype.kind != "O")
        self._work_left = _FOLDED_VALUES + 32 * sum(stored)

    def run(self, ops: Sequence[Op], outputs: Sequence[str]) -> list[View]:
        reading = (op for op in ops if op.type not in (*folding.MEASURES, "IsNaN"))
        readers = Counter([*outputs, *(name for op in reading for name in op.inputs)])
        for op in ops:
            results = self._results(op)
            for name, value in zip(op.outputs, results, strict=False):
                if isinstance(value, View) and readers[name] > 1:
                    value = replace(value, shared=True)
                self._values[name] = value
            for name in op.outputs[len(results) :]:
                self._values[name] = _Lost.DATA
                if readers[name] and name and results:
                    self._refused.append((f"{op.type} with further outputs", op.name))
        ends = [self._lookup(name, "the graph's output") for name in outputs]
        views = [end for end in ends if isinstance(end, View)]
        for step in needed_steps([*views, *self._stranded]):
            if step.type == "unsupported":
                self._refused.append(step.properties["refusal"])
        if self._refused:
            raise unsupported(self._refused, "Set output_layer to cut the network before them.")
        if not any(step.type == "input" for step in needed_steps(views)):
            raise nn.Error(f"'{outputs[0]}' does not depend on the data")
        return [as_view(end) for end in ends if not isinstance(end, _Lost)]

    def _lookup(self, name: str, reader: str) -> Value | _Lost:
        if name not in self._values:
            raise damaged(f"{reader} needs the tensor '{name}', which nothing before it makes")
        return self._values[name]

    def _results(self, op: Op) -> Sequence[Value | _Lost]:
        """None at all if it is unsupported."""
        node = f"the {op.type} node '{op.name}'"
        given = [self._lookup(name, node) if name else None for name in op.inputs]
        arguments = [each for each in given if not isinstance(each, _Lost)]
        try:
            if op.type not in CONVERTERS and op.type not in folding.FOLDS:
                raise UnsupportedError
            if len(arguments) == len(given):
                return self._convert(replace(op, arguments=arguments))
            has_data = any(each is _Lost.DATA or isinstance(each, View) for each in given)
            if has_data and op.type not in CONVERTERS:
                raise UnsupportedError("of data")
            is_data = has_data and op.type not in folding.MEASURES
            return [_Lost.DATA if is_data else _Lost.MEASURE] * len(op.outputs)
        except UnsupportedError as refusal:
            self._refused.append((f"{op.type} {refusal}".strip(), op.name))
            self._stranded += [each for each in arguments if isinstance(each, View)]
            return []
        except nn.Error as error:
            raise nn.Error(f"{node}: {error.cause}", place=error.place) from None
        except _MALFORMED as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise nn.Error(f"{node} does not fit its inputs or the standard: {cause}") from None

    def _convert(self, op: Op) -> Sequence[Value]:
        known = [each for each in op.arguments if isinstance(each, Known)]
        if any(each.dtype.kind == "O" for each in known):
            raise UnsupportedError("with a tensor of an unusual type")
        if folding.can_fold(op):
            self._charge(known)
            self._charge(folded := folding.fold(op))
            return folded
        if op.type not in folding.MEASURES:
            self._charge(each for each in known if each.learnt is False or each.cost)
        if match := self._curves.follow(op, self._values):
            function, x = match
            alone = not op.scope or op.label == op.scope
            return [
                arithmetic.activation(function, op.label if alone else f"{op.scope}.{function}", x)
            ]
        if op.type not in CONVERTERS:
            raise UnsupportedError("of data")
        made = CONVERTERS[op.type](self._for_one_sample(op))
        results = made if isinstance(made, Sequence) else [made]
        moved = any(isinstance(y, View) and y.shape[:1] != (1,) for y in results)
        if self._batch > 1 and (moved or _crosses_first_axis(op)):
            raise UnsupportedError(f"across a batch that is fixed at {self._batch} (export at 1)")
        return results

    def _charge(self, tensors: Iterable[Known]) -> None:
        self._work_left -= sum(each.size * max(each.cost, 1) for each in tensors)
        if self._work_left < 0:
            raise nn.Error(
                "the arithmetic on constants is past its limit, which is 2^28 values and 32 for "
                "each one that the file stores"
            )

    def _for_one_sample(self, op: Op) -> Op:
        if self._batch == 1 or op.type != "Reshape":
            return op
        target = op.setting("shape", 1)
        if target[:1] != [self._batch]:
            return op
        return replace(op, arguments=[op.value(0), Known.of([1, *target[1:]])])


def _crosses_first_axis(op: Op) -> bool:
    """With a batch of one, no shape shows that an operation picks, mixes or moves samples."""
    if not isinstance(x := op.given(0), View) or not (rank := len(x.shape)):
        return False
    match op.type:
        case "ReduceL2" | "ReduceMean" | "ReduceSum":
            return 0 in reduced_axes(op, rank)
        case "Softmax" | "LayerNormalization":
            return op.axis(1 if op.type == "Softmax" and op.opset < 13 else -1, rank) == 0
        case "Gather" | "GatherElements":
            return op.axis(0, rank) == 0
        case "CumSum":
            return axis_in(op.setting("axis", 1)[0], rank) == 0
        case "Transpose":
            return bool((op.attributes.get("perm") or [rank - 1])[0])
    return False
