"""The checks of optimizers and schedulers."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance import memory, replay
from nntrainer_sdk.conformance.checks import Broken, Checks, Values, compare, require_finite
from nntrainer_sdk.conformance.common import COMMON, Rig, fingerprint, require_unchanged

_STEPS = 12
_SIZE = 3 * 2 * 4 * 5
_X = np.zeros((1, 1))


class Bowl(nn.Layer):
    """Its output is a quadratic in its weights, whose flat values are cut into `pieces`.

    With no pieces it has one weight of each rank, and stores the largest in another order.
    """

    pieces: tuple[int, ...] = ()

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output((1,))
        for i, size in enumerate(self.pieces):
            ctx.request_weight(f"piece{i}", (size,))
        if not self.pieces:
            ctx.request_weight("vector", (7,))
            ctx.request_weight("matrix", (5, 13))
            ctx.request_weight("filters", (3, 2, 4, 2), order=(2, 3, 1, 0))

    def forward(self, ctx: nn.RunContext) -> None:
        flat = np.concatenate([weight.ravel() for weight in ctx.weights.values()])
        ctx.output = (_curvature() * flat**2).sum() / 2

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        start = 0
        for name, weight in ctx.weights.items():
            curvature = _curvature()[start : start + weight.size].reshape(weight.shape)
            ctx.grads[name] = curvature * weight * ctx.output_grad.sum()
            start += weight.size


class Total(nn.Loss):
    """The input itself."""

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.loss = ctx.input.ravel()

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        ctx.input_grad[...] = 1


def _curvature() -> nn.Array:
    """One in ten is zero: a weight whose gradient is always 0 must stay finite."""
    return (np.arange(_SIZE) % 10 / 5).astype(np.float32)


class OptimizerRig(Rig):
    @cached_property
    def app(self) -> nn.AppContext:
        app = self.case.app.clone()
        app.register(Bowl, "sdk_bowl")
        app.register(Total, "sdk_total")
        return app

    def model(self, pieces: Sequence[int] = ()) -> nn.Model:
        return self.filled(pieces, self.case.make(), None)

    def scheduled(self, scheduler: nn.Scheduler) -> nn.Model:
        rates = ("learning_rate", "decay_rate", "decay_steps")
        kept = {key: value for key, value in self.case.properties.items() if key not in rates}
        return self.filled((), cast(nn.Optimizer, self.case.cls(**kept)), scheduler)

    def weights(self, model: nn.Model) -> Values:
        return {f"the weight '{name.partition('/')[2]}'": w for name, w in model.weights.items()}

    def filled(
        self,
        pieces: Sequence[int],
        optimizer: nn.Optimizer,
        scheduler: nn.Scheduler | None,
        *,
        swap: bool = False,
    ) -> nn.Model:
        model = nn.Model(
            [Bowl(name="it", input_shape=1, pieces=pieces), Total()],
            optimizer=optimizer,
            scheduler=scheduler,
            batch_size=1,
            planner="sdk_swap" if swap else "sdk_apart",
            swap_dir=self.case.directory if swap else None,
            app_context=self.app,
        )
        flat, start = np.random.default_rng(0).standard_normal(_SIZE), 0
        for name, weight in model.weights.items():
            model.weights[name] = flat[start : start + weight.size].reshape(weight.shape)
            start += weight.size
        return model

    def train(
        self, model: nn.Model, steps: int = _STEPS, watcher: memory.Watcher | None = None
    ) -> Values:
        def on_updates(view: nn.StepView, run: memory.Run) -> None:
            if watcher and view.step.operation == "update":
                watcher(view, run)
            else:
                run()

        with model.watch(memory.with_late_transfers(on_updates)), np.errstate(all="ignore"):
            for _ in range(steps):
                model.train_step(_X, _X)
                weights = self.weights(model)
                if not watcher:
                    require_finite(weights, f"after step {model.iteration}")
                elif not all(np.isfinite(weight).all() for weight in weights.values()):
                    break
        return weights


OPTIMIZER_CHECKS = Checks[OptimizerRig](*COMMON)


@OPTIMIZER_CHECKS.add(
    "adding the step where it should be subtracted, dividing 0 by 0, or updating a reshape() of "
    "the weight, which is a copy where the weight is strided"
)
def descends(rig: OptimizerRig) -> None:
    """At its own learning rate, it takes every weight, of any rank, down a quadratic."""
    model, start = rig.model(), 0
    before, after = rig.weights(model), rig.train(model, 50)
    for name, first in before.items():
        curvature = _curvature()[start : (start := start + first.size)].astype(np.float64)
        old, new = (curvature @ w.ravel() ** 2 / 2 for w in (first, after[name]))
        if not new < old:
            raise Broken(
                f"50 steps took the loss of {name} {first.shape} from {old:.7g} to {new:.7g}"
            )


@OPTIMIZER_CHECKS.add("reading self.learning_rate; the scheduler's rate is ctx.rate")
def follows_the_rate(rig: OptimizerRig) -> None:
    """The step follows the scheduler's rate: at a rate of 0, no weight moves."""

    class Halt(nn.Scheduler):
        def rate(self, iteration: int) -> float:
            return 0.0

    model = rig.scheduled(Halt())
    before = rig.weights(model)
    compare(rig.train(model, 3), before, "at a rate of 0")


@OPTIMIZER_CHECKS.add("a counter or an average outside ctx.states; the step number is ctx.step")
def resumes(rig: OptimizerRig) -> None:
    """Saving, loading and going on gives the very weights of an unbroken run."""
    model = rig.model()
    rig.train(model, 5)
    model.save(path := rig.case.directory / "model.safetensors")
    resumed = rig.train(nn.Model.load(path, app_context=rig.app), _STEPS - 5)
    compare(resumed, rig.train(rig.model()), f"after 5 steps, a reload and {_STEPS - 5} more")


@OPTIMIZER_CHECKS.add("an average kept on the optimizer; ask for it with ctx.request_state")
def nothing_on_self(rig: OptimizerRig) -> None:
    """All that it remembers lives in requested states."""

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        optimizer = view.plan.optimizers[view.step.reads["weight", 0]].optimizer
        before = fingerprint(optimizer)
        run()
        require_unchanged(optimizer, before, "update")

    rig.train(rig.model(), 3, watcher)


@OPTIMIZER_CHECKS.add("a requested tensor used as if it kept its values; that needs request_state")
def reads_as_declared(rig: OptimizerRig) -> None:
    """An update reads only its weight, its gradient, its states and scratch that it has written."""
    for poison in memory.POISONS:
        found = rig.train(rig.model(), 3, memory.poisoned(poison))
        compare(found, rig.train(rig.model(), 3), "with all other bytes poisoned")


@OPTIMIZER_CHECKS.add("an index past the end of an array")
def writes_as_declared(rig: OptimizerRig) -> None:
    """An update changes no byte outside its own arrays."""
    rig.train(rig.model(), 3, memory.writes_guarded)


@OPTIMIZER_CHECKS.add(
    "elementwise=True on an update that takes a norm, a mean or the size of the weight",
    when=lambda rig: any(f.requests.elementwise for f in rig.model().plan().optimizers.values()),
)
def chunks(rig: OptimizerRig) -> None:
    """Declared elementwise, it updates a weight in chunks as it does whole."""

    def joined(pieces: Sequence[int]) -> Values:
        return {"the weight": np.concatenate(list(rig.train(rig.model(pieces)).values()))}

    found, expected = joined([1, 64, 17, _SIZE - 82]), joined([_SIZE])
    compare(found, expected, "in four chunks", tolerance=1e-7)


@OPTIMIZER_CHECKS.add(
    "elementwise=True on an update that depends on a value's position or on other values, or that "
    "keeps an array from one call to the next"
)
def swapped(rig: OptimizerRig) -> None:
    """It gives the same with its weights and states in a swap file, in chunks if elementwise."""
    model = rig.filled((), rig.case.make(), None, swap=True)
    found = rig.train(model, 3, memory.poisoned(memory.POISONS[0]))
    compare(found, rig.train(rig.model(), 3), "when swapped", tolerance=1e-7)


@OPTIMIZER_CHECKS.add(
    "ignores_zeros on an update with momentum, a decay, or an average that fades",
    when=lambda rig: any(f.requests.ignores_zeros for f in rig.model().plan().optimizers.values()),
)
def ignores_zeros(rig: OptimizerRig) -> None:
    """Where it is declared, a gradient of 0 changes neither that value nor its states."""

    def watcher(view: nn.StepView, run: memory.Run) -> None:
        step, grad = view.step, view.array(view.step.reads["grad", 0])
        if not view.plan.optimizers[step.reads["weight", 0]].requests.ignores_zeros:
            return run()
        # Other values on each step, so that each has a history by the time that it gets a zero.
        idle = (np.arange(grad.size).reshape(grad.shape) + model.iteration) % 3 == 0
        grad[idle] = 0
        kept = [
            t for (kind, _), t in step.reads.items() if kind != "grad" and t.shape == grad.shape
        ]

        def idle_values() -> Values:
            return {f"'{t.name.partition('/')[2]}'": view.array(t)[idle] for t in kept}

        before = idle_values()
        run()
        return compare(idle_values(), before, f"where the gradient of step {model.iteration} is 0")

    rig.train(model := rig.model(), watcher=watcher)


@OPTIMIZER_CHECKS.add(
    replay.USUAL_CAUSE, when=lambda rig: getattr(rig.case.cls, "replayable", False)
)
def replays(rig: OptimizerRig) -> None:
    """Declared replayable, it gives the same bits when its first kernel calls stand in for it."""

    class Falling(nn.Scheduler):
        def rate(self, iteration: int) -> float:
            return 0.01 / (1 + iteration)

    def drive(model: nn.Model) -> Values:
        for _ in range(_STEPS):
            model.train_step(_X, _X)
        return rig.weights(model)

    replay.require_same_when_replayed(lambda: rig.scheduled(Falling()), drive)


SCHEDULER_CHECKS = Checks[Rig](*COMMON)

_ITERATIONS = (*range(200), *(10**power + offset for power in range(3, 9) for offset in (-1, 0)))


@SCHEDULER_CHECKS.add("a division by the iteration, which starts at 0, or a decay that goes past 0")
def valid_rates(rig: Rig) -> None:
    """The rate is a finite number, never negative, at any iteration, and not always 0."""
    scheduler, rates = rig.case.make(), []
    for iteration in _ITERATIONS:
        rates.append(rate := scheduler.rate(iteration))
        if not (isinstance(rate, int | float | np.floating) and 0 <= rate < math.inf):
            raise Broken(f"the rate at iteration {iteration} is {rate!r}")
    if not any(rates):
        raise Broken("the rate is 0 at every iteration tried")


@SCHEDULER_CHECKS.add(
    "a rate that is kept and multiplied at each call; compute it from the argument"
)
def depends_on_iteration_alone(rig: Rig) -> None:
    """A new scheduler gives the same rate for an iteration, whatever was asked before."""
    scheduler = rig.case.make()
    rates = [scheduler.rate(iteration) for iteration in _ITERATIONS]
    for iteration, expected in reversed(list(zip(_ITERATIONS, rates, strict=True))):
        if (found := rig.case.make().rate(iteration)) != expected:
            raise Broken(
                f"the rate at iteration {iteration} is {expected!r} in a run from the start, "
                f"but {found!r} in one that resumes there"
            )
