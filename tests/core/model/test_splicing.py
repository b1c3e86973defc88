"""A runner of twenty lines, as a third party would write it, and where its network ends up."""

import numpy as np
import pytest

import nntrainer_core as nn

RNG = np.random.default_rng(0)
W1, W2 = RNG.standard_normal((4, 3), np.float32), RNG.standard_normal((3, 2), np.float32)
X = RNG.standard_normal((5, 4), np.float32)


class Toy(nn.Backbone):
    def read(self, source):
        dense = {"disable_bias": True}
        layers = [
            nn.layer("input", name="x", input_shape=self.input_shape or "4"),
            nn.layer("fully_connected", name="hidden", unit=3, input_layers="x", **dense),
            nn.layer("fully_connected", name="top", unit=2, input_layers="hidden", **dense),
        ]
        weights = {"hidden/weight": lambda: W1, "top/weight": lambda: W2}
        return nn.Pretrained(layers, weights, [self.output_layer] if self.output_layer else ())


@pytest.fixture
def app(tmp_path):
    (tmp_path / "net.toy").touch()
    app = nn.AppContext(tmp_path)
    app.register(Toy)
    return app


def test_a_file_loads_as_a_trainable_model(app):
    model = nn.Model.load("net.toy", app_context=app, loss="mse", optimizer="sgd")
    np.testing.assert_allclose(model.predict(X), X @ W1 @ W2, rtol=1e-5)
    model.train_step(X, np.zeros((5, 2)))
    assert not np.array_equal(model.weights["hidden/weight"], W1)


def test_a_new_head_needs_its_old_weights_skipped(app):
    wider = {"overrides": {"top.unit": 7}, "app_context": app}
    with pytest.raises(nn.Error, match=r"'top/weight'.*\(3, 2\).*\(3, 7\)"):
        nn.Model.load("net.toy", **wider).predict(X)
    model = nn.Model.load("net.toy", skip="top", **wider)
    np.testing.assert_array_equal(model.weights["hidden/weight"], W1)


def test_a_backbone_is_cut_and_frozen_and_its_checkpoint_needs_no_source(app, tmp_path):
    layers = [nn.backbone("net.toy", output_layer="hidden"), nn.layer("fully_connected", unit=1)]
    model = nn.Model(layers, loss="mse", optimizer="sgd", app_context=app)
    twin = model.clone()
    model.train_step(X, np.ones((5, 1)))
    assert [name for name in model.weights if "backbone" in name] == ["backbone/hidden/weight"]
    for each in (model, twin):
        np.testing.assert_array_equal(each.weights["backbone/hidden/weight"], W1)
    model.save("m.safetensors")
    (tmp_path / "net.toy").unlink()
    loaded = nn.Model.load(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_an_ini_file_wires_a_backbone_like_a_layer(app, tmp_path):
    (tmp_path / "m.ini").write_text(
        "[Model]\n[in]\ntype = input\ninput_shape = 4\nactivation = relu\n"
        "[net]\nbackbone = net.toy\n[twice]\ntype = addition\ninput_layers = net, net\n"
    )
    model = nn.Model.load("m.ini", app_context=app)
    np.testing.assert_allclose(model.predict(X), 2 * X.clip(0) @ W1 @ W2, rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("net.pb", {}, r"'\.pb', and the runners installed read .*\.toy"),
        ("gone.toy", {}, "no such file"),
        ("net.toy", {"output_layer": "hiden"}, "no layer 'hiden'.*hidden"),
        ("net.toy", {"colour": "red"}, "no such property"),
    ],
)
def test_a_backbone_that_cannot_be_had_is_one_error(app, source, keys, message):
    with pytest.raises(nn.Error, match=message):
        nn.Model([nn.backbone(source, **keys)], app_context=app)
