import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, same_weights, source

X, Y = np.random.default_rng(0).normal(size=(2, 6, 3))


def model_of(*layers, optimizer="adam"):
    return nn.Model([source(3, name="x"), *layers], loss="mse", optimizer=optimizer, batch_size=6)


def trained(*layers):
    model = model_of(*layers)
    model.fit(X, Y, epochs=2)
    return model


def test_a_layer_used_twice_gets_one_update_from_the_summed_gradient():
    updates = []

    class Spy(nn.Optimizer):
        def update(self, ctx):
            updates.append((ctx.name, ctx.step, ctx.grad.copy()))

    layers = dense(3, name="a", disable_bias=True), dense(3, shared_from="a", disable_bias=True)
    model = model_of(*layers, optimizer=Spy())
    w = model.weights["a/weight"].astype(np.float64)
    model.train_step(X, Y)
    dy = 2 * (X @ w @ w - Y) / Y.size
    ((name, step, grad),) = updates
    assert (name, step) == ("a/weight", 1)
    np.testing.assert_allclose(grad, (X @ w).T @ dy + X.T @ (dy @ w.T), rtol=1e-5, atol=1e-6)


def test_the_owner_may_come_last_and_be_reached_through_another():
    model = trained(
        Gain(name="a", shared_from="b"), Gain(name="b", shared_from="C"), Gain(name="c")
    )
    other = trained(Gain(name="c", shared_from="c"), Gain(shared_from="c"), Gain(shared_from="c"))
    assert list(model.weights) == ["c/gain"]
    assert same_weights(model, other)


def test_the_owners_initializer_and_regularizer_count_once():
    keys = {"weight_initializer": "ones", "weight_regularizer": "l2norm"}
    model = model_of(dense(3, shared_from="b"), dense(3, name="b", **keys))
    assert model.evaluate(0 * X, 0 * Y).loss == 9 / 2


@pytest.mark.parametrize("frozen", ["a", "b"])
def test_freezing_any_use_freezes_the_weights_and_thawing_it_thaws_them(frozen):
    model = model_of(Gain(name="first"), Gain(name="a"), Gain(name="b", shared_from="a"))
    model.set_trainable(frozen, False)
    model.train_step(X, Y)
    assert [(w == 1).all() for w in model.weights.values()] == [False, True]
    model.set_trainable(frozen, True)
    model.train_step(X, Y)
    assert not (model.weights["a/gain"] == 1).any()


def test_a_use_that_no_loss_reads_does_not_hold_up_the_update():
    layers = [source(3), Gain(name="a"), nn.loss("mse"), Gain(shared_from="a", input_layers="a")]
    model = nn.Model(layers, optimizer="adam", batch_size=6)
    model.fit(X, Y, epochs=2)
    assert same_weights(model, trained(Gain(name="a")))


def test_in_files_a_trained_weight_stands_at_its_last_use_and_a_frozen_one_at_its_first():
    def order(**owner):
        layers = Gain(name="a", **owner), Gain(name="b"), Gain(shared_from="a")
        return list(model_of(*layers).weights)

    assert order() == ["b/gain", "a/gain"]
    assert order(trainable=False) == ["a/gain", "b/gain"]


def test_each_use_of_a_batch_normalization_moves_its_statistics_in_turn():
    norm = {"momentum": 0.5, "beta_initializer": "ones"}
    model = model_of(
        nn.layer("batch_normalization", name="a", **norm),
        nn.layer("batch_normalization", shared_from="a", **norm),
    )
    model.train_step(X, Y)
    # The second use sees a mean of beta.
    np.testing.assert_allclose(model.weights["a/moving_mean"], X.mean(0) / 4 + 1 / 2, rtol=1e-5)


class Block(nn.Composite):
    def compose(self, ctx):
        y = ctx.add("fully_connected", ctx.input, name="fc", unit=3, activation="tanh")
        return ctx.add("fully_connected", ctx.add("dropout", y), unit=3, shared_from="fc")


class Nested(nn.Composite):
    def compose(self, ctx):
        return ctx.add(Block(), ctx.add(Block(), ctx.input, name="in"), shared_from="in")


def test_composites_share_as_their_layers_written_out():
    composed = trained(Nested(name="a"), Nested(shared_from="a"))
    uses = [dense(3, shared_from="a/in/fc", activation=["none", "tanh"][i % 2]) for i in range(7)]
    assert same_weights(composed, trained(dense(3, name="a/in/fc", activation="tanh"), *uses))


def test_shared_weights_and_their_state_resume_from_a_file(tmp_path):
    model = trained(dense(3, name="a"), dense(3, shared_from="a"))
    model.save(tmp_path / "m.safetensors")
    loaded = nn.Model.load(tmp_path / "m.safetensors")
    assert loaded.train_step(X, Y) == model.train_step(X, Y)
    assert same_weights(loaded, model)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Gain(name="gain"), Gain(name="b", shared_from="gian")], "no layer 'gian'.*'gain'"),
        ([Gain(name="b", shared_from="a"), Gain(name="a", shared_from="b")], "in a cycle"),
        ([dense(3, name="a"), dense(2, name="b", shared_from="a")], r"\(3, 2\).*\(3, 3\)"),
        ([dense(2, name="b", shared_from="a"), dense(3, name="a")], r"\(2, 3\).*\(3, 2\)"),
        ([Gain(name="b", shared_from="x")], r"\[gain \(3,\)\], but 'x', .* has \[\]"),
        ([Gain(name="a"), Gain(name="b", shared_from="a(1)")], "names a layer, not an output"),
        (
            [Block(name="b", shared_from="blok"), Block(name="block")],
            "no layer 'blok/fc'.*'block/fc'",
        ),
        ([Block(name="b", shared_from="x")], "no layer 'x/fc'"),
        ([Block(name="a"), Gain(name="b", shared_from="a")], "no layer 'a'.*a/fc"),
    ],
)
def test_sharing_that_cannot_work_is_refused(layers, message):
    with pytest.raises(nn.Error, match=rf"^\[(a|b|b/fc)\] shared_from: .*{message}"):
        model_of(*layers).plan()
