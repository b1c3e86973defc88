"""Whole runs with single weights frozen, LoRA by pattern and a rate for each group."""

import numpy as np
import torch
from torch.nn import functional

import nntrainer_core as nn


def test_a_run_matches_requires_grad_and_parameter_groups():
    layers = [
        nn.layer(
            "conv2d", name="conv", input_shape="2:5:5", filters=3, kernel_size=3, flatten=True
        ),
        nn.layer("layer_normalization", name="norm", axis=3, epsilon=1e-5),
        nn.layer("fully_connected", name="fc", unit=6, activation="tanh"),
        nn.layer("fully_connected", name="head", unit=2),
    ]
    model = nn.Model(
        layers,
        loss="mse",
        optimizer=nn.optimizer("adamw", weight_decay=0.1),
        scheduler=nn.scheduler("exponential", learning_rate=0.02, decay_rate=0.9, decay_steps=1),
        train_only="*/bias, */beta, head",
        lora="fc",
        lora_rank=2,
        lora_alpha=3,
        rate_factors="*/bias: 0.5, head: 2",
    )
    w = {name: torch.tensor(values.astype(float)) for name, values in model.weights.items()}
    groups = {
        0.5: ["conv/bias", "fc/bias"],
        1: ["norm/beta", "fc/loraA", "fc/loraB"],
        2: ["head/weight", "head/bias"],
    }
    adamw = torch.optim.AdamW(
        [
            {"params": [w[name].requires_grad_() for name in names], "lr": 0.02 * factor}
            for factor, names in groups.items()
        ],
        weight_decay=0.1,
        eps=model.description.optimizer.epsilon,
    )
    falling, rng = torch.optim.lr_scheduler.ExponentialLR(adamw, 0.9), np.random.default_rng(0)
    for _ in range(8):
        x, y = rng.normal(size=(4, 2, 5, 5)), rng.normal(size=(4, 2))
        h = functional.conv2d(torch.tensor(x), w["conv/filter"], w["conv/bias"]).flatten(1)
        h = functional.layer_norm(h, [27], w["norm/gamma"].ravel(), w["norm/beta"].ravel())
        h = torch.tanh(h @ (w["fc/weight"] + 1.5 * w["fc/loraA"] @ w["fc/loraB"]) + w["fc/bias"])
        loss = functional.mse_loss(h @ w["head/weight"] + w["head/bias"], torch.tensor(y))
        np.testing.assert_allclose(model.train_step(x, y), loss.item(), rtol=1e-4)
        adamw.zero_grad(), loss.backward(), adamw.step(), falling.step()
    for name, values in w.items():
        np.testing.assert_allclose(model.weights[name], values.detach(), atol=2e-5, err_msg=name)
