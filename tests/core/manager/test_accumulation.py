import numpy as np
import pytest

import nntrainer_core as nn

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 9, (23, 3)).astype(np.float32), RNG.standard_normal((23, 2))


def make(batch_size, accumulate_steps=1, *, dropout=0.0, optimizer="adam", **settings):
    """A row-sparse weight, a shared one, decay and a penalty, under a falling rate."""
    layers = [
        nn.layer("embedding", name="table", in_dim=9, out_dim=4, input_shape=3),
        nn.layer("fully_connected", name="a", unit=4, activation="tanh", weight_decay=0.1),
        nn.layer("fully_connected", name="b", unit=4, shared_from="a", weight_decay=0.1),
        nn.layer("dropout", dropout_rate=dropout, flatten=True),
        nn.layer("fully_connected", name="head", unit=2, weight_regularizer="l2norm"),
    ]
    return nn.Model(
        layers,
        loss="mse",
        optimizer=optimizer,
        scheduler=nn.scheduler("exponential", learning_rate=0.05, decay_rate=0.5, decay_steps=3),
        batch_size=batch_size,
        accumulate_steps=accumulate_steps,
        **settings,
    )


def steps(model, first, last):
    for i in range(first, last):
        model.train_step(X[2 * i : 2 * i + 2], Y[2 * i : 2 * i + 2])
    return model


def assert_same(found, expected, atol=0.0):
    for name, values in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], values, rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("clip", [None, 0.3])
def test_small_batches_equal_a_large_one(optimizer, clip):
    # 23 samples are groups of 3+3+3, 3+3+3 and 3+2: the last is short, and so is its last batch.
    small = make(3, 3, optimizer=optimizer, clip_grad_by_norm=clip)
    large = make(9, optimizer=optimizer, clip_grad_by_norm=clip)
    for model in small, large:
        model.fit(X, Y, epochs=3)
    assert (small.iteration, small.updates, large.updates) == (24, 9, 9)
    assert_same(small, large, atol=2e-6)


def test_weights_wait_for_the_end_of_the_group():
    model = steps(make(2, 3), 0, 2)
    assert_same(model, make(2))
    assert model.updates == 0
    assert steps(model, 2, 3).updates == 1
    assert not np.array_equal(model.weights["head/bias"], make(2).weights["head/bias"])


def test_the_plan_counts_the_sums():
    plain, accumulating = make(2).plan(), make(2, 3).plan()
    weight_bytes = sum(weight.size_bytes for weight in plain.weights)
    counts_bytes = 64 * (len(plain.weights) + 1)
    assert accumulating.persistent_bytes == plain.persistent_bytes + weight_bytes + counts_bytes


def test_a_resume_in_the_middle_of_a_group_is_exact(tmp_path):
    unbroken = steps(make(2, 3, dropout=0.3), 0, 10)
    model = steps(make(2, 3, dropout=0.3), 0, 5)
    model.save(path := tmp_path / "m.safetensors")
    for resumed in nn.Model.load(path), model.clone():
        assert_same(steps(resumed, 5, 10), unbroken)
        assert resumed.updates == 3


def test_a_plain_checkpoint_goes_on_with_its_optimizer_state_and_its_rate(tmp_path):
    model = steps(make(2), 0, 4)
    model.save(path := tmp_path / "m.safetensors")
    model.train_step(X[8:12], Y[8:12])
    assert_same(steps(nn.Model.load(path, accumulate_steps=2), 4, 6), model, atol=1e-6)


def test_a_new_plan_keeps_the_open_group():
    model, large = steps(make(2, 2), 0, 1), make(7)
    model.train_step(X[2:7], Y[2:7])
    large.train_step(X[:7], Y[:7])
    assert_same(model, large, atol=1e-6)


def test_an_unfrozen_weight_counts_its_own_updates():
    small, large = make(2, 2), make(4)
    for model in small, large:
        model.set_trainable("head", False)
        model.fit(X[:8], Y[:8])
        model.set_trainable("head", True)
        model.fit(X[:8], Y[:8])
    assert_same(small, large, atol=2e-6)


def test_each_batch_of_a_group_has_its_own_dropout_mask():
    model = make(2, 4, dropout=0.5)
    assert len({model.train_step(X[:2], Y[:2]) for _ in range(3)}) == 3


def test_a_refused_batch_adds_nothing_to_the_group():
    model = steps(make(2, 3), 0, 1)
    with pytest.raises(nn.Error, match="changed nothing"):
        model.train_step(X[:2], Y[:2] * np.nan)
    assert_same(steps(model, 1, 3), steps(make(2, 3), 0, 3))


def test_an_infinite_input_is_rehearsed_without_touching_the_sums():
    layers = [nn.layer("fully_connected", name="fc", unit=2, activation="tanh", input_shape=3)]
    model = nn.Model(layers, loss="mse", optimizer="sgd", accumulate_steps=2)
    with pytest.raises(nn.Error, match="gradient of 'fc/weight' not finite"):
        model.train_step([[np.inf, 0, 0]], Y[:1])
    steps(model, 0, 2)
    assert model.updates == 1
    assert np.isfinite(model.weights["fc/weight"]).all()


def test_weights_alone_can_be_written_in_the_middle_of_a_group(tmp_path):
    model = steps(make(2, 3), 0, 4)
    model.save(path := tmp_path / "m.bin")
    (other := make(2, 3)).load_weights(path)
    assert_same(other, model)
