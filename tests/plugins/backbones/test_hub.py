"""Tiny folders against their float64 twins, and a hub on the loopback interface."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_plugins.formats.tensor_file import write_tensors
from nntrainer_plugins.personalizing.features import Features
from tests.plugins.backbones.tiny_folders import WORDS, TinyBert, TinyResnet, change, write

PIXELS = np.random.default_rng(0).random((3, 3, 40, 40), np.float32)
TEXTS = ["The sky is red", "", "grass", "the grass is green , the sky"]
SMALL = {"batch_size": 3, "threads": 1}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("bottleneck", [False, True])
def test_a_resnet_is_a_classifier_or_a_backbone_and_can_be_cut(tmp_path, bottleneck):
    twin = TinyResnet(bottleneck=bottleneck)
    model, expected = nn.Model.load(twin.write(tmp_path), **SMALL), twin.run(PIXELS)
    assert model.class_names == ("a", "b", "c")
    assert_close(model.predict(PIXELS), expected["logits"])
    assert_close(nn.Model([nn.backbone(tmp_path)], **SMALL).predict(PIXELS), expected["features"])
    cut = nn.Model.load(tmp_path, output_layer="layer1", input_shape="3:21:40", **SMALL)
    assert_close(cut.predict(PIXELS[:, :, :21]), twin.run(PIXELS[:, :, :21])["layer1"])


@pytest.mark.parametrize(
    ("size", "whole", "levels"), [((90, 61), (73, 50), 0), ((9, 90), (50, 500), 1)]
)
def test_predict_resizes_and_crops_as_the_config_says(tmp_path, size, whole, levels):
    """A thin strip is never resized whole, which may change the rounding of a pixel."""
    notes = nn.Model.load(TinyResnet().write(tmp_path)).description.settings.data_notes
    model = nn.Model([nn.layer("identity", input_shape="3:40:40")], data_notes=notes)
    model.save(saved := tmp_path / "m.ini")
    image = Image.fromarray(np.random.default_rng(0).integers(60, 200, (*size[::-1], 3), np.uint8))
    image.save(tmp_path / "a.png")
    assert not main(["predict", *map(str, [saved, tmp_path / "a.png", "-o", tmp_path / "y.npy"])])
    left, top = (round((length - 40) / 2) for length in whole)
    expected = np.array(image.resize(whole, Image.BICUBIC))[top : top + 40, left : left + 40]
    found = np.load(tmp_path / "y.npy")[0].transpose(1, 2, 0) * 255
    np.testing.assert_allclose(found, expected, rtol=0, atol=levels + 1e-3)


def test_an_encoder_ignores_its_padding_here_and_when_exported(tmp_path):
    twin = TinyBert()
    model = nn.Model.load(twin.write(tmp_path), **SMALL)
    assert_close(model.predict(TEXTS), [twin.embedding(text) for text in TEXTS])
    model.save(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    ids = np.array([[2, 7, 3, 0, 0, 0, 0, 0, 0]], np.float32)
    found = session.run(None, {session.get_inputs()[0].name: ids})[0]
    assert_close(found.ravel(), twin.embedding("grass"))


@pytest.mark.parametrize("cut", ["embeddings.LayerNorm", "encoder.layer.0"])
def test_features_from_inside_an_encoder_leave_out_the_padding(tmp_path, cut):
    """With as many places as tokens, there is no padding to leave out."""
    folder = TinyBert().write(tmp_path)
    exact = nn.Model.load(folder, output_layer=cut, input_shape=3, **SMALL).predict(["grass"])
    features = Features.of(folder, from_images=False, output_layer=cut)
    assert_close(features.model([], **SMALL).predict(["grass"])[0], exact[0].mean(0))


def test_an_encoders_gradients_ignore_the_padding(tmp_path):
    twin, label = TinyBert(), np.random.default_rng(0).normal(size=(1, 8))
    sgd = nn.optimizer("sgd", learning_rate=1)
    model = nn.Model.load(twin.write(tmp_path), loss="mse", optimizer=sgd, **SMALL)
    model.fit(TEXTS[:1], label)
    for ours, theirs in {
        "embeddings.word_embeddings/embedding": "embeddings.word_embeddings.weight",
        "encoder.layer.0.attention/value_fc_bias": "encoder.layer.0.attention.self.value.bias",
    }.items():
        start, losses = twin.tensors[theirs], []
        direction = np.random.default_rng(1).normal(size=start.shape)
        for step in (1e-6, -1e-6, 0):
            twin.tensors[theirs] = start + step * direction
            losses.append(np.mean((twin.embedding(TEXTS[0]) - label) ** 2))
        slope = np.sum((start - model.weights[ours]) * direction)
        assert slope == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-3)


def test_the_first_token_can_be_the_pooling_and_a_task_prefix_is_dropped(tmp_path):
    twin = TinyBert()
    twin.write(tmp_path)
    files = {"1_Pooling/config.json": {"pooling_mode_cls_token": True}}
    write(tmp_path, {f"bert.{name}": values for name, values in twin.tensors.items()}, files)
    model = nn.Model.load(tmp_path, output_layer="pooling", **SMALL)
    assert_close(model.predict(["grass"])[0], twin.run([2, 7, 3])[0])


def test_a_vocabulary_alone_makes_berts_tokenizer(tmp_path):
    (twin := TinyBert()).write(tmp_path)
    for name in ("tokenizer.json", "sentence_bert_config.json"):
        (tmp_path / name).unlink()
    (tmp_path / "vocab.txt").write_text("\r\n".join([*WORDS[:-1], "##s", ""]), newline="")
    found = nn.Model.load(tmp_path, output_layer="pooling", **SMALL).predict(["R\xe9ds,blue"])
    assert_close(found[0], twin.run([2, 4, 11, 10, 1, 3]).mean(0))


@pytest.mark.parametrize("stored", ["F16", "BF16"])
def test_weights_of_16_bits_are_widened(tmp_path, stored):
    twin, path = TinyBert(), tmp_path / "model.safetensors"
    twin.write(tmp_path)
    twin.tensors = {name: np.round(values * 64) / 64 for name, values in twin.tensors.items()}
    narrow = {name: values.astype(np.float16) for name, values in twin.tensors.items()}
    if stored == "BF16":
        narrow = {n: (v.astype("f4").view("u4") >> 16).astype("u2") for n, v in narrow.items()}
    with path.open("wb") as file:
        write_tensors(file, narrow, {})
    size = int.from_bytes((data := path.read_bytes())[:8], "little")
    header = data[8 : 8 + size].replace(b'"U16"', b'"BF16"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[8 + size :])
    assert_close(nn.Model.load(tmp_path, **SMALL).predict(["sky"])[0], twin.embedding("sky"))


def test_a_third_party_adds_a_family(tmp_path):
    class Probe(nn.Architecture):
        def read(self, folder, config):
            layer = nn.layer("fully_connected", name="fc", unit=1, input_shape=self.input_shape)
            return nn.Pretrained([layer], {"fc/weight": lambda: np.full((2, 1), config["gain"])})

    write(tmp_path, {}, {"config.json": {"architecture": "probe_small", "gain": 3}})
    with pytest.raises(nn.Error, match=r"'probe_small', and those installed are bert, .*resnet"):
        nn.Model.load(tmp_path)
    (app := nn.AppContext()).register(Probe)
    assert nn.Model.load(tmp_path, app_context=app, input_shape=2).predict([[1, 1]]) == 6


@pytest.mark.parametrize(
    ("twin", "file", "values", "message"),
    [
        (TinyResnet, "config.json", {"architecture": "resnet50_gn"}, "not among the ResNets"),
        (TinyResnet, "config.json", {"architecture": "resnetv2_50"}, "those installed are"),
        (TinyResnet, "config.json", {"model_args": {"act_layer": "silu"}}, "its own act_layer"),
        (TinyResnet, "config.json", {"pretrained_cfg": {"mean": 1}}, "1 for mean"),
        (TinyResnet, "config.json", {"architecture": 5}, "neither a model_type nor"),
        (TinyBert, "config.json", {"num_hidden_layers": 10**9}, "no tensor 'encoder.layer.2"),
        (TinyBert, "config.json", {"hidden_act": "mish"}, "hidden_act is 'mish'"),
        (TinyBert, "config.json", {"is_decoder": True}, "is_decoder is True"),
        (TinyBert, "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "mean or cls"),
        (TinyBert, "tokenizer.json", {"model": 3}, "tokenizer is damaged"),
        (TinyBert, "config.json", b"{", "config.json is damaged"),
        (TinyBert, "modules.json", b'[{"type": "Dense"}]', "lists Dense"),
        (TinyBert, "model.safetensors", b"PK\3\4", "not a safetensors file"),
        (TinyBert, "model.safetensors", None, "no model.safetensors.*pickles"),
        (TinyBert, "tokenizer.json", None, "has no tokenizer"),
    ],
)
def test_a_bad_folder_is_one_error(tmp_path, twin, file, values, message):
    path = twin().write(tmp_path) / file
    if isinstance(values, dict):
        change(path, **values)
    else:
        path.write_bytes(values) if values else path.unlink()
    with pytest.raises(nn.Error, match=message):
        nn.Model.load(tmp_path, **SMALL).predict(["sky"])


def test_strange_tensors_long_inputs_and_a_changed_file_are_refused(tmp_path):
    folder = TinyBert().write(tmp_path / "bert")
    with pytest.raises(nn.Error, match=r"input_shape: .* up to 12"):
        nn.Model.load(folder, input_shape=13)
    (twin := TinyResnet()).write(tmp_path)
    model = nn.Model.load(tmp_path)
    write(tmp_path, twin.tensors | {"layer1.0.se.conv.weight": np.ones(1)}, {})
    with pytest.raises(
        nn.Error, match=r"model\.safetensors: cannot read its weights: it has changed"
    ):
        model.predict(PIXELS)
    with pytest.raises(nn.Error, match=r"no plain ResNet has, such as 'layer1.0.se.conv.weight'"):
        nn.Model.load(tmp_path)


def test_a_name_is_downloaded_once_and_a_bad_hub_is_one_error(tmp_path):
    folder = TinyBert().write(tmp_path / "served")
    (folder / "sentence_bert_config.json").unlink()
    (folder / "pytorch_model.bin").touch()
    script = Path(__file__).with_name("mock_hub.py")
    done = subprocess.run(
        [sys.executable, script, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    needed = {str(f.relative_to(folder)) for f in folder.rglob("*.json")} | {"model.safetensors"}
    assert seen["first"][0] == seen["again"][0] == seen["offline"][0] == "loaded"
    assert {path for method, path in seen["first"][1] if method == "GET"} == needed
    assert not seen["again"][1]
    for case, message in {
        "missing": "the hub has no such model",
        "revision": "no revision 'v9'",
        "broken": "cannot be reached: HTTP 500",
        "silent": "cannot be reached",
        "halfway": "model.safetensors is not in the local cache",
        "down": "config.json is not in the local cache, and the hub at http://127.0.0.1",
    }.items():
        assert message in seen[case][0]
        assert case == "halfway" or len(seen[case][1]) <= 1  # no second try
    assert "without these files, which it may not have anyway: modules.json" in seen["partial"][0]
