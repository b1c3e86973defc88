import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_plugins.formats.checkpoint_run import run_state
from tests.core.model.runs import At, Indexed, Seekable, Stream, X, Y, stateful
from tests.support import same_weights

FILE = "run.safetensors"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_process_goes_on_from_the_middle_of_an_epoch_bit_for_bit():
    whole, first = stateful(epochs=3), stateful(epochs=3)
    for model in (whole, first):
        model.set_trainable("conv", False)
    history = whole.fit(X, Y)
    whole.save("whole.safetensors")
    first.fit(X, Y, callbacks=[At(8)])
    first.save(FILE)
    code = f"""
import nntrainer_core as nn, numpy as np
data = np.load("data.npz")
model = nn.Model.load({FILE!r})
print(model.fit(data["x"], data["y"]).loss)
model.save({FILE!r})
"""
    np.savez("data.npz", x=X, y=Y)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert json.loads(done.stdout) == history.loss[1:]
    assert Path(FILE).read_bytes() == Path("whole.safetensors").read_bytes()


@pytest.mark.parametrize(
    "data",
    [Indexed(buffer_size=3), Stream(), Seekable(buffer_size=3), lambda: zip(X, Y, strict=True)],
    ids=["indexed", "stream", "seekable", "generator"],
)
def test_any_data_resumes_after_any_step(data):
    whole, losses = stateful(), []
    expected = whole.fit(data, epochs=2).loss
    for stop in (1, 3, 6, 7, 11, None):
        model = stateful(save_path=FILE)
        losses += model.fit(data, epochs=2, resume=True, callbacks=[At(stop)]).loss
    assert losses == expected
    assert same_weights(model, whole)


@pytest.mark.parametrize(("source", "first"), [(Seekable, 12), (Stream, 0)])
def test_a_stream_is_read_again_only_if_it_cannot_seek(source, first):
    stateful(save_path=FILE).fit(source(buffer_size=2), callbacks=[At(3)])
    stateful(save_path=FILE).fit(source(log=(log := [])), resume=True)
    assert log == list(range(first, 22))


def test_an_iterator_goes_on_by_itself_in_the_same_process():
    model, whole, samples = stateful(), stateful(), zip(X, Y, strict=True)
    model.fit(samples, callbacks=[At(2)])
    model.fit(samples)
    whole.fit(X, Y, shuffle=False)
    assert same_weights(model, whole)


def test_a_resume_keeps_what_is_frozen_and_the_seed_and_the_split():
    freeze = At(2, action=lambda run: run.model.set_trainable("conv", False))
    whole = stateful(seed=5, validation_split=0.2)
    whole.fit(X, Y, epochs=2, callbacks=[freeze])
    first = stateful(seed=5, validation_split=0.2)
    first.fit(X, Y, epochs=2, callbacks=[freeze, At(3)], save_path=FILE)
    model = stateful()
    with pytest.warns(UserWarning, match="was begun with (seed = 5|validation_split = 0.2)"):
        model.fit(X, Y, epochs=2, save_path=FILE, resume=True)
    assert same_weights(model, whole)


def test_save_steps_bounds_what_a_crash_loses():
    with pytest.raises(ZeroDivisionError):
        stateful(save_path=FILE, save_steps=4).fit(
            X, Y, epochs=3, callbacks=[At(11, action=lambda _: 1 / 0)]
        )
    assert nn.Model.load(FILE).iteration == 8


def test_ctrl_c_within_a_step_saves_that_step():
    def watcher(view, run):
        if model.iteration == 2 and view.index == 3:
            signal.raise_signal(signal.SIGINT)
        run()

    model, whole = stateful(save_path=FILE), stateful()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), model.watch(watcher):
        model.fit(X, Y)
    signal.signal(signal.SIGINT, before)
    resumed = nn.Model.load(FILE)
    assert resumed.iteration == 3
    assert resumed.fit(X, Y).loss == whole.fit(X, Y).loss


def test_a_failed_validation_does_not_cost_the_epoch():
    with pytest.raises(nn.Error, match="camera"):
        stateful(save_path=FILE).fit(X, Y, valid_set=Indexed(fails_at=9))
    model = nn.Model.load(FILE)
    assert model.fit(X, Y, valid_set=Indexed())[0].validation.samples == 22
    assert (model.epoch, model.iteration) == (1, 6)


def test_a_worse_epoch_after_a_resume_leaves_the_best_file():
    def spoil(run):
        run.model.weights["head/bias"] = [50, 0, 0]

    for epochs in (2, 3):
        model = stateful(save_path=FILE, save_best_path="best.safetensors")
        callbacks = [At(18, action=spoil)]
        model.fit(X, Y, valid_set=(X, Y), epochs=epochs, resume=True, callbacks=callbacks)
    assert nn.Model.load("best.safetensors").epoch < model.epoch == 3


def test_data_of_another_length_starts_the_epoch_again():
    stateful(save_path=FILE).fit(X, Y, callbacks=[At(2)])
    model = stateful(save_path=FILE)
    with pytest.warns(UserWarning, match="epoch 1 starts again"):
        model.fit(X[:12], Y[:12], resume=True)
    assert model.iteration == 2 + 3


def test_state_that_json_cannot_hold_is_left_out():
    keep, found = At(1, action=lambda run: run.state.update(bad={1}, good=[1])), {}
    with pytest.warns(UserWarning, match=r"run\.state\['bad'\] is not saved"):
        stateful(save_path=FILE).fit(X, Y, callbacks=[keep])
    look = At(7, action=lambda run: found.update(run.state))
    stateful(save_path=FILE).fit(X, Y, resume=True, callbacks=[look])
    assert found == {"good": [1]}


@pytest.mark.parametrize(
    "entry",
    [
        [],
        {"samples": -1},
        {"loss": "0"},
        {"mark": [1, "0"]},
        {"best": [1.0]},
        {"checksum": "0"},
        {"callbacks": []},
    ],
)
def test_a_damaged_position_is_refused(entry):
    assert run_state(entry) is None
