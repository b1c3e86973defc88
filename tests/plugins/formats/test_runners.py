"""NNTrainer's ways to give a model a .tflite backbone, and the weight files that go with them."""

import struct

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.tflite_files import classifier, litert, samples

X = samples(6, 5, 3)
HEAD = "[head]\ntype = fully_connected\nunit = 2\n"
TRAINING = "[Model]\nloss = mse\nbatch_size = 4\n[Optimizer]\ntype = adam\n"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "parts").mkdir()
    for name in ("net.tflite", "parts/near.tflite"):
        classifier().save(tmp_path / name)

    def load(text, inner="", **keys):
        (tmp_path / "parts" / "inner.ini").write_text(inner)
        (tmp_path / "m.ini").write_text(TRAINING + text)
        return nn.Model.load(tmp_path / "m.ini", **keys)

    return load


INNER = "[outer]\nbackbone = parts/inner.ini\n"


@pytest.mark.parametrize(
    ("text", "inner", "name"),
    [
        ("[net]\nbackbone = net.tflite\nInput_Shape = 1:6:5:3\n", "", "net"),
        ("[]\nbackbone = net.tflite\n", "", "backbone"),
        ("[net]\ntype = fully_connected\nbackbone = net.tflite\n", "", "net"),
        ("[net]\ntype = backbone_tflite\nmodel_path = net.tflite\ntrainable = true\n", "", "net"),
        ("[net]\ntype = backbone_tflite\nmodelfile = net.tflite\ndistribute = false\n", "", "net"),
        ("[net]\ntype = Backbone_NNStreamer\nmodel_path = net.tflite\npacked = true\n", "", "net"),
        (INNER, "[net]\nbackbone = net.tflite", "outer/net"),
        (INNER + "trainable = true\n", "[]\nbackbone = near.tflite", "outer/backbone"),
        (INNER + "trainable = false\n", "[a]\nbackbone = net.tflite\ntrainable = true", "outer/a"),
    ],
)
def test_each_spelling_gives_the_same_frozen_network(load, tmp_path, text, inner, name):
    model = load(f"{text}{HEAD}input_layers = {name.partition('/')[0]}", inner)
    plan, weights = model.plan(), model.weights
    assert [layer.name for layer in plan.layers if layer.trained_parameters] == ["head"]
    assert f"{name}/net/features/relu6/filter" in weights
    expected = litert(tmp_path / "net.tflite", X) @ weights["head/weight"]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


def test_it_can_be_cut_trained_and_read_from_within(load):
    inner = "[net]\nbackbone = net.tflite\ntrainable = true\n"
    model = load(f"{INNER}{HEAD}input_layers = net/mean.flat", inner + "OutputLayer = mean")
    assert model.weights["head/weight"].shape == (4, 2)
    assert all(layer.trained_parameters == layer.parameters for layer in model.plan().layers)
    model = load(inner + HEAD, overrides={"net.OutputLayer": "mean"})
    assert model.weights["head/weight"].shape == (4, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type = backbone_nnstreamer\nmodel_path = m.pb", r"'\.pb', and the runners .*\.tflite"),
        ("type = backbone_tflite", r"m.ini:6: \[net\] model_path: no value was given"),
        ("backbone = gone.tflite", "gone.tflite: there is no such file"),
        ("backbone = net.tflite\nInputLayer = mean", "m.ini:8: .*only an INI backbone"),
        ("backbone = net.tflite\nScaleSize = 2", "m.ini:8: .*only an INI backbone"),
        ("backbone = net.tflite\nInput_Shape = 3:6:5", "m.ini:8: .*height:width:channel"),
        ("backbone = net.tflite\nOutputLayer = z", "m.ini:8: .*no node 'z'"),
    ],
)
def test_what_cannot_work_says_why(load, text, message):
    with pytest.raises(nn.Error, match=message):
        load(f"[net]\n{text}\n{HEAD}")


@pytest.mark.parametrize("rest", [b"", b"adam" + bytes(64) + struct.pack("<II", 2, 6)])
def test_a_bin_of_nntrainer_leaves_the_backbone_as_it_is(load, tmp_path, rest):
    model, head = load(f"[net]\nbackbone = net.tflite\n{HEAD}"), np.arange(8, dtype="<f4")
    (tmp_path / "m.bin").write_bytes(head.tobytes() + rest)
    model.load_weights(tmp_path / "m.bin")
    expected = litert(tmp_path / "net.tflite", X) @ head[:6].reshape(3, 2) + head[6:]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)
    (tmp_path / "m.bin").write_bytes(head[:5].tobytes())
    with pytest.raises(nn.Error, match="or 32 without its backbone's"):
        model.load_weights(tmp_path / "m.bin")


def test_our_own_bin_holds_a_trained_backbone(load, tmp_path):
    text = f"[net]\nbackbone = net.tflite\ntrainable = true\n{HEAD}"
    model, other = load(text), load(text)
    model.train_step(X, np.ones((4, 2)))
    model.save(tmp_path / "m.bin")
    other.load_weights(tmp_path / "m.bin")
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
