"""The other convolutions, upsampling, and the layers that have no backward pass."""

import numpy as np

from tests.oracle.kinds import MisfitError, kind, sometimes
from tests.oracle.layers import (
    Windows,
    conv2d,
    draw_conv2d,
    draw_groups,
    draw_weighted,
    grouped_filter,
    padding_sides,
)


def draw_conv1d(random, shape):
    return (
        draw_groups(random, shape[0])
        | {"kernel_size": random.choice([1, 2, 3, 3, 5])}
        | sometimes(random, 0.3, stride=[2, 3], dilation=[2, 3], keep_bias=[True])
        | sometimes(random, 0.85, padding=["same", "causal", "causal", "valid", "1", "2,0", "1,3"])
        | draw_weighted(random)
    )


@kind(draw=draw_conv1d, frequency=2.5, shape=(4, 1, 16))
def conv1d(site, x, *, kernel_size, stride=1, dilation=1, padding="valid", keep_bias=False, **rest):
    if x.shape[2] != 1:
        raise MisfitError
    window = {"kernel_size": (1, kernel_size), "stride": (1, stride), "dilation": (1, dilation)}
    if padding == "causal":
        padding = f"0,0,{sum(padding_sides(x.shape, *window.values(), 'same'))},0"
    elif padding not in ("same", "valid"):
        amounts = padding.split(",")
        padding = f"0,0,{amounts[0]},{amounts[-1]}"
    if keep_bias:
        rest["disable_bias"] = False
    return conv2d(site, x, padding=padding, **window, **rest)


@kind(draw=draw_conv2d, shape=(4, 7, 8))
def conv2dtranspose(
    site, x, *, filters, kernel_size, stride=(1, 1), dilation=(1, 1), padding="valid", **rest
):
    sides = padding_sides(x.shape, kernel_size, stride, dilation, padding)
    axes = zip(x.shape[2:], kernel_size, stride, dilation, sides[::2], sides[1::2], strict=True)
    size = [(n - 1) * s + (k - 1) * d + 1 - before - after for n, k, s, d, before, after in axes]
    if min(size) < 1:
        raise MisfitError
    amounts = ",".join(map(str, sides))
    windows = Windows((len(x), filters, *size), kernel_size, stride, dilation, amounts)
    w, b, own_part = grouped_filter(site, filters, x.shape[1], kernel_size, **rest)

    def back(dy):
        cells = windows.gather(dy)
        dense = np.einsum("kbfhw,bchw->fck", cells, x)
        site.grads = {"filter": own_part(dense), "bias": dy.sum((0, 2, 3))}
        return np.einsum("kbfhw,fck->bchw", cells, w)

    return windows.scatter(np.einsum("bchw,fck->kbfhw", x, w)) + b[:, None, None], back


def upsampling_matrix(length, factor, method):
    """(outputs, inputs) along one axis."""
    outputs = np.arange(length * factor)
    if method == "nearest":
        return np.eye(length)[outputs // factor]
    places = (outputs + 0.5) / factor - 0.5
    return np.stack([np.interp(places, np.arange(length), unit) for unit in np.eye(length)], 1)


def draw_upsample2d(random, shape):
    return {
        "upsample": random.choice(["nearest", "bilinear"]),
        "kernel_size": random.choice([(2, 2), (2, 2), (1, 3), (3, 1), (4, 2), (1, 1)]),
    }


@kind(draw=draw_upsample2d)
def upsample2d(site, x, *, upsample, kernel_size):
    axes = zip(x.shape[2:], kernel_size, strict=True)
    down, across = (upsampling_matrix(length, factor, upsample) for length, factor in axes)
    return down @ x @ across.T, lambda dy: down.T @ dy @ across


# These can only come before the first weight, so the generator puts them right behind an input.
PREPROCESSING = ("preprocess_flip", "preprocess_translate", "preprocess_l2norm")


def flipped(x, flips):
    """`flips` says for each sample whether to reverse its height, and its width."""
    return np.stack([np.flip(s, 1 + np.flatnonzero(f)) for s, f in zip(x, flips, strict=True)])


def shifted(x, shares):
    def matrix(length, share):
        places, cells = np.arange(length) + share * length, np.arange(2 * length)
        mirrored = np.pad(np.eye(length), [(0, 0), (0, length)], "symmetric")
        return np.stack([np.interp(places, cells, unit, period=2 * length) for unit in mirrored], 1)

    pairs = zip(x, shares, strict=True)
    return np.stack([matrix(x.shape[2], u) @ s @ matrix(x.shape[3], v).T for s, (u, v) in pairs])


def augmented(site, x, change):
    """The draws are the product's own. Where it made none, no result may depend on this node."""
    if not site.training:
        return x, None
    if site.mask is None:
        return x * np.nan, None
    return change(np.broadcast_to(site.mask, (len(x), 2)).astype(np.float64)), None


def draw_flip(random, shape):
    directions = ["horizontal", "vertical", "horizontal_and_vertical"]
    return sometimes(random, 0.7, flip_direction=directions)


@kind(draw=draw_flip, frequency=0)
def preprocess_flip(site, x, *, flip_direction="horizontal_and_vertical"):
    allowed = ["vertical" in flip_direction, "horizontal" in flip_direction]
    return augmented(site, x, lambda draws: flipped(x, (draws >= 0.5) & allowed))


def draw_translate(random, shape):
    return {"random_translate": random.choice([0, 0.1, -0.3, 1.5])}


@kind(draw=draw_translate, frequency=0)
def preprocess_translate(site, x, *, random_translate):
    return augmented(site, x, lambda draws: shifted(x, draws)) if random_translate else (x, None)


@kind(draw=lambda random, shape: sometimes(random, 0.5, epsilon=[0.5]), frequency=0)
def preprocess_l2norm(site, x, *, epsilon=1e-3):
    return x / (np.sqrt(np.sum(x**2, (1, 2, 3), keepdims=True)) + epsilon), None


@kind(frequency=0)
def centroid_knn(site, x, label=None, *, num_class):
    """The generator gives labels to losses alone, so this is compared in the layer's own tests."""
    x = x.reshape(len(x), 1, -1)
    means = site.weight("map", (num_class, x.shape[2]), spread=0)
    counts = site.weight("num_samples", num_class, spread=0)
    if site.training:
        members = np.eye(num_class)[label.reshape(len(x), -1).argmax(1)]
        sums, counts = means * counts[:, None] + members.T @ x[:, 0], counts + members.sum(0)
        means = sums / np.maximum(counts, 1)[:, None]
        site.new_states = {"map": means, "num_samples": counts}
    scores = np.where(counts > 0, -np.linalg.norm(x - means, axis=2), np.finfo(np.float32).min)
    return scores[:, None, None], None
