"""Whole schedules, for training, evaluation and prediction."""

from collections.abc import Mapping

from nntrainer_core.manager.backward_steps import BackwardSteps
from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.forward_steps import ForwardSteps, unary
from nntrainer_core.manager.ports import Ports
from nntrainer_core.manager.schedule import Mode, Role, Schedule, Step
from nntrainer_core.manager.update_steps import Update, sum_of_squares
from nntrainer_core.tensor import Tensor, TensorKind


def make_schedule(
    network: Network, ports: Ports, mode: Mode, updates: Mapping[Tensor, Update]
) -> Schedule:
    """Only the nodes that the mode's results depend on get steps."""
    outputs = [network.moved.get(source, source) for source in ports.output_sources]
    wanted = [node.name for node in network.graph.nodes if not node.inputs]
    if mode != "predict":
        wanted += (node.name for node in network.graph.nodes if node.layer.takes_labels)
    if mode != "train":
        wanted += (source.node for source in outputs)
    else:
        wanted += (
            name
            for name, final in network.nodes.items()
            if final.training
            and any(w.tensor.kind is TensorKind.STATE for w in final.contract.weights.values())
        )
    running = network.graph.ancestors(wanted)

    forward = ForwardSteps(network, with_labels=mode != "predict")
    for name, final in network.nodes.items():
        if name in running:
            forward.add(final)
    results: dict[Role, Tensor] = {}
    if mode != "train":
        for i, source in enumerate(outputs):
            results["output", i] = forward.value(source, "nchw")

    data: dict[Role, Tensor] = {}
    for kind, slots in ("input", ports.input_slots), ("label", ports.label_slots):
        for i, (name, index) in enumerate(slots):
            if tensor := forward.data.get((name, (kind, index))):
                data[kind, i] = tensor
    steps = [Step("feed", "", writes=data), *forward.steps]
    if mode != "predict":
        steps += _loss_steps(network, forward)
    if mode == "evaluate":
        results |= {role: tensor for role, tensor in data.items() if role[0] == "label"}
    if mode == "train":
        steps += (
            unary("commit", following, state) for state, following in forward.new_states.items()
        )
        steps += BackwardSteps(forward.tape, updates).steps
    else:
        steps.append(Step("fetch", "", reads=results))
    return Schedule(mode, tuple(steps))


def _loss_steps(network: Network, forward: ForwardSteps) -> list[Step]:
    steps: list[Step] = []
    factors: list[float] = []
    reads: dict[Role, Tensor] = {("loss", i): loss for i, loss in enumerate(forward.losses)}
    reads |= {("state", i): following for i, following in enumerate(forward.new_states.values())}
    requests = (w for final in network.nodes.values() for w in final.contract.weights.values())
    for weight, l2 in {request.tensor: request.l2 for request in requests if request.l2}.items():
        steps.append(step := sum_of_squares(weight))
        reads["penalty", len(factors)] = step.writes["result", 0]
        factors.append(l2 / 2)
    return [*steps, Step("check", "", reads, constants=tuple(factors))]
