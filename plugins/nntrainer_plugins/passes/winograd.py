from dataclasses import replace

import nntrainer_core as nn


class Winograd(nn.ModelKeys):
    """Keeps every layer from using Winograd's algorithm, which is faster but rounds more."""

    winograd: bool = nn.prop(
        default=True, help="If false, no layer uses it, whatever its own key says."
    )

    def rewrite(self, graph: nn.Graph, description: nn.Description) -> nn.Graph:
        return nn.Graph(
            replace(node, layer=node.layer.with_properties(winograd=False))
            if "winograd" in node.layer.declared_properties() and not self.winograd
            else node
            for node in graph.nodes
        )
