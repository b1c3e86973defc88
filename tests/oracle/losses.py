"""Every loss in float64. Each gives the batch's loss, its derivative, and the prediction."""

import numpy as np

from tests.oracle.functions import sigmoid
from tests.oracle.kinds import kind, sometimes
from tests.oracle.layers import softmax


def distributions(rng, shape):
    if rng.random() < 0.5:
        return np.eye(shape[3])[rng.integers(shape[3], size=shape[:3])]
    return softmax(rng.normal(size=shape))


@kind(labels=lambda rng, shape: rng.normal(size=shape))
def mse(x, t):
    return np.mean((x - t) ** 2), 2 * (x - t) / x.size, x


@kind(labels=distributions, follows=("softmax", "sigmoid"))
def kld(x, t):
    """By |x|, since a shaken probability can fall below zero."""
    terms = t * np.log(np.where(t > 0, t, 1) / (abs(x) + 1e-20))
    return np.sum(terms) / len(x), -t / (x + 1e-20) / len(x), x


def draw_cross(random, shape):
    weights = tuple(random.choice([0.0, 0.5, 1.0, 3.0]) for _ in range(shape[2]))
    return sometimes(random, 0.3, label_smoothing=(0.1, 0.5), class_weights=[weights])


@kind(draw=draw_cross, labels=lambda rng, shape: rng.random(shape))
def cross_sigmoid(x, t, *, label_smoothing=0.0, class_weights=1.0):
    t, w = (1 - label_smoothing) * t + label_smoothing / 2, np.array(class_weights)
    loss = np.mean(w * (np.maximum(x, 0) - x * t + np.log1p(np.exp(-abs(x)))))
    return loss, w * (sigmoid(x) - t) / x.size, sigmoid(x)


@kind(draw=draw_cross, labels=distributions)
def cross_softmax(x, t, *, label_smoothing=0.0, class_weights=1.0):
    """ln(p) is exact. NNTrainer's ln(p + 1e-20) stops at -46, though its derivative goes on."""
    t = ((1 - label_smoothing) * t + label_smoothing / x.shape[3]) * np.array(class_weights)
    shifted = x - x.max(3, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(3, keepdims=True))
    slope = softmax(x) * t.sum(3, keepdims=True) - t
    return -np.sum(t * log_p) / len(x), slope / len(x), softmax(x)
