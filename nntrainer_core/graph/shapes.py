"""Carry shapes through a graph."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from nntrainer_core.errors import Error, located
from nntrainer_core.graph.graph import Graph, Node
from nntrainer_core.graph.order import run_order
from nntrainer_core.tensor import Shape


def walk_shapes(
    graph: Graph, batch_size: int, visit: Callable[[Node, tuple[Shape, ...], int], Sequence[Shape]]
) -> None:
    """Call `visit(node, input_shapes, outputs_used)`, which gives the output shapes, in order."""
    outputs_used = Counter[str]()
    for node in graph.nodes:
        for source in node.inputs:
            outputs_used[source.node] = max(outputs_used[source.node], source.output + 1)
    known: dict[str, Sequence[Shape]] = {}
    for node in run_order(graph):
        with located(node.place):
            shapes = _input_shapes(graph, node, known, batch_size)
            known[node.name] = visit(node, shapes, outputs_used[node.name])


def _input_shapes(
    graph: Graph, node: Node, known: Mapping[str, Sequence[Shape]], batch_size: int
) -> tuple[Shape, ...]:
    with located(node.place, "input_shape"):
        given = tuple(Shape.parse(s.replace(batch=batch_size)) for s in node.layer.input_shape)
    if not node.inputs:
        if not given:
            raise Error(
                "no value was given, and a layer where data enters the model needs one sample's "
                "shape, such as 1:28:28",
                key="input_shape",
            )
        return given
    for source in node.inputs:
        if source.output >= (count := len(known[source.node])):
            raise Error(
                f"found output {source.output} of '{graph[source.node].section}', but that layer "
                f"has {count} (they count from 0)",
                key="input_layers",
            )
    shapes = tuple(known[source.node][source.output] for source in node.inputs)
    if given and given != shapes:
        raise Error(
            f"found {', '.join(map(str, given))}, but the layers that it reads give "
            f"{', '.join(map(str, shapes))}",
            key="input_shape",
        )
    return shapes
