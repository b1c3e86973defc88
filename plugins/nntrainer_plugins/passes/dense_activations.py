"""An activation after a fully connected layer moves into the products on either side of it."""

from dataclasses import replace

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.activation import Activation
from nntrainer_plugins.layers.fully_connected import FullyConnected


def fuse_dense_activations(
    graph: nn.Graph, description: nn.Description, app: nn.AppContext
) -> nn.Graph:
    """The layer before applies the function, and one after, if it is the only reader, its slope.

    The function's input then never exists, so its slope must follow from its output. Every node
    keeps its name and its connections.
    """
    if not description.settings.fuse:
        return graph
    dense = {
        node.name: node.layer
        for node in graph.nodes
        if type(node.layer) is FullyConnected and not node.layer.lora_rank
    }
    activations: dict[str, nn.Layer] = {}
    for name in dense:
        node = _only_reader(graph, name)
        if node is None or type(node.layer) is not Activation:
            continue
        function = node.layer.activation
        if function not in kernels.ELEMENTWISE or kernels.ELEMENTWISE[function].reads != "output":
            continue
        dense[name] = dense[name].applying(function)
        if (reader := _only_reader(graph, node.name)) and reader.name in dense:
            dense[reader.name] = dense[reader.name].differentiating(function)
            activations[node.name] = node.layer.with_properties(activation="none")
        else:
            activations[node.name] = node.layer.already_applied()
    layers = {**dense, **activations}
    return nn.Graph(replace(node, layer=layers.get(node.name, node.layer)) for node in graph.nodes)


def _only_reader(graph: nn.Graph, name: str) -> nn.Node | None:
    readers = graph.consumers[name]
    return readers[0] if len(readers) == 1 else None
