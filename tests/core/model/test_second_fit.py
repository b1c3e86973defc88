"""A `fit` after a stopped one goes on in the same data, and only there."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

X = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)


class Stop:
    def on_step_end(self, run):
        run.stop()


def as_arrays(values, _):
    return values[:, :2].copy(), values[:, 2:].copy()


def as_table(values, folder):
    text = "a,b,y\n" + "".join(",".join(map(str, row)) + "\n" for row in values)
    if not (path := folder / "data.csv").exists() or path.read_text() != text:
        path.write_text(text)
    return nn.producer("csv", path=path)


def as_random(values, _):
    return nn.producer("random", num_samples=12, seed=int(values is X))


@pytest.mark.parametrize("data", [as_arrays, as_table, as_random])
@pytest.mark.parametrize(("second", "steps"), [(X, 3), (X + 10, 4)])
def test_other_data_of_the_same_length_is_read_from_its_start(tmp_path, data, second, steps):
    model = nn.Model([source(2), dense(1)], loss="mse", optimizer="sgd", batch_size=4)
    model.fit(data(X, tmp_path), callbacks=[Stop()])
    model.fit(data(second, tmp_path))
    assert model.iteration == steps
