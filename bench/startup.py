"""Time from the start of a process to the end of a model's first step, here and in PyTorch.

The contenders take turns. A first round, which is not counted, fills the page cache and compiles
the bytecode, as installing a wheel does.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent

OURS = """
import numpy as np, nntrainer_core as nn
model = nn.Model.load(path, threads=threads)
x = np.ones((model.batch_size, *model.inputs[0].shape.sample), np.float32)
model.train_step(x, np.zeros(model.batch_size, int))
"""
THEIRS = """
import pathlib, peer
peer.torch_step(peer.read(pathlib.Path(path)), "torch", threads)[0]()
"""


def seconds(python: str, code: str, model: Path, threads: int) -> float:
    """The child reads the clock itself, so that its exit does not count."""
    script = f"path, threads = {str(model)!r}, {threads}\n{code}\nimport time; print(time.time())"
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"PYTHONPATH": str(HERE)}
    start = time.time()
    return float(subprocess.check_output([python, "-c", script], env=environment)) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has torch")
    parser.add_argument("--model", default="lenet")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    model = HERE / "models" / f"{args.model}.ini"
    contenders = (sys.executable, OURS), (args.peer_python, THEIRS)
    rounds = [
        [seconds(python, code, model, args.threads) for python, code in contenders]
        for _ in range(args.rounds + 1)
    ]
    ours, theirs = map(median, zip(*rounds[1:], strict=True))
    print(f"{args.model}: {ours:.3f} s here, {theirs:.3f} s in PyTorch, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
