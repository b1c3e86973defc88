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


def stopped_and_loaded(data, folder):
    model = nn.Model([source(2), dense(1)], loss="mse", optimizer="sgd", batch_size=4)
    model.fit(data, callbacks=[Stop()])
    model.save(folder / "m.safetensors")
    return nn.Model.load(folder / "m.safetensors")


@pytest.mark.parametrize(
    ("data", "second"),
    [(as_arrays, X + 10), (as_arrays, X + np.eye(3)[2]), (as_table, X[::-1]), (as_random, -X)],
    ids=["inputs", "labels", "order", "seed"],
)
def test_a_checkpoint_tells_other_data_of_the_same_length_from_its_own(tmp_path, data, second):
    model = stopped_and_loaded(data(X, tmp_path), tmp_path)
    with pytest.warns(UserWarning, match="has changed since the checkpoint, so epoch 1 starts"):
        model.fit(data(second, tmp_path))
    assert model.iteration == 4


@pytest.mark.parametrize("data", [as_arrays, as_table])
def test_a_checkpoint_knows_its_samples_wherever_they_are_kept(tmp_path, data):
    model = stopped_and_loaded(as_table(X, tmp_path), tmp_path)
    (elsewhere := tmp_path / "moved").mkdir()
    model.fit(data(X, elsewhere))
    assert model.iteration == 3


class Noisy(nn.Producer):
    """It promises nothing about its samples."""

    noise: object

    def length(self):
        return len(X)

    def read(self, indices, batch):
        batch.set_input(X[indices, :2] + self.noise.normal())
        batch.set_label(X[indices, 2:])


class NoisyForNow(Noisy):
    def revision(self):
        return None


@pytest.mark.parametrize("kind", [Noisy, NoisyForNow])
def test_samples_that_differ_at_each_read_are_not_taken_for_other_data(tmp_path, kind):
    model = stopped_and_loaded(data := kind(noise=np.random.default_rng(0)), tmp_path)
    model.fit(data)
    assert model.iteration == 3
