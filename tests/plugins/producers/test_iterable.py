import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nntrainer_core as nn

X = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
Y = np.arange(10) % 3
PAIRS = list(zip(X, Y, strict=True))


def batches(*ends):
    return [(X[a:b], Y[a:b]) for a, b in zip((0, *ends), ends, strict=False)]


class Indexed:
    def __getitem__(self, index):
        return PAIRS[index]


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(PAIRS, id="samples"),
        pytest.param([[x.tolist(), int(y)] for x, y in PAIRS], id="lists"),
        pytest.param([(x, np.eye(4)[y]) for x, y in PAIRS], id="one-hot"),
        pytest.param(batches(1, 1, 3, 10), id="batches of 1, 0, 2 and 7"),
        pytest.param(batches(4, 8, 10), id="square batches"),
        pytest.param(lambda: iter(PAIRS), id="function"),
        pytest.param(Indexed(), id="indexed"),
    ],
)
def test_items_of_any_size_are_batched_anew(delivered, samples):
    inputs, labels = delivered(samples, shape=4)
    assert_array_equal(inputs.squeeze(), X)
    assert_array_equal(labels.squeeze(), np.eye(4)[Y])


def test_a_generator_may_reuse_its_buffer_and_call_the_model(classifier):
    model, twin, buffer = classifier(), classifier(), np.empty((3, 4), np.float32)

    def samples():
        for x, y in batches(3, 6, 9):
            model.predict(np.full((4, 4), 99))
            buffer[...] = x
            yield buffer, y

    assert model.fit(samples, epochs=2).loss == twin.fit(X[:9], Y[:9], epochs=2, shuffle=False).loss
    assert_array_equal(model.weights["out/weight"], twin.weights["out/weight"])


@pytest.mark.parametrize(
    "items",
    [X, PAIRS, [X[:7], X[7:]], [[x, y] for x, y in batches(3, 10)], X.reshape(5, 2, 4).tolist()],
)
def test_prediction_takes_x_alone_or_pairs(classifier, items):
    model = classifier()
    assert_array_equal(model.predict(iter(items)), model.predict(X))


def test_a_pair_of_inputs_is_not_taken_for_x_and_y(two_branches):
    p, q = X[:, :2], X[:, 1:]
    for items in (zip(p, q, strict=True), iter([((p, q), (q, p))])):
        assert_array_equal(two_branches().predict(items)[1], q)
    samples = (({"p": a, "q": b}, [a + 1, b]) for a, b in zip(p, q, strict=True))
    assert two_branches().evaluate(samples).loss == pytest.approx(1)


def test_the_length_of_a_list_counts_samples_and_not_items(classifier):
    class Lengths:
        @nn.hookimpl
        def on_fit_begin(self, run):
            seen.append(run.samples_per_epoch)

    seen = []
    for samples in (batches(3, 10), iter(PAIRS)):
        assert classifier().fit(samples, callbacks=[Lengths()])[0].samples == 10
    assert seen == [10, None]


def test_an_iterator_is_refused_for_more_than_one_epoch(classifier):
    samples = iter(PAIRS)
    with pytest.raises(nn.Error, match=r"only once, but 2 epochs need it\. Pass a list"):
        classifier().fit(samples, epochs=2)
    assert len(list(samples)) == 10


def test_an_exception_comes_with_its_position_and_cause(classifier):
    def samples():
        yield from batches(6)
        raise KeyError("camera")

    with pytest.raises(nn.Error, match=r"at sample 6 .* KeyError: 'camera'") as caught:
        classifier().fit(samples)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_generator_that_we_made_is_closed_after_an_error(classifier):
    made = []

    def samples():
        made.append(pair for pair in [(X[0], 7), *PAIRS])
        return made[0]

    with pytest.raises(nn.Error, match="the label 7"):
        classifier().fit(samples)
    assert list(made[0]) == []


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([*PAIRS[:5], X[0]], "at sample 5 (counting from 0): found a ndarray, but it needs a pair"),
        ([(X[0], 1, 2)], "found a tuple of length 3"),
        ([*PAIRS[:5], (X[0, :3], 1)], "at sample 5 (counting from 0): found an array of shape"),
        ([(X[:3], Y[:2])], "hold [3, 2] samples"),
        ([*PAIRS[:5], (X[0], 3)], "sample 5 (counting from 0) has the label 3"),
        ([([[1], [2, 3]], 0)], "not an array of numbers"),
        ([], "holds no samples"),
        (lambda: None, "'NoneType' object is not iterable"),
        ("train.dat", "A file is read by a producer"),
        (7, "found 7, but it needs an iterable"),
    ],
)
def test_bad_items_are_refused(classifier, samples, message):
    with pytest.raises(nn.Error, match=re.escape(message)):
        classifier().fit(samples)
