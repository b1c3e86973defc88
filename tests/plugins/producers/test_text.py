import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.plugins.backbones.tiny_folders import TinyBert

STORED = Path(__file__).parents[1] / "formats" / "stored" / "version1-text.safetensors"
TEXTS, IDS = ["red , sky ; red", "the ;\tgrass"], [[2, 4, 10, 6, 11, 4, 3], [2, 9, 11, 7, 3, 0, 0]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return TinyBert().write(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def read(tmp_path, folder):
    """The ids and the labels that a table gives a model of two outputs, as it trains."""

    def read(table, inputs=("ids",), **keys):
        (path := tmp_path / "t.csv").write_text(table, newline="")
        layers = [nn.layer("input", name=name, input_shape=7) for name in inputs]
        layers += [nn.layer("addition", input_layers=inputs), nn.layer("fully_connected", unit=2)]
        model, count = nn.Model(layers, loss="mse"), 2
        ports = {"inputs": model.inputs, "labels": model.labels}
        order = {"input_file_order": range(len(inputs)), "label_file_order": [0]}
        producer = nn.producer("text", path=path, **{"tokenizer": folder / "tokenizer.json"} | keys)
        try:
            producer.open(nn.DataContext(**ports, **order, needs_labels=True, seed=0, epochs=1))
            count = producer.length()
            room = ([(p, np.empty((count, *p.shape.sample))) for p in of] for of in ports.values())
            producer.read(np.arange(count), batch := nn.Batch(*room, range(count)))
        finally:
            producer.close()
        return [array.reshape(count, -1).tolist() for array in (*batch.inputs, *batch.labels)]

    return read


@pytest.mark.parametrize(
    "table",
    [
        'text,kind\n"{}",b\n"{}",a\n',
        '\ufeffMy sayings\r\n\r\nkind;saying\r\nb;"{}"\r\na;"{}"\r\n',
        'id\tText\tClass\n1\t{}\t1\n2\t"{}"\t0\n',
        '"{}",b\n"{}",a\n',
    ],
)
def test_tables_as_people_write_them(read, table):
    assert read(table.format(*TEXTS)) == [IDS, [[0, 1], [1, 0]]]


def test_labels_may_have_a_column_for_each_output(read):
    table = 'text;p;q\n"{}";0,5;1\n"{}\n";1;0\n'.format(*TEXTS)
    assert read(table, labels="p:q") == [IDS, [[0.5, 1], [1, 0]]]


def test_a_first_row_whose_label_recurs_is_a_sample(read):
    assert len(read("red,a\nsky,b\ngrass,a\n")[0]) == 3


def test_a_long_text_keeps_its_last_mark_and_is_counted(read):
    with pytest.warns(UserWarning, match="1 text lost the end, since .* is 7 tokens"):
        ids, _ = read(f"text,kind\n{'sky ' * 6},a\n{'red ' * 5},b\n")
    assert ids == [[2, *[6] * 5, 3], [2, *[4] * 5, 3]]


@pytest.mark.parametrize("by_name", [False, True])
def test_a_tokenizer_pads_with_its_own_mark(read, tmp_path, folder, by_name):
    described = json.loads((folder / "tokenizer.json").read_text())
    described["model"]["vocab"] |= {"<pad>": 12}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    mark = {"id": 12, "content": "<pad>", "special": True, **flags}
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 12, "pad_type_id": 0}
    padding |= {"pad_token": "<pad>", "pad_to_multiple_of": None}
    described |= {"added_tokens": [mark]} if by_name else {"padding": padding}
    (own := tmp_path / "own.json").write_text(json.dumps(described))
    found = read("text,kind\nred,a\nsky,b\n", tokenizer=own)
    assert found[0][0] == [2, 4, 3, 12, 12, 12, 12]


def test_a_second_tokenizer_is_not_dropped_in_silence(tmp_path, folder):
    (other := tmp_path / "o.json").write_text((folder / "tokenizer.json").read_text() + " ")
    (table := tmp_path / "t.csv").write_text("text,kind\nred,a\nsky,b\n")
    model = nn.Model([nn.backbone(folder), nn.layer("fully_connected", unit=2)], loss="mse")
    model.predict(nn.producer("text", path=table, tokenizer=folder / "tokenizer.json"))
    with pytest.warns(UserWarning, match="o.json is not used"):
        model.predict(nn.producer("text", path=table, tokenizer=other))


def test_a_mask_and_segments_are_filled_by_their_names(read):
    names = "attention_mask", "input_ids", "token_type_ids"
    mask, ids, types, _ = read('text,kind\n"{}",b\n"{}",a\n'.format(*TEXTS), names)
    assert (mask, ids, types) == (np.sign(IDS).tolist(), IDS, [[0] * 7] * 2)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("text,kind\nred,a\n,b\n", {}, "row 3, column 'text': the cell is empty"),
        ("text,kind\nred sky,a\nsky,\nred,b\n", {}, "row 3, column 'kind': the cell is empty"),
        ("text,kind\nred,a\nred, sky,b\nsky,b\n", {}, "row 3 has 3 cells.*needs quotes"),
        ("text,kind\n", {}, "no samples below it"),
        ("text\nred\n", {}, r"found 0 label column\(s\)"),
        ("red\nsky\n", {}, r"row 1 \(red\) could be the header or a sample"),
        ("text,kind\nred,a\n", {"labels": "text"}, "both the input and a label"),
        ("text,kind\nred,a\n", {"inputs": ("a", "b")}, "text needs one row of token ids"),
    ],
)
def test_a_bad_table_is_one_error(read, table, keys, message):
    with pytest.raises(nn.Error, match=message):
        read(table, **keys)


def test_the_commands_take_tables_of_text_and_a_checkpoint_needs_no_folder(
    tmp_path, folder, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder, "bert")
    Path("m.ini").write_text(
        "[Model]\nloss = cross\nepochs = 20\nthreads = 1\n[Optimizer]\ntype = adam\n"
        "learning_rate = 0.3\n[net]\nbackbone = bert\n"
        "[out]\ntype = fully_connected\nunit = 2\nactivation = softmax\n"
    )
    Path("t.csv").write_text("kind,saying\nup,the sky\ndown,green grass\nup,sky\ndown,grass\n")
    Path("new.csv").write_text("Saying\nGrass\nsky\n")
    assert not main(["train", "m.ini", "--data", "t.csv", "-o", "m.safetensors"])
    shutil.rmtree("bert")
    assert not main(["eval", "m.safetensors", "--data", "t.csv", "--json"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["samples"] == 4
    assert not main(["predict", "m.safetensors", "new.csv", "--json"])
    predictions = json.loads(capsys.readouterr().out.splitlines()[-1])["predictions"]
    assert [each["name"] for each in predictions] == ["down", "up"]

    model = nn.Model.load("m.safetensors")
    assert model.evaluate(np.array(["sky", "grass"]), ["up", "down"]).accuracy == 1
    model.save("again.ini")
    notes = nn.Model.load("again.ini").description.settings.data_notes
    assert notes == model.description.settings.data_notes
    for x, message in ((["sky", None], "sample 1 .* is None"), ("sky", r"in a list")):
        with pytest.raises(nn.Error, match=message):
            model.predict(x)


def test_a_stored_tokenizer_still_reads():
    assert nn.Model.load(STORED).predict(TEXTS).tolist() == IDS
