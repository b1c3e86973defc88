import numpy as np
import pytest

import nntrainer_core as nn


class Tap(nn.Layer):
    """Passes its input on, and keeps the derivative that comes back."""

    seen: object

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("unused", (1,))  # only what follows a weight is asked for a derivative

    def forward(self, ctx):
        ctx.output = ctx.input

    def calc_gradient(self, ctx):
        ctx.grads["unused"] = 0
        self.seen.append(ctx.output_grad.copy())


@pytest.fixture
def step():
    """Gives the batch's mean loss behind some layers, and the derivative of each sample's own."""

    def run(layers, x, labels, threads=1):
        seen = []
        tap = Tap(seen=seen, input_shape=x.shape[1:])
        model = nn.Model([tap, *layers], optimizer="sgd", batch_size=len(x), threads=threads)
        return model.train_step(x, labels), seen[0].reshape(x.shape) * len(x)

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)
