import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, source


def wide(**keywords):
    layers = [source(8), dense(700, name="a"), dense(1500, name="b", weight_decay=0.1), dense(3)]
    return nn.Model(layers, **{"loss": "mse", "optimizer": "adam", "batch_size": 4} | keywords)


def parts(model):
    return [step.part for step in model.plan().routes["train"].schedule.steps if step.part]


def test_a_large_gradient_never_exists_whole_and_no_bit_changes():
    # A limit that is never reached still makes the update wait for the whole gradient.
    in_parts, whole = wide(), wide(clip_grad_by_norm=1e30)
    assert [row for part in parts(in_parts) for row in part] == list(range(700))
    assert not parts(whole)
    assert in_parts.plan().arena_bytes < whole.plan().arena_bytes - 700 * 1500 * 4 / 2
    rng = np.random.default_rng(0)
    for _ in range(3):
        x, y = rng.normal(size=(4, 8)), rng.normal(size=(4, 3))
        assert in_parts.train_step(x, y) == whole.train_step(x, y)
    assert same_weights(in_parts, whole)


def test_an_optimizer_that_is_not_elementwise_gets_the_whole_gradient():
    class Normalized(nn.Optimizer):
        def update(self, ctx):
            ctx.weight[...] -= ctx.rate * ctx.grad / np.linalg.norm(ctx.grad)

    assert not parts(wide(optimizer=Normalized()))


@pytest.mark.parametrize(("declared", "cause"), [({"w": 0}, "at least 1"), ({"v": 1}, "unknown")])
def test_a_wrong_declaration_is_refused(declared, cause):
    class Layer(nn.Layer):
        def finalize(self, ctx):
            ctx.request_weight("w", (4, 4))
            ctx.declare(gradient_parts=declared)

    with pytest.raises(nn.Error, match=cause):
        nn.Model([source(4), Layer()]).plan()
