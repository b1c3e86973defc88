"""`activation=` and `flatten=` become nodes. A reference to the layer means the value after."""

import nntrainer_core as nn


def realize_flattens(graph: nn.Graph, description: nn.Description, app: nn.AppContext) -> nn.Graph:
    return graph.with_followers(
        {
            node.name: follower(node, app, "flatten")
            for node in graph.nodes
            if _asks_for(node, "flatten")
        }
    )


def realize_activations(
    graph: nn.Graph, description: nn.Description, app: nn.AppContext
) -> nn.Graph:
    return graph.with_followers(
        {
            node.name: follower(node, app, "activation", activation=node.layer.activation)
            for node in graph.nodes
            if _asks_for(node, "activation") and str(node.layer.activation).lower() != "none"
        }
    )


def follower(
    node: nn.Node, app: nn.AppContext, type_name: str, **properties: object
) -> tuple[str, nn.Layer]:
    """A built-in layer to go after `node`, under NNTrainer's name for it. Errors name `node`."""
    with nn.located(node.place):
        layer = app.create(nn.Layer, f"nntrainer-core:{type_name}", **properties)
    nn.set_place(layer, node.place)
    return f"{node.name}/{type_name}_realized", layer


def _asks_for(node: nn.Node, key: str) -> bool:
    """A layer that declares the property for itself means something else by it."""
    asks = node.layer.declared_properties()[key].owner is nn.Layer and getattr(node.layer, key)
    if asks and node.is_loss:
        raise nn.Error("a loss has no output to apply it to", key=key, place=node.place)
    return bool(asks)
