import pytest

import nntrainer_core as nn
from tests.support import dense, source


def rates(count, scheduler=None, **properties):
    """The rates that the optimizer is handed."""
    seen = []

    class Spy(nn.Optimizer):
        def update(self, ctx):
            seen.append(ctx.rate)

    layers = [source(1), dense(1, disable_bias=True)]
    model = nn.Model(layers, loss="mse", optimizer=Spy(**properties), scheduler=scheduler)
    model.fit([[1]], [[1]], epochs=count)
    return seen


def test_a_tiny_rate_stays_exact():
    assert rates(2, learning_rate="1e-7") == [1e-7, 1e-7]


def test_decay_keys_and_the_exponential_scheduler_agree_with_the_formula():
    keys = {"learning_rate": 1, "decay_rate": 0.25, "decay_steps": 2}
    assert (
        rates(4, **keys) == rates(4, nn.scheduler("exponential", **keys)) == [1, 0.5, 0.25, 0.125]
    )


def test_half_a_decay_or_two_decays_are_refused():
    with pytest.raises(nn.Error, match=r"\[Optimizer\] decay_steps: no value was given"):
        rates(1, decay_rate=0.5)
    with pytest.raises(nn.Error, match="decay_rate: the model has a scheduler"):
        rates(1, nn.scheduler("constant", learning_rate=1), decay_rate=0.5, decay_steps=2)


def test_a_rate_that_the_scheduler_overrules_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="learning_rate: ignored"):
        assert rates(1, nn.scheduler("constant", learning_rate=1), learning_rate=2) == [1]
