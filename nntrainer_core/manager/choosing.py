"""What trains, and how fast: the patterns of `[Model]`, settled for each weight of a graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from nntrainer_core.context import place_of
from nntrainer_core.errors import Error, located
from nntrainer_core.graph import Graph, Node, Settings
from nntrainer_core.graph.patterns import Patterns, matches_layer, no_match
from nntrainer_core.manager.finalize import FinalNode, Network, finalize
from nntrainer_core.tensor import Tensor, TensorKind


class Names:
    """A graph's layers and weights, for patterns to match. A shared weight has all its names."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.network: Network = finalize(
            graph, batch_size=settings.batch_size, training=False, threads=1
        )

    def matching(self, pattern: str) -> list[tuple[FinalNode, str, bool]]:
        """Each weight's node and name there, and whether the pattern means its whole layer."""
        found = []
        for name, final in self.network.nodes.items():
            whole = matches_layer(pattern, name)
            for key in final.contract.weights:
                if whole or fnmatchcase(f"{name}/{key.lower()}", pattern):
                    found.append((final, key, whole))
        layers = {each for node in self.network.graph.nodes for each in (node.name, node.section)}
        if not found and not any(matches_layer(pattern, layer) for layer in layers):
            weights = (weight.name for _, _, weight in self.uses())
            sections = (node.section for node in self.network.graph.nodes)
            raise no_match(pattern, {*sections, *weights}, "layer or weight")
        return found

    def uses(self) -> Iterator[tuple[FinalNode, str, Tensor]]:
        for final in self.network.nodes.values():
            yield from ((final, key, each.tensor) for key, each in final.contract.weights.items())


def with_choices(graph: Graph, settings: Settings) -> Graph:
    """The graph with `train_only`, `freeze` and `rate_factors` written into its nodes."""
    names = Names(graph, settings)
    with located(place_of(settings), "train_only"):
        Patterns(settings.train_only).check_start()
    opposite = [f"!{pattern}".removeprefix("!!") for pattern in settings.train_only]
    only = ["*", *opposite] if opposite else []
    trains: dict[Tensor, bool] = {}
    for key, rules in ("train_only", only), ("freeze", settings.freeze):
        with located(place_of(settings), key):
            trains |= _decisions(names, rules)
    factors: dict[Tensor, float] = {}
    with located(place_of(settings), "rate_factors"):
        for pattern, factor in (settings.rate_factors or {}).items():
            for final, key, _ in names.matching(pattern):
                factors[final.contract.weights[key].tensor] = factor
    nodes = [_chosen(names.network.nodes[node.name], trains, factors) for node in graph.nodes]
    with located(place_of(settings), "freeze"):
        _check_statistics(names, settings.freeze, trains, nodes)
    return Graph(nodes)


def stands_apart(final: FinalNode, key: str) -> bool:
    """A weight that its layer fixes, or that a pass has decided on, must be singled out."""
    request = final.contract.weights[key]
    fixed = request.tensor.kind is TensorKind.WEIGHT and not request.trainable
    return fixed or key in final.node.trains


def _decisions(names: Names, rules: Sequence[str]) -> dict[Tensor, bool]:
    trains = {}
    for rule in rules:
        for final, key, whole in names.matching(rule.removeprefix("!")):
            if not (whole and stands_apart(final, key)):
                trains[final.contract.weights[key].tensor] = rule.startswith("!")
    return trains


def _chosen(
    final: FinalNode, trains: Mapping[Tensor, bool], factors: Mapping[Tensor, float]
) -> Node:
    tensors = {key: request.tensor for key, request in final.contract.weights.items()}
    node = replace(
        final.node, rate_factors={k: factors[t] for k, t in tensors.items() if t in factors}
    )
    if trains.keys().isdisjoint(tensors.values()):
        return node
    own = {key: trains.get(tensor, key in final.trainable) for key, tensor in tensors.items()}
    return replace(node, layer=node.layer.with_properties(trainable=any(own.values())), trains=own)


def _check_statistics(
    names: Names, rules: Sequence[str], trains: Mapping[Tensor, bool], nodes: Sequence[Node]
) -> None:
    """A layer has one mode, so a pattern for its statistics alone cannot be obeyed."""
    live = {node.name for node in nodes if node.layer.trainable}
    for rule in (rule for rule in rules if not rule.startswith("!")):
        found = [
            (f.node.name, f.contract.weights[key].tensor) for f, key, _ in names.matching(rule)
        ]
        if all(tensor.kind is TensorKind.STATE for _, tensor in found):
            for name, tensor in found:
                if name in live and not trains[tensor]:
                    raise Error(
                        f"'{tensor.name}' moves for as long as any part of its layer trains. "
                        f"Freeze '{name}' as a whole."
                    )
