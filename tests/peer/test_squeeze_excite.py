import random

import pytest
import torch
from torch.nn import functional

from tests.peer.harness import SEEDS, assert_like_torch

GATES = {"sigmoid": torch.sigmoid, "hard_sigmoid": functional.hardsigmoid}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("seed", SEEDS)
def test_squeeze_excite(seed, gate):
    def peer(inputs, w):
        y = functional.adaptive_avg_pool2d(inputs[0], 1)
        y = functional.conv2d(y, w["reduce/filter"], w["reduce/bias"]).relu()
        return inputs[0] * GATES[gate](functional.conv2d(y, w["expand/filter"], w["expand/bias"]))

    draw = random.Random(seed)
    assert_like_torch(
        "squeeze_excite",
        peer,
        seed=seed,
        batch=draw.randint(1, 5),
        input_shape=(draw.randint(1, 40), draw.randint(1, 7), draw.randint(1, 7)),
        filters=draw.choice([None, draw.randint(1, 20)]),
        gate=gate,
    )
