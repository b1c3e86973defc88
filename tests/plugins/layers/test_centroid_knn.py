"""A model that ends in centroid_knn learns from labels with no loss and no optimizer."""

import json

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.oracle import images
from tests.oracle.kinds import Site

CLASSES = np.arange(23) % 3
X = (4 * np.eye(3, 5)[CLASSES] + np.random.default_rng(0).normal(0, 0.3, (23, 5))).astype("f4")
ONE_HOT = np.eye(3, dtype="f4")[CLASSES]
MEANS = np.stack([X[k == CLASSES].mean(0) for k in range(3)])


def classifier(*front, settings=(), **properties):
    knn = nn.layer("centroid_knn", name="knn", **{"num_class": 3} | properties)
    return nn.Model([nn.layer("input", input_shape=5), *front, knn], batch_size=4, **dict(settings))


@pytest.mark.parametrize("settings", [{}, {"optimizer": "adam"}, {"loss": "cross"}])
@pytest.mark.parametrize("trainable", [True, False])
def test_it_fits_evaluates_and_predicts(settings, trainable):
    model = classifier(settings=settings, trainable=trainable)
    history = model.fit(X, CLASSES, epochs=2, valid_set=(X, ONE_HOT))
    assert history.loss == [0, 0]
    assert history[-1].validation.accuracy == 1
    assert model.evaluate(X, (CLASSES + 1) % 3).accuracy == 0
    distances = np.linalg.norm(X[:, None] - MEANS, axis=2)
    np.testing.assert_allclose(model.predict(X), -distances, rtol=1e-5)
    assert list(model.weights) == ["knn/map", "knn/num_samples"]
    assert model.weights["knn/num_samples"].tolist() == [16, 16, 14]


def test_it_matches_the_reference_behind_a_convolution():
    convolution = nn.layer("conv2d", filters=2, kernel_size=1, input_shape="1:1:5", name="conv")
    model = nn.Model([convolution, nn.layer("centroid_knn", name="knn", num_class=3)])
    filters = model.weights["conv/filter"]
    features, values = X[:, None, None] * filters.reshape(1, 2, 1, 1), {}
    for rows in (slice(2), slice(2, None)):
        site = Site("knn", values, training=True, rng=np.random.default_rng(0))
        scores, _ = images.centroid_knn(site, features[rows], ONE_HOT[rows], num_class=3)
        values = {f"knn/{key}": value for key, value in site.new_states.items()}
        model.train_step(X[rows], CLASSES[rows])
        np.testing.assert_allclose(model.predict(X[rows]), scores[:, 0, 0], rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(model.weights["knn/map"], values["knn/map"], atol=1e-6)
    np.testing.assert_array_equal(model.weights["conv/filter"], filters)


@pytest.mark.parametrize("activation", ["none", "softmax"])
def test_an_unseen_class_never_wins(activation):
    model = classifier(num_class=4, activation=activation)
    model.fit(X, CLASSES)
    assert np.isfinite(scores := model.predict(X)).all()
    assert (scores.argmax(1) == CLASSES).all()
    assert model.evaluate(X, CLASSES).accuracy == 1


def test_keep_means_stops_it():
    model = classifier(keep_means=True)
    model.weights["knn/map"], model.weights["knn/num_samples"] = MEANS, np.ones(3)
    model.fit(X + 1, CLASSES)
    np.testing.assert_array_equal(model.weights["knn/map"], MEANS)
    assert model.weights["knn/num_samples"].tolist() == [1, 1, 1]


def test_a_loaded_model_predicts_the_same_and_goes_on_learning(tmp_path):
    model = classifier(trainable=False)
    model.fit(X[:10], CLASSES[:10])
    model.save(tmp_path / "knn.safetensors")
    loaded = nn.Model.load(tmp_path / "knn.safetensors")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    loaded.fit(X[10:], CLASSES[10:])
    np.testing.assert_allclose(loaded.weights["knn/map"], MEANS, atol=1e-6)
    assert loaded.epoch == 2


def test_a_batch_that_overflows_a_mean_changes_nothing():
    model = classifier()
    with pytest.raises(nn.Error, match=r"\[knn\].*not finite"):
        model.train_step(np.outer([3e38, -3e38], np.ones(5)), CLASSES[[0, 3]])
    assert not model.weights["knn/num_samples"].any()


def test_a_loss_cannot_train_through_it():
    layers = [nn.layer("fully_connected", unit=2, input_shape=5)]
    layers += [nn.layer("centroid_knn", num_class=3), nn.layer("mse")]
    with pytest.raises(nn.Error, match="cannot follow a trainable layer"):
        nn.Model(layers, optimizer="sgd").plan()


def test_the_command_line_trains_and_scores_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.hstack([X, ONE_HOT]).tofile("samples.dat")
    (tmp_path / "knn.ini").write_text(
        "[Model]\nbatch_size = 4\nsave_path = knn.safetensors\n"
        "[train_set]\ntype = file\npath = samples.dat\n"
        "[test_set]\ntype = file\npath = samples.dat\n"
        "[l2]\ntype = preprocess_l2norm\ninput_shape = 5\ntrainable = false\n"
        "[knn]\ntype = centroid_knn\nnum_class = 3\ntrainable = false\n"
    )
    assert main(["train", "knn.ini"]) == 0
    assert main(["eval", "knn.safetensors", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["accuracy"] == 1
