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


FALL = {"max_learning_rate": 5, "min_learning_rate": 1}


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("step", {"learning_rate": "3, 2, 1", "iteration": "0, 2"}, [3, 2, 2, 1, 1]),
        ("cosine", FALL | {"decay_steps": 3}, [5, 4, 2, 5, 4]),
        ("cosine", FALL | {"decay_steps": 3, "restart": False}, [5, 4, 2, 1, 1]),
        ("linear", FALL | {"decay_steps": 2}, [5, 3, 1, 1, 1]),
        ("linear", FALL | {"decay_steps": 4, "warmup_steps": 2}, [2.5, 4, 3, 2, 1]),
        ("constant", {"learning_rate": 4, "warmup_steps": 4}, [1, 2, 3, 4, 4]),
    ],
)
def test_each_scheduler_at_its_turning_points(name, keys, expected):
    assert rates(5, nn.scheduler(name, **keys)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("step", {"learning_rate": "3, 2, 1", "iteration": "2, 2"}, "iteration: .* must rise"),
        ("step", {"learning_rate": "3, 2", "iteration": "1, 2"}, "found 2 rates, but it needs 3"),
        ("step", {"learning_rate": "3, -2", "iteration": 1}, "learning_rate: .*-2"),
        ("cosine", FALL | {"decay_steps": 0}, "decay_steps"),
        ("linear", FALL | {"decay_steps": 1, "min_learning_rate": 6}, "cannot be above"),
        ("constant", {"learning_rate": 1, "warmup_steps": -1}, "warmup_steps"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(name, keys, message):
    with pytest.raises(nn.Error, match=message):
        nn.scheduler(name, **keys)
