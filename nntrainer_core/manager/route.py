"""One mode's schedule, with a place for each of its tensors."""

from dataclasses import dataclass
from functools import cached_property

from nntrainer_core.context import Array, calling
from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.lifetimes import Lifetimes, find_lifetimes, live_bytes
from nntrainer_core.manager.schedule import Schedule, Step
from nntrainer_core.planner import Planner, height_bytes, validate_layout
from nntrainer_core.tensor import Tensor


@dataclass(frozen=True, repr=False)
class Route:
    """Its buffers' offsets count from the end of the persistent tensors.

    `plain_steps` are the schedule's before any rewrite.
    """

    network: Network
    schedule: Schedule
    plain_steps: tuple[Step, ...]
    lifetimes: Lifetimes
    offsets: tuple[int, ...]

    @cached_property
    def height_bytes(self) -> int:
        return height_bytes(self.lifetimes.buffers, self.offsets)

    @cached_property
    def live_bytes(self) -> Array:
        return live_bytes(self.lifetimes.buffers, len(self.schedule.steps))

    @property
    def peak_bytes(self) -> int:
        return int(self.live_bytes.max())

    @property
    def fullest_step(self) -> int:
        return int(self.live_bytes.argmax())

    @cached_property
    def transients(self) -> list[Tensor]:
        written = (tensor.base for step in self.schedule.steps for tensor in step.writes.values())
        return list(dict.fromkeys(tensor for tensor in written if not tensor.kind.persistent))

    @cached_property
    def owners(self) -> dict[int, Tensor]:
        """For each buffer, the first tensor that lies in it."""
        owners: dict[int, Tensor] = {}
        for tensor, buffer in self.lifetimes.buffer_of.items():
            owners.setdefault(buffer, tensor)
        return owners


def lay_out(
    network: Network,
    schedule: Schedule,
    plain_steps: tuple[Step, ...],
    planner: Planner,
    room_bytes: int = 0,
) -> Route:
    """`room_bytes` is the height that a budget leaves, if there is one."""
    lifetimes = find_lifetimes(schedule, aliasing=planner.allows_aliasing)
    buffers = lifetimes.buffers
    with calling(planner, "place"):
        found = planner.place_within(buffers, room_bytes) if room_bytes else planner.place(buffers)
        validate_layout(buffers, offsets := list(found))
    return Route(network, schedule, plain_steps, lifetimes, tuple(map(int, offsets)))
