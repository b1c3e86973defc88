import random

import pytest
from torch.nn import functional

from tests.peer.harness import SEEDS, assert_like_torch


def draw_case(draw, channels):
    return {
        "batch": draw.randint(1, 6),
        "input_shape": (channels, draw.randint(2, 6), draw.randint(2, 40)),
        "epsilon": draw.choice([1e-5, 1e-3, 0.1]),
        "gamma_initializer": "he_normal",
    }


@pytest.mark.parametrize("axis", [(1,), (2,), (3,), (1, 2), (3, 1), (2, 3), (1, 2, 3)])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_layer_normalization(seed, axis):
    draw = random.Random(f"{seed}{axis}")
    case, chosen = draw_case(draw, draw.randint(3, 9)), sorted(axis)
    last = list(range(4 - len(axis), 4))

    def peer(inputs, w):
        x = inputs[0].movedim(chosen, last)
        shape = x.shape[last[0] :]
        gamma, beta = w["gamma"].reshape(shape), w["beta"].reshape(shape)
        return functional.layer_norm(x, shape, gamma, beta, case["epsilon"]).movedim(last, chosen)

    assert_like_torch(
        "layer_normalization", peer, seed=seed, axis=axis, beta_initializer="he_normal", **case
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_group_normalization(seed):
    draw = random.Random(seed)
    groups = draw.randint(1, 4)
    case = draw_case(draw, groups * draw.randint(1, 5))
    if seed % 4 == 0:
        case["input_shape"] = (groups * draw.randint(3, 20), 1, 1)
    assert_like_torch(
        "group_normalization",
        lambda x, w: functional.group_norm(x[0], groups, w["gamma"], w["beta"], case["epsilon"]),
        seed=seed,
        groups=groups,
        beta_initializer="he_normal",
        **case,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_rmsnorm(seed):
    draw = random.Random(seed)
    case = draw_case(draw, draw.randint(1, 3))
    assert_like_torch(
        "rmsnorm",
        lambda x, w: functional.rms_norm(x[0], w["gamma"].shape, w["gamma"], case["epsilon"]),
        seed=seed,
        **case,
    )
