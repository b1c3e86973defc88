import os
import pty
import re
import signal
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_plugins.commands import progress
from tests.plugins.commands.running import COMMAND
from tests.support import same_weights


def test_it_trains_and_saves_what_fit_does(run):
    outcome = run("train", "model.ini", "--seed", 7, "-o", "out.safetensors", "--json")
    model = nn.Model.load("model.ini", seed=7)
    history = model.fit()

    assert (outcome.status, outcome.err) == (0, "")
    assert same_weights(nn.Model.load("out.safetensors"), model)
    assert [epoch["loss"] for epoch in outcome.json["history"]] == history.loss
    assert outcome.json["history"][-1]["validation"]["samples"] == 21
    assert outcome.json["test"] == {"loss": history.test.loss, "accuracy": 1.0, "samples": 13}
    assert outcome.json["saved"] == "out.safetensors"


def test_a_log_gets_the_plan_then_a_plain_line_for_each_epoch(run):
    out = run("train", "model.ini", "-o", "out.safetensors").out
    starts = [re.split("[: ]", line)[0] for line in out.splitlines()]
    assert starts == ["Plan", "Arena", "Epoch", "Epoch", "Epoch", "Test", "Saved"]
    assert re.search(r"Epoch 3/3: loss \S+ validation loss \S+ accuracy 100.00%", out)
    assert "\r" not in out


def test_a_long_epoch_logs_its_progress(run, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0.0)
    out = run("train", "model.ini", "--epochs", 1).out
    assert re.search(r"Epoch 1/1: 16/60 samples, loss \S+, \S+ samples/s, \d+:\d\d left", out)


def test_a_terminal_gets_a_bar(run):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with subprocess.Popen([*COMMAND, "train", "model.ini"], stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux reports that the other end has closed
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert child.returncode == 0
    bar = r"\rEpoch 2/3: +13%\|[^|]+\| loss \S+, \S+ samples/s, \d+:\d\d left"
    assert re.search(bar, shown.decode())
    assert "\rEpoch 3/3: loss" in shown.decode()


def test_a_checkpoint_goes_on_to_the_result_of_an_unbroken_run(run, trained):
    run("train", "model.ini", "--epochs", 1, "-o", "first.safetensors")
    outcome = run("train", "first.safetensors", "--epochs", 3, "-o", "rest.safetensors", "--json")

    assert [epoch["epoch"] for epoch in outcome.json["history"]] == [2, 3]
    assert same_weights(nn.Model.load("rest.safetensors"), trained)
    assert nn.Model.load("first.safetensors").epoch == 1


def test_a_finished_checkpoint_says_so_and_is_still_written(run, trained):
    outcome = run("train", "trained.safetensors", "-o", "copy.safetensors")
    assert "has done 3 of its 3 epochs" in outcome.err
    assert same_weights(nn.Model.load("copy.safetensors"), trained)


def test_weights_are_a_starting_point_without_their_counters(run, trained):
    fresh = run("train", "model.ini", "--json").json
    tuned = run("train", "model.ini", "--weights", "trained.safetensors", "--json").json
    assert tuned["iteration"] == fresh["iteration"] == 24
    assert tuned["history"][0]["loss"] < fresh["loss"]


def test_it_warns_only_if_nothing_will_be_saved(run):
    assert "nothing will be saved" in run("train", "model.ini").err
    assert run("train", "model.ini", "--set", "model.save_path=own.safetensors").err == ""
    assert nn.Model.load("own.safetensors").epoch == 3


def test_the_output_takes_the_place_of_save_path(run):
    run("train", "model.ini", "--set", "model.save_path=own.safetensors", "-o", "o.safetensors")
    assert [path.name for path in Path().glob("*.safetensors")] == ["o.safetensors"]
    assert nn.Model.load("o.safetensors").description.settings.save_path is None


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("nowhere/out.safetensors", "there is no folder nowhere"),
        ("model.ini", "would hold no weights"),
        ("out", "Save to a .safetensors file"),
        ("folder.safetensors", "not a plain file"),
    ],
)
def test_a_bad_output_is_refused_before_training(run, output, cause):
    Path("folder.safetensors").mkdir()
    outcome = run("train", "model.ini", "-o", output)
    assert cause in outcome.error
    assert outcome.out == ""


def test_missing_data_is_one_message(run):
    assert "no [train_set]" in run("train", "bare.ini").error
    Path("valid.dat").unlink()
    assert "valid.dat" in run("train", "model.ini").error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_saves_and_exits_quietly(run, number):
    words = [*COMMAND, "train", "model.ini", "--epochs", "1000000", "-o", "out.safetensors"]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A test run in the background of a shell would pass on that SIGINT is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        next(line for line in child.stdout if line.startswith(b"Epoch 2/"))
        child.send_signal(number)
        out, err = child.communicate(timeout=60)
    assert (child.returncode, err) == (128 + number, b"")
    saved = nn.Model.load("out.safetensors")
    assert f"Stopped at step {saved.iteration:,}: {number.name}" in out.decode()

    total = saved.epoch + 2
    run("train", "model.ini", "--epochs", total, "-o", "out.safetensors", "--resume")
    whole = nn.Model.load("model.ini", epochs=total)
    whole.fit()
    assert same_weights(nn.Model.load("out.safetensors"), whole)


def test_one_command_starts_goes_on_and_then_has_nothing_to_do(run, trained):
    words = ["train", "model.ini", "-o", "out.safetensors", "--resume", "--json"]
    first = run(*words, "--callback", "time_limit", "seconds=0").json
    assert (first["iteration"], first["test"], first["saved"]) == (1, None, "out.safetensors")
    assert "time limit" in first["stopped"]
    assert "Going on after epoch 0, step 1" in run(*words).out
    last = run(*words)
    assert (last.status, last.err, last.json["history"], last.json["saved"]) == (0, "", [], None)
    assert same_weights(nn.Model.load("out.safetensors"), trained)


def test_a_validation_split_comes_from_the_flag(run):
    data = ["--set", "train_set.type=file", "--set", "train_set.path=train.dat"]
    (epoch, *_) = run("train", "bare.ini", *data, "--validation-split", 0.2, "--json").json[
        "history"
    ]
    assert (epoch["samples"], epoch["validation"]["samples"]) == (48, 12)
    scored = run("eval", "bare.ini", *data, "--set", "model.validation_split=0.2", "--json").json
    assert (scored["data"], scored["samples"]) == ("validation_split", 12)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--resume"], "add -o FILE"),
        (["--validation-split", "1"], "below 1"),
        (["--validation-split", "0.1", "-o", "o.safetensors"], "there is a valid_set too"),
        (["--callback", "early_stoping"], "Did you mean 'early_stopping'"),
        (["--callback", "time_limit", "5"], "found '5', but it needs key=value"),
        (["--callback", "time_limit", "seconds=soon"], "--callback time_limit: seconds: found"),
    ],
)
def test_bad_options_are_one_message(run, words, cause):
    assert cause in run("train", "model.ini", *words).error
