import json
from pathlib import Path

import numpy as np
import pytest

from tests.plugins.commands.running import samples


@pytest.mark.parametrize(
    ("words", "mode", "calls"),
    [
        (["train", "model.ini"], "train", 24),
        (["eval", "model.ini"], "evaluate", 2),
        (["predict", "model.ini", "x.npy"], "predict", 3),
        (["bench", "model.ini", "--steps", 4], "train", 4),
    ],
)
def test_each_command_shows_a_profile_and_writes_a_trace(run, words, mode, calls):
    np.save("x.npy", samples("valid")[0].reshape(-1, 2, 2))
    outcome = run(*words, "--trace", "trace.json", "--json")
    rows = {(r["mode"], r["layer"], r["phase"]): r for r in outcome.json["profile"]["rows"]}
    assert rows[mode, "head", "forward"]["calls"] == calls
    assert "GFLOP/s" in outcome.out
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum((e["name"], e.get("cat")) == ("head forward", mode) for e in events) == calls
    assert "GFLOP/s" in run(*words, "--profile").out
    assert "profile" not in run(*words, "--json").json


@pytest.mark.parametrize(
    ("target", "cause"), [("nowhere/trace.json", "no folder"), ("model.ini", "suffix .json")]
)
def test_a_trace_that_cannot_be_written_is_refused_before_training(run, target, cause):
    outcome = run("train", "model.ini", "--trace", target)
    assert cause in outcome.error
    assert not outcome.out


def test_train_takes_accumulation_and_reports_skips(run):
    skipping = "--set", "model.dynamic_threshold=1e30", "--set", "model.dynamic_mode=gradient"
    result = run("train", "model.ini", "--accumulate-steps", 3, *skipping, "--json").json
    # Eight batches an epoch are three groups, and the first of all nine is the warm-up.
    assert result["skipped_updates"] == {"head": 8}
