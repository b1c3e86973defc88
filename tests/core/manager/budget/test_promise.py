"""A budget is kept, or refused with the smallest that can be."""

import mmap
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.manager.budget import eviction, search
from tests.support import ROOT, dense, same_weights, source


def chain(blocks, *, width=64, residual=True, **keywords):
    """Each block is two nodes, and a third if it is residual."""
    layers = [source(width, name="x0")]
    for i in range(1, blocks + 1):
        layers.append(dense(width, name=f"y{i}" if residual else f"x{i}", activation="tanh"))
        if residual:
            layers.append(nn.layer("addition", name=f"x{i}", input_layers=f"x{i - 1},y{i}"))
    defaults = {"loss": "mse", "optimizer": "adam", "batch_size": 64, "threads": 1}
    return nn.Model(layers, **defaults | keywords)


def batch(samples=64):
    return np.random.default_rng(0).normal(size=(2, samples, 64)).astype(np.float32)


@pytest.fixture(params=["in memory", "whole batches", "swap"])
def means(request, tmp_path):
    """What a budget may use. The tests' batches are small enough to cut in few ways."""
    return {
        "in memory": {"batch_size": 4},
        "whole batches": {"micro_batch": False},
        "swap": {"micro_batch": False, "swap_dir": tmp_path},
    }[request.param]


def test_every_budget_from_the_smallest_up_is_kept(means):
    least, most = (chain(4, **means, memory_budget=b).plan().arena_bytes for b in ("min", None))
    assert least < most
    for budget in np.linspace(least, most, 4).astype(int).tolist():
        model = chain(4, **means, memory_budget=budget)
        with model.watch(lambda view, run, b=budget: run() if len(view.arena) <= b else 1 / 0):
            model.train_step(*batch(model.batch_size))
            model.evaluate(*batch())
            model.predict(batch()[0])
        assert (model.plan().unlimited is None) == (budget == most)
        assert model.plan().expected_slowdown >= 1


def test_the_hurried_search_of_a_long_schedule_keeps_the_same_promises(means, monkeypatch):
    thorough = chain(4, **means, memory_budget="min").plan().arena_bytes
    monkeypatch.setattr(search, "_LONG", 0)
    monkeypatch.setattr(search, "_COSTLY", 0)
    test_every_budget_from_the_smallest_up_is_kept(means)
    least = chain(4, **means, memory_budget="min").plan().arena_bytes
    assert least < 1.05 * thorough
    assert chain(4, **means, memory_budget=least).plan().arena_bytes == least
    with pytest.raises(nn.Error, match=rf"\({least} bytes\)"):
        chain(4, **means, memory_budget=least - 1).plan()


@pytest.mark.parametrize("heeds", [False, True])
def test_a_model_is_planned_again_only_if_a_layer_heeds_lean(heeds):
    modes = []

    class Counted(nn.Layer):
        def finalize(self, ctx):
            modes.append(ctx.training)
            ctx.set_output(ctx.input_shape)
            ctx.request_scratch(64 if heeds and ctx.lean else 2**16, "forward")

        def forward(self, ctx):
            ctx.output = ctx.input

    model = nn.Model([source(4), Counted()], memory_budget="min")
    modes.clear()
    assert (model.plan().arena_bytes < 2**16) == heeds
    assert (len(modes) > 1) == heeds


def test_a_refusal_allocates_nothing_and_names_the_smallest_to_the_byte(means, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(mmap, "mmap")
        patch.delattr(os, "dup")
        with pytest.raises(nn.Error, match=r"memory_budget: 1\.0 KiB is too little") as refusal:
            chain(4, **means, memory_budget="1k").train_step(*batch(4))
    text, exact = re.search(r"model is (.*?) \((\d+) bytes\)", str(refusal.value)).groups()
    assert re.search(r"for the \w+ step of '\w+'\. To lower it, .*batch_size", str(refusal.value))
    assert ("give a swap_dir" in str(refusal.value)) == ("swap_dir" not in means)
    for budget in (exact, "min"):
        assert chain(4, **means, memory_budget=budget).plan().arena_bytes == int(exact)
    chain(4, **means, memory_budget=text).plan()
    with pytest.raises(nn.Error, match=rf"\({exact} bytes\)"):
        chain(4, **means, memory_budget=int(exact) - 1).plan()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("swap", [True, False])
def test_a_model_of_a_few_bytes_has_a_smallest_budget_too(training, swap, tmp_path):
    def layers(*names):
        return [nn.layer("activation", name=name, activation="tanh") for name in names]

    branches = [source(1, name="x"), *layers("a", "b"), nn.layer("dropout", name="c")]
    branches += [nn.layer("multiply", input_layers="x,c", name="d")]
    branches += [nn.layer("multiply", input_layers="a,d")]
    given = {"loss": "mse", "optimizer": "sgd"} if training else {}
    given |= {"batch_size": 1, "swap_dir": tmp_path if swap else None}
    least, most = (nn.Model(branches, **given, memory_budget=b) for b in ("min", None))
    assert least.plan().arena_bytes <= most.plan().arena_bytes
    assert least.predict(np.ones((1, 1))) == most.predict(np.ones((1, 1)))


def test_micro_batches_that_a_search_chose_change_only_rounding():
    given = {"batch_size": 2048, "optimizer": nn.optimizer("sgd", learning_rate=0.1)}
    whole = chain(2, **given)
    cut = chain(2, **given, memory_budget=whole.plan().arena_bytes * 3 // 5)
    assert cut.plan().measures.micro_batch_size
    for samples in (2048, 1500):
        losses = [each.train_step(*batch(samples)) for each in (cut, whole)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-6)
    for name, weight in whole.weights.items():
        np.testing.assert_allclose(cut.weights[name], weight, atol=1e-6)


def test_recomputing_is_preferred_to_writing(tmp_path):
    given = {"micro_batch": False, "batch_size": 1024, "optimizer": "sgd", "swap_dir": tmp_path}
    plan = chain(12, **given, memory_budget=chain(12, **given).plan().arena_bytes * 4 // 5).plan()
    assert plan.measures.recomputed
    assert not plan.measures.written_bytes


def test_a_change_that_does_not_fit_is_refused_and_loses_nothing():
    given = {"micro_batch": False, "batch_size": 8}
    least = chain(2, **given, memory_budget="min").plan().arena_bytes
    model, twin = chain(2, **given, memory_budget=least), chain(2, **given)
    model.train_step(*batch(8))
    with pytest.raises(nn.Error, match="is too little"):
        model.train_step(*batch(64))
    assert model.batch_size == 8
    twin.train_step(*batch(8))
    assert model.train_step(*batch(8)) == twin.train_step(*batch(8))
    assert same_weights(model, twin)


def test_the_batch_size_given_to_fit_is_the_one_that_must_fit():
    budget = chain(1, batch_size=4).plan().arena_bytes
    model = chain(1, batch_size=4096, memory_budget=budget, micro_batch=False)
    assert model.fit(*batch(8), batch_size=4)[0].samples == 8


def test_a_refusal_counts_the_batch_queue():
    x, y = batch()
    data = nn.producer("arrays", x=x, y=y, buffer_size=512)
    with pytest.raises(nn.Error, match=r"1\.0 MiB for the batch queue.* lower buffer_size"):
        chain(1, batch_size=4, train_set=data, memory_budget="1MiB").plan()


def outline(folder):
    """A plan in full, as text."""
    plan = chain(2, batch_size=2, memory_budget="min", swap_dir=folder).plan()
    return repr(
        [
            (route.offsets, [(s.operation, s.node, s.constants) for s in route.schedule.steps])
            for route in plan.routes.values()
        ]
    )


def test_another_process_makes_the_same_plan(tmp_path):
    """Tensors hash by their addresses, and text by the process, so no set may decide."""
    code = f"from {__name__} import outline; print(outline({str(tmp_path)!r}))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == outline(tmp_path)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("residual", [False, True])
def test_the_work_of_a_search_grows_about_linearly(residual, swap, tmp_path, monkeypatch):
    """Work is counted in steps walked and in values priced, as time would be no test."""
    calls = []

    def counting(method):
        return lambda *arguments, **keywords: calls.append(1) or method(*arguments, **keywords)

    for name in ("_run", "_next_use"):
        monkeypatch.setattr(eviction._Evictor, name, counting(getattr(eviction._Evictor, name)))
    # The search's own limit is scaled down with the models.
    monkeypatch.setattr(search, "_MOST_WORK", search._MOST_WORK // 16)

    def work(nodes):
        given = {"residual": residual, "batch_size": 256, "micro_batch": False}
        blocks, given["swap_dir"] = nodes // (2 + residual), tmp_path if swap else None
        budget = chain(blocks, **given).plan().arena_bytes * 2 // 3
        calls.clear()
        assert chain(blocks, **given, memory_budget=budget).plan().arena_bytes <= budget
        return len(calls)

    assert work(96) < 1.5 * 4 * work(24)
