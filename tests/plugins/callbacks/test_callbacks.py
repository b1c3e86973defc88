import importlib.util
import json
import signal
import threading
from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_plugins.callbacks import duty_cycle, plot, stopping
from tests.core.model.runs import At, X, Y, stateful
from tests.support import same_weights

FILE = "run.safetensors"
WRONG = (X, (Y + 1) % 3)  # learning the training set makes this worse


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("epochs", "patience"), [(30, 2), (6, 50)])
@pytest.mark.parametrize("save_path", [None, FILE])
def test_early_stopping_ends_with_the_best_weights(save_path, epochs, patience):
    model, early = stateful(save_path=save_path), nn.callback("early_stopping", patience=patience)
    history = model.fit(X, Y, epochs=epochs, valid_set=WRONG, test_set=WRONG, callbacks=[early])
    best = min(history, key=lambda result: result.validation.loss)
    assert best.epoch < len(history) == min(best.epoch + patience, epochs)
    assert history.test == best.validation
    assert not save_path or same_weights(nn.Model.load(FILE), model)


def test_early_stopping_starts_afresh_in_a_second_fit():
    model = stateful()
    early = nn.callback("early_stopping", monitor="loss", min_delta=9, restore_best=False)
    for total in (4, 8):
        assert "loss has not improved" in model.fit(X, Y, epochs=9, callbacks=[early]).stopped
        assert model.epoch == total


def test_early_stopping_needs_what_it_watches():
    model = stateful()
    with pytest.raises(nn.Error, match="no validation set"):
        model.fit(X, Y, callbacks=[nn.callback("early_stopping")])
    assert model.iteration == 0


class Clock:
    now = slept = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-9
        self.slept += seconds

    def on_step_end(self):
        self.now += 1


def test_a_time_limit_stops_and_saves(monkeypatch):
    monkeypatch.setattr(stopping, "time", clock := Clock())
    callbacks = [clock, nn.callback("time_limit", seconds=7.5)]
    history = stateful(save_path=FILE).fit(X, Y, epochs=9, test_set=(X, Y), callbacks=callbacks)
    assert (len(history), history.test, nn.Model.load(FILE).iteration) == (1, None, 8)


def test_a_duty_cycle_rests_in_proportion(monkeypatch):
    monkeypatch.setattr(duty_cycle, "time", clock := Clock())
    stateful().fit(X, Y, callbacks=[clock, nn.callback("duty_cycle", share=0.25)])
    assert clock.slept == pytest.approx(3 * 6)


def test_another_thread_or_a_file_stops_a_run():
    event, started, model = threading.Event(), threading.Event(), stateful()
    callbacks = [At(2, action=lambda _: started.set()), nn.callback("stop_when", event=event)]
    thread = threading.Thread(target=lambda: (started.wait(60), event.set()))
    thread.start()
    assert model.fit(X, Y, epochs=10**9, callbacks=callbacks).stopped == "the event was set"
    thread.join()

    model, touch = stateful(), At(3, action=lambda _: Path("stop").touch())
    for _ in range(2):
        model.fit(X, Y, callbacks=[touch, nn.callback("stop_when", path="stop")])
        assert model.iteration == 3


def test_a_signal_stops_the_run_and_the_handler_is_put_back():
    before, model = signal.getsignal(signal.SIGTERM), stateful()
    send = At(2, action=lambda _: signal.raise_signal(signal.SIGTERM))
    history = model.fit(X, Y, callbacks=[nn.callback("stop_on_signal"), send])
    assert (history.stopped, model.iteration) == ("SIGTERM was received", 2)
    assert signal.getsignal(signal.SIGTERM) == before


def test_the_log_holds_each_event_once_after_a_crash_and_a_torn_line():
    def fit(*others):
        log = nn.callback("json_log", path="log.jsonl", steps=4)
        data = {"valid_set": (X, Y), "test_set": (X, Y), "callbacks": [log, *others]}
        return stateful(save_path=FILE, epochs=2).fit(X, Y, resume=True, **data)

    with pytest.raises(ZeroDivisionError):
        fit(At(9, action=lambda _: 1 / 0))
    with open("log.jsonl", "a") as file:
        file.write('{"event": "st')
    history = fit()
    fit()
    lines = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    events = " ".join(f"{line['event']}{line['iteration']}" for line in lines)
    assert events == "step4 epoch6 step8 step12 epoch12 test12"
    assert lines[-2]["validation_loss"] == history[-1].validation.loss


def test_the_log_leaves_another_file_alone():
    Path("notes").write_text("milk\n")
    with pytest.raises(nn.Error, match="other than a training log"):
        stateful().fit(X, Y, callbacks=[nn.callback("json_log", path="notes")])
    assert Path("notes").read_text() == "milk\n"


def test_the_plot_spans_a_resume_and_thins_a_long_run(monkeypatch):
    drawn, losses = [], []
    monkeypatch.setattr(plot.Plot, "_draw", lambda _, points: drawn.append(points))
    monkeypatch.setattr(plot, "_MAX_POINTS", 5)
    for epochs in (2, 4, 9):
        model, curves = stateful(save_path=FILE), nn.callback("plot", path="curves.png")
        losses += model.fit(X, Y, epochs=epochs, resume=True, callbacks=[curves]).loss
    assert [point[1] for point in drawn[1]] == losses[:4]
    assert (len(drawn[2]), drawn[2][0][0], drawn[2][-1][0]) == (5, 1, 9)


def test_the_plot_names_its_extra_before_training(monkeypatch):
    model, curves = stateful(), nn.callback("plot", path="curves.svg")
    model.fit(X, Y, validation_split=0.2, callbacks=[curves])
    assert "validation accuracy" in Path("curves.svg").read_text()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(nn.Error, match=r"nntrainer-core\[plot\]"):
        model.fit(X, Y, callbacks=[curves])
    assert model.epoch == 1


def test_accumulation_equals_the_setting_across_a_resume_within_a_group():
    whole = stateful(accumulate_steps=4)
    whole.fit(X, Y, epochs=2)
    for stop in (3, 6, 7, None):
        model, callbacks = stateful(save_path=FILE), [nn.callback("accumulate", steps=4), At(stop)]
        model.fit(X, Y, epochs=2, resume=True, callbacks=callbacks)
    assert (model.iteration, model.updates) == (12, 4)
    assert same_weights(model, whole)
