"""A run that caches features is held to the same run without, and to how much it reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.model import cached_feed, feature_cache

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(64, 3, 12, 12)).astype(np.float32), RNG.integers(0, 3, 64)
ROW_BYTES = 4 * (16 + 3 + 1)  # features, label and stamp
CHECKED = 8  # the samples that a run reads first, for its checkpoints to know the data by


class Counting(nn.Producer):
    def __init__(self, samples: int = 24) -> None:
        super().__init__()
        self.samples, self.seen = samples, list[int]()

    def length(self) -> int:
        return self.samples

    def read(self, indices: nn.Array, batch: nn.Batch) -> None:
        self.seen += indices.tolist()
        batch.set_input(X[indices])
        batch.set_label(Y[indices])

    def revision(self) -> object:
        return 0


def make(*middle: nn.Layer, dense: bool = False, **settings: Any) -> nn.Model:
    frozen: dict[str, Any] = {"trainable": False}
    conv = {"filters": 16, "kernel_size": 3, "padding": "same", **frozen}
    layers = [
        nn.layer("conv2d", name="first", input_shape="3:12:12", activation="relu", **conv),
        *middle,
        nn.layer("conv2d", name="second", **conv),
        nn.layer("batch_normalization", name="norm", activation="relu", **frozen),
        nn.layer("pooling2d", pooling="global_average", flatten=True),
        *[nn.layer("fully_connected", unit=n, **frozen) for n in (300, 16) if dense],
        nn.layer("dropout", dropout_rate=0.2),
        nn.layer("fully_connected", name="head", unit=3, activation="softmax"),
    ]
    settings = {"batch_size": 8, "threads": 1} | settings
    return nn.Model(layers, loss="cross", optimizer="adam", **settings)


def assert_same(a: nn.Model, b: nn.Model) -> None:
    for name, values in a.weights.items():
        np.testing.assert_array_equal(values, b.weights[name], name)


def compared(
    build: Callable[..., nn.Model] = make, samples: int = 24, epochs: int = 3, **keys: Any
) -> tuple[nn.History, list[int]]:
    """The cached run's history and reads, once it has proved equal to the plain one."""
    cached, plain, data = build(), build(cache_features=False), Counting(samples)
    history = cached.fit(data, epochs=epochs, **keys)
    expected = plain.fit(Counting(samples), epochs=epochs, **keys)
    assert expected.cached_features is None
    assert [(e.loss, e.validation) for e in history] == [(e.loss, e.validation) for e in expected]
    assert_same(cached, plain)
    return history, data.seen[CHECKED:]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fuse": False},
        {"planner": "unshared"},
        {"accumulate_steps": 2},
        {"bfloat16": "activations,frozen_weights"},
        {"dynamic_threshold": 0.5},
        {"drop_last": True, "batch_size": 7},
        {"batch_size": 7},
        {"batch_size": 32},
    ],
    ids=str,
)
def test_each_sample_is_read_once_and_no_bit_changes(settings: dict[str, Any]) -> None:
    history, seen = compared(lambda **more: make(**settings, **more), epochs=4)
    assert sorted(seen) == list(range(24))
    assert history.cached_features
    assert history.cached_features.samples == 24


def test_layers_that_a_pattern_freezes_are_cached() -> None:
    def build(**more: Any) -> nn.Model:
        layers = [layer.with_properties(trainable=True) for layer in make().description.layers]
        keys: dict[str, Any] = {"batch_size": 8, "threads": 1, "train_only": "head", **more}
        return nn.Model(layers, loss="cross", optimizer="adam", **keys)

    assert len(compared(build)[1]) == 24


def test_validation_gains_too() -> None:
    _, seen = compared(samples=32, validation_split=0.25)
    assert sorted(seen) == list(range(32))
    make().fit(X[:8], Y[:8], epochs=3, valid_set=(valid := Counting(13)))
    assert sorted(valid.seen) == list(range(13))


def test_one_epoch_keeps_nothing() -> None:
    assert make().fit(Counting()).cached_features is None


def test_the_bytes_are_known_before_the_first_step() -> None:
    class Look:
        def on_fit_begin(self, run: nn.TrainingRun) -> None:
            assert run.history.cached_features
            found.append(run.history.cached_features.memory_bytes)

    found: list[int] = []
    (model := make()).fit(Counting(), epochs=2, callbacks=[Look()])
    assert found == [24 * ROW_BYTES]
    assert f"{ROW_BYTES} B a sample, within 64.0 MiB" in nn.plan_summary(model.plan())[-1]


@pytest.mark.parametrize("samples", [64, 61])
def test_what_does_not_fit_is_computed_again(monkeypatch: pytest.MonkeyPatch, samples: int) -> None:
    monkeypatch.setattr(feature_cache, "LIMIT_BYTES", 40 * ROW_BYTES)
    monkeypatch.setattr(cached_feed, "_BLOCK_SAMPLES", 48)
    history, seen = compared(lambda **more: make(batch_size=4, **more), samples)
    assert history.cached_features == feature_cache.CachedFeatures(28, samples, 40 * ROW_BYTES)
    assert {seen.count(i) for i in range(28)} == {1}
    assert sum(seen.count(i) == 3 for i in range(28, samples)) >= samples - 28 - samples % 4


def test_or_else_it_goes_to_the_swap_dir(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setattr(feature_cache, "LIMIT_BYTES", 10 * ROW_BYTES)
    history, seen = compared(lambda **more: make(swap_dir=tmp_path, **more))
    expected = feature_cache.CachedFeatures(24, 24, 10 * ROW_BYTES, 14 * ROW_BYTES)
    assert (history.cached_features, len(seen)) == (expected, 24)
    assert not list(tmp_path.iterdir())
    with pytest.raises(nn.Error, match=r"swap_dir.*cannot keep features"):
        make(swap_dir=tmp_path / "none").fit(Counting(), epochs=2)


def test_the_smallest_budget_keeps_its_schedule(tmp_path: Path) -> None:
    def build(**more: Any) -> nn.Model:
        model = make(memory_budget="min", swap_dir=tmp_path, **more)
        model.set_trainable("norm", True)
        return model

    history, seen = compared(build, 32, validation_split=0.25)
    assert history.cached_features
    assert (history.cached_features.memory_bytes, len(seen)) == (0, 32)


def test_a_plan_that_fills_its_budget_makes_room() -> None:
    budget_bytes = make().plan().arena_bytes
    model, data = make(memory_budget=budget_bytes), Counting()
    cached = model.fit(data, epochs=3).cached_features
    assert cached
    assert len(data.seen) == CHECKED + 24
    assert model.plan().arena_bytes + cached.memory_bytes <= budget_bytes
    assert (
        model.description.settings.memory_budget
        == nn.Settings(memory_budget=budget_bytes).memory_budget
    )


class Steady(nn.Layer):
    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(independent_samples=True, in_place=True)

    def forward(self, ctx: nn.RunContext) -> None:
        np.add(ctx.input, 1, out=ctx.output)


class Undeclared(nn.Layer):
    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input - ctx.input.mean(0)


class Noisy(Steady):
    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input + ctx.random_key() % 7


class SeldomNoisy(Steady):
    """A single sample does not show it."""

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input + (ctx.random_key() % 7 if len(ctx.input) > 1 else 0)


class OwnCoin(Steady):
    def finalize(self, ctx: nn.InitContext) -> None:
        super().finalize(ctx)
        self._rng = np.random.default_rng(1)

    def forward(self, ctx: nn.RunContext) -> None:
        ctx.output = ctx.input[..., ::-1].copy() if self._rng.random() < 0.5 else ctx.input


def test_a_strangers_layer_is_cached_by_its_declaration() -> None:
    history, seen = compared(lambda **more: make(Steady(), **more))
    assert history.cached_features
    assert (history.cached_features.memory_bytes, len(seen)) == (24 * ROW_BYTES, 24)


@pytest.mark.parametrize(
    "layer",
    [
        nn.layer("dropout", dropout_rate=0.5),
        nn.layer("preprocess_flip"),
        nn.layer("batch_normalization"),
        Undeclared(),
        Noisy(),
        SeldomNoisy(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_what_varies_is_not_cached(layer: nn.Layer) -> None:
    compared(lambda **more: make(layer, **more), 32, validation_split=0.25)


def test_a_generator_of_a_layers_own_is_found_out() -> None:
    cached = make(OwnCoin()).fit(Counting(), epochs=2).cached_features
    assert cached is None or cached.memory_bytes > 24 * 16 * 12 * 12 * 4  # cut in front of it


def test_a_producer_must_make_the_promise_itself() -> None:
    class Augmenting(Counting):
        def read(self, indices: nn.Array, batch: nn.Batch) -> None:
            super().read(indices, batch)

    class Unsure(Counting):
        def revision(self) -> object:
            return None

    for data in Augmenting(), Unsure():
        assert make().fit(data, epochs=2).cached_features is None
        assert len(data.seen) == 48 + CHECKED * isinstance(data, Unsure)


def set_weight(model: nn.Model) -> None:
    model.weights["norm/moving_mean"] = model.weights["norm/moving_mean"] + 0.1


@pytest.mark.parametrize(
    "change",
    [
        set_weight,
        lambda model: model.set_trainable("first", True),
        lambda model: model.set_trainable("norm", model.iteration < 5),
        lambda model: setattr(model, "batch_size", 4),
        lambda model: model.train_step(X[:8], Y[:8]),
        lambda model: model.predict(X[:3]),
    ],
)
def test_a_callback_never_meets_stale_features(change: Callable[[nn.Model], object]) -> None:
    class Change:
        def on_step_end(self, run: nn.TrainingRun) -> None:
            if run.model.iteration in (2, 7):
                change(run.model)

    compared(samples=32, epochs=4, validation_split=0.25, callbacks=[Change()])


def test_a_weight_behind_the_features_leaves_them_be() -> None:
    class Change:
        def on_step_end(self, run: nn.TrainingRun) -> None:
            run.model.weights["head/bias"] = np.zeros(3)

    assert len(compared(callbacks=[Change()])[1]) == 24


@pytest.mark.parametrize("in_file", [False, True])
def test_changed_data_is_read_again(tmp_path: Path, in_file: bool) -> None:
    def run(cache: bool) -> nn.Model:
        np.save(tmp_path / "x.npy", X[:16])
        np.save(tmp_path / "y.npy", Y[:16])
        x = np.load(tmp_path / "x.npy", "r+" if in_file else None)

        class Change:
            def on_epoch_end(self) -> None:
                x[3] += 1
                if in_file:
                    (tmp_path / "x.npy").touch()  # a mapping's writes reach the times late

        files = nn.producer("npy", path=tmp_path / "x.npy", labels=tmp_path / "y.npy")
        model = make(cache_features=cache)
        history = model.fit(files if in_file else (x, Y[:16]), epochs=3, callbacks=[Change()])
        assert bool(history.cached_features) == cache
        return model

    assert_same(run(True), run(False))


@pytest.mark.parametrize("stop_at", [1, 2, 3, 5])
def test_a_resume_is_exact_even_where_a_short_batch_rounds_otherwise(
    tmp_path: Path, stop_at: int
) -> None:
    class Stop:
        def on_step_end(self, run: nn.TrainingRun) -> None:
            if run.model.iteration == stop_at:
                run.stop()

    def fit(**keys: Any) -> nn.Model:
        (model := make(dense=True, batch_size=32)).fit(Counting(37), epochs=3, **keys)
        return model

    saving = {"save_path": tmp_path / "run.safetensors", "resume": True}
    fit(callbacks=[Stop()], **saving)
    assert_same(fit(**saving), fit())


def test_a_profile_sees_every_step() -> None:
    with (model := make()).profile():
        assert model.fit(Counting(), epochs=2).cached_features is None


def test_a_fit_inside_a_callback_leaves_the_outer_cache_sound() -> None:
    class Inner:
        def on_epoch_end(self, run: nn.TrainingRun) -> None:
            if run.epoch == 1:
                set_weight(run.model)
                run.model.fit(X[:8], Y[:8], epochs=2)

    compared(epochs=4, callbacks=[Inner()])
