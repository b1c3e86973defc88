"""A file that any release wrote opens in every later one.

The files in stored/ were saved by the product and are never written again: a new format version
adds files of its own.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import nntrainer_core as nn
from tests.support import same_weights

STORED = Path(__file__).resolve().parent / "stored"
X = np.sin(np.arange(4 * 32) ** 2).reshape(4, 2, 4, 4)
Y = [0, 1, 2, 1]


@pytest.fixture(params=["safetensors", "ini"])
def model(request):
    model = nn.Model.load(STORED / f"version1.{request.param}")
    if request.param == "ini":
        model.load_weights(STORED / "version1.safetensors")
    return model


def test_version_1_predicts_what_it_did(model):
    saved = [[0.8641913, 0.0820306, 0.0537781], [0.6863011, 0.0971004, 0.2165985]]
    assert_allclose(model.predict(X[:2]), saved, atol=1e-5)  # instruction sets round differently


def test_version_1_trains_on_as_it_did(model):
    assert (model.epoch, model.iteration, model.batch_size) == (3, 3, 4)
    losses = [model.train_step(X, Y) for _ in range(3)]
    assert losses == pytest.approx([1.770163, 1.522002, 1.338382], abs=1e-4)


def test_version_1_finds_its_data_beside_it(model):
    assert model.description.data_sets["train_set"].path == STORED / "data #1" / "train.dat"


def test_version_1_goes_on_within_an_epoch_as_it_did():
    model = nn.Model.load(STORED / "version1-within-epoch.safetensors")
    assert (model.epoch, model.iteration) == (1, 4)
    early = nn.callback("early_stopping", min_delta=9, patience=2, restore_best=False)
    history = model.fit(np.tile(X, (2, 1, 1, 1)), Y * 2, epochs=9, callbacks=[early])
    assert history.loss == pytest.approx([1.547063, 1.22099], abs=1e-4)
    assert history[-1].validation.loss == pytest.approx(1.924143, abs=1e-4)


def test_version_1_keeps_what_was_learnt_from_a_table_and_an_open_group():
    model = nn.Model.load(STORED / "version1-table.safetensors")
    assert (model.class_names, model.iteration, model.updates) == (("cat", "dog"), 5, 1)
    assert model.skipped_updates == {"hidden": 0, "out": 0}
    found = model.predict(nn.producer("csv", path=STORED / "table.csv"))[:2, 0]
    assert_allclose(found, [0.691869, 0.197117], atol=1e-5)
    assert model.fit(epochs=2).loss == pytest.approx([0.555237, 0.465826], abs=1e-4)


def test_version_1_knows_the_frozen_weights_that_were_trained_before(tmp_path):
    """Its layer fc was trained on from version1-base, and then frozen."""
    model = nn.Model.load(STORED / "version1-staged.safetensors")
    assert model.weights.trainable == ("head/weight", "head/bias")
    model.save_adapter(adapter := tmp_path / "me.safetensors")
    assert set(load_file(adapter)) == {"fc/weight", "fc/bias", *model.weights.trainable}
    assert same_weights(nn.Model.load(STORED / "version1-base.safetensors", adapter=adapter), model)


def test_version_1_knows_the_data_of_its_unfinished_epoch():
    x, y = np.arange(12 * 12).reshape(12, 3, 4) % 17 / 8 - 1, np.arange(12) % 2
    same, other = (nn.Model.load(STORED / "version1-staged.safetensors") for _ in range(2))
    assert same.fit(x, y).loss == pytest.approx([0.767462], abs=1e-4)
    with pytest.warns(UserWarning, match="epoch 2 starts again"):
        other.fit(-x, y)
    assert (same.iteration, other.iteration) == (6, 7)
