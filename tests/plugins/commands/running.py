"""Running the command line in this process, on a model whose answers are known."""

import json
import sys
from dataclasses import dataclass

import numpy as np

from nntrainer_core.cli import main

COMMAND = [sys.executable, "-m", "nntrainer_core"]

MODEL = """
[Model]
batch_size = 8
epochs = 3
loss = cross

[Optimizer]
type = adam
learning_rate = 0.05

[features]
type = input
input_shape = 1:2:2
flatten = true

[head]
type = fully_connected
unit = 3
activation = softmax
"""
SIZES = {"train": 60, "valid": 21, "test": 13}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out.splitlines()[-1], parse_constant=refuse)

    @property
    def error(self):
        """The message of a refusal, which must be one line with status 2."""
        assert self.status == 2, self
        (line,) = self.err.splitlines()
        assert line.startswith("nntrainer: error: ")
        return line


def runner(capsys):
    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


def samples(name):
    """The class is the place of the one large value."""
    rng = np.random.default_rng(SIZES[name])
    y = rng.integers(3, size=SIZES[name])
    return (np.eye(4)[y] + rng.uniform(0, 0.3, (len(y), 4))).astype(np.float32), y


def write_model(folder):
    """model.ini, with a raw file for each data set, and bare.ini, with none."""
    text = MODEL
    for name in SIZES:
        x, y = samples(name)
        np.hstack([x, np.eye(3)[y]]).astype("<f4").tofile(folder / f"{name}.dat")
        text += f"\n[{name}_set]\ntype = file\npath = {name}.dat\n"
    (folder / "model.ini").write_text(text)
    (folder / "bare.ini").write_text(MODEL)


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    path.write_bytes(header + values.astype(np.uint8).tobytes())


def probabilities(model, x):
    """What the model must give, in float64."""
    weight, bias = (model.weights[f"head/{name}"].astype(float) for name in ("weight", "bias"))
    exps = np.exp(x.reshape(-1, 4) @ weight.reshape(4, 3) + bias.ravel())
    return exps / exps.sum(axis=1, keepdims=True)
