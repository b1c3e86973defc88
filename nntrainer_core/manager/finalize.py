"""Ask each layer, in order, for its shapes, tensors and declarations, and check them."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from nntrainer_core.context import (
    Connection,
    Contract,
    InitContext,
    Layer,
    TensorRequest,
    calling,
    folded,
    implements,
    row_count,
    unfolded,
)
from nntrainer_core.errors import Error, PluginError
from nntrainer_core.graph import Graph, Node, walk_shapes
from nntrainer_core.manager.schedule import PHASES, Step
from nntrainer_core.manager.sharing import Sharing
from nntrainer_core.tensor import Layout, Shape, TensorKind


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
    rows: int | None  # of each sample, if the layer is distributed over them
    parts: tuple[str, ...] = ()  # the nodes that it stands for, if it is fused
    trainable: tuple[str, ...] = ()  # the weights and states that training would change
    discarded: tuple[str, ...] = ()  # frozen weights whose gradients the layer writes all the same

    @property
    def has_backward(self) -> bool:
        return bool(self.trained) or any(self.needs_input_grads)


@dataclass(frozen=True)
class Network:
    """A graph finalized for training or for inference. `nodes` is in the order that runs."""

    graph: Graph
    nodes: dict[str, FinalNode]
    # If anything is fused: the network before that, and where its results now come from.
    unfused: "Network | None" = None
    moved: Mapping[Connection, Connection] = field(default_factory=dict)

    def shape(self, source: Connection) -> Shape:
        return self.nodes[source.node].contract.output_shapes[source.output]

    def flops(self, step: Step, samples: int | None = None) -> int:
        """The arithmetic that a step's layer has declared, for its share of a batch."""
        if step.operation not in PHASES:
            return 0
        final = self.nodes[step.node]
        contract, planned = final.contract, final.input_shapes[0].batch
        batch, kinds = step.batch or range(planned), {kind for kind, _ in step.writes}
        passes = len(kinds & {"output", "loss", "grad", "input_grad"})
        flops = (
            passes * contract.declarations.flops * len(batch[: (samples or planned) - batch.start])
        )
        if step.operation == "gradient" and (in_parts := contract.declarations.gradient_parts):
            # The arithmetic belongs to these weights, and not to a bias that is left over.
            sizes = {("grad", name): contract.weights[name].tensor.size for name in in_parts}
            written = sum(step.writes[role].size for role in sizes if role in step.writes)
            flops = flops * written // sum(sizes.values())
        return flops // planned


def finalize(
    graph: Graph, *, batch_size: int, training: bool, threads: int, lean: Collection[str] = ()
) -> Network:
    network = Network(graph, {})
    losses = [node.name for node in graph.nodes if node.is_loss]
    reaches_loss = graph.ancestors(losses) if training else set()

    sharing = Sharing(graph)

    def visit(node: Node, shapes: tuple[Shape, ...], outputs_used: int) -> tuple[Shape, ...]:
        learns, trainable = node.name in reaches_loss, sharing.trainable(node)
        needs = [learns and network.nodes[c.node].has_backward for c in node.inputs]
        rows = row_count(shapes) if node.layer.distribute else None
        # Freezing changes the mode only of a layer that has something to freeze: a frozen
        # batch normalization uses its moving statistics, while a dropout stays live.
        live = trainable or node.layer.learns_when_frozen
        for own_mode in dict.fromkeys([training and live, training]):
            ctx = InitContext(
                node.name,
                list(map(folded, shapes)) if rows else shapes,
                training=own_mode,
                needs_derivative=any(needs),
                outputs_used=outputs_used,
                threads=threads,
                lean=node.name in lean,
                trains=node.trains,
            )
            layer = copy.copy(node.layer)
            with calling(layer, "finalize"):
                layer.finalize(ctx)
            if ctx.contract.weights:
                break
        contract = unfolded_contract(ctx.contract, rows) if rows else ctx.contract
        sharing.join(node, contract)
        fixed = contract.declarations.fixed_inputs
        offered = [key for key, each in contract.weights.items() if each.trainable and trainable]
        wanted = [key for key in offered if node.trains.get(key, True)]
        states = [k for k, each in contract.weights.items() if each.tensor.kind is TensorKind.STATE]
        # A layer that does its gradients in parts is used to finding None for those.
        optional = {*wanted, *contract.declarations.gradient_parts}
        final = FinalNode(
            node,
            layer,
            contract,
            shapes,
            _layout(node, contract, network),
            ctx.training,
            trained=tuple(wanted if learns else ()),
            needs_input_grads=tuple(
                i < len(needs) and needs[i] and i not in fixed for i in range(len(shapes))
            ),
            rows=rows,
            trainable=(*wanted, *(states if live else ())),
            discarded=tuple(key for key in offered if learns and key not in optional),
        )
        with calling(layer, None):
            _check(final)
        network.nodes[node.name] = final
        return contract.output_shapes

    walk_shapes(graph, batch_size, visit)
    sharing.settle()
    return network


def unfolded_contract(contract: Contract, rows: int) -> Contract:
    """A distributed layer's contract in the graph's terms, where a sample has all its rows."""

    def per_sample(request: TensorRequest) -> TensorRequest:
        if not request.tensor.per_sample:
            return request
        folded_batch, *axes = request.tensor.shape
        shape = (folded_batch // rows, rows, *axes)
        return replace(request, tensor=replace(request.tensor, shape=shape))

    return replace(
        contract,
        output_shapes=tuple(unfolded(shape, rows) for shape in contract.output_shapes),
        labels=[replace(port, shape=unfolded(port.shape, rows)) for port in contract.labels],
        tensors={name: per_sample(request) for name, request in contract.tensors.items()},
    )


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
            own[key] = replace(request, tensor=shared[key].tensor)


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
    declared = contract.declarations
    if final.node.is_loss:
        if contract.output_shapes or contract.weights:
            raise PluginError("is a loss, so it can have neither outputs nor weights")
    elif not contract.output_shapes:
        raise PluginError("has no output shape: its finalize must call ctx.set_output")
    elif contract.labels and not layer.takes_labels:
        raise PluginError("requests a label, so it must be an nn.Loss, or set takes_labels")

    if not implements(layer, "forward"):
        raise PluginError("has no forward method")
    if not implements(layer, "backward"):
        if final.trained and not implements(layer, "calc_gradient"):
            raise PluginError("has trainable weights, but no calc_gradient or backward method")
        if any(final.needs_input_grads) and not implements(layer, "calc_derivative"):
            raise PluginError(
                "has no calc_derivative or backward method, so it cannot follow a trainable layer"
            )

    inputs = [shape.sample_size for shape in final.input_shapes]
    outputs = [shape.sample_size for shape in contract.output_shapes]
    if declared.view and (outputs not in (inputs, inputs * len(outputs)) or contract.weights):
        raise PluginError("declares a view, which needs no weights, and outputs like its inputs")
    if declared.passes_derivative and inputs not in (outputs, outputs * len(inputs)):
        raise PluginError("declares passes_derivative, but its inputs and outputs differ in size")
