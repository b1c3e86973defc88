"""Bad input gets one clear error, and loses nothing."""

import signal

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import Gain, dense, same_weights, small_classifier, small_data, source

X, Y = small_data(4)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, [0, 1, 3, 2], "sample 2 (counting from 0) has the label 3, but 'head' needs a class"),
        (X, [0, -1, 1, 2], "has the label -1"),
        (X, [0, 0.5, 1, 2], "has the label 0.5"),
        (X, np.full((4, 3), 2), "needs a value from 0 to 1"),
        (X, np.zeros((4, 2)), "needs (samples, 3), or class numbers below 3"),
        (X, ["a", "b", "c", "a"], "needs numbers"),
        (X, Y[:3], "samples"),
        (X.transpose(0, 2, 3, 1), Y, "(4, 6, 6, 2), but the input 'image' (2:6:6) needs"),
        (X[0], Y[:1], "For one sample, add an axis in front"),
        (X[:0], Y[:0], "samples"),
        ([X, X], Y, "the input 'image'"),
    ],
)
@pytest.mark.parametrize("method", ["train_step", "fit", "evaluate"])
def test_data_that_does_not_fit(method, x, y, message):
    model = small_classifier()
    with pytest.raises(nn.Error) as caught:
        getattr(model, method)(x, y)
    assert message in str(caught.value)
    assert same_weights(model, small_classifier())


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_a_loss_that_is_not_finite_stops_the_step_before_anything_changes(poison):
    model = small_classifier()
    model.train_step(X, Y)
    twin, bad = model.clone(), X.copy()
    bad[1, 0, 2, 2] = poison
    with pytest.raises(nn.Error, match=r"finite.* step was stopped"):
        model.train_step(bad, Y)
    assert same_weights(model, twin)
    assert model.train_step(X, Y) == twin.train_step(X, Y)
    assert same_weights(model, twin)


def test_a_model_says_what_it_lacks():
    with pytest.raises(nn.Error, match="no optimizer"):
        small_classifier(optimizer=None).fit(X, Y)
    with pytest.raises(nn.Error, match="no loss"):
        small_classifier(loss=None).evaluate(X, Y)
    with pytest.raises(nn.Error, match=r"no data was given.*\[train_set\]"):
        small_classifier().fit()
    with pytest.raises(nn.Error, match="Did you mean 'batch_size'"):
        small_classifier(batchsize=3)
    with pytest.raises(nn.Error, match="has none of these methods"):
        small_classifier().fit(X, Y, callbacks=[print])


def test_a_save_path_that_cannot_work_is_refused_before_training(tmp_path):
    model = small_classifier(save_path=tmp_path / "missing" / "m.safetensors")
    with pytest.raises(nn.Error, match=r"save_path: .*there is no folder"):
        model.fit(X, Y)
    assert model.iteration == 0


class Flaky(Gain):
    def calc_gradient(self, ctx):
        super().calc_gradient(ctx)
        if ctx.input[0, 0, 0, 0] < 0:
            raise RuntimeError("negative")
        if ctx.input[0, 0, 0, 0] == 0:
            signal.raise_signal(signal.SIGINT)


def flaky_model():
    return nn.Model([source(2), Flaky(name="flaky"), dense(1)], loss="mse", optimizer="sgd")


def test_half_a_step_is_never_saved(tmp_path):
    model, path = flaky_model(), tmp_path / "m.safetensors"
    model.save(path)
    saved = path.read_bytes()
    with pytest.raises(nn.Error, match=r"\[flaky\].*RuntimeError: negative.*holds half a step"):
        model.train_step([[-1, 1]], [1])
    with pytest.raises(nn.Error, match="was not written"):
        model.save(path)
    assert path.read_bytes() == saved
    model.load_weights(path)
    model.save(path)
    assert path.read_bytes() == saved


def test_ctrl_c_waits_for_the_end_of_the_step():
    model, handler = flaky_model(), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        model.train_step([[0, 1]], [100])
    assert model.iteration == 1
    assert model.weights["flaky/gain"][1] != 1  # the last update of the step
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "old"
    path.write_bytes(b"old")

    def fill_the_disk():
        with nn.atomic_write(path) as file:
            file.write(b"new")
            raise OSError(28, "No space left on device")

    with pytest.raises(nn.Error, match=r"cannot write .*No space"):
        fill_the_disk()
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("old", b"old")]


def test_an_infinite_input_that_the_loss_would_not_show_is_refused():
    model = nn.Model([source(2), dense(2, activation="tanh")], loss="mse", optimizer="sgd")
    with pytest.raises(nn.Error, match=r"sample 1 .* has the value inf for 'input0'"):
        model.fit([[0, 1], [np.inf, 1]], [[0, 0], [0, 0]])
    assert model.iteration == 0


def test_an_infinite_input_that_reaches_no_gradient_trains_as_a_large_one_does():
    def trained(mask):
        layers = [source(3, name="mask"), source(2), dense(3, name="fc")]
        layers.append(nn.layer("addition", input_layers="mask,fc", activation="softmax"))
        model = nn.Model(layers, loss="mse", optimizer="adam")
        model.fit([[[0, mask, 0]], [[1, 2]]], [0], epochs=2)
        return model

    assert same_weights(trained(-np.inf), trained(-1e9))
    assert trained(-np.inf).iteration == 2


def test_ruined_weights_do_not_replace_a_good_file(tmp_path):
    model = small_classifier()
    model.weights["head/bias"] = [0, np.nan, 0]
    with pytest.raises(nn.Error, match="'head/bias' holds NaN"):
        model.save(tmp_path / "m.safetensors")
    assert not list(tmp_path.iterdir())


def test_copies_do_not_write_over_the_run_that_they_came_from(tmp_path):
    path, other = tmp_path / "run.safetensors", tmp_path / "copy.safetensors"
    model = small_classifier(save_path=path, threads=1)
    model.fit(X, Y)
    model.save(other)
    saved = path.read_bytes()
    model.clone().fit(X, Y)
    nn.Model.load(other).fit(X, Y)
    assert path.read_bytes() == saved
    resumed = nn.Model.load(path)
    assert resumed.description.settings.threads is None
    resumed.fit(X, Y)
    assert nn.Model.load(path).epoch == 2


def test_a_refused_batch_size_leaves_frozen_layers_frozen():
    model = small_classifier()
    model.train_step(X, Y)
    model.set_trainable("conv", False)
    before = model.weights["conv/filter"]
    with pytest.raises(nn.Error, match="but this machine has"):
        model.batch_size = 10**9
    model.train_step(X, Y)
    assert np.array_equal(model.weights["conv/filter"], before)


class Misnamed:
    def on_epoch_end(self, r):
        pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(X, Y, valid_set=(X, Y + 5)), "[valid_set] y: sample 0"),
        (lambda m: m.fit(y=Y), "without x"),
        (lambda m: m.fit(X, Y, callbacks=None), "it needs a list"),
        (lambda m: m.fit(X, Y, callbacks=[Misnamed]), "it needs Misnamed()"),
        (lambda m: m.fit(X, Y, callbacks=[Misnamed()]), "must be called `run`"),
        (lambda m: m.set_trainable(["conv"], False), "one pattern"),
        (lambda m: setattr(m, "optimizer", "sgd"), "optimizer: it is fixed"),
        (lambda m: m.__reduce__(), "use model.save"),
        (lambda m: nn.Model.load("m.ini", overrides=["a.b=1"]), "it needs a dict"),
    ],
)
def test_a_slip_in_a_call_is_explained(call, message):
    with pytest.raises(nn.Error) as caught:
        call(small_classifier())
    assert message in str(caught.value)


def test_integer_labels_are_never_taken_for_class_numbers():
    class Tokens(nn.Loss):
        def finalize(self, ctx):
            ctx.request_label((3,), dtype=np.int32)

        def forward(self, ctx):
            ctx.loss = ctx.label.sum(axis=(1, 2, 3))

    model = nn.Model([source(1)], loss=Tokens())
    assert model.evaluate([0], [[1, 2, 4]]).loss == 7
    with pytest.raises(nn.Error, match=r"needs \(samples, 3\)$"):
        model.evaluate([0, 0], [1, 2])
