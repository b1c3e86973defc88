from dataclasses import replace

import nntrainer_core as nn


def forbid_winograd(graph: nn.Graph, description: nn.Description, app: nn.AppContext) -> nn.Graph:
    """The model's `winograd = false` takes the place of every layer's own."""
    if description.settings.winograd:
        return graph
    return nn.Graph(
        replace(node, layer=node.layer.with_properties(winograd=False))
        if "winograd" in node.layer.declared_properties()
        else node
        for node in graph.nodes
    )
