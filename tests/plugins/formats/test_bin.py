import struct
import tracemalloc

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, same_weights, small_classifier, small_data, source

NAMES = ["conv/filter", "conv/bias"]
NAMES += [f"norm/{name}" for name in ("moving_mean", "moving_variance", "gamma", "beta")]
NAMES += ["head/weight", "head/bias"]
P, T = 287, 279


@pytest.fixture
def trained():
    model = small_classifier()
    model.fit(*small_data(8), epochs=3)
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.bin"


def raw(model, names=None):
    return b"".join(model.weights[name].tobytes() for name in names or model.weights)


def trailer(epoch, iteration):
    return struct.pack("<II", epoch, iteration)


def test_the_layout_is_weights_tag_state_and_counters(trained, path):
    from safetensors.numpy import load_file

    trained.save(path)
    trained.save(path.with_suffix(".safetensors"))
    tensors = load_file(path.with_suffix(".safetensors"))
    state = [tensors[f"{name}:{s}"] for name in NAMES if "moving" not in name for s in "mv"]
    expected = raw(trained, NAMES) + b"adam" + b"".join(map(np.ndarray.tobytes, state))
    assert path.read_bytes() == expected + trailer(3, 6)
    assert path.stat().st_size == 4 * P + 8 * T + 12


@pytest.mark.parametrize(
    ("optimizer", "tail"), [("sgd", bytes(8)), ("adamw", bytes(8)), (None, b"")]
)
def test_only_adam_stores_its_state(path, optimizer, tail):
    model = small_classifier(optimizer=optimizer)
    model.save(path)
    assert path.read_bytes() == raw(model) + tail


def test_training_goes_on_exactly_from_save_path(path):
    first, second = small_classifier(save_path=path), small_classifier()
    first.fit(*small_data(8), epochs=2)
    second.load_weights(path)
    for model in (first, second):
        model.fit(*small_data(8), epochs=1)
    assert same_weights(first, second)


@pytest.mark.parametrize(
    ("tail", "counters"),
    [(b"", (0, 0)), (b"adam", (0, 0)), (trailer(7, 21), (7, 21)), (b"adam" + bytes(8), (0, 0))],
)
def test_every_tail_is_read(trained, path, tail, counters):
    path.write_bytes(raw(trained) + tail)
    model = small_classifier()
    model.load_weights(path)
    assert same_weights(model, trained)
    assert (model.epoch, model.iteration) == counters


@pytest.mark.parametrize(("stored", "epoch"), [(4, 3), (3, 3), (2, 2)])
def test_the_epoch_that_nntrainer_counts_after_a_run_is_taken_off(trained, path, stored, epoch):
    path.write_bytes(raw(trained) + b"adam" + trailer(stored, 6))
    with pytest.warns(UserWarning, match=f"has 0 bytes of Adam's state.* need {8 * T:,}"):
        trained.load_weights(path)
    assert (trained.epoch, trained.iteration) == (epoch, 6)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", None])
def test_the_file_decides_the_layout_and_not_the_models_optimizer(trained, path, optimizer):
    trained.save(path)
    model = small_classifier(optimizer=optimizer)
    model.load_weights(path)
    assert same_weights(model, trained)
    assert (model.epoch, model.iteration) == (3, 6)


def test_weights_and_counters_are_good_when_other_layers_are_frozen(trained, path):
    trained.save(path)
    model = small_classifier()
    model.set_trainable("conv", False)
    model.load_weights(path, progress=False)
    assert same_weights(model, trained)
    assert model.iteration == 0
    with pytest.warns(UserWarning, match="their state starts afresh"):
        model.load_weights(path)
    assert model.iteration == 6


def test_a_short_file_is_refused_with_both_sizes_and_changes_nothing(trained, path):
    path.write_bytes(raw(trained)[:-1])
    model = small_classifier()
    with pytest.raises(nn.Error, match=r"m\.bin: the file has 1,147 bytes.* need 1,148"):
        model.load_weights(path)
    assert same_weights(model, small_classifier())


ONES = np.ones(P, "<f4").tobytes()


@pytest.mark.parametrize("tail", [b"x", ONES, ONES[:8], b"adam" + ONES[:80]], ids=len)
def test_surplus_bytes_are_a_warning_and_never_counters(trained, path, tail):
    path.write_bytes(raw(trained) + tail)
    model = small_classifier()
    with pytest.warns(UserWarning, match=f"The other {len(tail):,} are"):
        model.load_weights(path)
    assert same_weights(model, trained)
    assert (model.epoch, model.iteration) == (0, 0)


def test_a_bin_is_no_model(trained, path):
    trained.save(path)
    with pytest.raises(nn.Error, match="describes no model"):
        nn.Model.load(path)


def two_dense(**second):
    layers = [source(2), dense(2, name="a"), dense(2, name="b", **second), dense(1, name="c")]
    return nn.Model(layers, loss="mse", optimizer="adam")


def test_a_shared_weight_is_stored_once_and_its_state_may_be_missing(path):
    model = two_dense(shared_from="a")
    model.save(path)
    assert path.stat().st_size == 4 * 9 + 8 * 9 + 12
    weights, state = np.arange(9, dtype="<f4").tobytes(), np.arange(6, dtype="<f4").tobytes()
    path.write_bytes(weights + b"adam" + state + trailer(1, 5))
    model.load_weights(path)
    model.save(path)
    assert path.read_bytes() == weights + b"adam" + bytes(8 * 6) + state + trailer(1, 5)


@pytest.mark.parametrize("copies", [0, 2], ids=["sgd", "adam"])
def test_the_layout_of_release_0_1(path, copies):
    blocks = [np.arange(1, n + 1, dtype="<f4") + 10 * i for i, n in enumerate([6, 6, 3])]
    states = [np.repeat(block, copies).tobytes() for block in blocks]
    code = struct.pack("<i", copies // 2)
    parts = (block.tobytes() + code + state for block, state in zip(blocks, states, strict=True))
    path.write_bytes(b"".join(parts) + struct.pack("<i", 40))
    model = two_dense()
    model.load_weights(path)
    model.save(path)
    state = b"".join(states) or bytes(8 * 15)
    assert path.read_bytes() == np.concatenate(blocks).tobytes() + b"adam" + state + trailer(0, 40)


def test_large_weights_stream(path):
    model = nn.Model([source(1024), dense(1024)], loss="mse", optimizer="adam")
    model.save(path)
    tracemalloc.start()
    model.save(path)
    model.load_weights(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1 << 20  # of a 12 MiB file


def test_save_best_path_keeps_the_best_epoch(path):
    x, y = small_data(16)
    model = small_classifier(save_best_path=path)
    history = model.fit(x, y, epochs=6, valid_set=(x, (y + 1) % 3))
    best = max(history, key=lambda each: (each.validation.accuracy, -each.validation.loss))
    assert best.epoch < 6
    model.load_weights(path)
    assert model.epoch == best.epoch
    with pytest.warns(UserWarning, match="save_best_path: not written"):
        model.fit(x, y)


def test_a_shared_lora_layer_stands_whole_at_its_last_use(path):
    first, last = (dense(4, name=name, lora_rank=2, shared_from="a") for name in "ab")
    model = nn.Model([source(4), first, dense(4, name="m"), last])
    assert [name.partition("/")[0] for name in model.weights] == list("mmaaaa")
    model.save(path)
    model.set_trainable("b", False)
    for call in (model.save, model.load_weights):
        with pytest.warns(UserWarning, match="'a/weight' is shared and frozen"):
            call(path)
