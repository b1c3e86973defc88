"""A model whose weights and optimizer state live in a swap file."""

import errno
import gc
import os
import signal
import stat
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.manager import swap
from tests.support import dense, same_weights, source

needs_proc = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it reads /proc")

# With no micro-batches, a budget changes no bit.
SMALLEST = {"memory_budget": "min", "micro_batch": False}


def make(folder=None, **keywords):
    layers = [source(64), dense(96, name="a"), nn.layer("batch_normalization", activation="relu")]
    layers += [nn.layer("dropout", dropout_rate=0.2), dense(64, name="b")]
    given = {"loss": "mse", "optimizer": "adam", "batch_size": 4, "threads": 1}
    return nn.Model(
        layers, **given | (SMALLEST | {"swap_dir": folder} if folder else {}) | keywords
    )


def data(samples=4):
    return tuple(np.random.default_rng(samples).normal(size=(2, samples, 64)).astype(np.float32))


def step_both(model, twin, samples=4):
    assert model.train_step(*data(samples)) == twin.train_step(*data(samples))
    assert same_weights(model, twin)


def descriptors_in(folder, process="self"):
    found = []
    for link in Path(f"/proc/{process}/fd").iterdir():
        with suppress(OSError):
            found += [link] * (Path(os.readlink(link)).parent == folder.resolve())
    return found


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "swap").mkdir()
    return tmp_path / "swap"


@pytest.fixture
def pair(folder):
    """A model that swaps and one that does not, after a step."""
    model, twin = make(folder), make()
    assert {"a/weight", "b/weight"} < {tensor.name for tensor in model.plan().swapped}
    step_both(model, twin)
    return model, twin


def test_a_new_batch_size_freezing_and_new_weights_are_as_without_swap(pair):
    step_both(*pair, samples=3)
    step_both(*pair, samples=7)
    for trainable in (False, True):
        for each in pair:
            each.set_trainable("a", trainable)
            each.weights["b/weight"] = each.weights["b/weight"] / 2
        assert np.array_equal(*(each.predict(data(9)[0]) for each in pair))
        step_both(*pair)
    assert pair[0].evaluate(*data(9)) == pair[1].evaluate(*data(9))


def test_frozen_weights_are_never_written(folder):
    model = make(folder)
    model.set_trainable("a", False)
    steps = model.plan().routes["train"].schedule.steps
    moved = {(s.operation, s.tensors[0].original.name) for s in steps if s.tensors}
    assert {("read", "a/weight"), ("write", "b/weight:m")} <= moved
    assert ("write", "a/weight") not in moved


def test_a_clone_has_a_file_of_its_own(pair):
    model, twin = pair
    clone = model.clone()
    model.train_step(*data(2))
    assert clone.plan().swapped
    step_both(clone, twin)


@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
def test_files_are_the_same_with_and_without_swap(pair, folder, suffix):
    paths = [folder.with_name(f"{i}.{suffix}") for i in range(2)]
    for each, path in zip(pair, paths, strict=True):
        each.save(path)
    for made, path in zip((make(), make(folder)), paths, strict=True):
        made.load_weights(path)
        assert same_weights(made, pair[1])
        if suffix == "safetensors":
            step_both(made, pair[1].clone())


def test_a_checkpoint_resumes_under_its_budget_and_a_copy_under_none(folder):
    path, copy = (folder.with_name(f"{name}.safetensors") for name in ("run", "copy"))
    model, twin = make(folder, save_path=path), make()
    model.fit(*data(10))
    model.save(copy)
    resumed = nn.Model.load(path)
    assert resumed.plan().swapped
    assert nn.Model.load(copy).plan().unlimited is None
    resumed.fit(*data(10))
    twin.fit(*data(10), epochs=2)
    assert same_weights(resumed, twin)


@pytest.mark.parametrize("micro_batch", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_a_step_that_is_not_finite_changes_nothing(folder, value, micro_batch):
    model = make(folder, micro_batch=micro_batch)
    model.train_step(*data())
    twin, (x, y) = model.clone(), data()
    y[3, 5] = value
    with pytest.raises(nn.Error, match="changed nothing"):
        model.train_step(x, y)
    model.save(folder.with_name("whole.safetensors"))
    step_both(model, twin)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "No such file"),
        ("a file", "Not a directory"),
        ("read-only", "Read-only"),
        ("full", "No space left"),
    ],
)
def test_a_folder_that_cannot_be_used_is_a_clear_error(pair, folder, fault, cause, monkeypatch):
    model, twin = pair
    # Root can write anywhere, so the last two come from the system calls.
    if fault in ("missing", "a file"):
        folder.rmdir()
        if fault == "a file":
            folder.touch()
    elif fault == "read-only":
        monkeypatch.setattr(os, "open", failing(errno.EROFS))
    else:
        monkeypatch.setattr(os, "posix_fallocate", failing(errno.ENOSPC), raising=False)
    message = f"swap_dir: cannot make a swap file of .* in {folder}: {cause}"
    with pytest.raises(nn.Error, match=message):
        make(folder).fit(*data())
    with pytest.raises(nn.Error, match=message):
        model.batch_size = 8
    step_both(model, twin)


@pytest.mark.parametrize("call", ["preadv", "pwritev"])
def test_an_error_in_any_transfer_leaves_the_checkpoint_whole(folder, call, monkeypatch):
    path, real, calls = folder.with_name("run.safetensors"), getattr(os, call), []
    model, twin = make(folder, save_path=path), make()
    model.fit(*data())
    twin.fit(*data())
    saved, outcomes = path.read_bytes(), set()
    steps = model.plan().routes["train"].schedule.steps

    def flaky(*arguments):
        calls.append(1)
        return (failing(errno.EIO) if len(calls) == number + 1 else real)(*arguments)

    for number in range(sum(step.operation == call[1:-1] for step in steps)):  # noqa: B007
        calls.clear()
        with monkeypatch.context() as patch:
            patch.setattr(os, call, flaky)
            with pytest.raises(nn.Error, match=r"swap file in .*: Input/output error") as raised:
                model.fit(*data())
        outcomes.add(half := "half a step" in str(raised.value))
        if half:
            with pytest.raises(nn.Error, match="was not written"):
                model.save(path)
            model.load_weights(path)
        assert path.read_bytes() == saved
        assert same_weights(model, twin)
    assert True in outcomes
    assert False in outcomes or call == "pwritev"
    step_both(model, twin)


def test_short_transfers_are_continued(pair, monkeypatch):
    def short(move):
        return lambda descriptor, buffers, offset: move(descriptor, [buffers[0][:5000]], offset)

    for call in ("preadv", "pwritev"):
        monkeypatch.setattr(os, call, short(getattr(os, call)))
    step_both(*pair)


def test_ctrl_c_while_a_transfer_is_queued_does_not_shift_the_later_ones(pair, monkeypatch):
    def interrupted(self, key, data, offset_bytes, *, reading):
        self._transfers.jobs.append(swap._Job(data, offset_bytes, reading))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(swap.SwapFile, "start", interrupted)
        pair[0].predict(data(2)[0])
    step_both(*pair)


@needs_proc
def test_a_dropped_model_leaves_no_thread_descriptor_or_mapping(folder):
    before = set(threading.enumerate())
    model = make(folder)
    model.fit(*data(6))
    model.batch_size = 2  # which drops the first file
    model.train_step(*data(2))
    assert descriptors_in(folder)
    threads = set(threading.enumerate()) - before
    assert threads
    gc.disable()  # a file of gigabytes cannot wait for a collection
    try:
        del model
        for thread in threads:
            thread.join(60)
        assert not any(thread.is_alive() for thread in threads)
        assert not descriptors_in(folder)
        assert str(folder) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_change_its_parents_file_but_can_make_its_own(pair, folder):
    model, twin = pair
    if not (child := os.fork()):
        try:
            for use in (lambda: model.train_step(*data()), lambda: model.weights["a/weight"]):
                with pytest.raises(nn.Error, match="a forked process cannot use"):
                    use()
            step_both(make(folder), make())
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    step_both(model, twin)


# 64 MiB of weights, which is more than the 50 MiB that a process may take beyond its budget.
LARGE = """
import sys
import numpy as np
import nntrainer_core as nn

folder, path = sys.argv[1:]
given = {"memory_budget": "min", "swap_dir": folder, "threads": 1}
layers = [nn.layer("fully_connected", input_shape=1024, unit=1024)]
layers += [nn.layer("fully_connected", unit=1024) for _ in range(15)]
model = nn.Model(layers, loss="mse", optimizer="sgd", batch_size=1, **given)
model.train_step(np.ones((1, 1024)), np.ones((1, 1024)))
model.save(path)
model.batch_size = 2
budget = model.plan().arena_bytes
total = sum(float(weight.sum()) for weight in model.weights.values())
del model
loaded = nn.Model.load(path, **given).clone()
assert total == sum(float(weight.sum()) for weight in loaded.weights.values())
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
print(peak, budget, flush=True)
sys.stdin.read()
"""


@needs_proc
def test_a_process_keeps_to_its_budget_and_its_file_is_private_and_dies_with_it(folder):
    command = [sys.executable, "-c", LARGE, folder, folder.with_name("large.safetensors")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, umask=0) as process:
        peak_bytes, budget_bytes = map(int, process.stdout.readline().split())
        files = [link.stat() for link in descriptors_in(folder, process.pid)]
        process.send_signal(signal.SIGKILL)
    folder.with_name("large.safetensors").unlink()
    assert budget_bytes < 16 << 20
    assert peak_bytes <= budget_bytes + (50 << 20)
    assert {(stat.S_IMODE(each.st_mode), each.st_nlink) for each in files} == {(0o600, 0)}
    assert not list(folder.iterdir())
