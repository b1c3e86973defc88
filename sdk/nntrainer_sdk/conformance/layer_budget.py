"""Checks that a layer or loss survives each rewrite that a memory budget can make."""

from dataclasses import replace

import nntrainer_core as nn
from nntrainer_sdk.conformance import memory
from nntrainer_sdk.conformance.checks import Checks, Values, compare
from nntrainer_sdk.conformance.layer_mathematics import ROUNDING
from nntrainer_sdk.conformance.layer_rig import (
    INFERENCE,
    TRAINING,
    LayerRig,
    Setting,
    gradient_name,
)

BUDGET = Checks[LayerRig]()

# It is cut into 2, 2 and 1. A last batch of 3 leaves one micro-batch short, and one empty.
_CUT_BATCH, _LAST_BATCH = 5, 3

_POISONED = memory.poisoned(memory.POISONS[0])


class Expose(nn.Optimizer):
    """Replaces each weight by its gradient, which so can be read even if it never was whole."""

    takes_parts: bool = True

    def finalize(self, ctx: nn.OptimizerInitContext) -> None:
        ctx.declare(elementwise=self.takes_parts)

    def update(self, ctx: nn.UpdateContext) -> None:
        ctx.weight[...] = ctx.grad


def _modes(rig: LayerRig) -> list[Setting]:
    return [TRAINING, INFERENCE, *[replace(TRAINING, frozen=True)] * bool(rig.weights)]


def _guarded(view: nn.StepView, run: memory.Run) -> None:
    memory.writes_guarded(view, lambda: memory.results_over_nan(view, run))


@BUDGET.add(
    "a forward that depends on more than its inputs, weights, states and ctx.random_key, or "
    "gradient_reads or derivative_reads leaving out an array that is kept from the first forward"
)
def recomputed(rig: LayerRig) -> None:
    """It gives the same bits when its values are dropped, and `forward` makes them again."""
    for plain in (each for each in _modes(rig) if each.mode == "training"):
        found = rig.run(replace(plain, rewrite="recompute"), watcher=_POISONED)
        compare(found, rig.expected(plain), f"{plain}, when recomputed")


@BUDGET.add(
    "independent_samples on a layer that looks at the rest of its batch, divides by its length, or "
    "draws random values without ctx.first_sample (ctx.random_uniform allows for it)",
    when=lambda rig: any(each.independent_samples for each in rig.declarations),
)
def micro_batched(rig: LayerRig) -> None:
    """Declared to have independent samples, it gives the same for a few of them at a time."""
    for whole in (replace(each, batch_size=_CUT_BATCH) for each in _modes(rig)):
        for samples, watcher in (_CUT_BATCH, _POISONED), (_LAST_BATCH, _guarded):
            found = rig.run(replace(whole, rewrite="micro_batch"), rig.data(samples), watcher)
            situation = f"{whole}, with {samples} samples in micro-batches of 2"
            compare(found, rig.expected(whole, samples), situation, tolerance=ROUNDING)


@BUDGET.add(
    "an array or an address that is kept from one phase to the next; name it in gradient_reads or "
    "derivative_reads, and take it from ctx each time"
)
def swapped(rig: LayerRig) -> None:
    """It gives the same bits when its tensors go to a swap file, and return to other addresses."""
    found = rig.run(replace(TRAINING, rewrite="swap"), watcher=_POISONED)
    compare(found, rig.baseline, "when swapped")


@BUDGET.add(
    "gradient_parts on a layer that ignores ctx.grad_parts, writes to a gradient that is None, or "
    "needs calc_gradient to run once and before calc_derivative",
    when=lambda rig: rig.trained and any(each.gradient_parts for each in rig.declarations),
)
def gradient_parts(rig: LayerRig) -> str:
    """A gradient that is declared in parts is the same when it is asked for a few rows at once."""

    def gradients(setting: Setting, watcher: memory.Watcher | None) -> tuple[Values, nn.Plan]:
        model = rig.loaded(setting, Expose(takes_parts=setting.rewrite == "parts"))
        found = rig.run(setting, None, watcher, model)
        return found | {gradient_name(w): model.weights[w] for w in rig.trained}, model.plan()

    expected, _ = gradients(TRAINING, None)
    for watcher in (_guarded, _POISONED):
        found, plan = gradients(replace(TRAINING, rewrite="parts"), watcher)
        compare(found, expected, "with the gradient in parts", tolerance=ROUNDING)
    if any(step.part for step in plan.routes["train"].schedule.steps):
        return ""
    return "no part was asked for; that takes a calc_gradient whose reads leave out the weights"


@BUDGET.add("asking for less scratch under ctx.lean, but running the code that needs more")
def lean(rig: LayerRig) -> None:
    """Asked by `ctx.lean` for the least scratch, it changes nothing but rounding."""
    for plain in (TRAINING, INFERENCE):
        for watcher in (_guarded, _POISONED):
            found = rig.run(replace(plain, rewrite="lean"), watcher=watcher)
            # It may be another algorithm, and not just another order of sums.
            compare(found, rig.expected(plain), f"{plain}, with ctx.lean", tolerance=5 * ROUNDING)
