"""All that a model holds: its description, and the plan, arena and counters made from it."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Array, Clock, calling, place_of
from nntrainer_core.errors import Error, located
from nntrainer_core.graph import Description, Settings
from nntrainer_core.manager import Arena, Mode, Plan, Program, Watcher, deferred_interrupts
from nntrainer_core.manager.accumulation import BATCHES, UPDATES
from nntrainer_core.manager.pieces import copy_in_pieces
from nntrainer_core.manager.skipping import SKIPPED
from nntrainer_core.model.compiling import choose_scheduler, compile_plan
from nntrainer_core.model.locking import ModelLock
from nntrainer_core.model.provenance import Provenance
from nntrainer_core.model.storage import Progress, RunState

T = TypeVar("T")

# A full and a last batch in each of three modes, and a few more.
_MAX_PROGRAMS = 8
# Keys of [Model] that only the training loop reads.
_UNPLANNED_KEYS = {"epochs", "continue_train", "save_path", "save_best_path", "save_steps"}


class _Entry:
    """A class, because a generator would cost every step a few microseconds."""

    def __init__(self, app: AppContext, lock: ModelLock) -> None:
        self._app, self._lock = app, lock

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._lock.release()
        if error is not None:
            self._app.name_source(error)


class Runtime:
    """Plans on first need, allocates on first use, and carries the weights across a new plan."""

    def __init__(self, description: Description, app: AppContext) -> None:
        self.description = replace(description, first_weights={})
        self.first_weights = description.first_weights
        self.provenance = Provenance(self.first_weights)
        self.app = app
        self.clock = Clock(description.settings.seed)
        self.epoch = 0
        self.run_state = RunState()
        self.has_read_data = False  # whether the position in `run_state` was reached here
        self.stopped_in: object = None  # which data that position is in, where that is known
        self.learnt: set[str] = set()  # the keys of [Model] that came from data, not from the user
        self.fitting_settings: Settings | None = None  # the last found to fit the model's ports
        self.lone_scalings: dict[Mode, object] = {}  # the last for a batch that came by itself
        self.halt_queue: Callable[[], None] | None = None  # while a thread writes into the arena
        self.holds_half_a_step = False
        self.caches_features = False  # while a run does
        self.restores = 0  # each leaves the programs that were bound before it out of date
        self.watcher: Watcher | None = None
        self._scheduler = choose_scheduler(description, app)
        self._first_iterations: dict[str, int] = {}
        self.lock = ModelLock()
        self._entry = _Entry(app, self.lock)
        self._plan: Plan | None = None
        self._arena: Arena | None = None
        self._programs: dict[tuple[Mode, int], Program] = {}

    def entered(self) -> AbstractContextManager[None]:
        """Take the model's lock. An error from a plugin leaves with its distribution's name."""
        return self._entry

    @property
    def is_planned(self) -> bool:
        return self._plan is not None

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = compile_plan(self.description, self.app)
        return self._plan

    @property
    def arena(self) -> Arena:
        """For weights and inference.

        A model that trains moves into a new arena only for training, so that looking at it between
        two calls of `set_trainable` does not cost it the optimizer's state.
        """
        return self._arena if self._arena and self._arena.plan.training else self.training_arena

    @property
    def training_arena(self) -> Arena:
        if self._arena is None or self._arena.plan is not self.plan:
            self._move_into(self.plan, self._arena, release=True)
        assert self._arena is not None
        return self._arena

    @property
    def progress(self) -> Progress:
        firsts = dict(self._first_iterations)
        return Progress(self.epoch, self.clock.iteration, firsts, self.run_state)

    def change(self, description: Description, *, move: bool = False) -> None:
        """Take a changed description. If it cannot be planned or held, the old one stays."""
        plan = None if self._plan is None else compile_plan(description, self.app)
        if move and plan and self._arena:
            self._move_into(plan, self._arena, release=True)
        self.description, self._plan = description, plan

    def redescribe(self, description: Description) -> None:
        """Like `change`, for a description from outside, in which anything may differ."""
        scheduler, old = choose_scheduler(description, self.app), self.description
        planned = old.settings.declared_properties().keys() - _UNPLANNED_KEYS
        if replace(description, settings=old.settings, scheduler=old.scheduler) != old or any(
            getattr(description.settings, key) != getattr(old.settings, key) for key in planned
        ):
            self._plan = self._plan if self._arena else None
            self.change(description, move=True)
        self.description, self._scheduler = description, scheduler
        self.clock.seed = description.settings.seed

    def take_plan(self, plan: Plan) -> None:
        """Another plan of the same description."""
        if self._arena:
            self._move_into(plan, self._arena, release=True)
        self._plan = plan

    def resize(self, batch_size: int) -> None:
        with located(place_of(self.description.settings)):
            settings = self.description.settings.with_properties(batch_size=batch_size)
        if settings.batch_size != self.description.settings.batch_size:
            self.change(replace(self.description, settings=settings), move=True)

    def program(self, mode: Mode, samples: int) -> Program:
        known = self._programs.get((mode, samples))
        if known and self._arena and self._arena.plan is self._plan:  # asked before every step
            return known
        arena = self.training_arena if mode in ("train", "update") else self.arena
        if (mode, samples) not in self._programs:
            self.require(mode)
            if len(self._programs) == _MAX_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            program = Program(arena, mode, samples, self.clock, self._first_iterations)
            self._programs[mode, samples] = program
        return self._programs[mode, samples]

    def require(self, mode: Mode) -> None:
        """Refuse a mode that the model was not planned for."""
        if mode not in self.plan.routes:
            key = "optimizer" if "evaluate" in self.plan.routes else "loss"
            example = "adam" if key == "optimizer" else "cross or mse"
            raise Error(
                f"the model has no {key}, and it needs one (such as {example}) to {mode}",
                place=place_of(self.description.settings),
            )

    @property
    def updates(self) -> int:
        """How many times the optimizer has had its turn."""
        group = self._group()
        return self.clock.iteration if group is None else int(group[UPDATES])

    @property
    def skipped_updates(self) -> dict[str, int]:
        if self.description.settings.dynamic_threshold is None:
            return {}
        arena = self.arena
        counts = ((weight.node, update.counts) for weight, update in arena.plan.optimizers.items())
        return {node: int(arena.stored(each)[SKIPPED]) for node, each in counts if each}

    def train(self, program: Program) -> float:
        """Run a training step on the batch that the program's buffers hold."""
        self._set_rate()
        self.provenance.note_trained(self.plan)
        with deferred_interrupts():
            self._run(program)
            self.clock.iteration += 1
            group = self._group()
            if group is not None and group[BATCHES] >= self.description.settings.accumulate_steps:
                self._run(self.program("update", 1))
        if self.clock.profiler:
            self.clock.profiler.report()
        return program.loss

    def finish_group(self) -> None:
        """Make the update that accumulated batches are waiting for, if there are any."""
        if (group := self._group()) is not None and group[BATCHES]:
            self._set_rate()
            with deferred_interrupts():
                self._run(self.program("update", 1))

    def waiting_for(self, batches: Iterator[T], mode: Mode) -> Iterator[T]:
        """The batches, with the time that each takes to come shown in any profile."""
        return batches if self.clock.profiler is None else self._timed(batches, mode)

    def restore(self, progress: Progress) -> None:
        """Take counters from a file. Optimizer state that came with none starts afresh."""
        arena, restored = self.training_arena, progress.first_iterations
        self.epoch, self.clock.iteration = progress.epoch, progress.iteration
        self.run_state, self.has_read_data = progress.run, False
        self.provenance.note_changed(progress.changed)
        for entry, states in arena.plan.training_states.items():
            self._first_iterations[entry] = restored.get(entry, progress.iteration)
            for state in () if entry in restored else states.values():
                arena.initialize(state, self.clock.seed)
        # Where the file has no count of updates, each of its batches made one.
        starts = {
            u.counts: self._first_iterations[w.name] for w, u in arena.plan.optimizers.items()
        }
        for counts, first in (starts | {arena.plan.group: 0}).items():
            if counts and counts.name.rpartition(":")[0] not in restored:
                arena.stored(counts)[UPDATES] = progress.iteration - first
        self._programs.clear()
        self.restores += 1

    def clone(self) -> "Runtime":
        settings = self.description.settings.with_properties(save_path=None, save_best_path=None)
        twin = Runtime(replace(self.description, settings=settings), self.app)
        twin.epoch, twin.clock.iteration = self.epoch, self.clock.iteration
        twin.run_state, twin.has_read_data = copy.deepcopy(self.run_state), self.has_read_data
        twin.stopped_in = self.stopped_in
        twin.holds_half_a_step, twin.learnt = self.holds_half_a_step, set(self.learnt)
        twin.first_weights, twin.provenance = self.first_weights, copy.deepcopy(self.provenance)
        twin._first_iterations = dict(self._first_iterations)
        if self._arena is not None:
            # The layers that this arena was planned for may since have been frozen.
            old = self._arena.plan.description
            earlier = settings.with_properties(freeze=old.settings.freeze)
            held = replace(twin.description, layers=old.layers, settings=earlier)
            plan = twin.plan if self._arena.plan is self.plan else compile_plan(held, self.app)
            twin._move_into(plan, self._arena, release=False)
        return twin

    def _timed(self, batches: Iterator[T], mode: Mode) -> Iterator[T]:
        while True:
            with self.clock.timed("", "data", mode):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _group(self) -> Array | None:
        arena = self._arena
        return arena.stored(arena.plan.group) if arena and arena.plan.group else None

    def _set_rate(self) -> None:
        self.clock.updates = updates = self.updates
        if self._scheduler is None:
            return
        with calling(self._scheduler, "rate"):
            self.clock.rate = rate = float(self._scheduler.rate(updates))
            if not 0 <= rate < math.inf:
                raise Error(f"the rate at iteration {updates} is {rate}")

    def _run(self, program: Program) -> None:
        try:
            program.run(self.watcher)
        except BaseException:
            self.holds_half_a_step |= program.stopped_between_updates
            raise

    def _put_first_weights(self, arena: Arena) -> None:
        for name, read in self.first_weights.items():
            weight, values = arena.plan.weights_by_name.get(name), read()
            if weight is None or values.shape != weight.shape:
                needs = f"needs {weight.shape}" if weight else "has no such weight"
                raise Error(
                    f"cannot load '{name}': the pretrained network holds {values.shape}, but the "
                    f"model {needs}. To train that layer afresh, skip it."
                )
            copy_in_pieces(values.astype(np.float32, copy=False), arena.target(weight))
        self.first_weights = {}

    def _move_into(self, plan: Plan, old: Arena | None, *, release: bool) -> None:
        if self.halt_queue:
            self.halt_queue()
        with deferred_interrupts(), located(place_of(self.description.settings)):
            arena = Arena(plan)
            arena.take_over(old, self.clock.seed, release=release, coming=self.first_weights)
            self._put_first_weights(arena)
            self._arena = arena
            self._programs.clear()
            self._first_iterations = {
                entry: self._first_iterations.get(entry, self.clock.iteration)
                for entry in plan.training_states
            }
