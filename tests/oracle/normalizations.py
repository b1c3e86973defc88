"""The normalizations that take their statistics from one sample."""

import numpy as np

from tests.oracle.kinds import kind, sometimes
from tests.oracle.layers import DECAYS


def normalized(site, x, over, gamma, beta, epsilon):
    """Without a beta, the mean is not taken away. Returns the output and `back`."""

    def centred(values):
        if beta is None:
            return values
        return values - site.rounding(values.mean(over, keepdims=True), values)

    d = centred(x)
    deviation = np.sqrt(np.mean(d**2, over, keepdims=True) + epsilon)
    normal = d / deviation

    def back(dy):
        shared = tuple(a for a, length in enumerate(gamma.shape) if length == 1)
        site.grads = {"gamma": np.sum(dy * normal, shared)}
        if beta is not None:
            site.grads["beta"] = dy.sum(shared)
        g = dy * gamma
        return (centred(g) - normal * np.mean(g * normal, over, keepdims=True)) / deviation

    return gamma * normal + (0 if beta is None else beta), back


def draw_common(random):
    return sometimes(random, 0.25, epsilon=(0.01, 0.1), **DECAYS)


def draw_layer_normalization(random, shape):
    return {"axis": tuple(random.sample((1, 2, 3), random.randint(1, 3)))} | draw_common(random)


@kind(draw=draw_layer_normalization)
def layer_normalization(site, x, *, axis, epsilon=1e-3, weight_decay=0.0, bias_decay=0.0):
    shape = [x.shape[a] if a in axis else 1 for a in range(4)]
    stored = shape[min(axis) :]
    gamma = site.weight("gamma", stored, centre=1, decay=weight_decay).reshape(shape)
    beta = site.weight("beta", stored, decay=bias_decay).reshape(shape)
    return normalized(site, x, axis, gamma, beta, epsilon)


def draw_group_normalization(random, shape):
    divisors = [n for n in range(1, shape[0] + 1) if shape[0] % n == 0]
    return {"groups": random.choice(divisors)} | draw_common(random)


@kind(draw=draw_group_normalization, frequency=0.5)
def group_normalization(site, x, *, groups, epsilon=1e-3, weight_decay=0.0, bias_decay=0.0):
    samples, channels = x.shape[:2]
    gamma = site.weight("gamma", channels, centre=1, decay=weight_decay).reshape(1, groups, -1, 1)
    beta = site.weight("beta", channels, decay=bias_decay).reshape(gamma.shape)
    grouped = x.reshape(samples, groups, channels // groups, -1)
    y, back = normalized(site, grouped, (2, 3), gamma, beta, epsilon)
    return y.reshape(x.shape), lambda dy: back(dy.reshape(y.shape)).reshape(x.shape)


def draw_rmsnorm(random, shape):
    return sometimes(random, 0.25, epsilon=(0.01, 0.1), weight_decay=DECAYS["weight_decay"])


@kind(draw=draw_rmsnorm, frequency=0.5)
def rmsnorm(site, x, *, epsilon=1e-3, weight_decay=0.0):
    gamma = site.weight("gamma", x.shape[3], centre=1, decay=weight_decay)
    return normalized(site, x, 3, gamma.reshape(1, 1, 1, -1), None, epsilon)
