"""Files that NNTrainer wrote, at the tolerances that their README gives."""

import warnings

import numpy as np
import pytest
from safetensors.numpy import load_file

import nntrainer_core as nn
from tests.plugins.commands.running import runner
from tests.support import SHARED, needs_shared

pytestmark = needs_shared

SAMPLES = SHARED / "compat" / "samples"
each_sample = pytest.mark.parametrize("name", ["branches", "frozen", "recurrent", "two_inputs"])
each_description = pytest.mark.parametrize("file", ["model.ini", "saved.ini"])


def assert_predicts(model, name):
    with np.load(SAMPLES / name / "expected.npz") as data:
        inputs, expected = {key: data[key] for key in data if key != "output"}, data["output"]
    found = model.predict(inputs)
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-5, rtol=0)


def tensors(description, weights, folder):
    model = nn.Model.load(description)
    model.load_weights(weights)
    model.save(folder / "tensors.safetensors")
    return load_file(folder / "tensors.safetensors")


@each_sample
@each_description
def test_predictions_are_nntrainers(name, file, tmp_path):
    nn.Model.load(SAMPLES / name / file).save(tmp_path / "ours.ini")
    for path, keywords in [
        (SAMPLES / name / file, {"optimizer": None}),
        (tmp_path / "ours.ini", {}),
    ]:
        model = nn.Model.load(path, **keywords)
        model.load_weights(SAMPLES / name / "before.bin")
        assert_predicts(model, name)


@each_sample
@each_description
def test_we_write_back_the_very_bytes(name, file, tmp_path):
    model = nn.Model.load(SAMPLES / name / file)
    model.load_weights(SAMPLES / name / "before.bin")
    model.save(tmp_path / "m.bin")
    assert (tmp_path / "m.bin").read_bytes() == (SAMPLES / name / "before.bin").read_bytes()


@each_sample
@each_description
def test_training_goes_on_as_it_did_there(name, file, tmp_path, capsys):
    folder, ours = SAMPLES / name, tmp_path / "after.bin"
    settings = ["continue_train=true", "epochs=5", f"save_path={ours}"]
    words = [word for each in settings for word in ("--set", f"model.{each}")]
    outcome = runner(capsys)("train", folder / file, "--weights", folder / "before.bin", *words)
    assert (outcome.status, outcome.err) == (0, "")
    theirs = folder / "after.bin"
    assert ours.stat().st_size == theirs.stat().st_size
    assert ours.read_bytes()[-8:] == theirs.read_bytes()[-8:]
    found, expected = (tensors(folder / file, path, tmp_path) for path in (ours, theirs))
    assert any(":" in key for key in expected) == (name != "two_inputs")
    for key, values in expected.items():
        tolerance = 1e-4 * np.abs(values).max() if ":" in key else 1e-5
        np.testing.assert_allclose(found[key], values, atol=tolerance, rtol=0, err_msg=key)


def test_without_continue_train_a_run_starts_afresh_from_the_weights(tmp_path, capsys):
    folder, run = SAMPLES / "frozen", runner(capsys)
    (tmp_path / "bare.bin").write_bytes((folder / "before.bin").read_bytes()[: 4 * 2104])
    for name, weights in [("a.bin", folder / "before.bin"), ("b.bin", tmp_path / "bare.bin")]:
        words = ["--weights", weights, "-o", tmp_path / name, "--json"]
        history = run("train", folder / "model.ini", *words).json["history"]
        assert [each["epoch"] for each in history] == [1, 2, 3]
    assert (tmp_path / "a.bin").read_bytes() == (tmp_path / "b.bin").read_bytes()


def test_an_explicit_save_has_good_weights_and_no_state():
    model = nn.Model.load(SAMPLES / "branches" / "model.ini")
    with warnings.catch_warnings(action="error"):
        model.load_weights(SAMPLES / "branches" / "explicit.bin", progress=False)
    assert_predicts(model, "branches")
    with pytest.warns(UserWarning, match="starts afresh"):
        model.load_weights(SAMPLES / "branches" / "explicit.bin")
    assert (model.epoch, model.iteration) == (3, 3)
