"""Layers that use one set of weights, through `shared_from`."""

from nntrainer_core.context import Contract
from nntrainer_core.errors import Error, suggestion
from nntrainer_core.graph import Graph, Node


class Sharing:
    """Groups of nodes, each named after its owner. A node that shares nothing is its own group.

    A group is frozen if any of its layers is, since a weight cannot be both fixed and trained.
    """

    def __init__(self, graph: Graph) -> None:
        self._owners: dict[str, str] = {}
        self._first: dict[str, tuple[Node, Contract]] = {}
        self._members: list[tuple[str, Contract]] = []
        for node in graph.nodes:
            self._find_owner(graph, node)
        self._frozen = {self._owners[n.name] for n in graph.nodes if not n.layer.trainable}

    def trainable(self, node: Node) -> bool:
        return self._owners[node.name] not in self._frozen

    def join(self, node: Node, contract: Contract) -> None:
        """Check a node's weights against those of its group."""
        owner = self._owners[node.name]
        first, shared = self._first.setdefault(owner, (node, contract))
        if shared is not contract and _described(contract) != _described(shared):
            culprit = node if node.layer.shared_from and node.name != owner else first
            raise Error(
                f"'{node.name}' has the weights {_described(contract)}, but '{first.name}', which "
                f"shares them, has {_described(shared)}",
                key="shared_from",
                place=culprit.place,
            )
        self._members.append((owner, contract))
        if node.name == owner:
            self._first[owner] = node, contract

    def settle(self) -> None:
        """Give each group the owner's tensors, with the owner's initializers and regularizers."""
        for owner, contract in self._members:
            contract.weights.update(self._first[owner][1].weights)

    def _find_owner(self, graph: Graph, node: Node) -> None:
        chain: dict[str, None] = {}
        while node.name not in self._owners:
            chain[node.name] = None
            source = node.layer.shared_from
            if source and source.output:
                message = f"found {source}, but it names a layer, not an output"
                raise Error(message, key="shared_from", place=node.place)
            if source is None or source.node == node.name:
                self._owners[node.name] = node.name
            elif source.node in chain:
                raise Error(
                    f"the layers {', '.join(chain)} share from each other in a cycle",
                    key="shared_from",
                    place=node.place,
                )
            elif source.node not in graph:
                hint = suggestion(source.node, (n.name for n in graph.nodes if n is not node))
                message = f"there is no layer '{source.node}'. {hint}"
                raise Error(message, key="shared_from", place=node.place)
            else:
                node = graph[source.node]
        self._owners |= dict.fromkeys(chain, self._owners[node.name])


def _described(contract: Contract) -> str:
    texts = (
        f"{key} {request.tensor.shape}"
        + (f" stored as {request.tensor.order}" if request.tensor.order else "")
        + ("" if request.trainable else " (fixed)")
        for key, request in contract.weights.items()
    )
    return f"[{', '.join(texts)}]"
