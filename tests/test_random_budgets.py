"""Random graphs under memory budgets, and with each rewrite of a budget forced everywhere.

Recomputing and swapping must change no bit. Where the arithmetic is in another order, as in
micro-batches, the reference decides what rounding may do. Dead bytes are poisoned throughout.
NNTRAINER_RANDOM_BUDGETS=500 runs more graphs.
"""

import heapq
import os
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import count
from random import Random

import pytest

import nntrainer_core as nn
from nntrainer_core.manager import contexts, parts
from nntrainer_core.manager.budget import micro_batches, search
from nntrainer_core.manager.schedule import numbered
from nntrainer_core.model.compiling import compile_plan
from tests.oracle import trial
from tests.oracle.generator import generate
from tests.oracle.tolerance import ReferenceMismatchError
from tests.oracle.trial import PlannerMismatchError

pytestmark = pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")

DEFAULT_GRAPHS = 20
SEEDS = range(max(DEFAULT_GRAPHS, int(os.environ.get("NNTRAINER_RANDOM_BUDGETS", 0))))
SEARCHED_SEEDS = [seed for seed in SEEDS if seed < 6 or seed >= DEFAULT_GRAPHS]

# Graphs take these in turn. The lengths of the lists have no factor in common.
TRAINING = [
    {},
    {"accumulate_steps": 2},
    {"dynamic_threshold": 0.02, "dynamic_mode": "derivative", "dynamic_warmup": 0},
    {},
    {"dynamic_threshold": 0.02, "dynamic_mode": "gradient", "dynamic_warmup": 0},
]
FORCED = [
    ("recompute",),
    ("micro_batch", "parts"),
    ("recompute", "swap"),
    ("lean", "parts", "recompute", "micro_batch", "swap"),
]
SEARCHED = [{"swap": True, "micro_batch": False}, {"swap": False}, {"swap": True}]


class Recycling(nn.Planner):
    """Gives a buffer the bytes that were last freed of its size: quick, and eager to reuse."""

    def place(self, buffers):
        offsets, top, free, live = [0] * len(buffers), 0, defaultdict(list), []
        for i, buffer in sorted(enumerate(buffers), key=lambda each: each[1].start):
            while live and live[0][0] <= buffer.start:
                _, ended = heapq.heappop(live)
                free[buffers[ended].size_bytes].append(offsets[ended])
            if free[buffer.size_bytes]:
                offsets[i] = free[buffer.size_bytes].pop()
            else:
                offsets[i], top = top, top + buffer.size_bytes
            heapq.heappush(live, (buffer.end, i))
        return offsets


@cache
def forcing(exercises):
    app = nn.AppContext.default().clone()
    app.register(type("Forcing", (Recycling,), {"exercises": exercises}), "forcing")
    return {"planner": "forcing", "app_context": app}


@cache
def drawn(seed):
    """A recipe, and its records with nothing shared."""
    recipes = map(generate, count(seed, 10**5))
    recipe = next(r for r in recipes if len(r.nodes) <= 12 or seed >= DEFAULT_GRAPHS)
    if seed < DEFAULT_GRAPHS:  # the default run has no time for large graphs or long lives
        recipe = replace(recipe, calls=recipe.calls[:3])
    recipe = replace(recipe, settings=recipe.settings | TRAINING[seed % len(TRAINING)])
    return recipe, trial.play(recipe, poison=False, planner="unshared")


def check(seed, *, swap, **settings):
    """Play a graph with these settings, and compare. Returns its records."""
    recipe, unshared = drawn(seed)
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"swap_dir": folder, "late": seed % 8 < 4} if swap else {}
        records = trial.play_poisoned(recipe, **settings)
    if all(same_arithmetic(a.plan, b.plan) for a, b in zip(unshared, records, strict=True)):
        trial.require_same_bits(recipe, unshared, records, settings)
    else:
        # The random values are those of the plain run, so that they too must be the same.
        for record, plain in zip(records, unshared, strict=True):
            record.masks, record.draws = plain.masks, plain.draws
        audit = trial.BatchAudit if TRAINING[seed % len(TRAINING)] else trial.Audit
        trial.check_against_reference(recipe, records, audit(recipe))
    return records


def same_arithmetic(plain, plan):
    def cuts(each, mode):
        route = each.routes[mode]
        scratch = [final.contract.scratch_bytes for final in route.network.nodes.values()]
        return scratch, {(s.batch, s.part) for s in route.schedule.steps if s.batch or s.part}

    return all(cuts(plain, mode) == cuts(plan, mode) for mode in plan.routes)


def check_forced(seed, exercises):
    return check(seed, swap="swap" in exercises, **forcing(exercises))


def check_searched(seed, *, swap, **settings):
    """A third of the budgets are the smallest, and the rest lie between that and none."""
    recipe, unshared = drawn(seed)
    share = max(0, Random(seed).uniform(-0.4, 0.8))
    if not share:
        return check(seed, swap=swap, memory_budget="min", **settings)
    # Calls change the batch size and what is frozen, and the budget must serve every plan.
    folder = {"swap_dir": tempfile.gettempdir()} if swap else {}
    least = 0
    for description in {id(r.plan): r.plan.description for r in unshared}.values():
        given = {"planner": "packed", "memory_budget": "min", **settings, **folder}
        smallest = planned(description, **given)
        most = (smallest.unlimited or smallest).arena_bytes
        least = max(least, smallest.arena_bytes)
    budget = least + int(share * max(most - least, 0))
    records = check(seed, swap=swap, memory_budget=budget, **settings)
    assert max(record.plan.arena_bytes for record in records) <= budget, recipe
    return records


def planned(description, **settings):
    changed = replace(description, settings=description.settings.with_properties(**settings))
    return compile_plan(changed, nn.AppContext.default())


@pytest.fixture(autouse=True)
def small_tensors_swap(monkeypatch):
    """No weight of a random graph is large enough to be worth it."""
    monkeypatch.setattr(search, "_FEWEST_SWAPPED_BYTES", 128)


def features(records):
    """What happened in a training step, and what met a rewrite there."""
    found = set()
    for plan in {id(record.plan): record.plan for record in records}.values():
        steps = plan.routes["train"].schedule.steps
        operations = {step.operation for step in steps}
        rewrites = {
            "recomputed": plan.measures.recomputed,
            "micro-batched": plan.measures.micro_batched,
            "swapped": plan.measures.written_bytes,
        }
        met = {
            "": True,
            ", accumulating": "accumulate" in operations,
            ", dynamic": "decide" in operations,
            ", clipped": any(update.max_norm for update in plan.optimizers.values()),
            ", shared": any(update.uses > 1 for update in plan.optimizers.values()),
            ", with states": "commit" in operations,
        }
        found |= {a + b for a, made in rewrites.items() for b, has in met.items() if made and has}
        found |= {"in parts" for step in steps if step.part}
        found |= {"swapped weights" for _ in plan.swapped}
        found |= {"a state made again" for s in steps if s.again and s.operation == "copy"}
    return found


@cache
def forced(seed):
    found = features(check_forced(seed, FORCED[seed % len(FORCED)]))
    # A gradient that is summed over micro-batches stays whole, so parts get runs of their own.
    return found | (features(check_forced(seed, ("parts", "swap"))) if seed % 3 == 1 else set())


@cache
def searched(seed):
    return features(check_searched(seed, **SEARCHED[seed % len(SEARCHED)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_forced_rewrites_keep_the_mathematics(seed):
    forced(seed)


@pytest.mark.parametrize("seed", SEARCHED_SEEDS)
def test_a_budget_keeps_the_mathematics(seed):
    searched(seed)


def test_every_rewrite_occurs_and_meets_every_way_of_training():
    by_force = Counter(name for seed in SEEDS for name in forced(seed))
    by_search = Counter(name for seed in SEARCHED_SEEDS for name in searched(seed))
    for rewrite in ("recomputed", "micro-batched", "swapped"):
        assert by_force[rewrite] >= len(SEEDS) / 3, by_force
        for way in ("accumulating", "dynamic", "clipped", "shared", "with states"):
            assert by_force[f"{rewrite}, {way}"], by_force
    assert by_force["in parts"] >= len(SEEDS) / 10
    # A search has little use for micro-batches in graphs this small; see test_promise.py for them.
    for rewrite in ("recomputed", "swapped", "swapped weights"):
        assert by_search[rewrite] >= len(SEARCHED_SEEDS) / 10, by_search
    assert by_force["a state made again"]


# Faults that the checks must catch. Each is put into the product for one test.


def edit_rewritten(monkeypatch, edit):
    lay_out = search.lay_out

    def edited(network, schedule, *rest):
        return lay_out(network, replace(schedule, steps=tuple(edit(schedule.steps))), *rest)

    monkeypatch.setattr(search, "lay_out", edited)


def a_recomputation_after_the_update(monkeypatch):
    """A gradient waits for the end, where its input is made again from weights that have moved."""

    def edit(steps):
        weighted = (s for s in steps if s.again and numbered(s.reads, "weight"))
        makers = {step.writes["output", 0]: step for step in weighted}
        for step in (each for each in steps if each.operation == "gradient"):
            source, results = step.reads.get(("input", 0)), {*step.writes.values()}
            maker = source and makers.get(source.base)
            readers = [s for s in steps if results.intersection(s.reads.values())]
            if maker and all(s.operation in ("decay", "update") for s in readers):
                moved = {id(each) for each in (step, *readers)}
                return [*(s for s in steps if id(s) not in moved), maker, step, *readers]
        return steps

    edit_rewritten(monkeypatch, edit)


def statistics_committed_from_a_second_forward(monkeypatch):
    def edit(steps):
        newest = {}
        for step in steps:
            if step.operation == "copy" and step.again and step.reads["source", 0] in newest:
                step = replace(step, reads={("source", 0): newest[step.reads["source", 0]]})
            elif step.operation == "copy":
                newest[step.reads["source", 0]] = step.writes["result", 0]
            yield step

    edit_rewritten(monkeypatch, edit)


def a_mask_with_the_wrong_first_sample(monkeypatch):
    make = contexts.RunContext
    monkeypatch.setattr(contexts, "RunContext", lambda **given: make(**given | {"first_sample": 0}))


def micro_batches_that_are_not_summed(monkeypatch):
    split = micro_batches._split

    def unsummed(*arguments):
        for step in split(*arguments):
            if step.operation != "sum" or step.writes["result", 0].per_sample:
                yield step

    monkeypatch.setattr(micro_batches, "_split", unsummed)


def a_part_applied_to_the_first_rows(monkeypatch):
    on_values = parts._on_values

    def shifted(step, start, count, given):
        return on_values(step, 0 if step.operation == "accumulate" else start, count, given)

    monkeypatch.setattr(parts, "_on_values", shifted)


def a_missing_write_back(monkeypatch):
    def is_write_back(step):
        return step.tensors[0].original.kind is nn.TensorKind.OPTIMIZER and not step.writes

    def edit(steps):
        return (s for s in steps if not (s.operation in ("write", "await") and is_write_back(s)))

    edit_rewritten(monkeypatch, edit)


def a_write_that_holds_no_bytes(monkeypatch):
    """Its tensor is let go when the write starts, and not when it ends."""

    def edit(steps):
        started = set()
        for step in steps:
            if step.operation == "write":
                started.add(step.tensors[0])
            if not (step.operation == "await" and not step.writes and step.tensors[0] in started):
                yield step

    edit_rewritten(monkeypatch, edit)


FAULTS = {
    a_recomputation_after_the_update: ("recompute",),
    statistics_committed_from_a_second_forward: ("recompute",),
    a_mask_with_the_wrong_first_sample: ("micro_batch",),
    micro_batches_that_are_not_summed: ("micro_batch",),
    a_part_applied_to_the_first_rows: ("parts",),
    a_missing_write_back: ("swap",),
    a_write_that_holds_no_bytes: ("swap",),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, monkeypatch):
    # It takes a larger graph to have one trained layer feed another.
    first = DEFAULT_GRAPHS * (fault is a_recomputation_after_the_update)
    fault(monkeypatch)
    with pytest.raises((PlannerMismatchError, ReferenceMismatchError)):
        [check_forced(seed, FAULTS[fault]) for seed in range(first, first + 30)]
