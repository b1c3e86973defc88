import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source


def test_class_weights_do_not_change_what_the_total_is_divided_by():
    loss = nn.loss("cross_softmax", class_weights="1, 3")
    model = nn.Model([source(2)], loss=loss)
    assert model.evaluate(np.zeros((2, 2)), [0, 1]).loss == pytest.approx(2 * np.log(2))


@pytest.mark.parametrize(("name", "top"), [("cross_softmax", 0.775), ("cross_sigmoid", 0.85)])
def test_smoothing_sets_the_probability_that_training_reaches(name, top):
    loss, optimizer = nn.loss(name, label_smoothing=0.3), nn.optimizer("sgd", learning_rate=2)
    model = nn.Model([source(1), dense(4)], loss=loss, optimizer=optimizer)
    model.fit([[1]], [2], epochs=150)
    assert model.predict([[1]])[0, 2] == pytest.approx(top, abs=1e-4)


def test_class_weights_must_match_the_width():
    with pytest.raises(nn.Error, match=r"class_weights: found 2 weights, but .* needs 3"):
        nn.Model([source(3)], loss=nn.loss("cross_softmax", class_weights=(1, 2))).plan()


def test_kld_named_in_a_file_learns_a_distribution(tmp_path):
    (path := tmp_path / "model.ini").write_text(
        "[Model]\nloss = kld\nbatch_size = 1\n[Optimizer]\ntype = sgd\nlearning_rate = 0.5\n"
        "[fc]\ntype = fully_connected\ninput_shape = 1\nunit = 3\nactivation = softmax\n"
    )
    model, target = nn.Model.load(path), [[0.2, 0.3, 0.5]]
    assert model.fit([[1]], target, epochs=60)[-1].loss == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(model.predict([[1]]), target, atol=1e-4)


def test_kld_stops_at_an_input_that_is_no_probability():
    layers = [source(2), dense(2, weight_initializer="ones")]
    with pytest.raises(nn.Error, match="the loss is nan"):
        nn.Model(layers, loss="kld", optimizer="sgd").train_step([[-1, 0]], [[0.5, 0.5]])
