import mmap
import tracemalloc

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import ROOT, dense, small_classifier, small_data, source

Kind = nn.TensorKind


def steps(model, mode="train"):
    return model.plan().routes[mode].schedule.steps


def test_planning_allocates_nothing(monkeypatch):
    monkeypatch.setattr(mmap, "mmap", None)
    model = nn.Model([source(1 << 19), dense(1 << 19)], loss="mse", optimizer="adam")
    assert model.plan().arena_bytes > 3 * 4 * 2**38


def test_an_arena_larger_than_the_machine_is_refused():
    model = nn.Model([source(1 << 19), dense(1 << 19)])
    with pytest.raises(nn.Error, match="but this machine has"):
        model.predict(np.zeros((1, 1 << 19)))


def test_inference_has_no_gradient_or_optimizer_memory():
    plans = [small_classifier(optimizer=None).plan(), small_classifier().plan(training=False)]
    for plan in plans:
        assert not any(
            plan.bytes_by_kind[k] for k in (Kind.GRADIENT, Kind.DERIVATIVE, Kind.OPTIMIZER)
        )
        assert plan.arena_bytes < small_classifier().plan().arena_bytes


def test_nothing_is_kept_or_computed_in_front_of_the_first_trainable_layer():
    def arena_less_weights(frozen_count):
        frozen = [dense(64, activation="tanh", trainable=False) for _ in range(frozen_count)]
        model = nn.Model(
            [source(64), *frozen, dense(64, name="head")], loss="mse", optimizer="adam"
        )
        backward = {s.node for s in steps(model) if s.operation in ("gradient", "derivative")}
        assert backward == {"head", "mse0"}
        assert model.plan().bytes_by_kind[Kind.OPTIMIZER] == 2 * 4 * (64 * 64 + 64)
        return model.plan().lower_bound_bytes - model.plan().persistent_bytes

    assert arena_less_weights(2) == arena_less_weights(12)


def test_updates_come_early_so_gradients_share_memory():
    layers = [source(256), *(dense(256, name=f"fc{i}", disable_bias=True) for i in range(6))]
    model = nn.Model(layers, loss="mse", optimizer="sgd", batch_size=1)
    order = [(s.operation, s.node) for s in steps(model) if s.node in ("fc4", "fc3")][2:]
    assert order == [
        (operation, node)
        for node in ("fc4", "fc3")
        for operation in ("gradient", "derivative", "update")
    ]
    assert model.plan().peak_bytes_by_kind[Kind.GRADIENT] == 256 * 256 * 4


def test_a_chain_of_in_place_layers_and_views_takes_one_buffer():
    chain = [nn.layer("activation", activation="relu", flatten=True) for _ in range(5)]
    plan = nn.Model([source(1024), *chain], batch_size=2).plan()
    assert plan.arena_bytes == 2 * 1024 * 4
    assert plan.unshared_bytes == 12 * plan.arena_bytes


def test_the_unshared_planner_takes_the_unshared_bytes():
    assert small_classifier(planner="unshared").plan().arena_bytes == (
        small_classifier().plan().unshared_bytes
    )


def test_the_totals_add_up():
    plan = small_classifier().plan()
    assert sum(plan.peak_bytes_by_kind.values()) == plan.lower_bound_bytes
    assert [(row.name, row.parameters, row.trained_parameters) for row in plan.layers] == [
        ("image", 0, 0),
        ("conv", 76, 76),
        ("norm", 16, 8),
        ("drop", 0, 0),
        ("head", 195, 195),
    ]


@pytest.mark.parametrize("name", ["lenet", "mlp", "vgg16", "resnet18", "finetune"])
def test_the_benchmark_models_pack_to_within_five_percent_of_the_bound(name):
    plan = nn.Model.load(ROOT / "bench" / "models" / f"{name}.ini", threads=2).plan()
    assert plan.lower_bound_bytes <= plan.arena_bytes <= 1.05 * plan.lower_bound_bytes


def test_a_step_allocates_no_array_outside_the_arena():
    model, (x, y) = small_classifier(batch_size=512), small_data(512)
    model.train_step(x, y)
    tracemalloc.start()
    model.train_step(x, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < x.nbytes / 4  # the smallest activation is x.nbytes * 8 / 9
