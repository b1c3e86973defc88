"""What a memory budget has done to a schedule, in figures."""

from collections.abc import Iterable
from dataclasses import dataclass

from nntrainer_core.manager.route import Route
from nntrainer_core.manager.schedule import Step


@dataclass(frozen=True)
class Measures:
    """`recomputed` names the layers that run forward more than once, and `micro_batched` those
    that take `micro_batch_size` samples at a time. The bytes are the swap file's, in one step."""

    recomputed: tuple[str, ...]
    micro_batched: tuple[str, ...]
    micro_batch_size: int | None
    read_bytes: int
    written_bytes: int


def measures_of(route: Route) -> Measures:
    steps, graph = route.schedule.steps, route.network.graph
    forward = [step for step in steps if step.operation == "forward"]

    def layers(chosen: Iterable[Step]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(graph[step.node].section for step in chosen))

    def moved_bytes(operation: str) -> int:
        return sum(step.tensors[0].size_bytes for step in steps if step.operation == operation)

    return Measures(
        recomputed=layers(step for step in forward if step.again),
        micro_batched=layers(step for step in forward if step.batch),
        micro_batch_size=max((len(step.batch) for step in steps if step.batch), default=None),
        read_bytes=moved_bytes("read"),
        written_bytes=moved_bytes("write"),
    )
