import random

import numpy as np
import pytest
import torch
from torch.nn import functional

import nntrainer_core as nn
from tests.peer.harness import SEEDS, assert_like_torch

seeds = pytest.mark.parametrize("seed", SEEDS)


def drawn(seed):
    draw = random.Random(seed)
    shape = draw.randint(1, 3), draw.randint(1, 4), draw.randint(2, 70)
    return draw, {"seed": seed, "batch": draw.randint(1, 9), "input_shape": shape}


def cross_options(draw, width):
    weights = [draw.uniform(0, 3) for _ in range(width)] if draw.random() < 0.7 else []
    tensor = torch.tensor(weights, dtype=torch.float64) if weights else None
    return draw.choice([0, 0.1, 0.6, 1]), weights, tensor


@seeds
def test_cross_softmax(seed):
    draw, case = drawn(seed)
    smoothing, weights, tensor = cross_options(draw, case["input_shape"][2])
    loss = torch.nn.CrossEntropyLoss(tensor, reduction="none", label_smoothing=smoothing)

    def peer(inputs, labels):
        # Class numbers for half of the seeds: before the averaging, both forms agree.
        target = labels[0].argmax(3) if seed % 2 else labels[0].movedim(3, 1)
        return loss(inputs[0].movedim(3, 1), target).sum((1, 2))

    assert_like_torch(
        "cross_softmax", peer, label_smoothing=smoothing, class_weights=weights, **case
    )


@seeds
def test_cross_sigmoid(seed):
    draw, case = drawn(seed)
    smoothing, weights, tensor = cross_options(draw, case["input_shape"][2])
    loss = torch.nn.BCEWithLogitsLoss(tensor, reduction="none")

    def peer(inputs, labels):
        return loss(inputs[0], labels[0] * (1 - smoothing) + smoothing / 2).mean((1, 2, 3))

    assert_like_torch(
        "cross_sigmoid", peer, label_smoothing=smoothing, class_weights=weights, **case
    )


@seeds
def test_kld(seed):
    def some_zeros(rng, inputs, labels):
        labels[0][labels[0] < 0.3] = 0

    def peer(inputs, labels):
        return functional.kl_div(inputs[0].log(), labels[0], reduction="none").sum((1, 2, 3))

    assert_like_torch("kld", peer, input_range=(1e-3, 1), prepare=some_zeros, **drawn(seed)[1])


@seeds
def test_mse(seed):
    def peer(inputs, labels):
        return functional.mse_loss(inputs[0], labels[0], reduction="none").mean((1, 2, 3))

    assert_like_torch("mse", peer, **drawn(seed)[1])


def test_the_averages_over_a_batch():
    rng, weights = np.random.default_rng(0), [0.5, 1.0, 4.0]
    x, classes = rng.uniform(0.1, 1, (7, 3)), rng.integers(3, size=7)
    tx, tw, one_hot = (
        torch.tensor(x),
        torch.tensor(weights).double(),
        torch.eye(3).double()[classes],
    )

    def ours(name, **properties):
        model = nn.Model([nn.layer("input", input_shape=3)], loss=nn.loss(name, **properties))
        return pytest.approx(model.evaluate(x, classes).loss, rel=1e-5)

    softmax = ours("cross_softmax", class_weights=weights, label_smoothing=0.1)
    assert softmax == functional.cross_entropy(tx, one_hot, tw, label_smoothing=0.1).item()
    by_number = functional.cross_entropy(tx, torch.tensor(classes), tw, label_smoothing=0.1)
    assert softmax == (by_number * tw[classes].mean()).item()
    sigmoid = functional.binary_cross_entropy_with_logits(tx, one_hot, tw)
    assert ours("cross_sigmoid", class_weights=weights) == sigmoid.item()
    assert ours("kld") == functional.kl_div(tx.log(), one_hot, reduction="batchmean").item()
