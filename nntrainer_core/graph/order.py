"""The two orders of a graph's nodes: the one that runs, and the one that files follow."""

import heapq
from collections import Counter
from collections.abc import Mapping

from nntrainer_core.errors import Error
from nntrainer_core.graph.graph import Graph, Node


def run_order(graph: Graph) -> list[Node]:
    """As close to the order of declaration as the connections allow. Refuses a cycle."""
    position = {node.name: i for i, node in enumerate(graph.nodes)}
    waiting = {node.name: len(node.inputs) for node in graph.nodes}
    ready = [position[name] for name, count in waiting.items() if count == 0]
    order = []
    while ready:
        order.append(node := graph.nodes[heapq.heappop(ready)])
        for consumer in graph.consumers[node.name]:
            waiting[consumer.name] -= 1
            if waiting[consumer.name] == 0:
                heapq.heappush(ready, position[consumer.name])
    if len(order) < len(graph.nodes):
        raise _cycle_error(graph, [name for name, count in waiting.items() if count])
    return order


def file_order(graph: Graph) -> list[Node]:
    """NNTrainer's order, which its weight and sample files follow.

    It is the reversed finishing order of a depth-first search, so of parallel branches the one
    declared last comes first.
    """
    finished: list[Node] = []
    seen: set[str] = set()
    position = {node.name: i for i, node in enumerate(graph.nodes)}
    stack: list[tuple[Node, bool]] = [(node, False) for node in reversed(graph.nodes)]
    while stack:
        node, leaving = stack.pop()
        if leaving:
            finished.append(node)
        elif node.name not in seen:
            seen.add(node.name)
            stack.append((node, True))
            stack += (
                (consumer, False) for consumer in reversed(_successors(graph, node, position))
            )
    return finished[::-1]


def _successors(graph: Graph, node: Node, position: Mapping[str, int]) -> list[Node]:
    """In the order of declaration. NNTrainer gives an output that is read more than once a node
    right after its own, so that is where the readers of such an output count as standing."""
    consumers = {consumer.name: consumer for consumer in graph.consumers[node.name]}.values()
    reads = [(s.output, each) for each in consumers for s in each.inputs if s.node == node.name]
    counts = Counter(output for output, _ in reads)

    def place(read: tuple[int, Node]) -> tuple[int, int]:
        output, consumer = read
        return position[(node if counts[output] > 1 else consumer).name], output

    return [consumer for _, consumer in sorted(reads, key=place)]


def _cycle_error(graph: Graph, stuck: list[str]) -> Error:
    # Each stuck node reads another, so walking backwards must come round.
    unfinished, path, name = set(stuck), dict[str, int](), stuck[0]
    while name not in path:
        path[name] = len(path)
        name = next(source.node for source in graph[name].inputs if source.node in unfinished)
    cycle = list(dict.fromkeys(graph[each].section for each in list(path)[path[name] :]))
    names = cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]]
    return Error(
        f"the layers form a cycle: {' reads '.join([*names, cycle[0]])}",
        key="input_layers",
        place=graph[name].place,
    )
