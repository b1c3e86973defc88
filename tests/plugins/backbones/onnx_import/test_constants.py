"""Which tensors of `Constant` nodes train."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.onnx_import.gradients import gradients


@pytest.mark.parametrize(
    "how", ["set_trainable", "train_only", "saved", "checkpoint backbone", "lora"]
)
def test_constants_beside_parameters_stay_when_all_is_unfrozen(net, tmp_path, how):
    x = net.dense(net.input(1, 3, 4), 4, 4, "fc")
    x = net.Conv(x, net.normal(1, 1, 2, 2), name="blur")
    x = net.LayerNormalization(x, np.ones(3), np.zeros(3), name="plain")
    path = net.save(net.MatMul(x, net.normal(3, 2), name="projection"))
    keys = {"loss": "mse", "optimizer": "adam", "threads": 1}
    if how == "checkpoint backbone":
        nn.Model.load(path).save(path := tmp_path / "base.safetensors")
    keys |= {how: "backbone*"} if how in ("train_only", "lora") else {}
    model = nn.Model([nn.backbone(path)], **keys)
    if how == "saved":
        model.save(tmp_path / "m.safetensors")
        model = nn.Model.load(tmp_path / "m.safetensors")
    if how not in keys:
        model.set_trainable("backbone/*", True)
    before = {name: np.array(values) for name, values in model.weights.items()}
    model.train_step(net.data["x0"], net.normal(3, 1, 2, 2))
    moved = {name for name in before if not np.array_equal(before[name], model.weights[name])}
    assert {name.split("/")[1] for name in (*moved, *model.weights.trainable)} == {"fc"}
    assert moved


def test_a_constant_table_stays_until_its_layer_is_released(net):
    rows = net.Gather(net.normal(5, 3), net.input(values=[[0, 1], [2, 3], [4, 0]]), name="sines")
    model = net.check(net.dense(rows, 3, 2, "fc"), loss="mse", optimizer="sgd", train_only="*")
    assert set(model.weights.trainable) == {"fc/weight", "fc/bias"}
    keys = {"loss": "mse", "optimizer": "sgd", "train_only": "*"}
    model = nn.Model.load(net.path, overrides={"sines.fixed_weights": False}, **keys)
    assert "sines/Embedding" in model.weights.trainable


def test_a_file_that_has_its_weights_only_in_constant_nodes_trains(net):
    w, x, dy = net.normal(4, 2), net.input(4), net.normal(3, 2)
    centred = net.Sub(x, [0.1, 0.2, 0.3, 0.4])
    net.check(net.Mul(net.Add(net.MatMul(centred, w, name="fc"), net.normal(2)), 2.0))
    found = gradients(net.path, net.data[x], dy)
    assert set(found) == {"fc/weight", "fc/bias"}
    expected = (net.data[x] - [0.1, 0.2, 0.3, 0.4]).T @ (2 * dy)
    np.testing.assert_allclose(found["fc/weight"][1], expected, rtol=1e-4)
