import gzip
import os
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import probabilities, samples, write_idx
from tests.support import dense, source

X, Y = samples("valid")


def test_a_classifier_gives_class_and_score(run, trained):
    np.save("x.npy", X)
    outcome = run("predict", "trained.safetensors", "x.npy", "--json")
    scores = probabilities(trained, X).max(1)
    assert outcome.json["predictions"] == [
        {"class": y, "score": pytest.approx(score, rel=1e-5)}
        for y, score in zip(Y, scores, strict=True)
    ]
    assert outcome.out.splitlines()[20] == f"20: class {Y[20]}, score {scores[20]:.4f}"
    assert outcome.err == ""


def test_files_of_every_format_are_read_in_turn_up_to_the_limit(run, trained):
    pixels = np.arange(44).reshape(11, 2, 2) * 5
    np.save("flat.npy", np.asfortranarray(X.astype(">f8")))
    np.save("one.npy", X[3].reshape(2, 2))
    write_idx(Path("images-idx3-ubyte"), pixels)
    Path("images.gz").write_bytes(gzip.compress(Path("images-idx3-ubyte").read_bytes()))
    X.tofile("x.raw")
    files = ["flat.npy", "one.npy", "images-idx3-ubyte", "images.gz", "x.raw", "flat.npy"]

    outcome = run("predict", "trained.safetensors", *files, "--limit", 54, "-o", "p.npy", "--json")

    scaled = pixels.reshape(-1, 4) / 255
    x = np.vstack([X, X[3:4], scaled, scaled, X[:10]])
    assert outcome.json == {"samples": 54, "saved": ["p.npy"]}
    np.testing.assert_allclose(np.load("p.npy"), probabilities(trained, x), rtol=1e-5)


@pytest.mark.parametrize(
    ("unit", "activation", "loss", "prediction"),
    [
        (1, "sigmoid", "cross", {"class": 0, "score": 1 / (1 + np.exp(-2))}),
        (1, None, "cross_sigmoid", {"class": 0, "score": 1 / (1 + np.exp(-2))}),
        (2, None, "cross_softmax", {"class": 0, "score": 0.5}),
        (2, "softmax", None, {"class": 0, "score": 0.5}),
        (1, None, "mse", {"values": [-2]}),
        (2, "relu", None, {"values": [0, 0]}),
    ],
)
def test_the_end_of_the_model_decides_between_classes_and_values(
    run, unit, activation, loss, prediction
):
    end = dense(unit, weight_initializer="ones", **{"activation": activation} if activation else {})
    nn.Model([source(2), end], loss=loss).save("m.safetensors")
    np.save("x.npy", [[-0.5, -1.5]])
    (found,) = run("predict", "m.safetensors", "x.npy", "--json").json["predictions"]
    assert found == (prediction if "values" in prediction else pytest.approx(prediction))


def test_several_inputs_and_outputs_take_a_file_each(run):
    layers = [
        source(2, name="a"),
        source(2, name="b"),
        nn.layer("addition", name="sum", input_layers="a,b"),
        dense(1, name="total", input_layers="a", weight_initializer="ones"),
    ]
    nn.Model(layers).save("m.safetensors")
    np.save("a.npy", [[1, 2], [3, 4]])
    np.save("b.npy", [[10, 20], [30, 40]])
    words = ["predict", "m.safetensors", "a.npy", "b.npy"]

    assert run(*words).out == "0: sum 11 22; total 3\n1: sum 33 44; total 7\n"
    run(*words, "-o", "sum.npy", "-o", "total.npy")
    assert np.load("sum.npy").tolist() == [[11, 22], [33, 44]]
    assert np.load("total.npy").tolist() == [[3], [7]]
    assert "each of its inputs: a, b" in run(*words[:-1]).error
    assert "each output of the model: sum, total" in run(*words, "-o", "sum.npy").error


def test_a_sample_with_nan_has_no_class(run, trained):
    np.save("x.npy", [[np.nan, 0, 0, 0]])
    outcome = run("predict", "trained.safetensors", "x.npy", "--json")
    assert outcome.json["predictions"] == [{"class": None, "score": None}]


def test_initial_weights_are_warned_of(run):
    np.save("x.npy", X)
    assert "initial" in run("predict", "bare.ini", "x.npy").err


class Tripwire:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.npy", "No such file"),
        ("shape.npy", "shape (2, 5), but the input 'features' needs samples of 1:2:2"),
        ("objects.npy", "a pickle is never loaded"),
        ("words.npy", "needs numbers"),
        ("cut.npy", "cut short"),
        ("archive.npz", "holds the arrays 'arr_0', 'arr_1'"),
        ("cut.raw", "20 bytes end inside a sample"),
        ("cut.idx", "cut short"),
        ("empty.raw", "no samples"),
        ("folder", "needs JPEG, PNG or BMP images"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(run, name, cause):
    np.save("shape.npy", np.zeros((2, 5)))
    np.save("objects.npy", np.array([Tripwire()] * 4))
    np.save("words.npy", ["a", "b", "c", "d"])
    np.save("cut.npy", X)
    os.truncate("cut.npy", 200)
    np.savez("archive.npz", X, X)
    Path("cut.raw").write_bytes(bytes(20))
    write_idx(Path("cut.idx"), np.zeros((3, 2, 2)))
    os.truncate("cut.idx", 20)
    Path("empty.raw").touch()
    Path("folder").mkdir()
    before = sorted(os.listdir())

    error = run("predict", "bare.ini", name, "-o", "out.npy").error
    assert name in error
    assert cause in error
    assert sorted(os.listdir()) == before


def test_the_output_must_be_npy(run):
    assert "suffix .npy" in run("predict", "bare.ini", "x.npy", "-o", "bare.ini").error


def test_the_logits_of_an_onnx_file_are_called_raw_until_a_loss_says_what_they_are(run):
    nn.Model([source(2), dense(3, name="fc")], seed=1).save("m.onnx")
    np.save("x.npy", x := np.array([[3, -4]], np.float32))
    logits = nn.Model.load("m.onnx").predict(x)[0]
    raw = run("predict", "m.onnx", "x.npy", "--json")
    assert raw.json["predictions"][0]["values"] == pytest.approx(logits.tolist())
    assert "raw values" in raw.err
    flag = raw.err.partition("--set ")[2].split()[0]
    named = run("predict", "m.onnx", "x.npy", "--json", "--set", flag)
    score = np.exp(logits.max()) / np.exp(logits).sum()
    assert named.json["predictions"] == [pytest.approx({"class": logits.argmax(), "score": score})]
    assert not named.err
    nn.Model([source(2), dense(3, activation="softmax")]).save("soft.onnx")
    assert not run("predict", "soft.onnx", "x.npy").err
