"""From a graph to its plan: finalize, fuse, schedule, and lay out."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nntrainer_core.context import OptimizerInitContext, calling
from nntrainer_core.graph import Description, Graph, file_order
from nntrainer_core.manager import accumulation
from nntrainer_core.manager.finalize import Network, finalize, share_weights
from nntrainer_core.manager.fusing import FindFusions, fuse
from nntrainer_core.manager.parts import gradients_in_parts
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.ports import find_ports
from nntrainer_core.manager.route import Route, lay_out
from nntrainer_core.manager.schedule import Mode, Schedule
from nntrainer_core.manager.scheduling import make_schedule
from nntrainer_core.manager.update_steps import Update
from nntrainer_core.planner import Planner
from nntrainer_core.tensor import Tensor, TensorKind

# NNTrainer takes a clip_grad_by_norm up to this one for none.
_LOWEST_NORM = 1e-6


def make_plan(
    graph: Graph,
    description: Description,
    planner: Planner,
    threads: int,
    find_fusions: FindFusions,
    *,
    lean: Collection[str] = (),
) -> Plan:
    """Plan for inference, and for training too if there is a way to learn."""
    settings = description.settings
    inference = finalize(
        graph, batch_size=settings.batch_size, training=False, threads=threads, lean=lean
    )
    ports = find_ports(inference, settings)
    weights = _in_file_order(inference)
    networks: dict[Mode, Network] = {"predict": inference}
    updates: dict[Tensor, Update] = {}
    if any(node.layer.takes_labels for node in graph.nodes):
        networks["evaluate"] = inference
        # Without a loss, only layers that learn from labels by themselves train.
        if description.optimizer or not any(node.is_loss for node in graph.nodes):
            network = finalize(
                graph, batch_size=settings.batch_size, training=True, threads=threads, lean=lean
            )
            share_weights(inference, network)
            networks["train"] = network
            updates = _updates(network, weights, description, threads)

    if settings.fuse:
        networks = {mode: fuse(each, find_fusions, threads) for mode, each in networks.items()}
    schedules = {mode: make_schedule(each, ports, mode, updates) for mode, each in networks.items()}
    group = None
    if "train" in networks and settings.accumulate_steps > 1:
        group = accumulation.group_counts(next(iter(inference.nodes)))
        networks["update"] = networks["train"]
        schedules["train"] = accumulation.counting_batches(schedules["train"], group)
        schedules["update"] = accumulation.update_schedule(updates, group)
    if {"activations", "frozen_weights"} & {*settings.bfloat16}:
        from nntrainer_core.manager import narrowing

        if "activations" in settings.bfloat16 and "train" in schedules:
            schedules["train"] = narrowing.narrowing_activations(
                schedules["train"], networks["train"]
            )
        if "frozen_weights" in settings.bfloat16:
            narrow = narrowing.narrow_weights(inference, updates)
            schedules = {
                m: narrowing.widening_weights(each, narrow) for m, each in schedules.items()
            }
            weights = tuple(narrow.get(weight, weight) for weight in weights)
    routes = {
        mode: _route(networks[mode], each, updates, planner) for mode, each in schedules.items()
    }
    return Plan(description, threads, ports, weights, updates, routes, group)


def _in_file_order(network: Network) -> tuple[Tensor, ...]:
    """NNTrainer stores a shared weight at its last use, or at its first if the layer is frozen."""
    uses = [
        (request.tensor, request.tensor.kind is TensorKind.WEIGHT and node.layer.trainable)
        for node in file_order(network.graph)
        for request in network.nodes[node.name].contract.weights.values()
    ]
    frozen = {weight for weight, trainable in uses if not trainable}
    weights: dict[Tensor, None] = {}
    for weight, _ in uses:
        if weight not in frozen:
            weights.pop(weight, None)
        weights.setdefault(weight)
    return tuple(weights)


def _updates(
    network: Network, weights: Sequence[Tensor], description: Description, threads: int
) -> dict[Tensor, Update]:
    requests = [f.contract.weights[name] for f in network.nodes.values() for name in f.trained]
    uses = Counter(request.tensor for request in requests)
    request_of = {request.tensor: request for request in requests}
    max_norms = _max_norms(network, description.settings.clip_grad_by_norm)
    factors = {
        final.contract.weights[name].tensor: factor
        for final in network.nodes.values()
        for name, factor in final.node.rate_factors.items()
    }
    updates = {}
    for weight in filter(uses.get, weights):
        assert description.optimizer is not None
        optimizer, ctx = copy.copy(description.optimizer), OptimizerInitContext(weight, threads)
        with calling(optimizer, "finalize"):
            optimizer.finalize(ctx)
        decay = request_of[weight].l2 + request_of[weight].decay * (not optimizer.replaces_decay)
        update = Update(optimizer, ctx, uses[weight], decay, max_norms.get(weight))
        update = replace(update, rate_factor=factors.get(weight, 1.0))
        updates[weight] = accumulation.with_states(update, weight, description.settings)
    return updates


def _max_norms(network: Network, for_all: float | None) -> dict[Tensor, float]:
    """The limit of each clipped weight. A shared one takes the lowest among its layers."""
    limits: dict[Tensor, float] = {}
    for final in network.nodes.values():
        limit = final.node.layer.clip_grad_by_norm if for_all is None else for_all
        for request in final.contract.weights.values() if limit > _LOWEST_NORM else ():
            limits[request.tensor] = min(limit, limits.get(request.tensor, limit))
    return limits


def _route(
    network: Network, schedule: Schedule, updates: Mapping[Tensor, Update], planner: Planner
) -> Route:
    steps = gradients_in_parts(
        schedule.steps, network, updates, always="parts" in planner.exercises
    )
    return lay_out(network, replace(schedule, steps=tuple(steps)), schedule.steps, planner)
