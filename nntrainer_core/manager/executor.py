"""Run a schedule inside an arena."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from nntrainer_core.context import Array, Clock, Layer, Optimizer, first_not_finite
from nntrainer_core.errors import Error
from nntrainer_core.manager.arena import Arena
from nntrainer_core.manager.collector import paused_collector
from nntrainer_core.manager.contexts import METHODS, Binding
from nntrainer_core.manager.operations import REPLAYABLE, bind_check, bind_operation
from nntrainer_core.manager.plan import Plan
from nntrainer_core.manager.replay import Replayer, Task
from nntrainer_core.manager.row_updates import RowUpdate, check_rows
from nntrainer_core.manager.schedule import GATE, GRAD_GATE, Mode, Step, numbered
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

    @paused_collector()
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
        self._gates: dict[Tensor, Array] = {}
        self._tasks = [
            task
            for index, step in enumerate(steps)
            if index not in route.lifetimes.skipped and self._binding.samples_of(step)
            for task in self._tasks_of(index, step)
        ]
        self._replayer = Replayer(self._tasks)
        changes = (i for i, step in enumerate(steps) if step.changes_model)
        self._first_change = next(changes, len(steps))
        self.stopped_between_updates = False

    @property
    def loss(self) -> float:
        """The last run's mean over its samples, summed over the losses, with the L2 terms."""
        return self._loss[0]

    def run(self, watcher: Watcher | None = None) -> None:
        """A watcher or a profiler gets each step by itself. Otherwise runs of them are replayed."""
        try:
            if watcher is None and self._binding.clock.profiler is None:
                self._replayer.run()
            else:
                self._run_each(watcher)
        except BaseException as error:
            self._binding.arena.settle()
            self.stopped_between_updates = self._replayer.reached >= self._first_change
            if self.stopped_between_updates and isinstance(error, Error):
                error.cause = (
                    f"{error.cause.rstrip('.')}. The model now holds half a step, and cannot be "
                    "saved until weights are loaded into it."
                )
            raise
        # A training step is over only once its caller has counted it.
        if (profiler := self._binding.clock.profiler) and self.outputs:
            profiler.report()

    def rehearse(self, fault: str) -> None:
        """Refuse the batch if it would make a gradient NaN or infinite, and change nothing.

        An infinite input may be a harmless mask, or a tanh may hide it from the loss though not
        from the gradients. Updates come early, so only a step without them can tell in time.
        """
        data = [*self.inputs, *self.labels]
        saved = [array.copy() for array in data]  # the step reuses their bytes
        try:
            self._run_without_changes(fault)
        finally:
            self._binding.arena.settle()
        for array, values in zip(data, saved, strict=True):
            array[...] = values

    def _run_without_changes(self, fault: str) -> None:
        for task in (task for task in self._tasks if task.when):  # as if every gate were open
            step = task.step
            if step.operation in ("update", "accumulate"):
                if first_not_finite(self._arrays(step.reads, "grad")[0]) is not None:
                    weight = step.reads["grad", 0].name.rpartition(":grad")[0]
                    raise Error(
                        f"{fault}, which makes the gradient of '{weight}' "
                        "not finite, so the step was stopped and changed nothing"
                    )
            elif not step.changes_model:
                try:
                    with np.errstate(all="ignore"):
                        task.run()
                except Error as error:
                    if step.operation == "check":
                        error.cause = f"{fault}, and {error.cause}"
                    raise

    def _run_each(self, watcher: Watcher | None) -> None:
        binding, profiler = self._binding, self._binding.clock.profiler
        for task in self._tasks:
            if task.due:
                self._replayer.reached = task.index
                view = StepView(task.index, task.step, binding.mode, self.samples, binding.arena)
                run = partial(profiler.step, view, task.run) if profiler else task.run
                if watcher is None:
                    run()
                else:
                    watcher(view, run)

    def _tasks_of(self, index: int, step: Step) -> Iterator[Task]:
        """One task, or one for each state of a gate on the step's gradients."""
        arena, forms = self._binding.arena, {True: step}
        if GRAD_GATE in step.reads:
            rest = {r: t for r, t in step.writes.items() if r[0] not in ("grad", "grad_rows")}
            forms[False] = replace(step, writes=rest)
        gate = None
        if tensor := step.reads.get(GATE) or step.reads.get(GRAD_GATE):
            gate = self._gates.setdefault(tensor, arena.stored(tensor, self._binding.mode))
        plugin = self._plugin(step) if step.operation in METHODS else None
        replayable = plugin.replayable if plugin else step.operation in REPLAYABLE
        for when, form in forms.items():
            yield Task(index, form, self._bind(form), plugin, arena.bytes, replayable, gate, when)

    def _plugin(self, step: Step) -> Layer | Optimizer:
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
        if step.operation == "check":
            return bind_check(step, binding, self._loss)
        return bind_operation(step, binding)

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
