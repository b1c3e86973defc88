"""Ask each layer, in order, for its shapes, tensors and declarations, and check them."""

import copy
import dataclasses
from dataclasses import dataclass

from nntrainer_core.context import (
    Connection,
    Contract,
    InitContext,
    Layer,
    calling,
    implements,
)
from nntrainer_core.errors import Error
from nntrainer_core.graph import Graph, Node, walk_shapes
from nntrainer_core.tensor import Layout, Shape


@dataclass(frozen=True)
class FinalNode:
    """A node that is ready to be scheduled. `layer` is the copy on which `finalize` ran."""

    node: Node
    layer: Layer
    contract: Contract
    input_shapes: tuple[Shape, ...]
    layout: Layout
    training: bool
    trained: tuple[str, ...]  # the weights that get a gradient
    needs_input_grads: tuple[bool, ...]

    @property
    def has_backward(self) -> bool:
        return bool(self.trained) or any(self.needs_input_grads)


@dataclass(frozen=True)
class Network:
    """A graph finalized for training or for inference. `nodes` is in the order that runs."""

    graph: Graph
    nodes: dict[str, FinalNode]

    def shape(self, source: Connection) -> Shape:
        return self.nodes[source.node].contract.output_shapes[source.output]


def finalize(graph: Graph, *, batch_size: int, training: bool, threads: int) -> Network:
    network = Network(graph, {})
    losses = [node.name for node in graph.nodes if node.is_loss]
    reaches_loss = graph.ancestors(losses) if training else set()

    def visit(node: Node, shapes: tuple[Shape, ...], outputs_used: int) -> tuple[Shape, ...]:
        learns = node.name in reaches_loss
        needs = tuple(learns and network.nodes[c.node].has_backward for c in node.inputs)
        # Freezing changes the mode only of a layer that has something to freeze: a frozen
        # batch normalization uses its moving statistics, while a dropout stays live.
        for own_mode in dict.fromkeys([training and node.layer.trainable, training]):
            ctx = InitContext(
                node.name,
                shapes,
                training=own_mode,
                needs_derivative=any(needs),
                outputs_used=outputs_used,
                threads=threads,
            )
            layer = copy.copy(node.layer)
            with calling(layer, "finalize"):
                layer.finalize(ctx)
            if ctx.contract.weights:
                break
        weights = ctx.contract.weights.items()
        final = FinalNode(
            node,
            layer,
            ctx.contract,
            shapes,
            _layout(node, ctx.contract, network),
            ctx.training,
            trained=tuple(n for n, w in weights if w.trainable and learns and layer.trainable),
            needs_input_grads=needs or (False,) * len(shapes),
        )
        _check(final)
        network.nodes[node.name] = final
        return final.contract.output_shapes

    walk_shapes(graph, batch_size, visit)
    return network


def share_weights(source: Network, target: Network) -> None:
    """Make `target` use the very tensors of `source`, so that both modes see one set of weights."""
    for name, final in target.nodes.items():
        own, shared = final.contract.weights, source.nodes[name].contract.weights
        if _layouts(final) != _layouts(source.nodes[name]):
            raise Error(
                "the layer gives other weights or output shapes for training than for inference",
                place=final.node.place,
            )
        for key, request in own.items():
            own[key] = dataclasses.replace(request, tensor=shared[key].tensor)


def _layouts(final: FinalNode) -> object:
    tensors = (request.tensor for request in final.contract.weights.values())
    return final.contract.output_shapes, [(t.name, t.kind, t.shape, t.order) for t in tensors]


def _layout(node: Node, contract: Contract, network: Network) -> Layout:
    if contract.declarations.layout != "any":
        return contract.declarations.layout
    for source in node.inputs:
        if not network.shape(source).layouts_coincide:
            return network.nodes[source.node].layout
    return "nchw"


def _check(final: FinalNode) -> None:
    """Refuse a layer whose methods or declarations cannot serve its place in the graph."""
    layer, contract = final.layer, final.contract
    kind, declared = type(layer).__name__, contract.declarations
    if final.node.is_loss:
        if contract.output_shapes or contract.weights:
            raise Error(f"{kind} is a loss, so it can have neither outputs nor weights")
    elif not contract.output_shapes:
        raise Error(f"{kind}.finalize gave no output shape: call ctx.set_output")
    elif contract.labels:
        raise Error(f"{kind} requests a label, which only an nn.Loss can")

    if not implements(layer, "forward"):
        raise Error(f"{kind} has no forward method")
    if not implements(layer, "backward"):
        if final.trained and not implements(layer, "calc_gradient"):
            raise Error(f"{kind} has trainable weights, but no calc_gradient or backward method")
        if any(final.needs_input_grads) and not implements(layer, "calc_derivative"):
            raise Error(
                f"{kind} has no calc_derivative or backward method, so it cannot follow a "
                "trainable layer"
            )

    inputs = [shape.sample_size for shape in final.input_shapes]
    outputs = [shape.sample_size for shape in contract.output_shapes]
    if declared.view and (inputs != outputs or contract.weights):
        raise Error(f"{kind} declares a view, which needs no weights, and outputs like its inputs")
    if declared.passes_derivative and inputs not in (outputs, outputs * len(inputs)):
        raise Error(f"{kind} declares passes_derivative, but its inputs and outputs differ in size")
