import numpy as np
import pytest
from safetensors.numpy import load_file

import nntrainer_core as nn
from tests.plugins.commands.running import runner
from tests.support import dense, same_weights, small_classifier, small_data, source


def make(seed=0, **units):
    layers = [dense(unit, name=name.replace("_", "/")) for name, unit in units.items()]
    return nn.Model([source(3), *layers], loss="mse", optimizer="adam", seed=seed)


def both(*layers):
    return tuple(f"{layer}/{name}" for layer in layers for name in ("weight", "bias"))


@pytest.fixture
def path(tmp_path):
    model = make(seed=1, body_a=4, body_b=4, old=4, head=2)
    model.fit(np.ones((4, 3)), np.ones((4, 2)), epochs=2)
    model.save(tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.fixture
def changed():
    return make(body_a=4, body_b=4, new=4, head=5)


def test_partial_takes_what_fits_and_reports_the_rest(path, changed):
    before, report = dict(changed.weights), changed.load_weights(path, partial=True)
    assert report.loaded == both("body/a", "body/b")
    assert (report.missing, report.surplus, report.skipped) == (both("new"), both("old"), ())
    assert tuple(report.mismatched) == both("head")
    assert "head/bias (the file holds (2,), but the model needs (5,))" in str(report)
    assert same_weights(changed, before | {name: load_file(path)[name] for name in report.loaded})
    assert (changed.epoch, changed.iteration) == (0, 0)


@pytest.mark.parametrize(
    ("pattern", "loaded"),
    [
        ("HEAD", both("body/a", "body/b", "old")),
        ("body", both("old", "head")),
        ("body/*", both("old", "head")),
        ("*/b", both("body/a", "old", "head")),
        ("*/weight", ("body/a/bias", "body/b/bias", "old/bias", "head/bias")),
    ],
)
def test_a_pattern_names_layers_their_holders_or_weights(path, pattern, loaded):
    model = make(body_a=4, body_b=4, old=4, head=2)
    before, report = dict(model.weights), model.load_weights(path, skip=pattern)
    assert report.loaded == loaded
    assert set(report.skipped) == before.keys() - set(loaded)
    assert same_weights(model, before | {name: load_file(path)[name] for name in loaded})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, r"skip=\['head', 'new', 'old'\].*partial=True"),
        ({"skip": ["head", "new"]}, r"holds 'old/weight' and 1 more.*skip=\['old'\]"),
        ({"skip": "haed", "partial": True}, "matches 'haed'. Did you mean 'head'"),
        ({"skip": "body", "partial": True}, "none of its weights fits"),
        ({"skip": 3}, "needs patterns"),
    ],
)
def test_a_mismatch_that_was_not_allowed_changes_nothing(path, changed, keywords, message):
    before = dict(changed.weights)
    with pytest.raises(nn.Error, match=message):
        changed.load_weights(path, **keywords)
    assert same_weights(changed, before)


def test_progress_brings_the_state_of_the_loaded_weights_alone(path, changed, tmp_path):
    changed.load_weights(path, skip=["head", "new", "old"], progress=True)
    changed.save(tmp_path / "new.safetensors")
    old, new = load_file(path), load_file(tmp_path / "new.safetensors")
    assert changed.epoch == 2
    assert old["body/a/weight:m"].any()
    assert np.array_equal(new["body/a/weight:m"], old["body/a/weight:m"])
    assert not new["head/weight:m"].any()


def test_a_checkpoint_opens_with_a_new_head(path):
    with pytest.raises(nn.Error, match=r"skip=\['head'\] \(--skip 'head'\)\.$"):
        nn.Model.load(path, overrides={"head.unit": 7})
    model = nn.Model.load(path, overrides={"head.unit": 7}, skip="head")
    assert np.array_equal(model.weights["old/weight"], load_file(path)["old/weight"])
    assert (model.weights["head/weight"].shape, model.iteration) == ((4, 7), 0)


def test_a_damaged_name_does_not_pass_for_a_changed_layer(path, changed):
    path.write_bytes(path.read_bytes().replace(b'"body/a/bias":{', b'"body/a/bids":{'))
    with pytest.raises(nn.Error, match="damaged: its tensor 'body/a/bias' is missing"):
        changed.load_weights(path, partial=True)


def test_a_bin_loads_only_whole(tmp_path):
    model = small_classifier()
    model.save(tmp_path / "m.bin")
    assert model.load_weights(tmp_path / "m.bin") == nn.LoadReport(tuple(model.weights))
    for keywords in ({"skip": "head"}, {"partial": True}):
        with pytest.raises(nn.Error, match=r"has no names.*nntrainer convert"):
            model.load_weights(tmp_path / "m.bin", **keywords)


def test_the_commands_take_both_flags(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, run = small_classifier(), runner(capsys)
    model.fit(*small_data(4))
    model.save("a.safetensors")
    model.save("a.ini")
    start = ["convert", "a.ini", "b.safetensors", "--set", "head.unit=5", "--weights"]
    assert "--skip 'head'" in run(*start, "a.safetensors").error
    assert "--partial needs --weights" in run(*start[:-1], "--partial").error
    skipping = run(*start, "a.safetensors", "--skip", "head", "--json")
    assert tuple(skipping.json["weights"]["skipped"]) == both("head")
    assert "Of another shape: head/weight" in run(*start, "a.safetensors", "--partial").out
    assert np.array_equal(load_file("b.safetensors")["conv/filter"], model.weights["conv/filter"])
    data = ["--set", "train_set.type=random", "--set", "head.unit=5"]
    trained = run("train", "a.safetensors", *data, "--skip", "head", "--epochs", 1, "--json")
    assert trained.json["epoch"] == len(trained.json["history"]) == 1
