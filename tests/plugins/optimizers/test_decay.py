import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

RATE, DECAY = 0.1, 0.5


def after_a_step(optimizer, **properties):
    """A weight and a bias of 1, whose gradients are both -0.25."""
    layer = dense(1, weight_initializer="ones", bias_initializer="ones", **properties)
    model = nn.Model([source(1), layer], loss="mse", optimizer=optimizer)
    model.train_step([[1]], [[2.125]])
    return pytest.approx([w.item() for w in model.weights.values()], abs=1e-5)


def test_adam_with_a_layers_weight_decay_differs_from_adamw_as_the_formulas_say():
    # Adam's first step is the rate, against the sign of what it is given: here g + decay * w.
    adam = nn.optimizer("adam", learning_rate=RATE)
    coupled = 1 - RATE * np.sign(-0.25 + DECAY)
    assert after_a_step(adam, weight_decay=DECAY) == [coupled, 1 + RATE]
    adamw = nn.optimizer("adamw", learning_rate=RATE, weight_decay=DECAY)
    assert after_a_step(adamw) == [1 - RATE * DECAY + RATE] * 2


@pytest.mark.parametrize("limit", [0, 0.1])
def test_adamw_skips_a_layers_decay_whether_it_is_clipped_or_not(limit):
    adamw = nn.optimizer("adamw", learning_rate=RATE)
    keys = {"weight_decay": DECAY, "bias_decay": DECAY, "clip_grad_by_norm": limit}
    assert after_a_step(adamw, **keys) == [1 + RATE] * 2


def test_adamw_keeps_the_l2_term_since_the_loss_has_it():
    adamw = nn.optimizer("adamw", learning_rate=RATE)
    assert after_a_step(adamw, weight_regularizer="l2norm") == [1 - RATE, 1 + RATE]
