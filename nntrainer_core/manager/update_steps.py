"""From a weight's gradients to its update: sum over its uses, clip, add decay, update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nntrainer_core.context import Optimizer, OptimizerInitContext
from nntrainer_core.manager.forward_steps import summation, unary
from nntrainer_core.manager.row_updates import densification, runs_in_chunks, update_by_rows
from nntrainer_core.manager.schedule import Role, Step
from nntrainer_core.manager.skipping import decision_by_derivative, decision_by_gradient, gated
from nntrainer_core.tensor import Tensor, TensorKind


@dataclass(frozen=True)
class Update:
    """How one weight is trained. `optimizer` is the copy that was finalized for it."""

    optimizer: Optimizer
    requests: OptimizerInitContext
    uses: int
    decay: float  # times the weight, added to the gradient
    max_norm: float | None
    sum: Tensor | None = None  # of the samples' gradients, if batches are accumulated
    counts: Tensor | None = None  # updates made and skipped, unless every batch makes one
    skipped_by: Literal["derivative", "gradient"] | None = None  # the mode of dynamic training
    rate_factor: float = 1.0

    @property
    def needs_whole_gradient(self) -> bool:
        changed_on_the_way = self.uses > 1 or self.decay != 0 or self.max_norm is not None
        measured = self.skipped_by == "gradient"
        return changed_on_the_way or measured or not runs_in_chunks(self.requests)


@dataclass
class UpdateSteps:
    """A weight is updated once its last use has given a gradient. Clipped ones wait for each other,
    because they are scaled by the norm of them all."""

    updates: Mapping[Tensor, Update]
    _sums: dict[Tensor, tuple[Tensor, int]] = field(default_factory=dict)  # and the uses so far
    _clipped: dict[Tensor, Tensor] = field(default_factory=dict)
    # These go by the node that owns the weights, so layers that share them share one decision.
    _gates: dict[str, Tensor] = field(default_factory=dict)
    _undecided: dict[str, dict[Tensor, Tensor]] = field(default_factory=dict)
    _counts: dict[str, dict[Tensor, Tensor]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for weight, update in self.updates.items():
            if update.skipped_by and update.counts:
                self._counts.setdefault(weight.node, {})[weight] = update.counts

    def before_use(
        self, weight: Tensor, inputs: Sequence[Tensor], derivatives: Sequence[Tensor]
    ) -> tuple[list[Step], Tensor | None]:
        """The steps that decide whether the gradients of a weight's layer are wanted, and their
        gate, if that is decided beforehand."""
        steps = []
        if self.updates[weight].skipped_by == "derivative" and weight.node not in self._gates:
            steps = decision_by_derivative(self._counts[weight.node], inputs, derivatives)
            self._gates[weight.node] = steps[-1].writes["result", 0]
        return steps, self._gates.get(weight.node)

    def after_use(self, weight: Tensor, grad: Tensor, rows: Tensor | None) -> list[Step]:
        """The steps that follow a use's gradient, once that use no longer reads the weight.

        With `rows`, `grad` holds the parts of a row-sparse gradient.
        """
        steps, update = [], self.updates[weight]
        if update.sum is not None:
            return [_accumulation(update.sum, grad, rows)]
        if rows is not None:
            if not update.needs_whole_gradient:
                step = _counted(update_by_rows(weight, grad, rows, update.requests), update)
                return self._gated(weight, [step])
            steps.append(densification(weight, grad, rows))
            grad = steps[0].writes["result", 0]
        earlier, uses = self._sums.pop(weight, (None, 0))
        if earlier is not None:
            steps.append(summation(earlier, grad, total := replace(grad)))
            grad = total
        if uses + 1 < update.uses:
            self._sums[weight] = grad, uses + 1
            return self._gated(weight, steps)
        return self._gated(weight, steps) + self.when_whole(weight, grad)

    def when_whole(self, weight: Tensor, grad: Tensor) -> list[Step]:
        """The steps that follow a dense gradient that holds all the weight's uses."""
        steps, ready = [], {weight: grad}
        if self.updates[weight].skipped_by == "gradient":
            ready = self._undecided[weight.node] = self._undecided.get(weight.node, {}) | ready
            if len(ready) < len(self._counts[weight.node]):
                return []
            steps = decision_by_gradient(self._counts[weight.node], ready)
            self._gates[weight.node] = steps[-1].writes["result", 0]
        for each, whole in ready.items():
            if self.updates[each].max_norm is None:
                steps += self._gated(each, self._apply(each, whole))
            else:
                self._clipped[each] = whole
        return steps

    def at_end(self) -> list[Step]:
        assert not self._sums
        if not self._clipped:
            return []
        steps: list[Step] = []
        squares: dict[Role, Tensor] = {}
        for i, (weight, grad) in enumerate(self._clipped.items()):
            step = sum_of_squares(grad)
            squares["source", i] = step.writes["result", 0]
            if weight.node in self._gates:  # a layer that is skipped adds nothing to the norm
                steps.append(Step("zero", step.node, writes=step.writes))
                step = replace(step, reads={**step.reads, **step.writes})
            steps += self._gated(weight, [step])
        norm = replace(squares["source", 0], name="gradient norm")
        steps.append(Step("norm", norm.node, squares, {("result", 0): norm}))
        for weight, grad in self._clipped.items():
            reads: dict[Role, Tensor] = {("norm", 0): norm, ("grad", 0): grad}
            limit = self.updates[weight].max_norm or 0.0
            clip = Step("clip", weight.node, reads, {("grad", 0): grad}, constants=(limit,))
            steps += self._gated(weight, [clip, *self._apply(weight, grad)])
        return steps

    def _gated(self, weight: Tensor, steps: list[Step]) -> list[Step]:
        return gated(steps, self._gates.get(weight.node))

    def _apply(self, weight: Tensor, grad: Tensor) -> list[Step]:
        steps, update = [], self.updates[weight]
        changed: dict[Role, Tensor] = {("weight", 0): weight, ("grad", 0): grad}
        if update.decay:
            constants = (update.decay,)
            steps.append(
                Step("decay", weight.node, changed, {("grad", 0): grad}, constants=constants)
            )
        requests = update.requests
        changed = changed | {("state", key): state for key, state in requests.states.items()}
        writes = changed | {("tensor", key): tensor for key, tensor in requests.tensors.items()}
        return [*steps, _counted(Step("update", weight.node, changed, writes), update)]


def sum_of_squares(tensor: Tensor) -> Step:
    squares = Tensor(f"{tensor.name}:squares", tensor.node, TensorKind.SCRATCH, (1,))
    return unary("squares", tensor, squares)


def _counted(step: Step, update: Update) -> Step:
    """The counts give the optimizer its `ctx.step`, and already include this update."""
    if update.counts is None:
        return step
    return replace(step, reads={**step.reads, ("counts", 0): update.counts})


def _accumulation(total: Tensor, grad: Tensor, rows: Tensor | None) -> Step:
    reads: dict[Role, Tensor] = {("grad", 0): grad, ("sum", 0): total}
    if rows is None:
        return Step("accumulate", total.node, reads, {("sum", 0): total})
    # The parts are scaled where they lie.
    return Step("accumulate", total.node, reads | {("grad_rows", 0): rows}, reads)
