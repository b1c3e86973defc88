"""Networks from the hub and from folders, against timm, transformers and ONNX Runtime."""

import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import sklearn.datasets
import tokenizers
from PIL import Image

import nntrainer_core as nn
from nntrainer_core.cli import main

BUILD = Path(__file__).parents[2] / "build" / "pretrained" / "by_name"
RESNET = "timm/resnet18.a1_in1k"
UNSCALED = {"input_scaling": [{}], "threads": 1, "batch_size": 4}


def from_peer(job):
    if not (done := BUILD / f"{job}.done").exists():
        if not (python := os.environ.get("NNTRAINER_VISION_PYTHON")):
            pytest.skip("NNTRAINER_VISION_PYTHON names no interpreter with timm and transformers")
        script = Path(__file__).with_name("by_name_peer.py")
        subprocess.run([python, script, job, BUILD], check=True)
        done.touch()
    return BUILD


@pytest.fixture(scope="module")
def images():
    """scikit-learn's photographs: wide, and as tall and grey copies."""
    (photos := BUILD / "photos").mkdir(parents=True, exist_ok=True)
    source = Path(sklearn.datasets.__file__).parent / "images"
    shutil.copy(source / "china.jpg", photos / "a.jpg")
    with Image.open(source / "flower.jpg") as flower:
        flower.crop((150, 0, 451, 427)).save(photos / "b.png")
        flower.convert("L").resize((28, 28)).save(photos / "c.png")
    return from_peer("images")


def test_resnet18_gives_pytorchs_logits_and_features(images):
    with np.load(images / "resnet18.npz") as expected:
        logits = nn.Model.load(RESNET, **UNSCALED).predict(expected["x"])
        np.testing.assert_allclose(logits, expected["logits"], rtol=0, atol=1e-3)
        features = nn.Model([nn.backbone(RESNET)], **UNSCALED).predict(expected["x"])
        np.testing.assert_allclose(features, expected["features"], rtol=0, atol=1e-3)


def test_image_files_become_timms_tensors(images, tmp_path):
    settings = nn.Model.load(RESNET).description.settings
    kept = {"data_notes": settings.data_notes, "input_scaling": settings.input_scaling}
    nn.Model([nn.layer("identity", input_shape="3:224:224")], **kept).save(tmp_path / "m.ini")
    with np.load(images / "resnet18.npz") as expected:
        for model, key, error in ((tmp_path / "m.ini", "x", 1e-6), (RESNET, "logits", 1e-3)):
            out = tmp_path / f"{key}.npy"
            assert main(["predict", str(model), str(images / "photos"), "-o", str(out)]) == 0
            np.testing.assert_allclose(np.load(out), expected[key], rtol=0, atol=error)


@pytest.mark.parametrize(
    "name",
    [
        "resnet10t",
        "resnet26d",
        "resnext50_32x4d",
        "seresnet18",
        "seresnext26t_32x4d",
        "wide_resnet50_2",
    ],
)
def test_variants_match_timm_at_an_odd_size(images, name):
    model = nn.Model.load(images / name, input_shape="3:45:70", **UNSCALED)
    with np.load(images / name / "expected.npz") as expected:
        np.testing.assert_allclose(model.predict(expected["x"]), expected["logits"], 0, 1e-4)


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_encoders_match_transformers(name):
    folder = from_peer("texts") / name
    classifier = nn.Model.load(folder, input_shape=9, threads=1)
    encoder = nn.Model([nn.backbone(folder, input_shape=9)], threads=1)
    assert classifier.class_names == ("red", "green", "blue")
    with np.load(folder / "expected.npz") as expected:
        for model, key in ((classifier, "logits"), (encoder, "features")):
            np.testing.assert_allclose(model.predict(expected["x"]), expected[key], 0, 1e-4)


def test_minilm_gives_onnx_runtimes_embeddings():
    texts = ["A watched pot never boils.", "Hi", "", "Grüße aus 東京! " * 5, "and so on, " * 80]
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = tokenizers.Tokenizer.from_file(
        huggingface_hub.hf_hub_download(name, "tokenizer.json")
    )
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(128)
    session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
    expected = []
    for text in texts:  # each alone and with no padding, where ours are padded
        ids = np.array([tokenizer.compile().encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feed)[0][0].mean(0)
        expected.append(mean / np.linalg.norm(mean))
    model = nn.Model.load("sentence-transformers/all-MiniLM-L6-v2", batch_size=4, threads=1)
    with pytest.warns(UserWarning, match="1 text lost the end"):
        embeddings = model.predict(texts)
    np.testing.assert_allclose(embeddings, expected, rtol=0, atol=1e-4)


def test_a_vocabulary_alone_gives_the_same_embeddings(tmp_path):
    name, texts = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["Ça va? 東京's [MASK] unbelievably\tso"],
    )
    model = nn.Model.load(name, input_shape=24, batch_size=1, threads=1)
    cached = Path(huggingface_hub.hf_hub_download(name, "vocab.txt")).parent
    for each in cached.iterdir():
        if each.name != "tokenizer.json":
            (tmp_path / each.name).symlink_to(each)
    twin = nn.Model.load(tmp_path, input_shape=24, batch_size=1, threads=1)
    np.testing.assert_array_equal(twin.predict(texts), model.predict(texts))
