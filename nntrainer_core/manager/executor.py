"""Run a schedule inside an arena."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nntrainer_core import kernels
from nntrainer_core.context import Array, Clock, Plugin, calling, first_not_finite
from nntrainer_core.errors import Error, PluginError
from nntrainer_core.manager.arena import Arena
from nntrainer_core.manager.contexts import METHODS, Binding
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.row_updates import RowUpdate, check_rows, densify
from nntrainer_core.manager.schedule import Mode, Step, numbered
from nntrainer_core.tensor import Tensor


@dataclass(frozen=True)
class StepView:
    """What a watcher sees: step number `index` of the schedule for `mode`, and the memory."""

    index: int
    step: Step
    mode: Mode
    samples: int
    _arena: Arena

    @property
    def plan(self) -> Plan:
        return self._arena.plan

    @property
    def arena(self) -> Array:
        """Every byte of the arena, writable."""
        return self._arena.bytes

    def array(self, tensor: Tensor) -> Array:
        """A writable view. Weights and gradients are logical; batches are in the writer's layout,
        whatever their shape says."""
        return self._arena.logical(tensor, self.mode, self.samples)


# Called in place of each step that runs. Its second argument runs the step.
Watcher: TypeAlias = Callable[[StepView, Callable[[], None]], None]


class Program:
    """One mode's schedule, bound to the arena for a number of samples.

    Every view and context is made here, so a run makes none. The caller writes `inputs` and
    `labels`, calls `run`, and reads `loss` and `outputs`.
    """

    def __init__(
        self,
        arena: Arena,
        mode: Mode,
        samples: int,
        clock: Clock,
        first_iterations: Mapping[str, int],
    ) -> None:
        self._binding = Binding(arena, mode, samples, clock, first_iterations)
        self._route = route = arena.plan.routes[mode]
        steps = route.schedule.steps
        self.samples = samples
        self.inputs = self._arrays(steps[0].writes, "input")
        self.labels = self._arrays(steps[0].writes, "label")
        self.outputs = self._arrays(steps[-1].reads if mode != "train" else {}, "output")
        self._loss = [math.nan]  # a cell, so that no bound step refers back to the program
        self._calls = [
            (index, self._bind(step))
            for index, step in enumerate(steps)
            if index not in route.lifetimes.skipped and self._binding.samples_of(step)
        ]
        changes = (i for i, step in enumerate(steps) if step.operation in ("commit", "update"))
        self._first_change = next(changes, len(steps))
        self.stopped_between_updates = False

    @property
    def loss(self) -> float:
        """The last run's mean over its samples, summed over the losses, with the L2 terms."""
        return self._loss[0]

    def run(self, watcher: Watcher | None = None) -> None:
        index, steps, binding = 0, self._route.schedule.steps, self._binding
        try:
            for index, call in self._calls:
                if watcher is None:
                    self._run_step(index, call)
                else:
                    view = StepView(index, steps[index], binding.mode, self.samples, binding.arena)
                    watcher(view, partial(self._run_step, index, call))
        except BaseException as error:
            self.stopped_between_updates = index >= self._first_change
            if self.stopped_between_updates and isinstance(error, Error):
                error.cause = (
                    f"{error.cause.rstrip('.')}. The model now holds half a step, and cannot be "
                    "saved until weights are loaded into it."
                )
            raise

    def rehearse(self, fault: str) -> None:
        """Refuse the batch if it would make a gradient NaN or infinite, and change nothing.

        An infinite input may be a harmless mask, or a tanh may hide it from the loss though not
        from the gradients. Updates come early, so only a step without them can tell in time.
        """
        steps, data = self._route.schedule.steps, [*self.inputs, *self.labels]
        saved = [array.copy() for array in data]  # the step reuses their bytes
        for index, call in self._calls:
            step = steps[index]
            if step.operation == "update":
                if first_not_finite(self._arrays(step.reads, "grad")[0]) is not None:
                    raise Error(
                        f"{fault}, which makes the gradient of '{step.reads['weight', 0].name}' "
                        "not finite, so the step was stopped and changed nothing"
                    )
            elif step.operation != "commit":
                try:
                    with np.errstate(all="ignore"):
                        self._run_step(index, call)
                except Error as error:
                    if step.operation == "check":
                        error.cause = f"{fault}, and {error.cause}"
                    raise
        for array, values in zip(data, saved, strict=True):
            array[...] = values

    def _run_step(self, index: int, call: Callable[[], Any]) -> None:
        try:
            returned = call()
            if returned is not None and not np.may_share_memory(
                returned, self._binding.arena.bytes
            ):
                raise PluginError("returned its result, but must write it, as in ctx.output = y")
        except Exception:
            step = self._route.schedule.steps[index]
            if step.operation not in METHODS:
                raise
            # Entered only now, to keep its cost out of the steps that succeed.
            with calling(self._plugin(step), METHODS[step.operation]):
                raise

    def _plugin(self, step: Step) -> Plugin:
        if step.operation == "update":
            return self._binding.arena.plan.optimizers[step.reads["weight", 0].original].optimizer
        return self._route.network.nodes[step.node].layer

    def _arrays(self, slots: Mapping[tuple[str, int | str], Tensor], kind: str) -> list[Array]:
        arena, mode = self._binding.arena, self._binding.mode
        return [arena.stored(tensor, mode, self.samples) for tensor in numbered(slots, kind)]

    def _bind(self, step: Step) -> Callable[[], None]:
        binding = self._binding
        if step.operation in METHODS:
            return self._bind_plugin(step)
        if step.operation in ("feed", "fetch"):
            return lambda: None
        if step.operation == "check":
            return self._bind_check(step)
        arrays = list(binding.arrays(step).values())
        threads = binding.arena.plan.threads
        match step.operation:
            case "copy" | "commit":
                return partial(kernels.copy, *arrays, threads=threads)
            case "sum":
                return partial(kernels.add, *arrays, threads=threads)
            case "densify":
                return partial(densify, *arrays, first=0, threads=threads)
            case "norm":
                return partial(_norm, arrays[:-1], arrays[-1])
            case "clip":
                return partial(_clip, arrays[0], step.constants[0], arrays[1], threads)
            case "squares":
                return partial(kernels.sum_squares, *arrays, threads=threads)
            case "zero":
                return partial(kernels.fill, arrays[0], 0.0, threads=threads)
            case "average":
                factor = 1 / self.samples
                return partial(kernels.scale, arrays[0], factor, arrays[1], threads=threads)
            case "decay":
                return partial(kernels.axpy, step.constants[0], *arrays, threads=threads)
        assert step.operation == "transpose"
        rows, columns = map(int, step.constants)
        source, result = arrays[0].reshape(-1, rows, columns), arrays[1].reshape(-1, columns, rows)
        return partial(kernels.transpose, source, result, threads=threads)

    def _bind_plugin(self, step: Step) -> Callable[[], None]:
        binding, method = self._binding, getattr(self._plugin(step), METHODS[step.operation])
        if ("grad_rows", 0) in step.reads:
            return RowUpdate(method, binding.update_context(step), binding.arrays(step))
        if step.operation == "update":
            return partial(method, binding.update_context(step))
        ctx, weights = (
            binding.run_context(step),
            self._route.network.nodes[step.node].contract.weights,
        )
        sparse = [
            (weights[n].tensor, rows) for n, rows in ctx.grad_rows.items() if rows is not None
        ]

        def checked() -> None:
            method(ctx)
            for weight, rows in sparse:
                check_rows(weight, rows)

        return checked if sparse else partial(method, ctx)

    def _bind_check(self, step: Step) -> Callable[[], None]:
        losses, states = self._arrays(step.reads, "loss"), self._arrays(step.reads, "state")
        penalties = list(zip(step.constants, self._arrays(step.reads, "penalty"), strict=True))
        state_tensors = numbered(step.reads, "state")
        cell, samples, graph = self._loss, self.samples, self._route.network.graph
        clock, training = self._binding.clock, self._binding.mode == "train"

        def advice() -> str:
            return (
                f"at iteration {clock.iteration}, so the step was stopped and changed nothing. "
                "Check the data for NaN or huge values, or lower the learning rate."
            )

        def check() -> None:
            cell[0] = sum(sum(values.ravel().tolist()) for values in losses) / samples
            cell[0] += sum(factor * squares.item() for factor, squares in penalties)
            if not training:
                return
            if not math.isfinite(cell[0]):
                raise Error(f"the loss is {cell[0]}, not a finite number, {advice()}")
            for tensor, values in zip(state_tensors, states, strict=True):
                if not np.isfinite(values).all():
                    place = graph[tensor.node].place
                    raise Error(f"a running statistic is not finite {advice()}", place=place)

        return check


def _norm(squares: list[Array], result: Array) -> None:
    result[0] = math.sqrt(sum(each.item() for each in squares))


def _clip(norm: Array, limit: float, grad: Array, threads: int) -> None:
    # The 1e-6 is NNTrainer's, and PyTorch's.
    if (factor := limit / (norm.item() + 1e-6)) < 1:
        kernels.scale(grad, factor, grad, threads=threads)
