"""Each type against its formula in float64. The suite has tied the derivatives to these values."""

import numpy as np
import pytest

import nntrainer_core as nn


@pytest.mark.parametrize("exponent", [3, 2.5, 0.5, 0, -1.5])
def test_custom_pow(rng, exponent):
    x = rng.uniform(0.1, 4, (3, 5000)).astype(np.float32)
    layer = nn.layer("custom_pow", exponent=exponent, input_shape=5000)
    found = nn.Model([layer], batch_size=2, threads=2).predict(x)
    np.testing.assert_allclose(found, x.astype(float) ** exponent, rtol=1e-6)


@pytest.mark.parametrize(
    ("exponent", "y", "slope"),
    [(0, [1, 1], [0, 0]), (1, [-2, 0], [1, 1]), (3, [-8, 0], [12, 0])],
)
def test_custom_pow_at_zero_and_below(step, exponent, y, slope):
    layers = [nn.layer("custom_pow", exponent=exponent), nn.loss("mae_loss")]
    loss, derivative = step(layers, np.array([[-2.0, 0.0]]), np.array([y]) - 1)
    assert loss == 1
    np.testing.assert_array_equal(derivative[0] * 2, slope)


def test_mae_loss(step, rng):
    x, t = rng.normal(size=(2, 4, 2, 3, 5))
    t[0, 0] = x[0, 0]
    loss, derivative = step([nn.loss("mae_loss")], x, t)
    assert loss == pytest.approx(np.abs(x - t).mean(), rel=1e-6)
    np.testing.assert_allclose(derivative, np.sign(x - t) / 30, rtol=1e-6)


@pytest.mark.parametrize(("gamma", "alpha"), [(2, 0.25), (0.5, 0.9), (0, 0.5)])
def test_focal_loss(step, rng, gamma, alpha):
    def formula(x):
        p = 1 / (1 + np.exp(-x))
        positive, negative = (1 - p) ** gamma * np.log(p), p**gamma * np.log(1 - p)
        return -alpha * t * positive - (1 - alpha) * (1 - t) * negative

    x, t = rng.normal(scale=3, size=(4, 50)), rng.choice([0, 0.25, 1], (4, 50))
    loss, derivative = step([nn.loss("focal_loss", gamma=gamma, alpha=alpha)], x, t)
    assert loss == pytest.approx(formula(x).mean(), rel=1e-6)
    slope = (formula(x + 1e-5) - formula(x - 1e-5)) / 2e-5
    np.testing.assert_allclose(derivative * 50, slope, atol=1e-6)


def test_focal_loss_at_extremes_is_zero_when_right_and_linear_when_wrong(step):
    x, t = np.array([[1e30, -1e30, 1e30, -1e30]]), [[1, 0, 0, 1]]
    loss, derivative = step([nn.loss("focal_loss", gamma=0.5)], x, t)
    assert loss == pytest.approx(1e30 / 4)
    np.testing.assert_allclose(derivative * 4, [[0, 0, 0.75, -0.25]])


def test_focal_loss_predicts_probabilities_and_refuses_other_labels():
    model = nn.Model([nn.layer("input", input_shape=2)], loss="focal_loss")
    np.testing.assert_allclose(model.predict([[0, np.log(3)]]), [[0.5, 0.75]], rtol=1e-6)
    with pytest.raises(nn.Error, match=r"label 2, .* from 0 to 1"):
        model.evaluate([[0, 0]], [[0, 2]])


def test_lion(rng):
    lion = nn.optimizer("lion", learning_rate=0.05, beta1=0.7, beta2=0.9, weight_decay=0.3)
    dense = nn.layer("fully_connected", name="fc", unit=3, disable_bias=True, input_shape=6)
    model = nn.Model([dense], loss="mse", optimizer=lion, batch_size=4)
    w, m = model.weights["fc/weight"].astype(float), 0
    for _ in range(20):
        x, t = rng.normal(size=(4, 6)), rng.normal(size=(4, 3))
        model.train_step(x, t)
        g = 2 * x.T @ (x @ w - t) / t.size
        w, m = w - 0.05 * (np.sign(0.7 * m + 0.3 * g) + 0.3 * w), 0.9 * m + 0.1 * g
    np.testing.assert_allclose(model.weights["fc/weight"], w, atol=1e-5)


@pytest.mark.parametrize(
    ("filters", "stride", "size"), [(None, 1, 3), (4, 1, 3), (2, 2, 3), (1, 3, 5)]
)
def test_residual_block(rng, filters, stride, size):
    given = {"filters": filters, "stride": stride, "kernel_size": size}
    model = nn.Model([nn.layer("residual_block", name="it", input_shape="2:6:7", **given)])
    weights = {}
    for name, values in model.weights.items():
        low = 0.5 if name.endswith("variance") else -1
        model.weights[name] = weights[name[3:]] = rng.uniform(low, 1, values.shape)

    def normalized(x, conv, norm, stride):
        w = weights[f"{conv}/filter"]
        padded = np.pad(x, [(0, 0)] * 2 + [(w.shape[-1] // 2,) * 2] * 2)
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
        y = np.einsum("bcyxij,fcij->byxf", windows[:, :, ::stride, ::stride], w)
        y = (y - weights[f"{norm}/moving_mean"]) / (
            weights[f"{norm}/moving_variance"] + 1e-5
        ) ** 0.5
        return (y * weights[f"{norm}/gamma"] + weights[f"{norm}/beta"]).transpose(0, 3, 1, 2)

    x = rng.normal(size=(3, 2, 6, 7))
    y = normalized(np.maximum(normalized(x, "conv1", "norm1", stride), 0), "conv2", "norm2", 1)
    assert ("projection/filter" in weights) == (filters is not None)
    y += normalized(x, "projection", "projection_norm", stride) if filters else x
    np.testing.assert_allclose(model.predict(x).reshape(y.shape), np.maximum(y, 0), atol=1e-4)


def test_residual_block_refuses_an_even_kernel():
    with pytest.raises(nn.Error, match="kernel_size: found 2, but it needs an odd number"):
        nn.layer("residual_block", kernel_size=2)


def centering(path):
    return nn.Model([nn.layer("centering", name="it", feature_path=path, input_shape="2:3:4")])


def test_centering_subtracts_its_file_and_a_saved_model_still_needs_it(rng, tmp_path):
    feature, x = rng.normal(size=(2, 3, 4)), rng.normal(size=(5, 2, 3, 4))
    feature.astype("<f4").tofile(path := tmp_path / "mean.bin")
    centering(path).save(saved := tmp_path / "model.safetensors")
    loaded = nn.Model.load(saved)
    np.testing.assert_allclose(loaded.predict(x), x - feature, atol=1e-6)
    assert not loaded.weights
    path.unlink()
    with pytest.raises(nn.Error, match=r"feature_path: .*mean\.bin cannot be read"):
        nn.Model.load(saved).predict(x)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (np.zeros(23, "<f4"), "has 92 bytes, but the input 2:3:4 needs 96"),
        (np.zeros(24, "<f8"), "has 192 bytes"),
        (np.array([0] * 23 + [np.nan], "<f4"), "holds nan as value 23"),
        (None, "is not a file"),
    ],
)
def test_centering_refuses_a_file_that_does_not_fit(tmp_path, contents, message):
    path = tmp_path / "mean.bin"
    path.mkdir() if contents is None else contents.tofile(path)
    with pytest.raises(nn.Error, match=rf"\[it\] feature_path: .*mean\.bin {message}"):
        centering(path).plan()
