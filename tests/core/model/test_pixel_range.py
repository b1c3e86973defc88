"""Pixels in the wrong range get one warning for each source of data."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

X, Y = np.random.default_rng(0).random((6, 64), np.float32), np.zeros((6, 1))
WRONG = X * 255 * (np.arange(6) > 0)[:, None]  # a black first picture tells nothing


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.evaluate(WRONG, Y),
        lambda model: model.predict(WRONG),
        lambda model: [model.predict(WRONG[:size]) for size in (2, 1, 2)],
        lambda model: model.train_step(WRONG[:2], Y[:2]),
        lambda model: model.fit(X, Y, valid_set=(WRONG, Y), epochs=2),
        lambda model: model.fit(WRONG, Y, epochs=2),
    ],
)
@pytest.mark.parametrize("frozen", [False, True], ids=["read", "cached"])
def test_wrong_pixels_are_found_after_right_ones(call, frozen):
    layers = [source(64), dense(16, trainable=not frozen), dense(1)]
    scaling = [{"mean": 0.5, "std": 100, "pixels": True}]
    model = nn.Model(layers, loss="mse", optimizer="adam", batch_size=2, input_scaling=scaling)
    assert bool(model.fit(X, Y, epochs=2).cached_features) == frozen
    with pytest.warns(UserWarning, match="takes pixels from 0 to 1") as caught:
        call(model)
    assert len(caught) == 1
