"""The forward half of a schedule."""

from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from nntrainer_core.context import Connection, Phase
from nntrainer_core.manager.finalize import FinalNode, Network
from nntrainer_core.manager.schedule import Operation, Role, Step
from nntrainer_core.tensor import Layout, Shape, Tensor, TensorKind


@dataclass(frozen=True)
class Visit:
    """A node's forward step, which its backward steps refer to."""

    final: FinalNode
    step: Step


@dataclass
class ForwardSteps:
    """Adds nodes to a schedule, and keeps the tape from which the backward half is made."""

    network: Network
    with_labels: bool
    steps: list[Step] = field(default_factory=list)
    tape: list[Visit | Step] = field(default_factory=list)  # a bare step is a transposition
    data: dict[tuple[str, Role], Tensor] = field(default_factory=dict)  # by node and role
    losses: list[Tensor] = field(default_factory=list)
    new_states: dict[Tensor, Tensor] = field(default_factory=dict)  # the next value of each
    _values: dict[tuple[Connection, Layout], Tensor] = field(default_factory=dict)

    def add(self, final: FinalNode) -> None:
        node, contract = final.node, final.contract
        inputs = [self.value(source, final.layout) for source in node.inputs]
        for i, shape in enumerate(() if node.inputs else final.input_shapes):
            inputs.append(self._data(final, ("input", i), shape))
        outputs = [
            Tensor(f"{node.name}:output{i}", node.name, TensorKind.ACTIVATION, s, per_sample=True)
            for i, s in enumerate(contract.output_shapes)
        ]
        reads: dict[Role, Tensor] = {("input", i): tensor for i, tensor in enumerate(inputs)}
        writes: dict[Role, Tensor] = {("output", i): tensor for i, tensor in enumerate(outputs)}
        for i, port in enumerate(contract.labels if self.with_labels else ()):
            reads["label", i] = self._data(final, ("label", i), port.shape)
        if node.is_loss:
            batch = final.input_shapes[0].batch, *([final.rows] if final.rows else [])
            writes["loss", 0] = loss = Tensor(
                f"{node.name}:loss", node.name, TensorKind.ACTIVATION, batch, per_sample=True
            )
            self.losses.append(loss)
        for name, request in contract.weights.items():
            if request.tensor.kind is TensorKind.WEIGHT:
                reads["weight", name] = request.tensor
            elif final.training:
                reads["state", name] = writes["state", name] = self._next_state(request.tensor)
            else:
                reads["state", name] = request.tensor
        writes |= temporaries(final, "forward")

        pairs = tuple(zip(outputs, inputs, strict=False))
        step = Step(
            "forward",
            node.name,
            reads,
            writes,
            views=tuple(zip(outputs, cycle(inputs), strict=False))
            if contract.declarations.view
            else (),
            in_place=pairs if contract.declarations.in_place else (),
        )
        self.steps.append(step)
        self.tape.append(Visit(final, step))
        for i, tensor in enumerate(outputs):
            self._values[Connection(node.name, i), final.layout] = tensor

    def value(self, source: Connection, layout: Layout) -> Tensor:
        """A node's output in the layout wanted, converted at most once."""
        own, shape = self.network.nodes[source.node].layout, self.network.shape(source)
        if shape.layouts_coincide:
            layout = own
        if (source, layout) not in self._values:
            step = transposition(self._values[source, own], shape, layout, TensorKind.ACTIVATION)
            self.steps.append(step)
            self.tape.append(step)
            self._values[source, layout] = step.writes["result", 0]
        return self._values[source, layout]

    def _data(self, final: FinalNode, role: Role, shape: Shape) -> Tensor:
        name, (kind, index) = final.node.name, role
        dtype = final.contract.labels[int(index)].dtype if kind == "label" else np.dtype("float32")
        tensor = Tensor(f"{name}:{kind}{index}", name, TensorKind.DATA, shape, dtype, True)
        self.data[name, role] = tensor
        if final.layout == "nchw" or shape.layouts_coincide:
            return tensor
        self.steps.append(step := transposition(tensor, shape, "nhwc", TensorKind.ACTIVATION))
        return step.writes["result", 0]

    def _next_state(self, state: Tensor) -> Tensor:
        """Forward works on a copy, which is committed once the loss is known to be finite."""
        following = Tensor(f"{state.name}:next", state.node, TensorKind.SAVED, state.shape)
        self.steps.append(unary("copy", self.new_states.get(state, state), following))
        self.new_states[state] = following
        return following


def temporaries(final: FinalNode, phase: Phase) -> dict[Role, Tensor]:
    """What a phase writes besides its results. Scratch is a new tensor in each phase."""
    name, contract = final.node.name, final.contract
    present = ("scratch", "forward", "saved") if phase == "forward" else ("scratch", "backward")
    writes: dict[Role, Tensor] = {
        ("tensor", key): like(request.tensor, request.tensor.name, request.tensor.kind)
        for key, request in contract.tensors.items()
        if request.lifespan in present
    }
    if size_bytes := contract.scratch_bytes.get(phase):
        writes["scratch", 0] = Tensor(
            f"{name}:scratch", name, TensorKind.SCRATCH, (size_bytes,), np.dtype(np.uint8)
        )
    return writes


def transposition(source: Tensor, shape: Shape, layout: Layout, kind: TensorKind) -> Step:
    """The step that converts a batch into `layout` from the other one."""
    sides = shape.channel, shape.height * shape.width
    result = like(source, f"{source.name}:{layout}", kind)
    return unary("transpose", source, result, sides if layout == "nhwc" else sides[::-1])


def unary(
    operation: Operation, source: Tensor, result: Tensor, constants: tuple[float, ...] = ()
) -> Step:
    reads: dict[Role, Tensor] = {("source", 0): source}
    return Step(operation, result.node, reads, {("result", 0): result}, constants=constants)


def summation(a: Tensor, b: Tensor, total: Tensor) -> Step:
    reads: dict[Role, Tensor] = {("source", 0): a, ("source", 1): b}
    return Step("sum", total.node, reads, {("result", 0): total}, in_place=((total, a), (total, b)))


def like(tensor: Tensor, name: str, kind: TensorKind) -> Tensor:
    return Tensor(
        name, tensor.node, kind, tensor.shape, tensor.dtype, tensor.per_sample, tensor.order
    )
