"""Faults that have been reported against other trainers."""

import gc
import sys
import weakref

import numpy as np
import pytest

import nntrainer_core as nn
from tests.core.model.runs import At, Indexed, X, Y, stateful
from tests.support import dense, same_weights, source


@pytest.mark.parametrize(("count", "steps"), [(10, 3), (3, 1)])
def test_every_sample_is_trained_and_scored(count, steps):
    """Each sample alone moves one weight."""
    x = np.eye(count)
    layers = [source(count), dense(1, name="fc", disable_bias=True, weight_initializer="zeros")]
    model = nn.Model(layers, loss="mse", optimizer="sgd", batch_size=4)
    y = np.arange(1.0, count + 1)
    score = model.evaluate(x, y)
    assert (score.samples, score.loss) == (count, pytest.approx(np.mean(y**2)))
    model.fit(x, y)
    assert model.iteration == steps
    assert (model.weights["fc/weight"] > 0).all()


def test_a_score_does_not_depend_on_the_batch_size():
    model = stateful()
    model.fit(X, Y)
    expected = model.evaluate(X, Y)
    for model.batch_size in (1, 7, 64):
        score = model.evaluate(X, Y)
        assert (score.loss, score.accuracy) == pytest.approx((expected.loss, expected.accuracy))


def test_a_file_and_a_generator_give_the_same_weights(tmp_path):
    np.hstack([X.reshape(22, -1), np.eye(3)[Y]]).astype("<f4").tofile(tmp_path / "x.dat")
    filed, generated = stateful(), stateful()
    filed.fit(nn.producer("file", path=tmp_path / "x.dat"), epochs=2, shuffle=False)
    generated.fit(lambda: zip(X, Y, strict=True), epochs=2)
    assert same_weights(filed, generated)


@pytest.mark.parametrize("depth", [0, 2])
def test_a_generator_that_raises_ends_the_run_with_its_error(depth):
    def samples():
        yield X[:9], Y[:9]
        raise KeyError("camera")

    with pytest.raises(nn.Error, match=r"at sample 9 .*camera"):
        stateful().fit(nn.producer("iterable", samples=samples, buffer_size=depth))


def test_validation_between_steps_changes_nothing():
    plain, checked = stateful(), stateful()
    plain.fit(Indexed(), epochs=2)
    validate = At(*range(13), action=lambda run: run.model.evaluate(X, Y))
    checked.fit(Indexed(), epochs=2, valid_set=(X, Y), callbacks=[validate])
    assert same_weights(plain, checked)


def tiny():
    return nn.Model([dense(1, input_shape=2)], loss="mse", optimizer="adam", batch_size=1)


def live_blocks():
    gc.collect()
    return sys.getallocatedblocks()


def test_memory_is_flat_over_10_000_steps():
    blocks = []
    look = At(500, 10_500, action=lambda _: blocks.append(live_blocks()))
    tiny().fit(np.zeros((500, 2)), np.zeros(500), epochs=21, callbacks=[look])
    assert blocks[1] - blocks[0] < 1000  # the history keeps a few for each epoch


def test_memory_is_flat_over_200_models():
    blocks, arenas = [], []
    for i in range(220):
        model = tiny()
        model.fit(nn.producer("random", num_samples=2, buffer_size=i % 2))
        arenas = [*filter(lambda ref: ref() is not None, arenas), weakref.ref(model._runtime.arena)]
        assert len(arenas) == 1  # without waiting for the collector
        if i in (19, 219):
            blocks.append(live_blocks())
    assert blocks[1] - blocks[0] < 1000
