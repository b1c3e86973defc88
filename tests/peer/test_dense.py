import random

import pytest

from tests.peer.harness import SEEDS, assert_like_torch


@pytest.mark.parametrize("seed", SEEDS)
def test_fully_connected(seed):
    draw = random.Random(seed)
    assert_like_torch(
        "fully_connected",
        lambda inputs, w: inputs[0] @ w["weight"] + w.get("bias", 0),
        seed=seed,
        batch=draw.randint(1, 9),
        input_shape=(draw.randint(1, 3), draw.randint(1, 5), draw.randint(1, 70)),
        unit=draw.randint(1, 70),
        disable_bias=draw.random() < 0.3,
    )
