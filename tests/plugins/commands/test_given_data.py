import csv
from pathlib import Path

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
