import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, source

TABLE = np.arange(1, 11, dtype=np.float32).reshape(5, 2)


def bits(numbers):
    return np.array(numbers, np.uint32).view(np.float32)


def lookup(**properties):
    layer = nn.layer("embedding", name="words", in_dim=5, out_dim=2, **properties)
    optimizer = nn.optimizer("sgd", learning_rate=3)
    model = nn.Model([source(3), layer], loss="mse", optimizer=optimizer)
    model.weights["words/Embedding"] = TABLE
    return model


@pytest.mark.parametrize(
    ("indices", "x"),
    [("current", [[4, 0, 1.9]]), ("from_one", [[5, 1, 2]]), ("uint32", bits([[4, 0, 1]]))],
)
def test_each_convention_picks_its_rows(indices, x):
    np.testing.assert_array_equal(lookup(indices=indices).predict(x), [TABLE[[4, 0, 1]]])


def test_padding_reads_and_trains_no_row_and_a_repeated_index_gets_the_sum():
    model, x = lookup(indices="from_one"), [[2, 0, 2]]
    np.testing.assert_array_equal(model.predict(x), [[TABLE[1], [0, 0], TABLE[1]]])
    model.train_step(x, model.predict(x) + 1)  # every derivative is -2 / 6, and the rate is 3
    change = model.weights["words/Embedding"] - TABLE
    np.testing.assert_allclose(change, [[0, 0], [2, 2], [0, 0], [0, 0], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("indices", "cell", "words"),
    [
        ("current", 5, "5 at position 2, but in_dim = 5 needs one from 0 to 4"),
        ("current", -1, "-1 at position 2"),
        ("current", np.nan, "nan at position 2"),
        ("current", np.inf, "inf at position 2"),
        ("from_one", 6, "6 at position 2, but in_dim = 5 needs one from 1 to 5, or 0 for padding"),
        ("uint32", 1, r"1065353216 \(the bits of the float 1\) at position 2"),
    ],
)
def test_a_bad_index_is_one_error_and_changes_nothing(indices, cell, words, tmp_path):
    model, x = lookup(indices=indices), [[0, 0, 0], [0, 0, cell]]
    for call in (lambda: model.train_step(x, np.zeros((2, 3, 2))), lambda: model.predict(x)):
        with pytest.raises(nn.Error, match=rf"^\[words\]: sample 1 of the batch .* index {words}"):
            call()
    assert same_weights(model, {"words/Embedding": TABLE})
    assert model.iteration == 0
    model.save(tmp_path / "whole.safetensors")


def test_indices_must_lie_in_one_row():
    with pytest.raises(nn.Error, match=r"found the input .*2:3, but it needs 1:1:L"):
        nn.Model([nn.layer("embedding", in_dim=5, out_dim=2, input_shape="2:3")]).plan()


def test_a_frozen_embedding_beside_a_trainable_one_stays_fixed_while_the_other_learns():
    sizes = {"in_dim": 6, "out_dim": 4, "input_shape": 1}
    layers = [
        nn.layer("embedding", name="users", trainable=False, **sizes),
        nn.layer("embedding", name="items", **sizes),
        nn.layer("addition", input_layers="users, items"),
        dense(2, activation="softmax", trainable=False),
    ]
    model = nn.Model(layers, loss="cross", optimizer=nn.optimizer("adam", learning_rate=0.1))
    before, items = dict(model.weights), np.arange(20) % 5
    x = [np.arange(20) % 6, items]
    model.fit(x, items % 2, epochs=40)
    moved = {n: (w != before[n]).any(-1).tolist() for n, w in model.weights.items()}
    assert moved["users/Embedding"] == [False] * 6
    assert moved["items/Embedding"] == [True] * 5 + [False]
    assert model.evaluate(x, items % 2).accuracy == 1


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_plan_holds_no_gradient_as_large_as_the_table(optimizer):
    layers = [nn.layer("embedding", in_dim=100_000, out_dim=64, input_shape=8)]
    plan = nn.Model(layers, loss="mse", optimizer=optimizer).plan()
    assert plan.arena_bytes - plan.persistent_bytes < 2**20
