"""`loss=` becomes nodes, and a loss that takes logits gets its probabilities beside it."""

import warnings
from dataclasses import replace
from itertools import count

import nntrainer_core as nn
from nntrainer_plugins.layers.activation import Activation
from nntrainer_plugins.layers.flatten import Flatten
from nntrainer_plugins.passes.inline import follower


def attach_losses(graph: nn.Graph, description: nn.Description, app: nn.AppContext) -> nn.Graph:
    nodes: list[nn.Node] = []
    counter = count()
    ends = {node.name for node in graph.terminals if not node.layer.takes_labels}
    if not ends and description.loss not in (None, "none", "cross"):
        _loss_for(graph, graph.nodes[-1], description, app)  # unused, but a slip is still refused
    for node in graph.nodes:
        nodes.append(node)
        if node.name in ends and description.loss not in (None, "none"):
            loss = _loss_for(graph, node, description, app)
            if node.layer.distribute:
                loss = loss.with_properties(distribute=True)
            names = (f"{app.name_of(type(loss)).rpartition(':')[2]}{i}" for i in counter)
            name, output = next(n for n in names if n not in graph), nn.Connection(node.name)
            if loss.logits_of and loss.logits_of == _activation(node) and node.inputs:
                nodes.append(nn.Node(name, loss, node.inputs, node.section, prediction=output))
            else:
                nodes.append(nn.Node(name, loss, (output,), node.section))

    completed: list[nn.Node] = []
    for node in nodes:
        if isinstance(node.layer, nn.Loss):
            if not node.inputs:
                raise nn.Error("a loss needs a layer to read", key="input_layers", place=node.place)
            if node.layer.logits_of and node.prediction is None:
                if applied := _squashing(graph, graph[node.inputs[0].node]):
                    warnings.warn(
                        f"{node.place.text()}: this loss takes logits and applies its own "
                        f"{node.layer.logits_of}, but its input has been through a {applied}",
                        stacklevel=1,
                    )
                name, layer = follower(node, app, "activation", activation=node.layer.logits_of)
                completed.append(nn.Node(name, layer, node.inputs[:1], node.section))
                node = replace(node, prediction=nn.Connection(name))
        completed.append(node)

    # A loss has no output of its own, so whatever reads one gets its prediction.
    moves: dict[nn.Connection, nn.Connection] = {}
    for node in completed:
        if node.is_loss:
            prediction = node.prediction or node.inputs[0]
            moves[nn.Connection(node.name)] = moves.get(prediction, prediction)
    return nn.Graph(node.rewired(moves) for node in completed)


def _loss_for(
    graph: nn.Graph, end: nn.Node, description: nn.Description, app: nn.AppContext
) -> nn.Loss:
    loss, place = description.loss, nn.place_of(description.settings) or nn.Place()
    if isinstance(loss, nn.Loss):
        return loss
    with nn.located(place, "loss"):
        if loss == "cross":
            if _activation(end) not in ("softmax", "sigmoid"):
                way_out = "Give it activation = softmax, or use cross_softmax for logits."
                if _squashing(graph, end):
                    way_out = "It ends in a flatten: put that before the activation."
                raise nn.Error(
                    f"'cross' needs the model to end in softmax or sigmoid, but '{end.section}' "
                    f"does not. {way_out}"
                )
            loss = f"nntrainer-core:cross_{_activation(end)}"
        created = app.find(nn.Loss, str(loss), other_names=["cross"])()
    nn.set_place(created, replace(place, line=place.key_lines.get("loss", place.line)))
    return created


def _activation(node: nn.Node) -> str | None:
    return node.layer.activation if type(node.layer) is Activation else None


def _squashing(graph: nn.Graph, node: nn.Node) -> str | None:
    """The softmax or sigmoid that a node's values come straight from, if they do."""
    while type(node.layer) is Flatten and node.inputs:
        node = graph[node.inputs[0].node]
    return name if (name := _activation(node)) in ("softmax", "sigmoid") else None
