"""The embedding and LoRA; and whole runs, for optimizers, schedulers, sharing and clipping."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import optim
from torch.nn import functional
from torch.optim import lr_scheduler

import nntrainer_core as nn
from tests.peer.harness import SEEDS, assert_like_torch


@pytest.mark.parametrize("seed", SEEDS)
def test_embedding(seed):
    draw = random.Random(seed)
    rows, padded = draw.randint(1, 40), seed % 2

    def peer(inputs, w):
        table = functional.pad(w["Embedding"], (0, 0, padded, 0))
        return functional.embedding(inputs[0][:, :, 0].long(), table)

    assert_like_torch(
        "embedding",
        peer,
        seed=seed,
        batch=draw.randint(1, 9),
        input_shape=draw.randint(1, 30),
        input_range=(0, rows + padded - 0.01),
        in_dim=rows,
        out_dim=draw.randint(1, 70),
        indices="from_one" if padded else "current",
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_lora(seed):
    draw = random.Random(seed)
    rank, alpha = draw.choice([1, 4, 80]), draw.choice([None, 1, 16])

    def peer(inputs, w):
        change = (alpha or rank) / rank * w["loraA"] @ w["loraB"]
        return inputs[0] @ (w["weight"] + change) + w["bias"]

    assert_like_torch(
        "fully_connected",
        peer,
        seed=seed,
        batch=draw.randint(1, 9),
        input_shape=(draw.randint(1, 3), draw.randint(1, 5), draw.randint(1, 70)),
        unit=draw.randint(1, 70),
        lora_rank=rank,
        lora_alpha=alpha,
    )


RATE, STEPS = 0.02, 12
ADAM = {"torch_ref": True, "epsilon": 1e-4}
FALL = {"max_learning_rate": RATE, "min_learning_rate": RATE / 10, "decay_steps": 5}

# Ours, the layers' decay, and PyTorch's.
OPTIMIZERS = {
    "sgd": (nn.optimizer("sgd"), 0, optim.SGD),
    "momentum": (
        nn.optimizer("sgd", momentum=0.9),
        0.1,
        partial(optim.SGD, momentum=0.9, weight_decay=0.1),
    ),
    "adam": (nn.optimizer("adam", **ADAM), 0, partial(optim.Adam, eps=1e-4)),
    "adam with decay": (
        nn.optimizer("adam", **ADAM),
        0.1,
        partial(optim.Adam, eps=1e-4, weight_decay=0.1),
    ),
    "adamw": (
        nn.optimizer("adamw", weight_decay=0.3, **ADAM),
        0.1,
        partial(optim.AdamW, eps=1e-4, weight_decay=0.3),
    ),
}
SCHEDULERS = {
    "constant": (
        {"learning_rate": RATE, "warmup_steps": 4},
        partial(lr_scheduler.LinearLR, start_factor=1 / 4, total_iters=3),
    ),
    "exponential": (
        {"learning_rate": RATE, "decay_rate": 0.81, "decay_steps": 2},
        partial(lr_scheduler.ExponentialLR, gamma=0.9),
    ),
    "step": (
        {"learning_rate": (RATE, RATE / 2, RATE / 4), "iteration": (2, 6)},
        partial(lr_scheduler.MultiStepLR, milestones=[3, 7], gamma=0.5),
    ),
    "cosine": (FALL, partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=5, eta_min=RATE / 10)),
    "linear": (FALL, partial(lr_scheduler.LinearLR, start_factor=1, end_factor=0.1, total_iters=5)),
}


@pytest.mark.parametrize("limit", [0, 0.2])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_run_with_an_embedding_and_a_shared_layer(optimizer, scheduler, limit):
    (ours, decay, theirs), (rates, their_rates) = OPTIMIZERS[optimizer], SCHEDULERS[scheduler]
    dense = partial(nn.layer, "fully_connected", unit=6, weight_decay=decay, bias_decay=decay)
    model = nn.Model(
        [
            nn.layer(
                "embedding", name="e", in_dim=30, out_dim=6, input_shape=3, weight_decay=decay
            ),
            dense(name="fc", activation="tanh"),
            dense(shared_from="fc"),
        ],
        loss="cross_softmax",
        optimizer=ours,
        scheduler=nn.scheduler(scheduler, **rates),
        clip_grad_by_norm=limit,
    )
    w = {n: torch.tensor(np.array(v)).double().requires_grad_() for n, v in model.weights.items()}
    stepper, rng = theirs(w.values(), lr=RATE), np.random.default_rng(0)
    schedule = their_rates(stepper)
    for _ in range(STEPS):
        x, classes = rng.integers(30, size=(4, 3)), rng.integers(6, size=(4, 3))
        hidden = torch.tanh(w["e/Embedding"][torch.tensor(x)] @ w["fc/weight"] + w["fc/bias"])
        logits = (hidden @ w["fc/weight"] + w["fc/bias"]).movedim(2, 1)
        loss = functional.cross_entropy(logits, torch.tensor(classes), reduction="sum") / len(x)
        stepper.zero_grad()
        loss.backward()
        if limit:
            assert torch.nn.utils.clip_grad_norm_(w.values(), limit) > limit
        stepper.step()
        schedule.step()
        assert model.train_step(x, classes) == pytest.approx(loss.item(), rel=1e-5)
    for name, weight in w.items():
        np.testing.assert_allclose(model.weights[name], weight.detach(), rtol=1e-4, atol=1e-5)
