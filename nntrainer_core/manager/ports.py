"""A model's inputs, labels and outputs, in the order in which users pass and get them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nntrainer_core.context import Connection, Port, place_of
from nntrainer_core.errors import Error, located, suggestion
from nntrainer_core.graph import Node, Settings, file_order
from nntrainer_core.manager.finalize import Network


@dataclass(frozen=True)
class Ports:
    """A slot is a node, and the number of its input or label. See `DataContext` for the orders."""

    inputs: tuple[Port, ...]
    labels: tuple[Port, ...]
    outputs: tuple[Port, ...]
    input_slots: tuple[Connection, ...]
    label_slots: tuple[Connection, ...]
    output_sources: tuple[Connection, ...]
    input_file_order: tuple[int, ...]
    label_file_order: tuple[int, ...]


def find_ports(network: Network, settings: Settings) -> Ports:
    graph, finals = network.graph, network.nodes
    with located(place_of(settings), "input_layers"):
        sources = [node for node in graph.nodes if not node.inputs]
        sources = _ordered(sources, settings.input_layers, "where data enters")
    with located(place_of(settings), "label_layers"):
        losses = [node for node in graph.nodes if node.layer.takes_labels]
        others = [node for node in graph.terminals if not node.layer.takes_labels]
        # Loaded for inference, a model has no losses, and the list orders the layers before them.
        ends = _ordered(losses or others, settings.label_layers, "that takes a label")
        ends += others if losses else []

    inputs = {
        Connection(node.name, i): Port(_port_name(node, i), shape)
        for node in sources
        for i, shape in enumerate(finals[node.name].input_shapes)
    }
    for i, slot in enumerate(inputs):
        if settings.input_scaling and settings.input_scaling.has_pixels(i):
            inputs[slot] = replace(inputs[slot], pixels=True)
    labels = {
        Connection(node.name, i): replace(port, name=_port_name(node, i))
        for node in ends
        for i, port in enumerate(finals[node.name].contract.labels)
    }
    outputs = []
    for node in (end for end in ends if not graph.consumers[end.name]):
        count = len(finals[node.name].contract.output_shapes)
        results = [Connection(node.name, i) for i in range(count)]
        for i, source in enumerate(results or [node.prediction or node.inputs[0]]):
            outputs.append((Port(_port_name(node, i), network.shape(source)), source))

    rank = {node.name: i for i, node in enumerate(file_order(graph))}

    def in_files(slots: Sequence[Connection], listed: object) -> tuple[int, ...]:
        return tuple(sorted(range(len(slots)), key=lambda i: i if listed else rank[slots[i].node]))

    return Ports(
        inputs=tuple(inputs.values()),
        labels=tuple(labels.values()),
        outputs=tuple(port for port, _ in outputs),
        input_slots=tuple(inputs),
        label_slots=tuple(labels),
        output_sources=tuple(source for _, source in outputs),
        input_file_order=in_files(list(inputs), settings.input_layers),
        label_file_order=in_files(list(labels), settings.label_layers),
    )


def _port_name(node: Node, index: int) -> str:
    return str(Connection(node.section, index))


def _ordered(nodes: list[Node], listed: Sequence[Connection], what: str) -> list[Node]:
    """The nodes in the order of the list, which must be empty or name each of them once."""
    if not listed:
        return nodes
    by_name = {node.section: node for node in nodes} | {node.name: node for node in nodes}
    ordered: dict[str, Node] = {}
    for name in dict.fromkeys(connection.node for connection in listed):
        if name not in by_name:
            hint = suggestion(name, (node.section for node in nodes))
            raise Error(f"'{name}' is not a layer {what}. {hint}")
        ordered[by_name[name].name] = by_name[name]
    for node in nodes:
        if node.name not in ordered:
            raise Error(f"the list leaves out '{node.section}', but it needs every layer {what}")
    return list(ordered.values())
