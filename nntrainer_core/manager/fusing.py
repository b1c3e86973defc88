"""Run several finalized nodes as one.

Fusing comes after `finalize`, once for inference and once for training. So it can depend on what is
frozen and on which derivatives are needed, while errors, sharing, clipping and the order of files
are all settled on the nodes as the user knows them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from nntrainer_core.context import Connection, InitContext, Layer, calling, folded, set_place
from nntrainer_core.errors import Error
from nntrainer_core.graph import Graph
from nntrainer_core.manager.finalize import FinalNode, Network, unfolded_contract


@dataclass(frozen=True)
class Fusion:
    """A layer that stands for `parts`, a chain in which only the next node reads each result.

    It reads `inputs`, has the first part's name, and runs where the last part did. It starts with
    the weights of all the parts, the last one's outputs, and the first one's tensors, scratch and
    declarations; its `finalize` may add tensors and scratch, and declare again. It is in training
    mode if all the parts are.
    """

    layer: Layer
    parts: tuple[str, ...]
    inputs: tuple[Connection, ...]


FindFusions = Callable[[Network], Iterable[Fusion]]


def fuse(network: Network, find: FindFusions, threads: int) -> Network:
    """The parts after the first stay in the network, unread, so that no schedule runs them."""
    fusion_of: dict[str, Fusion] = {}
    for fusion in find(network):
        for name in fusion.parts:
            if fusion_of.setdefault(name, fusion) is not fusion:
                raise Error(
                    "two plugins each fuse this layer with others. Set fuse = false in [Model].",
                    place=network.graph[name].place,
                )
    if not fusion_of:
        return network
    moved = {Connection(f.parts[-1]): Connection(f.parts[0]) for f in fusion_of.values()}
    nodes: dict[str, FinalNode] = {}
    for name, final in network.nodes.items():
        if (own := fusion_of.get(name)) is None:
            nodes[name] = replace(final, node=final.node.rewired(moved))
            continue
        if name != own.parts[0]:
            unneeded = (False,) * len(final.input_shapes)
            nodes[name] = replace(final, training=False, trained=(), needs_input_grads=unneeded)
        if name == own.parts[-1]:
            nodes[own.parts[0]] = _finalized(own, network, moved, threads)
    graph = Graph(nodes[node.name].node for node in network.graph.nodes)
    return Network(graph, nodes, network, moved)


def _finalized(
    fusion: Fusion, network: Network, moved: Mapping[Connection, Connection], threads: int
) -> FinalNode:
    parts = [network.nodes[name] for name in fusion.parts]
    first, layer = parts[0], fusion.layer
    derived = {
        source
        for part in parts
        for source, needed in zip(part.node.inputs, part.needs_input_grads, strict=True)
        if needed
    }
    shapes = tuple(map(network.shape, fusion.inputs))
    needs = tuple(source in derived for source in fusion.inputs)
    ctx = InitContext(
        first.node.name,
        list(map(folded, shapes)) if first.rows else shapes,
        training=all(part.training for part in parts),
        needs_derivative=any(needs),
        outputs_used=1,
        threads=threads,
    )
    ctx.contract.declarations = first.contract.declarations
    ctx.contract.scratch_bytes = dict(first.contract.scratch_bytes)
    set_place(layer, first.node.place)
    with calling(layer, "finalize"):
        layer.finalize(ctx)
    own = unfolded_contract(ctx.contract, first.rows) if first.rows else ctx.contract
    return replace(
        first,
        node=replace(first.node, layer=layer, inputs=fusion.inputs).rewired(moved),
        layer=layer,
        contract=replace(
            first.contract,
            output_shapes=parts[-1].contract.output_shapes,
            declarations=own.declarations,
            scratch_bytes=own.scratch_bytes,
            weights={key: w for part in parts for key, w in part.contract.weights.items()},
            tensors=first.contract.tensors | own.tensors,
        ),
        input_shapes=shapes,
        layout=first.layout if own.declarations.layout == "any" else own.declarations.layout,
        training=ctx.training,
        trained=tuple(key for part in parts for key in part.trained),
        discarded=tuple(key for part in parts for key in part.discarded),
        needs_input_grads=needs,
        parts=fusion.parts,
    )
