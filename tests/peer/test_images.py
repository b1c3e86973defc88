"""Pooling, upsampling, batch normalization, joining and preprocessing."""

import math
import random

import numpy as np
import pytest
import torch
from torch.nn import functional

import nntrainer_core as nn
from tests.oracle.probes import Draws
from tests.peer.harness import SEEDS, assert_like_torch
from tests.peer.test_convolution import pair, same


def drawn(seed, smallest=1):
    draw = random.Random(seed)
    shape = (draw.randint(1, 35), *pair(draw, smallest, 11))
    return draw, {"seed": seed, "batch": draw.randint(2, 5), "input_shape": shape}


@pytest.mark.parametrize("pooling", ["max", "average"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pooling2d(seed, pooling):
    draw, case = drawn(seed, smallest=4)
    size, stride = pair(draw, 1, 4), pair(draw, 1, 3)
    padding = top, bottom, left, right = [draw.randrange(size[i // 2]) for i in range(4)]
    if seed % 3 == 0:
        padding = "same"
        (top, bottom), (left, right) = map(same, case["input_shape"][1:], size, stride, (1, 1))

    def peer(inputs, _):
        def pooled(pool, x, filler):
            return pool(functional.pad(x, (left, right, top, bottom), value=filler), size, stride)

        (x,), mean = inputs, functional.avg_pool2d
        if pooling == "max":
            return pooled(functional.max_pool2d, x, -math.inf)
        return pooled(mean, x, 0) / pooled(mean, torch.ones_like(x), 0)

    window = {"pool_size": size, "stride": stride, "padding": padding}
    assert_like_torch("pooling2d", peer, pooling=pooling, **window, **case)


@pytest.mark.parametrize(
    ("pooling", "module"),
    [("global_max", torch.nn.AdaptiveMaxPool2d), ("global_average", torch.nn.AdaptiveAvgPool2d)],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_global_pooling(seed, pooling, module):
    _, case = drawn(seed)
    assert_like_torch("pooling2d", lambda xs, _: module(1)(xs[0]), pooling=pooling, **case)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize("seed", SEEDS)
def test_upsample2d(seed, method):
    draw, case = drawn(seed)
    factors = pair(draw, 1, 5)
    module = torch.nn.Upsample(scale_factor=factors, mode=method)
    assert_like_torch(
        "upsample2d", lambda xs, _: module(xs[0]), upsample=method, kernel_size=factors, **case
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("axis", [None, 1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_batch_normalization(seed, axis, training):
    draw, case = drawn(seed, smallest=2)
    if seed % 3 == 0:
        case["input_shape"] = (1, *case["input_shape"][1:])
    along, epsilon = axis or (1 if case["input_shape"][0] > 1 else 3), draw.choice([1e-5, 0.1])

    def peer(inputs, w):
        moving = w["moving_mean"].detach(), w["moving_variance"].detach()
        x = inputs[0].movedim(along, 3)
        rows = x.flatten(0, 2)
        y = functional.batch_norm(rows, *moving, w["gamma"], w["beta"], training, eps=epsilon)
        return y.view(x.shape).movedim(3, along)

    settings = {"axis": axis, "epsilon": epsilon, "momentum": 0.3}
    assert_like_torch("batch_normalization", peer, training=training, **settings, **case)


@pytest.mark.parametrize("seed", SEEDS)
def test_addition(seed):
    draw, case = drawn(seed)
    case["input_shape"] = ",".join([":".join(map(str, case["input_shape"]))] * draw.randint(1, 5))
    assert_like_torch("addition", lambda xs, _: torch.stack(xs).sum(0), **case)


@pytest.mark.parametrize(("start", "end"), [(1, 3), (1, 2), (2, 3), (2, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_flatten(seed, start, end):
    def peer(inputs, _):
        return inputs[0].flatten(start, end).unflatten(start, (*[1] * (end - start), -1))

    assert_like_torch("flatten", peer, start_dimension=start, end_dimension=end, **drawn(seed)[1])


@pytest.mark.parametrize("seed", SEEDS)
def test_preprocess_l2norm(seed):
    def peer(inputs, _):
        return functional.normalize(inputs[0].flatten(1)).view_as(inputs[0])

    assert_like_torch("preprocess_l2norm", peer, epsilon=0, **drawn(seed)[1])


def augmented(seed, type_name, **properties):
    """A batch, the layer's draws for it in training, and what it gave."""
    shape = drawn(seed)[1]["input_shape"]
    x = np.random.default_rng(seed).normal(size=(6, *shape)).astype(np.float32)
    layer = nn.layer(type_name, name="it", input_shape=shape, **properties)
    model = nn.Model([layer], loss="mse", optimizer="sgd", batch_size=6, seed=seed)
    draws, outputs = Draws(), []

    def watcher(view, run):
        draws(view, run)
        if view.step.node == "it":
            outputs.append(view.array(view.step.writes["output", 0]).copy())

    with model.watch(watcher):
        model.train_step(x, x)
    return torch.tensor(x).double(), torch.tensor(draws["it"]).double(), outputs[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_preprocess_flip(seed):
    x, draws, found = augmented(seed, "preprocess_flip")
    for axis, flips in enumerate(draws.T >= 0.5, start=2):
        x = torch.where(flips.view(-1, 1, 1, 1), x.flip(axis), x)
    np.testing.assert_array_equal(found, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_preprocess_translate(seed):
    x, shifts, found = augmented(seed, "preprocess_translate", random_translate=0.15 * (seed + 1))
    # PyTorch's grid runs from -1 to 1, and has the width first.
    affine = torch.cat([torch.eye(2).expand(len(x), 2, 2), 2 * shifts.flip(1)[..., None]], 2)
    grid = functional.affine_grid(affine, x.shape, align_corners=False)
    expected = functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_centroid_knn(seed):
    draw, case = drawn(seed)
    classes, shape = draw.randint(2, 9), case["input_shape"]
    x = np.random.default_rng(seed).normal(size=(40, *shape)).astype(np.float32)
    labels = np.arange(40) % classes
    model = nn.Model([nn.layer("centroid_knn", num_class=classes, input_shape=shape)], batch_size=7)
    model.fit(x, labels)
    features = torch.tensor(x).double().flatten(1)
    means = torch.stack([features[labels == k].mean(0) for k in range(classes)])
    np.testing.assert_allclose(model.predict(x), -torch.cdist(features, means), rtol=1e-4)
