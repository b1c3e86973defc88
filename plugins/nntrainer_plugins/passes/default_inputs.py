from dataclasses import replace

import nntrainer_core as nn


def connect_default_inputs(
    graph: nn.Graph, description: nn.Description, app: nn.AppContext
) -> nn.Graph:
    """A layer with no `input_layers` reads the one before it, unless data enters there."""
    listed = {source.node for source in description.settings.input_layers}
    nodes = list(graph.nodes)
    for i, node in enumerate(graph.nodes):
        if i and not (node.inputs or node.layer.input_shape or node.name in listed):
            nodes[i] = replace(node, inputs=(nn.Connection(nodes[i - 1].name),))
    return nn.Graph(nodes)
