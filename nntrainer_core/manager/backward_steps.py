"""The backward half of a training schedule, updates included."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nntrainer_core.context import Phase, implements
from nntrainer_core.manager.forward_steps import Visit, like, summation, temporaries, unary
from nntrainer_core.manager.row_updates import gradient_tensors
from nntrainer_core.manager.schedule import GATE, GRAD_GATE, Role, Step, numbered
from nntrainer_core.manager.skipping import gated
from nntrainer_core.manager.update_steps import Update, UpdateSteps
from nntrainer_core.tensor import Tensor, TensorKind


class BackwardSteps:
    """Walks the tape backwards. Every derivative is a new tensor, and fan-out is summed here."""

    def __init__(self, tape: Sequence[Visit | Step], updates: Mapping[Tensor, Update]) -> None:
        self.steps: list[Step] = []
        self._updates = UpdateSteps(updates)
        self._derivatives: dict[Tensor, Tensor] = {}  # of each value, so far
        for entry in reversed(tape):
            if isinstance(entry, Step):
                self._transpose_back(entry)
            elif entry.final.has_backward:
                self._node(entry)
        self.steps += self._updates.at_end()

    def _transpose_back(self, step: Step) -> None:
        source = step.reads["source", 0]
        if incoming := self._derivatives.get(step.writes["result", 0]):
            result = _derivative_of(source)
            self.steps.append(unary("transpose", incoming, result, step.constants[::-1]))
            self._contribute(source, result)

    def _node(self, visit: Visit) -> None:
        final, declared = visit.final, visit.final.contract.declarations
        inputs = numbered(visit.step.reads, "input")
        output_grads = [self._incoming(value) for value in numbered(visit.step.writes, "output")]
        input_grads: dict[Role, Tensor] = {
            ("input_grad", i): replace(_derivative_of(value), node=final.node.name)
            for i, value in enumerate(inputs)
            if final.needs_input_grads[i]
        }
        grads: dict[Role, Tensor] = {}
        for name in final.trained:
            grads |= gradient_tensors(final, name)
        written = dict(grads)
        for name in final.discarded if grads or implements(final.layer, "backward") else ():
            unwanted = gradient_tensors(final, name).items()
            written |= {role: replace(each, kind=TensorKind.SCRATCH) for role, each in unwanted}

        gradient_reads = declared.gradient_reads if written else frozenset[str]()
        derivative_reads = declared.derivative_reads if input_grads else frozenset[str]()
        phases: list[tuple[Phase, frozenset[str], dict[Role, Tensor]]] = [
            ("gradient", gradient_reads, written),
            ("derivative", derivative_reads, input_grads),
        ]
        if implements(final.layer, "backward"):
            phases = [("backward", gradient_reads | derivative_reads, written | input_grads)]
        steps = [_phase(visit, *phase, output_grads) for phase in phases if phase[2]]
        if grads:
            weight = final.contract.weights[final.trained[0]].tensor
            values = [x for i, x in enumerate(inputs) if i not in declared.fixed_inputs]
            deciding, gate = self._updates.before_use(weight, values, output_grads)
            self.steps += deciding
            both = steps[0].operation == "backward" and input_grads
            steps[:1] = gated(steps[:1], gate, GRAD_GATE if both else GATE)

        # The updates follow the last step that needs the gradients' layer to have its old weights.
        needs_old = [bool(numbered(s.reads, "weight") or numbered(s.writes, "grad")) for s in steps]
        cut = len(steps) - needs_old[::-1].index(True) if grads else len(steps)
        self.steps += steps[:cut]
        for name in final.trained:
            weight, rows = final.contract.weights[name].tensor, grads.get(("grad_rows", name))
            self.steps += self._updates.after_use(weight, grads["grad", name], rows)
        self.steps += steps[cut:]

        for (_, i), derivative in input_grads.items():
            value = inputs[int(i)]
            self._contribute(
                value, self._averaged(derivative) if final.node.is_loss else derivative
            )

    def _incoming(self, value: Tensor) -> Tensor:
        if value not in self._derivatives:  # an output that no loss depends on
            self._derivatives[value] = zeros = _derivative_of(value)
            self.steps.append(Step("zero", value.node, writes={("result", 0): zeros}))
        return self._derivatives[value]

    def _averaged(self, derivative: Tensor) -> Tensor:
        result = replace(derivative)
        step = unary("average", derivative, result)
        self.steps.append(replace(step, in_place=((result, derivative),)))
        return result

    def _contribute(self, value: Tensor, part: Tensor) -> None:
        if earlier := self._derivatives.get(value):
            self.steps.append(summation(earlier, part, total := _derivative_of(value)))
            part = total
        self._derivatives[value] = part


def _phase(
    visit: Visit,
    phase: Phase,
    declared_reads: frozenset[str],
    results: dict[Role, Tensor],
    output_grads: list[Tensor],
) -> Step:
    final, declared = visit.final, visit.final.contract.declarations
    reads: dict[Role, Tensor] = {("output_grad", i): g for i, g in enumerate(output_grads)}
    for role, tensor in {**visit.step.reads, **visit.step.writes}.items():
        kind, key = role
        if kind == "state":
            reads[role] = final.contract.weights[str(key)].tensor
        elif (
            kind == "label"
            or tensor.kind is TensorKind.SAVED
            or {"weights" if kind == "weight" else kind, f"{kind}({key})"} & declared_reads
        ):
            reads[role] = tensor

    wanted = {int(i): tensor for (kind, i), tensor in results.items() if kind == "input_grad"}
    views = in_place = tuple[tuple[Tensor, Tensor], ...]()
    # A view with several outputs of one input still has to sum their derivatives.
    passes = declared.passes_derivative or (
        declared.view and len(output_grads) == len(final.input_shapes)
    )
    if passes and len(wanted) == len(results):
        views = tuple((g, output_grads[i % len(output_grads)]) for i, g in wanted.items())
    if declared.derivative_in_place:
        in_place = tuple((g, output_grads[i]) for i, g in wanted.items() if i < len(output_grads))
    return Step(phase, final.node.name, reads, results | temporaries(final, phase), views, in_place)


def _derivative_of(value: Tensor) -> Tensor:
    return like(value, f"{value.name}:derivative", TensorKind.DERIVATIVE)
