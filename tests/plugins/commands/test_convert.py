from pathlib import Path

import pytest

import nntrainer_core as nn
from tests.support import same_weights


def test_a_model_goes_to_nntrainers_files_and_back_unchanged(run, trained):
    assert run("convert", "trained.safetensors", "m.ini").err == ""
    outcome = run("convert", "trained.safetensors", "m.bin", "--json")
    assert outcome.json == {"saved": "m.bin", "size_bytes": 12 * 15 + 12}
    assert run("convert", "m.ini", "back.safetensors", "--weights", "m.bin").err == ""
    assert Path("back.safetensors").read_bytes() == Path("trained.safetensors").read_bytes()


def test_it_can_change_keys_and_leave_out_what_only_training_needs(run, trained):
    words = ["--inference", "--set", "model.batch_size=1"]
    assert run("convert", "trained.safetensors", "small.safetensors", *words).status == 0
    model = nn.Model.load("small.safetensors")
    assert same_weights(model, trained)
    described = model.description
    assert (model.batch_size, described.optimizer, described.data_sets) == (1, None, {})


def test_it_says_when_weights_are_missing_or_left_out(run, trained):
    assert "gets the initial ones" in run("convert", "model.ini", "new.bin").err
    assert "were left out" in run("convert", "model.ini", "new.ini", "--weights", "new.bin").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.ini trained.safetensors", "initial ones would replace trained.safetensors"),
        ("trained.safetensors m.txt", "found '.txt', but it needs .bin or"),
        ("model.ini nowhere/m.ini", "cannot write nowhere/m.ini"),
        ("m.bin m.safetensors", "a .bin describes no model"),
        ("model.ini m.bin --weights none.bin", "none.bin: cannot be read"),
    ],
)
def test_a_refusal_writes_nothing(run, trained, words, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run("convert", *words.split()).error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
