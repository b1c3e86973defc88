"""Nodes and their connections. A graph never changes: a pass returns a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from nntrainer_core.context import Connection, Layer, Loss, place_of
from nntrainer_core.errors import Error, Place, suggestion


@dataclass(frozen=True)
class Node:
    """A layer and what it reads. A node with no inputs reads the model's data.

    `section` is the described layer that the node stands for, or that a pass made it from. A loss
    has no output; `prediction` is what the model gives in its place, by default its first input.
    `trains` and `rate_factors` go by the layer's own names for its weights. A weight that `trains`
    leaves out does as the layer says.
    """

    name: str
    layer: Layer
    inputs: tuple[Connection, ...]
    section: str
    prediction: Connection | None = None
    trains: Mapping[str, bool] = field(default_factory=dict, hash=False)
    rate_factors: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def place(self) -> Place:
        return place_of(self.layer) or Place(self.section)

    @property
    def is_loss(self) -> bool:
        return isinstance(self.layer, Loss)

    def rewired(self, moves: Mapping[Connection, Connection]) -> Self:
        return replace(
            self,
            inputs=tuple(moves.get(source, source) for source in self.inputs),
            prediction=self.prediction and moves.get(self.prediction, self.prediction),
        )


class Graph:
    """Nodes in the order of declaration, with unique names and no dangling connection."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)
        self._by_name: dict[str, Node] = {}
        for node in self.nodes:
            if self._by_name.setdefault(node.name, node) is not node:
                raise Error(
                    f"two layers are called '{node.name}' (names ignore case)", place=node.place
                )
        for node in self.nodes:
            for source in node.inputs:
                if source.node not in self._by_name:
                    others = (name for name in self._by_name if name != node.name)
                    raise Error(
                        f"there is no layer '{source.node}'. {suggestion(source.node, others)}",
                        key="input_layers",
                        place=node.place,
                    )

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """For each node, those that read it, in the order of declaration, once for each read."""
        consumers: dict[str, list[Node]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                consumers[source.node].append(node)
        return consumers

    @cached_property
    def terminals(self) -> list[Node]:
        """The nodes that end the graph: losses, and others whose results nothing uses."""
        predicted = {node.prediction.node for node in self.nodes if node.prediction}
        return [n for n in self.nodes if not self.consumers[n.name] and n.name not in predicted]

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The named nodes and all that feed them."""
        found, stack = set[str](), list(names)
        while stack:
            if (name := stack.pop()) not in found:
                found.add(name)
                stack += (source.node for source in self[name].inputs)
        return found

    def with_followers(self, followers: Mapping[str, tuple[str, Layer]]) -> "Graph":
        """Put a (name, layer) right after each named node, to take over its first output."""
        moves = {Connection(old): Connection(new) for old, (new, _) in followers.items()}
        nodes = []
        for node in self.nodes:
            nodes.append(node.rewired(moves))
            if node.name in followers:
                name, layer = followers[node.name]
                nodes.append(Node(name, layer, (Connection(node.name),), node.section))
        return Graph(nodes)
