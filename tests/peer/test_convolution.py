import random

import pytest
from torch.nn import functional

from tests.peer.harness import assert_like_torch

SEEDS = range(24)


def pair(draw, low, high):
    return draw.randint(low, high), draw.randint(low, high)


def same(length, size, stride, dilation):
    total = max((-(-length // stride) - 1) * stride + (size - 1) * dilation + 1 - length, 0)
    return total // 2, total - total // 2


def draw_channels(draw, seed):
    """Dense, depthwise, depthwise with several filters a channel, and general groups in turn."""
    groups = draw.randint(2, 40 if seed % 4 == 1 else 5) if seed % 4 else 1
    own = [pair(draw, 1, 20), (1, 1), (1, draw.randint(2, 4)), pair(draw, 2, 9)][seed % 4]
    settings = {"groups": groups, "filters": groups * own[1], "disable_bias": draw.random() < 0.3}
    return groups * own[0], settings | {"seed": seed, "batch": draw.randint(1, 5)}


def draw_padding(draw, lengths, size, stride, dilation):
    """The property, and its (top, bottom, left, right)."""
    a, b, c, d = (draw.randint(0, 3) for _ in range(4))
    down, across = map(same, lengths, size, stride, dilation)
    forms = [("valid", (0,) * 4), ("same", down + across), (a, (a,) * 4), ((a, b), (a, a, b, b))]
    return draw.choice([*forms, ((a, b, c, d), (a, b, c, d))])


def draw_window(draw):
    lengths = pair(draw, 9, 16)
    window = {"kernel_size": pair(draw, 1, 5), "stride": pair(draw, 1, 3)}
    window["dilation"] = pair(draw, 1, 2)
    padding, sides = draw_padding(draw, lengths, *window.values())
    return lengths, window | {"padding": padding}, sides


@pytest.mark.parametrize("seed", SEEDS)
def test_conv2d(seed):
    draw = random.Random(seed)
    channels, settings = draw_channels(draw, seed)
    lengths, window, (top, bottom, left, right) = draw_window(draw)

    def peer(inputs, w):
        x = functional.pad(inputs[0], (left, right, top, bottom))
        steps = window["stride"], 0, window["dilation"], settings["groups"]
        return functional.conv2d(x, w["filter"], w.get("bias"), *steps)

    assert_like_torch("conv2d", peer, input_shape=(channels, *lengths), **window, **settings)


@pytest.mark.parametrize("seed", range(12))
def test_conv2d_by_winograd(seed):
    draw = random.Random(seed)
    channels, filters = pair(draw, 8, 150)
    lengths, padding = (pair(draw, 11, 20), draw.randint(0, 2)) if seed % 4 else ((2, 2), 1)

    def peer(inputs, w):
        return functional.conv2d(inputs[0], w["filter"], w["bias"], 1, padding)

    settings = {"filters": filters, "kernel_size": 3, "padding": padding, "seed": seed}
    assert_like_torch("conv2d", peer, input_shape=(channels, *lengths), batch=16, **settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv2dtranspose(seed):
    draw = random.Random(seed)
    channels, settings = draw_channels(draw, seed)
    lengths, window, (top, bottom, left, right) = draw_window(draw)
    groups = settings["groups"]

    def peer(inputs, w):
        # PyTorch has (C, filters / groups, height, width).
        filters = w["filter"].unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        steps = window["stride"], 0, 0, groups, window["dilation"]
        y = functional.conv_transpose2d(inputs[0], filters, w.get("bias"), *steps)
        return functional.pad(y, (-left, -right, -top, -bottom))

    shape = (channels, *lengths)
    assert_like_torch("conv2dtranspose", peer, input_shape=shape, **window, **settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv1d(seed):
    draw = random.Random(seed)
    channels, settings = draw_channels(draw, seed)
    length, size, (stride, dilation) = draw.randint(19, 90), draw.randint(1, 7), pair(draw, 1, 3)
    (a, b), even = pair(draw, 0, 4), same(length, size, stride, dilation)
    forms = [("valid", (0, 0)), ("same", even), ("causal", (sum(even), 0)), (a, (a, a))]
    padding, sides = [*forms, ((a, b), (a, b))][seed % 5]

    def peer(inputs, w):
        x, filters = functional.pad(inputs[0][:, :, 0], sides), w["filter"][:, :, 0]
        y = functional.conv1d(x, filters, w.get("bias"), stride, 0, dilation, settings["groups"])
        return y[:, :, None]

    window = {"kernel_size": size, "stride": stride, "dilation": dilation, "padding": padding}
    shape = (channels, 1, length)
    assert_like_torch("conv1d", peer, input_shape=shape, keep_bias=False, **window, **settings)
