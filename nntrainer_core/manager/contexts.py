"""Bind a step's tensors to the arena, as the context that its plugin will see."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrainer_core.context import (
    Array,
    ArrayDict,
    ArrayTuple,
    Clock,
    RunContext,
    Unavailable,
    UpdateContext,
    folded,
)
from nntrainer_core.manager.arena import Arena
from nntrainer_core.manager.schedule import Mode, Role, Step
from nntrainer_core.tensor import Shape, TensorKind

METHODS = {
    "forward": "forward",
    "gradient": "calc_gradient",
    "derivative": "calc_derivative",
    "backward": "backward",
    "update": "update",
}


@dataclass(frozen=True)
class Binding:
    """An arena, as one mode sees it for a batch of `samples`."""

    arena: Arena
    mode: Mode
    samples: int
    clock: Clock
    first_iterations: Mapping[str, int]

    def samples_of(self, step: Step) -> range:
        """Those that the step works on. A smaller batch may leave a micro-batch with none."""
        batch = step.batch or range(self.samples)
        return range(batch.start, min(batch.stop, self.samples))

    def arrays(self, step: Step) -> dict[Role, Array]:
        """The step's tensors as they are stored, read-only unless it writes them."""
        arrays = {}
        for role, tensor in {**step.reads, **step.writes}.items():
            arrays[role] = self.arena.stored(tensor, self.mode, self.samples)
            arrays[role].flags.writeable = role in step.writes
        return arrays

    def run_context(self, step: Step) -> RunContext:
        final = self.arena.plan.routes[self.mode].network.nodes[step.node]
        contract, arrays = final.contract, self.arrays(step)
        samples = self.samples_of(step)
        for role, tensor in step.writes.items() | step.reads.items() if final.rows else ():
            if tensor.per_sample and role[0] in ("tensor", "loss", "grad", "grad_rows"):
                arrays[role] = arrays[role].reshape(-1, *tensor.shape[2:])

        def get(kind: str, key: int | str) -> Any:
            if (kind, key) in arrays:
                return arrays[kind, key]
            why = "which that phase does not have"
            if kind in ("input", "output", "weight") and step.operation != "forward":
                why = "which ctx.declare left out of its reads"
            return Unavailable(f"used the {kind} {key!r}, {why}")

        def batch(kind: str, index: int, shape: Shape) -> Any:
            if (kind, index) in arrays:
                return arrays[kind, index].reshape(shape.physical(final.layout))
            return (
                None if kind == "input_grad" and step.operation != "forward" else get(kind, index)
            )

        def batches(kind: str, shapes: tuple[Shape, ...]) -> ArrayTuple:
            return ArrayTuple(batch(kind, i, shape) for i, shape in enumerate(shapes))

        def at_hand(shapes: Any) -> tuple[Shape, ...]:
            resized = (shape.replace(batch=len(samples)) for shape in shapes)
            return tuple(map(folded, resized) if final.rows else resized)

        input_shapes, output_shapes = at_hand(final.input_shapes), at_hand(contract.output_shapes)
        kinds = {name: request.tensor.kind for name, request in contract.weights.items()}
        weights = [name for name, kind in kinds.items() if kind is TensorKind.WEIGHT]
        sparse = contract.declarations.row_sparse
        part = slice(step.part.start, step.part.stop) if step.part else slice(None)
        held = {
            "input": batches("input", input_shapes),
            "output": batches("output", output_shapes),
            "input_grad": batches("input_grad", input_shapes),
            "output_grad": batches("output_grad", output_shapes),
            "label": batches("label", at_hand(port.shape for port in contract.labels)),
        }
        forms: dict[str, Any] = {f"{kind}s": each for kind, each in held.items()}
        forms |= {kind: each[0] if each else get(kind, 0) for kind, each in held.items()}
        return RunContext(
            name=step.node,
            training=final.training,
            threads=self.arena.plan.threads,
            layout=final.layout,
            input_shapes=input_shapes,
            output_shapes=output_shapes,
            **forms,
            loss=get("loss", 0),
            weights=ArrayDict({name: get("weight", name) for name in weights}),
            grads=ArrayDict({name: arrays.get(("grad", name)) for name in weights}),
            grad_rows=ArrayDict({name: arrays.get(("grad_rows", name)) for name in sparse}),
            grad_parts=dict.fromkeys(contract.declarations.gradient_parts, part),
            states=ArrayDict({name: get("state", name) for name in kinds if name not in weights}),
            tensors=ArrayDict({name: get("tensor", name) for name in contract.tensors}),
            scratch=arrays.get(("scratch", 0), self.arena.bytes[:0]),
            first_sample=samples.start * (final.rows or 1),
            _clock=self.clock,
        )

    def update_context(self, step: Step) -> UpdateContext:
        weight = step.reads["weight", 0].original
        flat = self.arena.plan.optimizers[weight].requests.elementwise
        arrays: dict[str, dict[Any, Array]] = defaultdict(dict)
        for (kind, key), tensor in step.writes.items():
            view = self.arena.stored if flat else self.arena.logical
            array = view(tensor, self.mode)
            arrays[kind][key] = np.ravel(array) if flat else array
        return UpdateContext(
            name=weight.name,
            threads=self.arena.plan.threads,
            weight=arrays["weight"][0],
            grad=(arrays["grad"] or arrays["grad_chunk"])[0],
            states=ArrayDict(arrays["state"]),
            tensors=ArrayDict(arrays["tensor"]),
            _clock=self.clock,
            _first_iteration=self.first_iterations[weight.name],
            _counts=self.arrays(step).get(("counts", 0)),
            _rate_factor=self.arena.plan.optimizers[weight].rate_factor,
        )
