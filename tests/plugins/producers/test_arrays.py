import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nntrainer_core as nn

X = np.arange(40).reshape(10, 4)
Y = np.arange(10) % 3


@pytest.mark.parametrize(
    "x", [X, X.astype("u1"), X.astype(">f8"), np.asfortranarray(X), X.tolist(), X[:, None, None]]
)
def test_every_sample_arrives_whatever_its_type_and_strides(delivered, x):
    inputs, labels = delivered(x, Y, shape=4)
    assert_array_equal(inputs.squeeze(), X)
    assert_array_equal(labels.squeeze(), np.eye(4)[Y])


def test_several_inputs_are_a_list_or_a_dict(two_branches):
    p, q = X[:, :2], X[:, 1:]
    for x in ([p, q], {"Q": q, "p": p}):
        a, b = two_branches().predict(x)
        assert_array_equal(a, p)
        assert_array_equal(b, q)
    assert two_branches().evaluate([p, q], {"b": q + 2, "a": p}).loss == pytest.approx(4)


def test_a_batch_larger_than_a_chunk_keeps_its_rows(delivered):
    x = np.arange(5 * 50_000, dtype=np.float64).reshape(5, -1)
    inputs, labels = delivered(x, [4, 3, 2, 1, 0], shape=50_000, batch_size=5)
    assert_array_equal(inputs.squeeze(), x)
    assert labels.argmax(-1).ravel().tolist() == [4, 3, 2, 1, 0]


def test_a_mapped_array_is_not_copied_or_converted_whole(classifier, tmp_path):
    x = np.memmap(tmp_path / "x", np.float64, "w+", shape=(400, 5000))[:, ::2]
    model, y = classifier(2500), np.arange(400) % 3
    model.fit(x[:4], y[:4])
    tracemalloc.start()
    try:
        assert model.fit(x, y)[0].samples == 400
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, None, "y: no labels were given"),
        (X, Y[:9], "y: found 9 samples for 'out', but it needs 10, as many as x has"),
        (X.T, Y, "x: found an array of shape (4, 10), but the input 'in' (1:1:4) needs"),
        (X, X, "y: found an array of shape (10, 4), but the label 'out'"),
        (X, [*Y[:9], 3], "y: sample 9 (counting from 0) has the label 3, but 'out' needs a class"),
        (X, [*Y[:9], -1], "has the label -1"),
        (X, [*Y[:9], 0.5], "has the label 0.5"),
        (X, [*Y[:9], np.nan], "has the label nan"),
        (X, ["cat"] * 10, "y: the data for 'out' holds str"),
        (X[:0], Y[:0], "holds no samples"),
    ],
)
def test_bad_data_is_refused_before_the_first_step(classifier, x, y, message):
    model = classifier()
    with pytest.raises(nn.Error, match=re.escape(message)):
        model.fit(x, y, shuffle=False)
    assert model.iteration == 0


def test_a_label_for_one_sigmoid_is_checked_before_the_first_step():
    layer = nn.layer("fully_connected", input_shape=4, unit=1, activation="sigmoid")
    model = nn.Model([layer], loss="cross", optimizer="sgd", batch_size=2)
    with pytest.raises(nn.Error, match=r"sample 2 .* the label 2, .* a value from 0 to 1"):
        model.fit(X, Y, shuffle=False)
    assert model.iteration == 0
