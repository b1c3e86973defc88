import os
import subprocess
import sys
import warnings

import importlib_metadata
import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import COMMAND, runner


@pytest.fixture
def run(capsys):
    return runner(capsys)


@pytest.fixture
def probe(run, monkeypatch):
    """Runs a function as the work of a command, which is a plugin like anyone's."""
    monkeypatch.setattr(nn.AppContext, "_default", nn.AppContext())

    def run_as_command(work, *words):
        class Probe(nn.Command):
            def add_arguments(self, parser):
                parser.add_argument("text", nargs="?")

            def run(self, args):
                return work(args) or {}

            def exit_status(self, result):
                return int("failures" in result)

        nn.AppContext.default().register(Probe)
        return run("probe", *words)

    return run_as_command


def raising(error):
    def work(args):
        raise error

    return work


def test_help_lists_each_command_and_each_has_its_own(run):
    overview = run("--help")
    assert overview.status == 0
    for name in ("train", "eval", "predict", "plan", "bench", "plugins"):
        own = run(name, "--help")
        assert (own.status, own.out.split()[:3]) == (0, ["usage:", "nntrainer", name])
        summary = own.out.split("\n\n")[1]
        assert f"{name} {summary}" in " ".join(overview.out.split())


def test_version(run):
    assert run("--version").out.split()[1] == importlib_metadata.version("nntrainer-core")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "a command must come first: bench, check, config"),
        (["--threads", "2", "plan"], "found '--threads', but a command must come first"),
        (["trian"], "there is no command 'trian'. Did you mean 'train'?"),
        (["train"], "required: MODEL"),
        (["train", "m.ini", "--epoch=3"], "no option --epoch. Did you mean '--epochs'?"),
        (["plan", "a.ini", "b.ini"], "'b.ini' is one argument too many"),
        (["plan", "missing.ini"], "missing.ini"),
        (["bench", "m.ini", "--seconds", "nan"], "found 'nan'"),
    ],
)
def test_bad_input_is_one_message_and_also_json(run, words, cause):
    plain, outcome = run(*words), run("--json", *words)
    assert cause in plain.error
    assert "--traceback" not in plain.error
    assert plain.out == ""
    assert outcome.error == f"nntrainer: error: {outcome.json['error']}"


def test_json_is_strict_and_last(probe):
    def work(args):
        nn.Command.say("for people")
        return {"a": np.array([1.5, np.nan]), "b": (float("inf"), np.int64(2))}

    assert probe(work).out == "for people\n"
    assert probe(work, "--json").out == 'for people\n{"a": [1.5, null], "b": [null, 2]}\n'


def test_after_two_dashes_a_flag_is_text(probe):
    assert probe(lambda args: nn.Command.say(args.text), "--", "--json").out == "--json\n"


def test_a_command_can_give_a_verdict_of_failure(probe):
    outcome = probe(lambda args: {"failures": 2}, "--json")
    assert (outcome.status, outcome.json, outcome.err) == (1, {"failures": 2}, "")


def test_a_plugin_that_raises_points_to_its_traceback(probe):
    class Faulty(nn.Layer):
        def forward(self, ctx):
            return {}["absent"]

    def work(args):
        nn.Model([Faulty(input_shape=1)]).predict(np.zeros((1, 1)))

    assert probe(work).error.endswith("(--traceback shows where)")
    shown = probe(work, "--traceback")
    assert shown.status == 2
    assert 'return {}["absent"]' in shown.err


def test_a_bug_is_not_passed_off_as_bad_input(probe):
    outcome = probe(raising(KeyError("k")), "--json")
    assert (outcome.status, outcome.json) == (70, {"error": "KeyError: 'k'"})
    assert "--traceback" in outcome.err


def test_ctrl_c_is_quiet(probe):
    outcome = probe(raising(KeyboardInterrupt()), "--json")
    assert (outcome.status, outcome.err, outcome.json) == (130, "", {"error": "interrupted"})


def test_control_characters_reach_no_stream(probe):
    text, escaped = "é\x1b[2J\n\x9b\udcff", r"é\x1b[2J\n\x9b\udcff"

    def work(args):
        nn.Command.say(text)
        warnings.warn(text, stacklevel=1)
        raise nn.Error(text)

    outcome = probe(work)
    assert outcome.out == f"{escaped}\n"
    assert outcome.err == f"nntrainer: warning: {escaped}\nnntrainer: error: {escaped}\n"
    assert "\x1b" not in probe(work, "--traceback").err


@pytest.mark.parametrize("words", [["plugins", "--json"], ["plan", "--help"]])
def test_a_closed_pipe_is_quiet(words):
    reading, writing = os.pipe()
    os.close(reading)
    buffered = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    done = subprocess.run([*COMMAND, *words], stdout=writing, stderr=subprocess.PIPE, env=buffered)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_it_runs_with_no_standard_output():
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, "plugins"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_only_the_command_that_runs_is_imported():
    script = (
        "import sys; from nntrainer_core.cli import main; "
        "main(['bench', '--help']); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    modules = set(done.stdout.splitlines()[-1].split())
    assert "nntrainer_plugins.commands.bench" in modules
    assert not modules & {"nntrainer_plugins.commands.train", "tabulate", "tqdm"}
