"""Each function of one value in float64, as (value, slope), both from the input."""

import math

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[np.float64])


def softplus(x):
    return np.logaddexp(0, x, where=~np.isnan(x), out=x.copy())


def sigmoid(x):
    return np.exp(-softplus(-x))


def gated(x, gate, gate_slope):
    return x * gate, gate + x * gate_slope


def exponential_linear(x, alpha, scale):
    below = alpha * np.expm1(np.minimum(x, 0))
    return scale * np.where(x > 0, x, below), scale * np.where(x > 0, 1, below + alpha)


def hard_sigmoid(x):
    return np.clip(x + 3, 0, 6) / 6, (abs(x) < 3) / 6


def mish(x):
    t = np.tanh(softplus(x))
    return gated(x, t, (1 - t**2) * sigmoid(x))


def gelu(x):
    return gated(x, erfc(-x / math.sqrt(2)) / 2, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))


def tanh_gelu(x):
    root = math.sqrt(2 / math.pi)
    t = np.tanh(root * (x + 0.044715 * x**3))
    return gated(x, (1 + t) / 2, (1 - t**2) / 2 * root * (1 + 3 * 0.044715 * x**2))


def swish(x, beta=1.0):
    return gated(x, sigmoid(beta * x), beta * sigmoid(beta * x) * sigmoid(-beta * x))


ACTIVATION_FUNCTIONS = {
    "none": lambda x: (x, 1),
    "relu": lambda x: (np.maximum(x, 0), x > 0),
    "sigmoid": lambda x: (sigmoid(x), sigmoid(x) * sigmoid(-x)),
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "relu6": lambda x: (np.clip(x, 0, 6), (x > 0) & (x < 6)),
    "leaky_relu": lambda x: (np.where(x < 0, 0.01 * x, x), np.where(x < 0, 0.01, 1)),
    "elu": lambda x: exponential_linear(x, 1, 1),
    "selu": lambda x: exponential_linear(x, 1.67326324, 1.05070098),
    "softplus": lambda x: (softplus(x), sigmoid(x)),
    "hard_sigmoid": hard_sigmoid,
    "hard_swish": lambda x: gated(x, *hard_sigmoid(x)),
    "swish": swish,
    "mish": mish,
    "gelu": gelu,
    "tanh_gelu": tanh_gelu,
    "sigmoid_gelu": lambda x: swish(x, 1.702),
}

FUNCTIONS = ACTIVATION_FUNCTIONS | {
    "negative": lambda x: (-x, -1),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "sin": lambda x: (np.sin(x), np.cos(x)),
    "cos": lambda x: (np.cos(x), -np.sin(x)),
    "tan": lambda x: (np.tan(x), 1 / np.cos(x) ** 2),
    "pow": lambda x, exponent=1: (x**exponent, exponent * x ** (exponent - 1)),
}


def applied(name, x, **properties):
    """The function as a layer: its output, and `back`."""
    y, slope = FUNCTIONS[name](x, **properties)
    return y, lambda dy: dy * slope
