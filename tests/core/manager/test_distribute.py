"""`distribute`, and a view with one input and many outputs."""

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_sdk import check
from tests.support import Gain, dense, source

RNG = np.random.default_rng(0)
X, CLASSES = RNG.normal(size=(4, 3, 5)), RNG.integers(2, size=(4, 3))


class Block(nn.Composite):
    def compose(self, ctx):
        y = ctx.add("batch_normalization", ctx.input, name="norm", flatten=True)
        y = ctx.add("dropout", ctx.add("flatten", y), name="drop", dropout_rate=0.3)
        return ctx.add("fully_connected", y, name="fc", unit=2)


class Outer(nn.Composite):
    def compose(self, ctx):
        return ctx.add(Block(), ctx.input, name="inner", activation="softmax")


@pytest.mark.parametrize("samples", [4, 3])
@pytest.mark.parametrize(
    "layer",
    [dense(2, activation="softmax"), Block(activation="softmax"), Outer()],
    ids=["layer", "composite", "nested"],
)
def test_rows_train_as_samples_do_but_their_losses_are_summed(layer, samples):
    def model(shape, distribute, rate):
        layers = [source(shape), layer.with_properties(name="it", distribute=distribute)]
        return nn.Model(layers, loss="cross", optimizer=nn.optimizer("sgd", learning_rate=rate))

    rows, flat = model("3:5", True, 0.1), model(5, False, 0.3)
    x, y = X[:samples], CLASSES[:samples]
    assert rows.train_step(x, y) == pytest.approx(3 * flat.train_step(x.reshape(-1, 5), y.ravel()))
    for name, weight in flat.weights.items():
        np.testing.assert_allclose(rows.weights[name], weight, rtol=1e-5, atol=1e-6)
    expected = flat.predict(X.reshape(-1, 5)).reshape(4, 3, 2)
    np.testing.assert_allclose(rows.predict(X), expected, rtol=1e-5)


def test_flatten_is_ignored_on_a_distributed_layer():
    model = nn.Model([source("3:5"), dense(2, distribute=True, flatten=True)])
    assert model.predict(X).shape == (4, 3, 2)


def test_a_distributed_mse_divides_by_the_batch_and_the_width():
    model = nn.Model([source("3:5"), nn.loss("mse", distribute=True)])
    assert model.evaluate(X, 0 * X).loss == pytest.approx(np.sum(X**2) / (4 * 5))


def test_an_embedding_takes_a_column_of_indices():
    layer = nn.layer("embedding", name="e", in_dim=2, out_dim=4, input_shape="3:1", distribute=True)
    model = nn.Model([layer], loss="mse", optimizer=nn.optimizer("sgd", learning_rate=0.5))
    np.testing.assert_array_equal(model.predict(CLASSES), model.weights["e/Embedding"][CLASSES])
    model.fit(CLASSES, np.ones((4, 3, 4)), epochs=60)
    np.testing.assert_allclose(model.weights["e/Embedding"], 1, atol=1e-3)
    with pytest.raises(nn.Error, match="row 4 of the batch has the index 2"):
        model.predict([[0, 0, 0], [0, 2, 0]])


@pytest.mark.parametrize(
    ("shapes", "layer", "message"),
    [
        (["2:3:5"], Gain(), "needs 1:T:W"),
        (["2:3:5"], Block(), "needs 1:T:W"),
        (["3:5", "2:5"], nn.layer("addition"), "with one T"),
        (["3:5"], nn.layer("conv2d", filters=2, kernel_size=1), "needs 1:1:W"),
    ],
)
def test_shapes_that_are_not_rows_are_refused(shapes, layer, message):
    sources = [source(shape, name=f"x{i}") for i, shape in enumerate(shapes)]
    layer = layer.with_properties(
        name="it", distribute=True, input_layers=[s.name for s in sources]
    )
    with pytest.raises(nn.Error, match=rf"^\[it\] distribute: .*{message}"):
        nn.Model([*sources, layer]).plan()


class Copies(nn.Layer):
    def finalize(self, ctx):
        ctx.set_outputs([ctx.input_shape] * max(ctx.outputs_used, 1))
        ctx.declare(view=True, derivative_reads=[])

    def forward(self, ctx):
        ctx.outputs = [ctx.input] * len(ctx.outputs)

    def calc_derivative(self, ctx):
        ctx.input_grad = sum(ctx.output_grads)


def test_a_view_with_many_outputs_sums_their_derivatives():
    report = check(Copies, [nn.Example(input_shape="2:3", outputs=3)])
    assert report.passed, report.failures


def test_the_outputs_of_a_view_take_no_bytes_and_none_is_overwritten_before_its_last_use():
    layers = [source("3:5"), Copies(name="c"), nn.layer("activation", name="r", activation="relu")]
    model = nn.Model([*layers, nn.layer("addition", input_layers="r, c(1), c(2)")])
    np.testing.assert_allclose(model.predict(X), np.maximum(X, 0) + 2 * X, rtol=1e-6)
    assert model.plan().layers[1].bytes_by_kind[nn.TensorKind.ACTIVATION] == 0
