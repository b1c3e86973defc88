import numpy as np
import pytest

import nntrainer_core as nn


class Recorder(nn.Loss):
    """A loss of zero that keeps every batch that it is shown."""

    log: object

    def forward(self, ctx):
        self.log.append((ctx.input.copy(), ctx.label.copy()))
        ctx.loss.fill(0)


@pytest.fixture
def delivered():
    """The inputs and labels that reach a model whose input and label have `shape`."""

    def delivered(x, y=None, *, shape, batch_size=4, seed=0):
        log = []
        layers = [nn.layer("input", name="in", input_shape=shape), Recorder(name="out", log=log)]
        nn.Model(layers, batch_size=batch_size, seed=seed).evaluate(x, y)
        assert all(len(inputs) == batch_size for inputs, _ in log[:-1])
        return [np.concatenate(arrays) for arrays in zip(*log, strict=True)]

    return delivered


@pytest.fixture
def classifier():
    """Makes equal models, with three classes."""

    def classifier(shape=4, **settings):
        layers = [
            nn.layer("input", name="in", input_shape=shape, flatten=True),
            nn.layer("fully_connected", name="out", unit=3, activation="softmax"),
        ]
        optimizer = nn.optimizer("sgd", learning_rate=0.1)
        return nn.Model(layers, loss="cross", optimizer=optimizer, batch_size=4, **settings)

    return classifier


@pytest.fixture
def two_branches():
    """Makes a model whose outputs, `a` of 2 values and `b` of 3, are its inputs `p` and `q`."""

    def two_branches(**settings):
        layers = [
            nn.layer("input", name="p", input_shape=2),
            nn.loss("mse", name="a"),
            nn.layer("input", name="q", input_shape=3),
            nn.loss("mse", name="b"),
        ]
        return nn.Model(layers, batch_size=4, **settings)

    return two_branches
