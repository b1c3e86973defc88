"""`nntrainer personalize` and SimpleShot, on a small backbone and images of plain colours."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_plugins.personalizing import add_classes, simple_shot
from nntrainer_plugins.producers import image_file
from nntrainer_plugins.producers.tokenizer import tokenizer_note
from tests.support import script

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
START = ["personalize", "--threads", 1, "-o", "m.safetensors", "--json"]
USUAL = [*START, "--backbone", "base.safetensors", "--data", "train"]
X = np.random.default_rng(1).uniform(size=(12, 3, 8, 8)).astype(np.float32)
LABELS = ["b", "a", "c"] * 4


def write_images(folder, colours, each):
    rng = np.random.default_rng(each)
    for name, colour in colours.items():
        Path(folder, name).mkdir(parents=True)
        for i in range(each):
            pixels = colour + rng.integers(-30, 30, (10, 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{i}.png")


@pytest.fixture
def base(run):
    """A classifier of other things. Its images are in train/."""
    write_images("train", COLOURS, 5)
    layers = [
        nn.layer("conv2d", name="conv", input_shape="3:8:8", filters=12, kernel_size=3),
        nn.layer("batch_normalization", name="map", activation="relu"),
        nn.layer("pooling2d", name="pool", pooling="global_average", flatten=True),
        nn.layer("fully_connected", name="old", unit=7, activation="softmax"),
    ]
    model = nn.Model(layers, loss="cross", optimizer="adam", threads=1)
    model.fit(X, np.arange(12) % 7)
    model.save("base.safetensors")
    return model


def test_from_a_folder_to_a_named_prediction(run, base, monkeypatch):
    decoded, read_image = [], image_file.read_image
    monkeypatch.setattr(
        image_file, "read_image", lambda p, *a, **k: decoded.append(p) or read_image(p, *a, **k)
    )
    result = run(*USUAL, "--epochs", 20).json
    assert result["classes"] == ["blue", "green", "red"]
    assert (result["training_samples"], result["held_out"]) == (12, {"accuracy": 1, "samples": 3})
    del decoded[:8]  # for the checksum by which a checkpoint knows its data
    assert len(decoded) == len(set(decoded)) == 15
    Path("base.safetensors").unlink()
    assert "red/0.png: red, score" in run("predict", "m.safetensors", "train/red/0.png").out
    saved = nn.Model.load("m.safetensors").weights
    assert np.array_equal(saved["backbone/conv/filter"], base.weights["conv/filter"])
    assert "backbone/old/weight" not in saved


def test_the_arena_and_the_features_share_the_budget(run, base):
    budget_bytes = run(*USUAL, "--epochs", 2).json["arena_bytes"]
    result = run(*USUAL, "--epochs", 2, "--memory-budget", budget_bytes).json
    assert result["cached_features"]["samples"] == 12
    assert result["arena_bytes"] + result["cached_features"]["memory_bytes"] <= budget_bytes
    assert "too little" in run(*USUAL, "--memory-budget", "1KiB").error


@pytest.mark.parametrize("suffix", ["safetensors", "onnx", "tflite"])
def test_a_feature_map_is_pooled_whatever_its_layout(run, base, suffix):
    nn.Model([nn.backbone("base.safetensors", output_layer="map")]).save(f"map.{suffix}")
    words = ["--backbone", f"map.{suffix}", "--data", "train", "--simpleshot", "un"]
    scaling = ["--mean", "0.1,0.2,0.3", "--std", "0.5", "--validation-split", 0]
    assert run(*START, *words, *scaling).json["held_out"] is None
    pixels = [image_file.read_image(each, (3, 8, 8)) for each in Path("train/blue").iterdir()]
    x = (np.array(pixels) - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5
    expected = nn.Model([nn.backbone("base.safetensors")]).predict(x).mean(0)
    found = nn.Model.load("m.safetensors").weights["classes/map"][0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("variant", ["UN", "L2N", "CL2N"])
def test_simpleshot_follows_the_paper(base, variant):
    features = nn.Model([nn.backbone("base.safetensors")]).predict(X).astype(float)
    if variant == "CL2N":
        features -= features[:9].mean(0)
    if variant != "UN":
        features /= np.linalg.norm(features, axis=1, keepdims=True)
    means = np.array([features[i:9:3].mean(0) for i in (1, 0, 2)])
    model = simple_shot("base.safetensors", X[:9], LABELS[:9], variant=variant)
    assert model.class_names == ("a", "b", "c")
    expected = -np.linalg.norm(features[9:, None] - means, axis=2)
    np.testing.assert_allclose(model.predict(X[9:]), expected, atol=1e-4)


def test_a_class_is_added_after_a_load_and_leaves_the_others(base):
    center = np.linspace(0, 1, 12)
    first = simple_shot("base.safetensors", X[:9], LABELS[:9], center=center)
    first.save("first.safetensors")
    more = add_classes(nn.Model.load("first.safetensors"), X[9:], ["A new", "c", "A new"])
    assert more.class_names == ("a", "b", "c", "A new")
    assert np.array_equal(more.predict(X)[:, :2], first.predict(X)[:, :2])
    at_once = simple_shot("base.safetensors", X, [*LABELS[:9], "d", "c", "d"], center=center)
    np.testing.assert_allclose(more.predict(X), at_once.predict(X), atol=1e-6)
    with pytest.raises(nn.Error, match="only to a SimpleShot model"):
        add_classes(base, X, LABELS)


def test_the_command_adds_a_class(run, base):
    assert run(*USUAL, "--simpleshot", "--with", "resize=crop").json["held_out"]["accuracy"] == 1
    before = nn.Model.load("m.safetensors")
    write_images("later", {"amber": (220, 200, 20)}, 3)
    result = run(*START, "--add-to", "m.safetensors", "--data", "later").json
    assert result["classes"] == ["blue", "green", "red", "amber"]
    after = nn.Model.load("m.safetensors")
    assert np.array_equal(after.predict(X)[:, :3], before.predict(X))
    assert after.description.settings.data_notes["images"]["resize"] == "crop"
    assert ": amber, score" in run("predict", "m.safetensors", "later/amber/0.png").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data", "one"], "only the class 'red'"),
        (["--data", "few"], "has one sample"),
        (["--data", "train/red"], "a folder for each class"),
        (["--data", "missing"], "missing"),
        (["-o", "missing/m.safetensors"], "there is no folder"),
        (["-o", "m.ini"], "the suffix .safetensors"),
        (["--simpleshot", "--epochs", 3], "--epochs has no meaning"),
        (["--validation-split", 1], "validation_split"),
        (["--memory-budget", "much"], "memory_budget"),
        (["--learning-rate", "fast"], "learning_rate"),
    ],
)
def test_mistakes_are_refused_before_the_backbone_is_read(run, words, cause):
    write_images("train", COLOURS, 2)
    write_images("few", COLOURS, 1)
    shutil.copytree("train/red", "one/red")
    assert cause in run(*USUAL, *words).error
    assert not Path("m.safetensors").exists()


@pytest.mark.parametrize("how", [[], ["--simpleshot"]])
def test_texts_with_a_backbone_that_has_a_tokenizer(run, how):
    words = {word: i for i, word in enumerate(["[PAD]", "?", "rain", "snow", "oak", "elm"])}
    vocabulary = {"type": "WordLevel", "vocab": words, "unk_token": "?"}
    tokenizer = {"pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    notes = {"text": tokenizer_note(json.dumps(tokenizer).encode(), 0)}
    embedding = nn.layer("embedding", input_shape=3, in_dim=6, out_dim=8)
    nn.Model([embedding], data_notes=notes).save("base.safetensors")
    rows = "rain snow,weather\noak elm,tree\nsnow rain,Weather\nelm oak,tree\n"
    Path("sayings.csv").write_text("saying,topic\n" + 2 * rows)
    result = run(*USUAL, "--data", "sayings.csv", *how).json
    assert (result["classes"], result["held_out"]["accuracy"]) == (["tree", "Weather"], 1)
    assert "1: tree, score" in run("predict", "m.safetensors", "sayings.csv").out
    write_images("train", COLOURS, 2)
    assert "the backbone reads texts" in run(*USUAL, *how).error


def test_the_backbone_is_not_overwritten(run, base):
    assert "it is the backbone" in run(*USUAL, "-o", "base.safetensors").error


class Twice(nn.Composite):
    def compose(self, ctx):
        return ctx.add("fully_connected", ctx.input, name="inner", unit=3)


def test_a_checkpoint_with_a_composite_and_a_loss_layer(tmp_path):
    (app := nn.AppContext()).register(Twice, name="twice")
    layers = [nn.layer("input", input_shape=4), Twice(), nn.loss("mse")]
    model = nn.Model(layers, seed=5, app_context=app)
    model.save(path := tmp_path / "m.safetensors")
    spliced = nn.Model([nn.backbone(path)], app_context=app)
    assert np.array_equal(spliced.predict(np.eye(4)), model.predict(np.eye(4)))


def test_a_checkpoint_keeps_what_lora_has_learnt(run, base):
    model = nn.Model.load(
        "base.safetensors", lora="old", optimizer=nn.optimizer("sgd", learning_rate=1)
    )
    model.fit(X, np.arange(12) % 7)
    model.save("lora.safetensors")
    found = nn.Model([nn.backbone("lora.safetensors", head=True)]).predict(X)
    np.testing.assert_allclose(found, model.predict(X), atol=1e-6)
    assert not np.allclose(found, base.predict(X), atol=1e-4)


@pytest.mark.parametrize("words", [["transfer.py", "--learning-rate", 0.1], ["simpleshot.py"]])
def test_the_examples(base, capsys, words):
    write_images("test", COLOURS, 3)
    script(
        f"examples/{words[0]}", *words[1:], ".", "--backbone", "base.safetensors", "--threads", 1
    )
    (line,) = (each for each in capsys.readouterr().out.splitlines() if "the backbone" in each)
    assert line.endswith("test accuracy 100.0%")


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_files_classifier_is_cut_off(run, base, suffix):
    base.save(name := f"whole.{suffix}")
    expected = simple_shot("base.safetensors", "train", variant="un").weights["classes/map"]
    words = ["--backbone", name, "--data", "train", "--simpleshot", "un", "--validation-split", 0]
    assert "Features: 12 from" in run(*START[:-1], *words).out
    for model in nn.Model.load("m.safetensors"), simple_shot(name, "train", variant="un"):
        np.testing.assert_allclose(model.weights["classes/map"], expected, atol=1e-5)


def test_samples_that_a_model_may_have_seen_are_not_scored(run, base):
    run(*USUAL, "--simpleshot")
    write_images("train", {"amber": (220, 200, 20)}, 5)
    result = run(*START, "--add-to", "m.safetensors", "--data", "train").json
    assert result["held_out"]["samples"] == 1
