"""Every loss in float64. Each gives the batch's loss, its derivative, and the prediction."""

import numpy as np

from tests.oracle.functions import sigmoid
from tests.oracle.kinds import kind
from tests.oracle.layers import softmax


def distributions(rng, shape):
    if rng.random() < 0.5:
        return np.eye(shape[3])[rng.integers(shape[3], size=shape[:3])]
    return softmax(rng.normal(size=shape))


@kind(labels=lambda rng, shape: rng.normal(size=shape))
def mse(x, t):
    return np.mean((x - t) ** 2), 2 * (x - t) / x.size, x


@kind(labels=lambda rng, shape: rng.random(shape))
def cross_sigmoid(x, t):
    loss = np.mean(np.maximum(x, 0) - x * t + np.log1p(np.exp(-abs(x))))
    return loss, (sigmoid(x) - t) / x.size, sigmoid(x)


@kind(labels=distributions)
def cross_softmax(x, t):
    """ln(p) is exact. NNTrainer's ln(p + 1e-20) stops at -46, though its derivative goes on."""
    shifted = x - x.max(3, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(3, keepdims=True))
    return -np.sum(t * log_p) / len(x), (softmax(x) - t) / len(x), softmax(x)
