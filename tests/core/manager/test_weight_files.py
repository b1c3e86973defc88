"""Swapped frozen weights are read from the file that they were loaded from."""

import errno
import gc
import gzip
import os

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.manager import indirect
from tests.oracle.bfloat16 import rounded
from tests.support import dense, same_weights, source

FROZEN = "conv/filter", "body/weight", "neck/weight"


def network(swap_dir=None, **keywords):
    layers = [
        source("16:4:4"),
        nn.layer("conv2d", name="conv", filters=61, kernel_size=3, trainable=False, flatten=True),
        dense(200, name="body", activation="tanh", trainable=False),
        dense(48, name="tuned", activation="tanh"),
        dense(200, name="neck", trainable=False),
    ]
    budget = (
        {"memory_budget": "min", "swap_dir": swap_dir, "micro_batch": False} if swap_dir else {}
    )
    defaults = {
        "loss": "mse",
        "optimizer": "adam",
        "batch_size": 4,
        "threads": 1,
        "winograd": False,
    }
    return nn.Model(layers, **defaults | budget | keywords)


def step(model):
    rng = np.random.default_rng(0)
    return model.train_step(rng.normal(size=(4, 16, 4, 4)), rng.normal(size=(4, 200)))


def swap_file(model):
    """Its bytes, and how many of them have room on the disk."""
    descriptor = model._runtime.arena.swap._transfers.descriptor
    found = os.fstat(descriptor)
    return os.pread(descriptor, found.st_size, 0), found.st_blocks * 512


def held(model):
    """The frozen weights of which the swap file has any byte."""
    data, _ = swap_file(model)
    places = model._runtime.arena.plan.swapped_offsets.items()
    assert {*FROZEN} <= {weight.name for weight, _ in places}
    return {w.name for w, at in places if w.name in FROZEN and any(data[at : at + w.size_bytes])}


@pytest.fixture
def path(tmp_path):
    network(seed=1).save(path := tmp_path / "m.safetensors")
    return path


def loaded(path, **keywords):
    models = network(path.parent, **keywords), network(**keywords)
    for model in models:
        model.load_weights(path)
    return models


@pytest.mark.parametrize("bfloat16", ["none", "frozen_weights"])
@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
def test_the_bits_are_the_same_and_nothing_frozen_is_written(
    suffix, bfloat16, tmp_path, monkeypatch
):
    network(seed=1).save(path := tmp_path / f"m{suffix}")
    model, plain = loaded(path, bfloat16=bfloat16)
    written, write = [], os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda *given: written.append(write(*given)) or written[-1])
    assert [step(model), step(model)] == [step(plain), step(plain)]
    plan = model.plan()
    # The plan counts each tensor with its padding.
    assert 0 <= 2 * plan.measures.written_bytes - sum(written) < 64 * len(written)

    model.save(path)  # over the name of the file that it reads
    assert step(model) == step(plain)
    assert same_weights(model, plain)
    assert same_weights(twin := model.clone(), plain)
    model.batch_size = 8
    assert step(model) == step(twin) == step(plain)
    assert held(model) == held(twin) == set()
    frozen_bytes = sum(weight.size_bytes for weight in plan.swapped if weight.name in FROZEN)
    assert swap_file(twin)[1] <= plan.swap_file_bytes - frozen_bytes + 2 * 4096
    plain.load_weights(path)
    assert all(np.array_equal(plain.weights[name], model.weights[name]) for name in FROZEN)


def test_a_whole_checkpoint_stays_in_its_file_for_inference_too(path):
    model = nn.Model.load(
        path, optimizer=None, memory_budget="min", swap_dir=path.parent, batch_size=1
    )
    x = np.ones((1, 16, 4, 4))
    assert np.array_equal(model.predict(x), nn.Model.load(path, batch_size=1).predict(x))
    assert held(model) == set()


class Scrambled(nn.Layer):
    order: tuple[int, ...] = ()

    def finalize(self, ctx):
        ctx.set_output((ctx.input_shape.batch, 1, 1, 5 * 30 * 31))
        ctx.request_weight("w", (5, 30, 31), order=self.order)

    def forward(self, ctx):
        ctx.output = ctx.weights["w"].ravel()


@pytest.mark.parametrize("piece_bytes", [100, 8000, 1 << 18])
@pytest.mark.parametrize("order", [(2, 1, 0), (2, 0, 1)])
def test_any_order_in_pieces_of_any_size(order, piece_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(indirect, "PIECE_BYTES", piece_bytes)
    values = np.random.default_rng(0).normal(size=(2, 5, 30, 31)).astype("<f4")
    values.tofile(path := tmp_path / "w.bin")
    layers = [source(1), Scrambled(order=order), Scrambled(order=order)]
    model = nn.Model(layers, batch_size=1, memory_budget="min", swap_dir=tmp_path)
    model.load_weights(path)
    assert np.array_equal(model.predict(np.ones((1, 1)))[0], values[1].transpose(order).ravel())
    assert len(model._runtime.arena.files.absent) == 2


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_file_that_changes_in_place_is_an_error_that_loses_nothing(path, damage):
    model, plain = loaded(path)
    assert step(model) == step(plain)
    original, before = path.read_bytes(), path.stat()
    path.write_bytes(original[:100] if damage == "cut" else bytes(len(original)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (damage == "changed")))
    for use in (
        lambda: step(model),
        lambda: model.weights["body/weight"],
        lambda: model.save(path.with_name("other.safetensors")),
        lambda: (model.set_trainable("body", True), step(model)),
    ):
        with pytest.raises(
            nn.Error, match=r"m\.safetensors.*cut or changed.*Load the weights again"
        ):
            use()
    model.set_trainable("body", False)
    path.write_bytes(original)
    model.load_weights(path, skip="tuned")
    assert step(model) == step(plain)
    assert same_weights(model, plain)


@pytest.mark.parametrize("bfloat16", ["none", "frozen_weights"])
def test_assigning_or_unfreezing_moves_a_weight_into_the_swap_file(path, bfloat16):
    models = model, plain = loaded(path, bfloat16=bfloat16)
    values = np.random.default_rng(1).normal(size=model.weights["conv/filter"].shape) / 10
    for each in models:
        each.weights["conv/filter"] = values
    assert held(model) == {"conv/filter"}
    for each in models:
        each.set_trainable("body", True)
    assert [step(model), step(model)] == [step(plain), step(plain)]
    assert held(model) == {"conv/filter", "body/weight"}
    assert same_weights(model, plain)
    if bfloat16 != "none":
        assert np.array_equal(model.weights["conv/filter"], rounded(values.astype(np.float32)))


def test_weights_that_were_never_loaded_get_their_first_values_and_room_when_needed(path):
    model, plain = network(path.parent), network()
    assert held(model) == set()
    assert step(model) == step(plain)
    assert held(model) == {*FROZEN}
    reserved_bytes = swap_file(model)[1]
    model.load_weights(path)
    assert swap_file(model)[1] < reserved_bytes - plain.weights["body/weight"].nbytes


def test_a_full_disk_leaves_the_weight_where_it_was(path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model, plain = loaded(path)
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(nn.Error, match=r"swap file.*No space left"):
        model.weights["neck/weight"] = np.zeros((48, 200))
    assert step(model) == step(plain)


def test_the_file_is_held_once_and_only_while_it_is_needed(path):
    def times_open():
        gc.collect()
        links = (f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd"))
        return sum(os.path.realpath(link) == os.path.realpath(path) for link in links)

    model, _ = loaded(path)
    model.load_weights(path)
    step(model)
    assert times_open() == 1
    del model
    assert times_open() == 0


def test_a_file_that_is_unpacked_as_it_is_read_is_refused(tmp_path):
    arena = network(tmp_path)._runtime.arena
    target = arena.target(arena.plan.weights_by_name["neck/weight"])
    (path := tmp_path / "w.gz").write_bytes(gzip.compress(bytes(2 * target.nbytes), 0))
    with gzip.open(path) as file:
        assert not nn.leave_in_file(target, file)
        assert file.tell() == 0
