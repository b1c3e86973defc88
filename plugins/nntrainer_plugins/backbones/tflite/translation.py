"""The walk over a file's graph that turns it into our layers."""

import math
from collections.abc import Sequence

import nntrainer_core as nn
from nntrainer_plugins.backbones.building import Builder, legal_name
from nntrainer_plugins.backbones.tflite.file import CUSTOM, File, Operation, Tensor, damaged
from nntrainer_plugins.backbones.tflite.operations import DEQUANTIZE, RULES, Rule
from nntrainer_plugins.backbones.tflite.values import Call, Forms, Sizes, Unsupported, Value
from nntrainer_plugins.extras import missing_extra

# By the schema's ActivationFunctionType.
_FUSED_BOUNDS = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}


def node_names(file: File) -> dict[int, str]:
    """For each input and result. The converter joins the names of all that it fused with ';'."""
    names, taken = dict[int, str](), set[str]()
    for i in (*file.inputs, *(i for each in file.operations for i in each.outputs)):
        if i in names:
            raise damaged(f"the tensor '{names[i]}' is written twice")
        name = legal_name(file.tensors[i].name.partition(";")[0]) or "tensor"
        while name in taken:
            name = f"{name}_{i}"
        names[i] = name
        taken.add(name)
    return names


class Translation:
    """`lacking` lists each (operation, node) that stands in the way. Without any, it is whole."""

    def __init__(
        self, file: File, shapes: Sequence[Sizes], outputs: Sequence[int], app: nn.AppContext
    ) -> None:
        self.builder, self.lacking = Builder(app), list[tuple[str, str]]()
        self._file, self._names, self._forms = file, node_names(file), Forms(self.builder)
        self._known: dict[int, Value | Tensor] = {
            i: each for i, each in enumerate(file.tensors) if each.span and each.dtype is not None
        }
        self._batch = file.tensors[file.inputs[0]].shape[0]
        for i, shape in zip(file.inputs, shapes, strict=True):
            tensor = file.tensors[i]
            layer = self.builder.add("input", self._names[i], input_shape=[nn.Shape.parse(shape)])
            self._known[i] = Value(layer, shape)
            if not tensor.real:
                self.lacking.append(("an input of whole numbers", self._names[i]))
            elif tensor.quantized:
                source = self._call(Operation(-1, "", (i,), (i,), ()))
                self._known[i] = _bounded(source, source.value(), tensor, *_FUSED_BOUNDS[0])
        for operation in _needed(file, outputs):
            self._translate(operation)
        several = len(outputs) > 1
        self.outputs = [] if self.lacking else [self._output(i, several=several) for i in outputs]

    def _call(self, operation: Operation) -> Call:
        name = self._names[operation.outputs[0]]
        return Call(
            operation, name, self._file, self._batch, self.builder, self._forms, self._known
        )

    def _translate(self, operation: Operation) -> None:
        call, rule = self._call(operation), RULES.get(operation.code)
        stored = self._known.get(operation.inputs[0]) if call.given(0) else None
        if operation.code == DEQUANTIZE and isinstance(stored, Tensor):
            self._known[operation.outputs[0]] = stored
            return
        try:
            if rule is None:
                raise Unsupported
            results = self._results(call, rule)
        except Unsupported as form:
            self.lacking.append((f"{_name_of(operation)} {form}".strip(), call.name))
            # Going on with the stored shapes finds whatever else is lacking.
            shapes = (self._file.tensors[i].shape[1:] for i in operation.outputs)
            results = [Value(call.name, s if 0 < len(s) < 4 and all(s) else (1,)) for s in shapes]
        except nn.Error:
            if not self.lacking:
                raise
            # What follows a gap may only seem not to fit, as a stored shape can be a placeholder.
            results = [Value(call.name, (1,))] * len(operation.outputs)
        self._known.update(zip(operation.outputs, results, strict=True))

    def _results(self, call: Call, rule: Rule) -> list[Value]:
        tensors = [self._file.tensors[i] for i in call.operation.outputs]
        if not all(tensor.real for tensor in tensors):
            raise Unsupported("on whole numbers")
        fused = 0 if rule.activation is None else call.operation.option(rule.activation, "b")
        if fused not in _FUSED_BOUNDS:
            raise Unsupported("with a fused activation that is no clamp")
        made = rule.translate(call)
        results = made if isinstance(made, list) else [made]
        call.require(len(results) == len(tensors), f"has {len(tensors)} results")
        bounds = _FUSED_BOUNDS[fused] if fused else rule.bounds
        return [_bounded(call, *each, *bounds) for each in zip(results, tensors, strict=True)]

    def _output(self, i: int, *, several: bool) -> str:
        if not isinstance(value := self._known.get(i), Value):
            raise damaged(f"nothing computes its output {self._file.tensors[i].name[:80]!r}")
        layer = self._forms.of(value, planar=False).layer
        # A model's outputs are the layers that nothing reads, and one may lead on to another.
        return self.builder.add("identity", f"{layer}.output", [layer]) if several else layer


def _bounded(call: Call, x: Value, tensor: Tensor, low: float, high: float) -> Value:
    """Clamped by its activation, and by what its integers can hold.

    The second is no detail: a converter may drop an activation that the range implies.
    """
    if not tensor.quantized:
        return call.clamped(x, low, high)
    least, most = tensor.bounds
    # A bound within a step of one that holds anyway is that one, which spares a clamp, or
    # makes it the relu6 that a convolution can fuse.
    slack = 1.01 * float(tensor.scale[0])
    low = max(low, least) if max(low, x.bounds[0]) < least - slack else low
    high = min(high, most) if min(high, x.bounds[1]) > most + slack else high
    if low == 0 and abs(high - 6) < slack:
        high = 6
    call.require(low < high, "has a range that leaves no values")
    return call.clamped(x, low, high)


def _needed(file: File, outputs: Sequence[int]) -> list[Operation]:
    """The file lists its operations in the order in which they run."""
    wanted, needed = set(outputs), []
    for operation in reversed(file.operations):
        if not wanted.isdisjoint(operation.outputs):
            rule = RULES.get(operation.code)
            wanted.update(operation.inputs[: rule.reads if rule else None])
            needed.append(operation)
    return needed[::-1]


def _name_of(operation: Operation) -> str:
    if rule := RULES.get(operation.code):
        return rule.name
    if operation.code == CUSTOM:
        return f"the custom operation {operation.custom_name[:60]!r}"
    try:
        from ai_edge_litert.schema_py_generated import BuiltinOperator
    except ImportError:
        raise missing_extra("tflite", "an operation that only LiteRT runs") from None
    names: dict[int, str] = {
        code: name for name, code in vars(BuiltinOperator).items() if name.isupper()
    }
    return names.get(operation.code, f"operation {operation.code}")
