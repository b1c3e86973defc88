"""Files are streamed, and written whole or not at all."""

import errno
import json
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import runner, write_model
from tests.support import same_weights, small_classifier, small_data

MEASURE = """
import json, re, sys
from pathlib import Path
import nntrainer_core as nn

def kib(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def growth(call, *arguments):
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, kept = kib("VmRSS"), call(*arguments)
    return (kib("VmHWM") - before) << 10

def make(size):  # a filter is stored in another order than files have
    conv = nn.layer("conv2d", input_shape=(size, 2, 2), filters=size, kernel_size=2)
    model = nn.Model([conv], loss="mse", optimizer="sgd", batch_size=1, threads=1)
    model.weights["conv2d0/bias"]
    return model

found = {}
for model in (make(2), make(1200)):  # the small one brings in the imports
    for name in ("m.bin", "m.safetensors"):
        found[f"save {name}"] = growth(model.save, name)
        found[f"load {name}"] = growth(model.load_weights, name)
    found["open"] = growth(nn.Model.load, "m.safetensors") - model.plan().persistent_bytes
print(json.dumps([found, growth(model.weights.get, "conv2d0/filter")]))
"""


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="it needs Linux")
def test_saving_and_loading_hold_no_second_copy(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", MEASURE], cwd=tmp_path)
    (found, copy_bytes), weight_bytes = json.loads(output), 1200 * 1200 * 4 * 4
    assert copy_bytes > 0.9 * weight_bytes  # a real copy shows
    assert max(found.values()) < weight_bytes / 4, found


@pytest.mark.parametrize("shape", [(), (5,), (200_000,), (3, 100_000), (70, 40, 50)])
def test_pieces_are_small_views_in_order(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape[::-1]).T
    pieces = list(nn.array_pieces(array))
    assert all(p.nbytes <= 256 << 10 and np.may_share_memory(p, array) for p in pieces)
    assert np.array_equal(np.concatenate([p.ravel() for p in pieces]), array.ravel())


@pytest.mark.parametrize("name", ["m.bin", "m.safetensors"])
def test_formats_touch_values_only_through_the_pieces(name, tmp_path, monkeypatch):
    model, other, path = small_classifier(), small_classifier(seed=1), tmp_path / name
    model.fit(*small_data(4))
    model.save(path)
    before = dict(other.weights)
    monkeypatch.setattr(nn, "array_pieces", lambda array: [np.full_like(array, 7)])
    other.load_weights(path)
    model.save(path)
    assert same_weights(other, before)
    monkeypatch.undo()
    other.load_weights(path)
    assert all((values == 7).all() for values in other.weights.values())


WRITERS = {
    "out.ini": "convert m.safetensors out.ini",
    "out.bin": "convert m.safetensors out.bin",
    "out.safetensors": "convert m.safetensors out.safetensors",
    "o.safetensors": "train model.ini --epochs 1 -o o.safetensors",
    "path.bin": "train model.ini --epochs 1 --set model.save_path=path.bin",
    "best.bin": "train model.ini --epochs 1 --set model.save_best_path=best.bin",
    "out.npy": "predict m.safetensors x.npy -o out.npy",
    "fresh": "new layer fresh",
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    nn.Model.load("model.ini").save("m.safetensors")
    np.save("x.npy", np.zeros((9, 4)))
    return runner(capsys)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_synced_before_it_has_its_name_and_its_folder_after(name, run, monkeypatch):
    synced = set()

    def record(descriptor):
        status = os.fstat(descriptor)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        synced.add((status.st_ino, size, os.path.exists(name)))

    monkeypatch.setattr(os, "fsync", record)
    assert run(*WRITERS[name].split()).status == 0
    for path in (Path(name), *Path(name).rglob("*")):
        assert (
            path.stat().st_ino,
            path.stat().st_size if path.is_file() else None,
            False,
        ) in synced
    assert (Path().stat().st_ino, None, True) in synced


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fails", ["write", "fsync"])
def test_the_old_file_survives_a_full_disk(name, fails, run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if name != "fresh":
        Path(name).write_text("old")
    before, limits = sorted(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if fails == "fsync":
        monkeypatch.setattr(os, "fsync", full)
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        outcome = run(*WRITERS[name].split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 2
    assert "cannot write" in outcome.err
    assert sorted(os.listdir()) == before
    assert name == "fresh" or Path(name).read_text() == "old"


def test_a_write_removes_what_a_killed_one_left_but_not_a_live_one(tmp_path):
    others = [".m.bin.notes.partial", ".n.bin.0123abcd.partial"]
    for name in (".m.bin.0123abcd.partial", *others):
        (tmp_path / name).write_text("half")
    with nn.atomic_write(tmp_path / "m.bin") as slow:
        slow.write(b"slow")
        slow.flush()
        with nn.atomic_write(tmp_path / "m.bin") as fast:
            fast.write(b"fast")
    assert sorted(os.listdir(tmp_path)) == [*others, "m.bin"]
    assert (tmp_path / "m.bin").read_text() == "slow"


def test_a_name_may_be_long_in_bytes(tmp_path):
    small_classifier().save(path := tmp_path / f"{'😀' * 62}.ini")
    assert path.exists()


@pytest.mark.parametrize("name", ["m.ini", "m.bin", "m.safetensors"])
def test_a_pipe_is_neither_read_nor_replaced(name, tmp_path):
    os.mkfifo(path := tmp_path / name)
    model = small_classifier()
    for call in (nn.Model.load, model.load_weights, model.save):
        with pytest.raises(nn.Error, match=r"a pipe|not a plain file"):
            call(path)


def test_a_checkpoint_that_is_cut_anywhere_changes_nothing(tmp_path):
    model, other, path = small_classifier(), small_classifier(seed=1), tmp_path / "m.safetensors"
    model.fit(*small_data(4))
    model.save(path)
    other.fit(*small_data(8))
    other.save(tmp_path / "before.safetensors")
    for size in range(path.stat().st_size - 1, -1, -97):
        os.truncate(path, size)
        with pytest.raises(nn.Error, match=r"cut short|not a safetensors"):
            other.load_weights(path)
    other.save(path)  # with its optimizer's state and counters
    assert path.read_bytes() == (tmp_path / "before.safetensors").read_bytes()
