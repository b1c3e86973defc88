import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, source


class Gains(nn.Composite):
    def compose(self, ctx):
        return ctx.add(Gain(), ctx.add(Gain(), ctx.input))


def steps(*layers, x=1.0, **settings):
    """What one step subtracts from each weight. All are 1, so each gradient is 2 x^2."""
    optimizer = nn.optimizer("sgd", learning_rate=1)
    model = nn.Model([source(1), *layers], loss="mse", optimizer=optimizer, **settings)
    model.train_step([[x]], [[0]])
    return pytest.approx([1 - w.item() for w in model.weights.values()], abs=1e-5)


def gains(*limits):
    return [Gain(clip_grad_by_norm=limit) for limit in limits]


def test_the_norm_is_over_the_clipped_gradients_and_each_has_its_own_limit():
    assert steps(*gains(1, 0, 2, 9, 3)) == [0.5, 2, 1, 2, 1.5]


def test_a_limit_of_a_millionth_is_none():
    assert steps(*gains(1e-6, 1)) == [2, 1]


@pytest.mark.parametrize(("limit", "step"), [(2, 1), (0, 2)])
def test_the_models_limit_replaces_every_layers(limit, step):
    assert steps(*gains(0.1, 0, 9, 0), clip_grad_by_norm=limit) == [step] * 4


def test_a_composite_hands_its_limit_to_its_layers():
    assert steps(Gains(clip_grad_by_norm=2**0.5), Gain()) == [1, 1, 2]


def test_a_frozen_layer_takes_no_part():
    assert steps(Gain(clip_grad_by_norm=1, trainable=False), *gains(1)) == [0, 1]


def test_shared_gradients_are_summed_before_they_are_clipped():
    assert steps(Gain(name="a", clip_grad_by_norm=3), Gain(shared_from="a")) == [3]


@pytest.mark.parametrize(("owners", "others"), [(0, 1), (3, 1), (1, 3)])
def test_a_shared_weight_takes_the_lowest_limit_of_its_layers(owners, others):
    layers = (
        Gain(name="a", clip_grad_by_norm=owners),
        Gain(shared_from="a", clip_grad_by_norm=others),
    )
    assert steps(*layers) == [1]


def test_decay_is_added_after_clipping():
    keys = {"weight_initializer": "ones", "disable_bias": True, "weight_decay": 0.25}
    assert steps(dense(1, clip_grad_by_norm=1, **keys)) == [1.25]


def test_a_zero_gradient_stays_zero():
    assert steps(*gains(1), x=0) == [0]


def test_a_norm_whose_square_overflows_leaves_the_weights_finite():
    assert steps(*gains(1, 1), x=1e12) == [0, 0]


def test_a_negative_limit_is_refused():
    with pytest.raises(nn.Error, match="clip_grad_by_norm"):
        gains(-1)
