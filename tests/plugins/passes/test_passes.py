import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

LOGITS, LABELS = np.array([[1.0, -2.0, 0.5]]), np.array([[0.0, 1.0, 0.0]])
SOFTMAX, SIGMOID = np.exp(LOGITS) / np.exp(LOGITS).sum(), 1 / (1 + np.exp(-LOGITS))


@pytest.mark.parametrize(
    ("tail", "loss"),
    [
        ([nn.layer("activation", activation="softmax")], "cross"),
        ([nn.layer("flatten", activation="Softmax")], "CROSS"),
        ([nn.layer("flatten", activation="softmax")], "cross_softmax"),
        ([], "cross_softmax"),
        ([], nn.loss("cross_softmax")),
        ([nn.layer("cross_softmax")], None),
        ([nn.layer("cross_softmax")], "mse"),
    ],
)
def test_every_spelling_of_cross_entropy_predicts_probabilities(tail, loss):
    model = nn.Model([source(3), *tail], loss=loss)
    np.testing.assert_allclose(model.predict(LOGITS), SOFTMAX, rtol=1e-5)
    assert model.evaluate(LOGITS, LABELS).loss == pytest.approx(-np.log(SOFTMAX[0, 1]))


def test_cross_after_a_sigmoid_is_binary():
    model = nn.Model([source(3, activation="sigmoid")], loss="cross")
    expected = -np.log(np.where(LABELS, SIGMOID, 1 - SIGMOID)).mean()
    assert model.evaluate(LOGITS, LABELS).loss == pytest.approx(expected)
    assert model.evaluate(LOGITS * 1e4, LABELS).loss == pytest.approx(3.5e4 / 3)


def test_cross_needs_probabilities():
    with pytest.raises(nn.Error, match=r"\[Model\] loss: 'cross' needs .* but 'last' does not"):
        nn.Model([source(3), dense(3, name="last", activation="relu")], loss="cross").plan()


def test_a_layer_that_reads_a_loss_gets_its_prediction():
    model = nn.Model(
        [source(3), nn.layer("cross_sigmoid"), nn.layer("activation", activation="tanh")]
    )
    np.testing.assert_allclose(model.predict(LOGITS)[1], np.tanh(SIGMOID), rtol=1e-5)


def test_the_activation_comes_before_the_flatten_and_both_before_a_reader():
    layers = [source("1:2:2", name="x", activation="softmax", flatten=True)]
    model = nn.Model([*layers, nn.layer("addition", input_layers="x,x")])
    assert model.predict(np.zeros((1, 2, 2))).tolist() == [[1, 1, 1, 1]]


def test_an_unknown_activation_names_its_layer():
    with pytest.raises(nn.Error, match=r"\[fc\] activation: .*Did you mean 'relu'"):
        nn.Model([source(3), dense(3, name="fc", activation="rleu")]).plan()


def test_a_layer_may_keep_the_activation_key_for_itself():
    class Gate(nn.Layer):
        activation: str = "mine"

        def forward(self, ctx):
            ctx.output[...] = ctx.input

    assert nn.Model([source(1), Gate(activation="relu")]).predict([[-1]]).item() == -1


def test_anyone_can_add_a_pass():
    def rectify_inputs(graph, description, app):
        relu = nn.layer("activation", activation="relu")
        return graph.with_followers(
            {n.name: (f"{n.name}/r", relu) for n in graph.nodes if not n.inputs}
        )

    class Mine:
        def graph_passes(self):
            return [nn.Pass("rectify", 150, rectify_inputs)]

    app = nn.AppContext()
    app.hooks.register(Mine())
    model = nn.Model([source(2)], app_context=app)
    assert model.predict([[-1, 1]]).tolist() == [[0, 1]]
    assert len(model.description.layers) == 1


@pytest.mark.parametrize(
    ("layers", "loss", "words"),
    [
        ([source(3, activation="softmax"), nn.loss("cross_softmax")], None, "through a softmax"),
        ([source(3, activation="sigmoid", flatten=True)], "cross_softmax", "through a sigmoid"),
        ([source(1, activation="softmax")], "cross", "this loss is always 0"),
    ],
)
def test_a_loss_that_cannot_be_meant_is_a_warning(layers, loss, words):
    with pytest.warns(UserWarning, match=words):
        nn.Model(layers, loss=loss).plan()


@pytest.mark.parametrize(
    ("layers", "loss", "words"),
    [
        ([source(3), dense(3, input_layers="b"), dense(3, name="b")], "cross", "form a cycle"),
        ([source(3, activation="softmax", flatten=True)], "cross", "It ends in a flatten"),
        ([source(3), nn.loss("mse")], "nonsense", "there is no loss 'nonsense'"),
    ],
)
def test_the_real_fault_is_named(layers, loss, words):
    with pytest.raises(nn.Error, match=words):
        nn.Model(layers, loss=loss).plan()
