"""Each example, at a small size, beats its baseline. test_examples.py has MNIST."""

import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.support import ROOT, script


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The model files look for their data in ../../build."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def figure(text, label):
    """The first number after the label."""
    return float(re.search(re.escape(label) + r"\D*(\d+\.?\d*)", text)[1])


def command(capsys, line):
    assert main([*line.split(), "--threads", "1", "--json"]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_logistic_regression_is_near_scikit_learns_and_names_its_classes(capsys):
    script("examples/logistic/prepare.py", "build/tumours")
    theirs = figure(capsys.readouterr().out, "scikit-learn:") / 100
    run = command(capsys, "train examples/logistic/logistic.ini -o m.safetensors")
    assert run["test"]["accuracy"] > theirs - 0.02 > 0.9

    answers = command(capsys, "predict m.safetensors build/tumours/test.csv")["predictions"]
    rows = Path("build/tumours/test.csv").read_text().splitlines()[1:]
    right = [row.endswith(answer["name"]) for row, answer in zip(rows, answers, strict=True)]
    assert np.mean(right) == pytest.approx(run["test"]["accuracy"])


@pytest.mark.parametrize("network", ["vgg16", "resnet18"])
def test_a_narrow_network_tells_dark_from_light_in_cifars_format(network, capsys):
    rng = np.random.default_rng(0)
    for part, count in (("train", 64), ("t10k", 32)):
        labels = rng.integers(2, size=count, dtype=np.uint8)
        images = rng.integers(100, size=(count, 784), dtype=np.uint8) + 150 * labels[:, None]
        for name, header, values in (("labels-idx1", 8, labels), ("images-idx3", 16, images)):
            packed = gzip.compress(bytes(header) + values.tobytes())
            Path(f"{part}-{name}-ubyte.gz").write_bytes(packed)
    script("examples/cifar/prepare.py", "data", "--source", ".")
    small = ["--width", 4, "--epochs", 12, "--rate", 0.01, "--threads", 1]
    script("examples/cifar/train.py", network, "data", *small)
    assert figure(capsys.readouterr().out, "test accuracy") > 90

    model = nn.Model.load(f"data/{network}.safetensors", optimizer=None)
    assert model.class_names[1] == "trouser"
    depth = sum(name.endswith(("/filter", "/weight")) for name in model.weights)
    assert depth == {"vgg16": 16, "resnet18": 18 + 3}[network]  # three shortcuts have weights


def test_two_embeddings_learn_who_likes_what(capsys):
    """Each user likes half of the products, so no mean of a user or product says anything."""
    user, product = np.random.default_rng(0).integers(20, size=(2, 8000))
    rows = [f"u{u},p{p},{2 + 2 * ((u + p) % 2)}\n" for u, p in zip(user, product, strict=True)]
    Path("build/ratings").mkdir(parents=True)
    for name, part in (("train", rows[500:]), ("test", rows[:500])):
        Path(f"build/ratings/{name}.csv").write_text("user,product,rating\n" + "".join(part))
    small = "--epochs 16 --set user.in_dim=21 --set product.in_dim=21"
    run = command(capsys, f"train examples/ratings/ratings.ini -o m.safetensors {small}")
    assert run["test"]["loss"] < 0.1  # the mean rating has 1


@pytest.mark.skipif(
    not Path("/usr/lib/R/site-library/dslabs").is_dir(), reason="needs Debian's r-cran-dslabs"
)
def test_movielens_becomes_two_tables(capsys):
    script("examples/ratings/prepare.py", "data")
    out = capsys.readouterr().out
    assert figure(out, "film and user:") < figure(out, "the mean rating:")
    train, test = (Path(f"data/{name}.csv").read_text().splitlines() for name in ("train", "test"))
    assert (len(train), len(test)) == (90_005, 10_001)
    assert set(train) & set(test) == {"user,product,rating"}


def test_q_learning_keeps_the_pole_up_longer_than_chance(capsys):
    script("examples/cartpole.py", "--steps", 4000, "--episodes", 3)
    out = capsys.readouterr().out
    assert figure(out, "learned policy:") > 3 * figure(out, "random policy:")


def test_the_lstm_learns_to_spell(capsys):
    words = ["apple", "banana", "cherry", "damson"]
    Path("text").write_text(" ".join(np.random.default_rng(0).choice(words, 3000)))
    script("examples/characters.py", "text", "--unit", 32, "--epochs", 12, "--threads", 1)
    out = capsys.readouterr().out
    # Two bits choose a word of 6.75 characters. Less would mean that the labels leak.
    assert 0.28 < figure(out, "epoch 12:") < 1 < figure(out, "letter frequencies:")
    assert np.mean([word in words for word in out.splitlines()[-1].split()]) > 0.7


def test_the_custom_types_come_near_the_true_quantile(capsys):
    script("examples/custom.py")
    out = capsys.readouterr().out
    best = figure(out, "the true quantile:")
    assert figure(out, "the model:") < 1.1 * best < figure(out, "a constant:")


@pytest.mark.parametrize("name", ["Snake", "Pinball", "RmsProp"])
def test_the_custom_types_conform(name):
    assert main(["check", f"examples/custom.py:{name}"]) == 0
