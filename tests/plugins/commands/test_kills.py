"""`nntrainer train --resume` is killed again and again. NNTRAINER_KILLS=200 makes a long test.

The moments are counts of profiled calls and returns, not times, so that a failure repeats.
"""

import json
import os
import random
import signal
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

import nntrainer_core as nn
from nntrainer_core.cli import main
from nntrainer_core.model import files

KILLS = int(os.environ.get("NNTRAINER_KILLS", "8"))
EPOCHS = 3 + KILLS // 2

MODEL = """
[Model]
batch_size = 8
loss = cross
validation_split = 0.2
save_path = run.safetensors
save_best_path = best.safetensors
save_steps = 4
[Optimizer]
type = adam
decay_rate = 0.9
decay_steps = 5
[train_set]
type = file
path = ../train.dat
buffer_size = 2
[frozen]
type = fully_connected
input_shape = 4
unit = 6
trainable = false
[norm]
type = batch_normalization
[drop]
type = dropout
dropout_rate = 0.2
[head]
type = fully_connected
unit = 3
activation = softmax
"""


def train(folder, kill_after=None, within_save=False):
    """In a child, which spares the test a start of Python for each kill. Gives its exit code."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        events, save = count(), files.atomic_write

        def tick(*_):
            if next(events) == kill_after:
                os.kill(os.getpid(), signal.SIGKILL)

        @contextmanager
        def arm(path):
            files.atomic_write = save
            with save(path) as file:
                sys.setprofile(tick)
                yield file

        if within_save:
            files.atomic_write = arm
        elif kill_after is not None:
            nn.AppContext.default().hooks.register(Armer(tick))
        words = ["train", f"{folder}/model.ini", "--resume", "--epochs", str(EPOCHS)]
        words += ["--callback", "json_log", f"path={folder}/log.jsonl", "steps=1"]
        os._exit(main([*words, "--callback", "early_stopping", "patience=1000"]))
    finally:
        os._exit(99)


class Armer:
    def __init__(self, tick):
        self.tick = tick

    def on_fit_begin(self):
        sys.setprofile(self.tick)


def results(folder):
    lines = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
    log = [{k: v for k, v in line.items() if k not in ("time", "seconds")} for line in lines]
    return log, {path.name: path.read_bytes() for path in Path(folder).glob("*.safetensors")}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kills_at_any_moment_change_nothing(run, trained):
    for folder in ("whole", "killed"):
        os.mkdir(folder)
        Path(folder, "model.ini").write_text(MODEL)
    assert train("whole") == 0
    rng, iterations, left_partial = random.Random(0), [0], False
    for i in range(KILLS):
        # One kill comes early in a save, however many calls a save may take.
        moment = rng.randrange(20 if i == 1 else 1500 if i % 2 else 80_000)
        status = train("killed", moment, within_save=i % 2)
        assert status in (0, -signal.SIGKILL)
        if Path("killed/run.safetensors").exists():
            iterations.append(nn.Model.load("killed/run.safetensors").iteration)
        partials = list(Path("killed").glob(".*.partial"))
        left_partial |= bool(partials)
        assert sum(path.stat().st_size > 0 for path in partials) <= 3  # one for each file
    assert train("killed") == 0
    assert results("killed") == results("whole")
    assert iterations == sorted(iterations)
    assert left_partial
    assert len(set(iterations)) > 2
