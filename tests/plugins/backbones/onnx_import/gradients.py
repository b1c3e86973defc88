"""A model's gradients for any incoming derivative, through the public interface."""

import numpy as np

import nntrainer_core as nn


class Projected(nn.Loss):
    """sum(x label), whose derivative is the label."""

    def forward(self, ctx):
        ctx.loss[...] = (ctx.input * ctx.labels[0]).sum((1, 2, 3)).reshape(ctx.loss.shape)

    def calc_derivative(self, ctx):
        ctx.input_grad[...] = ctx.labels[0]


class Exposing(nn.Optimizer):
    def update(self, ctx):
        ctx.weight[...] = ctx.grad


def gradients(path, xs, dy, **keys):
    """Each trained weight, and its gradient summed over the batch. Statistics are fixed."""
    keys |= {"loss": Projected(), "optimizer": Exposing(), "batch_size": len(dy), "threads": 1}
    model = nn.Model.load(path, **keys)
    for layer in model.description.layers:
        if type(layer).__name__ == "BatchNormalization":
            model.set_trainable(layer.name, False)
    before = {name: np.array(values) for name, values in model.weights.items()}
    model.train_step(xs, dy.reshape(model.predict(xs).shape))
    after = model.weights
    trained = (name for name in before if not np.array_equal(before[name], after[name]))
    return {name: (before[name], after[name] * len(dy)) for name in trained}
