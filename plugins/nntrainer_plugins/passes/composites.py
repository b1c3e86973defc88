"""Composite layers become the layers that they are made of."""

from collections.abc import Sequence
from functools import partial

import nntrainer_core as nn
from nntrainer_plugins.layers.views import Identity
from nntrainer_plugins.passes.inline import realize_activations, realize_flattens

MAX_PARTS = 200_000


def expand_composites(graph: nn.Graph, description: nn.Description, app: nn.AppContext) -> nn.Graph:
    while any(isinstance(node.layer, nn.Composite) for node in graph.nodes):
        graph = _expand_outermost(graph, description.settings.batch_size, app)
        graph = realize_activations(realize_flattens(graph, description, app), description, app)
    return graph


def _expand_outermost(graph: nn.Graph, batch_size: int, app: nn.AppContext) -> nn.Graph:
    expansions: dict[str, list[nn.Node]] = {}
    moves: dict[nn.Connection, nn.Connection] = {}
    parts = len(graph.nodes)

    def visit(node: nn.Node, shapes: Sequence[nn.Shape], used: int) -> Sequence[nn.Shape]:
        nonlocal parts
        if not isinstance(node.layer, nn.Composite):
            return nn.output_shapes(node.layer, shapes, used)
        nodes = expansions[node.name] = []
        sources = node.inputs
        if not sources:
            nodes.append(_junction(node, f"{node.name}/entry", (), input_shape=shapes))
            sources = tuple(nn.Connection(nodes[0].name, i) for i in range(len(shapes)))
        inputs = list(map(nn.Value, sources, shapes))
        ctx = nn.ComposeContext(node.layer, inputs, partial(app.create, nn.Layer))
        outputs = ctx.run()
        if (parts := parts + len(ctx.layers)) > MAX_PARTS:
            raise nn.Error(
                f"with its composites written out, the model has more than {MAX_PARTS:,} layers, "
                "which is the limit",
                place=node.place,
            )
        results = tuple(value.source for value in outputs)
        inner = _needed(ctx.layers, results)
        nodes += (nn.Node(str(x.name), x, x.input_layers, node.section) for x in inner)
        # Where the last layer can stand for the whole, later passes see it as it is: `loss = cross`
        # finds a final softmax.
        if inner and results == (nn.Connection(nodes[-1].name),):
            moves[nn.Connection(node.name)] = results[0]
        else:
            nodes.append(_junction(node, node.name, results))
        return [value.shape for value in outputs]

    nn.walk_shapes(graph, batch_size, visit)
    return nn.Graph(
        each.rewired(moves) for node in graph.nodes for each in expansions.get(node.name, [node])
    )


def _needed(layers: Sequence[nn.Layer], results: Sequence[nn.Connection]) -> list[nn.Layer]:
    """A layer that no output depends on would become an output of the model."""
    wanted, kept = {source.node for source in results}, []
    for layer in reversed(layers):
        if layer.name in wanted:
            wanted |= {source.node for source in layer.input_layers}
            kept.append(layer)
    return kept[::-1]


def _junction(
    composite: nn.Node, name: str, inputs: tuple[nn.Connection, ...], **properties: object
) -> nn.Node:
    """Where data enters a composite, or where its outputs are gathered under its name."""
    layer = Identity(**properties)
    nn.set_place(layer, composite.place)
    return nn.Node(name, layer, inputs, composite.section)
