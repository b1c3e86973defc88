"""Dynamic training: a layer's update is skipped at random if it would change little.

Steps that measure are followed by one that decides, and writes a gate. The steps of the update
read that gate, and run only if it is open.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from nntrainer_core.context import Array, Clock, random_key
from nntrainer_core.graph import Settings
from nntrainer_core.manager.schedule import GATE, Role, Step, numbered
from nntrainer_core.tensor import Tensor, TensorKind

# The places in a weight's counts.
MADE, SKIPPED = range(2)


def decision_by_derivative(
    counts: Mapping[Tensor, Tensor], inputs: Sequence[Tensor], derivatives: Sequence[Tensor]
) -> list[Step]:
    """For the weights in `counts`, by R(derivative) R(input) / R(weight)."""
    measured = {"input": inputs, "output_grad": derivatives, "weight": list(counts)}
    steps: dict[Role, Step] = {
        (kind, i): _measuring(tensor, None, next(iter(counts)).node)
        for kind, tensors in measured.items()
        for i, tensor in enumerate(tensors)
    }
    return _deciding(counts, steps)


def decision_by_gradient(
    counts: Mapping[Tensor, Tensor], grads: Mapping[Tensor, Tensor]
) -> list[Step]:
    """For the weights in `counts`, by R(gradient / weight)."""
    steps: dict[Role, Step] = {
        ("ratio", i): _measuring(grads[weight], weight, weight.node)
        for i, weight in enumerate(counts)
    }
    return _deciding(counts, steps)


def bind_decision(
    step: Step,
    arrays: Mapping[Role, Array],
    settings: Settings,
    clock: Clock,
    factors: Mapping[str, float],
) -> Callable[[], None]:
    """`factors` are those of the weights' rates."""
    inputs, derivatives, weights, ratios, counts = (
        numbered(arrays, kind) for kind in ("input", "output_grad", "weight", "ratio", "counts")
    )
    names = [str(name) for kind, name in step.writes if kind == "counts"]
    keys = [(random_key("skip", name), factors[name]) for name in names]
    gate, threshold = arrays["result", 0], settings.dynamic_threshold
    assert threshold is not None

    def passes() -> bool:
        if weights:
            change = max(map(_number, inputs), default=1.0) * max(map(_number, derivatives))
            found = [change / size if size else None for size in map(_number, weights)]
        else:
            found = [*map(_number, ratios)]
        for (key, factor), ratio in zip(keys, found, strict=True):
            uniform = (random_key(clock.seed, clock.updates, key) >> 11) / 2**53
            # Written so that a ratio which is not a number passes.
            if ratio is not None and uniform >= ratio * clock.rate * factor / threshold:
                return False
        return True

    def decide() -> None:
        gate[0] = passed = clock.updates < settings.dynamic_warmup or passes()
        for each in counts:
            each[MADE if passed else SKIPPED] += 1

    return decide


def gated(steps: Sequence[Step], gate: Tensor | None, role: Role = GATE) -> list[Step]:
    return [replace(s, reads={**s.reads, role: gate}) if gate else s for s in steps]


def _measuring(tensor: Tensor, divisor: Tensor | None, node: str) -> Step:
    result = Tensor(f"{tensor.name}:extent", node, TensorKind.SCRATCH, (1,))
    reads: dict[Role, Tensor] = {("source", 0): tensor}
    if divisor:
        reads["divisor", 0] = divisor
    return Step("measure", node, reads, {("result", 0): result})


def _deciding(counts: Mapping[Tensor, Tensor], measures: Mapping[Role, Step]) -> list[Step]:
    node = next(iter(counts)).node
    changed: dict[Role, Tensor] = {("counts", w.name): each for w, each in counts.items()}
    reads = {role: step.writes["result", 0] for role, step in measures.items()} | changed
    gate = Tensor(f"{node}:gate", node, TensorKind.SCRATCH, (1,))
    return [*measures.values(), Step("decide", node, reads, changed | {("result", 0): gate})]


def _number(array: Array) -> float:
    return float(array.item())
