"""A run that bad input ends, or that is refused, loses nothing."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, source

X = np.random.default_rng(0).normal(size=(20, 2))
Y = np.arange(20) % 2


def new(**settings):
    layers = [source(2), dense(2, activation="softmax")]
    return nn.Model(layers, loss="cross", optimizer="adam", batch_size=4, **settings)


@pytest.mark.parametrize("buffer_size", [0, 2])
def test_the_steps_before_a_bad_sample_are_saved(tmp_path, buffer_size):
    def data(x):
        return nn.producer("iterable", samples=zip(x, Y, strict=True), buffer_size=buffer_size)

    path = tmp_path / "m.safetensors"
    with pytest.raises(nn.Error, match="sample 13"):
        new(save_path=path).fit(data([*X[:13], "damaged", *X[14:]]))
    assert nn.Model.load(path).iteration == 3
    (resumed := new(save_path=path)).fit(data(X), epochs=1, resume=True)
    (whole := new()).fit(data(X))
    assert same_weights(resumed, whole)


def test_a_refused_split_is_not_kept():
    with pytest.raises(nn.Error, match="valid_set too"):
        (model := new()).fit(X, Y, validation_split=0.2, valid_set=(X, Y))
    assert model.fit(X, Y, valid_set=(X, Y))[0].samples == 20


def test_later_epochs_cannot_replace_the_best(tmp_path):
    model = new(save_best_path=tmp_path / "m.safetensors", validation_split=0.2)
    with pytest.raises(nn.Error, match="save_best_path: the run is saved to the same file"):
        model.fit(X, Y, save_path=tmp_path / "m.safetensors")
