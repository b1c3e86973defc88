import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

X = np.arange(10.0).reshape(-1, 1)


def model_of(batch_size=4, drop_last=True):
    layers = [source(1), dense(1)]
    return nn.Model(layers, loss="mse", optimizer="sgd", batch_size=batch_size, drop_last=drop_last)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("batch_size", "drop_last", "steps", "scored"),
    [(4, True, 2, 8), (5, True, 2, 10), (10, True, 1, 10), (4, False, 3, 10)],
)
def test_only_a_smaller_last_batch_is_dropped(streamed, batch_size, drop_last, steps, scored):
    def data():
        return [zip(X, X, strict=True)] if streamed else [X, X]

    model = model_of(batch_size, drop_last)
    model.fit(*data())
    assert model.iteration == steps
    score = model.evaluate(*data())
    assert score.samples == scored
    assert score.loss == pytest.approx(np.mean((model.predict(X) - X)[:scored] ** 2), rel=1e-5)


def test_predictions_and_single_steps_drop_nothing():
    model = model_of()
    assert len(model.predict(X)) == 10
    assert model.train_step(X[:3], X[:3]) == model_of(drop_last=False).train_step(X[:3], X[:3])


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_data_with_no_full_batch_is_refused(method):
    with pytest.raises(nn.Error, match=r"has 3 samples, and drop_last leaves none .* size of 4"):
        getattr(model_of(), method)(X[:3], X[:3])
