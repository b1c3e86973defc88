"""What comes along with pretrained weights, wherever the network stands and however it is used."""

import json

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.tiny_folders import TinyBert, TinyResnet, change
from tests.plugins.commands.running import runner

PIXELS = np.random.default_rng(0).random((2, 3, 40, 40), np.float32)
SMALL = {"batch_size": 2, "threads": 1}


@pytest.fixture
def resnet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (twin := TinyResnet()).write(tmp_path / "resnet")
    np.save("x.npy", PIXELS)
    return twin


def image(shape="3:40:40", **keys):
    return nn.layer("input", name="image", input_shape=shape, **keys)


def assert_features(found, resnet, pixels=PIXELS):
    np.testing.assert_allclose(found.reshape(2, -1), resnet.run(pixels)["features"], 1e-4, 1e-4)


def classifying_bert(folder, **config):
    twin = TinyBert()
    twin.linear("classifier", twin.linear("pooler.dense", np.zeros(8), 8), 2)
    config |= {"architectures": ["BertForSequenceClassification"], "id2label": {0: "no", 1: "yes"}}
    change(twin.write(folder) / "config.json", **config)
    return folder


def test_behind_augmentation_a_backbone_takes_the_size_and_scales_once(resnet):
    layers = [image("3:24:32"), nn.layer("preprocess_flip"), nn.backbone("resnet")]
    pixels = PIXELS[..., :24, :32]
    assert_features(nn.Model(layers, **SMALL).predict(pixels), resnet, pixels)


@pytest.mark.parametrize("order", [(), ("photo", "side", "words")])
def test_each_input_gets_the_preprocessing_of_its_own_backbone(resnet, tmp_path, order):
    layers = [
        nn.layer("input", name="side", input_shape=2),
        nn.backbone(TinyBert().write(tmp_path / "bert"), name="words", input_shape=4),
        nn.backbone("resnet", name="photo", input_shape="3:40:40"),
    ]
    model, side = nn.Model(layers, input_layers=order, **SMALL), np.ones((2, 2))
    found = model.predict({"side": side, "words/input_ids": np.ones((2, 4)), "photo/input": PIXELS})
    np.testing.assert_array_equal(found[0].reshape(2, 2), side)
    assert_features(found[2], resnet)
    assert model.description.settings.data_notes.keys() == {"images", "text"}


@pytest.mark.parametrize(
    "front",
    [
        lambda: [image(), nn.layer("rescale", factor=1 / 255)],
        lambda: [image(standardization=True)],
        lambda: [image(activation="tanh")],
        lambda: [image("40:40:3"), nn.layer("permute", direction="3,1,2")],
    ],
)
def test_scaling_is_not_put_in_front_of_a_layer_that_changes_the_data(resnet, front):
    with pytest.raises(nn.Error, match=r"changes the data.*input_scaling"):
        nn.Model([*front(), nn.backbone("resnet")])
    model = nn.Model([*front(), nn.backbone("resnet")], input_scaling=[{}])
    assert model.description.settings.input_scaling == [{}]


def test_two_backbones_on_one_input_must_agree(resnet, tmp_path):
    config = resnet.write(tmp_path / "other") / "config.json"
    both = [image(), *(nn.backbone(n, name=n, input_layers="image") for n in ("resnet", "other"))]
    assert_features(nn.Model(both, **SMALL).predict(PIXELS)[1], resnet)
    data = json.loads(config.read_text())["pretrained_cfg"]
    change(config, pretrained_cfg=data | {"crop_pct": 1})
    with pytest.warns(UserWarning, match=r"\[other\] reads images otherwise"):
        nn.Model(both)
    change(config, pretrained_cfg=data | {"mean": [0, 0, 0]})
    with pytest.raises(nn.Error, match=r"\[other\].*another backbone"):
        nn.Model(both)


@pytest.mark.parametrize("wrong", [PIXELS * 255, (PIXELS - 0.45) / 0.225])
def test_pixels_that_were_scaled_otherwise_get_a_warning(resnet, wrong):
    with pytest.warns(UserWarning, match="takes pixels from 0 to 1"):
        nn.Model([nn.backbone("resnet")], **SMALL).predict(wrong)


def test_an_ini_file_says_that_it_loses_the_pretrained_weights(resnet):
    for model in (nn.Model.load("resnet"), nn.Model([nn.backbone("resnet")])):
        with pytest.warns(UserWarning, match="not their weights"):
            model.save("m.ini")


def test_class_names_go_with_the_head_that_replaces_the_pretrained_one(resnet):
    nn.Model.load("resnet", class_names=["x", "y", "z"], **SMALL).save("tuned.safetensors")
    (model := nn.Model.load("resnet", **SMALL)).load_weights("tuned.safetensors")
    assert list(model.class_names) == ["x", "y", "z"]


def test_skipping_a_layer_keeps_the_tokenizer(tmp_path):
    folder = classifying_bert(tmp_path)
    for skip in ("classifier", "embeddings.position_embeddings", "embeddings.token_type*"):
        assert nn.Model.load(folder, skip=skip, **SMALL).predict(["red"]).size == 2


def test_labels_that_may_hold_together_are_no_classes(tmp_path):
    assert nn.Model.load(classifying_bert(tmp_path)).class_names
    several = classifying_bert(tmp_path, problem_type="multi_label_classification")
    assert nn.Model.load(several).class_names is None


@pytest.mark.parametrize("names", [["a", "b", "c"], None])
def test_predict_scores_an_imported_classifier_by_a_probability(resnet, tmp_path, capsys, names):
    change(tmp_path / "resnet" / "config.json", label_names=names)
    shares = np.exp(resnet.run(PIXELS)["logits"][0])
    verdict = "abc"[shares.argmax()] if names else f"class {shares.argmax()}"
    out = runner(capsys)("predict", "resnet", "x.npy").out
    assert f"0: {verdict}, score {shares.max() / shares.sum():.4f}" in out


def test_commands_know_that_a_pretrained_network_has_weights(resnet, tmp_path, capsys):
    (tmp_path / "m.ini").write_text("[Model]\n[net]\nbackbone = resnet\n")
    run = runner(capsys)
    for source in ("resnet", "m.ini"):
        for command in (("predict", source, "x.npy"), ("convert", source, "m.safetensors")):
            assert not run(*command).err
    with (tmp_path / "m.ini").open("a") as file:
        file.write("[head]\ntype = fully_connected\nunit = 2\n")
    assert "holds no weights" in run("predict", "m.ini", "x.npy").err


def test_a_run_with_a_backbone_resumes_without_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TinyBert().write(tmp_path / "bert")
    (tmp_path / "t.csv").write_text("text,kind\nred,a\nsky,b\n")
    (tmp_path / "m.ini").write_text(
        "[Model]\nloss = mse\nepochs = 1\nsave_path = run.safetensors\n[Optimizer]\ntype = sgd\n"
        "[train_set]\ntype = text\npath = t.csv\n[net]\nbackbone = bert\n"
        "[head]\ntype = fully_connected\nunit = 2\n"
    )
    run = runner(capsys)
    run("train", "m.ini")
    resumed = run("train", "m.ini", "--resume", "--epochs", "2")
    assert "Epoch 2/2" in resumed.out
    assert not resumed.err
