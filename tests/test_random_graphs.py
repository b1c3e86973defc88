"""Random graphs: sharing memory changes no bit, and the numbers are the reference's.

NNTRAINER_RANDOM_GRAPHS=2000 runs more of them. A graph's number is its seed, and a failure prints
the graph.
"""

import os
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

import nntrainer_core as nn
from nntrainer_core.manager import backward_steps, lifetimes, planning, route, update_steps
from nntrainer_plugins.layers import fused
from tests.oracle import trial
from tests.oracle.features import features
from tests.oracle.generator import generate
from tests.oracle.tolerance import ReferenceMismatchError
from tests.oracle.trial import PlannerMismatchError

# Random graphs are free to do what no user would mean.
pytestmark = pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")

DEFAULT_GRAPHS = 150
COMPLETING = {158, 159}  # they have the features that the others show only once
SEEDS = sorted(
    {*range(max(DEFAULT_GRAPHS, int(os.environ.get("NNTRAINER_RANDOM_GRAPHS", 0)))), *COMPLETING}
)


def check(seed):
    """Run one graph through every check. Returns its tally and its features."""
    recipe, isas = generate(seed), nn.kernels.available_isas()
    with nn.kernels.use_isa(isas[seed % len(isas)]):
        unshared = trial.play(recipe, poison=False, planner="unshared")
        tally = trial.check_against_reference(recipe, unshared)
        shared = [trial.check_same_bits(recipe, unshared, **each) for each in trial.MEMORY_SETTINGS]
    return tally, features(recipe, shared[0])


checked = cache(check)


def total_tally():
    return sum((Counter(checked(seed)[0]) for seed in SEEDS), Counter())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_graph_matches_the_reference_and_packing_changes_no_bit(seed):
    checked(seed)


def test_the_graphs_have_every_feature():
    counts = Counter()
    for seed in SEEDS:
        counts.update({name: int(present) for name, present in checked(seed)[1].items()})
    assert {name: count for name, count in counts.items() if count < 2} == {}


@pytest.mark.parametrize(
    "group", ["loss", "prediction", "gradient", "clipping", "decay", "update", "state"]
)
def test_few_results_are_too_ill_conditioned_to_show_an_error_of_one_percent(group):
    tally = total_tally()
    assert tally[group, "sharp"] > len(SEEDS)
    assert tally[group, "blunt"] < 0.05 * tally[group, "sharp"]


def test_most_gradients_are_not_zero():
    """Some must be: those of a bias that a normalization removes, or behind a softmax of one."""
    tally = total_tally()
    assert tally["gradient", "zero"] < tally["gradient", "sharp"] / 3


def test_dropout_drops_at_its_rate():
    tally = total_tally()
    expected = tally["dropout", "expected"]
    assert expected > 1000
    # A sum of independent draws has a variance below its mean, so this is over four deviations.
    assert abs(tally["dropout", "dropped"] - expected) < 4 * expected**0.5


# Faults that the checks must catch. Each is put into the product for one test.


def edit_schedules(monkeypatch, edit):
    make = planning.make_schedule

    def edited(*arguments):
        schedule = make(*arguments)
        return replace(schedule, steps=tuple(edit(list(schedule.steps))))

    monkeypatch.setattr(planning, "make_schedule", edited)


def edit_lifetimes(monkeypatch, find):
    """The fault spares `unshared`, as a fault in sharing would."""

    def edited(schedule, *, aliasing):
        return find(schedule) if aliasing else lifetimes.find_lifetimes(schedule, aliasing=False)

    monkeypatch.setattr(route, "find_lifetimes", edited)


def in_place_over_a_value_that_backward_reads(monkeypatch):
    def find(schedule):
        def blind(step):
            reads = {role: tensor for role, tensor in step.reads.items() if role[0] != "output"}
            return replace(step, reads=reads) if step.operation == "derivative" else step

        steps = tuple(map(blind, schedule.steps))
        return lifetimes.find_lifetimes(replace(schedule, steps=steps), aliasing=True)

    edit_lifetimes(monkeypatch, find)


def in_place_that_no_layer_offered(monkeypatch):
    def offering(step):
        if step.operation != "forward" or ("output", 0) not in step.writes:
            return step
        return replace(step, in_place=((step.writes["output", 0], step.reads["input", 0]),))

    edit_schedules(monkeypatch, lambda steps: map(offering, steps))


def lifetimes_one_step_short(monkeypatch):
    def find(schedule):
        found = lifetimes.find_lifetimes(schedule, aliasing=True)
        buffers = [each._replace(end=max(each.end - 1, each.start + 1)) for each in found.buffers]
        return replace(found, buffers=tuple(buffers))

    edit_lifetimes(monkeypatch, find)


def a_kernel_that_adds_to_its_output(monkeypatch):
    """Times zero, so that only the poison can show it."""
    cls = type(nn.layer("fully_connected", unit=1))
    forward = cls.forward

    def faulty(self, ctx):
        stale = 0 * ctx.output
        forward(self, ctx)
        ctx.output[...] += stale

    monkeypatch.setattr(cls, "forward", faulty)


def an_update_before_the_derivative(monkeypatch):
    def edit(steps):
        for i in reversed(range(len(steps) - 1)):
            if steps[i].operation == "derivative":
                while (
                    i + 1 < len(steps)
                    and steps[i + 1].operation in ("decay", "update")
                    and steps[i + 1].node == steps[i].node
                ):
                    steps[i], steps[i + 1] = steps[i + 1], steps[i]
                    i += 1
        return steps

    edit_schedules(monkeypatch, edit)


def a_fan_out_that_is_not_summed(monkeypatch):
    def overwrite(self, value, part):
        self._derivatives[value] = part

    monkeypatch.setattr(backward_steps.BackwardSteps, "_contribute", overwrite)


def a_derivative_off_by_one_percent(monkeypatch):
    cls = type(nn.layer("pooling2d", pooling="global_max"))
    calc_derivative = cls.calc_derivative

    def faulty(self, ctx):
        calc_derivative(self, ctx)
        ctx.input_grad[...] *= 1.01

    monkeypatch.setattr(cls, "calc_derivative", faulty)


def a_learning_rate_off_by_one_percent(monkeypatch):
    rate = nn.UpdateContext.rate.fget
    monkeypatch.setattr(nn.UpdateContext, "rate", property(lambda ctx: 1.01 * rate(ctx)))


def a_shared_gradient_that_is_not_summed(monkeypatch):
    monkeypatch.setattr(
        update_steps, "summation", lambda a, b, total: update_steps.unary("copy", b, total)
    )


def a_norm_of_one_gradient_alone(monkeypatch):
    def alone(step):
        first = {role: tensor for role, tensor in step.reads.items() if role[1] == 0}
        return replace(step, reads=first) if step.operation == "norm" else step

    edit_schedules(monkeypatch, lambda steps: map(alone, steps))


def a_residual_that_gets_its_derivative_unmasked(monkeypatch):
    backward = fused.FusedNormalization.backward

    def faulty(self, ctx):
        dy = ctx.output_grad.copy()
        backward(self, ctx)
        if self._residual is not None and ctx.input_grads[self._residual] is not None:
            ctx.input_grads[self._residual][...] = dy

    monkeypatch.setattr(fused.FusedNormalization, "backward", faulty)


def a_fold_that_forgets_the_bias(monkeypatch):
    fold = nn.kernels.batch_norm_fold
    monkeypatch.setattr(nn.kernels, "batch_norm_fold", lambda *a: fold(*a[:5], None, *a[6:]))


FAULTS = {
    a_residual_that_gets_its_derivative_unmasked: ReferenceMismatchError,
    a_fold_that_forgets_the_bias: ReferenceMismatchError,
    in_place_over_a_value_that_backward_reads: PlannerMismatchError,
    in_place_that_no_layer_offered: PlannerMismatchError,
    lifetimes_one_step_short: PlannerMismatchError,
    a_kernel_that_adds_to_its_output: PlannerMismatchError,
    an_update_before_the_derivative: ReferenceMismatchError,
    a_fan_out_that_is_not_summed: ReferenceMismatchError,
    a_derivative_off_by_one_percent: ReferenceMismatchError,
    a_learning_rate_off_by_one_percent: ReferenceMismatchError,
    a_shared_gradient_that_is_not_summed: ReferenceMismatchError,
    a_norm_of_one_gradient_alone: ReferenceMismatchError,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(FAULTS[fault]):
        list(map(check, range(DEFAULT_GRAPHS)))
