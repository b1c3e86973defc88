"""The plan: where every tensor of every mode will lie, known before any memory exists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from nntrainer_core.context import Layer
from nntrainer_core.graph import Description
from nntrainer_core.manager.measures import Measures, measures_of
from nntrainer_core.manager.ports import Ports
from nntrainer_core.manager.route import Route
from nntrainer_core.manager.schedule import Mode
from nntrainer_core.manager.update_steps import Update
from nntrainer_core.tensor import Shape, Tensor, TensorKind


@dataclass(frozen=True)
class LayerPlan:
    """A described layer, with the nodes that passes made from it.

    `bytes_by_kind` leaves out views and results computed in place, which take no new bytes.
    """

    name: str
    layer: Layer
    output_shapes: tuple[Shape, ...]
    parameters: int
    trained_parameters: int
    bytes_by_kind: Mapping[TensorKind, int]


@dataclass(frozen=True, repr=False)
class Plan:
    """The arena starts with the tensors that persist, and the modes take turns in the rest."""

    description: Description
    threads: int
    ports: Ports
    weights: tuple[Tensor, ...]  # with running statistics, in the order of NNTrainer's files
    optimizers: Mapping[Tensor, Update]  # for each weight that is trained
    routes: Mapping[Mode, Route]
    group: Tensor | None = None  # the counts of accumulation
    # What a memory budget has changed.
    swapped: tuple[Tensor, ...] = ()  # the persistent tensors that live in the swap file
    unlimited: "Plan | None" = None  # the plan without the budget, if that one does not fit
    expected_slowdown: float = 1.0  # the time of a step, over that of the unlimited plan's

    @property
    def batch_size(self) -> int:
        return self.description.settings.batch_size

    @property
    def training(self) -> bool:
        return "train" in self.routes

    @cached_property
    def weights_by_name(self) -> dict[str, Tensor]:
        """The names are in lower case."""
        return {weight.name.lower(): weight for weight in self.weights}

    @cached_property
    def trainable(self) -> tuple[str, ...]:
        """The weights and running statistics that are not frozen, with or without an optimizer."""
        network = self.routes["predict"].network
        finals = (network.unfused or network).nodes.values()
        live = {f.contract.weights[key].tensor.name for f in finals for key in f.trainable}
        return tuple(weight.name for weight in self.weights if weight.name in live)

    @cached_property
    def rate_factors(self) -> dict[str, float]:
        return {weight.name: update.rate_factor for weight, update in self.optimizers.items()}

    @cached_property
    def training_states(self) -> dict[str, Mapping[str, Tensor]]:
        """The optimizer's states for each weight, and the core's own sums and counts.

        A file restores an entry whole or not at all, so each of the core's has one to itself.
        """
        states: dict[str, Mapping[str, Tensor]] = {
            weight.name: update.requests.states for weight, update in self.optimizers.items()
        }
        own = [each for update in self.optimizers.values() for each in (update.sum, update.counts)]
        for tensor in filter(None, [*own, self.group]):
            entry, _, key = tensor.name.rpartition(":")
            states[entry] = {key: tensor}
        return states

    @cached_property
    def persistent_offsets(self) -> dict[Tensor, int]:
        tensors = [*self.weights]
        tensors += (state for states in self.training_states.values() for state in states.values())
        return _end_to_end([tensor for tensor in tensors if tensor not in self.swapped_offsets])

    @cached_property
    def swapped_offsets(self) -> dict[Tensor, int]:
        return _end_to_end(self.swapped)

    @cached_property
    def swap_file_bytes(self) -> int:
        steps = (step for route in self.routes.values() for step in route.schedule.steps)
        ends = (
            int(s.constants[0]) + s.tensors[0].size_bytes for s in steps if s.operation == "await"
        )
        return max([sum(tensor.size_bytes for tensor in self.swapped), *ends])

    @cached_property
    def measures(self) -> Measures:
        """What the budget has made of a training step, or else of a prediction."""
        return measures_of(self.routes.get("train") or self.routes["predict"])

    @cached_property
    def persistent_bytes(self) -> int:
        """Weights, running statistics and optimizer state, less what is swapped."""
        return sum(tensor.size_bytes for tensor in self.persistent_offsets)

    @cached_property
    def queued_batches(self) -> int:
        """How many batches can be read ahead. The data sets take turns in that room."""
        sets = self.description.data_sets
        used = (sets[name] for name in sets if self.training or name != "train_set")
        return max([self.description.queued_batches, *(each.buffer_size for each in used)])

    @cached_property
    def queued_tensors(self) -> tuple[Tensor, ...]:
        """One batch of the queue: the inputs, then the labels."""
        return tuple(
            Tensor(p.name, p.name, TensorKind.DATA, (self.batch_size, *p.shape.sample), p.dtype)
            for p in (*self.ports.inputs, *self.ports.labels)
        )

    @cached_property
    def queue_bytes(self) -> int:
        """The batch queue, which lies at the arena's end."""
        return self.queued_batches * sum(tensor.size_bytes for tensor in self.queued_tensors)

    @cached_property
    def arena_bytes(self) -> int:
        """All the memory that the model will take, kernel scratch included."""
        height_bytes = max(route.height_bytes for route in self.routes.values())
        return self.persistent_bytes + height_bytes + self.queue_bytes

    @cached_property
    def outside_bytes(self) -> dict[str, int]:
        """What layers say that they take beside the arena, by their names."""
        sizes = Counter[str]()
        for network in (route.network for route in self.routes.values()):
            declared = Counter[str]()
            for final in (network.unfused or network).nodes.values():
                declared[final.node.section] += final.contract.declarations.outside_bytes
            sizes |= declared
        return dict(sizes)

    @cached_property
    def lower_bound_bytes(self) -> int:
        """The most bytes that are live at one step."""
        peak_bytes = max(route.peak_bytes for route in self.routes.values())
        return self.persistent_bytes + peak_bytes + self.queue_bytes

    @cached_property
    def unshared_bytes(self) -> int:
        """The arena that the model would need if every tensor had bytes of its own."""
        if self.unlimited:
            return self.unlimited.unshared_bytes
        sums = (sum(t.size_bytes for t in route.transients) for route in self.routes.values())
        return self.persistent_bytes + max(sums) + self.queue_bytes

    @cached_property
    def bytes_by_kind(self) -> dict[TensorKind, int]:
        """The total of each kind of tensor, before those that never meet are overlaid."""
        totals = {k: sum(layer.bytes_by_kind[k] for layer in self.layers) for k in TensorKind}
        totals[TensorKind.DATA] += self.queue_bytes
        return totals

    @cached_property
    def peak_bytes_by_kind(self) -> dict[TensorKind, int]:
        """What is live at the fullest step. These add up to `lower_bound_bytes`."""
        route = max(self.routes.values(), key=lambda each: each.peak_bytes)
        buffers, at = route.lifetimes.buffers, route.fullest_step
        live = [t for i, t in route.owners.items() if buffers[i].start <= at < buffers[i].end]
        totals = dict.fromkeys(TensorKind, 0) | {TensorKind.DATA: self.queue_bytes}
        for tensor in (*self.persistent_offsets, *live):
            totals[tensor.kind] += tensor.size_bytes
        return totals

    @cached_property
    def layers(self) -> tuple[LayerPlan, ...]:
        """A row for each described layer: for training if the model can train."""
        if self.unlimited:
            return self.unlimited.layers
        route = self.routes.get("train") or self.routes["predict"]
        graph = route.network.graph
        layers = {str(layer.name): layer for layer in self.description.layers}
        shapes: dict[str, tuple[Shape, ...]] = dict.fromkeys(layers, ())
        for final in route.network.nodes.values():
            section = final.node.section
            layers.setdefault(section, final.node.layer)  # a pass may add a section of its own
            shapes[section] = final.contract.output_shapes or shapes.get(section, ())
        sizes = {section: dict.fromkeys(TensorKind, 0) for section in layers}
        for tensor in (*self.persistent_offsets, *route.owners.values()):
            sizes[graph[tensor.node].section][tensor.kind] += tensor.size_bytes
        parameters, trained = Counter[str](), Counter[str]()
        for weight in self.weights:
            parameters[graph[weight.node].section] += weight.size
            trained[graph[weight.node].section] += weight.size * (weight in self.optimizers)
        return tuple(
            LayerPlan(name, layer, shapes[name], parameters[name], trained[name], sizes[name])
            for name, layer in layers.items()
        )

    def offset_bytes(self, tensor: Tensor, mode: Mode) -> int:
        """Where a tensor starts in the arena."""
        if tensor.whole:
            return self.offset_bytes(tensor.whole, mode) + tensor.offset * tensor.dtype.itemsize
        if tensor.kind.persistent:
            return self.persistent_offsets[tensor]
        route = self.routes[mode]
        return self.persistent_bytes + route.offsets[route.lifetimes.buffer_of[tensor]]

    def __repr__(self) -> str:
        return (
            f"Plan(arena_bytes={self.arena_bytes}, lower_bound_bytes={self.lower_bound_bytes}, "
            f"unshared_bytes={self.unshared_bytes}, batch_size={self.batch_size}, "
            f"threads={self.threads}, training={self.training})"
        )


def _end_to_end(tensors: Sequence[Tensor]) -> dict[Tensor, int]:
    ends = accumulate((tensor.size_bytes for tensor in tensors), initial=0)
    return dict(zip(tensors, ends, strict=False))
