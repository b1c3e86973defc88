"""What the tests of the packages share."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

SMOKE = Path(__file__).with_name("smoke.py")
TOOLS = ROOT / os.environ.get("PACKAGE_TOOLS", ".venv-packages") / "bin"

MODEL = """
[Model]
loss = cross
batch_size = 8
epochs = 5
[Optimizer]
type = adam
learning_rate = 0.01
[train_set]
type = random
num_samples = 32
[conv]
type = conv2d
input_shape = 1:6:6
filters = 4
kernel_size = 3
activation = relu
flatten = true
[head]
type = fully_connected
unit = 3
activation = softmax
"""


def run(*command, status=0, **options):
    """Runs a command with no variable that could lead it back to the checkout."""
    ours = ("PYTHON", "PYTEST", "NNTRAINER", "VIRTUAL_ENV", "GIT_")
    options.setdefault("env", {k: v for k, v in os.environ.items() if not k.startswith(ours)})
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == status, f"{done.args}\n{done.stdout}\n{done.stderr}"
    return done


def make(target, folder):
    """Builds a package as the manual says, and returns the folder that stands for dist/."""
    run("make", "-C", ROOT, target, f"DIST={folder}/dist", f"STAGE={folder}/stage")
    return folder / "dist"


class Installation:
    """The folder of an installed product's commands, and a folder to work in."""

    def __init__(self, commands, work):
        self.commands, self.work = commands, work

    def run(self, program, *words, inside=".", **options):
        return run(self.commands / program, *words, cwd=self.work / inside, **options)

    def nntrainer(self, *words):
        return json.loads(self.run("nntrainer", *words, "--json").stdout.splitlines()[-1])

    def trains(self, name, text):
        (self.work / f"{name}.ini").write_text(text)
        history = self.nntrainer("train", f"{name}.ini", "-o", f"{name}.safetensors")["history"]
        return history[-1]["loss"] < history[0]["loss"]

    def trains_from_c(self, flags, text=MODEL):
        """Whether a C program, run with no variables, ends with the command's weights."""
        (self.work / "c.ini").write_text(text)
        run("cc", ROOT / "examples/c/from_ini.c", *flags, "-o", "c", cwd=self.work)
        run("./c", "c.ini", "c.bin", cwd=self.work, env={})
        self.nntrainer("train", "c.ini", "-o", "command.bin")
        scores = (
            self.nntrainer("eval", "c.ini", "--weights", file, "--on", "train")["loss"]
            for file in ("c.bin", "command.bin")
        )
        return next(scores) == next(scores)


class Environment(Installation):
    """A new virtual environment."""

    def __init__(self, folder):
        self.venv = folder / "venv"
        super().__init__(self.venv / "bin", folder / "work")
        self.work.mkdir()
        run(sys.executable, "-m", "venv", self.venv)

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", *requirements)

    def passes_the_smoke_test(self):
        imported = self.run("python", SMOKE).stdout.splitlines()[-1]
        return Path(imported).is_relative_to(self.venv)
