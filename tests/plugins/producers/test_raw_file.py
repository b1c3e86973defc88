import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nntrainer_core as nn

X = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
Y = np.eye(3)[np.arange(10) % 3]


@pytest.fixture
def raw(tmp_path):
    def raw(*columns, **properties):
        np.hstack(columns).astype("<f4").tofile(tmp_path / "train.dat")
        return nn.producer("file", path=tmp_path / "train.dat", **properties)

    return raw


def test_a_file_trains_as_its_arrays_do(classifier, raw):
    model, twin = classifier(), classifier()
    assert model.fit(raw(X, Y), epochs=3).loss == twin.fit(X, Y, epochs=3).loss
    assert_array_equal(model.weights["out/weight"], twin.weights["out/weight"])


def test_prediction_passes_over_labels_or_does_without(classifier, raw):
    model = classifier()
    assert_array_equal(model.predict(raw(X, Y)), model.predict(X))
    assert_array_equal(model.predict(raw(X, has_labels=False)), model.predict(X))
    with pytest.raises(nn.Error, match="has_labels: only prediction"):
        model.fit(raw(X, has_labels=False))


def test_the_branch_declared_last_comes_first_unless_the_model_lists_them(two_branches, raw):
    p, q = X[:, :2], X[:, 1:]
    listed = two_branches(input_layers="p, q", label_layers="a, b")
    for model, columns in ((two_branches(), (q, p, q + 2, p)), (listed, (p, q, p, q + 2))):
        assert_array_equal(model.predict(raw(*columns))[0], p)
        assert model.evaluate(raw(*columns)).loss == pytest.approx(4)


def test_a_batch_larger_than_a_chunk_keeps_its_rows(delivered, raw):
    x = np.arange(5 * 60_000).reshape(5, -1)
    inputs, labels = delivered(raw(x, -x), shape=60_000, batch_size=5)
    assert_array_equal(inputs.squeeze(), x)
    assert_array_equal(labels.squeeze(), -x)


def test_ending_inside_a_sample_gives_both_sizes(classifier, raw):
    data = raw(X, Y)
    os.truncate(data.path, 270)
    with pytest.raises(nn.Error) as caught:
        classifier().fit(data)
    assert str(caught.value) == (
        f"[train_set] path: {data.path}: it ends inside a sample: it has 270 bytes, but it needs "
        "a multiple of 28 (float32 values: 4 for 'in' + 3 for 'out')"
    )


def test_a_file_that_shrinks_during_the_run_is_an_error(classifier, raw):
    data = raw(X, Y)

    class Cutter:
        @nn.hookimpl
        def on_step_end(self, run):
            os.truncate(data.path, 30)

    with pytest.raises(nn.Error, match=r"train\.dat: the file was cut short while it was in use"):
        classifier().fit(data, callbacks=[Cutter()])


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda path: None, "No such file"), (os.mkdir, "a folder"), (os.mkfifo, "a pipe")],
)
def test_what_is_no_file_is_refused(classifier, tmp_path, make, message):
    make(tmp_path / "data")
    with pytest.raises(nn.Error, match=rf"\[train_set\] path: .*data: .*{message}"):
        classifier().fit(nn.producer("file", path=tmp_path / "data"))
