import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.plugins.commands.running import samples

TRAIN = ["train", "bare.ini", "-o", "m.safetensors", "--with", "standardize=true", "--data"]
NAMES = ["=1+1", "cat", "dog"]


def test_from_a_folder_of_images_to_a_class_name(run):
    for i, (x, y) in enumerate(zip(*samples("train"), strict=True)):
        (folder := Path("pets", NAMES[y])).mkdir(parents=True, exist_ok=True)
        Image.fromarray((x * 190).astype("u1").reshape(2, 2)).save(folder / f"{i}.png")
    assert run(*TRAIN, "pets").status == 0
    assert run("eval", "m.safetensors", "--data", "pets", "--json").json["accuracy"] == 1
    photo = next(Path("pets/dog").iterdir())
    lines = run("predict", "m.safetensors", photo, "pets/cat", "--limit", 2).out.splitlines()
    assert lines[0].startswith(f"{photo}: dog, score 0.")
    assert lines[1].startswith("pets/cat/")
    assert ": cat, score" in lines[1]


def test_from_a_table_to_a_table_that_runs_no_formula(run):
    x, y = samples("train")
    rows = (",".join([*map(str, 100 * row + 500), NAMES[k]]) for row, k in zip(x, y, strict=True))
    Path("t.csv").write_text("a,b,c,d,kind\n" + "\n".join(rows))
    Path("new.csv").write_text("id;D;C;B;A\n1;510;510;510;610,5\n2;510;610;510;510\n")
    assert run(*TRAIN, "t.csv").status == 0
    found = run("predict", "bare.ini", "new.csv", "--weights", "m.safetensors", "--json").json
    assert [each["name"] for each in found["predictions"]] == ["=1+1", "dog"]
    run("predict", "m.safetensors", "new.csv", "-o", "out.csv")
    table = list(csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row[:2] for row in table] == [["sample", "class"], ["0", "'=1+1"], ["1", "dog"]]
    assert "one of the inputs" in run("predict", "m.safetensors", "t.csv", "-o", "t.csv").error


def test_the_checkpoint_names_the_data_that_it_was_trained_on(run):
    x, y = samples("train")
    np.savez("few.npz", x=x[:10], y=y[:10])
    given = ["--data", "few.npz", "--validation-split", 0.3, "--epochs", 1]
    given += ["--set", "test_set.type=random"]
    first = run("train", "bare.ini", "-o", "m.safetensors", *given, "--json").json
    score = run("eval", "m.safetensors", "--on", "valid", "--json").json
    assert first["history"][0]["validation"] == {
        k: score[k] for k in ("loss", "accuracy", "samples")
    }
    again = run("train", "m.safetensors", "--epochs", 2, "--json").json
    assert again["history"][0]["samples"] == 7


def test_other_inputs_do_not_get_the_labels_of_the_models_own(run):
    x, y = samples("train")
    for name, values in {"x": x, "y": y, "other": x[::-1]}.items():
        np.save(name, values)
    own = [f"--set=train_set.{each}" for each in ("type=npy", "path=x.npy", "labels=y.npy")]
    assert "labels" in run("train", "bare.ini", *own, "--data", "other.npy").error


@pytest.mark.parametrize(
    "words",
    [
        ["train", "--data", "d.npz"],
        ["eval", "--data", "d.npz"],
        ["predict", "d.npz"],
        ["predict", "d.npz", "-o", "out.csv"],
    ],
)
def test_the_json_says_which_weights_were_taken(run, trained, words):
    np.savez("d.npz", **dict(zip("xy", samples("train"), strict=True)))
    *loaded, skipped = trained.weights
    chosen = ["--weights", "trained.safetensors", "--skip", skipped]
    report = run(words[0], "bare.ini", *words[1:], *chosen, "--json").json["weights"]
    assert (report["loaded"], report["skipped"]) == (loaded, [skipped])


def test_a_run_resumes_from_a_bin(run):
    for name, epochs in ("whole.bin", 2), ("parts.bin", 1), ("parts.bin", 2):
        result = run("train", "model.ini", "-o", name, "--resume", "--epochs", epochs, "--json")
    assert [each["epoch"] for each in result.json["history"]] == [2]
    assert Path("parts.bin").read_bytes() == Path("whole.bin").read_bytes()


@pytest.mark.parametrize("standardize", ["true", "false"])
def test_a_resumed_run_on_a_table_saves_the_same_bytes(run, standardize):
    rows = (f"{i},{i % 5},{i % 4},1,{NAMES[i % 3]}\n" for i in range(12))
    Path("t.csv").write_text("a,b,c,d,kind\n" + "".join(rows))
    train = ["train", "bare.ini", "--data", "t.csv", "--with", f"standardize={standardize}"]
    for name, epochs in ("whole", 2), ("parts", 1), ("parts", 2):
        run(*train, "-o", f"{name}.safetensors", "--resume", "--epochs", epochs)
    assert Path("parts.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()
