import json
import random
import tracemalloc
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nntrainer_core as nn
from nntrainer_plugins.formats.checkpoint import Checkpoint

X = np.random.default_rng(0).normal(size=(8, 2, 5, 5)).astype(np.float32)
Y = np.arange(8) % 3


def make(optimizer="adam", unit=3, head="head", **settings):
    layers = [
        nn.layer("conv2d", name="conv", input_shape="2:5:5", filters=4, kernel_size=3),
        nn.layer("batch_normalization", name="norm", activation="relu", flatten=True),
        nn.layer("dropout", dropout_rate=0.25),
        nn.layer("fully_connected", name=head, unit=unit, activation="softmax"),
    ]
    return nn.Model(layers, loss="cross", optimizer=optimizer, batch_size=4, **settings)


def assert_same_weights(found, needed):
    assert list(found) == list(needed)
    for name in needed:
        assert_array_equal(found[name], needed[name], err_msg=name)


def rewrite(path, **entries):
    """Replace entries of the metadata, with checksums to match."""
    with safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), file.get_tensors()
    sums = json.loads(metadata["nntrainer.checksums"])
    for key, text in entries.items():
        metadata[f"nntrainer.{key}"], sums[f"nntrainer.{key}"] = text, zlib.crc32(text.encode())
    save_file(tensors, path, metadata | {"nntrainer.checksums": json.dumps(sums)})


def refusal(model, path):
    """The message, once it is known that the model is as it was."""
    before = dict(model.weights)
    with pytest.raises(nn.Error) as caught:
        model.load_weights(path)
    assert type(caught.value) is nn.Error
    assert_same_weights(model.weights, before)
    assert model.iteration == 0
    assert str(caught.value).startswith(f"{path}: ")
    return caught.value.cause


@pytest.fixture
def trained():
    model = make(seed=3)
    model.fit(X, Y, epochs=2)
    return model


@pytest.fixture
def path(trained, tmp_path):
    trained.save(tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def test_training_goes_on_as_if_it_had_never_stopped(trained, path):
    loaded = nn.Model.load(path)
    assert (loaded.epoch, loaded.iteration) == (2, 4)
    assert loaded.fit(X, Y, epochs=2).loss == trained.fit(X, Y, epochs=2).loss
    assert_same_weights(loaded.weights, trained.weights)


def test_a_layer_that_was_unfrozen_late_keeps_its_own_count_of_steps(trained, path):
    trained.set_trainable("conv", False)
    trained.fit(X, Y)
    trained.set_trainable("conv", True)
    trained.fit(X, Y)
    trained.save(path)
    loaded = nn.Model.load(path)
    for model in (trained, loaded):
        model.fit(X, Y)
    assert_same_weights(loaded.weights, trained.weights)


def test_the_library_reads_logical_weights_and_named_state(trained, path):
    tensors = load_file(path)
    assert tensors["conv/filter"].shape == (4, 2, 3, 3)
    assert_same_weights({name: tensors[name] for name in trained.weights}, trained.weights)
    learned = [name for name in trained.weights if "moving" not in name]
    assert tensors.keys() - trained.weights.keys() == {f"{w}:{s}" for w in learned for s in "mv"}
    with safe_open(path, "numpy") as file:
        assert file.metadata()["nntrainer.version"] == "1"
        assert json.loads(file.metadata()["nntrainer.sections"])[1] == {
            "name": "optimizer",
            "values": {"type": "adam"},
            "distribution": "nntrainer-core",
        }
    assert int.from_bytes(path.read_bytes()[:8], "little") % 8 == 0


def test_a_file_of_weights_alone_loads_into_a_model(trained, path):
    save_file(dict(trained.weights), path)
    model = make()
    model.load_weights(path)
    assert_same_weights(model.weights, trained.weights)
    with pytest.raises(nn.Error, match="describes no model"):
        nn.Model.load(path)


def test_loading_for_inference_reads_no_optimizer_state(trained, path):
    path.write_bytes(path.read_bytes()[:-4] + b"oops")  # the state comes last
    assert_array_equal(nn.Model.load(path, optimizer=None).predict(X), trained.predict(X))
    with pytest.raises(nn.Error, match="'head/bias:v' has the checksum"):
        nn.Model.load(path)


@pytest.mark.parametrize(
    ("optimizer", "states", "restored"),
    [
        ("adam", {"m": 3, "v": 3}, True),
        ("other", {"m": 3, "v": 3}, False),
        ("adam", {"m": 3}, False),
        ("adam", {"m": 3, "v": 4}, False),
    ],
)
def test_state_is_restored_only_where_type_names_and_shapes_match(
    trained, path, optimizer, states, restored
):
    weights = {name: np.empty_like(array) for name, array in trained.weights.items()}
    arrays = {name: np.zeros(length, np.float32) for name, length in states.items()}
    into = nn.Snapshot((), weights, optimizer, {"head/bias": arrays}, nn.Progress())
    progress = Checkpoint().read_weights(path, into)
    firsts = {"head/bias": 0} if restored else {}
    assert progress == nn.Progress(2, 4, firsts)
    assert_array_equal(arrays["m"], load_file(path)["head/bias:m"] * restored)


def test_paths_resolve_beside_the_file_after_a_move(tmp_path):
    (tmp_path / "a").mkdir()
    data = nn.producer("file", path=tmp_path / "a" / "train.dat")
    make(train_set=data).save(tmp_path / "a" / "m.safetensors")
    (tmp_path / "a").rename(tmp_path / "b")
    loaded = nn.Model.load(tmp_path / "b" / "m.safetensors")
    assert loaded.description.data_sets["train_set"].path == tmp_path / "b" / "train.dat"


def test_weights_that_do_not_fit_are_named(trained, path):
    assert refusal(make(unit=5), path) == (
        "cannot load 'head/weight': the file holds (36, 3), but the model needs (36, 5). To leave "
        "layers out, give skip=['head'] (--skip 'head'); to take whatever fits, partial=True "
        "(--partial)."
    )
    assert refusal(make(head="top"), path).startswith(
        "the model needs 'top/weight' and 1 more, which the file has not. The file holds "
        "'head/weight' and 1 more, but the model has no such weight. To leave layers out, give "
        "skip=['top', 'head']"
    )
    save_file({**trained.weights, "more/bias": np.zeros(1, np.float32)}, path)
    assert "the file holds 'more/bias', but the model has no such weight" in refusal(make(), path)
    save_file({**trained.weights, "head/bias": np.zeros(3, np.int32)}, path)
    assert "holds int32 (3,), but the model needs float32 (3,)" in refusal(make(), path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a safetensors file: it is empty"),
        (lambda data: b"[Model]\nloss = mse", "not a safetensors file: it starts with b'[Model]"),
        (lambda data: data[:100], "cut short: it has 100 bytes, but its header alone needs"),
        (lambda data: data[:-1], "cut short: it has"),
        (lambda data: data + b"\0", "damaged: it has"),
        (lambda data: b"\xff" * 8 + data[8:], "but the limit is 67,108,864"),
        (lambda data: data.replace(b"[0,288]", b"[4,288]"), "the file is damaged"),
        (lambda data: data.replace(b"0.25", b"0.75"), "'nntrainer.sections' has the checksum"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "'head/bias:v' has the checksum"),
    ],
)
def test_a_damaged_file_leaves_the_model_as_it_was(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    assert message in refusal(make(), path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"version": "2", "sections": "?"}, "format version 2, but this nntrainer-core reads up"),
        ({"version": "one"}, "'nntrainer.version' is missing or cannot be read"),
        ({"sections": '[{"name": 1}]'}, "'nntrainer.sections' is missing or cannot be read"),
        ({"sections": "[" * 100_000}, "'nntrainer.sections' is missing or cannot be read"),
        ({"progress": '{"epoch":-1,"iteration":0,"first_iterations":{}}'}, "nntrainer.progress"),
        ({"progress": '{"epoch":0,"iteration":0,"first_iterations":{"a":1}}'}, "progress"),
        ({"optimizer": '{"type":"adam","states":{}}'}, "but the model has no such weight"),
    ],
)
def test_metadata_that_cannot_be_used_is_refused(path, entries, message):
    rewrite(path, **entries)
    assert message in refusal(make(), path)


def test_a_changed_byte_is_refused_or_changes_nothing(trained, path):
    rng, data, model, sound = random.Random(0), path.read_bytes(), make(), 0
    for _ in range(300):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        try:
            model.load_weights(path)
        except nn.Error as error:
            sound += type(error) is nn.Error  # a crash in the reader would be a subclass
        else:
            assert_same_weights(model.weights, trained.weights)
            sound += 1
    assert sound == 300


@pytest.mark.parametrize("shape", [(1024, 2048), (2, 1 << 20), (3, 5, 300, 500)])
def test_large_strided_arrays_are_streamed(tmp_path, shape):
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape[::-1]).T
    target, path = np.zeros_like(source), tmp_path / "m.safetensors"
    tracemalloc.start()
    try:
        with open(path, "wb") as file:
            Checkpoint().write(file, nn.Snapshot((), {"a/w": source}, None, {}, nn.Progress()))
        Checkpoint().read_weights(path, nn.Snapshot((), {"a/w": target}, None, {}, nn.Progress()))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < source.nbytes / 8
    assert np.array_equal(target, source)
    assert np.array_equal(load_file(path)["a/w"], source)
