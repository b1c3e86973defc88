"""Scaling and class names: learnt once, from the training set, and kept with the model."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, source

NAMES = ("a, b", "[c]", 'd "#é"')
X = np.random.default_rng(0).normal([1e4, 0, 7], [1, 50, 0], (30_000, 3)).astype(np.float32)
Y = np.arange(len(X)) % 3


class Rows(nn.Producer):
    x: object

    def open(self, ctx):
        ctx.remember(class_names=NAMES, notes={"rows": len(self.x)}, standardize={0: [1, 1, 1]})

    def length(self):
        return len(self.x)

    def read(self, indices, batch):
        batch.set_input(self.x[indices])
        if batch.labels:
            batch.set_label(Y[indices])


def new(**settings):
    layers = [source(3), dense(3, activation="softmax")]
    return nn.Model(layers, loss="cross", optimizer="sgd", batch_size=4096, **settings)


def test_it_trains_as_on_inputs_that_were_scaled_by_hand():
    model, plain = new(valid_set=Rows(x=X[:5] * 2)), new()
    model.fit(Rows(x=X))
    (learnt,) = model.description.settings.input_scaling
    np.testing.assert_allclose(learnt["mean"], X.mean(0, np.float64), rtol=2e-7)
    np.testing.assert_allclose(learnt["std"], [*X.std(0, np.float64)[:2], 1], rtol=2e-7)
    scaled = (X - np.float32(learnt["mean"])) / np.float32(learnt["std"])
    plain.fit(scaled, Y)
    assert model.train_step(X[:9], Y[:9]) == plain.train_step(scaled[:9], Y[:9])
    assert same_weights(model, plain)
    np.testing.assert_array_equal(model.predict(X[:9]), plain.predict(scaled[:9]))


def test_it_is_saved_and_not_learnt_again(tmp_path):
    (model := new()).fit(Rows(x=X[:20]))
    for name in ("m.safetensors", "m.ini"):
        model.save(tmp_path / name)
    with pytest.warns(UserWarning, match=r"no room .*class_names, data_notes, input_scaling"):
        model.save(tmp_path / "m.bin")
    (fresh := new()).load_weights(tmp_path / "m.safetensors", progress=False)
    (from_ini := nn.Model.load(tmp_path / "m.ini")).load_weights(tmp_path / "m.bin")
    for other in (nn.Model.load(tmp_path / "m.safetensors"), from_ini, fresh, model.clone()):
        np.testing.assert_array_equal(other.predict(X[:9]), model.predict(X[:9]))
        other.fit(Rows(x=X[:7] + 1))
        assert other.class_names == NAMES
        assert other.description.settings.data_notes == {"rows": 20}
        assert other.description.settings.input_scaling == model.description.settings.input_scaling


def test_a_new_head_keeps_the_scaling_and_not_the_classes(tmp_path):
    layers = [source(3), dense(4), dense(3, name="head", activation="softmax")]
    (model := nn.Model(layers, loss="cross", optimizer="sgd")).fit(Rows(x=X[:20]))
    model.save(path := tmp_path / "m.safetensors")
    (fresh := nn.Model(layers)).load_weights(path, skip="head")
    for other in (fresh, nn.Model.load(path, skip="head", overrides={"head.unit": 5})):
        assert other.class_names is None
        assert other.description.settings.input_scaling == model.description.settings.input_scaling


@pytest.mark.parametrize("way", ["trained", "cloned", "loaded", "given weights"])
@pytest.mark.parametrize("scaled", [False, True])
def test_it_goes_with_the_weights_that_are_replaced(tmp_path, way, scaled):
    (model := new()).fit(Rows(x=X[:20] * 3))
    model.save(first := tmp_path / "first.safetensors")
    if way == "given weights":
        (model := new()).load_weights(first, progress=False)
    elif way != "trained":
        model = model.clone() if way == "cloned" else nn.Model.load(first)
    (other := new()).fit(Rows(x=X[:20]) if scaled else (X[:20] / 1e4, Y[:20]))
    other.save(second := tmp_path / "second.safetensors")
    model.load_weights(second, progress=False)
    np.testing.assert_array_equal(model.predict(X[:9] / 1e4), other.predict(X[:9] / 1e4))
    assert model.class_names == other.class_names


def test_what_was_given_by_hand_stays_except_in_a_resume(tmp_path):
    (model := new(save_path=(path := tmp_path / "m.safetensors"))).fit(Rows(x=X[:20]))
    by_hand = {"class_names": NAMES[::-1], "input_scaling": [{"mean": 0, "std": 2}]}
    (other := new(**by_hand)).train_step(X[:4] / 1e4, Y[:4])
    other.load_weights(path)
    assert other.class_names == NAMES[::-1]
    with pytest.warns(UserWarning, match="was begun with other") as said:
        other.fit(Rows(x=X[:20]), epochs=2, save_path=path, resume=True)
    model.fit(Rows(x=X[:20]))
    assert (len(said), other.class_names) == (2, NAMES)
    assert same_weights(other, model)


@pytest.mark.parametrize("key", ["save_path", "save_best_path"])
def test_a_run_is_not_saved_to_a_file_that_would_lose_its_scaling(tmp_path, key):
    model = new(validation_split=0.5, **{key: tmp_path / "m.bin"})
    with pytest.raises(nn.Error, match=f"{key}: m.bin would not hold the scaling"):
        model.fit(Rows(x=X[:20]))
    assert model.iteration == 0


def test_a_model_that_was_trained_unscaled_stays_so():
    (model := new()).train_step(X[:4], Y[:4])
    with pytest.warns(UserWarning, match="standardize: ignored"):
        model.fit(Rows(x=X[:4]))
    assert model.description.settings.input_scaling == [{}]


@pytest.mark.parametrize(
    "settings",
    [
        {"class_names": "a, b"},
        {"class_names": "a, a, b"},
        {"input_scaling": [{"mean": [0, 0], "std": 1}]},
        {"input_scaling": [{"mean": 0, "std": 0}]},
        {"input_scaling": "[{}, {}]"},
        {"data_notes": "[1"},
    ],
)
def test_values_that_do_not_fit_are_refused(settings):
    with pytest.raises(nn.Error, match=next(iter(settings))):
        new(**settings).predict(X[:1])
