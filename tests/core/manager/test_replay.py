import math
import os
from collections import Counter

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_core.kernels._call import Call
from tests.oracle import network, trial
from tests.oracle.generator import generate

pytestmark = pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 4, 3)).astype(np.float32)
GRAPHS = max(10, int(os.environ.get("NNTRAINER_RANDOM_GRAPHS", 0)))
UPDATES = [
    {},
    {"accumulate_steps": 2},
    {},
    {"dynamic_threshold": 1e-3},
    {"dynamic_threshold": 1e-2, "dynamic_mode": "gradient", "accumulate_steps": 2},
]


def each_step(_, run):
    run()


def outcome(model, recipe):
    """Each call is made three times, since only a second run is a replay."""
    found = []
    for call in recipe.calls:
        if call.method == "set_trainable":
            model.set_trainable(call.layer, call.trainable)
            continue
        x, y = (trial.in_declared_order(recipe, data) for data in (call.inputs, call.labels))
        for shift in range(3):
            x = [np.roll(each, shift, axis=0) for each in x]
            try:
                if call.method == "predict":
                    found += [each.tobytes() for each in network.listed(model.predict(x))]
                else:
                    found.append(repr(getattr(model, call.method)(x, y)))
            except nn.Error as error:  # some diverge
                found.append(str(error))
        found += [weight.tobytes() for weight in model.weights.values()]
    return found


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_replayed_graph_gives_the_same_bits(seed):
    recipe, settings = generate(seed), UPDATES[seed % len(UPDATES)]
    # The reference shares no bytes, so a gate or a sum with a wrong lifetime shows too.
    model = trial.build(recipe, planner="unshared", **settings)
    with np.errstate(all="ignore"):
        with model.watch(each_step):
            expected = outcome(model, recipe)
        assert outcome(trial.build(recipe, **settings), recipe) == expected


@pytest.fixture
def python_calls(monkeypatch):
    """The kernels that Python has called one at a time."""
    counts, run = Counter(), Call.run

    def counted(self, kernel, /, **fields):
        counts[kernel] += 1
        run(self, kernel, **fields)

    monkeypatch.setattr(Call, "run", counted)
    return counts


def small(*middle, optimizer="adamw", **settings):
    layers = [
        nn.layer("fully_connected", unit=5, input_shape=3, activation="relu"),
        nn.layer("dropout", dropout_rate=0.3),
        *middle,
        nn.layer("fully_connected", unit=3),
    ]
    falling = nn.scheduler("exponential", learning_rate=0.05, decay_rate=0.5, decay_steps=2)
    return nn.Model(
        layers, loss="mse", optimizer=optimizer, scheduler=falling, batch_size=4, **settings
    )


def assert_replays_alike(make):
    model, reference = make(), make()
    with reference.watch(each_step):
        expected = [reference.train_step(X, Y) for _ in range(6)]
    assert [model.train_step(X, Y) for _ in range(6)] == expected
    return model


def test_python_calls_no_kernel_of_a_built_in_after_the_first_step(python_calls):
    optimizer = nn.optimizer("adamw", weight_decay=0.1, torch_ref=True)
    model = assert_replays_alike(
        lambda: small(nn.layer("batch_normalization"), optimizer=optimizer)
    )
    python_calls.clear()
    model.train_step(X, Y)
    assert set(python_calls) <= {"sum_squares"}  # which looks for NaN in the inputs


def test_every_built_in_is_replayable_and_no_subclass_is():
    app = nn.AppContext.default()
    for kind in nn.Layer, nn.Loss, nn.Optimizer:
        for provider in app.providers(kind.plugin_group):
            cls = provider.load() if provider.distribution == "nntrainer-core" else None
            if cls and not issubclass(cls, nn.Composite):
                assert cls.replayable or provider.name == "litert", provider.name
                assert not type("Subclass", (cls,), {}).replayable


def test_a_subclass_that_adds_numpy_runs_between_replays(python_calls):
    class Shifted(type(nn.layer("negative"))):
        def forward(self, ctx):
            super().forward(ctx)
            ctx.output += 1

    model = assert_replays_alike(lambda: small(Shifted()))
    python_calls.clear()
    model.train_step(X, Y)
    assert (python_calls["activation_forward"], python_calls["gemm"]) == (1, 0)


@pytest.mark.parametrize(
    ("factor", "replayed"),
    [
        (lambda ctx: ctx.rate / (1 + ctx.step % 3) ** 0.5, True),
        (lambda ctx: ctx.rate * (nn.random_key(ctx.step) >> 60) / 16, True),
        (lambda ctx: ctx.rate / math.sqrt(ctx.step), False),
        (lambda ctx: ctx.rate if ctx.step > 2 else 0.0, False),
        (lambda ctx: min(ctx.rate, 0.03), False),
        (lambda ctx: float(np.float32(2) * ctx.rate), False),
        (lambda ctx: (0.1, 0.01)[ctx.step % 2], False),
    ],
)
def test_a_changing_number_is_followed_or_else_the_step_is_left_to_python(
    factor, replayed, python_calls
):
    class Custom(nn.Optimizer):
        replayable = True

        def update(self, ctx):
            kernels.axpy(-factor(ctx), ctx.grad, ctx.weight)

    model = assert_replays_alike(lambda: small(optimizer=Custom()))
    python_calls.clear()
    model.train_step(X, Y)
    assert python_calls["combine"] == (0 if replayed else 4)


def test_a_formula_that_fails_later_is_the_plugins_error():
    class Pole(nn.Optimizer):
        replayable = True

        def update(self, ctx):
            kernels.axpy(ctx.rate / (ctx.step - 3), ctx.grad, ctx.weight)

    model = small(optimizer=Pole())
    model.train_step(X, Y), model.train_step(X, Y)
    with pytest.raises(nn.Error, match=r"Pole\.update raised ZeroDivisionError.*half a step"):
        model.train_step(X, Y)


def embedding():
    return [nn.layer("embedding", in_dim=3, out_dim=1, input_shape=3, flatten=True)], lambda x: x


def gather():
    layers = [
        nn.layer("fully_connected", name="data", unit=3, input_shape=3),
        nn.layer("input", name="index", input_shape=3),
        nn.layer("gather", axis=3, input_layers="data, index"),
    ]
    return layers, lambda x: [X, x]


@pytest.mark.parametrize("graph", [embedding, gather])
@pytest.mark.parametrize("fault", ["index", "loss"])
def test_a_bad_batch_stops_a_replay_with_the_same_words_and_changes_nothing(graph, fault):
    (layers, inputs), good = graph(), np.arange(12.0).reshape(4, 3) % 3
    bad = (inputs(good + np.eye(4, 3) * 3), Y) if fault == "index" else (inputs(good), Y * np.inf)

    def drive(model):
        for _ in range(3):
            model.train_step(inputs(good), Y)
        before = dict(model.weights)
        with pytest.raises(nn.Error, match=fault) as caught:
            model.train_step(*bad)
        assert all(np.array_equal(model.weights[name], old) for name, old in before.items())
        return str(caught.value), model.train_step(inputs(good), Y)

    replayed, watched = (nn.Model(layers, loss="mse", optimizer="adam") for _ in range(2))
    with watched.watch(each_step):
        assert drive(replayed) == drive(watched)


def test_another_instruction_set_is_recorded_afresh(python_calls):
    model = assert_replays_alike(small)
    python_calls.clear()
    with kernels.use_isa("plain"):
        model.train_step(X, Y)
    assert python_calls["gemm"]
