import itertools
import json

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.model import profiling

X, Y = np.random.default_rng(0).standard_normal((2, 10, 3))


class Doubling(nn.Layer):
    def forward(self, ctx):
        with ctx.timed("product"):
            ctx.output = 2 * ctx.input

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * ctx.output_grad


class Listener(list):
    __hash__ = object.__hash__

    def on_profile_event(self, event):
        self.append(event)


def make():
    layers = [
        nn.layer("fully_connected", name="a", unit=5, input_shape=3),
        Doubling(name="twice"),
        nn.layer("fully_connected", name="b", unit=3),
    ]
    return nn.Model(layers, loss="mse", optimizer="adam", batch_size=4)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each reading is a millisecond after the last."""
    monkeypatch.setattr(profiling, "perf_counter_ns", itertools.count(0, 10**6).__next__)


def test_rows_count_calls_times_arithmetic_and_bytes():
    model = make()
    with model.profile() as profile:
        model.fit(X, Y)
        model.predict(X[:2])
    model.fit(X, Y)
    rows = {(row.mode, row.layer, row.phase): row for row in profile.rows}
    for phase in "forward", "gradient", "derivative":
        row = rows["train", "b", phase]
        assert (row.calls, row.total_ms, row.min_ms, row.mean_ms, row.max_ms) == (3, 3, 1, 1, 1)
        assert row.flops == 2 * 10 * 5 * 3
        assert row.gflops == pytest.approx(300 / 3e-3 / 1e9)
    assert ("train", "a", "derivative") not in rows
    assert rows["predict", "a", "forward"].flops == 2 * 2 * 3 * 5
    assert rows["train", "twice", "forward"].gflops is None
    assert max(row.live_bytes for row in profile.rows) == model.plan().lower_bound_bytes
    # Three batches and the end of the epoch, then one batch and the end.
    assert profile.data_ms == 6
    nested = rows["train", "twice", "product"]
    assert (nested.nested, nested.total_ms, rows["train", "twice", "forward"].total_ms) == (1, 3, 9)
    assert profile.total_ms == sum(row.total_ms for row in profile.rows) - 4


def test_profiling_changes_no_result_and_listeners_hear_every_event():
    model, plain, listener = make(), make(), Listener()
    with model.profile([listener]) as profile:
        assert model.fit(X, Y, epochs=2).loss == plain.fit(X, Y, epochs=2).loss
    assert len(listener) == sum(row.calls for row in profile.rows) > 50


def test_a_listener_that_raises_leaves_a_whole_step(tmp_path):
    class Failing:
        def on_profile_event(self, event):
            if event.phase == "update":
                raise KeyError

    model = make()
    with pytest.raises(KeyError), model.profile([Failing()]):
        model.train_step(X, Y)
    assert model.iteration == 1
    model.save(tmp_path / "m.safetensors")


def test_the_trace_keeps_the_latest_events(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "TRACE_EVENTS", 7)
    model, listener = make(), Listener()
    with model.profile([listener]) as profile:
        model.fit(X, Y)
    profile.write_trace(path := tmp_path / "trace.json")
    trace = json.loads(path.read_text())
    spans = [(e["name"], e["ts"], e["dur"]) for e in trace["traceEvents"] if e["ph"] == "X"]
    assert spans == [
        (f"{e.layer} {e.phase}".strip(), e.start_ns / 1e3, e.duration_ns / 1e3)
        for e in listener[-7:]
    ]
    assert trace["otherData"]["dropped_events"] == len(listener) - 7


@pytest.mark.parametrize(
    ("name", "shapes", "properties", "multiply_adds"),
    [
        ("fully_connected", ["2:3:4"], {"unit": 5, "lora_rank": 2}, 6 * (20 + 8 + 10)),
        ("conv2d", ["4:5:5"], {"filters": 6, "kernel_size": 3, "groups": 2}, 9 * 6 * 2 * 9),
        ("conv2dtranspose", ["2:3:3"], {"filters": 4, "kernel_size": 2, "stride": 2}, 18 * 4 * 4),
        ("matmul", ["2:3:4", "1:4:5"], {}, 2 * 3 * 4 * 5),
        ("attention", ["1:5:4", "1:3:6", "1:3:4"], {}, 5 * 3 * (4 + 6)),
        ("multi_head_attention", ["1:3:4"] * 3, {"num_heads": 2}, 4 * 3 * 16 + 2 * 2 * 9 * 2),
        ("lstm", ["1:7:3"], {"unit": 2}, 7 * 8 * (3 + 2)),
    ],
)
def test_layers_declare_their_arithmetic(name, shapes, properties, multiply_adds):
    inputs = [nn.layer("input", name=f"x{i}", input_shape=s) for i, s in enumerate(shapes)]
    layer = nn.layer(name, name="it", input_layers=[x.name for x in inputs], **properties)
    nodes = nn.Model([*inputs, layer], batch_size=3).plan().routes["predict"].network.nodes
    assert nodes["it"].contract.declarations.flops == 2 * 3 * multiply_adds
