from pathlib import Path

import numpy as np
import pytest

from tests.plugins.commands.running import probabilities, samples, write_idx


def expected(model, x, y):
    p = probabilities(model, x)
    matrix = np.eye(3, dtype=int)[y].T @ np.eye(3, dtype=int)[p.argmax(1)]
    return {
        "loss": pytest.approx(-np.log(p[np.arange(len(y)), y]).mean(), rel=1e-5),  # float32 sums
        "accuracy": pytest.approx(np.mean(p.argmax(1) == y)),
        "samples": len(y),
        "top_k": {},
        "confusion": {
            "classes": 3,
            "class_names": None,
            "matrix": matrix.tolist(),
            "pairs": [[i, j, matrix[i, j]] for i, j in np.argwhere(matrix)],
        },
    }


@pytest.mark.parametrize(
    ("flags", "name"), [([], "test"), (["--on", "train"], "train"), (["--on", "valid"], "valid")]
)
def test_it_scores_the_chosen_set(run, trained, flags, name):
    outcome = run("eval", "trained.safetensors", *flags, "--json")
    assert outcome.json == {"data": f"{name}_set", **expected(trained, *samples(name))}
    assert outcome.err == ""


def test_without_a_test_set_it_takes_the_validation_set(run):
    sets = ["--set", "valid_set.type=file", "--set", "valid_set.path=valid.dat"]
    assert run("eval", "bare.ini", *sets, "--json").json["samples"] == 21
    assert "no [test_set]. Give --on valid" in run("eval", "bare.ini", *sets, "--on", "test").error


def test_initial_weights_are_warned_of(run, trained):
    assert "initial" in run("eval", "model.ini").err
    outcome = run("eval", "model.ini", "--weights", "trained.safetensors", "--json")
    assert outcome.err == ""
    assert outcome.json["loss"] == expected(trained, *samples("test"))["loss"]


@pytest.mark.parametrize("labels", ["y.npy", "y.idx", "y.raw"])
def test_it_scores_files_with_labels_in_any_format(run, trained, labels):
    x, y = samples("valid")
    y[:5] = (y[:5] + 1) % 3
    np.save("x.npy", x)
    np.save("y.npy", y)
    write_idx(Path("y.idx"), y)
    np.eye(3, dtype="<f4")[y].tofile("y.raw")
    outcome = run("eval", "trained.safetensors", "--inputs", "x.npy", "--labels", labels, "--json")
    assert outcome.json == {"data": "x.npy", **expected(trained, x, y)}


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([0, 1, 2], "y.npy holds 3 samples, but it needs 2"),
        ([0, 3], "y.npy: sample 1 (counting from 0) has the label 3"),
        (np.zeros((2, 5)), "y.npy: it holds an array of shape (2, 5)"),
    ],
)
def test_labels_that_do_not_fit_are_refused(run, y, cause):
    np.save("x.npy", np.zeros((2, 4)))
    np.save("y.npy", y)
    assert cause in run("eval", "bare.ini", "--inputs", "x.npy", "--labels", "y.npy").error


def test_inputs_need_labels(run):
    assert "need each other" in run("eval", "bare.ini", "--inputs", "x.npy").error


def test_it_prints_top_k_and_the_matrix(run, trained):
    outcome = run("eval", "trained.safetensors", "--top-k", 3, "--top-k", 1, "--json")
    assert outcome.json["top_k"] == {"1": outcome.json["accuracy"], "3": 1}
    assert "Top-3 accuracy 100.00%" in outcome.out
    assert "label \\ predicted" in outcome.out


def test_json_has_no_whole_matrix_for_many_classes(run):
    np.save("x.npy", np.zeros((2, 4)))
    np.save("y.npy", [3, 9999])
    files = ["--inputs", "x.npy", "--labels", "y.npy"]
    result = run("eval", "bare.ini", "--set", "head.unit=10000", *files, "--json").json
    assert result["top_k"] == {"5": 0.5}  # all outputs tie
    assert result["confusion"]["pairs"] == [[3, 0, 1], [9999, 0, 1]]
    assert result["confusion"]["matrix"] is None
