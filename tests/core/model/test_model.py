import copy
import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, small_classifier, small_data, source


def test_a_run_repeats_and_a_second_fit_goes_on_from_the_first():
    x, y = small_data(10)
    whole, halves = small_classifier(), small_classifier()
    history = whole.fit(x, y, epochs=4)
    losses = halves.fit(x, y, epochs=3).loss + halves.fit(x, y).loss
    assert same_weights(whole, halves)
    assert history.loss == losses
    assert (halves.epoch, halves.iteration) == (4, 12)
    assert [(result.epoch, result.samples) for result in history] == [(i, 10) for i in (1, 2, 3, 4)]


def test_the_models_epochs_are_a_total():
    model, (x, y) = small_classifier(epochs=3), small_data(4)
    model.fit(x, y, epochs=1)
    assert [result.epoch for result in model.fit(x, y)] == [2, 3]
    with pytest.warns(UserWarning, match="done 3 of its 3 epochs"):
        assert model.fit(x, y) == []


def test_each_epoch_sees_every_sample_once_in_a_new_order():
    seen = []

    class Spy(nn.Layer):
        def forward(self, ctx):
            seen.extend(ctx.input.ravel().tolist())
            ctx.output[...] = ctx.input

    model = nn.Model([source(1), Spy(), dense(1)], loss="mse", optimizer="sgd", batch_size=4)
    model.fit(np.arange(10), np.arange(10), epochs=2)
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]


def test_a_last_smaller_batch_is_trained_like_any_other():
    x, y = small_data(7)
    fitted, stepped = small_classifier(), small_classifier()
    history = fitted.fit(x, y, shuffle=False)
    first = stepped.train_step(x[:4], y[:4])
    stepped.batch_size = 3
    last = stepped.train_step(x[4:], y[4:])
    assert history.loss == [pytest.approx((4 * first + 3 * last) / 7)]
    for name, values in fitted.weights.items():
        np.testing.assert_allclose(values, stepped.weights[name], atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 4, 10, 16])
def test_a_score_counts_every_sample_whatever_the_batch(batch_size):
    x, y = small_data(10)
    model = small_classifier(batch_size=batch_size)
    probabilities, score = model.predict(x), model.evaluate(x, y)
    assert probabilities.shape == (10, 3)
    assert score.samples == 10
    assert score.accuracy == pytest.approx(np.mean(probabilities.argmax(1) == y))
    assert score.loss == pytest.approx(-np.log(probabilities[np.arange(10), y]).mean(), rel=1e-5)
    assert model.evaluate(x, np.eye(3)[y]) == score


def test_one_sigmoid_output_is_scored_by_its_side_of_a_half():
    model = nn.Model(
        [source(1), dense(1, weight_initializer="ones", activation="sigmoid")], loss="cross"
    )
    assert model.evaluate([-2, -1, 1, 3], [0, 1, 1, 1]).accuracy == 0.75


def test_changing_the_batch_size_keeps_weights_and_optimizer_state():
    x, y = small_data(12)
    roomy, growing = small_classifier(batch_size=12), small_classifier(batch_size=2)
    for count in (2, 5, 3, 12):
        assert roomy.train_step(x[:count], y[:count]) == pytest.approx(
            growing.train_step(x[:count], y[:count]), rel=1e-5
        )
    assert growing.batch_size == 12
    np.testing.assert_allclose(
        roomy.weights["conv/filter"], growing.weights["conv/filter"], atol=1e-6
    )


def test_a_batch_size_that_cannot_be_held_loses_nothing():
    model, (x, y) = small_classifier(), small_data(4)
    model.train_step(x, y)
    twin = model.clone()
    with pytest.raises(nn.Error, match="but this machine has"):
        model.fit(x, y, batch_size=10**9)
    assert model.train_step(x, y) == twin.train_step(x, y)


def test_validation_and_prediction_change_nothing_in_training():
    x, y = small_data(10)
    plain, watched = small_classifier(), small_classifier()
    plain.fit(x, y, epochs=2)

    class Predicts:
        def on_step_end(self, run):
            run.model.predict(x)

    history = watched.fit(x, y, epochs=2, valid_set=(x, y), test_set=(x, y), callbacks=[Predicts()])
    assert same_weights(plain, watched)
    assert history[-1].validation == history.test == plain.evaluate(x, y)


def test_a_frozen_normalization_is_fixed_beside_a_live_dropout():
    model, (x, y) = small_classifier(optimizer=nn.optimizer("sgd", learning_rate=0)), small_data(4)
    model.train_step(x, y)
    model.set_trainable("*", False)
    model.set_trainable("CO*", True)
    before = dict(model.weights)
    assert model.train_step(x, y) != model.train_step(x, y)
    assert same_weights(before, model)


def test_freezing_keeps_the_optimizer_state_of_the_other_layers():
    x, y = small_data(4)
    frozen = small_classifier()
    frozen.train_step(x, y)
    free, before = frozen.clone(), dict(frozen.weights)
    frozen.set_trainable("conv", False)
    frozen.train_step(x, y), free.train_step(x, y)
    assert np.array_equal(frozen.weights["conv/filter"], before["conv/filter"])
    assert np.array_equal(frozen.weights["head/weight"], free.weights["head/weight"])
    with pytest.raises(nn.Error, match=r"or weight matches 'haed'. Did you mean 'head'"):
        frozen.set_trainable("haed", False)


def test_adam_starts_afresh_on_a_layer_that_is_unfrozen():
    model, (x, y) = small_classifier(), small_data(4)
    model.set_trainable("head", False)
    model.fit(x, y, epochs=30)
    model.set_trainable("head", True)
    before = model.weights["head/bias"]
    model.train_step(x, y)
    # With its bias correction, Adam's first step is the learning rate.
    np.testing.assert_allclose(np.abs(model.weights["head/bias"] - before), 0.01, rtol=1e-2)


def test_a_clone_is_equal_and_independent():
    model, (x, y) = small_classifier(), small_data(4)
    model.train_step(x, y)
    twin, before = model.clone(), dict(model.weights)
    loss = twin.train_step(x, y)
    assert same_weights(before, model)
    assert model.train_step(x, y) == loss
    assert same_weights(model, twin)


def test_weights_are_a_mapping_of_read_only_logical_copies():
    model = small_classifier()
    assert list(model.weights) == [
        *("conv/filter", "conv/bias"),
        *("norm/moving_mean", "norm/moving_variance", "norm/gamma", "norm/beta"),
        *("head/weight", "head/bias"),
    ]
    values = np.arange(72, dtype=np.float32).reshape(4, 2, 3, 3)
    model.weights["CONV/filter"] = values
    assert np.array_equal(model.weights["conv/filter"], values)
    assert not model.weights["conv/filter"].flags.writeable
    assert model.weights.get("nothing") is None
    with pytest.raises(nn.Error, match=r"found \(3, 64\), but it needs \(64, 3\)"):
        model.weights["head/weight"] = np.zeros((3, 64))
    with pytest.raises(nn.Error, match="Did you mean 'head/weight'"):
        model.weights["head/weights"]


def test_the_model_keeps_its_own_copy_of_a_layer():
    layer = dense(2)
    model = nn.Model([source(2), layer, layer])
    layer.unit = 5
    assert [values.shape for values in model.weights.values()] == [(2, 2), (2,)] * 2


def test_predictions_leave_out_leading_axes_of_one():
    assert nn.Model([source("1:4:5")]).predict(np.zeros((3, 4, 5))).shape == (3, 4, 5)
    assert nn.Model([source("2:1:5")]).predict(np.zeros((3, 2, 1, 5))).shape == (3, 2, 1, 5)
    assert nn.Model([source(5)]).predict(np.zeros((0, 5))).shape == (0, 5)


def test_a_dropped_model_frees_its_arena_without_the_collector():
    model, arenas = small_classifier(), []
    gc.disable()
    try:
        with model.watch(lambda view, run: (arenas.append(weakref.ref(view.arena)), run())):
            model.fit(*small_data(4))
        del model
        assert arenas[0]() is None
    finally:
        gc.enable()


def test_looking_at_a_model_between_freezing_and_unfreezing_changes_nothing():
    (x, y), plain = small_data(4), small_classifier()
    plain.train_step(x, y)
    model = copy.deepcopy(plain)
    model.set_trainable("*", False)
    model.weights["head/bias"], model.predict(x), model.evaluate(x, y)
    twin = model.clone()
    for each in (plain, model, twin):
        each.set_trainable("*", True)
        each.train_step(x, y)
    assert same_weights(plain, model)
    assert same_weights(plain, twin)


@pytest.mark.parametrize(
    ("labels", "accuracy"),
    [
        ([[0, 0, 1], [1, 0, 0]], 0.5),
        ([[0.1, 0.1, 0.8], [0.1, 0.8, 0.1]], 1.0),
        ([[0, 0, 1], [0, 1, 1]], 4 / 6),
        ([[0.5, 2, 1], [0, 1, 0]], None),
        ([[np.nan] * 3] * 2, None),
    ],
)
def test_accuracy_follows_the_kind_of_labels(labels, accuracy):
    model = nn.Model([source(3)], loss="mse", batch_size=1)
    found = model.evaluate([[0.6, 0.1, 0.9], [0.2, 0.7, 0.4]], labels).accuracy
    assert found == pytest.approx(accuracy)


def test_a_pair_is_taken_wherever_data_is():
    x, y = small_data(3)  # as many samples as classes, so [y] could be one row of labels
    model = small_classifier(valid_set=(x, y))
    assert model.fit((x, y))[0].validation == model.evaluate([x, y]) == model.evaluate([x], [y])


@pytest.mark.parametrize("shape", ["3", "2:3", "2:1:3", "1", "2:2:1"])
def test_one_batch_in_an_array_is_predicted_as_it_is_from_a_producer(shape):
    model = nn.Model([nn.layer("negative", input_shape=shape)], batch_size=4)
    x = np.random.default_rng(0).standard_normal((3, *model.inputs[0].shape.sample))
    quick, general = model.predict(x), model.predict(nn.producer("arrays", x=x))
    model.predict(2 * x)  # which must not write into an earlier result
    np.testing.assert_array_equal(quick, general, strict=True)
    assert quick.flags.c_contiguous


def test_a_new_description_keeps_the_state_and_plans_only_if_it_must():
    model, twin, (x, y) = small_classifier(), small_classifier(), small_data(4)
    for each in model, twin:
        each.train_step(x, y)
    plan, described = model.plan(), model.description
    model.description = replace(described, settings=described.settings.with_properties(epochs=9))
    assert model.plan() is plan
    wider = (*described.layers[:-1], described.layers[-1].with_properties(unit=4))
    with pytest.raises(nn.Error, match="would change its shape"):
        model.description = replace(described, layers=wider)
    larger = described.settings.with_properties(batch_size=8)
    model.description = replace(described, settings=larger)
    assert model.plan().batch_size == 8
    for each in model, twin:
        each.train_step(x, y)
    assert same_weights(model, twin)
