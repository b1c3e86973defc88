import tracemalloc
from collections import Counter

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.model.confusion import PairCounter
from tests.plugins.commands.running import runner
from tests.support import small_classifier, source


def passing(shape, batch_size=4, loss="mse"):
    """Its outputs are its inputs."""
    return nn.Model([source(shape), nn.layer("identity")], loss=loss, batch_size=batch_size)


@pytest.mark.parametrize("batch_size", [1, 4, 7, 64])
@pytest.mark.parametrize("rows", [1, 3])
def test_scores_are_those_of_a_sort_at_any_batch_size(batch_size, rows):
    rng = np.random.default_rng(0)
    x, y = rng.integers(4, size=(50, rows, 6)), rng.integers(6, size=(50, rows))  # with ties
    score = passing((rows, 6), batch_size).evaluate(x, y)
    order = np.argsort(-x.reshape(-1, 6), axis=1, kind="stable")
    for k in (1, 2, 5, 6, 100):
        assert score.top_k(k) == (order[:, :k] == y.reshape(-1, 1)).any(axis=1).mean()
    matrix = np.zeros((6, 6), int)
    np.add.at(matrix, (y.ravel(), order[:, 0]), 1)
    assert score.confusion.matrix().tolist() == matrix.tolist()
    assert score.accuracy == score.top_k(1)
    assert score.loss == pytest.approx(((x - np.eye(6)[y]) ** 2).mean(), rel=1e-6)


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_one_sigmoid_output_is_two_classes(batch_size):
    logits = [[-2], [0.2], [0.3], [3], [-0.1]]  # two lie between 0 and 0.5
    score = passing(1, batch_size, "cross_sigmoid").evaluate(np.array(logits), [0, 1, 1, 0, 1])
    assert (score.accuracy, score.top_k(2)) == (0.6, 1)
    assert score.confusion.matrix().tolist() == [[1, 1], [1, 2]]


@pytest.mark.parametrize(("last", "accuracy"), [([1, 1], 5 / 6), ([0.3, 2], None)])
def test_a_late_label_that_is_no_class_rules_out_the_matrix(last, accuracy):
    score = passing(2, 1).evaluate(np.array([[1, 0]] * 3), np.array([[1, 0], [1, 0], last]))
    assert (score.accuracy, score.confusion, score.top_k(1)) == (accuracy, None, None)


@pytest.mark.parametrize("width", [1, 3])
def test_an_output_that_is_nan_is_wrong(width):
    score = passing(width).evaluate(np.full((2, width), np.nan), [0, 0])
    assert (score.accuracy, score.top_k(3), score.confusion.matrix().sum()) == (0, 0, 0)


def test_very_many_classes_take_little_memory():
    classes = 100_000
    model, x = passing(classes, 2), np.zeros((3, classes), np.float32)
    x[:, 7] = 1
    model.evaluate(x[:1], [0])
    tracemalloc.start()
    try:
        confusion = model.evaluate(x, [7, 99_999, 99_999]).confusion
        assert tracemalloc.get_traced_memory()[1] < 64 * classes
    finally:
        tracemalloc.stop()
    assert confusion.pairs.tolist() == [[7, 7, 1], [99_999, 7, 2]]
    assert str(confusion).splitlines()[-1].split() == ["99999", "7", "2"]
    with pytest.raises(nn.Error, match="at most 4,096"):
        confusion.matrix()


def test_counts_survive_merging_and_take_names():
    pairs, counter = np.random.default_rng(0).integers(90, size=(20_000, 2)), PairCounter(90)
    for part in np.split(pairs, 40):
        counter.add(*part.T)
    counts = Counter(map(tuple, pairs.tolist()))
    assert counter.confusion(None).pairs.tolist() == [[*p, counts[p]] for p in sorted(counts)]
    (counter := PairCounter(2)).add(np.array([0]), np.array([1]))
    assert str(counter.confusion(("cat", "007"))).split()[-6:] == ["cat", "0", "1", "007", "0", "0"]
    assert counter.confusion(("cat",)).class_names is None


def test_the_summary_is_what_the_plan_command_prints(capsys, tmp_path):
    model = small_classifier()
    model.summary()
    text = capsys.readouterr().out
    (head,) = (line.split() for line in text.splitlines() if line.startswith("head"))
    assert head[:4] == ["head", "fully_connected", "1:1:3", str(64 * 3 + 3)]
    assert f"Arena: {model.plan().arena_bytes / 1024:.1f} KiB" in text
    model.save(tmp_path / "m.ini")
    assert runner(capsys)("plan", tmp_path / "m.ini").out == text
