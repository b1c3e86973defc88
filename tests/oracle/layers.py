"""Every layer in float64, on arrays shaped (batch, channel, height, width)."""

import math

import numpy as np

from tests.oracle.functions import ACTIVATION_FUNCTIONS, applied
from tests.oracle.kinds import MisfitError, kind, sometimes

ACTIVATIONS = (*("relu", "relu", "sigmoid", "tanh", "softmax") * 3, *ACTIVATION_FUNCTIONS)
DECAYS = {"weight_decay": (0.02, 0.1), "bias_decay": (0.03, 0.2)}


def draw_input(random, shape):
    return sometimes(random, 0.25, normalization=[True], standardization=[True]) | sometimes(
        random, 0.5, unit_variance=[True]
    )


@kind(draw=draw_input, frequency=0)
def input_(site, x, *, normalization=False, standardization=False, unit_variance=False):
    if normalization:
        x = (x - x.min()) / (np.ptp(x) or 1)
    if standardization:
        x = x - x.mean((1, 2, 3), keepdims=True)
        norm = np.sqrt(np.sum(x**2, (1, 2, 3), keepdims=True))
        size = x[0].size
        x = x / np.where(norm > 0, norm, 1) * (math.sqrt(size) if unit_variance else size)
    return x, None


def draw_weighted(random):
    return sometimes(random, 0.2, disable_bias=[True], **DECAYS) | (
        {"weight_regularizer": "l2norm"}
        | sometimes(random, 0.8, weight_regularizer_constant=(0.01, 0.1))
        if random.random() < 0.2
        else {}
    )


def weight_and_bias(
    site,
    key,
    shape,
    units,
    *,
    weight_regularizer="none",
    weight_regularizer_constant=1.0,
    weight_decay=0.0,
    bias_decay=0.0,
    disable_bias=False,
):
    l2 = weight_regularizer_constant if weight_regularizer == "l2norm" else 0.0
    spread = math.sqrt(3 * units / math.prod(shape))  # keeps the variance from layer to layer
    weight = site.weight(key, shape, spread=spread, l2=l2, decay=weight_decay)
    return weight, np.zeros(units) if disable_bias else site.weight("bias", units, decay=bias_decay)


def draw_fully_connected(random, shape):
    unit = {"unit": random.choice([1, 2, 3, 7, 17, shape[2], shape[2]])}
    lora = sometimes(random, 0.15, lora_rank=(1, 4))
    alpha = sometimes(random, 0.5 if lora else 0, lora_alpha=(3,))
    return unit | lora | alpha | draw_weighted(random)


def low_rank(site, x, w, b, rank, scale, weighted):
    """Only A and B get gradients."""
    thin = weighted | {"disable_bias": True}
    first, _ = weight_and_bias(site, "loraA", (len(w), rank), rank, **thin)
    second, _ = weight_and_bias(site, "loraB", (rank, len(b)), len(b), **thin)
    merged = w + scale * first @ second

    def back(dy):
        whole = scale * np.einsum("bchi,bcho->io", x, dy)
        site.grads = {"loraA": whole @ second.T, "loraB": first.T @ whole}
        return dy @ merged.T

    return x @ merged + b, back


@kind(draw=draw_fully_connected, frequency=3)
def fully_connected(site, x, *, unit, lora_rank=None, lora_alpha=None, **weighted):
    w, b = weight_and_bias(site, "weight", (x.shape[3], unit), unit, **weighted)
    if lora_rank:
        return low_rank(site, x, w, b, lora_rank, (lora_alpha or lora_rank) / lora_rank, weighted)

    def back(dy):
        site.grads = {"weight": np.einsum("bchi,bcho->io", x, dy), "bias": dy.sum((0, 1, 2))}
        return dy @ w.T

    return x @ w + b, back


def padding_sides(shape, size, stride, dilation, padding):
    if padding != "same":
        amounts = [0] if padding == "valid" else [int(p) for p in padding.split(",")]
        return [p for p in amounts for _ in range(4 // len(amounts))]
    sides = []
    for n, k, s, d in zip(shape[2:], size, stride, dilation, strict=True):
        total = max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0)
        sides += [total // 2, total - total // 2]
    return sides


class Windows:
    """The cells that a sliding window covers, as (cell, batch, channel, row, column)."""

    def __init__(self, shape, size, stride, dilation, padding):
        extents = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
        top, bottom, left, right = padding_sides(shape, size, stride, dilation, padding)
        height, width = shape[2] + top + bottom, shape[3] + left + right
        if height < extents[0] or width < extents[1]:
            raise MisfitError
        self.padded = (*shape[:2], height, width)
        self.real = np.s_[..., top : height - bottom, left : width - right]
        self.cells = [
            np.s_[
                ...,
                r : r + height - extents[0] + 1 : stride[0],
                q : q + width - extents[1] + 1 : stride[1],
            ]
            for r in range(0, extents[0], dilation[0])
            for q in range(0, extents[1], dilation[1])
        ]

    def gather(self, x, fill=0.0):
        padded = np.full(self.padded, fill)
        padded[self.real] = x
        return np.stack([padded[cell] for cell in self.cells])

    def scatter(self, parts):
        padded = np.zeros(self.padded)
        for cell, part in zip(self.cells, parts, strict=True):
            padded[cell] += part
        return padded[self.real]


def draw_padding(random, limits):
    """Any of the five forms, with less than `limits` on each axis."""
    rows, columns = limits
    forms = [[min(limits)], [rows, columns], [rows, rows, columns, columns]]
    amounts = ",".join(str(random.randrange(limit)) for limit in random.choice(forms))
    return sometimes(random, 0.85, padding=["same", "same", "valid", amounts, amounts])


def draw_groups(random, channels):
    if random.random() < 0.65:
        return {"filters": random.choice([1, 2, 3, 5, 17, channels, channels])}
    groups = random.choice([g for g in range(2, channels + 1) if channels % g == 0] or [1])
    return {"groups": groups, "filters": groups * random.choice([1, 1, 2, 3])}


def grouped_filter(site, filters, channels, size, *, groups=1, **weighted):
    """Dense (filter, channel, tap) weights that are zero between groups, the bias, and the
    function that takes such an array's entries within groups."""
    shape = (filters, channels // groups, *size)
    w, b = weight_and_bias(site, "filter", shape, filters, **weighted)
    own = np.kron(np.eye(groups), np.ones((filters // groups, channels // groups))) > 0
    dense = np.zeros((filters, channels, math.prod(size)))
    dense[own] = w.reshape(-1, math.prod(size))
    return dense, b, lambda array: array[own]


def draw_conv2d(random, shape):
    return (
        draw_groups(random, shape[0])
        | {"kernel_size": random.choice([(1, 1), (3, 3), (3, 3), (2, 2), (1, 3), (3, 2), (4, 1)])}
        | sometimes(random, 0.25, stride=[(2, 2), (1, 2), (3, 1)], dilation=[(2, 2), (2, 1)])
        | draw_padding(random, (3, 3))
        | draw_weighted(random)
    )


@kind(draw=draw_conv2d, frequency=3)
def conv2d(
    site, x, *, filters, kernel_size, stride=(1, 1), dilation=(1, 1), padding="valid", **weighted
):
    windows = Windows(x.shape, kernel_size, stride, dilation, padding)
    w, b, own_part = grouped_filter(site, filters, x.shape[1], kernel_size, **weighted)
    cells = windows.gather(x)

    def back(dy):
        dense = np.einsum("kbchw,bfhw->fck", cells, dy)
        site.grads = {"filter": own_part(dense), "bias": dy.sum((0, 2, 3))}
        return windows.scatter(np.einsum("fck,bfhw->kbchw", w, dy))

    return np.einsum("kbchw,fck->bfhw", cells, w) + b[:, None, None], back


def draw_pooling2d(random, shape):
    if random.random() < 0.25:
        return {"pooling": random.choice(["global_max", "global_average"])}
    size = random.choice([(2, 2), (2, 2), (3, 3), (1, 2), (3, 2)])
    return (
        {"pooling": random.choice(["max", "average"]), "pool_size": size}
        | sometimes(random, 0.5, stride=[size, (2, 2), (1, 3)])
        | draw_padding(random, size)
    )


@kind(draw=draw_pooling2d, frequency=2)
def pooling2d(site, x, *, pooling, pool_size=None, stride=(1, 1), padding="valid"):
    """Each output is a weighted sum of its window's cells, and the modes differ in the shares."""
    size = x.shape[2:] if pooling.startswith("global") else pool_size
    windows = Windows(x.shape, size, stride, (1, 1), padding)
    cells = windows.gather(x, -np.inf)
    if pooling == "max":
        shares = np.arange(len(cells)).reshape(-1, 1, 1, 1, 1) == cells.argmax(0)
    elif pooling == "global_max":
        shares = ~(cells < cells.max(0))
    else:
        shares = windows.gather(np.ones_like(x))
    shares = shares / shares.sum(0)
    return np.sum(shares * windows.gather(x), 0), lambda dy: windows.scatter(shares * dy)


def draw_batch_normalization(random, shape):
    return sometimes(random, 0.6, axis=(1, 2, 3), momentum=(0.5, 0.9)) | sometimes(
        random, 0.25, epsilon=(0.01, 0.1), **DECAYS
    )


@kind(draw=draw_batch_normalization, frequency=2)
def batch_normalization(
    site, x, *, axis=None, epsilon=1e-3, momentum=0.99, weight_decay=0.0, bias_decay=0.0
):
    axis = axis or (1 if x.shape[1] > 1 else 3)
    others = tuple(a for a in range(4) if a != axis)
    shape = [x.shape[a] if a == axis else 1 for a in range(4)]
    mean = moving_mean = site.weight("moving_mean", shape)
    variance = moving_variance = site.weight("moving_variance", shape, centre=1)
    gamma = site.weight("gamma", shape, centre=1, decay=weight_decay)
    beta = site.weight("beta", shape, decay=bias_decay)
    if site.learning:
        mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
        site.new_states = {
            "moving_mean": momentum * moving_mean + (1 - momentum) * mean,
            "moving_variance": momentum * moving_variance + (1 - momentum) * variance,
        }
    deviation = np.sqrt(variance + epsilon)
    normal = (x - site.rounding(mean, x)) / deviation

    def back(dy):
        site.grads = {"gamma": np.sum(dy * normal, others), "beta": dy.sum(others)}
        if site.learning:
            along = site.rounding(np.mean(dy * normal, others, keepdims=True), dy)
            dy = dy - site.rounding(dy.mean(others, keepdims=True), dy) - normal * along
        return dy * gamma / deviation

    return gamma * normal + beta, back


def softmax(x):
    powers = np.exp(x - x.max(3, keepdims=True))
    return powers / powers.sum(3, keepdims=True)


@kind(draw=lambda random, shape: {"activation": random.choice(ACTIVATIONS)}, frequency=3)
def activation(site, x, *, activation):
    if activation == "softmax":
        p = softmax(x)
        return p, lambda dy: p * (dy - np.sum(dy * p, 3, keepdims=True))
    return applied(activation, x)


def draw_flatten(random, shape):
    return random.choice([{}, {}, {"start_dimension": 2}, {"end_dimension": 2}])


@kind(draw=draw_flatten)
def flatten(site, x, *, start_dimension=1, end_dimension=3):
    shape, joined = list(x.shape), slice(start_dimension, end_dimension + 1)
    shape[joined] = [1] * (end_dimension - start_dimension) + [math.prod(shape[joined])]
    return x.reshape(shape), lambda dy: dy.reshape(x.shape)


@kind(inputs=(1, 2, 2, 2, 2, 3, 3, 4), frequency=4)
def addition(site, *xs):
    return sum(xs), lambda dy: [dy] * len(xs)


def draw_dropout(random, shape):
    return sometimes(random, 0.9, dropout_rate=(0.001, 0.1, 0.25, 0.25, 0.5, 0.5))


@kind(draw=draw_dropout, frequency=1.5)
def dropout(site, x, *, dropout_rate=0.0):
    """The mask is the product's own. Where it made none, no result may depend on this node."""
    factor = 1.0
    if site.training and dropout_rate > 0.001:
        factor = np.nan if site.mask is None else site.mask / (1 - dropout_rate)
    return x * factor, lambda dy: dy * factor


# The twins of the layers in `plugins`.


@kind()
def opaque(site, x):
    gain = site.weight("gain", x.shape[3], centre=1)
    y = site.rounding(np.tanh(x * gain))  # near 1, its rounding is most of 1 - y**2

    def back(dy):
        site.grads = {"gain": np.sum(dy * (1 - y**2) * x, (0, 1, 2))}
        return dy * (1 - y**2) * gain

    return y, back


@kind()
def fork(site, x):
    return [np.sin(x), np.cos(x)], lambda first, second: first * np.cos(x) - second * np.sin(x)


@kind(inputs=(2,))
def gate(site, a, b):
    return np.tanh(a) * b, lambda dy: [dy * b * (1 - np.tanh(a) ** 2), dy * np.tanh(a)]


@kind()
def tracker(site, x):
    centre = site.weight("centre", (x.shape[1], 1, 1))
    gain = site.weight("gain", (x.shape[1], 1, 1), centre=1)
    if site.learning:
        site.new_states = {"centre": (centre.ravel() + x.mean((0, 2, 3))) / 2}

    def back(dy):
        site.grads = {"gain": np.sum(dy * np.sin(x - centre), (0, 2, 3))}
        return dy * gain * np.cos(x - centre)

    return gain * np.sin(x - centre), back
