"""`activation=` and `flatten=` become nodes. A reference to the layer means the value after."""

from collections.abc import Mapping
from dataclasses import replace

import nntrainer_core as nn


def realize_flattens(graph: nn.Graph, description: nn.Description, app: nn.AppContext) -> nn.Graph:
    asking = [
        node for node in graph.nodes if _asks_for(node, "flatten") and not node.layer.distribute
    ]
    followers = {node.name: follower(node, app, "flatten") for node in asking}
    return _realized(graph, followers, flatten=False)


def realize_activations(
    graph: nn.Graph, description: nn.Description, app: nn.AppContext
) -> nn.Graph:
    followers = {
        node.name: follower(node, app, "activation", activation=node.layer.activation)
        for node in graph.nodes
        if _asks_for(node, "activation") and str(node.layer.activation).lower() != "none"
    }
    return _realized(graph, followers, activation=None)


def follower(
    node: nn.Node, app: nn.AppContext, type_name: str, **properties: object
) -> tuple[str, nn.Layer]:
    """A built-in layer to go after `node`, under NNTrainer's name for it. Errors name `node`."""
    properties["distribute"] = node.layer.distribute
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


def _realized(
    graph: nn.Graph, followers: Mapping[str, tuple[str, nn.Layer]], **cleared: object
) -> nn.Graph:
    """The key is cleared on the node's own copy of its layer, so the pass can run again."""
    return nn.Graph(
        replace(node, layer=node.layer.with_properties(**cleared))
        if node.name in followers
        else node
        for node in graph.nodes
    ).with_followers(followers)
