"""A .tflite file as a backbone or a model: as our layers, through LiteRT, and damaged."""

import json
import subprocess
import sys

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_plugins.backbones.tflite import interpreter
from nntrainer_plugins.layers.reordering import Permute
from tests.plugins.backbones.tflite_files import (
    Net,
    beyond_our_layers,
    classifier,
    litert,
    samples,
    schema,
)

X = samples(6, 5, 3)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture
def path(tmp_path):
    return classifier().save(tmp_path / "net.tflite")


@pytest.fixture
def beyond(tmp_path):
    return beyond_our_layers().save(tmp_path / "beyond.tflite")


def with_head(source, **keys):
    layers = [nn.backbone(source, **keys), nn.layer("fully_connected", name="head", unit=2)]
    return nn.Model(layers, loss="mse", optimizer="sgd", batch_size=3, threads=1)


@pytest.mark.parametrize(
    "name", ["Net/Features/Relu6;Net/conv", "net/features/relu6.clamp", "Features"]
)
def test_output_layer_cuts_and_images_stay_channels_last(path, name, tmp_path):
    net = classifier()
    expected = litert(net.save(tmp_path / "cut.tflite", *net.graph.operators[0].outputs), X)
    model = nn.Model([nn.backbone(path, output_layer=name)])
    np.testing.assert_allclose(model.predict(X), expected, **CLOSE)


def test_the_borders_move_no_values_in_either_direction(path):
    def trained(**keys):
        before = nn.layer("fully_connected", input_shape="6:5:3", unit=3)
        layers = [before, nn.backbone(path, output_layer="features", trainable=True)]
        model = nn.Model(layers, loss="mse", optimizer="sgd", batch_size=4, seed=1, **keys)
        model.train_step(X, samples(6, 5, 4))
        return model

    fused, plain = trained(), trained(fuse=False)
    for name, values in plain.weights.items():
        np.testing.assert_allclose(fused.weights[name], values, rtol=1e-6)
    route = fused.plan().routes["train"]
    assert "transpose" not in {step.operation for step in route.schedule.steps}
    nodes = (route.network.nodes[step.node] for step in route.schedule.steps if step.node)
    assert not any(isinstance(node.layer, Permute) for node in nodes)


def test_a_file_of_batch_two_runs_at_any_batch(tmp_path):
    path = classifier(batch=2).save(tmp_path / "n.tflite")
    for keys in ({}, {"litert": True}):
        model = nn.Model([nn.backbone(path, **keys)], batch_size=3)
        np.testing.assert_allclose(model.predict(X), litert(path, X), **CLOSE)


def test_free_sizes_are_given_by_input_shape(tmp_path):
    net = Net(1, 1, 3, signature=[-1, -1, -1, 3])
    rows = net.op("RESHAPE", [net.conv(net.x), net.integers(1, -1, 4)], (1, 4))
    net.graph.tensors[rows].shapeSignature = [1, -1, 4]
    path = net.save(tmp_path / "n.tflite")
    with pytest.raises(nn.Error, match=r"input_shape: .*free sizes: N:N:3"):
        nn.Model.load(path)
    for keys in ({}, {"litert": True, "trainable": False}):
        model = nn.Model.load(path, input_shape="6:5:3", **keys)
        np.testing.assert_allclose(model.predict(X), litert(path, X), **CLOSE)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input_shape": "3:6:5"}, r"found 3:6:5, .* needs 6:5:3 \(height:width:channel\)"),
        ({"output_layer": "maen"}, "no node 'maen'. Did you mean 'mean'"),
        ({"litert": True, "trainable": True}, "LiteRT cannot train"),
    ],
)
def test_keys_that_do_not_fit_the_file_are_refused(path, keys, message):
    with pytest.raises(nn.Error, match=message):
        with_head(path, **keys)


def test_weights_are_read_late_and_from_the_file_that_was_opened(path):
    expected, kept, changed = litert(path, X), nn.Model.load(path), nn.Model.load(path)
    other = path.rename(path.with_name("moved"))
    np.testing.assert_allclose(kept.predict(X), expected, **CLOSE)
    other.write_bytes(b"")
    changed.plan()
    with pytest.raises(nn.Error, match=r"\.tflite: cannot read its weights: it has changed"):
        changed.predict(X)


def test_our_own_layers_need_no_litert(path):
    code = (
        "import sys, nntrainer_core as nn; sys.modules['ai_edge_litert'] = None;"
        "nn.Model.load(sys.argv[1]).weights.values().__iter__().__next__()"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_what_must_train_lists_every_operation_that_we_lack(beyond):
    for make in (
        lambda: nn.Model.load(beyond),
        lambda: with_head(beyond, trainable=True),
        lambda: with_head(beyond, litert=False),
    ):
        with pytest.raises(nn.Error, match=r"ABS: 'size'\n  FLOOR: 'whole'\n"):
            make()
    assert not with_head(beyond, output_layer="conv", trainable=True).plan().outside_bytes


def test_a_frozen_backbone_falls_back_on_litert_and_its_checkpoint_is_whole(beyond, tmp_path):
    model, features = with_head(beyond), litert(beyond, X)
    assert model.train_step(X[:3], np.ones((3, 2))) > model.train_step(X[:3], np.ones((3, 2)))
    expected = features @ model.weights["head/weight"] + model.weights["head/bias"]
    np.testing.assert_allclose(model.predict(X), expected, **CLOSE)
    assert model.weights["backbone/litert/file"][2] == int.from_bytes(
        beyond.read_bytes()[6:9], "little"
    )
    beyond.unlink()
    for suffix in ("safetensors", "bin"):
        model.save(tmp_path / f"m.{suffix}")
    with pytest.warns(UserWarning, match="not their weights"):
        model.save(tmp_path / "m.ini")
    loaded, bare = nn.Model.load(tmp_path / "m.safetensors"), nn.Model.load(tmp_path / "m.ini")
    with pytest.raises(nn.Error, match="its weights are missing"):
        bare.predict(X)
    bare.load_weights(tmp_path / "m.bin")
    for other in (loaded, bare, model.clone()):
        np.testing.assert_array_equal(other.predict(X), model.predict(X))
    with pytest.raises(nn.Error, match="cannot train it"):
        model.set_trainable("backbone/*", True), model.plan()


def test_the_plan_tells_of_litert_and_of_a_quantised_input(tmp_path, capsys):
    net = Net(4, q=("uint8", 1 / 128, 128))
    size = net.op("ABS", [net.op("DEQUANTIZE", [net.x])], (4,), name="size")
    net.op("CUSTOM", [size])  # which LiteRT would refuse, if it were not cut off
    net.model.operatorCodes[-1].customCode = "Mine"
    path = net.save(tmp_path / "n.tflite")
    (ini := tmp_path / "m.ini").write_text(
        "[Model]\n[net]\nbackbone = n.tflite\nOutputLayer = size"
    )
    assert main(["plan", str(ini), "--json"]) == 0
    found = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert found["outside_bytes"]["net/litert"] > 1 << 20
    assert found["notes"] == [
        "[net/t0] input_shape: real values from -1 to 0.9922, which the file holds as uint8",
        "[net/litert] type: runs frozen through LiteRT, as our layers lack ABS",
    ]
    assert nn.Model.load(ini).predict([[-3, -0.501, 0.25, 3]]).tolist() == [
        [1, 0.5, 0.25, 127 / 128]
    ]
    with pytest.raises(nn.Error, match=r"(?s)custom operation 'Mine'.*And LiteRT cannot run it"):
        nn.Model([nn.backbone(path)])


def test_a_crash_in_litert_is_an_error(beyond, tmp_path, monkeypatch):
    (script := tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(interpreter, "__file__", str(script))
    with pytest.raises(nn.Error, match="LiteRT crashed on it"):
        with_head(beyond)


def test_any_layer_can_declare_memory_outside_the_arena(capsys):
    class Remote(nn.Layer):
        def finalize(self, ctx):
            super().finalize(ctx)
            ctx.declare(outside_bytes=(5 if ctx.training else 3) << 20)

        def forward(self, ctx):
            ctx.output = ctx.input

    layers = [Remote(name="far", input_shape=2), nn.layer("fully_connected", unit=1)]
    nn.Model(layers).summary()
    assert (
        "Outside the arena, and any budget: about 3.0 MiB for 1 layer (far)"
        in capsys.readouterr().out
    )
    with pytest.warns(UserWarning, match="arena alone, and 'far' takes about 5.0 MiB"):
        nn.Model(layers, loss="mse", optimizer="sgd", memory_budget="1MiB").plan()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n: setattr(n.model, "version", 4), "version 4 of TFLite's schema"),
        (lambda n: setattr(n.graph.tensors[1], "shape", [4, 3, 2, 4]), "288 bytes, where .* 384"),
        (lambda n: setattr(n.graph.tensors[1], "shape", [3, 3, 2, 4]), "filters that do not fit"),
        (
            lambda n: setattr(n.graph.operators[0], "inputs", [0, 99, 2]),
            "a tensor that it does not",
        ),
        (lambda n: setattr(n.graph.operators[1], "outputs", [3]), "written twice"),
        (lambda n: setattr(n.graph.operators[0].builtinOptions, "strideW", 0), "stride of 0"),
        (
            lambda n: n.model.buffers.append(schema.BufferT(offset=9, size=1 << 40)),
            "points outside",
        ),
    ],
)
def test_a_damaged_file_is_one_clear_error(change, message, tmp_path):
    change(net := classifier())
    with pytest.raises(nn.Error, match=rf"n\.tflite: .*{message}"):
        nn.Model([nn.backbone(net.save(tmp_path / "n.tflite"))])
