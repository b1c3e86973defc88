"""bfloat16 storage. NNTRAINER_RANDOM_BUDGETS=500 runs more random graphs, and searches too."""

import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_core.manager import narrowing
from nntrainer_core.manager.budget import search
from tests.oracle import trial
from tests.oracle.bfloat16 import rounded
from tests.oracle.generator import generate
from tests.support import dense, same_weights, source
from tests.test_random_budgets import TRAINING, forcing, same_arithmetic

BOTH = "activations, frozen_weights"
LONG_RUN = int(os.environ.get("NNTRAINER_RANDOM_BUDGETS", 0))


def narrowed(model):
    steps = model.plan().routes["train"].plain_steps
    return {step.reads["source", 0].name for step in steps if step.operation == "narrow"}


class Square(nn.Layer):
    """A stranger's y = gain * x², which notes what its phases are given."""

    seen: object = None

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("gain", (ctx.input_shape.width,), init=0.9)
        ctx.request_tensor("twice", ctx.input_shape[1:], lifespan="saved", per_sample=True)
        ctx.request_tensor("sums", (100,), lifespan="saved", per_sample=True)
        ctx.declare(gradient_reads=["input"], derivative_reads=["weights"])

    def forward(self, ctx):
        ctx.output = ctx.weights["gain"] * ctx.input**2
        ctx.tensors["twice"] = 2 * ctx.input
        ctx.tensors["sums"] = ctx.input.sum(axis=(1, 2))[:, :100]

    def calc_gradient(self, ctx):
        self.seen[ctx.name] = ctx.input.copy(), ctx.tensors["sums"].copy()
        ctx.grads["gain"] = (ctx.output_grad * ctx.input**2).sum(axis=(0, 1, 2))

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * ctx.weights["gain"] * ctx.tensors["twice"]


class Notes(dict):
    def __deepcopy__(self, _):
        return self


def test_backward_sees_rounded_values_and_forward_does_not():
    seen, names = Notes(), [f"s{i}" for i in range(5)]
    layers = [source(128), *(Square(name=name, seen=seen) for name in names)]
    sgd = nn.optimizer("sgd", learning_rate=1)
    model = nn.Model(layers, loss="mse", optimizer=sgd, batch_size=3, bfloat16="activations")
    x, y = np.random.default_rng(0).uniform(0.9, 1.1, (2, 3, 128)).astype(np.float32)
    kept = narrowed(model)
    assert {"s0:output0", "s1:output0", "s0:twice", "s1:twice"} <= kept
    assert "s4:output0" not in kept  # it is wanted again at once

    def saved(name, values):
        return rounded(values) if name in kept else values

    gain, values = np.float32(0.9), [x]
    for _ in names:
        values.append(gain * values[-1] ** 2)
    assert model.train_step(x, y) == pytest.approx(((values[-1] - y) ** 2).mean(), rel=1e-6)
    grad = 2 * (values[-1].astype(np.float64) - y) / y.size
    for i, name in reversed(list(enumerate(names))):
        held = saved(f"s{i - 1}:output0", values[i])
        assert seen[name][0].tobytes() == held.tobytes()
        assert seen[name][1].tobytes() == values[i][:, :100].tobytes()
        # One rounding to bfloat16 too many or too few would be off by about 1e-4.
        wanted = gain - (grad * held**2).sum(axis=0)
        np.testing.assert_allclose(model.weights[f"{name}/gain"], wanted, rtol=0, atol=2e-7)
        grad = grad * gain * saved(f"{name}:twice", 2 * values[i])


def test_token_numbers_stay_whole_though_a_layer_made_them():
    layers = [
        source(64),
        nn.layer("pow", name="tokens", exponent=1),
        nn.layer("embedding", name="table", in_dim=1000, out_dim=4),
        *(dense(4, activation="tanh") for _ in range(4)),
    ]
    model = nn.Model(layers, loss="mse", optimizer="sgd", batch_size=2, bfloat16="activations")
    tokens, before = np.arange(601, 857, 2).reshape(2, 64), model.weights["table/embedding"]
    model.train_step(tokens, np.ones((2, 1, 64, 4)))
    moved = (model.weights["table/embedding"] != before).reshape(1000, 4).any(axis=1)
    assert np.array_equal(np.flatnonzero(moved), tokens.ravel())
    assert narrowed(model)


def network(**keywords):
    """Two frozen blocks, four trained ones, and a frozen layer that derivatives pass through."""
    layers = [source("3:8:8")]
    for i in range(6):
        shared = {"trainable": i > 1}
        layers += [
            nn.layer("conv2d", name=f"c{i}", filters=24, kernel_size=3, padding="same", **shared),
            nn.layer("batch_normalization", name=f"n{i}", activation="relu", **shared),
        ]
    layers += [nn.layer("flatten"), dense(16, name="wide", trainable=False), dense(3, name="head")]
    defaults = {"loss": "mse", "optimizer": "sgd", "batch_size": 16, "threads": 1}
    return nn.Model(layers, **defaults | keywords)


def train(model):
    rng = np.random.default_rng(0)
    sizes = 16, 16, 5  # the second is replayed
    return [model.train_step(rng.normal(size=(n, 3, 8, 8)), rng.normal(size=(n, 3))) for n in sizes]


NARROW = "c1/filter", "wide/weight"


def test_nothing_changes_when_it_is_off():
    plain, model = network(), network(bfloat16="none")
    assert model.plan().arena_bytes == plain.plan().arena_bytes
    for route in network(memory_budget=plain.plan().arena_bytes - 1).plan().routes.values():
        assert {"narrow", "widen", "round"}.isdisjoint(s.operation for s in route.schedule.steps)
    assert train(model) == train(plain)
    assert same_weights(model, plain)


@pytest.mark.parametrize("fuse", [True, False])
def test_frozen_weights_act_as_their_rounded_values(fuse):
    model, plain = network(bfloat16="frozen_weights", fuse=fuse), network(fuse=fuse)
    saved_bytes = sum(plain.weights[name].size * 2 for name in NARROW)
    assert model.plan().persistent_bytes == plain.plan().persistent_bytes - saved_bytes
    for name in NARROW:
        plain.weights[name] = rounded(plain.weights[name])
    assert train(model) == train(plain)
    assert same_weights(model, plain)
    x = np.ones((2, 3, 8, 8))
    assert np.array_equal(model.predict(x), plain.predict(x))


@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
def test_weights_stay_float32_to_users_and_files(suffix, tmp_path):
    plain, model, path = network(seed=1), network(bfloat16=BOTH), tmp_path / f"m{suffix}"
    wanted = {n: rounded(v) if n in NARROW else v for n, v in plain.weights.items()}
    plain.save(path)
    model.load_weights(path)
    assert {values.dtype.name for values in model.weights.values()} == {"float32"}
    assert same_weights(model, wanted)
    assert same_weights(model.clone(), wanted)
    model.save(path)
    plain.load_weights(path)
    assert same_weights(plain, wanted)

    values = np.random.default_rng(0).normal(size=wanted["c1/filter"].shape).astype(np.float32)
    model.weights["c1/filter"] = values
    model.set_trainable("*", True)
    model.set_trainable("c2", False)
    model.save(path)
    wanted |= {"c1/filter": rounded(values), "c2/filter": rounded(wanted["c2/filter"])}
    assert same_weights(model, wanted)
    train(model)
    assert (model.weights["c1/filter"] != rounded(model.weights["c1/filter"])).any()


def test_a_weight_that_is_set_after_unfreezing_is_not_rounded():
    model, wanted = network(bfloat16="frozen_weights"), network(seed=1).weights["wide/weight"]
    train(model)
    model.set_trainable("wide", True)
    model.weights["wide/weight"] = wanted
    assert np.array_equal(model.weights["wide/weight"], wanted)


def test_freezing_a_loaded_model_for_prediction_gives_it_the_planned_arena(tmp_path):
    network().save(path := tmp_path / "m.safetensors")
    model = nn.Model.load(path, optimizer=None, bfloat16="frozen_weights")
    before_bytes, sizes = model.plan().arena_bytes, set()
    model.set_trainable("*", False)
    with model.watch(lambda view, run: (sizes.add(len(view.arena)), run())):
        model.predict(np.ones((2, 3, 8, 8)))
    assert sizes == {model.plan().arena_bytes} != {before_bytes}


def test_a_checkpoint_keeps_the_choice_and_a_flag_overrules_it(tmp_path, capsys):
    model, path = network(bfloat16=BOTH), tmp_path / "m.safetensors"
    train(model)
    model.save(path)
    assert same_weights(nn.Model.load(path, optimizer=None), model)
    assert main(["plan", str(path)]) == 0
    assert "2 frozen weights" in capsys.readouterr().out
    assert main(["plan", str(path), "--bfloat16", "none"]) == 0
    assert "As bfloat16" not in capsys.readouterr().out
    with pytest.raises(nn.Error, match=r"bfloat16.*Did you mean 'activations'"):
        network(bfloat16="activation")


def test_no_weight_is_widened_whole_outside_the_arena(tmp_path):
    layers = [source(1024), dense(1024, trainable=False)]
    model, path = nn.Model(layers, bfloat16="frozen_weights"), tmp_path / "m.safetensors"
    model.save(path)
    tracemalloc.start()
    try:
        model.load_weights(path)
        model.save(path)
        model.clone()
        model.set_trainable("*", True)
        model.save(path)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20  # the weight has 4 MiB
    finally:
        tracemalloc.stop()


def test_the_arena_shrinks_and_the_choice_ignores_the_batch_size():
    model = network(bfloat16="activations", batch_size=256)
    assert model.plan().arena_bytes < 0.8 * network(batch_size=256).plan().arena_bytes
    assert narrowed(model) == narrowed(network(bfloat16="activations", batch_size=1))


@pytest.mark.parametrize("swap", [False, True])
def test_the_smallest_budget_gives_the_same_bits_and_is_no_larger_for_it(swap, tmp_path):
    def model(**keywords):
        layers = [source(96), *(dense(96, activation="tanh", trainable=i != 2) for i in range(6))]
        return nn.Model(layers, loss="mse", optimizer="sgd", batch_size=200, **keywords)

    least = {"memory_budget": "min", "micro_batch": False, "swap_dir": tmp_path if swap else None}
    free, tight = model(bfloat16=BOTH), model(bfloat16=BOTH, **least)
    assert narrowed(free)
    assert tight.plan().arena_bytes < free.plan().arena_bytes
    if not swap:  # all is recomputed, which takes the unrounded values
        assert tight.plan().arena_bytes <= model(**least).plan().arena_bytes + 96 * 96 * 2
        assert "round" in {step.operation for step in tight.plan().routes["train"].schedule.steps}
    x, y = np.random.default_rng(0).normal(size=(2, 200, 96))
    for _ in range(2):
        assert tight.train_step(x, y) == free.train_step(x, y)
    assert same_weights(tight, free)


def test_micro_batches_widen_their_own_weights_and_agree_to_rounding():
    def model(**keywords):
        layers = [source(64), *(dense(64, activation="tanh", trainable=i % 2) for i in range(6))]
        return nn.Model(
            layers, loss="mse", optimizer="sgd", batch_size=7, bfloat16=BOTH, **keywords
        )

    whole, cut = model(), model(**forcing(("micro_batch",)))
    steps = cut.plan().routes["train"].schedule.steps
    assert narrowed(cut)
    assert all(step.batch for step in steps if step.operation in ("narrow", "widen"))
    x, y = np.random.default_rng(0).normal(size=(2, 7, 64))
    for count in 7, 4:
        losses = [each.train_step(x[:count], y[:count]) for each in (whole, cut)]
        assert losses[1] == pytest.approx(losses[0], rel=1e-6)
    for name, values in whole.weights.items():
        np.testing.assert_allclose(cut.weights[name], values, rtol=0, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")
@pytest.mark.parametrize("seed", range(1, max(LONG_RUN, 3)))
def test_random_graphs_give_the_same_bits_however_they_are_laid_out(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(narrowing, "_FEWEST_WEIGHT_VALUES", 1)
    monkeypatch.setattr(narrowing, "_FEWEST_SAMPLE_VALUES", 1)
    monkeypatch.setattr(narrowing, "_lowering_the_peak", lambda _, waits: waits)
    monkeypatch.setattr(search, "_FEWEST_SWAPPED_BYTES", 128)
    recipe = generate(seed)
    settings = recipe.settings | TRAINING[seed % len(TRAINING)] | {"bfloat16": BOTH}
    recipe = replace(recipe, settings=settings)
    unshared = trial.play(recipe, poison=False, planner="unshared")
    for layout in (
        {"swap_dir": tmp_path, **forcing(("recompute", "swap"))},
        forcing(("micro_batch", "recompute")),
        *([{"memory_budget": "min", "micro_batch": False}, {}] if LONG_RUN else []),
    ):
        records = trial.play_poisoned(recipe, **layout)
        if all(same_arithmetic(a.plan, b.plan) for a, b in zip(unshared, records, strict=True)):
            trial.require_same_bits(recipe, unshared, records, layout)
